// A person presses and types while real workers change the board. It runs on whichever store the environment names.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { eventually } from "../docket.js";
import { button, signedIn } from "./browser.js";

/** What each vendor's program prints at its end. Half a cent shows how the page rounds. */
const REPORTS = {
  claude: { type: "result", subtype: "success", total_cost_usd: 0.125, usage: { input_tokens: 900, output_tokens: 100, cache_read_input_tokens: 5000 } },
  codex: { type: "turn.completed", usage: { input_tokens: 41_000, cached_input_tokens: 0, output_tokens: 2000 } },
};

test("no press is lost, and none lands on another item", async (t) => {
  const { page, run, start, park, spin, api, cwd, env, cardOf, waiting } = await signedIn(t);
  execFileSync("sh", ["-c", "git init -q -b main && git -c user.name=t -c user.email=t@example.com commit -q --allow-empty -m start"], { cwd });
  // Each task that a worker delivers becomes one more card, above the signal.
  const signedOff = (/** @type {string} */ role) => ({ stages: [{ name: "todo", role }, { name: "sign-off", role: "owner", people: true }, { name: "done" }] });
  mkdirSync(join(env.DOCKET_HOME, "workflows"), { recursive: true });
  for (const vendor of Object.keys(REPORTS)) writeFileSync(join(env.DOCKET_HOME, `workflows/${vendor}.json`), JSON.stringify(signedOff(vendor)));
  await spin("Spin", "spinner");
  const [blocked, asked] = [/** @type {string[]} */ ([]), /** @type {{token: string}[]} */ ([])];
  for (const name of ["a", "b", "c", "d"]) {
    blocked.push((await run("task", "add", `Ask about ${name}`))[0].id);
    await run("task", "block", String(blocked.at(-1)), "--reason", `Is it ${name}?`);
    asked.push(await park(`pay_${name}`, { to: name }));
  }
  for (const [vendor, report] of Object.entries(REPORTS)) {
    const agent = ["sh", "-c", `touch "$DOCKET_TASK" && echo '${JSON.stringify(report)}'`];
    start("work", "--jobs", "4", "--family", vendor, "--role", vendor, "--dialect", vendor, "--", ...agent);
  }

  /** @type {Record<string, string>} */
  const latest = {};
  const countOnPage = async () => Number(await page.locator("nav .count").innerText());
  /** Returns once the workers have changed the list, and the page knows. */
  async function churn() {
    const before = await countOnPage();
    for (const workflow of ["claude", "codex", "claude"]) latest[workflow] = (await api("board/add", { title: `Work for ${workflow}`, workflow })).task.id;
    await eventually(async () => (await countOnPage()) > before);
  }

  /**
   * Aims, lets the board change, and then presses once where the button was, without looking again.
   * @param {import("./browser.js").Locator} card
   * @param {string} name
   * @param {string} [text] to type into the card's field meanwhile
   */
  async function aimAndPress(card, name, text) {
    if (text) await card.locator("input.reason").click();
    await button(card, name).click({ trial: true });
    await button(card, name).hover();
    const { x, y, width, height } = /** @type {{x: number, y: number, width: number, height: number}} */ (await button(card, name).boundingBox());
    await Promise.all([churn(), text && page.keyboard.type(text, { delay: 40 })]);
    await page.mouse.click(x + width / 2, y + height / 2);
    await card.locator(".outcome").waitFor();
  }

  for (const card of [...asked.map(cardOf), ...blocked.map((id) => page.locator(`#${id}`))]) await card.waitFor();
  await aimAndPress(page.getByRole("article", { name: "spinner is spinning" }), "Take the task back");
  await aimAndPress(cardOf(asked[0]), "Approve");
  await aimAndPress(cardOf(asked[1]), "Deny", "not by you, yet");
  await aimAndPress(cardOf(asked[3]), "Approve");
  for (const id of [blocked[0], blocked[2], blocked[3]]) await aimAndPress(page.locator(`#${id}`), "Unblock", `yes, ${id}`);

  const mine = (await run("audit", "export")).filter(({ actor, action }) => actor === "ana" && /^(approval|signal|task)\./.test(action));
  assert.deepEqual(mine.map(({ action, detail }) => [action, detail.approval ?? detail.task, detail.note ?? (action === "approval.denied" ? detail.reason : "")]), [
    ["signal.answered", "task-1", ""],
    ["task.taken_back", "task-1", ""],
    ["approval.granted", asked[0].token, ""],
    ["approval.denied", asked[1].token, "not by you, yet"],
    ["approval.granted", asked[3].token, ""],
    ...[blocked[0], blocked[2], blocked[3]].map((id) => ["task.unblocked", id, `yes, ${id}`]),
  ]);
  assert.deepEqual(await waiting(), [asked[2].token]);

  await page.getByRole("heading", { name: "Needs you" }).click();
  await page.locator(`#${latest.claude}`).getByText("$0.13 spent").waitFor();
  await page.locator(`#${latest.codex}`).getByText("about $0.43 spent").waitFor();
});
