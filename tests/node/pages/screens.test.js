// Runs, tasks, the fleet and the log, in a browser.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { eventually, program } from "../docket.js";
import { press, signedIn } from "./browser.js";

/** @typedef {import("playwright-core").Page} Page */

const BAIT = "<img src=x onerror=alert(1)>";

/**
 * A page that `ana` is signed in to, on a home that allows every command.
 * @param {import("node:test").TestContext} t
 * @param {string} [scope]
 */
async function shop(t, scope) {
  const docket = await signedIn(t, { scope });
  const { page, url, env, addPolicy } = docket;
  writeFileSync(join(env.DOCKET_HOME, "config.toml"), '[defaults]\nwrite = "allow"\n[sandbox]\nenabled = false\n[snapshots]\nfree_bytes = 0\n');
  for (const [id, tool, action] of [["small-refunds", "refund", "warn"], ["no-wires", "wire", "block"], ["ask-to-pay", "pay", "require_approval"]]) {
    addPolicy({ id, action, message: "The shop's rule.", match: { type: "tool", names: [tool] } });
  }
  const visit = (/** @type {string} */ address) => page.goto(`${url}/#/${address}`);
  const shows = (/** @type {string | RegExp} */ text) => page.locator("main").getByText(text).first().waitFor();
  return { ...docket, visit, shows };
}

/**
 * Presses a button, fills in its dialog, and says yes.
 * @param {Page} page
 * @param {string} opener
 * @param {Record<string, string>} fields by their labels
 * @param {string} yes
 */
async function answer(page, opener, fields, yes) {
  await press(page, opener);
  const dialog = page.getByRole("dialog");
  for (const [label, text] of Object.entries(fields)) await dialog.getByLabel(label).fill(text);
  await press(dialog, yes);
  await dialog.waitFor({ state: "detached" });
}

/**
 * @param {Page} page
 * @param {string} selector
 * @param {RegExp[]} patterns one for each element, in order
 */
async function lists(page, selector, patterns) {
  /** @type {string[]} */
  let texts = [];
  await eventually(async () => {
    texts = await page.locator(selector).allInnerTexts();
    return texts.length === patterns.length && patterns.every((pattern, place) => pattern.test(texts[place]));
  }).catch(() => assert.fail(`${page.url()} lists ${JSON.stringify(texts)}, not ${patterns}`));
}

test("a run shows its calls and diffs, and is undone only as it was previewed", async (t) => {
  const { page, run, cwd, visit, shows } = await shop(t);
  const notes = join(cwd, "notes.txt");
  writeFileSync(notes, "one\ntwo\n");
  const exec = (/** @type {string} */ line) => run("exec", "--unattended", "--run", "night", "-c", line);
  await exec(`echo '${BAIT}' >> notes.txt`);
  await run("gate", "--run", "night", "--tool", "wire", "--args", "{}");
  await visit("runs");
  await page.getByRole("link", { name: "night" }).click();
  await lists(page, ".diff .added", [/^\+<img src=x/]);
  await lists(page, ".step", [/notes\.txt[^]*allowed/, /wire[^]*no-wires[^]*refused/]);
  assert.equal(await page.locator("main img").count(), 0);

  await page.getByRole("link", { name: "Undo…" }).click();
  await lists(page, ".file-line", [/notes\.txt\s+restore/]);
  await exec("echo more > other.txt");
  await press(page, "Undo 1 change");
  await shows("nothing was undone");
  assert.ok(readFileSync(notes, "utf8").includes(BAIT));
  await press(page, "Undo 2 changes");
  await shows("ana undid this run");
  assert.equal(readFileSync(notes, "utf8"), "one\ntwo\n");
});

test("a viewer sees which files a run changed, but neither their content nor any order", async (t) => {
  const { page, run, visit, shows } = await shop(t, "viewer");
  await run("exec", "--unattended", "--run", "night", "-c", "touch made.txt");
  await run("task", "add", "Mend it");
  await visit("runs");
  await page.getByRole("link", { name: "night" }).click();
  await page.locator(".file-line").click();
  await shows("Only an approver can see");
  assert.equal(await page.getByText("Undo…").count(), 0);
  await visit("tasks/task-1");
  await shows("No worker takes it");
  assert.equal(await page.locator("main button").count(), 0);
});

test("any task can be found, a list that is cut says so, and Back and reload keep the place", async (t) => {
  const { page, api, visit, shows } = await shop(t);
  for (let number = 1; number <= 230; number++) await api("board/add", { title: number === 7 ? "Retire the fax" : `Chore ${number}` });
  await api("board/cancel", { task: "task-7" });
  await visit("tasks");
  await shows("50 of 230 tasks");
  await page.getByRole("link", { name: "Older" }).click();
  await shows("Chore 180");
  await page.getByLabel("Search tasks").fill("task-7");
  await lists(page, "tbody tr", [/Retire the fax[^]*cancelled/]);
  await page.getByRole("link", { name: "Retire the fax" }).click();
  await page.reload();
  await page.getByRole("heading", { name: "Retire the fax" }).waitFor();
  await page.goBack();
  await lists(page, "tbody tr", [/Retire the fax/]);
  assert.equal(await page.getByLabel("Search tasks").inputValue(), "task-7");
  await visit("tasks?status=cancelled");
  await shows(/^1 task$/);
});

