// A transcript follows what is added to it, unless its reader has scrolled back.

const NEAR_END_PX = 24;

/**
 * Keep `scroller` at its end for as long as the reader is there. All that scrolls must be in its one child.
 *
 * Returns a function that goes to the end from anywhere, for when the reader has sent something.
 */
export function keepAtEnd(scroller) {
  let following = true;
  let lastTop = 0;

  // Only a move upwards stops the following. The end also moves away when the content grows.
  function noticeMove() {
    if (!scroller.clientHeight) return; // It is hidden.
    if (scroller.scrollHeight - scroller.clientHeight - scroller.scrollTop < NEAR_END_PX) following = true;
    else if (scroller.scrollTop < lastTop) following = false;
    lastTop = scroller.scrollTop;
  }

  function toEnd() {
    following = true;
    scroller.scrollTop = scroller.scrollHeight;
    lastTop = scroller.scrollTop;
  }

  const sizes = new ResizeObserver(() => following && toEnd());
  sizes.observe(scroller);
  sizes.observe(scroller.firstElementChild);
  scroller.addEventListener("scroll", noticeMove);
  return toEnd;
}
