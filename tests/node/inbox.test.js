// With SCREENSHOTS set to a folder, this also saves pictures of the inbox there.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { after, test } from "node:test";
import { chromium } from "playwright-core";
import { eventually, scratch } from "./docket.js";

const browser = await chromium.launch({ executablePath: execFileSync("which", ["chromium"]).toString().trim() });
after(() => browser.close());

/**
 * @param {import("node:test").TestContext} t
 * @param {{scope?: string}} [options] the scope of a token that the person holds already
 */
async function signedIn(t, { scope } = {}) {
  const docket = await scratch(t);
  if (scope) await docket.run("token", "create", "reviewer", "--scope", scope);
  const { url } = await docket.serve();
  const [{ sign_in: link }] = await docket.run("token", "link", "reviewer", "--url", url);
  const page = await (await browser.newContext({ viewport: { width: 900, height: 860 } })).newPage();
  await page.goto(link);
  await page.getByText("Nothing is waiting").waitFor();
  return { ...docket, url, link, page };
}

/** @param {import("playwright-core").Locator} card */
const ready = (card) => card.locator(".actions .approve[aria-disabled=false]").waitFor();

test("markup in every field stays text, and nothing loads from elsewhere", async (t) => {
  const { page, park, run, url, env } = await signedIn(t);
  const bait = (/** @type {string} */ name) => `<img src=x onerror=alert(1)><b>${name}</b>`;
  /** @type {string[]} */
  const loaded = [];
  page.on("request", (request) => loaded.push(request.url()));
  const policy = { id: "bait", match: { type: "tool", names: ["bash", "edit", "pay"] }, action: "require_approval", message: bait("message") };
  writeFileSync(join(env.DOCKET_HOME, "policies/bait.json"), JSON.stringify(policy));
  const { token } = await park("pay", { [bait("key")]: `${bait("value")}\u202e` }, "--agent", bait("agent"), "--role", bait("role"), "--run", bait("run"));
  await park("bash", { command: `ls && curl '${bait("part")}'` });
  await park("edit", { path: bait("path"), old_string: bait("old"), new_string: bait("new") });
  await page.locator(".diff").waitFor();
  await run("deny", token, "--reason", bait("reason"));
  await page.locator(".ended").waitFor();
  const shown = await page.locator("#inbox").innerText();
  for (const name of ["message", "key", "value", "agent", "role", "run", "part", "path", "old", "new", "reason"]) assert.ok(shown.includes(bait(name)), name);
  assert.ok(!shown.includes("\u202e"));

  await page.keyboard.press("/");
  await page.getByText("The chain verifies").waitFor();
  await page.keyboard.type("<b>reason");
  await eventually(async () => (await page.locator("#entries li").count()) === 1);
  assert.match(await page.locator("#entries").innerText(), /approval\.denied/);
  assert.equal(await page.locator("img, b").count(), 0);
  assert.deepEqual(loaded.filter((address) => !["audit", "events", "signals"].some((path) => address.startsWith(`${url}/${path}`))), []);
});

test("an answer lasts only once its rule has been shown and confirmed", async (t) => {
  const { page, park, run, cwd } = await signedIn(t);
  execFileSync("sh", ["-c", "git init -q && git remote add origin https://example.com/shop.git"], { cwd });
  const card = async (/** @type {string} */ command) => page.locator(`#${(await park("bash", { command }, "--run", "fix-cart")).token}`);
  const [push, other, forced] = [await card("git push origin main"), await card("git push origin next"), await card("git push --force origin main")];
  await forced.getByText("Only once, because it is more than a plain push").waitFor();
  assert.equal(await forced.locator(".lasting").count(), 0);

  await push.getByRole("button", { name: "For this run…" }).click();
  await push.getByText("in the run fix-cart in").waitFor();
  await page.keyboard.press("Escape");
  await page.keyboard.press("p");
  await push.getByText("until it is revoked").waitFor();
  const shown = await push.locator(".offer pre").innerText();
  const save = push.getByRole("button", { name: "Save the rule and approve" });
  for (const width of [390, 900]) {
    await page.setViewportSize({ width, height: 860 });
    await page.evaluate("new Promise(requestAnimationFrame)");
    await push.locator(".confirm .approve[aria-disabled=false]").waitFor();
    assert.equal(await page.evaluate("document.documentElement.scrollWidth"), width);
    if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, `offer-${width}.png`), fullPage: true });
  }
  assert.deepEqual(await run("answers"), []);

  await save.click();
  await push.getByText("Approved by reviewer for this project").waitFor();
  await other.getByText("covers it").waitFor();
  assert.deepEqual((await run("answers")).map(({ rules, by }) => [rules, by]), [[JSON.parse(shown), "reviewer"]]);
  assert.equal((await run("approvals")).length, 1);
});

