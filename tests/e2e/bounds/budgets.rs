use docket_runtime::board::{Budget, Code, SignalKind, Status};
use docket_tests::{Scratch, on_both_stores};
use serde_json::json;

use crate::swarm::{Held, Swarm};

on_both_stores! {
    a_budget_stops_every_running_attempt_that_shares_it,
    an_unmeasured_run_is_not_free,
    a_daily_budget_stops_its_family_until_the_day_has_passed,
}

async fn a_budget_stops_every_running_attempt_that_shares_it(scratch: Scratch) {
    let swarm = Swarm::new(scratch, "");
    let (id, other) = (swarm.add(json!({"budget": "$5"})).await, swarm.add(json!({})).await);
    let (parent, bystander) = (swarm.claim("a", "implementer").await, swarm.claim("c", "implementer").await);
    let child = swarm.add_child(&parent, json!({})).await.task.unwrap().id.to_string();
    let of_child = swarm.claim("b", "implementer").await;
    // A report is the total so far, so a repeated or an earlier one adds nothing.
    for cents in [100, 300, 300, 200] {
        swarm.spend(&parent, cents).await;
    }
    swarm.spend(&of_child, 199).await;
    assert!(swarm.holds(&parent).await && swarm.holds(&of_child).await);
    swarm.spend(&of_child, 200).await;
    assert!(!swarm.holds(&parent).await && !swarm.holds(&of_child).await && swarm.holds(&bystander).await);
    assert_eq!(swarm.signal_kinds().await, [SignalKind::BudgetSpent]);
    assert!(swarm.task(&child).await.reason.unwrap().contains("$5.00 of its budget of $5.00"));
    assert!(swarm.board.fleet().await.unwrap().records.iter().all(|record| record.dropped == 0));

    assert_eq!(swarm.order("unblock", json!({"task": child})).await.code, Code::Blocked);
    assert_eq!(swarm.order("unblock", json!({"task": child, "budget": "$6"})).await.code, Code::Ok);
    assert_eq!([swarm.task(&id).await.status, swarm.task(&child).await.status], [Status::Ready; 2]);
    assert_eq!((swarm.task(&other).await.status, swarm.signal_kinds().await), (Status::Held, vec![]));
}

#[tokio::test]
async fn an_agent_that_has_ended_still_delivers_and_no_other_starts() {
    let swarm = Swarm::new(Scratch::default(), "[swarm]\ntask_budget = '$5'");
    let (id, next) = (swarm.add(json!({})).await, swarm.add(json!({})).await);
    for _ in 0..2 {
        let held = swarm.claim("a", "implementer").await;
        for execution in ["preparing", "running", "checking"] {
            assert_eq!(swarm.say(&held, "progress", json!({"execution": execution})).await, Code::Ok);
        }
        swarm.spend(&held, if held.id() == id { 4500 } else { 1 }).await;
        swarm.ok(&held, "advance").await;
    }
    assert_eq!(swarm.claim("b", "reviewer").await.id(), next);
    assert_eq!(
        (swarm.task(&id).await.status, swarm.signal_kinds().await),
        (Status::Blocked, vec![SignalKind::BudgetSpent])
    );
}

async fn an_unmeasured_run_is_not_free(scratch: Scratch) {
    let swarm = Swarm::new(scratch, "");
    let id = swarm.add(json!({"budget": 1000})).await;
    // This one never started its agent.
    let claimed = swarm.by("a", "claim", json!({"role": "implementer", "gated_by": "hook"})).await;
    swarm.ok(&Held::of(claimed), "release").await;
    swarm.ok(&swarm.claim("a", "implementer").await, "release").await;
    assert_eq!(swarm.try_claim("a", "implementer").await.code, Code::Empty);
    assert!(swarm.task(&id).await.reason.unwrap().contains("1 run reported no usage"));
    assert_eq!(swarm.order("unblock", json!({"task": id})).await.code, Code::Ok);
    assert_eq!(swarm.claim("a", "implementer").await.id(), id);
}

