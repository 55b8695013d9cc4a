// Says what has just happened, in a line that a screen reader also reads out.

import { h, redraw } from "../core/view.js";

const STAYS_MS = { good: 4000, bad: 15_000, unseen: 4000 };

/** @type {{text: string, tone: keyof typeof STAYS_MS, number: number} | undefined} */
let latest;
let [count, timer] = [0, 0];

/**
 * @param {string} text
 * @param {keyof typeof STAYS_MS} [tone] `unseen` is only for a screen reader, where the page already shows the news
 */
export function announce(text, tone = "good") {
  if (tone === "unseen" && latest && latest.tone !== "unseen") return;
  latest = { text, tone, number: ++count };
  clearTimeout(timer);
  timer = setTimeout(() => ((latest = undefined), redraw()), STAYS_MS[tone]);
  redraw();
}

export const announcement = () => h("div.announcement", { role: "status" }, latest && h("p", { key: latest.number, class: latest.tone }, latest.text));