test("the keyboard alone approves, denies with a reason, and changes", async (t) => {
  const { page, park } = await signedIn(t);
  const cards = [];
  for (const amount of [1, 2, 3]) cards.push(page.locator(`#${(await park("pay", { amount })).token}`));
  await cards[2].waitFor();
  await page.keyboard.press("j");
  await ready(cards[0]);
  await page.keyboard.press("y");
  await cards[0].getByText("Approved by reviewer").waitFor();
  await ready(cards[1]);
  await page.keyboard.type("rnot yet\n");
  await cards[1].getByText("Denied by reviewer: not yet").waitFor();
  await ready(cards[2]);
  await page.keyboard.press("c");
  await page.keyboard.press("Control+a");
  await page.keyboard.type("30\n");
  await cards[2].getByText("Changed by reviewer").waitFor();
  assert.equal((await park("pay", { amount: 1 })).allowed, true);
  assert.match((await park("pay", { amount: 2 })).reason, /not yet/);
  assert.deepEqual((await park("pay", { amount: 3 }, "--accept-changes")).changes, { amount: 30 });
});

test("every way of approving runs the values that are on the screen", async (t) => {
  const { page, run } = await signedIn(t);
  /** @type {Record<string, (card: import("playwright-core").Locator) => Promise<unknown>>} */
  const ways = {
    button: (card) => card.getByRole("button", { name: "Approve", exact: true }).click(),
    key: () => page.keyboard.press("Escape").then(() => page.keyboard.press("y")),
    reopened: (card) => card.getByRole("button", { name: "Change…" }).click().then(() => page.keyboard.press("Enter")),
  };
  for (const [way, approve] of Object.entries(ways)) {
    // A field would drop the carriage return, and JavaScript would round the id.
    const given = `{"amount": 900, "way": "${way}", "note": "a\\rb", "id": 9007199254740993}`;
    const gate = run("gate", "--accept-changes", "--tool", "pay", "--args", given);
    const card = page.locator("article", { hasText: `way="${way}"` });
    await card.getByRole("button", { name: "Change…" }).click();
    assert.equal(await card.getByLabel("id", { exact: true }).inputValue(), "9007199254740993");
    await card.getByLabel("amount").fill("5o");
    await ready(card);
    await approve(card);
    await card.getByText("Write amount as a plain number").waitFor();
    await card.getByLabel("amount").fill("50");
    await card.getByText("If you approve, the call is changed to amount=50").waitFor();
    if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, "edited.png"), fullPage: true });
    await approve(card);
    assert.deepEqual((await gate)[0].changes, { amount: 50 }, way);
    await card.locator(".outcome.good", { hasText: "Changed by reviewer to amount=50. The changed call was allowed." }).waitFor();
  }
});

test("typing in a card whose request ends never answers another", async (t) => {
  const { page, park, run } = await signedIn(t);
  await page.clock.install();
  await page.reload();
  const other = await park("pay", { amount: 1 });
  /** @type {[string, string[]][]} */
  const cases = [["r", ["--timeout", "5s"]], ["c", []]];
  for (const [key, options] of cases) {
    const { token } = await park("pay", { to: key }, ...options);
    const card = page.locator(`#${token}`);
    await card.focus();
    await page.keyboard.type(`${key}not `);
    if (options.length === 0) await run("deny", token);
    await page.locator(`#${token}.ended`).waitFor();
    // The second wait is longer than an ended card stays.
    for (const wait of [1000, 30_000]) {
      for (const letter of "kyjyn\n") {
        await page.clock.fastForward(wait);
        await page.keyboard.type(letter);
      }
    }
    assert.equal(await card.locator("input:focus").count(), 1);
    assert.deepEqual((await run("approvals")).map((request) => request.token), [other.token]);
  }
  await page.keyboard.press("Escape");
  await page.keyboard.press("k");
  await ready(page.locator(`#${other.token}`));
  await page.keyboard.press("y");
  await page.getByText("Approved by reviewer").waitFor();
});

