// An entry of the log as a row. All that the row shows is in the text that the server searches, so times are in UTC.

import { href, place } from "../../core/address.js";
import { h } from "../../core/view.js";
import { jsonBlock } from "../../parts/code.js";
import { fold } from "../../parts/fold.js";
import { moment } from "../../parts/format.js";
import { meta, notice, taskLink } from "../../parts/layout.js";
import { liveList } from "../../parts/list.js";
import { runAddress } from "../runs/page.js";

/**
 * @typedef {{seq: number, ts: string, actor: string, action: string, detail: Record<string, any>}} Entry
 * @typedef {{entry: Entry, subject: string, remarks: string, run_id?: number}} FoundEntry
 */

export const ENTRIES_ON_A_PAGE = 50;
/** A link to an entry also shows so many of those that follow it. */
const FOLLOWING = 2;
/** @type {[RegExp, import("../../parts/layout.js").Tone][]} */
const TONES = [
  [/^malformed$|\.(refused|denied|rejected|blocked|suspended|revoked|unauthorised|break|change_refused)$/, "bad"],
  [/\.(requested|parked|raised|expired|paused|delegated|resting)$/, "held"],
  [/\.(allowed|granted|advanced)$/, "good"],
];

/** @param {string} time */
export const utcTime = (time) => time.slice(0, 19).replace("T", " ");

/** @param {number} seq */
export const entryAddress = (seq) => href(["log"], { before: seq + FOLLOWING + 1, entry: seq });

/** @param {string[]} rules */
export const ruleLinks = (rules) => rules.map((rule) => h("a", { href: href(["log"], { rule }) }, `Other calls under ${rule}`));

/**
 * @param {FoundEntry} found
 * @param {boolean} [isBad] whether the check of the log failed at it
 */
export function entryRow({ entry, subject, remarks, run_id }, isBad = false) {
  const { seq, ts, actor, action, detail } = entry;
  const [isMalformed, isChosen] = [action === "malformed", place.query.entry === String(seq)];
  const rules = Array.isArray(detail.rules) ? detail.rules.map(String) : [];
  const text = (/** @type {unknown} */ value) => typeof value === "string" && value;
  const task = text(detail.task);
  const summary = h("div.entry",
    h("span.when.faint.small", !isMalformed && h("time", { datetime: ts, title: moment(ts) }, utcTime(ts)), " ", h("span.id", seq)),
    h("span.who", h("span.badge", { class: TONES.find(([pattern]) => pattern.test(action))?.[1] ?? "plain" }, action), " ", h("span.small", actor)),
    h("div.what", subject && h("code.clamped", subject.slice(0, 1000)), h("div.one-line", meta(detail.verdict !== "allow" && text(detail.verdict), ...rules.slice(0, 10), remarks.slice(0, 1000)))));
  const body = () => [
    meta(!isMalformed && moment(ts), run_id !== undefined && h("a", { href: runAddress(run_id) }, "Its run"), task && taskLink(task),
      text(detail.approval) && h("a", { href: href(["log"], { request: detail.approval }) }, "Its request"), ...ruleLinks(rules)),
    text(detail.reason) && h("p.small", detail.reason),
    jsonBlock(detail),
  ];
  return h("li.folding", { class: isBad || isMalformed ? "marked bad" : isChosen && "marked busy" },
    isBad && notice("bad", "The log does not verify from this entry on."),
    fold({ summary, body, startsOpen: isChosen }));
}

/**
 * @param {string} key
 * @param {FoundEntry[]} items
 * @param {number | undefined} badEntry
 * @param {import("../../core/view.js").Child} empty
 */
export const entryList = (key, items, badEntry, empty) =>
  liveList({ key, items, empty, keyOf: ({ entry }) => entry.seq, row: (found) => entryRow(found, found.entry.seq === badEntry) });
