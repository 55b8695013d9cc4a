// Sends one request to the server, within a time limit. Whatever goes wrong becomes a sentence for a person.

import { readJson, writeJson } from "./json.js";
import { endSession, session } from "./session.js";

const TIME_LIMIT_MS = 20_000;

export class Failure extends Error {
  /**
   * @param {string} message
   * @param {number} [status] absent if docket itself gave no answer
   * @param {any} [body]
   */
  constructor(message, status, body) {
    super(message);
    this.status = status;
    this.body = body;
  }
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error)).replace(/^[a-z]+(?= )/, (word) => word[0].toUpperCase() + word.slice(1));

/**
 * A path with those of the parameters that have a value.
 * @param {string} path
 * @param {Record<string, unknown>} [parameters]
 */
export function withQuery(path, parameters = {}) {
  const given = Object.entries(parameters).filter(([, value]) => value !== undefined && value !== null && value !== "" && value !== false);
  const query = String(new URLSearchParams(given.map(([name, value]) => [name, String(value)])));
  return query ? `${path}?${query}` : path;
}

/**
 * The response, once its headers have come and say that it went well.
 * @param {string} path relative to the page, so with no slash in front
 * @param {RequestInit} options
 */
export async function open(path, options) {
  const response = await fetch(path, { ...options, headers: { authorization: `Bearer ${session.token}` } });
  if (response.ok) return response;
  const body = await response.text().then(readJson).catch(() => undefined);
  const message = body?.error ?? body?.reason ?? body?.code;
  if (typeof message !== "string") throw new Failure(`The server could not be reached: something in between answered with status ${response.status}.`);
  if (response.status === 401 && options.method !== "POST") endSession("Your sign-in was revoked, or has expired.");
  throw new Failure(response.status === 401 && session.name ? "Your sign-in was revoked, or has expired." : message, response.status, body);
}

/**
 * @param {"GET" | "POST" | "DELETE"} method
 * @param {string} path relative to the page, so with no slash in front
 * @param {{body?: unknown, signal?: AbortSignal, limitMs?: number}} [options]
 * @returns {Promise<any>}
 */
export async function send(method, path, { body, signal, limitMs = TIME_LIMIT_MS } = {}) {
  const ending = new AbortController();
  const end = () => ending.abort();
  const timer = setTimeout(end, limitMs);
  signal?.addEventListener("abort", end);
  try {
    signal?.throwIfAborted();
    const response = await open(path, { method, signal: ending.signal, body: body === undefined ? undefined : writeJson(body) });
    return readJson(await response.text());
  } catch (error) {
    if (signal?.aborted || (error instanceof Failure && error.status)) throw error;
    const cause = error instanceof Failure ? error.message : ending.signal.aborted ? "The server did not answer in time." : "The server could not be reached.";
    throw new Failure(method === "GET" ? cause : `${cause} This may not have been done.`);
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", end);
  }
}

/**
 * Gives the board an order, such as `order("cancel", {task})`. A refusal is thrown, with its reason.
 * @param {string} verb
 * @param {object} fields
 */
export async function order(verb, fields) {
  const reply = await send("POST", `board/${verb}`, { body: fields });
  if (reply.code !== "ok") throw new Failure(reply.reason ?? reply.code, 200, reply);
  return reply;
}
