// JavaScript values as the JSON that rules and approvers see.

import type { Json, JsonObject } from "./wire.js";

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

function isPlain(value: object): boolean {
  const prototype: unknown = Object.getPrototypeOf(value);
  return Array.isArray(value) || prototype === null || Object.getPrototypeOf(prototype) === null;
}

/** Whether JSON shows all of the value itself, leaving aside what it contains. */
function hasJsonForm(value: unknown): boolean {
  switch (typeof value) {
    case "number":
      return Number.isFinite(value);
    case "object":
      if (value instanceof Date) return !Number.isNaN(value.getTime());
      return value === null || (isPlain(value) && !("toJSON" in value) && !(Symbol.asyncIterator in value));
    default:
      return ["string", "boolean", "undefined"].includes(typeof value);
  }
}

/** Throws for what JSON would drop or change, since rules must see all that the tool will. */
export function exactly(fields: object): JsonObject {
  const text = JSON.stringify(fields, function (this: Record<string, unknown>, name, value: unknown) {
    if (!hasJsonForm(this[name])) throw new TypeError(`${name || "it"} is not plain JSON data`);
    return value;
  });
  const json: unknown = JSON.parse(text);
  if (!isObject(json)) throw new TypeError("it is not an object");
  return json as JsonObject;
}

/** A result as JSON, and whether that shows all of it. */
export function screenable(result: unknown): { json: Json; isWhole: boolean } {
  let isWhole = true;
  function readable(this: Record<string, unknown>, name: string, value: unknown): unknown {
    const own = this[name];
    if (own instanceof Uint8Array) return new TextDecoder().decode(own);
    if (own instanceof Map || own instanceof Set) return [...own];
    if (typeof own === "bigint" || typeof own === "number") return Number.isFinite(own) ? own : String(own);
    isWhole &&= hasJsonForm(own);
    // Cutting a string can leave half of a character, which the server does not take.
    return typeof value === "string" ? value.toWellFormed() : value;
  }
  try {
    const json = JSON.parse(JSON.stringify(result ?? null, readable)) as Json;
    return { json, isWhole };
  } catch {
    return { json: "the result has no JSON form, so it cannot be screened", isWhole: false };
  }
}
