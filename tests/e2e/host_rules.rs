//! A host's own rules and modes hold behind the hook. `tests/hosts/rules.test.js` shows it with the real programs.

#![cfg(target_os = "linux")]

use std::process::Command;

use docket_tests::{Ran, Scratch, program};
use serde_json::{Value, json};

use crate::tools::with;

/// The answers that a host can get, with and without a line that is rewritten for the sandbox.
const SANDBOXED: &str = "allow, rewritten";
const ASKED: &str = "ask, rewritten";
const LEFT_TO_HOST: &str = "abstain";
const DENIED: &str = "deny";

/// A host in a scratch HOME. A Python script stands in for its process, and has its name and options.
pub struct Host {
    pub scratch: Scratch,
    name: &'static str,
    pub options: Vec<&'static str>,
}

impl Host {
    pub fn new(name: &'static str) -> Self {
        let scratch = Scratch::initialised();
        let commands = ["rm", "git commit", "git push", "curl"];
        let allowed =
            json!({"id": "test", "match": {"type": "command", "commands": commands}, "action": "allow"});
        scratch.write("home/policies/test.json", allowed.to_string());
        let stand_in = "import os, subprocess\nfor line in os.environ['HOOKS'].splitlines():\n    \
                        subprocess.run(line, shell=True, input=open(os.environ['EVENT'], 'rb').read())";
        scratch.write(&format!("bin/{name}"), stand_in);
        Self { scratch, name, options: Vec::new() }
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = self.scratch.command(program);
        command.env_clear().env("PATH", "/usr/bin:/bin").env("DOCKET_HOME", self.scratch.home.path());
        command.env("HOME", self.scratch.path("user")).current_dir(self.scratch.path("ws"));
        command
    }

    pub fn docket(&self, words: &[&str]) -> Ran {
        Ran::wait(self.command(program("docket")).args(words).spawn().unwrap())
    }

    fn event(&self, tool: &str, input: Value) -> Value {
        let cwd = self.scratch.path("ws");
        json!({"session_id": "s", "cwd": cwd, "hook_event_name": "PreToolUse", "tool_name": tool, "tool_input": input})
    }

    pub fn shell(&self, line: &str) -> Value {
        self.event(if self.name == "gemini" { "run_shell_command" } else { "Bash" }, json!({"command": line}))
    }

    /// The replies of these hooks, which one process of the host runs in turn.
    pub fn replies(&self, hooks: &[String], event: &Value, variables: &[(&str, &str)]) -> Vec<Value> {
        let mut host = self.command("python3");
        host.arg(self.scratch.path(&format!("bin/{}", self.name))).args(&self.options);
        host.env("HOOKS", hooks.join("\n")).env("EVENT", self.scratch.write("event.json", event.to_string()));
        Ran::wait(host.envs(variables.iter().copied()).spawn().unwrap()).exits(0).lines()
    }

    pub fn hook(&self, options: &str) -> [String; 1] {
        [format!("{} hook {} --sandbox on {options}", program("docket").display(), self.name)]
    }

    fn answer(&self, event: &Value) -> String {
        summary(self.replies(&self.hook("--ask nobody"), event, &[]).first())
    }

    fn assert_answers(&self, cases: &[(&str, &str)]) {
        for (line, expected) in cases {
            assert_eq!(self.answer(&self.shell(line)), *expected, "{} {:?}: {line}", self.name, self.options);
        }
    }

    /// The shell line that `docket hook install` has written.
    fn install(&self, words: &[&str]) -> String {
        let file =
            self.docket(&[&["hook", "install", "--json"], words].concat()).exits(0).json()["file"].take();
        let settings: Value =
            serde_json::from_slice(&std::fs::read(file.as_str().unwrap()).unwrap()).unwrap();
        let places = [
            "/hooks/PreToolUse/0/hooks/0/command",
            "/hooks/preToolUse/0/bash",
            "/hooks/preToolUse/0/command",
        ];
        places.iter().find_map(|place| settings.pointer(place)?.as_str()).unwrap_or_default().to_owned()
    }
}

