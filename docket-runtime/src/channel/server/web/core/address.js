// Every screen, filter and page has an address in the fragment, such as `#/tasks?status=blocked`. Back and reload
// return to it, and to how far it was scrolled.

import { isAnyLoading } from "./data.js";
import { withQuery } from "./http.js";
import { aroundEachDraw, redraw } from "./view.js";

/** @typedef {{path: string[], query: Record<string, string | undefined>}} Place */

/** Browsers limit how often the history may be written. */
const SAVE_SCROLL_MS = 150;

const isSignInCode = () => /^#[^/]/.test(location.hash);

/** The code of the sign-in link that opened the page, or empty. It leaves the address bar at once. */
export const signInCode = isSignInCode() ? location.hash.slice(1) : "";
if (signInCode) history.replaceState(null, "", "#/");

/** Where the person is. */
export const place = parse();

/** @type {number | undefined} where to scroll once the screen has its data */
let scrollDue = history.state?.scroll;
let isFocusDue = false;
let saving = 0;

/** @returns {Place} */
function parse() {
  const [, path, query] = /^#?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  const decode = (/** @type {string} */ part) => new URLSearchParams(`part=${part.replace(/[+&]/g, encodeURIComponent)}`).get("part") ?? "";
  return { path: path.split("/").filter(Boolean).map(decode), query: Object.fromEntries(new URLSearchParams(query)) };
}

/**
 * An address for a link, as in `href(["tasks", id])` or `href(["log"], {agent})`.
 * @param {string[]} path
 * @param {Record<string, unknown>} [query]
 */
export const href = (path, query) => withQuery(`#/${path.map(encodeURIComponent).join("/")}`, query);

/**
 * This screen's address with some parameters changed. An empty value takes one away.
 * @param {Record<string, unknown>} changes
 */
export const hrefWith = (changes) => href(place.path, { ...place.query, ...changes });

/**
 * @param {string} address
 * @param {{replace?: boolean, keepsScroll?: boolean}} [options] `replace` leaves no step for Back, as for each letter of a search
 */
export function go(address, { replace = false, keepsScroll = false } = {}) {
  if (address === location.hash) return;
  saveScroll();
  const scroll = keepsScroll ? scrollY : 0;
  history[replace ? "replaceState" : "pushState"]({ scroll }, "", address);
  arrive(keepsScroll ? undefined : 0);
}

/** @param {number | undefined} scroll */
function arrive(scroll) {
  const former = href(place.path);
  clearTimeout(saving);
  Object.assign(place, parse());
  isFocusDue ||= href(place.path) !== former;
  scrollDue = scroll;
  redraw();
}

function saveScroll() {
  if (scrollDue === undefined) history.replaceState({ scroll: scrollY }, "");
}

history.scrollRestoration = "manual";
addEventListener("popstate", () => (isSignInCode() ? location.reload() : arrive(history.state?.scroll ?? 0)));
addEventListener("scroll", () => (clearTimeout(saving), (saving = setTimeout(saveScroll, SAVE_SCROLL_MS))));
addEventListener("beforeunload", saveScroll);
for (const name of ["wheel", "touchmove", "keydown", "pointerdown"]) addEventListener(name, () => (scrollDue = undefined), { passive: true, capture: true });

addEventListener("click", (event) => {
  const link = event.target instanceof Element ? event.target.closest("a[href^='#/']") : null;
  if (!link || event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(String(link.getAttribute("href")), { keepsScroll: link.hasAttribute("data-keeps-scroll") });
});

aroundEachDraw((patch) => {
  patch();
  const heading = /** @type {HTMLElement | null} */ (document.querySelector("main h1"));
  if (!heading) return;
  if (isFocusDue) heading.focus({ preventScroll: true });
  isFocusDue = false;
  if (scrollDue === undefined) return;
  scrollTo(0, scrollDue);
  if (scrollDue === 0 || (!isAnyLoading() && Math.abs(scrollY - scrollDue) < 1)) scrollDue = undefined;
});
