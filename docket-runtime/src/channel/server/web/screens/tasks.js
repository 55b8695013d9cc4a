// The list of tasks, with its search and filters. One task is at `#/tasks/task-7`.

import { href } from "../core/address.js";
import { read } from "../core/data.js";
import { withQuery } from "../core/http.js";
import { component, h } from "../core/view.js";
import { usedText } from "../parts/budget.js";
import { filterBar, paging } from "../parts/filters.js";
import { age, budgetText, count, number, words } from "../parts/format.js";
import { badge, empty, loaded, meta, page } from "../parts/layout.js";
import { liveTable } from "../parts/list.js";
import { addTask } from "./tasks/add.js";
import { repositoryName, taskPage } from "./tasks/page.js";

/**
 * @typedef {{id: string, title: string, stage: string, status: string, repository: string | null, needs_person: boolean, reason: string | null,
 *   holder: string | null, spent: import("../parts/format.js").Spent, budget: string | number | null, changed_at: string}} TaskSummary
 */

/** @type {[string, string][]} */
const STATUSES = [["person", "Needs a person"], ...["open", "waiting", "ready", "held", "parked", "blocked", "done", "cancelled"].map((name) => /** @type {[string, string]} */ ([name, words(name)]))];

/** @type {import("../parts/list.js").Column<TaskSummary>[]} */
const COLUMNS = [
  { name: "Task", class: "main", cell: (task) => [
    h("a.title", { href: href(["tasks", task.id]) }, task.title),
    h("div.one-line", meta(h("span.id", task.id), task.repository && repositoryName(task.repository), task.holder, ["blocked", "parked"].includes(task.status) && task.reason)),
  ] },
  { name: "Status", cell: ({ status, needs_person }) => (status === "ready" && needs_person ? badge("needs a person", "held") : badge(status)) },
  { name: "Stage", cell: ({ stage, status }) => stage !== status && stage },
  { name: "Cost", class: "number", cell: ({ spent, budget }) =>
    (budget || Object.values(spent).some((value) => value > 0)) && [usedText(spent, budget), budget && h("span.faint", ` of ${budgetText(budget)}`)] },
  { name: "Changed", class: "number faint", cell: (task) => age(task.changed_at) },
];

/** @param {Record<string, string | undefined>} query */
function taskList({ q, status, stage, repository, before }) {
  const forPeople = status === "person";
  const found = read(withQuery("tasks/search", { q, stage, repository, before, status: !forPeople && status, needs_person: forPeople }), { slot: "tasks" });
  /** @type {{workflows: string[], usual: string, checkouts: string[], stages: string[], repositories: string[]} | undefined} */
  const board = read("tasks/options").data;
  /** @type {import("../parts/filters.js").Filter[]} */
  const filters = [
    { name: "q", label: "Search tasks", type: "search" },
    { name: "status", label: "Status", options: STATUSES },
    { name: "stage", label: "Stage", options: board?.stages ?? [] },
    { name: "repository", label: "Repository", options: board?.repositories.map((name) => [name, repositoryName(name, board.repositories)]) ?? [] },
  ];
  const nothing = (/** @type {unknown} */ next) =>
    q || status || stage || repository || before
      ? empty("No task matches", next ? "That is among the 5,000 searched so far. “Older” searches on." : "Try fewer words, or clear the filters.")
      : empty("No tasks yet", "Add one, and start a worker with ", h("code", "docket work"), ".");
  const summary = (/** @type {number} */ shown, /** @type {number} */ total, /** @type {unknown} */ next) =>
    shown === 0 ? "" : q ? `${count(shown, "match", "matches")}${next ? ", and older tasks are still to be searched" : ""}` : shown < total ? `${number(shown)} of ${count(total, "task")}` : count(total, "task");
  return page({ title: "Tasks", lead: "The board, newest first.", actions: addTask(board, repository) },
    filterBar({ filters }),
    loaded(found, ({ tasks, total, next }) => [
      liveTable({ key: found.path, label: "Tasks", items: tasks, keyOf: (task) => task.id, columns: COLUMNS, empty: nothing(next) }),
      paging({ next, summary: summary(tasks.length, total, next) }),
    ]));
}

export const tasksScreen = component(() => (/** @type {import("../core/address.js").Place} */ { path, query }) => (path.length > 1 ? taskPage(path[1]) : taskList(query)));
