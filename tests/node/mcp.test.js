import assert from "node:assert/strict";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { eventually, program, scratch } from "./docket.js";

test("an agent's client calls tools, and a person's client answers", async (t) => {
  const { cwd, env, run } = await scratch(t);
  const policy = { id: "hold", match: { type: "regex", pattern: "b\\.txt" }, action: "require_approval" };
  writeFileSync(join(env.DOCKET_HOME, "policies/hold.json"), JSON.stringify(policy));
  const connect = async (/** @type {string[]} */ ...options) => {
    const client = new Client({ name: "test", version: "1" });
    await client.connect(new StdioClientTransport({ command: program, args: ["mcp", "serve", ...options], cwd, env }));
    t.after(() => client.close());
    return client;
  };
  const [agent, hasty, person] = [await connect(), await connect("--wait", "1s"), await connect("--approver")];
  const names = async (/** @type {Client} */ client) => (await client.listTools()).tools.map((tool) => tool.name);
  const text = (/** @type {any} */ result) => result.content[0].text;
  const pending = async () => JSON.parse(text(await person.callTool({ name: "list_approvals" }))).pending;
  const next = async () => (await eventually(async () => (await pending())[0])).token;
  const write = (/** @type {string} */ path) => ({ name: "write", arguments: { path, content: "hello" } });

  assert.deepEqual((await names(person)).slice(0, 3), ["list_approvals", "approve", "deny"]);
  assert.deepEqual((await names(agent)).filter((name) => /^(bash|read)$|approv|deny/.test(name)).sort(), ["bash", "read"]);
  assert.ok(!(await agent.callTool(write("a.txt"))).isError);
  assert.match(text(await agent.callTool({ name: "read", arguments: { path: "a.txt" } })), /hello/);

  const denied = agent.callTool(write("b.txt"));
  assert.equal((await agent.callTool({ name: "approve", arguments: { token: await next() } })).isError, true);
  await assert.rejects(person.callTool(write("c.txt")));
  await person.callTool({ name: "deny", arguments: { token: await next(), reason: "not that file" } });
  assert.match(text(await denied), /approval_denied.*not that file/);

  const giveUp = new AbortController();
  const cancelled = agent.callTool(write("b.txt"), undefined, { signal: giveUp.signal });
  await next();
  giveUp.abort();
  await assert.rejects(cancelled);
  await eventually(async () => (await pending()).length === 0);

  assert.match(text(await hasty.callTool(write("b.txt"))), /approval_parked/);
  await person.callTool({ name: "approve", arguments: { token: await next() } });
  assert.ok(!existsSync(join(cwd, "b.txt")));
  assert.ok(!(await hasty.callTool(write("b.txt"))).isError);
  assert.equal(readFileSync(join(cwd, "b.txt"), "utf8"), "hello");
  assert.equal((await run("audit", "verify"))[0].ok, true);
});

test("a worker's client pulls a task, and a person's client takes it back", async (t) => {
  const { cwd, env } = await scratch(t);
  const connect = async (/** @type {string[]} */ ...options) => {
    const client = new Client({ name: "test", version: "1" });
    await client.connect(new StdioClientTransport({ command: program, args: ["mcp", "serve", ...options], cwd, env }));
    t.after(() => client.close());
    const { tools } = await client.listTools();
    const text = async (/** @type {string} */ name, input = {}) => Object((await client.callTool({ name, arguments: input })).content)[0].text;
    return { tools, text, json: async (/** @type {string} */ name, input = {}) => JSON.parse(await text(name, input)) };
  };
  const [worker, person] = [await connect("--agent", "w", "--family", "f", "--role", "implementer"), await connect("--approver")];
  assert.deepEqual(worker.tools.find((tool) => tool.name === "task_reject")?.inputSchema.required, ["reason"]);
  assert.ok(!worker.tools.some((tool) => /cancel|answer|restore/.test(tool.name)));

  await person.json("task_add", { title: "Pull me" });
  const claimed = await worker.json("task_claim", { role: "reviewer", family: "other" });
  assert.deepEqual([claimed.task.title, claimed.task.runs[0].family, claimed.lease], ["Pull me", "f", undefined]);
  assert.equal((await worker.json("task_progress", { note: "half" })).code, "ok");
  for (let count = 0; count < 3; count++) await worker.text("str_replace_editor");
  const [signal] = (await person.json("fleet")).signals;
  assert.equal((await person.json("task_answer", { signal: signal.id, action: "take_back" })).code, "ok");
  assert.match(await worker.text("glob", { pattern: "*" }), /lease_lost/);
  assert.equal((await worker.json("task_advance")).code, "lease_lost");
  assert.equal((await person.json("show_task", { task: "task-1" })).timeline.at(-1).action, "task.late_result");
});
