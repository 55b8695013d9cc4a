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
