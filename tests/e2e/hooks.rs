//! `docket hook`, with events as each host documents them. `tests/hosts` runs the real programs.

use docket_runtime::hosts::{HookOptions, Host, HostHook};
use docket_tests::{Ran, Scratch};
use serde_json::{Value, json};

use crate::tools::*;

const HOSTS: [(&str, &str); 5] = [
    ("claude-code", "Bash"),
    ("codex", "Bash"),
    ("gemini", "run_shell_command"),
    ("cursor", "Shell"),
    ("copilot", "bash"),
];

pub fn event(scratch: &Scratch, host: &str, tool: &str, input: Value) -> Value {
    let cwd = scratch.path("ws");
    let name = if host == "gemini" { "BeforeTool" } else { "PreToolUse" };
    match host {
        "copilot" => json!({"sessionId": "s", "cwd": cwd, "toolName": tool, "toolArgs": input.to_string()}),
        _ => {
            json!({"session_id": "s", "cwd": cwd, "hook_event_name": name, "permission_mode": "default", "tool_name": tool, "tool_input": input})
        }
    }
}

fn hook(scratch: &Scratch, arguments: &[&str], event: impl ToString) -> Value {
    scratch
        .run_with_input(&[&["hook"], arguments].concat(), event.to_string())
        .exits(0)
        .lines()
        .pop()
        .unwrap_or_default()
}

pub fn decision(reply: &Value) -> &str {
    let places =
        ["/hookSpecificOutput/permissionDecision", "/decision", "/permission", "/permissionDecision"];
    places.iter().find_map(|place| reply.pointer(place)?.as_str()).unwrap_or("abstain")
}

#[test]
fn one_policy_set_governs_every_host() {
    let scratch = Scratch::initialised();
    let judge = |host, tool, input| {
        decision(&hook(
            &scratch,
            &[host, "--ask", "nobody", "--sandbox", "off"],
            event(&scratch, host, tool, input),
        ))
        .to_owned()
    };
    for (host, shell) in HOSTS {
        let lines = ["git status", "cargo test", "git push", "docket approve apr-1"];
        let allow = if matches!(host, "codex" | "cursor" | "copilot") { "abstain" } else { "allow" };
        assert_eq!(
            lines.map(|line| judge(host, shell, json!({"command": line}))),
            [allow, "abstain", "deny", "deny"],
            "{host}"
        );
    }
    scratch.write("ws/sub/.env", "KEY=1");
    let patch = |header: &str| json!({"command": format!("*** Begin Patch\n*** Update File: a.rs\n{header}\n*** End Patch")});
    let claude = std::env::var_os("CLAUDE_CONFIG_DIR")
        .map_or(std::env::home_dir().unwrap().join(".claude"), Into::into);
    let cases = [
        ("claude-code", "Read", json!({"file_path": "a.rs"}), "allow"),
        ("claude-code", "Read", json!({"file_path": "/etc/passwd"}), "deny"),
        ("claude-code", "Read", json!({"file_path": ".env", "path": "a.rs"}), "deny"),
        ("claude-code", "Grep", json!({"pattern": "x", "glob": "*.rs"}), "allow"),
        ("claude-code", "Grep", json!({"pattern": "x", "glob": ".env"}), "deny"),
        ("claude-code", "Grep", json!({"pattern": "x", "glob": "*.rs,.e*"}), "deny"),
        ("claude-code", "Write", json!({"file_path": claude.join("plans/a.md"), "content": ""}), "abstain"),
        (
            "claude-code",
            "Write",
            json!({"file_path": claude.join("plans/../CLAUDE.md"), "content": ""}),
            "deny",
        ),
        ("claude-code", "Glob", json!({"pattern": "/etc/*"}), "deny"),
        ("claude-code", "Write", json!({"file_path": ".claude/settings.json", "content": ""}), "deny"),
        ("claude-code", "TodoWrite", json!({"todos": ["DROP TABLE users"]}), "abstain"),
        ("claude-code", "Task", json!({"prompt": "look around"}), "abstain"),
        ("claude-code", "mcp__db__query", json!({}), "deny"),
        ("codex", "apply_patch", patch("*** Add File: b.rs"), "abstain"),
        ("codex", "apply_patch", patch("  *** Move to: .git/hooks/pre-commit"), "deny"),
        ("gemini", "replace", json!({"file_path": "a.rs", "old_string": "a", "new_string": "b"}), "allow"),
        ("gemini", "run_shell_command", json!({"command": "cat passwd", "dir_path": "/etc"}), "deny"),
        ("gemini", "web_fetch", json!({"prompt": "read https://example.com"}), "deny"),
        ("copilot", "create", json!({"path": "a.rs", "file_text": ""}), "abstain"),
        ("cursor", "Delete", json!({"file_path": ".git/config"}), "deny"),
    ];
    for (host, tool, input, expected) in cases {
        assert_eq!(judge(host, tool, input.clone()), expected, "{host} {tool} {input}");
    }
    scratch.write("home/config.toml", "[defaults]\nwrite = \"allow\"");
    assert_eq!(
        ["git push", "ls"].map(|line| judge("claude-code", "Bash", json!({"command": line}))),
        ["abstain", "allow"]
    );
}

