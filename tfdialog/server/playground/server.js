// Calls to the server. Each failure becomes an Error whose message can be shown as it is.

/** `signal` aborts the call, and its reason is thrown. */
export async function call(model, route, signal, body) {
  const post = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  let response, text;
  try {
    response = await fetch(`v1/models/${encodeURIComponent(model)}${route}`, { ...post, signal });
    text = await response.text();
  } catch {
    signal.throwIfAborted();
    throw new Error("The server cannot be reached.");
  }
  signal.throwIfAborted();
  const answer = parsed(text);
  if (response.ok && answer) return answer;
  if (typeof answer?.error === "string") throw new Error(answer.error);
  const status = `${response.status} ${response.statusText}`.trim();
  throw new Error(`A proxy or another server answered in place of the model server (HTTP ${status}).`);
}

/** The value of a JSON text, or null for anything else, such as a proxy's error page. */
function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

/** The answer to one row, which has `error` set if the model could not answer it. */
export async function predict(model, signature, row, signal) {
  const { predictions } = await call(model, ":predict", signal, { signature_name: signature, instances: [row] });
  return predictions[0];
}

export const describe = async (model, signal) => JSON.parse(await predict(model, "describe", { input: "" }, signal));
