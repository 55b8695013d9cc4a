// The cards of signals and of tasks that wait for a person, each with its remedy.

import { href } from "../../core/address.js";
import { order } from "../../core/http.js";
import { session } from "../../core/session.js";
import { component, h } from "../../core/view.js";
import { action } from "../../parts/action.js";
import { budgetField, sizeOf, typedBudget, usedOf, usedText } from "../../parts/budget.js";
import { codeBlock } from "../../parts/code.js";
import { age, budgetText, cost, microUsd, words } from "../../parts/format.js";
import { badge, meta, taskLink } from "../../parts/layout.js";
import { isEnter, pressKeyIn } from "./keys.js";

/**
 * @typedef {import("./items.js").Signal} Signal
 * @typedef {import("./items.js").Task} Task
 */

/** Longer evidence is folded. */
const MOST_EVIDENCE = 300;

const settled = () => h("p.outcome.plain", "This no longer needs you.");

/**
 * @param {string} title
 * @param {(budget: string | undefined) => Promise<unknown>} save
 * @param {string} [used] what has been spent so far
 */
function raiseBudget(title, save, used) {
  const fields = [{ ...budgetField("New budget", used ? `In all, so more than ${used}.` : "In all, not on top."), isRequired: true }];
  return action({ label: "Raise the budget…", tone: "primary", confirm: { title, fields }, run: ({ budget }) => save(typedBudget(budget)), done: "The budget is raised." });
}

/** @param {Signal} signal */
export function answersTo({ id, kind, actions, task, family, role, worker }) {
  const run = (/** @type {string} */ name) => () => order("answer", { signal: id, action: name });
  const suspension = { title: `Suspend ${family}?`, text: `All work of the family ${family} stops, and it claims nothing until you restore it on the Fleet screen.`, label: `Suspend ${family}` };
  const takingAll = { title: `Take back all tasks of ${family}?`, text: `Every task that ${family} holds as ${role} goes back to the board, and it cannot claim those again.` };
  /** @type {Record<string, import("../../parts/action.js").Action>} */
  const known = {
    retry: { label: "Try again", tone: "primary", run: run("retry"), done: "The tasks are tried again." },
    take_back: worker
      ? { label: "Take the task back", tone: "primary", run: run("take_back"), done: `${task} is taken back from ${worker}.` }
      : { label: "Take its tasks back…", confirm: takingAll, run: run("take_back"), done: `The tasks of ${family} are taken back.` },
    suspend: { label: `Suspend ${family}…`, tone: "danger", confirm: suspension, run: run("suspend"), done: `${family} is suspended.` },
  };
  return [
    kind === "budget_spent" && task && raiseBudget(`Raise the budget of ${task}`, (budget) => order("unblock", { task, budget })),
    kind === "budget_spent" && !task && raiseBudget(`Raise the daily budget${family ? ` of ${family}` : ""}`, (budget) => order("set_budget", { family, budget })),
    actions.filter((name) => name !== "dismiss").map((name) => action(known[name] ?? { label: words(name), run: run(name) })),
    ["no_worker", "no_family"].includes(kind) && h("a.button", { href: href(["fleet"]) }, "See the fleet"),
    action({ label: "Dismiss", tone: "quiet", run: run("dismiss"), done: "The signal is dismissed." }),
  ];
}

/**
 * @param {Signal} signal
 * @param {Task[]} heldUp the tasks that its cause blocks
 * @param {boolean} isGone
 */
export function signalCard(signal, heldUp, isGone) {
  const { id, kind, summary, evidence, task, family, role, raised_at } = signal;
  const lines = evidence.join("\n");
  return h("article.need", { id, tabindex: -1, "aria-label": summary, class: isGone && "ended" },
    h("div.need-head", h("h3", summary), badge(kind, "held")),
    meta(task && taskLink(task), family && `${family}${role ? ` as ${role}` : ""}`, heldUp.length > 0 && ["holds up", heldUp.map(({ id }) => [" ", taskLink(id)])], age(raised_at)),
    lines.length > MOST_EVIDENCE ? h("details.small", h("summary.faint", "Evidence"), codeBlock(lines)) : lines && codeBlock(lines),
    isGone ? settled() : h("div.actions", answersTo(signal)));
}

export const taskCard = component((self) => {
  let note = "";

  /**
   * @param {Task} task
   * @param {boolean} isGone
   */
  function remedies({ id, title, status, blocker, spent, budget }, isGone) {
    const [isBlocked, isOverBudget] = [status === "blocked", blocker === "budget"];
    // A budget also blocks a task after an unmeasured attempt, and then unblocking is enough.
    const isSpent = isOverBudget && budget !== null && usedOf(spent, budget) >= sizeOf(budget);
    const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => (note = target.value);
    const onkeydown = (/** @type {KeyboardEvent} */ event) => isEnter(event) && pressKeyIn(self.element(), "Enter");
    const unblock = (/** @type {string | number | undefined} */ budget) => order("unblock", { task: id, note: note.trim() || undefined, budget });
    const cancelling = { title: `Cancel ${id}?`, text: `“${title}” is called off for good.`, fields: [{ name: "reason", label: "Reason" }], label: `Cancel ${id}` };
    return h("div.actions",
      isBlocked && !isOverBudget && session.mayAct && (!isGone || Boolean(self.element()?.querySelector("input:focus"))) &&
        h("input.reason", { "aria-label": `Your answer to ${id}`, "aria-keyshortcuts": "r", placeholder: "Your answer, for the next attempt", value: note, readonly: isGone, oninput, onkeydown }),
      !isGone && [
        !isBlocked && h("a.button", { href: href(["tasks", id]) }, "Open the task"),
        isOverBudget && raiseBudget(`Raise the budget of ${id}`, unblock, isSpent ? usedText(spent, budget) : undefined),
        isBlocked && !isSpent && action({ label: "Unblock", tone: isOverBudget ? undefined : "primary", shortcut: "Enter", run: () => unblock(undefined), done: `${id} is unblocked.` }),
        action({ label: "Cancel…", tone: "danger", confirm: cancelling, run: ({ reason }) => order("cancel", { task: id, reason: reason || undefined }), done: `${id} is cancelled.` }),
      ]);
  }

  return (/** @type {{task: Task, isGone: boolean}} */ { task, isGone }) => {
    const { id, title, status, stage, reason, spent, budget, changed_at } = task;
    const spending = (microUsd(spent) > 0 || budget) && `${cost(spent)} spent${budget ? `, with a budget of ${budgetText(budget)}` : ""}`;
    return h("article.need", { id, tabindex: -1, "aria-label": `${id}: ${title}`, class: isGone && "ended" },
      h("div.need-head", h("h3", title), status === "blocked" ? badge(status) : badge("your turn", "busy")),
      meta(taskLink(id), `at ${stage}`, spending, age(changed_at)),
      status === "blocked" && reason && h("p.question", reason),
      remedies(task, isGone),
      isGone && settled());
  };
});
