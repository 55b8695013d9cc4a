use std::time::Duration;

use docket_runtime::RefusalKind::*;
use docket_runtime::{
    Answer, ApprovalMode, Caller, Clock, Config, Effect, Rejected, Request, Runtime, State, ToolCall,
    ToolResult,
};
use docket_tests::{Ran, Scratch};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::tools::*;

const MINUTE: Duration = Duration::from_secs(60);

/// A writing tool, `pay`, on a clock that the test moves.
struct Desk {
    scratch: Scratch,
    clock: Clock,
    runs: Runs,
    runtime: Runtime,
}

impl Desk {
    fn new(policies: Value) -> Self {
        let (scratch, clock, runs) = (Scratch::with_policies(&policies), Clock::manual(), Runs::default());
        let mut config = Config::default();
        config.groups.insert("leads".into(), vec!["ana".into(), "bo".into()]);
        let runtime = scratch
            .runtime()
            .config(config)
            .clock(clock.clone())
            .tool(runs.tool("pay", Effect::Writes))
            .build()
            .unwrap();
        Self { scratch, clock, runs, runtime }
    }

    async fn pay(&self, caller: Caller, arguments: Value) -> ToolResult {
        self.runtime.dispatch_tool(&caller, ToolCall::new("pay", arguments)).await
    }

    async fn park(&self) -> ToolResult {
        self.pay(parking("agent"), json!({"to": "ana", "amount": 5})).await
    }

    async fn parked_token(&self) -> String {
        let result = self.park().await;
        assert_eq!(kind(&result), Some(ApprovalParked), "{result:?}");
        result.refusal().unwrap().token.clone().unwrap().into()
    }

    async fn wait(&self) -> (tokio::task::JoinHandle<ToolResult>, Request) {
        let runtime = self.runtime.clone();
        let waiting = tokio::spawn(async move { call(&runtime, "pay", json!({})).await });
        loop {
            tokio::time::sleep(Duration::from_millis(2)).await;
            if let Some(request) = self.runtime.approvals().pending().await.unwrap().pop() {
                return (waiting, request);
            }
        }
    }

    async fn answer(&self, token: &str, answer: Answer) -> Result<State, Rejected> {
        self.runtime.approvals().answer(token, answer).await.unwrap().map(|answered| answered.request.state)
    }
}

fn parking(agent: &str) -> Caller {
    Caller::new(agent).approval(ApprovalMode::Park)
}

#[tokio::test]
async fn a_grant_from_another_process_runs_the_waiting_call_once() {
    let desk = Desk::new(json!([]));
    let (waiting, request) = desk.wait().await;
    assert!(desk.runs.all().is_empty());
    desk.scratch.run(&["approve", &request.token[..9]]).exits(0);
    waiting.await.unwrap().output.unwrap();
    desk.scratch.run(&["approve", &request.token]).exits(0).says("already granted");
    desk.scratch.run(&["deny", &request.token]).exits(1);
    assert_eq!(desk.runs.all().len(), 1);
    assert_eq!(
        actions(&desk.runtime),
        ["approval.requested", "approval.granted", "call.allowed", "call.finished"]
    );
}

