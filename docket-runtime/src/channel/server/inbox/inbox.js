// The inbox. Text from the server goes into the page only as text nodes, never as markup.

import { refreshFleet } from "./fleet.js";

/**
 * @typedef {object} ApprovalRequest
 * @property {string} token
 * @property {string} state
 * @property {string} hook
 * @property {string} tool
 * @property {string} agent
 * @property {string} role
 * @property {string} [task]
 * @property {string} workspace
 * @property {string} rendered
 * @property {Record<string, unknown>} arguments
 * @property {{command: string, covered: boolean}[]} parts
 * @property {string | null} diff
 * @property {string | null} access
 * @property {string} reason
 * @property {string} expires_at
 * @property {{approvers: string[], quorum: number}[]} requirements
 * @property {string[]} approved_by
 * @property {string | null} answered_by
 * @property {string | null} answer_reason
 *
 * @typedef {{seq: number, ts: string, actor: string, action: string, detail: unknown}} Entry
 */

/** A card takes answers only this long after it has appeared or moved, so a press meant for another never lands on it. */
const SETTLE_MS = 700;
const MOST_CARDS = 100;
const PAGE = 100;

/** @type {Map<string, ApprovalRequest>} */
const pending = new Map();
/** @type {Map<string, Card>} */
const cards = new Map();
let serverAhead = 0;
export const session = { mayAnswer: false };

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * Escapes the characters that hide or reorder text.
 * @param {string} text
 */
