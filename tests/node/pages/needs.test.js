// The list of all that needs a person: what is in it, and how it holds still.

import assert from "node:assert/strict";
import { test } from "node:test";
import { eventually } from "../docket.js";
import { button, press, ready, signedIn } from "./browser.js";

/**
 * @param {(path: string, body: object) => Promise<any>} api
 * @param {string} title
 */
async function addBlocked(api, title) {
  const { id } = (await api("board/add", { title })).task;
  await api("board/block", { task: id, reason: "Which one?" });
  return id;
}

test("requests, blocked tasks and signals are counted once on every screen, and each has its remedy", async (t) => {
  const { page, park, run, spin } = await signedIn(t);
  await spin("Spin", "spinner");
  await run("task", "add", "Ask");
  const [{ lease }] = await run("task", "claim", "--worker", "asker", "--role", "implementer");
  await run("task", "block", "task-2", "--lease", lease, "--reason", "Which tests?");
  await park("pay", { amount: 1 });
  await page.getByRole("link", { name: "Log", exact: true }).click();
  await eventually(async () => (await page.title()) === "(3) Log · docket");
  await page.goBack();

  await page.getByLabel("Your answer to task-2").fill("The slow ones.");
  await press(page, "Unblock");
  await eventually(async () => (await page.title()) === "(2) Needs you · docket");
  assert.equal((await run("task", "show", "task-2"))[0].answers[0].note, "The slow ones.");

  await press(page, "Suspend spinner…");
  const dialog = page.getByRole("dialog", { name: "Suspend spinner?" });
  await dialog.waitFor();
  assert.deepEqual((await run("fleet"))[0].suspended, []);
  await press(dialog, "Suspend spinner");
  await dialog.waitFor({ state: "detached" });
  assert.deepEqual((await run("fleet"))[0].suspended, ["spinner"]);
});

test("a list under the pointer holds still, and says what is new", async (t) => {
  const { page, park, run, api, cardOf } = await signedIn(t);
  const first = await park("pay", { amount: 1 });
  const unblock = button(page.locator(`#${await addBlocked(api, "Ask")}`), "Unblock");
  await unblock.hover();
  const before = await unblock.boundingBox();
  await run("deny", first.token);
  const second = await park("wire", { amount: 2 });
  await button(page, "1 new").waitFor();
  await cardOf(first).getByText("Denied by").waitFor();
  assert.deepEqual(await unblock.boundingBox(), before);
  assert.equal(await cardOf(second).count(), 0);
  await press(page, "1 new");
  await cardOf(second).waitFor();
});

test("cards that are answered one after another stay where they were, however long that takes", async (t) => {
  const { page, park, cardOf, waiting } = await signedIn(t, { device: { viewport: { width: 1200, height: 2000 } } });
  await page.clock.install();
  await page.reload();
  const cards = [];
  for (const name of "abcdef") cards.push(cardOf(await park(`pay_${name}`, { to: name })));
  for (const card of cards) await ready(card);
  const places = await Promise.all(cards.map((card) => button(card, "Approve").boundingBox()));
  for (const [number, place] of places.entries()) {
    await page.mouse.click(Number(place?.x) + 10, Number(place?.y) + 10);
    await cards[number].getByText("Approved by ana").waitFor();
    await page.clock.fastForward(10_000);
  }
  assert.deepEqual(await waiting(), []);
});

test("a press on a control that has just appeared does nothing, and says so", async (t) => {
  const { page, park, cardOf, waiting } = await signedIn(t);
  // It presses in the very moment that the button is there, which no clock of the test's could do.
  await page.evaluate(`new MutationObserver((_, watcher) => {
    const approve = document.querySelector("button.primary");
    if (approve) watcher.disconnect(), (window.looked = approve.ariaDisabled), approve.click();
  }).observe(document.body, { subtree: true, childList: true })`);
  const request = await park("pay", { amount: 1 });
  await cardOf(request).getByText("only just appeared or moved").waitFor();
  assert.equal(await page.evaluate("window.looked"), "true");
  assert.deepEqual(await waiting(), [request.token]);
  await ready(cardOf(request));
  await press(cardOf(request), "Approve");
  await cardOf(request).getByText("Approved by ana").waitFor();
});

test("forty cards fit a few screens of a phone, and Back and reload return to the same place", async (t) => {
  const { page, park, api } = await signedIn(t, { device: { viewport: { width: 390, height: 844 }, hasTouch: true, isMobile: true } });
  for (let number = 0; number < 40; number += 4) await Promise.all([0, 1, 2, 3].map((more) => park(`tool_${number + more}`, { text: "word ".repeat(30) })));
  const id = await addBlocked(api, "Ask");
  await page.reload();
  const link = page.locator(`#${id}`).getByRole("link", { name: id });
  await link.scrollIntoViewIfNeeded();
  assert.equal(await page.locator("article").count(), 41);
  assert.ok((await page.evaluate("document.querySelector('.needs').offsetHeight")) < 5 * 844);
  assert.equal(await page.evaluate("document.documentElement.scrollWidth"), 390);

  const scroll = await page.evaluate("scrollY");
  await link.dispatchEvent("click");
  await page.locator("h1:focus").waitFor();
  assert.equal(await page.evaluate("scrollY"), 0);
  for (const step of [() => page.goBack(), () => page.reload()]) {
    await step();
    await eventually(async () => (await link.count()) === 1 && (await page.evaluate("scrollY")) === scroll);
  }
});
