// Each real host's commands in docket's sandbox. Start this with ./run.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { eventually, program, scratch } from "../node/docket.js";
import { hosts, startHost, writeSettings } from "./hosts.js";
import { scriptedModel } from "./model.js";

const SERVER = `require("http").createServer((_, out) => out.end("served")).listen(8123, "127.0.0.1");`;
const CALL = "curl -s --retry 30 --retry-delay 1 --retry-connrefused -o answer http://127.0.0.1:8123";

/**
 * A project whose own scripts may run.
 * @param {import("node:test").TestContext} t
 * @param {Record<string, string>} files
 */
async function project(t, files) {
  const place = await scratch(t);
  const rule = { id: "scripts", match: { type: "command", commands: ["./sub/make.sh", "./server.js", "node"] }, action: "allow" };
  writeFileSync(join(place.env.DOCKET_HOME, "policies/test.json"), JSON.stringify(rule));
  writeSettings(place.cwd, files);
  const read = (/** @type {string} */ name) => readFileSync(join(place.cwd, name), "utf8");
  const logged = async (/** @type {string} */ action) => (await place.run("audit", "export")).filter((entry) => entry.action === action);
  const approve = async () => {
    const request = await eventually(async () => (await place.run("approvals"))[0]);
    await place.run("approve", request.token);
    return JSON.stringify(request);
  };
  return { ...place, read, logged, approve };
}

for (const [name, host] of Object.entries(hosts)) {
  test(`${name}: a request for access asks once, and runs with that access`, async (t) => {
    const place = await project(t, { "sub/make.sh": "echo made > ../../outside/made" });
    mkdirSync(join(place.cwd, "../outside"));
    const lines = ["docket exec --role admin -c ls", "cd sub && docket exec --write ../../outside -c 'sh make.sh' 2>&1 | tail -3"];
    const { model, exited } = await startHost(t, place, name, lines.map(host.shell));
    assert.match(await place.approve(), /writing \S+\/outside/);
    await exited;
    assert.equal(place.read("../outside/made"), "made\n");
    assert.equal((await place.logged("approval.requested")).length, 1);
    assert.match(model.lastRequest, /may not give `docket exec` the argument `--role`/);
  });

  test(`${name}: the next command reaches a server, which ends with the conversation`, async (t) => {
    const place = await project(t, { "server.js": SERVER });
    const { exited } = await startHost(t, place, name, ["nohup node server.js >/dev/null 2>&1 &", CALL].map(host.shell));
    assert.doesNotMatch(await place.approve(), /the network/);
    await exited;
    assert.equal(place.read("answer"), "served");
    const [ended] = await place.logged("run.ended");
    assert.deepEqual([ended.actor, ended.detail.was_running], [name, true]);
  });

  test(`${name}: its shell keeps what it keeps without docket`, async (t) => {
    const lines = ["mkdir -p a/b && cd a && export KEPT=1; kept() { :; }", "cd b; false", "cd b; exit 0", 'echo "[$KEPT$(type -t kept)]" > here', "cd /usr", "touch back"];
    const traces = [];
    for (const install of [host.install, ["--sandbox", "off"]]) {
      const place = await project(t, {});
      const { exited } = await startHost(t, place, name, lines.map(host.shell), { install });
      await exited;
      const here = ["here", "a/here", "a/b/here"].filter((file) => existsSync(join(place.cwd, file)));
      traces.push([here, here.map(place.read), existsSync(join(place.cwd, "back"))]);
    }
    const expected = [[name === "claude-code" ? "a/here" : "here"], ["[]\n"], true];
    assert.deepEqual(traces, [expected, expected]);
  });
}

const claude = hosts["claude-code"];

test("claude-code: a script cannot do what its rules deny, and a cd needs no rule of its own", async (t) => {
  const place = await project(t, { "sub/make.sh": "cat ../private/plan.txt; tac make.sh && touch tac-ran; echo $FROM_HOOK > ran", "private/plan.txt": "sell-on-friday" });
  const settings = {
    permissions: { deny: ["Read(./private/**)", "Bash(tac:*)"] },
    hooks: { SessionStart: [{ hooks: [{ type: "command", command: 'echo "export FROM_HOOK=set" >> "$CLAUDE_ENV_FILE"' }] }] },
  };
  const changes = { program: ["claude", "-p", "go"], files: () => ({ ".claude/settings.json": JSON.stringify(settings) }) };
  const { model, exited } = await startHost(t, place, "claude-code", ["ls && cd sub", "sh make.sh"].map(claude.shell), changes);
  await exited;
  assert.equal(place.read("sub/ran"), "set\n");
  assert.doesNotMatch(model.lastRequest, /sell-on-friday/);
  assert.ok(!existsSync(join(place.cwd, "sub/tac-ran")));
});

test("claude-code: a command in its background outlasts docket's time limit", async (t) => {
  const place = await project(t, { "server.js": SERVER });
  writeFileSync(join(place.env.DOCKET_HOME, "config.toml"), '[limits]\ncommand_timeout = "100ms"');
  /** @type {import("./model.js").Step[]} */
  const calls = [["Bash", { command: "node server.js", run_in_background: true }], claude.shell(`sleep 1; ${CALL}`)];
  await startHost(t, place, "claude-code", calls);
  await place.approve();
  await eventually(() => existsSync(join(place.cwd, "answer")) && place.read("answer") === "served");
});

test("the preset claude-code: its shell keeps its folder, and it can ask for access", async (t) => {
  const place = await project(t, { "sub/make.sh": 'echo made > "$1/made"' });
  const outside = join(place.cwd, "../outside");
  mkdirSync(outside);
  for (const words of [["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]]) {
    execFileSync("git", ["-c", "user.name=t", "-c", "user.email=t@example.com", ...words], { cwd: place.cwd });
  }
  await place.run("task", "add", "Make it");
  const model = await scriptedModel(t, ["ls && cd sub", `docket exec --write ${outside} -- sh make.sh ${outside}`].map(claude.shell));
  const path = `${join(import.meta.dirname, "node_modules/.bin")}:${process.env.PATH}`;
  const env = { PATH: path, HOME: join(place.cwd, "../user"), DOCKET_HOME: place.env.DOCKET_HOME, ...claude.env(model.url) };
  writeSettings(env.HOME, {});
  const words = ["work", "--family", "claude-code", "--preset", "claude-code", "--role", "implementer", "--until-empty"];
  const exited = once(spawn(program, words, { cwd: place.cwd, env, stdio: "inherit" }), "exit");
  assert.match(await place.approve(), /writing \S+\/outside/);
  await exited;
  assert.equal(place.read("../outside/made"), "made\n");
});
