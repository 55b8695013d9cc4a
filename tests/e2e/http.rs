mod client;
mod description;
mod follow;
mod lists;
mod load;
mod runs;
mod tasks;
mod texts;

use std::io::{BufRead, BufReader};

use docket_tests::{Ran, Scratch, reply};
use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::{Value, json};

use crate::tools::*;

fn pay(mode: &str, amount: u32) -> Value {
    json!({"tool": "pay", "arguments": {"amount": amount}, "mode": mode})
}

#[test]
fn every_described_route_exists_and_needs_a_token() {
    let scratch = Scratch::default();
    let service = scratch.serve(&[]);
    let (_, description) = service.get("/openapi.json", &service.token);
    let paths = description["paths"].as_object().unwrap();
    assert!(paths.len() > 8);
    for (path, operations) in paths {
        for method in operations
            .as_object()
            .unwrap()
            .keys()
            .filter_map(|name| name.to_uppercase().parse::<Method>().ok())
        {
            if method != "PARAMETERS" {
                let (status, _) =
                    reply(service.request(method.clone(), path, "wrong").body(r#"{"code": "0"}"#));
                assert_eq!(status, if path == "/health" { 200 } else { 401 }, "{method} {path}");
                let response =
                    service.request(method.clone(), path, &scratch.token("any", "approver")).send().unwrap();
                assert!(
                    response.status() != 405 && (response.status() != 404 || path.contains('{')),
                    "{method} {path}"
                );
            }
        }
    }
}

#[test]
fn a_token_does_only_what_its_scope_allows_until_it_is_revoked() {
    let scratch = Scratch::default();
    let service = scratch.serve(&[]);
    let tokens = [("bot", "agent"), ("watcher", "viewer"), ("ana", "approver")]
        .map(|(name, scope)| scratch.token(name, scope));
    let (route, grant) = (format!("/approvals/{}", scratch.park(&json!({}))), json!({"action": "grant"}));
    let read = json!({"tool": "look", "arguments": {}, "read_only": true});
    assert_eq!(tokens.each_ref().map(|token| service.get("/approvals", token).0), [403, 200, 200]);
    assert_eq!(tokens.each_ref().map(|token| service.post("/calls", token, &read).0), [200, 403, 403]);
    for wrong in [
        json!({}),
        json!({"action": "maybe"}),
        json!({"action": "grant", "change": {"amount": 1}}),
        json!({"action": "grant", "amount": "1"}),
        json!([]),
    ] {
        assert_eq!(service.post(&route, &tokens[2], &wrong).0, 400, "{wrong}");
    }
    assert_eq!(tokens.each_ref().map(|token| service.post(&route, token, &grant).0), [403, 403, 200]);
    assert_eq!(service.post(&route, &tokens[2], &json!({"action": "deny"})).0, 409);
    assert_eq!(service.post("/approvals/apr-000000000000", &tokens[2], &grant).0, 404);
    assert!(
        service
            .get("/metrics", &tokens[1])
            .1
            .as_str()
            .unwrap()
            .contains("docket_http_calls_total{result=\"allowed\"} 1\n")
    );

    scratch.run(&["token", "revoke", "ana"]).exits(0);
    assert_eq!(service.get("/approvals", &tokens[2]).0, 401);
    let stored = ["home/docket.db", "home/docket.db-wal"]
        .map(|name| std::fs::read(scratch.path(name)).unwrap())
        .concat();
    assert!(tokens.iter().all(|token| !String::from_utf8_lossy(&stored).contains(&token[4..])));
}

#[test]
fn the_token_names_the_caller_whatever_the_body_says() {
    let scratch = Scratch::with_policies(&with(rule("allow", "pay"), json!({"applies_to": ["admin"]})));
    let (service, agent) = (scratch.serve(&[]), scratch.token("bot", "agent"));
    let (status, refusal) =
        service.post("/calls", &agent, &with(pay("park", 5), json!({"agent": "boss", "role": "admin"})));
    assert_eq!(
        (status, &refusal["kind"], &refusal["allowed"]),
        (403, &json!("approval_parked"), &json!(false))
    );
    let request = service.approval(refusal["token"].as_str().unwrap());
    assert_eq!(json!([request["agent"], request["role"]]), json!(["bot", "default"]));
}

#[test]
fn a_repeated_call_gets_the_same_answer_and_only_its_agent_reports_the_outcome() {
    let scratch = Scratch::default();
    let (service, agent, other) =
        (scratch.serve(&[]), scratch.token("bot", "agent"), scratch.token("other", "agent"));
    let send = |body: Value| {
        reply(service.request(Method::POST, "/calls", &agent).header("idempotency-key", "k1").json(&body))
    };
    let parked = send(pay("park", 5)).1["token"].clone();
    assert_eq!(send(pay("park", 5)).1["token"], parked);
    scratch.run(&["approve", parked.as_str().unwrap()]).exits(0);
    let (status, cleared) = send(pay("park", 5));
    assert_eq!((status, &cleared), (200, &send(pay("park", 5)).1));
    assert_eq!(send(pay("park", 6)).1["kind"], "invalid_call");

    let route = format!("/calls/{}/outcome", cleared["call"].as_str().unwrap());
    assert_eq!(service.post(&route, &other, &json!({"result": "paid"})).0, 404);
    assert_eq!(service.post(&route, &agent, &json!({"result": "paid"})).1["result"], "paid");
    assert_eq!(service.post(&route, &agent, &json!({"error": "no"})).0, 409);
    assert_eq!(send(pay("park", 5)).0, 403);
    assert_eq!(scratch.actions().iter().filter(|action| *action == "call.allowed").count(), 1);
}

#[test]
fn the_cli_works_through_a_server_and_the_stream_follows() {
    let (scratch, elsewhere) = (Scratch::default(), Scratch::default());
    let service = scratch.serve(&[]);
    let remote = |token: &str, arguments: &[&str]| {
        elsewhere
            .docket(arguments)
            .env("DOCKET_SERVER", &service.url)
            .env("DOCKET_TOKEN", token)
            .spawn()
            .unwrap()
    };
    let stream = BufReader::new(service.request(Method::GET, "/events", &service.token).send().unwrap());
    let mut events = stream
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line.unwrap().strip_prefix("data: ")?).ok());
    let (agent, person) = (scratch.token("bot", "agent"), scratch.token("ana", "approver"));
    for (answer, state, status) in [("deny", "denied", 1), ("approve", "granted", 0)] {
        let gate = remote(&agent, &["gate", "--tool", "pay", "--args", "{}"]);
        let token =
            events.find(|event| event["state"] == "pending").unwrap()["token"].as_str().unwrap().to_owned();
        Ran::wait(remote(&person, &["approvals"])).exits(0).says(&token);
        Ran::wait(remote(&agent, &[answer, &token])).exits(1).says("approver");
        Ran::wait(remote(&person, &[answer, &token])).exits(0);
        Ran::wait(gate).exits(status);
        assert_eq!(events.find(|event| event["state"] == state).unwrap()["answered_by"], "ana");
    }
    assert!(!elsewhere.path("home/docket.db").exists());
}

