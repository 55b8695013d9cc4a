//! Spend, and what a person is told of, on both stores.

use docket_runtime::ToolCall;
use docket_runtime::board::{Code, SignalKind};
use docket_tests::{Scratch, on_both_stores};
use serde_json::json;

use crate::swarm::Swarm;

on_both_stores! {
    spend_stays_with_its_run_and_unknown_is_never_zero,
    spinning_is_told_from_polling,
    a_person_takes_a_task_back_or_suspends_its_family,
    spend_far_above_one_peer_is_a_signal_and_no_ban,
    spend_with_no_delivery_is_a_signal,
}

async fn work(swarm: &Swarm, worker: &str, tokens: u64, verb: &str) {
    let id = swarm.add(json!({})).await;
    let held = swarm.claim(worker, "implementer").await;
    swarm.say(&held, "spend", json!({"usage": {"input": tokens, "output": 0}})).await;
    swarm.ok(&held, verb).await;
    swarm.order("cancel", json!({"task": id})).await;
}

async fn spend_stays_with_its_run_and_unknown_is_never_zero(scratch: Scratch) {
    let swarm = Swarm::new(scratch, "");
    let id = swarm.add(json!({})).await;
    let late = swarm.claim("f.1", "implementer").await;
    swarm.wait(5);
    swarm.ok(&swarm.claim("f.2", "implementer").await, "advance").await;
    let review = swarm.claim("f.1", "reviewer").await;
    // The same worker has another role by now, and reports twice.
    for _ in 0..2 {
        assert_eq!(
            swarm.say(&late, "spend", json!({"usage": {"input": 70, "output": 30, "cache_read": 900}})).await,
            Code::Ok
        );
    }
    swarm.ok(&review, "advance").await;

    let records = json!(swarm.board.fleet().await.unwrap().records);
    assert_eq!(records[0]["tokens"], json!({"total": 100, "measured": 1, "unmeasured": 1}));
    assert_eq!(records[0]["cache_write"], json!({"total": null, "measured": 0, "unmeasured": 2}));
    assert_eq!((&records[1]["role"], &records[1]["tokens"]["total"]), (&json!("reviewer"), &json!(null)));
    let tokens: Vec<_> =
        swarm.task(&id).await.runs.iter().map(|run| run.usage.and_then(|usage| usage.tokens())).collect();
    assert_eq!(tokens, [Some(100), None, None]);
    for worker in ["f.1", "f.2"] {
        swarm.by(worker, "leave", json!({"slots": [0]})).await;
    }
    let shown = swarm.scratch.run(&["fleet"]).exits(0).stdout;
    insta::allow_duplicates!(insta::assert_snapshot!("fleet", shown));
}

async fn spinning_is_told_from_polling(scratch: Scratch) {
    let swarm = Swarm::new(scratch, "");
    // Each word is a tool and its result. A capital is a tool that does not exist.
    let cases = [
        ("X X X", true),
        ("X a=1 X b=1 X", true),
        ("V W X Y Z", true),
        ("a=1 a=1 a=1 a=1", true),
        ("a=1 b=2 a=1 b=2 a=1 b=2", true),
        ("c=0 a=1 b=1 c=1 a=1 b=1 c=1 a=1 b=1 c=1", true),
        ("X a=1 Y b=1 Z c=1", false),
        ("a=1 a=2 a=3 a=4 a=5 a=6", false),
        ("a=1 b=1 a=1 b=2 a=1 b=3 a=1 b=4", false),
        ("a=1 sleep=1 a=1 sleep=1 a=1 sleep=1 a=1 sleep=1", false),
        ("a a a a a a", false),
        ("pay pay pay pay pay pay", false),
    ];
    for (calls, is_spinning) in cases {
        let id = swarm.add(json!({})).await;
        let caller = swarm.claim("w", "implementer").await.caller();
        for (number, word) in calls.split(' ').enumerate() {
            assert!(swarm.board.signals().unwrap().is_empty(), "too early: {calls}");
            let (tool, result) = word.split_once('=').unzip();
            if word.starts_with(char::is_uppercase) {
                swarm.runtime.dispatch_tool(&caller, ToolCall::new(word, json!({"try": number}))).await;
            } else if let Ok(call) = swarm.call(&caller, tool.unwrap_or(word)).await {
                swarm.runtime.report(&call, Ok(json!(result))).await.unwrap();
            }
        }
        let signals = swarm.board.signals().unwrap();
        assert_eq!(signals.len(), usize::from(is_spinning), "{calls}");
        for signal in signals {
            assert!(signal.evidence.len() >= 3 && signal.task.unwrap().to_string() == id);
            swarm.order("answer", json!({"signal": signal.id, "action": "dismiss"})).await;
        }
        assert!(swarm.task(&id).await.holder().is_some(), "a signal changes nothing");
        swarm.order("cancel", json!({"task": id})).await;
    }
}

