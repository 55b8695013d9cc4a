// The client. Whatever goes wrong, it throws: only a whole, well-formed yes lets a tool run or a text pass.

import { createHash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";

import { Refused, ToolFailed, Withheld, refused } from "./errors.js";
import { failure } from "./failure.js";
import { exactly, isObject, screenable } from "./json.js";
import { type Answer, Server } from "./server.js";
import type * as wire from "./wire.js";

/** Under the minute after which many proxies give up. */
const FOLLOW_STEP = "30s";

export interface DocketOptions {
  /** The server's address. By default `DOCKET_SERVER`, or else `http://127.0.0.1:7331`. */
  url?: string;
  /** A token with the scope `agent`, which names the agent and its role. By default `DOCKET_TOKEN`. */
  token?: string;
  /** Gets the messages of `warn` rules. By default they go to `console.warn`. */
  onWarning?: (message: string) => void;
  /** How often a waiting request checks that the server is up, and how long that may take. By default 15,000. */
  healthCheckMs?: number;
}

/** What the app says about a call or a text. None of it may come from the model. */
export interface Terms {
  /** The run that it belongs to, such as a conversation. */
  run?: string;
  /** Facts for rules to read, such as the signed-in customer. */
  context?: object;
  /** What to do if it needs a person. By default it waits. */
  mode?: wire.Mode;
  /** How long a request stays open, such as `30s` or `15m`. */
  timeout?: string;
  /** Ends the wait, and withdraws the request. */
  signal?: AbortSignal;
}

export interface CallTerms extends Terms {
  /** Of all calls with this key, at most one runs. A wait that a proxy cuts off then also goes on. */
  idempotencyKey?: string;
}

/** What rules need to know about a tool. */
export interface ToolTraits<Args = Record<string, unknown>> {
  /** It only reads, and so needs no rule to allow it. */
  readOnly?: boolean;
  /** The arguments that `path` rules should see. */
  paths?: { [Name in keyof Args]?: "read" | "write" };
  /** The argument that `command` rules should see. */
  shellLine?: keyof Args & string;
}

export interface Tool<Args = Record<string, unknown>> extends ToolTraits<Args> {
  name: string;
  /** A JSON Schema that the arguments must fit, also after an approver's change. */
  parameters?: object;
}

/** A call that may run once, with exactly these arguments. */
export interface Cleared<Args> extends wire.Clearance {
  /** A copy of those that were judged, with the approver's changes. */
  arguments: Args;
}

export class Docket {
  readonly #server: Server;
  readonly #onWarning: (message: string) => void;

  constructor(options: DocketOptions = {}) {
    const token = options.token ?? process.env.DOCKET_TOKEN;
    if (!token) {
      throw new TypeError("give `token`, or set DOCKET_TOKEN; `docket token create NAME --scope agent` makes one");
    }
    const url = options.url ?? (process.env.DOCKET_SERVER || "http://127.0.0.1:7331");
    this.#server = new Server(url, token, options.healthCheckMs ?? 15_000);
    this.#onWarning = options.onWarning ?? console.warn;
  }

  /**
   * Puts a function behind the checkpoint. It runs only if its call is allowed, and its result or error is screened.
   * If it yields, only its last value is passed on.
   */
  gated<Args extends object, Result>(
    tool: string | Tool<Args>,
    run: (args: Args, call: Cleared<Args>) => Result | PromiseLike<Result> | AsyncIterable<Result>,
  ): (args: Args, terms?: CallTerms) => Promise<Result> {
    return async (args, terms = {}) => {
      const cleared = await this.gate(tool, args, terms);
      let result: Result;
      try {
        result = await lastValue(run(cleared.arguments, cleared));
      } catch (error) {
        const outcome = failure(error, terms.signal);
        const screened = await this.#reportUnlessAborted(cleared.call, outcome, terms.signal);
        throw screened.error === outcome.error ? error : new ToolFailed(screened.error ?? "the tool failed");
      }
      const { json, isWhole } = screenable(result);
      const screened = await this.#reportUnlessAborted(cleared.call, { result: json }, terms.signal);
      if (typeof screened.error === "string") throw new ToolFailed(screened.error);
      return isWhole && isDeepStrictEqual(screened.result, json) ? result : (screened.result as Result);
    };
  }

  /** Asks whether a call may run, and throws `Refused` if not. Run it with the `arguments` returned, then `report`. */
  async gate<Args extends object>(
    tool: string | Tool<Args>,
    args: Args,
    terms: CallTerms = {},
  ): Promise<Cleared<Args>> {
    const described: Tool<Args> = typeof tool === "string" ? { name: tool } : tool;
    const request: wire.CallRequest = {
      ...onTheWire(terms),
      tool: describe(described),
      arguments: judgeable("the arguments", args),
      read_only: described.readOnly,
      accept_changes: true,
      answer_once: true,
    };
    // The caller could change its own object while the call waits.
    const judged = structuredClone(args);
    // A key may hold a model's text, which a header cannot carry.
    const idempotencyKey = terms.idempotencyKey && createHash("sha256").update(terms.idempotencyKey).digest("hex");
    const { signal } = terms;
    signal?.throwIfAborted();
    let answer: Answer;
    try {
      answer = await this.#server.send({ method: "POST", path: "calls", body: request, idempotencyKey, signal });
    } catch (error) {
      if (signal?.aborted && idempotencyKey) await this.#withdrawKeyed(request, idempotencyKey);
      throw error;
    }
    const { allowed, call, changes } = answer.body;
    const isYes = allowed === true && typeof call === "string" && call !== "" && isObject(changes);
    const clearance = this.#accept(answer, isYes) as wire.Clearance;
    return { ...clearance, arguments: { ...judged, ...clearance.changes } };
  }

  /** Records how a call ended, and gives what the model may read. Throws `Withheld` if that is nothing. */
  async report(call: string, outcome: wire.Outcome): Promise<wire.ScreenedOutcome> {
    try {
      const path = `calls/${encodeURIComponent(call)}/outcome`;
      const answer = await this.#server.send({ method: "POST", path, body: outcome });
      const isYes = answer.body.ok === true && ("result" in answer.body || typeof answer.body.error === "string");
      return this.#accept(answer, isYes) as wire.ScreenedOutcome;
    } catch (error) {
      throw error instanceof Refused ? new Withheld(error, { cause: error.cause }) : error;
    }
  }

  /** Applies the `pre_input` rules, and gives the text for the model. Send only the user's own words: the run trusts them. */
  screenInput(text: string, terms: Terms = {}): Promise<string> {
    return this.#screen("pre_input", text, terms);
  }

  /** Applies the `pre_output` rules to the model's reply, and gives the text for the user. */
  screenOutput(text: string, terms: Terms = {}): Promise<string> {
    return this.#screen("pre_output", text, terms);
  }

  /** Waits until one of this agent's requests is no longer pending. With `wait: false`, tells where it stands now. */
  async follow(
    token: string,
    { wait = true, signal }: { wait?: boolean; signal?: AbortSignal } = {},
  ): Promise<wire.RequestStatus> {
    const path = `approvals/${encodeURIComponent(token)}${wait ? `?wait=${FOLLOW_STEP}` : ""}`;
    for (;;) {
      const status = requestStatus(await this.#server.send({ method: "GET", path, signal }));
      if (!wait || status.state !== "pending") return status;
    }
  }

  /** Takes back a parked request that is no longer wanted. */
  async withdraw(token: string, { signal }: { signal?: AbortSignal } = {}): Promise<wire.RequestStatus> {
    const path = `approvals/${encodeURIComponent(token)}`;
    return requestStatus(await this.#server.send({ method: "DELETE", path, signal }));
  }

  async #screen(hook: wire.TextRequest["hook"], text: string, terms: Terms): Promise<string> {
    const body: wire.TextRequest = { ...onTheWire(terms), hook, text: text.toWellFormed() };
    const answer = await this.#server.send({ method: "POST", path: "texts", body, signal: terms.signal });
    const isYes = answer.body.allowed === true && typeof answer.body.text === "string";
    return (this.#accept(answer, isYes) as wire.Screened).text;
  }

  #accept(answer: Answer, isYes: boolean): unknown {
    const { warnings } = answer.body;
    if (answer.status !== 200 || !isYes || !Array.isArray(warnings)) throw refusalIn(answer);
    for (const warning of warnings) this.#onWarning(String(warning));
    return answer.body;
  }

  /** The outcome must reach the log even after an abort, so an abort ends only the wait for a held result. */
  #reportUnlessAborted(
    call: string,
    outcome: wire.Outcome,
    signal: AbortSignal | undefined,
  ): Promise<wire.ScreenedOutcome> {
    return new Promise((resolve, reject) => {
      const giveUp = () => {
        reject(signal?.reason as Error);
      };
      signal?.addEventListener("abort", giveUp);
      void this.report(call, outcome)
        .then(resolve, reject)
        .finally(() => signal?.removeEventListener("abort", giveUp));
    });
  }

  /** A request with a key outlives its connection. Parking the same call tells its token. */
  async #withdrawKeyed(request: wire.CallRequest, idempotencyKey: string): Promise<void> {
    try {
      const parked = { ...request, mode: "park" };
      const { body } = await this.#server.send({ method: "POST", path: "calls", body: parked, idempotencyKey });
      if (body.allowed === true) await this.report(String(body.call), { error: "it did not run: its caller gave up" });
      if (body.kind === "approval_parked") await this.withdraw(String(body.token));
    } catch {
      // The request then expires by itself, and the tool does not run either way.
    }
  }
}

