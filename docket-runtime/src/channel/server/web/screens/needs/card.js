// One request's card. It takes an answer only while it is open, and then it shows all of the call.

import { href } from "../../core/address.js";
import { now } from "../../core/connection.js";
import { session } from "../../core/session.js";
import { component, h, redraw } from "../../core/view.js";
import { action } from "../../parts/action.js";
import { announce } from "../../parts/announce.js";
import { codeBlock } from "../../parts/code.js";
import { age, duration } from "../../parts/format.js";
import { icon } from "../../parts/icons.js";
import { badge, meta, runLink, taskLink } from "../../parts/layout.js";
import { callView, isObject, reasonView, titleOf } from "./call.js";
import { changesIn, changesView, drafts, edited, fieldsFor, inWords } from "./changes.js";
import { isEnter, leaveCard, pressKeyIn } from "./keys.js";
import { outcomeView } from "./outcome.js";
import { answer } from "./requests.js";

/** @typedef {import("./requests.js").ApprovalRequest} ApprovalRequest */

const SOON_MS = 10 * 60_000;
const LONGEST_GIST = 200;

/** @param {ApprovalRequest} request */
function gistOf({ tool, rendered, arguments: given }) {
  const telling = [given?.command, given?.path].find((text) => typeof text === "string");
  return (telling ?? (rendered.startsWith(`${tool} `) ? rendered.slice(tool.length + 1) : rendered)).slice(0, LONGEST_GIST);
}

/** @param {ApprovalRequest} request */
function deadline({ state, parked, expires_at }) {
  if (state !== "pending") return badge(state === "granted" ? "approved" : state);
  const left = Date.parse(expires_at) - now();
  return h("span.deadline", { class: left < SOON_MS && "held" }, parked && "parked · ", `${duration(left)} left`);
}

/** @param {ApprovalRequest} request */
function origin({ agent, role, run, task, workspace, requested_at, token }) {
  const link = h("a", { href: href(["requests", token]) }, age(requested_at));
  return meta([agent, role !== "default" && ` as ${role}`], task && taskLink(task), run && ["run ", runLink(run)], `in ${workspace}`, ["asked ", link]);
}

/** @param {ApprovalRequest} request */
function grounds(request) {
  const needs = request.requirements.map(({ approvers, quorum }) => ` Needs ${quorum} of ${approvers.join(", ") || "any people"}.`);
  const given = needs.length > 0 && request.approved_by.map((name) => ` ${name} has approved.`);
  return h("p.grounds", reasonView(request), h("strong", needs, given));
}

