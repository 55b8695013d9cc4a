// The list of runs. One run is at `#/runs/12`.

import { read } from "../core/data.js";
import { withQuery } from "../core/http.js";
import { component, h } from "../core/view.js";
import { filterBar, paging } from "../parts/filters.js";
import { age, count, number } from "../parts/format.js";
import { badge, empty, loaded, meta, page, taskLink } from "../parts/layout.js";
import { liveTable } from "../parts/list.js";
import { runAddress, runPage, runTitle } from "./runs/page.js";

/** @typedef {import("./runs/page.js").RunSummary} RunSummary */

/** @type {import("../parts/list.js").Column<RunSummary>[]} */
const COLUMNS = [
  { name: "Run", class: "main", cell: (run) => [
    h("div.row", h("a.title", { href: runAddress(run.id) }, runTitle(run)), run.refused > 0 && badge(`${number(run.refused)} refused`, "bad"), run.failed > 0 && badge(`${number(run.failed)} failed`, "held")),
    h("p.one-line.faint", { class: run.request ? "small" : "mono" }, run.request ?? run.last_call),
  ] },
  { name: "Agent", class: "inline", cell: (run) => [run.agent, meta(run.task ? taskLink(run.task) : h("span", { title: run.workspace }, run.workspace.split("/").at(-1)))] },
  { name: "Calls", class: "number labelled", cell: (run) => number(run.calls) },
  { name: "Files", class: "number labelled", cell: (run) => run.files_changed > 0 && number(run.files_changed) },
  { name: "Latest call", class: "number", cell: (run) => age(run.last_at) },
];

/** @param {Record<string, string | undefined>} query */
function runList({ q, changed, before }) {
  const found = read(withQuery("runs", { q, changed, before }), { slot: "runs" });
  const nothing = (/** @type {unknown} */ next) =>
    q || changed || before
      ? empty("No run matches", next ? "That is among the 5,000 searched so far. “Older” searches on." : "Try fewer words, or clear the filters.")
      : empty("No runs yet", "A run appears with an agent's first call. ", h("code", "docket hook install"), " puts your coding agent behind docket.");
  return page({ title: "Runs", lead: "What each agent did, call by call." },
    filterBar({ filters: [{ name: "q", label: "Search runs", type: "search" }, { name: "changed", label: "Show", any: "All runs", options: [["true", "Those that changed files"]] }] }),
    loaded(found, ({ runs, next }) => [
      liveTable({ key: found.path, label: "Runs", items: runs, keyOf: (run) => run.id, columns: COLUMNS, empty: nothing(next) }),
      paging({ next, summary: runs.length > 0 ? `${count(runs.length, "run")}${next ? ", and there are older ones" : ""}` : "" }),
    ]));
}

export const runsScreen = component(() => (/** @type {import("../core/address.js").Place} */ { path, query }) => (path.length > 1 ? runPage(path[1], query) : runList(query)));
