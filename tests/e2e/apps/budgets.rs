use std::time::Duration;

use docket_runtime::{
    Answer, ApprovalMode, Caller, Clock, Effect, Outcome, OutcomeUnknown, RefusalKind, Runtime, Tool,
    ToolCall, ToolError,
};
use docket_tests::{Ran, Scratch, on_both_stores};
use serde_json::{Value, json};

use super::{daily_budget, gate, unattended};
use crate::tools::{rule, with};

on_both_stores! {
    fifty_processes_never_pass_the_sum,
    fifty_tasks_never_pass_the_sum,
    only_a_known_failure_gives_its_share_back,
    the_window_rolls_whatever_the_clock_did,
}

const HOUR: Duration = Duration::from_secs(3600);

fn desk(scratch: &Scratch, action: &str) -> (Runtime, Clock) {
    scratch.write("home/policies/desk.json", daily_budget(action).to_string());
    let clock = Clock::manual();
    (scratch.runtime().clock(clock.clone()).build().unwrap(), clock)
}

async fn passes(runtime: &Runtime, customer: impl Into<Value>, amount: impl Into<Value>) -> bool {
    let arguments = json!({"customer": customer.into(), "amount": amount.into()});
    gate(runtime, &unattended("desk"), "refund", arguments).await.is_ok()
}

async fn fifty_processes_never_pass_the_sum(scratch: Scratch) {
    scratch.write("home/policies/desk.json", daily_budget("block").to_string());
    let start = |number: usize| {
        let arguments = r#"{"customer": "c", "amount": 30}"#;
        scratch.start(&["gate", "--tool", "refund", "--args", arguments, "--agent", &number.to_string()])
    };
    let all: Vec<_> = (0..50).map(start).collect::<Vec<_>>().into_iter().map(Ran::wait).collect();
    assert_eq!(all.iter().filter(|ran| ran.status == Some(0)).count(), 16);
    assert_eq!(all.iter().filter(|ran| ran.stderr.contains("480 is used, so 30 more")).count(), 34);
    scratch.assert_verifies();
}

async fn fifty_tasks_never_pass_the_sum(scratch: Scratch) {
    let (runtime, _) = desk(&scratch, "block");
    let all = futures_util::future::join_all((0..50).map(|_| passes(&runtime, "c", 12.5))).await;
    assert_eq!(all.into_iter().filter(|passed| *passed).count(), 40);
}

async fn only_a_known_failure_gives_its_share_back(scratch: Scratch) {
    let (runtime, _) = desk(&scratch, "block");
    for (customer, outcome, is_given_back) in [
        ("a", json!({"error": "card declined"}), true),
        ("b", json!({"result": {"isError": true}}), true),
        ("c", json!({"result": "done"}), false),
        ("d", json!({"error": "no answer", "timed_out": true}), false),
        ("e", json!({"error": "no answer", "unknown": true}), false),
        ("g", json!({"error": "Request failed with status code 504"}), false),
        ("h", json!({"error": "An error occurred with our connection to the bank"}), false),
        ("i", json!({"error": "connection refused, so 500 was not sent"}), true),
        ("f", json!({"result": "", "exit_code": 1}), false),
    ] {
        let caller = unattended("desk");
        assert!(passes(&runtime, customer, 100).await);
        let cleared =
            gate(&runtime, &caller, "refund", json!({"customer": customer, "amount": 400})).await.unwrap();
        assert!(!passes(&runtime, customer, 1).await);
        // A report that is repeated frees nothing more.
        for _ in 0..2 {
            let outcome: Outcome = serde_json::from_value(outcome.clone()).unwrap();
            runtime.report_for(&caller, &cleared.call, outcome).await.unwrap();
        }
        assert!(!passes(&runtime, customer, 401).await);
        assert_eq!(passes(&runtime, customer, 400).await, is_given_back, "{outcome}");
    }
}

