// The dialog in which an operator confirms a repair, which is a settlement or a rewind, and learns what came of it.
//
// An answer can be lost, and an error can come after the repair was saved. So the session's record is read before a
// repair is sent and after it, and the record has the last word.
//
// A plan describes one repair:
//   title        the dialog's heading
//   route        where to send it, within the session
//   form(job)    the template of its explanation and its fields
//   confirm(job) the words on its button
//   body(fields) the request, from the form's fields. It throws if they will not do
//   matches(repair)  whether a repair in the record is this one, whoever made it
//   told(repair)     what that repair did, in words
//   exact        whether it is refused if the session has changed since the operator looked

import { sessionPath } from "../api.js";
import { html, keyed, nothing, render } from "../lit.js";
import { failure } from "../parts.js";
import { errorText } from "./text.js";

const NOT_RECORDED = "The record does not show it so far. It is safe to try again.";
const NOT_KNOWN = "The session cannot be read, so whether it was done is not known. Trying again looks first.";

/** Try a repair. Return the `result` in words if that is the end of it, and otherwise the `error`. */
async function attempt(page, { plan, id, seen, wasSent }, body) {
  const look = () => page.read(`${sessionPath(id)}/overview`);
  const inWords = (overview) => {
    const repair = overview?.repairs.findLast((each) => each.revision > seen && plan.matches(each));
    if (!repair) return null;
    const { revision, error } = overview.failed_turn ?? {};
    const then = revision > repair.revision ? ` The turn that followed failed with ${errorText(error)}` : "";
    return `Revision ${repair.revision} records that ${repair.by ?? "someone"} ${plan.told(repair)}.${then}`;
  };

  const before = await look().catch((error) => {
    throw new Error(wasSent ? NOT_KNOWN : `${error.message} Nothing was sent.`);
  });
  const nothingSent = wasSent ? "Nothing more was sent." : "Nothing was sent.";
  if (inWords(before)) return { result: `${nothingSent} ${inWords(before)}` };
  if (plan.exact && before.revision !== seen) {
    const moved = `The session has moved on from revision ${seen} to ${before.revision}.`;
    return { result: `${nothingSent} ${moved} Read what is new, and then choose again.` };
  }
  const error = await page.api.json(`${sessionPath(id)}/${plan.route}`, body).then(() => null, (error) => error);
  const after = await look().catch(() => null);
  const recorded = inWords(after);
  if (!error) return { result: `Done. ${recorded ?? ""}` };
  if (recorded && error.lost) return { result: `The answer was lost. ${recorded}` };
  if (recorded) return { result: error.code === "stale_decision" ? `Yours came too late. ${recorded}` : recorded };
  if (error.status < 500) return { error };
  const cause = error.lost ? "No answer came." : "The server failed.";
  return { error: new Error(`${cause} ${after ? NOT_RECORDED : NOT_KNOWN}`), wasSent: true };
}

export function repairDialog(page) {
  // It is outside the view, so that the word of a repair in flight arrives even if the operator has gone elsewhere.
  const dialog = Object.assign(document.createElement("dialog"), { className: "repair" });
  document.body.append(dialog);
  let job = null;

  async function submit(event) {
    event.preventDefault();
    const mine = job;
    if (mine.busy) return;
    const fields = Object.fromEntries(new FormData(event.target));
    Object.assign(mine, { busy: true, error: null });
    draw();
    try {
      Object.assign(mine, await attempt(page, mine, mine.plan.body(fields)));
    } catch (error) {
      mine.error = error;
    }
    if (mine.error?.code === "rewind_refused") Object.assign(mine, { refusal: mine.error, error: null });
    mine.busy = false;
    draw();
    if (mine.result) dialog.querySelector("button")?.focus();
    page.refresh();
  }

  const question = ({ plan, busy, error }) =>
    html`${plan.form(job)} ${error ? failure(error) : nothing}
      <div class="buttons">
        <button type="button" ?disabled=${busy} @click=${discard}>Cancel</button>
        <button class="primary" aria-busy=${busy}>${plan.confirm(job)}</button>
      </div>`;

  const answer = ({ result }) =>
    html`<p role="status">${result}</p>
      <div class="buttons"><button type="button" @click=${discard}>Close</button></div>`;

  const form = () =>
    html`<form class="stack" @submit=${submit}>
      <h2>${job.plan.title}</h2>
      <p class="muted">Session <code>${job.id}</code></p>
      ${job.result ? answer(job) : question(job)}
    </form>`;

  function draw() {
    render(job ? keyed(job, form()) : nothing, dialog);
    dialog.ariaLabel = job?.plan.title ?? null;
    if (job && !dialog.open) dialog.showModal();
    if (!job) dialog.close();
  }

  function discard() {
    job = null;
    draw();
    // The button that opened the dialog is gone once its repair is done.
    if (document.activeElement === document.body) document.querySelector(".inspector .detail")?.focus();
  }

  // The second click of a double click lands on whatever the first put under the pointer.
  function ignoreRepeat(event) {
    if (event.detail < 2 || !event.target.closest("button, label:has([type=checkbox])")) return;
    event.preventDefault();
    event.stopPropagation();
  }
  dialog.addEventListener("click", ignoreRepeat, { capture: true });
  const leave = () => job && !job.busy && discard();
  dialog.addEventListener("close", () => dialog.open || leave());
  addEventListener("hashchange", leave);

  /** Ask the operator to confirm a plan, for a session as they see it in `overview`. */
  function ask(overview, plan) {
    if (!job?.busy) job = { plan, id: overview.id, seen: overview.revision, busy: false };
    draw();
  }
  return { ask, discard };
}
