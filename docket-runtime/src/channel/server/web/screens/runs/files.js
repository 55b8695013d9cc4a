// The files that a run changed, each with its diff.

import { read } from "../../core/data.js";
import { withQuery } from "../../core/http.js";
import { session } from "../../core/session.js";
import { component, h } from "../../core/view.js";
import { diffBlock } from "../../parts/code.js";
import { fold } from "../../parts/fold.js";
import { count } from "../../parts/format.js";
import { badge, loaded, notice, section } from "../../parts/layout.js";
import { liveList } from "../../parts/list.js";

/**
 * @typedef {{path: string, change: "added" | "modified" | "deleted", uncertain?: boolean}} ChangedFile
 * @typedef {{path: string, notes: string[], diff: string, lines_cut: number}} Diff
 * @typedef {{files: Diff[], not_shown: string[]}} Diffs
 * @typedef {import("./page.js").Run} Run
 */

const LISTED_AT_FIRST = 20;
/** So many files start open, if the run changed no more. */
const FEW = 3;
/** @type {Record<ChangedFile["change"], import("../../parts/layout.js").Tone>} */
const TONES = { added: "good", modified: "busy", deleted: "bad" };

/**
 * Diffs are costly, so they are read again only when the run has made or ended another call.
 * @param {Run} run
 * @param {string} [path]
 */
function readDiffs({ id, calls, unknown }, path) {
  return read(withQuery(`runs/${id}/diff`, { path, after: `${calls}-${unknown}` }), { slot: `diff ${path ?? ""}`, isLive: false, limitMs: 60_000 });
}

/** @param {string} diff */
const hunksOf = (diff) => diff.slice(diff.indexOf("\n@@") + 1);

/**
 * @param {Run} run
 * @param {Diff[]} diffs
 * @param {string[]} gaps
 */
function diffView(run, diffs, gaps) {
  if (diffs.length === 0) return notice("plain", `The server has no diff of this file${gaps.length > 0 ? `: ${gaps.join("; ")}` : ""}.`);
  return diffs.map(({ notes, diff, lines_cut }) => [
    notes.map((note) => notice("plain", `${note[0].toUpperCase()}${note.slice(1)}.`)),
    diff.includes("\n@@") && diffBlock(hunksOf(diff)),
    lines_cut > 0 && notice("held", `${count(lines_cut, "more line is", "more lines are")} not shown. `, h("code", `docket diff ${run.run}`), " has them all."),
  ]);
}

/**
 * @param {Run} run
 * @param {ChangedFile} file
 * @param {import("../../core/data.js").Reading<Diffs> | undefined} first the diffs of the first files
 */
function fileRow(run, { path, change, uncertain }, first) {
  const diffs = first?.data?.files.filter((diff) => diff.path === path) ?? [];
  const isWhole = diffs.length > 0 && diffs.every((diff) => !diff.lines_cut);
  const lines = (/** @type {RegExp} */ start) => diffs.reduce((sum, { diff }) => sum + (hunksOf(diff).match(start)?.length ?? 0), 0);
  const summary = h("div.file-line", h("code", path),
    isWhole && diffs.some(({ diff }) => diff) && h("span.small.number", h("span.good", `+${lines(/^\+/gm)}`), " ", h("span.bad", `−${lines(/^-/gm)}`)),
    uncertain && badge("uncertain", "held"), badge(change, TONES[change]));
  function body() {
    if (!first) return notice("plain", "Only an approver can see what is in a run's files.");
    const reading = isWhole || !first.data ? first : readDiffs(run, path);
    return [
      uncertain && notice("held", "Someone other than the run may have made this change."),
      loaded(reading, (/** @type {Diffs} */ { files, not_shown }) => h("div.stack", diffView(run, files.filter((diff) => diff.path === path), not_shown))),
    ];
  }
  return h("li.folding", fold({ summary, body, startsOpen: Boolean(first) && run.changed.length <= FEW }));
}

export const changedFiles = component(() => {
  let listed = LISTED_AT_FIRST;
  return (/** @type {{run: Run}} */ { run }) => {
    const { changed, unlisted_changes } = run;
    if (changed.length + unlisted_changes === 0) return h("div", { hidden: true });
    const first = session.mayAct ? readDiffs(run) : undefined;
    return section({ title: "Files changed" },
      liveList({ items: changed.slice(0, listed), keyOf: (file) => file.path, row: (file) => fileRow(run, file, first) }),
      changed.length > listed && h("button", { type: "button", onclick: () => (listed = Infinity) }, `Show all ${count(changed.length, "file")}`),
      unlisted_changes > 0 && notice("held", `${count(unlisted_changes, "more change is", "more changes are")} not listed. `, h("code", `docket diff ${run.run}`), " has them all."),
      first?.data?.not_shown.map((/** @type {string} */ gap) => h("p.faint.small", `Not shown: ${gap}.`)));
  };
});
