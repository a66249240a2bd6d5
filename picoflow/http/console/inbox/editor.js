// Correcting a request's values, and setting bounds on them. What is typed is kept as text in `draft.edits`.

import { asText, parseJson } from "../json.js";
import { html, live, nothing } from "../lit.js";

const BOUNDS = { min: "at least", max: "at most", in: "one of: a, b" };

const editOf = (name, part) => `${part} ${name}`;
const correctionOf = ({ asked, draft }, name) => {
  const text = draft.edits[editOf(name, "value")];
  return text === asText(asked.args[name]) ? undefined : text;
};
const boundsOf = ({ draft }, name) =>
  Object.keys(BOUNDS)
    .map((part) => [part, draft.edits[editOf(name, part)]?.trim()])
    .filter(([, text]) => text);

export const isEdited = (card) =>
  card.asked.editable.some((name) => correctionOf(card, name) !== undefined || boundsOf(card, name).length > 0);

/** The `args` and `bounds` of a decision. It throws if something that was typed cannot be a value. */
export function changesIn(card) {
  const [args, bounds] = [{}, {}];
  for (const name of card.asked.editable) {
    const parse = (text) => valueOf(text, name, card.asked.args[name]);
    const correction = correctionOf(card, name);
    if (correction !== undefined) args[name] = parse(correction);
    for (const [part, text] of boundsOf(card, name)) {
      const limit = part === "in" ? text.split(",").map((each) => parse(each.trim())) : parse(text);
      bounds[name] = { ...bounds[name], [part]: limit };
    }
  }
  return { args, bounds };
}

function valueOf(text, name, original) {
  try {
    return typeof original === "string" ? text : parseJson(text);
  } catch {
    const hint = typeof original === "number" ? "Write a plain number." : "Write it as JSON, with text in quotes.";
    throw new Error(`“${text}” is not a value for ${name}. ${hint}`);
  }
}

export function editorView(card, { locked, typed }) {
  const { asked, draft } = card;
  if (!asked.editable.length) return nothing;
  const takesBounds = asked.count === 1;

  function input(name, part, label, original = "") {
    const value = live(draft.edits[editOf(name, part)] ?? original);
    const keep = (event) => {
      draft.edits[editOf(name, part)] = event.target.value;
      typed();
    };
    // An <input> would drop the line breaks.
    return original.includes("\n")
      ? html`<textarea dir="auto" rows="3" aria-label="${name}: ${label}" .value=${value} ?readonly=${locked}
          @input=${keep}></textarea>`
      : html`<input dir="auto" aria-label="${name}: ${label}" placeholder=${label} .value=${value} ?readonly=${locked}
          @input=${keep} />`;
  }

  const row = (name) =>
    html`<div class="editor ${takesBounds ? "bounded" : ""}">
      <span>${name}</span>${input(name, "value", "value", asText(asked.args[name]))}
      ${takesBounds ? Object.entries(BOUNDS).map(([part, label]) => input(name, part, label)) : nothing}
    </div>`;

  return html`<details .open=${card.startsOpen}>
    <summary>${takesBounds ? "Correct, or set bounds" : "Correct"}</summary>
    <p class="muted">
      ${takesBounds
        ? "With bounds, this approval also covers one changed request that stays inside them."
        : "A correction starts the count again, with you as the first to approve."}
    </p>
    ${asked.editable.map(row)}
  </details>`;
}
