//! The `contained` match, in a home from plain `docket init`. No rule names any of the code that runs here, and
//! every target is a file or a server that the test has made.

mod hosts;
mod risks;
mod verdicts;

use docket_runtime::sandbox::Support;
use docket_tests::{Ran, Scratch};
use serde_json::{Value, json};

/// A git repository with `src/main.txt` committed, and a scratch user home.
struct Project(Scratch);

fn has_full_sandbox() -> bool {
    let is_full = Support::probe(&Default::default()).namespaces;
    assert!(is_full || std::env::var_os("DOCKET_TEST_ALL").is_none());
    is_full
}

impl Project {
    /// `None` on a system without the full sandbox.
    fn new() -> Option<Self> {
        let project = Self(Scratch::default());
        project.0.run(&["init"]).exits(0);
        project.0.write("user/.gitconfig", "[user]\nname = t\nemail = t@example.com\n");
        project.0.write("ws/src/main.txt", "source\n");
        project.0.write("ws/.gitignore", "target\nbuild\n.env\n");
        project.outside("git init -q -b main && git add . && git commit -qm start");
        has_full_sandbox().then_some(project)
    }

    fn command(&self, program: impl AsRef<std::ffi::OsStr>, arguments: &[&str]) -> std::process::Command {
        let mut command = self.0.command(program);
        command.args(arguments).current_dir(self.0.path("ws"));
        command.env("HOME", self.0.path("user")).env("PATH", "/usr/bin:/bin").env_remove("TMPDIR");
        command
    }

    fn outside(&self, line: &str) -> Ran {
        Ran::wait(self.command("bash", &["-c", line]).spawn().unwrap()).exits(0)
    }

    fn docket(&self, arguments: &[&str]) -> Ran {
        Ran::wait(self.command(docket_tests::program("docket"), arguments).spawn().unwrap())
    }

    /// Runs a line in the run `r`, with nobody to ask.
    fn exec(&self, line: &str) -> Ran {
        self.docket(&["exec", "--unattended", "--run", "r", "-c", line])
    }

    /// Asks about a line that the caller would run itself.
    fn gate(&self, line: &str) -> Ran {
        self.docket(&[
            "gate",
            "--unattended",
            "--tool",
            "bash",
            "--args",
            &json!({"command": line}).to_string(),
        ])
    }

    /// Runs `body` as a script that the run itself has written.
    fn script(&self, body: &str) -> Ran {
        self.exec(&format!("rm -f own.sh; cat > own.sh <<'END'\n{body}\nEND")).exits(0);
        self.exec("bash own.sh")
    }

    fn add_rule(&self, id: &str, action: &str, matcher: Value) {
        let rule = json!({"id": id, "match": matcher, "action": action});
        self.0.write(&format!("home/policies/{id}.json"), rule.to_string());
    }

    fn restrict(&self, action: &str, command: &str) {
        let id = command.replace(' ', "-");
        self.add_rule(&id, action, json!({"type": "command", "commands": [command]}));
    }

    /// Each line's verdict must start with its action, and hold the rest of the expected text.
    #[track_caller]
    fn assert_verdicts(&self, cases: &[(&str, &str)]) {
        let calls: Vec<_> = cases.iter().map(|(line, _)| json!({"command": line}).to_string()).collect();
        let file = self.0.write("calls.jsonl", calls.join("\n"));
        let words = ["policies", "test", "--json", "--run", "r", "--calls", file.to_str().unwrap()];
        let verdicts = self.docket(&words).exits(0).lines();
        assert_eq!(verdicts.len(), cases.len());
        let wrong = cases.iter().zip(&verdicts).filter_map(|((line, expected), verdict)| {
            let (action, why) = expected.split_once(": ").unwrap_or((expected, ""));
            let action = action.replace("hold", "require_approval");
            let is_right = verdict["action"] == action && verdict["reason"].as_str().unwrap().contains(why);
            (!is_right)
                .then(|| format!("{line}: not {expected}, but {} {}", verdict["action"], verdict["reason"]))
        });
        let wrong: Vec<_> = wrong.collect();
        assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        self.docket(&["runs", "end", "r"]);
    }
}