#[test]
fn size_rate_and_other_sites_are_refused() {
    let scratch = Scratch::default();
    scratch.write("home/config.toml", "[server]\nrequests_per_second = 1");
    let service = scratch.serve(&[]);
    let big = json!({"action": "deny", "reason": "x".repeat(140_000)});
    assert_eq!(service.post("/approvals/apr-0", &service.token, &big).0, 413);
    assert_eq!(
        reply(
            service
                .request(Method::GET, "/approvals", &service.token)
                .header("origin", "https://example.com")
        )
        .0,
        403
    );
    assert!((0..200).any(|_| service.get("/approvals", &service.token).0 == 429));
    assert_eq!(service.get("/approvals", &scratch.token("ana", "approver")).0, 200);
}

#[test]
fn shutting_down_refuses_a_waiting_call_and_withdraws_its_request() {
    let scratch = Scratch::default();
    let (service, agent) = (scratch.serve(&[]), scratch.token("bot", "agent"));
    std::thread::scope(|threads| {
        let waiting = threads.spawn(|| service.post("/calls", &agent, &pay("wait", 5)).0);
        scratch.pending(1);
        service.signal(Signal::SIGTERM);
        assert_eq!(waiting.join().unwrap(), 503);
    });
    service.stop().exits(0);
    scratch.pending(0);
    scratch.assert_verifies();
}

#[test]
fn a_kept_yes_does_not_outlive_a_new_block() {
    let scratch = Scratch::with_policies(&rule("allow", "pay"));
    let gate = || scratch.run(&["gate", "--tool", "pay", "--args", "{}", "--idempotency-key", "k"]);
    gate().exits(0);
    scratch.write("home/policies/block.json", rule("block", "pay").to_string());
    gate().exits(1).says("gate_denied");
}

#[test]
fn a_link_gives_a_name_no_more_than_its_tokens_do() {
    let scratch = Scratch::default();
    scratch.write("home/config.toml", "[approvers.vic]\nos_user = \"vsilva\"");
    let service = scratch.serve(&[]);
    let session = |name: &str| {
        let link = scratch.run(&["token", "link", name]).exits(0).stdout;
        let code = json!({"code": link.trim().split_once('#').unwrap().1});
        service.get("/session", service.post("/session", "", &code).1["token"].as_str().unwrap()).1
    };
    scratch.token("vic", "viewer");
    for name in ["vic", "VIC", "vsilva"] {
        assert_eq!(session(name)["scope"], "viewer", "{name}");
    }
    scratch.run(&["token", "revoke", "vic", "--json"]).exits(0).says(r#""revoked":4"#);
    assert_eq!(session("vic")["scope"], "viewer");

    scratch.run(&["token", "create", "vsilva", "--scope", "approver", "--expires", "1h"]).exits(0);
    let tokens = scratch.run(&["token", "list", "--json"]).lines();
    let (promoted, token) =
        (session("vsilva"), tokens.iter().find(|token| token["name"] == "vsilva").unwrap());
    assert_eq!(json!([promoted["name"], promoted["scope"]]), json!(["vic", "approver"]));
    assert_eq!(promoted["expires_at"], token["expires_at"]);

    assert_eq!(session("new")["scope"], "approver");
    scratch.token("bot", "agent");
    scratch.run(&["token", "link", "bot"]).exits(2).says("an agent cannot sign in");
}

#[test]
fn one_token_cannot_change_what_anothers_run_may_do() {
    let after = json!({"after": {"type": "tool", "names": ["lookup"]}});
    let scratch = Scratch::with_policies(&with(rule("block", "send"), after));
    let (service, [one, other]) =
        (scratch.serve(&[]), ["one", "other"].map(|name| scratch.token(name, "agent")));
    let status = |token, tool| {
        service
            .post("/calls", token, &json!({"tool": tool, "arguments": {}, "read_only": true, "run": "r"}))
            .0
    };
    assert_eq!([status(&one, "lookup"), status(&other, "send"), status(&one, "send")], [200, 200, 403]);
}

#[test]
fn serving_never_creates_a_home() {
    let scratch = Scratch::default();
    scratch.run(&["serve", "--listen", "127.0.0.1:0"]).exits(2).says("is missing").says("init");
    assert!(!scratch.home.path().exists());
}
