// One task: where it is, what it waits for, what it has cost, and all that was done for it.

import { href } from "../../core/address.js";
import { read } from "../../core/data.js";
import { component, h } from "../../core/view.js";
import { budgetMeter } from "../../parts/budget.js";
import { age, cost, count, duration, number } from "../../parts/format.js";
import { badge, facts, loaded, meta, page, section, taskLink } from "../../parts/layout.js";
import { liveList, liveTable } from "../../parts/list.js";
import { entryRow } from "../log/entry.js";
import { runAddress } from "../runs/page.js";
import { orders } from "./orders.js";
import { relatedTask, waits } from "./waits.js";

/**
 * @typedef {import("../../parts/format.js").Spent} Spent
 * @typedef {{number: number, attempt: number, began_with: number, stage: string, worker: string, family: string | null, gated_by: string | null,
 *   started_at: string, until: string, execution: string, note: string | null, outcome: string | null, failed: boolean, spent?: Spent}} Attempt
 * @typedef {{id: string, title: string, stage: string, status: string}} Related
 * @typedef {{stages: string[], advances_to: string[], rejects_to: string | null, shared_budget: string | number | null, dependencies: Related[],
 *   child_tasks: Related[], unmet_needs: string[], unclaimed_because: string | null, signals: import("./waits.js").Signal[],
 *   requests: {token: string, rendered: string, expires_at: string}[], run_ids: Record<string, number>, is_timeline_cut: boolean}} Context
 * @typedef {Related & {body: string, role: string | null, priority: number, workflow: string, repository?: string, parent?: string,
 *   ancestors?: string[], children?: string[], spent?: Spent, spent_in_all: Spent, terms: {needs?: string[], people?: boolean}, commit?: string,
 *   branch?: string, pull_request?: string, rejection?: string, reason?: string, blocker?: unknown, answers?: {by: string, note: string}[],
 *   runs: Attempt[], context: Context, timeline: (import("../log/entry.js").Entry & {subject: string, remarks: string})[]}} Task
 */

const ENTRIES_AT_FIRST = 25;

/**
 * The last part of a repository's path or address, unless another has the same.
 * @param {string} repository
 * @param {string[]} [all]
 */
