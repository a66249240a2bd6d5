// The HTTP routes. They are one level up from this page, wherever the app is mounted.

export function client(demoActor) {
  async function send(path, { body, headers, signal } = {}) {
    const response = await fetch(`../${path}`, {
      method: body ? "POST" : "GET",
      body: body && JSON.stringify(body),
      headers: { "Content-Type": "application/json", ...(demoActor && { "X-Demo-Actor": demoActor }), ...headers },
      signal,
    }).catch((error) => {
      throw signal?.aborted ? error : new Error("The server cannot be reached.");
    });
    if (response.ok) return response;
    throw problem(await response.json().catch(() => ({ detail: response.statusText, status: response.status })));
  }

  async function* events(path, options = {}) {
    const response = await send(path, { ...options, headers: { Accept: "text/event-stream", ...options.headers } });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", part; !(part = await reader.read()).done; ) {
      const frames = (rest + part.value).split("\n\n");
      rest = frames.pop();
      for (const frame of frames) {
        const field = (name) => frame.split("\n").find((line) => line.startsWith(`${name}: `))?.slice(name.length + 2);
        if (field("event") === "error") throw problem(JSON.parse(field("data")));
        if (field("event")) yield { name: field("event"), data: JSON.parse(field("data")) };
      }
    }
  }

  const json = async (path, body) => (await send(path, { body })).json();
  const decide = (approval, decision) => json(`${sessionPath(approval.session_id)}/approvals/${approval.id}`, decision);
  return { send, json, events, decide };
}

export const sessionPath = (id) => `sessions/${encodeURIComponent(id)}`;

const problem = (body) => Object.assign(new Error(body.detail), { code: body.code, status: body.status });
