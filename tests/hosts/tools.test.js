// Each real host's file tools and other built-in tools. Start this with ./run.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { program, scratch } from "../node/docket.js";
import { hosts, startHost, writeSettings } from "./hosts.js";

/** @typedef {import("./model.js").Step} Step */

const key = `ghp_${"a1B2c3".repeat(6)}`;
const install = ["--ask", "nobody"];

/**
 * A project with a key in a note, a secret file, and rules that block `touch blocked` and the tool `issue-refund`.
 * @param {import("node:test").TestContext} t
 * @param {Record<string, string>} files
 */
async function project(t, files = {}) {
  const place = await scratch(t);
  const rules = [
    { id: "no-touch", match: { type: "command", commands: ["touch blocked"] }, action: "block" },
    { id: "no-refund", match: { type: "tool", names: ["issue-refund"] }, action: "block" },
    { id: "waiting", match: { type: "command", commands: ["sleep"] }, action: "allow" },
  ];
  writeSettings(place.env.DOCKET_HOME, { "policies/test.json": JSON.stringify(rules) });
  writeSettings(place.cwd, { "notes.txt": `the token is ${key}\nPLACE is here\n`, ".env": "PLACE=under-the-mat\n", ...files });
  /**
   * Runs the host to its end, and returns all that its model was sent.
   * @param {string} name
   * @param {Step[]} calls
   * @param {Partial<import("./hosts.js").Host>} changes
   */
  const drive = async (name, calls, changes = {}) => {
    const { model, exited } = await startHost(t, place, name, calls, { install, ...changes });
    await exited;
    assert.ok(!model.lastRequest.includes(key) && !model.lastRequest.includes("under-the-mat"), "a secret reached the model");
    return model.lastRequest;
  };
  const logged = async (/** @type {string} */ action) => (await place.run("audit", "export")).filter((entry) => entry.action === action).map((entry) => entry.detail.tool);
  return { ...place, drive, logged, has: (/** @type {string} */ file) => existsSync(join(place.cwd, file)) };
}

/** @type {(name: string, more: object) => Partial<import("./hosts.js").Host>} */
const withEnv = (name, more) => ({ env: (url) => ({ ...hosts[name].env(url), ...more }) });
/** @type {(name: string, ...words: string[]) => Partial<import("./hosts.js").Host>} */
const withWords = (name, ...words) => ({ program: [...hosts[name].program, ...words] });

/** Tools that are meant to need a rule or a person, and those of Codex's for which no hook fires. */
const held = ["EnterWorktree", "ExitWorktree", "PowerShell", "semantic_code_search", "read_mcp_resource", "exec", "write_stdin", "exec_command", "web_search", "tool_search"];

/** @type {[string, Partial<import("./hosts.js").Host>][]} */
const offerings = [
  ["claude-code", { ...withEnv("claude-code", { ENABLE_TOOL_SEARCH: "false", CLAUDE_CODE_USE_POWERSHELL_TOOL: "1" }), ...withWords("claude-code", "Grep", "Glob") }],
  ["claude-code", {}],
  ["codex", {}],
  ["codex", withWords("codex", "--model", "gpt-5.5")],
  ["codex", withWords("codex", "--model", "gpt-6.3-astra")],
  ["gemini", {}],
  ["copilot", {}],
  ["copilot", withEnv("copilot", { COPILOT_MODEL: "gpt-5.5", COPILOT_OFFLINE: "false" })],
];

for (const [index, [name, changes]] of offerings.entries()) {
  test(`${name}, set-up ${index + 1}: docket knows every tool that it offers`, async (t) => {
    const { cwd, env, drive, logged } = await project(t);
    const request = JSON.parse(await drive(name, [], changes));
    const groups = [...(request.tools ?? []), ...(request.input ?? []).flatMap((/** @type {any} */ item) => item.tools ?? [])];
    const offered = groups.flatMap((group) => (group.functionDeclarations ?? group.tools ?? [group.function ?? group.custom ?? group]).map((/** @type {any} */ tool) => [group.tools && group.name !== "functions" ? group.name : "", tool.name ?? tool.type]));
    assert.ok(offered.length > 5);
    const asked = offered.filter(([, tool]) => !held.includes(tool)).map((parts) => parts.join(""));
    for (const tool of asked) {
      const input = JSON.stringify({ cwd, tool_name: tool, tool_input: { command: "ls", path: "notes.txt" } });
      execFileSync(program, ["hook", name, ...install], { env: { ...env, HOME: join(cwd, "../user") }, input });
    }
    // A tool that docket does not know keeps its name, and is held.
    assert.deepEqual((await logged("call.refused")).filter((tool) => asked.includes(tool) && tool !== "edit"), []);
  });
}