#[test]
fn unlisted_code_runs_unasked_and_can_be_undone() {
    let Some(project) = Project::new() else { return };
    project.script("echo changed > src/main.txt; echo ran").exits(0).says("ran");
    project.exec(r#"perl -e 'unlink "src/main.txt"'"#).exits(0);
    assert!(!project.0.path("ws/src/main.txt").exists());
    project
        .exec(r#"echo scratch > "$TMPDIR/note" && cat "$TMPDIR/note" && rm "$TMPDIR/note""#)
        .exits(0)
        .says("scratch");
    project.docket(&["undo", "r", "--yes"]).exits(0);
    assert_eq!(project.0.read("ws/src/main.txt"), "source\n");
}

#[test]
fn nothing_is_contained_without_the_full_sandbox_and_a_snapshot() {
    let Some(project) = Project::new() else { return };
    let line = "perl -e 1";
    project.exec(line).exits(0);
    project.gate(line).says("does not run in docket's sandbox");
    let asks = project.docket(&["exec", "--unattended", "--network", "-c", line]);
    asks.exits(126).says("asks for access");
    let in_home = ["exec", "--unattended", "--workspace", "../user", "-c", line];
    project.docket(&in_home).exits(126).says("holds all of your files");
    for (settings, why) in [
        ("[sandbox]\nnamespaces = false", "does not get the full sandbox"),
        ("[sandbox]\nenabled = false", "does not run in docket's sandbox"),
        ("[snapshots]\nenabled = false", "snapshots are off"),
    ] {
        project.0.write("home/config.toml", settings);
        project.exec(line).exits(126).says(why).says("`contained` does not match");
        project.assert_verdicts(&[(line, &format!("hold: {why}")), ("cat src/main.txt", "allow")]);
    }
}

#[test]
fn a_contained_line_gets_no_rules_access() {
    let Some(project) = Project::new() else { return };
    let notes = project.0.write("user/notes.txt", "private words");
    let matcher = json!({"type": "command", "commands": ["wc", "./listed.sh"]});
    let rule = json!({"id": "wc", "match": matcher, "action": "allow", "sandbox": {"read": [notes]}});
    project.0.write("home/policies/wc.json", rule.to_string());
    project.0.write("ws/listed.sh", "cat ~/notes.txt");
    project.exec("bash listed.sh").exits(0).says("private words");
    // The name comes from a file, so only the sandbox can decide on it.
    project.0.write("ws/list", format!("{}\0", notes.display()));
    project.exec("wc --files0-from=list").exits(1);
    let beside = project.exec(r#"wc list; perl -e 'open F, "$ENV{HOME}/notes.txt"; print <F>'"#).exits(0);
    assert!(!beside.stdout.contains("private"), "{beside:?}");

    let giving =
        json!({"id": "c", "match": {"type": "contained"}, "action": "allow", "sandbox": {"network": true}});
    project.0.write("home/policies/c.json", giving.to_string());
    project.docket(&["policies", "validate"]).exits(1).says("is not contained");
}

#[test]
fn only_a_new_home_gets_more_than_the_allowlist_unasked() {
    let has_more = |scratch: &Scratch| {
        ["contained", "packages"]
            .map(|name| scratch.path(&format!("home/policies/coding-{name}.json")).exists())
    };
    let new = Scratch::default();
    new.run(&["init"]).exits(0);
    assert_eq!(has_more(&new), [true; 2]);
    new.run(&["init", "--strict"]).exits(0).says("already has coding-contained");

    let strict = Scratch::default();
    strict.run(&["init", "--strict"]).exits(0);
    assert!(!strict.run(&["doctor"]).stdout.contains("policies upgrade"));
    // An earlier version's home has no record of them.
    let earlier = Scratch::initialised();
    std::fs::remove_file(earlier.path("home/policies.shipped")).unwrap();
    let found = earlier.run(&["policies", "upgrade", "--json"]).exits(0).lines();
    assert_eq!(found.iter().filter(|file| file["standing"] == "offered").count(), 2);
    let own = Scratch::with_policies(
        &json!({"id": "a", "match": {"type": "tool", "names": ["a"]}, "action": "block"}),
    );
    for home in [strict, earlier, own] {
        home.run(&["init"]).exits(0).says("policies add coding-contained coding-packages");
        home.run(&["policies", "upgrade"]).exits(0);
        assert_eq!(has_more(&home), [false; 2]);
        home.run(&["doctor"]).says("policies add coding-contained coding-packages");
        home.run(&["policies", "add", "coding-contained", "coding-packages"]).exits(0);
        assert_eq!(has_more(&home), [true; 2]);
        assert!(!home.run(&["doctor"]).stdout.contains("coding-contained"));
    }
}
