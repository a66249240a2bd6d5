// The HTTP routes. They are one level up from this page, wherever the app is mounted.
//
// A call fails with an Error that has the problem's `status`, `code` and `actions`. If no answer came, it has
// `lost` in their place: the server may or may not have done what was asked.

import { parseJson } from "./json.js";

export const sessionPath = (id) => `sessions/${encodeURIComponent(id)}`;

const refusal = (problem) => Object.assign(new Error(problem.detail), problem);
const lost = () => Object.assign(new Error("The server cannot be reached."), { lost: true });

export function client(demoActor) {
  const orLost = (promise, signal) =>
    promise.catch((error) => {
      throw signal?.aborted ? error : lost();
    });

  async function send(path, { body, method = body ? "POST" : "GET", headers, signal } = {}) {
    const all = { "Content-Type": "application/json", ...(demoActor && { "X-Demo-Actor": demoActor }), ...headers };
    const response = await orLost(fetch(`../${path}`, { method, body: JSON.stringify(body), headers: all, signal }), signal);
    if (response.ok) return response;
    if (response.headers.get("Content-Type") === "application/problem+json") throw refusal(await orLost(response.json(), signal));
    // The answer is a proxy's. One that gave up waiting does not know what the server did.
    throw response.status >= 500 ? lost() : refusal({ status: response.status, detail: `The server answered ${response.status}.` });
  }

  async function json(path, body, options = {}) {
    const response = await send(path, { body, ...options });
    return parseJson(await orLost(response.text(), options.signal));
  }

  async function* events(path, options = {}) {
    const response = await send(path, { ...options, headers: { Accept: "text/event-stream", ...options.headers } });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", part; !(part = await orLost(reader.read(), options.signal)).done; ) {
      const frames = (rest + part.value).split("\n\n");
      rest = frames.pop();
      for (const frame of frames) {
        const field = (name) => frame.split("\n").find((line) => line.startsWith(`${name}: `))?.slice(name.length + 2);
        if (field("event") === "error") throw refusal(parseJson(field("data")));
        if (field("event")) yield { name: field("event"), data: parseJson(field("data")) };
      }
    }
  }

  const decide = (approval, decision) =>
    json(`${sessionPath(approval.session_id)}/approvals/${encodeURIComponent(approval.id)}`, decision);
  return { send, json, events, decide };
}
