use docket_runtime::{Caller, Runtime};
use docket_tests::{Scratch, on_both_stores};
use serde_json::{Value, json};

use super::{gate, unattended};
use crate::tools::{rule, with};

on_both_stores!(a_rule_allows_only_after_a_success_in_the_same_run);

fn policies(more: Value) -> Value {
    let after = json!({"after": {"type": "tool", "names": ["verify"]}});
    json!([rule("allow", "verify"), with(with(rule("allow", "refund"), after), more)])
}

async fn verify(runtime: &Runtime, caller: &Caller, outcome: Option<Value>) {
    let cleared = gate(runtime, caller, "verify", json!({})).await.unwrap();
    if let Some(outcome) = outcome {
        runtime.report_for(caller, &cleared.call, serde_json::from_value(outcome).unwrap()).await.unwrap();
    }
}

async fn may_refund(runtime: &Runtime, caller: &Caller) -> bool {
    gate(runtime, caller, "refund", json!({})).await.is_ok()
}

async fn a_rule_allows_only_after_a_success_in_the_same_run(scratch: Scratch) {
    scratch.write("home/policies/desk.json", policies(json!({})).to_string());
    let (runtime, caller) = (scratch.runtime().build().unwrap(), unattended("desk").run("a"));
    let refusal = gate(&runtime, &caller, "refund", json!({})).await.unwrap_err();
    assert!(refusal.reason.contains("'allow-refund' allows it only after"), "{refusal:?}");
    let failures = [
        json!({"error": "no"}),
        json!({"timed_out": true}),
        json!({"exit_code": 1}),
        json!({"result": {"isError": true}}),
    ];
    for outcome in failures.map(Some).into_iter().chain([None]) {
        verify(&runtime, &caller, outcome).await;
        assert!(!may_refund(&runtime, &caller).await);
    }
    verify(&runtime, &caller, Some(json!({}))).await;
    assert!(may_refund(&runtime, &caller).await && may_refund(&runtime, &unattended("other").run("a")).await);
    let (token, unnamed) = (unattended("desk").run("a").run_owner("token"), unattended("desk"));
    verify(&runtime, &unnamed, Some(json!({}))).await;
    verify(&runtime, &token.clone().run("b"), Some(json!({}))).await;
    for stranger in [unattended("desk").run("b"), token, unnamed] {
        assert!(!may_refund(&runtime, &stranger).await, "{stranger:?}");
    }
}

#[tokio::test]
async fn the_result_can_be_tested_and_an_edit_starts_afresh() {
    let scratch = Scratch::with_policies(&policies(json!({})));
    let (runtime, caller) = (scratch.runtime().build().unwrap(), unattended("desk").run("a"));
    verify(&runtime, &caller, Some(json!({"result": {"verified": false}}))).await;
    assert!(may_refund(&runtime, &caller).await);
    let stricter = policies(json!({"after_result": {"type": "expression", "cel": "result.verified"}}));
    scratch.write("home/policies/test.json", stricter.to_string());
    for (result, passes) in
        [(json!({"verified": false}), false), (json!("ok"), false), (json!({"verified": true}), true)]
    {
        verify(&runtime, &caller, Some(json!({"result": result}))).await;
        assert_eq!(may_refund(&runtime, &caller).await, passes, "{result}");
    }
    let counts = scratch.run(&["policies", "replay", "--json"]).exits(0).lines().pop().unwrap();
    assert_eq!([&counts["unchanged"], &counts["newly_held"]], [7, 1]);
}

#[test]
fn it_can_demand_the_same_customer_and_reads_a_wrapped_result() {
    let more =
        json!({"after_same": "args.customer", "after_result": {"type": "expression", "cel": "result.ok"}});
    let line = |tool, customer: Value, more| {
        with(json!({"run": "r", "tool": tool, "arguments": {"customer": customer}}), more)
    };
    let lines = [
        line("verify", json!("a"), json!({"result": r#"{"ok": true}"#})),
        line(
            "verify",
            json!("b"),
            json!({"result": {"content": [{"type": "text", "text": r#"{"ok": true}"#}]}}),
        ),
        line("verify", json!("c"), json!({"result": r#"{"ok": false}"#})),
        line("verify", json!(null), json!({"result": {"ok": true}})),
    ];
    let refunds = [
        (json!("a"), "allow"),
        (json!("b"), "allow"),
        (json!("c"), "hold"),
        (json!("A"), "hold"),
        (json!(null), "hold"),
    ];
    let refunds = refunds.map(|(customer, expect)| line("refund", customer, json!({"expect": expect})));
    let file: String = lines.iter().chain(&refunds).map(|line| format!("{line}\n")).collect();
    let ran =
        Scratch::with_policies(&policies(more)).run_with_input(&["policies", "test", "--calls", "-"], file);
    ran.exits(0).says("with the same `args.customer`");
}
