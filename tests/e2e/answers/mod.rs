//! Answers that last: where they hold, who may give them, and how they end.

mod width;

use docket_tests::{Ran, Scratch, Terminal, on_both_stores};
use reqwest::Method;
use serde_json::{Value, json};

on_both_stores! {
    an_answer_for_a_run_reaches_no_other_and_ends_with_it,
    an_answer_for_a_project_releases_what_it_covers_until_it_is_revoked,
    a_server_keeps_each_tokens_answers_apart,
}

const TOOL: &str = "mcp__shop__refund";

fn gate(scratch: &Scratch, amount: u32, options: &[&str]) -> Ran {
    let arguments = json!({"amount": amount}).to_string();
    scratch.run(&[&["gate", "--json", "--tool", TOOL, "--args", &arguments], options].concat())
}

fn park(scratch: &Scratch, amount: u32, options: &[&str]) -> String {
    gate(scratch, amount, &[&["--park"], options].concat()).exits(1).json()["token"].as_str().unwrap().into()
}

fn passes(scratch: &Scratch, options: &[&str]) -> bool {
    gate(scratch, 99, &[&["--unattended"], options].concat()).json()["allowed"] == true
}

fn answers(scratch: &Scratch) -> Vec<Value> {
    scratch.run(&["answers", "--json"]).exits(0).lines()
}

async fn an_answer_for_a_run_reaches_no_other_and_ends_with_it(scratch: Scratch) {
    let unnamed = park(&scratch, 1, &[]);
    scratch.run(&["approve", &unnamed, "--for", "run", "--yes"]).exits(1).says("belongs to no run");
    // The log cuts a run's name short, and two names that differ only after the cut are still two runs.
    let [long, longer] = ["a", "b"].map(|end| "r".repeat(300) + end);
    for run in ["fix", &long] {
        let token = park(&scratch, 1, &["--run", run]);
        scratch
            .run(&["approve", &token, "--for", "run"])
            .exits(1)
            .says("every call of the tool")
            .says("--yes");
        assert!(!passes(&scratch, &["--run", run]));
        scratch.run(&["approve", &token, "--for", "run", "--yes"]).exits(0);
        assert!(passes(&scratch, &["--run", run, "--agent", "another"]));
        assert_eq!(gate(&scratch, 1, &["--run", run, "--park"]).exits(0).json()["token"], token);
    }
    let others: [&[&str]; 5] = [
        &[],
        &["--run", "other"],
        &["--run", &longer],
        &["--run", "fix", "--role", "admin"],
        &["--run", "fix", "--workspace", "elsewhere"],
    ];
    others.iter().for_each(|options| assert!(!passes(&scratch, options), "{options:?}"));
    assert_eq!(scratch.pending(1), [unnamed]);

    scratch.run(&["runs", "end", "fix", "--workspace", "."]).exits(0);
    assert!(!passes(&scratch, &["--run", "fix"]));
    assert_eq!(answers(&scratch).len(), 1);
    assert!(scratch.actions().contains(&"answer.ended".into()));
    assert_eq!(scratch.run(&["policies", "replay", "--json"]).lines().pop().unwrap()["newly_held"], 0);
    scratch.assert_verifies();
}

async fn an_answer_for_a_project_releases_what_it_covers_until_it_is_revoked(scratch: Scratch) {
    let waiting = scratch.start(&["gate", "--tool", TOOL, "--run", "another"]);
    let released = scratch.pending(1).remove(0);
    let elsewhere = park(&scratch, 1, &["--workspace", "elsewhere"]);
    let other_tool = scratch.park(&json!({}));
    let token = park(&scratch, 1, &[]);
    let given = scratch.run(&["approve", &token, "--for", "project", "--yes", "--json"]).exits(0).json();
    assert_eq!(given["released"], json!([released]));
    Ran::wait(waiting).exits(0);
    assert_eq!(scratch.pending(2), [elsewhere, other_tool]);
    assert!(passes(&scratch, &["--run", "new"]));
    assert!(!passes(&scratch, &["--workspace", "sub"]) && !passes(&scratch, &["--role", "admin"]));
    let test = |options: &[&str]| {
        scratch.run(&[&["policies", "test", "--json", "--tool", TOOL], options].concat()).json()["action"]
            .take()
    };
    assert_eq!([test(&[]), test(&["--workspace", "elsewhere"])], ["allow", "require_approval"]);
    scratch.run(&["policies", "replay"]).exits(0).says("Newly allowed");

    let saved = scratch.run(&["audit", "--action", "answer.saved", "--json"]).json();
    assert_eq!(
        (&saved["actor"], &saved["detail"]["rules"]),
        (&given["answer"]["by"], &given["answer"]["rules"])
    );
    scratch.run(&["approve", &token, "--for", "project", "--yes"]).exits(0).says("already");
    assert_eq!(answers(&scratch).len(), 1);

    let id = given["answer"]["id"].as_str().unwrap();
    scratch.run(&["answers", "revoke", id]).exits(0);
    scratch.run(&["answers", "revoke", id]).exits(1).says("no answer has that id");
    // The call that was answered has not come back yet, and its grant went with the rule.
    assert_ne!(park(&scratch, 1, &[]), token);
    scratch.assert_verifies();
}

