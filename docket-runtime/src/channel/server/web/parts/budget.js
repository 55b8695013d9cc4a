// Spend against a budget, which is in dollars or in tokens.

import { h } from "../core/view.js";
import { budgetText, cost, count, microUsd } from "./format.js";
import { meter, notice } from "./layout.js";

/** @typedef {import("./format.js").Spent} Spent */
/** @typedef {string | number} Budget dollars as text, such as `$5.00`, or a number of tokens */

/** @param {Budget | null | undefined} budget */
export const isInTokens = (budget) => Boolean(budget) && typeof budget !== "string";

/**
 * In tokens, or in millionths of a dollar.
 * @param {Budget} budget
 */
export const sizeOf = (budget) => (typeof budget === "string" ? Math.round(Number(budget.slice(1)) * 1e6) : Number(budget));

/**
 * @param {Spent | undefined} spent
 * @param {Budget | null | undefined} budget whose unit to use
 */
export const usedOf = (spent, budget) => (isInTokens(budget) ? Number(spent?.tokens ?? 0) : microUsd(spent));

/**
 * @param {Spent | undefined} spent
 * @param {Budget | null | undefined} budget whose unit to use
 */
export const usedText = (spent, budget) => (isInTokens(budget) ? `${spent?.runs_without_tokens ? "at least " : ""}${count(spent?.tokens ?? 0, "token")}` : cost(spent));

/** @param {{kind: string, task: string | null, family: string | null}[]} signals the open ones */
export const spentBudgetNotices = (signals) =>
  signals.filter(({ kind, task }) => kind === "budget_spent" && !task).map(({ family }) =>
    notice("bad", family ? `The daily budget of ${family} is used up, so that family has stopped.` : "The daily budget is used up, so all work has stopped."));

/** @param {(Spent | undefined)[]} all */
export function sumOf(all) {
  const sum = { tokens: 0, micro_usd: 0, estimated_micro_usd: 0, runs_without_tokens: 0, runs_without_cost: 0 };
  for (const name of /** @type {(keyof Spent)[]} */ (Object.keys(sum))) for (const spent of all) sum[name] += Number(spent?.[name] ?? 0);
  return sum;
}

/**
 * @param {string} label
 * @param {Spent | undefined} spent
 * @param {Budget} budget
 */
export const budgetMeter = (label, spent, budget) =>
  h("div.budget", h("p", h("strong", usedText(spent, budget)), h("span.faint", ` of ${budgetText(budget)}`)), meter(label, usedOf(spent, budget) / sizeOf(budget)));

/**
 * A dialog's field for a budget.
 * @param {string} label
 * @param {string} [more] to add to its hint
 * @param {Budget | null} [budget] what it starts with
 * @returns {import("./dialog.js").Field}
 */
export const budgetField = (label, more = "", budget = null) => ({ name: "budget", label, value: String(budget ?? ""), hint: `Dollars, as $5, or tokens, as 2000000. ${more}` });

/**
 * What was typed into that field, for the board. A small bare number was far more likely meant as dollars.
 * @param {string} typed
 */
export function typedBudget(typed) {
  const text = typed.trim().replace(/,(?=\d{3}(\D|$))/g, "");
  if (/^\d{1,3}(\.\d+)?$/.test(text)) throw new Error(`Write $${text} if you mean dollars, or a number of tokens, such as 2000000.`);
  if (text && !/^(\$(\d+(\.\d{1,6})?|\.\d{1,6})|\d{4,}|\d+ ?tokens)$/i.test(text)) throw new Error("Write the budget as dollars, such as $5, or as tokens, such as 2000000.");
  return text || undefined;
}
