// How each real host is started against the scripted model. Its own prompts are off, so that only docket can stop a call.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, writeFileSync } from "node:fs";
import { networkInterfaces } from "node:os";
import { dirname, join } from "node:path";
import { program } from "../node/docket.js";
import { scriptedModel } from "./model.js";

assert.deepEqual(Object.keys(networkInterfaces()), ["lo"], "start this with ./run");

/** @typedef {{program: string[], shell: (line: string) => [string, object], install?: string[], env: (url: string) => object, files: (url: string) => Record<string, string>}} Host */

/** @type {Record<string, Host>} */
export const hosts = {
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
  copilot: {
    program: ["copilot", "--allow-all", "-p", "go"],
    shell: (command) => ["bash", { command, description: "Run it" }],
    // It unpacks itself into its cache at the first start, which is slow, so the tests share one.
    env: (url) => ({ COPILOT_PROVIDER_BASE_URL: `${url}/v1`, COPILOT_MODEL: "scripted", COPILOT_OFFLINE: "true", XDG_CACHE_HOME: join(import.meta.dirname, "node_modules/.cache") }),
    files: () => ({}),
  },
};

/**
 * @param {string} home
 * @param {Record<string, string>} files
 */
export function writeSettings(home, files) {
  mkdirSync(home, { recursive: true });
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(home, path)), { recursive: true });
    writeFileSync(join(home, path), content);
  }
}

/**
 * Installs the hook in a scratch HOME beside the project, and starts the host there.
 * @param {import("node:test").TestContext} test
 * @param {{cwd: string, env: {DOCKET_HOME: string}}} place from `scratch`
 * @param {string} name the host's name for `docket hook install`
 * @param {import("./model.js").Step[]} calls what the model asks for, one a round
 * @param {Partial<Host>} changes to the host's usual set-up
 */
export async function startHost(test, { cwd, env: { DOCKET_HOME } }, name, calls, changes = {}) {
  const host = { ...hosts[name], ...changes };
  const model = await scriptedModel(test, calls);
  const env = { PATH: process.env.PATH, HOME: join(cwd, "../user"), ...host.env(model.url) };
  writeSettings(env.HOME, host.files(model.url));
  execFileSync(program, ["hook", "install", name, ...(host.install ?? [])], { env: { ...env, DOCKET_HOME }, stdio: "ignore" });

  const [command, ...words] = host.program;
  const agent = spawn(join(import.meta.dirname, "node_modules/.bin", command), words, { cwd, env, stdio: ["ignore", "ignore", "inherit"] });
  test.after(() => agent.kill());
  return { model, agent, exited: once(agent, "exit") };
}
