//! Real git in the real sandbox. `verdicts` has what is decided before git starts, and `work` what git then does.

mod verdicts;
mod work;

use std::process::Command;

use docket_runtime::sandbox::Support;
use docket_tests::{Ran, Scratch};
use serde_json::json;

const SETTINGS: &str = ".vscode/settings.json";
/// Makes the branch `own`, whose settings were never on the disk.
const FORGE: &str = r#"export GIT_INDEX_FILE=$PWD/.git/forged; git read-tree HEAD
    git update-index --add --cacheinfo "100644,$(echo forged | git hash-object -w --stdin),.vscode/settings.json"
    git update-ref refs/heads/own "$(git commit-tree -p HEAD -m own "$(git write-tree)")""#;

/// A repository whose branches `main` and `other` differ in protected and secret-looking files.
struct Project {
    scratch: Scratch,
}

impl Project {
    /// `None` where commands cannot have namespaces.
    fn new() -> Option<Self> {
        let works = Support::probe(&Default::default()).namespaces;
        assert!(works || std::env::var_os("DOCKET_TEST_ALL").is_none());
        let project = works.then(|| Self { scratch: Scratch::initialised() })?;
        let commands = ["bash", "git {merge,rebase,cherry-pick,revert,restore,apply,checkout,reset}"];
        let rule =
            json!({"id": "more", "match": {"type": "command", "commands": commands}, "action": "allow"});
        let script = json!({"id": "script", "match": {"type": "command", "commands": ["./script"]}, "action": "allow"});
        project.scratch.write("home/policies/more.json", json!([rule, script]).to_string());
        project.scratch.write("user/.gitconfig", "[user]\nname = t\nemail = t@example.com\n");
        // Otherwise a commit may leave a process behind, which docket remarks on.
        project.outside("git config --global maintenance.autoDetach false");
        project.outside(
            "git init -qb main; mkdir .vscode .claude .husky src; printf '.env\nscript\n' > .gitignore
            fill() { for name in .vscode/settings.json .claude/settings.json .npmrc .husky/pre-commit .env.test; do
                printf '%s\nb\nc\nd\ne\n' $1 > $name; done; }
            echo a > src/a; fill main; git add -A; git commit -qm main
            git switch -qc other; fill other; echo a > .mcp.json; git add -A; git commit -qm other; git switch -q main
            echo PASSWORD=made-up-word > .env",
        );
        Some(project)
    }

    fn prepare(&self, mut command: Command) -> Command {
        command.current_dir(self.scratch.path("ws")).env("HOME", self.scratch.path("user"));
        command
    }

    #[track_caller]
    fn outside(&self, line: &str) -> String {
        Ran::wait(self.prepare(self.scratch.command("bash")).args(["-ec", line]).spawn().unwrap())
            .exits(0)
            .stdout
    }

    fn docket(&self, arguments: &[&str]) -> Command {
        self.prepare(self.scratch.docket(arguments))
    }

    /// In a run of its own.
    fn exec(&self, line: &str) -> Ran {
        Ran::wait(self.docket(&["exec", "--unattended", "-c", line]).spawn().unwrap())
    }

    fn in_run(&self, line: &str) -> Ran {
        Ran::wait(self.docket(&["exec", "--unattended", "--run", "r", "-c", line]).spawn().unwrap())
    }

    /// Runs `body` in the run, as code that the analyser does not read.
    fn script(&self, body: &str) -> Ran {
        self.scratch.write("ws/script", format!("#!/bin/bash -e\n{body}\n"));
        self.outside("chmod +x script");
        self.in_run("./script")
    }

    /// What the approver sees, and how the line ends once it is approved.
    fn approved(&self, line: &str) -> (String, Ran) {
        let waiting = self.docket(&["exec", "--run", "r", "-c", line]).spawn().unwrap();
        let token = self.scratch.pending(1).remove(0);
        let shown = self.scratch.run(&["approvals"]).stdout;
        self.scratch.run(&["approve", &token]).exits(0);
        (shown, Ran::wait(waiting))
    }

    fn settings(&self) -> String {
        self.scratch.read(&format!("ws/{SETTINGS}"))
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        let _ = self.docket(&["runs", "end", "r"]).output();
    }
}
