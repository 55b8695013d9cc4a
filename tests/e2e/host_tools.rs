//! The hosts' own tools, with events as the real programs send them. `tests/hosts` runs those programs.

use std::process::Command;

use docket_tests::{Ran, Scratch};
use serde_json::{Value, json};

use crate::hooks::{decision, event};
use crate::tools::*;

fn key() -> String {
    format!("ghp_{}", "a1B2c3".repeat(6))
}

/// The starter policies, and one that blocks `touch blocked`.
fn scratch() -> Scratch {
    let scratch = Scratch::initialised();
    let block =
        json!({"id": "no", "match": {"type": "command", "commands": ["touch blocked"]}, "action": "block"});
    scratch.write("home/policies/test.json", block.to_string());
    scratch.write("ws/a.txt", "PLACE is here\n");
    scratch
}

fn as_user(scratch: &Scratch, mut command: Command) -> Command {
    for name in ["CLAUDE_CONFIG_DIR", "CLAUDE_PROJECT_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "COPILOT_HOME"] {
        command.env_remove(name);
    }
    command.env("HOME", scratch.path("user")).env("CLAUDE_CODE_ENTRYPOINT", "cli");
    command
}

fn send(scratch: &Scratch, arguments: &[&str], event: impl AsRef<[u8]>) -> Value {
    let input = std::fs::File::open(scratch.write("event.json", event)).unwrap();
    let mut hook = as_user(scratch, scratch.docket(&[&["hook"], arguments].concat()));
    Ran::wait(hook.stdin(input).spawn().unwrap()).exits(0).lines().pop().unwrap_or_default()
}

fn verdict_in(reply: &Value) -> &'static str {
    match decision(reply) {
        "deny" | "block" if reply.to_string().contains("[gate_denied]") => "blocked",
        "deny" | "block" if reply.to_string().contains("[approval_") => "held",
        "deny" | "block" => "failed",
        _ => "passes",
    }
}

fn judge(scratch: &Scratch, host: &str, tool: &str, input: Value) -> &'static str {
    verdict_in(&send(scratch, &[host, "--ask", "nobody"], event(scratch, host, tool, input).to_string()))
}

fn ended(host: &str, before: Value, result: Value) -> Value {
    match host {
        "copilot" => {
            with(before, json!({"toolResult": {"resultType": "success", "textResultForLlm": result}}))
        }
        "gemini" => {
            with(before, json!({"hook_event_name": "AfterTool", "tool_response": {"llmContent": result}}))
        }
        _ => with(before, json!({"hook_event_name": "PostToolUse", "tool_response": result})),
    }
}

/// The hook's answer to the result of a call that it has allowed.
fn screened(scratch: &Scratch, host: &str, tool: &str, input: Value, result: &str) -> String {
    let (arguments, before) =
        ([host, "--sandbox", "off", "--ask", "nobody"], event(scratch, host, tool, input));
    assert_eq!(verdict_in(&send(scratch, &arguments, before.to_string())), "passes", "{host} {tool}");
    send(scratch, &arguments, ended(host, before, result.into()).to_string()).to_string()
}

#[test]
fn every_tool_that_takes_a_command_meets_the_command_rules() {
    let scratch = scratch();
    let cases = [
        ("claude-code", "Monitor", json!({"command": "ls; touch blocked"}), "blocked"),
        ("claude-code", "Monitor", json!({"command": "git push"}), "held"),
        ("claude-code", "Monitor", json!({"command": "tail -n 1 a.txt"}), "passes"),
        ("claude-code", "Monitor", json!({"ws": {"url": "wss://example.com"}}), "held"),
        ("claude-code", "PowerShell", json!({"command": "touch blocked"}), "blocked"),
        ("claude-code", "PowerShell", json!({"command": "ls"}), "held"),
        ("copilot", "write_bash", json!({"input": "touch blocked{enter}"}), "blocked"),
        ("codex", "write_stdin", json!({"chars": "ls\n"}), "held"),
    ];
    for (host, tool, input, expected) in cases {
        assert_eq!(judge(&scratch, host, tool, input.clone()), expected, "{tool} {input}");
    }
    let watch = |line: &str| judge(&scratch, "claude-code", "Monitor", json!({"command": line}));
    scratch.write("home/policies/mine.json", rule("allow", "Monitor").to_string());
    assert_eq!(watch("git push"), "held");
    scratch.write("home/policies/mine.json", rule("block", "Monitor").to_string());
    assert_eq!(
        [watch("ls"), judge(&scratch, "claude-code", "Bash", json!({"command": "ls"}))],
        ["blocked", "passes"]
    );
}

