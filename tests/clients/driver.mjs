// The real clients, set up by the examples in docs/front-ends.md and worked by the Python tests.
// Each line of input is a command, and is answered by a line with what that client then holds.
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";

const guide = readFileSync(new URL("../../docs/front-ends.md", import.meta.url), "utf8");
const [agUiExample, aiSdkExample] = [...guide.matchAll(/^```js\n(.*?)^```/gms)].map((match) => match[1]);
const answerWith = process.stdout.write.bind(process.stdout);
console.log = console.warn = console.error = () => {};

function load(example, library, { url, who }) {
  const source = example
    .replace(/from "[^"]+"/, `from "${import.meta.resolve(library)}"`)
    .replace("http://127.0.0.1:8000", url)
    .replace('Authorization: "Bearer ann-token"', `who: "${who}"`);
  return import(`data:text/javascript,${encodeURIComponent(`${source}// ${crypto.randomUUID()}`)}`);
}

const userId = (messages, number) => messages.filter(({ role }) => role === "user").at(number).id;

async function agUi(options) {
  const { agent, send, answer, redo } = await load(agUiExample, "@ag-ui/client", options);
  let events = [];
  agent.threadId = options.chat;
  agent.subscribe({ onEvent: ({ event }) => void events.push(event), onRunInitialized: () => void (events = []) });
  const part = (file) => ({ type: "image", source: { type: "data", value: file, mimeType: "image/png" } });
  return {
    send: (text, image) => send(image ? [{ type: "text", text }, part(image)] : text),
    sendParts: send,
    answer,
    edit: (number, text) => redo(userId(agent.messages, number), text),
    regenerate: (number) => redo(userId(agent.messages, number)),
    run: (parameters) => agent.runAgent(parameters),
    retry: () => agent.runAgent(),
    recover: () => agent.runAgent(),
    drop: () => agent.abortRun(),
    moveTo: (url) => void (agent.url = `${url}/ag-ui/shop`),
    restore({ messages, interrupts }) {
      agent.setMessages(messages);
      agent.pendingInterrupts = interrupts;
    },
    state: () => ({ messages: agent.messages, interrupts: agent.pendingInterrupts, events }),
  };
}

async function aiSdk(library, options) {
  const ai = await import(library);
  const { transport, answer, resume } = await load(aiSdkExample, library, options);
  const state = {
    status: "ready",
    messages: [],
    pushMessage: (message) => (state.messages = [...state.messages, structuredClone(message)]),
    popMessage: () => (state.messages = state.messages.slice(0, -1)),
    replaceMessage: (index, message) => (state.messages = state.messages.with(index, structuredClone(message))),
    snapshot: (value) => structuredClone(value),
  };
  let finished;
  const chat = new (class extends ai.AbstractChat {})({
    id: options.chat,
    transport,
    state,
    sendAutomaticallyWhen: options.automatic && ai.lastAssistantMessageIsCompleteWithApprovalResponses,
    onFinish: () => finished?.(),
  });
  transport.body = options.body;
  const files = (image) => [{ type: "file", mediaType: "image/png", url: `data:image/png;base64,${image}` }];
  return {
    send: (text, image) => chat.sendMessage({ text, files: image ? files(image) : undefined }),
    sendParts: (parts) => chat.sendMessage({ parts }),
    answer: (...details) => answer(chat, ...details),
    respond: (response) => chat.addToolApprovalResponse(response),
    respondAndWait: (response) => new Promise((done) => ((finished = done), chat.addToolApprovalResponse(response))),
    edit: (number, text) => chat.sendMessage({ text, messageId: userId(chat.messages, number) }),
    regenerate(number) {
      const at = chat.messages.findIndex(({ id }) => id === userId(chat.messages, number));
      return chat.regenerate({ messageId: chat.messages[at + 1].id });
    },
    run: () => chat.sendMessage(),
    retry: () => chat.regenerate(),
    recover: () => resume(chat),
    resume: (body) => chat.resumeStream({ body }),
    drop: () => chat.stop(),
    moveTo: (url) => void (transport.api = `${url}/ai-sdk/shop`),
    restore: ({ messages }) => void (chat.messages = messages),
    state: () => ({ messages: chat.messages, error: chat.error?.message }),
  };
}

const clients = new Map();

async function obey({ client: name, command, args }) {
  if (command === "open") {
    const [library, options] = args;
    clients.set(name, await (library === "ag-ui" ? agUi(options) : aiSdk(library, options)));
  }
  const client = clients.get(name);
  try {
    if (command !== "open") await client[command](...args);
    return client.state();
  } catch (error) {
    return { ...client.state(), thrown: String(error) };
  }
}

createInterface({ input: process.stdin }).on("line", async (line) => {
  const order = JSON.parse(line);
  const state = await obey(order).catch((error) => ({ thrown: error.stack }));
  answerWith(`${JSON.stringify({ number: order.number, state })}\n`);
});
