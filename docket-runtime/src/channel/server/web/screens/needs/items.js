// What needs a person, in one list and with each thing once.

import { place } from "../../core/address.js";
import { read } from "../../core/data.js";
import { withQuery } from "../../core/http.js";
import { requests } from "./requests.js";

/**
 * @typedef {import("../../parts/format.js").Spent} Spent
 * @typedef {{id: string, kind: string, family: string | null, role: string | null, worker: string | null, task: string | null,
 *   subject: string, actions: string[], summary: string, evidence: string[], raised_at: string}} Signal
 * @typedef {{id: string, title: string, stage: string, status: string, reason: string | null, blocker: string | {signal: string} | null,
 *   spent: Spent, budget: string | number | null, changed_at: string}} Task
 * @typedef {object} Overview
 * @property {string} since
 * @property {Signal[]} signals
 * @property {{tasks: Task[], total: number}} needs_a_person
 * @property {{calls_allowed: number, calls_refused: number, requests: number, tasks_done: number, attempts_failed: number, latest_done: Task[]}} activity
 * @property {Spent} spent
 * @property {{paused_by: string | null, daily_budget: string | number | null}} controls
 * @property {{stage: string, status: string, tasks: number}[]} counts
 */

/** @type {[string, string][]} */
export const PERIODS = [["12h", "12 hours"], ["24h", "24 hours"], ["168h", "7 days"]];

export const period = () => PERIODS.find(([value]) => place.path.length === 0 && value === place.query.period) ?? PERIODS[0];

/** @returns {import("../../core/data.js").Reading<Overview>} */
export const readOverview = () => read(withQuery("overview", { period: period()[0] }), { slot: "overview" });

/** @param {Overview | undefined} overview */
export function boardNeeds(overview) {
  const { tasks: listed = [], total = 0 } = overview?.needs_a_person ?? {};
  const causeOf = (/** @type {Task} */ { blocker }) => (typeof blocker === "object" ? blocker?.signal : undefined);
  // A blocked task's own card says all that its signal does, and a parked task's request speaks for it.
  const isOnATask = (/** @type {Signal} */ { kind, task }) => kind === "blocked" || (kind === "budget_spent" && listed.some(({ id, blocker }) => id === task && blocker === "budget"));
  const signals = (overview?.signals ?? []).filter((signal) => !isOnATask(signal));
  return {
    tasks: listed.filter((task) => task.status !== "parked" && !signals.some(({ subject }) => subject === causeOf(task))).reverse(),
    signals: signals.map((signal) => ({ signal, heldUp: listed.filter((task) => causeOf(task) === signal.subject) })),
    unlisted: total - listed.length,
  };
}

/** Call it while drawing. */
export function countNeeds() {
  const { tasks, signals, unlisted } = boardNeeds(readOverview().data);
  return requests.pending().length + tasks.length + signals.length + unlisted;
}