function judgeable(what: string, fields: object): wire.JsonObject {
  try {
    return exactly(fields);
  } catch (error) {
    throw refused("invalid_call", `${what} cannot be judged (${(error as Error).message})`);
  }
}

function onTheWire({ run, context, mode, timeout }: Terms): wire.Terms {
  return { run, mode, timeout, context: context === undefined ? undefined : judgeable("the context", context) };
}

function describe<Args>({ name, parameters, paths, shellLine }: Tool<Args>): wire.ToolDescription {
  const pointer = (argument: string) => `/${argument.replaceAll("~", "~0").replaceAll("/", "~1")}`;
  const accesses = Object.entries((paths ?? {}) as Record<string, "read" | "write">);
  return {
    name,
    parameters: parameters as wire.JsonObject | undefined,
    paths: accesses.map(([argument, access]) => [pointer(argument), access]),
    shell_line: shellLine && pointer(shellLine),
  };
}

function refusalIn({ status, body }: Answer): Refused {
  if (body.allowed === false && typeof body.kind === "string" && typeof body.reason === "string") {
    return new Refused(body as unknown as wire.Refusal);
  }
  if (status !== 200 && typeof body.error === "string") {
    return refused([400, 404, 413].includes(status) ? "invalid_call" : "gate_failed", body.error);
  }
  return refused("gate_failed", `the answer (status ${status}) is not docket's; check the server's address`);
}

function requestStatus(answer: Answer): wire.RequestStatus {
  if (answer.status !== 200 || typeof answer.body.state !== "string") throw refusalIn(answer);
  return answer.body as unknown as wire.RequestStatus;
}

/** A call has one result to screen, so values that come before the last are dropped. */
async function lastValue<Result>(running: Result | PromiseLike<Result> | AsyncIterable<Result>): Promise<Result> {
  const returned: unknown = await running;
  if (!isObject(returned) || !(Symbol.asyncIterator in returned)) return returned as Result;
  let last: unknown;
  for await (last of returned as unknown as AsyncIterable<Result>);
  return last as Result;
}
