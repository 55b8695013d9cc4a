// The keyboard's way through the list. A key presses a button of the card that has the focus, so it is guarded as a click is.

import { guard } from "../../core/steady.js";

/** @type {[string, string][]} */
export const KEYS = [["j k", "move"], ["y", "approve"], ["n", "deny"], ["r", "reason"], ["c", "change"], ["t", "this run"], ["p", "this project"], ["/", "search the log"]];

/**
 * Enter also picks a word in an input method, and that is no answer.
 * @param {KeyboardEvent} event
 */
export const isEnter = (event) => event.key === "Enter" && !event.isComposing && !event.repeat;

/** @param {Element | null | undefined} card */
const guardAll = (card) => card?.querySelectorAll("[data-guarded]").forEach(guard);

/**
 * @param {1 | -1} step
 * @param {Element | null | undefined} from
 */
function move(step, from) {
  const all = /** @type {HTMLElement[]} */ ([...document.querySelectorAll(".needs article.need")]);
  if (step < 0) all.reverse();
  const next = all.slice(all.findIndex((card) => card === from) + 1).find((card) => !card.matches(".ended"));
  /** @type {HTMLElement | null | undefined} */ (next?.querySelector(".fold[aria-expanded=false]"))?.click();
  next?.focus({ preventScroll: true });
  guardAll(next);
  queueMicrotask(() => next?.scrollIntoView({ block: next.offsetHeight > innerHeight * 0.7 ? "start" : "nearest" }));
}

let isUsingKeys = false;
addEventListener("keydown", () => (isUsingKeys = true), true);
addEventListener("pointerdown", () => (isUsingKeys = false), true);

/**
 * After an answer the keyboard goes on to the next card, unless the person has gone elsewhere meanwhile.
 * @param {HTMLElement | undefined} card
 */
export function leaveCard(card) {
  if (document.activeElement !== document.body && !card?.contains(document.activeElement)) return;
  card?.focus({ preventScroll: true });
  if (isUsingKeys) move(1, card);
}

/**
 * @param {Element | null | undefined} card
 * @param {string} key
 */
export function pressKeyIn(card, key) {
  const control = card?.querySelector(`[aria-keyshortcuts="${key}"]`);
  if (control instanceof HTMLInputElement) control.focus();
  if (!(control instanceof HTMLButtonElement)) return;
  const { top, bottom } = control.getBoundingClientRect();
  // The buttons are below the call, so while they are out of view a part of it may be unseen.
  if (key === "y" && (top < 0 || bottom > innerHeight)) {
    control.scrollIntoView({ block: "nearest" });
    guard(control);
  }
  control.click();
}

/** @param {KeyboardEvent} event */
export function onKey(event) {
  const target = /** @type {Element} */ (event.target);
  const card = /** @type {HTMLElement | null} */ (target.closest("article.need"));
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog")) return;
  if (event.key === "Escape") return card?.focus();
  if (target.matches("input, textarea, select") || event.key.length > 1) return;
  if ("jk".includes(event.key)) move(event.key === "j" ? 1 : -1, card);
  else if ("ynrctp".includes(event.key)) void (event.repeat || pressKeyIn(card, event.key));
  // Perhaps typing that was meant for a field or another window, in which a "y" may follow.
  else return void (event.key === " " && target.matches("button") ? undefined : guardAll(card));
  event.preventDefault();
}
