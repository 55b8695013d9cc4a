// Keeps a press from landing on something that the person did not aim at.
//
// When the page changes, it is scrolled so that the control under the pointer stays where it is. A control that has
// appeared or moved all the same is guarded for a moment: it looks disabled, and a press on it only says why.

import { aroundEachDraw } from "./view.js";

/** Longer than it takes to see a change and hold back a finger. */
const GUARD_MS = 600;
/** After a smaller move, the pointer is still on the same control. */
const SMALL_MOVE_PX = 8;

/** @type {WeakMap<Element, number>} the timer that ends each guard */
const guards = new WeakMap();
let width = innerWidth;

/** @param {Element | null | undefined} control */
export const isGuarded = (control) => Boolean(control && guards.has(control));

/** @param {Element} control */
export function guard(control) {
  clearTimeout(guards.get(control));
  control.setAttribute("aria-disabled", "true");
  const lift = () => (guards.delete(control), control.removeAttribute("aria-disabled"));
  guards.set(control, setTimeout(lift, GUARD_MS));
}

const measure = () => new Map([...document.querySelectorAll("[data-guarded]")].map((control) => [control, control.getBoundingClientRect()]));

/** The control that the person is at, if it scrolls with the page. */
function anchor() {
  const pointedAt = matchMedia("(hover: hover)").matches ? document.querySelector("main :is(button, a, summary, input, textarea, select):hover") : null;
  const control = pointedAt ?? document.querySelector("main :focus-visible:not(h1)");
  const { top = -1, bottom = -1 } = control?.getBoundingClientRect() ?? {};
  return control && bottom > 0 && top < innerHeight && !control.closest(".news") ? { control, top } : undefined;
}

aroundEachDraw((patch) => {
  const [before, held] = [measure(), anchor()];
  patch();
  const shift = held?.control.isConnected && held.control.getClientRects().length > 0 ? held.control.getBoundingClientRect().top - held.top : 0;
  if (Math.abs(shift) >= 1) scrollBy(0, shift);
  for (const [control, now] of measure()) {
    const was = before.get(control);
    if (!was || Math.abs(was.top - now.top) > SMALL_MOVE_PX || Math.abs(was.left - now.left) > SMALL_MOVE_PX) guard(control);
  }
});

addEventListener("resize", () => {
  // A phone's keyboard and address bar change only the height, which moves nothing.
  if (innerWidth !== width) for (const control of measure().keys()) guard(control);
  width = innerWidth;
});
