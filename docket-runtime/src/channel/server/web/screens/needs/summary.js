// What happened while the person was away, and what it cost.

import { href } from "../../core/address.js";
import { h } from "../../core/view.js";
import { choices } from "../../parts/filters.js";
import { budgetText, cost, count, number } from "../../parts/format.js";
import { badge, figures, section } from "../../parts/layout.js";
import { PERIODS, period } from "./items.js";

/** @typedef {import("./items.js").Overview} Overview */

const STATUSES = ["held", "ready", "waiting", "parked", "blocked"];
const MOST_DONE = 6;

/** @param {Overview} overview */
export function inASentence({ activity: { tasks_done, calls_allowed, calls_refused }, spent }) {
  const spending = cost(spent) === "unmeasured" ? "spend unmeasured" : `${cost(spent)} spent`;
  if (tasks_done + calls_allowed + calls_refused === 0 && spending === "$0.00 spent") return `Nothing has run in the last ${period()[1]}.`;
  return `Last ${period()[1]}: ${count(tasks_done, "task")} done, ${count(calls_refused, "call")} refused, ${spending}.`;
}

/** @param {Overview} overview */
export function summaryView({ activity, spent, since, counts, controls }) {
  const { tasks_done, attempts_failed, calls_allowed, calls_refused, requests, latest_done } = activity;
  const spendNote = spent.runs_without_cost ? `${count(spent.runs_without_cost, "attempt")} unmeasured` : count(spent.tokens ?? 0, "token");
  const open = STATUSES.map((status) => ({ status, tasks: counts.filter((row) => row.status === status).reduce((sum, row) => sum + row.tasks, 0) })).filter(({ tasks }) => tasks > 0);
  const done = (/** @type {typeof latest_done[0]} */ { id, title, spent }) => h("li", { key: id }, h("a", { href: href(["tasks", id]) }, title), h("span.faint.number", cost(spent)));
  return [
    section({ title: "What happened" },
      choices("Period", "period", PERIODS),
      figures([
        { label: "Tasks done", value: number(tasks_done), note: count(attempts_failed, "failed attempt"), href: href(["tasks"], { status: "done" }) },
        { label: "Spent", value: cost(spent), note: spendNote, href: href(["fleet"]) },
        { label: "Calls allowed", value: number(calls_allowed), note: `${number(requests)} asked a person`, href: href(["runs"]) },
        { label: "Calls refused", value: number(calls_refused), href: href(["log"], { action: "refusal", since: since.slice(0, "2000-01-01T00:00".length) }) },
      ]),
      controls.daily_budget && h("p.small.faint", `The daily budget is ${budgetText(controls.daily_budget)}.`)),
    open.length > 0 && section({ title: "On the board" },
      h("p.row", open.map(({ status, tasks }) => h("a.tally", { key: status, href: href(["tasks"], { status }) }, number(tasks), " ", badge(status))))),
    latest_done.length > 0 && section({ title: "Finished" }, h("ul.finished", latest_done.slice(0, MOST_DONE).map(done))),
  ];
}
