// The console draws with lit-html. A value in a template is always text, never markup.

export { html, nothing, render, svg } from "./lit/lit-html.js";
export { keyed } from "./lit/directives/keyed.js";
export { live } from "./lit/directives/live.js";
export { repeat } from "./lit/directives/repeat.js";
