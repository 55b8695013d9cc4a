use docket_runtime::{
    Answer, ApprovalMode, Caller, Effect, RefusalKind, RunningCall, Runtime, Tool, ToolCall,
};
use docket_tests::Scratch;
use serde_json::{Value, json};

use super::{gate, unattended, when};
use crate::tools::{rule, with};

const SECRET: &str = "s3cr3t-of-the-session";

fn own_customer() -> Value {
    json!([rule("allow", "refund"), when("block", "args.customer != context.customer")])
}

#[test]
fn rules_read_the_context_from_the_command_line_and_over_http() {
    let scratch = Scratch::with_policies(&own_customer());
    let (token, service) = (scratch.token("app", "agent"), scratch.serve(&[]));
    for (context, passes) in
        [(json!({"customer": "a"}), true), (json!({"customer": "b"}), false), (json!({}), false)]
    {
        // The model's own claim about the context counts for nothing.
        let arguments = json!({"customer": "a", "context": {"customer": "a"}});
        let words =
            ["gate", "--tool", "refund", "--args", &arguments.to_string(), "--context", &context.to_string()];
        scratch.run(&words).exits(i32::from(!passes));
        let mut remote = scratch.docket(&words);
        remote.env("DOCKET_SERVER", &service.url).env("DOCKET_TOKEN", &token);
        assert_eq!(remote.output().unwrap().status.success(), passes);
        let call = json!({"tool": "refund", "arguments": arguments, "context": context});
        assert_eq!(service.post("/calls", &token, &call).1["allowed"], passes);
    }
}

