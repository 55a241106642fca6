// The views of the two classifiers: an intent model with its words and its opinion, and a tagger.

import { Requests, bar, breakable, details, element, form, hint, percent, table } from "./page.js";
import { describe, predict } from "./server.js";

const MAX_BARS = 5;
// An answer is called sure if its label is this probable, and its uncertainty is below this.
const SURE_PROBABILITY = 0.8;
const SURE_UNCERTAINTY = 0.5;
const SUBMIT_KEY = navigator.platform.startsWith("Mac") ? "⌘" : "Ctrl";

const heading = (text) => element("h3", {}, text);
const ranked = (labels, values) => labels.map((label, index) => [label, values[index]]).sort((a, b) => b[1] - a[1]);
const bars = (pairs, most = MAX_BARS) => element("div", { class: "labels" }, ...pairs.slice(0, most).map((pair) => bar(...pair)));
// An export of an earlier release has only the one label.
const given = ({ label, labels = [] }) => [label, ...labels.slice(1)].filter(Boolean);

function verdict(title, { abstain, truncated }, sentence = "") {
  const cut = truncated && element("span", { class: "chip warning" }, "text cut");
  const line = element("p", {}, element("strong", {}, breakable(title)), " ", cut);
  return element("div", { class: abstain ? "verdict abstains" : "verdict" }, line, element("p", {}, breakable(sentence)));
}

/** How sure the model is, and why, in one sentence. The figures behind it are shown apart. */
function statement(answer, probabilities, several) {
  const { confidence, vacuity, dissonance, abstain } = answer;
  const labels = given(answer);
  if (!several && labels.length > 1) return `It abstains, because the text holds more than one request: ${labels.join(", ")}.`;
  const doubt = ([, probability]) => Math.abs(probability - 0.5);
  const torn = several
    ? `it is in doubt about ${[...probabilities].sort((a, b) => doubt(a) - doubt(b))[0][0]}`
    : `the text also looks like ${probabilities.find(([label]) => label !== answer.label)?.[0]}`;
  if (abstain) {
    const reason = vacuity >= dissonance ? "the text is too unlike those it learned from" : torn;
    return `It abstains, because ${reason}. Its best guess is ${labels.join(", ") || "that no label applies"}.`;
  }
  const isCertain = vacuity + dissonance < SURE_UNCERTAINTY;
  if (isCertain && (several ? 1 - dissonance : confidence) >= SURE_PROBABILITY) {
    return "It is sure: the text is like those it learned from, and no other label comes close.";
  }
  const reason = isCertain || dissonance > vacuity ? torn : "the text is only partly like those it learned from";
  return `It is sure enough to answer, but ${reason}.`;
}

/** The text as typed. A kept word is shaded by its weight, and neighbouring masked words share one mark. */
function markedText(between, { length, begin, end, keep, weight = keep, truncated }) {
  const node = element("p", { class: "words", dir: "auto" });
  const heaviest = Math.max(1e-9, ...weight.slice(0, length));
  let read = 0;
  for (let first = 0, last = 0; first < length; first = ++last) {
    while (last + 1 < length && !keep[first] && !keep[last + 1]) last++;
    const mark = element(keep[first] ? "mark" : "s", {}, between(begin[first], end[last]));
    mark.style.setProperty("--shade", `${Math.round((100 * Math.max(weight[first], 0)) / heaviest)}%`);
    node.append(between(read, begin[first]), mark);
    read = end[last];
  }
  node.append(element("span", { class: "hint" }, truncated && " [Not read from here:]", between(read)));
  return node;
}

/** The text once for each label of the answer, shaded by the words' weights for that label. */
function markedTexts(between, words) {
  const labels = given(words);
  if (labels.length < 2) return [markedText(between, words)];
  return labels.flatMap((label, place) => [
    hint(breakable(label)),
    markedText(between, { ...words, weight: words.label_weights[place] }),
  ]);
}

function evidence(answer, labels) {
  const { belief, vacuity, dissonance } = answer;
  return element(
    "div",
    { class: "evidence" },
    ...given(answer).map((label) => bar(`Belief in ${label}`, belief[labels.indexOf(label)])),
    hint("The share of the opinion that evidence gives to a label."),
    bar("Vacuity", vacuity),
    hint("The share that no evidence supports. It rises with distance from the training texts."),
    bar("Dissonance", dissonance),
    hint("How far the evidence for different labels conflicts."),
  );
}

/** The paper's opinion after each word. It ignores distance from the training texts, so it has other names. */
function wordTable(between, { length, begin, end, keep, belief, vacuity, dissonance }) {
  const rows = Array.from({ length }, (_, word) => [
    element(keep[word] ? "span" : "s", { dir: "auto" }, between(begin[word], end[word])),
    ...[belief, vacuity, dissonance].map((values) => percent(values[word])),
  ]);
  return table(["After the word", "Leaning", "Undecided", "Torn"], rows);
}

/** A form whose result is the elements that `view` gives. Labels are asked for anew, as versions change. */
function classifier(model, field, verb, view) {
  const requests = new Requests();
  const result = element("div", { class: "result", "aria-live": "polite" });
  const keys = element("p", { class: "hint keys" }, `Enter starts a new line. ${SUBMIT_KEY}+Enter sends the text.`);
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey) || event.isComposing) return;
    event.preventDefault();
    field.form.requestSubmit();
  });
  const entry = form(field, verb, (text) =>
    requests.run(async (signal) => {
      const ask = async (signature, row) => {
        const answer = await predict(model, signature, row, signal);
        if (answer.error) throw new Error(answer.error);
        return answer;
      };
      result.replaceChildren();
      if (!text.trim()) {
        field.focus();
        throw new Error("Type or paste a text first.");
      }
      result.append(...(await view(text, ask, await describe(model, signal))));
    }),
  );
  return [entry, keys, requests.node, result];
}

export function intentView(model) {
  const field = element("textarea", { "aria-label": "Text", placeholder: "A message", rows: 3, dir: "auto" });
  return classifier(model, field, "Classify", async (text, ask, { labels, multi_label: several }) => {
    const [answer, words] = await Promise.all([ask("serving_default", { text }), ask("explain", { text })]);
    const points = Array.from(text); // Offsets count code points, and JavaScript's strings do not.
    const between = (from, to) => points.slice(from, to).join("");
    const probabilities = ranked(labels, answer.probabilities);
    const title = answer.abstain ? "No answer" : given(answer).join(", ") || "No label applies";
    return [
      verdict(title, answer, statement(answer, probabilities, several)),
      heading("What it read: darker words add more to the label, and masked ones are struck out"),
      ...markedTexts(between, words),
      details(
        "The figures behind the answer",
        heading(several ? "Probability that each label applies" : "Probability, if the text has one of the labels"),
        bars(probabilities, Math.max(MAX_BARS, given(answer).length + 1)),
        heading("Evidence, which decides whether it answers"),
        evidence(answer, labels),
      ),
      details(
        "The word policy, word by word",
        hint(
          breakable(
            `The model's guess after each word: how far it leans to ${words.label || probabilities[0][0]}, ` +
              "is undecided, or is torn between labels. Unlike the answer's figures, these ignore whether the text is familiar.",
          ),
        ),
        wordTable(between, words),
      ),
    ];
  });
}

export function taggerView(model) {
  const field = element("textarea", { "aria-label": "Dialog", placeholder: "One turn a line", rows: 4 });
  return classifier(model, field, "Tag the last turn", async (context, ask, { labels }) => {
    const answer = await ask("serving_default", { context });
    return [verdict(answer.label, answer), heading("Probability"), bars(ranked(labels, answer.probabilities))];
  });
}
