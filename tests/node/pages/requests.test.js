// What a request's card shows, and that what runs is what was on the screen.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { button, press, ready, signedIn, unfold } from "./browser.js";

test("markup in every field stays text, and nothing loads from elsewhere", async (t) => {
  const { page, park, run, url, addPolicy, cardOf } = await signedIn(t);
  const bait = (/** @type {string} */ name) => `<img src=x onerror=alert(1)><b>${name}</b>`;
  /** @type {string[]} */
  const loaded = [];
  page.on("request", (request) => loaded.push(request.url()));
  await page.reload();
  addPolicy({ id: "bait", match: { type: "tool", names: ["bash", "edit", "pay"] }, action: "require_approval", message: bait("message") });
  const caller = ["--agent", bait("agent"), "--role", bait("role"), "--run", bait("run"), "--context", JSON.stringify({ tag: bait("context") })];
  const paying = await park("pay", { [bait("key")]: `${bait("value")}\u202e`, tag: { tag: "b", props: {}, children: [] } }, ...caller);
  await park("bash", { command: `ls && curl '${bait("part")}'` });
  await park("edit", { path: bait("path"), old_string: bait("old"), new_string: bait("new") });
  await run("task", "add", bait("title"));
  await run("task", "block", "task-1", "--reason", bait("question"));
  await page.locator("#task-1").waitFor();
  await cardOf(paying).hover();
  await run("deny", paying.token, "--reason", bait("reason"));
  await page.locator(".ended").waitFor();
  const shown = await page.locator("main").innerText();
  for (const name of ["message", "key", "value", "agent", "role", "run", "context", "part", "path", "old", "new", "reason", "title", "question"]) assert.ok(shown.includes(bait(name)), name);
  assert.ok(!shown.includes("\u202e"));
  assert.equal(await page.locator("img, b").count(), 0);
  assert.deepEqual(loaded.filter((address) => !address.startsWith(`${url}/`)), []);
});

test("a diff or a script comes first, as lines, and a long call takes no answer while it is folded", async (t) => {
  const { park, cwd, cardOf, addPolicy } = await signedIn(t);
  addPolicy({ id: "writes", match: { type: "tool", names: ["write"] }, action: "require_approval" });
  const text = Array.from({ length: 116 }, (_, line) => `line ${line}\n`).join("");
  writeFileSync(join(cwd, "notes.txt"), text);
  writeFileSync(join(cwd, ".env"), "A=1\n");
  const script = "psql <<'END'\nDELETE FROM a;\nEND";
  assert.equal(await cardOf(await park("bash", { command: script })).locator(".call > :first-child").innerText(), script);
  assert.match(await cardOf(await park("write", { path: ".env", content: "B=2\n" }, "--role", "ops")).innerText(), /It replaces the existing \.env \(4 bytes\)/);
  const writing = cardOf(await park("write", { path: "notes.txt", content: text.replace("line 60", "sixty") }));
  await writing.waitFor();
  assert.equal(await button(writing, "Approve").count(), 0);
  await unfold(writing);
  assert.match(await writing.locator(".call > :first-child").innerText(), /\n-line 60\n+\+sixty\n/);
  assert.doesNotMatch(await writing.innerText(), /line 3\b/);
});

test("an answer lasts only once its rule has been shown and confirmed, and can be revoked", async (t) => {
  const { page, park, run, cwd, cardOf, waiting } = await signedIn(t);
  execFileSync("sh", ["-c", "git init -q && git remote add origin https://example.com/shop.git"], { cwd });
  const card = async (/** @type {string} */ command) => cardOf(await park("bash", { command }, "--run", "fix-cart"));
  const [push, other, forced] = [await card("git push origin main"), await card("git push origin next"), await card("git push --force origin main")];
  await unfold(forced);
  await forced.getByText("Only once, because it is more than a plain push").waitFor();
  assert.equal(await forced.locator(".lasting").count(), 0);

  const dialog = page.getByRole("dialog");
  await unfold(push);
  await press(push, "For this run…");
  await dialog.getByText("in the run fix-cart in").waitFor();
  await page.keyboard.press("Escape");
  await ready(push);
  await page.keyboard.press("p");
  await dialog.getByText("until it is revoked").waitFor();
  const shown = await dialog.locator("pre").innerText();
  assert.deepEqual(await run("answers"), []);

  await press(dialog, "Save the rule and approve");
  await push.getByText("Approved by ana for this project").waitFor();
  await other.getByText("covers it").waitFor();
  assert.deepEqual((await run("answers")).map(({ rules, by }) => [rules, by]), [[JSON.parse(shown), "ana"]]);
  assert.equal((await waiting()).length, 1);

  await page.getByRole("link", { name: "Lasting answers" }).click();
  await press(page, "Revoke…");
  await press(dialog, "Revoke");
  await dialog.waitFor({ state: "detached" });
  assert.deepEqual(await run("answers"), []);
});

