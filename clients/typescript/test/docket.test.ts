import assert from "node:assert/strict";
import { request } from "node:http";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";

import { Docket, Refused, ToolFailed, Withheld } from "../src/index.js";
import { host, serve } from "./home.js";

const look = { name: "look", readOnly: true };

test("a function runs only as it was judged and approved", async (t) => {
  const { docket, answer, pending } = await serve(t);
  const runs: object[] = [];
  const refund = docket.gated("refund", (args: { amount: number; to: string[] }) => runs.push(args));

  await refund({ amount: 5, to: [] });
  await assert.rejects(refund({ amount: 9999, to: [] }), { name: "Refused", kind: "gate_denied", rules: ["huge"] });
  await assert.rejects(refund({ amount: 900, to: [] }, { timeout: "10ms" }), { kind: "approval_timeout" });
  await Promise.all([
    assert.rejects(refund({ amount: 900, to: [] }), /too dear/),
    answer("deny", "--reason", "too dear"),
  ]);

  const args = { amount: 900, to: ["ana"] };
  const waiting = refund(args, { context: { customer: "c-1" } });
  await pending(1);
  args.to.push("mallory");
  assert.deepEqual((await answer("approve", "--set", "amount=400"))?.context, { customer: "c-1" });
  await waiting;
  assert.deepEqual(runs, [
    { amount: 5, to: [] },
    { amount: 400, to: ["ana"] },
  ]);
});

test("arguments that JSON would hide from the rules are refused, and declared paths are judged", async (t) => {
  const { docket } = await serve(t);
  for (const value of [NaN, 1n, new Map([["to", "x"]]), () => 1, { toJSON: () => 1 }, new Date(NaN)]) {
    await assert.rejects(docket.gate(look, { value }), { kind: "invalid_call" });
  }
  const args = { day: new Date(0), "a/b": "/srv/vault/key" };
  assert.deepEqual((await docket.gate(look, { day: args.day })).arguments, { day: args.day });
  await assert.rejects(docket.gate({ ...look, paths: { "a/b": "read" } }, { "a/b": "vault/key" }), {
    kind: "gate_denied",
  });
});

test("results and errors are screened", async (t) => {
  const { docket } = await serve(t);
  const giving = (result: unknown) => docket.gated(look, () => result)({});
  const throwing = (error: Error) => docket.gated(look, () => Promise.reject(error))({});

  for (const result of [
    { day: new Date(0), tags: new Set([1]), big: 2n ** 70n, third: 1 / 3 },
    undefined,
    null,
    "cut \ud83d",
  ]) {
    assert.equal(await giving(result), result);
  }
  for (const result of ["PIN-1234", { deep: ["PIN-1234"] }, new Map([["pin", "PIN-1234"]]), Buffer.from("PIN-1234")]) {
    assert.match(JSON.stringify(await giving(result)), /^[^1]*REDACTED[^1]*$/);
  }
  assert.deepEqual(await giving({ later: Promise.resolve("PIN-1234") }), { later: {} });
  await assert.rejects(
    giving("hush"),
    (error) => error instanceof Withheld && error.message.includes("The tool did run"),
  );

  const plain = new RangeError("no such order");
  await assert.rejects(throwing(plain), (error) => error === plain);
  await assert.rejects(
    throwing(new Error("it failed", { cause: new Error("PIN-1234") })),
    (error) => error instanceof ToolFailed && !error.message.includes("1234") && error.cause === undefined,
  );
});

test("a timeout, an abort or a lost connection is no known failure", async (t) => {
  const { docket, logged } = await serve(t);
  const errors = [
    new Error("card declined"),
    new DOMException("too slow", "TimeoutError"),
    new TypeError("fetch failed", { cause: Object.assign(new Error("read"), { code: "ETIMEDOUT" }) }),
    new DOMException("stop", "AbortError"),
    Object.assign(new Error("socket hang up"), { code: "ECONNRESET" }),
  ];
  for (const error of errors) await assert.rejects(docket.gated(look, () => Promise.reject(error))({}));
  const statuses = (await logged("call.finished")).map((detail) => (detail.unknown ? "unknown" : detail.status));
  assert.deepEqual(statuses, ["error", "timeout", "timeout", "unknown", "unknown"]);
});

