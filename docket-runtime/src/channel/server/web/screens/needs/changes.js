// The fields in which an approver changes a call's arguments. What a field holds is exactly what is sent.

import { ExactNumber, readJson, writeJson } from "../../core/json.js";
import { h, visible } from "../../core/view.js";

/** @typedef {{name: string, kind: "text" | "number" | "json", given: string, typed: string}} Field */

/** @type {Map<string, Field[]>} by token, the fields of pending requests. They outlast a card, so that no edit is lost on another screen. */
export const drafts = new Map();

const MOST_ROWS = 16;
const MASK = /\[REDACTED[^\]]*\]/;

/**
 * A field would drop or hide some characters, so a text that has one is edited as JSON, with escapes.
 * @param {Record<string, unknown>} given the call's arguments
 * @returns {Field[]}
 */
export function fieldsFor(given) {
  const escape = (/** @type {string} */ character) => character.split("").map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`).join("");
  return Object.entries(given).map(([name, value]) => {
    if (typeof value === "string" && visible(value) === value) return { name, kind: "text", given: value, typed: value };
    const json = writeJson(value, 2).replace(/[^\n -~]/gu, (character) => (visible(character) === character ? character : escape(character)));
    return { name, kind: typeof value === "number" || value instanceof ExactNumber ? "number" : "json", given: json, typed: json };
  });
}

/** @param {Field[]} fields */
export const edited = (fields) => fields.filter(({ given, typed }) => typed !== given);

/** @param {Field} field */
function valueOf({ name, kind, given, typed }) {
  const mask = MASK.exec(given)?.[0];
  if (mask && typed.includes(mask)) throw new Error(`The value of ${name} has a masked secret, which a change would replace with its mask. Write the whole value, or deny the call.`);
  if (kind === "text") return typed;
  if (kind === "number" && !/^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/.test(typed.trim())) throw new Error(`Write ${name} as a plain number.`);
  try {
    return readJson(typed);
  } catch {
    throw new Error(`Write ${name} as JSON, with its texts in double quotes.`);
  }
}

/**
 * The new values, by name. It throws if one cannot be sent as it is written.
 * @param {Field[]} fields
 */
export const changesIn = (fields) => Object.fromEntries(edited(fields).map((field) => [field.name, valueOf(field)]));

/** @param {Record<string, unknown>} changes */
export const inWords = (changes) => Object.entries(changes).map(([name, value]) => `${name}=${writeJson(value)}`).join(" ");

/** @param {Field[]} fields */
function preview(fields) {
  try {
    return edited(fields).length > 0 ? `If you approve, the call is changed to ${inWords(changesIn(fields))}` : "Nothing is changed yet.";
  } catch {
    return "One of the values cannot be sent as it is written.";
  }
}

/**
 * @param {Field[]} fields
 * @param {{isEnded: boolean, onEnter: (event: KeyboardEvent) => void}} card
 */
export function changesView(fields, { isEnded, onEnter }) {
  const fieldView = (/** @type {Field} */ field) => {
    const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => (field.typed = target.value);
    // Not `disabled`, which would take the cursor out of the field in the middle of a word.
    const props = { "aria-label": field.name, value: field.typed, oninput, readonly: isEnded, spellcheck: "false", autocapitalize: "off", autocomplete: "off" };
    const rows = field.given.split("\n").length;
    const input = rows > 1 || field.given.length > 60 ? h("textarea.mono", { ...props, rows: Math.min(MOST_ROWS, rows + 1) }) : h("input.mono", { ...props, onkeydown: onEnter });
    return h("label.field", h("span", field.name, field.kind === "json" && h("small", " as JSON")), input);
  };
  return h("div.changes.stack", fields.map(fieldView), !isEnded && h("p.small", { class: edited(fields).length > 0 ? "held" : "faint" }, preview(fields)));
}
