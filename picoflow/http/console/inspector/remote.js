// What the server has been asked for: a plain object with its `value` or its `error`, and whether it is `busy`.

import { html, nothing } from "../lit.js";
import { failure, loading } from "../parts.js";

/** Fill `remote` from `ask`. Its value stays until a new one comes, and only the latest answer counts. */
export async function load(page, remote, ask) {
  const ticket = Symbol();
  Object.assign(remote, { ticket, busy: true, error: null, retry: () => load(page, remote, ask) });
  page.draw();
  const answer = await ask().then(
    (value) => ({ value }),
    (error) => (error.status === 404 ? { error, value: null } : { error }),
  );
  if (remote.ticket !== ticket) return;
  Object.assign(remote, answer, { busy: false });
  page.draw();
}

/** Fill `remote` with the first page of a list, and give it a way to add the next. `ask` takes a cursor. */
export function loadPages(page, remote, ask, cursor) {
  remote.more = () => {
    const { items, next } = remote.value;
    const joined = (following) => ({ ...following, items: [...items, ...following.items] });
    return remote.busy || load(page, remote, () => ask(next).then(joined));
  };
  return load(page, remote, () => ask(cursor));
}

const problem = (remote) => (remote.error ? failure(remote.error, remote.retry) : nothing);

/** Draw the value with `template`, or else say why there is none. */
export const when = (remote, template) =>
  html`${problem(remote)}${remote.value ? template(remote.value) : remote.error ? nothing : loading()}`;

/** Do as `when` does for a list. A failure goes last, next to the button that asks for more. */
export const pages = (remote, template, label) =>
  html`${remote.value ? template(remote.value.items) : remote.error ? nothing : loading()}${problem(remote)}
  ${remote.value?.next && !remote.error
    ? html`<button type="button" class="more" aria-busy=${remote.busy} @click=${remote.more}>${label}</button>`
    : nothing}`;
