use docket_tests::{Ran, Scratch, Terminal};
use serde_json::json;

const READY: &str = "[y] approve";

fn park(scratch: &Scratch, tool: &str) -> docket_tests::Ran {
    scratch.run(&["gate", "--tool", tool, "--park", "--json"])
}

#[test]
fn one_key_answers_the_request_on_screen_and_no_other() {
    let scratch = Scratch::default();
    scratch.run(&["init"]).exits(0);
    let mut terminal = Terminal::run(scratch.docket(&["approve"]));
    terminal.expect("Waiting for requests");
    park(&scratch, "open_ticket");
    terminal
        .expect("open_ticket")
        .expect("Opening a ticket needs a support lead.")
        .expect(" left")
        .expect(READY);

    park(&scratch, "second");
    terminal.expect("1 more").press("yyy").expect("Approved").expect("second").expect(READY);
    park(&scratch, "open_ticket").exits(0);
    park(&scratch, "second").says("approval_parked");

    terminal.press("r").expect("Reason").press("not yet, thanks\r").expect("Denied").press("q");
    assert_eq!(terminal.status(), Some(0));
    park(&scratch, "second").says("not yet, thanks");
}

#[test]
fn a_key_meant_for_a_request_that_just_ended_does_not_answer_the_next() {
    let scratch = Scratch::default();
    let first = park(&scratch, "first").json();
    park(&scratch, "second");
    let mut terminal = Terminal::run(scratch.docket(&["approve"]));
    terminal.expect("first").expect(READY);
    scratch.run(&["deny", first["token"].as_str().unwrap()]).exits(0);
    terminal.expect("no longer waiting").press("y").expect("second").expect(READY);
    terminal.press("\u{1b}[200~y\u{1b}[201~").press("n").expect("Denied");
    park(&scratch, "second").says("approval_denied");
}

#[test]
fn the_rest_of_a_reason_whose_request_ended_does_not_answer_the_next() {
    let scratch = Scratch::default();
    let first = park(&scratch, "first").json();
    park(&scratch, "second");
    let mut terminal = Terminal::run(scratch.docket(&["approve"]));
    terminal.expect("first").expect(READY).press("rnot ").expect("not ");
    scratch.run(&["deny", first["token"].as_str().unwrap()]).exits(0);
    terminal.expect("your reason is not sent");
    // Longer than the pause after which a new request takes keys.
    std::thread::sleep(std::time::Duration::from_millis(1500));
    terminal.press("yet, quite\r").expect("second").expect(READY);
    park(&scratch, "second").says("approval_parked");
    terminal.press("y").expect("Approved");
}

#[test]
fn the_queue_shows_the_run_and_that_a_file_is_replaced() {
    let scratch = Scratch::initialised();
    scratch.write(".env", "A=1\n");
    let write = json!({"path": ".env", "content": "B=2\n"}).to_string();
    scratch.run(&["gate", "--park", "--run", "nightly", "--tool", "write", "--args", &write]).exits(1);
    Terminal::run(scratch.docket(&["approve"]))
        .expect("in the run nightly")
        .expect("replaces the existing .env");
}

#[test]
fn whoever_changes_a_call_is_told_if_nothing_ran() {
    let policy = json!({"id": "eve", "match": {"type": "regex", "pattern": "eve"}, "action": "block", "message": "Not Eve."});
    let scratch = Scratch::with_policies(&policy);
    for (change, status, told) in
        [("to=eve", 1, ["Nothing ran: ", "Not Eve."]), ("to=bo", 0, ["was allowed", "bo"])]
    {
        let gate = scratch.start(&[
            "gate",
            "--json",
            "--accept-changes",
            "--tool",
            "pay",
            "--args",
            r#"{"to": "ana"}"#,
        ]);
        scratch
            .run(&["approve", &scratch.pending(1)[0], "--set", change])
            .exits(0)
            .says(told[0])
            .says(told[1]);
        Ran::wait(gate).exits(status);
    }
}

#[test]
fn without_a_terminal_the_queue_says_what_to_run() {
    Scratch::default().run(&["approve"]).exits(2).says("docket approvals");
}
