mod channels;
mod commands;
mod digest;

use docket_runtime::board::{Code, SignalKind, Status};
use docket_tests::{Scratch, on_both_stores};
use serde_json::json;

use crate::swarm::Swarm;

on_both_stores!(
    a_blocked_task_raises_one_signal_and_its_answer_reaches_the_next_attempt,
    a_pause_stops_all_claims
);

async fn a_blocked_task_raises_one_signal_and_its_answer_reaches_the_next_attempt(scratch: Scratch) {
    let swarm = Swarm::new(scratch, "");
    let id = swarm.add(json!({})).await;
    let held = swarm.claim("a", "implementer").await;
    swarm.say(&held, "block", json!({"reason": "Postgres or SQLite?"})).await;
    swarm.spend(&held, 5).await;
    let signals = swarm.board.signals_async().await.unwrap();
    assert!(signals.len() == 1 && signals[0].summary.contains("Postgres or SQLite?"), "{signals:?}");
    assert_eq!(swarm.answer_first_signal("suspend").await, Code::IllegalTransition);
    for _ in 0..2 {
        swarm.order("unblock", json!({"task": id, "note": "SQLite"})).await;
    }
    let answers = swarm.try_claim("a", "implementer").await.task.unwrap().answers;
    assert_eq!(json!(answers), json!([{"by": "ana", "question": "Postgres or SQLite?", "note": "SQLite"}]));
    // Whoever blocks a task themselves needs no telling.
    swarm.order("block", json!({"task": id, "reason": "later"})).await;
    assert_eq!(swarm.signal_kinds().await, []);
}

async fn a_pause_stops_all_claims(scratch: Scratch) {
    let swarm = Swarm::new(scratch, "");
    let (_, id) = (swarm.add(json!({})).await, swarm.add(json!({})).await);
    let held = swarm.claim("a", "implementer").await;
    assert_eq!(swarm.by("a", "pause", json!({})).await.code, Code::NotEligible);
    swarm.order("pause", json!({})).await;
    swarm.ok(&held, "advance").await;
    swarm.wait(10);
    assert!(swarm.try_claim("b", "reviewer").await.reason.unwrap().contains("ana has paused"));
    assert_eq!(swarm.by("a", "claim", json!({"role": "implementer", "task": id})).await.code, Code::Empty);
    assert_eq!(swarm.signal_kinds().await, []);
    swarm.order("resume", json!({})).await;
    assert_eq!(swarm.claim("a", "implementer").await.id(), id);
}

#[tokio::test]
async fn an_edit_changes_who_takes_a_task_and_when() {
    let swarm = Swarm::new(Scratch::default(), "");
    let (_, id) = (swarm.add(json!({})).await, swarm.add(json!({"needs": ["gpuu"]})).await);
    assert_eq!(swarm.signal_kinds().await, [SignalKind::NoFamily]);
    assert_eq!(swarm.board.fleet().await.unwrap().needs_a_person[0].id.to_string(), id);
    let edit = json!({"task": id, "title": "Better", "needs": [], "priority": 5});
    assert_eq!(swarm.by("a", "edit", edit.clone()).await.code, Code::NotEligible);
    swarm.order("edit", edit).await;
    let task = swarm.try_claim("a", "implementer").await.task.unwrap();
    assert_eq!((task.title.as_str(), swarm.signal_kinds().await), ("Better", vec![]));
}

#[tokio::test]
async fn a_review_can_demand_another_family() {
    let swarm = Swarm::new(Scratch::default(), "");
    let review = json!({"name": "review", "role": "reviewer", "kind": "review", "reject": "todo", "other_family": true});
    let workflow = json!({"stages": [{"name": "todo", "role": "implementer"}, review, {"name": "done"}]});
    swarm.scratch.write("home/workflows/two.json", workflow.to_string());
    let id = swarm.add(json!({"workflow": "two"})).await;
    swarm.ok(&swarm.claim("a.1", "implementer").await, "advance").await;
    swarm.wait(2);
    assert_eq!(swarm.try_claim("a.2", "reviewer").await.code, Code::Empty);
    assert_eq!(swarm.signal_kinds().await, [SignalKind::NoFamily]);
    assert_eq!(swarm.claim("b", "reviewer").await.id(), id);
}

#[tokio::test]
async fn taking_back_from_a_family_that_does_not_deliver_stops_what_it_is_doing() {
    let swarm = Swarm::new(Scratch::default(), "");
    let (first, second) = (swarm.add(json!({})).await, swarm.add(json!({})).await);
    let running = swarm.claim_task("a.2", "implementer", &second).await;
    let held = swarm.claim_task("a.1", "implementer", &first).await;
    swarm.say(&held, "spend", json!({"usage": {"input": 2_000_000, "output": 0}})).await;
    swarm.ok(&held, "release").await;
    assert_eq!(swarm.answer_first_signal("take_back").await, Code::Ok);
    assert!(!swarm.holds(&running).await);
    assert_eq!(swarm.try_claim("a.3", "implementer").await.code, Code::Empty);
    assert_eq!(swarm.task(swarm.claim("b", "implementer").await.id()).await.status, Status::Held);
}