#[test]
fn the_commands_that_a_skill_runs_as_it_loads_are_judged() {
    let scratch = scratch();
    let plugin = "user/.claude/plugins/cache/market/pack/1.0";
    let files = [
        ("ws/.claude/skills/plain/SKILL.md", "Never run `touch blocked`!`ls`. Now: !`git status`"),
        (
            "ws/.claude/skills/inline/SKILL.md",
            "\u{feff}---\r\nname: \"renamed\"\r\n---\r\n!`ls`\r\n!`touch blocked`",
        ),
        ("ws/.claude/skills/fenced/SKILL.md", "```!\nls\ntouch blocked\n```"),
        ("ws/.claude/skills/all/SKILL.md", "!`echo $ARGUMENTS`"),
        ("ws/.claude/skills/one/SKILL.md", "---\narguments:\n  - first\n  - file\n---\n!`touch $file`"),
        ("ws/.claude/commands/git/ship.md", "!`git push`"),
        ("ws/web/.claude/skills/nested/SKILL.md", "!`touch blocked`"),
        ("ws/.claude/agents/helper.md", "---\nname: helper\nskills: [plain, fenced]\n---\n"),
        ("user/.claude/skills/mine/SKILL.md", "!`cat .env`"),
        (&format!("{plugin}/skills/plain/SKILL.md"), "!`touch blocked`"),
        (&format!("{plugin}/commands/calm.md"), "!`ls`"),
    ];
    for (path, text) in files {
        scratch.write(path, text);
    }
    let cases = [
        ("plain", "", "passes"),
        ("inline", "", "blocked"),
        ("/renamed", "", "blocked"),
        ("fenced", "", "blocked"),
        ("all", "hello", "passes"),
        ("all", "a; touch blocked", "blocked"),
        ("one", "a blocked", "blocked"),
        ("one", "blocked a", "passes"),
        ("one", "'a b' blocked", "failed"),
        ("git:ship", "", "held"),
        ("nested", "", "blocked"),
        ("mine", "", "held"),
        ("pack:plain", "", "blocked"),
        ("pack:calm", "", "passes"),
        ("elsewhere:plain", "", "held"),
        ("built-in", "", "passes"),
    ];
    for (skill, args, expected) in cases {
        assert_eq!(
            judge(&scratch, "claude-code", "Skill", json!({"skill": skill, "args": args})),
            expected,
            "{skill} {args}"
        );
    }
    assert_eq!(
        judge(&scratch, "claude-code", "SlashCommand", json!({"command": "/one a blocked"})),
        "blocked"
    );
    assert_eq!(judge(&scratch, "claude-code", "Agent", json!({"subagent_type": "helper"})), "blocked");

    let ship = event(&scratch, "claude-code", "Skill", json!({"skill": "git:ship"}));
    let asked = send(&scratch, &["claude-code"], ship.to_string());
    assert!(decision(&asked) == "ask" && asked.to_string().contains("git push"), "{asked}");

    let typed = |name: &str| {
        let typed = json!({"session_id": "s", "cwd": scratch.path("ws"), "hook_event_name": "UserPromptExpansion", "command_name": name, "command_args": ""});
        verdict_in(&send(&scratch, &["claude-code"], typed.to_string()))
    };
    assert_eq!(["plain", "fenced", "git:ship"].map(typed), ["passes", "blocked", "held"]);
    scratch.run(&["approve", &scratch.pending(1)[0]]).exits(0);
    assert_eq!(typed("git:ship"), "passes");
}

