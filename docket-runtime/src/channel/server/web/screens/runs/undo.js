// Takes a run back: first a preview, then exactly what that showed.

import { go } from "../../core/address.js";
import { Failure, messageOf, send } from "../../core/http.js";
import { session } from "../../core/session.js";
import { component, h, redraw } from "../../core/view.js";
import { action } from "../../parts/action.js";
import { announce } from "../../parts/announce.js";
import { count } from "../../parts/format.js";
import { badge, empty, notice, page, section } from "../../parts/layout.js";
import { runAddress } from "./page.js";

/**
 * @typedef {{action: "restore" | "remove" | "keep" | "leave", path: string, detail?: string, uncertain: boolean}} Item
 * @typedef {{items: Item[], cannot_undo: string[], is_running: boolean, plan: string | null, reason: string | null}} Preview
 * @typedef {import("./page.js").Run} Run
 */

/** A large workspace takes a while to compare and to put back. */
const LIMIT_MS = 300_000;
/** @type {Record<Item["action"], import("../../parts/layout.js").Tone>} */
const TONES = { restore: "good", remove: "held", keep: "plain", leave: "bad" };

/** @param {Item[]} items */
const itemList = (items) =>
  h("ul.rows", items.map(({ action, path, detail, uncertain }) =>
    h("li", h("div.file-line", h("code", path), badge(action, TONES[action])), detail && h("p.small.faint", detail), uncertain && h("p.small.held", "Someone other than the run may have changed it."))));

/** The preview is never refreshed behind the person's back, since a press carries out the one that is shown. */
const undoPreview = component((self) => {
  /** @type {{preview?: Preview, error?: string, failed?: Item[]} | undefined} */
  let state;
  let isOutdated = false;

  /** @param {Run} run */
  async function look(run) {
    state = {};
    state = await send("GET", `runs/${run.id}/undo`, { signal: self.signal, limitMs: LIMIT_MS }).then((preview) => ({ preview }), (error) => ({ error: messageOf(error) }));
    redraw();
  }

  /**
   * @param {Run} run
   * @param {string | null} plan
   */
  async function undo(run, plan) {
    try {
      const { failed, is_complete } = await send("POST", `runs/${run.id}/undo`, { body: { plan }, limitMs: LIMIT_MS });
      announce(is_complete ? `${run.run} is undone.` : `${run.run} is partly undone.`);
      if (failed.length > 0) state = { failed };
      else if (!self.signal.aborted) go(runAddress(run.id), { replace: true });
    } catch (error) {
      if (!(error instanceof Failure && error.status === 409)) throw error;
      isOutdated = true;
      await look(run);
    }
  }

  return (/** @type {{run: Run}} */ { run }) => {
    if (!state) void look(run);
    const { preview, error, failed } = state ?? {};
    if (failed) return section({ title: "These could not be taken back" }, itemList(failed));
    if (error) return h("div.notice.bad.row", { role: "alert" }, error, h("button", { type: "button", onclick: () => look(run) }, "Try again"));
    if (!preview) return h("div.loading", { "aria-busy": true }, "Comparing the files…");
    const { items, cannot_undo, is_running, plan, reason } = preview;
    const changes = items.filter(({ action }) => action === "restore" || action === "remove").length;
    return h("div.page.readable",
      isOutdated && h("div.notice.held", { role: "alert" }, "The files had changed since your preview, so nothing was undone. This is how it stands now."),
      reason && empty("This server cannot undo anything here", reason),
      plan && is_running && notice("held", "The run still has processes, which the undo ends first."),
      items.length > 0 && section({ title: plan ? "What would happen" : "What is left as it is" }, itemList(items)),
      cannot_undo.length > 0 && section({ title: "Undo cannot take back" }, h("ul.rows.small", cannot_undo.map((effect) => h("li", effect)))),
      h("div.actions",
        plan && action({ key: plan, label: changes > 0 ? `Undo ${count(changes, "change")}` : "Finish the undo", tone: "primary", run: () => undo(run, plan) }),
        h("a.button", { href: runAddress(run.id) }, "Go back")));
  };
});

/** @param {Run} run */
export const undoButton = (run) =>
  session.mayAct && run.undone !== "yes" && (run.files_changed > 0 || run.commits.length > 0 || run.unknown > 0) && h("a.button", { href: runAddress(run.id, { undo: "preview" }) }, "Undo…");

/** @param {Run} run */
export const undoPage = (run) =>
  page({ title: `Undo ${run.run}`, lead: ["A preview, in ", h("code", run.workspace), ". Nothing has been changed yet."], back: { label: "The run", href: runAddress(run.id) } },
    undoPreview({ run }));