test("the keyboard alone approves, denies with a reason, and changes", async (t) => {
  const { page, park, cardOf } = await signedIn(t);
  const cards = [];
  for (const amount of [1, 2, 3]) cards.push(cardOf(await park("pay", { amount })));
  await cards[2].waitFor();
  const arriveAt = async (/** @type {import("./browser.js").Locator} */ card) => (await card.and(page.locator(":focus")).waitFor(), ready(card));
  await page.keyboard.press("j");
  await arriveAt(cards[0]);
  await page.keyboard.press("y");
  await cards[0].getByText("Approved by ana").waitFor();
  await arriveAt(cards[1]);
  await page.keyboard.type("rnot yet");
  await ready(cards[1]);
  await page.keyboard.press("Enter");
  await cards[1].getByText("Denied by ana: not yet").waitFor();
  await arriveAt(cards[2]);
  await page.keyboard.press("c");
  await page.keyboard.press("Control+a");
  await page.keyboard.type("30");
  await ready(cards[2]);
  await page.keyboard.press("Enter");
  await cards[2].getByText("Changed by ana").waitFor();
  assert.equal((await park("pay", { amount: 1 })).allowed, true);
  assert.match((await park("pay", { amount: 2 })).reason, /not yet/);
  assert.deepEqual((await park("pay", { amount: 3 }, "--accept-changes")).changes, { amount: 30 });
});

test("every way of approving runs the values that are on the screen", async (t) => {
  const { page, run } = await signedIn(t);
  /** @type {Record<string, (card: import("./browser.js").Locator) => Promise<unknown>>} */
  const ways = {
    button: (card) => press(card, "Approve"),
    key: (card) => page.keyboard.press("Escape").then(() => ready(card)).then(() => page.keyboard.press("y")),
    reopened: (card) => press(card, "Change…").then(() => ready(card)).then(() => page.keyboard.press("Enter")),
  };
  for (const [way, approve] of Object.entries(ways)) {
    await page.reload();
    // A field would drop the carriage return, and JavaScript would round the id.
    const gate = run("gate", "--accept-changes", "--tool", way, "--args", '{"amount": 900, "note": "a\\rb", "id": 9007199254740993}');
    const card = page.getByRole("article", { name: way });
    await press(card, "Change…");
    assert.equal(await card.getByLabel("id", { exact: true }).inputValue(), "9007199254740993");
    await card.getByLabel("amount").fill("5o");
    await approve(card);
    await card.getByText("Write amount as a plain number").waitFor();
    await card.getByLabel("amount").fill("50");
    await card.getByText("If you approve, the call is changed to amount=50").waitFor();
    await approve(card);
    assert.deepEqual((await gate)[0].changes, { amount: 50 }, way);
    await card.locator(".outcome.good", { hasText: "Changed by ana to amount=50. The changed call was allowed." }).waitFor();
  }
});

test("lines, lists, nested values and huge numbers are changed exactly, and a masked secret is never sent as its mask", async (t) => {
  const { run, cardOf, url, page } = await signedIn(t);
  const given = '{"id": 12345678901234567891, "text": "a\\nb", "to": ["x"], "deep": {"n": 1.10}, "odd": "a\\u202eb", "db": "postgres://app:hunter2@db/main"}';
  const [request] = await run("gate", "--park", "--tool", "send", "--args", given);
  const card = cardOf(request);
  await card.getByText("12345678901234567891").waitFor();
  await press(card, "Change…");
  const field = (/** @type {string} */ name) => card.getByLabel(name, { exact: true });
  const database = await field("db").inputValue();
  await field("db").fill(`${database}2`);
  await press(card, "Approve");
  await card.getByText("has a masked secret").waitFor();
  assert.equal(await field("odd").inputValue(), '"a\\u202eb"');
  const typed = { db: database, id: "123456789012345678901234567", text: "a\n b\n", to: '["x", "y"]', deep: '{"n": 0.10000000000000000001}', odd: '"c\\u202e"' };
  for (const [name, text] of Object.entries(typed)) await field(name).fill(text);
  await press(card, "Approve");
  await card.getByText("Changed by ana").waitFor();
  const headers = { authorization: `Bearer ${await page.evaluate("sessionStorage.token")}` };
  const stored = await (await fetch(`${url}/approvals/${request.token}`, { headers })).text();
  for (const change of [`"id":${typed.id}`, '"text":"a\\n b\\n"', '"to":["x","y"]', '"deep":{"n":0.10000000000000000001}', '"odd":"c\u202e"']) assert.ok(stored.includes(change), `${change} in ${stored}`);
});

