// The demo's chat. What is shown as saved comes from the session's events; the rest is provisional.

import { sessionPath } from "./api.js";
import { asText, badge, failure, fields, fill, h, progress } from "./dom.js";

const STOPS = {
  confirmed: "Stopped. Nothing was submitted.",
  requested: "Stop requested. Something is already on its way, and its outcome is not known yet.",
  already_submitted: "Stopped, but something had already been submitted.",
  outcome_unknown: "Stopped. Whether something was submitted is not known yet.",
};
const STATUSES = { proposed: "awaiting approval" };

export function chat(api, { settings }) {
  let flow = sessionStorage.flow in settings.flows ? sessionStorage.flow : Object.keys(settings.flows)[0];
  let id, session, messages, draft, error, watching;

  const picker = h("select", { "aria-label": "Flow", onchange: () => open(picker.value) },
    Object.keys(settings.flows).map((name) => h("option", { selected: name === flow }, name)));
  const saved = h("div.stack", { role: "log", "aria-label": "Conversation" });
  const provisional = h("div.stack");
  const waiting = h("div.stack", { "aria-live": "polite" });
  const scroller = h("div.transcript", { tabindex: 0 }, saved, provisional, waiting);
  const input = h("input", { "aria-label": "Message", placeholder: "Write a message", autocomplete: "off" });
  const sendButton = h("button.primary", {}, "Send");
  const stopButton = h("button", { type: "button", onclick: () => attempt(stop) }, "Stop");
  const activity = h("div.activity", { "aria-label": "Actions" });
  const element = h("section.chat.column", { "aria-label": "Chat" },
    h("div.toolbar", {}, picker, settings.offline && h("span.muted.grow", {}, "Offline demo: rules stand in for a model"),
      h("button", { onclick: () => open(flow, true) }, "New chat")),
    scroller, activity,
    h("form.composer", { onsubmit: (event) => (event.preventDefault(), say(input.value.trim())) }, input, stopButton, sendButton));

  function open(name, fresh) {
    watching?.abort();
    if (fresh) sessionStorage.removeItem(`session.${name}`);
    sessionStorage.flow = flow = name;
    [id, session, messages, draft, error] = [sessionStorage[`session.${name}`], null, [], null, null];
    fill(saved);
    if (id) watch();
    render();
  }

  async function watch() {
    const { signal } = (watching = new AbortController());
    while (!signal.aborted) {
      try {
        for await (const { data } of api.events(`${sessionPath(id)}/events?after=${session?.revision ?? 0}`, { signal })) {
          session = data.session;
          if (data.replaces_after !== null) {
            messages = messages.filter(({ revision }) => revision <= data.replaces_after);
            fill(saved, messages.map(bubble));
          }
          messages.push(...data.messages);
          saved.append(...data.messages.map(bubble));
          // The saved text may not be what was typed, because the flow can rewrite it or withhold it.
          if (data.messages.some(({ role }) => role === "user") || draft?.revision <= session.revision) draft = null;
          if (error && !error.status) error = null; // the connection is back
          render();
        }
      } catch (problem) {
        if (signal.aborted) return;
        if (problem.status === 404) return open(flow, true);
        error = new Error("The connection was lost. Reconnecting…");
        render();
        await new Promise((resume) => setTimeout(resume, 1500));
        error = null;
        render();
      }
    }
  }

  async function say(message) {
    if (!message || draft) return;
    const mine = (draft = { message, text: "", cards: [], tools: new Map() });
    input.value = "";
    input.focus();
    await attempt(async () => {
      try {
        if (!id) { // the session comes first, so that there is something to stop
          const created = await api.json("sessions", { flow });
          if (draft !== mine) return;
          sessionStorage[`session.${flow}`] = id = created.session_id;
          watch();
        }
        const headers = { "Idempotency-Key": crypto.randomUUID() };
        for await (const { name, data } of api.events(`${sessionPath(id)}/messages`, { body: { message }, headers })) {
          follow(mine, name, data);
          if (draft?.revision <= session?.revision) draft = null;
          render();
        }
      } catch (problem) {
        if (draft === mine) draft = null;
        if (problem.code === "turn_cancelled") return;
        input.value ||= message;
        throw problem;
      }
    });
  }

  const stop = () => api.json(`${sessionPath(id)}/cancel`, { reason: "the guest pressed Stop" });

  async function attempt(work) {
    error = null;
    render();
    await work().catch((problem) => (error = Object.assign(problem, { status: problem.status ?? -1 })));
    render();
  }

  function approvalCard(approval) {
    if (!approval.decidable) {
      const who = approval.count > 1 ? `approval by the role ${approval.role}: ${progress(approval)} so far` : `a ${approval.role}`;
      return h("p.note", {}, `Waiting for ${who}. `, h("a", { href: "#inbox" }, "Open the inbox as one"), ", or change your request.");
    }
    const decide = (decision) => () => attempt(() => api.decide(approval, { decision })).then(() => input.focus());
    const justAsked = approval.in_chat && messages.at(-1)?.author === "engine" && messages.at(-1).text === approval.summary;
    return h("div.card", { role: "group", "aria-label": `Confirm: ${approval.name}` },
      !justAsked && [approval.summary ? h("p.summary", {}, approval.summary) : h("h2", {}, `Confirm: ${approval.name}`), !approval.in_chat && fields(approval.args)],
      h("div.buttons", {}, h("button.primary", { onclick: decide("approve") }, "Confirm"), h("button", { onclick: decide("reject") }, "Decline")),
      approval.in_chat && h("p.muted", {}, "You can also answer in words."));
  }

  function render() {
    const ended = Boolean(session) && session.status !== "running";
    const actions = session?.actions ?? [];
    const stopped = session?.cancellation && !draft && !messages.some((m) => m.role === "user" && !m.failed && new Date(m.at) > new Date(session.cancellation.acknowledged_at));
    fill(provisional, draft && [bubble({ role: "user", text: draft.message }), draft.cards.map((card) => bubble({ card })),
      [...draft.tools.values()].map((name) => h("p.muted", {}, `Running ${name}…`)), bubble({ role: "assistant", text: draft.text || "…" })]);
    fill(waiting,
      !id && !draft && h("div.empty", {}, h("strong", {}, "Start a conversation"), h("p", {}, "Write your own message, or try one of these."),
        h("div.suggestions", {}, settings.flows[flow].map((text) => h("button", { onclick: () => say(text) }, text)))),
      id && !session && !draft && !error && h("p.empty", {}, "Loading…"),
      session?.approvals.filter((approval) => approval.status === "pending").filter(({ in_chat: inChat }) => !(inChat && draft)).map(approvalCard),
      stopped && h("p.note", {}, STOPS[session.cancellation.status]),
      session?.handover && h("p.note", {}, session.handover.taken_by ? `${session.handover.taken_by} has this conversation.` : "Waiting for a person."),
      ended && h("p.note", {}, `This conversation is ${session.status}.`),
      error && failure(error));
    fill(activity, actions.filter((action) => action.kind === "effect" || action.status !== "succeeded").slice(-5).map((action) => badge(action.held ? "held" : action.status, `${action.name}: ${action.held ? "held" : STATUSES[action.status] ?? action.status}`)));
    input.disabled = ended;
    sendButton.disabled = ended || Boolean(draft);
    stopButton.hidden = !id || !(draft || actions.some((action) => ["proposed", "queued", "running"].includes(action.status)));
    scroller.scrollTop = scroller.scrollHeight;
  }

  open(flow);
  return { element, shown: () => (scroller.scrollTop = scroller.scrollHeight) };
}

// Applies one event of a turn's stream to the draft that shows it.
function follow(draft, name, data) {
  if (name === "text") draft.text += data.text;
  else if (name === "card") draft.cards.push(data.data);
  else if (name === "tool") draft.tools.set(data.id, data.name);
  else if (name === "tool_finished") draft.tools.delete(data.id);
  else if (name === "restart" || name === "done") Object.assign(draft, { text: data.text, cards: data.cards, revision: data.revision });
}

function bubble({ role, text, card = null, failed }) {
  if (card !== null) {
    const hasFields = typeof card === "object" && !Array.isArray(card) && Object.keys(card).length > 0;
    return h("div.bubble.assistant", { role: "figure", "aria-label": "Card" }, hasFields ? fields(card) : asText(card));
  }
  const lines = text.split("\n");
  const isTable = role === "assistant" && lines.length > 2 && lines.every((line) => line.startsWith("| "));
  const row = (cell) => (line) => h("tr", {}, line.split("|").slice(1, -1).map((value) => h(cell, {}, value.trim())));
  const body = isTable ? h("table", {}, row("th")(lines[0]), lines.slice(2).map(row("td"))) : text;
  return h(`div.bubble.${role}`, {}, body, failed && h("small", {}, "Not taken in"));
}
