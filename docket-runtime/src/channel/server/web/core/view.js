// Describes elements, and patches the document to match. An element that keeps its key is never made again, so its
// focus, selection, typed text and scroll stay. Text is only ever written as text.

/**
 * @typedef {Record<string, any>} Props attributes by their names in HTML, `on…` handlers, and a `key`
 * @typedef {{tag: string | Setup<any>, key: unknown, props: any, children: Child[]}} View
 * @typedef {View | string | number | false | null | undefined | Children} Child
 * @typedef {Array<Child>} Children
 * @typedef {object} Mounted
 * @property {Element | Text} node
 * @property {View} view
 * @property {Map<unknown, Mounted>} children
 * @property {{draw: (props: any) => View, life: AbortController}} [instance]
 */

/**
 * Runs once for each instance of a component, and gives the function that draws it. Variables in between are its state.
 * @template Given
 * @typedef {(self: {signal: AbortSignal, element: () => HTMLElement | undefined}) => (props: Given) => View} Setup
 */

const TEXT = "#text";
const SVG = "http://www.w3.org/2000/svg";

/**
 * Escapes the characters that hide or reorder text.
 * @param {string} text
 */
export function visible(text) {
  return text.replace(/(?![\n\t])[\p{Cc}\p{Default_Ignorable_Code_Point}\p{Zl}\p{Zp}]/gu, (c) => `\\u{${c.codePointAt(0)?.toString(16)}}`);
}

/**
 * An element, as in `h("a.button.quiet", {href}, "Open")`. The props may be left out. Siblings that come and go need a `key`.
 * @param {string} selector a tag, and its classes after dots
 * @param {Props | Child} [first]
 * @param {...Child} rest
 * @returns {View}
 */
export function h(selector, first, ...rest) {
  const hasProps = Boolean(first) && Object.getPrototypeOf(first) === Object.prototype && !("tag" in Object(first));
  const { key, ...props } = hasProps ? /** @type {Props} */ (first) : /** @type {Props} */ ({});
  const [tag, ...classes] = selector.split(".");
  props.class = [...classes, props.class].filter(Boolean).join(" ") || undefined;
  return { tag, key, props, children: hasProps ? rest : [/** @type {Child} */ (first), ...rest] };
}

/**
 * A part with state of its own, which lasts as long as it is drawn at the same place or with the same `key`.
 * Its `signal` aborts when it leaves the page.
 * @template Given
 * @param {Setup<Given>} setup
 * @returns {(props: Given & {key?: unknown}) => View}
 */
export const component = (setup) => (props) => ({ tag: setup, key: props.key, props, children: [] });

/** @type {((patch: () => void) => void)[]} */
const wrappers = [];
let drawNow = () => {};
let isDue = false;

/** Draws again soon. Every `on…` handler and every answer from the server does this already. */
export function redraw() {
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    drawNow();
  });
}

/**
 * Lets a module look at the page before and after each change.
 * @param {(patch: () => void) => void} wrapper
 */
export function aroundEachDraw(wrapper) {
  wrappers.push(wrapper);
}

/**
 * @param {Element} root
 * @param {() => Child} describe
 */
export function mount(root, describe) {
  let children = new Map();
  root.replaceChildren();
  const patch = () => void (children = patchChildren(root, children, [describe()]));
  drawNow = () => wrappers.reduce((/** @type {() => void} */ inner, wrapper) => () => wrapper(inner), patch)();
  redraw();
}

/**
 * @param {Element} parent
 * @param {Map<unknown, Mounted>} before
 * @param {Child[]} children
 */
