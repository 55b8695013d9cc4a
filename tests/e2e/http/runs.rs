//! A run's page: its timeline, its diffs, and undo.

use docket_tests::{Ran, Scratch, Service};
use serde_json::{Value, json};

use super::pay;

const SECRET: &str = "ghp_0123456789abcdefghijklmnopqrstuvwxyzAB";

/// A home that allows every command, and a workspace with one file.
fn workspace() -> Scratch {
    let scratch = Scratch::with_policies(&json!([]));
    let config = "[defaults]\nwrite = \"allow\"\n[sandbox]\nenabled = false\n[snapshots]\nfree_bytes = 0\n";
    scratch.write("home/config.toml", config);
    scratch.write("ws/notes.txt", "one\ntwo\n");
    scratch
}

fn exec(scratch: &Scratch, line: &str) {
    let mut command = scratch.docket(&["exec", "--unattended", "--run", "night", "-c", line]);
    Ran::wait(command.current_dir(scratch.path("ws")).spawn().unwrap());
}

fn latest_run(service: &Service) -> String {
    format!("/runs/{}", service.get("/runs", &service.token).1["runs"][0]["id"])
}

fn column(items: &Value, pointer: &str) -> Value {
    items.as_array().unwrap().iter().map(|item| item.pointer(pointer).cloned().unwrap_or_default()).collect()
}

#[test]
fn a_parked_call_is_one_line_of_the_timeline_with_who_answered_and_its_outcome() {
    let scratch = Scratch::default();
    let (service, agent) = (scratch.serve(&[]), scratch.token("bot", "agent"));
    let in_run = |mut call: Value| {
        call["run"] = json!("refunds");
        service.post("/calls", &agent, &call).1
    };
    let looked = in_run(json!({"tool": "look", "arguments": {}, "read_only": true}));
    let route = format!("/approvals/{}", in_run(pay("park", 5))["token"].as_str().unwrap());
    service.post(&route, &scratch.token("ana", "approver"), &json!({"action": "grant"}));
    for call in [looked, in_run(pay("park", 5))] {
        let route = format!("/calls/{}/outcome", call["call"].as_str().unwrap());
        service.post(&route, &agent, &json!({"result": "fine"}));
    }

    let (run, viewer) = (latest_run(&service), scratch.token("vic", "viewer"));
    let page = service.get(&run, &viewer).1;
    assert_eq!(column(&page["timeline"], "/verdict"), json!(["allow", "require_approval"]));
    assert_eq!(column(&page["timeline"], "/answers/0/by"), json!([null, "ana"]));
    assert_eq!(column(&page["timeline"], "/outcome/result"), json!(["fine", "fine"]));
    for query in ["from=1", "notable=true"] {
        assert_eq!(
            column(&service.get(&format!("{run}?{query}"), &viewer).1["timeline"], "/tool"),
            json!(["pay"])
        );
    }
    assert_eq!(service.get(&run, &agent).0, 403);
    assert_eq!(["/runs/999", "/runs/refunds"].map(|path| service.get(path, &viewer).0), [404, 404]);
}

#[test]
fn diffs_are_masked_cut_and_only_for_approvers() {
    let scratch = workspace();
    scratch.write("ws/source", SECRET);
    exec(&scratch, "cat source >> notes.txt; printf 'a\\0b' > blob; seq 20000 > long");
    let service = scratch.serve(&[]);
    let route = latest_run(&service) + "/diff";
    let files = &service.get(&route, &service.token).1["files"];
    assert_eq!(column(files, "/path"), json!(["blob", "long", "notes.txt"]));
    assert!(files[0]["notes"][0].as_str().unwrap().contains("binary"));
    assert!(files[1]["lines_cut"].as_u64().unwrap() > 10_000);
    assert!(files[2]["diff"].as_str().unwrap().contains("\n two\n+") && !files.to_string().contains(SECRET));
    let whole = &service.get(&format!("{route}?path=long"), &service.token).1["files"];
    assert_eq!(column(whole, "/lines_cut"), json!([0]));
    for scope in ["viewer", "agent"] {
        assert_eq!(service.get(&route, &scratch.token(scope, scope)).0, 403);
    }
}

#[test]
fn an_undo_does_what_was_previewed_or_nothing() {
    let scratch = workspace();
    exec(&scratch, "echo three >> notes.txt");
    let (service, ana) = (scratch.serve(&[]), scratch.token("ana", "approver"));
    let route = latest_run(&service) + "/undo";
    let preview = || json!({"plan": service.get(&route, &ana).1["plan"]});
    let outdated = preview();
    // The plan's one line is the same afterwards, but it would take back more.
    exec(&scratch, "echo four >> notes.txt");
    assert_eq!(service.post(&route, &ana, &outdated).0, 409);
    for scope in ["viewer", "agent"] {
        let token = scratch.token(scope, scope);
        assert_eq!([service.get(&route, &token).0, service.post(&route, &token, &preview()).0], [403, 403]);
    }
    assert_eq!(scratch.read("ws/notes.txt"), "one\ntwo\nthree\nfour\n");

    assert_eq!(service.post(&route, &ana, &preview()).1["is_complete"], true);
    assert_eq!(scratch.read("ws/notes.txt"), "one\ntwo\n");
    let page = service.get(&latest_run(&service), &ana).1;
    assert_eq!([&page["undone"], &page["undos"][0]["by"]], ["yes", "ana"]);
    assert_eq!(service.get(&route, &ana).1["reason"], "There is nothing to take back.");
    scratch.assert_verifies();
}

#[test]
fn a_server_that_lacks_the_files_says_so() {
    let scratch = workspace();
    exec(&scratch, "echo three >> notes.txt");
    let service = scratch.serve(&[]);
    for (folder, reason) in
        [("home/snapshots", "does not have this run's snapshots"), ("ws", "has no folder")]
    {
        std::fs::remove_dir_all(scratch.path(folder)).unwrap();
        let preview = service.get(&(latest_run(&service) + "/undo"), &service.token).1;
        assert!(
            preview["plan"].is_null() && preview["reason"].as_str().unwrap().contains(reason),
            "{preview}"
        );
    }
}

#[test]
fn a_sign_in_link_leads_to_the_server_and_a_refused_token_is_told_why() {
    let scratch = Scratch::default();
    let service = scratch.serve(&[]);
    assert!(scratch.run(&["token", "link"]).exits(0).stdout.starts_with(&format!("{}/#", service.url)));
    let revoked = scratch.token("ana", "approver");
    scratch.run(&["token", "revoke", "ana"]).exits(0);
    let brief = scratch.run(&["token", "create", "bo", "--scope", "viewer", "--expires", "1ms"]).stdout;
    for (token, why) in [(revoked.as_str(), "has been revoked"), (brief.trim(), "expired at")] {
        let (status, problem) = service.get("/fleet", token);
        assert!(status == 401 && problem["error"].as_str().unwrap().contains(why), "{problem}");
    }
    service.stop();
    scratch.run(&["token", "link"]).exits(0).says("No server is running");
}
