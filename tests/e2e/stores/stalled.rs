//! While docket waits for PostgreSQL or for a policy file, other tasks on a single-threaded executor keep running.

use std::sync::Arc;
use std::time::Duration;

use docket_runtime::agent::{Agent, Conversation, OpenAi, Stop};
use docket_runtime::api::Backend;
use docket_runtime::board::{Actor, Claim, Code, Listing, NewTask, Verb};
use docket_runtime::channel::{Scope, Server, Telegram, Token, Tokens, Webhook};
use docket_runtime::{
    Answer, ApprovalMode, Caller, Effect, RefusalKind, Request, Runtime, ToolCall, ToolSpec,
};
use docket_tests::{Scratch, new_database, postgres};
use serde_json::json;

use super::relay::Relay;
use crate::bot_api::{BotApi, TOKEN};
use crate::model_api::{ModelApi, calls, says};
use crate::tools::{Runs, call, kind, rule};

/// A runtime on a stalling store. Its tool `look` is allowed, and `pay` is held.
fn stalled() -> Option<(Scratch, Relay, Runtime)> {
    let relay = Relay::to(&new_database(&postgres()?));
    let (scratch, runs) = (Scratch::on_database(&relay.url), Runs::default());
    let tools = [runs.tool("look", Effect::Reads), runs.tool("pay", Effect::Writes)];
    let runtime = scratch.runtime().tools(tools).build().unwrap();
    relay.start_stalling(Duration::from_secs(30));
    Some((scratch, relay, runtime))
}

async fn until(is_done: impl Fn() -> bool) {
    let wait = async {
        while !is_done() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), wait).await.unwrap();
}

async fn first_request(runtime: &Runtime) -> Request {
    loop {
        if let Some(request) = runtime.approvals().pending().await.unwrap().pop() {
            return request;
        }
    }
}

#[tokio::test]
async fn the_relay_notices_a_method_that_blocks_and_that_method_still_works() {
    let Some((_scratch, relay, runtime)) = stalled() else { return };
    relay.start_stalling(Duration::from_millis(50));
    assert_eq!(runtime.approvals().count_pending().unwrap(), 0);
    assert!(relay.was_blocked());
    assert!(runtime.audit().verify(None, &mut |_, _| {}).unwrap().is_ok());
}

#[tokio::test]
async fn calls_and_requests_leave_the_executor_free() {
    let Some((_scratch, relay, runtime)) = stalled() else { return };
    let (approvals, caller) = (runtime.approvals(), Caller::new("bot"));
    assert_eq!(kind(&relay.check("dispatch", call(&runtime, "look", json!({}))).await), None);
    let look = ToolSpec::new("look", Effect::Reads);
    let cleared = relay.check("gate", runtime.gate(&caller, &look, "{}")).await.unwrap();
    relay.check("report", runtime.report(&cleared.call, Ok(json!(1)))).await.unwrap();
    relay.check("report_for", runtime.report_for(&caller, &cleared.call, Ok(json!(1)).into())).await.unwrap();

    let mut follower = relay.check("follow", approvals.follow_async()).await.unwrap();
    let grant = async {
        let token = follower.next().await.unwrap().remove(0).token;
        assert_eq!(first_request(&runtime).await.token, token);
        Backend::Local(runtime.clone().into()).request(&token).await.unwrap();
        approvals.answer(&token, Answer::grant("ana")).await.unwrap().unwrap();
    };
    let (paid, ()) =
        relay.check("approval", async { tokio::join!(call(&runtime, "pay", json!({})), grant) }).await;
    assert_eq!(kind(&paid), None);

    let api = ModelApi::replying([calls(&[("look", "{}")]), says("Done.")]);
    let agent = Agent::new(Arc::new(OpenAi::new(&api.url, "key", "small").unwrap()), "Be brief.");
    let mut conversation = Conversation::default();
    let turn = relay.check("a turn", runtime.run_agent_turn(&caller, &agent, &mut conversation, "go")).await;
    assert_eq!(turn.stop, Stop::Answered);
    relay.check("archive", runtime.archive("2999-01-01T00:00:00Z".parse().unwrap(), |_| {})).await.unwrap();
}

