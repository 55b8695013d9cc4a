// The keys that work on every screen.

import { go, href } from "./core/address.js";

const searchField = () => /** @type {HTMLElement | null} */ (document.querySelector("main input[type=search]"));

/** Leads to this screen's search, or else to the log's. */
function search() {
  if (!searchField()) go(href(["log"]));
  queueMicrotask(() => searchField()?.focus());
}

const SHORTCUTS = new Map([["/", search], ["i", () => go(href([]))], ["f", () => go(href(["fleet"]))]]);

/** @param {KeyboardEvent} event */
export function onShortcut(event) {
  const shortcut = SHORTCUTS.get(event.key);
  const isTyping = /** @type {Element} */ (event.target).matches("input, textarea, select") || document.querySelector("dialog");
  if (!shortcut || isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  shortcut();
}
