//! An agent's token follows and withdraws its own requests, and learns nothing of any other.

use docket_tests::{Scratch, reply};
use reqwest::Method;
use serde_json::{Value, json};

use super::pay;

fn route(refusal: &Value) -> String {
    format!("/approvals/{}", refusal["token"].as_str().unwrap())
}

#[test]
fn an_agent_waits_for_the_answer_to_its_own_request() {
    let scratch = Scratch::default();
    let (service, agent) = (scratch.serve(&[]), scratch.token("bot", "agent"));
    let request = route(&service.post("/calls", &agent, &pay("park", 5)).1);
    for query in ["", "?wait=50ms"] {
        let (status, seen) = service.get(&format!("{request}{query}"), &agent);
        assert_eq!((status, &seen["state"]), (200, &json!("pending")));
        assert!(seen.get("requirements").is_none() && seen.get("offer").is_none(), "{seen}");
    }
    assert_eq!(service.post(&request, &agent, &json!({"action": "grant"})).0, 403);

    let long_wait = format!("{request}?wait=1h");
    std::thread::scope(|threads| {
        let followers =
            [&agent, &service.token].map(|token| threads.spawn(|| service.get(&long_wait, token).1));
        scratch.run(&["deny", &scratch.pending(1)[0], "--reason", "too much"]).exits(0);
        for seen in followers.map(|follower| follower.join().unwrap()) {
            assert_eq!([&seen["state"], &seen["answer_reason"]], ["denied", "too much"]);
        }
    });
    for unfit in ["wait=soon", "wait=2h", "wiat=1s"] {
        assert_eq!(service.get(&format!("{request}?{unfit}"), &agent).0, 400, "{unfit}");
    }
}

#[test]
fn following_uses_no_grant_and_ends_when_the_request_expires() {
    let scratch = Scratch::default();
    let (service, agent) = (scratch.serve(&[]), scratch.token("bot", "agent"));
    let request = route(&service.post("/calls", &agent, &pay("park", 5)).1);
    service.post(&request, &service.token, &json!({"action": "grant"}));
    assert_eq!(service.get(&format!("{request}?wait=1h"), &agent).1["state"], "granted");
    assert_eq!(service.post("/calls", &agent, &pay("park", 5)).0, 200);

    let brief = json!({"tool": "pay", "mode": "park", "timeout": "200ms"});
    let request = route(&service.post("/calls", &agent, &brief).1);
    assert_eq!(service.get(&format!("{request}?wait=1h"), &agent).1["state"], "expired");
}

#[test]
fn anothers_request_looks_like_none() {
    let scratch = Scratch::default();
    let service = scratch.serve(&[]);
    let [agent, other] = ["bot", "other"].map(|name| scratch.token(name, "agent"));
    let of_other = route(&service.post("/calls", &other, &pay("park", 5)).1);
    let of_namesake =
        route(&scratch.run(&["gate", "--json", "--park", "--agent", "bot", "--tool", "pay"]).json());
    for method in [Method::GET, Method::DELETE] {
        let ask = |path: &str| reply(service.request(method.clone(), path, &agent));
        let of_nobody = ask("/approvals/apr-00000000000000000000");
        assert_eq!(of_nobody.0, 404);
        for path in [&of_other, &of_namesake, "/approvals/apr-", "/approvals/%00", &of_other[..18]] {
            assert_eq!(ask(path), of_nobody, "{method} {path}");
        }
    }
    scratch.pending(2);
}

#[test]
fn a_withdrawn_request_takes_no_answer_and_its_grant_is_void() {
    let scratch = Scratch::default();
    let (service, agent) = (scratch.serve(&[]), scratch.token("bot", "agent"));
    let withdraw = |request: &str| reply(service.request(Method::DELETE, request, &agent)).1["state"].take();
    let grant = |request: &str| service.post(request, &service.token, &json!({"action": "grant"})).0;
    let request = route(&service.post("/calls", &agent, &pay("park", 5)).1);
    assert_eq!((withdraw(&request), grant(&request)), (json!("cancelled"), 409));

    let request = route(&service.post("/calls", &agent, &pay("park", 5)).1);
    assert_eq!((grant(&request), withdraw(&request)), (200, json!("cancelled")));
    let request = route(&service.post("/calls", &agent, &pay("park", 5)).1);

    // A denial stands.
    service.post(&request, &service.token, &json!({"action": "deny"}));
    assert_eq!(withdraw(&request), "denied");
    assert_eq!(service.post("/calls", &agent, &pay("park", 5)).1["kind"], "approval_denied");
    scratch.assert_verifies();
}
