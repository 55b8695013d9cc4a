// The answers that last for a run or a project, and revoking them.

import { href } from "../core/address.js";
import { read } from "../core/data.js";
import { send } from "../core/http.js";
import { component, h } from "../core/view.js";
import { action } from "../parts/action.js";
import { jsonBlock } from "../parts/code.js";
import { age } from "../parts/format.js";
import { badge, empty, loaded, meta, page } from "../parts/layout.js";
import { liveList } from "../parts/list.js";

/** @typedef {{id: string, for: string, place: string, allows: string[], rules: unknown[], by: string, given_at: string, approval: string}} LastingAnswer */

/**
 * @param {LastingAnswer} answer
 * @param {boolean} isGone
 */
function row({ id, for: lasts, place, allows, rules, by, given_at, approval }, isGone) {
  const confirm = { title: `Revoke ${id}?`, text: [h("p", "These need a person again:"), h("ul", allows.map((words) => h("li", words)))] };
  return h("li", h("div.need",
    h("div.need-head", h("h2", allows.join("; ")), badge(`this ${lasts}`, "busy")),
    h("p", `${place}.`),
    meta(id, [`by ${by} `, h("a", { href: href(["requests", approval]) }, age(given_at))]),
    h("details.small", h("summary.faint", "Its rules"), jsonBlock(rules)),
    isGone ? h("p.outcome.plain", "This no longer holds.") : h("div.actions", action({ label: "Revoke…", tone: "danger", confirm, run: () => send("DELETE", `answers/${id}`), done: `${id} is revoked.` }))));
}

export const answersScreen = component(() => () => {
  const none = empty("No lasting answers", "Answer a request with “For this run” or “For this project”, and its rule is listed here.");
  return page({ title: "Lasting answers", lead: "Calls that these cover pass without asking.", back: { label: "Needs you", href: href([]) } },
    loaded(read("answers"), (/** @type {{answers: LastingAnswer[]}} */ { answers }) => liveList({ items: answers, keyOf: ({ id }) => id, row, empty: none })));
});
