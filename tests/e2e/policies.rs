mod expressions;
mod index_file;
mod meaning;
mod saving;
mod sql;
mod upgrade;

use std::time::Duration;

use docket_runtime::policy::{PolicySet, SCHEMA, Source};
use docket_runtime::{Caller, Clock, Effect, RefusalKind, Runtime, ShippedPolicy, ToolCall};
use docket_tests::{Ran, Scratch, repository};
use serde_json::{Value, json};

use crate::tools::*;

#[test]
fn every_case_gets_its_verdict_however_the_files_were_saved() {
    let read = |name: &str| std::fs::read_to_string(repository().join("tests/cases").join(name)).unwrap();
    let calls = read("calls.jsonl");
    let expected: Vec<_> =
        calls.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["expect"].clone()).collect();
    for save in
        [|text: &str| text.to_owned(), |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n\r\n"))]
    {
        let scratch = Scratch::default();
        scratch.write("home/policies/team/Support.JSON", save(&read("policies/support.json")));
        let verdicts = scratch
            .run_with_input(&["policies", "test", "--calls", "-", "--json"], save(&calls))
            .exits(0)
            .lines();
        assert_eq!(verdicts.iter().map(|verdict| verdict["action"].clone()).collect::<Vec<_>>(), expected);
        assert!(!scratch.path("home/docket.db").exists());
    }
}

#[test]
fn a_line_that_is_no_call_is_blocked_in_its_place() {
    let lines = "{\"tool\":\"t\",\"read_only\":true}\nnonsense\n{\"tool\":\"t\",\"read_only\":true,\"arguments\":{\"a\":1,\"a\":2}}\n{\"tool\":\"t\"}";
    let verdicts = Scratch::default()
        .run_with_input(&["policies", "test", "--calls", "-", "--json"], lines)
        .exits(0)
        .lines();
    assert_eq!(
        verdicts.iter().map(|verdict| &verdict["action"]).collect::<Vec<_>>(),
        ["allow", "block", "block", "require_approval"]
    );
}

#[test]
fn roles_and_defaults_shape_the_verdict() {
    let scratch = Scratch::with_policies(&with(rule("block", "refund"), json!({"applies_to": ["intern*"]})));
    let action = |arguments: &[&str]| {
        scratch.run(&[&["policies", "test", "--json"], arguments].concat()).exits(0).json()["action"].clone()
    };
    assert_eq!(action(&["--tool", "refund", "--role", "Intern-2"]), "block");
    assert_eq!(action(&["--tool", "refund"]), "require_approval");
    assert_eq!(action(&["pre_tool_call", "intern", "refund amount=5"]), "block");
    assert_eq!(action(&["pre_tool_call", "lead", "refund amount=5"]), "allow");
    scratch.write("home/config.toml", "\u{feff}[defaults]\r\nwrite = \"allow\"\r\nread = \"block\"\r\n");
    assert_eq!(
        [action(&["--tool", "refund"]), action(&["--tool", "find", "--read-only"])],
        ["allow", "block"]
    );
    scratch.write("home/config.toml", "[defaults]\nwrites = \"allow\"\n");
    scratch
        .run(&["gate", "--tool", "find", "--read-only"])
        .exits(2)
        .says("config.toml:2:1: unknown field `writes`");
}

