// The real binary, in a scratch home.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";

export const program = String(process.env.DOCKET);

/**
 * Polls until `find` has something. The bound only stops a test that would hang.
 * @template Found
 * @param {() => Found | Promise<Found>} find
 */
export async function eventually(find) {
  for (const end = Date.now() + 60_000; Date.now() < end; await setTimeout(20)) {
    const found = await find();
    if (found) return found;
  }
  throw new Error(`never happened: ${find}`);
}

/** @param {import("node:test").TestContext} test */
export async function scratch(test) {
  const folder = mkdtempSync(join(tmpdir(), "docket-"));
  const cwd = join(folder, "shop");
  const env = { ...process.env, DOCKET_HOME: join(folder, "home"), NO_PROXY: "127.0.0.1" };
  /** @type {import("node:child_process").ChildProcess[]} */
  const services = [];
  mkdirSync(cwd);
  const stop = () => Promise.all(services.map((service) => service.kill() && once(service, "exit")));
  test.after(async () => {
    await stop();
    rmSync(folder, { recursive: true });
  });

  /**
   * @param {...string} words
   * @returns {Promise<any[]>} its lines of JSON, whatever its exit status
   */
  const run = (...words) =>
    new Promise((resolve) => {
      execFile(program, ["--json", ...words], { cwd, env }, (_, out) => resolve(out.split("\n").filter(Boolean).map((line) => JSON.parse(line))));
    });

  /**
   * Leaves it running until the test ends.
   * @param {...string} words
   */
  const start = (...words) => void services.push(spawn(program, words, { cwd, env, stdio: ["ignore", "ignore", "inherit"] }));

  /** @param {Record<string, string>} more variables */
  async function serve(more = {}) {
    const service = spawn(program, ["serve", "--json", "--listen", "127.0.0.1:0"], { env: { ...env, ...more }, stdio: ["ignore", "pipe", "inherit"] });
    services.push(service);
    return JSON.parse((await once(createInterface(service.stdout), "line"))[0]);
  }

  /**
   * @param {string} tool
   * @param {object} input
   * @param {...string} more options
   */
  const park = async (tool, input, ...more) => (await run("gate", "--park", "--tool", tool, "--args", JSON.stringify(input), ...more))[0];

  /**
   * Adds a task, and has a worker that holds it raise a signal.
   * @param {string} title
   * @param {string} worker
   */
  async function spin(title, worker) {
    await run("task", "add", title);
    const [{ lease }] = await run("task", "claim", "--worker", worker, "--role", "implementer");
    for (let count = 0; count < 3; count++) await run("gate", "--lease", lease, "--unattended", "--tool", "pay", "--args", JSON.stringify({ to: title }));
    return lease;
  }

  await run("init", "--strict");
  return { cwd, env, run, start, serve, stop, park, spin };
}
