use docket_tests::{Scratch, Terminal};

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
fn without_a_terminal_the_queue_says_what_to_run() {
    Scratch::default().run(&["approve"]).exits(2).says("docket approvals");
}
