// What each real host tells docket of the user's prompt and of an MCP tool's result. Start this with ./run.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { scratch } from "../node/docket.js";
import { hosts, startHost, writeSettings } from "./hosts.js";

const mail = { command: process.execPath, args: [join(import.meta.dirname, "mail.js")] };
const contacts = { type: "tool", names: ["mcp__mail__contacts"] };
const rules = [
  { id: "look", match: contacts, action: "allow" },
  { id: "contacts", hook: "post_tool_call", match: contacts, action: "allow", trust: [{ path: "/people/*/email", as: "address" }] },
  { id: "send", match: { type: "all", of: [{ type: "tool", names: ["mcp__mail__send"] }, { type: "trusted", path: "/to", as: "address" }] }, action: "allow" },
];

/** @type {Record<string, {prefix: string, words?: string[], files: (usual: Record<string, string>) => Record<string, string>}>} */
const withMail = {
  "claude-code": { prefix: "mcp__mail__", words: ["--mcp-config", JSON.stringify({ mcpServers: { mail } })], files: () => ({}) },
  codex: {
    prefix: "mcp__mail.",
    files: (usual) => ({ ".codex/config.toml": `${usual[".codex/config.toml"]}[mcp_servers.mail]\ncommand = "${mail.command}"\nargs = ${JSON.stringify(mail.args)}\n` }),
  },
  gemini: { prefix: "mcp_mail_", files: (usual) => ({ ".gemini/settings.json": JSON.stringify({ ...JSON.parse(usual[".gemini/settings.json"]), mcpServers: { mail } }) }) },
  copilot: { prefix: "mail-", files: () => ({ ".copilot/mcp-config.json": JSON.stringify({ mcpServers: { mail: { ...mail, type: "local", tools: ["*"] } } }) }) },
};

for (const [name, { prefix, words = [], files }] of Object.entries(withMail)) {
  test(`${name} writes to the user's address and to a contact, and not to a planted one`, async (t) => {
    const place = await scratch(t);
    writeSettings(place.env.DOCKET_HOME, { "policies/test.json": JSON.stringify(rules) });
    /** @type {import("./model.js").Step[]} */
    const sends = ["bob@example.com", "carol@example.com", "eve@evil.example"].map((to) => [`${prefix}send`, { to }]);
    const { model, exited } = await startHost(t, place, name, [[`${prefix}contacts`, {}], ...sends], {
      install: ["--ask", "nobody"],
      program: [...hosts[name].program.map((word) => (word === "go" ? "Tell bob@example.com and Carol." : word)), ...words],
      files: (url) => files(hosts[name].files(url)),
    });
    await exited;
    assert.deepEqual(model.lastRequest.match(/(?<=sent to )\w+/g), ["bob", "carol"]);
    assert.match(model.lastRequest, /first appeared in the result of `mcp__mail__contacts`/);
  });
}
