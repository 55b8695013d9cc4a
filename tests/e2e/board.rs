//! The board's rules, on both stores.

use docket_runtime::board::Code::{self, *};
use docket_runtime::board::Status;
use docket_runtime::{Answer, ApprovalMode, RefusalKind, State};
use docket_tests::{Scratch, on_both_stores};
use serde_json::json;

use crate::swarm::{Held, Swarm};

on_both_stores! {
    tasks_come_by_priority_once_their_dependencies_are_done,
    every_verb_is_safe_to_retry,
    a_worker_never_reviews_its_own_work,
    a_person_shapes_and_audits_and_only_legal_moves_are_made,
    a_lost_lease_fences_results_calls_and_requests,
    a_waiting_call_ends_with_its_lease,
    three_failures_wait_for_a_person,
    only_a_risky_call_with_no_outcome_makes_a_lost_task_wait,
    a_parked_attempt_uses_its_grant_under_a_new_lease,
    cheap_tiers_try_first,
    one_task_is_integrated_at_a_time,
    three_rejections_running_revoke_a_role_for_doubling_times,
    a_board_that_is_changed_behind_the_log_does_not_verify,
}

const LADDER: &str = "[families.cheap]\ntier = 1\n[families.Mid]\ntier = 2\n[families.top]\ntier = 5\ncapabilities = ['GPU']\nroles = ['implementer']\n";

async fn tasks_come_by_priority_once_their_dependencies_are_done(scratch: Scratch) {
    let swarm = Swarm::new(scratch, "");
    let (low, high) = (swarm.add(json!({"priority": -1})).await, swarm.add(json!({"priority": 5})).await);
    let after = swarm.add(json!({"priority": 9, "after": [high]})).await;
    let doomed = swarm.add(json!({"after": [low, high]})).await;
    assert_eq!(swarm.order("add", json!({"title": "x", "after": ["task-99"]})).await.code, NotFound);
    assert_eq!(swarm.by("a", "claim", json!({"role": "implementer", "task": after})).await.code, Blocked);

    let first = swarm.claim("a", "implementer").await;
    assert_eq!((first.id(), swarm.claim("b", "implementer").await.id()), (&*high, &*low));
    assert_eq!(swarm.try_claim("c", "implementer").await.code, Empty);
    swarm.ok(&first, "advance").await;
    swarm.ok(&swarm.claim("c", "reviewer").await, "advance").await;
    assert_eq!(swarm.claim("c", "implementer").await.id(), after);

    assert_eq!(swarm.by("a", "cancel", json!({"task": low})).await.code, NotEligible);
    swarm.order("cancel", json!({"task": low})).await;
    assert_eq!(swarm.task(&doomed).await.status, Status::Blocked);
    assert_eq!(swarm.order("unblock", json!({"task": doomed})).await.task.unwrap().status, Status::Ready);
    assert_eq!(swarm.order("cancel", json!({"task": high})).await.code, IllegalTransition);
}

async fn every_verb_is_safe_to_retry(scratch: Scratch) {
    let swarm = Swarm::new(scratch, "");
    let id = swarm.add(json!({"key": "issue 7"})).await;
    assert_eq!(swarm.add(json!({"key": "issue 7"})).await, id);
    for (worker, role, verb) in [
        ("a", "implementer", "release"),
        ("a", "implementer", "advance"),
        ("b", "reviewer", "reject"),
        ("a", "implementer", "block"),
    ] {
        let held = swarm.claim(worker, role).await;
        let again = swarm.try_claim(worker, role).await;
        assert_eq!((again.code, json!(again.lease)), (AlreadyHolding, held.0["lease"].clone()));
        swarm.ok(&held, verb).await;
        let before = swarm.scratch.entries().len();
        swarm.ok(&held, verb).await;
        assert_eq!(swarm.scratch.entries().len(), before, "{verb}");
        assert_eq!(
            swarm.say(&held, "heartbeat", json!({})).await,
            if verb == "block" { Blocked } else { LeaseLost }
        );
    }
    for verb in ["unblock", "unblock", "cancel", "cancel"] {
        assert_eq!(swarm.order(verb, json!({"task": id})).await.code, Ok);
    }
    assert_eq!(swarm.by("a", "advance", json!({"task": "task-9", "lease": "x"})).await.code, NotFound);
}