export function repositoryName(repository, all = []) {
  const short = (/** @type {string} */ name) => name.replace(/^.*\//, "").replace(/\.git$/, "");
  return all.some((other) => other !== repository && short(other) === short(repository)) ? repository : short(repository);
}

/** @param {Task} task */
const stages = ({ stage, context }) =>
  h("ol.stages", { "aria-label": "Stages" }, context.stages.map((name) => h("li", { "aria-current": name === stage ? "step" : undefined }, name)));

/** @param {Task} task */
function attempts({ runs, context }) {
  /** @type {import("../../parts/list.js").Column<Attempt>[]} */
  const columns = [
    { name: "Attempt", class: "main", cell: ({ stage, attempt, began_with, worker, family, gated_by, note }) => {
      const [name, run] = [`${stage}, attempt ${attempt}`, context.run_ids[began_with]];
      const link = run && h("a", { href: runAddress(run), "aria-label": `Its calls and files: ${name}` }, "Its calls and files");
      return [h("span.title", name), meta(worker, family !== worker && (family ?? "a person"), gated_by, link), note && h("p.small.clamped", note)];
    } },
    { name: "Outcome", cell: ({ outcome, execution, failed }) => (outcome ? badge(outcome, failed ? "bad" : undefined) : badge(execution, "busy")) },
    { name: "Took", class: "number", cell: ({ outcome, started_at, until }) => (outcome ? duration(Date.parse(until) - Date.parse(started_at)) : ["began ", age(started_at)]) },
    { name: "Cost", class: "number", cell: ({ spent }) => spent && cost(spent) },
  ];
  const aside = runs[0].number > 1 && `The latest ${runs.length}`;
  return section({ title: "Attempts", aside }, liveTable({ label: "Attempts", items: runs, keyOf: (run) => run.number, columns }));
}

const history = component(() => {
  let shown = ENTRIES_AT_FIRST;
  return (/** @type {{task: Task}} */ { task: { id, timeline, context } }) => {
    const told = timeline.filter(({ action, detail }) => action !== "task.spent" && !(action === "call.finished" && detail.status === "ok"));
    const items = told.slice(-shown).reverse();
    const row = (/** @type {Task["timeline"][0]} */ { subject, remarks, ...entry }) => {
      const began = /\.(\d+)$/.exec(entry.detail.run_name ?? "")?.[1] ?? "";
      return entryRow({ entry, remarks, subject: entry.action.startsWith("task.") ? "" : subject, run_id: context.run_ids[began] });
    };
    return section({ title: "History", aside: ["Times are in UTC. ", h("a", { href: href(["log"], { task: id }) }, "All its entries")] },
      liveList({ items, keyOf: (entry) => entry.seq, row }),
      (told.length > items.length || context.is_timeline_cut) && h("div.paging",
        h("span.faint", `The latest ${number(items.length)} of ${context.is_timeline_cut ? "more than " : ""}${count(told.length, "entry", "entries")}`),
        told.length > items.length && h("button", { type: "button", onclick: () => (shown += 100) }, "Show older")));
  };
});

/** @param {Task} task */
function spend({ id, spent, spent_in_all, ancestors, children, context: { shared_budget } }) {
  const isShared = Boolean(ancestors ?? children);
  return section({ title: "Cost" }, h("div.card.stack",
    spent
      ? h("div", h("p.figure", cost(spent)), meta(spent.tokens ? count(spent.tokens, "token") : "", spent.runs_without_cost ? `${count(spent.runs_without_cost, "attempt")} unmeasured` : ""))
      : h("p", "No spend has been reported."),
    Boolean(spent?.estimated_micro_usd) && h("p.faint.small", "Estimated from tokens, where the agent reported no cost."),
    shared_budget ? budgetMeter("Budget used", spent_in_all, shared_budget) : h("p.faint.small", "It has no budget."),
    isShared && h("p.faint.small", `${cost(spent_in_all)} in all, for `, taskLink(ancestors?.[0] ?? id), " and the tasks under it.")));
}

/** @param {Task} task */
function details({ workflow, role, priority, repository, branch, commit, pull_request, parent, terms }) {
  return section({ title: "Details" }, h("div.card", facts([
    ["Pull request", pull_request && (/^https?:\/\/\S+$/.test(pull_request) ? h("a", { href: pull_request, rel: "noreferrer noopener", target: "_blank" }, pull_request.replace(/^\w+:\/\//, "")) : pull_request)],
    ["Added by", parent && taskLink(parent)],
    ["Workflow", workflow],
    ["Role", role],
    ["Priority", priority],
    ["Needs", terms.needs?.join(", ")],
    ["Repository", repository && h("a", { href: href(["tasks"], { repository }), title: repository }, repositoryName(repository))],
    ["Branch", branch && h("code", branch)],
    ["Commit", commit && h("code", { title: commit }, commit.slice(0, 10))],
  ])));
}

/** @param {Task} task */
function story(task) {
  const { body, rejection, answers = [], children = [], runs, context } = task;
  return h("div.page",
    waits(task),
    body && section({ title: "Description" }, h("p.card.written", body)),
    rejection && section({ title: "Why it was sent back" }, h("p.card.written", rejection)),
    answers.length > 0 && section({ title: "What people told it" }, h("ul.rows", answers.map(({ by, note }) => h("li", meta(by), h("p.written", note))))),
    runs.length > 0 && attempts(task),
    children.length > 0 && section({ title: "Tasks that it added", aside: children.length > context.child_tasks.length && `The first ${context.child_tasks.length} of ${number(children.length)}` },
      liveList({ items: context.child_tasks, keyOf: (child) => child.id, row: (child) => h("li", relatedTask(child)) })));
}

/** @param {string} id */
export function taskPage(id) {
  const reading = read(`tasks/${encodeURIComponent(id)}`);
  /** @type {Task | undefined} */
  const known = reading.data;
  const lead = known && h("div.row", badge(known.status), h("span.id", known.id), known.spent && h("span.narrow-only", cost(known.spent)), stages(known));
  return page({ title: known?.title ?? id, lead, back: { label: "Tasks", href: href(["tasks"]) }, actions: known && orders(known) },
    loaded(reading, (/** @type {Task} */ task) => h("div.columns.task", story(task), h("div.side", spend(task), details(task)), history({ task }))));
}
