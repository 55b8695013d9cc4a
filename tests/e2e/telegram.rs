//! The real binary and the real teloxide client, against `bot_api`.

use std::io::{BufRead, BufReader};

use docket_tests::{Ran, Scratch, Service, eventually};
use serde_json::{Value, json};

use crate::bot_api::{BotApi, TOKEN, error, too_many};
use crate::tools::*;

const APPROVER: i64 = 42;
const STRANGER: i64 = 666;
const GROUP: i64 = -500;

fn serve_group(scratch: &Scratch, api: &BotApi) -> Service {
    scratch
        .serve(&api.environment(&[("DOCKET_TELEGRAM_CHAT", "-500"), ("DOCKET_TELEGRAM_APPROVERS", "42, 43")]))
}

pub fn count(api: &BotApi, word: &str) -> usize {
    api.world().messages.iter().filter(|message| message["text"].as_str().unwrap().contains(word)).count()
}

/// How many requests' messages the bot is keeping up to date.
fn followed_requests(scratch: &Scratch) -> i64 {
    let count = "SELECT count(*) FROM records WHERE kind = 'telegram'";
    scratch.database().query_row(count, [], |row| row.get(0)).unwrap()
}

#[test]
fn from_a_new_token_to_a_first_approval() {
    let (scratch, api) = (Scratch::default(), BotApi::start());
    let mut pair = scratch
        .docket(&["telegram", "pair", "--as", "ana", "--json"])
        .envs(api.environment(&[]))
        .spawn()
        .unwrap();
    let mut line = String::new();
    BufReader::new(pair.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    let start = format!("/start {}", serde_json::from_str::<Value>(&line).unwrap()["code"].as_str().unwrap());
    api.say(APPROVER, APPROVER, &start, None);
    Ran::wait(pair).exits(0).says("ana");

    let _service = scratch.serve(&api.environment(&[]));
    api.say(STRANGER, STRANGER, &start, None);
    api.message_with(&["wrong, used or expired"]);
    let gate = scratch.start(&["gate", "--agent", "clerk", "--tool", "pay", "--args", r#"{"amount": 500}"#]);
    let (id, request) = api.message_with(&["Approval needed", "clerk", "500", "Denied if nobody answers by"]);
    assert_eq!(request["chat_id"], APPROVER);
    assert!(api.press_button(APPROVER, &request, "Approve").contains("granted by ana"));
    Ran::wait(gate).exits(0);
    let (edited, ended) = api.message_with(&["Approved", "by ana"]);
    assert_eq!((edited, &ended["reply_markup"]["inline_keyboard"]), (id, &json!([])));

    scratch.run(&["telegram", "unpair", "ana"]).exits(0);
    assert!(api.press_button(APPROVER, &request, "Deny").contains("may not"));
    assert_eq!(api.world().violations, [""; 0]);
    scratch.assert_verifies();
}

#[test]
fn an_answer_lasts_only_after_its_rule_was_shown_and_confirmed() {
    let (scratch, api) = (Scratch::default(), BotApi::start());
    let _service = serve_group(&scratch, &api);
    let token = scratch.park(&json!({"amount": 1}));
    let (_, request) = api.message_with(&["Approval needed", &token]);
    assert!(!request.to_string().contains("For this run"), "the call belongs to no run");
    assert!(api.press_button(STRANGER, &request, "For this project…").contains("may not"));
    assert!(api.press_button(APPROVER, &request, "For this project…").contains("Nothing is saved"));
    let (_, offer) =
        api.message_with(&["for this project?", "every call of the tool pay", r#""names":["pay"]"#]);

    assert!(api.press_button(STRANGER, &offer, "Save the rule and approve").contains("may not"));
    let mut forged = offer.clone();
    forged["reply_markup"]["inline_keyboard"][0][0]["callback_data"] =
        format!("save-project:{token}:0").into();
    assert!(api.press_button(APPROVER, &forged, "Save the rule and approve").contains("nothing was saved"));
    assert_eq!(scratch.run(&["answers", "--json"]).stdout, "");

    assert!(api.press_button(APPROVER, &offer, "Save the rule and approve").contains("for this project"));
    api.message_with(&["Approved", "for this project"]);
    scratch.run(&["gate", "--unattended", "--tool", "pay", "--args", r#"{"amount": 2}"#]).exits(0);
    let saved = scratch.run(&["answers", "--json"]).json();
    assert!(offer["text"].as_str().unwrap().contains(&saved["rules"][0].to_string()));

    scratch.run(&["gate", "--park", "--tool", "bash", "--args", r#"{"command": "$UNKNOWN"}"#]).exits(1);
    let (_, held) = api.message_with(&["UNKNOWN", "Only once, because"]);
    assert_eq!(held["reply_markup"]["inline_keyboard"].as_array().unwrap().len(), 1);
    assert_eq!(api.world().violations, [""; 0]);
}

#[test]
fn being_in_the_chat_gives_no_say_and_commands_and_replies_answer() {
    let (scratch, api) = (Scratch::default(), BotApi::start());
    let service = serve_group(&scratch, &api);
    let tokens = [1, 2, 3].map(|amount| scratch.park(&json!({"amount": amount})));
    let (id, request) = api.message_with(&["Approval needed", &tokens[0]]);
    api.say(STRANGER, GROUP, &format!("/approve {}", tokens[0]), None);
    api.say(STRANGER, GROUP, "no", Some(id));
    assert!(api.press_button(STRANGER, &request, "Approve").contains("may not"));
    assert_eq!(service.approval(&tokens[0])["state"], "pending");
    assert!(scratch.actions().contains(&"approval.unauthorised".into()));

    api.say(APPROVER, APPROVER, "/pending@test_bot", None);
    api.message_with(&["3 waiting", &tokens[2]]);
    api.say(APPROVER, GROUP, "/approve amount: 50", Some(id));
    api.say(APPROVER, GROUP, "/change amount=50 too much", Some(id));
    api.say(APPROVER, GROUP, &format!("/approve {}", &tokens[1][4..12]), Some(id));
    api.say(APPROVER, GROUP, "wrong account", Some(id));
    api.say(APPROVER, GROUP, &format!("/approve {}", tokens[1]), None);
    api.say(APPROVER, GROUP, &format!("/deny {} too much", tokens[2]), None);
    eventually("all are answered", || (service.approval(&tokens[2])["state"] == "denied").then_some(()));
    let endings = tokens
        .map(|token| service.approval(&token))
        .map(|ended| json!([ended["state"], ended["answer_reason"]]));
    assert_eq!(
        endings,
        [json!(["denied", "wrong account"]), json!(["granted", null]), json!(["denied", "too much"])]
    );
}

#[test]
fn a_models_text_is_never_markup_and_a_long_call_is_attached_whole() {
    let (scratch, api) = (Scratch::default(), BotApi::start());
    let _service = serve_group(&scratch, &api);
    let bait = "😀 <b>safe</b> /approve @admin https://example.com *x*";
    for arguments in [json!({"note": bait}), json!({"note": format!("{bait} {} the end", "😀".repeat(5000))})]
    {
        let (_, message) = api.message_with(&["Approval needed", &scratch.park(&arguments)]);
        let mut units: Vec<_> = message["text"].as_str().unwrap().encode_utf16().collect();
        assert!(String::from_utf16(&units).unwrap().contains(bait));
        for entity in message["entities"].as_array().unwrap().iter().rev() {
            let [offset, length] = ["offset", "length"].map(|name| entity[name].as_u64().unwrap() as usize);
            assert_eq!(entity["type"], "pre");
            units.drain(offset..offset + length);
        }
        assert!(!String::from_utf16(&units).unwrap().contains(['<', '/', '@', '*', '😀']));
        assert_eq!(
            (&message["parse_mode"], &message["link_preview_options"]["is_disabled"]),
            (&Value::Null, &json!(true))
        );
    }
    let world = api.world();
    assert!(
        matches!(&world.documents[..], [whole] if whole.contains(&format!("{} the end", "😀".repeat(5000))))
    );
    assert_eq!(world.violations, [""; 0]);
}

#[test]
fn messages_follow_other_channels_and_the_deadline_across_a_restart_without_repeats() {
    let (scratch, api) = (Scratch::default(), BotApi::start());
    let service = serve_group(&scratch, &api);
    let [answered, kept] = [1, 2].map(|amount| scratch.park(&json!({"amount": amount})));
    api.message_with(&[&kept]);
    let gate =
        scratch.start(&["gate", "--tool", "pay", "--timeout", "6s", "--args", r#"{"note": "unheard"}"#]);
    Ran::wait(gate).exits(1).says("approval_timeout");
    api.message_with(&["Expired", "unheard"]);
    // Killed between an edit and its note of it, docket would rightly make the edit again.
    eventually("the edit is noted", || (followed_requests(&scratch) == 2).then_some(()));
    drop(service);

    scratch.run(&["deny", &answered, "--reason", "not today"]).exits(0);
    let missed = scratch.park(&json!({"amount": 3}));
    let _services = [serve_group(&scratch, &api), serve_group(&scratch, &api)];
    api.message_with(&["Denied:", &answered, "not today"]);
    api.message_with(&[&scratch.park(&json!({"amount": 4}))]);
    assert_eq!([&answered, &kept, &missed].map(|token| count(&api, token)), [1, 1, 1]);
    assert_eq!(api.world().violations, [""; 0]);
}

#[test]
fn it_outlasts_a_dead_network_a_429_a_second_poller_a_webhook_and_a_migration() {
    let (scratch, api) = (Scratch::default(), BotApi::start());
    let second_poller =
        "Conflict: terminated by other getUpdates request; make sure that only one bot instance is running";
    {
        let mut world = api.world();
        (world.is_down, world.has_webhook) = (true, true);
        world.faults.insert("getupdates", [error(409, second_poller)].into());
        world.faults.insert("sendmessage", [too_many(2)].into());
        world.migrated.insert(GROUP, -100_500);
    }
    let service = serve_group(&scratch, &api);
    let [elsewhere, here] = [1, 2].map(|amount| scratch.park(&json!({"amount": amount})));
    eventually("it has tried", || (api.world().refused_while_down >= 2).then_some(()));
    assert_eq!(
        service.post(&format!("/approvals/{elsewhere}"), &service.token, &json!({"action": "grant"})).0,
        200
    );

    api.world().is_down = false;
    let (_, request) = api.message_with(&["Approval needed", &here]);
    assert_eq!(request["chat_id"], -100_500);
    assert!(api.press_button(APPROVER, &request, "Deny").contains("denied"));
    let stopped = service.stop().exits(0).says("another program polls this bot").says("had a webhook");
    assert!(!stopped.stderr.contains(TOKEN.split_once(':').unwrap().1), "{stopped:?}");
    assert_eq!(api.world().violations, [""; 0]);
}

#[test]
fn a_wrong_token_is_named_as_the_cause_and_not_shown() {
    let (scratch, api) = (Scratch::default(), BotApi::start());
    let mut pair = scratch.docket(&["telegram", "pair"]);
    pair.envs(api.environment(&[("DOCKET_TELEGRAM_TOKEN", "99:mistyped-value")]));
    let ran = Ran::wait(pair.spawn().unwrap()).exits(2).says("@BotFather");
    assert!(!ran.stderr.contains("mistyped-value"));
}

#[test]
fn one_person_counts_once_across_channels() {
    let quorum = json!({"approval": {"approvers": ["leads"], "quorum": 2}});
    let (scratch, api) =
        (Scratch::with_policies(&with(rule("require_approval", "pay"), quorum)), BotApi::start());
    let user = docket_runtime::os_user();
    scratch.write(
        "home/config.toml",
        format!("[approvers.ana]\nos_user = {user:?}\ntelegram = 42\n[groups]\nleads = [\"ana\", \"bo\"]"),
    );
    let (service, token) = (serve_group(&scratch, &api), scratch.park(&json!({})));
    let grant_as = |name| {
        service.post(
            &format!("/approvals/{token}"),
            &scratch.token(name, "approver"),
            &json!({"action": "grant"}),
        )
    };
    let (_, request) = api.message_with(&[&token]);
    api.press_button(APPROVER, &request, "Approve");
    api.press_button(43, &request, "Deny");
    scratch.run(&["approve", &token]).exits(0);
    assert_eq!(["ana", &user, "eve"].map(|name| grant_as(name).0), [200, 200, 403]);
    assert_eq!(service.approval(&token)["approved_by"], json!(["ana"]));
    api.message_with(&["approved so far by ana"]);
    assert_eq!(grant_as("bo").1["state"], "granted");
}

#[test]
fn a_signal_reaches_the_chat_once_and_only_an_approver_answers_it() {
    let (scratch, api) = (Scratch::default(), BotApi::start());
    scratch.run(&["task", "add", "Spin"]).exits(0);
    let claimed = scratch.run(&["task", "claim", "--json", "--worker", "w", "--role", "implementer"]).json();
    for _ in 0..3 {
        scratch
            .run(&["gate", "--lease", claimed["lease"].as_str().unwrap(), "--unattended", "--tool", "pay"])
            .exits(1);
    }
    let _service = serve_group(&scratch, &api);
    let (id, signal) = api.message_with(&["Signal", "w is spinning", "approval_unavailable: pay"]);
    assert!(api.press_button(STRANGER, &signal, "Suspend family").contains("may not"));
    assert!(api.press_button(APPROVER, &signal, "Take back").contains("Done"));
    assert_eq!((api.message_with(&["take_back by"]).0, count(&api, "Signal")), (id, 1));
    scratch.run(&["task", "show", "task-1"]).says("taken_back");
    assert_eq!(api.world().violations, [""; 0]);
}

#[test]
fn a_chat_that_refuses_the_bot_holds_up_no_other() {
    let (scratch, api) = (Scratch::default(), BotApi::start());
    let refusals = [
        (-500, error(403, "Forbidden: bot was kicked from the group chat")),
        (43, error(400, "Bad Request: not enough rights to send text messages to the chat")),
        // If the other chats waited this out too, nothing would arrive.
        (44, too_many(3600)),
    ];
    api.world().closed.extend(refusals);
    let service = scratch.serve(&api.environment(&[("DOCKET_TELEGRAM_APPROVERS", "42, 43, 44")]));
    let mut pair = scratch.docket(&["telegram", "pair", "--as", "ana", "--json"]);
    let mut pair = pair.envs(api.environment(&[])).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(pair.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    let code = serde_json::from_str::<Value>(&line).unwrap()["code"].clone();
    api.say(45, GROUP, &format!("/start {}", code.as_str().unwrap()), None);
    Ran::wait(pair).exits(0);

    let tokens: Vec<_> = (0..8).map(|amount| scratch.park(&json!({"amount": amount}))).collect();
    for token in &tokens {
        assert_eq!(api.message_with(&[token]).1["chat_id"], APPROVER);
    }
    api.world().closed.remove(&GROUP);
    let is_in_group = |message: &Value| message["chat_id"] == GROUP;
    eventually("the group gets requests again", || {
        api.world().messages.iter().any(is_in_group).then_some(())
    });
    service.stop().exits(0).says("chat -500").says("kicked");
}

#[test]
fn a_reason_that_looks_like_a_token_answers_no_other_request() {
    let (scratch, api) = (Scratch::default(), BotApi::start());
    let service = serve_group(&scratch, &api);
    let [ended, open, other] = [1, 2, 3].map(|amount| scratch.park(&json!({"amount": amount})));
    let [(ended_message, _), (open_message, _)] = [&ended, &open].map(|token| api.message_with(&[token]));
    scratch.run(&["deny", &ended]).exits(0);
    api.message_with(&["Denied", &ended]);
    api.message_with(&[&other]);
    // The count is also 2 for a moment before the bot has saved the third request.
    let stored = "SELECT count(*) FROM records WHERE kind = 'telegram' AND key = ?1";
    let is_forgotten = || scratch.database().query_row(stored, [&ended], |row| row.get(0)) == Ok(0);
    eventually("the ended request is forgotten", || {
        (is_forgotten() && followed_requests(&scratch) == 2).then_some(())
    });

    let word = &other[4..9];
    api.say(APPROVER, GROUP, &format!("/deny {word} is too much"), Some(ended_message));
    api.message_with(&["nothing was answered"]);
    api.say(APPROVER, GROUP, &format!("/approve {word}"), Some(ended_message));
    api.say(APPROVER, GROUP, &format!("/deny {} lot too much", &word[..3]), None);
    api.say(APPROVER, GROUP, &format!("/deny {word} is too much"), Some(open_message));
    api.message_with(&["Denied", &open, &format!("{word} is too much")]);
    assert_eq!(service.approval(&other)["state"], "pending");
}

#[test]
fn a_message_says_when_an_answered_call_does_not_run_after_all() {
    let (scratch, api) = (Scratch::default(), BotApi::start());
    let _service = serve_group(&scratch, &api);
    let gate = |run: &str| {
        let call =
            ["gate", "--json", "--park", "--accept-changes", "--tool", "pay", "--args", r#"{"amount": 900}"#];
        scratch.run(&[&call[..], &["--run", run]].concat())
    };
    let [changed, granted] = ["one", "two"].map(|run| gate(run).json()["token"].as_str().unwrap().to_owned());
    api.message_with(&[&changed, "in the run one"]);
    api.message_with(&[&granted, "in the run two"]);
    api.say(APPROVER, GROUP, &format!("/change {changed} amount=50"), None);
    api.say(APPROVER, GROUP, &format!("/approve {granted}"), None);
    api.message_with(&["Changed, and not yet run", &changed]);
    api.message_with(&["Approved", &granted]);

    let block = with(rule("block", "pay"), json!({"message": "Payments are closed."}));
    scratch.write("home/policies/block.json", block.to_string());
    gate("one").exits(1);
    gate("two").exits(1);
    api.message_with(&["Changed, but nothing ran", &changed, "Payments are closed."]);
    api.message_with(&["Cancelled", &granted]);
    assert_eq!(api.world().violations, [""; 0]);
}

#[test]
fn a_viewer_cannot_be_paired() {
    let (scratch, api) = (Scratch::default(), BotApi::start());
    scratch.token("vic", "viewer");
    let mut pair = scratch.docket(&["telegram", "pair", "--as", "vic"]);
    Ran::wait(pair.envs(api.environment(&[])).spawn().unwrap()).exits(2).says("--scope approver");
}
