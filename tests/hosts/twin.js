// One conversation of the real Claude Code, for `python3 tests/twin DOCKET --claude-code`, which starts this.
// Each line of standard input is the input of a Bash call. Each line of standard output is what the model got back.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { scriptedModel } from "./model.js";

const MOST_CALLS = 1000;
const inputs = createInterface(process.stdin)[Symbol.asyncIterator]();

/**
 * Prints the result of the last call, and waits to be told the next.
 * @param {string} request
 * @returns {Promise<import("./model.js").Call>}
 */
async function nextCall(request) {
  const blocks = JSON.parse(request).messages.flatMap((/** @type {any} */ message) => message.content);
  const result = blocks.findLast((/** @type {any} */ block) => block.type === "tool_result");
  if (result) {
    const text = typeof result.content === "string" ? result.content : result.content.map((/** @type {any} */ part) => part.text).join("\n");
    console.log(JSON.stringify({ failed: result.is_error === true, text: text.replace(/<system-reminder>[^]*?<\/system-reminder>/g, "") }));
  }
  const { done, value } = await inputs.next();
  return done ? undefined : ["Bash", JSON.parse(value)];
}

const model = await scriptedModel({ after() {} }, Array(MOST_CALLS).fill(nextCall));

// The commands need the registries, so this cannot have a network of its own as the other host tests do.
// Claude Code gets the scripted model as its proxy, which forwards nothing, and the commands get the usual settings back.
const proxies = { HTTPS_PROXY: model.url, https_proxy: model.url, HTTP_PROXY: model.url, http_proxy: model.url, NO_PROXY: "127.0.0.1", no_proxy: "127.0.0.1" };
const restore = (/** @type {string} */ name) => (name in process.env ? `export ${name}='${process.env[name]?.replaceAll("'", "'\\''")}'\n` : `unset ${name}\n`);
const CLAUDE_ENV_FILE = join(homedir(), "claude-env.sh");
writeFileSync(CLAUDE_ENV_FILE, Object.keys(proxies).map(restore).join(""));

const env = { ...process.env, ...proxies, CLAUDE_ENV_FILE, ANTHROPIC_BASE_URL: model.url, ANTHROPIC_API_KEY: "none", CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1" };
// Its own prompts are off, so that only docket can stop a call.
const agent = spawn(process.argv[2], ["-p", "go", "--dangerously-skip-permissions"], { env, stdio: ["ignore", "ignore", "inherit"] });
process.exit((await once(agent, "exit"))[0] ?? 1);
