//! A clock that runs ahead for a while, and is then set back.

use std::time::Duration;

use docket_runtime::board::{Code, Status};
use docket_runtime::{Answer, ApprovalMode, Caller, RefusalKind};
use docket_tests::{Scratch, on_both_stores};
use serde_json::json;

use crate::swarm::Swarm;
use crate::tools::{rule, with};

on_both_stores! {
    a_lease_ends_once_the_clock_is_right_again,
    a_limit_lifts_once_the_clock_is_right_again,
    archiving_goes_past_entries_from_the_future,
    a_grant_from_the_future_lapses,
}

const DAY: Duration = Duration::from_secs(24 * 3600);
const JUMPS: [Duration; 2] = [DAY, Duration::from_secs(3650 * 24 * 3600)];

async fn while_ahead<T>(swarm: &Swarm, jump: Duration, work: impl Future<Output = T>) -> T {
    let right = swarm.clock.now();
    swarm.clock.advance(jump);
    let done = work.await;
    swarm.clock.set(right);
    done
}

async fn a_lease_ends_once_the_clock_is_right_again(scratch: Scratch) {
    let swarm = Swarm::new(scratch, "");
    for jump in JUMPS {
        let id = swarm.add(json!({})).await;
        let stale = while_ahead(&swarm, jump, swarm.claim("a", "implementer")).await;
        let fresh = swarm.claim("b", "implementer").await;
        assert_eq!((fresh.id(), swarm.say(&stale, "advance", json!({})).await), (&*id, Code::LeaseLost));
        assert!(!swarm.task(&id).await.runs[0].failed);
        swarm.ok(&fresh, "advance").await;
    }
    // A small correction ends nothing.
    let id = swarm.add(json!({})).await;
    let held = while_ahead(&swarm, Duration::from_secs(60), swarm.claim("a", "implementer")).await;
    assert_eq!(swarm.task(&id).await.status, Status::Held);
    swarm.ok(&held, "advance").await;
}

async fn a_limit_lifts_once_the_clock_is_right_again(scratch: Scratch) {
    let limit = with(rule("block", "find"), json!({"limit": {"count": 2, "per": "day"}}));
    scratch.write("home/policies/limit.json", limit.to_string());
    let swarm = Swarm::new(scratch, "");
    for (agent, jump) in ["a", "b"].into_iter().zip(JUMPS) {
        let thrice = || async {
            let mut passed = Vec::new();
            for _ in 0..3 {
                passed.push(swarm.call(&Caller::new(agent), "find").await.is_ok());
            }
            passed
        };
        assert_eq!(while_ahead(&swarm, jump, thrice()).await, [true, true, false]);
        assert_eq!(thrice().await, [true, true, false]);
    }
}

async fn archiving_goes_past_entries_from_the_future(scratch: Scratch) {
    let (swarm, caller) = (Swarm::new(scratch, ""), Caller::new("a"));
    while_ahead(&swarm, JUMPS[1], swarm.call(&caller, "find")).await.unwrap();
    swarm.call(&caller, "find").await.unwrap();
    let old = swarm.scratch.entries().len() as u64;
    swarm.clock.advance(100 * DAY);
    for _ in 0..2 {
        swarm.call(&caller, "find").await.unwrap();
    }
    let mut last = 0;
    swarm.runtime.archive(swarm.clock.now() - 90 * DAY, |archive| last = archive.last()).await.unwrap();
    assert_eq!(last, old);
}

async fn a_grant_from_the_future_lapses(scratch: Scratch) {
    let (swarm, caller) = (Swarm::new(scratch, ""), Caller::new("a").approval(ApprovalMode::Park));
    let token = swarm.call(&caller, "pay").await.unwrap_err().token.unwrap();
    let approvals = swarm.runtime.approvals();
    while_ahead(&swarm, DAY / 4, approvals.answer(&token, Answer::grant("ana"))).await.unwrap().unwrap();
    assert_eq!(swarm.call(&caller, "pay").await.unwrap_err().kind, RefusalKind::ApprovalParked);
}
