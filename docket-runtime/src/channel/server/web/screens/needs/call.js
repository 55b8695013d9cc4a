// Shows all of a call: its diff or its script first, as lines, and then each other argument.

import { href } from "../../core/address.js";
import { writeJson } from "../../core/json.js";
import { h } from "../../core/view.js";
import { codeBlock, diffBlock } from "../../parts/code.js";

/**
 * @typedef {import("./requests.js").ApprovalRequest} ApprovalRequest
 * @typedef {{id: string, name: string, text: string, form: "diff" | "lines" | "value"}} Aspect one thing that a person must see
 */

const LONGEST_INLINE_JSON = 60;

/** @param {unknown} value */
export const isObject = (value) => Boolean(value) && Object.getPrototypeOf(value) === Object.prototype;

/** @param {ApprovalRequest} request */
export const titleOf = ({ hook, tool }) => (hook === "pre_tool_call" ? tool : `${hook} ${tool}`.trim());

/**
 * A text keeps its quotes, which tell it from a number, unless it is shown as lines.
 * @param {string} name
 * @param {unknown} value
 * @returns {Aspect}
 */
function argumentAspect(name, value) {
  const id = `argument ${name}`;
  if (typeof value === "string" && (name === "command" || value.includes("\n"))) return { id, name, text: value, form: "lines" };
  const json = writeJson(value);
  return { id, name, text: json.length > LONGEST_INLINE_JSON ? writeJson(value, 2) : json, form: "value" };
}

/** @type {WeakMap<ApprovalRequest, Aspect[]>} a call can be megabytes long, and is drawn again every second */
const known = new WeakMap();

/** @param {ApprovalRequest} request */
export function aspectsOf(request) {
  const aspects = known.get(request) ?? findAspects(request);
  known.set(request, aspects);
  return aspects;
}

/**
 * @param {ApprovalRequest} request
 * @returns {Aspect[]}
 */
function findAspects({ tool, arguments: given, diff }) {
  if (!isObject(given)) return [{ id: "text", name: "text", text: typeof given === "string" ? given : writeJson(given, 2), form: "lines" }];
  const inDiff = !diff ? [] : tool === "write" ? ["content"] : "content" in given ? [] : ["old_string", "new_string"];
  const all = Object.entries(given).filter(([name]) => !inDiff.includes(name)).map(([name, value]) => argumentAspect(name, value));
  const isScript = (/** @type {Aspect} */ { name, form }) => name === "command" && form === "lines";
  /** @type {Aspect[]} */
  const change = diff ? [{ id: "diff", name: "diff", text: diff, form: "diff" }] : [];
  return [...change, ...all.filter(isScript), ...all.filter((aspect) => !isScript(aspect))];
}

/** @param {Aspect[]} aspects */
export function aspectsView(aspects) {
  const standsAlone = (/** @type {Aspect} */ { name, form }) => form === "diff" || (form === "lines" && ["command", "text"].includes(name) && name === aspects[0].name);
  const named = aspects.filter((aspect) => !standsAlone(aspect));
  return [
    aspects.filter(standsAlone).map(({ text, form }) => (form === "diff" ? diffBlock(text) : codeBlock(text))),
    named.length > 0 && h("dl.arguments", named.map(({ name, text, form }) => h("div", h("dt", name), h("dd", { class: form }, text)))),
  ];
}

/**
 * Why it is held. Each rule that the text names leads to that rule's calls in the log.
 * @param {ApprovalRequest} request
 */
export function reasonView({ reason, rules }) {
  const sentence = reason.replace(/^[a-z]+(?= )/, (word) => word[0].toUpperCase() + word.slice(1));
  return sentence.split(/(`[^`]+`|'[\w.-]+')/).map((piece, place) => {
    const inner = piece.slice(1, -1);
    if (place % 2 === 0) return piece;
    return piece[0] === "`" ? h("code", inner) : rules.includes(inner) ? h("a", { href: href(["log"], { rule: inner }) }, inner) : piece;
  });
}

/** @param {ApprovalRequest} request */
export function callView(request) {
  const { parts, replaces, access, diff, rendered } = request;
  const aspects = aspectsOf(request);
  const part = (/** @type {typeof parts[0]} */ { command, covered }) => h("li", { class: covered ? "faint" : "held" }, h("span", covered ? "allowed" : "held"), h("code", command));
  return h("div.call.stack",
    aspects.length > 0 ? aspectsView(aspects) : h("p.faint", "It has no arguments."),
    parts.length > 1 && h("ul.parts", { "aria-label": "Its parts" }, parts.map(part)),
    diff && h("details.small", h("summary.faint", "The call as it was sent"), codeBlock(rendered)),
    replaces && h("p.notice.held", `It ${replaces}.`),
    access && h("p.notice.held", `If approved, it gets: ${access}`));
}
