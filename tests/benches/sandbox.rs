//! What the sandbox adds to a command that only reads, beside `codex sandbox` and `bwrap`.

use std::path::PathBuf;
use std::process::Command;

use docket_tests::{Ran, Scratch, repository};

use crate::measure::*;
use crate::snapshots::git;

const RUN: &str = "bench";
const BASH: [&str; 4] = ["bash", "--noprofile", "--norc", "-c"];
const FIND_ME: &str = "the first file";

/// Codex's own binary. The `codex` on the path is a Node.js script, whose start would count against it.
fn native_codex() -> PathBuf {
    let processor = std::env::consts::ARCH;
    let package = if processor == "x86_64" { "x64" } else { "arm64" };
    repository().join(format!(
        "tests/hosts/node_modules/@openai/codex-linux-{package}/vendor/{processor}-unknown-linux-musl/bin/codex"
    ))
}

/// A home with the starter policies, and a repository of so many files.
pub fn repository_of(files: usize) -> Scratch {
    let scratch = Scratch::initialised();
    scratch.write("ws/first.txt", FIND_ME);
    for number in 1..files {
        let name = format!("ws/part-{}/module-{}/file-{number}.rs", number / 500, number / 10);
        scratch.write(&name, format!("// file {number}\n").repeat(20));
    }
    for arguments in ["init -q", "add .", "commit -qm all", "gc -q"] {
        git(&scratch.path("ws"), arguments);
    }
    scratch.write("user/.codex/config.toml", "sandbox_mode = \"workspace-write\"\n");
    scratch
}

pub fn beside_codex_and_bwrap() {
    for files in [10, 50_000] {
        let scratch = repository_of(files);
        let workspace = scratch.path("ws");
        let timed = |mut command: Command, line: &str| {
            command
                .arg(line)
                .current_dir(&workspace)
                .env("HOME", scratch.path("user"))
                .env_remove("CODEX_HOME");
            time(|| _ = Ran::wait(command.spawn().unwrap()).exits(0).says(FIND_ME))
        };
        let plain = || {
            let mut bash = scratch.command(BASH[0]);
            bash.args(&BASH[1..]);
            bash
        };
        let alone = || scratch.docket(&["exec", "--unattended", "-c"]);
        let in_run = || scratch.docket(&["exec", "--unattended", "--run", RUN, "-c"]);
        let codex = || {
            let mut codex = scratch.command(native_codex());
            codex.args(["sandbox", "--"]).args(BASH);
            codex
        };
        let bwrap = || {
            let mut bwrap = scratch.command("bwrap");
            bwrap.args("--unshare-all --ro-bind / / --dev /dev --proc /proc --bind".split(' '));
            bwrap.args([&workspace, &workspace]).args(BASH);
            bwrap
        };

        let read = "cat first.txt";
        let [bare, sandboxed @ ..] = alternate(
            100,
            [
                &mut || timed(plain(), read),
                &mut || timed(alone(), read),
                &mut || timed(in_run(), read),
                &mut || timed(codex(), read),
                &mut || timed(bwrap(), read),
            ],
        );
        let [added_alone, added_in_run, added_by_codex, added_by_bwrap] =
            sandboxed.map(|seconds| seconds - bare);
        duration(&format!("{files} files: `{read}` in a plain shell"), bare);
        duration("added by docket exec, which also judges and logs", added_alone);
        duration("added by docket exec --run", added_in_run);
        duration("added by codex sandbox", added_by_codex);
        duration("added by bwrap", added_by_bwrap);
        at_most("docket exec / codex sandbox", added_alone / added_by_codex, 0.5);
        at_most("docket exec --run / codex sandbox", added_in_run / added_by_codex, 0.5);

        // The supervisor judges each file that is opened, and this command does little else.
        if files > 10 {
            let search = format!("grep -r --exclude-dir=.git '{FIND_ME}' .");
            let [bare, supervised] =
                alternate(7, [&mut || timed(plain(), &search), &mut || timed(in_run(), &search)]);
            duration("grep -r over all files, in a plain shell", bare);
            duration("under docket exec --run", supervised);
            duration("added for each file", (supervised - bare).max(0.0) / files as f64);
            figure("sandboxed / plain", supervised / bare, "times");
        }
        scratch.run(&["runs", "end", RUN]).exits(0);
    }
}
