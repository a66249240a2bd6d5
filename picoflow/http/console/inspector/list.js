// The list of sessions, with its filters and the search by id.

import { sessionPath } from "../api.js";
import { html, nothing, repeat } from "../lit.js";
import { badge, empty, failure, link, time } from "../parts.js";
import { loadPages, pages } from "./remote.js";
import { counted } from "./text.js";

const STATUSES = ["running", "completed", "cancelled", "aborted", "expired"];
const SWITCHES = {
  needs_operator: "Needs an operator",
  last_turn_failed: "Last turn failed",
  handed_over: "Handed over",
  pending_approval: "Awaiting approval",
  has_errors: "With errors",
};
// A row of the search does not say whether it passes these filters, so each takes a search of its own.
const MARKS = ["needs_operator", "last_turn_failed", "handed_over"];

export function loadList(page) {
  const { filters } = page;
  page.list ??= {};
  return loadPages(page, page.list, (cursor) => markedRows(page, { ...filters, ...(cursor && { cursor }) }));
}

async function markedRows(page, query) {
  const search = (more) => page.read(`sessions?${new URLSearchParams({ ...query, ...more })}`);
  const found = await search();
  if (!found.items.length) return found;
  const justBefore = new Date(Date.parse(found.items.at(-1).updated_at) - 1).toISOString();
  const mark = async (name) => {
    const { items } = query[name] ? found : await search({ [name]: true, updated_after: justBefore });
    for (const session of found.items) session[name] = items.some(({ id }) => id === session.id);
  };
  await Promise.all(MARKS.map(mark));
  return found;
}

// An id that is pasted often comes with spaces around it, or a line break in it. A real one may have spaces too.
async function findById(page, typed) {
  const { list } = page;
  if (!typed.trim()) return;
  let problem;
  for (const id of new Set([typed.trim(), typed.replace(/[\s\p{Cf}]/gu, ""), typed])) {
    problem = await page.read(`${sessionPath(id)}?select=id`).then(() => null, (error) => error);
    if (!problem) location.hash = link("inspector", id);
    if (![404, 422].includes(problem?.status)) break;
    problem = new Error("No session has this id. It must be the whole of it.");
  }
  list.searchProblem = problem;
  page.draw();
}

function searchForm(page) {
  function submit(event) {
    event.preventDefault();
    findById(page, event.target.elements.wanted.value);
  }
  return html`<form class="buttons" role="search" @submit=${submit}>
      <input name="wanted" type="search" placeholder="Session id" aria-label="Session id" autocomplete="off" />
      <button>Open</button>
    </form>
    ${page.list.searchProblem ? failure(page.list.searchProblem) : nothing}`;
}

function filterForm(page) {
  const { filters } = page;
  function change(event) {
    const given = [...new FormData(event.currentTarget)].map(([name, value]) => [name, value.trim()]);
    page.filters = Object.fromEntries(given.filter(([, value]) => value));
    page.list = {}; // The old rows must not stay under the new filters.
    loadList(page);
  }
  const toggle = ([name, label]) =>
    html`<label><input type="checkbox" name=${name} value="true" ?checked=${filters[name]} />${label}</label>`;
  return html`<form class="filters" @input=${change} @submit=${(event) => event.preventDefault()}>
    <input name="flow" placeholder="Flow" aria-label="Flow name" value=${filters.flow ?? nothing} />
    <input name="owner" placeholder="Owner" aria-label="Owner" value=${filters.owner ?? nothing} />
    <select name="status" aria-label="Status">
      <option value="">Any status</option>
      ${STATUSES.map((status) => html`<option ?selected=${status === filters.status}>${status}</option>`)}
    </select>
    ${Object.entries(SWITCHES).map(toggle)}
  </form>`;
}

function errorBadge({ errors, last_turn_failed: failed, needs_operator: stuck }) {
  if (failed) return badge("failed", "last turn failed");
  return errors ? badge("earlier", `${stuck ? "" : "recovered from "}${counted(errors, "error")}`) : nothing;
}

const row = (page, session) =>
  html`<a
    class="session"
    href=${link("inspector", session.id)}
    data-id=${session.id}
    aria-current=${session.id === page.session?.id ? "true" : nothing}
  >
    <span class="spread"><strong>${session.flow}</strong> ${badge(session.status)}</span>
    <span class="muted"><bdi>${session.owner ?? "no owner"}</bdi> · ${time(session.updated_at)}</span>
    <code class="muted">${session.id}</code>
    <span class="marks">
      ${session.needs_operator ? badge("unknown", "needs an operator") : nothing} ${errorBadge(session)}
      ${session.handed_over ? badge("pending", "handed over") : nothing}
      ${session.pending ? badge("pending", `${session.pending} awaiting approval`) : nothing}
    </span>
  </a>`;

function rows(page, sessions) {
  if (sessions.length) return repeat(sessions, ({ id }) => id, (session) => row(page, session));
  const filtered = Object.keys(page.filters).length > 0;
  return empty("No sessions", filtered ? "None matches these filters." : "They appear once a conversation begins.");
}

export const sessionList = (page) =>
  html`<aside aria-label="Sessions">
    <div class="spread">
      <h1>Sessions</h1>
      <button type="button" class="quiet" @click=${() => loadList(page)}>Update list</button>
    </div>
    ${searchForm(page)} ${filterForm(page)}
    <div class="sessions">${pages(page.list, (sessions) => rows(page, sessions), "More")}</div>
  </aside>`;