test("typing in a card whose request ends never answers another", async (t) => {
  const { page, park, run, cardOf, waiting } = await signedIn(t);
  await page.clock.install();
  await page.reload();
  const other = await park("pay", { amount: 1 });
  for (const key of "rc") {
    const request = await park(`send_${key}`, { to: key });
    await cardOf(request).focus();
    await page.keyboard.type(`${key}not `);
    await run("deny", request.token);
    await cardOf(request).getByText("Denied by").waitFor();
    for (const letter of "kyjyn\n") {
      await page.clock.fastForward(10_000);
      await page.keyboard.type(letter);
    }
    assert.equal(await cardOf(request).locator("input:focus").count(), 1);
    assert.deepEqual(await waiting(), [other.token]);
  }
});

test("a parked call says so, and whether it has run", async (t) => {
  const { page, park, env, cardOf } = await signedIn(t);
  const used = cardOf(await park("pay", { amount: 1 }));
  await used.getByText("parked").waitFor();
  await press(used, "Approve");
  await used.getByText("The call is parked, and has not run yet").waitFor();
  await page.reload();
  await used.getByText("has not run yet").waitFor();
  assert.equal((await park("pay", { amount: 1 })).allowed, true);
  await used.getByText("the call was let through").waitFor();

  writeFileSync(join(env.DOCKET_HOME, "config.toml"), '[approval]\ngrant_lifetime = "1s"\n');
  const lapsed = cardOf(await park("wire", { amount: 2 }));
  await press(lapsed, "Approve");
  await lapsed.getByText("the grant was not used in time. The call did not run.").waitFor();
});

test("a card whose changed call is refused says that nothing ran, and why", async (t) => {
  const { page, run, addPolicy } = await signedIn(t);
  addPolicy({ id: "never-eve", match: { type: "regex", pattern: "eve" }, action: "block", message: "Eve is never paid." });
  /** @type {[string, string[], RegExp][]} */
  const cases = [
    ["eve", ["--accept-changes"], /Eve is never paid/],
    ["eve", ["--accept-changes", "--park"], /Eve is never paid/],
    ["bo", [], /cannot apply changes/],
  ];
  for (const [number, [to, options, why]] of cases.entries()) {
    const gate = () => run("gate", "--tool", `pay_${number}`, "--args", JSON.stringify({ to: "ana" }), ...options);
    let answer = gate();
    const card = page.getByRole("article", { name: `pay_${number}` });
    await press(card, "Change…");
    await card.getByLabel("to", { exact: true }).fill(to);
    await press(card, "Approve");
    if (options.includes("--park")) {
      await card.locator(".outcome.held", { hasText: "Nothing has run yet" }).waitFor();
      answer = gate();
    }
    assert.equal((await answer)[0].allowed, false);
    assert.match(await card.locator(".outcome.bad", { hasText: "Nothing ran: " }).innerText(), why);
  }
});

test("a group's answer goes only to the ticked requests whose differences were shown", async (t) => {
  const { page, park, waiting } = await signedIn(t);
  const refund = (/** @type {number} */ amount, agent = "support") => park("credit", { amount, currency: "EUR" }, "--agent", agent);
  const asked = [await refund(11), await refund(12), await refund(13, "billing")];
  await page.getByText("3 alike: credit").waitFor();
  await press(page, "Approve together…");
  const dialog = page.getByRole("dialog");
  await dialog.waitFor();
  const late = await refund(14);
  await page.getByText("4 alike: credit").waitFor();
  assert.match(await dialog.innerText(), /The same in all\s+currency\s+"EUR"[^]*What differs\s+amount\s+11\s+Agent\s+support\s+amount\s+12\s+Agent\s+support\s+amount\s+13\s+Agent\s+billing\s+Go back/);
  await dialog.getByLabel("Request 2").uncheck();
  await press(dialog, "Approve the ticked ones");
  await dialog.waitFor({ state: "detached" });
  assert.deepEqual(await waiting(), [asked[1].token, late.token]);
});

test("an edit outlasts a visit to another screen, and a group's approval leaves that request out", async (t) => {
  const { page, park, waiting, cardOf } = await signedIn(t);
  const [first] = [await park("credit", { amount: 100 }), await park("credit", { amount: 101 })];
  await page.getByText("2 alike: credit").waitFor();
  // It is open already if the page saw it before the other one came.
  for (const folded of await cardOf(first).locator(".fold[aria-expanded=false]").all()) await folded.click();
  await press(cardOf(first), "Change…");
  await cardOf(first).getByLabel("amount").fill("7");
  await page.getByRole("link", { name: "Runs" }).click();
  await page.getByRole("heading", { name: "Runs" }).waitFor();
  await page.goBack();
  await press(page, "Approve together…");
  const dialog = page.getByRole("dialog");
  await dialog.getByText("You have edited this one").waitFor();
  await press(dialog, "Approve the ticked ones");
  await dialog.waitFor({ state: "detached" });
  assert.deepEqual(await waiting(), [first.token]);
});
