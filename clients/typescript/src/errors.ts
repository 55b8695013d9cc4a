// Why a gated function gave no result. Each message is fit for the model.

import type { Refusal, RefusalKind } from "./wire.js";

/** The base of docket's errors. */
export class DocketError extends Error {
  override name = "DocketError";
}

abstract class RefusalError extends DocketError implements Refusal {
  /** A stable name for the cause. */
  readonly kind: RefusalKind;
  readonly reason: string;
  readonly rules: string[];
  /** The request for approval, if there was one. */
  readonly token: string | null;

  constructor({ kind, reason, rules, token }: Refusal, options?: ErrorOptions) {
    super(`REFUSED [${kind}]: ${reason}`, options);
    this.kind = kind;
    this.reason = reason;
    this.rules = rules;
    this.token = token;
  }
}

/** The tool must not run, or the text must not be passed on. */
export class Refused extends RefusalError {
  override name = "Refused";
}

/** The tool ran, but its result did not pass the rules, or could not be checked. */
export class Withheld extends RefusalError {
  override name = "Withheld";
  override message = `REFUSED [${this.kind}]: ${this.reason}. The tool did run; only its result is withheld`;
}

/** The tool threw an error whose message held a secret. This is that message, masked. */
export class ToolFailed extends DocketError {
  override name = "ToolFailed";
}

/** A refusal that the client makes itself. */
export function refused(kind: RefusalKind, reason: string, cause?: unknown): Refused {
  return new Refused({ kind, reason, rules: [], token: null }, cause === undefined ? undefined : { cause });
}