function visible(text) {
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
  const response = await fetch(path, { ...options, headers: { authorization: `Bearer ${localStorage.getItem("token")}` } });
  if (response.status === 401) show("signed-out");
  if (!response.ok) throw new Error(await response.json().then(({ error, reason }) => error ?? reason));
  return response;
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {"inbox" | "fleet" | "log" | "signed-out"} view */
function show(view) {
  for (const id of ["inbox", "fleet", "log", "signed-out"]) byId(id).hidden = id !== view;
  for (const id of ["inbox", "fleet", "log"]) byId(`show-${id}`).ariaPressed = String(id === view);
  byId("sign-out").hidden = /** @type {HTMLElement} */ (document.querySelector("nav")).hidden = view === "signed-out";
  if (view === "inbox") refresh(true);
  if (view === "fleet") void refreshFleet();
  if (view === "log") void Promise.all([verify(), search()]);
}

class Card {
  /** @param {ApprovalRequest} request */
  constructor(request) {
    this.request = request;
    this.readyAt = 0;
    this.endedAt = Infinity;
    this.countdown = element("span", "countdown");
    this.countdown.ariaLive = "off";
    this.needs = element("p", "faint");
    this.outcome = element("p", "outcome");
    this.reason = Object.assign(element("input", ""), { placeholder: "Reason (Enter denies)", ariaLabel: "Reason" });
    this.reason.onkeydown = (event) => void (event.key === "Enter" && this.answer("deny"));
    this.changes = element("div", "changes");
    this.buttons = [
      this.button("approve", "Approve", () => this.answer("grant")),
      this.button("deny", "Deny", () => this.answer("deny")),
      this.button("", "Change…", () => this.offerChanges()),
    ];
    this.buttons[2].hidden = request.hook !== "pre_tool_call";
    const actions = element("div", "actions", ...this.buttons, this.reason);
    actions.hidden = !session.mayAnswer;
    this.root = element("article", "", ...this.describe(), this.needs, actions, this.changes, this.outcome);
    Object.assign(this.root, { id: request.token, tabIndex: 0, ariaLabel: `Request from ${request.agent}` });
    this.update(request);
    this.settle();
  }

  describe() {
    const { tool, hook, agent, role, task, workspace, token, rendered, parts, diff, reason, access } = this.request;
    const shown = [
      element("div", "heading", element("h2", "", hook === "pre_tool_call" ? tool : `${hook} ${tool}`), this.countdown),
      element("p", "faint", `${agent} as ${role}${task ? ` on ${task}` : ""}, in ${workspace} · ${token}`),
      element("pre", "call", rendered),
    ];
    if (parts.length > 1) {
      const lines = parts.map(({ command, covered }) => element("span", covered ? "faint" : "held", `${covered ? "allowed" : "held   "}  ${command}`));
      shown.push(element("pre", "parts", ...lines));
    }
    if (diff) {
      const block = element("pre", "diff");
      for (const line of diff.trimEnd().split("\n")) block.append(element("span", { "+": "good", "-": "bad" }[line[0]] ?? "faint", line));
      shown.push(block);
    }
    shown.push(element("p", "", reason));
    if (access) shown.push(element("p", "held", `If approved, it gets: ${access}`));
    return shown;
  }

  /**
   * @param {string} className
   * @param {string} label
   * @param {() => unknown} onclick
   */
  button(className, label, onclick) {
    return Object.assign(element("button", className, label), { onclick });
  }

  settle() {
    this.readyAt = Date.now() + SETTLE_MS;
    this.tick();
  }

  isReady() {
    return this.request.state === "pending" && Date.now() >= this.readyAt;
  }

  tick() {
    const seconds = Math.max(0, Math.ceil((Date.parse(this.request.expires_at) - Date.now() - serverAhead) / 1000));
    const minutes = Math.floor(seconds / 60);
    const left = minutes >= 60 ? `${Math.floor(minutes / 60)} h ${minutes % 60} min` : `${minutes}:${String(seconds % 60).padStart(2, "0")}`;
    this.countdown.textContent = this.request.state === "pending" ? `${left} left` : "";
    for (const button of this.buttons) button.ariaDisabled = String(!this.isReady());
  }

  /** @param {ApprovalRequest} request */
  update(request) {
    const { state, requirements, approved_by, answered_by, answer_reason } = (this.request = request);
    const needs = requirements.map(({ approvers, quorum }) => `Needs ${quorum} of ${approvers.join(", ") || "any people"}.`);
    this.needs.textContent = visible([...needs, ...approved_by.slice(0, needs.length && Infinity).map((name) => `${name} has approved.`)].join(" "));
    if (state !== "pending") {
      const word = state === "granted" ? "Approved" : state[0].toUpperCase() + state.slice(1);
      this.tell(`${word}${answered_by ? ` by ${answered_by}` : ""}${answer_reason ? `: ${answer_reason}` : ""}`, ["granted", "changed"].includes(state));
      this.root.classList.add("ended");
      this.reason.disabled = true;
      this.endedAt = Math.min(this.endedAt, Date.now());
    }
    this.tick();
  }

  /**
   * @param {string} text
   * @param {boolean} isGood
   */
  tell(text, isGood) {
    this.outcome.textContent = visible(text);
    this.outcome.className = `outcome ${isGood ? "good" : "bad"}`;
  }

  /**
   * @param {"grant" | "deny"} action
   * @param {string} [changes] as JSON text, so that long numbers keep their digits
   */
  async answer(action, changes = "{}") {
    if (!this.isReady() || !session.mayAnswer) return;
    const body = `{"action": "${action}", "reason": ${JSON.stringify(this.reason.value)}, "changes": ${changes}}`;
    try {
      receive((await (await send(`approvals/${this.request.token}`, { method: "POST", body })).json()).request);
      if (this.root.contains(document.activeElement) || document.activeElement === document.body) move(1, this);
    } catch (error) {
      this.tell(messageOf(error), false);
    }
  }

  offerChanges() {
    const isSimple = (/** @type {[string, unknown]} */ [, value]) => typeof value !== "object" && !String(value).includes("\n");
    const fields = Object.entries(this.request.arguments).filter(isSimple).map(([name, value]) => {
      const input = Object.assign(element("input", ""), { defaultValue: String(value) });
      input.onkeydown = (event) => void (event.key === "Enter" && approve());
      return { name, isText: typeof value === "string", input };
    });
    const approve = () => {
      const changed = fields.filter(({ input }) => input.value !== input.defaultValue);
      const invalid = changed.find(({ isText, input }) => !isText && !/^(-?(0|[1-9]\d*)(\.\d+)?|true|false)$/.test(input.value.trim()));
      if (invalid) return this.tell(`Write ${invalid.name} as a plain number, or true or false.`, false);
      if (changed.length === 0) return this.tell("Nothing is changed yet.", false);
      const members = changed.map(({ name, isText, input }) => `${JSON.stringify(name)}: ${isText ? JSON.stringify(input.value) : input.value}`);
      return this.answer("grant", `{${members.join(", ")}}`);
    };
    this.changes.replaceChildren(...fields.map(({ name, input }) => element("label", "", name, input)), this.button("approve", "Approve with these changes", approve));
    fields[0]?.input.focus();
  }
}

/** @param {ApprovalRequest} request */
function receive(request) {
  if (request.state === "pending") pending.set(request.token, request);
  else pending.delete(request.token);
  cards.get(request.token)?.update(request);
  if (!cards.has(request.token) && cards.size >= MOST_CARDS) return;
  refresh(false);
}

/**
 * New cards go at the end, and ended ones leave only after a while, so nothing slides under a finger.
 * @param {boolean} hasMoved
 */
function refresh(hasMoved) {
  for (const [token, card] of cards) {
    if (Date.now() - card.endedAt < 20_000) continue;
    card.root.remove();
    cards.delete(token);
    hasMoved = true;
  }
  for (const request of pending.values()) {
    if (cards.size >= MOST_CARDS) break;
    if (cards.has(request.token)) continue;
    const card = new Card(request);
    cards.set(request.token, card);
    byId("requests").append(card.root);
  }
  for (const card of cards.values()) {
    if (hasMoved) card.settle();
    card.tick();
  }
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
function move(step, from) {
  const all = [...cards.values()];
  if (step < 0) all.reverse();
  const next = all.slice(from ? all.indexOf(from) + 1 : 0).find((card) => card.request.state === "pending");
  next?.root.focus();
  next?.settle();
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const card = focusedCard();
  if (event.key === "Escape") return (card?.root ?? byId("show-log")).focus();
  if (event.target instanceof HTMLInputElement || event.ctrlKey || event.metaKey || event.altKey || !byId("signed-out").hidden) return;
  if (event.repeat && "yn".includes(event.key)) return;
  /** @type {Record<string, () => unknown>} */
  const keys = {
    j: () => move(1, card),
    k: () => move(-1, card),
    y: () => card?.answer("grant"),
    n: () => card?.answer("deny"),
    r: () => card?.reason.focus(),
    c: () => card?.offerChanges(),
    i: () => show("inbox"),
    f: () => show("fleet"),
    "/": () => (show("log"), byId("search").focus()),
  };
  if (!Object.hasOwn(keys, event.key)) return;
  event.preventDefault();
  keys[event.key]();
}

/** Reads the event stream for as long as it lasts. `EventSource` cannot send a token. */
async function listen() {
  const reader = /** @type {ReadableStream} */ ((await send("events")).body).pipeThrough(new TextDecoderStream()).getReader();
  const unconfirmed = new Set(pending.keys());
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const events = (rest + chunk.value).split("\n\n");
    rest = events.pop() ?? "";
    for (const [, name, data] of events.map((event) => /^event: (\w+)\ndata: (.*)$/s.exec(event) ?? [])) {
      if (name === "request") {
        const request = JSON.parse(data);
        unconfirmed.delete(request.token);
        receive(request);
      } else if (name === "ready") {
        serverAhead = Date.parse(JSON.parse(data).now) - Date.now();
        byId("connection").textContent = "";
        // These ended while the connection was down.
        for (const token of unconfirmed) {
          if (cards.has(token)) receive(await (await send(`approvals/${token}`)).json());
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
  if (code) {
    const reply = await (await fetch("session", { method: "POST", body: JSON.stringify({ code }) })).json();
    if (reply.token) localStorage.setItem("token", reply.token);
    else byId("sign-in-problem").textContent = reply.error;
  }
  if (!localStorage.getItem("token")) return show("signed-out");
  const { name, scope } = await (await send("session")).json();
  session.mayAnswer = scope === "approver";
  byId("sign-out").textContent = `Sign out ${name}`;
  show("inbox");
  setInterval(() => refresh(false), 250);
  void (async () => {
    for (; byId("signed-out").hidden; await new Promise((resolve) => setTimeout(resolve, 2000))) await refreshFleet();
  })();
  while (byId("signed-out").hidden) {
    await listen().catch(() => {});
    byId("connection").textContent = byId("signed-out").hidden ? "Reconnecting…" : "";
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}

let typing = 0;
byId("search").oninput = () => (clearTimeout(typing), (typing = window.setTimeout(() => search(), 200)));
byId("show-inbox").onclick = () => show("inbox");
byId("show-fleet").onclick = () => show("fleet");
byId("show-log").onclick = () => show("log");
byId("sign-out").onclick = () => send("session", { method: "DELETE" }).finally(() => (localStorage.removeItem("token"), location.reload()));
addEventListener("keydown", onKey);
addEventListener("hashchange", () => location.reload());
start().catch((error) => (byId("connection").textContent = byId("signed-out").hidden ? messageOf(error) : ""));