fn summary(reply: Option<&Value>) -> String {
    let find = |places: &[&str]| places.iter().find_map(|place| reply?.pointer(place));
    let word =
        find(&["/hookSpecificOutput/permissionDecision", "/decision", "/permission", "/permissionDecision"]);
    let input = find(&[
        "/hookSpecificOutput/updatedInput",
        "/hookSpecificOutput/tool_input",
        "/updated_input",
        "/modifiedArgs",
    ]);
    word.and_then(Value::as_str).unwrap_or("abstain").to_owned() + input.map_or("", |_| ", rewritten")
}

fn denying(rules: &[&str]) -> String {
    json!({"permissions": {"deny": rules}}).to_string()
}

#[test]
fn claude_codes_rules_hold_against_the_original_call() {
    let host = Host::new("claude-code");
    host.scratch.write("ws/private/plan.txt", "");
    let rules = json!({"permissions": {
        "deny": ["Bash(rm:*)", "Read(./private/**)", "Edit(/tmp/x)", "Edit(./docs/**)", "Other(x)"],
        "ask": ["Bash(git commit:*)", "Edit(*.lock)"],
    }});
    host.scratch.write("user/.claude/settings.json", format!("\u{feff}{rules:#}").replace('\n', "\r\n"));
    host.assert_answers(&[
        ("rm a", DENIED),
        ("ls && timeout 5 rm a", DENIED),
        ("r''m a", DENIED),
        ("cat private/plan.txt", DENIED),
        ("echo a > docs/a.md", DENIED),
        ("git commit -m a", ASKED),
        ("git commit -m a; rm a", DENIED),
        ("cat > a.md <<'EOF'\nrm a\nEOF", SANDBOXED),
        ("git add . && git status && ls", SANDBOXED),
    ]);
    let answers = [("Read", "private/plan.txt"), ("Read", "a.rs"), ("Write", "Cargo.lock")]
        .map(|(tool, path)| host.answer(&host.event(tool, json!({"file_path": path}))));
    assert_eq!(answers, [LEFT_TO_HOST, "allow", "ask"]);
    let refusal = host.scratch.entries().into_iter().find(|entry| entry["action"] == "call.refused").unwrap();
    assert!(refusal.to_string().contains("Bash(rm:*) is denied by"), "{refusal}");
}

