// Where a message is written. Enter sends it, and Shift+Enter or a pasted line break starts a new line.

import { html, live, nothing } from "../lit.js";

// Safari ends a composition before it reports the Enter that ended it. Only this key code then tells them apart.
const IME_KEY_CODE = 229;

function sendOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === IME_KEY_CODE) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}

/**
 * The form, whose text is kept in `draft.text`. `onSend(text)` should empty that once the text is safe elsewhere.
 *
 * While `busy`, one can write but not send. `buttons` is a template that is drawn before Send.
 */
export function composer(draft, { onSend, busy, disabled, buttons = nothing, label = "Message", placeholder }) {
  function submit(event) {
    event.preventDefault();
    event.target.querySelector("textarea").focus();
    if (!busy && !disabled && draft.text.trim()) onSend(draft.text.trim());
  }
  return html`<form class="composer" @submit=${submit}>
    <textarea
      rows="1"
      dir="auto"
      enterkeyhint="send"
      aria-label=${label}
      placeholder=${placeholder ?? "Write a message"}
      ?disabled=${disabled}
      .value=${live(draft.text)}
      @input=${(event) => (draft.text = event.target.value)}
      @keydown=${sendOnEnter}
    ></textarea>
    ${buttons}
    <button class="primary" ?disabled=${busy || disabled}>Send</button>
  </form>`;
}
