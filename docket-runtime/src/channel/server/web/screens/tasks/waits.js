// What keeps a task from moving, each with its remedy.

import { href } from "../../core/address.js";
import { h } from "../../core/view.js";
import { codeBlock } from "../../parts/code.js";
import { age, words } from "../../parts/format.js";
import { badge, meta, section } from "../../parts/layout.js";
import { liveList } from "../../parts/list.js";
import { answersTo } from "../needs/remedies.js";

/**
 * @typedef {import("../needs/items.js").Signal} Signal
 * @typedef {import("../../core/view.js").Child} Child
 * @typedef {import("./page.js").Task} Task
 */

/** @param {import("./page.js").Related} task */
export const relatedTask = ({ id, title, status }) => h("div.row", h("a", { href: href(["tasks", id]) }, h("span.id", id), ` ${title}`), badge(status));

/**
 * One of the board's messages, whose commands are in backticks.
 * @param {string} text
 */
const sentence = (text) => h("p.written", text.replace(/^[a-z]+(?= )/, words).split("`").map((part, place) => (place % 2 ? h("code", part) : part)));

/** @param {Signal} signal */
function signalView(signal) {
  const { id, kind, summary, evidence, raised_at } = signal;
  return [
    h("h3", `A signal: ${kind.replaceAll("_", " ")}`),
    sentence(summary),
    evidence.length > 0 && codeBlock(evidence.join("\n")),
    meta(h("a", { href: href(["log"], { q: id }) }, id), age(raised_at)),
    h("div.actions", answersTo(signal)),
  ];
}

/**
 * @param {Task} task
 * @returns {[string, Child][]} each with a key
 */
function causes({ status, stage, reason, blocker, terms, context }) {
  const { dependencies, unmet_needs, unclaimed_because, requests, signals, rejects_to } = context;
  const isOpen = status !== "done" && status !== "cancelled";
  const remedy = (/** @type {Child[]} */ ...text) => h("p.faint.small", text);
  // The task's own reason says the same as these.
  const isRepeat = (/** @type {Signal} */ { kind }) => status === "blocked" && (kind === "blocked" || kind === "budget_spent");
  /** @type {([string, Child] | false | undefined | null | "")[]} */
  const all = [
    status === "cancelled" && reason && ["cancelled", [h("h3", "It was cancelled"), h("p.written", reason)]],
    status === "blocked" && ["blocked", [
      h("h3", blocker === "budget" ? "Its budget has stopped it" : "It is blocked"),
      reason && sentence(reason),
      remedy(blocker === "budget" ? "Raise the budget, and it goes on." : "Unblock it to give it fresh attempts. Your note goes to the next one."),
      signals.filter(isRepeat).map(({ id, raised_at }) => meta(h("a", { href: href(["log"], { q: id }) }, id), age(raised_at))),
    ]],
    status === "ready" && terms.people && ["person", [h("h3", `A person's turn, at ${stage}`), remedy(`No worker takes this stage. Advance it${rejects_to ? `, or reject it back to ${rejects_to}` : ""}.`)]],
    ...requests.map(({ token, rendered, expires_at }) => /** @type {[string, Child]} */ ([token, [
      h("h3", "A call waits for an answer"), h("code.clamped", rendered), meta(h("a", { href: href(["requests", token]) }, `Answer ${token}`), ["silence denies it ", age(expires_at)]),
    ]])),
    isOpen && dependencies.length > 0 && ["after", [h("h3", "Other tasks must be done first"), dependencies.map(relatedTask), remedy("It becomes ready by itself. Open one to see what holds it up.")]],
    unmet_needs.length > 0 && ["needs", [
      h("h3", `No family has ${unmet_needs.join(" or ")}`),
      remedy("Add that to a family's ", h("code", "capabilities"), " in ", h("code", "config.toml"), ", or edit what this task needs."),
    ]],
    unmet_needs.length === 0 && unclaimed_because && ["worker", [h("h3", "No worker takes it"), sentence(unclaimed_because)]],
    ...signals.filter((signal) => !isRepeat(signal)).map((signal) => /** @type {[string, Child]} */ ([signal.id, signalView(signal)])),
  ];
  return all.filter((cause) => Array.isArray(cause));
}

/** @param {Task} task */
export function waits(task) {
  const items = causes(task);
  const title = task.status === "done" || task.status === "cancelled" ? "Worth knowing" : "What it waits for";
  return items.length > 0 && section({ title }, liveList({ items, keyOf: ([key]) => key, row: ([, view], isGone) => h("li.stack", { inert: isGone }, view) }));
}