#[tokio::test]
async fn the_board_leaves_the_executor_free() {
    let Some((_scratch, relay, runtime)) = stalled() else { return };
    let (board, ana, worker) = (runtime.board(), Actor::Person("ana".into()), Actor::Worker("w".into()));
    let work = async {
        board.wait_for_work().await.unwrap();
        board.act(&ana, Verb::Add(NewTask { title: "Fix".into(), ..Default::default() })).await.unwrap();
        let claim = Verb::Claim(Claim { role: "implementer".into(), ..Default::default() });
        let claimed = board.act(&worker, claim).await.unwrap();
        let (task, lease) = (claimed.task.unwrap().id, claimed.lease.unwrap());
        let result =
            runtime.dispatch_tool(&Caller::new("w").lease(&lease), ToolCall::new("look", "{}")).await;
        assert_eq!(kind(&result), None);
        assert_eq!(board.act(&worker, Verb::Check { task, lease }).await.unwrap().code, Code::Ok);
        assert_eq!(board.tasks(&Listing::default()).await.unwrap().len(), 1);
        assert!(board.task(task).await.unwrap().is_some());
        assert_eq!(board.fleet().await.unwrap().held.len(), 1);
        assert!(Backend::Local(runtime.clone().into()).signals().await.unwrap().is_empty());
        board.act(&ana, Verb::Revoke { family: "any".into(), role: Some("reviewer".into()) }).await.unwrap();
    };
    relay.check("the board", work).await;
}

#[tokio::test]
async fn the_server_and_the_channels_leave_the_executor_free() {
    let Some((_scratch, relay, runtime)) = stalled() else { return };
    let parking = Caller::new("bot").approval(ApprovalMode::Park);
    runtime.dispatch_tool(&parking, ToolCall::new("pay", "{}")).await;
    let (request, tokens) = (first_request(&runtime).await, Tokens::of(&runtime));
    let secret =
        relay.check("a token", tokens.create(Token::new("ana", Scope::Approver), "ana")).await.unwrap();
    relay.check("a sign-in code", tokens.sign_in_code("ana")).await.unwrap();

    let server = Server::bind(&runtime, "127.0.0.1:0").await.unwrap();
    let (address, http) = (server.address().unwrap(), reqwest::Client::builder().no_proxy().build().unwrap());
    tokio::spawn(server.run(std::future::pending()));
    let one = format!("approvals/{}", request.token);
    for path in [
        "session",
        "approvals",
        &one,
        "events",
        "tasks",
        "fleet",
        "signals",
        "metrics",
        "audit",
        "audit/verify",
    ] {
        let get = async {
            let response = http.get(format!("http://{address}/{path}")).bearer_auth(&secret).send().await;
            response.unwrap().error_for_status().unwrap().chunk().await.unwrap()
        };
        relay.check(path, get).await;
    }

    let receiver = ModelApi::start(|_, _| json!({}));
    tokio::spawn(Webhook::new(&runtime, &receiver.url, "a-secret-of-some-length").unwrap().run());
    relay.check("the webhook", until(|| !receiver.requests().is_empty())).await;

    let api = BotApi::start();
    let telegram = Telegram::new(&runtime, TOKEN, Some(&api.url)).unwrap();
    let pairing = relay.check("an invitation", telegram.invite("ana")).await.unwrap();
    tokio::spawn(telegram.run());
    api.say(42, 42, &format!("/start {}", pairing.code), None);
    relay.check("Telegram", until(|| crate::telegram::count(&api, "Approval needed") > 0)).await;
    api.say(42, 42, &format!("/approve {}", &request.token[4..]), None);
    relay.check("an answer in Telegram", until(|| crate::telegram::count(&api, "granted by") > 0)).await;
}

#[tokio::test]
async fn dropping_a_call_and_its_runtime_leaves_the_executor_free_and_is_recorded() {
    let Some((_scratch, relay, runtime)) = stalled() else { return };
    let approvals = runtime.approvals();
    let request = tokio::select! {
        _ = call(&runtime, "pay", json!({})) => panic!("the call did not wait"),
        request = first_request(&runtime) => request,
    };
    let dropping = async {
        drop(runtime);
        while approvals.get_async(&request.token).await.unwrap().unwrap().state
            == docket_runtime::State::Pending
        {}
        // A handle outlives its runtime, and can still write.
        approvals.note_stranger(&request.token, "eve").await.unwrap();
    };
    relay.check("dropping", dropping).await;
}

#[tokio::test]
async fn a_save_by_another_task_ends_while_a_call_waits_for_it() {
    let scratch = Scratch::with_policies(&rule("allow", "other"));
    let save = || scratch.write("home/policies/a.json", rule("block", "look").to_string());
    save();
    let runtime = scratch.runtime().tool(Runs::default().tool("look", Effect::Reads)).build().unwrap();
    std::fs::remove_file(scratch.path("home/policies/a.json")).unwrap();
    // A call that blocked the thread would take the rule for deleted before the save could end, and run.
    let end_the_save = async {
        tokio::time::sleep(Duration::from_millis(20)).await;
        save();
    };
    let (result, ()) = tokio::join!(biased; call(&runtime, "look", json!({})), end_the_save);
    assert_eq!(kind(&result), Some(RefusalKind::GateDenied));
}