#[tokio::test]
async fn each_edit_applies_to_the_next_call_and_each_decision_names_its_version() {
    let scratch = Scratch::default();
    let runtime = scratch.runtime().tool(Runs::default().tool("t", Effect::Reads)).build().unwrap();
    let next = async || kind(&call(&runtime, "t", json!({})).await);
    assert_eq!(next().await, None);
    for round in 0..20 {
        // The same length, in the same instant.
        let (action, expected) = [("block", Some(RefusalKind::GateDenied)), ("allow", None)][round % 2];
        scratch.write("home/policies/sub/t.json", with(rule(action, "t"), json!({"id": "t"})).to_string());
        assert_eq!(next().await, expected);
    }
    let broken = scratch.write("home/policies/sub/typo.json", "{\n  \"id\": \"x\", \"acton\": \"block\"}");
    assert!(
        call(&runtime, "t", json!({}))
            .await
            .text()
            .contains(r#"typo.json:2:14: unknown field "acton"; did you mean "action"?"#)
    );
    std::fs::remove_file(broken).unwrap();
    assert_eq!(next().await, None);

    let mut loaded = Value::Null;
    for entry in scratch.entries() {
        match entry["action"].as_str().unwrap() {
            "policies.loaded" => {
                assert_ne!(std::mem::replace(&mut loaded, entry["detail"]["policies"].clone()), loaded)
            }
            "call.allowed" => assert_eq!(entry["detail"]["policies"], loaded),
            _ => {}
        }
    }
    assert_eq!(scratch.run(&["policies", "validate", "--json"]).json()["version"], loaded);
}

#[test]
fn a_file_whose_rules_could_vanish_refuses_every_call() {
    for (name, content) in [
        ("rules.yaml", &b"id: x"[..]),
        ("rules.json.txt", b"[]"),
        ("rule", br#"{"id": "r", "match": {"type": "tool", "names": ["t"]}, "action": "block"}"#),
        ("rules.json", b"\xff\xfe[\0]\0"),
        ("rules.json", b""),
    ] {
        let scratch = Scratch::default();
        scratch.write(&format!("home/policies/{name}"), content);
        scratch
            .run(&["gate", "--tool", "find", "--read-only"])
            .exits(1)
            .says("REFUSED [policy_invalid]")
            .says(name);
        scratch.run(&["policies", "validate"]).exits(1).says(name);
    }
    let scratch = Scratch::default();
    scratch.write("home/policies/.#draft.json", "{");
    scratch.write("home/policies/README.md", "Our rules");
    std::os::unix::fs::symlink(".", scratch.path("home/policies/loop")).unwrap();
    scratch.run(&["policies", "validate"]).exits(0);
    std::os::unix::fs::symlink("gone", scratch.path("home/policies/team")).unwrap();
    scratch.run(&["policies", "validate"]).exits(1).says("team");
}

#[test]
fn a_limit_is_counted_across_processes() {
    let scratch = Scratch::with_policies(&json!([
        rule("allow", "send"),
        with(rule("block", "send"), json!({"limit": {"count": 5, "per": "hour"}}))
    ]));
    let gates: Vec<_> = (0..12).map(|_| scratch.start(&["gate", "--tool", "send"])).collect();
    let mut statuses: Vec<_> = gates.into_iter().map(|gate| Ran::wait(gate).status.unwrap()).collect();
    statuses.sort();
    assert_eq!(statuses, [0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1]);
    scratch.run(&["gate", "--tool", "send", "--agent", "another"]).exits(0);
}

#[tokio::test]
async fn a_limit_is_a_rolling_window_of_calls_that_passed() {
    let clock = Clock::manual();
    let policy = with(rule("block", "t"), json!({"limit": {"count": 2, "per": "hour"}}));
    let runtime = Runtime::in_memory()
        .clock(clock.clone())
        .policy(policy)
        .tool(Runs::default().tool("t", Effect::Reads))
        .build()
        .unwrap();
    for (minutes_later, passes) in [(0, true), (30, true), (29, false), (1, true), (1, false), (29, true)] {
        clock.advance(Duration::from_secs(60 * minutes_later));
        assert_eq!(
            runtime.dispatch_tool(&Caller::new("a"), ToolCall::new("t", "")).await.output.is_ok(),
            passes
        );
    }
}

#[test]
fn every_shipped_policy_has_examples_that_hold() {
    let scratch = Scratch::default();
    let names: Vec<_> = ShippedPolicy::all().map(|policy| policy.name).collect();
    scratch.run(&[&["policies", "add"], &names[..]].concat()).exits(0);
    scratch.run(&["policies", "test"]).exits(0);
    for rule in scratch.home.load_policies().unwrap().rules() {
        let has = |should_match| rule.examples.iter().any(|example| example.should_match == should_match);
        assert!(has(true) && has(false), "{}", rule.id);
    }
    scratch.write(
        "home/policies/mine.json",
        with(rule("block", "a"), json!({"examples": {"match": ["b x=1"]}})).to_string(),
    );
    scratch.run(&["policies", "test"]).exits(1).says("block-a").says("should match");
}

#[test]
fn init_never_overwrites_and_never_breaks_the_set() {
    let scratch = Scratch::with_policies(&with(rule("block", "t"), json!({"id": "approve-open-ticket"})));
    scratch.write("home/policies/deploys.json", "[]");
    scratch.run(&["init"]).exits(0);
    scratch.run(&["policies", "init"]).exits(0);
    assert_eq!(std::fs::read_to_string(scratch.path("home/policies/deploys.json")).unwrap(), "[]");
    assert_eq!(
        scratch.run(&["policies", "show", "approve-open-ticket", "--json"]).exits(0).json()["action"],
        "block"
    );
    assert!(scratch.path("home/policies/coding-git.json").exists());
    scratch
        .run(&["policies", "show", "approve-large-payment"])
        .exits(1)
        .says("did you mean \"approve-large-payments\"");
    assert!(!scratch.run(&["policies", "list"]).exits(0).stdout.contains("personal-data"));
}

#[test]
fn the_schema_and_the_loader_agree() {
    let schema = jsonschema::validator_for(&serde_json::from_str(SCHEMA).unwrap()).unwrap();
    let changed = |fields: Value| with(rule("require_approval", "t"), fields);
    let mut valid: Vec<Value> =
        ShippedPolicy::all().map(|policy| serde_json::from_str(policy.text).unwrap()).collect();
    valid.push(changed(json!({"applies_to": "*", "class": "c", "limit": {"count": 1, "per": "15m"}, "approval": {"timeout": "1h", "approvers": ["a"], "quorum": 1}})));
    let invalid = [
        json!({"colour": 1}),
        json!({"hook": "later"}),
        json!({"limit": {"count": 1}}),
        json!({"match": {"type": "all", "of": []}}),
        json!({"match": {"type": "argument", "path": "/a"}}),
    ];
    for (policy, expected) in
        valid.into_iter().map(|policy| (policy, true)).chain(invalid.map(|fields| (changed(fields), false)))
    {
        let loads = PolicySet::parse(&[Source { name: "p".into(), text: policy.to_string() }]).is_ok();
        assert_eq!((schema.is_valid(&policy), loads), (expected, expected), "{policy}");
    }
}
