// Talks to the server, one request after another, and keeps the state that comes with every answer.

export const BLANK = "(blank)";
export const app = { state: null, unsaved: 0, isCutOff: false };
const listeners = [];
let lastRequest = Promise.resolve();

/** Call `listener` whenever `app` may have changed. */
export const onState = (listener) => listeners.push(listener);
const announce = () => app.state && listeners.forEach((listener) => listener(app.state));

/** The attributes that have labels, each with its place among all of them. */
export function askedAttributes() {
  const attributes = app.state.attributes.map((attribute, place) => ({ ...attribute, place }));
  return attributes.filter(({ labels }) => labels.length);
}

/** Send a request at once, and return the response. It is a POST if it has a body. */
export async function send(address, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(address, body ? post : {}).catch(() => null);
  app.isCutOff = !response || response.status === 403;
  if (app.isCutOff) {
    announce();
    throw new Error("That was not saved, since the app has stopped.");
  }
  if (!response.ok) throw new Error((await response.json()).error);
  return response;
}

/** Run `work` when the earlier requests are done, so that it sees what they changed. */
export function inTurn(work) {
  const result = lastRequest.then(work);
  lastRequest = result.catch(() => {});
  return result;
}

/** Return the server's answer, and take in the state that it carries. Call it within `inTurn`. */
export async function exchange(path, body) {
  const answer = await (await send(`api/${path}`, body)).json();
  app.state = answer.state;
  announce();
  return answer;
}

export const ask = (path, body) => inTurn(() => exchange(path, body));

/** Run `work` in its turn, and count it as unsaved until it is done. */
export async function saving(work) {
  app.unsaved += 1;
  announce();
  try {
    return await inTurn(work);
  } finally {
    app.unsaved -= 1;
    announce();
  }
}