#[tokio::test]
async fn a_tool_that_cannot_know_keeps_its_share() {
    let refund = Tool::with_schema("refund", "", Effect::Writes, json!({}), async |arguments: Value| {
        Err::<(), ToolError>(match arguments["customer"].as_str().unwrap() {
            "declined" => "card declined".into(),
            "unknown" => OutcomeUnknown("no answer".into()).into(),
            "reset" => std::io::Error::from(std::io::ErrorKind::ConnectionReset).into(),
            "slow" => std::future::pending().await,
            _ => panic!("a fault in the tool"),
        })
    });
    let refund = refund.time_limit(Duration::from_millis(20));
    let runtime =
        Runtime::in_memory().policy(daily_budget("block").to_string()).tool(refund).build().unwrap();
    for customer in ["declined", "unknown", "reset", "slow", "panic"] {
        let call = ToolCall::new("refund", json!({"customer": customer, "amount": 500}));
        assert!(runtime.dispatch_tool(&unattended("desk"), call).await.refusal().is_none());
        assert_eq!(passes(&runtime, customer, 1).await, customer == "declined", "{customer}");
    }
}

async fn the_window_rolls_whatever_the_clock_did(scratch: Scratch) {
    let (runtime, clock) = desk(&scratch, "block");
    assert!(passes(&runtime, "c", 300).await);
    clock.advance(12 * HOUR);
    assert!(passes(&runtime, "c", 200).await && !passes(&runtime, "c", 1).await);
    clock.advance(12 * HOUR);
    assert!(!passes(&runtime, "c", 301).await && passes(&runtime, "c", 300).await);
    let right = clock.now();
    clock.advance(24 * 365 * HOUR);
    assert!(passes(&runtime, "ahead", 500).await);
    clock.set(right);
    assert!(!passes(&runtime, "ahead", 1).await);
    clock.advance(24 * HOUR);
    assert!(passes(&runtime, "ahead", 500).await);
}

#[tokio::test]
async fn sums_are_exact_and_a_key_has_one_total_however_it_is_spelled() {
    let scratch = Scratch::default();
    let (runtime, _) = desk(&scratch, "block");
    // As floats, these three add up to more than 500.
    for amount in [499.7, 0.1, 0.2] {
        assert!(passes(&runtime, "c", amount).await);
    }
    assert!(passes(&runtime, "c", 0).await && !passes(&runtime, "c", 1e-30).await);
    assert!(passes(&runtime, 42, 500).await && passes(&runtime, "Ab", 500).await);
    for same in [json!("42"), json!(42.0), json!(" 42"), json!("aB "), json!("A\u{200b}b")] {
        assert!(!passes(&runtime, same.clone(), 1).await, "{same}");
    }
    assert!(passes(&runtime, 420, 500).await);
}

#[tokio::test]
async fn what_cannot_be_measured_is_held_and_frees_nothing() {
    let runtime = Runtime::in_memory().policy(daily_budget("require_approval").to_string());
    let runtime = runtime.approver(|_| Some(Answer::grant("lead"))).build().unwrap();
    assert!(passes(&runtime, "c", 400).await);
    for (arguments, why) in [
        (json!({"customer": "c", "amount": -400}), "/amount is negative"),
        (json!({"customer": "c"}), "/amount is missing"),
        (json!({"customer": "c", "amount": "50"}), "cannot be checked"),
        (json!({"customer": "d", "amount": 1e300}), "too large"),
        (json!({"amount": 5}), "`args.customer` has no value"),
    ] {
        let cleared = gate(&runtime, &Caller::new("desk"), "refund", arguments).await.unwrap();
        assert!(cleared.token.is_some() && cleared.reason.contains(why), "{cleared:?}");
    }
    assert!(!passes(&runtime, "c", 51).await && passes(&runtime, "c", 50).await);
}

