// Says how a request ended, and whether its call has run.

import { read } from "../../core/data.js";
import { withQuery } from "../../core/http.js";
import { h } from "../../core/view.js";
import { age, words } from "../../parts/format.js";
import { inWords } from "./changes.js";

/**
 * @typedef {import("./requests.js").ApprovalRequest} ApprovalRequest
 * @typedef {[import("../../parts/layout.js").Tone, ...import("../../core/view.js").Child[]]} Outcome
 */

/** @type {Map<string, Outcome>} by token, for grants whose call has come back */
const fates = new Map();

/** @param {ApprovalRequest} request */
function ending({ state, answered_by, answer_reason, changes = {}, for: lasts }) {
  const by = answered_by ? ` by ${answered_by}` : "";
  const span = state === "granted" && lasts ? ` ${lasts === "always" ? "" : "for this "}${lasts}` : "";
  const values = inWords(changes) && ` to ${inWords(changes)}`;
  return `${state === "granted" ? "Approved" : words(state)}${by}${span}${values}${answer_reason ? `: ${answer_reason.replace(/\.$/, "")}` : ""}.`;
}

/**
 * A request does not say that its grant was used. The decision in the log does.
 * @param {ApprovalRequest} request
 * @returns {Outcome}
 */
function fateOfGrant({ token, expires_at, for: lasts }) {
  if (lasts === "run" || lasts === "project") return ["plain", "The call was parked. The rule lets it through when its agent returns, unless the rule has been revoked by then."];
  const fate = fates.get(token);
  if (fate) return fate;
  /** @type {{entry: {action: string, detail: {reason?: string}}}[] | undefined} */
  const entries = read(withQuery("audit", { request: token, limit: 10 })).data?.entries;
  if (!entries) return ["held", "The call is parked."];
  const grant = entries.findIndex(({ entry }) => entry.action === "approval.granted");
  const decision = entries.slice(0, grant < 0 ? undefined : grant).find(({ entry }) => /^call\.(allowed|delegated)$/.test(entry.action));
  if (!decision) return ["held", "The call is parked, and has not run yet. It runs if its agent returns before the grant lapses, ", age(expires_at), "."];
  fates.set(token, ["good", "Its agent has returned, and the call was let through."]);
  return /** @type {Outcome} */ (fates.get(token));
}

/**
 * @param {ApprovalRequest} request
 * @returns {Outcome}
 */
function consequence(request) {
  const { state, parked, changed_call, approved_by } = request;
  if (state === "granted") return parked ? fateOfGrant(request) : ["good"];
  if (state !== "changed") return state === "denied" ? ["bad"] : [approved_by.length > 0 ? "bad" : "plain", "The call did not run."];
  if (changed_call) return changed_call.verdict === "allowed" ? ["good", "The changed call was allowed."] : ["bad", `Nothing ran: ${changed_call.reason}`];
  return ["held", "Nothing has run yet. ", parked ? "The call is parked, and the rules judge it when its agent returns." : "The changed call must pass the rules again."];
}

/** @param {ApprovalRequest} request one that has ended */
export function outcomeView(request) {
  const [tone, ...text] = consequence(request);
  return h("p.outcome", { class: tone }, h("strong", ending(request)), " ", text);
}
