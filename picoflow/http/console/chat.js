// The demo's chat: which conversation is showing, and the frame around it.
//
// Its addresses are #chat/ID, #chat/new/FLOW and #chat/all/earlier. A bare #chat is the conversation last shown.

import { approvals } from "./chat/approvals.js";
import { composer } from "./chat/composer.js";
import { Conversation } from "./chat/conversation.js";
import { earlier, loadEarlier } from "./chat/earlier.js";
import { keepAtEnd } from "./chat/scroll.js";
import { activity, beginning, hasSomethingToStop, isOver, sessionNote, troubles } from "./chat/standing.js";
import { transcript } from "./chat/transcript.js";
import { html, live, nothing, render } from "./lit.js";
import { failure, link } from "./parts.js";

const LAST_SHOWN = "picoflow.chat";

const pathOf = ({ sessionId, flow }) => (sessionId ? [sessionId] : ["new", flow]);

export function chat(api, { settings }) {
  const flows = Object.keys(settings.flows);
  const element = Object.assign(document.createElement("section"), { className: "chat column", ariaLabel: "Chat" });
  // Each keeps its draft and its turn in progress while another is showing.
  const conversations = [];
  let current = null;
  let address = null;
  let list = null;
  let storageError = null;
  let toEnd = null;

  const known = (flow) => (flows.includes(flow) ? flow : flows[0]);

  function conversationAt([first, flow]) {
    const wanted = flow === undefined && first ? { sessionId: first } : { flow: known(flow) };
    const isWanted = (each) => link(...pathOf(each)) === link(...pathOf(wanted));
    if (!conversations.some(isWanted)) conversations.push(new Conversation(api, wanted, draw));
    return conversations.find(isWanted);
  }

  function shown(...path) {
    const isList = path.join("/") === "all/earlier";
    const next = conversationAt(path[0] && !isList ? path : JSON.parse(sessionStorage.getItem(LAST_SHOWN) ?? "[]"));
    const isAnother = next !== current;
    if (isAnother) {
      current?.close();
      current = next;
      current.open();
    }
    address = location.hash;
    list = isList ? loadEarlier(api, draw) : null;
    draw();
    toEnd ??= keepAtEnd(element.querySelector(".transcript"));
    if (isAnother) toEnd();
  }

  const go = (...path) => (location.hash = link("chat", ...path));

  // The button that was pressed is about to go, so the focus moves to where the user will write next.
  const thenWrite = (action) => (...given) => {
    element.querySelector("textarea").focus();
    action(...given);
  };

  // Returns whether the message is on its way.
  function sending(send) {
    try {
      storageError = null;
      send();
    } catch (error) {
      storageError = { message: `This was not sent, because the browser cannot keep a copy of it. ${error.message}` };
    }
    draw();
    toEnd();
    return !storageError;
  }

  function sendDraft(text) {
    if (sending(() => current.say(text))) current.draft.text = "";
    draw();
  }

  function moveToNewChat(item) {
    const next = conversationAt(["new", item.flow]);
    next.draft.text = [next.draft.text, item.text].filter(Boolean).join("\n");
    go(...pathOf(next));
  }

  const act = {
    say: thenWrite((text) => sending(() => current.say(text))),
    retry: thenWrite((item) => sending(() => current.send(item))),
    discard: thenWrite((item) => current.discard(item)),
    decide: thenWrite((approval, decision) => current.decide(approval, decision)),
    stop: thenWrite(() => current.stop()),
    move: moveToNewChat,
  };

  const toolbar = () =>
    html`<div class="toolbar">
      <select aria-label="Flow" @change=${(event) => go("new", event.target.value)}>
        ${flows.map((name) => html`<option .selected=${live(name === known(current.flow))}>${name}</option>`)}
      </select>
      <span class="muted grow">${settings.offline ? "Offline demo: rules stand in for a model" : nothing}</span>
      <span class="buttons">
        <button @click=${() => (list ? go() : go("all", "earlier"))}>${list ? "Back" : "Earlier chats"}</button>
        <button @click=${() => go("new", known(current.flow))}>New chat</button>
      </span>
    </div>`;

  const stopButton = () =>
    html`<button type="button" ?hidden=${!hasSomethingToStop(current)} @click=${() => act.stop()}>Stop</button>`;

  const page = () =>
    html`${toolbar()}
      ${list ? earlier(list) : nothing}
      <div class="talk stack" ?hidden=${Boolean(list)}>
        <div class="transcript" role="region" aria-label="Transcript" tabindex="0">
          <div class="stack">
            ${beginning(current, settings.flows[current.flow] ?? [], act)} ${transcript(current, act)}
            <div class="stack" aria-live="polite">
              ${approvals(current, act)} ${sessionNote(current.saved.session)}
            </div>
          </div>
        </div>
        ${activity(current.saved.session)} ${troubles(current, act)} ${storageError ? failure(storageError) : nothing}
        ${composer(current.draft, {
          onSend: sendDraft,
          busy: Boolean(current.turn),
          disabled: isOver(current),
          buttons: stopButton(),
        })}
      </div>`;

  // The address follows the conversation, which gets an id with its first message, unless the user has gone elsewhere.
  function updateAddress() {
    const wanted = link("chat", ...pathOf(current));
    sessionStorage.setItem(LAST_SHOWN, JSON.stringify(pathOf(current)));
    if (list || location.hash !== address || address === wanted) return;
    address = wanted;
    history.replaceState(null, "", address);
  }

  function draw() {
    render(page(), element);
    updateAddress();
  }

  return { element, shown };
}
