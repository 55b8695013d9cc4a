// Times, counts and money, in the forms that the terminal uses.

import { now } from "../core/connection.js";
import { h } from "../core/view.js";

/** @typedef {{tokens?: number, micro_usd?: number, estimated_micro_usd?: number, runs_without_tokens?: number, runs_without_cost?: number}} Spent */

const NUMBERS = new Intl.NumberFormat("en");
const MOMENTS = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/**
 * Its digits are read as text, since it may be too large for a JavaScript number.
 * @param {number} value
 */
const whole = (value) => BigInt(/^\d+$/.test(String(value)) ? String(value) : Math.round(value));

/** @param {number} value */
export const number = (value) => NUMBERS.format(whole(value));

/**
 * Such as `1 task` or `2,000 tasks`.
 * @param {number} value
 * @param {string} one
 */
export const count = (value, one, many = `${one}s`) => `${number(value)} ${value === 1 ? one : many}`;

/**
 * To the cent, with half a cent rounded up. What is not nothing never shows as `$0.00`.
 * @param {number} micro millionths of a dollar
 */
export function dollars(micro) {
  const cents = (whole(micro) + 5000n) / 10_000n;
  return cents === 0n && micro > 0 ? "<$0.01" : `$${cents / 100n}.${String(cents % 100n).padStart(2, "0")}`;
}

/**
 * The reported and the estimated cost, in millionths of a dollar.
 * @param {Spent} [spent]
 */
export const microUsd = (spent) => (spent?.micro_usd ?? 0) + (spent?.estimated_micro_usd ?? 0);

/**
 * Such as `$1.20`, `about $1.20` or `at least $1.20`. A run that reported nothing never counts as free.
 * @param {Spent} [spent]
 */
export function cost(spent) {
  if (spent?.runs_without_cost && microUsd(spent) === 0) return "unmeasured";
  const doubt = spent?.estimated_micro_usd ? "about " : spent?.runs_without_cost ? "at least " : "";
  return doubt + dollars(microUsd(spent));
}

/** @param {string | number} budget dollars as text, or a number of tokens */
export const budgetText = (budget) => (typeof budget === "string" ? budget : count(budget, "token"));

/**
 * Such as `40 s`, `12 min`, `3 h 5 min` or `2 days`.
 * @param {number} ms
 */
export function duration(ms) {
  const seconds = Math.max(0, Math.floor(ms / 1000));
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  if (minutes < 1) return `${seconds} s`;
  if (hours < 1) return `${minutes} min`;
  if (hours >= 48) return `${Math.floor(hours / 24)} days`;
  return hours < 10 && minutes % 60 > 0 ? `${hours} h ${minutes % 60} min` : `${hours} h`;
}

/**
 * The date and time, in the browser's zone.
 * @param {string | number} time
 */
export const moment = (time) => (Number.isNaN(new Date(time).getTime()) ? String(time) : MOMENTS.format(new Date(time)));

/**
 * Such as `12 min ago` or `in 3 h`, with the exact time as its title. It keeps itself up to date.
 * @param {string} time
 */
export function age(time) {
  const ms = now() - Date.parse(time);
  const text = Number.isNaN(ms) ? time : ms < -2000 ? `in ${duration(-ms)}` : ms < 60_000 ? "just now" : `${duration(ms)} ago`;
  return h("time", { datetime: time, title: moment(time) }, text);
}

/**
 * A name of the API's, such as `take_back`, as words.
 * @param {string} name
 */
export const words = (name) => name.replaceAll("_", " ").replace(/^./, (first) => first.toUpperCase());
