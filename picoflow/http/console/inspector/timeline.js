// The Timeline tab: what happened in each revision, the newest first.

import { sessionPath } from "../api.js";
import { html, nothing, repeat } from "../lit.js";
import { badge, link } from "../parts.js";
import { load, pages, when } from "./remote.js";
import { revisionPicker } from "./revision-picker.js";
import { rewindButton } from "./rewind.js";
import { dollars, dotted, exactTime, longText, values } from "./text.js";

const MOST_LINES = 30;

// `changes` tells the same as these facts, and has the earlier values too.
const isStateChange = ({ type, what }) => type === "change" && /^(state|step_states)( of |$)/.test(what);

function figures({ usage, latency_ms: latency }) {
  const part = (number, kind) => (number ? ` (${number.toLocaleString()} ${kind})` : "");
  return dotted(
    usage && `${usage.input_tokens.toLocaleString()} tokens in${part(usage.cached_tokens, "cached")}`,
    usage && `${usage.output_tokens.toLocaleString()} out${part(usage.reasoning_tokens, "reasoning")}`,
    usage && (usage.cost === null ? "cost unknown" : dollars(usage.cost)),
    latency !== null && `${latency.toLocaleString()} ms`,
  );
}

function promptText({ model_calls: calls, prompts }, position) {
  const { prompt, params } = calls[position];
  const missing = prompts[prompt] === "" ? "The prompt was empty." : "The record does not hold this prompt.";
  return html`${prompts[prompt] ? html`<pre>${prompts[prompt]}</pre>` : html`<p class="muted">${missing}</p>`}
  ${params ? values(params) : nothing}`;
}

// A prompt is fetched only when it is opened, since a long session has thousands.
function prompt(page, { id, prompts }, revision, position) {
  const key = `${revision}/${position}`;
  function fetchIfOpen(event) {
    if (!event.target.open) return;
    prompts.set(key, {});
    load(page, prompts.get(key), () => page.read(`${sessionPath(id)}/revisions/${revision}`));
  }
  const remote = prompts.get(key);
  return html`<details class="prompt" @toggle=${fetchIfOpen}>
    <summary>Prompt</summary>
    ${remote ? when(remote, (detail) => promptText(detail, position)) : nothing}
  </details>`;
}

const factLine = (page, session, revision, fact) =>
  html`<div class="fact ${fact.type} ${fact.level ? "nested" : ""}">
    <div class="spread"><span class="what">${fact.what}</span> <span class="figures">${figures(fact)}</span></div>
    ${fact.text ? html`<div class="said">${longText(fact.text)}</div>` : nothing}
    ${fact.retries.map((reason) => html`<div class="said">${longText(`An earlier try failed: ${reason}`)}</div>`)}
    ${fact.call === null ? nothing : prompt(page, session, revision, fact.call)}
  </div>`;

const changeLine = ({ path, before, after }) =>
  html`<div class="state-change">
    <span>${path}</span> ${before === null ? nothing : html`<del>${longText(before)}</del>`}
    ${after === null ? nothing : html`<ins>${longText(after)}</ins>`}
  </div>`;

function lines(page, session, { revision, facts, changes }) {
  const all = [
    ...facts.filter((fact) => !isStateChange(fact)).map((fact) => factLine(page, session, revision, fact)),
    ...changes.map(changeLine),
  ];
  const rest = all.slice(MOST_LINES);
  return html`${all.slice(0, MOST_LINES)}
  ${rest.length ? html`<details><summary>${rest.length.toLocaleString()} more</summary>${rest}</details>` : nothing}`;
}

const moment = (page, session, overview, each) =>
  html`<li class=${each.taken_back ? "taken-back" : nothing} aria-label="Revision ${each.revision}">
    <div class="when">
      <strong>${each.revision} · ${each.kind}</strong> ${exactTime(each.at)}
      ${["failed", "interrupted"].includes(each.result) ? badge(each.result) : nothing}
      ${each.taken_back ? badge("taken_back") : nothing}
      <span class="links">
        <a href=${link("inspector", session.id, "state", each.revision)}>State</a>
        ${rewindButton(page, overview, each.revision)}
      </span>
    </div>
    <div class="facts">${lines(page, session, each)}</div>
  </li>`;

export function timelineTab(page, session, overview) {
  const list = (items) =>
    html`<ol class="timeline">
      ${repeat(items, ({ revision }) => revision, (each) => moment(page, session, overview, each))}
    </ol>`;
  return html`${revisionPicker(session, overview.revision, "Newest first, from revision")}
  ${pages(session.panel, list, "Earlier revisions")}`;
}
