// The requests that this tab knows: all that are pending, and the latest that it has seen end.

import { onEvent } from "../../core/connection.js";
import { Failure, send } from "../../core/http.js";
import { redraw } from "../../core/view.js";

/**
 * @typedef {object} ApprovalRequest
 * @property {string} token
 * @property {string} state
 * @property {string} hook
 * @property {string} tool
 * @property {string} agent
 * @property {string} role
 * @property {string} [task]
 * @property {string} [run]
 * @property {Record<string, unknown>} [context]
 * @property {string} workspace
 * @property {string} rendered
 * @property {any} arguments
 * @property {{command: string, covered: boolean}[]} parts
 * @property {string | null} diff
 * @property {string} [replaces]
 * @property {string | null} access
 * @property {{id: string, allows: string[], rules: string, run: string | null, project: string}} [offer]
 * @property {string} [only_once]
 * @property {string} [for]
 * @property {string[]} rules
 * @property {string} reason
 * @property {boolean} parked
 * @property {string} requested_at
 * @property {string} expires_at
 * @property {{approvers: string[], quorum: number}[]} requirements
 * @property {string[]} approved_by
 * @property {string | null} answered_by
 * @property {string | null} answer_reason
 * @property {Record<string, unknown>} [changes]
 * @property {{verdict: "allowed" | "refused", reason?: string}} [changed_call]
 */

const MOST_ENDED = 100;
/** How many of those are asked for again after a reload. */
const MOST_RECALLED = 10;

/** @type {Map<string, ApprovalRequest>} */
const pending = new Map();
/** @type {Map<string, ApprovalRequest>} in the order in which they ended */
const ended = new Map();
/** @type {Set<string>} those that may have changed while the connection was down */
let unconfirmed = new Set();

export const requests = {
  /** Whether all that are pending have come. */
  areKnown: false,
  pending: () => [...pending.values()],
  /** The latest first. */
  ended: () => [...ended.values()].reverse(),
  find: (/** @type {string} */ token) => pending.get(token) ?? ended.get(token),
};

/** @param {ApprovalRequest} request */
function receive(request) {
  const [{ token, state }, known] = [request, requests.find(request.token)];
  if (state === "pending") return void (ended.has(token) || pending.set(token, request));
  // The server cuts a call short once it has ended. Its card goes on showing what was answered.
  const { rendered, arguments: given, diff, parts } = known ?? request;
  pending.delete(token);
  ended.set(token, { ...request, rendered, arguments: given, diff, parts });
  for (const old of [...ended.keys()].slice(0, -MOST_ENDED)) ended.delete(old);
  sessionStorage.setItem("ended", [...ended.keys()].slice(-MOST_RECALLED).join(" "));
}

/**
 * @param {string} token
 * @param {{action: "grant" | "deny", reason?: string, changes?: object, for?: string, offer?: string}} body
 */
export async function answer(token, body) {
  const { request } = await send("POST", `approvals/${token}`, { body });
  // The event stream may have brought later news already.
  if (pending.has(token)) receive(request);
  redraw();
}

/** @param {string} token */
async function confirm(token) {
  const known = requests.find(token);
  try {
    const request = await send("GET", `approvals/${token}`);
    if (requests.find(token) === known) receive(request);
  } catch (error) {
    // It was not among the pending ones, so it has ended, however that was.
    if (error instanceof Failure && requests.find(token) === known) pending.delete(token);
  }
  redraw();
}

onEvent("opened", () => (unconfirmed = new Set([...(sessionStorage.getItem("ended")?.split(" ") ?? []), ...pending.keys()])));
onEvent("request", (request) => (unconfirmed.delete(request.token), receive(request)));
onEvent("ready", async () => {
  requests.areKnown = true;
  for (const token of unconfirmed) await confirm(token);
});
