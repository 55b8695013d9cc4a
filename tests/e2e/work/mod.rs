//! `docket work`, with real git, a real sandbox, and scripted agents.

mod agents;
mod endpoint;
mod merging;
mod night;
mod released;
mod remote;

use std::process::Child;

use docket_tests::{Ran, Scratch, is_installed, program, repository};
use serde_json::{Value, json};

/// A repository `ws` with one commit, under the starter policies.
fn project(workflow: &Value) -> Scratch {
    let scratch = Scratch::initialised();
    scratch.write("home/workflows/default.json", workflow.to_string());
    scratch.write("ws/notes.txt", "one\n");
    git(
        &scratch,
        "init -q -b main && git add . && git -c user.name=t -c user.email=t@example.com commit -q -m start",
    );
    scratch
}

fn with_merging(check: &str) -> Value {
    json!({"stages": [
        {"name": "todo", "role": "implementer", "check": check},
        {"name": "review", "role": "reviewer", "kind": "review", "reject": "todo"},
        {"name": "integrate", "role": "integrator", "kind": "integrate", "reject": "todo"},
        {"name": "done"},
    ]})
}

fn git(scratch: &Scratch, line: &str) -> String {
    Ran::wait(scratch.command("sh").args(["-c", &format!("cd ws && git {line}")]).spawn().unwrap())
        .exits(0)
        .stdout
        .trim()
        .into()
}

fn worker(scratch: &Scratch, role: &str, options: &[&str], script: &str) -> std::process::Command {
    let mut command =
        scratch.docket(&["work", "--json", "--family", role, "--role", role, "--workspace", "ws"]);
    let path = format!("{}:{}", program("").display(), std::env::var("PATH").unwrap());
    command
        .env("PATH", path)
        .args(options)
        .args(["--", "sh", "-c", script].iter().filter(|_| !script.is_empty()));
    command
}

fn start(scratch: &Scratch, options: &[&str], script: &str) -> Child {
    worker(scratch, "implementer", options, script).spawn().unwrap()
}

/// How each run ended.
fn work(scratch: &Scratch, role: &str, script: &str) -> Vec<String> {
    outcomes(Ran::wait(worker(scratch, role, &["--until-empty"], script).spawn().unwrap()))
}

fn outcomes(ran: Ran) -> Vec<String> {
    eprintln!("{ran:#?}");
    ran.exits(0).lines().iter().map(|line| line["outcome"].as_str().unwrap().to_owned()).collect()
}

fn add(scratch: &Scratch, title: &str) {
    scratch.run(&["task", "add", title]).exits(0);
}

fn task(scratch: &Scratch, id: &str) -> Value {
    scratch.run(&["task", "show", id, "--json"]).exits(0).json()
}

const ACCEPT: &str = "echo 'VERDICT: accept'";

#[test]
fn the_example_swarm_shows_what_it_says() {
    if is_installed("python3") {
        let scratch = Scratch::default();
        let mut example = scratch.command("python3");
        let ran = Ran::wait(
            example
                .arg(repository().join("examples/swarm.py"))
                .env("DOCKET", program("docket"))
                .spawn()
                .unwrap(),
        );
        let expected = [
            "A signal after 3 calls",
            "lease_lost",
            "REFUSED [approval_unavailable]",
            "unmeasured",
            "3 done",
            "The log verifies",
        ];
        expected.into_iter().fold(ran.exits(0), Ran::says);
    }
}
