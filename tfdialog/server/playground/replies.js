// How the chat card shows a turn, and the approved replies that are on offer.

import { details, element, hint, table } from "./page.js";

const PLACEHOLDER = /\{([a-z_]+)\}/;
const REASONS = new Map([
  ["too little evidence", "This conversation is unlike those that it learned from."],
  ["conflicting evidence", "Too many different replies could come next."],
]);

const warning = (text) => element("span", { class: "chip warning" }, text);
const facts = (...children) => element("div", { class: "facts" }, ...children);
const silence = (reason = "") => element("p", { class: "hint silence" }, `It stays silent. ${reason}`);
const contextCut = () => warning("context cut: a turn is too long to read whole");

/** A chip for each pair of `a=x;b=y`. Those among `forced` are marked as set, and the others as `unset`. */
function chips(attributes, forced, unset) {
  return attributes.split(";").filter(Boolean).map((pair) => {
    const how = forced.includes(pair) ? "set" : unset;
    return element("span", { class: `chip ${how}` }, pair.replace("=", ": "), how && element("small", {}, ` ${how}`));
  });
}

function candidateList({ candidates, candidate_scores }) {
  const rows = candidates.filter(Boolean).map((text, rank) => [text, candidate_scores[rank].toFixed(2)]);
  const meaning = hint("The score ranks the candidates. The highest is the reply.");
  return rows.length > 1 && details(`${rows.length} candidates`, table(["Candidate", "Score"], rows), meaning);
}

/** A turn is the user's `{text}`, a chosen `{text, attributes, forced}`, or a written `{text, answer, forced, maxWords}`. */
export function bubble({ text, attributes = "", forced, answer, maxWords }) {
  const turn = (speaker, ...children) => element("li", { class: `turn ${speaker}` }, ...children);
  const said = element("p", { dir: "auto" }, text);
  if (!forced) return turn("user", said);
  if (!answer) return turn("model", said, facts(...chips(attributes, forced, "")));
  if (!text) return turn("silent", silence(answer.error || "Its reply has no words."));
  const cuts = [answer.reply_cut && warning(`reply cut at ${maxWords} words`), answer.truncated && contextCut()];
  return turn("model", said, facts(...chips(answer.attributes, forced, "predicted"), ...cuts, candidateList(answer)));
}

/**
 * The answer of `suggest`: a row for each suggestion, with a box for each placeholder, and a row for a reply of one's own.
 *
 * `fills` holds what is typed in the boxes, and is changed in place. `use` is given the chosen turn.
 */
export function offer(answer, forced, fills, use) {
  function box(key, name) {
    const node = element("input", { "aria-label": name, placeholder: name, size: 10, autocomplete: "off", dir: "auto" });
    node.value = fills[key] ?? "";
    node.addEventListener("input", () => (fills[key] = node.value));
    return node;
  }

  /** `parts` are texts and boxes. A box that is left blank gives its placeholder back. */
  function row(kind, parts, attributes) {
    const words = element("div", {}, element("p", { dir: "auto" }, ...parts), facts(...chips(attributes, forced, "")));
    const node = element("form", { class: kind }, words, element("button", {}, "Use"));
    node.addEventListener("submit", (event) => {
      event.preventDefault();
      const text = parts.map((part) => (part instanceof Node ? part.value.trim() || `{${part.placeholder}}` : part)).join("");
      use({ text: text.toWellFormed(), attributes, forced });
    });
    // A click on the words goes to the first box that is blank, or else uses the reply.
    words.addEventListener("click", ({ target }) => {
      if (target.matches("input")) return;
      const blank = parts.find((part) => part.value === "");
      if (blank) blank.focus();
      else node.requestSubmit();
    });
    return node;
  }

  const suggestions = (answer.abstain ? [] : answer.suggestions.filter(Boolean)).map((text, rank) => {
    const parts = text.split(PLACEHOLDER).map((part, place) => (place % 2 ? box(`${place} ${text}`, part) : part));
    return row("suggestion", parts, answer.attributes[rank]);
  });
  const own = box("own", answer.abstain ? "Type the reply yourself" : "Or type another reply");
  Object.assign(own, { required: true, pattern: ".*\\S.*" });
  const hasBlanks = suggestions.some((node) => node.querySelector("input"));
  return [
    answer.abstain
      ? silence(answer.error || REASONS.get(answer.abstain_reason))
      : hint(`Choose the reply${hasBlanks ? ", and fill in its blanks" : ""}:`),
    facts(answer.truncated && contextCut()),
    ...suggestions,
    row("own", [own], ""),
  ];
}
