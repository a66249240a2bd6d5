// The choice of a revision, which is the last part of the address.

import { html, nothing } from "../lit.js";
import { link } from "../parts.js";

export function revisionPicker(session, latest, label) {
  function submit(event) {
    event.preventDefault();
    const { valueAsNumber: revision } = event.target.elements.revision;
    location.hash = link("inspector", session.id, session.tab, ...(revision ? [revision] : []));
  }
  const chosen = session.revision || "";
  return html`<form class="picker" @submit=${submit}>
    <label>
      ${label}
      <input name="revision" type="number" min="1" max=${latest} placeholder=${latest} .value=${chosen} />
    </label>
    <button>Show</button>
    ${session.revision ? html`<a href=${link("inspector", session.id, session.tab)}>Latest</a>` : nothing}
  </form>`;
}
