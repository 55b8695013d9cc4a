// The inbox. Text from the server goes into the page only as text nodes, never as markup.

import { Card } from "./card.js";
import { refreshFleet } from "./fleet.js";

/**
 * @typedef {import("./card.js").ApprovalRequest} ApprovalRequest
 * @typedef {{seq: number, ts: string, actor: string, action: string, detail: unknown}} Entry
 */

const MOST_CARDS = 100;
const PAGE = 100;

/** @type {Map<string, ApprovalRequest>} */
const pending = new Map();
/** @type {Map<string, Card>} */
const cards = new Map();
/** A tab keeps its own token in `sessionStorage`, so a reload never makes it another person. `localStorage` holds the latest sign-in, for new tabs. */
export const session = { token: "", mayAnswer: false, serverAhead: 0 };

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * Escapes the characters that hide or reorder text.
 * @param {string} text
 */
export function visible(text) {
  return text.replace(/(?![\n\t])[\p{Cc}\p{Default_Ignorable_Code_Point}\p{Zl}\p{Zp}]/gu, (c) => `\\u{${c.codePointAt(0)?.toString(16)}}`);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(string | Node)} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.map((child) => (typeof child === "string" ? visible(child) : child)));
  return made;
}

/**
 * @param {string} path
 * @param {RequestInit} [options]
 */
export async function send(path, options) {
  const response = await fetch(path, { ...options, headers: { authorization: `Bearer ${session.token}` } });
  if (response.status === 401) show("signed-out");
  if (!response.ok) throw new Error(await response.json().then(({ error, reason }) => error ?? reason));
  return response;
}

/**
 * Parses JSON, and where the browser can, keeps as written the numbers that JavaScript would round.
 * @param {string} text
 */
export function exactJson(text) {
  const { rawJSON } = /** @type {{rawJSON?: (text: string) => object}} */ (JSON);
  /** @type {(name: string, value: unknown, context?: {source: string}) => unknown} */
  const keep = (_, value, context) => (rawJSON && context && typeof value === "number" && String(value) !== context.source ? rawJSON(context.source) : value);
  return JSON.parse(text, keep);
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {"inbox" | "fleet" | "log" | "signed-out"} view */
function show(view) {
  for (const id of ["inbox", "fleet", "log", "signed-out"]) byId(id).hidden = id !== view;
  for (const id of ["inbox", "fleet", "log"]) byId(`show-${id}`).ariaPressed = String(id === view);
  byId("sign-out").hidden = /** @type {HTMLElement} */ (document.querySelector("nav")).hidden = view === "signed-out";
  if (view === "inbox") refresh();
  if (view === "fleet") void refreshFleet();
  if (view === "log") void Promise.all([verify(), search()]);
}

/** @param {ApprovalRequest} request */
export function receive(request) {
  if (request.state === "pending") pending.set(request.token, request);
  else pending.delete(request.token);
  cards.get(request.token)?.update(request);
  if (!cards.has(request.token) && cards.size >= MOST_CARDS) return;
  refresh();
}

/** New cards go at the end, and ended ones leave only after a while, so nothing slides under a finger. */
function refresh() {
  for (const [token, card] of cards) {
    if (!card.mayLeave()) continue;
    card.root.remove();
    cards.delete(token);
  }
  for (const request of pending.values()) {
    if (cards.size >= MOST_CARDS) break;
    if (cards.has(request.token)) continue;
    const card = new Card(request);
    cards.set(request.token, card);
    byId("requests").append(card.root);
  }
  for (const card of cards.values()) card.tick();
  const unseen = pending.size - [...cards.keys()].filter((token) => pending.has(token)).length;
  byId("more").textContent = unseen > 0 ? `${unseen} more will appear as these are answered.` : "";
  byId("empty").hidden = cards.size > 0;
  byId("count").textContent = pending.size > 0 ? `(${pending.size})` : "";
  document.title = pending.size > 0 ? `(${pending.size}) docket` : "docket";
}

const focusedCard = () => [...cards.values()].find((card) => card.root.contains(document.activeElement));

/**
 * @param {1 | -1} step
 * @param {Card | undefined} from
 */
export function move(step, from) {
  const all = [...cards.values()];
  if (step < 0) all.reverse();
  const next = all.slice(from ? all.indexOf(from) + 1 : 0).find((card) => card.request.state === "pending");
  next?.root.focus();
  next?.settle();
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const card = focusedCard();
  if (event.key === "Escape") card?.showOffer(undefined);
  if (event.key === "Escape") return (card?.root ?? byId("show-log")).focus();
  if (event.target instanceof HTMLInputElement || event.ctrlKey || event.metaKey || event.altKey || !byId("signed-out").hidden) return;
  if (event.repeat && "yn".includes(event.key)) return;
  /** @type {Record<string, () => unknown>} */
  const keys = {
    j: () => move(1, card),
    k: () => move(-1, card),
    y: () => card?.answer("grant"),
    n: () => card?.answer("deny"),
    r: () => (card?.showOffer(undefined), card?.reason.focus()),
    t: () => card?.showOffer("run"),
    p: () => card?.showOffer("project"),
    c: () => card?.offerChanges(),
    i: () => show("inbox"),
    f: () => show("fleet"),
    "/": () => (show("log"), byId("search").focus()),
  };
  if (!Object.hasOwn(keys, event.key)) {
    // Perhaps typing that was meant for a field or another window, in which a "y" may follow.
    const pressesButton = event.key === " " && event.target instanceof HTMLButtonElement;
    if (event.key.length === 1 && !pressesButton) card?.settle();
    return;
  }
  event.preventDefault();
  keys[event.key]();
}

/** Reads the event stream for as long as it lasts. `EventSource` cannot send a token. */
async function listen() {
  const reader = /** @type {ReadableStream} */ ((await send("events")).body).pipeThrough(new TextDecoderStream()).getReader();
  const unconfirmed = new Set([...pending.keys(), ...cards.keys()]);
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const events = (rest + chunk.value).split("\n\n");
    rest = events.pop() ?? "";
    for (const [, name, data] of events.map((event) => /^event: (\w+)\ndata: (.*)$/s.exec(event) ?? [])) {
      if (name === "request") {
        const request = exactJson(data);
        unconfirmed.delete(request.token);
        receive(request);
      } else if (name === "ready") {
        session.serverAhead = Date.parse(JSON.parse(data).now) - Date.now();
        byId("connection").textContent = "";
        // These may have ended while the connection was down.
        for (const token of unconfirmed) {
          if (cards.has(token)) receive(exactJson(await (await send(`approvals/${token}`)).text()));
          else pending.delete(token);
        }
      }
    }
  }
}

