// The elements that the views share.

const SLOW_SECONDS = 2;
const GIVE_UP_SECONDS = 35; // By default the server itself gives up after 30.
const SEAMS = /(?<=_)(?=[^_])|(?<=[./:])(?=\p{L})|(?<=\p{Ll}{2})(?=\p{Lu}\p{Ll})/u;

/** An element. Strings among the children become text nodes, so no text is ever read as HTML. */
export function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter(Boolean));
  return node;
}

export const hint = (text) => element("p", { class: "hint" }, text);
export const percent = (fraction) => `${(100 * fraction).toFixed(1)}%`;
export const reveal = (node) => node.scrollIntoView({ block: "nearest" });

/** A text with labels in it. One that no line can hold breaks between its words, as in `a_b`, `a.b` and `oneTwo`. */
export function breakable(text) {
  const parts = text.split(/( )/).map((part) => {
    const [first, ...rest] = part.split(SEAMS);
    return rest.length ? element("span", { class: "label" }, first, ...rest.flatMap((word) => [element("wbr"), word])) : part;
  });
  return element("span", {}, ...parts);
}

export function button(text, onClick) {
  const node = element("button", { type: "button" }, text);
  node.addEventListener("click", onClick);
  return node;
}

/** A labelled bar for a number between 0 and 1. */
export function bar(name, fraction) {
  const fill = element("span");
  fill.style.width = percent(fraction);
  return element(
    "div",
    { class: "bar" },
    element("span", { class: "name" }, breakable(name)),
    element("span", { class: "track", "aria-hidden": true }, fill),
    element("span", { class: "value" }, percent(fraction)),
  );
}

export function table(columns, rows) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const body = element("tbody", {}, ...rows.map((cells) => row("td", cells)));
  return element("table", {}, element("thead", {}, row("th", columns)), body);
}

/** A folded section, which scrolls into view when it is opened. */
export function details(title, ...children) {
  const node = element("details", {}, element("summary", {}, title), ...children);
  node.addEventListener("toggle", () => node.open && reveal(node));
  return node;
}

/** Runs a card's requests one at a time. Its `node` says when one is slow, and why one failed. */
export class Requests {
  #status = element("p", { class: "hint", role: "status" });
  #alert = element("p", { class: "error", role: "alert" });
  #controller = null;
  node = element("div", { class: "notice" }, this.#status, this.#alert);

  /** Calls `action(signal)` in place of any that is under way. Resolves to whether it succeeded. */
  async run(action) {
    this.reset();
    const controller = (this.#controller = new AbortController());
    const abort = (message) => controller.abort(new Error(message));
    const timers = [
      setTimeout(() => {
        this.#status.append("Waiting for the server… ", button("Stop waiting", () => this.reset()));
        reveal(this.node);
      }, 1000 * SLOW_SECONDS),
      setTimeout(abort, 1000 * GIVE_UP_SECONDS, `The server gave no answer in ${GIVE_UP_SECONDS} seconds.`),
    ];
    try {
      await action(controller.signal);
      return true;
    } catch (error) {
      if (error.message) {
        this.#alert.textContent = error.message;
        reveal(this.node);
      }
      return false;
    } finally {
      timers.forEach(clearTimeout);
      this.#status.replaceChildren();
    }
  }

  /** Drops the request under way, and clears the last error. */
  reset() {
    this.#controller?.abort(new Error(""));
    this.#alert.replaceChildren();
  }
}

/** A form that passes the text of `field` to `submit`. The button is never disabled, which would drop its focus. */
export function form(field, verb, submit) {
  const node = element("form", { class: "entry" }, field, element("button", { class: "primary" }, verb));
  node.addEventListener("submit", (event) => {
    event.preventDefault();
    submit(field.value.toWellFormed());
  });
  return node;
}
