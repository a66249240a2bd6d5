// What waits for an operator: effects whose outcome is unknown, and outcomes and timers that are parked.

import { parseJson } from "../json.js";
import { html, nothing, repeat } from "../lit.js";
import { counted, exactTime, longText, values } from "./text.js";
import { timerValues } from "./timers.js";

const resultField = html`<label>
  Result <span class="muted">as JSON, if you know it</span>
  <textarea name="result" rows="3" spellcheck="false"></textarea>
</label>`;

const noteField = (remark) =>
  html`<label>
    Note <span class="muted">${remark}</span>
    <input name="note" maxlength="500" autocomplete="off" />
  </label>`;

// For each kind of thing, its resolutions. `offer` opens the dialog, and `confirm` sends it.
const EFFECT = {
  succeeded: {
    offer: "It happened",
    confirm: "Mark as succeeded",
    meaning: "The flow is told that it succeeded, and may tell the user. This cannot be changed afterwards.",
    fields: [resultField, noteField("which the user may be told")],
    told: "marked it as succeeded",
  },
  failed: {
    offer: "It did not happen",
    confirm: "Mark as failed",
    meaning: "The flow is told that it did nothing, and may propose it again. Be sure, or it may happen twice.",
    fields: [noteField("which the user may be told")],
    told: "marked it as failed",
  },
  redeliver: {
    offer: "Deliver again",
    confirm: "Deliver the outcome",
    meaning: "The flow is given the outcome again. The action itself does not run again.",
    told: "had its outcome delivered again",
  },
};
const TIMER = {
  redeliver: {
    offer: "Fire again",
    confirm: "Fire the timer",
    meaning: "It becomes due now, and a worker fires it.",
    fields: [noteField("for the record")],
    told: "made the timer due again",
  },
  failed: {
    offer: "Drop",
    confirm: "Drop the timer",
    meaning: "It is removed, and the flow never gets its event.",
    fields: [noteField("for the record")],
    told: "dropped the timer",
  },
};

function resultOf(text) {
  try {
    return text.trim() ? parseJson(text) : undefined;
  } catch (error) {
    throw new Error(`The result is not JSON, in which text needs "quotes". ${error.message}`);
  }
}

const plan = ({ id, title, details, ways }, resolution) => ({
  title,
  route: `actions/${encodeURIComponent(id)}/resolve`,
  form: () => html`${details}<p>${ways[resolution].meaning}</p>${ways[resolution].fields}`,
  confirm: () => ways[resolution].confirm,
  body: ({ result = "", note }) => ({ resolution, result: resultOf(result), note }),
  matches: ({ kind, input }) => kind === "resolve" && (input.action_id ?? input.timer_id) === id,
  told: ({ input }) => ways[input.resolution].told,
});

function stuckAction(action) {
  const { id, name, status, trail, delivery_failures: failures } = action;
  const parked = failures > 0 && action.deliver_at === null;
  const common = { id, ways: EFFECT, details: values(action.args) };
  const parking = parked ? `Giving its outcome to the flow failed ${counted(failures, "time")}.` : nothing;
  if (status !== "unknown") {
    const cause = html`<p>Its status is ${status}. ${parking}</p>`;
    return { ...common, title: `Parked outcome: ${name}`, cause, resolutions: ["redeliver"] };
  }
  const since = trail[trail.findLastIndex((line) => line.status !== "unknown") + 1];
  const cause = html`<p>Since ${exactTime(since.at)}, nobody knows whether it happened. ${parking}</p>
    <div class="muted">${longText(since.reason)}</div>
    <p class="muted">Look in the other system. Its idempotency key is <code>${action.idempotency_key}</code></p>`;
  const resolutions = ["succeeded", "failed", ...(parked ? ["redeliver"] : [])];
  return { ...common, title: `Unknown effect: ${name}`, cause, resolutions };
}

function stuckTimer(timer) {
  const { id, event: name, failures } = timer;
  const why = failures ? `Its turn failed ${counted(failures, "time")}.` : "It kept being set for the past.";
  const cause = html`<p>It was set for ${exactTime(timer.at)}. ${why}</p>`;
  const resolutions = Object.keys(TIMER);
  return { id, ways: TIMER, details: timerValues(timer), title: `Parked timer: ${name}`, cause, resolutions };
}

function stuckCard(page, overview, thing) {
  const offer = (resolution) =>
    html`<button type="button" @click=${() => page.repairs.ask(overview, plan(thing, resolution))}>
      ${thing.ways[resolution].offer}
    </button>`;
  return html`<article class="alarm" aria-label=${thing.title}>
    <strong>${thing.title}</strong> ${thing.cause} ${thing.details}
    <div class="buttons">${thing.resolutions.map(offer)}</div>
  </article>`;
}

export function stuckThings(page, overview) {
  const parkedTimers = overview.timers.filter((timer) => timer.due_at === null);
  const things = [...overview.stuck_actions.map(stuckAction), ...parkedTimers.map(stuckTimer)];
  return repeat(things, ({ id }) => id, (thing) => stuckCard(page, overview, thing));
}
