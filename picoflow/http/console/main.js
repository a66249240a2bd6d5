// The page's frame: which views there are, and which one is showing.
//
// A view is a function of the API client and of `{ settings, setCount }`. It returns the `element` that it draws
// in, and `shown(...path)`, which is called with the rest of the address each time that it names this view.

import { client } from "./api.js";
import { chat } from "./chat.js";
import { handovers } from "./handovers/view.js";
import { inbox } from "./inbox.js";
import { inspector } from "./inspector.js";
import { html, nothing, render } from "./lit.js";
import { failure, link } from "./parts.js";

const main = document.querySelector("main");

async function start() {
  if (!JSON.rawJSON) throw new Error("This browser is too old to show large numbers exactly. Please update it.");
  const settings = await (await fetch("settings.json")).json();
  const views = [
    settings.demo && { id: "chat", title: "Chat", actor: "guest", make: chat },
    { id: "inbox", title: "Inbox", actor: "supervisor", make: inbox },
    { id: "handovers", title: "Handovers", actor: "operator", make: handovers },
    { id: "inspector", title: "Inspector", actor: "operator", make: inspector },
  ].filter(Boolean);
  let current;

  const tab = (view) =>
    html`<a href=${link(view.id)} aria-current=${view === current ? "page" : nothing}
      >${view.title}${view.count ? html`<span class="count">${view.count}</span>` : nothing}${settings.demo
        ? html` <small>as ${view.actor}</small>`
        : nothing}</a
    >`;
  const drawTabs = () => render(views.map(tab), document.querySelector("nav"));

  for (const view of views) {
    function setCount(count) {
      view.count = count;
      drawTabs();
    }
    Object.assign(view, view.make(client(settings.demo && view.actor), { settings, setCount }));
  }
  main.replaceChildren(...views.map((view) => view.element));

  function show() {
    const [id, ...path] = location.hash.slice(1).split("/").map(decoded);
    current = views.find((view) => view.id === id) ?? views[0];
    for (const view of views) view.element.hidden = view !== current;
    drawTabs();
    document.title = `${current.title} · picoflow`;
    current.shown(...(current.id === id ? path : []));
  }
  addEventListener("hashchange", show);
  show();
}

// Unlike decodeURIComponent, this does not throw on an address that somebody cut short.
const decoded = (part) => new URLSearchParams(`=${part}`).get("");

start().catch((error) => {
  main.replaceChildren();
  render(failure(error, () => location.reload()), main);
});
