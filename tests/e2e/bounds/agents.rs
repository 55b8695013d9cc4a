//! What agents do to the board passes the checkpoint.

use docket_runtime::board::{Code, Reply, Verb};
use docket_runtime::{Answer, ApprovalMode, Caller, Lasts, RefusalKind, Timing};
use docket_tests::{Scratch, on_both_stores};
use serde_json::{Value, json};

use crate::swarm::{Held, Swarm};
use crate::tools::with;

on_both_stores!(a_grant_and_an_attempts_answers_stay_in_their_family);

impl Swarm {
    async fn ask(&self, agent: &str, verb: &str, fields: Value) -> Reply {
        let caller = Caller::new(agent).approval(ApprovalMode::Park);
        self.runtime
            .act_for_agent(&caller, Verb::parse(verb, fields).unwrap(), Timing::Now)
            .await
            .unwrap()
            .reply
    }

    async fn grant(&self, held: &Reply) {
        let token = held.request.as_ref().unwrap();
        self.runtime.approvals().answer(token, Answer::grant("ana")).await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn the_starter_policies_allow_children_and_hold_any_other_task() {
    let swarm = Swarm::new(Scratch::initialised(), "");
    let parent = swarm.add(json!({})).await;
    let stray = json!({"title": "Stray"});
    let asked = swarm.ask("w", "add", stray.clone()).await;
    assert_eq!(asked.code, Code::Blocked);
    swarm.grant(&asked).await;
    assert_eq!(swarm.ask("w", "add", stray).await.task.unwrap().parent, None);

    let held = swarm.claim_task("w", "implementer", &parent).await;
    let texts = json!({"title": "DROP TABLE users", "body": "As in postgres://app:hunter2@db/main"});
    for fields in [with(texts.clone(), json!({"lease": held.0["lease"]})), texts] {
        let child = swarm.ask("W", "add", fields).await.task.unwrap();
        assert_eq!(child.parent.unwrap().to_string(), parent);
    }
    let rich = swarm.ask("other", "add", json!({"title": "Rich", "budget": "$900"})).await;
    assert!(rich.reason.unwrap().contains("only a person sets a budget"));
    assert!(!json!(swarm.scratch.entries()).to_string().contains("hunter2"));
}

#[tokio::test]
async fn a_verb_on_an_agents_own_task_passes_unless_a_rule_restricts_it() {
    let rule = |verb: &str, action| json!({"id": verb, "match": {"type": "tool", "names": [verb]}, "action": action});
    let scratch = Scratch::with_policies(&json!([
        rule("task_advance", "block"),
        rule("task_release", "require_approval")
    ]));
    let swarm = Swarm::new(scratch, "[defaults]\nread = 'block'\nwrite = 'block'");
    let id = swarm.add(json!({})).await;
    let held = swarm.claim("w", "implementer").await;
    let say = |verb, fields| swarm.ask("w", verb, with(held.0.clone(), fields));
    assert_eq!(say("progress", json!({"note": "half"})).await.code, Code::Ok);
    assert!(say("advance", json!({})).await.reason.unwrap().starts_with("REFUSED [gate_denied]"));
    for (verb, fields) in [
        ("progress", json!({"execution": "preparing"})),
        ("spend", json!({"usage": {"input": 1, "output": 1}})),
        ("interrupt", json!({"cause": "crashed", "reason": "no"})),
    ] {
        assert_eq!(say(verb, fields).await.code, Code::NotEligible, "{verb}");
    }
    swarm.grant(&say("release", json!({})).await).await;
    assert_eq!(say("release", json!({})).await.code, Code::Ok);
    assert_eq!(swarm.task(&id).await.status.to_string(), "ready");
    assert_eq!(say("release", json!({})).await.code, Code::Ok, "a repeat is harmless");
    swarm.ok(&swarm.claim("w", "implementer").await, "advance").await;
}

#[test]
fn an_agents_token_adds_only_what_the_rules_allow() {
    let scratch = Scratch::initialised();
    scratch.write("home/config.toml", "[defaults]\nwrite = 'block'");
    let service = scratch.serve(&[]);
    let token = scratch.run(&["token", "create", "bot", "--scope", "agent", "--role", "implementer"]).stdout;
    let add = |token: &str| service.post("/board/add", token.trim(), &json!({"title": "More"}));
    let (status, refused) = add(&token);
    assert_eq!((status, &refused["code"]), (403, &json!("not_eligible")));
    assert_eq!(add(&service.token).0, 200);
    assert_eq!(service.post("/board/claim", token.trim(), &json!({"role": "implementer"})).0, 200);
    assert_eq!(add(&token).1["task"]["parent"], "task-1");
    let entries = scratch.entries();
    let calls = entries.iter().filter(|entry| entry["detail"]["tool"] == "task_add");
    let actions: Vec<_> = calls.map(|entry| &entry["action"]).collect();
    assert_eq!(actions, ["call.refused", "call.allowed", "call.finished"]);
}

#[test]
fn a_task_added_at_the_command_line_under_a_workers_lease_is_a_call() {
    let scratch = Scratch::with_policies(
        &json!({"id": "no", "match": {"type": "tool", "names": ["*"]}, "action": "block"}),
    );
    for (claimant, status) in [(&["--worker", "w"][..], 1), (&["--person"], 0)] {
        scratch.run(&["task", "add", "First"]).exits(0);
        let claimed =
            scratch.run(&[&["task", "claim", "--role", "implementer", "--json"], claimant].concat()).json();
        let mut add = scratch.docket(&["task", "add", "More"]);
        docket_tests::Ran::wait(add.env("DOCKET_LEASE", claimed["lease"].as_str().unwrap()).spawn().unwrap())
            .exits(status);
    }
}

async fn a_grant_and_an_attempts_answers_stay_in_their_family(scratch: Scratch) {
    let swarm = Swarm::new(scratch, "");
    for lasts in [None, Some(Lasts::Run)] {
        for (next, inherits) in [("a.2", true), ("b.1", false)] {
            let id = swarm.add(json!({})).await;
            let first = swarm.claim_task("a.1", "implementer", &id).await;
            let token = swarm.call(&first.caller(), "pay").await.unwrap_err().token.unwrap();
            swarm.ok(&first, "park").await;
            let approvals = swarm.runtime.approvals();
            let request = approvals.get_async(&token).await.unwrap().unwrap();
            let answer =
                lasts.into_iter().fold(Answer::grant("ana"), |answer, lasts| answer.lasting(lasts, &request));
            approvals.answer(&token, answer).await.unwrap().unwrap();
            let second: Held = swarm.claim_task(next, "implementer", &id).await;
            let refused = swarm.call(&second.caller(), "pay").await.err().map(|refusal| refusal.kind);
            assert_eq!(refused, (!inherits).then_some(RefusalKind::ApprovalParked), "{next} {lasts:?}");
            swarm.order("cancel", json!({"task": id})).await;
        }
    }
}
