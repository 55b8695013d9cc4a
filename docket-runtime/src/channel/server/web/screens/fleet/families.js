// Each family's standing and budget, and its track record in each role.

import { order } from "../../core/http.js";
import { h } from "../../core/view.js";
import { action } from "../../parts/action.js";
import { budgetMeter, sumOf } from "../../parts/budget.js";
import { age, cost, dollars, number } from "../../parts/format.js";
import { badge, meta, section } from "../../parts/layout.js";
import { liveTable } from "../../parts/list.js";
import { setDailyBudget } from "./spend.js";

/**
 * @typedef {{total: number | null, measured: number, unmeasured: number}} Sum
 * @typedef {{family: string, role: string, runs: number, delivered: number, dropped: number, accepted: number, rejected: number,
 *   tokens: Sum, micro_usd: Sum, revoked: "for_good" | {until: string} | null, gated_by: string[]}} TrackRecord
 * @typedef {import("../fleet.js").Fleet} Fleet
 */

/** docket sees only the calls that such a program chooses to bring. */
const UNGATED = ["sandbox only", "unconfined"];

/**
 * @template Value
 * @param {Record<string, Value>} byFamily
 * @param {string} family may be any text, such as `constructor`
 */
const ofFamily = (byFamily, family) => (Object.hasOwn(byFamily, family) ? byFamily[family] : undefined);

/** @param {string} family */
const suspend = (family) =>
  action({ label: "Suspend…", name: `Suspend ${family}…`, tone: "danger", done: `${family} is suspended.`, run: () => order("revoke", { family }),
    confirm: { title: `Suspend the family ${family}?`, label: `Suspend ${family}`, text: "Its workers lose the tasks that they hold, and claim no more until you restore it." } });

/** @param {Fleet} fleet */
export function families({ records, suspended, workers, spend, controls: { family_budgets, resting } }) {
  const names = [...new Set([...[...records, ...workers].map(({ family }) => family), ...suspended, ...Object.keys(family_budgets), ...Object.keys(resting)])].sort();
  function standing(/** @type {string} */ family) {
    const rest = ofFamily(resting, family);
    const ungated = UNGATED.filter((how) => records.some((record) => record.family === family && record.gated_by.includes(how)));
    return [
      h("div.row", h("span.title", family), suspended.includes(family) && badge("suspended"), rest && badge("resting"), ungated.map((how) => badge(how, "held"))),
      rest && meta(["Out of credit, and tries again ", age(rest.until)], rest.reason),
    ];
  }
  function used(/** @type {string} */ family) {
    const [spent, budget] = [sumOf(spend.map((hour) => ofFamily(hour.families, family))), ofFamily(family_budgets, family)];
    return budget ? budgetMeter(`Budget of ${family} used`, spent, budget) : cost(spent);
  }
  const orders = (/** @type {string} */ family) => h("div.actions",
    setDailyBudget(ofFamily(family_budgets, family), family),
    suspended.includes(family) ? action({ label: "Restore", name: `Restore ${family}`, done: `${family} is restored.`, run: () => order("restore", { family }) }) : suspend(family));
  return names.length > 0 && section({ title: "Families" }, liveTable({ label: "Families", items: names, keyOf: (name) => name, columns: [
    { name: "Family", class: "main", cell: standing },
    { name: "Last 24 hours", cell: used },
    { name: "Orders", class: "orders", cell: (family, isGone) => !isGone && orders(family) },
  ] }));
}

/** @param {TrackRecord} record */
function revocation({ family, role, revoked }) {
  return revoked && h("div.actions",
    h("span.small.bad", revoked === "for_good" ? "It has lost this role." : ["It has lost this role, and gets it back ", age(revoked.until), "."]),
    action({ label: "Give it back", name: `Give it back: ${role} to ${family}`, run: () => order("restore", { family, role }) }),
    revoked !== "for_good" && action({ label: "Make permanent…", tone: "danger", run: () => order("revoke", { family, role }), confirm: { title: `Take the role ${role} from ${family} for good?` } }));
}

/**
 * A total that leaves some attempts out is only a lower bound.
 * @param {Sum} sum
 */
const totalCost = ({ total, unmeasured }) => (total === null ? h("span.faint", "unknown") : `${unmeasured > 0 ? "at least " : ""}${dollars(total)}`);

/** @param {TrackRecord} record */
const meanTokens = ({ runs, tokens: { total, measured, unmeasured } }) => [
  total === null ? h("span.faint", "unknown") : number(Math.floor(total / measured)),
  unmeasured > 0 && h("p.meta", `${number(unmeasured)} of ${number(runs)} unmeasured`),
];

/** @param {Fleet} fleet */
export function trackRecords({ records }) {
  const tally = (/** @type {string} */ name, /** @type {"runs" | "delivered" | "dropped" | "accepted" | "rejected"} */ field) =>
    ({ name, class: "number labelled", cell: (/** @type {TrackRecord} */ record) => number(record[field]) });
  return records.length > 0 && section({ title: "Track records" }, liveTable({ label: "Track records", items: records, keyOf: ({ family, role }) => `${family}\n${role}`, columns: [
    { name: "Family and role", class: "main", cell: (record) => [h("span.title", record.family), h("span.faint", ` as ${record.role}`), revocation(record)] },
    ...[tally("Attempts", "runs"), tally("Delivered", "delivered"), tally("Dropped", "dropped"), tally("Accepted", "accepted"), tally("Rejected", "rejected")],
    { name: "Tokens each", class: "number labelled", cell: meanTokens },
    { name: "Reported cost", class: "number labelled", cell: (record) => totalCost(record.micro_usd) },
  ] }));
}
