// Search, filters and paging. Their state is the address, so Back and reload keep it.

import { go, href, hrefWith, place } from "../core/address.js";
import { component, h } from "../core/view.js";
import { icon } from "./icons.js";

/**
 * @typedef {object} Filter
 * @property {string} name its parameter in the address
 * @property {string} label
 * @property {(string | [string, string])[]} [options] values, or values with labels, which make it a menu
 * @property {string} [any] the menu's label for no filter
 * @property {"search" | "text" | "datetime-local"} [type] `search` is the wide field that the key `/` leads to
 */

const TYPING_PAUSE_MS = 250;

/**
 * A new filter starts from the first page.
 * @param {string} name
 * @param {string} value
 * @param {boolean} replace
 */
const setFilter = (name, value, replace) => go(hrefWith({ [name]: value, before: "" }), { replace, keepsScroll: true });

const textFilter = component((self) => {
  let timer = 0;
  self.signal.addEventListener("abort", () => clearTimeout(timer));
  return (/** @type {Filter} */ { name, label, type = "text" }) => {
    const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => {
      clearTimeout(timer);
      timer = setTimeout(() => setFilter(name, target.value, Boolean(place.query[name])), TYPING_PAUSE_MS);
    };
    const input = { type, name, value: place.query[name] ?? "", oninput, autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
    if (type === "search") return h("label.search", icon("search"), h("input", { ...input, "aria-label": label, placeholder: label }));
    return h("label.filter", h("span", label), h("input", input));
  };
});

/** @param {Filter} filter */
function menuFilter({ name, label, options = [], any = "Any" }) {
  const value = place.query[name] ?? "";
  const pairs = [["", any], ...options.map((option) => (typeof option === "string" ? [option, option] : option))];
  if (!pairs.some(([known]) => known === value)) pairs.push([value, value]);
  const onchange = (/** @type {{target: HTMLSelectElement}} */ { target }) => setFilter(name, target.value, false);
  const choices = pairs.map(([value, text]) => h("option", { key: value, value }, text));
  return h("label.filter", { key: name }, h("span", label), h("select", { name, value, onchange, "aria-label": label }, choices));
}

/** On a phone, all but the search fold away behind a button. */
export const filterBar = component(() => {
  let isOpen = false;
  return (/** @type {{filters: Filter[]}} */ { filters }) => {
    const view = (/** @type {Filter} */ filter) => (filter.options ? menuFilter(filter) : textFilter({ ...filter, key: filter.name }));
    const others = filters.filter(({ type }) => type !== "search");
    const inUse = others.filter(({ name }) => place.query[name]).length;
    const cleared = hrefWith(Object.fromEntries([...filters.map(({ name }) => [name, ""]), ["before", ""]]));
    return h("div.filters", { role: "search", class: isOpen && "open" },
      filters.filter(({ type }) => type === "search").map(view),
      others.length > 0 && h("button.narrow-only", { type: "button", "aria-expanded": isOpen, onclick: () => (isOpen = !isOpen) }, inUse > 0 ? `Filters (${inUse})` : "Filters"),
      others.map(view),
      h("a.clear", { href: cleared, class: !filters.some(({ name }) => place.query[name]) && "idle" }, "Clear"));
  };
});

/**
 * Links to the next page and the first. The page is the parameter `before`.
 * @param {{next?: string | number | null, summary?: string}} paging `next` is the server's
 */
export const paging = ({ next, summary }) =>
  h("div.paging",
    h("span.faint", summary),
    place.query.before && h("a.button", { href: hrefWith({ before: "" }) }, "Newest"),
    next !== undefined && next !== null && h("a.button", { href: hrefWith({ before: next }) }, "Older"));

/**
 * A few choices side by side, such as periods. The first is the default.
 * @param {string} label
 * @param {string} name its parameter in the address
 * @param {[string, string][]} options values with labels
 * @param {Record<string, unknown>} [also] other parameters that a choice sets, such as the page
 */
export const choices = (label, name, options, also) =>
  h("div.choices", { role: "group", "aria-label": label }, options.map(([value, text], index) => {
    const address = href(place.path, { ...place.query, ...also, [name]: index > 0 && value });
    return h("a", { href: address, "data-keeps-scroll": true, "aria-current": (place.query[name] ?? options[0][0]) === value ? "true" : undefined }, text);
  }));