#[test]
fn claude_codes_rules_count_at_every_level_and_as_they_are_now() {
    let mut host = Host::new("claude-code");
    let files = [
        "user/.claude/settings.json",
        "user/.claude/remote-settings.json",
        "ws/.claude/settings.json",
        "ws/.claude/settings.local.json",
        ".claude/settings.local.json",
    ];
    host.scratch.write(".git/HEAD", "");
    for file in files {
        host.scratch.write(file, denying(&["Bash(rm *)"]));
        host.assert_answers(&[("rm a", DENIED)]);
        host.scratch.write(file, "{}");
        host.assert_answers(&[("rm a", SANDBOXED)]);
    }
    host.scratch.write("ws/moved/settings.json", denying(&["Bash(rm *)"]));
    let moved = host.replies(&host.hook(""), &host.shell("rm a"), &[("CLAUDE_CONFIG_DIR", "moved")]);
    assert_eq!(summary(moved.first()), DENIED);
    for options in [
        vec!["--disallowedTools", "Edit", "Bash(git push *),Bash(rm *)", "-p", "go"],
        vec!["--disallowed-tools=Bash(rm a)"],
        vec!["--settings", "moved/settings.json"],
        vec!["--settings", r#"{"permissions": {"deny": ["Bash(rm:*)"]}}"#],
    ] {
        host.options = options;
        host.assert_answers(&[("rm a", DENIED), ("ls", SANDBOXED)]);
    }
    host.scratch.write(files[0], denying(&["Bash(rm *)"]));
    host.options = vec!["--setting-sources", "project"];
    host.assert_answers(&[("rm a", SANDBOXED)]);
}

#[test]
fn a_refusal_by_the_hosts_rule_is_logged_under_a_worker() {
    let host = Host::new("claude-code");
    host.scratch.write("ws/.claude/settings.json", denying(&["Bash(rm:*)"]));
    let repository =
        "git init -q && git add . && git -c user.name=t -c user.email=t@example.com commit -qm start";
    Ran::wait(host.command("sh").args(["-c", repository]).spawn().unwrap()).exits(0);
    host.docket(&["task", "add", "Remove"]).exits(0);
    let event = with(host.shell("rm a"), json!({"cwd": "."}));
    let agent = format!("echo '{event}' | {}; echo a > notes.txt", host.hook("")[0]);
    let work = ["work", "--family", "f", "--role", "implementer", "--preset", "claude-code", "--until-empty"];
    host.docket(&[&work[..], &["--", "sh", "-c", &agent]].concat()).exits(0);
    let refusal = host.scratch.entries().into_iter().find(|entry| entry["action"] == "call.refused").unwrap();
    assert!(refusal.to_string().contains("Bash(rm:*) is denied by"), "{refusal}");
    assert_eq!(refusal["detail"]["task"], "task-1");
}

#[test]
fn a_skills_denials_hold_while_it_is_in_use() {
    let host = Host::new("claude-code");
    let in_use =
        json!({"type": "user", "message": "a".repeat(2 << 20), "skillDenies": ["Bash(rm:*)"], "cwd": "/"});
    let over = json!({"type": "user", "message": r#"Why "skillDenies":["Bash(rm:*)"]?"#});
    let answers = [json!({"type": "assistant"}), over].map(|last| {
        let transcript = host.scratch.write("transcript.jsonl", format!("{in_use}\n{last}\n"));
        host.answer(&with(host.shell("rm a"), json!({"transcript_path": transcript})))
    });
    assert_eq!(answers, [DENIED, SANDBOXED]);
}

#[test]
fn rules_that_cannot_be_known_are_left_to_the_host_and_code_then_needs_a_person() {
    let cases = [
        ("claude-code", "ws/.claude/settings.json", r#"{"permissions": {"deny": ["#),
        ("claude-code", "ws/.claude/settings.json", r#"{"permissions": {"deny": "Bash(rm:*)"}}"#),
        ("claude-code", "ws/.claude/settings.json", r#"{"permissions": {"ask": ["Bash(rm"]}}"#),
        ("gemini", "user/.gemini/policies/a.toml", "[[rule]"),
        (
            "codex",
            "user/.codex/rules/a.rules",
            "for name in ['rm']:\n  prefix_rule(pattern=[name], decision='forbidden')",
        ),
        (
            "copilot",
            "user/.cache/copilot/managed-settings/a.json",
            r#"{"permissions": {"deny": ["Shell(rm)"]}}"#,
        ),
        ("cursor", "user/.cursor/cli-config.json", "{}"),
    ];
    for (name, file, text) in cases {
        let host = Host::new(name);
        host.scratch.write(file, text);
        host.assert_answers(&[("rm a", LEFT_TO_HOST), ("grep -r key .", DENIED)]);
        let held = host.replies(&host.hook("--ask nobody"), &host.shell("cargo test"), &[]);
        assert!(held[0].to_string().contains("outside docket's sandbox"), "{held:?}");
    }
}

#[test]
fn no_mode_is_lifted() {
    let mut host = Host::new("claude-code");
    let in_mode =
        |host: &Host, mode: &str, event| host.answer(&with(event, json!({"permission_mode": mode})));
    for mode in ["plan", "dontAsk", "aModeOfTomorrow"] {
        let events =
            [host.event("Edit", json!({"file_path": "a.rs"})), host.shell("rm a"), host.shell("cargo test")];
        let answers = events.map(|event| in_mode(&host, mode, event));
        assert_eq!(answers, [LEFT_TO_HOST, LEFT_TO_HOST, "abstain, rewritten"], "{mode}");
    }
    host.options = vec!["--allowedTools", "Bash(cargo test:*)"];
    let answers = [("dontAsk", "cargo test"), ("dontAsk", "cargo test; rm a"), ("plan", "cargo test")]
        .map(|(mode, line)| in_mode(&host, mode, host.shell(line)));
    assert_eq!(answers, [SANDBOXED, "abstain, rewritten", "abstain, rewritten"]);

    let copilot = Host::new("copilot");
    let change = |mode| format!("{}\n", json!({"type": "session.mode_changed", "data": {"newMode": mode}}));
    let record = "user/.copilot/session-state/s/events.jsonl";
    copilot.scratch.write(record, change("plan"));
    copilot.assert_answers(&[("rm a", LEFT_TO_HOST)]);
    copilot.scratch.write(record, change("plan") + &change("interactive"));
    copilot.assert_answers(&[("rm a", SANDBOXED)]);
}

#[test]
fn geminis_policies_hold() {
    let mut host = Host::new("gemini");
    let policy = r#"rule = [
        {toolName = "run_shell_command", commandPrefix = ["rm", "git push"], decision = "deny", priority = 100},
        {toolName = "run_shell_command", commandPrefix = "rm scratch", decision = "allow", priority = 200},
        {toolName = "run_shell_command", commandRegex = "git (commit|tag)", decision = "ask_user", priority = 1},
        {toolName = "*", argsPattern = '"command":"[^"]*secret', decision = "deny", priority = 1},
        {toolName = "run_shell_command", commandPrefix = "pwd", decision = "deny", priority = 1, modes = ["yolo"]},
        {toolName = "deploy", decision = "deny", priority = 1},
    ]"#;
    host.scratch.write("ws/mine.toml", policy);
    host.options = vec!["--policy", "mine.toml"];
    host.assert_answers(&[("rm a", DENIED)]);
    host.options.clear();
    host.scratch.write("user/.gemini/policies/mine.toml", policy);
    host.scratch
        .write("ws/.gemini/settings.json", "// Mine\n{\"tools\": {\"exclude\": [\"ShellTool(date)\"]}}");
    host.assert_answers(&[
        ("ls && rm a", DENIED),
        ("cat secret.txt", DENIED),
        ("rm scratch", LEFT_TO_HOST),
        ("ls; git commit -m a", LEFT_TO_HOST),
        ("pwd", LEFT_TO_HOST),
        ("date", LEFT_TO_HOST),
        ("echo rm a", SANDBOXED),
    ]);
    // Gemini would put a hook's "ask" to the user even where it denies.
    let ask = |tool| {
        summary(
            host.replies(&host.hook("--ask host --timeout 1ms"), &host.event(tool, json!({})), &[]).first(),
        )
    };
    assert_eq!(["deploy", "release"].map(ask), [DENIED, "ask"]);
}

#[test]
fn codexs_rules_hold() {
    let host = Host::new("codex");
    let rules = "# Mine (all)\r\nprefix_rule(\r\n  pattern = ['git', ['push', 'tag']],\r\n  decision = \"forbidden\",\r\n  \
                 justification = \"Not here (ever)\",\r\n)\r\nprefix_rule(pattern=[\"ls\"], decision=\"allow\")";
    host.scratch.write("user/.codex/rules/default.rules", rules);
    host.scratch.write("ws/.codex/rules/a.rules", r#"prefix_rule(pattern=["rm"], decision="prompt")"#);
    host.assert_answers(&[("ls && git push", DENIED), ("rm a", LEFT_TO_HOST), ("ls; git status", SANDBOXED)]);
}

#[test]
fn copilots_denials_hold_also_behind_claude_codes_hook() {
    let mut host = Host::new("copilot");
    host.options = vec![
        "--deny-tool",
        "shell(rm)",
        "shell(git push)",
        "--deny-tool=write",
        "--deny-url",
        "*.example.org",
    ];
    host.assert_answers(&[
        ("rm a", DENIED),
        ("ls; git push origin", DENIED),
        ("echo https://a.example.org", LEFT_TO_HOST),
        ("git status", SANDBOXED),
    ]);
    assert_eq!(host.answer(&host.event("create", json!({"path": "a.rs"}))), LEFT_TO_HOST);
    let claudes = [host.install(&["claude-code", "--project"])];
    let event = with(host.shell("rm a"), json!({"timestamp": "2026-01-05T10:00:00Z"}));
    assert_eq!(summary(host.replies(&claudes, &event, &[]).first()), DENIED);
}

#[test]
fn a_call_is_judged_once_by_whichever_hook_the_host_really_runs() {
    let claudes = ["claude-code", "--project"];
    let cases = [
        ("claude-code", &claudes, json!({})),
        ("codex", &["codex", "--project"], json!({})),
        ("copilot", &["copilot", "--project"], json!({})),
        ("copilot", &claudes, json!({"timestamp": 1})),
        ("cursor", &claudes, json!({"cursor_version": "2"})),
    ];
    for (name, second, fields) in cases {
        let host = Host::new(name);
        let (users, projects) = (host.install(&[name]), host.install(second));
        host.scratch.write("ws/.git/HEAD", "");
        host.scratch.write("ws/src/a.rs", "");
        let fields = with(fields, json!({"cwd": host.scratch.path("ws/src")}));
        let judged = |hooks: &[&String]| {
            let count = || host.scratch.actions().iter().filter(|action| *action == "call.allowed").count();
            let (before, hooks) = (count(), hooks.iter().copied().cloned().collect::<Vec<_>>());
            host.replies(&hooks, &with(host.shell("ls"), fields.clone()), &[]);
            count() - before
        };
        let counts = [
            judged(&[&users, &projects, &users, &projects]),
            judged(&[&projects, &users]),
            judged(&[&projects]),
        ];
        assert_eq!(counts, [2, 1, 1], "{name} {second:?}");
    }
}

#[test]
fn a_line_runs_up_to_the_stated_limit() {
    let host = Host::new("claude-code");
    let writing = |text: &str| host.shell(&format!("cat > long.txt <<'EOF'\n{text}EOF"));
    for text in ["plain text\n".repeat(13_000), "'é' 'b'\n".repeat(8_000), "it's long\n".repeat(26_200)] {
        let reply = host.replies(&host.hook(""), &writing(&text), &[]).remove(0);
        let line = reply["hookSpecificOutput"]["updatedInput"]["command"].as_str().unwrap();
        let run = || Ran::wait(host.command("bash").args(["-c", line]).spawn().unwrap());
        run().exits(0);
        assert!(host.scratch.read("ws/long.txt") == text);
        run().exits(126);
    }
    assert_eq!(std::fs::read_dir(host.scratch.path("home/lines")).unwrap().count(), 0);
    assert_eq!(host.answer(&writing(&"a\n".repeat(140_000))), DENIED);
}

#[test]
fn doctor_tells_what_is_wrong_with_each_hook_and_the_fix() {
    let host = Host::new("claude-code");
    let assert_finds = |status: &str, words: &str| {
        let findings = host.docket(&["doctor", "--json"]).lines();
        let is_it =
            |found: &Value| found["status"] == status && found["detail"].as_str().unwrap().contains(words);
        assert!(findings.iter().any(is_it), "{status} {words}: {findings:#?}");
    };
    let file = "user/.claude/settings.json";
    host.scratch.write(file, "{}");
    assert_finds("warning", "run `docket hook install claude-code`");
    host.install(&["claude-code"]);
    assert_finds("ok", "claude-code: installed");
    let installed = host.scratch.read(file);
    for (text, status, words) in [
        (installed.replace("docket hook claude", "moved hook claude"), "broken", "moved, which is gone"),
        (installed.replace("/home ", "/lost "), "broken", "lost, which is gone"),
        (installed.replace("/home ", "/ws "), "warning", "another home"),
        (installed.replace("\"PostToolUse\"", "\"Stop\""), "warning", "PostToolUse"),
        (installed.replace('}', ""), "broken", "is not JSON"),
    ] {
        host.scratch.write(file, text);
        assert_finds(status, words);
    }
    host.scratch.write(file, installed);
    for (name, file, text, words) in [
        (
            "claude-code",
            "ws/.claude/settings.local.json",
            r#"{"disableAllHooks": true}"#,
            "disableAllHooks is true",
        ),
        (
            "gemini",
            "ws/.gemini/settings.json",
            r#"{"hooksConfig": {"disabled": ["docket"]}}"#,
            "hooksConfig.disabled",
        ),
        (
            "copilot",
            "user/.copilot/settings.json",
            r#"{"disableAllHooks": true}"#,
            ".copilot/settings.json; take",
        ),
        ("codex", "user/.codex/config.toml", "[features]\nhooks = false", "features.hooks is false"),
    ] {
        host.install(&[name]);
        host.scratch.write(file, text);
        assert_finds("broken", words);
    }
    host.scratch.write("user/.codex/config.toml", "");
    assert_finds("warning", "use /hooks");
}