#[test]
fn a_rule_on_an_mcp_tool_matches_however_the_host_spells_it() {
    let cases = [
        ("copilot", "shop-refund", "block", "refund", "blocked"),
        ("copilot", "shop-refund", "block", "mcp__shop__refund", "blocked"),
        ("copilot", "shop-refund", "block", "shop-refund", "blocked"),
        ("copilot", "shop-refund", "allow", "mcp__shop__refund", "passes"),
        ("copilot", "shop-refund", "allow", "shop-refund", "passes"),
        ("copilot", "my-shop-issue-refund", "block", "issue-refund", "blocked"),
        ("copilot", "my-shop-issue-refund", "block", "mcp__my-shop__*", "blocked"),
        ("copilot", "my-shop-issue-refund", "allow", "mcp__my__*", "held"),
        ("copilot", "big-bank-undo-pay", "allow", "mcp__big.bank__undo-pay", "passes"),
        ("copilot", "big-bank-undo-pay", "block", "pay", "held"),
        ("codex", "mcp__my_shop__issue_refund", "block", "issue-refund", "blocked"),
        ("codex", "mcp__my_shop__issue_refund", "block", "mcp__my-shop__issue_refund", "blocked"),
        ("claude-code", "mcp__shop__orders_refund", "block", "orders.refund", "blocked"),
    ];
    for (host, tool, action, name, expected) in cases {
        let scratch = Scratch::with_policies(&with(rule(action, name), json!({"id": "rule"})));
        scratch.write("user/.copilot/mcp-config.json", r#"{"mcpServers": {"big.bank": {}}}"#);
        assert_eq!(judge(&scratch, host, tool, json!({})), expected, "{tool} under {action} {name}");
    }
}

#[test]
fn harmless_tools_and_the_hosts_notes_pass_and_what_writes_is_logged() {
    let scratch = scratch();
    let file =
        |path: &str| json!({"file_path": scratch.path("user").join(path), "content": "DROP TABLE users"});
    scratch.write("user/.claude/projects/p/memory/MEMORY.md", "");
    std::os::unix::fs::symlink("../../../CLAUDE.md", scratch.path("user/.claude/projects/p/memory/link.md"))
        .unwrap();
    let cases = [
        ("codex", "clocksleep", json!({}), "passes", None),
        ("codex", "collaborationspawn_agent", json!({}), "passes", Some("subagent")),
        ("codex", "multi_agent_v1wait_agent", json!({}), "passes", Some("multi_agent_v1wait_agent")),
        ("copilot", "sql", json!({"query": "DELETE FROM todos"}), "passes", Some("sql")),
        ("copilot", "create", file(".copilot/session-state/s/plan.md"), "passes", Some("notes")),
        ("copilot", "create", file(".copilot/session-state/s/events.jsonl"), "held", None),
        (
            "gemini",
            "write_file",
            json!({"file_path": "../user/.gemini/tmp/ws/s/plans/a.md"}),
            "passes",
            Some("notes"),
        ),
        ("gemini", "write_file", file(".gemini/tmp/ws/memory/skills/a/SKILL.md"), "held", None),
        ("claude-code", "ScheduleWakeup", json!({"delaySeconds": 60}), "passes", Some("ScheduleWakeup")),
        ("claude-code", "CronCreate", json!({"durable": true}), "held", None),
        ("claude-code", "Write", file(".claude/projects/p/memory/MEMORY.md"), "passes", Some("notes")),
        ("claude-code", "Write", file(".claude/projects/p/memory/link.md"), "held", None),
        ("claude-code", "Write", file(".claude/projects/p/memory/../../../CLAUDE.md"), "held", None),
        ("claude-code", "sql", json!({}), "held", None),
    ];
    let allowed = || scratch.entries().into_iter().filter(|entry| entry["action"] == "call.allowed");
    judge(&scratch, "codex", "list_mcp_resources", json!({}));
    for (host, tool, input, expected, logged) in cases {
        let earlier = allowed().count();
        assert_eq!(judge(&scratch, host, tool, input.clone()), expected, "{tool} {input}");
        assert_eq!(
            allowed().nth(earlier).map(|entry| entry["detail"]["tool"].clone()),
            logged.map(Value::from),
            "{tool}"
        );
    }

    let memory = file(".claude/projects/p/memory/MEMORY.md");
    let from_elsewhere = with(
        event(&scratch, "claude-code", "Write", memory.clone()),
        json!({"transcript_path": scratch.path("user/.claude/projects/other/s.jsonl")}),
    );
    assert_eq!(
        verdict_in(&send(&scratch, &["claude-code", "--ask", "nobody"], from_elsewhere.to_string())),
        "held"
    );
    scratch.write("home/policies/mine.json", rule("block", "write").to_string());
    assert_eq!(judge(&scratch, "claude-code", "Write", memory), "blocked");
}

#[test]
fn the_output_of_background_work_is_screened() {
    let scratch = scratch();
    let tools = [
        ("claude-code", "BashOutput"),
        ("claude-code", "TaskOutput"),
        ("codex", "collaborationwait_agent"),
        ("gemini", "read_background_output"),
        ("copilot", "read_bash"),
        ("copilot", "read_agent"),
    ];
    for (host, tool) in tools {
        let reply = screened(&scratch, host, tool, json!({"id": 1}), &format!("it is {}", key()));
        assert!(reply.contains("it is [REDACTED"), "{tool}: {reply}");
        let unannounced = ended(host, event(&scratch, host, tool, json!({"id": 2})), key().into());
        assert!(send(&scratch, &[host], unannounced.to_string()).to_string().contains("[REDACTED"), "{tool}");
    }
}

#[test]
fn a_result_that_cannot_be_read_whole_is_withheld() {
    let scratch = scratch();
    let before =
        with(event(&scratch, "claude-code", "Read", json!({"file_path": "a"})), json!({"tool_use_id": "t"}));
    let after = ended("claude-code", before.clone(), json!({"type": "text", "text": key(), "more": "MORE"}))
        .to_string();
    let (start, end) = after.split_once("\"MORE\"").unwrap();
    let troubles = [
        format!("{}\"]\\\"\"{}", "[{\"a\":".repeat(5000), "}]".repeat(5000)).into_bytes(),
        format!("{}1{}", "[".repeat(130), "]".repeat(130)).into_bytes(),
        format!("\"{}\"", "x".repeat(65 << 20)).into_bytes(),
        b"\"\xff\"".to_vec(),
    ];
    for trouble in &troubles {
        send(&scratch, &["claude-code"], before.to_string());
        let reply = send(&scratch, &["claude-code"], [start.as_bytes(), trouble, end.as_bytes()].concat());
        let output = &reply["hookSpecificOutput"]["updatedToolOutput"];
        assert!(output["type"] == "text" && output["text"].as_str().unwrap().contains("withheld"), "{reply}");
        assert_eq!(scratch.entries().pop().unwrap()["detail"]["status"], "error");
    }
    let deep_call = before.to_string().replace("\"a\"", std::str::from_utf8(&troubles[1]).unwrap());
    assert_eq!(decision(&send(&scratch, &["claude-code"], deep_call)), "deny");
}

#[test]
fn a_search_shows_no_line_of_a_secret_file_that_it_did_not_name() {
    let scratch = scratch();
    scratch.write("ws/.env", "PLACE=under-the-mat\r\n");
    scratch.write("ws/.env-example", "PLACE=somewhere\n");
    scratch.write("ws/sub/secrets.yml", "PLACE: under-the-mat\n");
    let search = |host, tool, input: Value, found: &str| {
        let reply = screened(&scratch, host, tool, input, found);
        assert!(reply.contains("a line of a secret file") && !reply.contains("the-mat"), "{found}: {reply}");
        reply
    };
    let found = "./.env:1:PLACE=under-the-mat\n./.env-example:1:PLACE=somewhere\na.txt:1:PLACE is here";
    let reply = search("claude-code", "Grep", json!({"pattern": "PLACE"}), found);
    assert!(reply.contains("PLACE=somewhere") && reply.contains("PLACE is here"), "{reply}");
    let sections = "---\nFile: secrets.yml\nL1: PLACE: under-the-mat\n---";
    search("gemini", "grep_search", json!({"pattern": "PLACE", "dir_path": "sub"}), sections);
    for line in [
        "grep -r PLACE .",
        "grep -rhn PLACE",
        "grep -r --color=always PLACE",
        "grep -rho 'under.*'",
        "cd sub && grep -r PLACE .",
        "cd sub && grep -r PLACE",
    ] {
        let found =
            scratch.command("sh").args(["-c", line]).current_dir(scratch.path("ws")).output().unwrap();
        search("copilot", "bash", json!({"command": line}), &String::from_utf8(found.stdout).unwrap());
    }
    assert!(!json!(scratch.entries()).to_string().contains("the-mat"));
}

/// Writes `k.txt`, with a made-up private key in it, and returns the key's lines.
fn write_key_file(scratch: &Scratch) -> Vec<String> {
    use sha2::Digest;
    let letter = |byte: &u8| {
        char::from(
            b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"[usize::from(byte % 64)],
        )
    };
    let lines: Vec<String> =
        (0..6).map(|seed| sha2::Sha512::digest([seed]).iter().map(letter).collect()).collect();
    let key = format!("-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----", lines.join("\n"));
    scratch.write("ws/k.txt", format!("build 0123456789abcdef\n{key}\n").replace('\n', "\r\n"));
    lines
}

#[test]
fn a_line_from_the_middle_of_a_private_key_is_masked() {
    let scratch = scratch();
    let lines = write_key_file(&scratch);
    let shown = format!("build 0123456789abcdef\n5\t{}", &lines[3][..50]);
    for (host, tool, input) in [
        ("claude-code", "Read", json!({"file_path": "k.txt", "offset": 5, "limit": 1})),
        ("gemini", "run_shell_command", json!({"command": "cut -c1-50 k.txt | tail -n +3"})),
    ] {
        let reply = screened(&scratch, host, tool, input, &shown);
        assert!(reply.contains("0123456789abcdef") && reply.contains("a line of a private key"), "{reply}");
        assert!(!(reply + &json!(scratch.entries()).to_string()).contains(&lines[3][..20]), "{host}");
    }
}

#[test]
fn a_command_that_could_show_a_private_key_unmasked_needs_a_person() {
    let scratch = scratch();
    write_key_file(&scratch);
    scratch.write("ws/about.md", "Keep your PRIVATE KEY safe.");
    let verdicts = ["cat k.txt missing", "ls -l k.txt", "cat about.md missing"].map(|line| {
        let call = event(&scratch, "claude-code", "Bash", json!({"command": line}));
        let planning = with(call, json!({"permission_mode": "plan"}));
        verdict_in(&send(&scratch, &["claude-code", "--ask", "nobody"], planning.to_string()))
    });
    assert_eq!(verdicts, ["held", "passes", "passes"]);
}

#[test]
fn a_command_of_codex_is_screened_as_it_runs_and_judged_where_it_runs() {
    let scratch = scratch();
    scratch.write("ws/notes.txt", format!("it is {}\n", key()));
    scratch.write("ws/.env", "PLACE=under-the-mat\n");
    scratch.write("ws/sub/config", "harmless\n");
    scratch.write("ws/.ssh/config", "private\n");
    let run = |line: &str, folder: &str| {
        let reply = send(
            &scratch,
            &["codex"],
            event(&scratch, "codex", "Bash", json!({"command": line})).to_string(),
        );
        let rewritten = reply["hookSpecificOutput"]["updatedInput"]["command"].as_str().unwrap();
        let typed = std::fs::File::open(scratch.write("typed", "typed\n")).unwrap();
        let mut shell = as_user(&scratch, scratch.command("bash"));
        Ran::wait(
            shell.args(["-c", rewritten]).current_dir(scratch.path(folder)).stdin(typed).spawn().unwrap(),
        )
    };
    run("cat notes.txt; cat missing", "ws").exits(1).says("it is [REDACTED").says("missing");
    run("grep -r PLACE .", "ws").exits(0).says(".env:[REDACTED").says("PLACE is here");
    run("cat > copy", "ws").exits(0);
    assert_eq!(scratch.read("ws/copy"), "");
    run("cat config", "ws/sub").exits(0).says("harmless");
    run("cat config", "ws/.ssh").exits(126).says("holds secrets");
}

#[test]
fn the_folder_that_codex_runs_a_command_in_does_not_become_the_workspace() {
    let scratch = scratch();
    let transcript = scratch.write("transcript.jsonl", "");
    let read = event(&scratch, "codex", "Bash", json!({"command": "cat passwd"}));
    let elsewhere = with(read, json!({"cwd": "/etc", "transcript_path": transcript}));
    assert_eq!(verdict_in(&send(&scratch, &["codex", "--ask", "nobody"], elsewhere.to_string())), "held");
}

#[test]
fn a_held_call_uses_claude_codes_own_prompt_in_auto_mode() {
    let scratch = scratch();
    let push = event(&scratch, "claude-code", "Bash", json!({"command": "git push"}));
    let auto = with(push, json!({"permission_mode": "auto"}));
    assert_eq!(decision(&send(&scratch, &["claude-code", "--timeout", "1ms"], auto.to_string())), "ask");
}

#[test]
fn a_hook_whose_home_is_gone_denies_and_makes_no_new_one() {
    let scratch = scratch();
    std::fs::rename(scratch.path("home"), scratch.path("moved")).unwrap();
    let read = event(&scratch, "claude-code", "Read", json!({"file_path": ".env"}));
    let reply = send(&scratch, &["claude-code"], read.to_string());
    assert!(decision(&reply) == "deny" && reply.to_string().contains("is missing"), "{reply}");
    let result = send(&scratch, &["claude-code"], ended("claude-code", read, key().into()).to_string());
    assert!(result.to_string().contains("withheld"), "{result}");
    assert!(!scratch.path("home").exists());
}
