use std::time::Duration;

use docket_runtime::{
    Answer, CallError, Caller, Config, Effect, RefusalKind, Runtime, Tool, ToolCall, ToolError,
};
use docket_tests::Scratch;
use serde_json::{Value, json};

use crate::tools::*;

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Refund {
    order: String,
    amount: u32,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Nothing {}

fn refund() -> Tool {
    Tool::new("billing.refund", "Refunds an order", Effect::Reads, async |refund: Refund| {
        Ok(format!("{} for {}", refund.amount, refund.order))
    })
}

#[tokio::test]
async fn calls_and_results_take_each_providers_shape() {
    let runtime = Runtime::in_memory().tool(refund()).build().unwrap();
    let (openai, anthropic) = (&runtime.openai_tools()[0], &runtime.anthropic_tools()[0]);
    assert_eq!(
        (&openai["type"], &openai["function"]["name"]),
        (&json!("function"), &json!("billing_refund"))
    );
    assert_eq!(anthropic["input_schema"]["required"], json!(["order", "amount"]));
    assert_eq!(openai["function"]["parameters"], anthropic["input_schema"]);
    let flat = &runtime.openai_responses_tools()[0];
    assert_eq!((&flat["name"], &flat["parameters"]), (&anthropic["name"], &anthropic["input_schema"]));

    let caller = Caller::new("agent");
    let item = json!({"id": "c1", "type": "function", "function": {"name": "billing_refund", "arguments": r#"{"order":"o1","amount":5}"#}});
    let result = runtime.dispatch_tool(&caller, ToolCall::from_openai(&item)).await;
    assert_eq!(result.to_openai(), json!({"role": "tool", "tool_call_id": "c1", "content": "5 for o1"}));
    assert_eq!(last_detail(&runtime)["tool"], "billing.refund");

    let item = json!({"type": "function_call", "id": "fc", "call_id": "c2", "name": "billing_refund", "arguments": r#"{"order":"o2","amount":6}"#});
    let result = runtime.dispatch_tool(&caller, ToolCall::from_openai(&item)).await;
    assert_eq!(
        result.to_openai_responses(),
        json!({"type": "function_call_output", "call_id": "c2", "output": "6 for o2"})
    );

    let block = json!({"type": "tool_use", "id": "t1", "name": "billing_refund", "input": {"order": "o1"}});
    let result = runtime.dispatch_tool(&caller, ToolCall::from_anthropic(&block)).await.to_anthropic();
    assert_eq!((&result["tool_use_id"], &result["is_error"]), (&json!("t1"), &json!(true)));
}

#[tokio::test]
async fn empty_arguments_run_as_an_empty_object() {
    let runs = Runs::default();
    let runtime = Runtime::in_memory().tool(runs.tool("ping", Effect::Reads)).build().unwrap();
    for arguments in [json!(""), json!(" "), json!("null"), json!(null), json!("{}")] {
        call(&runtime, "ping", arguments).await.output.unwrap();
    }
    assert_eq!(runs.all(), vec![json!({}); 5]);
}

#[tokio::test]
async fn a_refusal_tells_the_model_how_to_repair_the_call() {
    let runtime = Runtime::in_memory().tool(refund()).build().unwrap();
    for (tool, arguments, advice) in [
        (
            "billing.refund",
            r#"{"order":"o1","amount":"5"}"#,
            r#"/amount is not of type "integer" (it is a string)"#,
        ),
        ("billing.refund", r#"{"order":"o1"}"#, r#"/amount is required (of type "integer")"#),
        (
            "billing.refund",
            r#"{"order":"o1","amount":5,"amt":1}"#,
            "/amt is not a known field (the fields are: order, amount)",
        ),
        ("billing.refund", r#"{"order":"o1","amount":5000000000}"#, "/amount"),
        ("billing.refund", r#"{"order":"o1","amou"#, "cut off"),
        ("billing.refund", "```json\n{}\n```", "Markdown fence"),
        ("billing.refund", r#"{"order":"o1","amount":9,"amount":5}"#, r#"the key "amount" appears twice"#),
        ("billing.refund", "[1]", "must be one JSON object"),
        ("biling_refund", "{}", "The nearest are: billing_refund"),
        ("zzz", "{}", "The tools include: billing_refund"),
    ] {
        let text = call(&runtime, tool, arguments.into()).await.text();
        assert!(text.starts_with("REFUSED [invalid_call]: ") && text.contains(advice), "{text}");
    }
    assert_eq!(actions(&runtime), vec!["call.refused"; 10]);
}

#[tokio::test]
async fn long_ids_keep_their_digits_in_the_tool_and_the_log() {
    let (scratch, runs) = (Scratch::default(), Runs::default());
    let runtime = scratch.runtime().tool(runs.tool("get", Effect::Reads)).build().unwrap();
    let arguments = r#"{"id":9223372036854775809,"other":-1234567890123456789}"#;
    call(&runtime, "get", arguments.into()).await.output.unwrap();
    assert_eq!(runs.all()[0].to_string(), arguments);
    let longer = r#"{"id":123456789012345678901234567890}"#;
    scratch.run(&["gate", "--tool", "get", "--read-only", "--args", longer]).exits(0);
    scratch.run(&["audit", "export"]).says(arguments).says(longer);
}

#[tokio::test]
async fn size_and_depth_are_limited_by_settings() {
    let nested = |depth: usize| format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth));
    let sized = |bytes: usize| json!({"a": "x".repeat(bytes - 8)});
    let mut small = Config::default();
    (small.limits.argument_bytes, small.limits.argument_depth) = (100, 3);
    for (config, bytes, depth) in [(Config::default(), 8 << 20, 64), (small, 100, 3)] {
        let runtime = Runtime::in_memory()
            .config(config)
            .tool(Runs::default().tool("t", Effect::Reads))
            .build()
            .unwrap();
        let parsed = |text: String| serde_json::from_str::<Value>(&text).unwrap();
        for fits in [nested(depth).into(), parsed(nested(depth)), sized(bytes.min(1000))] {
            assert_eq!(kind(&call(&runtime, "t", fits).await), None);
        }
        for too_much in [
            nested(depth + 1).into(),
            parsed(nested(depth + 1)),
            "[".repeat(90).into(),
            sized(bytes + 1),
            sized(bytes + 1).to_string().into(),
        ] {
            assert!(call(&runtime, "t", too_much).await.text().contains("limit of"));
        }
    }
}

#[tokio::test]
async fn the_log_keeps_an_excerpt_and_the_tool_gets_it_all() {
    let (scratch, runs) = (Scratch::default(), Runs::default());
    let runtime = scratch.runtime().tool(runs.tool("t", Effect::Reads)).build().unwrap();
    let body = "long text ".repeat(20_000);
    call(&runtime, "t", json!({"body": body})).await.output.unwrap();
    assert_eq!(runs.all()[0]["body"], body);
    let digest = hex::encode(<sha2::Sha256 as sha2::Digest>::digest(&body));
    assert!(scratch.run(&["audit", "export"]).says(&digest).stdout.len() < 20_000);
}

#[tokio::test]
async fn a_tool_that_fails_panics_or_hangs_is_an_outcome() {
    type Outcome = Result<(), ToolError>;
    let brief = Duration::from_millis(30);
    let tools = [
        Tool::new("fails", "", Effect::Reads, async |_: Nothing| -> Outcome { Err("no such order".into()) }),
        Tool::new("panics", "", Effect::Reads, async |_: Nothing| -> Outcome { panic!("out of cheese") }),
        Tool::blocking("panics_on_a_thread", "", Effect::Reads, |_: Nothing| -> Outcome {
            panic!("out of cheese")
        }),
        Tool::new("hangs", "", Effect::Reads, |_: Nothing| std::future::pending::<Outcome>())
            .time_limit(brief),
        Tool::blocking("blocks", "", Effect::Reads, |_: Nothing| -> Outcome {
            loop {
                std::thread::park()
            }
        })
        .time_limit(brief),
    ];
    let runtime = Runtime::in_memory().build().unwrap().with_tools(tools).unwrap();
    for (tool, text, status) in [
        ("fails", "ERROR: no such order", "error"),
        ("panics", "ERROR: the tool panicked: out of cheese", "panic"),
        ("panics_on_a_thread", "ERROR: the tool panicked: out of cheese", "panic"),
        ("hangs", "ERROR: the tool timed out after 30ms", "timeout"),
        ("blocks", "ERROR: the tool timed out after 30ms", "timeout"),
    ] {
        assert!(call(&runtime, tool, json!({})).await.text().starts_with(text), "{tool}");
        assert_eq!(last_detail(&runtime)["status"], status);
    }
    assert!(runtime.audit().verify(None, &mut |_, _| {}).unwrap().is_ok());
}

#[tokio::test]
async fn a_call_dropped_at_any_point_leaves_no_decision_without_an_outcome() {
    let scratch = Scratch::default();
    let slow = Tool::new("slow", "", Effect::Reads, async |_: Nothing| {
        tokio::task::yield_now().await;
        Ok(())
    });
    let runtime = scratch.runtime().tool(slow).build().unwrap();
    for polls in 1..12 {
        let mut calls = Box::pin(futures_util::future::join_all(
            (0..polls % 3 + 1).map(|_| call(&runtime, "slow", json!({}))),
        ));
        for _ in 0..polls {
            if futures_util::FutureExt::now_or_never(calls.as_mut()).is_some() {
                break;
            }
            std::thread::sleep(Duration::from_millis(polls % 2));
        }
    }
    drop(runtime);
    let count = |action: &str| scratch.actions().iter().filter(|found| *found == action).count();
    assert!(count("call.allowed") > 5);
    assert_eq!(count("call.allowed"), count("call.finished"));
    scratch.run(&["audit", "export"]).says(r#""status":"cancelled""#);
}

#[tokio::test]
async fn results_pass_the_post_tool_call_rules() {
    let on_result = |pattern: &str, action: &str| json!({"id": action, "hook": "post_tool_call", "match": {"type": "regex", "pattern": pattern}, "action": action});
    let policies = json!([
        on_result("^classified", "block"),
        on_result(r"\d{3}-\d{4}", "redact"),
        on_result("stale", "warn"),
        on_result("salary", "require_approval")
    ]);
    let approver = |request: &docket_runtime::Request| {
        Some(if request.rendered.contains("mine") { Answer::grant("ana") } else { Answer::deny("ana") })
    };
    let runtime = Runtime::in_memory()
        .policy(policies)
        .approver(approver)
        .tool(Runs::default().tool("echo", Effect::Reads))
        .build()
        .unwrap();
    let echo = async |text: &str| call(&runtime, "echo", json!({"v": text})).await;

    assert_eq!(echo("call 555-0100").await.output.unwrap(), json!({"v": "call [REDACTED:policy]"}));
    assert_eq!(echo("stale").await.warnings, ["policy 'warn': the pattern matches"]);
    assert_eq!(
        echo("salary, mine, 555-0100").await.output.unwrap(),
        json!({"v": "salary, mine, [REDACTED:policy]"})
    );
    for (text, expected) in
        [("classified plans", RefusalKind::GateDenied), ("salary, theirs", RefusalKind::ApprovalDenied)]
    {
        let result = echo(text).await;
        assert!(
            matches!(&result.output, Err(CallError::Withheld(refusal)) if refusal.kind == expected),
            "{result:?}"
        );
        assert!(!result.text().contains(text));
    }

    let unattended = Caller::new("agent").approval(docket_runtime::ApprovalMode::Refuse);
    let spec = docket_runtime::ToolSpec::new("look", Effect::Reads);
    let cleared = runtime.gate(&unattended, &spec, json!({})).await.unwrap();
    let reported = runtime.report(&cleared.call, Ok("salary, mine".into())).await.unwrap();
    assert!(reported.text().starts_with("REFUSED [approval_unavailable]"), "{reported:?}");
}

#[tokio::test]
async fn input_and_replies_pass_their_own_hooks() {
    let on = |hook: &str, action: &str| json!({"id": hook, "hook": hook, "match": {"type": "regex", "pattern": r"^price: \d+$"}, "action": action});
    let runtime = Runtime::in_memory()
        .policy(json!([on("pre_input", "block"), on("pre_output", "redact")]))
        .build()
        .unwrap();
    let (caller, text) = (Caller::new("agent"), "Hello\r\nPrice: 40\r\nBye");
    assert_eq!(runtime.screen_input(&caller, "Hello").await.unwrap().text, "Hello");
    assert_eq!(runtime.screen_input(&caller, text).await.unwrap_err().kind, RefusalKind::GateDenied);
    assert_eq!(runtime.screen_output(&caller, text).await.unwrap().text, "Hello\r\n[REDACTED:policy]\r\nBye");
    assert_eq!(actions(&runtime), ["text.allowed", "text.refused", "text.allowed"]);
}

#[test]
fn a_tool_that_cannot_be_judged_is_not_registered() {
    let tool = |name: &str, schema: Value| Runs::default().tool_with_schema(name, Effect::Reads, schema);
    let runtime = Runtime::in_memory().build().unwrap();
    for tools in [
        vec![tool("a", json!({})), tool("a", json!({}))],
        vec![tool("a b=1", json!({}))],
        vec![tool("a", json!({"type": "dict"}))],
    ] {
        assert!(runtime.with_tools(tools).is_err());
    }
    let names =
        runtime.with_tools([tool("a.b", json!({})), tool("a_b", json!({}))]).unwrap().anthropic_tools();
    assert_ne!(names[0]["name"], names[1]["name"]);
}
