// A conversation with a chat model, steered by one selector for each attribute.

import { Requests, button, details, element, form, hint, table } from "./page.js";
import { predict } from "./server.js";

// An export does not say that it cut a reply, so its words are counted here, nearly as the tokenizer counts them.
const WORD = /[a-z]+n't|'(?:s|m|d|re|ve|ll)\b|\d+(?:[.,:]\d+)+|[@#]?[\p{L}\p{M}\p{N}_]+|\.{2,}|\S/giu;

// Every other error in a row is about the request. This one is the model's silence.
const NO_REPLY = "No reply";

const warning = (text) => element("span", { class: "chip warning" }, text);

function selector(name, values) {
  const options = values.map((value) => element("option", { value }, value));
  return element("select", { name }, element("option", { value: "" }, "let it choose"), ...options);
}

function candidateList({ candidates, candidate_scores }) {
  const rows = candidates.filter(Boolean).map((text, rank) => [text, candidate_scores[rank].toFixed(2)]);
  const meaning = hint("The score ranks the candidates. The highest is the reply.");
  return rows.length > 1 && details(`${rows.length} candidates`, table(["Candidate", "Score"], rows), meaning);
}

/** A turn is `{text}` from the user, or `{text, answer, forced, maxWords}` from the model. */
function bubble({ text, answer, forced, maxWords }) {
  if (!answer) return element("li", { class: "turn user" }, element("p", { dir: "auto" }, text));
  if (!text) return element("li", { class: "turn silent" }, hint(`It stays silent. ${answer.error || "Its reply has no words."}`));
  const chips = answer.attributes.split(";").filter(Boolean).map((pair) => {
    const how = forced.includes(pair) ? "set" : "predicted";
    return element("span", { class: `chip ${how}` }, pair.replace("=", ": "), element("small", {}, ` ${how}`));
  });
  const facts = [
    ...chips,
    text.match(WORD)?.length >= maxWords && warning(`reply cut at ${maxWords} words`),
    answer.truncated && warning("context cut"),
    candidateList(answer),
  ];
  const said = element("p", { dir: "auto" }, text);
  return element("li", { class: "turn model" }, said, element("div", { class: "facts" }, ...facts));
}

export function chatView(model, { attributes, defaults, limits }) {
  const requests = new Requests();
  const log = element("ol", { class: "transcript", "aria-live": "polite", "aria-label": "Conversation" });
  const field = element("input", {
    "aria-label": "Your message",
    placeholder: "Say something",
    autocomplete: "off",
    dir: "auto",
  });
  const selectors = Object.entries(attributes).map(([name, values]) => selector(name, values));
  const temperature = element("input", { type: "number", min: 0, step: 0.1, value: defaults.temperature });
  const maxLength = element("input", { type: "number", min: 1, max: limits.max_length, value: defaults.max_length });
  const controls = [
    ...selectors.map((select) => [select.name, select]),
    ["temperature", temperature],
    ["most words", maxLength],
  ];

  // The tab's session storage keeps the conversation and its controls through a reload, and no longer.
  const key = `tfdialog chat ${location.pathname} ${model}`;
  let turns = [];

  function save() {
    const values = controls.map(([name, { value }]) => [name, value]);
    try {
      sessionStorage.setItem(key, JSON.stringify({ turns, values }));
    } catch {} // Storage may be full or forbidden, and the conversation can go on without it.
  }

  function restore() {
    try {
      const saved = JSON.parse(sessionStorage.getItem(key));
      const values = new Map(saved.values);
      for (const [name, control] of controls) {
        if (values.has(name)) control.value = values.get(name);
        if (control.selectedIndex < 0) control.selectedIndex = 0; // A new version may lack the value.
      }
      show(saved.turns);
    } catch {} // Nothing was saved, or storage is forbidden.
  }

  function show(added) {
    log.append(...added.map(bubble));
    turns.push(...added);
    requestAnimationFrame(() => (log.scrollTop = log.scrollHeight));
  }

  /** Asks for the model's next turn, after the user's turn if `text` is not blank. */
  const send = (text) =>
    requests.run(async (signal) => {
      const said = text ? [{ text }] : [];
      const forced = selectors.filter(({ value }) => value).map(({ name, value }) => `${name}=${value}`);
      const options = Object.entries({ temperature: temperature.value, max_length: maxLength.value });
      const maxWords = Number(maxLength.value || defaults.max_length);
      const row = {
        context: [...turns, ...said].map((turn) => turn.text).filter(Boolean).slice(-limits.context_turns).join("\n"),
        attributes: forced.join(";"),
        options: options.filter(([, value]) => value).map((pair) => pair.join("=")).join(";"),
      };
      const answer = await predict(model, "generate", row, signal);
      if (answer.error && !answer.error.startsWith(NO_REPLY)) throw new Error(answer.error);
      show([...said, { text: answer.reply, answer, forced, maxWords }]);
      save();
      if (field.value.toWellFormed() === text) field.value = "";
    });

  function startOver() {
    requests.reset();
    turns = [];
    log.replaceChildren();
    save();
  }

  const panel = element(
    "div",
    { class: "controls" },
    ...controls.map(([name, control]) => element("label", {}, element("span", {}, name), control)),
    element("div", { class: "actions" }, button("Let it speak", () => send("")), button("Start over", startOver)),
  );
  panel.addEventListener("change", save);
  restore();
  return [log, requests.node, form(field, "Send", (text) => text.trim() && send(text)), panel];
}
