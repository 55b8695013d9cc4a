use std::time::Duration;

use docket_runtime::board::{Code, SignalKind, Status};
use docket_tests::{Scratch, on_both_stores};
use serde_json::json;

use crate::swarm::{Held, Swarm};

on_both_stores! {
    no_live_worker_is_one_signal_that_comes_back_and_clears,
    a_broken_branch_is_one_signal_and_its_tasks_wait_for_it,
    a_family_out_of_credit_rests_and_the_work_moves_on,
}

async fn no_live_worker_is_one_signal_that_comes_back_and_clears(scratch: Scratch) {
    let swarm = Swarm::new(scratch, "[swarm]\nlease = '3h'");
    for _ in 0..3 {
        swarm.add(json!({})).await;
    }
    assert_eq!(swarm.signal_kinds().await, []);
    swarm.wait(2);
    assert_eq!(swarm.signal_kinds().await, [SignalKind::NoWorker]);
    swarm.answer_first_signal("dismiss").await;
    assert_eq!(swarm.signal_kinds().await, []);
    swarm.wait(61);
    assert_eq!(swarm.signal_kinds().await, [SignalKind::NoWorker]);
    // A worker that is busy is alive, for as long as it holds its lease and a little longer.
    let held = swarm.claim("a", "implementer").await;
    swarm.wait(30);
    assert_eq!(swarm.signal_kinds().await, []);
    assert_eq!(json!(swarm.board.fleet().await.unwrap().workers[0].tasks), json!([held.id()]));
    swarm.ok(&held, "advance").await;
    assert_eq!(swarm.signal_kinds().await, []);
    swarm.by("a", "leave", json!({"slots": [0]})).await;
    assert!(swarm.board.fleet().await.unwrap().workers.is_empty());
    assert_eq!(swarm.signal_kinds().await, [SignalKind::NoWorker]);
}

async fn a_broken_branch_is_one_signal_and_its_tasks_wait_for_it(scratch: Scratch) {
    let swarm = Swarm::new(scratch, "");
    let claim = || swarm.by("a", "claim", json!({"role": "implementer", "checkout": {"path": "/shop"}}));
    for _ in 0..4 {
        swarm.add(json!({"checkout": {"path": "/shop"}})).await;
        let cause =
            json!({"broken_branch": {"branch": "main", "commit": "a".repeat(40), "work": "b".repeat(40)}});
        swarm.interrupt(&Held::of(claim().await), cause).await;
    }
    assert_eq!(swarm.signal_kinds().await, [SignalKind::BrokenBranch]);
    let waiting = claim().await;
    assert_eq!((waiting.code, waiting.broken.len()), (Code::Empty, 1));
    swarm.by("a", "branch_moved", json!(waiting.broken[0])).await;
    let fleet = swarm.board.fleet().await.unwrap();
    assert!(fleet.signals.is_empty() && fleet.needs_a_person.is_empty() && fleet.records[0].dropped == 0);
    assert_eq!(claim().await.task.unwrap().commit.unwrap(), "b".repeat(40));
}

async fn a_family_out_of_credit_rests_and_the_work_moves_on(scratch: Scratch) {
    let swarm = Swarm::new(scratch, "[families.cheap]\n[families.dear]\ntier = 1");
    let (first, second) = (swarm.add(json!({})).await, swarm.add(json!({})).await);
    let until = swarm.clock.now() + Duration::from_secs(240);
    swarm
        .interrupt(&swarm.claim("cheap", "implementer").await, json!({"out_of_credit": {"until": until}}))
        .await;
    assert!(swarm.try_claim("cheap", "implementer").await.reason.unwrap().contains("rests until"));
    swarm.claim_task("dear", "implementer", &first).await;
    assert_eq!(swarm.board.fleet().await.unwrap().records[0].dropped, 0);
    swarm.wait(4);
    assert_eq!(swarm.try_claim("dear.2", "implementer").await.code, Code::Empty);
    assert_eq!(swarm.claim("cheap", "implementer").await.id(), second);
}

