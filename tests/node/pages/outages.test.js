// The pages behind a proxy that serves them under a path, and fails.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { test } from "node:test";
import { press, signedIn } from "./browser.js";

const PREFIX = "/tools/docket";

/** @param {import("node:test").TestContext} t */
async function behindAProxy(t) {
  const proxy = {
    upstream: "",
    /** @type {(asked: import("node:http").IncomingMessage) => boolean} */
    fails: () => false,
    hangs: false,
  };
  const server = createServer((asked, response) => {
    if (proxy.hangs) return;
    const fail = () => (response.headersSent ? response.destroy() : response.writeHead(502, { "content-type": "text/html" }).end("<h1>Bad Gateway</h1>"));
    if (proxy.fails(asked) || !asked.url?.startsWith(`${PREFIX}/`)) return void fail();
    const onward = request(proxy.upstream + asked.url.slice(PREFIX.length), { method: asked.method, headers: asked.headers }, (answer) => {
      response.writeHead(Number(answer.statusCode), answer.headers);
      answer.on("data", (chunk) => proxy.hangs || response.write(chunk)).on("end", () => response.end()).on("error", fail);
    });
    response.on("close", () => onward.destroy());
    asked.pipe(onward.on("error", fail));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  const through = async (/** @type {string} */ url) => ((proxy.upstream = url), `http://127.0.0.1:${Object(server.address()).port}${PREFIX}`);
  const docket = await signedIn(t, { through });
  const becomes = (/** @type {string} */ state) => docket.page.locator(".connection", { hasText: state }).waitFor();
  return { ...docket, proxy, becomes, dropConnections: () => server.closeAllConnections() };
}

test("a press that fails says so in its card, keeps what was typed, and works the next time", async (t) => {
  const { park, proxy, cardOf, waiting } = await behindAProxy(t);
  const request = await park("pay", { amount: 1 });
  const card = cardOf(request);
  await card.getByLabel("Reason").fill("too much");
  proxy.fails = ({ method }) => method === "POST";
  await press(card, "Deny");
  assert.match(await card.getByRole("alert").innerText(), /status 502\. This may not have been done/);
  assert.deepEqual(await waiting(), [request.token]);
  proxy.fails = () => false;
  await press(card, "Deny");
  await card.getByText("Denied by ana: too much").waitFor();
  assert.equal(await card.getByRole("alert").count(), 0);
});

test("data that cannot be read again is marked, until it can", async (t) => {
  const { page, run, proxy } = await behindAProxy(t);
  await page.getByText("What happened").waitFor();
  proxy.fails = ({ url }) => String(url).includes("overview");
  await run("task", "add", "Ask");
  await run("task", "block", "task-1", "--reason", "Which?");
  await page.getByText("This may be out of date").waitFor();
  assert.equal(await page.getByText("Nothing is waiting").count(), 0);
  proxy.fails = () => false;
  await page.locator("#task-1").waitFor();
  assert.equal(await page.getByRole("alert").count(), 0);
});

test("after a restart the page catches up with what it missed", async (t) => {
  const { page, park, run, stop, serve, proxy, cardOf, becomes } = await behindAProxy(t);
  const [ends, stays] = [await park("pay", { amount: 1 }), await park("wire", { amount: 2 })];
  await cardOf(stays).getByLabel("Reason").fill("half a tho");
  await stop();
  await becomes("Reconnecting");
  await page.getByText("The server cannot be reached").waitFor();
  await run("deny", ends.token);
  const arrives = await park("ship", { order: 3 });
  proxy.upstream = (await serve()).url;
  await becomes("Live");
  await cardOf(ends).getByText("Denied by").waitFor();
  await cardOf(arrives).waitFor();
  assert.equal(await cardOf(stays).locator("input:focus").inputValue(), "half a tho");
  assert.equal(await page.locator(".outage").count(), 0);
});

test("a server that hangs does not look live, and a press on it gives up", async (t) => {
  const { page, park, proxy, cardOf, becomes, dropConnections } = await behindAProxy(t);
  await page.clock.install();
  await page.reload();
  const card = cardOf(await park("pay", { amount: 1 }));
  await card.waitFor();
  proxy.hangs = true;
  await press(card, "Approve");
  await card.locator("[aria-busy=true]").waitFor();
  await page.clock.runFor(21_000);
  await becomes("Not answering");
  await card.getByText("The server did not answer in time. This may not have been done.").waitFor();
  proxy.hangs = false;
  dropConnections();
  await becomes("Live");
  await press(card, "Approve");
  await card.getByText("Approved by ana").waitFor();
});