#[tokio::test]
async fn silence_denies_at_the_rules_deadline_and_a_late_grant_is_refused() {
    let desk = Desk::new(with(rule("require_approval", "pay"), json!({"approval": {"timeout": "15m"}})));
    let (waiting, request) = desk.wait().await;
    desk.clock.advance(MINUTE * 14);
    assert_eq!(desk.runtime.approvals().pending().await.unwrap().len(), 1);
    desk.clock.advance(MINUTE);
    assert!(
        desk.answer(&request.token, Answer::grant("ana"))
            .await
            .unwrap_err()
            .to_string()
            .contains("nothing will run")
    );
    assert!(
        waiting
            .await
            .unwrap()
            .text()
            .starts_with("REFUSED [approval_timeout]: nobody approved this within 15m")
    );
    assert!(desk.runs.all().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn answers_that_race_each_other_and_the_deadline_give_one_outcome() {
    let desk = Desk::new(json!([]));
    let mut granted = 0;
    for round in 0..30 {
        let (waiting, request) = desk.wait().await;
        let answer = |answer: Answer| {
            let (approvals, token) = (desk.runtime.approvals(), request.token.clone());
            tokio::spawn(async move { approvals.answer(&token, answer).await.unwrap().is_ok() })
        };
        let (grant, deny) = (answer(Answer::grant("ana")), answer(Answer::deny("bo")));
        std::thread::sleep(Duration::from_micros(round * 40));
        desk.clock.advance(MINUTE * 2);
        let expected = match (grant.await.unwrap(), deny.await.unwrap()) {
            (true, true) => panic!("both answers were taken"),
            (true, false) => None,
            (false, true) => Some(ApprovalDenied),
            (false, false) => Some(ApprovalTimeout),
        };
        assert_eq!(kind(&waiting.await.unwrap()), expected);
        granted += usize::from(expected.is_none());
    }
    assert_eq!(desk.runs.all().len(), granted);
}

#[tokio::test]
async fn dropping_the_future_cancels_its_request() {
    let desk = Desk::new(json!([]));
    let (waiting, request) = desk.wait().await;
    waiting.abort();
    waiting.await.unwrap_err();
    let rejected = desk.answer(&request.token, Answer::grant("ana")).await.unwrap_err();
    assert!(rejected.to_string().ends_with("its caller has gone; nothing will run"), "{rejected}");
    assert_eq!(actions(&desk.runtime), ["approval.requested", "approval.cancelled", "call.refused"]);
}

#[test]
fn a_grant_for_a_caller_that_was_killed_says_that_nothing_will_run() {
    for signal in [Signal::SIGKILL, Signal::SIGINT, Signal::SIGTERM] {
        let scratch = Scratch::default();
        let gate = scratch.start(&["gate", "--tool", "pay"]);
        let token = scratch.pending(1).remove(0);
        kill(Pid::from_raw(gate.id().cast_signed()), signal).unwrap();
        assert_ne!(Ran::wait(gate).status, Some(0));
        scratch.run(&["approve", &token]).exits(1).says("nothing will run");
        scratch.assert_verifies();
    }
}

#[test]
fn a_waiting_gate_says_how_to_answer_and_passes_on_the_reason() {
    let scratch = Scratch::default();
    let gate = scratch.start(&["gate", "--tool", "pay", "--args", r#"{"amount": 9}"#]);
    let token = scratch.pending(1).remove(0);
    scratch.run(&["deny", &token, "--reason", "refund 5, not 9"]).exits(0);
    Ran::wait(gate)
        .exits(1)
        .says(&format!("docket approve {token}"))
        .says("REFUSED [approval_denied]")
        .says("refund 5, not 9");
    scratch.run(&["gate", "--tool", "pay", "--timeout", "50ms"]).exits(1).says("REFUSED [approval_timeout]");
    scratch.run(&["gate", "--tool", "pay", "--unattended"]).exits(1).says("REFUSED [approval_unavailable]");
    scratch.pending(0);
}

#[test]
fn a_parked_request_outlives_its_process_and_its_grant_is_used_once() {
    let scratch = Scratch::default();
    let park = || scratch.run(&["gate", "--tool", "pay", "--park", "--json"]);
    let token = park().exits(1).json()["token"].clone();
    assert_eq!(park().exits(1).json()["token"], token);
    scratch.run(&["approve", token.as_str().unwrap()]).exits(0);
    assert_eq!(park().exits(0).json()["token"], token);
    assert_ne!(park().exits(1).json()["token"], token);
    scratch.run(&["approve", "apr-"]).exits(1).says("give more of the token");
    scratch.run(&["approve", "apr-zz"]).exits(1);
}

#[tokio::test]
async fn a_grant_covers_only_the_exact_call() {
    let desk = Desk::new(json!([]));
    let arguments = json!({"amount": 5, "password": "first"});
    let token = desk.pay(parking("agent"), arguments.clone()).await.refusal().unwrap().token.clone().unwrap();
    desk.answer(&token, Answer::grant("ana")).await.unwrap();
    for (caller, arguments) in [
        (parking("agent"), json!({"amount": 6, "password": "first"})),
        (parking("agent"), json!({"amount": 5, "password": "other"})),
        (parking("other"), arguments.clone()),
        (parking("agent").role("admin"), arguments.clone()),
        (parking("agent").workspace("/"), arguments.clone()),
    ] {
        assert_eq!(kind(&desk.pay(caller, arguments).await), Some(ApprovalParked));
    }
    desk.pay(Caller::new("agent"), json!({"password": "first", "amount": 5})).await.output.unwrap();
    assert_eq!(desk.runs.all(), [arguments]);
}

#[tokio::test]
async fn a_parked_call_hears_of_a_denial_or_of_silence_once() {
    let desk = Desk::new(json!([]));
    desk.answer(&desk.parked_token().await, Answer::deny("ana").because("not today")).await.unwrap();
    assert_eq!(
        desk.park().await.text(),
        "REFUSED [approval_denied]: the request was denied by ana: not today"
    );
    let second = desk.parked_token().await;
    desk.clock.advance(MINUTE * 719);
    assert_eq!(desk.parked_token().await, second);
    desk.clock.advance(MINUTE);
    assert_eq!(kind(&desk.park().await), Some(ApprovalTimeout));
    assert_ne!(desk.parked_token().await, second);
}

#[tokio::test]
async fn a_grant_lapses_after_an_hour_or_when_the_clock_is_set_back() {
    let desk = Desk::new(json!([]));
    for minutes in [60, -600] {
        let token = desk.parked_token().await;
        desk.answer(&token, Answer::grant("ana")).await.unwrap();
        desk.clock.set(if minutes > 0 {
            desk.clock.now() + MINUTE * 60
        } else {
            desk.clock.now() - MINUTE * 600
        });
        assert_ne!(desk.parked_token().await, token);
    }
    assert!(desk.runs.all().is_empty());
}

#[tokio::test]
async fn a_granted_call_is_judged_again() {
    let desk = Desk::new(json!([]));
    let (waiting, request) = desk.wait().await;
    desk.scratch.write("home/policies/test.json", rule("block", "pay").to_string());
    desk.answer(&request.token, Answer::grant("ana")).await.unwrap();
    assert_eq!(kind(&waiting.await.unwrap()), Some(GateDenied));

    desk.scratch.write("home/policies/test.json", "[]");
    let token = desk.parked_token().await;
    desk.answer(&token, Answer::grant("ana")).await.unwrap();
    desk.scratch.write(
        "home/policies/test.json",
        with(rule("require_approval", "pay"), json!({"approval": {"quorum": 2}})).to_string(),
    );
    assert_ne!(desk.parked_token().await, token);
    assert!(desk.runs.all().is_empty());
}

#[tokio::test]
async fn only_listed_people_count_and_each_counts_once() {
    let desk = Desk::new(with(
        rule("require_approval", "pay"),
        json!({"approval": {"approvers": ["leads", "cy"], "quorum": 2}}),
    ));
    let token = desk.parked_token().await;
    for outsider in [Answer::grant("eve"), Answer::deny("eve"), Answer::grant("leads")] {
        assert!(matches!(desk.answer(&token, outsider).await, Err(Rejected::NotAnApprover { .. })));
    }
    assert!(actions(&desk.runtime).contains(&"approval.unauthorised".to_owned()));
    for (person, state) in [("ana", State::Pending), ("ana", State::Pending), ("cy", State::Granted)] {
        assert_eq!(desk.answer(&token, Answer::grant(person)).await.unwrap(), state);
    }
    desk.park().await.output.unwrap();

    let token = desk.parked_token().await;
    desk.answer(&token, Answer::grant("ana")).await.unwrap();
    assert_eq!(desk.answer(&token, Answer::deny("bo")).await.unwrap(), State::Denied);
}

#[test]
fn the_approver_sees_all_of_a_long_call_with_controls_escaped() {
    let scratch = Scratch::default();
    let arguments =
        json!({"script": format!("{}\u{1b}[2K\u{202e}the dangerous end", "harmless ".repeat(20_000))});
    scratch
        .run_with_input(&["gate", "--tool", "run", "--park", "--args", "-"], arguments.to_string())
        .exits(1);
    let shown = scratch.run(&["approvals"]).says(r"harmless \u001b[2K\u202ethe dangerous end").stdout;
    assert_eq!(shown.matches("harmless").count(), 20_000);
}

#[tokio::test]
async fn a_grant_belongs_to_the_run_that_asked() {
    let desk = Desk::new(json!([]));
    let pay = |run: &str| desk.pay(parking("agent").run(run), json!({}));
    let token = pay("A").await.refusal().unwrap().token.clone().unwrap();
    let granted = desk.runtime.approvals().get(&token).unwrap().unwrap();
    assert_eq!(granted.run.unwrap().as_str(), "A");
    desk.runtime.approvals().answer(&token, Answer::grant("ana")).await.unwrap().unwrap();
    assert_eq!([kind(&pay("B").await), kind(&pay("").await)], [Some(ApprovalParked); 2]);
    assert_eq!((kind(&pay("A").await), desk.runs.all().len()), (None, 1));
}

#[tokio::test]
async fn a_dispatched_call_runs_once_for_its_idempotency_key() {
    let desk = Desk::new(rule("allow", "pay"));
    let keyed = |key: &str| Caller::new("agent").idempotency_key(key).reference(key);
    let (first, second) = tokio::join!(desk.pay(keyed("k"), json!({})), desk.pay(keyed("k"), json!({})));
    let (ran, repeat) = if first.output.is_ok() { (first, second) } else { (second, first) };
    assert!(repeat.text().contains("has already run"), "{repeat:?}");
    assert_eq!(desk.runtime.call_with_reference("agent", "k").unwrap(), Some(ran.call));
    assert_eq!(kind(&desk.pay(keyed("k"), json!({"other": 1})).await), Some(InvalidCall));

    // A yes that `gate` gave is not also docket's to act on.
    let spec = docket_runtime::ToolSpec::new("pay", Effect::Writes);
    desk.runtime.gate(&keyed("gated"), &spec, "{}").await.unwrap();
    assert_eq!(kind(&desk.pay(keyed("gated"), json!({})).await), Some(InvalidCall));
    assert_eq!(desk.runs.all().len(), 1);
    let with_permit = desk.runtime.gate(&Caller::new("agent").permit("p"), &spec, "{}").await;
    assert!(with_permit.unwrap_err().reason.contains("takes a permit"));
}