#[tokio::test]
async fn a_grant_does_not_pass_a_budget_that_ran_out_since_its_approver_looked() {
    let scratch = Scratch::default();
    let large = json!({"type": "argument", "path": "/amount", "gt": 200});
    let large = json!({"id": "large", "match": large, "action": "require_approval"});
    scratch.write("home/policies/large.json", large.to_string());
    let (runtime, _) = desk(&scratch, "require_approval");
    let caller = Caller::new("desk").approval(ApprovalMode::Park);
    let refund = || gate(&runtime, &caller, "refund", json!({"customer": "c", "amount": 400}));
    let first = refund().await.unwrap_err().token.unwrap();
    assert!(passes(&runtime, "c", 150).await);
    runtime.approvals().answer(&first, Answer::grant("lead")).await.unwrap().unwrap();
    let again = refund().await.unwrap_err();
    assert_eq!(again.kind, RefusalKind::ApprovalParked);
    assert!(again.reason.contains("150 is used"), "{again:?}");
    runtime.approvals().answer(&again.token.unwrap(), Answer::grant("lead")).await.unwrap().unwrap();
    assert!(refund().await.is_ok());
}

#[tokio::test]
async fn a_count_can_be_kept_for_each_key_across_agents() {
    let limit = json!({"limit": {"count": 1, "per": "hour", "by": "context.tenant"}});
    let policies = json!([rule("allow", "ping"), with(rule("block", "ping"), limit)]);
    let runtime = Runtime::in_memory().policy(policies.to_string()).build().unwrap();
    for (agent, tenant, expected) in [("a", "x", true), ("b", "x", false), ("a", "y", true)] {
        let caller = unattended(agent).context(json!({"tenant": tenant}));
        assert_eq!(gate(&runtime, &caller, "ping", json!({})).await.is_ok(), expected);
    }
}

#[test]
fn a_mistake_in_a_limit_is_named() {
    for (limit, said) in [
        (json!({"sum": "/amount", "per": "day"}), "\"max\" is missing"),
        (json!({"max": 5, "per": "day"}), "\"sum\" is missing"),
        (json!({"sum": "amount", "max": 5, "per": "day"}), "write \"/amount\""),
        (json!({"sum": "/amount", "max": "5", "per": "day"}), "without quotes"),
        (json!({"sum": "/amount", "max": 5, "count": 1, "per": "day"}), "write two rules"),
        (json!({"count": 1, "per": "day", "by": "arg.customer"}), "args"),
        (json!({"count": 1, "per": "day", "by": "/customer"}), "write \"args.customer\""),
        (json!({"count": 1, "per": "day", "by": "'args.customer'"}), "same text"),
        (json!({"count": 1, "per": "day", "by": "now"}), "another time"),
        (json!({"count": 1, "per": "1M"}), "minutes or months"),
        (json!({"sum": "args.amount", "max": 5, "per": "day"}), "write \"/amount\""),
    ] {
        let scratch = Scratch::with_policies(&with(rule("block", "refund"), json!({"limit": limit})));
        scratch.run(&["policies", "validate"]).exits(1).says(said);
    }
}

#[tokio::test]
async fn replay_gives_back_what_failed_and_keeps_what_may_not_have() {
    let scratch = Scratch::with_policies(&rule("allow", "refund"));
    let (runtime, caller) = (scratch.runtime().build().unwrap(), unattended("desk"));
    for outcome in [json!({"error": "declined"}), json!({"error": "no answer", "unknown": true}), json!({})] {
        let cleared =
            gate(&runtime, &caller, "refund", json!({"customer": "c", "amount": 300})).await.unwrap();
        runtime.report_for(&caller, &cleared.call, serde_json::from_value(outcome).unwrap()).await.unwrap();
    }
    scratch.write("candidate.json", daily_budget("block").to_string());
    let lines = scratch.run(&["policies", "replay", "candidate.json", "--json"]).exits(0).lines();
    assert_eq!([&lines[1]["unchanged"], &lines[1]["newly_blocked"]], [2, 1]);
    assert_eq!(lines[0]["seq"], 6);
}
