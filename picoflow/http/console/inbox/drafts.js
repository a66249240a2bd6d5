// What a reviewer has typed in a card and not yet sent. The tab keeps it, so it outlasts a reload or a new sign-in.

const nameOf = (key) => `picoflow draft ${new URL(`../${key}`, location).pathname}`;

// A browser may refuse storage, or have no room left. The draft then lasts only as long as its card.
function stored(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

export const loadDraft = (key) => stored((all) => JSON.parse(all.getItem(nameOf(key)))) ?? { note: "", edits: {} };

export const saveDraft = ({ key, draft }) => stored((all) => all.setItem(nameOf(key), JSON.stringify(draft)));

export const forgetDraft = ({ key }) => stored((all) => all.removeItem(nameOf(key)));
