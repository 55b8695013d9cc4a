// Commands, scripts, JSON and diffs, as lines. None of it is ever cut.

import { writeJson } from "../core/json.js";
import { h } from "../core/view.js";

/** @param {string} text */
export const codeBlock = (text) => h("pre.code", text);

/** @param {unknown} value */
export const jsonBlock = (value) => codeBlock(writeJson(value, 2));

/**
 * A unified diff. Each run of lines of one kind is one element, so a long diff stays cheap.
 * @param {string} text
 */
export function diffBlock(text) {
  /** @type {{kind: string, lines: string[]}[]} */
  const runs = [];
  const lines = text.replace(/\n$/, "").split("\n");
  // Further down, a line that starts like a file's name is one that was removed or added.
  const firstHunk = lines.findIndex((line) => line.startsWith("@@"));
  for (const [place, line] of lines.entries()) {
    const kind = place < firstHunk ? "file" : ({ "+": "added", "-": "removed", "@": "hunk" }[line[0]] ?? "same");
    if (runs.at(-1)?.kind !== kind) runs.push({ kind, lines: [] });
    runs[runs.length - 1].lines.push(line);
  }
  return h("pre.code.diff", runs.map(({ kind, lines }) => h("span", { class: kind }, `${lines.join("\n")}\n`)));
}
