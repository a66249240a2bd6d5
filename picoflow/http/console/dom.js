// Elements are built from nodes and text, never from markup, so whatever users wrote stays text.

const SVG = new Set(["svg", "g", "path", "rect", "text", "defs", "marker"]);

export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

const TONES = {
  good: ["succeeded", "completed", "approved", "consumed", "confirmed"],
  wait: ["pending", "proposed", "queued", "requested", "held", "unknown", "outcome_unknown", "already_submitted"],
  bad: ["failed", "blocked", "aborted", "rejected", "error", "interrupted"],
};

export function badge(status, label = status.replaceAll("_", " ")) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(status)) ?? "plain";
  return h(`span.badge.${tone}`, {}, label);
}

export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));

export const fields = (object) =>
  h("dl.fields", {}, Object.entries(object).map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, asText(value)))));

export const progress = ({ approved_count: approved, count }) => `${approved} of ${count}`;

export const time = (iso, options = { dateStyle: "medium", timeStyle: "short" }) =>
  h("time", { datetime: iso }, new Date(iso).toLocaleString([], options));

export const empty = (title, text) => h("div.empty", {}, h("strong", {}, title), text && h("p", {}, text));

export const loading = () => h("p.empty", { role: "status" }, "Loading…");

export const failure = (error, retry) =>
  h("div.failure", { role: "alert" }, h("span", {}, error.message), retry && h("button", { type: "button", onclick: retry }, "Try again"));
