// The inbox's cards, and every call that keeps them true. `changed` is called when there is something new to draw.
//
// Cards keep the order in which they arrived, so a new one never pushes another aside. A card that has left the
// server's list stays, and what became of it is looked up.

import { asksYou, canDecide, isUnfolding, isWaiting, keyOf, newCard } from "./cards.js";
import { forgetDraft, saveDraft } from "./drafts.js";
import { changesIn } from "./editor.js";

const BATCH = 50;
const LARGEST_PAGE = 200;
const FOLLOW_UPS_PER_POLL = 10;
const LONGEST_BETWEEN_COUNTS_MS = 15_000;
const PATIENCE_MS = 30_000;

const reasonFor = (error) => (error.code === "stale_decision" ? "Your decision came too late." : error.message);

export function board(api, changed) {
  const cards = new Map();
  const state = { total: 0, hasMore: false, listed: false, error: null };
  const shownCards = () => [...cards.values()].filter((card) => !card.cleared);
  let wanted = BATCH;
  let nextCountAt = 0;
  let refreshing = Promise.resolve();

  const get = (path) =>
    api.json(path, undefined, { signal: AbortSignal.timeout(PATIENCE_MS) }).catch((error) => {
      throw error instanceof DOMException ? new Error("The server does not answer.") : error;
    });

  /** Bring the count up to date, and the cards too if they are in view. One refresh runs at a time. */
  const refresh = (inView) => (refreshing = refreshing.then(() => refreshNow(inView)));

  async function refreshNow(inView) {
    try {
      await (inView ? refreshCards() : oldest(1));
      state.error = null;
    } catch (error) {
      state.error = error;
      if (error.status === 401 || error.status === 403) {
        cards.clear();
        nextCountAt = 0;
        Object.assign(state, { total: 0, hasMore: false, listed: false });
      }
    }
    changed();
  }

  /** List the oldest requests, and update the total. A count that is slow is made less often than the list. */
  async function oldest(most) {
    const page = (count, rest) => get(`approvals?order=oldest&limit=${Math.min(count, LARGEST_PAGE)}&${rest}`);
    const began = performance.now();
    let { items, next, total } = await page(most, `total=${began >= nextCountAt}`);
    if (total !== null) nextCountAt = began + Math.min(20 * (performance.now() - began), LONGEST_BETWEEN_COUNTS_MS);
    while (next && items.length < most) {
      const more = await page(most - items.length, `total=false&cursor=${next}`);
      [items, next] = [[...items, ...more.items], more.next];
    }
    state.total = next ? Math.max(total ?? state.total, items.length + 1) : items.length;
    return { items, next };
  }

  async function refreshCards() {
    const { items, next } = await oldest(wanted);
    const listed = new Map(items.map((approval) => [keyOf(approval), approval]));
    const arrivals = items.filter((approval) => !cards.has(keyOf(approval)));
    // This comes before the arrivals are added, so that a replacement is marked from the moment that it shows.
    await Promise.all(toLookUp(listed, arrivals).map(lookUp));
    for (const [key, approval] of listed) {
      const card = cards.get(key); // If it is known to be closed, then this list is from before that.
      if (!card) cards.set(key, newCard(approval));
      else if (asksYou(card.approval)) Object.assign(card, { approval, gone: false, lookupError: null });
    }
    linkReplacements();
    Object.assign(state, { hasMore: next !== null, listed: true });
  }

  function toLookUp(listed, arrivals) {
    const sessions = new Set(arrivals.map((approval) => approval.session_id));
    const mayBeReplaced = (card) =>
      card.approval.status === "superseded" && !card.replacement && sessions.has(card.asked.session_id);
    const urgent = [...cards.values()].filter(
      (card) => card.sent === "lost" || (isWaiting(card) && !listed.has(card.key)) || mayBeReplaced(card),
    );
    const unfolding = shownCards().filter((card) => !isWaiting(card) && isUnfolding(card) && !urgent.includes(card));
    return [...urgent, ...unfolding.sort((a, b) => a.lookedUpAt - b.lookedUpAt).slice(0, FOLLOW_UPS_PER_POLL)];
  }

  /** Find out what became of a card. If the server cannot say now, the next refresh asks again. */
  async function lookUp(card) {
    const [number, wasLost] = [++card.lookups, card.sent === "lost"];
    card.lookedUpAt = performance.now();
    try {
      const reports = await reportsFrom(card.asked);
      if (number !== card.lookups) return; // A later lookup knows better.
      Object.assign(card, { reports, approval: reports[0].approval, lookupError: null });
      if (wasLost) card.sent = "checked";
    } catch (error) {
      if ([401, 403, 404].includes(error.status)) Object.assign(card, { gone: true, sent: null });
      else card.lookupError = error.message;
    }
  }

  /** Follow a request through its replacements, up to the last or to one that has a card of its own. */
  async function reportsFrom(approval) {
    const report = await get(keyOf(approval));
    const next = report.replaced_by && { ...approval, id: report.replaced_by };
    if (!next) return [report];
    // A replacement can ask someone else, if the flow's code has changed.
    const orNone = (error) => (error.status === 404 ? [] : Promise.reject(error));
    const later = cards.has(keyOf(next)) ? get(keyOf(next)).then(Array.of) : reportsFrom(next);
    return [report, ...(await later.catch(orNone))];
  }

  function linkReplacements() {
    for (const card of cards.values()) {
      const replacement = card.reports.length > 1 && cards.get(keyOf(card.reports.at(-1).approval));
      if (!replacement || card.replacement) continue;
      [card.replacement, replacement.replaces] = [replacement, card];
      if (card.sent !== "recorded" && card.draft.note && !replacement.draft.note) {
        replacement.draft.note = card.draft.note;
        saveDraft(replacement);
      }
    }
  }

  async function decide(card, decision) {
    if (!canDecide(card)) return;
    let changes;
    try {
      changes = decision === "approve" ? changesIn(card) : {};
    } catch (error) {
      card.refusal = error.message;
      return changed();
    }
    Object.assign(card, { sent: "sending", refusal: null });
    changed();
    try {
      await api.decide(card.asked, { decision, note: card.draft.note, ...changes });
      card.sent = "recorded";
    } catch (error) {
      // A problem with `actions` is about the turn that follows a decision. A server's error could be about either.
      if (error.actions?.length) card.sent = "recorded";
      else if (error.status < 500) Object.assign(card, { sent: null, refusal: reasonFor(error) });
      else card.sent = "lost";
    }
    if (card.sent === "recorded") forgetDraft(card);
    changed();
    await lookUp(card);
    changed();
    await refresh(true);
  }

  function showMore() {
    wanted += BATCH;
    return refresh(true);
  }

  // A cleared card is remembered, so that a list from before its decision cannot bring it back, and so that a
  // replacement which comes later is still marked.
  function clearFinished() {
    for (const card of shownCards().filter((each) => !isWaiting(each))) {
      card.cleared = true;
      forgetDraft(card);
      if (card.gone) cards.delete(card.key);
    }
    changed();
  }

  return { state, shownCards, refresh, showMore, clearFinished, decide };
}
