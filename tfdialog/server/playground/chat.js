// A conversation with a chat model, steered by one selector for each attribute.

import { Requests, button, details, element, form, hint, table } from "./page.js";
import { predict } from "./server.js";

// Every other error in a row is about the request. These are the model's silence.
const NO_REPLY = /^No (approved )?reply/;

const REASONS = new Map([
  ["too little evidence", "This conversation is unlike those that it learned from."],
  ["conflicting evidence", "Too many different replies could come next."],
]);

const warning = (text) => element("span", { class: "chip warning" }, text);

function selector(name, values, unset) {
  const options = values.map((value) => element("option", { value }, value));
  return element("select", { name }, element("option", { value: "" }, unset), ...options);
}

function candidateList({ candidates, candidate_scores }) {
  const rows = candidates.filter(Boolean).map((text, rank) => [text, candidate_scores[rank].toFixed(2)]);
  const meaning = hint("The score ranks the candidates. The highest is the reply.");
  return rows.length > 1 && details(`${rows.length} candidates`, table(["Candidate", "Score"], rows), meaning);
}

/** A button for each suggestion, which calls `pick(text)`, or the reason why there is none. */
function suggestionList({ suggestions, abstain, abstain_reason, error }, pick) {
  if (abstain) return [hint(`It stays silent. ${error || REASONS.get(abstain_reason)}`)];
  return [hint("Choose the reply to send:"), ...suggestions.filter(Boolean).map((text) => button(text, () => pick(text)))];
}

/** A turn is `{text}` from the user, `{text, suggested}`, or `{text, answer, forced, maxWords}` from the model. */
function bubble({ text, suggested, answer, forced, maxWords }) {
  if (!answer) return element("li", { class: `turn ${suggested ? "model" : "user"}` }, element("p", { dir: "auto" }, text));
  if (!text) return element("li", { class: "turn silent" }, hint(`It stays silent. ${answer.error || "Its reply has no words."}`));
  const chips = answer.attributes.split(";").filter(Boolean).map((pair) => {
    const how = forced.includes(pair) ? "set" : "predicted";
    return element("span", { class: `chip ${how}` }, pair.replace("=", ": "), element("small", {}, ` ${how}`));
  });
  const facts = [
    ...chips,
    answer.reply_cut && warning(`reply cut at ${maxWords} words`),
    answer.truncated && warning("context cut"),
    candidateList(answer),
  ];
  const said = element("p", { dir: "auto" }, text);
  return element("li", { class: "turn model" }, said, element("div", { class: "facts" }, ...facts));
}

export function chatView(model, { attributes, context_attributes = {}, defaults, limits }) {
  const requests = new Requests();
  const log = element("ol", { class: "transcript", "aria-live": "polite", "aria-label": "Conversation" });
  const field = element("input", {
    "aria-label": "Your message",
    placeholder: "Say something",
    autocomplete: "off",
    dir: "auto",
  });
  const offered = element("div", { class: "suggestions", role: "group", "aria-label": "Suggestions", "aria-live": "polite" });
  const selectors = [
    ...Object.entries(attributes).map(([name, values]) => selector(name, values, "let it choose")),
    ...Object.entries(context_attributes).map(([name, values]) => selector(name, values, "from the context")),
  ];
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

  const forcedValues = () => selectors.filter(({ value }) => value).map(({ name, value }) => `${name}=${value}`);

  /** The answer to the last `count` turns, of which those `said` are not shown yet. */
  async function ask(signature, said, count, options, signal) {
    const context = [...turns, ...said].map((turn) => turn.text).filter(Boolean).slice(-count).join("\n");
    const answer = await predict(model, signature, { context, attributes: forcedValues().join(";"), options }, signal);
    if (answer.error && !NO_REPLY.test(answer.error)) throw new Error(answer.error);
    return answer;
  }

  /** Adds turns to the conversation. `typed` is the text of the field, if that is among them. */
  function add(added, typed) {
    offered.replaceChildren();
    show(added);
    save();
    if (field.value.toWellFormed() === typed) field.value = "";
  }

  /** Offers approved replies, after the user's turn if `text` is not blank. */
  const suggest = (text) =>
    requests.run(async (signal) => {
      const said = text ? [{ text }] : [];
      const answer = await ask("suggest", said, Math.max(limits.suggest_turns, limits.context_turns), "", signal);
      add(said, text);
      const pick = (reply) => (add([{ text: reply, suggested: true }]), field.focus());
      offered.append(...suggestionList(answer, pick));
    });

  /** Asks for the model's next turn, after the user's turn if `text` is not blank. */
  const send = (text) =>
    requests.run(async (signal) => {
      const said = text ? [{ text }] : [];
      const forced = forcedValues();
      const options = Object.entries({ temperature: temperature.value, max_length: maxLength.value });
      const maxWords = Number(maxLength.value || defaults.max_length);
      const given = options.filter(([, value]) => value).map((pair) => pair.join("=")).join(";");
      const answer = await ask("generate", said, limits.context_turns, given, signal);
      add([...said, { text: answer.reply, answer, forced, maxWords }], text);
    });

  function startOver() {
    requests.reset();
    turns = [];
    log.replaceChildren();
    offered.replaceChildren();
    save();
  }

  const panel = element(
    "div",
    { class: "controls" },
    ...controls.map(([name, control]) => element("label", {}, element("span", {}, name), control)),
    element(
      "div",
      { class: "actions" },
      limits.suggestions && button("Suggest", () => suggest("")),
      button(limits.suggestions ? "Write freely" : "Let it speak", () => send("")),
      button("Start over", startOver),
    ),
  );
  panel.addEventListener("change", save);
  restore();
  const submit = limits.suggestions ? suggest : send;
  return [log, offered, requests.node, form(field, "Send", (text) => text.trim() && submit(text)), panel];
}