function patchChildren(parent, before, children) {
  /** @type {Map<unknown, Mounted>} */
  const after = new Map();
  for (const [key, view] of keyed(children, "")) {
    const unique = after.has(key) ? Symbol() : key;
    after.set(unique, patch(parent, before.get(unique), view));
  }
  const kept = new Set([...after.values()].map(({ node }) => node));
  for (const [key, old] of before) if (after.get(key) !== old) retire(old);
  for (const node of [...parent.childNodes]) if (!kept.has(/** @type {Element} */ (node))) node.remove();
  let next = parent.firstChild;
  for (const node of kept) {
    // Moving an element would take the focus out of it, so its siblings move instead.
    if (node === next || (node.parentNode === parent && node.contains(document.activeElement))) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
  return after;
}

/**
 * A child without a key is known by its place, which a gap or a list before it does not change.
 * @param {Child[]} children
 * @param {string} path
 * @returns {[string, View][]}
 */
function keyed(children, path) {
  return children.flatMap((child, place) => {
    if (Array.isArray(child)) return keyed(child, `${path}${place}.`);
    if (child === false || child === null || child === undefined || child === "") return [];
    const isView = typeof child === "object" && !(child instanceof Number);
    const view = isView ? child : { tag: TEXT, key: undefined, props: String(child), children: [] };
    return [/** @type {[string, View]} */ ([view.key === undefined ? path + place : `key ${view.key}`, view])];
  });
}

/**
 * @param {Element} parent
 * @param {Mounted | undefined} old
 * @param {View} view
 * @returns {Mounted}
 */
function patch(parent, old, view) {
  const same = old?.view.tag === view.tag ? old : undefined;
  if (same?.view === view && !same.instance) return same;
  if (typeof view.tag === "function") return patchComponent(parent, same, view, view.tag);
  const mounted = same ?? { node: create(parent, view.tag), view: { ...view, props: {} }, children: new Map() };
  if (mounted.node instanceof Text) {
    if (mounted.view.props !== view.props) mounted.node.data = visible(view.props);
  } else {
    mounted.children = patchChildren(mounted.node, mounted.children, view.children);
    patchProps(mounted, mounted.node, view.props);
  }
  mounted.view = view;
  return mounted;
}

/**
 * @param {Element} parent
 * @param {Mounted | undefined} same
 * @param {View} view
 * @param {Setup<any>} setup
 */
function patchComponent(parent, same, view, setup) {
  /** @type {Mounted} */
  const mounted = same ?? { node: new Text(), view, children: new Map() };
  if (!mounted.instance) {
    const life = new AbortController();
    const element = () => (mounted.node instanceof HTMLElement ? mounted.node : undefined);
    mounted.instance = { life, draw: setup({ signal: life.signal, element }) };
  }
  const old = mounted.children.get(0);
  const inner = patch(parent, old, drawSafely(mounted.instance.draw, view.props));
  if (old && old !== inner) retire(old);
  mounted.children.set(0, inner);
  return Object.assign(mounted, { node: inner.node, view });
}

/**
 * Data that one component cannot show costs only that component.
 * @param {(props: unknown) => View} draw
 * @param {unknown} props
 */
function drawSafely(draw, props) {
  try {
    return draw(props);
  } catch (error) {
    console.error(error);
    return h("p.problem", `This part cannot be shown: ${error}`);
  }
}

/**
 * @param {Element} parent
 * @param {string} tag
 */
function create(parent, tag) {
  if (tag === TEXT) return new Text();
  return tag === "svg" || parent.namespaceURI === SVG ? document.createElementNS(SVG, tag) : document.createElement(tag);
}

/** @param {Mounted} mounted */
function retire({ instance, children }) {
  instance?.life.abort();
  children.forEach(retire);
}

/**
 * A prop is written only when its description changes, so what a person has typed, ticked or opened stays.
 * @param {Mounted} mounted
 * @param {Element} element
 * @param {Props} props
 */
function patchProps(mounted, element, props) {
  const before = mounted.view.props;
  for (const name of Object.keys({ ...before, ...props })) {
    const value = props[name];
    if (name.startsWith("on")) {
      if (!(name in before)) Reflect.set(element, name, (/** @type {Event} */ event) => void (mounted.view.props[name]?.(event), redraw()));
    } else if (name === "style") {
      const { style } = /** @type {HTMLElement} */ (element);
      for (const rule of Object.keys({ ...before.style, ...value })) if (value?.[rule] !== before.style?.[rule]) style.setProperty(rule, value?.[rule] ?? "");
    } else if (value !== before[name] || (name === "value" && element instanceof HTMLSelectElement)) {
      setProp(element, name, value);
    }
  }
}

/**
 * @param {Element} element
 * @param {string} name
 * @param {unknown} value
 */
function setProp(element, name, value) {
  const isAbsent = value === undefined || value === null || (value === false && !name.startsWith("aria-"));
  if (name === "checked") Reflect.set(element, name, Boolean(value));
  else if (name === "value" && element.matches("input, textarea, select")) {
    if (Reflect.get(element, name) !== String(value ?? "")) Reflect.set(element, name, value ?? "");
  } else if (isAbsent || (name === "href" && !/^(#\/|https?:\/\/)/i.test(String(value)))) element.removeAttribute(name);
  else element.setAttribute(name, value === true && !name.startsWith("aria-") ? "" : name === "value" ? String(value) : visible(String(value)));
}