#[tokio::test]
async fn an_agent_that_keeps_crashing_is_one_signal_and_its_tasks_go_on_once_it_works() {
    let swarm = Swarm::new(Scratch::default(), "");
    let ids = [swarm.add(json!({})).await, swarm.add(json!({})).await];
    for _ in 0..6 {
        swarm.interrupt(&swarm.claim("a", "implementer").await, json!("crashed")).await;
    }
    let signals = swarm.board.signals_async().await.unwrap();
    assert!(signals.len() == 1 && signals[0].summary.contains("keeps crashing: it said no"), "{signals:?}");
    assert_eq!(swarm.task(&ids[1]).await.status, Status::Blocked);
    swarm.add(json!({})).await;
    swarm.ok(&swarm.claim("a", "implementer").await, "advance").await;
    assert_eq!((swarm.task(&ids[0]).await.status, swarm.signal_kinds().await), (Status::Ready, vec![]));
}

#[tokio::test]
async fn a_task_that_alone_crashes_its_agent_stays_blocked_after_one_more_round() {
    let swarm = Swarm::new(Scratch::default(), "");
    let id = swarm.add(json!({})).await;
    for status in [Status::Ready, Status::Blocked] {
        for _ in 0..3 {
            swarm.interrupt(&swarm.claim_task("a", "implementer", &id).await, json!("crashed")).await;
        }
        swarm.clock.advance(Duration::from_secs(1));
        let other = swarm.add(json!({})).await;
        swarm.ok(&swarm.claim_task("a", "implementer", &other).await, "advance").await;
        assert_eq!(swarm.task(&id).await.status, status);
    }
    assert_eq!(swarm.signal_kinds().await, [SignalKind::Blocked]);
}

#[tokio::test]
async fn an_outage_that_lasts_is_one_signal_and_one_line_and_blames_nobody() {
    let swarm = Swarm::new(Scratch::default(), "");
    let (start, id) = (swarm.clock.now(), swarm.add(json!({})).await);
    for outages in 1..=5 {
        swarm.interrupt(&swarm.claim("a", "implementer").await, json!("outage")).await;
        assert_eq!(
            swarm.signal_kinds().await,
            Vec::from_iter((outages >= 3).then_some(SignalKind::Obstructed))
        );
    }
    assert_eq!(json!(swarm.board.digest(start).await.unwrap()).to_string().matches("it said no").count(), 1);
    swarm.ok(&swarm.claim_task("a", "implementer", &id).await, "advance").await;
    assert_eq!(
        (swarm.signal_kinds().await, swarm.board.fleet().await.unwrap().records[0].dropped),
        (vec![], 0)
    );
}

#[tokio::test]
async fn a_large_enough_budget_frees_a_swarm_that_unmeasured_runs_have_stopped() {
    let swarm = Swarm::new(Scratch::default(), "");
    swarm.order("set_budget", json!({"budget": "$50"})).await;
    for _ in 0..10 {
        swarm.add(json!({})).await;
        swarm.ok(&swarm.claim("a", "implementer").await, "advance").await;
    }
    swarm.add(json!({})).await;
    assert!(swarm.try_claim("a", "implementer").await.reason.unwrap().contains("above $500.00"));
    swarm.order("set_budget", json!({"budget": "$501"})).await;
    swarm.claim("a", "implementer").await;
}

#[tokio::test]
async fn spinning_that_goes_on_is_told_again() {
    let swarm = Swarm::new(Scratch::default(), "");
    swarm.add(json!({})).await;
    let held = swarm.claim("a", "implementer").await;
    swarm.spend(&held, 120).await;
    for _ in 0..2 {
        for _ in 0..4 {
            let call = swarm.call(&held.caller(), "find").await.unwrap();
            swarm.runtime.report(&call, Ok(json!("nothing"))).await.unwrap();
        }
        assert!(swarm.board.signals_async().await.unwrap()[0].summary.contains("So far: $1.20"));
        swarm.answer_first_signal("dismiss").await;
    }
}

#[tokio::test]
async fn an_approval_that_nobody_gave_is_no_fault_of_the_family() {
    let swarm = Swarm::new(Scratch::default(), "");
    let id = swarm.add(json!({})).await;
    let held = swarm.claim("a", "implementer").await;
    swarm.call(&held.caller(), "pay").await.unwrap_err();
    swarm.ok(&held, "park").await;
    swarm.wait(13 * 60);
    swarm.ok(&swarm.claim("a", "implementer").await, "release").await;
    assert_eq!(swarm.board.fleet().await.unwrap().records[0].dropped, 0);
    assert!(swarm.task(&id).await.reason.unwrap().contains("nobody gave in time"));
    assert_eq!(swarm.signal_kinds().await, [SignalKind::Blocked]);
}
