// Whether the log is whole, and when that was checked. The server checks again for as long as this is shown.

import { reloadAll } from "../../core/data.js";
import { messageOf, send } from "../../core/http.js";
import { component, h, redraw } from "../../core/view.js";
import { count, moment, words } from "../../parts/format.js";
import { entryAddress, utcTime } from "./entry.js";

/**
 * @typedef {{ok: boolean, checked_at: string, entries: number, fault: {seq: number | null, reason: string} | null, breaks: {seq: number}[]}} Check
 * @typedef {import("../../core/data.js").Reading<{latest: Check | null, error: string | null, checking: boolean}>} Reading
 */

/** Checking a long log takes a while. */
const LIMIT_MS = 600_000;

/**
 * @param {Check | null | undefined} latest
 * @param {string} problem
 * @returns {[import("../../parts/layout.js").Tone, string, import("../../core/view.js").Child]} a tone, a headline, and more
 */
function standing(latest, problem) {
  const when = latest && [`Checked ${count(latest.entries, "entry", "entries")} at `, h("time", { datetime: latest.checked_at, title: moment(latest.checked_at) }, utcTime(latest.checked_at)), ". "];
  const link = (/** @type {number} */ seq) => [h("a", { href: entryAddress(seq) }, `Show entry ${seq}`), ". "];
  if (latest?.fault) return ["bad", "The log does not verify", [`${latest.fault.reason.replace(/^[a-z]+(?= )/, words)}. `, latest.fault.seq && link(latest.fault.seq), when]];
  if (problem) return ["held", "The log could not be checked", [`${problem} `, when]];
  if (!latest) return ["plain", "Checking the log…", "Each entry's hash, and the signed head."];
  if (latest.breaks.length > 0) return ["held", `The log verifies, with ${count(latest.breaks.length, "recorded loss", "recorded losses")}`, [when, latest.breaks.slice(-3).map(({ seq }) => link(seq))]];
  return ["good", "The log verifies", when];
}

export const verification = component((self) => {
  let [isBusy, problem] = [false, ""];

  async function checkNow() {
    if (isBusy) return;
    isBusy = true;
    problem = await send("GET", "audit/verify", { signal: self.signal, limitMs: LIMIT_MS }).then(() => "", messageOf);
    await reloadAll();
    isBusy = false;
    redraw();
  }

  let seen = "";
  return (/** @type {{check: Reading}} */ { check }) => {
    const latest = check.data?.latest;
    if (latest && latest.checked_at !== seen) [seen, problem] = [latest.checked_at, ""];
    const [tone, headline, more] = standing(latest, problem || check.error || check.data?.error || "");
    return h("div.notice.status-line", { class: tone },
      h("div", h("p.title", { role: "status" }, headline), h("p.small", more)),
      h("button", { type: "button", "aria-busy": isBusy, onclick: checkNow }, "Check again"));
  };
});