async function verify() {
  const chain = Object.assign(byId("chain"), { className: "faint", textContent: "Checking the chain…" });
  try {
    const { ok, entries, fault, breaks } = await (await send("audit/verify")).json();
    const recorded = breaks.length > 0 ? ` It records ${breaks.length} break(s), the last at entry ${breaks.at(-1).seq}.` : "";
    chain.className = !ok ? "bad" : recorded ? "held" : "good";
    chain.textContent = ok ? `The chain verifies: ${entries} entries.${recorded}` : `The chain does NOT verify: ${fault.reason}.`;
  } catch (error) {
    Object.assign(chain, { className: "bad", textContent: `The chain could not be checked: ${messageOf(error)}` });
  }
}

let searches = 0;

/** @param {number} [before] */
async function search(before) {
  const mine = ++searches;
  const query = new URLSearchParams({ q: /** @type {HTMLInputElement} */ (byId("search")).value, limit: String(PAGE), ...(before && { before: String(before) }) });
  try {
    /** @type {{entry: Entry, subject: string, remarks: string}[]} */
    const found = (await (await send(`audit?${query}`)).json()).entries;
    if (mine !== searches) return;
    if (!before) byId("entries").replaceChildren(...(found.length > 0 ? [] : [element("li", "faint", "No entry matches.")]));
    for (const { entry, subject, remarks } of found) {
      const tone = /allowed|granted/.test(entry.action) ? "good" : /refused|denied|break|unauthorised/.test(entry.action) ? "bad" : "";
      const when = element("span", "faint", `#${entry.seq} ${new Date(entry.ts).toLocaleString()}`);
      const summary = element("summary", "", element("strong", tone, entry.action), element("span", "", entry.actor), when, element("code", "", subject.slice(0, 300)));
      byId("entries").append(element("li", "", element("details", "", summary, element("pre", "", JSON.stringify(entry.detail, null, 2))), element("div", "faint", remarks.slice(0, 300))));
    }
    Object.assign(byId("older"), { hidden: found.length < PAGE, onclick: () => search(found.at(-1)?.entry.seq) });
  } catch (error) {
    byId("entries").replaceChildren(element("li", "bad", messageOf(error)));
  }
}

async function start() {
  const code = location.hash.slice(1);
  history.replaceState(null, "", location.pathname);
  session.token = sessionStorage.getItem("token") ?? localStorage.getItem("token") ?? "";
  if (code) {
    const reply = await (await fetch("session", { method: "POST", body: JSON.stringify({ code }) })).json();
    if (reply.token) localStorage.setItem("token", (session.token = reply.token));
    else byId("sign-in-problem").textContent = reply.error;
  }
  if (!session.token) return show("signed-out");
  sessionStorage.setItem("token", session.token);
  const { name, scope } = await (await send("session")).json();
  session.mayAnswer = scope === "approver";
  byId("sign-out").textContent = `Sign out ${name}${session.mayAnswer ? "" : ` (${scope})`}`;
  show("inbox");
  setInterval(refresh, 250);
  // A card that has moved takes no answer for a moment, and its buttons must show that at once.
  window.addEventListener("resize", refresh);
  void (async () => {
    for (; byId("signed-out").hidden; await new Promise((resolve) => setTimeout(resolve, 2000))) await refreshFleet();
  })();
  while (byId("signed-out").hidden) {
    await listen().catch(() => {});
    byId("connection").textContent = byId("signed-out").hidden ? "Reconnecting…" : "";
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}

/** Leaves another tab's newer session alone. The empty token keeps this tab from taking that session over. */
function forgetSession() {
  sessionStorage.setItem("token", "");
  if (localStorage.getItem("token") === session.token) localStorage.removeItem("token");
  location.reload();
}

let typing = 0;
byId("search").oninput = () => (clearTimeout(typing), (typing = window.setTimeout(() => search(), 200)));
byId("show-inbox").onclick = () => show("inbox");
byId("show-fleet").onclick = () => show("fleet");
byId("show-log").onclick = () => show("log");
byId("sign-out").onclick = () => send("session", { method: "DELETE" }).finally(forgetSession);
addEventListener("keydown", onKey);
addEventListener("hashchange", () => location.reload());
start().catch((error) => (byId("connection").textContent = byId("signed-out").hidden ? messageOf(error) : ""));
