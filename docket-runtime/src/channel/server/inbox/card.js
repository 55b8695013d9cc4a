// One request's card: what it shows, and the answers that it takes.

import { ChangeFields } from "./changes.js";
import { element, exactJson, messageOf, move, receive, send, session, visible } from "./inbox.js";
import { describeOffer } from "./offer.js";

/**
 * @typedef {object} ApprovalRequest
 * @property {string} token
 * @property {string} state
 * @property {string} hook
 * @property {string} tool
 * @property {string} agent
 * @property {string} role
 * @property {string} [task]
 * @property {string} [run]
 * @property {Record<string, unknown>} [context]
 * @property {string} workspace
 * @property {string} rendered
 * @property {Record<string, unknown>} arguments
 * @property {{command: string, covered: boolean}[]} parts
 * @property {string | null} diff
 * @property {string} [replaces]
 * @property {string | null} access
 * @property {import("./offer.js").Offer} [offer]
 * @property {string} [only_once]
 * @property {string} [for]
 * @property {string} reason
 * @property {boolean} parked
 * @property {string} expires_at
 * @property {{approvers: string[], quorum: number}[]} requirements
 * @property {string[]} approved_by
 * @property {string | null} answered_by
 * @property {string | null} answer_reason
 * @property {Record<string, unknown>} [changes]
 * @property {{verdict: "allowed" | "refused", reason?: string}} [changed_call]
 */

/** A card takes answers only this long after it has appeared or moved, so a press meant for another never lands on it. */
const SETTLE_MS = 700;
/** How long an ended card stays, to be read. */
const LINGER_MS = 20_000;

export class Card {
  /** @param {ApprovalRequest} request */
  constructor(request) {
    this.request = request;
    this.readyAt = 0;
    this.top = 0;
    /** @type {ChangeFields | undefined} */
    this.fields = undefined;
    this.endedAt = Infinity;
    this.countdown = element("span", "countdown");
    this.countdown.ariaLive = "off";
    this.needs = element("p", "faint");
    this.outcome = element("p", "outcome");
    this.reason = Object.assign(element("input", ""), { placeholder: "Reason (Enter denies)", ariaLabel: "Reason" });
    this.reason.onkeydown = (event) => void (isEnter(event) && this.answer("deny"));
    this.changes = element("div", "changes");
    this.buttons = [
      this.button("approve", "Approve", () => this.answer("grant")),
      this.button("deny", "Deny", () => this.answer("deny")),
      this.button("", "Change…", () => this.offerChanges()),
    ];
    this.buttons[2].hidden = request.hook !== "pre_tool_call";
    this.actions = element("div", "", element("div", "actions", ...this.buttons, this.reason), this.lastingChoices());
    this.actions.hidden = !session.mayAnswer;
    /** @type {import("./offer.js").Lasts | undefined} which rule is on screen, waiting for a yes */
    this.lasts = undefined;
    this.rule = element("div", "");
    const save = this.button("approve", "Save the rule and approve", () => this.answer("grant"));
    this.buttons.push(save);
    this.offer = element("section", "offer", this.rule, element("div", "confirm", save, this.button("", "Back", () => this.showOffer(undefined))));
    this.offer.hidden = true;
    this.root = element("article", "", ...this.describe(), this.needs, this.actions, this.offer, this.changes, this.outcome);
    Object.assign(this.root, { id: request.token, tabIndex: 0, ariaLabel: `Request from ${request.agent}` });
    this.update(request);
    this.settle();
  }

