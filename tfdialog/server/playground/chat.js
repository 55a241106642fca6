// A conversation with a chat model.
//
// Every control makes one change to the card's state. The card then shows that state, and asks the model for the
// answer that it is waiting for. So what is on offer always belongs to the conversation and the settings in sight.

import { Requests, button, element, form, hint, reveal } from "./page.js";
import { bubble, offer } from "./replies.js";
import { predict } from "./server.js";

// Every other error in a row is about the request. These are the model's silence.
const NO_REPLY = /^No (approved )?reply/;
const UNDO_STEPS = 20;

/** `awaited` is the signature whose answer comes next, if any. `fills` is what is typed in the offered replies. */
const newConversation = () => ({ turns: [], awaited: "", fills: {} });

function selector(name, values, unset) {
  const options = values.map((value) => element("option", { value }, value));
  return element("select", { name }, element("option", { value: "" }, unset), ...options);
}

export function chatView(model, { attributes, context_attributes = {}, defaults, limits, decoder = true }) {
  const hasList = Boolean(limits.suggestions);
  const turnsRead = { generate: limits.context_turns, suggest: Math.max(limits.suggest_turns, limits.context_turns ?? 0) };
  const selectors = [
    ...Object.entries(attributes).map(([name, values]) => selector(name, values, "let it choose")),
    ...Object.entries(context_attributes).map(([name, values]) => selector(name, values, "from the context")),
  ];
  const number = (name, range) => element("input", { type: "number", name, value: defaults[name], ...range });
  const options = decoder
    ? [number("temperature", { min: 0, step: 0.1 }), number("max_length", { min: 1, max: limits.max_length })]
    : [];
  const controls = new Map([
    ...selectors.map((select) => [select.name, select]),
    ...options.map((input) => [input.name === "max_length" ? "most words" : input.name, input]),
  ]);
  const pairs = (some) => some.filter(({ value }) => value).map(({ name, value }) => `${name}=${value}`);
  const settings = () => Object.fromEntries([...controls].map(([label, { value }]) => [label, value]));
  const usual = settings();

  const requests = new Requests();
  const placeholder = hasList ? "The customer’s message" : "Say something";
  const field = element("input", { "aria-label": "Your message", placeholder, autocomplete: "off", dir: "auto" });
  const intro = hint(
    hasList
      ? "Write as the customer. The model suggests approved replies, and you choose one."
      : "Say something, and the model writes a reply.",
  );
  const log = element("ol", { class: "transcript", "aria-live": "polite", "aria-label": "Conversation" });
  const offered = element("div", { class: "offer", role: "group", "aria-label": "Suggestions", "aria-live": "polite" });
  const retry = button("Try again", () => update());
  // All that comes and goes is in this box of a fixed height, so the controls below it never move.
  const stage = element("div", { class: "stage" }, intro, log, offered, requests.node, retry);
  const undoButton = button("Undo", undo);

  let state = newConversation();
  let earlier = []; // The states that Undo brings back, each with the draft or the settings that its step cleared.
  let shown = [];
  let latest;

  /** Makes a change that can be undone. */
  function step(change, cleared) {
    earlier = [...earlier, { state, ...cleared }].slice(-UNDO_STEPS);
    state = { ...newConversation(), ...change };
    update();
  }

  /** Adds the typed text, if there is any, and asks `signature` for the reply. */
  function say(signature) {
    const text = field.value.toWellFormed().trim();
    field.value = "";
    if (!text && state.awaited === signature) update();
    else step({ turns: text ? [...state.turns, { text }] : state.turns, awaited: signature }, { draft: text });
  }

  function use(turn) {
    step({ turns: [...state.turns, turn] });
    field.focus({ preventScroll: true });
  }

  function startOver() {
    const cleared = { settings: settings() };
    applySettings(usual);
    if (state.turns.length || state.awaited) step({}, cleared);
    else update();
  }

  function undo() {
    if (!earlier.length) return;
    const before = earlier.pop();
    // A written reply is not asked for again, or Undo could never get past it.
    state = { ...before.state, awaited: before.state.awaited === "suggest" ? "suggest" : "" };
    field.value ||= before.draft ?? "";
    applySettings(before.settings ?? {});
    update();
  }

  function applySettings(values) {
    for (const [label, control] of controls) {
      if (Object.hasOwn(values, label)) control.value = values[label];
      if (control.selectedIndex < 0) control.selectedIndex = 0; // A new version may lack the value.
    }
  }

  /** Shows the state, and replaces any request under way by the one that it calls for. */
  async function update(bringIntoSight = true) {
    requests.reset();
    offered.replaceChildren();
    retry.hidden = true;
    show();
    const mine = (latest = state.awaited && requests.run(ask));
    if (!mine) return;
    const answered = await mine;
    if (mine !== latest) return;
    retry.hidden = answered;
    show();
    if (bringIntoSight) reveal(stage);
  }

  async function ask(signal) {
    const { turns, awaited, fills } = state;
    const forced = pairs(selectors);
    const maxWords = controls.get("most words")?.value || defaults?.max_length;
    const row = {
      context: turns.map((turn) => turn.text).filter(Boolean).slice(-turnsRead[awaited]).join("\n"),
      attributes: forced.join(";"),
      options: awaited === "generate" ? pairs(options).join(";") : "",
    };
    const answer = await predict(model, awaited, row, signal);
    if (answer.error && !NO_REPLY.test(answer.error)) throw new Error(answer.error);
    if (awaited === "suggest") offered.append(...offer(answer, forced, fills, use));
    else state = { ...newConversation(), turns: [...turns, { text: answer.reply, answer, forced, maxWords }] };
  }

  /** Turns that are shown already stay as they are, so a screen reader says only the new ones. */
  function show() {
    const same = shown.filter((turn, place) => turn === state.turns[place]).length;
    [...log.children].slice(same).forEach((node) => node.remove());
    log.append(...(shown = state.turns).slice(same).map(bubble));
    intro.hidden = Boolean(shown.length || state.awaited);
    undoButton.setAttribute("aria-disabled", !earlier.length); // To disable it would drop its focus.
    for (const select of selectors) select.classList.toggle("set", Boolean(select.value));
    // The end is in sight, unless that would hide the best suggestion.
    requestAnimationFrame(() => (stage.scrollTop = offered.hasChildNodes() ? offered.offsetTop : stage.scrollHeight));
    save();
  }

  // The tab's session storage keeps all of it through a reload, and no longer.
  const key = `tfdialog chat ${location.pathname} ${model} ${hasList} ${decoder}`;

  function save() {
    try {
      sessionStorage.setItem(key, JSON.stringify({ state, earlier, settings: settings(), draft: field.value }));
    } catch {} // Storage may be full or forbidden, and the conversation can go on without it.
  }

  try {
    const saved = JSON.parse(sessionStorage.getItem(key));
    ({ state, earlier, draft: field.value } = saved);
    applySettings(saved.settings);
  } catch {} // Nothing was saved, or storage is forbidden.
  update(false);

  const entry = form(field, "Send", (text) => text.trim() && say(hasList ? "suggest" : "generate"));
  const actions = element(
    "div",
    { class: "actions" },
    hasList && button("Suggest", () => say("suggest")),
    decoder && button(hasList ? "Write freely" : "Let it speak", () => say("generate")),
    undoButton,
    button("Start over", startOver),
  );
  const labelled = [...controls].map(([label, control]) => element("label", {}, element("span", {}, label), control));
  const panel = element("div", { class: "controls" }, ...labelled);
  // A selector takes effect at once. A number counts from the next request, since leaving its box is also a click elsewhere.
  for (const select of selectors) select.addEventListener("change", () => update());
  for (const part of [stage, entry, panel]) part.addEventListener("input", save);
  return [stage, entry, actions, panel];
}
