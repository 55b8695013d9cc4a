// The last 24 hours' spend, added up hour by hour against the daily budget.

import { now } from "../../core/connection.js";
import { order } from "../../core/http.js";
import { h } from "../../core/view.js";
import { action } from "../../parts/action.js";
import { budgetField, isInTokens, sizeOf, sumOf, typedBudget, usedOf, usedText } from "../../parts/budget.js";
import { fold } from "../../parts/fold.js";
import { budgetText, cost, count, dollars, number } from "../../parts/format.js";
import { meta, section } from "../../parts/layout.js";
import { liveTable } from "../../parts/list.js";

/** @typedef {{start: number, spent: ReturnType<typeof sumOf>, soFar: ReturnType<typeof sumOf>}} Hour */
/** @typedef {import("../../parts/budget.js").Budget | null} Budget */

const HOUR_MS = 3_600_000;
/** The day's first hour counts whole, as it does for the budget. */
const HOURS = 25;
const HEIGHT = 100;
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
const DAY_AND_CLOCK = new Intl.DateTimeFormat(undefined, { weekday: "short", hour: "numeric", minute: "2-digit" });

/**
 * @param {import("../fleet.js").Fleet["spend"]} spend
 * @returns {Hour[]} oldest first
 */
function hoursOf(spend) {
  const first = (Math.floor(now() / HOUR_MS) - HOURS + 1) * HOUR_MS;
  const byStart = new Map(spend.map(({ hour, families }) => [Date.parse(hour), sumOf(Object.values(families))]));
  let soFar = sumOf([]);
  return Array.from({ length: HOURS }, (_, place) => {
    const [start, spent] = [first + place * HOUR_MS, byStart.get(first + place * HOUR_MS) ?? sumOf([])];
    soFar = sumOf([soFar, spent]);
    return { start, spent, soFar };
  });
}

/**
 * Each column is as high as the total so far, and its dark top is that hour's own spend.
 * @param {Hour[]} hours
 * @param {Budget} budget
 */
function chart(hours, budget) {
  const total = hours[HOURS - 1].soFar;
  const top = Math.max(1, usedOf(total, budget), budget ? sizeOf(budget) : 0);
  const y = (/** @type {number} */ value) => HEIGHT * (1 - value / top);
  const columns = hours.map(({ start, spent, soFar }, place) => {
    const [after, own, estimated] = [usedOf(soFar, budget), usedOf(spent, budget), isInTokens(budget) ? 0 : spent.estimated_micro_usd];
    const bar = (/** @type {string} */ kind, /** @type {number} */ from, /** @type {number} */ to) =>
      to > from && h("rect", { class: kind, x: place + 0.1, width: 0.8, y: Math.min(y(to), HEIGHT - 1), height: Math.max(1, y(from) - y(to)) });
    return h("g", h("title", `${DAY_AND_CLOCK.format(start)}: ${usedText(spent, budget)}, and ${usedText(soFar, budget)} so far`),
      bar("earlier", 0, after - own), bar("reported", after - own, after - estimated), bar("estimated", after - estimated, after));
  });
  const label = `Spend added up over 24 hours: ${usedText(total, budget)}${budget ? ` of a budget of ${budgetText(budget)}` : ""}. The table below has each hour.`;
  const line = budget ? sizeOf(budget) : top;
  const key = (/** @type {string} */ kind, /** @type {string} */ text) => h("span.key", { class: kind }, text);
  return h("figure.chart",
    h("div.plot",
      h("span.line", { class: budget && "limit", style: { top: `${y(line)}%` } }, h("span", budget ? `Budget ${budgetText(budget)}` : dollars(top))),
      h("svg", { viewBox: `0 0 ${HOURS} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": label }, columns)),
    h("div.axis", { "aria-hidden": true }, hours.filter((_, place) => place % 6 === 0).map(({ start }) => h("span", CLOCK.format(start)))),
    h("figcaption.row", key("reported", "In that hour"), total.estimated_micro_usd > 0 && !isInTokens(budget) && key("estimated", "Estimated from tokens"), key("earlier", "Before it")));
}

/** @param {Hour[]} hours */
const table = (hours) =>
  liveTable({ label: "Spend by the hour", items: hours, keyOf: (hour) => hour.start, columns: [
    { name: "Hour", class: "main", cell: ({ start }) => DAY_AND_CLOCK.format(start) },
    { name: "Tokens", class: "number labelled", cell: ({ spent }) => number(spent.tokens) },
    { name: "Cost", class: "number labelled", cell: ({ spent }) => cost(spent) },
    { name: "So far", class: "number labelled", cell: ({ soFar }) => cost(soFar) },
  ] });

/**
 * @param {Budget | undefined} budget
 * @param {string} [family]
 */
export const setDailyBudget = (budget, family) =>
  action({ label: family ? "Budget…" : "Set the budget…", name: family && `Budget of ${family}…`, tone: family ? "quiet" : undefined, done: "The budget is set.",
    run: (values) => order("set_budget", { family, budget: typedBudget(values.budget) }),
    confirm: { title: `The daily budget of ${family ?? "all families together"}`, text: "Once this much is spent in any 24 hours, work stops.", label: "Save", fields: [budgetField("Budget", "Empty for none.", budget)] } });

/** @param {import("../fleet.js").Fleet} fleet */
export function spend({ spend, controls: { daily_budget: budget } }) {
  const hours = hoursOf(spend);
  const total = hours[HOURS - 1].soFar;
  const busy = hours.filter(({ spent }) => Object.values(spent).some(Boolean));
  const unmeasured = isInTokens(budget) ? total.runs_without_tokens : total.runs_without_cost;
  return section({ title: "Spend in the last 24 hours" }, h("div.card.stack",
    h("div.section-head",
      h("div",
        h("p", h("span.figure", { class: budget && usedOf(total, budget) >= sizeOf(budget) && "bad" }, usedText(total, budget)), h("span.faint", budget ? ` of ${budgetText(budget)}` : " with no daily budget")),
        meta(isInTokens(budget) ? cost(total) : count(total.tokens, "token"), total.estimated_micro_usd > 0 && `${dollars(total.estimated_micro_usd)} is estimated from tokens`,
          unmeasured > 0 && `${count(unmeasured, "attempt")} unmeasured${budget ? ", each counted as up to a tenth of the budget" : ""}`)),
      h("div.actions", setDailyBudget(budget))),
    usedOf(total, budget) > 0 && chart(hours, budget),
    busy.length > 0 && fold({ summary: h("span.small.faint", "As a table"), body: () => table(busy) })));
}