#[test]
fn a_context_that_cannot_be_read_refuses_the_call() {
    let scratch = Scratch::with_policies(&rule("allow", "refund"));
    let large = json!({"notes": "x".repeat(9000)}).to_string();
    for (context, said) in
        [("[1]", "one JSON object"), (r#"{"a": 1, "a": 2}"#, "each key once"), (&large, "8192")]
    {
        scratch.run(&["gate", "--tool", "refund", "--context", context]).exits(1).says("context").says(said);
    }
}

#[tokio::test]
async fn approvers_see_it_masked_and_their_grant_holds_for_it_alone() {
    let mask = json!({"id": "mask", "match": {"type": "regex", "pattern": "\\w+@example\\.com"}, "action": "redact"});
    let scratch = Scratch::with_policies(&mask);
    let runtime = scratch.runtime().build().unwrap();
    let of = |tenant| {
        let context = json!({"tenant": tenant, "api_token": SECRET, "user": "buyer@example.com"});
        Caller::new("desk").approval(ApprovalMode::Park).context(context)
    };
    let token = gate(&runtime, &of("north"), "refund", json!({})).await.unwrap_err().token.unwrap();
    let shown = scratch.run(&["approvals"]).says("tenant=\"north\"").stdout;
    runtime.approvals().answer(&token, Answer::grant("lead")).await.unwrap().unwrap();
    let other = gate(&runtime, &of("south"), "refund", json!({})).await.unwrap_err();
    assert_eq!(other.kind, RefusalKind::ApprovalParked);
    assert!(gate(&runtime, &of("north"), "refund", json!({})).await.is_ok());
    let last = scratch.entries().pop().unwrap();
    assert_eq!(last["detail"]["context"]["tenant"], "north");
    for text in [shown, json!(scratch.entries()).to_string()] {
        assert!(!text.contains(SECRET) && !text.contains("buyer@"), "{text}");
    }
}

#[test]
fn an_answer_for_the_project_holds_for_its_context_alone() {
    let scratch = Scratch::default();
    let gate = |context| scratch.run(&["gate", "--tool", "mcp__crm__sync", "--park", "--context", context]);
    gate(r#"{"tenant": "north"}"#).exits(1);
    scratch.run(&["approve", &scratch.pending(1)[0], "--for", "project", "--yes"]).exits(0);
    for _ in 0..2 {
        gate(r#"{"tenant": "north"}"#).exits(0);
    }
    gate(r#"{"tenant": "south"}"#).exits(1);
}

#[tokio::test]
async fn a_tool_is_told_its_caller_and_the_log_keeps_no_secret_that_it_repeats() {
    let tool = Tool::with_call("whoami", "", Effect::Reads, async |_: Value, call: RunningCall| {
        Ok(json!([call.id, call.agent, call.role, call.run, call.context["api_token"]]))
    });
    let runtime = Runtime::in_memory().tool(tool).build().unwrap();
    let caller = Caller::new("desk").role("support").run("r").context(json!({"api_token": SECRET}));
    let result = runtime.dispatch_tool(&caller, ToolCall::new("whoami", "{}")).await;
    assert_eq!(result.output.unwrap(), json!([result.call, "desk", "support", "r", SECRET]));
    assert!(!crate::tools::last_detail(&runtime).to_string().contains(SECRET));
    assert!(!format!("{caller:?}").contains(SECRET));
}

#[tokio::test]
async fn rules_for_a_reported_result_read_it_too() {
    let leak = with(when("block", "result.owner != context.customer"), json!({"hook": "post_tool_call"}));
    let runtime =
        Runtime::in_memory().policy(json!([rule("allow", "find"), leak]).to_string()).build().unwrap();
    for (owner, is_shown) in [("a", true), ("b", false)] {
        let caller = unattended("desk").context(json!({"customer": "a"}));
        let cleared = gate(&runtime, &caller, "find", json!({})).await.unwrap();
        // A report that is repeated gets the same answer.
        for _ in 0..2 {
            let result = runtime.report(&cleared.call, Ok(json!({"owner": owner}))).await.unwrap();
            assert_eq!(result.output.is_ok(), is_shown);
        }
    }
}

#[test]
fn replay_has_the_context_unless_it_was_masked() {
    let scratch = Scratch::with_policies(&rule("allow", "refund"));
    for context in
        [json!({"customer": "a"}), json!({"customer": "b"}), json!({"customer": "b", "api_token": SECRET})]
    {
        let (arguments, context) = (r#"{"customer": "a"}"#, context.to_string());
        scratch.run(&["gate", "--tool", "refund", "--args", arguments, "--context", &context]).exits(0);
    }
    scratch.write("candidate.json", own_customer().to_string());
    let counts =
        scratch.run(&["policies", "replay", "candidate.json", "--json"]).exits(0).lines().pop().unwrap();
    assert_eq!([&counts["unchanged"], &counts["newly_blocked"], &counts["unjudged"]], [1, 1, 1]);
}

#[test]
fn an_agents_command_cannot_act_as_the_app() {
    let allow =
        json!({"id": "docket", "match": {"type": "command", "commands": ["docket"]}, "action": "allow"});
    let scratch = Scratch::with_policies(&allow);
    let action =
        |line| scratch.run(&["policies", "test", "--json", "--command", line]).json()["action"].clone();
    assert_eq!([action("docket gate --tool t"), action("docket outcome call-1 --error no")], ["allow"; 2]);
    assert_eq!(
        [action("docket gate --tool t --context {}"), action("env docket exec --context={} -c ls")],
        ["block"; 2]
    );
    scratch.write("home/policies/budget.json", super::daily_budget("block").to_string());
    assert_eq!(action("docket outcome call-1 --error no"), "block");
}

#[test]
fn a_misspelt_part_of_a_call_over_http_is_refused_and_not_left_out() {
    let scratch = Scratch::with_policies(&rule("allow", "refund"));
    let (token, service) = (scratch.token("app", "agent"), scratch.serve(&[]));
    for (field, status) in [("args", 400), ("contxt", 400), ("runId", 400), ("role", 200), ("trace", 200)] {
        assert_eq!(
            service.post("/calls", &token, &json!({"tool": "refund", field: "x"})).0,
            status,
            "{field}"
        );
    }
}

#[test]
fn secrets_as_customers_type_them_are_masked_and_their_complaints_are_not() {
    let redactor = docket_runtime::Redactor::default();
    for (text, secret) in [
        ("My password is correcthorse.", "correcthorse"),
        ("my PIN is 4821, thanks", "4821"),
        ("exp 12/29 cvv 737", "737"),
    ] {
        assert!(!redactor.text(text).contains(secret), "{text}");
    }
    assert!(!redactor.value(&json!({"verification_code": "445566"})).to_string().contains("445566"));
    for text in [
        "my password is incorrect",
        "my password is not working",
        "connect pin 13 to ground",
        "pin 1024.5 mm away",
    ] {
        assert_eq!(redactor.text(text).as_str(), text);
    }
}