test("a task's page has its cost, what it waits for with the remedy, and links to its run and request", async (t) => {
  const { page, run, park, env, api, visit, shows } = await shop(t);
  await visit("tasks");
  await answer(page, "Add a task…", { Title: BAIT, Budget: "$1" }, "Add the task");
  await shows("No worker is alive in the role implementer");
  await api("board/add", { title: "Tell them", after: ["task-1"], needs: ["gpu"] });
  const [{ lease }] = await run("task", "claim", "--worker", "w1", "--role", "implementer");
  const spend = (/** @type {number} */ micro_usd) => api("board/spend", { task: "task-1", lease, usage: { input: 10, output: 10, micro_usd } });
  await spend(125_000);
  const { token } = await park("pay", { amount: 20 }, "--lease", lease);
  await shows("$0.13 of $1.00");
  assert.match(execFileSync(program, ["task", "show", "task-1"], { env }).toString(), /\$0\.13/);
  await shows("ask-to-pay");
  await page.getByRole("link", { name: `Answer ${token}` }).waitFor();
  assert.equal(await page.locator("main img").count(), 0);
  await page.getByRole("link", { name: /attempt 1/ }).click();
  await lists(page, ".step", [/pay amount=20[^]*parked/]);

  await spend(1_500_000);
  await visit("tasks/task-2");
  await shows("No family has gpu");
  await page.locator("main").getByRole("link", { name: /^task-1/ }).click();
  await shows("Its budget has stopped it");
  await answer(page, "Raise the budget…", { "New budget": "$3" }, "Raise the budget");
  await shows("$1.50 of $3.00");
  assert.equal((await api("tasks/task-1")).status, "ready");
});

test("a rejection is offered only where it can be made, and one that fails records nothing", async (t) => {
  const { page, env, api, visit, shows } = await shop(t);
  const stages = [{ name: "plan", role: "lead", people: true }, { name: "sign", role: "lead", people: true, reject: "plan" }, { name: "done" }];
  mkdirSync(join(env.DOCKET_HOME, "workflows"), { recursive: true });
  writeFileSync(join(env.DOCKET_HOME, "workflows/signed.json"), JSON.stringify({ stages }));
  await api("board/add", { title: "Order paper", workflow: "signed" });
  await visit("tasks/task-1");
  await shows("A person's turn, at plan");
  assert.equal(await page.getByRole("button", { name: "Reject…" }).count(), 0);
  await answer(page, "Advance…", {}, "Advance");
  await press(page, "Reject…");
  await press(page.getByRole("dialog"), "Reject");
  await page.getByText("Fill in “Reason” first.").waitFor();
  await press(page, "Go back");
  assert.equal((await api("tasks/task-1")).runs.length, 1);
  await answer(page, "Advance…", {}, "Advance");
  await page.locator(".lead .badge", { hasText: "done" }).waitFor();
  assert.doesNotMatch(await page.locator("main").innerText(), /done(,| at) done/);
});

test("a signal is answered, and a task unblocked, with one press each", async (t) => {
  const { page, run, spin, api, visit } = await shop(t);
  await spin("Pay them", "spinner");
  await visit("tasks/task-1");
  await press(page, "Take the task back");
  await eventually(async () => (await api("tasks/task-1")).status === "ready");
  await run("task", "block", "task-1", "--reason", "Which account?");
  await answer(page, "Unblock…", { "A note": "The second one" }, "Unblock");
  const { status, answers } = await api("tasks/task-1");
  assert.deepEqual([status, answers[0].by, answers[0].note], ["ready", "ana", "The second one"]);
});

test("the fleet has its stages in order, marks estimates, and suspends a family by name until it is restored", async (t) => {
  const { page, run, api, visit, shows } = await shop(t);
  await run("task", "claim", "--worker", "idler", "--role", "implementer");
  for (const title of ["One", "Two"]) await api("board/add", { title });
  const [{ lease }] = await run("task", "claim", "--worker", "codex", "--role", "implementer");
  await api("board/spend", { task: "task-1", lease, usage: { input: 41_000, output: 2000 } });
  await run("task", "advance", "task-1", "--lease", lease);
  await visit("fleet");
  await lists(page, ".pipeline .stage", [/todo/, /review/]);
  await answer(page, "Set the budget…", { Budget: "$5" }, "Save");
  await page.getByRole("img", { name: /about \$0\.43 of a budget of \$5\.00/ }).waitFor();
  await page.getByText("As a table").click();
  await page.getByRole("group", { name: "Spend by the hour" }).getByText("43,000").waitFor();

  await press(page, "Suspend idler…");
  await page.getByRole("heading", { name: "Suspend the family idler?" }).waitFor();
  assert.deepEqual((await api("fleet")).suspended, []);
  await press(page, "Suspend idler");
  await page.getByRole("row", { name: /idler suspended/ }).waitFor();
  await press(page, "Restore idler");
  await eventually(async () => (await api("fleet")).suspended.length === 0);
  await press(page, "Pause");
  await shows("ana has paused the fleet");
  await press(page, "Resume");
  await eventually(async () => !(await api("fleet")).controls.paused_by);
});