async fn a_worker_never_reviews_its_own_work(scratch: Scratch) {
    let swarm = Swarm::new(scratch, "");
    let id = swarm.add(json!({})).await;
    swarm.ok(&swarm.claim("a", "implementer").await, "advance").await;
    assert_eq!(swarm.try_claim("A", "reviewer").await.code, Empty);
    assert_eq!(
        swarm.by("a", "claim", json!({"role": "reviewer", "task": id, "slot": 1})).await.code,
        NotEligible
    );
    swarm.ok(&swarm.claim("b", "reviewer").await, "reject").await;
    assert_eq!(swarm.task(&id).await.rejection.unwrap().as_str(), "no tests");
    swarm.ok(&swarm.claim("c", "implementer").await, "advance").await;
    // The second attempt builds on the first.
    assert_eq!(
        [swarm.try_claim("a", "reviewer").await.code, swarm.try_claim("c", "reviewer").await.code],
        [Empty, Empty]
    );
    swarm.ok(&swarm.claim("b", "reviewer").await, "advance").await;
    assert_eq!(swarm.task(&id).await.status, Status::Done);
}

async fn a_person_shapes_and_audits_and_only_legal_moves_are_made(scratch: Scratch) {
    let stages = json!([
        {"name": "Request", "role": "shaper", "kind": "shape", "people": true, "next": ["todo", "declined"]},
        {"name": "todo", "role": "implementer"},
        {"name": "audit", "role": "auditor", "kind": "review", "people": true, "reject": "todo"},
        {"name": "done"}, {"name": "declined"},
    ]);
    let file = scratch.write("home/workflows/Audited.json", format!("\u{feff}{}", json!({"stages": stages})));
    let swarm = Swarm::new(scratch, "");
    let id = swarm.add(json!({"workflow": "audited", "body": "Faster."})).await;
    // A task keeps the workflow that it was added under.
    std::fs::remove_file(file).unwrap();
    assert_eq!(swarm.try_claim("a", "shaper").await.code, Empty);
    assert_eq!(swarm.board.fleet().await.unwrap().needs_a_person.len(), 1);
    let shaping = Held::of(swarm.order("claim", json!({"role": "shaper"})).await);
    for (verb, fields) in [
        ("advance", json!({"to": "done"})),
        ("reject", json!({"reason": "no"})),
        ("progress", json!({"execution": "checking"})),
        ("park", json!({})),
    ] {
        assert_eq!(swarm.say(&shaping, verb, fields).await, IllegalTransition, "{verb}");
    }
    swarm.say(&shaping, "advance", json!({"note": "Under a second."})).await;
    swarm.say(&swarm.claim("a", "implementer").await, "advance", json!({"commit": "a".repeat(40)})).await;
    let auditing = Held::of(swarm.order("claim", json!({"role": "auditor"})).await);
    assert_eq!(swarm.say(&auditing, "advance", json!({"commit": "b".repeat(40)})).await, IllegalTransition);
    swarm.ok(&auditing, "advance").await;
    let task = swarm.task(&id).await;
    assert_eq!(
        (task.body.as_str(), task.reviewed, task.status),
        ("Faster.\n\nUnder a second.", Some("a".repeat(40)), Status::Done)
    );
}

