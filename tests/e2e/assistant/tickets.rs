use super::*;
use crate::tools::with;

pub(super) fn form() -> Value {
    json!({"subject": "Paper jam", "details": "It jams on every page.", "email": "vic@example.com"})
}

/// The visitor's pass.
pub(super) fn send(desk: &Desk, form: &Value) -> String {
    let (status, shown) = desk.visit("tickets", &[], form);
    assert_eq!(status, 200, "{shown}");
    shown["pass"].as_str().unwrap().into()
}

pub(super) fn held(scratch: &Scratch) -> Value {
    eventually("the ticket is held", || docket(scratch, &["approvals", "--json"]).lines().pop())
}

fn answer(scratch: &Scratch, verb: &str, more: &[&str]) -> docket_tests::Ran {
    docket(scratch, &[&[verb, held(scratch)["token"].as_str().unwrap()], more].concat())
}

fn ending(desk: &Desk, pass: &str) -> Value {
    let look = || {
        reply(desk.request(Method::GET, "conversation").header("x-visitor-pass", pass)).1["tickets"][0].take()
    };
    eventually("the ticket ends", || Some(look()).filter(|ticket| ticket["state"] != "waiting"))
}

fn states(desk: &Desk) -> Vec<Value> {
    desk.get("tickets")["tickets"].as_array().unwrap().iter().map(|ticket| ticket["state"].clone()).collect()
}

#[test]
fn what_is_opened_is_what_the_lead_read() {
    let scratch = Scratch::default();
    let desk = Desk::start(&scratch, &[], &[]);
    let secrets = json!({"subject": "Card 4111 1111 1111 1111", "details": "Refund 4111 1111 1111 1111, password=hunter2x9"});
    let pass = send(&desk, &with(form(), secrets));
    let read = held(&scratch)["arguments"].take();
    assert_eq!(read["subject"], "Card [removed:card]");
    answer(&scratch, "approve", &[]).exits(0);
    assert_eq!(ending(&desk, &pass)["state"], "opened");
    let opened = desk.get("tickets")["tickets"][0].take();
    assert_eq!(with(opened.clone(), read), opened);
    assert!(!opened.to_string().contains("4111 1111") && !opened.to_string().contains("hunter"), "{opened}");
}

#[test]
fn tickets_have_caps_of_their_own() {
    let scratch = Scratch::default();
    let desk = Desk::start(&scratch, &[], &["--turns", "1", "--per-day", "1", "--tickets-per-day", "4"]);
    let question = json!({"question": "toner"});
    let shown = desk.visit("questions", &[], &question).1;
    let pass = [("x-visitor-pass", shown["pass"].as_str().unwrap())];
    assert_eq!(desk.visit("questions", &pass, &question).0, 429);
    assert_eq!([(); 4].map(|()| desk.visit("tickets", &pass, &form()).0), [200, 409, 409, 429]);
    assert_eq!([(); 2].map(|()| desk.visit("tickets", &[], &form()).0), [200, 429]);
}

#[test]
fn a_ticket_waits_through_a_restart_and_opens_once_as_the_lead_approved_it() {
    let scratch = Scratch::default();
    let desk = Desk::start(&scratch, &[], &[]);
    let pass = send(&desk, &with(form(), json!({"label": "urgent"})));
    let request = held(&scratch);
    assert_eq!(request["arguments"], with(form(), json!({"label": "unsorted"})));
    assert_eq!(request["context"]["visitor"].as_str(), pass.split('.').next());
    assert_eq!(desk.visit("tickets", &[("x-visitor-pass", &pass)], &form()).0, 409);
    assert_eq!(states(&desk), ["waiting"]);
    let time = |key: &str| serde_json::from_value(request[key].clone()).unwrap();
    let [now, expires_at] = [docket_runtime::Clock::default().now(), time("expires_at")];
    assert!(expires_at.as_second() - now.as_second() > 3 * 24 * 3600, "it outlasts a weekend");
    drop(desk);

    answer(&scratch, "approve", &["--set", "label=printers"]);
    let desk = Desk::start(&scratch, &[], &[]);
    assert_eq!(ending(&desk, &pass)["state"], "opened");
    let opened =
        with(form(), json!({"label": "printers", "number": 1, "visitor": request["context"]["visitor"]}));
    let listed = desk.get("tickets")["tickets"][0].take();
    assert_eq!(with(listed.clone(), opened), listed);
    assert!(listed["sent_at"].as_str().unwrap() <= listed["ended_at"].as_str().unwrap());
    assert_eq!(log(&scratch).iter().filter(|entry| entry["action"] == "call.allowed").count(), 1);
    docket(&scratch, &["audit", "verify"]).exits(0);
}

#[test]
fn the_visitor_sees_a_denial_a_bad_edit_and_a_silence() {
    let scratch = Scratch::default();
    let desk = Desk::start(&scratch, &[], &[]);
    let pass = send(&desk, &form());
    answer(&scratch, "deny", &["--reason", "See the manual"]).exits(0);
    assert_eq!(
        ending(&desk, &pass),
        json!({"number": 1, "subject": "Paper jam", "state": "denied", "reason": "See the manual"})
    );

    let pass = send(&desk, &form());
    answer(&scratch, "approve", &["--set", "email=nobody"]);
    assert_eq!(ending(&desk, &pass)["state"], "failed");

    let policy = "docket/policies/assistant.json";
    scratch.write(policy, scratch.read(policy).replace(r#""approvers""#, r#""timeout": "1s", "approvers""#));
    assert_eq!(ending(&desk, &send(&desk, &form()))["state"], "unanswered");
    assert_eq!(states(&desk), ["denied", "failed", "unanswered"]);
}

#[test]
fn bad_fields_are_refused_and_only_a_lead_may_approve() {
    let scratch = Scratch::default();
    drop(Desk::start(&scratch, &[], &[]));
    scratch.write("docket/config.toml", "[groups]\nsupport-leads = [\"ana\"]");
    let desk = Desk::start(&scratch, &[], &[]);
    for (field, value, complaint) in [
        ("subject", "Jam\r\nBcc: all", "one line"),
        ("subject", "      ", "one line"),
        ("details", "It jams \u{1b}[2J on every page", "plain text"),
        ("email", "a@example.com, b@example.com", "one e-mail address"),
        ("visitor", "someone-else", "unknown field"),
    ] {
        let (status, refusal) = desk.visit("tickets", &[], &with(form(), json!({field: value})));
        assert!(
            status == 400 && refusal["error"]["message"].as_str().unwrap().contains(complaint),
            "{refusal}"
        );
    }
    send(&desk, &form());
    answer(&scratch, "approve", &[]).exits(1);
    assert_eq!(held(&scratch)["context"]["ticket"], 1);
    assert_eq!(states(&desk), ["waiting"]);
}
