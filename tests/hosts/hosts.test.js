// Start this with ./run. Each host's own prompts are off, so that only docket can stop a command.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { networkInterfaces } from "node:os";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { eventually, program, scratch } from "../node/docket.js";
import { scriptedModel } from "./model.js";

assert.deepEqual(Object.keys(networkInterfaces()), ["lo"], "start this with ./run");

/** @typedef {{program: string[], shell: (line: string) => [string, object], install?: string[], env: (url: string) => object, files: (url: string) => Record<string, string>}} Host */

/** @type {Record<string, Host>} */
const hosts = {
  "claude-code": {
    program: ["claude", "-p", "go", "--allowedTools", "Bash"],
    shell: (command) => ["Bash", { command }],
    env: (url) => ({ ANTHROPIC_BASE_URL: url, ANTHROPIC_API_KEY: "none", CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1" }),
    files: () => ({}),
  },
  codex: {
    program: ["codex", "exec", "--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox", "--dangerously-bypass-hook-trust", "go"],
    shell: (cmd) => ["exec_command", { cmd }],
    install: ["--sandbox", "on"],
    env: () => ({}),
    files: (url) => ({
      ".codex/config.toml": `model = "scripted"\nmodel_provider = "mock"\n[model_providers.mock]\nname = "mock"\nbase_url = "${url}/v1"\nwire_api = "responses"\n`,
    }),
  },
  gemini: {
    program: ["gemini", "--yolo", "--model", "gemini-2.5-flash", "-p", "go"],
    shell: (command) => ["run_shell_command", { command }],
    env: (url) => ({ GOOGLE_GEMINI_BASE_URL: url, GEMINI_API_KEY: "none", GEMINI_CLI_TRUST_WORKSPACE: "true" }),
    files: () => ({
      ".gemini/settings.json": JSON.stringify({ security: { auth: { selectedType: "gemini-api-key" } }, privacy: { usageStatisticsEnabled: false } }),
    }),
  },
};

/**
 * @param {string} home
 * @param {Record<string, string>} files
 */
function writeSettings(home, files) {
  mkdirSync(home, { recursive: true });
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(home, path)), { recursive: true });
    writeFileSync(join(home, path), content);
  }
}

/** @type {[string, Host][]} */
const variants = Object.entries(hosts).flatMap(([name, host]) => [[name, host], [name, { ...host, install: ["--sandbox", "off"] }]]);

for (const [name, host] of variants) {
  test(`${name} ${host.install?.join(" ") ?? ""}: allowed runs, held waits for a person, blocked never runs`, async (t) => {
    const { cwd, run, env: { DOCKET_HOME } } = await scratch(t);
    const rule = (/** @type {string} */ word, /** @type {string} */ action) => ({ id: word, match: { type: "command", commands: [`touch ${word}`] }, action });
    writeFileSync(join(DOCKET_HOME, "policies/test.json"), JSON.stringify([rule("held", "require_approval"), rule("blocked", "block")]));
    const key = `ghp_${"a1B2c3".repeat(6)}`;
    writeFileSync(join(cwd, "notes.txt"), `the token is ${key}\n`);
    const model = await scriptedModel(t, ["touch allowed && cat notes.txt", "touch held", "touch blocked"].map(host.shell));
    const env = { PATH: process.env.PATH, HOME: join(cwd, "../user"), ...host.env(model.url) };
    writeSettings(env.HOME, host.files(model.url));
    execFileSync(program, ["hook", "install", name, ...(host.install ?? [])], { env: { ...env, DOCKET_HOME }, stdio: "ignore" });

    const [command, ...words] = host.program;
    const agent = spawn(join(import.meta.dirname, "node_modules/.bin", command), words, { cwd, env, stdio: ["ignore", "ignore", "inherit"] });
    t.after(() => agent.kill());
    const exited = once(agent, "exit");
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

/** @type {Host} */
const opencode = {
  program: ["opencode"],
  shell: (command) => ["docket_bash", { command }],
  env: () => ({ ANTHROPIC_API_KEY: "none", OPENCODE_DISABLE_MODELS_FETCH: "true" }),
  files: (url) => ({
    ".config/opencode/opencode.json": JSON.stringify({ permission: "allow", provider: { anthropic: { options: { baseURL: `${url}/v1` }, models: { scripted: {} } } } }),
  }),
};
const models = { gemini: ["--model", "gemini-2.5-flash"], opencode: ["--model", "anthropic/scripted"] };

for (const [name, host] of Object.entries({ ...hosts, opencode })) {
  test(`the preset ${name}: its calls belong to the lease and run in the sandbox, and its usage is read`, async (t) => {
    const { cwd, run, env: { DOCKET_HOME } } = await scratch(t);
    const rules = [["touch blocked", "block"], ["ps", "allow"]].map(([line, action]) => ({ id: action, match: { type: "command", commands: [line] }, action }));
    writeFileSync(join(DOCKET_HOME, "policies/test.json"), JSON.stringify(rules));
    const git = (/** @type {string[]} */ ...words) => execFileSync("git", ["-c", "user.name=t", "-c", "user.email=t@example.com", ...words], { cwd }).toString().trim();
    git("init", "--quiet");
    git("commit", "--quiet", "--allow-empty", "--message", "Start");
    await run("task", "add", "Touch a file");
    // opencode's own shell must not be there to call.
    const calls = [...["touch allowed && ps -e -o comm= > processes", "touch blocked"].map(host.shell), ...(name === "opencode" ? [["bash", { command: "touch own" }]] : [])];
    const model = await scriptedModel(t, calls);
    const env = { PATH: `${join(import.meta.dirname, "node_modules/.bin")}:${process.env.PATH}`, HOME: join(cwd, "../user"), DOCKET_HOME, ...host.env(model.url) };
    writeSettings(env.HOME, host.files(model.url));

    const words = ["work", "--family", name, "--preset", name, "--role", "implementer", "--until-empty", ...(models[name] ?? [])];
    assert.equal((await once(spawn(program, words, { cwd, env, stdio: "inherit" }), "exit"))[0], 0);
    assert.match(model.lastRequest, /Touch a file[^]*REFUSED \[gate_denied\]/);
    assert.equal(git("ls-tree", "--name-only", "docket/task-1"), "allowed\nprocesses");
    assert.doesNotMatch(git("show", "docket/task-1:processes"), /node/);
    const [{ stage, runs, timeline }] = await run("task", "show", "task-1");
    assert.deepEqual([stage, runs.length, runs[0].gated_by, runs[0].note, runs[0].usage.output > 0], ["review", 1, name, "done", true]);
    assert.deepEqual(timeline.map(({ action }) => action).filter((action) => action.startsWith("call.")), ["call.allowed", "call.finished", "call.refused"]);
  });
}
