// A thrown error as the outcome that the log should have.

import { isObject } from "./json.js";
import type { Outcome } from "./wire.js";

/** The error, its causes and its members. */
function chain(error: unknown): unknown[] {
  const found = new Set([error]);
  for (const one of found) {
    if (one instanceof Error && one.cause !== undefined) found.add(one.cause);
    if (one instanceof AggregateError) for (const member of one.errors) found.add(member);
  }
  return [...found];
}

function describe(error: unknown): string {
  if (error instanceof Error) return `${error.name}: ${error.message}`;
  try {
    // The AI SDK shows a model any other thrown object as JSON.
    return typeof error === "string" ? error : JSON.stringify(error ?? null).toWellFormed();
  } catch {
    return "an error with no JSON form";
  }
}

/** Libraries share no class for a timeout, but all say so in a name, a code or the message. */
function says(errors: unknown[], words: RegExp): boolean {
  const labels = (error: unknown) =>
    isObject(error)
      ? [error.name, error.code, error.message, (error.constructor as { name: string } | undefined)?.name]
      : [error];
  return errors.flatMap(labels).some((label) => typeof label === "string" && words.test(label));
}

/** The tool says so itself, or a server has failed while it had the request. */
function leavesItOpen(error: unknown): boolean {
  if (!isObject(error)) return false;
  const statuses = [error.status, error.statusCode, isObject(error.response) ? error.response.status : undefined];
  return error.unknown === true || statuses.some((status) => typeof status === "number" && status >= 500);
}

/** A tool that timed out, was aborted or lost its connection may still have had its effect, so that is no known failure. */
export function failure(error: unknown, signal: AbortSignal | undefined): Outcome & { error: string } {
  const errors = chain(error);
  const message = errors.map(describe).join("\n").toWellFormed();
  if (says(errors, /timed?[ _-]?out|deadline[ _-]?exceeded/i)) return { error: message, timed_out: true };
  const isBrokenOff = says(errors, /^(AbortError|ABORT_ERR|ECONNRESET|ECONNABORTED|EPIPE|UND_ERR_SOCKET)$/);
  // A fault in the tool's own code may come after its work, as when an answer cannot be parsed.
  const isOwnFault = [TypeError, SyntaxError, RangeError, ReferenceError].some((kind) => error instanceof kind);
  const isUnknown = (isOwnFault && !says(errors, /^(ECONNREFUSED|ENOTFOUND)$/)) || errors.some(leavesItOpen);
  if (signal?.aborted || isBrokenOff || isUnknown) return { error: message, unknown: true };
  return { error: message };
}
