// What a person can do with a task. An order that the board would refuse as things stand is not offered.

import { order, send } from "../../core/http.js";
import { action } from "../../parts/action.js";
import { budgetField, typedBudget } from "../../parts/budget.js";

/** @typedef {import("./page.js").Task} Task */

const NOTE = { name: "note", label: "A note for its next attempt", lines: 3 };

/** @param {string} text */
export const typedList = (text) => text.split(",").map((item) => item.trim()).filter(Boolean);

/** @param {string} text */
export function typedPriority(text) {
  if (!/^(-?\d{1,9})?$/.test(text.trim())) throw new Error("Write the priority as a whole number.");
  return Number(text);
}

/**
 * At a stage for people. The server refuses if the task has left that stage, or has other work, since it was shown.
 * @param {Task} task
 */
function turn({ id, stage, commit, context: { advances_to, rejects_to } }) {
  const take = (/** @type {string} */ action) => (/** @type {Record<string, string>} */ { note, to }) => send("POST", `tasks/${id}/turn`, { body: { action, stage, commit, note, to } });
  /** @type {import("../../parts/dialog.js").Field[]} */
  const target = advances_to.length > 1 ? [{ name: "to", label: "To", options: advances_to.map((name) => [name, name]) }] : [];
  return [
    action({ label: "Advance…", tone: "primary", run: take("advance"), done: `${id} has advanced.`,
      confirm: { title: `Advance ${id}${target.length > 0 ? "" : ` to ${advances_to[0]}`}?`, fields: [...target, { name: "note", label: "A note, if any", lines: 3 }] } }),
    rejects_to && action({ label: "Reject…", run: take("reject"), done: `${id} is back at ${rejects_to}.`,
      confirm: { title: `Send ${id} back to ${rejects_to}?`, fields: [{ name: "note", label: "Reason", lines: 3, isRequired: true, hint: "It is all that the next attempt is told." }] } }),
  ];
}

/** @param {Task} task */
const raiseBudget = ({ id, ancestors, context }) =>
  action({ label: "Raise the budget…", tone: "primary", done: `${id} can go on.`,
    run: ({ budget }) => order("unblock", { task: id, budget: typedBudget(budget) }),
    confirm: { title: `Raise the budget of ${ancestors?.[0] ?? id}`, fields: [{ ...budgetField("New budget", "In all, not on top.", context.shared_budget), isRequired: true }] } });

/** @param {Task} task */
const unblock = ({ id, reason, blocker }) =>
  action({ label: "Unblock…", tone: blocker === "budget" ? undefined : "primary", done: `${id} can go on.`,
    run: ({ note }) => order("unblock", { task: id, note: note.trim() || undefined }),
    confirm: { title: `Unblock ${id}?`, text: reason, fields: [NOTE] } });

/**
 * Sends only what was changed, so that it undoes nobody else's edit.
 * @param {Task} task
 */
function edit({ id, title, body, priority, terms, context }) {
  const fields = [
    { name: "title", label: "Title", value: title, isRequired: true },
    { name: "body", label: "Description", value: body.replace(/\r\n?/g, "\n"), lines: 4 },
    { ...NOTE, lines: 2 },
    budgetField("Budget", "Empty for none.", context.shared_budget),
    { name: "priority", label: "Priority", value: String(priority), hint: "Higher comes first." },
    { name: "needs", label: "Needs", value: terms.needs?.join(", ") ?? "", hint: "Capabilities that a family needs for it." },
  ];
  function run(/** @type {Record<string, string>} */ values) {
    const isEdited = (/** @type {import("../../parts/dialog.js").Field} */ { name, value = "" }) => values[name] !== value;
    /** @type {Record<string, string | undefined>} */
    const { budget, priority, needs, ...texts } = Object.fromEntries(fields.filter(isEdited).map(({ name }) => [name, values[name]]));
    return order("edit", {
      ...{ ...texts, task: id, budget: typedBudget(budget ?? ""), no_budget: budget?.trim() === "" },
      ...{ priority: priority === undefined ? undefined : typedPriority(priority), needs: needs === undefined ? undefined : typedList(needs) },
    });
  }
  return action({ label: "Edit…", run, done: `${id} is changed.`, confirm: { title: `Edit ${id}`, label: "Save", isWide: true, fields } });
}

/**
 * Without a signal, the way to take a task from its worker is to block it.
 * @param {Task} task
 */
function block({ id, status, runs }) {
  const isHeld = status === "held";
  const text = `${isHeld ? `${runs.at(-1)?.worker} loses it at once. ` : ""}No worker takes it until you unblock it.`;
  return action({ label: isHeld ? "Take back…" : "Block…", done: `${id} is blocked.`, run: ({ reason }) => order("block", { task: id, reason }),
    confirm: { title: isHeld ? `Take ${id} back?` : `Block ${id}?`, text, fields: [{ name: "reason", label: "Reason", isRequired: true }] } });
}

/** @param {Task} task */
const cancel = ({ id, title }) =>
  action({ label: "Cancel…", tone: "danger", done: `${id} is cancelled.`, run: ({ reason }) => order("cancel", { task: id, reason }),
    confirm: { title: `Cancel ${id} for good?`, text: title, label: "Cancel the task", fields: [{ name: "reason", label: "Reason, if any" }] } });

/** @param {Task} task */
export function orders(task) {
  const { status, blocker, terms } = task;
  if (status === "done" || status === "cancelled") return undefined;
  return [
    status === "ready" && terms.people && turn(task),
    status === "blocked" && [blocker === "budget" && raiseBudget(task), unblock(task)],
    status !== "blocked" && block(task),
    edit(task),
    cancel(task),
  ];
}