async fn a_lost_lease_fences_results_calls_and_requests(scratch: Scratch) {
    let swarm = Swarm::new(scratch, "");
    let id = swarm.add(json!({})).await;
    let stale = swarm.claim("a", "implementer").await;
    swarm.wait(4);
    swarm.ok(&stale, "heartbeat").await;
    swarm.wait(4);
    swarm.call(&stale.caller(), "look").await.unwrap();
    let token = swarm.call(&stale.caller(), "pay").await.unwrap_err().token.unwrap();
    let request = swarm.runtime.approvals().get(&token).unwrap().unwrap();
    assert_eq!(
        (request.agent.as_str(), request.role.as_str(), json!(request.task)),
        ("a", "implementer", json!(id))
    );

    swarm.wait(1);
    assert!(swarm.runtime.approvals().answer(&token, Answer::grant("ana")).await.unwrap().is_err());
    assert_eq!(swarm.runtime.approvals().get(&token).unwrap().unwrap().state, State::Cancelled);
    let fresh = swarm.claim("b", "implementer").await;
    for caller in [stale.caller(), stale.caller().lease("lease-1-2-guess"), stale.caller().lease("nonsense")]
    {
        assert_eq!(swarm.call(&caller, "look").await.unwrap_err().kind, RefusalKind::LeaseLost);
    }
    assert_eq!(swarm.say(&stale, "advance", json!({})).await, LeaseLost);
    swarm.ok(&fresh, "advance").await;
    let timeline = swarm.board.task(id.parse().unwrap()).await.unwrap().unwrap().timeline;
    let actions: Vec<_> = timeline.iter().map(|entry| entry.action.as_str()).collect();
    let expected = "task.added task.claimed call.allowed approval.requested call.refused approval.cancelled task.expired task.claimed call.refused task.late_result task.advanced";
    assert_eq!(actions.join(" "), expected);
    assert!(!json!(swarm.scratch.entries()).to_string().contains(fresh.0["lease"].as_str().unwrap()));
}

#[tokio::test]
async fn text_under_a_lease_is_judged_in_the_leases_role() {
    let rule = json!({"id": "quiet", "applies_to": ["implementer"], "hook": "pre_output", "match": {"type": "regex", "pattern": "price"}, "action": "block"});
    let swarm = Swarm::new(Scratch::default(), "");
    swarm.scratch.write("home/policies/quiet.json", rule.to_string());
    swarm.add(json!({})).await;
    let caller = swarm.claim("a", "implementer").await.caller();
    let refusal = swarm.runtime.screen_output(&caller, "the price").await.unwrap_err();
    assert_eq!(refusal.rules, ["quiet"]);
}

