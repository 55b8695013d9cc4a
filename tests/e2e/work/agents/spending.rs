//! What stops an agent that costs money: budgets, its vendor's limits, crashes and spinning.

use docket_runtime::board::{Actor, NewTask, Verb};
use docket_tests::{Ran, Scratch, eventually};
use serde_json::{Value, json};

use crate::work::{add, outcomes, project, start, task, with_merging, work};

const TOTAL: &str = r#"total() { echo "{\"type\": \"result\", \"total_cost_usd\": $1, \"usage\": {\"input_tokens\": $1, \"output_tokens\": 1}}"; }"#;

fn run(scratch: &Scratch, dialect: &str, script: &str) -> Ran {
    let options = ["--until-empty", "--dialect", dialect];
    Ran::wait(start(scratch, &options[..if dialect.is_empty() { 1 } else { 3 }], script))
}

fn fleet(scratch: &Scratch) -> Value {
    scratch.run(&["fleet", "--json"]).json()
}

#[tokio::test]
async fn a_budget_stops_a_running_agent_but_not_one_that_has_finished() {
    let scratch = project(&with_merging("true"));
    let board = scratch.runtime().build().unwrap().board();
    scratch.write("home/config.toml", "[swarm]\ntask_budget = '$5'");
    ["Endless", "Dear"].into_iter().for_each(|title| add(&scratch, title));
    let agent = format!(
        "{TOTAL}; touch new; [ $DOCKET_TASK = task-2 ] && total 9 && exit; total 2; total 6; sleep 600"
    );
    let reports = run(&scratch, "claude", &agent).exits(0).lines();
    assert_eq!([&reports[0]["outcome"], &reports[1]["outcome"]], ["blocked", "advanced"]);
    assert!(reports[0]["reason"].as_str().unwrap().contains("of its budget"), "{reports:?}");
    assert_eq!(task(&scratch, "1")["spent"]["micro_usd"], 6_000_000);

    let ana = Actor::Person("ana".into());
    board.act(&ana, Verb::Add(NewTask { title: "Later".into(), ..Default::default() })).await.unwrap();
    board.act(&ana, Verb::Pause {}).await.unwrap();
    assert!(outcomes(run(&scratch, "claude", &agent).says("ana has paused the swarm")).is_empty());
    assert_eq!(fleet(&scratch)["workers"], json!([]));
}

#[test]
fn a_family_that_is_out_of_credit_rests_without_blame() {
    let cases = [
        (
            "claude",
            r#"echo '{"type":"result","is_error":true,"result":"You have hit your limit · resets 3pm (Europe/Berlin)"}'; exit 1"#,
        ),
        (
            "codex",
            r#"echo '{"type":"turn.failed","error":{"message":"Usage limit reached. Try again in 4 days 2 hours."}}'; exit 1"#,
        ),
        (
            "gemini",
            "echo 'TerminalQuotaError: You have exhausted your capacity on this model.\n    at classify (a.js:1)' >&2; exit 1",
        ),
        (
            "opencode",
            r#"echo '{"type":"error","error":{"name":"APIError","data":{"message":"Slow down","statusCode":429}}}'"#,
        ),
        (
            "docket",
            r#"echo '{"stop":"model_failed","reason":"the model answered 429 Too Many Requests"}'; exit 2"#,
        ),
        ("", "echo 'openai.RateLimitError: Error code: 429' >&2; exit 1"),
    ];
    for (dialect, script) in cases {
        let scratch = project(&with_merging("true"));
        add(&scratch, "Wait");
        assert_eq!(outcomes(run(&scratch, dialect, script).says("rests until")), ["interrupted"], "{script}");
        let shown = task(&scratch, "1");
        let first = &shown["runs"][0];
        assert_eq!(
            (&shown["status"], &first["failed"], &first["usage"]["input"]),
            (&json!("ready"), &json!(false), &json!(0))
        );
    }
}

#[test]
fn words_of_a_tool_or_a_model_rest_no_family() {
    let cases = [
        (
            "claude",
            r#"echo '{"type":"assistant","message":{"content":[{"text":"Error: rate limit exceeded"}]}}'; exit 1"#,
        ),
        (
            "codex",
            r#"echo '{"type":"item.completed","item":{"type":"command_execution","aggregated_output":"429 Too Many Requests"}}'; exit 1"#,
        ),
        ("", "echo 'FAILED test_api.py - AssertionError: expected 429 Too Many Requests'; exit 1"),
        ("", "echo 'Error: disk quota exceeded' >&2; exit 1"),
    ];
    for (dialect, script) in cases {
        let mut workflow = with_merging("true");
        workflow["attempts"] = 1.into();
        let scratch = project(&workflow);
        add(&scratch, "Fail");
        assert_eq!(outcomes(run(&scratch, dialect, script)), ["failed"], "{script}");
    }
}

#[test]
fn only_a_failure_before_any_work_is_a_crash() {
    for (script, is_crash) in [("echo 'no module named x' >&2; exit 1", true), ("touch tried; exit 1", false)]
    {
        let scratch = project(&with_merging("true"));
        add(&scratch, "Start");
        assert_eq!(work(&scratch, "implementer", script), ["failed"; 3]);
        let signals = fleet(&scratch)["signals"].to_string();
        assert_eq!(
            signals.contains("keeps crashing") && signals.contains("no module named x"),
            is_crash,
            "{signals}"
        );
    }
}

#[test]
fn a_harness_that_repeats_an_error_raises_a_signal_with_its_spend_and_again_once_dismissed() {
    let scratch = project(&with_merging("true"));
    add(&scratch, "Spin");
    let agent = format!(
        r#"{TOTAL}; for n in $(seq 600); do echo "turn $n: error: no such tool" >&2; total $n; sleep 0.3; done"#
    );
    let mut service = start(&scratch, &["--dialect", "claude"], &agent);
    let open = || {
        eventually("a signal", || {
            fleet(&scratch)["signals"].as_array()?.iter().find(|signal| signal["kind"] == "spinning").cloned()
        })
    };
    let first = open();
    assert!(first["summary"].as_str().unwrap().contains("So far: $"), "{first}");
    scratch.run(&["signals", "dismiss", first["id"].as_str().unwrap()]).exits(0);
    assert_ne!(open()["id"], first["id"]);
    service.kill().and_then(|()| service.wait()).unwrap();
}