test("a viewer signs in, sees requests, and cannot answer them", async (t) => {
  const { page, park, run } = await signedIn(t, { scope: "viewer" });
  const { token } = await park("pay", { amount: 1 });
  await page.locator(`#${token}`).waitFor();
  assert.equal(await page.locator("#sign-out").innerText(), "Sign out reviewer (viewer)");
  assert.equal(await page.getByRole("button", { name: "Approve" }).count(), 0);
  const grant = `fetch("approvals/${token}", {method: "POST", body: '{"action": "grant"}', headers: {authorization: "Bearer " + localStorage.token}})`;
  assert.equal(await page.evaluate(`${grant}.then((response) => response.status)`), 403);
  assert.equal((await run("approvals")).length, 1);
});

test("each tab answers under the name that it shows", async (t) => {
  const { page, park, run, url } = await signedIn(t);
  const second = await page.context().newPage();
  await second.goto((await run("token", "link", "bo", "--url", url))[0].sign_in);
  await second.getByText("Sign out bo").waitFor();
  for (const [tab, name] of /** @type {const} */ ([[page, "reviewer"], [second, "bo"]])) {
    const card = tab.locator(`#${(await park("pay", { to: name })).token}`);
    await tab.bringToFront();
    await ready(card);
    assert.equal(await tab.locator("#sign-out").innerText(), `Sign out ${name}`);
    await card.getByRole("button", { name: "Approve" }).click();
    await card.getByText(`Approved by ${name}`).waitFor();
  }
  const grants = (await run("audit", "export")).filter(({ action }) => action === "approval.granted");
  assert.deepEqual(grants.map(({ actor }) => actor), ["reviewer", "bo"]);

  await page.locator("#sign-out").click();
  await page.locator("#signed-out").waitFor();
  assert.deepEqual((await run("token", "list")).map(({ name }) => name), ["bo"]);
});

test("a tab keeps its person across a reload, and a new tab takes the latest sign-in", async (t) => {
  const { page, run, url } = await signedIn(t);
  const [second, third] = [await page.context().newPage(), await page.context().newPage()];
  await second.goto((await run("token", "link", "bo", "--url", url))[0].sign_in);
  await second.getByText("Sign out bo").waitFor();
  await third.goto(url);
  for (const [tab, name] of /** @type {const} */ ([[page, "reviewer"], [second, "bo"], [third, "bo"]])) {
    await tab.reload();
    assert.equal(await tab.getByRole("button", { name: /^Sign out \w/ }).innerText(), `Sign out ${name}`);
  }

  await page.locator("#sign-out").click();
  await page.locator("#signed-out").waitFor();
  await page.reload();
  await page.locator("#signed-out").waitFor();
});

test("a card whose changed call is refused says that nothing ran, and why", async (t) => {
  const { page, run, env } = await signedIn(t);
  const policy = { id: "never-eve", match: { type: "regex", pattern: "eve" }, action: "block", message: "Eve is never paid." };
  writeFileSync(join(env.DOCKET_HOME, "policies/eve.json"), JSON.stringify(policy));
  /** @type {[string, string[], RegExp][]} */
  const cases = [
    ["eve", ["--accept-changes"], /Eve is never paid/],
    ["eve", ["--accept-changes", "--park"], /Eve is never paid/],
    ["bo", [], /cannot apply changes/],
  ];
  for (const [number, [to, options, why]] of cases.entries()) {
    const gate = () => run("gate", "--tool", "pay", "--args", JSON.stringify({ to: "ana", number }), ...options);
    let answer = gate();
    const card = page.locator("article", { hasText: `number=${number}` });
    await card.getByRole("button", { name: "Change…" }).click();
    await card.getByLabel("to", { exact: true }).fill(to);
    await ready(card);
    await page.keyboard.press("Enter");
    if (options.includes("--park")) {
      await card.locator(".outcome.held", { hasText: "Nothing has run yet" }).waitFor();
      answer = gate();
    }
    assert.equal((await answer)[0].allowed, false);
    assert.match(await card.locator(".outcome.bad", { hasText: "Nothing ran: " }).innerText(), why);
  }
  if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, "refused.png"), fullPage: true });
});