async fn a_person_takes_a_task_back_or_suspends_its_family(scratch: Scratch) {
    let swarm = Swarm::new(scratch, "");
    swarm.add(json!({})).await;
    for (worker, action, then) in [("f.1", "take_back", Code::Empty), ("f.2", "suspend", Code::NotEligible)] {
        let held = swarm.claim(worker, "implementer").await;
        for _ in 0..3 {
            swarm.runtime.dispatch_tool(&held.caller(), ToolCall::new("str_replace_editor", "{}")).await;
        }
        let signal = swarm.board.signals().unwrap().remove(0).id;
        let answer = |action| json!({"signal": signal, "action": action});
        assert_eq!(swarm.by(worker, "answer", answer("dismiss")).await.code, Code::NotEligible);
        for (action, code) in [(action, Code::Ok), (action, Code::Ok), ("dismiss", Code::IllegalTransition)] {
            assert_eq!(swarm.order("answer", answer(action)).await.code, code);
        }
        assert_eq!(swarm.say(&held, "advance", json!({})).await, Code::LeaseLost);
        assert_eq!(swarm.try_claim(worker, "implementer").await.code, then);
    }
    swarm.order("restore", json!({"family": "f"})).await;
    // A signal that is answered late spares whoever has the task by then.
    let spinner = swarm.claim("f.2", "implementer").await;
    for _ in 0..3 {
        swarm.runtime.dispatch_tool(&spinner.caller(), ToolCall::new("str_replace_editor", "{}")).await;
    }
    swarm.ok(&spinner, "release").await;
    let successor = swarm.claim("f.3", "implementer").await;
    swarm
        .order("answer", json!({"signal": swarm.board.signals().unwrap()[0].id, "action": "take_back"}))
        .await;
    swarm.say(&successor, "release", json!({"no_fault": true})).await;
    assert_eq!(
        swarm.try_claim("f.2", "implementer").await.code,
        Code::Empty,
        "but the spinner is kept from it"
    );
}

async fn spend_far_above_one_peer_is_a_signal_and_no_ban(scratch: Scratch) {
    let swarm = Swarm::new(scratch, "");
    for (worker, tokens) in [("dear", 5000), ("dear", 4000), ("dear", 6000), ("cheap", 1000), ("cheap", 1200)]
    {
        work(&swarm, worker, tokens, "advance").await;
    }
    assert!(swarm.board.signals().unwrap().is_empty());
    work(&swarm, "cheap", 900, "advance").await;
    let [signal] = swarm.board.signals().unwrap().try_into().unwrap();
    assert_eq!(
        (signal.kind, signal.family.as_deref().unwrap(), signal.evidence.len()),
        (SignalKind::AbovePeers, "dear", 6)
    );
    swarm.order("answer", json!({"signal": signal.id, "action": "dismiss"})).await;
    // The same runs are not shown twice.
    work(&swarm, "dear", 5000, "advance").await;
    assert!(swarm.board.signals().unwrap().is_empty());
}

async fn spend_with_no_delivery_is_a_signal(scratch: Scratch) {
    let swarm = Swarm::new(scratch, "");
    for verb in ["release", "release", "advance", "release", "release"] {
        work(&swarm, "slow", 100, verb).await;
    }
    assert!(swarm.board.signals().unwrap().is_empty());
    work(&swarm, "slow", 100, "release").await;
    swarm.wait(1);
    work(&swarm, "huge", 2_000_000, "release").await;
    let found: Vec<_> = swarm
        .board
        .signals()
        .unwrap()
        .into_iter()
        .map(|signal| (signal.kind, signal.family.unwrap()))
        .collect();
    assert_eq!(found, [(SignalKind::NoDelivery, "slow".into()), (SignalKind::NoDelivery, "huge".into())]);
    let id = swarm.add(json!({})).await;
    let fruitless = swarm.claim("late", "implementer").await;
    swarm.ok(&fruitless, "release").await;
    swarm.order("cancel", json!({"task": id})).await;
    swarm.wait(1);
    work(&swarm, "late", 1, "advance").await;
    swarm.say(&fruitless, "spend", json!({"usage": {"input": 2_000_000, "output": 0}})).await;
    assert_eq!(swarm.board.signals().unwrap().len(), 2, "it has delivered since that run");
}
