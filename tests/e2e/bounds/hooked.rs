//! A hooked agent that holds no lease.

use docket_tests::Scratch;
use serde_json::{Value, json};

use crate::hooks::{decision, event};
use crate::tools::with;

fn hook(scratch: &Scratch, ask: &str, event: &Value) -> String {
    let arguments = ["hook", "claude-code", "--ask", ask, "--sandbox", "off"];
    decision(
        &scratch.run_with_input(&arguments, event.to_string()).exits(0).lines().pop().unwrap_or_default(),
    )
    .to_owned()
}

fn bash(scratch: &Scratch, session: &str, line: &str) -> Value {
    with(event(scratch, "claude-code", "Bash", json!({"command": line})), json!({"session_id": session}))
}

fn signals(scratch: &Scratch) -> Vec<Value> {
    scratch.run(&["signals", "--json"]).exits(0).lines()
}

/// The call, and then its result.
fn run(scratch: &Scratch, line: &str, number: u32, printed: &str) {
    let before = with(bash(scratch, "s", line), json!({"tool_use_id": format!("{line} {number}")}));
    hook(scratch, "host", &before);
    let result =
        json!({"hook_event_name": "PostToolUse", "tool_response": {"stdout": printed, "stderr": ""}});
    hook(scratch, "host", &with(before, result));
}

#[test]
fn its_spinning_raises_one_signal_that_comes_back() {
    let scratch = Scratch::initialised();
    let refuse = |session| assert_eq!(hook(&scratch, "nobody", &bash(&scratch, session, "git push")), "deny");
    ["one", "two", "one", "two"].into_iter().for_each(refuse);
    assert!(signals(&scratch).is_empty());
    ["one"; 5].into_iter().for_each(refuse);
    let [signal] = &signals(&scratch)[..] else { panic!() };
    assert_eq!((&signal["kind"], &signal["actions"]), (&json!("spinning"), &json!(["dismiss"])));
    assert!(
        signal["summary"].as_str().unwrap().starts_with("claude-code is spinning in the run one"),
        "{signal}"
    );
    scratch.run(&["signals", "dismiss", signal["id"].as_str().unwrap()]).exits(0);
    ["one"; 3].into_iter().for_each(refuse);
    assert_eq!(signals(&scratch).len(), 1);
    scratch.assert_verifies();
}

#[test]
fn only_a_cycle_that_nobody_watches_and_that_gets_nowhere_is_spinning() {
    let scratch = Scratch::initialised();
    for number in 0..5 {
        run(&scratch, "git status", number, &format!("{number} files"));
    }
    // The host asks its user about this one.
    (0..5).for_each(|number| run(&scratch, "frobnicate", number, "same"));
    (0..5).for_each(|_| _ = scratch.run(&["gate", "--tool", "pay", "--run", "app", "--unattended"]).exits(1));
    assert!(signals(&scratch).is_empty());
    (0..4).for_each(|number| run(&scratch, "git log", number, "same"));
    assert_eq!(signals(&scratch).len(), 1);
}

#[test]
fn only_so_many_runs_are_remembered() {
    let scratch = Scratch::initialised();
    let (service, token) = (scratch.serve(&[]), scratch.token("bot", "agent"));
    for run in 0..300 {
        let call = json!({"tool": "look", "read_only": true, "hooked": true, "run": run.to_string()});
        assert_eq!(service.post("/calls", &token, &call).0, 200);
    }
    let count = "SELECT count(*) FROM records WHERE kind = 'recent calls'";
    let kept: u32 = scratch.database().query_row(count, [], |row| row.get(0)).unwrap();
    assert!((128..=256).contains(&kept), "{kept}");
}

#[test]
fn no_rule_lets_it_act_on_the_board_as_a_person() {
    let scratch = Scratch::initialised();
    let rule = json!({"id": "any", "match": {"type": "command", "commands": ["docket"]}, "action": "allow"});
    scratch.write("home/policies/any.json", rule.to_string());
    let cases = [
        ("docket task list", "allow"),
        ("docket task claim --worker w --role implementer", "allow"),
        ("docket task add More", "require_approval"),
        ("docket --json task --server http://127.0.0.1:1 add More", "require_approval"),
        ("docket task block task-1", "require_approval"),
        ("docket task add More --budget=900", "block"),
        ("docket task edit task-1 --no-budget", "block"),
        ("docket task --json transcript task-1", "block"),
        ("docket task $(echo cancel) task-1", "block"),
        ("docket task spend task-1 --dialect codex -", "block"),
        ("docket fleet resume", "block"),
    ];
    for (line, expected) in cases {
        let verdict = scratch.run(&["policies", "test", "--json", "--command", line]).json();
        assert_eq!(verdict["action"], expected, "{line}");
    }
    assert_eq!(hook(&scratch, "nobody", &bash(&scratch, "s", "docket task add More")), "deny");
}
