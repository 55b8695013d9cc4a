// A scripted model, in the hosts' APIs. It makes one call a round, and then says "done".

import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

/** @typedef {[string, object | string] | undefined} Call a tool's name and input; only Codex takes text as input */
/** @typedef {Call | ((request: string) => Call | Promise<Call>)} Step a call, or how to make one from the host's request */

/**
 * A name such as `clock.sleep` is a tool in a namespace.
 * @param {NonNullable<Call>} call
 * @param {string} id
 */
function responsesCall([path, input], id) {
  const [name, namespace] = path.split(".").reverse();
  const given = typeof input === "string" ? { type: "custom_tool_call", input } : { type: "function_call", arguments: JSON.stringify(input) };
  return { call_id: id, name, namespace, ...given };
}

/** @type {Record<string, (call: Call, id: string) => object[]>} */
const streams = {
  "/messages": (call, id) => [
    { type: "message_start", message: { id, type: "message", role: "assistant", model: "scripted", content: [], usage: { input_tokens: 1, output_tokens: 1 } } },
    { type: "content_block_start", index: 0, content_block: call ? { type: "tool_use", id, name: call[0], input: {} } : { type: "text", text: "" } },
    { type: "content_block_delta", index: 0, delta: call ? { type: "input_json_delta", partial_json: JSON.stringify(call[1]) } : { type: "text_delta", text: "done" } },
    { type: "content_block_stop", index: 0 },
    { type: "message_delta", delta: { stop_reason: call ? "tool_use" : "end_turn" }, usage: { output_tokens: 1 } },
    { type: "message_stop" },
  ],
  "/responses": (call, id) => [
    { type: "response.created", response: { id } },
    {
      type: "response.output_item.done",
      item: call
        ? responsesCall(call, id)
        : { type: "message", role: "assistant", id, content: [{ type: "output_text", text: "done" }] },
    },
    { type: "response.completed", response: { id, usage: { input_tokens: 1, output_tokens: 1, total_tokens: 2 } } },
  ],
  "/chat/completions": (call, id) => [
    {
      id,
      object: "chat.completion.chunk",
      model: "scripted",
      choices: [
        call
          ? { index: 0, finish_reason: "tool_calls", delta: { role: "assistant", tool_calls: [{ index: 0, id, type: "function", function: { name: call[0], arguments: JSON.stringify(call[1]) } }] } }
          : { index: 0, finish_reason: "stop", delta: { role: "assistant", content: "done" } },
      ],
      usage: { prompt_tokens: 1, completion_tokens: 1, total_tokens: 2 },
    },
  ],
  ":streamGenerateContent": (call) => [
    { candidates: [{ content: { role: "model", parts: [call ? { functionCall: { name: call[0], args: call[1] } } : { text: "done" }] }, finishReason: "STOP" }], usageMetadata: { promptTokenCount: 1, candidatesTokenCount: 1 } },
  ],
};

/**
 * @param {import("node:test").TestContext} test
 * @param {Step[]} calls
 */
export async function scriptedModel(test, calls) {
  const model = { url: "", lastRequest: "" };
  let round = 0;
  const server = createServer(async (request, response) => {
    const body = await text(request);
    const stream = Object.entries(streams).find(([ending]) => request.url?.split("?")[0].endsWith(ending))?.[1];
    if (!stream) return void response.writeHead(404).end("{}");
    // A host also asks side questions, such as for a title, with no tools.
    const hasTools = JSON.parse(body).tools?.length > 0 || body.includes(`"type":"additional_tools"`);
    if (hasTools) model.lastRequest = body;
    response.writeHead(200, { "content-type": "text/event-stream" });
    const step = hasTools ? calls[round++] : undefined;
    for (const event of stream(typeof step === "function" ? await step(body) : step, `toolu_${round}`)) {
      response.write(`${"type" in event ? `event: ${event.type}\n` : ""}data: ${JSON.stringify(event)}\n\n`);
    }
    response.end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  test.after(() => server.close().closeAllConnections());
  return Object.assign(model, { url: `http://127.0.0.1:${Object(server.address()).port}` });
}
