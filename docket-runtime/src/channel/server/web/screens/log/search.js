// A search for words reads the log from its end, a stretch at a time. So it shows what it has found, and can be stopped.

import { connection } from "../../core/connection.js";
import { messageOf, send, withQuery } from "../../core/http.js";
import { component, h, redraw } from "../../core/view.js";
import { paging } from "../../parts/filters.js";
import { count, number } from "../../parts/format.js";
import { empty } from "../../parts/layout.js";
import { ENTRIES_ON_A_PAGE, entryList } from "./entry.js";

/** Each stretch is twice as long as the one before, up to the second of these. */
const [FIRST_STRETCH, LONGEST_STRETCH] = [1000, 32_000];

/** @typedef {Record<string, string | undefined>} Filters */

export const search = component((self) => {
  /** @type {import("./entry.js").FoundEntry[]} */
  let entries = [];
  /** @type {number | string | undefined} where it goes on; absent before it starts, and once it has read all */
  let next;
  /** @type {AbortController | undefined} */
  let running;
  let [round, head, isDone, problem] = [0, 0, false, ""];
  self.signal.addEventListener("abort", () => running?.abort());

  /** @param {Filters} filters */
  async function goOn(filters) {
    const mine = (running = new AbortController());
    problem = "";
    try {
      for (let scan = FIRST_STRETCH; !isDone; scan = Math.min(LONGEST_STRETCH, 2 * scan)) {
        const found = await send("GET", withQuery("audit", { ...filters, before: next, scan, limit: ENTRIES_ON_A_PAGE - entries.length }), { signal: mine.signal });
        [entries, next, head] = [[...entries, ...found.entries], found.next, head || found.head];
        isDone = next === undefined || entries.length >= ENTRIES_ON_A_PAGE;
        redraw();
      }
    } catch (error) {
      if (!mine.signal.aborted) problem = messageOf(error);
    }
    if (running === mine) running = undefined;
    redraw();
  }

  /** @param {Filters} filters */
  function start(filters) {
    [entries, next, head, isDone, round] = [[], filters.before, 0, false, round + 1];
    void goOn(filters);
  }

  function stop() {
    running?.abort();
    running = undefined;
  }

  /**
   * @param {Filters} filters
   * @returns {[string, string, () => void]} how it stands, and its button
   */
  function standing(filters) {
    const found = count(entries.length, "match", "matches");
    const left = next === undefined ? "" : `, with ${count(Number(next) - 1, "older entry", "older entries")} to go`;
    if (running) return [`Searching… ${found} so far${left}.`, "Stop", stop];
    if (!isDone) return [`${problem || "Stopped."} ${found} so far${left}.`, "Go on", () => goOn(filters)];
    const newer = filters.before ? 0 : connection.head.seq - head;
    const since = newer > 0 ? ` ${number(newer)} newer ${newer === 1 ? "entry has" : "entries have"} not been searched.` : "";
    return [(next === undefined ? `${found}.` : `The first ${found}.`) + since, "Search again", () => start(filters)];
  }

  return (/** @type {{filters: Filters, badEntry: number | undefined}} */ { filters, badEntry }) => {
    if (round === 0) start(filters);
    const [text, label, onclick] = standing(filters);
    const button = h("button", { type: "button", onclick }, label);
    return h("div.stack",
      h("div.status-line", h("p.small", { role: "status", "aria-busy": Boolean(running), class: problem ? "bad" : "faint" }, text), button),
      entryList(String(round), entries, badEntry, isDone && empty("No entry matches", "Every word must occur. Put a phrase in double quotes.")),
      isDone && paging({ next }));
  };
});
