// Adds a task.

import { go, href } from "../../core/address.js";
import { order } from "../../core/http.js";
import { action } from "../../parts/action.js";
import { budgetField, typedBudget } from "../../parts/budget.js";
import { typedList, typedPriority } from "./orders.js";
import { repositoryName } from "./page.js";

const randomKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** The latest try that was not seen to succeed. Sending it again with its key adds one task, even if it did. */
let unconfirmed = { values: "", key: "" };

/** @param {Record<string, string>} values */
async function add(values) {
  const { title, body, workflow, repository, budget, after, needs, priority } = values;
  if (unconfirmed.values !== JSON.stringify(values)) unconfirmed = { values: JSON.stringify(values), key: randomKey() };
  const { task } = await order("add", {
    ...{ title, body, key: unconfirmed.key, workflow: workflow || undefined, repository: repository || undefined },
    ...{ budget: typedBudget(budget), after: typedList(after), needs: typedList(needs), priority: typedPriority(priority) },
  });
  unconfirmed = { values: "", key: "" };
  go(href(["tasks", task.id]));
}

/**
 * @param {{workflows: string[], usual: string, checkouts: string[]} | undefined} board
 * @param {string | undefined} repository the one that the list is filtered by
 */
export function addTask(board, repository) {
  const { workflows = [], usual = "", checkouts: repositories = [] } = board ?? {};
  /** @type {[string, string][]} */
  const places = [["", "Any worker's"], ...repositories.map((name) => /** @type {[string, string]} */ ([name, repositoryName(name, repositories)]))];
  /** @type {(import("../../parts/dialog.js").Field | false)[]} */
  const fields = [
    { name: "title", label: "Title", isRequired: true },
    { name: "body", label: "Description", lines: 4 },
    repositories.length > 0 && { name: "repository", label: "Repository", options: places, value: repositories.find((name) => name === repository || repositories.length === 1) },
    workflows.length > 0 && { name: "workflow", label: "Workflow", options: workflows.map((name) => [name, name]), value: usual },
    budgetField("Budget"),
    { name: "priority", label: "Priority", hint: "Higher comes first. The usual is 0." },
    { name: "after", label: "After", hint: "Tasks that must be done first, as task-3, task-4." },
    { name: "needs", label: "Needs", hint: "Capabilities of a family." },
  ];
  return action({ label: "Add a task…", tone: "primary", done: "The task is added.", run: add, confirm: { title: "Add a task", label: "Add the task", isWide: true, fields: fields.filter((field) => field !== false) } });
}
