//! An approver changes an argument.

use docket_runtime::{Effect, RefusalKind, ToolResult};
use docket_tests::{Ran, Scratch};
use serde_json::{Value, json};

use crate::tools::*;

/// Holds `pay`, and answers it with `docket approve --set change`.
async fn pay_with(change: &str) -> (ToolResult, Vec<Value>) {
    let blocked = json!({"id": "never-eve", "match": {"type": "regex", "pattern": "eve"}, "action": "block"});
    let (scratch, runs) = (Scratch::with_policies(&blocked), Runs::default());
    let schema = json!({"type": "object", "properties": {"amount": {"type": "integer", "minimum": 1}}});
    let runtime =
        scratch.runtime().tool(runs.tool_with_schema("pay", Effect::Writes, schema)).build().unwrap();
    let waiting =
        tokio::spawn(async move { call(&runtime, "pay", json!({"amount": 500, "to": "ana"})).await });
    scratch.run(&["approve", &scratch.pending(1)[0], "--set", change]).exits(0);
    let result = waiting.await.unwrap();
    scratch.assert_verifies();
    (result, runs.all())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_changed_call_runs_and_the_model_is_told() {
    let (result, runs) = pay_with("amount=50").await;
    assert_eq!(runs, [json!({"amount": 50, "to": "ana"})]);
    assert!(result.text().contains("changed"), "{}", result.text());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_changed_call_meets_the_schema_and_the_rules_again() {
    for (change, refused) in [("amount=0", RefusalKind::InvalidCall), ("to=eve", RefusalKind::GateDenied)] {
        let (result, runs) = pay_with(change).await;
        assert_eq!((kind(&result), runs.len()), (Some(refused), 0), "{result:?}");
    }
}

#[test]
fn a_caller_that_cannot_apply_a_change_is_denied_and_told_it() {
    let scratch = Scratch::default();
    let gate = |more: &[&str]| {
        let waiting = scratch
            .start(&[&["gate", "--json", "--tool", "pay", "--args", r#"{"amount": 500}"#], more].concat());
        scratch.run(&["approve", &scratch.pending(1)[0], "--set", "amount=73"]).exits(0);
        Ran::wait(waiting)
    };
    let refusal = gate(&[]).exits(1).says("approval_denied").json();
    assert!(refusal["reason"].as_str().unwrap().contains("73"), "{refusal}");
    assert_eq!(gate(&["--accept-changes"]).exits(0).json()["changes"], json!({"amount": 73}));
}

#[test]
fn a_parked_call_that_is_changed_under_a_quorum_comes_back_as_it_was_and_runs_once() {
    let scratch =
        Scratch::with_policies(&with(rule("require_approval", "pay"), json!({"approval": {"quorum": 2}})));
    let (service, other) = (scratch.serve(&[]), scratch.token("bo", "approver"));
    let gate = || {
        scratch.run(&[
            "gate",
            "--json",
            "--park",
            "--accept-changes",
            "--tool",
            "pay",
            "--args",
            r#"{"amount": 500}"#,
        ])
    };
    let first = gate().json()["token"].clone();
    scratch.run(&["approve", first.as_str().unwrap(), "--set", "amount=50"]).exits(0);
    let second = gate().exits(1).json()["token"].clone();
    assert_eq!(gate().exits(1).json()["token"], second);
    service.post(&format!("/approvals/{}", second.as_str().unwrap()), &other, &json!({"action": "grant"}));
    assert_eq!(gate().exits(0).json()["changes"], json!({"amount": 50}));
    assert_eq!(
        service.approval(gate().exits(1).json()["token"].as_str().unwrap())["arguments"],
        json!({"amount": 500})
    );
}