test("texts are screened", async (t) => {
  const { docket, warnings } = await serve(t);
  assert.equal(await docket.screenInput("urgent: PIN-1234", { run: "chat" }), "urgent: PIN-1234");
  assert.equal(warnings.length, 1);
  await assert.rejects(docket.screenInput("sabotage"), { kind: "gate_denied" });
  assert.match(await docket.screenOutput("it is PIN-1234"), /^it is \[REDACTED/);
});

test("a parked call is followed to its answer, or withdrawn", async (t) => {
  const { docket, answer } = await serve(t);
  const call = () => docket.gate("refund", { amount: 900 }, { mode: "park" });
  const park = () =>
    call().then(
      () => assert.fail("it was allowed"),
      (error: unknown) => String((error as Refused).token),
    );

  assert.equal((await docket.withdraw(await park())).state, "cancelled");
  const token = await park();
  assert.equal((await docket.follow(token, { wait: false })).state, "pending");
  const [status] = await Promise.all([docket.follow(token), answer("approve")]);
  assert.equal(status.state, "granted");
  assert.equal((await call()).action, "require_approval");
  await assert.rejects(docket.follow("../audit"), Refused);
});

test("an abort withdraws the request, with a key or without", async (t) => {
  const { docket, pending } = await serve(t);
  for (const idempotencyKey of [undefined, "ключ\n1"]) {
    const abort = new AbortController();
    const waiting = docket.gate("refund", { amount: 900 }, { signal: abort.signal, idempotencyKey, timeout: "1h" });
    await pending(1);
    abort.abort();
    await assert.rejects(waiting, { name: "AbortError" });
    await pending(0);
  }
});

test("a wait that a proxy cuts off goes on with the same request", async (t) => {
  const { url, token, answer, logged } = await serve(t);
  let calls = 0;
  const proxy = await host(t, (incoming, outgoing) => {
    const { method, headers } = incoming;
    const onward = request(url + String(incoming.url), { method, headers }, (answer) =>
      answer.pipe(outgoing.writeHead(Number(answer.statusCode))),
    );
    incoming.pipe(onward.on("error", () => outgoing.writeHead(504).end("<h1>Gateway Timeout</h1>")));
    if (incoming.url === "/calls" && ++calls === 1) void setTimeout(1500).then(() => onward.destroy());
  });
  const waiting = new Docket({ url: proxy, token }).gate("refund", { amount: 900 }, { idempotencyKey: "1" });
  while (calls < 2) await setTimeout(20);
  await answer("approve");
  await waiting;
  assert.equal((await logged("approval.requested")).length, 1);
});

test("nothing runs or passes when the server is down, hangs or answers nonsense", async (t) => {
  const { docket, url, stop } = await serve(t);
  const yes = { allowed: true, call: "call-1", changes: {}, warnings: [], text: "hi" };
  const answers: [number, string][] = [
    [200, "<html>"],
    [200, ""],
    [200, "null"],
    [200, "{}"],
    [200, JSON.stringify({ ...yes, allowed: "true" })],
    [200, JSON.stringify({ allowed: true })],
    [202, JSON.stringify(yes)],
    [307, JSON.stringify(yes)],
    [502, ""],
  ];
  const clients = [
    new Docket({ url, token: "wrong" }),
    new Docket({ url: await host(t, () => undefined), token: "t", healthCheckMs: 50 }),
  ];
  for (const [status, body] of answers) {
    clients.push(new Docket({ url: await host(t, (_, response) => response.writeHead(status).end(body)), token: "t" }));
  }
  const failsClosed = async (client: Docket) => {
    await assert.rejects(client.gated(look, () => assert.fail("it ran"))({}), { name: "Refused", kind: "gate_failed" });
    await assert.rejects(client.screenOutput("hi"), { name: "Refused", kind: "gate_failed" });
    await assert.rejects(client.report("call-1", { result: 1 }), { name: "Withheld", kind: "gate_failed" });
  };
  for (const client of clients) await failsClosed(client);
  await assert.rejects(docket.gated(look, stop)({}), Withheld);
  await failsClosed(docket);
});
