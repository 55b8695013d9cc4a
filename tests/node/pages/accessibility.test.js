// Every screen, empty and full, light and dark, wide and on a phone. With SCREENSHOTS set to a folder, it saves each there.

import assert from "node:assert/strict";
import { readFileSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import axe from "axe-core";
import { newPage, press, signedIn } from "./browser.js";

const SCREENS = ["", "answers", "runs", "tasks", "fleet", "log"];
const LOOKS = /** @type {const} */ ([[1200, "light"], [1200, "dark"], [390, "light"], [390, "dark"]]);

/**
 * What is wrong with the page as it stands, in each look.
 * @param {import("./browser.js").Page} page
 * @param {string} name
 */
async function faultsOf(page, name) {
  const faults = [];
  await page.locator("h1").waitFor();
  await page.waitForFunction(() => !globalThis.document.querySelector(".loading, [aria-busy=true]"));
  await page.evaluate(`window.axe || (() => { ${axe.source} })()`);
  for (const [width, colorScheme] of LOOKS) {
    await page.setViewportSize({ width, height: 860 });
    await page.emulateMedia({ colorScheme, reducedMotion: "reduce" });
    // The contrast of a button is not checked while it is guarded, as it is after the width has changed.
    await page.evaluate("new Promise(requestAnimationFrame)");
    await page.locator("[data-guarded][aria-disabled]").first().waitFor({ state: "detached" });
    const where = `${name}-${width}-${colorScheme}`;
    // Only the colours differ in the dark.
    const rules = JSON.stringify({ resultTypes: ["violations"], ...(colorScheme === "dark" && { runOnly: ["color-contrast"] }) });
    const { violations } = /** @type {axe.AxeResults} */ (await page.evaluate(`axe.run(${rules})`));
    faults.push(...violations.map(({ id, nodes }) => `${where}: ${id} at ${nodes[0].html.slice(0, 150)}`));
    if ((await page.evaluate("document.documentElement.scrollWidth")) > width) faults.push(`${where}: it scrolls sideways`);
    if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, `${where.replaceAll("/", "-")}.png`), fullPage: true });
  }
  return faults;
}

test("no screen has a fault while it is empty", async (t) => {
  const { page, url } = await signedIn(t);
  const faults = [];
  for (const screen of [...SCREENS, "nowhere"]) {
    await page.goto(`${url}/#/${screen}`);
    faults.push(...(await faultsOf(page, `empty/${screen}`)));
  }
  const stranger = await newPage(t);
  await stranger.goto(url);
  assert.deepEqual([...faults, ...(await faultsOf(stranger, "signed-out"))], []);
});

test("no screen has a fault while it is full", async (t) => {
  const { page, url, run, park, spin, api, cwd, addPolicy } = await signedIn(t);
  addPolicy({ id: "notes", match: { type: "regex", pattern: "^echo" }, action: "allow" });
  await spin("Upgrade the image library", "spinner");
  writeFileSync(join(cwd, "usage"), JSON.stringify({ type: "result", total_cost_usd: 1.25, usage: { input_tokens: 41_000, output_tokens: 2000 } }));
  await run("task", "add", `Migrate ${"payments".repeat(12)}`);
  const [{ lease }] = await run("task", "claim", "--worker", "sonnet", "--role", "implementer");
  await run("task", "spend", "task-2", "--lease", lease, "--dialect", "claude", "usage");
  await run("task", "block", "task-2", "--lease", lease, "--reason", "Saved cards too?");
  const command = ["exec", "--run", "notes", "--park", "-c", "echo one > notes.txt"];
  await run("approve", (await run(...command))[0].token ?? "none");
  await run(...command);
  const { token } = await park("edit", { path: "/etc/app.conf", old_string: "jobs 2\n", new_string: "jobs 4\n" });
  await park("bash", { command: "ls && git push origin main" }, "--run", "fix-cart");
  await run("approve", (await park("bash", { command: "make lint" })).token, "--for", "project", "--yes");
  for (const amount of [1, 2]) await park("pay", { amount, to: "x".repeat(200) });

  const faults = [];
  const notes = (await api("runs?q=notes")).runs[0].id;
  for (const screen of [`requests/${token}`, "tasks/task-2", `runs/${notes}`, ...SCREENS.toReversed()]) {
    await page.goto(`${url}/#/${screen}`);
    faults.push(...(await faultsOf(page, `full/${screen}`)));
  }
  await press(page, "Deny together…");
  assert.deepEqual([...faults, ...(await faultsOf(page, "dialog"))], []);
});

test("the server has each file of the pages", async (t) => {
  const { url } = await signedIn(t);
  const folder = new URL("../../../docket-runtime/src/channel/server/web/", import.meta.url);
  for (const name of readdirSync(folder, { recursive: true }).filter((name) => /\.(js|css)$/.test(String(name)))) {
    assert.equal(await (await fetch(`${url}/web/${name}`)).text(), readFileSync(new URL(String(name), folder), "utf8"), `${name} needs a line in files.rs`);
  }
});