#[test]
fn whatever_goes_wrong_the_answer_is_deny() {
    let scratch = Scratch::initialised();
    for (host, shell) in HOSTS {
        for broken in ["", "{", "[]", r#"{"hook_event_name": "PreToolUse"}"#] {
            assert_eq!(decision(&hook(&scratch, &[host], broken)), "deny", "{host} {broken}");
        }
        assert_eq!(decision(&hook(&scratch, &[host], event(&scratch, host, shell, json!({})))), "deny");
    }
    let push = event(&scratch, "codex", "Bash", json!({"command": "git push"}));
    assert_eq!(
        decision(&hook(&scratch, &["codex", "--host-timeout", "1s", "--timeout", "1h"], &push)),
        "deny"
    );
    scratch.pending(0);

    let mut silent = scratch
        .docket(&["hook", "codex", "--host-timeout", "1s"])
        .stdin(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let _open = silent.stdin.take();
    Ran::wait(silent).says("deny").says("time limit");
    scratch.write("home/policies/broken.json", "{");
    assert!(hook(&scratch, &["codex"], &push).to_string().contains("broken.json"));
}

#[test]
fn the_hosts_prompt_is_used_only_where_it_holds_and_anyone_may_answer() {
    let scratch = Scratch::with_policies(&with(
        rule("require_approval", "pay"),
        json!({"approval": {"approvers": ["ana"]}}),
    ));
    let ask = |host, event: Value| {
        decision(&hook(&scratch, &[host, "--ask", "host", "--timeout", "1ms"], event)).to_owned()
    };
    let of = |host, tool| event(&scratch, host, tool, json!({}));
    assert_eq!(HOSTS.map(|(host, _)| ask(host, of(host, "deploy"))), ["ask", "deny", "ask", "deny", "deny"]);
    assert_eq!(
        ["pay", "mcp__bank__pay"].map(|tool| ask("claude-code", of("claude-code", tool))),
        ["deny", "deny"]
    );
    assert_eq!(
        ask(
            "claude-code",
            with(of("claude-code", "deploy"), json!({"permission_mode": "bypassPermissions"}))
        ),
        "deny"
    );
    assert_eq!(scratch.actions().iter().filter(|action| *action == "call.delegated").count(), 2);
}

#[cfg(target_os = "linux")]
#[test]
fn a_rewritten_command_runs_in_the_sandbox_once_without_a_second_request() {
    let scratch = Scratch::initialised();
    scratch.write("home/config.toml", "[approval]\ntimeout = \"1s\"");
    let line = r#"python3 -c "import os; print('it''s', os.environ.get('MY_API_KEY'))""#;
    let rewrite = || {
        let reply = hook(
            &scratch,
            &["claude-code", "--ask", "host"],
            event(&scratch, "claude-code", "Bash", json!({"command": line})),
        );
        reply["hookSpecificOutput"]["updatedInput"]["command"].as_str().unwrap().to_owned()
    };
    let run = |line: &str| {
        let mut bash = scratch.command("bash");
        Ran::wait(
            bash.args(["-c", line]).current_dir(scratch.path("ws")).env("MY_API_KEY", "k").spawn().unwrap(),
        )
    };
    let rewritten = rewrite();
    let smuggled = event(&scratch, "codex", "Bash", json!({"command": rewritten}));
    assert!(hook(&scratch, &["codex"], smuggled).to_string().contains("gate_denied"));
    run(&rewritten).exits(0).says("its None");
    assert!(
        scratch.actions().ends_with(&["call.delegated", "call.refused", "call.finished"].map(String::from))
    );
    run(&rewritten).exits(126);
    run(&rewrite().replace("print", "repr")).exits(126);
}

#[test]
fn outcomes_are_recorded_and_screened_here_and_through_a_server() {
    let masking = json!({"id": "mask", "hook": "post_tool_call", "match": {"type": "regex", "pattern": "ACC-\\d+"}, "action": "redact"});
    let scratch = Scratch::with_policies(&masking);
    let (service, token) = (scratch.serve(&[]), scratch.token("claude-code", "agent"));
    for (session, server) in [("here", ""), ("there", &service.url)] {
        let send = |event: &Value| {
            let input = std::fs::File::open(scratch.write("event.json", event.to_string())).unwrap();
            let mut hook = scratch.docket(&["hook", "claude-code", "--server", server]);
            Ran::wait(hook.env("DOCKET_TOKEN", &token).stdin(input).spawn().unwrap()).exits(0).json()
        };
        let before = with(
            event(&scratch, "claude-code", "Read", json!({"file_path": "a"})),
            json!({"session_id": session}),
        );
        assert_eq!(decision(&send(&before)), "allow");
        let result = json!({"hook_event_name": "PostToolUse", "tool_response": {"type": "text", "file": {"content": "to ACC-123"}}});
        let output = send(&with(before, result))["hookSpecificOutput"]["updatedToolOutput"].take();
        assert!(
            output["type"] == "text"
                && output["file"]["content"].as_str().unwrap().starts_with("to [REDACTED"),
            "{output}"
        );
        assert_eq!(
            scratch.actions().iter().filter(|action| *action == "call.finished").count(),
            1 + usize::from(session == "there")
        );
    }
}

#[tokio::test]
async fn an_app_gets_the_reply_to_an_events_text() {
    let scratch = Scratch::initialised();
    scratch.write("home/policies/db.json", rule("block", "mcp__my-db__drop").to_string());
    let runtime = scratch.runtime().build().unwrap();
    let reply = async |text: String| {
        let checkpoint = (*runtime).clone();
        let mut options = HookOptions::default();
        options.ask = docket_runtime::hosts::AskWhere::Nobody;
        let hook = HostHook::new(Host::Codex, scratch.home.clone(), options, move |_| Ok(checkpoint.clone()));
        tokio::spawn(async move { hook.reply(&text).await }).await.unwrap()
    };
    let of = |tool, input| event(&scratch, "codex", tool, input).to_string();
    assert_eq!(reply(of("Read", json!({"file_path": "a"}))).await, None);
    let blocked = reply(of("mcp__my_db__drop", json!({}))).await.unwrap();
    assert!(blocked.to_string().contains("gate_denied"), "{blocked}");
    assert_eq!(decision(&reply("{".into()).await.unwrap()), "deny");
}

#[test]
fn the_log_shows_that_a_hosts_own_command_failed() {
    let scratch = Scratch::initialised();
    let gemini = |text: &str| json!({"tool_response": {"llmContent": text}});
    let copilot = |text: &str| json!({"toolResult": {"resultType": "success", "textResultForLlm": text}});
    let cases = [
        ("claude-code", json!({"error": "Exit code 2\nno such file"}), "error", Some(2)),
        (
            "claude-code",
            json!({"error": "Exit code 143\nCommand timed out after 2m 0s"}),
            "timeout",
            Some(143),
        ),
        ("claude-code", json!({"tool_response": {"stdout": "Exit code 2"}}), "ok", None),
        ("gemini", gemini("Output: no\nExit Code: 2\nProcess Group PGID: 7"), "error", Some(2)),
        ("gemini", gemini("Output: a\nExit Code: 2\nb\nProcess Group PGID: 7"), "ok", None),
        (
            "gemini",
            gemini("Command was automatically cancelled because it exceeded the timeout of"),
            "timeout",
            None,
        ),
        ("cursor", json!({"tool_output": r#"{"exitCode": 2, "stdout": ""}"#}), "error", Some(2)),
        ("copilot", copilot("no\n<shellId: 0 completed with exit code 2>"), "error", Some(2)),
        (
            "copilot",
            copilot("<exited with exit code 2>\n<shellId: 0 completed with exit code 0>"),
            "ok",
            None,
        ),
    ];
    for (number, (host, result, status, code)) in cases.into_iter().enumerate() {
        let shell = HOSTS.iter().find(|(name, _)| *name == host).unwrap().1;
        let before = event(&scratch, host, shell, json!({"command": format!("ls {number}")}));
        hook(&scratch, &[host, "--sandbox", "off"], &before);
        let after = with(with(before, json!({"hook_event_name": "PostToolUse"})), result.clone());
        hook(&scratch, &[host, "--sandbox", "off"], after);
        let detail = scratch.entries().pop().unwrap()["detail"].take();
        assert_eq!(
            (&detail["status"], &detail["exit_code"]),
            (&json!(status), &json!(code)),
            "{host} {result}"
        );
    }
}

#[test]
fn an_outcome_finds_its_call_under_a_lease() {
    let scratch = Scratch::initialised();
    scratch.run(&["task", "add", "Read"]).exits(0);
    let claim =
        scratch.run(&["task", "claim", "--json", "--worker", "w1", "--role", "implementer"]).exits(0).json();
    let before = event(&scratch, "claude-code", "Read", json!({"file_path": "a"}));
    let after = with(before.clone(), json!({"hook_event_name": "PostToolUse", "tool_response": "text"}));
    for event in [before, after] {
        let input = std::fs::File::open(scratch.write("event.json", event.to_string())).unwrap();
        let mut hook = scratch.docket(&["hook", "claude-code"]);
        Ran::wait(hook.env("DOCKET_LEASE", claim["lease"].as_str().unwrap()).stdin(input).spawn().unwrap())
            .exits(0);
    }
    let calls =
        scratch.entries().into_iter().filter(|entry| entry["action"].as_str().unwrap().starts_with("call."));
    let calls: Vec<_> = calls
        .map(|entry| json!([entry["action"], entry["detail"]["tool"], entry["detail"]["task"]]))
        .collect();
    assert_eq!(
        json!(calls),
        json!([["call.allowed", "read", "task-1"], ["call.finished", "read", "task-1"]])
    );
}

#[test]
fn an_odd_result_is_screened_too_and_a_failure_withholds_it() {
    let scratch = Scratch::initialised();
    let key = format!("ghp_{}", "a1B2c3".repeat(6));
    let before =
        with(event(&scratch, "claude-code", "Read", json!({"file_path": "a"})), json!({"tool_use_id": "t"}));
    let response = json!({"error": {"message": "partial"}, "content": format!("{key} HALF")});
    let after = with(before.clone(), json!({"hook_event_name": "PostToolUse", "tool_response": response}))
        .to_string()
        .replace("HALF", "\\ud83d");
    let shown = || {
        hook(&scratch, &["claude-code"], &after)["hookSpecificOutput"]["updatedToolOutput"]["content"]
            .to_string()
    };
    hook(&scratch, &["claude-code"], &before);
    assert!(shown().starts_with("\"[REDACTED"));
    scratch.write("home/config.toml", "broken");
    assert!(shown().starts_with("\"REFUSED"));
}

#[test]
fn installing_keeps_all_else_repeats_safely_and_can_be_undone() {
    let scratch = Scratch::initialised();
    let files = [
        ".claude/settings.json",
        ".codex/hooks.json",
        ".gemini/settings.json",
        ".cursor/hooks.json",
        ".github/hooks/docket.json",
    ];
    for ((host, shell), file) in HOSTS.into_iter().zip(files) {
        let theirs = json!({"version": 1, "hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [{"command": "lint"}]}]}, "model": "x"});
        scratch.write(file, format!("\u{feff}{theirs:#}\r\n").replace('\n', "\r\n"));
        let change = |verb, more: &[&str]| {
            scratch.run(&[&["hook", verb, host, "--project", "--json"], more].concat()).exits(0).json()["changed"]
                == true
        };
        assert_eq!(
            [change("install", &[]), change("install", &[]), change("install", &["--role", "it's me"])],
            [true, false, true]
        );

        let settings: Value = serde_json::from_str(&scratch.read(file)).unwrap();
        let entry = settings["hooks"].as_object().unwrap().values().next_back().unwrap();
        let [entry] = &entry.as_array().unwrap()[..] else { panic!("{settings}") };
        let line = ["/hooks/0/command", "/command", "/bash"]
            .iter()
            .find_map(|place| entry.pointer(place)?.as_str())
            .unwrap();
        let input = scratch.write(
            "event.json",
            event(&scratch, host, shell, json!({"command": "docket deny x"})).to_string(),
        );
        let run = |line: &str| {
            Ran::wait(
                scratch
                    .command("sh")
                    .args(["-c", line])
                    .stdin(std::fs::File::open(&input).unwrap())
                    .spawn()
                    .unwrap(),
            )
        };
        assert_eq!(decision(&run(line).json()), "deny");
        run(&line.replace("docket hook", "moved hook")).exits(2);

        assert_eq!([change("uninstall", &[]), change("uninstall", &[])], [true, false]);
        assert_eq!(scratch.read(file), format!("{theirs:#}\n"));
    }
    scratch.write(files[2], "// mine\n{}");
    scratch.run(&["hook", "install", "gemini", "--project"]).exits(2).says("comments");
    assert_eq!(scratch.read(files[2]), "// mine\n{}");
}
