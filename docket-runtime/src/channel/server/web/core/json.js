// Reads and writes JSON without rounding a number.

/** Stands for a number while it is inside a string. Nobody who writes the data can know it. */
const MARK = `number ${crypto.getRandomValues(new Uint32Array(4)).join("")} `;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/** A number that JavaScript would round or write differently. It calculates as a number, and prints as it was written. */
export class ExactNumber extends Number {
  /** @param {string} digits */
  constructor(digits) {
    super(digits);
    this.digits = digits;
  }

  toString() {
    return this.digits;
  }

  toJSON() {
    return MARK + this.digits;
  }
}

/**
 * @param {string} text
 * @returns {any}
 */
export function readJson(text) {
  const plain = JSON.parse(text);
  const marked = text.replace(STRING_OR_NUMBER, (token) => (token[0] === '"' || String(Number(token)) === token ? token : `"${MARK}${token}"`));
  if (marked === text) return plain;
  return JSON.parse(marked, (_, value) => (typeof value === "string" && value.startsWith(MARK) ? new ExactNumber(value.slice(MARK.length)) : value));
}

/**
 * Use this in place of `JSON.stringify` for all that came from the server.
 * @param {unknown} value
 * @param {number} [indent]
 */
export const writeJson = (value, indent) => JSON.stringify(value ?? null, null, indent).replace(new RegExp(`"${MARK}([^"]+)"`, "g"), "$1");
