// The page's frame: which views there are, and which one is showing.

import { client } from "./api.js";
import { chat } from "./chat.js";
import { failure, fill, h } from "./dom.js";
import { inbox } from "./inbox.js";
import { inspector } from "./inspector.js";

async function start() {
  const settings = await (await fetch("settings.json")).json();
  const views = [
    settings.demo && { id: "chat", title: "Chat", actor: "guest", make: chat },
    { id: "inbox", title: "Inbox", actor: "supervisor", make: inbox },
    { id: "inspector", title: "Inspector", actor: "operator", make: inspector },
  ].filter(Boolean);

  for (const view of views) {
    const count = h("span.count", { hidden: true });
    const setCount = (number) => Object.assign(count, { hidden: !number, textContent: number });
    view.link = h("a", { href: `#${view.id}` }, view.title, count, settings.demo && h("small", {}, `as ${view.actor}`));
    Object.assign(view, view.make(client(settings.demo && view.actor), { settings, setCount }));
  }
  fill(document.querySelector("nav"), views.map((view) => view.link));
  fill(document.querySelector("main"), views.map((view) => view.element));

  function show() {
    const current = views.find((view) => `#${view.id}` === location.hash) ?? views[0];
    for (const view of views) {
      view.element.hidden = view !== current;
      view.link.ariaCurrent = view === current ? "page" : null;
    }
    document.title = `${current.title} · picoflow`;
    current.shown();
  }
  addEventListener("hashchange", show);
  show();
}

start().catch((error) => fill(document.querySelector("main"), failure(error, () => location.reload())));