test("on a phone, a task's status and cost are in view and no screen is too wide", async (t) => {
  const { page, run, api, visit } = await shop(t);
  await api("board/add", { title: "x".repeat(300), budget: "$5" });
  const [{ lease }] = await run("task", "claim", "--worker", "w".repeat(60), "--role", "implementer");
  await api("board/spend", { task: "task-1", lease, usage: { micro_usd: 420_000 } });
  await run("exec", "--lease", lease, "-c", `touch ${"y".repeat(200)}`);
  await page.setViewportSize({ width: 390, height: 844 });
  const runAddress = `runs/${(await api("runs")).runs[0].id}`;
  for (const [address, ...texts] of [["tasks", "held", "$0.42"], ["tasks/task-1", "held", "$0.42"], ["fleet", "$0.42"], ["runs", "task-1.1"], [runAddress, "allowed"], ["log", "call.allowed"]]) {
    await visit(address);
    for (const text of texts) {
      const box = await page.locator("main").getByText(text).filter({ visible: true }).first().boundingBox();
      assert.ok(box && box.x >= 0 && box.x + box.width <= 390, `${text} in ${address}`);
    }
    assert.ok((await page.evaluate("document.documentElement.scrollWidth")) <= 390, address);
  }
});

test("the log's search finds what is shown, and its filters narrow it", async (t) => {
  const { page, run, visit, shows } = await shop(t);
  for (const [agent, tool, amount] of [["billing-bot", "refund", 20], ["billing-bot", "wire", 200], ["mailer", "refund", 5]]) {
    await run("gate", "--agent", String(agent), "--run", `of-${agent}`, "--tool", String(tool), "--args", JSON.stringify({ amount }));
  }
  await visit("log?agent=mailer");
  await lists(page, ".entry", [/refund amount=5/]);
  const row = await page.locator(".entry").innerText();
  /** @type {[Record<string, string>, RegExp[]][]} */
  const cases = [
    [{ q: "amount=20" }, [/refund amount=20/]],
    [{ q: row.replace(/\s+/g, " ") }, [/amount=5/]],
    [{ q: "billing-bot refund" }, [/refund amount=20/]],
    [{ rule: "small-refunds" }, [/amount=5/, /amount=20/]],
    [{ verdict: "block" }, [/wire/]],
    [{ run: "of-billing-bot", tool: "refund" }, [/amount=20/]],
    [{ tool: "wire", since: "2001-01-01T00:00" }, [/wire/]],
  ];
  for (const [query, rows] of cases) {
    await visit(`log?${new URLSearchParams(query)}`);
    await lists(page, ".entry", rows);
  }
  await page.getByLabel("Until (UTC)").fill("2002-01-01T00:00");
  await shows("No entry matches");
});

test("a long search shows its first results, can be stopped, and goes on", async (t) => {
  const { page, api, visit, shows } = await shop(t);
  await api("board/add", { title: "Needle, old" });
  for (let count = 0; count < 20; count++) await api("board/add", { title: "Hay" });
  await api("board/add", { title: "Needle, new" });
  // Short stretches stand in for a long log, and the second gets no answer.
  await page.route(/audit\?/, (route) => route.continue({ url: route.request().url().replace(/scan=\d+/, "scan=10") }));
  await page.route(/audit\?.*before=/, () => {}, { times: 1 });
  await visit("log?q=needle");
  await lists(page, ".entry", [/Needle, new/]);
  await press(page, "Stop");
  await shows("Stopped. 1 match so far");
  await press(page, "Go on");
  await lists(page, ".entry", [/Needle, new/, /Needle, old/]);
});

test("the log says when it was checked, notices an edit, and marks only the bad entry", async (t) => {
  const { page, api, env, visit, shows } = await shop(t);
  for (const title of ["First", "Second", "Third"]) await api("board/add", { title });
  await visit("log");
  await shows("The log verifies");
  await shows(/Checked \d+ entries at .*\d/);
  const [{ entry: { seq } }] = (await api("audit?q=second")).entries;
  const edit = "import sqlite3, sys; store = sqlite3.connect(sys.argv[1], 60); store.execute(sys.argv[2]); store.commit()";
  execFileSync("python3", ["-c", edit, join(env.DOCKET_HOME, "docket.db"), `UPDATE audit SET entry = 'nonsense' WHERE seq = ${seq}`]);
  await shows("The log does not verify");
  await page.getByRole("link", { name: `Show entry ${seq}` }).click();
  await lists(page, ".marked .entry", [/malformed/]);
  await shows("task-3 Third");
  await visit("log?q=first");
  await lists(page, ".entry", [/First/]);
  await visit("fleet");
  await shows("3 ready");
});
