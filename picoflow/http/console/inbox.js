// A reviewer's inbox: the page around the cards, the keyboard, and when to ask the server again.
//
// Nothing here may move a card, or a click could decide a request that it was not meant for. The bar stands
// outside the list and has a fixed height, as has the list's end. Only the reviewer removes a card.

import { board } from "./inbox/board.js";
import { cardView } from "./inbox/card.js";
import { isWaiting } from "./inbox/cards.js";
import { html, render, repeat } from "./lit.js";
import { empty, failure, loading } from "./parts.js";

const POLL_MS = 1500;
const STEPS = { j: 1, k: -1 };

export function inbox(api, { setCount }) {
  const element = Object.assign(document.createElement("section"), { className: "inbox", hidden: true });
  const { state, shownCards, refresh, showMore, clearFinished, decide } = board(api, draw);
  const elementOf = (card) => element.querySelector(`[data-key="${card.key}"]`);
  const goTo = (card) => {
    const target = (card && elementOf(card)) ?? element.querySelector("h1");
    target.focus({ preventScroll: true });
    target.scrollIntoView({ block: "nearest" });
  };

  function draw() {
    const focused = document.activeElement;
    const around = element.contains(focused) && focused.closest("article, .cards");
    for (const card of shownCards()) {
      card.height = card.gone ? card.height || elementOf(card)?.getBoundingClientRect().height : 0;
    }
    render(page(shownCards()), element);
    if (around && (focused.disabled || !focused.isConnected)) around.focus({ preventScroll: true });
    setCount(state.total);
  }

  function clear() {
    clearFinished();
    goTo(shownCards()[0]);
  }

  async function more() {
    const last = shownCards().at(-1);
    await showMore();
    const first = shownCards()[shownCards().indexOf(last) + 1];
    if (first && !document.activeElement.closest("article")) elementOf(first).focus({ preventScroll: true });
  }

  function page(cards) {
    const waiting = cards.filter(isWaiting).length;
    const finished = cards.length - waiting;
    return html`<header class="column">
        <div class="spread">
          <h1 tabindex="-1">Approvals</h1>
          <button type="button" ?disabled=${!finished} @click=${clear}>
            Clear finished${finished ? ` (${finished})` : ""}
          </button>
        </div>
        <div class="status">
          ${state.error
            ? failure(state.error, () => refresh(true))
            : html`<p class="muted">
                Oldest first. Each approval covers exactly the values shown, once.
                <span class="keys"><kbd>J</kbd> and <kbd>K</kbd> go to the next and the previous request.</span>
              </p>`}
        </div>
      </header>
      <div class="cards" tabindex="-1">
        <div class="column">
          ${repeat(cards, (card) => card.key, (card) => cardView(card, { decide, draw, goTo }))}
          <footer>${end(waiting)}</footer>
        </div>
      </div>`;
  }

  function end(waiting) {
    if (state.hasMore) {
      return html`<p class="muted">${waiting} of the ${state.total} that wait are shown.</p>
        <button type="button" @click=${more}>Show more</button>`;
    }
    if (waiting) return html`<p class="muted">That is all. New requests appear here.</p>`;
    if (state.error) return empty("No requests can be shown", "What you have typed is kept.");
    return state.listed
      ? empty("Nothing waits for you", "Requests that you may decide appear here by themselves.")
      : loading();
  }

  addEventListener("keydown", (event) => {
    const step = STEPS[event.key.toLowerCase()];
    const isOurs = !(event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, textarea"));
    if (!step || !isOurs || element.hidden) return;
    const cards = step > 0 ? shownCards() : shownCards().reverse();
    const here = cards.findIndex((card) => elementOf(card).contains(document.activeElement));
    const next = cards.slice(here + 1).find(isWaiting);
    if (next) goTo(next);
  });

  async function poll() {
    const began = performance.now();
    if (!document.hidden) await refresh(!element.hidden);
    // A server that is slow to answer is asked less often.
    setTimeout(poll, Math.min(Math.max(POLL_MS, 4 * (performance.now() - began)), 10 * POLL_MS));
  }
  document.addEventListener("visibilitychange", () => document.hidden || refresh(!element.hidden));
  draw();
  poll();
  return { element, shown: () => refresh(true) };
}
