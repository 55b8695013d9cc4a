//! A task's page, and a person's turn at a task.

use docket_tests::{Scratch, Service};
use serde_json::{Value, json};

use super::pay;

fn act(service: &Service, verb: &str, fields: &Value) -> Value {
    let (status, reply) = service.post(&format!("/board/{verb}"), &service.token, fields);
    assert_eq!(status, 200, "{reply}");
    reply
}

#[test]
fn a_task_tells_what_it_waits_for_but_not_to_an_agent() {
    let scratch = Scratch::default();
    let (service, agent) = (scratch.serve(&[]), scratch.token("bot", "agent"));
    let context = |task: &str| service.get(&format!("/tasks/{task}"), &service.token).1["context"].clone();
    act(&service, "add", &json!({"title": "Pay", "budget": "$5"}));
    act(&service, "add", &json!({"title": "Tell", "after": ["task-1"], "needs": ["gpu"]}));
    assert!(context("task-1")["unclaimed_because"].as_str().unwrap().contains("docket work"));
    let waiting = context("task-2");
    assert_eq!([&waiting["dependencies"][0]["title"], &waiting["unmet_needs"][0]], ["Pay", "gpu"]);

    let claimed = scratch.run(&["--json", "task", "claim", "--worker", "w1", "--role", "implementer"]).json();
    let lease = claimed["lease"].as_str().unwrap();
    let parked =
        scratch.run(&["--json", "gate", "--lease", lease, "--park", "--tool", "pay", "--args", "{}"]).json();
    let held = context("task-1");
    assert_eq!([&held["requests"][0]["token"], &held["shared_budget"]], [&parked["token"], &json!("$5.00")]);
    assert_eq!(service.get(&format!("/runs/{}", held["run_ids"]["1"]), &service.token).1["task"], "task-1");

    act(&service, "block", &json!({"task": "task-1", "lease": lease, "reason": "Which account?"}));
    let blocked = context("task-1");
    assert_eq!([&blocked["signals"][0]["kind"], &blocked["requests"]], [&json!("blocked"), &json!([])]);
    let for_agent = service.get("/tasks/task-1", &agent).1;
    assert_eq!([&for_agent["context"], &for_agent["timeline"]], [&Value::Null, &json!([])]);
}

#[test]
fn a_turn_that_cannot_be_taken_records_nothing() {
    let scratch = Scratch::default();
    let stages = json!([
        {"name": "plan", "role": "lead", "people": true},
        {"name": "sign", "role": "lead", "people": true, "reject": "plan"},
        {"name": "done"},
    ]);
    scratch.write("home/workflows/signed.json", json!({"stages": stages}).to_string());
    let (service, ana) = (scratch.serve(&[]), scratch.token("ana", "approver"));
    assert!(
        service.get("/tasks/options", &ana).1["workflows"].as_array().unwrap().contains(&json!("signed"))
    );
    for title in ["Order", "Other"] {
        act(&service, "add", &json!({"title": title, "workflow": "signed"}));
    }
    let turn = |token: &str, action: &str, stage: &str, note: &str| {
        service.post("/tasks/task-1/turn", token, &json!({"action": action, "stage": stage, "note": note})).0
    };
    let task = |id: &str| service.get(&format!("/tasks/{id}"), &ana).1;
    assert_eq!(task("task-1")["context"]["rejects_to"], Value::Null);
    assert_eq!([turn(&ana, "reject", "plan", "no"), turn(&ana, "advance", "sign", "")], [409, 409]);
    for scope in ["viewer", "agent"] {
        assert_eq!(turn(&scratch.token(scope, scope), "advance", "plan", ""), 403);
    }
    act(&service, "claim", &json!({"role": "lead", "task": "task-2"}));
    assert_eq!(turn(&service.token, "advance", "plan", ""), 409);
    assert_eq!([&task("task-1")["runs"], &task("task-2")["stage"]], [&json!([]), &json!("plan")]);

    assert_eq!([turn(&ana, "advance", "plan", ""), turn(&ana, "reject", "sign", " ")], [200, 400]);
    assert_eq!(task("task-1")["runs"].as_array().unwrap().len(), 1);
    assert_eq!(turn(&ana, "reject", "sign", "Too dear"), 200);
    assert_eq!([&task("task-1")["stage"], &task("task-1")["rejection"]], ["plan", "Too dear"]);
    scratch.assert_verifies();
}

#[test]
fn a_malformed_entry_marks_only_itself() {
    let scratch = Scratch::default();
    let (service, agent) = (scratch.serve(&[]), scratch.token("bot", "agent"));
    act(&service, "add", &json!({"title": "Pay"}));
    act(&service, "block", &json!({"task": "task-1", "reason": "Later"}));
    let added = service.get("/tasks/task-1", &service.token).1["timeline"][0]["seq"].clone();
    service.post("/calls", &agent, &pay("park", 5));
    scratch.tamper(&format!("UPDATE audit SET entry = 'nonsense' WHERE seq = {added}"));
    let timeline = &service.get("/tasks/task-1", &service.token).1["timeline"];
    assert_eq!([&timeline[0]["action"], &timeline[1]["action"]], ["malformed", "task.blocked"]);
    for path in ["/fleet", "/overview", "/runs", "/tasks/search", "/audit?q=pay"] {
        assert_eq!(service.get(path, &service.token).0, 200, "{path}");
    }
}
