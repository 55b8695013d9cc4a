// Asks before an action, and takes what it needs. The dialog belongs to the page, so it outlives the row that opened it.

import { place } from "../core/address.js";
import { aroundEachDraw, h, redraw } from "../core/view.js";
import { action } from "./action.js";

/**
 * @typedef {object} Field
 * @property {string} name
 * @property {string} label
 * @property {string} [value] what it starts with
 * @property {string} [hint]
 * @property {boolean} [isRequired]
 * @property {number} [lines] more than one makes it a text area
 * @property {[string, string][]} [options] values and their labels, which make it a menu
 *
 * @typedef {object} Question
 * @property {string} title
 * @property {import("../core/view.js").Child} [text] what will happen
 * @property {Field[]} [fields]
 * @property {string} [label] of the button that says yes, if not the action's own
 * @property {boolean} [isWide]
 */

/** @type {{question: Question, yes: import("./action.js").Action, values: Record<string, string>, at: string[]} | undefined} */
let asked;

/**
 * @param {Question} question
 * @param {import("./action.js").Action} yes
 */
export function openDialog(question, yes) {
  const values = Object.fromEntries((question.fields ?? []).map(({ name, value, options }) => [name, value ?? options?.[0]?.[0] ?? ""]));
  asked = { question, yes, values, at: place.path };
  redraw();
}

const element = () => document.querySelector("dialog");

/** Closing the element first gives the focus back to where it came from. */
function close() {
  element()?.close();
  asked = undefined;
  redraw();
}

/**
 * @param {Field} field
 * @param {Record<string, string>} values
 */
function fieldView({ name, label, hint, isRequired, lines = 1, options }, values) {
  const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => (values[name] = target.value);
  const props = { name, value: values[name], oninput, "aria-required": isRequired, "aria-describedby": hint && `hint-${name}`, autocomplete: "off" };
  const choices = options?.map(([value, text]) => h("option", { value }, text));
  const input = choices ? h("select", props, choices) : lines > 1 ? h("textarea", { ...props, rows: lines }) : h("input", props);
  return h("div.field", h("label", h("span", label), input), hint && h("small", { id: `hint-${name}` }, hint));
}

export function dialog() {
  if (asked && String(asked.at) !== String(place.path)) asked = undefined;
  const mine = asked;
  if (!mine) return undefined;
  const { question, yes, values } = mine;
  async function run() {
    const missing = question.fields?.find(({ name, isRequired }) => isRequired && !values[name].trim());
    if (missing) throw new Error(`Fill in “${missing.label}” first.`);
    await yes.run(values);
    if (asked === mine) close();
  }
  const oncancel = (/** @type {Event} */ event) => (event.preventDefault(), close());
  return h("dialog", { "aria-labelledby": "question", class: question.isWide && "wide", oncancel },
    h("form", { onsubmit: (/** @type {Event} */ event) => event.preventDefault() },
      h("h2", { id: "question" }, question.title),
      question.text && h("div.dialog-text", question.text),
      question.fields?.map((field) => fieldView(field, values)),
      h("div.actions", h("button", { type: "button", onclick: close }, "Go back"), action({ ...yes, run, submits: true }))));
}

aroundEachDraw((patch) => {
  patch();
  if (element()?.open === false) element()?.showModal();
});
