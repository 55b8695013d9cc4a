// Chromium, signed in to a real server in a scratch home.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { after } from "node:test";
import { chromium } from "playwright-core";
import { scratch } from "../docket.js";

/**
 * @typedef {import("playwright-core").Page} Page
 * @typedef {import("playwright-core").Locator} Locator
 */

const browser = await chromium.launch({ executablePath: execFileSync("which", ["chromium"]).toString().trim() });
after(() => browser.close());

/**
 * A browser of its own. An error that a page does not catch fails the test.
 * @param {import("node:test").TestContext} t
 * @param {import("playwright-core").BrowserContextOptions} [options]
 */
export async function newPage(t, options) {
  const context = await browser.newContext({ viewport: { width: 1200, height: 860 }, ...options });
  /** @type {Error[]} */
  const errors = [];
  context.on("weberror", (error) => errors.push(error.error()));
  // The bound only stops a test that would hang.
  context.setDefaultTimeout(60_000);
  t.after(async () => {
    await context.close();
    assert.deepEqual(errors, []);
  });
  return context.newPage();
}

/**
 * @param {import("node:test").TestContext} t
 * @param {object} [options]
 * @param {string} [options.scope] of a token that the person holds already
 * @param {(url: string) => Promise<string>} [options.through] gives the address at which the browser finds the server
 * @param {import("playwright-core").BrowserContextOptions} [options.device]
 */
export async function signedIn(t, { scope, through, device } = {}) {
  const docket = await scratch(t);
  if (scope) await docket.run("token", "create", "ana", "--scope", scope);
  const server = await docket.serve();
  const url = through ? await through(server.url) : server.url;
  const linkFor = async (/** @type {string} */ name) => (await docket.run("token", "link", name, "--url", url))[0].sign_in;
  const [page, link] = [await newPage(t, device), await linkFor("ana")];
  await page.goto(link);
  await page.getByText("Nothing is waiting").waitFor();
  /**
   * @param {string} path
   * @param {object} [body]
   * @returns {Promise<any>}
   */
  const api = async (path, body) =>
    (await fetch(`${server.url}/${path}`, { method: body ? "POST" : "GET", body: JSON.stringify(body), headers: { authorization: `Bearer ${server.token}` } })).json();
  const addPolicy = (/** @type {{id: string}} */ policy) => writeFileSync(join(docket.env.DOCKET_HOME, `policies/${policy.id}.json`), JSON.stringify(policy));
  const cardOf = (/** @type {{token: string}} */ { token }) => page.locator(`#${token}`);
  const waiting = async () => (await docket.run("approvals")).map(({ token }) => token);
  return { ...docket, url, link, linkFor, page, api, addPolicy, cardOf, waiting };
}

/**
 * @param {Page | Locator} within
 * @param {string} name
 */
export const button = (within, name) => within.getByRole("button", { name, exact: true });

/**
 * Presses once, after the guard of a button that has just appeared or moved has lifted.
 * @param {Page | Locator} within
 * @param {string} name
 */
export const press = (within, name) => button(within, name).click();

/** @param {Locator} card */
export const ready = (card) => card.locator("button.primary:not([aria-disabled])").waitFor();

/** @param {Locator} card */
export async function unfold(card) {
  if ((await card.locator(".fold").getAttribute("aria-expanded")) === "false") await card.locator(".fold").click();
}
