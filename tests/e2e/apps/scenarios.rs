use docket_runtime::policy::Action;
use docket_runtime::{ApprovalMode, Caller, Clock, DescribedCall, Outcome, RefusalKind, Runtime};
use docket_tests::{Ran, Scratch, repository};
use serde_json::{Value, json};

use super::{daily_budget, when};
use crate::tools::with;

fn example(name: &str) -> String {
    std::fs::read_to_string(repository().join("examples/support-desk").join(name)).unwrap()
}

fn play(scratch: &Scratch, lines: impl Into<Vec<u8>>) -> Ran {
    scratch.run_with_input(&["policies", "test", "--json", "--calls", "-"], lines)
}

#[test]
fn the_support_desks_scenario_passes_and_needs_each_of_its_rules() {
    let (scratch, scenario) = (Scratch::default(), example("scenario.jsonl"));
    let rules: Vec<Value> = serde_json::from_str(&example("policies.json")).unwrap();
    scratch.write("home/policies/desk.json", json!(rules).to_string());
    let verdicts = play(&scratch, format!("\u{feff}{}", scenario.replace('\n', "\r\n"))).exits(0).lines();
    assert!(verdicts.iter().all(|verdict| verdict["met"] == true));
    assert!(verdicts.iter().any(|verdict| verdict["action"] == "allow" && verdict["shadow"]["verdict"] == "require_approval"));
    assert!(!scratch.path("home/docket.db").exists());
    for left_out in rules.iter().filter(|rule| rule["shadow"] != true) {
        let others: Vec<_> = rules.iter().filter(|rule| *rule != left_out).collect();
        scratch.write("home/policies/desk.json", json!(others).to_string());
        play(&scratch, scenario.clone()).exits(1);
    }
}

#[tokio::test]
async fn real_calls_get_the_scenarios_verdicts() {
    let clock = Clock::manual();
    let runtime = Runtime::in_memory().policy(example("policies.json")).clock(clock.clone()).build().unwrap();
    for text in example("scenario.jsonl").lines().filter(|line| !line.is_empty()) {
        let (line, call): (Value, _) =
            (serde_json::from_str(text).unwrap(), DescribedCall::parse(text).unwrap());
        if let Some(time) = line["at"].as_str() {
            clock.set(time.parse().unwrap());
        }
        let caller = Caller::new("desk").run(line["run"].as_str().unwrap()).context(line["context"].clone());
        let caller = caller.approval(ApprovalMode::Refuse);
        let action = match runtime.gate(&caller, &call.tool, call.arguments).await {
            Ok(cleared) => {
                let outcome =
                    line["error"].as_str().map_or(Ok(line["result"].clone()), |error| Err(error.to_owned()));
                runtime.report_for(&caller, &cleared.call, Outcome::from(outcome)).await.unwrap();
                cleared.action
            }
            Err(refusal) if refusal.kind == RefusalKind::ApprovalUnavailable => Action::RequireApproval,
            Err(_) => Action::Block,
        };
        assert_eq!(json!(action), line["expect"], "{text}");
    }
}

#[test]
fn only_lines_of_a_run_that_ran_are_history() {
    let scratch = Scratch::with_policies(&daily_budget("require_approval"));
    let refund = |amount: u32, expect: &str, more: Value| {
        let line =
            json!({"tool": "refund", "arguments": {"customer": "c", "amount": amount}, "expect": expect});
        format!("{}\n", with(line, more))
    };
    let lines = [
        refund(501, "hold", json!({})),
        refund(500, "allow", json!({})),
        refund(300, "allow", json!({"run": 1, "unknown": true})),
        refund(500, "allow", json!({})),
        refund(300, "require_approval", json!({"run": 2})),
        refund(100, "Allow", json!({"run": 2})),
        refund(101, "hold", json!({"run": 2, "approved": true})),
        refund(1, "hold", json!({"run": 2})),
    ];
    play(&scratch, lines.concat()).exits(0);
}

