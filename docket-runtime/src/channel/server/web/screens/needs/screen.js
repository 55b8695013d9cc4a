// Needs you: requests, blocked tasks and signals in one list, beside a summary of what happened.

import { href } from "../../core/address.js";
import { read } from "../../core/data.js";
import { order } from "../../core/http.js";
import { session } from "../../core/session.js";
import { component, h } from "../../core/view.js";
import { action } from "../../parts/action.js";
import { spentBudgetNotices } from "../../parts/budget.js";
import { count } from "../../parts/format.js";
import { empty, loaded, notice, page, section } from "../../parts/layout.js";
import { liveList } from "../../parts/list.js";
import { card } from "./card.js";
import { compare, groupHead, likenessOf } from "./groups.js";
import { boardNeeds, readOverview } from "./items.js";
import { KEYS, onKey } from "./keys.js";
import { signalCard, taskCard } from "./remedies.js";
import { requests } from "./requests.js";
import { inASentence, summaryView } from "./summary.js";

/**
 * @typedef {import("./requests.js").ApprovalRequest} ApprovalRequest
 * @typedef {import("../../core/address.js").Place} Place
 * @typedef {{key: string, row: (isGone: boolean) => import("../../core/view.js").View}} Item
 */

const REQUESTS_AT_A_TIME = 100;
const MOST_ANSWERED = 10;
/** The first few cards are open. So are the short ones after them, where there is room. */
const FIRST_FEW = 2;
const SHORT_CALL = 600;

/**
 * Those whose caller is waiting come first, since they have minutes where a parked one has hours.
 * @param {ApprovalRequest[]} pending
 */
function inGroups(pending) {
  /** @type {Map<string, ApprovalRequest[]>} */
  const groups = new Map();
  for (const request of pending.sort((a, b) => Number(a.parked) - Number(b.parked) || a.requested_at.localeCompare(b.requested_at))) {
    const likeness = likenessOf(request);
    groups.set(likeness, groups.get(likeness) ?? []).get(likeness)?.push(request);
  }
  return [...groups];
}

/**
 * @param {ApprovalRequest} listed
 * @param {{opens: boolean, gist?: string}} look
 * @returns {Item}
 */
const requestItem = (listed, look) => ({
  key: listed.token,
  row() {
    const request = requests.find(listed.token) ?? { ...listed, state: "ended" };
    return h("li", { class: look.gist !== undefined && "member" }, card({ request, ...look }));
  },
});

/** @param {number} most */
function requestItems(most) {
  const hasRoom = matchMedia("(min-width: 48.01rem)").matches;
  /** @type {Item[]} */
  const items = [];
  let listed = 0;
  for (const [place, [likeness, members]] of inGroups(requests.pending()).entries()) {
    if (listed >= most) break;
    const shown = members.slice(0, most - listed);
    listed += shown.length;
    if (members.length === 1) {
      items.push(requestItem(members[0], { opens: place < FIRST_FEW || (hasRoom && members[0].rendered.length < SHORT_CALL) }));
    } else {
      const { gist } = compare(shown);
      items.push({ key: likeness, row: () => h("li", groupHead(members)) }, ...shown.map((member) => requestItem(member, { opens: false, gist: gist(member) })));
    }
  }
  return items;
}

/**
 * A task that is blocked anew gets a new card, so that an answer to the old question never goes to the new one.
 * @param {ReturnType<typeof boardNeeds>} needs
 * @returns {Item[]}
 */
const boardItems = ({ tasks, signals }) => [
  ...tasks.map((task) => ({ key: `${task.id} ${task.stage} ${task.reason}`, row: (/** @type {boolean} */ isGone) => h("li", taskCard({ task, isGone })) })),
  ...signals.map(({ signal, heldUp }) => ({ key: signal.id, row: (/** @type {boolean} */ isGone) => h("li", signalCard(signal, heldUp, isGone)) })),
];

/**
 * Says what is further down. It always takes one line, so that it never moves the list.
 * @param {ReturnType<typeof boardNeeds>} needs
 */
function kindsOf({ tasks, signals, unlisted }) {
  const numbers = { request: requests.pending().length, task: tasks.length + unlisted, signal: signals.length };
  return Object.entries(numbers).filter(([, number]) => number > 0).map(([kind, number]) => count(number, kind)).join(" · ") || "\u00a0";
}

/** A card that is still in the list above is not shown twice. */
function answered() {
  const latest = requests.ended().filter(({ token }) => !document.querySelector(`.needs [id="${CSS.escape(token)}"]`)).slice(0, MOST_ANSWERED);
  const row = (/** @type {ApprovalRequest} */ request) => h("li", card({ request, opens: false }));
  return latest.length > 0 && section({ title: "Answered" }, liveList({ items: latest, keyOf: ({ token }) => token, row }));
}

export const needsScreen = component((self) => {
  let most = REQUESTS_AT_A_TIME;
  addEventListener("keydown", onKey, { signal: self.signal });
  return () => {
    const reading = readOverview();
    const overview = reading.data;
    const needs = boardNeeds(overview);
    const items = [...requestItems(most), ...boardItems(needs)];
    const unseen = requests.pending().length - most;
    const isKnown = requests.areKnown && ((overview && !reading.error) || items.length > 0);
    const nothing = empty("Nothing is waiting for you", "Requests, blocked tasks and signals appear here as they come.");
    const pausedBy = overview?.controls.paused_by;
    return page({ title: "Needs you", lead: overview ? inASentence(overview) : "\u00a0", actions: h("a.small", { href: href(["answers"]) }, "Lasting answers") },
      h("div.columns",
        h("div.page",
          pausedBy && notice("held", h("div.actions", `${pausedBy} has paused the workers, so no task is claimed.`, action({ label: "Resume", run: () => order("resume", {}), done: "The workers go on." }))),
          spentBudgetNotices(overview?.signals ?? []),
          h("section.needs.stack",
            h("h2.unseen", "Waiting"),
            h("p.small.faint.one-line", kindsOf(needs)),
            isKnown ? liveList({ items, keyOf: ({ key }) => key, row: ({ row }, isGone) => row(isGone), empty: nothing }) : h("div.loading", reading.error ? "The board cannot be read, so something may be waiting." : "Loading…"),
            unseen > 0 && h("p.row.faint", `${count(unseen, "more request is", "more requests are")} waiting.`, h("button", { type: "button", onclick: () => (most += REQUESTS_AT_A_TIME) }, "Show more")),
            needs.unlisted > 0 && h("p", h("a", { href: href(["tasks"], { needs_person: true }) }, `${count(needs.unlisted, "older task needs", "older tasks need")} a person too`)),
            session.mayAct && requests.pending().length > 0 && h("p.keys.wide-only", KEYS.map(([keys, what]) => h("span", keys.split(" ").map((key) => [h("kbd", key), " "]), what)))),
          answered()),
        h("div.summary", loaded(reading, summaryView))));
  };
});

/** One request, at `#/requests/TOKEN`, whether or not it has ended. */
export const requestScreen = component((self) => {
  addEventListener("keydown", onKey, { signal: self.signal });
  return (/** @type {Place} */ { path: [, token = ""] }) => {
    const view = (/** @type {ApprovalRequest} */ request) => h("div.card.needs", h("h2.unseen", "The call"), card({ request: requests.find(request.token) ?? request, opens: true }));
    const entries = h("a.button", { href: href(["log"], { request: token }) }, "Its entries in the log");
    return page({ title: "Request", lead: token, back: { label: "Needs you", href: href([]) }, actions: entries },
      loaded(read(`approvals/${encodeURIComponent(token)}`, { isLive: false }), view));
  };
});