#[tokio::test]
async fn tokens_without_a_cost_count_at_the_familys_price() {
    let swarm = Swarm::new(Scratch::default(), "[families.cheap]\nprice = 0.5");
    for (family, is_stopped) in [("cheap", false), ("unpriced", true)] {
        swarm.add(json!({"budget": "$5"})).await;
        let held = swarm.claim(family, "implementer").await;
        swarm.say(&held, "spend", json!({"usage": {"input": 900_000, "output": 100_000}})).await;
        assert_eq!(swarm.holds(&held).await, !is_stopped);
        // The agent's own figure replaces the estimate.
        swarm.spend(&held, 7).await;
        assert_eq!(swarm.task(held.id()).await.spent.cost(), 70_000);
    }
}

async fn a_daily_budget_stops_its_family_until_the_day_has_passed(scratch: Scratch) {
    let swarm = Swarm::new(scratch, "[families.cheap]\n[families.dear]\ntier = 1");
    assert_eq!(
        swarm.order("set_budget", json!({"family": "chaep", "budget": "$1"})).await.code,
        Code::NotFound
    );
    swarm.order("set_budget", json!({"family": "cheap", "budget": "$1"})).await;
    swarm.order("set_budget", json!({"budget": "$3"})).await;
    let id = swarm.add(json!({})).await;
    swarm.spend(&swarm.claim("cheap", "implementer").await, 100).await;
    assert!(swarm.try_claim("cheap", "implementer").await.reason.unwrap().contains("daily budget of $1.00"));
    // The next tier need not wait for a family that cannot claim.
    swarm.spend(&swarm.claim("dear", "implementer").await, 200).await;
    assert_eq!(swarm.try_claim("dear", "implementer").await.code, Code::Empty);
    assert_eq!(swarm.signal_kinds().await, [SignalKind::BudgetSpent; 2]);
    assert!(swarm.task(&id).await.runs.iter().all(|run| !run.failed));
    swarm.wait(25 * 60);
    assert_eq!(swarm.claim("cheap", "implementer").await.id(), id);
    assert_eq!(swarm.signal_kinds().await, []);
}

#[tokio::test]
async fn ten_unmeasured_runs_spend_a_daily_budget_and_merges_spend_nothing() {
    let swarm = Swarm::new(Scratch::default(), "");
    swarm.order("set_budget", json!({"budget": 1_000_000})).await;
    for _ in 0..5 {
        swarm.add(json!({"workflow": "git"})).await;
        swarm.ok(&swarm.claim("a", "implementer").await, "advance").await;
        swarm.ok(&swarm.claim("b", "reviewer").await, "advance").await;
    }
    swarm.add(json!({})).await;
    assert!(swarm.try_claim("a", "implementer").await.reason.unwrap().contains("10 unmeasured runs"));
    swarm.ok(&swarm.claim("git", "integrator").await, "advance").await;
    let merges = swarm.board.fleet().await.unwrap().records.pop().unwrap();
    assert_eq!((&*merges.family, merges.tokens.total, merges.tokens.unmeasured), ("git", Some(0), 0));
}

#[test]
fn a_budget_is_dollars_or_tokens_and_nothing_ambiguous() {
    for (text, budget) in [
        ("$5", Budget::MicroUsd(5_000_000)),
        (" $.5", Budget::MicroUsd(500_000)),
        ("2_000_000", Budget::Tokens(2_000_000)),
    ] {
        assert_eq!((text.parse(), budget.to_string().parse()), (Ok(budget), Ok(budget)));
    }
    // A shell makes the first two of "$5" and "$5.50".
    for text in ["", ".50", "$", "0", "-5", "$-5", "5.5", "$1,5", "€5", "$99999999999999999999"] {
        assert!(text.parse::<Budget>().is_err(), "{text}");
    }
}

#[tokio::test]
async fn a_clock_that_is_set_back_across_the_hour_frees_no_budget() {
    let swarm = Swarm::new(Scratch::default(), "");
    swarm.clock.set("2030-01-01T10:00:30Z".parse().unwrap());
    swarm.order("set_budget", json!({"budget": "$1"})).await;
    swarm.add(json!({})).await;
    swarm.spend(&swarm.claim("a", "implementer").await, 150).await;
    swarm.add(json!({})).await;
    swarm.clock.set("2030-01-01T09:59:30Z".parse().unwrap());
    let refused = swarm.by("b", "claim", json!({"role": "implementer"})).await;
    assert!(refused.reason.unwrap().contains("daily budget"));
}
