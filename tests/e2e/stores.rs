//! What both stores must do for calls, requests and the log; and what is special to PostgreSQL.

mod relay;
mod stalled;

use docket_tests::{
    OwnServer, Ran, Scratch, eventually, new_database, on_both_stores, postgres, repository, without_tls,
};
use serde_json::json;

on_both_stores! {
    a_request_is_answered_from_another_process_once,
    a_request_ends_with_its_process,
    limits_tokens_and_odd_text_are_kept,
    many_processes_write_one_chain,
    an_edited_or_cut_log_is_refused,
}

const LOOK: &[&str] = &["gate", "--tool", "look", "--read-only"];

async fn a_request_is_answered_from_another_process_once(scratch: Scratch) {
    let waiting = scratch.start(&["gate", "--tool", "pay"]);
    let token = scratch.pending(1).remove(0);
    scratch.run(&["approve", &token[..10]]).exits(0);
    let call = Ran::wait(waiting).exits(0).stdout;
    scratch.run(&["deny", &token]).exits(1);
    scratch.run(&["outcome", call.trim(), "--result", "paid"]).exits(0);
    scratch.run(&["outcome", call.trim(), "--error", "no"]).exits(1);

    let parked = scratch.park(&json!({"amount": 1}));
    assert_eq!(scratch.park(&json!({"amount": 1})), parked);
    scratch.run(&["approve", &parked]).exits(0);
    let again = ["gate", "--tool", "pay", "--park", "--args", r#"{"amount": 1}"#];
    scratch.run(&again).exits(0);
    scratch.run(&again).exits(1).says("approval_parked");
    scratch.run(&["gate", "--tool", "pay", "--timeout", "50ms"]).exits(1).says("approval_timeout");
    scratch.assert_verifies();
}

async fn a_request_ends_with_its_process(scratch: Scratch) {
    let mut waiting = scratch.start(&["gate", "--tool", "pay"]);
    let token = scratch.pending(1).remove(0);
    waiting.kill().and_then(|()| waiting.wait()).unwrap();
    scratch.pending(0);
    scratch.run(&["approve", &token]).exits(1).says("its caller has gone");
}

async fn limits_tokens_and_odd_text_are_kept(scratch: Scratch) {
    let limit = json!({"id": "few", "match": {"type": "tool", "names": ["look"]}, "action": "block", "limit": {"count": 2, "per": "hour"}});
    scratch.write("home/policies/few.json", limit.to_string());
    let odd = json!({"text": "nul \0, quote ', é, ?1, $1"}).to_string();
    for status in [0, 0, 1] {
        scratch.run(&[LOOK, &["--args", &odd]].concat()).exits(status);
    }
    assert_eq!(scratch.entries().pop().unwrap()["detail"]["arguments"].to_string(), odd);
    let over_http = move || {
        let (service, token) = (scratch.serve(&[]), scratch.token("bot", "agent"));
        assert_eq!(service.get("/approvals/%00", &service.token).0, 404);
        assert_eq!(service.get("/session", &token).0, 200);
        scratch.run(&["token", "revoke", "bot"]).exits(0);
        assert_eq!(service.get("/session", &token).0, 401);
    };
    std::thread::spawn(over_http).join().unwrap();
}

async fn many_processes_write_one_chain(scratch: Scratch) {
    let all: Vec<_> = (0..12).map(|_| scratch.start(LOOK)).collect();
    all.into_iter().for_each(|gate| drop(Ran::wait(gate).exits(0)));
    assert_eq!(scratch.actions().iter().filter(|action| *action == "call.allowed").count(), 12);
    scratch.assert_verifies();
}

async fn an_edited_or_cut_log_is_refused(scratch: Scratch) {
    scratch.run(LOOK).exits(0);
    scratch.tamper("CREATE TABLE older AS SELECT * FROM state WHERE name = 'head'");
    scratch.run(LOOK).exits(0);
    let last = "seq = (SELECT max(seq) FROM audit)";
    let roll_back = format!(
        "DELETE FROM audit WHERE {last}; UPDATE state SET value = (SELECT value FROM older) WHERE name = 'head'"
    );
    for change in [format!("UPDATE audit SET entry = replace(entry, 'look', 'took') WHERE {last}"), roll_back]
    {
        scratch.tamper(&change);
        scratch.run(&["audit", "verify"]).exits(1);
        scratch.run(LOOK).exits(1).says("log_tampered");
    }
    scratch.run(&["audit", "recover"]).exits(0);
    scratch.run(LOOK).exits(0);
    scratch.assert_verifies();
}

/// Each of these is a home that a released docket wrote.
#[test]
fn every_released_format_opens_whole() {
    for fixture in ["format_1", "format_2"] {
        let (scratch, fixture) = (Scratch::default(), repository().join("tests/fixtures").join(fixture));
        Ran::wait(scratch.command("cp").arg("-r").arg(fixture).arg("home").spawn().unwrap()).exits(0);
        scratch.assert_verifies();
        let before = scratch.entries();
        let replayed = scratch.run(&["policies", "replay", "--json"]).exits(0).lines().pop().unwrap();
        assert!(replayed["calls"] != 0 && replayed["newly_blocked"] == 0, "{replayed}");
        scratch.run(&["audit", "backup", "copy"]).exits(0);
        let token = scratch.pending(1).remove(0);
        scratch.run(&["approve", &token]).exits(0);
        let parked = [
            "gate",
            "--tool",
            "refund",
            "--args",
            r#"{"amount": 900}"#,
            "--park",
            "--agent",
            "helpdesk",
            "--workspace",
            "/srv/shop",
        ];
        scratch.run(&parked).exits(0);
        let unreported = before.iter().rfind(|entry| entry["action"] == "call.allowed").unwrap();
        scratch.run(&["outcome", unreported["detail"]["call"].as_str().unwrap()]).exits(0);
        scratch.run(&["token", "list"]).says("support");
        let tasks = before.iter().filter(|entry| entry["action"] == "task.added").count();
        scratch.run(&["task", "add", "More"]).exits(0);
        assert_eq!(scratch.run(&["task", "list", "--json"]).exits(0).lines().len(), tasks + 1);
        scratch.run(&["fleet"]).exits(0);
        assert_eq!(scratch.entries()[..before.len()], before);
        scratch.assert_verifies();
    }
}

#[test]
fn a_home_moves_to_postgres_with_its_chain_and_other_hosts_join() {
    let Some(server) = postgres() else { return };
    let (mut first, url) = (Scratch::default(), new_database(&server));
    first.run(&["task", "add", "Move"]).exits(0);
    let lease =
        first.run(&["task", "claim", "--worker", "w", "--role", "implementer", "--json"]).json()["lease"]
            .as_str()
            .unwrap()
            .to_owned();
    let (token, before) = (first.park(&json!({"amount": 1})), first.entries());
    first.write("anchor.json", first.run(&["audit", "checkpoint"]).stdout);
    Ran::wait(first.docket(LOOK).env("DOCKET_DATABASE_URL", &url).spawn().unwrap())
        .exits(2)
        .says("docket store move");
    first.run(&["store", "move", &url]).exits(0);
    first.run(LOOK).exits(2).says("set DOCKET_DATABASE_URL");
    first.database_url = Some(url.clone());
    assert_eq!(first.entries()[..before.len()], before);
    first.run(&["doctor"]).says("over TLS");

    let second = Scratch::on_database(&url);
    second.assert_verifies();
    second.run(&["approve", &token]).exits(0);
    second.run(&["task", "advance", "task-1", "--lease", &lease]).exits(0);
    first.run(&["gate", "--tool", "pay", "--park", "--args", r#"{"amount": 1}"#]).exits(0);
    second.run(LOOK).exits(0);
    first.run(&["audit", "verify", "--anchor", "anchor.json"]).exits(0).says("also signs this log");

    let third = Scratch::default();
    third.run(LOOK).exits(0);
    third.run(&["store", "move", &url]).exits(2).says("another log");
    third.run(LOOK).exits(0);
    first.tamper("DELETE FROM records WHERE kind = 'host'");
    first.run(&["audit", "verify"]).exits(1).says("another key");
}

#[test]
fn a_bad_address_refuses_calls_and_shows_no_password() {
    let Some(server) = postgres() else { return };
    let cases = [
        (format!("{}?sslmode=require", without_tls(&server)), "sslrootcert=FILE"),
        (server.replace("127.0.0.1", "localhost"), "certificate"),
        (server.replace("scratch-password", "scratch-password-2"), "authentication failed"),
        (server.replace("verify-full", "sure"), "unknown sslmode"),
        (server.replace("postgres://", "mysql://"), "must look like"),
    ];
    for (url, fault) in cases {
        assert!(
            !Scratch::on_database(&url).run(LOOK).exits(2).says(fault).stderr.contains("scratch-password")
        );
    }
}

#[test]
fn a_server_and_a_waiting_call_outlast_a_crash_of_postgres() {
    let Some(server) = postgres().map(|_| OwnServer::start()) else { return };
    let scratch = Scratch::on_database(&server.url);
    let (service, waiting) =
        (scratch.serve(&[]), scratch.start(&["gate", "--tool", "pay", "--idempotency-key", "k"]));
    let token = scratch.pending(1).remove(0);
    server.control("crash");
    eventually("the grant is taken", || {
        (service.post(&format!("/approvals/{token}"), &service.token, &json!({"action": "grant"})).0 == 200)
            .then_some(())
    });
    Ran::wait(waiting).exits(0);
    server.control("stop");
    scratch.write("home/config.toml", "[limits]\nstore_timeout = '200ms'");
    scratch.run(LOOK).exits(2).says("PostgreSQL cannot be used");
}
