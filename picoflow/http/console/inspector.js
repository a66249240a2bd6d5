// The operator's view: a list of sessions, and one of them. Its address is #inspector/ID/TAB/REVISION.
//
// All that it shows is in `page`, which every template is given. Code changes that, and then calls `page.draw()`.

import { sessionPath } from "./api.js";
import { loadList, sessionList } from "./inspector/list.js";
import { repairDialog } from "./inspector/repair.js";
import { openSession, sessionDetail } from "./inspector/session.js";
import { html, keyed, render } from "./lit.js";
import { empty, failure, link } from "./parts.js";

const CHECK_EVERY_MS = 5000;

export function inspector(api) {
  const element = Object.assign(document.createElement("section"), { className: "inspector" });
  const page = { api, filters: {}, list: null, session: null, denial: null, draw, guarded, read, refresh };
  page.repairs = repairDialog(page);
  let address = [];

  const panes = ({ session }) =>
    html`<div class="panes ${session ? "has-session" : ""}">
      ${sessionList(page)}
      ${keyed(
        session,
        html`<div class="detail" role="region" aria-label="Session" tabindex="-1">
          ${session ? sessionDetail(page, session) : empty("Choose a session", "Or paste its id.")}
        </div>`,
      )}
    </div>`;

  const denied = () =>
    html`<div class="column">
      ${failure(page.denial, () => shown(...address))}
      ${address[0] ? html`<a href=${link("inspector")}>All sessions</a>` : null}
    </div>`;

  function draw() {
    render(page.denial ? denied() : panes(page), element);
  }

  /** Wait for a read. If the operator turns out to have lost their access, all that is shown goes. */
  function guarded(reading) {
    return reading.catch((error) => {
      if (error.status === 401 || error.status === 403) {
        Object.assign(page, { list: null, session: null, denial: error });
        page.repairs.discard();
        draw();
      }
      throw error;
    });
  }

  function read(path) {
    return guarded(api.json(path));
  }

  function refresh() {
    if (page.denial) return;
    loadList(page);
    if (page.session) openSession(page, ...address);
  }

  // Nothing is redrawn under the reader. This only finds out that a session has changed, or that access has ended.
  async function check() {
    const { session } = page;
    if (document.hidden || element.hidden || page.denial) return;
    // Only someone who may inspect the session may select its commit_id. Anyone else gets a 422.
    const path = session ? `${sessionPath(session.id)}?select=revision,commit_id` : "sessions?limit=1";
    const { revision, status } = await read(path).catch((error) => error);
    if (!session?.overview.value || session !== page.session) return;
    if (status === 404 || status === 422) return refresh();
    session.newest = revision ?? session.newest;
    draw();
  }
  setInterval(check, CHECK_EVERY_MS);
  addEventListener("focus", check);

  function shown(...path) {
    const [id] = (address = path);
    const left = page.session?.id;
    page.denial = null;
    if (!id) page.session = null;
    if (!id || !page.list) loadList(page);
    if (id) openSession(page, ...path);
    if (page.session?.revision) element.querySelector(".tabs")?.scrollIntoView();
    // On a phone the list and the session take turns, and the focus must not stay in the one that is hidden.
    const focused = document.activeElement;
    if (focused !== document.body && focused.checkVisibility({ visibilityProperty: true })) return;
    const row = [...element.querySelectorAll("a.session")].find((each) => each.dataset.id === left);
    (id ? element.querySelector(".detail") : row)?.focus();
  }
  return { element, shown };
}
