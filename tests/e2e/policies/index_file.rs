//! `policies.index` spares a new process most of its reading, and must never change a verdict.

use docket_runtime::{ApprovalMode, Caller, DescribedCall, Runtime};
use docket_tests::{Scratch, repository};
use serde_json::{Value, json};

fn blocking(word: &str) -> String {
    let rule = json!({"id": "ban", "match": {"type": "regex", "pattern": word}, "action": "block"});
    format!("\u{feff}[\r\n{rule}\r\n]")
}

fn is_blocked(scratch: &Scratch, word: &str) -> bool {
    let arguments = json!({"q": word}).to_string();
    scratch
        .run(&["gate", "--tool", "find", "--read-only", "--args", &arguments])
        .stderr
        .contains("gate_denied")
}

#[test]
fn an_index_that_is_old_changed_or_cut_short_is_passed_over() {
    let scratch = Scratch::default();
    scratch.write("home/policies/ban.json", blocking("apples"));
    assert_eq!(["apples", "apples", "grapes"].map(|word| is_blocked(&scratch, word)), [true, true, false]);
    let old = scratch.read("home/policies.index");
    assert!(old.contains("[\"apples\"]"), "{old}");

    scratch.write("home/policies/ban.json", blocking("grapes"));
    assert_eq!(["grapes", "apples"].map(|word| is_blocked(&scratch, word)), [true, false]);
    let good = scratch.read("home/policies.index");
    for bad in [&old, &good.replace("grapes", "apples"), &good[..good.len() / 2], ""] {
        scratch.write("home/policies.index", bad);
        assert!(is_blocked(&scratch, "grapes"), "{bad}");
        assert_eq!(scratch.read("home/policies.index"), good);
    }
}

#[tokio::test]
async fn every_command_gets_the_same_answer_from_the_index_as_from_the_files() {
    let scratch = Scratch::initialised();
    let [parsed, indexed] = [(); 2].map(|()| scratch.runtime().build().unwrap());
    assert!(scratch.path("home/policies.index").exists());
    let caller = Caller::new("a").workspace(scratch.path("ws")).approval(ApprovalMode::Refuse);
    let answer = async |runtime: &Runtime, line: &str| {
        let DescribedCall { tool, arguments, .. } = DescribedCall::command(line);
        let gated = runtime.gate(&caller, &tool, arguments).await;
        gated.map(|yes| (yes.rules, yes.reason)).map_err(|no| (no.kind, no.rules, no.reason))
    };
    for case in std::fs::read_to_string(repository().join("tests/cases/commands.jsonl")).unwrap().lines() {
        let case: Value = serde_json::from_str(case).unwrap();
        let line = case["command"].as_str().unwrap();
        assert_eq!(answer(&indexed, line).await, answer(&parsed, line).await, "{line}");
    }
}
