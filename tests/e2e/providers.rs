//! The agent loop against mocks that refuse what the providers refuse.

use std::sync::Arc;

use docket_runtime::agent::{Agent, Anthropic, Conversation, Model, OpenAi, Stop, Turn, Usage};
use docket_runtime::{ApprovalMode, Caller, Config, Effect, Runtime};
use docket_tests::{Ran, Scratch};
use serde_json::{Value, json};

use crate::model_api::{ModelApi, calls, says};
use crate::tools::*;

const NO_TOOLS_IN_CHAT: &str = "Function tools with reasoning_effort are not supported for gpt-5.6 in \
    /v1/chat/completions. To use function tools, use /v1/responses or set reasoning_effort to 'none'.";

fn refuses(message: &str) -> Value {
    json!({"status": 400, "error": {"message": message}})
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn openai(api: &ModelApi) -> Arc<dyn Model> {
    Arc::new(OpenAi::new(&api.url, "the-key", "large").unwrap())
}

fn anthropic(api: &ModelApi) -> Arc<dyn Model> {
    Arc::new(Anthropic::new(&api.url, "the-key", "large").unwrap())
}

/// Runs turns as separate processes would: each has a new runtime, and the conversation only as stored.
struct App {
    scratch: Scratch,
    runs: Runs,
    stored: String,
    instructions: &'static str,
}

impl App {
    fn new(config: &str) -> Self {
        let masking = json!({"id": "mask", "hook": "pre_output", "match": {"type": "regex", "pattern": "ACC-\\d+"}, "action": "redact"});
        let scratch = Scratch::with_policies(&json!([masking]));
        scratch.write("home/config.toml", config);
        let stored = json!(Conversation::default()).to_string();
        Self { scratch, runs: Runs::default(), stored, instructions: "Be brief." }
    }

    /// Without an input, it resumes.
    async fn turn(&mut self, model: Arc<dyn Model>, input: Option<&str>) -> Turn {
        let runtime: Runtime =
            self.scratch.runtime().tool(self.runs.tool("pay", Effect::Writes)).build().unwrap();
        let (caller, agent) =
            (Caller::new("bot").approval(ApprovalMode::Park), Agent::new(model, self.instructions));
        let mut conversation = serde_json::from_str(&self.stored).unwrap();
        let turn = match input {
            Some(input) => runtime.run_agent_turn(&caller, &agent, &mut conversation, input).await,
            None => runtime.resume_agent_turn(&caller, &agent, &mut conversation).await,
        };
        self.stored = serde_json::to_string(&conversation).unwrap();
        turn
    }

    fn approve(&self) {
        self.scratch.run(&["approve", &self.scratch.pending(1)[0]]).exits(0);
    }

    /// The model's first reply calls `pay`, which parks. Gives the last of three turns.
    async fn park_resume_and_go_on(&mut self, model: impl Fn() -> Arc<dyn Model>) -> Turn {
        let parked = self.turn(model(), Some("go")).await;
        assert_eq!(parked.stop, Stop::Parked, "{parked:?}");
        self.approve();
        let resumed = self.turn(model(), None).await;
        assert_eq!((&*resumed.text, self.runs.all()), ("Paid.", vec![json!({"n": 1})]), "{resumed:?}");
        let last = self.turn(model(), Some("again")).await;
        assert_eq!(last.text, "Paid.", "{last:?}");
        last
    }
}

/// Its signatures hold only under the instructions that they were made with.
fn claude() -> ModelApi {
    ModelApi::start(|_, request| {
        let content = |round: usize| {
            let thinking = json!({"type": "thinking", "thinking": "", "signature": format!("{round} {}", request["system"])});
            let pay = json!({"type": "tool_use", "id": "t1", "name": "pay", "input": {"n": 1}, "caller": {"type": "direct"}});
            let text = json!({"type": "text", "text": "Paid."});
            if round == 0 {
                json!([thinking, text, {"type": "redacted_thinking", "data": "x"}, pay])
            } else {
                json!([thinking, text])
            }
        };
        let said: Vec<_> =
            list(&request["messages"]).iter().filter(|message| message["role"] == "assistant").collect();
        let is_forged = |(round, message): (usize, &&Value)| {
            message["content"][0]["type"] == "thinking" && message["content"] != content(round)
        };
        if said.iter().enumerate().any(is_forged) {
            return refuses("messages.1.content.0: Invalid `signature` in `thinking` block");
        }
        if request.to_string().matches("cache_control").count() > 4 {
            return refuses("A maximum of 4 blocks with cache_control may be provided");
        }
        json!({"content": content(said.len())})
    })
}

/// The type of the first block of each of the model's messages.
fn first_blocks(request: &Value) -> Vec<&str> {
    let said = list(&request["messages"]).iter().filter(|message| message["role"] == "assistant");
    said.map(|message| message["content"][0]["type"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn anthropic_gets_its_thinking_back_and_is_asked_to_cache() {
    let (api, mut app) = (claude(), App::new(""));
    app.park_resume_and_go_on(|| anthropic(&api)).await;
    let [_, _, last] = &api.requests()[..] else { panic!("a request was refused") };
    assert_eq!((first_blocks(last), &last["max_tokens"]), (vec!["thinking"; 2], &json!(21_000)));
    for marked in ["/tools/0", "/messages/2/content/0", "/messages/4/content/0"] {
        assert_eq!(last.pointer(marked).unwrap()["cache_control"], json!({"type": "ephemeral"}));
    }

    app.instructions = "Be kind.";
    for _ in 0..2 {
        assert_eq!(app.turn(anthropic(&api), Some("again")).await.text, "Paid.");
    }
    let requests = api.requests();
    assert_eq!((requests.len(), first_blocks(&requests[5])), (6, vec!["text", "text", "text", "thinking"]));

    let other = ModelApi::replying([says("Hi.")]);
    app.turn(openai(&other), Some("and you?")).await;
    assert!(!other.requests()[0].to_string().contains("signature"));
}

fn reasoning_items(round: usize) -> Value {
    let reasoning = json!({"type": "reasoning", "id": format!("rs_{round}"), "summary": [], "encrypted_content": "sealed"});
    let words = |phase, text| json!({"type": "message", "role": "assistant", "phase": phase, "content": [{"type": "output_text", "text": text}]});
    let pay = json!({"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "pay", "arguments": "{ \"n\": 1 }"});
    json!([
        reasoning,
        words("commentary", "Let me see."),
        if round == 0 { pay } else { words("final_answer", "Paid.") }
    ])
}

#[tokio::test]
async fn a_model_that_needs_the_responses_api_gets_it_with_its_reasoning() {
    let api = ModelApi::with_paths(|_, path, request| {
        if path != "/responses" {
            return refuses(NO_TOOLS_IN_CHAT);
        }
        let round = list(&request["input"]).iter().filter(|item| item["type"] == "reasoning").count();
        let usage =
            json!({"input_tokens": 100, "input_tokens_details": {"cached_tokens": 60}, "output_tokens": 9});
        json!({"status": "completed", "error": null, "output": reasoning_items(round), "usage": usage})
    });
    let last = App::new("").park_resume_and_go_on(|| openai(&api)).await;
    assert_eq!(last.usage, Some(Usage { input: 100, cached: 60, output: 9 }));
    let [_, _, _, last] = &api.requests()[..] else { panic!("only the first request should be refused") };
    let user = |text| json!([{"role": "user", "content": text}]);
    let result = json!([{"type": "function_call_output", "call_id": "c1", "output": r#"{"n":1}"#}]);
    let expected = [user("go"), reasoning_items(0), result, reasoning_items(1), user("again")];
    assert_eq!(last["input"], expected.iter().flat_map(list).cloned().collect::<Value>());
    assert_eq!(
        json!([last["store"], last["include"], last["tools"][0]["name"], last["tools"][0]["strict"]]),
        json!([false, ["reasoning.encrypted_content"], "pay", false])
    );
}

#[tokio::test]
async fn without_a_responses_api_reasoning_is_turned_off_unless_it_was_asked_for() {
    let api = ModelApi::with_paths(|_, path, request| match path {
        "/responses" => json!({"status": 404}),
        _ if request["reasoning_effort"] != "none" => refuses(NO_TOOLS_IN_CHAT),
        _ => says("Hi."),
    });
    assert_eq!(App::new("").turn(openai(&api), Some("go")).await.text, "Hi.");
    let turn = App::new("[model]\nreasoning_effort = 'high'").turn(openai(&api), Some("go")).await;
    assert!(
        turn.stop == Stop::ModelFailed && turn.reason.contains("set reasoning_effort to 'none'"),
        "{turn:?}"
    );
}

fn signed_message(round: usize) -> Value {
    let signature = json!({"google": {"thought_signature": format!("signature {round}")}});
    let pay = json!({"id": "c1", "type": "function", "function": {"name": "pay", "arguments": "{ \"n\": 1 }"}, "extra_content": signature});
    let own = if round == 0 { json!({"tool_calls": [pay]}) } else { json!({"extra_content": signature}) };
    with(json!({"role": "assistant", "content": "Paid.", "reasoning_content": "Let me see."}), own)
}

fn gemini() -> ModelApi {
    ModelApi::start(|_, request| {
        let said: Vec<_> =
            list(&request["messages"]).iter().filter(|message| message["role"] == "assistant").collect();
        let mut first_calls = said.iter().filter_map(|message| message["tool_calls"].get(0));
        if first_calls.any(|call| call["extra_content"]["google"]["thought_signature"].is_null()) {
            return refuses("Function call is missing a thought_signature in functionCall parts.");
        }
        let usage = json!({"prompt_tokens": 100, "completion_tokens": 50, "total_tokens": 1050});
        json!({"choices": [{"message": signed_message(said.len())}], "usage": usage})
    })
}

#[tokio::test]
async fn a_chat_server_gets_its_signatures_and_reasoning_back() {
    let api = gemini();
    let last = App::new("").park_resume_and_go_on(|| openai(&api)).await;
    assert_eq!(last.usage, Some(Usage { input: 100, cached: 0, output: 950 }));
    let [_, _, last] = &api.requests()[..] else { panic!("a request was refused") };
    assert_eq!([&last["messages"][2], &last["messages"][4]], [&signed_message(0), &signed_message(1)]);
}

#[tokio::test]
async fn a_conversation_that_was_stored_without_originals_resumes() {
    let (api, mut app) = (gemini(), App::new(""));
    app.turn(openai(&api), Some("go")).await;
    app.approve();
    let mut stored: Value = serde_json::from_str(&app.stored).unwrap();
    stored.as_object_mut().unwrap().remove("originals").unwrap();
    app.stored = stored.to_string();
    assert_eq!((&*app.turn(openai(&api), None).await.text, app.runs.all().len()), ("Paid.", 1));
}

#[tokio::test]
async fn what_the_rules_took_out_of_a_reply_is_not_kept() {
    let (api, mut app) = (ModelApi::replying([says("It is ACC-123.")]), App::new(""));
    assert!(app.turn(openai(&api), Some("go")).await.text.starts_with("It is [REDACTED"));
    assert!(!app.stored.contains("ACC-123"));
}

#[tokio::test]
async fn an_older_model_gets_a_limit_that_it_takes() {
    let api = ModelApi::start(|_, request| match request["max_tokens"].as_u64() {
        Some(..=8192) => json!({"content": [{"type": "text", "text": "Hi."}]}),
        _ => refuses("max_tokens: 21000 > 8192, which is the maximum allowed number of output tokens"),
    });
    assert_eq!(App::new("").turn(anthropic(&api), Some("go")).await.text, "Hi.");
    let turn = App::new("[model]\nmax_tokens = 21000").turn(anthropic(&api), Some("go")).await;
    assert_eq!(turn.stop, Stop::ModelFailed);
}

#[test]
fn settings_and_flags_reach_each_api_under_its_own_names() {
    let cases = [
        (
            "anthropic --thinking adaptive",
            json!({"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}}),
        ),
        (
            "anthropic --thinking 30000",
            json!({"thinking": {"type": "enabled", "budget_tokens": 30000}, "max_tokens": 38192}),
        ),
        (
            "anthropic --thinking off --max-tokens 99",
            json!({"thinking": {"type": "disabled"}, "max_tokens": 99}),
        ),
        (
            "openai-responses --max-tokens 99",
            json!({"reasoning": {"effort": "low"}, "max_output_tokens": 99}),
        ),
        (
            "openai-chat --reasoning-effort high --max-tokens 99",
            json!({"reasoning_effort": "high", "max_completion_tokens": 99}),
        ),
    ];
    for (flags, expected) in cases {
        let api = ModelApi::with_paths(|_, path, request| match path {
            "/v1/messages" => json!({"content": [{"type": "text", "text": "Paid."}]}),
            "/responses" => json!({"output": reasoning_items(1)}),
            _ if request.get("max_tokens").is_some() => refuses("Use 'max_completion_tokens' instead."),
            _ => says("Paid."),
        });
        let app = App::new("[model]\nreasoning_effort = 'low'");
        let mut run = app.scratch.docket(&["run", "go", "--model", "large", "--api"]);
        run.args(flags.split(' ')).env("OPENAI_BASE_URL", &api.url).env("ANTHROPIC_BASE_URL", &api.url);
        assert_eq!(Ran::wait(run.spawn().unwrap()).exits(0).stdout, "Paid.\n");
        let request = api.requests().pop().unwrap();
        assert_eq!(with(request.clone(), expected), request, "{flags}");
    }
}

#[tokio::test]
async fn a_request_waits_as_long_as_it_is_set_to_and_a_turn_has_room_for_that() {
    let Config { model, turn, .. } = Config::default();
    assert!(model.timeout.as_secs() == 600 && turn.time > 3 * model.timeout);

    let silent = docket_tests::host(axum::Router::new().fallback(std::future::pending::<()>));
    let model = Arc::new(OpenAi::new(&silent, "", "large").unwrap());
    let turn = App::new("[model]\ntimeout = '1s'").turn(model, Some("go")).await;
    assert!(turn.stop == Stop::ModelFailed && turn.reason.contains("`timeout` under [model]"), "{turn:?}");
}

#[tokio::test]
async fn under_an_idempotency_key_each_call_of_a_turn_runs_once() {
    let (scratch, runs) = (Scratch::with_policies(&json!([rule("allow", "pay")])), Runs::default());
    let runtime = scratch.runtime().tool(runs.tool("pay", Effect::Writes)).build().unwrap();
    let pay = |n: &str| calls(&[("pay", &format!(r#"{{"n": {n}}}"#)), ("pay", "{}")]);
    for _ in 0..2 {
        let agent = Agent::new(openai(&ModelApi::replying([pay("1"), pay("2"), says("Paid.")])), "");
        runtime
            .run_agent_turn(
                &Caller::new("bot").idempotency_key("k"),
                &agent,
                &mut Conversation::default(),
                "go",
            )
            .await;
        assert_eq!(runs.all().len(), 4);
    }
}
