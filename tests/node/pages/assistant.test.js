// The chat of examples/assistant on a phone, with docket's inbox beside it. With SCREENSHOTS set to a folder, it saves pictures there.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { json } from "node:stream/consumers";
import { test } from "node:test";
import axe from "axe-core";
import { eventually, program } from "../docket.js";
import { button, newPage, press } from "./browser.js";

const MARKUP = "<b>now</b>";
const WIDGET = `window.turnstile = { remove() {}, render(_, { sitekey, callback }) { setTimeout(callback, 0, sitekey + Math.random()); return "widget"; } };`;

/**
 * Stands in for Turnstile, and for a model that answers once it is released.
 * @param {import("node:test").TestContext} t
 */
async function standIns(t) {
  /** @type {string[]} */
  const tokens = [];
  let release = () => {};
  const released = new Promise((resolve) => (release = () => resolve(null)));
  const server = createServer(async (request, response) => {
    if (request.method === "GET") return response.setHeader("content-type", "text/javascript").end(WIDGET);
    const body = /** @type {any} */ (await json(request));
    if (request.url === "/siteverify") {
      tokens.push(body.response);
      return response.end(JSON.stringify({ success: body.response.startsWith("site-key"), hostname: "127.0.0.1" }));
    }
    await released;
    response.end(JSON.stringify({ choices: [{ message: { content: `Open the **rear door** ${MARKUP}, and pull \`tray[0]\` out [1].` } }] }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());
  return { url: `http://127.0.0.1:${/** @type {any} */ (server.address()).port}`, tokens, release };
}

/**
 * @param {import("node:test").TestContext} t
 * @param {string} services
 */
async function startDesk(t, services) {
  const data = mkdtempSync(join(tmpdir(), "assistant-"));
  const manuals = new URL("../../../examples/assistant/manuals", import.meta.url).pathname;
  const env = { OPENAI_BASE_URL: services, DOCKET_MODEL: "writer", TURNSTILE_URL: services, TURNSTILE_SITE_KEY: "site-key", TURNSTILE_SECRET_KEY: "secret" };
  const options = ["--data", data, "--listen", "127.0.0.1:0", "--inbox", "127.0.0.1:0", "--turns", "2"];
  const desk = spawn(join(dirname(program), "assistant"), [manuals, ...options], { env, stdio: ["ignore", "pipe", "inherit"] });
  t.after(async () => {
    if (desk.kill()) await once(desk, "exit");
    rmSync(data, { recursive: true });
  });
  const lines = createInterface(desk.stdout)[Symbol.asyncIterator]();
  const address = async () => (await lines.next()).value.split(/\s+/)[1];
  const [chat, inbox] = [await address(), await address()];
  const headers = { authorization: `Bearer ${readFileSync(join(data, "editor.key"))}` };
  const get = async (/** @type {string} */ path) => /** @type {Promise<any>} */ ((await fetch(`${chat}/${path}`, { headers })).json());
  await eventually(async () => (await get("documents")).documents.every((/** @type {any} */ { state }) => state === "ready"));
  return { chat, inbox, get };
}

/**
 * @param {import("./browser.js").Page} page
 * @param {string} name
 */
async function check(page, name) {
  await page.evaluate(`window.axe || (() => { ${axe.source} })()`);
  for (const colorScheme of /** @type {const} */ (["dark", "light"])) {
    await page.emulateMedia({ colorScheme });
    assert.deepEqual(await page.evaluate("axe.run().then(({ violations }) => violations.map(({ id }) => id))"), []);
    if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, `assistant-${name}-${colorScheme}.png`) });
  }
  assert.ok(await page.evaluate("document.documentElement.scrollWidth <= innerWidth"));
}

test("a visitor goes from a question to a ticket that a lead approves", async (t) => {
  const { url, tokens, release } = await standIns(t);
  const desk = await startDesk(t, url);
  const [visitor, lead] = [await newPage(t, { viewport: { width: 390, height: 760 } }), await newPage(t)];
  const ask = async (/** @type {string} */ question) => {
    await visitor.getByLabel("Your question").fill(question);
    await press(visitor, "Ask");
  };
  await visitor.goto(desk.chat);
  await ask(`A sheet is stuck in the printer ${MARKUP}`);
  await visitor.getByText("Looking that up").waitFor();
  await visitor.reload();
  await visitor.getByText("Looking that up").waitFor();
  release();
  await visitor.getByText(`Open the rear door ${MARKUP}`).waitFor();
  assert.deepEqual(await visitor.locator(".answer :is(strong, code)").allTextContents(), ["rear door", "tray[0]"]);
  await visitor.getByText("[1] printer.md: Office printer > Paper jams").click();
  await visitor.getByText("Check the duplex tray").waitFor();
  await check(visitor, "answer");

  await ask("And the toner?");
  await visitor.locator("#turns .answer").nth(1).waitFor();
  await ask("One too many about toner");
  await visitor.getByText("This conversation is full").waitFor();
  await press(visitor, "Open a ticket");
  assert.match(await visitor.getByLabel("Details").inputValue(), /^A sheet.*\nAnd the toner\?\nOne too many/);
  await visitor.getByLabel("Your e-mail address").fill("vic@example");
  await press(visitor, "Send the ticket");
  await visitor.getByRole("alert").getByText("one e-mail address").waitFor();
  await check(visitor, "form");
  await visitor.getByLabel("Your e-mail address").fill("vic@example.com");
  await press(visitor, "Send the ticket");
  await visitor.getByText("It waits for a support lead").waitFor();
  await visitor.reload();
  await visitor.getByText("It waits for a support lead").waitFor();

  await lead.goto(desk.inbox);
  await lead.getByText("vic@example.com").first().waitFor();
  assert.equal((await desk.get("tickets")).tickets[0].state, "waiting");
  if (process.env.SCREENSHOTS) await lead.screenshot({ path: join(process.env.SCREENSHOTS, "assistant-inbox.png") });
  await press(lead, "Approve");
  await visitor.getByText("it is now open").waitFor();
  assert.equal((await desk.get("tickets")).tickets[0].subject, `A sheet is stuck in the printer ${MARKUP}`);
  assert.equal(await visitor.locator("main b").count(), 0);
  await check(visitor, "opened");

  await ask("One too many about toner");
  await visitor.getByText("This conversation is full").waitFor();
  assert.equal(tokens.length, 1);
  await press(visitor, "New chat");
  await press(visitor, "Ask");
  await button(visitor, "New chat").waitFor();
  assert.deepEqual([await visitor.locator(".question").allTextContents(), tokens.length], [["One too many about toner"], 2]);

  await visitor.evaluate(`localStorage.setItem("pass /", "ended")`);
  await visitor.reload();
  await visitor.getByRole("alert").getByText("Your earlier chat has ended").waitFor();
});
