//! `examples/assistant`.

use std::process::Child;

use docket_tests::{Ran, Scratch, program, repository};
use serde_json::json;

use crate::model_api::{ModelApi, calls, says};
use crate::tools::*;

fn start(scratch: &Scratch, endpoint: &str, words: &[&str]) -> Child {
    let mut assistant = scratch.command(program("examples/assistant"));
    assistant
        .arg(repository().join("examples/assistant/manuals"))
        .args(words)
        .env("OPENAI_BASE_URL", endpoint)
        .spawn()
        .unwrap()
}

#[test]
fn without_a_model_it_quotes_and_the_evaluation_fails_when_answers_are_bad() {
    let (scratch, questions) = (Scratch::default(), repository().join("examples/assistant/questions.jsonl"));
    let evaluate = ["--evaluate", questions.to_str().unwrap()];
    Ran::wait(start(&scratch, "", &["I forgot my password"]))
        .exits(0)
        .says("no model")
        .says("[1] accounts.md: Resetting a password");
    Ran::wait(start(&scratch, "", &evaluate)).exits(0);
    Ran::wait(start(&scratch, &ModelApi::replying([says("No idea.")]).url, &evaluate)).exits(1);
}

#[test]
fn a_valid_ticket_is_opened_only_by_a_leads_approval_and_the_endpoints_citations_pass() {
    let scratch = Scratch::default();
    scratch.write("home/config.toml", "[groups]\nsupport-leads = [\"ana\"]");
    let ticket = |priority| {
        json!({"title": "Printer jam", "description": "It jams on every page.", "priority": priority})
            .to_string()
    };
    let cited = with(says("Opened [1]."), json!({"citations": [{"index": 1, "source": "their-wiki"}]}));
    let api = ModelApi::replying([
        calls(&[("open_ticket", &ticket(9))]),
        calls(&[("open_ticket", &ticket(2))]),
        cited,
    ]);
    let (service, assistant) =
        (scratch.serve(&[]), start(&scratch, &api.url, &["Open a ticket for the paper jam"]));
    let token = scratch.pending(1).remove(0);
    scratch.run(&["approve", &token]).exits(1);
    assert!(!scratch.path("tickets.jsonl").exists());
    service.post(
        &format!("/approvals/{token}"),
        &scratch.token("ana", "approver"),
        &json!({"action": "grant"}),
    );
    Ran::wait(assistant).exits(0).says("[1] their-wiki");
    assert_eq!(scratch.read("tickets.jsonl").trim(), ticket(2));
    assert!(
        api.requests()[0]["messages"][0]["content"].as_str().unwrap().contains("[1] Switch the printer off")
    );
}
