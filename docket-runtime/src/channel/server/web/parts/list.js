// Lists and tables that change while a person uses them.
//
// While the pointer or the keyboard is in a list, or just after a touch, its rows keep their places.
// New rows are added only at the end; the others wait behind a notice. A row that has left stays at its height, marked as gone.

import { component, h, redraw } from "../core/view.js";

/** @typedef {import("../core/view.js").Child} Child */
/** @typedef {import("../core/view.js").View} View */

/**
 * @template Item
 * @typedef {object} List
 * @property {Item[]} items
 * @property {(item: Item) => unknown} keyOf
 * @property {(item: Item, isGone: boolean) => View} row an `li`, unless `frame` wants something else
 * @property {(rows: View[]) => View} [frame] by default a `ul.rows`
 * @property {Child} [empty] shown in place of no rows
 * @property {unknown} [key] change it with the filters, so that the old rows go at once
 */

const AFTER_A_TOUCH_MS = 8000;

let touchedAt = -Infinity;
for (const name of ["touchstart", "touchend"]) addEventListener(name, () => (touchedAt = performance.now()), { passive: true, capture: true });

/** @param {HTMLElement | undefined} list */
function isInUse(list) {
  if (!list) return false;
  const isPointedAt = matchMedia("(hover: hover)").matches && list.matches(":hover");
  return isPointedAt || performance.now() - touchedAt < AFTER_A_TOUCH_MS || Boolean(list.querySelector(":focus-visible") ?? document.querySelector("dialog"));
}

const steadyList = component((self) => {
  /** @type {Map<unknown, unknown>} */
  let shown = new Map();
  let isReleased = false;

  function release() {
    isReleased = true;
    self.element()?.focus({ preventScroll: true });
  }

  return (/** @type {List<any>} */ { items, keyOf, row, frame = (rows) => h("ul.rows", rows), empty }) => {
    const latest = new Map(items.map((item) => [keyOf(item), item]));
    const isHeld = !isReleased && shown.size > 0 && isInUse(self.element());
    const elements = isHeld ? [...(self.element()?.querySelectorAll("[data-row]") ?? [])].filter((row) => row.closest(".live") === self.element()) : [];
    const heights = new Map([...shown.keys()].map((key, place) => [key, elements[place]?.getBoundingClientRect().height]));
    isReleased = false;
    if (isHeld) {
      const keys = [...latest.keys()];
      const lastKept = keys.map((key) => shown.has(key)).lastIndexOf(true);
      for (const [place, key] of keys.entries()) if (shown.has(key) || place > lastKept) shown.set(key, latest.get(key));
    } else {
      shown = latest;
    }
    const waiting = [...latest.keys()].filter((key) => !shown.has(key)).length;
    const rows = [...shown].map(([key, item]) => {
      const [isGone, height] = [!latest.has(key), heights.get(key)];
      const view = row(item, isGone);
      const style = { ...view.props.style, [view.tag === "tr" ? "height" : "min-height"]: height && isGone ? `${height}px` : undefined };
      return { ...view, key, props: { ...view.props, style, "data-row": true, "data-gone": isGone } };
    });
    return h("div.live", { tabindex: -1, onpointerleave: redraw },
      h("div.news", waiting > 0 && h("button", { type: "button", onclick: release }, `${waiting} new`)),
      rows.length > 0 ? frame(rows) : empty);
  };
});

/**
 * @template Item
 * @param {List<Item>} list
 */
export const liveList = (list) => steadyList(list);

/**
 * @template Item
 * @typedef {object} Column
 * @property {string} name
 * @property {(item: Item, isGone: boolean) => Child} cell
 * @property {string} [class] `main` takes the spare width, and a line of its own on a phone; `number` is set to the
 *   right; `wide-only` is left out on a phone; `labelled` shows the column's name there
 */

/**
 * A live table. On a phone, each row becomes a few lines.
 * @template Item
 * @param {Omit<List<Item>, "row" | "frame"> & {label: string, columns: Column<Item>[]}} table
 */
export function liveTable({ label, columns, ...list }) {
  const head = h("thead", h("tr", columns.map((column) => h("th", { scope: "col", class: column.class }, column.name))));
  return liveList({
    ...list,
    row: (item, isGone) => h("tr", columns.map((column) => h("td", { class: column.class, "data-label": column.name }, column.cell(item, isGone)))),
    frame: (rows) => h("div.table", { role: "group", "aria-label": label, tabindex: 0 }, h("table", head, h("tbody", rows))),
  });
}
