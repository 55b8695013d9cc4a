// HTTP to one `docket serve`. It uses node:http, since fetch gives up on an answer after five minutes, and a
// person may take longer. While a request waits, /health tells a server that waits too from one that hangs.

import http from "node:http";
import https from "node:https";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

import { refused } from "./errors.js";
import { isObject } from "./json.js";

const TRIES_WHEN_TOO_FAST = 4;
/** A connection that fails sooner than this was not cut by a proxy's time limit. */
const SHORTEST_CUT_MS = 1000;

export interface Request {
  method: "GET" | "POST" | "DELETE";
  path: string;
  body?: object;
  /** With one, a request that is cut off while it waits is sent again. */
  idempotencyKey?: string;
  signal?: AbortSignal;
}

export interface Answer {
  status: number;
  /** Empty if it is no JSON object. */
  body: Record<string, unknown>;
}

export class Server {
  readonly #base: URL;
  readonly #token: string;
  readonly #healthCheckMs: number;
  #healthCheck: Promise<boolean> | undefined;

  constructor(url: string, token: string, healthCheckMs: number) {
    if (!/^https?:\/\//i.test(url) || !URL.canParse(url)) {
      throw new TypeError("write the server's address as a URL, such as http://127.0.0.1:7331");
    }
    this.#base = new URL(url.replace(/\/*$/, "/"));
    this.#token = token.trim();
    this.#healthCheckMs = healthCheckMs;
  }

  /** Throws the signal's reason if it is aborted, and `Refused` if there is no answer. */
  async send(request: Request): Promise<Answer> {
    for (let tries = 1; ; tries++) {
      const began = performance.now();
      const mayReturn = async () =>
        request.idempotencyKey !== undefined && performance.now() - began > SHORTEST_CUT_MS && (await this.#isUp());
      try {
        const answer = await this.#watched(request);
        if (answer.status === 429 && tries < TRIES_WHEN_TOO_FAST) {
          await sleep(1000, undefined, { signal: request.signal });
        } else if (![502, 504].includes(answer.status) || !(await mayReturn())) {
          return answer;
        }
      } catch (error) {
        request.signal?.throwIfAborted();
        if (await mayReturn()) continue;
        const why = error instanceof Error && "code" in error ? error.code : "it does not respond";
        const reason = `no answer from the server (${String(why)}); is \`docket serve\` running at the client's \`url\`?`;
        throw refused("gate_failed", reason, error);
      }
    }
  }

  async #watched(request: Request): Promise<Answer> {
    request.signal?.throwIfAborted();
    const ending = new AbortController();
    const end = () => {
      ending.abort();
    };
    const watch = setInterval(() => {
      void this.#isUp().then((isUp) => {
        if (!isUp) end();
      });
    }, this.#healthCheckMs);
    request.signal?.addEventListener("abort", end);
    try {
      return await this.#exchange({ ...request, signal: ending.signal });
    } catch (error) {
      throw ending.signal.aborted ? new Error("the request was given up") : error;
    } finally {
      clearInterval(watch);
      request.signal?.removeEventListener("abort", end);
    }
  }

  /** All who ask at one time share a check. */
  #isUp(): Promise<boolean> {
    const signal = AbortSignal.timeout(this.#healthCheckMs);
    return (this.#healthCheck ??= this.#exchange({ method: "GET", path: "health", signal })
      .then(
        ({ status }) => status < 500,
        () => false,
      )
      .finally(() => (this.#healthCheck = undefined)));
  }

  /** It follows no redirect, so the token goes nowhere else. */
  async #exchange({ method, path, body, idempotencyKey, signal }: Request): Promise<Answer> {
    const headers = {
      authorization: `Bearer ${this.#token}`,
      "content-type": "application/json",
      ...(idempotencyKey === undefined ? {} : { "idempotency-key": idempotencyKey }),
    };
    const protocol = this.#base.protocol === "https:" ? https : http;
    const response = await new Promise<http.IncomingMessage>((resolve, reject) => {
      protocol
        .request(new URL(path, this.#base), { method, headers, signal }, resolve)
        .on("error", reject)
        .end(body && JSON.stringify(body));
    });
    const parsed = await json(response).catch((error: unknown) => {
      if (!(error instanceof SyntaxError)) throw error;
    });
    return { status: response.statusCode ?? 0, body: isObject(parsed) ? parsed : {} };
  }
}
