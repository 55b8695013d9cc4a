// The control for everything that changes something. A press acts, or says in that very place why it does not.

import { reloadAll } from "../core/data.js";
import { messageOf } from "../core/http.js";
import { session } from "../core/session.js";
import { isGuarded } from "../core/steady.js";
import { component, h, redraw } from "../core/view.js";
import { announce } from "./announce.js";
import { openDialog } from "./dialog.js";

/**
 * @typedef {object} Action
 * @property {string} label
 * @property {(values: Record<string, string>) => unknown} run does it, or throws why not. It gets the values of `confirm.fields`.
 * @property {"primary" | "danger" | "quiet"} [tone]
 * @property {import("./dialog.js").Question} [confirm] asks first, in a dialog. Name the thing in its title.
 * @property {string} [done] what to announce afterwards
 * @property {string} [name] for a screen reader, where the label does not say what it acts on
 * @property {string} [shortcut] the key that presses it
 * @property {boolean} [submits] whether Enter in its form presses it
 */

const PROBLEM_STAYS_MS = 15_000;

const control = component((self) => {
  let [isBusy, problem, timer] = [false, "", 0];
  self.signal.addEventListener("abort", () => clearTimeout(timer));

  /** @param {string} text */
  function tell(text) {
    problem = text;
    clearTimeout(timer);
    if (text) timer = setTimeout(() => tell(""), PROBLEM_STAYS_MS);
    // Its row may have left while the server was asked.
    if (text && self.signal.aborted) announce(text, "bad");
    redraw();
  }

  /**
   * @param {Action} action
   * @param {MouseEvent} event
   */
  async function press({ label, run, tone, confirm, done }, event) {
    event.preventDefault();
    if (isBusy) return tell("Your last press is still on its way.");
    if (isGuarded(/** @type {Element} */ (event.currentTarget))) return tell("This had only just appeared or moved, so nothing was done. Press again.");
    tell("");
    if (confirm) return openDialog(confirm, { label: confirm.label ?? label.replace(/…$/, ""), run, tone: tone === "danger" ? tone : "primary", done });
    isBusy = true;
    try {
      await run({});
      tell("");
      if (done) announce(done);
    } catch (error) {
      tell(messageOf(error));
    }
    isBusy = false;
    void reloadAll();
  }

  return (/** @type {Action} */ action) => {
    const { label, tone, name, shortcut, submits } = action;
    const onclick = (/** @type {MouseEvent} */ event) => press(action, event);
    const props = { type: submits ? "submit" : "button", class: tone, "data-guarded": true, "aria-busy": isBusy, "aria-label": name, "aria-keyshortcuts": shortcut, onclick };
    return h("span.action", h("button", props, label), problem && h("span.problem", { role: "alert" }, problem));
  };
});

/**
 * A viewer gets nothing. Put actions in an `h("div.actions", …)`, which gives their errors a line.
 * @param {Action & {key?: unknown}} action
 */
export const action = (action) => session.mayAct && control({ key: action.label, ...action });
