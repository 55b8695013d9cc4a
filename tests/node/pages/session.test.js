// Signing in and out, and who an answer is logged as.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { button, newPage, press, signedIn } from "./browser.js";

const nameOn = (/** @type {import("./browser.js").Page} */ tab) => tab.locator("header .name").innerText();

test("a viewer signs in, sees requests, and cannot answer them", async (t) => {
  const { page, park, cardOf, waiting } = await signedIn(t, { scope: "viewer" });
  const request = await park("pay", { amount: 1 });
  await cardOf(request).waitFor();
  assert.equal(await nameOn(page), "ana (viewer)");
  assert.equal(await button(page, "Approve").count(), 0);
  const grant = `fetch("approvals/${request.token}", {method: "POST", body: '{"action": "grant"}', headers: {authorization: "Bearer " + localStorage.token}})`;
  assert.equal(await page.evaluate(`${grant}.then((response) => response.status)`), 403);
  assert.deepEqual(await waiting(), [request.token]);
});

test("each tab keeps its person and answers under that name, and a new tab takes the latest sign-in", async (t) => {
  const { page, park, run, url, linkFor } = await signedIn(t);
  const [second, third] = [await page.context().newPage(), await page.context().newPage()];
  await second.goto(await linkFor("bo"));
  assert.equal(await nameOn(second), "bo");
  await third.goto(url);
  assert.equal(await nameOn(third), "bo");
  await third.close();
  for (const [tab, name] of /** @type {const} */ ([[page, "ana"], [second, "bo"]])) {
    await tab.bringToFront();
    await tab.reload();
    const card = tab.locator(`#${(await park("pay", { to: name })).token}`);
    assert.equal(await nameOn(tab), name);
    await press(card, "Approve");
    await card.getByText(`Approved by ${name}`).waitFor();
  }
  const grants = (await run("audit", "export")).filter(({ action }) => action === "approval.granted");
  assert.deepEqual(grants.map(({ actor }) => actor), ["ana", "bo"]);

  await page.bringToFront();
  await press(page, "Sign out");
  await page.getByRole("heading", { name: "Sign in" }).waitFor();
  await page.reload();
  await page.getByRole("heading", { name: "Sign in" }).waitFor();
  assert.deepEqual((await run("token", "list")).map(({ name }) => name), ["bo"]);
});

test("a revoked sign-in is explained, and a new link signs the same tab in again", async (t) => {
  const { page, run, linkFor } = await signedIn(t);
  await run("token", "revoke", "ana");
  await page.getByText("Your sign-in was revoked, or has expired.").waitFor();
  await page.goto(await linkFor("bo"));
  assert.equal(await nameOn(page), "bo");
});

test("the link works once and leaves the address bar, and another site can neither read nor answer", async (t) => {
  const { page, park, url, link, waiting } = await signedIn(t);
  assert.equal(page.url(), `${url}/#/`);
  const { token } = await park("pay", { amount: 1 });
  const second = await newPage(t);
  await second.goto(link);
  await second.getByText("has been used").waitFor();

  const site = createServer((_, response) => response.setHeader("content-type", "text/html").end(`<iframe src="${url}/"></iframe>`));
  await once(site.listen(0, "127.0.0.1"), "listening");
  t.after(() => site.close().closeAllConnections());
  const other = await page.context().newPage();
  await other.goto(`http://127.0.0.1:${Object(site.address()).port}/`);
  const read = await other.evaluate(async ([url, token]) => {
    await fetch(`${url}/approvals/${token}`, { method: "POST", mode: "no-cors", credentials: "include", body: '{"action": "grant"}' });
    return fetch(`${url}/approvals`, { credentials: "include" }).then((response) => response.text(), () => "refused");
  }, [url, token]);
  assert.equal(read, "refused");
  assert.equal(await other.frames()[1].locator("#app").count(), 0);
  assert.deepEqual(await waiting(), [token]);
});
