// A row that opens to show more. What it holds is drawn, and so read from the server, only while it is open.

import { component, h } from "../core/view.js";
import { icon } from "./icons.js";

/** @typedef {import("../core/view.js").Child} Child */

export const fold = component(() => {
  /** @type {boolean | undefined} */
  let isOpen;
  return (/** @type {{summary: Child, body: () => Child, startsOpen?: boolean}} */ { summary, body, startsOpen = false }) => {
    isOpen ??= startsOpen;
    const ontoggle = (/** @type {{target: HTMLDetailsElement}} */ { target }) => (isOpen = target.open);
    return h("details.disclosure", { open: isOpen, ontoggle }, h("summary", summary, icon("down")), isOpen && h("div.stack", body()));
  };
});
