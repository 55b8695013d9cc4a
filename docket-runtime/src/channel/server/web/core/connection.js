// Signs in, then follows the server's events for as long as the session lasts, and knows whether they are coming.

import { Failure, messageOf, open, send } from "./http.js";
import { readJson } from "./json.js";
import { beginSession, endSession, keepToken, session } from "./session.js";
import { redraw } from "./view.js";

/** The server says something every five seconds. */
const LONGEST_SILENCE_MS = 12_000;
const RETRY_MS = 1000;

export const connection = {
  /** @type {"connecting" | "live" | "reconnecting" | "silent"} */
  state: "connecting",
  /** When the server was last heard, by its own clock. */
  heardAt: 0,
  /** The log's length, and how much of it the server's index has read. */
  head: { seq: -1, indexed: -1 },
};

let serverAhead = 0;
/** The time by the server's clock, in milliseconds. */
export const now = () => Date.now() + serverAhead;

/** @type {[string, (data: any) => void][]} */
const listeners = [];

/**
 * `opened` comes first on each connection, then a `request` for each that is pending, then `ready`. `grown` says that
 * the log has new entries.
 * @param {"opened" | "request" | "ready" | "grown"} name
 * @param {(data: any) => void} listener
 */
export function onEvent(name, listener) {
  listeners.push([name, listener]);
}

/** @param {string} code from a sign-in link, or empty */
export async function connect(code) {
  while (!session.hasEnded) {
    const silence = new AbortController();
    try {
      if (code) await redeem(code);
      code = "";
      if (!session.token) return endSession(session.notice);
      if (!session.name) beginSession(await send("GET", "session"));
      if (session.scope === "agent") return endSession("This token is an agent's, and an agent cannot sign in.");
      await follow(silence);
    } catch {
      // Every failure has the same remedy, which is to try again.
    }
    connection.state = silence.signal.aborted ? "silent" : "reconnecting";
    redraw();
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

/** @param {string} code */
async function redeem(code) {
  try {
    keepToken((await send("POST", "session", { body: { code } })).token);
  } catch (error) {
    if (!(error instanceof Failure) || !error.status || error.status >= 500) throw error;
    session.notice = messageOf(error);
  }
}

/**
 * Reads the stream until it ends or falls silent. `EventSource` cannot send a token.
 * @param {AbortController} silence
 */
async function follow(silence) {
  const watch = () => setTimeout(() => silence.abort(), LONGEST_SILENCE_MS);
  let timer = watch();
  try {
    const { body } = await open("events", { signal: silence.signal });
    const reader = /** @type {ReadableStream} */ (body).pipeThrough(new TextDecoderStream()).getReader();
    tell("opened", undefined);
    let rest = "";
    for (let chunk = await reader.read(); !chunk.done && !session.hasEnded; chunk = await reader.read()) {
      clearTimeout(timer);
      timer = watch();
      const events = (rest + chunk.value).split("\n\n");
      rest = events.pop() ?? "";
      for (const [, name, data] of events.map((event) => /^event: (\w+)\ndata: (.*)$/s.exec(event) ?? [])) if (name) receive(name, readJson(data));
      redraw();
    }
  } finally {
    clearTimeout(timer);
  }
}

/**
 * @param {string} name
 * @param {any} data
 */
function receive(name, data) {
  if (name === "ready" || name === "head") {
    serverAhead = Date.parse(data.now) - Date.now();
    Object.assign(connection, { state: "live", heardAt: now() });
  }
  if (name !== "head") return tell(name, data);
  const hasGrown = data.seq !== connection.head.seq;
  connection.head = data;
  if (hasGrown) tell("grown", data);
}

/**
 * @param {string} name
 * @param {unknown} data
 */
function tell(name, data) {
  for (const [wanted, listener] of listeners) if (wanted === name) listener(data);
}
