// Puts a tool set of the Vercel AI SDK behind the checkpoint.

import { type InferToolInput, type Tool, type ToolSet, asSchema } from "ai";

import type { Docket, Terms, ToolTraits } from "./docket.js";
import { refused } from "./errors.js";
import type { JsonObject } from "./wire.js";

type ModelOutput = Awaited<ReturnType<NonNullable<Tool["toModelOutput"]>>>;

export interface GateToolsOptions<Tools extends ToolSet> extends Omit<Terms, "signal"> {
  /** The conversation. Grants, trusted values and `after` rules hold within it. */
  run: string;
  /** What rules need to know about some of the tools. Any other counts as one that writes. */
  tools?: { [Name in keyof Tools]?: ToolTraits<InferToolInput<Tools[Name]>> };
}

/**
 * The same tools, each of which runs only if docket allows its call. A refusal is the tool's error, which the
 * SDK hands to the model. Call this for each conversation, since it fixes the run and the context.
 */
export function gateTools<Tools extends ToolSet>(
  docket: Docket,
  tools: Tools,
  options: GateToolsOptions<Tools>,
): Tools {
  const { tools: traits = {}, ...terms } = options;
  if (!terms.run)
    throw new TypeError("give `run`, the conversation's id, so that conversations share no grants or trust");
  const stranger = Object.keys(traits).find((name) => !Object.hasOwn(tools, name));
  if (stranger !== undefined) throw new TypeError(`\`tools\` describes ${stranger}, which is not in the tool set`);
  const traitsOf = new Map(Object.entries(traits as Record<string, ToolTraits>));
  const gated = Object.entries(tools).map(([name, tool]) => [
    name,
    gateTool(docket, name, tool, traitsOf.get(name), terms),
  ]);
  return Object.fromEntries(gated) as Tools;
}

function gateTool(docket: Docket, name: string, tool: Tool, traits: ToolTraits | undefined, terms: Terms): Tool {
  const execute = tool.execute?.bind(tool);
  if (!execute) {
    throw new TypeError(
      `${name} has no \`execute\`, so it runs where docket cannot stop it; leave it out of gateTools`,
    );
  }
  // By the model's input, which the SDK passes to both functions below.
  const changesTo = new WeakMap<object, JsonObject>();
  return {
    ...tool,

    execute(input: Record<string, unknown>, options) {
      const gated = docket.gated({ ...traits, name }, async (args: Record<string, unknown>, { changes }) => {
        if (Object.keys(changes).length > 0) {
          await checkChanges(tool, args);
          changesTo.set(input, changes);
        }
        return execute(args, options) as unknown;
      });
      // Some providers number their calls afresh in each step, so the id alone would make two calls into one.
      const key = JSON.stringify([terms.run, options.messages.length, options.toolCallId, name, input], bigIntAsText);
      // A parked call is picked up by a later one, which has another id.
      return gated(input, {
        ...terms,
        idempotencyKey: terms.mode === "park" ? undefined : key,
        signal: options.abortSignal,
      });
    },

    async toModelOutput(call) {
      const output = tool.toModelOutput ? await tool.toModelOutput(call) : usualOutput(call.output);
      const changes = changesTo.get(call.input as object);
      return changes
        ? withNote(output, `NOTE: the approver changed this call, so it ran with ${JSON.stringify(changes)}.`)
        : output;
    },
  };
}

/** So that the gate, not the making of a key, refuses it. */
function bigIntAsText(_: string, value: unknown): unknown {
  return typeof value === "bigint" ? String(value) : value;
}

/** The SDK checked the model's input, but has not seen the approver's. */
async function checkChanges(tool: Tool, changed: object): Promise<void> {
  const checked = await asSchema(tool.inputSchema).validate?.(JSON.parse(JSON.stringify(changed)));
  if (checked?.success === false) {
    throw refused(
      "invalid_call",
      `it did not run: the approver's change does not fit the tool (${checked.error.message})`,
    );
  }
}

/** What the SDK does for a tool without `toModelOutput`. */
function usualOutput(output: unknown): ModelOutput {
  return typeof output === "string"
    ? { type: "text", value: output }
    : { type: "json", value: (output ?? null) as JsonObject };
}

function withNote(output: ModelOutput, note: string): ModelOutput {
  switch (output.type) {
    case "text":
    case "error-text":
      return { ...output, value: `${note}\n${output.value}` };
    case "json":
      return { ...output, type: "text", value: `${note}\n${JSON.stringify(output.value)}` };
    case "content":
      // eslint-disable-next-line @typescript-eslint/no-deprecated -- only another member of the union is deprecated
      return { ...output, value: [{ type: "text", text: note }, ...output.value] };
    default:
      return output;
  }
}
