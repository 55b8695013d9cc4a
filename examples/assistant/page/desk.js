// Talks to the desk. A first message carries the bot check's token, and later ones the pass that it earned.

/**
 * @typedef {{index: number, source: string, section: string, text: string}} Citation
 * @typedef {{question: string, text: string | null, citations: Citation[]}} Turn `text` is null until the reply has come
 * @typedef {{number: number, subject: string, state: string, reason: string | null}} Ticket
 * @typedef {{pass: string, turns: Turn[], tickets: Ticket[]}} Conversation
 */

// It is kept in the browser, so that a visitor can come back to see how a ticket ended.
const KEY = `pass ${location.pathname}`;
let pass = withStorage((storage) => storage.getItem(KEY));

/**
 * Some browsers forbid storage. The pass then lasts as long as the page.
 * @template Result
 * @param {(storage: Storage) => Result} use
 */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

export const hasPass = () => pass !== null;

export function forgetPass() {
  pass = null;
  withStorage((storage) => storage.removeItem(KEY));
}

/**
 * Sends a question or a ticket. With no `body`, it only reads.
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<Conversation>}
 */
export async function request(path, body) {
  let response, answer;
  /** @type {Record<string, string>} */
  const headers = pass ? { "x-visitor-pass": pass } : { "x-bot-token": await botToken() };
  try {
    response = await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) });
    answer = await response.json();
  } catch {
    throw new Error("The desk cannot be reached. Please try again.");
  }
  if (answer.error?.code === "pass") forgetPass();
  if (!response.ok) throw new Error(answer.error?.message ?? "Something went wrong. Please try again.");
  if (body) {
    pass = answer.pass;
    withStorage((storage) => storage.setItem(KEY, answer.pass));
  }
  return answer;
}

/** A token works once and only for five minutes, so one is fetched just when it is needed. */
async function botToken() {
  const page = /** @type {any} */ (globalThis);
  let widget;
  try {
    const settings = await (await fetch("bot-check")).json();
    if (!settings) return "";
    if (!page.turnstile) {
      await new Promise((onload, onerror) => document.head.append(Object.assign(document.createElement("script"), { src: settings.script, onload, onerror })));
    }
    return await new Promise((callback, fail) => {
      const failures = { "error-callback": fail, "timeout-callback": fail, "unsupported-callback": fail };
      widget = page.turnstile.render("#bot-check", { sitekey: settings.site_key, callback, ...failures });
    });
  } catch {
    throw new Error("The chat could not be started. Please try again.");
  } finally {
    if (widget) page.turnstile.remove(widget);
  }
}
