// The fields in which an approver changes a call's arguments.

import { element, visible } from "./inbox.js";

/**
 * Whether a one-line field can show the value exactly. If it cannot, the screen and the call would differ.
 * @param {unknown} value
 */
function fitsInField(value) {
  if (typeof value === "string") return !value.includes("\n") && visible(value) === value;
  if (typeof value === "number") return Math.abs(value) <= Number.MAX_SAFE_INTEGER;
  return typeof value === "boolean" || "rawJSON" in Object(value);
}

/** @param {unknown} value */
const fieldText = (value) => (typeof value === "string" ? value : JSON.stringify(value));

export class ChangeFields {
  /** @param {Record<string, unknown>} given the call's arguments */
  constructor(given) {
    this.fields = Object.entries(given).filter(([, value]) => fitsInField(value)).map(([name, value]) => {
      const input = Object.assign(element("input", ""), { defaultValue: fieldText(value) });
      return { name, isText: typeof value === "string", input };
    });
  }

  labels() {
    return this.fields.map(({ name, input }) => element("label", "", name, input));
  }

  edited() {
    return this.fields.filter(({ input }) => input.value !== input.defaultValue);
  }

  /** What keeps the edits from being sent, if anything does. */
  fault() {
    const isLiteral = (/** @type {string} */ text) => /^(-?(0|[1-9]\d*)(\.\d+)?|true|false)$/.test(text.trim());
    const invalid = this.edited().find(({ isText, input }) => !isText && !isLiteral(input.value));
    return invalid && `Write ${invalid.name} as a plain number, or true or false.`;
  }

  /** Each edit as its name and its value's JSON. That is text, so that long numbers keep their digits. */
  edits() {
    return this.edited().map(({ name, isText, input }) => [name, isText ? JSON.stringify(input.value) : input.value.trim()]);
  }

  /**
   * Shows the values that the request ended with, in place of edits that were never sent.
   * @param {Record<string, unknown>} changes
   */
  freeze(changes) {
    for (const { name, input } of this.fields) {
      input.value = Object.hasOwn(changes, name) ? fieldText(changes[name]) : input.defaultValue;
      input.readOnly = true;
    }
  }
}