async fn a_server_keeps_each_tokens_answers_apart(scratch: Scratch) {
    // The HTTP client blocks.
    tokio::task::spawn_blocking(move || answer_over_http(&scratch)).await.unwrap();
}

fn answer_over_http(scratch: &Scratch) {
    let service = scratch.serve(&[]);
    let [one, two] = ["one", "two"].map(|name| scratch.token(name, "agent"));
    let viewer = scratch.token("vic", "viewer");
    let workspace = scratch.path("");
    let fixed = ["token", "create", "fixed", "--scope", "agent", "--workspace", workspace.to_str().unwrap()];
    let fixed = scratch.run(&fixed).exits(0).stdout.trim().to_owned();
    let call = |token: &str, tool: &str, mode: &str| {
        service.post(
            "/calls",
            token,
            &json!({"tool": tool, "mode": mode, "run": "fix", "workspace": workspace}),
        )
    };
    for (span, tool) in [("run", "mail"), ("project", "pay")] {
        let token = call(&one, tool, "park").1["token"].as_str().unwrap().to_owned();
        let (path, offer) = (format!("/approvals/{token}"), service.approval(&token)["offer"].take());
        let grant = json!({"action": "grant", "for": span, "offer": offer["id"]});
        for stranger in [&one, &viewer] {
            assert_eq!(service.post(&path, stranger, &grant).0, 403);
        }
        let unfit = [
            ("offer", Value::Null),
            ("offer", json!("0")),
            ("action", json!("deny")),
            ("for", json!("always")),
            ("changes", json!({"a": 1})),
        ];
        for (field, value) in unfit {
            let mut body = grant.clone();
            body[field] = value;
            assert_eq!(service.post(&path, &service.token, &body).0, 400, "{body}");
        }
        assert_eq!(call(&one, tool, "refuse").0, 403);
        let shown: Value = serde_json::from_str(offer["rules"].as_str().unwrap()).unwrap();
        assert_eq!(service.post(&path, &service.token, &grant).1["saved"]["rules"], shown);
        assert_eq!(
            [&one, &one, &two, &fixed].map(|token| call(token, tool, "refuse").0),
            [200, 200, 403, 403]
        );
        scratch.run(&["gate", "--unattended", "--tool", tool, "--run", "fix"]).exits(1);
    }

    // What another process saves or revokes counts at the server's next call.
    scratch.run(&["approve", &park(scratch, 1, &[]), "--for", "project", "--yes"]).exits(0);
    assert_eq!([&fixed, &two].map(|token| call(token, TOOL, "refuse").0), [200, 403]);
    let listed = service.get("/answers", &viewer).1["answers"].take();
    let id = |at: usize| listed[at]["id"].as_str().unwrap();
    scratch.run(&["answers", "revoke", id(2)]).exits(0);
    assert_eq!(call(&fixed, TOOL, "refuse").0, 403);

    assert_eq!(service.get("/answers", &one).0, 403);
    let revoke = |token| {
        service.request(Method::DELETE, &format!("/answers/{}", id(1)), token).send().unwrap().status()
    };
    assert_eq!(
        [&one, &viewer, &service.token, &service.token].map(|token| revoke(token).as_u16()),
        [403, 403, 200, 404]
    );
    assert_eq!(call(&one, "pay", "refuse").0, 403);

    let token = call(&two, "pay", "park").1["token"].take();
    let mut approve = scratch.docket(&[
        "approve",
        token.as_str().unwrap(),
        "--for",
        "run",
        "--yes",
        "--server",
        &service.url,
    ]);
    Ran::wait(approve.env("DOCKET_TOKEN", &service.token).spawn().unwrap())
        .exits(0)
        .says("Saved for this run");
    assert_eq!(call(&two, "pay", "refuse").0, 200);
}

