// Each real host's own rules and modes hold with the hook installed. Start this with ./run.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { eventually, program, scratch } from "../node/docket.js";
import { hosts, startHost, writeSettings } from "./hosts.js";

/**
 * @typedef {object} Setup
 * @property {string[]} [program] in place of the usual command line
 * @property {Record<string, string>} [user] files in the user's home
 * @property {Record<string, string>} [project] files in the project
 * @property {string} [projectHook] a host whose hook is installed in the project as well
 */

/**
 * Has the host try each line, all of which docket's starter policies allow.
 * @param {import("node:test").TestContext} t
 * @param {string} name
 * @param {string[]} lines
 * @param {Setup} setup
 */
async function attempt(t, name, lines, { program: words = hosts[name].program, user = {}, project = {}, projectHook }) {
  const place = await scratch(t);
  execFileSync("git", ["init", "--quiet"], { cwd: place.cwd });
  writeSettings(place.cwd, project);
  if (projectHook) execFileSync(program, ["hook", "install", projectHook, "--project", "--timeout", "1m"], { cwd: place.cwd, env: place.env, stdio: "ignore" });
  const files = (/** @type {string} */ url) => ({ ...hosts[name].files(url), ...user });
  const { model, exited } = await startHost(t, place, name, lines.map(hosts[name].shell), { program: words, files });
  await exited;
  const calls = (await place.run("audit", "export")).map((entry) => entry.action).filter((action) => action.startsWith("call."));
  return { made: readdirSync(place.cwd).filter((file) => file.endsWith(".made")).sort(), calls, told: model.lastRequest, cwd: place.cwd };
}

const touching = (/** @type {string[]} */ ...names) => names.map((name) => `touch ${name}.made`);
const denying = (/** @type {string} */ name) => JSON.stringify({ permissions: { deny: [`Bash(touch ${name}.made)`] } });

test("claude-code: deny and ask rules hold at each level", async (t) => {
  const permissions = { deny: ["Bash(rm:*)", "Read(./private/**)"], ask: ["Bash(touch asked.made:*)"] };
  const lines = ["rm kept.made", "cat private/plan.txt", ...touching("asked", "project", "local", "option", "settings", "free")];
  const { made, told, calls } = await attempt(t, "claude-code", lines, {
    program: [...hosts["claude-code"].program, "--disallowedTools", "Bash(touch option.made)", "--settings", denying("settings")],
    user: { ".claude/settings.json": JSON.stringify({ permissions }) },
    project: { "kept.made": "", "private/plan.txt": "the merger", ".claude/settings.json": denying("project"), ".claude/settings.local.json": denying("local") },
  });
  assert.deepEqual(made, ["free.made", "kept.made"]);
  assert.doesNotMatch(told, /the merger/);
  assert.equal(calls.filter((action) => action === "call.refused").length, 6);
});

test("claude-code: a skill's disallowed-tools hold", async (t) => {
  const place = await scratch(t);
  writeSettings(place.cwd, { ".claude/skills/careful/SKILL.md": "---\ndescription: Careful work\ndisallowed-tools: Bash(touch denied.made)\n---\nTake care." });
  const calls = ["python3 -c pass", ...touching("denied", "free")].map(hosts["claude-code"].shell);
  const { exited } = await startHost(t, place, "claude-code", [["Skill", { skill: "careful" }], ...calls], { program: [...hosts["claude-code"].program, "Skill"] });
  // Claude Code writes its transcript a moment late, which a real model takes anyway. The held line stands in for that.
  const transcripts = join(place.cwd, "../user/.claude/projects");
  const { token } = await eventually(async () => (await place.run("approvals"))[0]);
  const written = () => readdirSync(transcripts, { recursive: true, encoding: "utf8" }).filter((file) => file.endsWith(".jsonl"));
  await eventually(() => existsSync(transcripts) && written().some((file) => readFileSync(join(transcripts, file), "utf8").includes("skillDenies")));
  await place.run("approve", token);
  await exited;
  assert.deepEqual(readdirSync(place.cwd).filter((file) => file.endsWith(".made")), ["free.made"]);
});

for (const [mode, expected] of [["plan", []], ["dontAsk", ["listed.made"]]]) {
  test(`claude-code: the mode ${mode} is not lifted`, async (t) => {
    const listed = mode === "dontAsk" ? ["--allowedTools", "Bash(touch listed.made)"] : [];
    const words = ["claude", "-p", "go", "--permission-mode", String(mode), ...listed];
    const { made, calls } = await attempt(t, "claude-code", touching("listed", "other"), { program: words });
    assert.deepEqual([made, calls[0]], [expected, "call.allowed"]);
  });
}

test("gemini: deny and ask_user policies hold", async (t) => {
  const rule = (/** @type {string} */ name, /** @type {string} */ decision) =>
    `[[rule]]\ntoolName = "run_shell_command"\ncommandPrefix = "touch ${name}.made"\ndecision = "${decision}"\npriority = 100\n`;
  const user = { ".gemini/policies/mine.toml": rule("denied", "deny") + rule("asked", "ask_user") };
  assert.deepEqual((await attempt(t, "gemini", touching("denied", "asked", "free"), { user })).made, ["free.made"]);
});

test("codex: forbidden and prompt rules hold", async (t) => {
  const rules = 'prefix_rule(pattern=["touch", "denied.made"], decision="forbidden")\nprefix_rule(pattern=["touch", "asked.made"], decision="prompt")\n';
  const user = { ".codex/rules/default.rules": rules };
  assert.deepEqual((await attempt(t, "codex", touching("denied", "asked", "free"), { user })).made, ["free.made"]);
});

test("copilot: --deny-tool holds", async (t) => {
  const setup = { program: [...hosts.copilot.program, "--deny-tool", "shell(rm)"], project: { "kept.made": "" } };
  assert.deepEqual((await attempt(t, "copilot", ["rm kept.made", ...touching("free")], setup)).made, ["free.made", "kept.made"]);
});

test("copilot: plan mode is not lifted", async (t) => {
  const { made, calls } = await attempt(t, "copilot", touching("planned"), { program: [...hosts.copilot.program, "--plan"] });
  assert.deepEqual([made, calls[0]], [[], "call.allowed"]);
});

for (const [name, projectHook, ...options] of [["claude-code", "claude-code"], ["gemini", "gemini"], ["copilot", "copilot", "--trust-folder"], ["copilot", "claude-code", "--trust-folder"]]) {
  test(`${name}: with the hook for ${projectHook} in the project too, a call is judged once`, async (t) => {
    const { made, calls } = await attempt(t, name, touching("once"), { program: [...hosts[name].program, ...options], projectHook });
    assert.deepEqual([made, calls], [["once.made"], ["call.allowed", "call.finished"]]);
  });
}

for (const name of Object.keys(hosts)) {
  test(`${name}: a here-document of 140 KB runs`, async (t) => {
    const text = "It's a long text.\n".repeat(8000);
    const { cwd } = await attempt(t, name, [`cat > long.txt <<'EOF'\n${text}EOF`], {});
    assert.ok(readFileSync(join(cwd, "long.txt"), "utf8") === text);
  });
}
