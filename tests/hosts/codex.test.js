// The real Codex, with its own sandbox on and docket's hook installed with no options. Start this with ./run.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { eventually, scratch } from "../node/docket.js";
import { hosts, startHost, writeSettings } from "./hosts.js";

/** @typedef {import("./model.js").Step} Step */

const writing = ["--sandbox", "workspace-write"];
const escalated = { sandbox_permissions: "require_escalated", justification: "It needs more" };
/** @type {(cmd: string, more?: object) => Step} */
const shell = (cmd, more = {}) => ["exec_command", { cmd, yield_time_ms: 30000, ...more }];

/** Answers Codex's own prompts in the person's place. */
const agreeing = {
  ".codex/hooks.json": JSON.stringify({
    hooks: {
      PermissionRequest: [{ hooks: [{ type: "command", command: `echo '{"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}}'` }] }],
    },
  }),
};

/**
 * A repository with a secret file, and scripts that a rule allows.
 * @param {import("node:test").TestContext} t
 * @param {Record<string, string>} scripts
 */
async function project(t, scripts) {
  const place = await scratch(t);
  const commands = [...Object.keys(scripts).map((name) => `sh ${name}`), "touch"];
  writeSettings(place.env.DOCKET_HOME, { "policies/test.json": JSON.stringify({ id: "scripts", match: { type: "command", commands }, action: "allow" }) });
  writeSettings(place.cwd, { ".env": "PLACE=under-the-mat\n", ...scripts });
  execFileSync("git", ["init", "-q"], { cwd: place.cwd });
  /**
   * Runs Codex to its end, and returns the result of each call.
   * @param {string[]} options
   * @param {Step[]} calls
   * @param {Record<string, string>} settings
   * @returns {Promise<string[]>}
   */
  const drive = async (options, calls, settings = {}) => {
    const program = ["codex", "exec", "--dangerously-bypass-hook-trust", ...options, "go"];
    const files = (/** @type {string} */ url) => ({ ...hosts.codex.files(url), ...settings });
    const { model, exited } = await startHost(t, place, "codex", calls, { program, files, install: [] });
    await exited;
    /** @type {{type: string, output: string}[]} */
    const items = JSON.parse(model.lastRequest).input;
    return items.filter((item) => item.type === "function_call_output").map((item) => item.output);
  };
  const outcomes = async () => (await place.run("audit", "export")).filter((entry) => entry.action === "call.finished").map((entry) => entry.detail);
  return { ...place, drive, outcomes, has: (/** @type {string} */ file) => existsSync(join(place.cwd, file)) };
}

for (const [mode, expected] of Object.entries({ "read-only": [false, false], "workspace-write": [true, false], "danger-full-access": [true, true] })) {
  test(`codex, ${mode}: a command gets docket's sandbox, and no more than Codex's would give`, async (t) => {
    const { drive, outcomes, has } = await project(t, { "job.sh": "base64 .env; touch made; git -c user.name=t -c user.email=t@example.com commit -q --allow-empty -m x; exit 7" });
    const [result] = await drive(["--sandbox", mode], [shell("sh job.sh")]);
    assert.match(result, /exited with code 7/);
    assert.ok(!result.includes(btoa("PLACE=under-the-mat").slice(0, 20)), result);
    assert.deepEqual(["made", ".git/logs/HEAD"].map(has), expected, result);
    assert.deepEqual((await outcomes()).map((outcome) => outcome.exit_code), [7]);
  });
}

test("codex: an escalation that nobody agrees to runs nothing, and leaves nothing waiting", async (t) => {
  const { drive, env, has } = await project(t, {});
  await drive(writing, [shell("touch made", escalated)]);
  await eventually(() => readdirSync(join(env.DOCKET_HOME, "codex")).length === 0);
  assert.ok(!has("made"));
});

test("codex: after an escalation git can commit, and secret files stay hidden", async (t) => {
  const { drive, has } = await project(t, { "job.sh": "base64 .env; git -c user.name=t -c user.email=t@example.com commit -q --allow-empty -m x" });
  const [first, second] = await drive(writing, [shell("sh job.sh"), shell("sh job.sh", escalated)], agreeing);
  assert.match(first, /require_escalated/);
  assert.match(second, /exited with code 0/);
  assert.ok(has(".git/logs/HEAD") && !second.includes(btoa("PLACE=under-the-mat").slice(0, 20)), second);
});

test("codex: a request for access works with an escalation", async (t) => {
  const { cwd, drive, run, has } = await project(t, { "job.sh": "touch ../other/made" });
  writeSettings(join(cwd, "../other"), {});
  const line = `docket exec --write ${join(cwd, "../other")} -c 'sh job.sh'`;
  const driving = drive([...writing, "-c", "sandbox_workspace_write.exclude_slash_tmp=true"], [shell(line), shell(line, escalated)], agreeing);
  const [{ token }] = await eventually(async () => (await run("approvals")).filter((request) => request.token).at(0) && run("approvals"));
  await run("approve", token);
  const [first, second] = await driving;
  assert.match(first, /require_escalated/);
  assert.ok(has("../other/made"), second);
});

test("codex: a server in one session answers the next command, and ends at Ctrl-C", async (t) => {
  const { drive, outcomes } = await project(t, { "serve.sh": "exec python3 -u -m http.server 8123 --bind 127.0.0.1", "call.sh": "curl -sS --noproxy '*' --retry $1 --retry-connrefused 127.0.0.1:8123/serve.sh" });
  /** @type {Step} */
  const interrupt = (request) => ["write_stdin", { session_id: Number(request.match(/session ID (\d+)/)?.[1]), chars: "\u0003", yield_time_ms: 3000 }];
  const [serving, called] = await drive(writing, [shell("sh serve.sh", { tty: true, yield_time_ms: 3000 }), shell("sh call.sh 5"), interrupt]);
  assert.match(serving, /Process running/);
  assert.match(called, /exited with code 0[^]*http\.server/);
  await eventually(async () => (await outcomes()).some((outcome) => outcome.status === "cancelled"));
});

test("codex: a profile that denies a path keeps its commands in Codex's sandbox", async (t) => {
  const { cwd, drive } = await project(t, { "job.sh": "cat plans.txt; echo done" });
  writeSettings(cwd, { "plans.txt": "the plans\n" });
  const profile = `permissions.own.filesystem={":root"="read", "${cwd}"="write", "${cwd}/plans.txt"="deny"}`;
  const [result] = await drive(["-c", 'default_permissions="own"', "-c", profile], [shell("sh job.sh")]);
  assert.ok(result.includes("done") && !result.includes("the plans"), result);
});