#[test]
fn a_late_or_contrary_answer_saves_no_rule() {
    let scratch = Scratch::default();
    let firsts: [&[&str]; 3] = [&["deny"], &["approve", "--for", "once"], &["approve", "--set", "amount=0"]];
    for (amount, first) in (1..).zip(firsts) {
        let token = park(&scratch, amount, &["--run", "fix"]);
        scratch.run(&[first, &[&token]].concat()).exits(0);
        for late in [&["--for", "project"][..], &["--always"]] {
            scratch.run(&[&["approve", &token, "--yes"], late].concat()).exits(1).says("no rule was saved");
        }
    }
    assert!(!passes(&scratch, &["--run", "fix"]) && !scratch.path("home/policies/always").exists());

    let token = park(&scratch, 9, &["--run", "fix"]);
    let racing = ["run", "project"].map(|span| scratch.start(&["approve", &token, "--for", span, "--yes"]));
    assert_eq!(racing.map(Ran::wait).iter().filter(|ran| ran.status == Some(0)).count(), 1);
    assert_eq!(answers(&scratch).len(), 1);
}

#[test]
fn restricting_rules_win_over_an_answer_and_leave_only_once() {
    let holds = |id: &str, more: Value| {
        let mut rule = json!({"id": id, "applies_to": [id], "match": {"type": "tool", "names": [TOOL]}, "action": "require_approval"});
        rule.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        rule
    };
    let scratch = Scratch::with_policies(&json!([
        holds("plain", json!({})),
        holds("two", json!({"approval": {"quorum": 2}})),
        holds("limited", json!({"limit": {"count": 1, "per": "day"}})),
    ]));
    let waiting = scratch.start(&["gate", "--tool", TOOL, "--role", "limited"]);
    scratch.run(&["approve", &scratch.pending(1)[0], "--for", "project", "--yes"]).exits(0);
    Ran::wait(waiting).exits(0);
    for role in ["plain", "two", "limited"] {
        let token = park(&scratch, 1, &["--role", role]);
        scratch
            .run(&["approve", &token, "--for", "project", "--yes"])
            .exits(1)
            .says(&format!("the policy '{role}' holds"));
    }
    scratch.pending(3);
    scratch.run(&["approvals"]).says("Only once, because the policy 'two' holds this for its approvers");
}

#[test]
fn an_agent_cannot_give_or_revoke_an_answer_and_a_backup_revives_none() {
    let scratch = Scratch::initialised();
    for line in ["docket approve 3f9c --for project --yes", "docket answers revoke ans-0", "docket answers"] {
        assert_eq!(scratch.run(&["policies", "test", "--json", "--command", line]).json()["action"], "block");
    }
    scratch.run(&["gate", "--park", "--tool", "mail"]).exits(1);
    scratch.run(&["approve", &scratch.pending(1)[0], "--for", "project", "--yes"]).exits(0);
    scratch.home.back_up(&scratch.path("copy")).unwrap();
    let mut in_copy = scratch.docket(&["answers", "--json"]);
    assert_eq!(
        Ran::wait(in_copy.env("DOCKET_HOME", scratch.path("copy")).spawn().unwrap()).exits(0).stdout,
        ""
    );
}

#[test]
fn the_live_queue_shows_the_rule_and_saves_it_on_a_second_key() {
    let scratch = Scratch::default();
    (1..=2).for_each(|amount| drop(park(&scratch, amount, &["--run", "fix"])));
    let mut terminal = Terminal::run(scratch.docket(&["approve"]));
    terminal.expect("[t] this run [p] project").press("p").expect("until it is revoked").expect("[y] save");
    terminal
        .press("n")
        .expect("[t] this run")
        .press("t")
        .expect("in the run fix")
        .expect(TOOL)
        .expect("[y] save");
    assert_eq!(answers(&scratch).len(), 0);
    terminal.press("y").expect("Saved for this run").expect("It also covers").expect("Waiting for requests");
    assert!(passes(&scratch, &["--run", "fix"]) && !passes(&scratch, &[]));
}
