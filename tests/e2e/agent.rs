use std::sync::{Arc, Mutex};

use docket_runtime::agent::{Agent, Anthropic, Conversation, OpenAi, Stop, Turn, Usage};
use docket_runtime::{ApprovalMode, Caller, Effect, Runtime, Tool};
use docket_tests::{Ran, Scratch, host};
use serde_json::{Value, json};

use crate::model_api::{ModelApi, calls, says};
use crate::tools::*;

/// The tools `look`, which reads, and `pay`, which is held, under a `[turn]` table.
struct App {
    scratch: Scratch,
    runs: Runs,
}

impl App {
    fn new(limits: &str) -> Self {
        let on_text = |hook: &str, word: &str| json!({"id": hook, "hook": hook, "match": {"type": "regex", "pattern": word}, "action": "block"});
        let scratch = Scratch::with_policies(&json!([
            on_text("pre_input", "jailbreak"),
            on_text("pre_output", "discount")
        ]));
        scratch.write("home/config.toml", format!("[turn]\n{limits}"));
        Self { scratch, runs: Runs::default() }
    }

    fn runtime(&self) -> Runtime {
        self.scratch
            .runtime()
            .tools([self.runs.tool("look", Effect::Reads), self.runs.tool("pay", Effect::Writes)])
            .build()
            .unwrap()
    }

    async fn turn(&self, api: &ModelApi, conversation: &mut Conversation, input: &str) -> Turn {
        self.runtime().run_agent_turn(&Caller::new("bot"), &agent(api), conversation, input).await
    }
}

fn agent(api: &ModelApi) -> Agent {
    Agent::new(Arc::new(OpenAi::new(&api.url, "the-key", "small").unwrap()), "Be brief.").fallback("No.")
}

