// The steps that a session went through: forward moves arc above, and moves back arc below.

import { h } from "./dom.js";

const [WIDTH, GAP, MIDDLE] = [124, 44, 62];

export function pathPicture(session) {
  const stack = [];
  const moves = new Map();
  for (const { step, level } of session.sequence) {
    const from = stack[level ? level - 1 : 0];
    const key = JSON.stringify([from ?? null, step, level > 0]);
    if (from !== step) moves.set(key, (moves.get(key) ?? 0) + 1);
    stack[level] = step;
  }
  const steps = [...new Set([...session.sequence.map((visit) => visit.step), session.step])];
  const centre = (step) => GAP + steps.indexOf(step) * (WIDTH + GAP) + WIDTH / 2;

  const edge = ([key, times]) => {
    const [from, to, nested] = JSON.parse(key);
    const attributes = { "marker-end": "url(#arrow)", "stroke-dasharray": nested && "4 4" };
    if (from === null) return h("path.edge", { d: `M8 ${MIDDLE}H${GAP - 3}`, ...attributes });
    const side = centre(to) > centre(from) ? -1 : 1;
    const [x1, x2, y] = [centre(from) - side * 14, centre(to) + side * 14, MIDDLE + side * 19];
    return h("g", {}, h("path.edge", { d: `M${x1} ${y}C${x1} ${y + side * 34} ${x2} ${y + side * 34} ${x2} ${y}`, ...attributes }),
      times > 1 && h("text.times", { x: (x1 + x2) / 2, y: y + side * 35 }, `×${times}`));
  };
  const node = (step) =>
    h(step === session.step ? "g.node.current" : "g.node", {},
      h("rect", { x: centre(step) - WIDTH / 2, y: MIDDLE - 17, width: WIDTH, height: 34, rx: 17 }),
      h("text", { x: centre(step), y: MIDDLE }, step.length > 15 ? `${step.slice(0, 14)}…` : step));

  const [width, top, height] = [steps.length * (WIDTH + GAP) + 8, ...(steps.length > 1 ? [0, 2 * MIDDLE] : [MIDDLE - 28, 56])];
  const label = `Path: ${session.sequence.map((visit) => visit.step).join(", then ")}`;
  return h("figure.path", {}, h("svg", { role: "img", "aria-label": label, width, height, viewBox: `0 ${top} ${width} ${height}` },
    h("defs", {}, h("marker", { id: "arrow", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 6, markerHeight: 6, orient: "auto" }, h("path", { d: "M0 0L8 4L0 8z" }))),
    [...moves].map(edge), steps.map(node)));
}