test("a card says that a write replaces a file", async (t) => {
  const { page, park, cwd } = await signedIn(t);
  writeFileSync(join(cwd, ".env"), "A=1\n");
  await park("write", { path: ".env", content: "B=2\n" });
  assert.match(await page.locator("article").innerText(), /It replaces the existing \.env \(4 bytes\)/);
});

test("the link works once, and another site can neither read nor answer", async (t) => {
  const { page, park, run, url, link } = await signedIn(t);
  const { token } = await park("pay", { amount: 1 });
  const second = await (await browser.newContext()).newPage();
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
  assert.equal(await other.frames()[1].locator("#inbox").count(), 0);
  assert.deepEqual((await run("approvals")).map((request) => request.token), [token]);
});

test("it fits a phone, in light and dark", async (t) => {
  const { page, park } = await signedIn(t);
  const coder = ["--agent", "coder", "--workspace", "/srv/shop"];
  await park("bash", { command: "cargo test --workspace 2>&1 | tail -20 && git push origin main" }, ...coder);
  await park("edit", { path: "/etc/nginx/nginx.conf", old_string: "worker_processes 2;\n", new_string: "worker_processes auto;\n" }, ...coder);
  await ready(page.locator(`#${(await park("refund", { order: "A-1042", amount: 500 }, "--agent", "support")).token}`));
  const backgrounds = new Set();
  for (const [width, colorScheme] of /** @type {const} */ ([[900, "light"], [360, "dark"]])) {
    await page.setViewportSize({ width, height: 860 });
    await page.emulateMedia({ colorScheme });
    assert.equal(await page.evaluate("document.documentElement.scrollWidth"), width);
    backgrounds.add(await page.evaluate("getComputedStyle(document.querySelector('article')).backgroundColor"));
    if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, `inbox-${colorScheme}.png`) });
  }
  assert.equal(backgrounds.size, 2);
});

test("the fleet shows signals, spend and timelines, and takes a person's orders", async (t) => {
  const { page, run, spin, cwd } = await signedIn(t);
  const bait = "<img src=x onerror=alert(1)>";
  writeFileSync(join(cwd, "usage"), JSON.stringify({ type: "turn.completed", usage: { input_tokens: 41_000, output_tokens: 2000 } }));
  for (const [title, family, isMeasured] of [["Add a retry", "codex", true], ["Rename the flag", "codex", false], ["Fix the tests", "script", false]]) {
    const [{ id }] = await run("task", "add", String(title));
    const [{ lease }] = await run("task", "claim", "--worker", String(family), "--role", "implementer");
    if (isMeasured) await run("task", "spend", id, "--lease", lease, "--dialect", "codex", "usage");
    await run("task", "advance", id, "--lease", lease);
  }
  await run("task", "block", "task-3", "--reason", "Which tests?");
  await spin(bait, "spinner");
  await page.getByRole("button", { name: "Fleet (1)" }).click();
  await page.locator(".signal").waitFor();
  assert.match(await page.locator(".chart").innerText(), /43,000 \(1 of 2 unmeasured\)[^]*unknown \(1 of 1 unmeasured\)/);
  assert.deepEqual([await page.locator(".bar").count(), await page.locator("#fleet img").count()], [1, 0]);
  for (const width of process.env.SCREENSHOTS ? [390, 900] : []) {
    await page.setViewportSize({ width, height: 860 });
    await page.screenshot({ path: join(String(process.env.SCREENSHOTS), `fleet-${width}.png`), fullPage: true });
  }

  for (const name of ["Take the task back", "Unblock"]) {
    const button = page.getByRole("button", { name });
    await eventually(async () => (await button.click({ timeout: 200 }).catch(() => {}), (await button.count()) === 0));
  }
  assert.deepEqual((await run("task", "list")).map((task) => task.status), ["ready", "ready", "ready", "ready"]);
  await page.getByRole("button", { name: "task-4" }).click();
  await page.getByText("task.taken_back").waitFor();
  assert.ok((await page.locator("#fleet ol").innerText()).includes(`pay to="${bait}"`));
});
