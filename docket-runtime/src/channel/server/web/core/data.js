// Keeps what the screens read up to date. A path is loaded while some view reads it, and dropped when none does.

import { onEvent } from "./connection.js";
import { Failure, messageOf, send } from "./http.js";
import { aroundEachDraw, redraw } from "./view.js";

/** A path rests this long between two loads, or for twice as long as the last one took. */
const SHORTEST_REST_MS = 500;
const RETRY_MS = 2000;
/** Leases run out and periods move on without a new entry in the log. */
const USUAL_AGE_MS = 30_000;

/**
 * @template Data
 * @typedef {object} Reading
 * @property {Data | undefined} data the latest that has come. It stays while a later load fails.
 * @property {string} error why the latest load failed, or empty
 * @property {number | undefined} status that failure's HTTP status
 * @property {boolean} isLoading whether this path has yet to be answered. With a `slot`, `data` is then the former path's.
 * @property {string} path the path that `data` came from. As a list's `key`, it starts the list afresh for new filters.
 */

/**
 * @typedef {object} Options
 * @property {string} [slot] a name under which one path follows another, as when filters change, with no blank between
 * @property {boolean} [isLive] false for what is costly or cannot change: it is loaded once, and again after an action
 * @property {number} [everyMs] loads it this often even if the log has not grown
 * @property {number} [limitMs] its time limit
 */

class Source {
  /**
   * @param {string} path
   * @param {Options} options
   * @param {Reading<any>} [former]
   */
  constructor(path, options, former) {
    this.path = path;
    this.options = options;
    /** @type {Reading<any>} */
    this.reading = { data: former?.data, path: former?.path ?? path, error: "", status: undefined, isLoading: true };
    /** @type {AbortController | undefined} */
    this.flight = undefined;
    this.timer = 0;
    this.restsUntil = 0;
    this.isStale = false;
    this.isRead = true;
    void this.load();
  }

  /** Ends the load in flight first, so that an older answer never overwrites a newer one. */
  async load() {
    this.stop();
    const [flight, start] = [new AbortController(), performance.now()];
    [this.flight, this.isStale] = [flight, false];
    const outcome = await send("GET", this.path, { signal: flight.signal, limitMs: this.options.limitMs }).then(
      (data) => ({ data, error: "", status: undefined }),
      (error) => ({ data: this.reading.path === this.path ? this.reading.data : undefined, error: messageOf(error), status: error instanceof Failure ? error.status : undefined }),
    );
    if (flight.signal.aborted) return;
    this.reading = { ...outcome, path: this.path, isLoading: false };
    this.flight = undefined;
    this.restsUntil = performance.now() + Math.min(10_000, Math.max(SHORTEST_REST_MS, 2 * (performance.now() - start)));
    this.plan();
    redraw();
  }

  plan() {
    if (this.flight) return;
    clearTimeout(this.timer);
    const { isLive = true, everyMs = isLive ? USUAL_AGE_MS : undefined } = this.options;
    const { error, status = 500 } = this.reading;
    const mayPass = error && (status >= 500 || status === 429);
    const wait = this.isStale && isLive ? this.restsUntil - performance.now() : mayPass ? RETRY_MS : everyMs;
    if (wait !== undefined) this.timer = setTimeout(() => this.load(), wait);
  }

  stop() {
    this.flight?.abort();
    clearTimeout(this.timer);
  }
}

/** @type {Map<string, Source>} */
const sources = new Map();

/**
 * What the server has at a path. Call it while drawing: the view is drawn again whenever there is news.
 * @param {string} path relative to the page, so with no slash in front
 * @param {Options} [options]
 * @returns {Reading<any>}
 */
export function read(path, options = {}) {
  const name = options.slot ?? path;
  let source = sources.get(name);
  if (source?.path !== path) {
    source?.stop();
    sources.set(name, (source = new Source(path, options, source?.reading)));
  }
  source.isRead = true;
  return source.reading;
}

/** Loads everything again at once, as after an action. */
export const reloadAll = () => Promise.all([...sources.values()].map((source) => source.load()));

export const isAnyLoading = () => [...sources.values()].some(({ reading }) => reading.isLoading);

function markStale() {
  for (const source of sources.values()) {
    if (source.options.isLive === false) continue;
    source.isStale = true;
    source.plan();
  }
}

onEvent("grown", markStale);
onEvent("ready", markStale);

aroundEachDraw((patch) => {
  for (const source of sources.values()) source.isRead = false;
  patch();
  for (const [name, source] of sources) {
    if (source.isRead) continue;
    source.stop();
    sources.delete(name);
  }
});
