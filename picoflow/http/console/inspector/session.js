// One session: where it stands, and the tabs with the parts of its record.

import { sessionPath } from "../api.js";
import { html, keyed, nothing } from "../lit.js";
import { badge, failure, fields, link } from "../parts.js";
import { actionsTab } from "./actions.js";
import { logsTab } from "./logs.js";
import { pathPicture } from "./path.js";
import { load, loadPages, when } from "./remote.js";
import { stuckThings } from "./settle.js";
import { stateTab, subflowStack } from "./state.js";
import { dollars, dotted, errorText, exactTime, longText, revisionLink } from "./text.js";
import { timelineTab } from "./timeline.js";
import { timersTab } from "./timers.js";

// A tab with a `list` shows that route's pages.
const TABS = {
  timeline: { title: "Timeline", template: timelineTab, list: "revisions" },
  state: { title: "State", template: stateTab },
  actions: { title: "Actions", template: actionsTab, list: "actions" },
  timers: { title: "Timers", template: timersTab },
  logs: { title: "Logs", template: logsTab, list: "logs" },
};

/** Show a session, or load it again. Its `panel` is what its tab shows, and `revision` is 0 for the latest. */
export async function openSession(page, id, tabName, revisionText) {
  if (page.session?.id !== id) page.session = { id, overview: {}, prompts: new Map() };
  const { session } = page;
  const tab = Object.hasOwn(TABS, tabName) ? tabName : "timeline";
  const revision = ["timeline", "state"].includes(tab) && /^\d{1,15}$/.test(revisionText) ? Number(revisionText) : 0;
  if (tab !== session.tab || revision !== session.revision) Object.assign(session, { tab, revision, panel: {} });
  const { panel } = session;
  const read = (part) => page.read(`${sessionPath(id)}/${part}`);
  const overview = load(page, session.overview, () => read("overview"));

  const { list } = TABS[tab];
  if (list) loadPages(page, panel, (cursor) => read(cursor ? `${list}?cursor=${cursor}` : list), revision);
  if (tab === "state") {
    await overview;
    const latest = session.overview.value?.revision;
    if (latest) load(page, panel, () => read(`revisions/${revision || latest}`));
  }
}

async function download(page, session, redact) {
  try {
    const response = await page.guarded(page.api.send(`${sessionPath(session.id)}/document?redact=${redact}`));
    const href = URL.createObjectURL(await response.blob());
    const name = `${session.id}${redact ? "" : ".raw"}.json`;
    Object.assign(document.createElement("a"), { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 10_000);
    session.exportProblem = null;
  } catch (error) {
    session.exportProblem = error;
  }
  page.draw();
}

function heading(page, session, { flow, status, revision, id, owner, created_at: began }) {
  const changed = session.newest > revision;
  return html`<div class="spread">
      <h2>${flow} ${badge(status)}</h2>
      <div class="buttons">
        <button type="button" class="refresh ${changed ? "primary" : ""}" @click=${page.refresh}>
          ${changed ? "Show changes" : "Refresh"}
        </button>
        <button type="button" title="Redacted" @click=${() => download(page, session, true)}>Export</button>
        <button type="button" @click=${() => download(page, session, false)}>Export raw</button>
      </div>
    </div>
    <p class="muted">
      ${dotted(html`<code class="id">${id}</code>`, html`<bdi>${owner ?? "no owner"}</bdi>`)} · began
      ${exactTime(began)}
    </p>
    ${session.exportProblem ? failure(session.exportProblem) : nothing}`;
}

const figures = ({ step, revision, usage, errors }) =>
  fields({
    step,
    revision,
    "model calls": usage.calls.toLocaleString(),
    tokens: (usage.input_tokens + usage.output_tokens).toLocaleString(),
    cost: dollars(usage.cost),
    errors,
  });

const failedTurn = (id, { revision, error }) =>
  html`<div class="alarm bad">
    <strong>The last turn failed, at ${revisionLink(id, revision, `revision ${revision}`)}</strong>
    ${error ? longText(errorText(error)) : nothing}
  </div>`;

const handoverNote = (id, { role, since, taken_by: person }) =>
  html`<div class="alarm">
    <strong>${person ? html`With <bdi>${person.id}</bdi>` : `Waiting for a person with the role ${role}`}</strong>
    <p>Handed over ${exactTime(since)}. <a href=${link("handovers", id)}>Open the handover</a></p>
  </div>`;

function tabs(session) {
  const tab = ([name, { title }]) =>
    html`<button
      type="button"
      aria-pressed=${name === session.tab}
      @click=${() => (location.hash = link("inspector", session.id, name))}
    >
      ${title}
    </button>`;
  return html`<div class="tabs" role="group" aria-label="Parts of the record">${Object.entries(TABS).map(tab)}</div>`;
}

const record = (page, session, overview) =>
  html`${heading(page, session, overview)} ${figures(overview)}
    <div class="muted">${longText(overview.standing.join("\n"))}</div>
    ${overview.subflow_stack.length ? subflowStack(overview.flow, overview.subflow_stack) : nothing}
    ${overview.handover ? handoverNote(session.id, overview.handover) : nothing}
    ${overview.failed_turn ? failedTurn(session.id, overview.failed_turn) : nothing} ${stuckThings(page, overview)}
    ${pathPicture(overview.path, overview.step)} ${tabs(session)}
    ${keyed(session.tab, html`<div class="panel">${TABS[session.tab].template(page, session, overview)}</div>`)}`;

export const sessionDetail = (page, session) =>
  html`<a class="back" href=${link("inspector")}>← All sessions</a>
    ${when({ ...session.overview, retry: page.refresh }, (overview) => record(page, session, overview))}`;