export const card = component((self) => {
  /** @type {boolean | undefined} whether the person has opened or folded it */
  let chosen;
  let [hasOpened, reason] = [false, ""];
  /** @type {import("./changes.js").Field[] | undefined} */
  let fields;

  /**
   * Every way of answering comes through here, so each sends the edits that are on the screen.
   * @param {ApprovalRequest} request
   * @param {"grant" | "deny"} verdict
   * @param {{for: string, offer: string}} [lasting]
   */
  async function send(request, verdict, lasting) {
    const changes = verdict === "grant" ? changesIn(fields ?? []) : {};
    const hadFocus = self.element()?.contains(document.activeElement);
    await answer(request.token, { action: verdict, reason, changes, ...lasting });
    announce(`${verdict === "grant" ? "Approved" : "Denied"}: ${titleOf(request)}`, "unseen");
    if (hadFocus) leaveCard(self.element());
  }

  /**
   * @param {ApprovalRequest} request
   * @param {"run" | "project"} lasts
   */
  function lastingAnswer(request, lasts) {
    const { offer } = request;
    if (!offer?.[lasts]) return undefined;
    const common = { label: `For this ${lasts}…`, tone: /** @type {const} */ ("quiet"), shortcut: lasts === "run" ? "t" : "p" };
    if (edited(fields ?? []).length > 0) return action({ ...common, run: () => Promise.reject(new Error("A changed call can be approved only once.")) });
    const text = [h("p", `${offer[lasts]}, this allows:`), h("ul", offer.allows.map((words) => h("li", words))), codeBlock(offer.rules.trimEnd())];
    const confirm = { title: `Allow this for the ${lasts}?`, text, label: "Save the rule and approve", isWide: true };
    return action({ ...common, confirm, run: () => send(request, "grant", { for: lasts, offer: offer.id }) });
  }

  /** @param {ApprovalRequest} request */
  function lastingAnswers(request) {
    if (!request.offer) return request.only_once && h("p.small.faint", `Only once, because ${request.only_once}.`);
    return h("div.actions.lasting", h("span.wide-only", "Or stop asking:"), lastingAnswer(request, "run"), lastingAnswer(request, "project"));
  }

  /** @param {ApprovalRequest} request */
  function offerChanges(request) {
    fields ??= fieldsFor(request.arguments);
    drafts.set(request.token, fields);
    // The fields are there only once the card has been drawn again.
    redraw();
    queueMicrotask(() => /** @type {HTMLElement | null | undefined} */ (self.element()?.querySelector(".changes :is(input, textarea)"))?.focus());
  }

  /** @param {ApprovalRequest} request */
  function answers(request) {
    const isEnded = request.state !== "pending";
    const mayChange = request.hook === "pre_tool_call" && isObject(request.arguments) && Object.keys(request.arguments).length > 0;
    const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => (reason = target.value);
    const onkeydown = (/** @type {KeyboardEvent} */ event) => isEnter(event) && pressKeyIn(self.element(), "n");
    // A field that may have the cursor stays when the request ends, or the next letters would act as shortcuts.
    const hasCursor = Boolean(self.element()?.querySelector("input.reason:focus"));
    return h("div.actions",
      !isEnded && [
        action({ label: "Approve", tone: "primary", shortcut: "y", run: () => send(request, "grant") }),
        action({ label: "Deny", tone: "danger", shortcut: "n", run: () => send(request, "deny") }),
        mayChange && h("button", { type: "button", "aria-keyshortcuts": "c", onclick: () => offerChanges(request) }, "Change…"),
      ],
      (!isEnded || hasCursor) && h("input.reason", { "aria-label": "Reason", "aria-keyshortcuts": "r", placeholder: "Reason (Enter denies)", value: reason, readonly: isEnded, oninput, onkeydown }));
  }

  /** @param {ApprovalRequest} request */
  function body(request) {
    const isEnded = request.state !== "pending";
    const onEnter = (/** @type {KeyboardEvent} */ event) => isEnter(event) && edited(fields ?? []).length > 0 && pressKeyIn(self.element(), "y");
    // Edits that were never sent give way to the values that it ended with.
    if (isEnded && fields) fields = fieldsFor({ ...request.arguments, ...request.changes });
    return [
      origin(request),
      callView(request),
      request.context && h("p.small", h("span.faint", "Context from the app: "), h("code", inWords(request.context))),
      grounds(request),
      fields && changesView(fields, { isEnded, onEnter }),
      session.mayAct && answers(request),
      session.mayAct && !isEnded && lastingAnswers(request),
    ];
  }

  return (/** @type {{request: ApprovalRequest, opens: boolean, gist?: string}} */ { request, opens, gist }) => {
    const isOpen = chosen ?? (hasOpened ||= opens);
    const { token, state, agent, task, run, requested_at } = request;
    if (state === "pending") fields = drafts.get(token);
    else drafts.delete(token);
    const isEdited = state === "changed" || edited(fields ?? []).length > 0;
    const toggle = h("button.fold", { type: "button", "aria-expanded": isOpen, onclick: () => (chosen = !isOpen) },
      h("span.tool", titleOf(request)), h("code.gist", !isOpen && (gist ?? gistOf(request))), deadline(request), icon("down"));
    return h("article.need", { id: token, tabindex: -1, "aria-label": `${titleOf(request)}, from ${agent}`, class: [state !== "pending" && "ended", isEdited && "edited"].filter(Boolean).join(" ") },
      h("h3", toggle),
      isOpen ? body(request) : gist === undefined && meta(agent, task, run, age(requested_at)),
      state !== "pending" && outcomeView(request));
  };
});
