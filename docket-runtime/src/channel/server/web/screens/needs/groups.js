// Requests that are alike, and answering them together once their differences are on the screen.

import { messageOf } from "../../core/http.js";
import { component, h } from "../../core/view.js";
import { action } from "../../parts/action.js";
import { count } from "../../parts/format.js";
import { meta } from "../../parts/layout.js";
import { aspectsOf, aspectsView, reasonView, titleOf } from "./call.js";
import { drafts, edited, inWords } from "./changes.js";
import { answer, requests } from "./requests.js";

/**
 * @typedef {import("./requests.js").ApprovalRequest} ApprovalRequest
 * @typedef {import("./call.js").Aspect} Aspect
 */

/** Nobody reads more than this in one go. */
const MOST_TOGETHER = 50;
const LONGEST_GIST = 200;

/**
 * Requests are alike if the same rules hold the same tool for the same role; in a shell line, the same commands too.
 * @param {ApprovalRequest} request
 */
export function likenessOf({ hook, tool, role, rules, reason, parts }) {
  const commands = parts.filter(({ covered }) => !covered).map(({ command }) => /^\S*( [a-z][a-z-]*(?= |$))?/.exec(command)?.[0]);
  return JSON.stringify([hook, tool, role, rules, rules.length > 0 && reason, commands]);
}

/** @type {WeakMap<ApprovalRequest, Aspect[]>} */
const known = new WeakMap();

/**
 * All that its own card would show.
 * @param {ApprovalRequest} request
 */
function everythingOf(request) {
  const { agent, task, run, workspace, context, replaces, access } = request;
  const others = Object.entries({ It: replaces, "It gets": access, Agent: agent, Task: task, Run: run, Folder: workspace, Context: context && inWords(context) });
  const aspect = (/** @type {typeof others[0]} */ [name, text]) => /** @type {Aspect[]} */ (text ? [{ id: name, name, text, form: "value" }] : []);
  if (!known.has(request)) known.set(request, [...aspectsOf(request), ...others.flatMap(aspect)]);
  return /** @type {Aspect[]} */ (known.get(request));
}

/** @param {ApprovalRequest[]} members */
export function compare(members) {
  const isIn = (/** @type {Aspect} */ { id, text, form }, /** @type {ApprovalRequest} */ member) =>
    everythingOf(member).some((other) => other.id === id && other.text === text && other.form === form);
  const shared = everythingOf(members[0]).filter((aspect) => members.every((member) => isIn(aspect, member)));
  const own = (/** @type {ApprovalRequest} */ member) => everythingOf(member).filter(({ id }) => !shared.some((aspect) => aspect.id === id));
  /** @param {ApprovalRequest} member */
  function gist(member) {
    const short = own(member).filter(({ form }) => form !== "diff").map(({ name, text }) => (["command", "Context"].includes(name) ? "" : `${name}=`) + text.slice(0, LONGEST_GIST));
    return short.join(" ").slice(0, LONGEST_GIST) || member.rendered.slice(0, LONGEST_GIST);
  }
  return { shared, own, gist };
}

const differences = component(() => (/** @type {{members: ApprovalRequest[], leftOut: Set<string>, changed: string[]}} */ { members, leftOut, changed }) => {
  const { shared, own } = compare(members);
  const row = (/** @type {ApprovalRequest} */ member, /** @type {number} */ place) => {
    const { token } = member;
    const state = requests.find(token)?.state;
    const onchange = (/** @type {{target: HTMLInputElement}} */ { target }) => (target.checked ? leftOut.delete(token) : leftOut.add(token));
    // Enter would send the form, perhaps before its end has been seen.
    const onkeydown = (/** @type {KeyboardEvent} */ event) => event.key === "Enter" && event.preventDefault();
    return h("li", { key: token },
      h("input", { type: "checkbox", checked: !leftOut.has(token), disabled: changed.includes(token), "aria-label": `Request ${place + 1}`, onchange, onkeydown }),
      h("div.stack", own(member).length > 0 ? aspectsView(own(member)) : h("p.faint", "No difference."), state !== "pending" && h("p.small.faint", `It is ${state ?? "ended"} now.`),
        changed.includes(token) && h("p.small.held", "You have edited this one, so approve it on its own card.")));
  };
  return h("div.stack.differences",
    h("p.grounds", reasonView(members[0])),
    shared.length > 0 && [h("h3", "The same in all"), aspectsView(shared)],
    h("h3", "What differs"),
    h("ul", members.map(row)));
});

/**
 * The dialog keeps the members that it opened with, so one that arrives later is never answered unseen.
 * @param {ApprovalRequest[]} all
 * @param {"grant" | "deny"} verdict
 */
function together(all, verdict) {
  const [members, verb] = [all.slice(0, MOST_TOGETHER), verdict === "grant" ? "Approve" : "Deny"];
  // This dialog shows the calls as they were sent, so it must not approve one that has been edited.
  const changed = members.map(({ token }) => token).filter((token) => verdict === "grant" && edited(drafts.get(token) ?? []).length > 0);
  const leftOut = new Set(changed);
  /** @param {Record<string, string>} values */
  async function run({ reason }) {
    const chosen = members.filter(({ token }) => !leftOut.has(token));
    if (chosen.length === 0) throw new Error("No request is ticked.");
    /** @type {string[]} */
    const faults = [];
    for (const { token } of chosen) await answer(token, { action: verdict, reason }).catch((error) => faults.push(messageOf(error)));
    if (faults.length > 0) throw new Error(`${chosen.length - faults.length} of ${chosen.length} were answered. ${faults[0]}`);
  }
  const title = `${verb} ${all.length > members.length ? `the first ${members.length} of ` : ""}${count(all.length, "request")} for ${titleOf(all[0])}?`;
  const fields = verdict === "deny" ? [{ name: "reason", label: "Reason", hint: "The agents are told this." }] : [];
  const confirm = { title, text: differences({ members, leftOut, changed }), fields, label: `${verb} the ticked ones`, isWide: true };
  return action({ label: `${verb} together…`, tone: verdict === "deny" ? "danger" : undefined, confirm, run });
}

/** @param {ApprovalRequest[]} members as they were last listed */
export function groupHead(members) {
  const waiting = members.filter(({ token }) => requests.find(token)?.state === "pending");
  const agents = [...new Set(members.map(({ agent }) => agent))];
  return h("div.group",
    h("div", h("h3", `${members.length} alike: ${titleOf(members[0])}`), meta(agents.length > 3 ? count(agents.length, "agent") : agents.join(", "), reasonView(members[0]))),
    h("div.actions", waiting.length > 0 && [together(waiting, "grant"), together(waiting, "deny")]));
}
