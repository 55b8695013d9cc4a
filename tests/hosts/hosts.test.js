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
    for (const [path, content] of Object.entries(host.files(model.url))) {
      mkdirSync(dirname(join(env.HOME, path)), { recursive: true });
      writeFileSync(join(env.HOME, path), content);
    }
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