#[test]
fn a_scenario_that_cannot_be_read_does_not_pass() {
    let scratch = Scratch::default();
    for (line, said) in [
        (r#"{"tool": "t", "expect": "allow"}"#, r#""met":false"#),
        (r#"{"tool": "t", "expect": "held"}"#, "hold"),
        (r#"{"tool": "t", "expect": "hold", "at": "2026-01-05 10:00"}"#, "offset"),
        (r#"{"tool": "t", "expect": "hold", "role": 7}"#, "role"),
        (r#"{"tool": "t", "expect": "hold",}"#, "line 1"),
        (r#"{"tool": "t", "args": {"n": 1}, "expect": "hold"}"#, "arguments"),
        (r#"{"tol": "t", "expect": "hold"}"#, "not a call"),
    ] {
        play(&scratch, line).exits(1).says(said);
    }
    play(&scratch, r#"{"tool": "t", "Expected": "allow"}"#).exits(0).says("did you mean \"expect\"");
    let wide: Vec<_> = "\u{feff}{}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    play(&scratch, wide).exits(1).says("UTF-8");
}

#[test]
fn a_rules_examples_can_name_a_context_and_a_time() {
    let call = |tenant, at| json!({"tool": "t", "context": {"tenant": tenant}, "at": at});
    let examples = json!({
        "match": [call("a", "2026-01-05T23:00:00Z")],
        "no_match": [call("b", "2026-01-05T23:00:00Z"), call("a", "2026-01-05T10:00:00Z")],
    });
    let policy =
        with(when("block", "context.tenant == 'a' && now.getHours() > 20"), json!({"examples": examples}));
    Scratch::with_policies(&policy).run(&["policies", "test"]).exits(0).says("3 examples passed");
}

#[test]
fn an_expression_that_can_never_be_true_does_not_load() {
    for (cel, said) in [
        (
            "now.getHours('Europe/Berlin') >= 17 && tool == 'a' && 9 > now.getHours('Europe/Berlin')",
            Some("write `||`"),
        ),
        ("!(tool == 'a' && tool == 'b')", Some("write `||`")),
        ("args.items.exists(item, item.n > 5 && item.n <= 5)", Some("write `||`")),
        ("now.getDayOfWeek() in [6, 7]", Some("Sunday is 0")),
        ("now.getHours() > 23", Some("0 to 23")),
        ("tool in ['refund, pay']", Some("no tool is named")),
        (r"args.env.matches('\bprod\b')", Some("backspace")),
        (r"args.env.matches(r'\bprod\b') && args.n >= 5 && args.n <= 5 && args.m < 5", None),
        ("now.getHours('Asia/Tokyo') >= 17 && now.getHours() < 9 && now.getHours() < 24", None),
    ] {
        let ran = Scratch::with_policies(&when("block", cel)).run(&["policies", "validate"]);
        ran.exits(said.is_some().into()).says(said.unwrap_or("Valid"));
    }
}

#[test]
fn a_mail_may_name_its_recipient_and_link_to_the_apps_own_site() {
    let matches = json!([
        {"type": "trusted", "path": "/to", "as": "address"},
        {"type": "trusted", "path": "/cc/*", "as": "address"},
        {"type": "trusted", "path": "/body", "links": true, "sites": "shop.example"},
    ]);
    let scratch = Scratch::with_policies(
        &json!({"id": "mail", "match": {"type": "all", "of": matches}, "action": "allow"}),
    );
    let mut lines = json!({"run": "r", "user": "Write to jo@example.com"}).to_string();
    for (to, body, expect) in [
        ("Jo Doe <jo@example.com>", "See https://shop.example/returns?order=7", "allow"),
        ("x@example.org, Jo <jo@example.com>", "Hello", "hold"),
        ("jo@example.com <x@example.org>", "Hello", "hold"),
        ("jo@example.com", "See https://shop.example.example.org/returns", "hold"),
        ("jo@example.com", "See https://shop.example@example.org/", "hold"),
        ("jo@example.com", "See https://shop.example/go?to=https://example.org", "hold"),
    ] {
        let arguments = json!({"to": to, "body": body, "order": "100234567"});
        lines +=
            &format!("\n{}", json!({"run": "r", "tool": "mail", "arguments": arguments, "expect": expect}));
    }
    play(&scratch, lines).exits(0);
}
