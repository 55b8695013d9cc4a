// One run: what it changed, what it reached, and each of its calls.

import { href } from "../../core/address.js";
import { read } from "../../core/data.js";
import { withQuery } from "../../core/http.js";
import { h } from "../../core/view.js";
import { age, count, duration, moment, number } from "../../parts/format.js";
import { badge, facts, figures, loaded, meta, notice, page, section, taskLink } from "../../parts/layout.js";
import { changedFiles } from "./files.js";
import { CALLS_ON_A_PAGE, timeline } from "./timeline.js";
import { undoButton, undoPage } from "./undo.js";

/**
 * @typedef {{id: number, run: string, workspace: string, owner: string | null, task: string | null, agent: string, first_at: string,
 *   last_at: string, calls: number, refused: number, failed: number, files_changed: number, request: string | null, last_call: string}} RunSummary
 * @typedef {RunSummary & {agents: string[], changed: import("./files.js").ChangedFile[], unlisted_changes: number, rebuilt: string[],
 *   hosts: string[], commits: {ref: string, after: string | null, subject: string | null}[], approved: number, unknown: number,
 *   without_snapshot: number, undone: "no" | "partly" | "yes", undos: {call: string, at: string, by: string, taken_back: boolean}[],
 *   timeline: import("./timeline.js").Item[], timeline_length: number}} Run
 */

/**
 * @param {number | string} id
 * @param {Record<string, unknown>} [query]
 */
export const runAddress = (id, query) => href(["runs", String(id)], query);

/**
 * A call that belongs to no run is a run of its own, named by its id.
 * @param {RunSummary} run
 */
export const runTitle = ({ run, agent }) => (/^call-[0-9a-f]{16,}$/.test(run) ? `One call by ${agent}` : run);

/** @param {Run} run */
function doubts({ undone, undos, unknown, without_snapshot }) {
  const undo = undos.filter(({ taken_back }) => !taken_back).at(-1);
  return [
    undo && undone !== "no" && notice("plain", `${undo.by} undid ${undone === "yes" ? "this run" : "part of this run"} `, age(undo.at), ". To take that back: ", h("code", `docket undo ${undo.call}`)),
    without_snapshot > 0 && notice("held", `${count(without_snapshot, "call")} ran without a snapshot, so what changed then is not known.`),
    unknown > 0 && notice("plain", `${count(unknown, "call has", "calls have")} no outcome in the log, so any changes from that are not listed.`),
  ];
}

/** @param {Run} run */
function details(run) {
  const commit = (/** @type {Run["commits"][0]} */ { ref, after, subject }) =>
    h("li", h("code", ref.replace(/^refs\/(heads\/)?/, "")), after ? [" → ", h("code", after.slice(0, 8))] : " was deleted", subject && h("p.faint", subject));
  return h("div.side",
    section({ title: "Hosts reached" }, h("div.card", run.hosts.length > 0 ? h("ul.bare.mono", run.hosts.map((host) => h("li", host))) : h("p.faint.small", "None was recorded."))),
    run.commits.length > 0 && section({ title: "In git" }, h("div.card", h("ul.bare.small", run.commits.map(commit)))),
    section({ title: "Details" }, h("div.card", facts([
      ["Name", h("code", run.run)],
      ["Agent", run.agents.join(", ")],
      ["Token", run.owner],
      ["Workspace", run.workspace && h("code", run.workspace)],
      ["Began", moment(run.first_at)],
      ["Lasted", duration(Date.parse(run.last_at) - Date.parse(run.first_at))],
      ["Rebuilt", run.rebuilt.join(", ")],
      ["Log", h("a", { href: href(["log"], { run_id: run.id }) }, "All its entries")],
    ]))));
}

/**
 * @param {string} id
 * @param {Record<string, string | undefined>} query
 */
export function runPage(id, { from, notable, undo }) {
  const reading = read(withQuery(`runs/${encodeURIComponent(id)}`, { from, notable, limit: CALLS_ON_A_PAGE }), { slot: "run" });
  /** @type {Run | undefined} */
  const known = reading.data;
  if (known && undo) return undoPage(known);
  const lead = known && h("div.row",
    known.undone !== "no" && badge(known.undone === "yes" ? "undone" : "partly undone"),
    meta(known.agent, known.task && taskLink(known.task), ["latest call ", age(known.last_at)]));
  return page({ title: known ? runTitle(known) : "Run", lead, back: { label: "Runs", href: href(["runs"]) }, actions: known && undoButton(known) },
    loaded(reading, (/** @type {Run} */ run) => [
      figures([
        { label: "Calls", value: number(run.calls) },
        { label: "Refused", value: number(run.refused) },
        { label: "Failed", value: number(run.failed) },
        { label: "Files changed", value: number(run.changed.length + run.unlisted_changes) },
      ]),
      h("div.columns", h("div.page", doubts(run), changedFiles({ run }), timeline(run, reading.path)), details(run)),
    ]));
}