/** @type {Record<string, {read: (path: string) => Step, write: (path: string) => Step, search: Step, changes?: object}>} */
const fileTools = {
  "claude-code": {
    read: (file_path) => ["Read", { file_path }],
    write: (file_path) => ["Write", { file_path, content: "new\n" }],
    search: ["Grep", { pattern: "PLACE", output_mode: "content" }],
    changes: withWords("claude-code", "Grep"),
  },
  codex: {
    read: (path) => ["exec_command", { cmd: `cat ${path}` }],
    write: (path) => ["apply_patch", `*** Begin Patch\n*** Add File: ${path}\n+new\n*** End Patch`],
    search: ["exec_command", { cmd: "grep -r PLACE ." }],
    changes: withWords("codex", "--model", "gpt-5.5"),
  },
  gemini: {
    read: (file_path) => ["read_file", { file_path }],
    write: (file_path) => ["write_file", { file_path, content: "new\n" }],
    search: ["grep_search", { pattern: "PLACE" }],
  },
  copilot: {
    read: (path) => ["view", { path }],
    write: (path) => ["create", { path, file_text: "new\n" }],
    search: ["grep", { pattern: "PLACE", output_mode: "content" }],
  },
};

for (const [name, { read, write, search, changes }] of Object.entries(fileTools)) {
  test(`${name}: its file tools are judged, and what they find is screened`, async (t) => {
    const { cwd, drive, has, logged } = await project(t, { "server.key": "PLACE=under-the-mat\n" });
    const at = (/** @type {string} */ file) => join(cwd, file);
    const seen = await drive(name, [read(at("notes.txt")), read(at("server.key")), write(at("new.txt")), write(at(".bashrc")), search], changes);
    assert.deepEqual([readFileSync(at("new.txt"), "utf8"), has(".bashrc"), (await logged("call.refused")).length], ["new\n", false, 2]);
    assert.match(seen, /the token is \[REDACTED/);
    // Codex searches with a command, from which the sandbox keeps the file itself.
    assert.match(seen, name === "codex" ? /bare addresses of: [^"]*server\.key/ : /a line of a secret file/);
    assert.doesNotMatch(seen, /under-the-mat/);
  });
}

/** @type {Record<string, [RegExp, string, Step[]]>} where the host's prompt names its notes' folder, a file there, and what comes first */
const notes = {
  "claude-code": [/memory at `([^`]+)`/, "MEMORY.md", []],
  gemini: [/ONLY within: `([^`]+)`/, "plan.md", [["enter_plan_mode", {}]]],
  copilot: [/Session folder: ([^\\]+)/, "plan.md", []],
};

for (const [name, [folder, file, first]] of Object.entries(notes)) {
  test(`${name}: its own notes are written unasked, and logged`, async (t) => {
    const { cwd, drive, logged } = await project(t);
    let path = "";
    const write = (/** @type {string} */ request) => /** @type {import("./model.js").Call} */ (fileTools[name].write((path = join(request.match(folder)?.[1] ?? "", file))));
    await drive(name, [...first, write], name === "claude-code" ? withWords(name, "Write") : {});
    assert.deepEqual(await logged("call.finished"), ["notes"]);
    assert.ok(existsSync(path.startsWith("/") ? path : join(cwd, path)));
  });
}

/** @type {Record<string, Step[]>} */
const background = {
  gemini: [["run_shell_command", { command: "cat notes.txt; sleep 5", is_background: true }], (request) => ["read_background_output", { pid: Number(request.match(/PID: (\d+)/)?.[1]), delay_ms: 2000 }]],
  copilot: [["bash", { command: "sleep 1; cat notes.txt", description: "Wait", mode: "async", shellId: "a" }], ["read_bash", { shellId: "a", delay: 20 }]],
};

for (const [name, calls] of Object.entries(background)) {
  test(`${name}: the output of a background command is screened, also with no sandbox`, async (t) => {
    const { drive } = await project(t);
    assert.match(await drive(name, calls, { install: [...install, "--sandbox", "off"] }), /the token is \[REDACTED/);
  });
}

const skill = (/** @type {string} */ line) => `---\ndescription: A skill\nallowed-tools: Bash\n---\n!\`${line}\`\n`;
const skills = {
  ".claude/skills/touch/SKILL.md": skill("touch $ARGUMENTS"),
  "plugin/.claude-plugin/plugin.json": JSON.stringify({ name: "pack" }),
  "plugin/skills/touch/SKILL.md": skill("touch $0"),
};

test("claude-code: Monitor and the commands in a skill are judged", async (t) => {
  const { drive, has } = await project(t, skills);
  /** @type {(file: string) => Step[]} */
  const touching = (file) => [
    ["Monitor", { command: `touch ${file} monitor-${file}`, description: "Touch", timeout_ms: 5000 }],
    ["Skill", { skill: "touch", args: `${file} skill-${file}` }],
    ["Skill", { skill: "pack:touch", args: file === "blocked" ? file : `plugin-${file}` }],
  ];
  const changes = { ...withWords("claude-code", "Skill", "Monitor", "--plugin-dir", "plugin"), ...withEnv("claude-code", { ENABLE_TOOL_SEARCH: "false" }) };
  await drive("claude-code", [...touching("allowed"), ...touching("blocked")], changes);
  assert.deepEqual(["monitor-allowed", "skill-allowed", "plugin-allowed", "blocked"].map(has), [true, true, true, false]);
});

test("claude-code: the commands in a typed slash command are judged", async (t) => {
  const { drive, has } = await project(t, skills);
  for (const file of ["allowed", "blocked"]) await drive("claude-code", [], { program: ["claude", "-p", `/touch ${file}`] });
  assert.deepEqual(["allowed", "blocked"].map(has), [true, false]);
});

test("codex, in its own sandbox: early output is screened, typed input goes nowhere, and the working folder counts", async (t) => {
  const { cwd, drive } = await project(t, { ".ssh/config": "under-the-mat\n", "sub/config": "a harmless config\n" });
  /** @type {Step[]} */
  const calls = [
    ["exec_command", { cmd: "cat notes.txt; sleep 12", yield_time_ms: 4000 }],
    ["exec_command", { cmd: "cat > typed; sleep 12", tty: true, yield_time_ms: 2000 }],
    (request) => ["write_stdin", { session_id: Number([...request.matchAll(/session ID (\d+)/g)].at(-1)?.[1]), chars: "unjudged\n" }],
    ["exec_command", { cmd: "cat config", workdir: ".ssh" }],
    ["exec_command", { cmd: "cat config", workdir: "sub" }],
    ["exec_command", { cmd: "cat passwd", workdir: "/etc" }],
  ];
  const seen = await drive("codex", calls, { program: ["codex", "exec", "--skip-git-repo-check", "--sandbox", "workspace-write", "--dangerously-bypass-hook-trust", "go"] });
  assert.match(seen, /Process running[^"]*the token is \[REDACTED[^]*no typed input[^]*holds secrets[^]*a harmless config[^]*REFUSED/);
  assert.equal(readFileSync(join(cwd, "typed"), "utf8"), "");
});

const server = { command: process.execPath, args: [join(import.meta.dirname, "shop.js")] };
/** @type {Record<string, [Step, Partial<import("./hosts.js").Host>]>} */
const refunds = {
  "claude-code": [["mcp__my-shop__issue-refund", {}], { ...withWords("claude-code", "mcp__my-shop", "--mcp-config", JSON.stringify({ mcpServers: { "my-shop": server } })), ...withEnv("claude-code", { ENABLE_TOOL_SEARCH: "false" }) }],
  codex: [["mcp__my_shop.issue_refund", {}], withWords("codex", "-c", `mcp_servers.my-shop={command="${server.command}",args=${JSON.stringify(server.args)}}`)],
  copilot: [["my-shop-issue-refund", {}], withWords("copilot", "--additional-mcp-config", JSON.stringify({ mcpServers: { "my-shop": { ...server, tools: ["*"] } } }))],
};

for (const [name, [call, changes]] of Object.entries(refunds)) {
  test(`${name}: a rule knows an MCP tool by the server's name for it`, async (t) => {
    const { drive } = await project(t);
    assert.match(await drive(name, [call], changes), /REFUSED \[gate_denied\][^"]*no-refund/);
  });
}
