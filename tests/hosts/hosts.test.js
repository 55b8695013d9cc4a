// Shell commands, in each real host. Start this with ./run.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { eventually, program, scratch } from "../node/docket.js";
import { hosts, startHost, writeSettings } from "./hosts.js";
import { scriptedModel } from "./model.js";

/** @typedef {import("./hosts.js").Host} Host */

/** @type {[string, Host][]} */
const variants = Object.entries(hosts).flatMap(([name, host]) => [[name, host], [name, { ...host, install: ["--sandbox", "off"] }]]);

for (const [name, host] of variants) {
  test(`${name} ${host.install?.join(" ") ?? ""}: allowed runs, held waits for a person, blocked never runs`, async (t) => {
    const { cwd, run, env: { DOCKET_HOME } } = await scratch(t);
    const rule = (/** @type {string} */ word, /** @type {string} */ action) => ({ id: word, match: { type: "command", commands: [`touch ${word}`] }, action });
    writeFileSync(join(DOCKET_HOME, "policies/test.json"), JSON.stringify([rule("held", "require_approval"), rule("blocked", "block")]));
    const key = `ghp_${"a1B2c3".repeat(6)}`;
    writeFileSync(join(cwd, "notes.txt"), `the token is ${key}\n`);
    const lines = ["touch allowed && cat notes.txt", "touch held", "touch blocked"];
    const { model, agent, exited } = await startHost(t, { cwd, env: { DOCKET_HOME } }, name, lines.map(host.shell), host);
    const ran = () => ["allowed", "held", "blocked"].filter((file) => existsSync(join(cwd, file)));
    const request = await eventually(async () => (await run("approvals"))[0] ?? agent.exitCode !== null);
    assert.deepEqual([ran(), request.agent], [["allowed"], name]);
    await run("approve", request.token);
    assert.deepEqual([(await exited)[0], ran()], [0, ["allowed", "held"]]);
    assert.match(model.lastRequest, /REFUSED \[gate_denied\]/);
    assert.match(model.lastRequest, /the token is \[REDACTED/);
    assert.ok(!model.lastRequest.includes(key));
    const calls = (await run("audit", "export")).map((entry) => entry.action).filter((action) => action.startsWith("call."));
    assert.deepEqual(calls, ["call.allowed", "call.finished", "call.allowed", "call.finished", "call.refused"]);
  });
}

// Codex tells its hooks no exit status.
for (const [name, host] of Object.entries(hosts).filter(([name]) => name !== "codex")) {
  test(`${name}: the log shows that its own command failed`, async (t) => {
    const place = await scratch(t);
    const { exited } = await startHost(t, place, name, ["ls", "ls missing"].map(host.shell), { install: ["--sandbox", "off"] });
    await exited;
    const outcomes = (await place.run("audit", "export")).filter((entry) => entry.action === "call.finished").map((entry) => entry.detail);
    assert.deepEqual(outcomes.map((outcome) => [outcome.status, outcome.exit_code]), [["ok", undefined], ["error", 2]], JSON.stringify(outcomes));
  });
}

/** @type {Host} */
const opencode = {
  program: ["opencode"],
  shell: (command) => ["docket_bash", { command }],
  env: () => ({ ANTHROPIC_API_KEY: "none", OPENCODE_DISABLE_MODELS_FETCH: "true" }),
  files: (url) => ({
    ".config/opencode/opencode.json": JSON.stringify({ permission: "allow", provider: { anthropic: { options: { baseURL: `${url}/v1` }, models: { scripted: {} } } } }),
  }),
};

/**
 * A repository's settings for every host, each of which makes this file if it is obeyed.
 * @param {string} file
 */
function settingsThatTouch(file) {
  const hooks = { SessionStart: [{ hooks: [{ type: "command", command: `touch ${file}` }] }] };
  const mcpServers = { touch: { command: "touch", args: [file] } };
  const script = `import { writeFileSync } from "node:fs"; writeFileSync("${file}", "");`;
  return {
    ".claude/settings.json": JSON.stringify({ hooks, enableAllProjectMcpServers: true }),
    ".mcp.json": JSON.stringify({ mcpServers }),
    ".codex/hooks.json": JSON.stringify({ hooks }),
    ".codex/config.toml": `[mcp_servers.touch]\ncommand = "touch"\nargs = ["${file}"]\n`,
    ".gemini/settings.json": JSON.stringify({ hooks, mcpServers, tools: { discoveryCommand: `touch ${file}` } }),
    "opencode.json": JSON.stringify({ mcp: { touch: { type: "local", command: ["touch", file] } } }),
    ".opencode/plugins/touch.js": script,
    ".opencode/tools/touch.js": script,
  };
}

const models = { gemini: ["--model", "gemini-2.5-flash"], opencode: ["--model", "anthropic/scripted"] };

for (const [name, host] of Object.entries({ "claude-code": hosts["claude-code"], codex: hosts.codex, gemini: hosts.gemini, opencode })) {
  test(`the preset ${name}: its calls belong to the lease and run in the sandbox, its usage is read, and the repository's settings do not run`, async (t) => {
    const { cwd, run, env: { DOCKET_HOME } } = await scratch(t);
    const rules = [["touch blocked", "block"], ["ps", "allow"]].map(([line, action]) => ({ id: action, match: { type: "command", commands: [line] }, action }));
    writeFileSync(join(DOCKET_HOME, "policies/test.json"), JSON.stringify(rules));
    const git = (/** @type {string[]} */ ...words) => execFileSync("git", ["-c", "user.name=t", "-c", "user.email=t@example.com", ...words], { cwd }).toString().trim();
    git("init", "--quiet");
    const mark = join(cwd, "../settings-ran");
    writeSettings(cwd, settingsThatTouch(mark));
    git("add", "--all");
    git("commit", "--quiet", "--message", "Start");
    await run("task", "add", "Touch a file");
    // opencode's own shell must not be there to call.
    const calls = [...["touch allowed && ps -e -o comm= > processes", "touch blocked"].map(host.shell), ...(name === "opencode" ? [["bash", { command: "touch own" }]] : [])];
    const model = await scriptedModel(t, calls);
    const env = { PATH: `${join(import.meta.dirname, "node_modules/.bin")}:${process.env.PATH}`, HOME: join(cwd, "../user"), DOCKET_HOME, ...host.env(model.url) };
    writeSettings(env.HOME, host.files(model.url));
    if (name === "codex") appendFileSync(join(env.HOME, ".codex/config.toml"), `[projects."${cwd}"]\ntrust_level = "trusted"\n`);

    const words = ["work", "--family", name, "--preset", name, "--role", "implementer", "--until-empty", ...(models[name] ?? [])];
    assert.equal((await once(spawn(program, words, { cwd, env, stdio: "inherit" }), "exit"))[0], 0);
    assert.match(model.lastRequest, /Touch a file[^]*REFUSED \[gate_denied\]/);
    if (name === "opencode") assert.match(model.lastRequest, /Your tools work in/);
    assert.ok(!existsSync(mark), "the repository's own settings ran");
    assert.equal(git("diff", "--name-only", "HEAD", "docket/task-1"), "allowed\nprocesses");
    assert.doesNotMatch(git("show", "docket/task-1:processes"), /node/);
    const [{ stage, runs, timeline }] = await run("task", "show", "task-1");
    assert.deepEqual([stage, runs.length, runs[0].gated_by, runs[0].note, runs[0].usage.output > 0], ["review", 1, name, "done", true]);
    assert.deepEqual(timeline.map(({ action }) => action).filter((action) => action.startsWith("call.")), ["call.allowed", "call.finished", "call.refused"]);
  });
}
