use docket_runtime::{Answer, Caller, Runtime};
use docket_tests::Scratch;
use serde_json::{Value, json};

use super::{daily_budget, gate, unattended};
use crate::tools::{rule, with};

fn in_shadow(policy: Value) -> Value {
    with(policy, json!({"shadow": true}))
}

#[tokio::test]
async fn a_shadow_rule_is_logged_and_summed_up_and_changes_nothing() {
    let mask = json!({"id": "mask", "hook": "pre_output", "match": {"type": "regex", "pattern": "price"}, "action": "redact"});
    let shadows =
        [rule("block", "send"), rule("allow", "close"), rule("block", "wipe"), rule("block", "unused"), mask];
    let scratch =
        Scratch::with_policies(&shadows.map(in_shadow).into_iter().chain([rule("allow", "send")]).collect());
    let answer = |request: &docket_runtime::Request| {
        Some(if request.tool.as_str() == "wipe" { Answer::grant("lead") } else { Answer::deny("lead") })
    };
    let (runtime, caller) = (scratch.runtime().approver(answer).build().unwrap(), Caller::new("desk"));
    let cleared = gate(&runtime, &caller, "send", json!({"to": "a"})).await.unwrap();
    assert_eq!((cleared.rules, cleared.warnings), (vec!["allow-send".to_owned()], vec![]));
    let logged = &scratch.entries().pop().unwrap()["detail"];
    assert_eq!([&logged["verdict"], &logged["shadow"]["verdict"]], ["allow", "block"]);
    assert!(gate(&runtime, &caller, "close", json!({})).await.is_err());
    assert!(gate(&runtime, &caller, "wipe", json!({})).await.is_ok());
    assert_eq!(runtime.screen_output(&caller, "the price").await.unwrap().text, "the price");

    let fields = ["id", "applied", "would_block", "would_allow", "overrules_approvals", "overrules_denials"];
    let summary = scratch.run(&["policies", "shadow", "--json"]).exits(0).lines();
    assert_eq!(
        summary.iter().map(|rule| json!(fields.map(|field| &rule[field]))).collect::<Value>(),
        json!([
            ["allow-close", 1, 0, 1, 0, 1],
            ["block-send", 1, 1, 0, 0, 0],
            ["block-unused", 0, 0, 0, 0, 0],
            ["block-wipe", 1, 1, 0, 1, 0],
            ["mask", 1, 0, 0, 0, 0],
        ])
    );
    scratch
        .run(&["policies", "shadow"])
        .says("It would have blocked 1.")
        .says("send to=\"a\"")
        .says("A person denied 1");
    scratch.run(&["policies", "list"]).says("in shadow");
}

#[tokio::test]
async fn a_budget_in_shadow_counts_and_keeps_its_total_once_in_force() {
    let mut policies = daily_budget("block");
    policies[1]["shadow"] = true.into();
    let scratch = Scratch::with_policies(&policies);
    let (runtime, caller) = (scratch.runtime().build().unwrap(), unattended("desk"));
    let refund = || gate(&runtime, &caller, "refund", json!({"customer": "c", "amount": 300}));
    assert!(refund().await.is_ok() && refund().await.is_ok());
    assert_eq!(scratch.run(&["policies", "shadow", "--json"]).json()["would_block"], 1);
    scratch.write("home/policies/test.json", daily_budget("block").to_string());
    assert!(refund().await.unwrap_err().reason.contains("600 is used"));
}

#[tokio::test]
async fn a_shadow_rule_that_cannot_be_run_refuses_nothing() {
    let slow =
        json!({"id": "slow", "match": {"type": "regex", "pattern": "(a*)*\\1(?=b)c"}, "action": "block"});
    for (is_shadow, passes) in [(false, false), (true, true)] {
        let policies = json!([rule("allow", "send"), with(slow.clone(), json!({"shadow": is_shadow}))]);
        let runtime = Runtime::in_memory().policy(policies.to_string()).build().unwrap();
        let arguments = json!({"text": "a".repeat(60) + " bc"});
        assert_eq!(gate(&runtime, &unattended("desk"), "send", arguments).await.is_ok(), passes);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_shadow_rule_does_not_shape_the_sandbox() {
    let scratch = Scratch::initialised();
    let hide = json!({"id": "hide", "match": {"type": "path", "globs": ["**/notes.txt"]}, "action": "block"});
    scratch.write("home/policies/trial.json", in_shadow(hide).to_string());
    scratch.write("ws/notes.txt", "in plain view");
    scratch
        .run(&["exec", "--workspace", "ws", "--unattended", "-c", "cat notes.txt"])
        .exits(0)
        .says("in plain view");
    assert_eq!(scratch.run(&["policies", "shadow", "--json"]).json()["would_block"], 1);
}