  describe() {
    const { tool, hook, agent, role, task, run, workspace, token, rendered, parts, diff, replaces, reason, access } = this.request;
    const shown = [
      element("div", "heading", element("h2", "", hook === "pre_tool_call" ? tool : `${hook} ${tool}`), this.countdown),
      element("p", "faint", `${agent} as ${role}${task ? ` on ${task}` : ""}, in ${workspace}${run ? `, in the run ${run}` : ""} · ${token}`),
      element("pre", "call", rendered),
    ];
    const facts = Object.entries(this.request.context ?? {}).map(([name, value]) => `${name}=${JSON.stringify(value)}`);
    if (facts.length > 0) shown.push(element("p", "context", `Context from the app: ${facts.join(" ")}`));
    if (replaces) shown.push(element("p", "held", `It ${replaces}.`));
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

  lastingChoices() {
    const { offer, only_once } = this.request;
    if (!offer) return only_once ? element("p", "faint", `Only once, because ${only_once}.`) : "";
    const spans = /** @type {const} */ (["run", "project"]).filter((lasts) => offer[lasts]);
    const buttons = spans.map((lasts) => this.button("", `For this ${lasts}…`, () => this.showOffer(lasts)));
    this.buttons.push(...buttons);
    return element("div", "lasting", ...buttons);
  }

  /**
   * Puts the rule in the place of the buttons, or with `undefined` takes it away.
   * @param {import("./offer.js").Lasts | undefined} lasts
   */
  showOffer(lasts) {
    const { offer, state } = this.request;
    if (!offer || state !== "pending" || !session.mayAnswer || lasts === this.lasts || (lasts && !offer[lasts])) return;
    if (lasts && this.fields?.edited().length) return this.tell("A changed call can be approved only once.", "bad");
    this.lasts = lasts;
    this.rule.replaceChildren(...(lasts ? describeOffer(offer, lasts) : []));
    this.offer.hidden = !lasts;
    this.actions.hidden = this.changes.hidden = Boolean(lasts);
    this.root.focus({ preventScroll: true });
    this.settle();
  }

  settle() {
    this.readyAt = Date.now() + SETTLE_MS;
    this.tick();
  }

  isReady() {
    return this.request.state === "pending" && Date.now() >= this.readyAt;
  }

  tick() {
    if (this.top !== this.root.offsetTop) [this.top, this.readyAt] = [this.root.offsetTop, Date.now() + SETTLE_MS];
    const seconds = Math.max(0, Math.ceil((Date.parse(this.request.expires_at) - Date.now() - session.serverAhead) / 1000));
    const minutes = Math.floor(seconds / 60);
    const left = minutes >= 60 ? `${Math.floor(minutes / 60)} h ${minutes % 60} min` : `${minutes}:${String(seconds % 60).padStart(2, "0")}`;
    this.countdown.textContent = this.request.state === "pending" ? `${left} left` : "";
    for (const button of this.buttons) button.ariaDisabled = String(!this.isReady());
  }

  /** Whether it was changed, and the changed call has yet to be judged. */
  awaitsVerdict() {
    const { state, changed_call, expires_at } = this.request;
    return state === "changed" && !changed_call && Date.now() + session.serverAhead < Date.parse(expires_at);
  }

  hasCursor() {
    return document.activeElement instanceof HTMLInputElement && this.root.contains(document.activeElement);
  }

  /** A card in which someone may be typing stays, or their next letters would act as shortcuts. */
  mayLeave() {
    return Date.now() - this.endedAt >= LINGER_MS && !this.awaitsVerdict() && !this.hasCursor();
  }

  /** @param {ApprovalRequest} request */
  update(request) {
    const { state, requirements, approved_by, changes } = (this.request = request);
    const needs = requirements.map(({ approvers, quorum }) => `Needs ${quorum} of ${approvers.join(", ") || "any people"}.`);
    this.needs.textContent = visible([...needs, ...approved_by.slice(0, needs.length && Infinity).map((name) => `${name} has approved.`)].join(" "));
    if (state !== "pending") {
      this.tellEnding();
      this.root.classList.add("ended");
      this.root.classList.toggle("edited", state === "changed");
      // Not `disabled`, which would take the cursor out of the field in the middle of a word.
      this.reason.readOnly = true;
      this.fields?.freeze(changes ?? {});
      this.endedAt = Date.now();
    }
    this.tick();
  }

  tellEnding() {
    const { state, parked, answered_by, answer_reason, changes, changed_call } = this.request;
    const word = state === "granted" ? "Approved" : state[0].toUpperCase() + state.slice(1);
    const values = Object.entries(changes ?? {}).map(([name, value]) => `${name}=${JSON.stringify(value)}`).join(" ");
    const lasts = state === "granted" && this.request.for ? ` ${this.request.for === "always" ? "" : "for this "}${this.request.for}` : "";
    const ending = `${word}${answered_by ? ` by ${answered_by}` : ""}${lasts}${values && ` to ${values}`}${answer_reason ? `: ${answer_reason}` : ""}`;
    if (state !== "changed") return this.tell(ending, state === "granted" ? "good" : "bad");
    if (changed_call?.verdict === "allowed") return this.tell(`${ending}. The changed call was allowed.`, "good");
    if (changed_call) return this.tell(`${ending}. Nothing ran: ${changed_call.reason}`, "bad");
    const next = parked ? "The rules judge the changed call when its agent returns." : "The changed call must pass the rules again.";
    return this.tell(`${ending}. Nothing has run yet. ${next}`, "held");
  }

  /**
   * @param {string} text
   * @param {"good" | "bad" | "held"} tone
   */
  tell(text, tone) {
    this.outcome.textContent = visible(text);
    this.outcome.className = `outcome ${tone}`;
  }

  /**
   * Every way of approving comes through here, so each sends the edits that are on the screen.
   * @param {"grant" | "deny"} action
   */
  async answer(action) {
    this.tick();
    if (!this.isReady() || !session.mayAnswer) return;
    const fields = action === "grant" ? this.fields : undefined;
    const fault = fields?.fault();
    if (fault) return this.tell(fault, "bad");
    const changes = (fields?.edits() ?? []).map(([name, json]) => `${JSON.stringify(name)}: ${json}`).join(", ");
    const lasting = action === "grant" && this.lasts ? `, "for": "${this.lasts}", "offer": ${JSON.stringify(this.request.offer?.id)}` : "";
    const body = `{"action": "${action}", "reason": ${JSON.stringify(this.reason.value)}, "changes": {${changes}}${lasting}}`;
    try {
      const { request } = exactJson(await (await send(`approvals/${this.request.token}`, { method: "POST", body })).text());
      // The event stream may have brought later news already.
      if (this.request.state === "pending") receive(request);
      if (this.hasCursor()) this.root.focus();
      if (this.root.contains(document.activeElement) || document.activeElement === document.body) move(1, this);
    } catch (error) {
      this.tell(messageOf(error), "bad");
    }
  }

  /** Opens the fields, or returns to them with their edits kept. */
  offerChanges() {
    if (this.request.hook !== "pre_tool_call" || !session.mayAnswer) return;
    this.showOffer(undefined);
    if (!this.fields) {
      const fields = (this.fields = new ChangeFields(this.request.arguments));
      const approve = () => (fields.edited().length > 0 ? this.answer("grant") : this.isReady() && this.tell("Nothing is changed yet.", "bad"));
      const labels = fields.labels();
      for (const label of labels) label.onkeydown = (event) => void (isEnter(event) && approve());
      this.changes.oninput = () => this.showEdits();
      const button = this.button("approve", "Approve with these changes", approve);
      this.buttons.push(button);
      if (labels.length > 0) this.changes.append(...labels, button);
      else this.changes.append(element("p", "faint", "None of its arguments fits in a field. Deny it with a reason instead."));
      if (this.request.state !== "pending") fields.freeze(this.request.changes ?? {});
    }
    (this.changes.querySelector("input") ?? this.reason).focus();
  }

  showEdits() {
    const edits = (this.fields?.edits() ?? []).map((edit) => edit.join("=")).join(" ");
    this.root.classList.toggle("edited", edits !== "");
    this.tell(edits && `If you approve, the call is changed to ${edits}`, "held");
  }
}

/**
 * Enter also picks a word in an input method, and that is no answer.
 * @param {KeyboardEvent} event
 */
const isEnter = (event) => event.key === "Enter" && !event.isComposing;
