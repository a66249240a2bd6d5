// A reviewer's inbox. A card is never redrawn while it is pending, so typing in it is not disturbed.

import { asText, badge, empty, failure, fields, fill, h, loading, progress, time } from "./dom.js";

export function inbox(api, { setCount }) {
  const cards = new Map();
  const list = h("div.stack");
  const status = h("div", {}, loading());
  const news = h("div.stack", { role: "status" });
  const heading = h("h1", { tabindex: -1 }, "Approvals");
  const element = h("section.inbox.column", {}, heading, h("p.muted", {}, "Each approval covers exactly the values shown, once."), news, status, list);
  const tell = (...parts) => fill(news, h("p.note", {}, ...parts));

  async function refresh() {
    try {
      const { items } = await api.json("approvals");
      for (const [id, card] of cards) {
        if (items.some((approval) => approval.id === id) || card.deciding) continue;
        card.element.remove();
        cards.delete(id);
        if (!card.decided && !element.hidden) tell(`A request to ${card.name} no longer waits: it was changed, withdrawn, decided or has expired.`);
      }
      for (const approval of items.filter(({ id }) => !cards.has(id))) {
        cards.set(approval.id, makeCard(approval));
        list.append(cards.get(approval.id).element);
      }
      for (const approval of items) cards.get(approval.id).showProgress(approval);
      setCount(items.length);
      fill(status, !items.length && empty("Nothing waits for you", "Requests that you may decide appear here by themselves."));
    } catch (error) {
      fill(status, failure(error, refresh));
    }
  }

  function makeCard(approval) {
    const approvers = h("p.muted", { hidden: approval.count === 1 });
    const showProgress = (latest) => fill(approvers, `Approved by ${progress(latest)}`, latest.approvers.length > 0 && `: ${latest.approvers.join(", ")}`);
    const card = { name: approval.name, showProgress };
    const problem = h("div");
    const note = h("input", { placeholder: "Note (optional)", "aria-label": "Note", maxlength: 500 });
    const rows = approval.editable.map((name) => editor(name, approval.args[name]));
    const approve = h("button.primary", { onclick: () => decide("approve") }, "Approve");
    const entries = (read) => Object.fromEntries(rows.map((row) => [row.name, row[read]()]).filter(([, value]) => value !== undefined));
    const edited = () => rows.some((row) => row.touched());

    async function decide(decision) {
      if (card.deciding) return;
      card.deciding = card.element.ariaBusy = true;
      try {
        const changes = decision === "approve" && edited() ? { args: entries("correction"), bounds: entries("bound") } : {};
        const { actions, approvals } = await api.decide(approval, { decision, note: note.value, ...changes });
        const decided = actions.find(({ id }) => id === approval.action_id);
        // A correction supersedes the action, and proposes another in its place.
        const action = decided?.status === "superseded" ? actions.findLast(({ name }) => name === approval.name) : decided;
        const waiting = approvals.find((each) => each.action_id === action?.id);
        card.decided = true;
        tell(`You ${decision === "approve" ? "approved" : "rejected"} ${approval.name}. `,
          waiting ? `That is ${progress(waiting)}, so it has not run: it waits for someone else.` : action && badge(action.status));
        heading.focus();
      } catch (error) {
        fill(problem, failure(error));
      }
      card.deciding = card.element.ariaBusy = false;
      refresh();
    }

    card.element = h("article.card", { "aria-label": `Approval of ${approval.name}` },
      h("div.spread", {}, h("h2", {}, approval.name), h("span.muted", {}, "Expires ", time(approval.expires_at))),
      h("p.muted", {}, `For ${approval.requested_by ?? "a session with no owner"}, in session ${approval.session_id.slice(0, 8)}`),
      approval.summary && h("p.summary", {}, approval.summary), fields(approval.args), approvers,
      rows.length > 0 && h("details", { oninput: () => (approve.textContent = edited() ? "Approve with changes" : "Approve") },
        h("summary", {}, "Correct, or set bounds"),
        h("p.muted", {}, "With bounds, this approval also covers one changed request that stays inside them."),
        rows.map((row) => row.element)),
      problem,
      h("div.buttons", {}, note, h("button", { onclick: () => decide("reject") }, "Reject"), approve));
    return card;
  }

  refresh();
  setInterval(() => document.hidden || refresh(), 1500);
  return { element, shown: () => (fill(news), refresh()) };
}

function editor(name, value) {
  const field = (label, attributes) => h("input", { "aria-label": `${name}: ${label}`, placeholder: label, ...attributes });
  const inputs = { value: field("value", { value: asText(value) }), min: field("at least"), max: field("at most"), in: field("one of: a, b") };
  const parse = (text) => {
    try {
      return typeof value === "string" ? text : JSON.parse(text);
    } catch {
      throw new Error(`“${text}” is not a value for ${name}.`);
    }
  };
  const corrected = () => inputs.value.value !== asText(value);
  const limits = () => ["min", "max", "in"].filter((key) => inputs[key].value.trim());
  const limit = (key, text) => [key, key === "in" ? text.split(",").map((each) => parse(each.trim())) : parse(text.trim())];
  return {
    name,
    element: h("div.editor", {}, h("span", {}, name), Object.values(inputs)),
    touched: () => corrected() || limits().length > 0,
    correction: () => (corrected() ? parse(inputs.value.value) : undefined),
    bound: () => (limits().length ? Object.fromEntries(limits().map((key) => limit(key, inputs[key].value))) : undefined),
  };
}