#[tokio::test]
async fn the_log_has_each_prompt_once() {
    let (app, mut conversation) = (App::new(""), Conversation::default());
    for input in ["first", "second"] {
        let api =
            ModelApi::replying([calls(&[("look", "{}")]), calls(&[("look", r#"{"n": 1}"#)]), says("Done.")]);
        app.turn(&api, &mut conversation, input).await;
    }
    let calls = app.scratch.entries().into_iter().filter(|entry| entry["action"] == "call.allowed");
    let prompts: Value = calls.map(|entry| entry["detail"]["prompt"].clone()).collect();
    assert_eq!(prompts, json!(["first", null, "second", null]));
}

#[tokio::test]
async fn calls_run_together_and_each_is_answered_under_its_own_id() {
    let meeting = Arc::new(tokio::sync::Barrier::new(2));
    let meet = Tool::with_schema("meet", "", Effect::Reads, json!({}), move |_: Value| {
        let meeting = meeting.clone();
        async move { Ok((meeting.wait().await, "met").1) }
    });
    let api = ModelApi::replying([calls(&[("meet", "{}"), ("meet", "{oops"), ("meet", "")]), says("Done.")]);
    let runtime = Runtime::in_memory().tool(meet).build().unwrap();
    let turn = tokio::spawn({
        let agent = agent(&api);
        async move {
            runtime.run_agent_turn(&Caller::new("bot"), &agent, &mut Conversation::default(), "go").await
        }
    });
    let Turn { stop, text, usage, .. } = turn.await.unwrap();
    assert_eq!(
        (stop, &*text, usage),
        (Stop::Answered, "Done.", Some(Usage { input: 200, cached: 0, output: 20 }))
    );
    let messages = api.requests()[1]["messages"].as_array().unwrap().clone();
    let told: Vec<_> = messages[3..]
        .iter()
        .map(|result| result["content"].as_str().unwrap().split(':').next().unwrap())
        .collect();
    assert_eq!(told, ["met", "REFUSED [invalid_call]", "met"]);
    let ids: std::collections::HashSet<_> =
        messages[3..].iter().map(|result| result["tool_call_id"].to_string()).collect();
    assert_eq!(
        ids,
        messages[2]["tool_calls"].as_array().unwrap().iter().map(|call| call["id"].to_string()).collect()
    );
    assert_eq!(ids.len(), 3);
}

#[tokio::test]
async fn it_speaks_anthropics_api() {
    let usage = json!({"input_tokens": 1, "cache_read_input_tokens": 10, "cache_creation_input_tokens": 100, "output_tokens": 5});
    let api = ModelApi::replying([
        json!({"status": 529, "headers": {"retry-after": "0"}}),
        json!({"content": [{"type": "tool_use", "id": "t1", "name": "look", "input": {"at": 1}}], "usage": usage}),
        json!({"content": [{"type": "text", "text": "Seen."}], "usage": usage}),
    ]);
    let agent = Agent::new(Arc::new(Anthropic::new(&api.url, "k", "small").unwrap()), "");
    let turn = App::new("")
        .runtime()
        .run_agent_turn(&Caller::new("bot"), &agent, &mut Conversation::default(), "go")
        .await;
    assert_eq!((&*turn.text, turn.usage), ("Seen.", Some(Usage { input: 222, cached: 20, output: 10 })));
    let result = json!({"type": "tool_result", "tool_use_id": "t1", "content": r#"{"at":1}"#, "is_error": false, "cache_control": {"type": "ephemeral"}});
    assert_eq!(api.requests()[2]["messages"][2], json!({"role": "user", "content": [result]}));
}

#[tokio::test]
async fn only_passing_failures_are_tried_again_and_the_key_is_never_shown() {
    let cases = [
        (json!({"status": 429, "headers": {"retry-after-ms": "1"}}), 3),
        (json!({"status": 503, "headers": {"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}}), 3),
        (json!({"status": 429, "headers": {"retry-after": "3600"}}), 1),
        (json!({"status": 500, "headers": {"x-should-retry": "false"}}), 1),
        (json!({"status": 401, "error": {"message": "bad key the-key"}}), 1),
        (json!({"choices": []}), 1),
    ];
    for (reply, tries) in cases {
        let api = ModelApi::replying([reply.clone()]);
        let turn = App::new("").turn(&api, &mut Conversation::default(), "go").await;
        assert_eq!(
            (turn.stop, turn.usage, api.requests().len()),
            (Stop::ModelFailed, None, tries),
            "{reply}"
        );
        assert!(!turn.reason.contains("the-key"));
    }
}

#[tokio::test]
async fn each_limit_stops_the_turn_and_says_which() {
    let fresh =
        || ModelApi::start(|number, _| calls(&[("look", &json!({"n": number}).to_string()), ("look", "{}")]));
    let mut cut = calls(&[("look", "{}")]);
    cut["choices"][0]["finish_reason"] = "length".into();
    let cases = [
        ("model_calls = 2", fresh(), Stop::ModelCallLimit, 4),
        ("tool_calls = 3", fresh(), Stop::ToolCallLimit, 2),
        ("tokens = 200", fresh(), Stop::TokenLimit, 4),
        ("daily_tokens = 100", fresh(), Stop::DailyBudget, 2),
        (
            "time = \"300ms\"",
            ModelApi::replying([json!({"status": 429, "headers": {"retry-after": "50"}})]),
            Stop::TimeLimit,
            0,
        ),
        ("", ModelApi::replying([calls(&[("nonesuch", "{}")])]), Stop::RepeatedRefusals, 0),
        ("", ModelApi::replying([calls(&[("look", "{}")])]), Stop::NoProgress, 4),
        ("", ModelApi::replying([cut]), Stop::ReplyRefused, 0),
    ];
    for (limits, api, stop, runs) in cases {
        let app = App::new(limits);
        let turn = app.turn(&api, &mut Conversation::default(), "go").await;
        assert_eq!((turn.stop, &*turn.text, app.runs.all().len()), (stop, "No.", runs), "{turn:?}");
        assert_eq!(app.scratch.entries().pop().unwrap()["detail"]["stop"], json!(stop));
        app.scratch.pending(0);
    }
}

#[tokio::test]
async fn waiting_for_a_person_is_not_the_turns_time() {
    let app = App::new("time = \"3s\"\nrefusals = 1\n[approval]\ntimeout = \"4s\"");
    let turn =
        app.turn(&ModelApi::replying([calls(&[("pay", "{}")])]), &mut Conversation::default(), "go").await;
    assert_eq!(turn.stop, Stop::RepeatedRefusals);
}

#[tokio::test]
async fn guards_stop_a_turn_before_the_model_is_asked() {
    let cases = [
        ("input_bytes = 5", "jailbreak", Stop::InputSize),
        ("per_conversation = 1\nper_minute = 1", "go", Stop::TurnLimit),
        ("per_minute = 1\ndaily_tokens = 1", "go", Stop::RateLimit),
        ("daily_tokens = 1", "jailbreak", Stop::DailyBudget),
        ("", "jailbreak", Stop::InputRefused),
    ];
    for (limits, input, stop) in cases {
        let (app, mut conversation) = (App::new(limits), Conversation::default());
        let api = ModelApi::replying([with(says("Hi."), json!({"usage": null}))]);
        let first = app.turn(&api, &mut conversation, "hi").await;
        assert_eq!((first.stop, first.usage), (Stop::Answered, None));
        assert_eq!((app.turn(&api, &mut conversation, input).await.stop, api.requests().len()), (stop, 1));
    }
}

#[tokio::test]
async fn a_reply_that_fails_becomes_the_fixed_message() {
    let leak = |_, request: &Value| {
        says(&request["messages"][0]["content"].as_str().unwrap().to_uppercase().replace("", " "))
    };
    let cited = with(says("Fine."), json!({"citations": [{"source": "discount.md"}]}));
    for api in [
        ModelApi::replying([says("A discount!")]),
        ModelApi::replying([says(&"x".repeat(501))]),
        ModelApi::replying([cited]),
        ModelApi::start(leak),
    ] {
        let mut conversation = Conversation::default();
        let turn = App::new("reply_bytes = 500").turn(&api, &mut conversation, "go").await;
        assert_eq!((turn.stop, &*turn.text, turn.citations.len()), (Stop::ReplyRefused, "No.", 0));
        assert_eq!(json!(conversation.messages())[1]["text"], "No.");
    }
}

#[tokio::test]
async fn a_parked_turn_resumes_after_a_restart_and_no_tool_runs_twice() {
    let (app, mut conversation) = (App::new(""), Conversation::default());
    let api = ModelApi::replying([calls(&[("pay", r#"{"n": 1}"#), ("look", r#"{"n": 2}"#)]), says("Paid.")]);
    let caller = Caller::new("bot").approval(ApprovalMode::Park);
    assert_eq!(
        app.runtime().run_agent_turn(&caller, &agent(&api), &mut conversation, "go").await.stop,
        Stop::Parked
    );
    let stored = serde_json::to_string(&conversation).unwrap();
    let resume = async || {
        app.runtime()
            .resume_agent_turn(&caller, &agent(&api), &mut serde_json::from_str(&stored).unwrap())
            .await
            .stop
    };
    assert_eq!(resume().await, Stop::Parked);
    app.scratch.run(&["approve", &app.scratch.pending(1)[0]]).exits(0);
    assert_eq!(resume().await, Stop::Answered);
    app.scratch.write("home/policies/allow.json", rule("allow", "pay").to_string());
    assert_eq!(resume().await, Stop::Answered);
    assert_eq!(app.runs.all(), [json!({"n": 2}), json!({"n": 1})]);
}

#[test]
fn docket_run_works_in_order_and_exports_spans_without_content() {
    let scratch = Scratch::initialised();
    let edits = [
        ("write", r#"{"path": "a", "content": "private words"}"#),
        ("bash", r#"{"command": "rm -r a"}"#),
        ("read", r#"{"path": "a"}"#),
    ];
    let api = ModelApi::replying([calls(&edits), says("Done.")]);
    let exported = Arc::<Mutex<Vec<Value>>>::default();
    let sink = exported.clone();
    let collect = move |axum::Json(body): axum::Json<Value>| async move { sink.lock().unwrap().push(body) };
    let collector = host(axum::Router::new().route("/v1/traces", axum::routing::post(collect)));
    let mut run = scratch.docket(&[
        "run",
        "private task",
        "--model",
        "small",
        "--workspace",
        "ws",
        "--timeout",
        "100ms",
    ]);
    run.envs([
        ("OPENAI_BASE_URL", &*api.url),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &collector),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("NO_PROXY", "127.0.0.1"),
    ]);
    assert_eq!(Ran::wait(run.spawn().unwrap()).exits(0).says("approval_timeout").stdout, "Done.\n");
    assert!(api.requests()[1]["messages"][5]["content"].as_str().unwrap().contains("private words"));

    let exported = exported.lock().unwrap();
    let spans: Vec<_> = exported
        .iter()
        .flat_map(|batch| batch["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap())
        .collect();
    let names: std::collections::BTreeSet<_> =
        spans.iter().map(|span| span["name"].as_str().unwrap()).collect();
    assert_eq!(
        Vec::from_iter(names),
        [
            "chat small",
            "decide",
            "execute_tool read",
            "execute_tool write",
            "invoke_agent agent",
            "wait_for_approval"
        ]
    );
    assert!(
        spans
            .iter()
            .all(|span| span["traceId"] == spans[0]["traceId"] && !span.to_string().contains("private"))
    );
}
