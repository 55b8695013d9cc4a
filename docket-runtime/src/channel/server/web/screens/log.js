// The log: its entries by filters and by words, and whether it verifies.

import { hrefWith } from "../core/address.js";
import { read } from "../core/data.js";
import { withQuery } from "../core/http.js";
import { component, h } from "../core/view.js";
import { filterBar, paging } from "../parts/filters.js";
import { count, number } from "../parts/format.js";
import { empty, loaded, page } from "../parts/layout.js";
import { ENTRIES_ON_A_PAGE, entryList } from "./log/entry.js";
import { search } from "./log/search.js";
import { verification } from "./log/verification.js";

/** @type {import("../parts/filters.js").Filter[]} */
const FILTERS = [
  { name: "q", label: "Search the log", type: "search" },
  { name: "since", label: "From (UTC)", type: "datetime-local" },
  { name: "until", label: "Until (UTC)", type: "datetime-local" },
  { name: "agent", label: "Agent or person" },
  { name: "run", label: "Run" },
  { name: "tool", label: "Tool" },
  { name: "rule", label: "Rule" },
  { name: "verdict", label: "Verdict", options: ["allow", "warn", "redact", ["require_approval", "require approval"], "block"] },
];
/** Filters that only a link sets, with their labels. */
const LINKED = [["task", "Task"], ["request", "Request"], ["run_id", "Run id"], ["action", "Action"]];

/**
 * A field gives a minute, which lasts from its first second to its last.
 * @param {string | undefined} time
 * @param {string} seconds
 */
const inUtc = (time, seconds) => time?.replace(/T\d\d:\d\d$/, `$&:${seconds}`).replace(/T[\d:.]+$/, "$&Z");

/**
 * @param {Record<string, string | undefined>} filters
 * @param {number | undefined} badEntry
 */
function listing(filters, badEntry) {
  const found = read(withQuery("audit", { ...filters, limit: ENTRIES_ON_A_PAGE }), { slot: "log" });
  const nothing = Object.values(filters).some(Boolean) ? empty("No entry matches", "A filter takes a whole name. The search finds a part of one.") : empty("The log is empty", "Every decision will be here.");
  return loaded(found, ({ entries, next, head }) => [
    entryList(found.path, entries, badEntry, nothing),
    paging({ next, summary: entries.length === head ? count(head, "entry", "entries") : entries.length > 0 ? `${number(entries.length)} of the log's ${count(head, "entry", "entries")}` : "" }),
  ]);
}

export const logScreen = component(() => (/** @type {import("../core/address.js").Place} */ { query }) => {
  const names = [...FILTERS.map(({ name }) => name), ...LINKED.map(([name]) => name), "before"];
  /** @type {Record<string, string | undefined>} */
  const filters = { ...Object.fromEntries(names.map((name) => [name, query[name]])), since: inUtc(query.since, "00"), until: inUtc(query.until, "59.999") };
  const check = read("audit/state", { isLive: false, everyMs: 1000 });
  const badEntry = check.data?.latest?.fault?.seq ?? undefined;
  const linked = LINKED.filter(([name]) => query[name]);
  return page({ title: "Log", lead: "Every decision, answer and change, newest first. Times are in UTC." },
    verification({ check }),
    h("div.stack.log-filters",
      filterBar({ filters: FILTERS }),
      linked.length > 0 && h("div.row", linked.map(([name, label]) =>
        h("a.button.chip", { href: hrefWith({ [name]: "", before: "" }), "aria-label": `${label}: ${query[name]}. Remove this filter` }, `${label}: ${query[name]}`, h("span.faint", { "aria-hidden": true }, "×"))))),
    query.q?.trim() ? search({ key: withQuery("audit", filters), filters, badEntry }) : listing(filters, badEntry));
});
