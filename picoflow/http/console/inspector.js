// The operator's list of sessions, and the frame around one of them.

import { sessionPath } from "./api.js";
import { badge, empty, failure, fields, fill, h, loading, time } from "./dom.js";
import { pathPicture } from "./path.js";
import { logs, timeline, trails } from "./record.js";

const STATUSES = ["running", "completed", "cancelled", "aborted", "expired"];

export function inspector(api) {
  let selected, tab = "Timeline", listing = 0;
  const check = (name, label) => h("label", {}, h("input", { type: "checkbox", name, value: "true" }), label);
  const filters = h("form.filters", { oninput: () => list(), onsubmit: (event) => event.preventDefault() },
    h("select", { name: "status", "aria-label": "Status" }, h("option", { value: "" }, "Any status"), STATUSES.map((s) => h("option", {}, s))),
    h("input", { name: "flow", placeholder: "Flow", "aria-label": "Flow name" }),
    h("input", { name: "owner", placeholder: "Owner", "aria-label": "Owner" }),
    check("pending_approval", "Awaiting approval"), check("has_errors", "With errors"));
  const rows = h("div.sessions", {}, loading());
  const detail = h("div.detail");
  const element = h("section.inspector", {}, h("aside", { "aria-label": "Sessions" }, h("h1", {}, "Sessions"), filters, rows), detail);

  async function list(cursor, earlier = []) {
    const mine = ++listing;
    const query = new URLSearchParams([...new FormData(filters), ["cursor", cursor]].filter(([, value]) => value));
    try {
      const page = await api.json(`sessions?${query}`);
      if (mine !== listing) return;
      const items = [...earlier, ...page.items];
      fill(rows, items.map(row), page.next && h("button", { onclick: () => list(page.next, items) }, "More"),
        !items.length && empty("No sessions", query.size ? "None matches these filters." : "They appear here once a conversation begins."));
      if (!selected && items.length) open(items[0].id);
      else if (!selected) fill(detail, empty("Nothing to inspect yet"));
    } catch (error) {
      fill(rows, failure(error, () => list()));
    }
  }

  const row = (session) =>
    h("button.session", { "data-id": session.id, "aria-current": session.id === selected && "true", onclick: () => open(session.id) },
      h("span.spread", {}, h("strong", {}, session.flow), badge(session.status)),
      h("span.muted", {}, `${session.owner ?? "no owner"} · `, time(session.updated_at)),
      session.pending + session.errors > 0 && h("span", {}, session.pending > 0 && badge("pending", `${session.pending} awaiting approval`), session.errors > 0 && badge("error", `${session.errors} failed`)));

  async function open(id) {
    if (id !== selected) fill(detail, loading());
    selected = id;
    for (const button of rows.querySelectorAll(".session")) button.ariaCurrent = button.dataset.id === id ? "true" : null;
    try {
      const [session, story] = await Promise.all(["document", "explanation"].map((part) => api.json(`${sessionPath(id)}/${part}`)));
      if (id === selected) draw(session, story);
    } catch (error) {
      if (id === selected) fill(detail, failure(error, () => open(id)));
    }
  }

  function draw(session, story) {
    const panels = { Timeline: () => timeline(session, story), Actions: () => trails(session), Logs: () => logs(session) };
    const [panel, problem] = [h("div"), h("div")];
    const buttons = Object.keys(panels).map((name) => h("button", { onclick: () => pick(name) }, name));
    function pick(name) {
      tab = name;
      for (const button of buttons) button.ariaPressed = button.textContent === name;
      fill(panel, panels[name]());
    }
    const exporter = (label, redact) => h("button", { onclick: () => download(session.id, redact).catch((error) => fill(problem, failure(error))) }, label);
    const { usage } = session;
    fill(detail,
      h("div.spread", {}, h("h2", {}, session.flow, " ", badge(session.status)),
        h("div.buttons", {}, h("button", { onclick: shown }, "Refresh"), exporter("Export", true), exporter("Export raw", false))),
      h("p.muted", {}, h("code", {}, session.id), ` · ${story.standing.join("; ")}`), problem,
      fields({ revision: session.revision, "model calls": usage.calls, tokens: usage.input_tokens + usage.output_tokens, cost: usage.cost === null ? "unknown" : `$${usage.cost.toFixed(4)}`, errors: session.errors }),
      pathPicture(session), h("div.tabs", {}, buttons), panel);
    pick(tab);
  }

  async function download(id, redact) {
    const href = URL.createObjectURL(await (await api.send(`${sessionPath(id)}/document?redact=${redact}`)).blob());
    h("a", { href, download: `${id}${redact ? "" : ".raw"}.json` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 10_000);
  }

  function shown() {
    list();
    if (selected) open(selected);
  }
  return { element, shown };
}