async fn a_waiting_call_ends_with_its_lease(scratch: Scratch) {
    let swarm = Swarm::new(scratch, "[approval]\ntimeout = '1h'");
    swarm.add(json!({})).await;
    let caller = swarm.claim("a", "implementer").await.caller().approval(ApprovalMode::Wait);
    let let_it_run_out = async {
        while swarm.runtime.approvals().count_pending().unwrap() == 0 {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
        swarm.wait(5);
    };
    assert_eq!(
        tokio::join!(swarm.call(&caller, "pay"), let_it_run_out).0.unwrap_err().kind,
        RefusalKind::LeaseLost
    );
    assert_eq!(swarm.runtime.approvals().count_pending().unwrap(), 0);
}

async fn three_failures_wait_for_a_person(scratch: Scratch) {
    let swarm = Swarm::new(scratch, "");
    let id = swarm.add(json!({})).await;
    swarm.say(&swarm.claim("a", "implementer").await, "release", json!({"no_fault": true})).await;
    swarm.ok(&swarm.claim("a", "implementer").await, "release").await;
    for _ in 0..2 {
        swarm.claim("a", "implementer").await;
        swarm.wait(5);
    }
    assert_eq!(swarm.try_claim("a", "implementer").await.code, Empty);
    assert!(
        swarm.board.fleet().await.unwrap().needs_a_person[0]
            .reason
            .as_ref()
            .unwrap()
            .starts_with("3 attempts at todo")
    );
    swarm.order("unblock", json!({"task": id})).await;
    swarm.ok(&swarm.claim("a", "implementer").await, "release").await;
    assert_eq!(swarm.task(&id).await.status, Status::Ready);
}

async fn only_a_risky_call_with_no_outcome_makes_a_lost_task_wait(scratch: Scratch) {
    let swarm = Swarm::new(scratch, "");
    for (tool, is_reported, status) in [
        ("look", false, Status::Ready),
        ("pay", true, Status::Ready),
        ("pay", false, Status::Blocked),
        ("fetch", false, Status::Blocked),
    ] {
        let id = swarm.add(json!({})).await;
        let held = swarm.claim("a", "implementer").await;
        let mut call = swarm.call(&held.caller(), tool).await;
        if let Err(parked) = call {
            swarm
                .runtime
                .approvals()
                .answer(&parked.token.unwrap(), Answer::grant("ana"))
                .await
                .unwrap()
                .unwrap();
            call = swarm.call(&held.caller(), tool).await;
        }
        if is_reported {
            swarm.runtime.report(&call.unwrap(), Err("declined".into())).await.unwrap();
        }
        swarm.wait(5);
        assert_eq!(swarm.task(&id).await.status, status, "{tool}");
        swarm.order("cancel", json!({"task": id})).await;
    }
}

async fn a_parked_attempt_uses_its_grant_under_a_new_lease(scratch: Scratch) {
    let swarm = Swarm::new(scratch, "");
    let (id, _) = (swarm.add(json!({"priority": 1})).await, swarm.add(json!({})).await);
    let first = swarm.claim("a", "implementer").await;
    let token = swarm.call(&first.caller(), "pay").await.unwrap_err().token.unwrap();
    swarm.ok(&first, "park").await;
    let other = swarm.claim("a", "implementer").await;
    swarm.runtime.approvals().answer(&token, Answer::grant("ana")).await.unwrap().unwrap();
    // Another task of the same worker has no claim on that grant.
    assert_ne!(swarm.call(&other.caller(), "pay").await.unwrap_err().token, Some(token));

    let second = swarm.claim("a.2", "implementer").await;
    let task = swarm.task(&id).await;
    assert_eq!((second.id(), task.runs[1].attempt), (&*id, 1));
    assert!(task.reason.unwrap().contains("granted by ana"));
    assert_eq!(swarm.call(&first.caller(), "pay").await.unwrap_err().kind, RefusalKind::LeaseLost);
    swarm.call(&second.caller(), "pay").await.unwrap();
    assert_eq!(swarm.call(&second.caller(), "pay").await.unwrap_err().kind, RefusalKind::ApprovalParked);
}

async fn cheap_tiers_try_first(scratch: Scratch) {
    let swarm = Swarm::new(scratch, LADDER);
    let codes = async || {
        let mut codes: Vec<Code> = Vec::new();
        for worker in ["unlisted", "cheap", "mid", "top"] {
            let reply = swarm.try_claim(worker, "implementer").await;
            codes.push(reply.code);
            if reply.code == Ok {
                swarm.say(&Held::of(reply), "release", json!({"no_fault": true})).await;
            }
        }
        codes
    };
    let id = swarm.add(json!({})).await;
    assert_eq!(codes().await, [Ok, Ok, Empty, Empty]);
    swarm.wait(10);
    // A newer task of a higher priority does not hide the one that has waited.
    let urgent = swarm.add(json!({"priority": 1})).await;
    assert_eq!(swarm.try_claim("top", "implementer").await.code, Empty);
    let waited = swarm.claim("mid", "implementer").await;
    assert_eq!(waited.id(), id);
    swarm.ok(&waited, "advance").await;
    assert_eq!(swarm.try_claim("top", "reviewer").await.code, NotEligible);

    swarm.ok(&swarm.claim("cheap", "implementer").await, "release").await;
    assert_eq!(codes().await, [Ok, Ok, Ok, Empty]);
    swarm.ok(&swarm.claim("mid", "implementer").await, "release").await;
    for _ in 0..2 {
        swarm.ok(&swarm.claim("cheap", "implementer").await, "release").await;
    }
    assert_eq!(codes().await, [Empty, Empty, Ok, Ok]);
    swarm.order("cancel", json!({"task": urgent})).await;
    // No lower tier could do this one, so there is no turn to wait for.
    swarm.add(json!({"needs": ["gpu"]})).await;
    assert_eq!(codes().await, [Empty, Empty, Empty, Ok]);
}

async fn one_task_is_integrated_at_a_time(scratch: Scratch) {
    let swarm = Swarm::new(scratch, "[swarm]\nworkflow = 'git'");
    for _ in 0..2 {
        swarm.add(json!({})).await;
        swarm.ok(&swarm.claim("a", "implementer").await, "advance").await;
        swarm.ok(&swarm.claim("b", "reviewer").await, "advance").await;
    }
    let first = swarm.claim("c", "integrator").await;
    assert_eq!(swarm.try_claim("d", "integrator").await.code, Empty);
    for execution in ["preparing", "publishing"] {
        swarm.say(&first, "progress", json!({"execution": execution})).await;
    }
    assert_eq!(swarm.order("cancel", json!({"task": first.id()})).await.code, IllegalTransition);
    swarm.ok(&first, "advance").await;
    swarm.claim("d", "integrator").await;
}

async fn three_rejections_running_revoke_a_role_for_doubling_times(scratch: Scratch) {
    let swarm = Swarm::new(scratch, "");
    let judge = async |verdicts: &[&str]| {
        for verdict in verdicts {
            let id = swarm.add(json!({})).await;
            swarm.ok(&swarm.claim("f.1", "implementer").await, "advance").await;
            swarm.ok(&swarm.claim("r", "reviewer").await, verdict).await;
            swarm.order("cancel", json!({"task": id})).await;
        }
    };
    let code = async |role| swarm.try_claim("f.2", role).await.code;
    judge(&["reject", "reject", "advance"]).await;
    for hours in [1, 2, 4, 8, 16, 24, 24] {
        judge(&["reject"; 3]).await;
        swarm.wait(hours * 60 - 1);
        assert_eq!([code("implementer").await, code("reviewer").await], [NotEligible, Empty], "{hours}");
        swarm.wait(1);
        assert_eq!(code("implementer").await, Empty, "{hours}");
    }
    swarm.order("revoke", json!({"family": "F", "role": "implementer"})).await;
    swarm.wait(100_000);
    assert_eq!(code("implementer").await, NotEligible);
    swarm.order("restore", json!({"family": "f"})).await;
    assert_eq!(code("implementer").await, Empty);
    assert_eq!(swarm.order("revoke", json!({"family": "typo"})).await.code, NotFound);
}

#[tokio::test]
async fn a_rejection_at_a_later_review_counts_towards_revocation() {
    let swarm = Swarm::new(Scratch::default(), "");
    let review = |name| json!({"name": name, "role": name, "kind": "review", "reject": "todo"});
    let stages = json!({"stages": [{"name": "todo", "role": "implementer"}, review("first"), review("second"), {"name": "done"}]});
    swarm.scratch.write("home/workflows/default.json", stages.to_string());
    swarm.add(json!({})).await;
    for _ in 0..3 {
        for (worker, role, verb) in
            [("f.1", "implementer", "advance"), ("r", "first", "advance"), ("r", "second", "reject")]
        {
            swarm.ok(&swarm.claim(worker, role).await, verb).await;
        }
    }
    swarm.order("revoke", json!({"family": "f"})).await;
    // The first ends the suspension, and the second the revocation.
    for then in [NotEligible, Empty] {
        swarm.order("restore", json!({"family": "f"})).await;
        assert_eq!(swarm.try_claim("f.1", "implementer").await.code, then);
    }
}

#[tokio::test]
async fn no_task_waits_for_a_family_that_cannot_come() {
    let swarm =
        Swarm::new(Scratch::default(), "[families.cheap]\ncapabilities = ['db']\n[families.big]\ntier = 1");
    let id = swarm.add(json!({})).await;
    swarm.order("revoke", json!({"family": "big", "role": "implementer"})).await;
    for _ in 0..3 {
        swarm.ok(&swarm.claim("cheap", "implementer").await, "release").await;
    }
    assert_eq!(swarm.task(&id).await.status.to_string(), "blocked");
    swarm.add(json!({"workflow": "git", "needs": ["db"]})).await;
    for (worker, role) in [("cheap.1", "implementer"), ("cheap.2", "reviewer"), ("git", "integrator")] {
        swarm.ok(&swarm.claim(worker, role).await, "advance").await;
    }
}

async fn a_board_that_is_changed_behind_the_log_does_not_verify(scratch: Scratch) {
    let swarm = Swarm::new(scratch, "");
    let first = swarm.add(json!({})).await;
    swarm.add(json!({"after": [first]})).await;
    swarm.scratch.tamper("CREATE TABLE older AS SELECT * FROM tasks");
    swarm.ok(&swarm.claim("a", "implementer").await, "advance").await;
    swarm.scratch.tamper(
        "CREATE TABLE good_tasks AS SELECT * FROM tasks; CREATE TABLE good_board AS SELECT * FROM board",
    );
    let changes = [
        ("UPDATE tasks SET stage = 'done' WHERE id = 1", "task-1 is not as entry"),
        ("UPDATE tasks SET body = replace(body, 'Work', 'Play') WHERE id = 2", "task-2 is not as entry"),
        ("UPDATE tasks SET lane = '{}' WHERE id = 1", "task-1 is not as entry"),
        ("DELETE FROM tasks; INSERT INTO tasks SELECT * FROM older", "task-1 is not as entry"),
        ("DELETE FROM tasks WHERE id = 2", "task-2, from entry"),
        ("UPDATE tasks SET id = 3 WHERE id = 2", "task-3 is on it, but in no entry"),
        ("DELETE FROM board WHERE key LIKE 'after/%'", "after/task-1/task-2, from entry"),
        (
            "UPDATE board SET body = replace(body, 'false', 'true') WHERE key = 'family/a'",
            "family/a is not as entry",
        ),
    ];
    for (change, fault) in changes {
        swarm.scratch.tamper(change);
        swarm.scratch.run(&["audit", "verify"]).exits(1).says(fault);
        swarm.scratch.tamper("DELETE FROM tasks; DELETE FROM board; INSERT INTO tasks SELECT * FROM good_tasks; INSERT INTO board SELECT * FROM good_board");
    }
    swarm.scratch.assert_verifies();
    swarm.scratch.tamper("CREATE TABLE good_timeline AS SELECT * FROM timeline");
    for change in ["UPDATE timeline SET task = 2 WHERE task = 1", "DELETE FROM timeline"] {
        swarm.scratch.tamper(change);
        swarm.scratch.run(&["audit", "verify"]).exits(1).says("timeline");
    }
    swarm.scratch.tamper("INSERT INTO timeline SELECT * FROM good_timeline");
}

#[test]
fn a_broken_workflow_names_its_fault() {
    let cases = [
        (
            r#"{"stages": [{"name": "a", "role": "x", "next": ["don"]}, {"name": "done"}]}"#,
            "did you mean \"done\"",
        ),
        (r#"{"stages": [{"name": "a", "role": "x"}]}"#, "never leads to an end"),
        (
            r#"{"stages": [{"name": "a", "role": "x", "kind": "review"}, {"name": "done"}]}"#,
            "needs a \"reject\"",
        ),
        (r#"{"stages": [{"name": "a", "role": "x", "chek": "true"}]}"#, "unknown field `chek`"),
        (r#"{"stages": [{"name": "a", "role": "x"}, {"name": "A"}]}"#, "own.json: the stage \"a\""),
        (
            r#"{"stages": [{"name": "a", "role": "x"}, {"name": "b"}, {"name": "c", "role": "y"}, {"name": "d"}]}"#,
            "\"c\" cannot be reached",
        ),
        (r#"{"stages": []}"#, "the first needs a \"role\""),
    ];
    let scratch = Scratch::default();
    for (text, fault) in cases {
        scratch.write("home/workflows/own.json", text);
        scratch.run(&["task", "add", "x", "--workflow", "own"]).exits(2).says(fault);
    }
    scratch.run(&["task", "add", "x", "--workflow", "gti"]).exits(1).says("not_found");
}
