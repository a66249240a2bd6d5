// The steps that a session went through: forward moves arc above, and moves back arc below.

import { html, nothing, svg } from "../lit.js";

const [GAP, MIDDLE, LETTER] = [36, 62, 8.5]; // In pixels.
const [MOST_LETTERS, MOST_NAMED] = [28, 20];

/** Each move between two steps, with how often it was made. A nested step is entered from the level above it. */
function movesOf(visits) {
  const [stack, moves] = [[], new Map()];
  for (const { step: to, level } of visits) {
    const move = { from: stack[level ? level - 1 : 0], to, nested: level > 0 };
    const key = JSON.stringify(move);
    if (move.from !== to) moves.set(key, { ...move, times: (moves.get(key)?.times ?? 0) + 1 });
    stack[level] = to;
  }
  return [...moves.values()];
}

const arrow = (line, nested) =>
  svg`<path class="edge ${nested ? "nested" : ""}" d=${line} marker-end="url(#arrow)" />`;

function edge(centre, { from, to, nested, times }) {
  if (from === undefined) return arrow(`M8 ${MIDDLE}H${GAP - 3}`, nested);
  const side = centre(to) > centre(from) ? -1 : 1;
  const [start, end, y] = [centre(from) - side * 14, centre(to) + side * 14, MIDDLE + side * 19];
  const top = y + side * 34;
  const count = svg`<text class="times" x=${(start + end) / 2} y=${top + side}>×${times}</text>`;
  return [arrow(`M${start} ${y}C${start} ${top} ${end} ${top} ${end} ${y}`, nested), times > 1 ? count : nothing];
}

// A long name keeps its end, which is where the steps of one sub-flow differ.
const shortened = (step) => (step.length > MOST_LETTERS ? `…${step.slice(1 - MOST_LETTERS)}` : step);
const widthOf = (step) => Math.max(80, shortened(step).length * LETTER + 28);

const node = (x, step, isCurrent) =>
  svg`<g class="node ${isCurrent ? "current" : ""}">
    <title>${step}</title>
    <rect x=${x - widthOf(step) / 2} y=${MIDDLE - 17} width=${widthOf(step)} height="34" rx="17" />
    <text x=${x} y=${MIDDLE}>${shortened(step)}</text>
  </g>`;

export function pathPicture(visits, current) {
  const entered = visits.map(({ step }) => step);
  const steps = [...new Set([...entered, current])];
  if (steps.length === 1) return nothing;
  const span = (some) => some.reduce((sum, step) => sum + GAP + widthOf(step), 0);
  const centre = (step) => span(steps.slice(0, steps.indexOf(step))) + GAP + widthOf(step) / 2;
  const moves = movesOf(visits);
  const goesBack = moves.some(({ from, to }) => steps.indexOf(to) < steps.indexOf(from));
  const [width, height] = [span(steps) + 8, goesBack ? 2 * MIDDLE : MIDDLE + 20];
  const label = `Path: ${entered.length > MOST_NAMED ? "… " : ""}${entered.slice(-MOST_NAMED).join(", then ")}`;
  return html`<figure class="path">
    <svg role="img" aria-label=${label} width=${width} height=${height}>
      <marker id="arrow" viewBox="0 0 8 8" refX="7" refY="4" markerWidth="6" markerHeight="6" orient="auto">
        <path d="M0 0L8 4L0 8z" />
      </marker>
      ${moves.map((move) => edge(centre, move))} ${steps.map((step) => node(centre(step), step, step === current))}
    </svg>
  </figure>`;
}
