// The swarm: its stages, its spend, the workers that are alive, and each family's track record.

import { href } from "../core/address.js";
import { read } from "../core/data.js";
import { order } from "../core/http.js";
import { component, h } from "../core/view.js";
import { action } from "../parts/action.js";
import { spentBudgetNotices } from "../parts/budget.js";
import { age, cost, count, number } from "../parts/format.js";
import { badge, empty, loaded, meta, notice, page, section } from "../parts/layout.js";
import { liveTable } from "../parts/list.js";
import { families, trackRecords } from "./fleet/families.js";
import { spend } from "./fleet/spend.js";
import { repositoryName } from "./tasks/page.js";

/**
 * @typedef {{name: string, family: string, roles: string[], repository: string | null, jobs: number, tasks: string[], seen_at: string}} Worker
 * @typedef {{paused_by: string | null, daily_budget: string | number | null, family_budgets: Record<string, string | number>,
 *   resting: Record<string, {until: string, reason: string}>, broken: {repository: string | null, branch: string, commit: string}[]}} Controls
 * @typedef {{counts: {stage: string, status: string, tasks: number}[], held: import("./tasks/page.js").Task[], suspended: string[],
 *   records: import("./fleet/families.js").TrackRecord[], signals: import("./needs/items.js").Signal[], workers: Worker[], controls: Controls,
 *   spend: {hour: string, families: Record<string, import("../parts/format.js").Spent>}[]}} Fleet
 */

/** @param {Fleet} fleet */
function board({ counts }) {
  const stageView = (/** @type {string} */ stage) => {
    const here = counts.filter((count) => count.stage === stage);
    const line = (/** @type {Fleet["counts"][0]} */ { status, tasks }) =>
      status !== stage && h("a", { key: status, href: href(["tasks"], { stage, status }), class: status === "blocked" ? "bad" : status === "parked" ? "held" : "faint" }, `${number(tasks)} ${status}`);
    return h("li", { key: stage },
      h("a.stage", { href: href(["tasks"], { stage }) }, h("span.faint", stage), " ", h("span.figure", number(here.reduce((sum, { tasks }) => sum + tasks, 0)))),
      h("div.row", here.map(line)));
  };
  const stages = [...new Set(counts.map(({ stage }) => stage))];
  return section({ title: "Stages" },
    stages.length > 0 ? h("ol.pipeline", stages.map(stageView)) : empty("The board is empty", h("a", { href: href(["tasks"]) }, "Add a task"), ", and its stages appear here."));
}

/** @param {Fleet} fleet */
function workers({ workers, held }) {
  const work = (/** @type {Fleet["held"][0]} */ { id, title, runs }) =>
    runs.slice(-1).map(({ stage, execution, started_at, spent }) =>
      h("div", { key: id }, h("a", { href: href(["tasks", id]) }, h("span.id", id), ` ${title}`), meta(stage, execution, ["began ", age(started_at)], spent && cost(spent))));
  // A person who holds a task is no live worker, but belongs here.
  const others = held.filter(({ id }) => !workers.some(({ tasks }) => tasks.includes(id))).flatMap(({ id, runs }) =>
    runs.slice(-1).map(({ worker, family, started_at }) => ({ name: worker, family: family ?? "a person", roles: [], repository: null, jobs: 1, tasks: [id], seen_at: started_at })));
  /** @type {import("../parts/list.js").Column<Worker>[]} */
  const columns = [
    { name: "Worker", class: "lead-cell", cell: ({ name, family, roles, repository }) => [h("span.title", name), meta(family !== name && family, roles.join(", "), repository && repositoryName(repository))] },
    { name: "State", cell: ({ tasks, jobs }) => (tasks.length > 0 ? badge(jobs > 1 ? `${tasks.length} of ${jobs} busy` : "busy", "busy") : badge("idle")) },
    { name: "Working on", class: "wide-cell", cell: ({ tasks, seen_at }) =>
      tasks.length > 0 ? h("div.stack", held.filter(({ id }) => tasks.includes(id)).map(work)) : h("span.faint", "Asked for a task ", age(seen_at)) },
  ];
  const nobody = empty("No worker is alive", "Start one with ", h("code", "docket work"), ".");
  return section({ title: "Workers", aside: workers.length > 0 && `${number(workers.length)} alive` },
    liveTable({ label: "Workers", items: [...workers, ...others], keyOf: ({ name, repository, roles, tasks }) => `${name} ${repository} ${roles.length > 0 ? "" : tasks}`, columns, empty: nobody }));
}

/** @param {Fleet} fleet */
const alerts = ({ controls: { paused_by, broken }, signals }) => [
  spentBudgetNotices(signals),
  paused_by && notice("held", `${paused_by} has paused the fleet. Attempts that are running go on, and no new one starts.`),
  broken.map(({ repository, branch, commit }) =>
    notice("bad", h("code", branch), repository && ` of ${repositoryName(repository)}`, " fails its check at ", h("code", commit.slice(0, 8)), ". Its tasks go on once it has a new commit.")),
];

/** @param {Fleet} fleet */
const pauseOrResume = ({ controls }) =>
  controls.paused_by
    ? action({ label: "Resume", tone: "primary", done: "The fleet goes on.", run: () => order("resume", {}) })
    : action({ label: "Pause", done: "The fleet is paused.", run: () => order("pause", {}) });

export const fleetScreen = component(() => () => {
  // Workers come and go without an entry in the log.
  const reading = read("fleet", { everyMs: 5000 });
  /** @type {Fleet | undefined} */
  const known = reading.data;
  const lead = ["Who is working, what it costs, and how well it goes. ", known && known.signals.length > 0 && h("a", { href: href([]) }, `${count(known.signals.length, "signal is", "signals are")} open.`)];
  return page({ title: "Fleet", lead, actions: known && pauseOrResume(known) },
    loaded(reading, (/** @type {Fleet} */ fleet) => [alerts(fleet), board(fleet), spend(fleet), families(fleet), workers(fleet), trackRecords(fleet)]));
});
