// A real `docket serve` in a scratch home. DOCKET names the binary.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { type RequestListener, createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { TestContext } from "node:test";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";

import { Docket } from "../src/index.js";

export const execute = promisify(execFile);
const program = String(process.env.DOCKET);

const text = (hook: string, pattern: string, action: string) => ({
  id: `${hook}-${action}`,
  hook,
  action,
  match: { type: "regex", pattern },
});
const POLICIES = [
  { id: "small", action: "allow", match: { type: "argument", path: "/amount", lte: 50 } },
  { id: "huge", action: "block", message: "Too much.", match: { type: "regex", pattern: "amount=9999" } },
  { id: "vault", action: "block", match: { type: "path", globs: ["**/vault/**"], access: "any" } },
  text("post_tool_call", "PIN-\\d+", "redact"),
  text("post_tool_call", "hush", "block"),
  text("pre_input", "sabotage", "block"),
  text("pre_input", "urgent", "warn"),
  text("pre_output", "PIN-\\d+", "redact"),
];

export interface Entry {
  action: string;
  detail: Record<string, unknown>;
}

export async function serve(test: TestContext) {
  const folder = mkdtempSync(join(tmpdir(), "docket-"));
  const env = { ...process.env, DOCKET_HOME: join(folder, "home") };
  mkdirSync(join(folder, "home/policies"), { recursive: true });
  writeFileSync(join(folder, "home/policies/test.json"), JSON.stringify(POLICIES));
  const cli = async (...words: string[]) => (await execute(program, words, { env, cwd: folder })).stdout;
  const lines = async <Line>(...words: string[]) =>
    (await cli("--json", ...words))
      .split("\n")
      .filter(Boolean)
      .map((line) => JSON.parse(line) as Line);

  const token = (await cli("token", "create", "support", "--scope", "agent")).trim();
  const service = spawn(program, ["serve", "--json", "--listen", "127.0.0.1:0"], {
    env,
    stdio: ["ignore", "pipe", "inherit"],
  });
  const stop = async () => service.kill() && (await once(service, "exit"));
  test.after(async () => {
    await stop();
    rmSync(folder, { recursive: true });
  });
  const [started] = (await once(createInterface(service.stdout), "line")) as [string];
  const { url } = JSON.parse(started) as { url: string };

  /** Waits until so many requests are pending. The bound only stops a test that would hang. */
  async function pending(count: number) {
    for (const end = Date.now() + 60_000; Date.now() < end;) {
      const requests = await lines<{ token: string; context?: unknown }>("approvals");
      if (requests.length === count) return requests;
      await setTimeout(20);
    }
    throw new Error(`there were never ${count} requests`);
  }

  async function answer(verb: "approve" | "deny", ...options: string[]) {
    const [request] = await pending(1);
    await cli(verb, String(request?.token), ...options);
    return request;
  }

  const logged = async (action: string) =>
    (await lines<Entry>("audit", "export")).filter((entry) => entry.action === action).map((entry) => entry.detail);

  const warnings: string[] = [];
  const docket = new Docket({ url, token, onWarning: (message) => warnings.push(message) });
  return { docket, url, token, folder, warnings, cli, pending, answer, logged, stop };
}

/** Serves on loopback until the test ends, and gives the address. */
export async function host(test: TestContext, listener: RequestListener): Promise<string> {
  const server = createServer(listener).listen(0, "127.0.0.1");
  test.after(() => {
    server.close().closeAllConnections();
  });
  await once(server, "listening");
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}
