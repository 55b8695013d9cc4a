// A run's calls, oldest first: the verdict on each, the rules behind it, who answered, and how it ended.

import { href, hrefWith, place } from "../../core/address.js";
import { h } from "../../core/view.js";
import { codeBlock } from "../../parts/code.js";
import { choices } from "../../parts/filters.js";
import { fold } from "../../parts/fold.js";
import { moment, number } from "../../parts/format.js";
import { badge, empty, meta, section } from "../../parts/layout.js";
import { liveList } from "../../parts/list.js";
import { entryAddress, ruleLinks } from "../log/entry.js";

/**
 * @typedef {{seq: number, at: string, action: string, actor: string, tool: string, line: string, prompt: string | null,
 *   verdict: string | null, rules: string[], kind: string | null, reason: string, request: string | null,
 *   answers: {by: string, answer: string, reason: string}[], outcome: {status: string, remarks: string, result: string} | null}} Item
 */

export const CALLS_ON_A_PAGE = 100;
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
/** @type {Record<string, [string, import("../../parts/layout.js").Tone]>} */
const EVENTS = { "undo.finished": ["undone", "plain"], "run.ended": ["ended", "plain"], "text.refused": ["withheld", "bad"], malformed: ["malformed", "bad"] };

/** @param {Item} item */
function verdictBadge({ action, kind, verdict, answers, outcome }) {
  if (!action.startsWith("call.")) return badge(...(EVENTS[action] ?? [action]));
  if (action === "call.refused") return badge(kind === "approval_parked" ? "parked" : "refused");
  if (outcome && outcome.status !== "ok") return badge(outcome.status === "error" ? "failed" : outcome.status, "held");
  if (action === "call.delegated") return badge("asked");
  return answers.length > 0 ? badge("approved") : verdict === "warn" ? badge("warned", "held") : badge("allowed", "plain");
}

/** @param {Item} item */
function row(item) {
  const { seq, at, action, actor, line, prompt, verdict, rules, kind, request, answers, outcome } = item;
  // A parked call's reason only tells the model how to come back.
  const reason = kind === "approval_parked" ? "" : item.reason;
  const isCall = action.startsWith("call.");
  const ending = outcome ? outcome.remarks.replace(/^ok(, exit status 0)?(, |$)/, "") : isCall && action !== "call.refused" && "no outcome was reported";
  const summary = h("div.step",
    h("time.faint.small", { datetime: at, title: moment(at) }, action === "malformed" ? "" : CLOCK.format(new Date(at))),
    h("div.what",
      h("code.clamped", line),
      meta(verdict && verdict !== "allow" && `verdict ${verdict.replace("_", " ")}`, rules.length > 0 && `${rules.length > 1 ? "rules" : "rule"} ${rules.join(", ")}`, !isCall && actor,
        ...answers.map(({ by, answer, reason }) => `${answer.replace("_", " ")} by ${by}${reason && `: ${reason}`}`), ending),
      reason && h("p.small.clamped", reason)),
    verdictBadge(item));
  const body = () => [
    codeBlock(line),
    reason && h("p.small", reason),
    outcome?.result && [h("p.faint.small", "Its result"), codeBlock(outcome.result)],
    meta(h("a", { href: entryAddress(seq) }, `Entry ${seq}`), request && h("a", { href: href(["requests", request]) }, "Its request"), ...ruleLinks(rules)),
  ];
  return h("li.folding", prompt && h("p.prompt", h("span.faint", "Asked: "), prompt), fold({ summary, body }));
}

/**
 * @param {import("./page.js").Run} run
 * @param {string} key
 */
export function timeline({ timeline: items, timeline_length: length }, key) {
  const from = Number(place.query.from) || 0;
  const link = (/** @type {string} */ label, /** @type {number} */ start) => h("a.button", { key: label, href: hrefWith({ from: Math.max(0, start) || "" }) }, label);
  const lastPage = Math.floor((length - 1) / CALLS_ON_A_PAGE) * CALLS_ON_A_PAGE;
  const nothing = from > 0 ? empty("There are no more calls") : empty("Nothing stands out", "Each call was allowed without a person, and ended well.");
  return section({ title: "Timeline", aside: choices("Which calls", "notable", [["", "All"], ["true", "Notable"]], { from: "" }) },
    liveList({ key, items, keyOf: (item) => item.request ?? item.seq, row, empty: nothing }),
    (from > 0 || length > items.length) && h("div.paging",
      h("span.faint", items.length > 0 && `${number(from + 1)} to ${number(from + items.length)} of ${number(length)}`),
      from > 0 && link("Earlier", Math.min(lastPage, from - CALLS_ON_A_PAGE)),
      from < lastPage && [link("Later", from + CALLS_ON_A_PAGE), link("Latest", lastPage)]));
}
