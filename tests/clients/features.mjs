// Visible tools, cards and confirmation in chat, through the protocol's own client, against tests/counter.py.
import { HttpAgent } from "@ag-ui/client";

const agent = new HttpAgent({ url: process.argv[2], headers: { who: "ann" } });
const found = { tools: [], streamedCards: [], questions: [] };

async function run(text, resume) {
  let interrupt;
  if (text) agent.addMessage({ id: crypto.randomUUID(), role: "user", content: text });
  await agent.runAgent({ resume }, {
    onToolCallEndEvent: ({ toolCallName, toolCallArgs }) => void found.tools.push([toolCallName, toolCallArgs]),
    onToolCallResultEvent: ({ event }) => void found.tools.push(JSON.parse(event.content)),
    onActivitySnapshotEvent: ({ event }) => void found.streamedCards.push(event.content.data),
    onEvent: ({ event }) => void (interrupt = event.outcome?.interrupts?.[0]),
  });
  if (interrupt) found.questions.push(interrupt.message);
  return interrupt?.id;
}

await run("find trouble").catch(() => {});
await run("hello");
found.cardsAfterFailure = agent.messages.filter(({ role }) => role === "activity");
await run("find lamp");
await run("yes", [{ interruptId: await run("cancel lamp"), status: "cancelled" }]);
await run(null, [{ interruptId: await run("cancel vase"), status: "resolved", payload: { approved: true } }]);
console.log(JSON.stringify({ ...found, messages: agent.messages.map(({ role, content }) => [role, content]) }));
