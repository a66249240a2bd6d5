// One conversation's state, and what its user can do to it.
//
// Nothing is ever sent again unasked. Repeating the key of a turn that failed or was stopped runs that turn again.

import { sessionPath } from "../api.js";
import { follow } from "./follow.js";
import { newTurn, take } from "./turn.js";
import { startKey, unsent } from "./unsent.js";

// After one of these the turn may have been saved or not, just as when no answer comes.
const INCONCLUSIVE = ["internal_error", "store_unavailable", "request_in_progress"];
const NOTHING_SAVED = { session: null, messages: [], stops: [], error: null, ended: false, close() {} };

export class Conversation {
  /** What the server has saved, as `follow` gives it. */
  saved = NOTHING_SAVED;
  /** The turn in progress. It stays until `saved` has caught up with it. */
  turn = null;
  /** The user's answers, as `{ decision, error }`, by approval id. */
  answers = new Map();
  draft = { text: "" };
  stopping = false;
  stopError = null;
  #api;
  #onChange;
  #isOpen = false;

  /** It has a `sessionId`, or else the `flow` whose session its first message will create. */
  constructor(api, { flow = null, sessionId = null }, onChange) {
    Object.assign(this, { flow, sessionId });
    this.#api = api;
    this.#onChange = onChange;
  }

  open() {
    this.#isOpen = true;
    if (this.sessionId) this.saved = follow(this.#api, this.sessionId, () => this.#changed());
  }

  /** Stop following the session. A turn in progress goes on. */
  close() {
    this.#isOpen = false;
    this.saved.close();
  }

  /** The saved message of an unsent one's latest try, if any try got that far. */
  savedCopy({ key }) {
    return this.saved.messages.findLast(({ request_id: id }) => id === key);
  }

  /** Send a message. Writing an unsent one again is another try of it, since the first may have arrived. */
  say(text) {
    const earlier = unsent.of(this).findLast((each) => each.text === text);
    // But one that is known to have failed gets a new key, or a "yes" would count as given to an older question.
    const hasFailed = earlier?.error && !earlier.error.lost && this.savedCopy(earlier)?.failed;
    if (hasFailed) unsent.drop(earlier);
    const key = earlier && !hasFailed ? earlier.key : crypto.randomUUID();
    this.send({ key, text, flow: this.flow, at: Date.now() });
  }

  /** Try an unsent message. This throws, and sends nothing, if the browser has no room to keep it. */
  send(message) {
    if (this.turn) return;
    const item = { ...message, sessionId: this.sessionId, after: this.saved.session?.revision ?? 0, error: null };
    unsent.keep(item);
    this.turn = newTurn(item);
    this.answers.clear();
    this.stopError = null;
    this.#deliver(item);
    this.#changed();
  }

  discard(item) {
    unsent.drop(item);
    this.#changed();
  }

  async decide(approval, decision) {
    const earlier = this.answers.get(approval.id);
    if (earlier && !earlier.error) return;
    const answer = { decision, error: null };
    this.answers.set(approval.id, answer);
    this.#changed();
    await this.#api.decide(approval, { decision }).catch((error) => (answer.error = error));
    this.#changed();
  }

  async stop() {
    if (this.stopping) return;
    Object.assign(this, { stopping: true, stopError: null });
    this.#changed();
    const body = { reason: "the guest pressed Stop" };
    await this.#api.json(`${sessionPath(this.sessionId)}/cancel`, body).catch((error) => (this.stopError = error));
    this.stopping = false;
    this.#changed();
  }

  async #deliver(item) {
    try {
      item.sessionId ??= await this.#start();
      await take(this.#api, this.turn, () => this.#changed());
      unsent.drop(item);
    } catch ({ message, code, lost }) {
      this.turn = null;
      unsent.keep({ ...item, error: { message, code, lost: lost || INCONCLUSIVE.includes(code) } });
    }
    this.#changed();
  }

  // The session comes before its first message, so that there is something to stop.
  async #start() {
    const headers = { "Idempotency-Key": startKey.of(this.flow) };
    const { session_id: sessionId } = await this.#api.json("sessions", { flow: this.flow }, { headers });
    for (const each of unsent.of(this)) unsent.keep({ ...each, sessionId });
    startKey.spend(this.flow);
    this.sessionId = sessionId;
    if (this.#isOpen) this.open();
    this.#changed();
    return sessionId;
  }

  #changed() {
    const { session } = this.saved;
    this.flow = session?.flow ?? this.flow;
    if (this.turn?.revision && this.turn.revision <= session?.revision) this.turn = null;
    for (const item of unsent.of(this)) if (this.#isSettled(item)) unsent.drop(item);
    this.#onChange();
  }

  // Whether the transcript now says all that there is to say of a message, although its sender heard no reply.
  #isSettled(item) {
    const copy = this.savedCopy(item);
    if (!copy || item.key === this.turn?.item.key) return false;
    if (item.error && !item.error.lost) return item.error.code === "turn_cancelled";
    return !copy.failed || (copy.stopped && copy.revision > item.after);
  }
}
