// The pieces that screens are laid out with.

import { href } from "../core/address.js";
import { h } from "../core/view.js";
import { icon } from "./icons.js";

/** @typedef {import("../core/view.js").Child} Child */
/** @typedef {"good" | "bad" | "held" | "busy" | "plain"} Tone */

/**
 * A whole screen. Its title is also the tab's.
 * @param {{title: string, lead?: Child, actions?: Child, back?: {label: string, href: string}}} head
 * @param {...Child} content
 */
export const page = ({ title, lead, actions, back }, ...content) =>
  h("div.page",
    h("div.page-head",
      back && h("a.back", { href: back.href }, icon("back"), back.label),
      h("h1", { tabindex: -1 }, title),
      actions && h("div.actions", actions),
      lead && h("div.lead", lead)),
    content);

/**
 * @param {{title: string, aside?: Child}} head
 * @param {...Child} content
 */
export const section = ({ title, aside }, ...content) =>
  h("section.section", { key: title }, h("div.section-head", h("h2", title), aside && h("div.aside", aside)), content);

/**
 * Stands in for a list with nothing in it. Say how something gets there.
 * @param {string} title
 * @param {...Child} advice
 */
export const empty = (title, ...advice) => h("div.empty", h("p.empty-title", title), advice.length > 0 && h("p", advice));

/**
 * A boxed remark.
 * @param {Tone} tone
 * @param {...Child} content
 */
export const notice = (tone, ...content) => h("div.notice", { class: tone }, content);

/**
 * Draws what has been read, or else that it is loading or why it failed. Data that has come stays through a later failure.
 * @template Data
 * @param {import("../core/data.js").Reading<Data>} reading
 * @param {(data: Data) => Child} draw
 */
export function loaded({ data, error, status, isLoading }, draw) {
  const retry = status && status < 500 && status !== 429 ? "" : " Trying again…";
  if (data === undefined) return error ? h("div.notice.bad", { role: "alert" }, error, retry) : h("div.loading", { "aria-busy": true }, "Loading…");
  return h("div.loaded", { "aria-busy": isLoading }, h("div.news", error && h("p.stale", { role: "alert" }, `This may be out of date. ${error}`)), draw(data));
}

/** @type {Record<string, Tone>} */
const TONES = {
  ...{ done: "good", allowed: "good", granted: "good", approved: "good", delivered: "good", accepted: "good", advanced: "good", ok: "good" },
  ...{ blocked: "bad", refused: "bad", denied: "bad", failed: "bad", rejected: "bad", suspended: "bad", revoked: "bad" },
  ...{ parked: "held", pending: "held", asked: "held", changed: "held", paused: "held", resting: "held" },
  ...{ held: "busy", running: "busy", working: "busy" },
};

/**
 * A status or a verdict. The usual ones have their colour already.
 * @param {string} text
 * @param {Tone} [tone]
 */
export const badge = (text, tone) => h("span.badge", { class: tone ?? (Object.hasOwn(TONES, text) ? TONES[text] : "plain") }, text.replaceAll("_", " "));

/**
 * Names with their values. A pair without a value is left out.
 * @param {[string, Child][]} pairs
 */
export const facts = (pairs) => h("dl.facts", pairs.map(([name, value]) => (value || value === 0) && h("div", { key: name }, h("dt", name), h("dd", value))));

/**
 * A row of large figures.
 * @param {{label: string, value: Child, note?: Child, href?: string}[]} all
 */
export const figures = (all) =>
  h("dl.figures", all.map(({ label, value, note, href }) => h("div", { key: label }, h("dt", label), h("dd.figure", href ? h("a", { href }, value) : value), note && h("dd.note", note))));

/**
 * Small facts on one line, with dots between them.
 * @param {...Child} parts
 */
export const meta = (...parts) => h("p.meta", parts.map((part) => part && [h("span", part), " "]));

/**
 * How much of a limit is used.
 * @param {string} label
 * @param {number} share from 0; past 1 it is overdrawn
 */
export function meter(label, share) {
  const percent = Math.round(100 * Math.min(1, share));
  const props = { role: "meter", "aria-label": label, "aria-valuenow": percent, class: share >= 1 ? "bad" : share >= 0.8 && "held" };
  return h("div.meter", props, h("span", { style: { width: `${percent}%` } }));
}

/** @param {string} id */
export const taskLink = (id) => h("a.id", { href: href(["tasks", id]) }, id);

/**
 * Two runs may share a name, so without its number the link leads to those that have it.
 * @param {string} name
 * @param {number} [id]
 */
export const runLink = (name, id) => h("a", { href: id === undefined ? href(["runs"], { q: name }) : href(["runs", String(id)]) }, name);
