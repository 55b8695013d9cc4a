// One `docket undo` takes back a whole conversation of the real Claude Code. Start this with ./run.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { scratch } from "../node/docket.js";
import { hosts, startHost } from "./hosts.js";

for (const sandbox of ["on", "off"]) {
  test(`claude-code, sandbox ${sandbox}: a deleted file, an overwritten one and a bad commit all come back`, async (t) => {
    const place = await scratch(t);
    const path = (/** @type {string} */ name) => join(place.cwd, name);
    const git = (/** @type {string[]} */ ...words) => execFileSync("git", words, { cwd: place.cwd, encoding: "utf8" });
    const files = { "app.js": "works\n", "draft.md": "an untracked draft\n", "notes.txt": "untracked notes\n" };
    for (const [name, text] of Object.entries(files)) writeFileSync(path(name), text);
    git("init", "-q");
    git("config", "user.name", "Test");
    git("config", "user.email", "test@example.com");
    git("add", "app.js");
    git("commit", "-qm", "First");
    const state = () => git("log", "--format=%H %s") + git("status", "--short");
    const before = state();

    const { shell, program } = hosts["claude-code"];
    /** @type {import("./model.js").Step[]} */
    const calls = [
      shell("rm draft.md"),
      ["Read", { file_path: path("notes.txt") }],
      ["Write", { file_path: path("notes.txt"), content: "overwritten\n" }],
      shell("echo broken > app.js && git commit -am 'Bad commit'"),
    ];
    const { exited } = await startHost(t, place, "claude-code", calls, { program: [...program, "Read", "Write"], install: ["--sandbox", sandbox] });
    await exited;
    assert.deepEqual([existsSync(path("draft.md")), readFileSync(path("notes.txt"), "utf8")], [false, "overwritten\n"]);
    assert.match(state(), /Bad commit/);

    const [undone] = await place.run("undo", "--yes");
    assert.match(JSON.stringify(undone.items), /dropping 1 commit/, JSON.stringify(undone));
    assert.deepEqual(undone.cannot_undo, []);
    for (const [name, text] of Object.entries(files)) assert.equal(readFileSync(path(name), "utf8"), text);
    assert.equal(state(), before);
    git("fsck", "--full");
  });
}
