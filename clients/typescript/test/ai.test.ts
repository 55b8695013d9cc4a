// The real AI SDK, with its own mock of a model.

import assert from "node:assert/strict";
import { test } from "node:test";

import { type ToolSet, generateText, simulateReadableStream, stepCountIs, streamText, tool } from "ai";
import { MockLanguageModelV3 } from "ai/test";
import { z } from "zod";

import { gateTools } from "../src/ai.js";
import { serve } from "./home.js";

type Call = [id: string, tool: string, input: object];

/** A model that makes these calls, step by step, and then stops. */
function scripted(steps: Call[][]) {
  const usage = {
    inputTokens: { total: 1, noCache: 1, cacheRead: 0, cacheWrite: 0 },
    outputTokens: { total: 1, text: 1, reasoning: 0 },
  };
  const next = () => {
    const content = (steps.shift() ?? []).map(([toolCallId, toolName, input]) => {
      return { type: "tool-call" as const, toolCallId, toolName, input: JSON.stringify(input) };
    });
    const unified = content.length > 0 ? ("tool-calls" as const) : ("stop" as const);
    return { content, usage, finishReason: { unified, raw: undefined }, warnings: [] };
  };
  return new MockLanguageModelV3({
    doGenerate: () => Promise.resolve(next()),
    doStream: () => {
      const { content, ...finish } = next();
      return Promise.resolve({
        stream: simulateReadableStream({ chunks: [...content, { type: "finish" as const, ...finish }] }),
      });
    },
  });
}

/** What the model read of each call, and all that the app was given. */
async function converse(way: string, tools: ToolSet, steps: Call[][], abortSignal?: AbortSignal) {
  const model = scripted(steps);
  const settings = { model, tools, prompt: "Help me.", stopWhen: stepCountIs(9), abortSignal };
  const given: unknown[] = [];
  if (way === "generateText") given.push((await generateText(settings)).steps);
  else for await (const part of streamText(settings).fullStream) given.push(part);
  const prompt = [...model.doGenerateCalls, ...model.doStreamCalls].at(-1)?.prompt ?? [];
  const results = prompt.flatMap((message) => (message.role === "tool" ? message.content : []));
  const read = results.map((result) => (result.type === "tool-result" ? JSON.stringify(result.output) : ""));
  return { read, given: JSON.stringify(given) };
}

function desk() {
  const refunds: number[] = [];
  const tools = {
    refund: tool({
      inputSchema: z.looseObject({ amount: z.number().positive() }),
      execute: ({ amount }) => ({ refunded: amount, number: refunds.push(amount) }),
    }),
    search: tool({
      inputSchema: z.object({ pages: z.array(z.number()) }),
      async *execute({ pages }) {
        for (const page of pages) yield await Promise.resolve(["plain", "PIN-1234", "hush"][page]);
      },
      toModelOutput: ({ output }) => ({ type: "text", value: `found ${String(output)}` }),
    }),
  };
  return { refunds, tools };
}

for (const way of ["generateText", "streamText"]) {
  test(`${way}: the model reads refusals and changes, and cannot set the context or the run`, async (t) => {
    const { docket, answer, logged } = await serve(t);
    const { refunds, tools } = desk();
    const gated = gateTools(docket, tools, { run: "chat-1", context: { customer: "c-1" } });
    const inputs = [
      { amount: 5, run: "other", context: { customer: "c-2" } },
      { amount: 9999 },
      { amount: 900 },
      { amount: 800 },
      { amount: 700 },
    ];
    const conversation = converse(
      way,
      gated,
      inputs.map((input, step) => [[`id-${step}`, "refund", input]]),
    );
    await answer("deny", "--reason", "too dear");
    await answer("approve", "--set", "amount=400");
    await answer("approve", "--set", "amount=-1");
    const { read } = await conversation;

    assert.deepEqual(refunds, [5, 400]);
    const expected = [
      /"json".*"refunded":5/,
      /REFUSED \[gate_denied\].*Too much/,
      /too dear/,
      /approver changed.*400/,
      /does not fit/,
    ];
    expected.forEach((pattern, step) => {
      assert.match(String(read[step]), pattern);
    });
    const [first] = await logged("call.allowed");
    assert.deepEqual([first?.run_name, first?.context], ["chat-1", { customer: "c-1" }]);
  });

  test(`${way}: a tool that streams passes on only its last value, screened`, async (t) => {
    const { docket } = await serve(t);
    const gated = gateTools(docket, desk().tools, { run: "chat-1", tools: { search: { readOnly: true } } });
    const steps = [[1, 2, 0], [1], [2]].map((pages): Call[] => [["id", "search", { pages }]]);
    const { read, given } = await converse(way, gated, steps);
    assert.match(read.join("\n"), /found plain.*\n.*found \[REDACTED.*\n.*result is withheld/);
    assert.doesNotMatch(given, /PIN-1234|"hush"/);
  });

  test(`${way}: a repeated call runs once, and an id that a later step reuses is a new call`, async (t) => {
    const { docket } = await serve(t);
    const { refunds, tools } = desk();
    const call: Call = ["call_0", "refund", { amount: 5 }];
    const replay = () => converse(way, gateTools(docket, tools, { run: "chat-1" }), [[call], [call]]);
    await replay();
    assert.match(String((await replay()).read), /already run/);
    assert.deepEqual(refunds, [5, 5]);
  });

  test(`${way}: a parked call is picked up by a later one`, async (t) => {
    const { docket, answer } = await serve(t);
    const { refunds, tools } = desk();
    const gated = gateTools(docket, tools, { run: "chat-1", mode: "park" });
    assert.match(
      String((await converse(way, gated, [[["first", "refund", { amount: 900 }]]])).read),
      /approval_parked/,
    );
    await answer("approve");
    await converse(way, gated, [[["second", "refund", { amount: 900 }]]]);
    assert.deepEqual(refunds, [900]);
  });

  test(`${way}: nothing runs after an abort, or without the server`, async (t) => {
    const { docket, pending, stop } = await serve(t);
    const { refunds, tools } = desk();
    const [gated, abort] = [gateTools(docket, tools, { run: "chat-1", timeout: "1h" }), new AbortController()];
    const aborted = Promise.allSettled([converse(way, gated, [[["id", "refund", { amount: 900 }]]], abort.signal)]);
    await pending(1);
    abort.abort();
    await Promise.all([aborted, pending(0)]);
    await stop();
    assert.match(String((await converse(way, gated, [[["id", "refund", { amount: 5 }]]])).read), /gate_failed/);
    assert.deepEqual(refunds, []);
  });
}

test("the tools keep their types, and a set that cannot be gated is an error", async (t) => {
  const { docket } = await serve(t);
  const { tools } = desk();
  const gated = gateTools(docket, tools, { run: "chat-1" });
  const { staticToolResults } = await generateText({
    model: scripted([[["id", "refund", { amount: 5 }]]]),
    tools: gated,
    prompt: "",
  });
  const refunded: number[] = staticToolResults.flatMap((result) =>
    result.toolName === "refund" ? [result.output.refunded] : [],
  );
  assert.deepEqual(refunded, [5]);

  // @ts-expect-error -- there is no such tool
  assert.throws(() => gateTools(docket, tools, { run: "chat-1", tools: { serch: { readOnly: true } } }), /serch/);
  assert.throws(() => gateTools(docket, tools, { run: "" }), /run/);
  assert.throws(
    () => gateTools(docket, { ask: tool({ inputSchema: z.object({}) }) }, { run: "chat-1" }),
    /no `execute`/,
  );
});
