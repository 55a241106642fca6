// One card for each served model, with the view that fits its kind.

import { chatView } from "./chat.js";
import { intentView, taggerView } from "./labels.js";
import { Requests, button, element, hint } from "./page.js";
import { call, describe } from "./server.js";

const VIEWS = new Map([
  ["chat", chatView],
  ["intent", intentView],
  ["tagger", taggerView],
]);

function signatureList(signatures) {
  const names = (tensors) => Object.keys(tensors).sort().join(", ");
  const items = Object.entries(signatures)
    .filter(([, { inputs }]) => names(inputs))
    .map(([name, { inputs, outputs }]) =>
      element("li", {}, element("code", {}, name), `: ${names(inputs)} → ${names(outputs)}`),
    );
  return [hint("The playground has no view for this model. Its signatures:"), element("ul", {}, ...items)];
}

function addCard(model) {
  const about = element("span", { class: "hint" });
  const heading = element("h2", {}, model, " ", about);
  const requests = new Requests();
  const retry = button("Try again", load);
  const card = element("section", { "aria-label": model }, heading, requests.node);

  async function load() {
    const loaded = await requests.run(async (signal) => {
      const { model_spec, metadata } = await call(model, "/metadata", signal);
      const signatures = metadata.signature_def.signature_def;
      const description = signatures.describe ? await describe(model, signal) : {};
      const view = VIEWS.get(description.kind);
      about.textContent = `${view ? `${description.kind} model, ` : ""}version ${model_spec.version}`;
      card.replaceChildren(heading, ...(view ? view(model, description) : signatureList(signatures)));
    });
    if (!loaded && !retry.isConnected) card.append(retry);
  }

  main.append(card);
  load();
}

const main = document.querySelector("main");
JSON.parse(main.dataset.models).forEach(addCard);
