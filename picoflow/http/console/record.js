// One session's record: its timeline, the trail of each action, and its logs.

import { asText, badge, empty, fields, h, time } from "./dom.js";

const CLOCK = { timeStyle: "medium" };

export function timeline(session, story) {
  const changes = stateChanges(session.journal);
  return h("ol.timeline", {}, story.timeline.map((moment) =>
    h("li", {},
      h("div.when", {}, h("strong", {}, `${moment.revision} · ${moment.kind}`), time(moment.at, CLOCK),
        ["failed", "interrupted"].includes(moment.result) && badge(moment.result)),
      h("div.facts", {}, moment.facts.filter((each) => !["state", "step_states"].includes(each.what)).map(fact), changes.get(moment.revision)))));
}

function fact({ type, what, text, tokens, latency_ms: latency, retries }) {
  const figures = [tokens !== null && `${tokens} tokens`, latency !== null && `${latency} ms`, retries.length && `${retries.length} retries`];
  return h(`div.fact.${type}`, {}, h("span.what", {}, what), h("span.figures", {}, figures.filter(Boolean).join(" · ")),
    text && h("span.said", {}, text.length > 400 ? `${text.slice(0, 400)}…` : text));
}

// Follows the journal's patches, to show each change to the state beside the value that it replaced.
function stateChanges(journal) {
  const head = {};
  return new Map(journal.map(({ revision, patch }) => [revision, patch.filter(({ path }) => /^\/(state|step_states)(\/|$)/.test(path)).map(({ op, path, value }) => {
    const keys = path.split("/").slice(1).map((key) => key.replaceAll("~1", "/").replaceAll("~0", "~"));
    const [parent, last] = [keys.slice(0, -1).reduce((object, key) => object[key], head), keys.at(-1)];
    const before = Object.hasOwn(parent, last) ? JSON.stringify(parent[last]) : undefined;
    if (op !== "remove") Object.defineProperty(parent, last, { value: structuredClone(value), enumerable: true, writable: true, configurable: true });
    else if (Array.isArray(parent)) parent.splice(last, 1);
    else delete parent[last];
    return h("div.change", {}, `${keys.join(".")} `, before && h("del", {}, before), op !== "remove" && h("ins", {}, JSON.stringify(value)));
  })]));
}

export function trails(session) {
  if (!session.actions.length) return empty("No actions", "This session has proposed no effect or job.");
  const effectsFirst = session.actions.toSorted((a, b) => a.kind.localeCompare(b.kind));
  return h("div.stack", {}, effectsFirst.map((action) => {
    const approval = session.approvals.find(({ id }) => id === action.approval_id);
    const { source } = action;
    return h("article.card", { "aria-label": `${action.kind} ${action.name}` },
      h("div.spread", {}, h("h3", {}, action.name, h("span.muted", {}, ` ${action.kind}`)), badge(action.status)),
      source && h("p.muted", {}, `The tool ${source.tool} of the server ${source.server}`),
      approval?.summary && h("p.summary", {}, approval.summary),
      fields({ ...action.args, ...(action.kind === "effect" && action.result !== null && { "→ result": action.result }) }),
      approval && h("p.muted", {}, `Approval by ${approval.role ? `a ${approval.role}` : "the owner"}: `, badge(approval.status),
        approval.decided_by && ` decided by ${approval.decided_by.id}`, approval.bounds && `, within ${asText(approval.bounds)}`),
      approval && consent(session, approval),
      table(["Revision", "Time", "Status", "By", "Reason"], action.trail.map((line) => [line.revision, time(line.at, CLOCK), line.status, line.actor, line.reason])));
  }));
}

// Who has approved a request that needs several people, or the message that answered one in chat.
function consent(session, { count = 1, approvers = [], answered_by_message: number }) {
  if (count > 1) return h("p.muted", {}, `Approved by ${approvers.length} of ${count}`, approvers.length > 0 && `: ${approvers.map(({ id }) => id).join(", ")}`);
  const message = Object.values(session.memories).flatMap(({ messages }) => messages).find((each) => each.number === number);
  return message && h("p.muted", {}, `Answered in chat by message ${number}: `, h("q", {}, message.content));
}

export function logs(session) {
  if (!session.logs.length) return empty("No logs", "Neither the flow nor the engine logged anything here.");
  return table(["Revision", "Level", "Step", "Message"], session.logs.map((log) => [log.revision, badge(log.level), log.step, [log.message, log.data && ` ${asText(log.data)}`]]));
}

const table = (header, rows) =>
  h("div.scroll", {}, h("table", {}, h("tr", {}, header.map((name) => h("th", {}, name))), rows.map((cells) => h("tr", {}, cells.map((cell) => h("td", {}, cell))))));
