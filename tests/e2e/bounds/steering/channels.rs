//! The swarm in Telegram and at the webhook.

use std::sync::{Arc, Mutex};

use docket_runtime::channel::{Telegram, Webhook};
use docket_tests::{Scratch, eventually, host};
use serde_json::{Value, json};

use crate::bot_api::{BotApi, TOKEN};
use crate::swarm::Swarm;
use crate::telegram::count;

const ANA: i64 = 42;
const STRANGER: i64 = 666;
const APPROVERS: &str = "[approvers.ana]\ntelegram = 42\n[swarm]\nstuck_after = '30d'\n";

fn receiver() -> (String, Arc<Mutex<Vec<Value>>>) {
    let posts = Arc::<Mutex<Vec<Value>>>::default();
    let kept = posts.clone();
    let keep = move |axum::Json(body): axum::Json<Value>| async move { kept.lock().unwrap().push(body) };
    (host(axum::Router::new().route("/", axum::routing::post(keep))), posts)
}

fn nth_post(posts: &Mutex<Vec<Value>>, event: &str, at: usize) -> Value {
    eventually(event, || posts.lock().unwrap().iter().filter(|post| post["event"] == event).nth(at).cloned())
}

#[test]
fn an_approver_adds_a_task_once_and_pauses_the_swarm() {
    let (scratch, api) = (Scratch::default(), BotApi::start());
    scratch.write("home/config.toml", APPROVERS);
    let service = scratch.serve(&api.environment(&[]));
    for path in ["/shop", "/web"] {
        service.post("/board/add", &service.token, &json!({"title": "Known", "checkout": {"path": path}}));
    }
    let tasks = || scratch.run(&["task", "list", "--json"]).lines();
    let paused_by = || scratch.run(&["fleet", "--json"]).json()["controls"]["paused_by"].clone();
    api.say(STRANGER, STRANGER, "/task Mine repository=shop", None);
    api.say(STRANGER, STRANGER, "/pause", None);
    api.say(ANA, ANA, &format!("/task {} repository=shop", "long ".repeat(200)), None);
    api.message_with(&["Not added", "a title is"]);
    api.say(ANA, ANA, "/task Typo budgt=$5", None);
    api.message_with(&["budgt is no option"]);
    assert_eq!((tasks().len(), paused_by()), (2, json!(null)));

    api.say(ANA, ANA, "/task Fix <b>it</b> /pause budget=$5 workflow=git\nSlowly.", None);
    let (_, question) = api.message_with(&["Which repository"]);
    assert!(api.press_button(STRANGER, &question, "shop").contains("may not"));
    for _ in 0..2 {
        assert!(api.press_button(ANA, &question, "web").contains("Added task-3 in web"));
    }
    let added = &tasks()[2];
    let fields = ["title", "body", "budget", "workflow"].map(|field| added[field].as_str().unwrap());
    assert_eq!(fields, ["Fix <b>it</b> /pause", "Slowly.", "$5.00", "git"]);

    api.say(ANA, ANA, "/task Again repo=shop", None);
    api.message_with(&["Added task-4 in shop"]);
    api.say(ANA, ANA, "/pause", None);
    api.message_with(&["Paused"]);
    assert_eq!(paused_by(), "ana");
    api.say(ANA, ANA, "/resume", None);
    api.message_with(&["may claim tasks again"]);
    drop(service);

    // As if the server had been killed before it could confirm any update.
    scratch.database().execute("DELETE FROM records WHERE kind = 'telegram offset'", []).unwrap();
    api.deliver_again("/task Again repo=shop");
    let _service = scratch.serve(&api.environment(&[]));
    eventually("the repeat is answered", || (count(&api, "Added task-4") == 2).then_some(()));
    assert_eq!((tasks().len(), paused_by()), (4, json!(null)));
}

#[test]
fn a_reply_answers_only_what_it_replies_to() {
    let (scratch, api, (url, posts)) = (Scratch::default(), BotApi::start(), receiver());
    scratch.write("home/config.toml", APPROVERS);
    scratch.run(&["task", "add", "Store it"]).exits(0);
    let claimed = scratch.run(&["task", "claim", "--json", "--worker", "w", "--role", "implementer"]).json();
    let lease = claimed["lease"].as_str().unwrap();
    scratch.run(&["task", "block", "task-1", "--lease", lease, "--reason", "Which database?"]).exits(0);
    let tokens = [1, 2].map(|amount| scratch.park(&json!({"amount": amount})));
    let service =
        scratch.serve(&api.environment(&[("DOCKET_WEBHOOK_URL", &url), ("DOCKET_WEBHOOK_SECRET", "s")]));
    let (signal, shown) = api.message_with(&["Signal", "Which database?"]);
    assert_eq!(shown["reply_markup"]["inline_keyboard"][0].as_array().unwrap().len(), 1);
    let (request, _) = api.message_with(&["Approval needed", &tokens[0]]);
    let task = || scratch.run(&["task", "show", "task-1", "--json"]).json();
    nth_post(&posts, "signal.raised", 0);

    api.say(STRANGER, ANA, "Mine", Some(signal));
    api.say(ANA, ANA, "/approve", Some(signal));
    api.say(ANA, ANA, "Postgres", Some(request));
    api.message_with(&["Denied", &tokens[0]]);
    assert_eq!(task()["status"], "blocked");
    api.say(ANA, ANA, "/var/db, with SQLite", Some(signal));
    assert_eq!(api.message_with(&["Signal", "cleared"]).0, signal);
    api.say(ANA, ANA, "Or not", Some(signal));
    api.message_with(&["so nothing was answered. /unblock"]);
    assert_eq!(
        task()["answers"],
        json!([{"by": "ana", "question": "Which database?", "note": "/var/db, with SQLite"}])
    );
    assert_eq!(service.approval(&tokens[1])["state"], "pending");
    assert_eq!(nth_post(&posts, "signal.ended", 0)["signal"]["answer"][0], "cleared");
    assert_eq!((count(&api, "Signal"), &api.world().violations[..]), (1, &[][..]));
}

#[test]
fn each_day_has_one_digest_across_restarts_and_it_covers_the_time_since_the_last() {
    let (api, (url, posts), tokio) = (BotApi::start(), receiver(), tokio::runtime::Runtime::new().unwrap());
    let swarm =
        Swarm::new(Scratch::default(), &format!("{APPROVERS}[digest]\nat = '7:30'\nzone = 'Asia/Tokyo'"));
    let set_clock = |time: &str| swarm.clock.set(format!("2040-03-{time}+09:00").parse().unwrap());
    let start = || {
        let webhook = tokio.spawn(Webhook::new(&swarm.runtime, &url, "s").unwrap().run());
        [webhook, tokio.spawn(Telegram::new(&swarm.runtime, TOKEN, Some(&api.url)).unwrap().run())]
    };
    let wait_for = |text: &str| {
        let all = "SELECT count(*) FROM records WHERE kind = 'digest' AND body LIKE '%\"unsent\":null%' AND body LIKE ?1";
        let sent =
            || swarm.scratch.database().query_row(all, [format!("%{text}%")], |row| row.get::<_, i64>(0));
        eventually(text, || (sent().unwrap() == 2).then_some(()));
    };
    set_clock("05T07:29");
    let channels = start();
    wait_for("2040-03-04");
    tokio.block_on(async {
        for number in 0..30 {
            let id = swarm.add(json!({})).await;
            swarm
                .order("block", json!({"task": id, "reason": format!("{number} {}", "😀".repeat(60))}))
                .await;
        }
    });
    assert_eq!((count(&api, "Digest"), posts.lock().unwrap().len()), (0, 0));
    set_clock("05T07:30");
    wait_for("2040-03-05");
    api.message_with(&["part 3 of 3", "task-30"]);
    channels.iter().for_each(|channel| channel.abort());

    set_clock("08T06:00");
    let _channels = start();
    wait_for("2040-03-07");
    let [first, late] = [0, 1].map(|at| nth_post(&posts, "fleet.digest", at));
    assert_eq!(first["digest"]["until"], "2040-03-04T22:30:00.000Z");
    assert_eq!(late["digest"]["since"], "2040-03-04T22:30:00.001Z");
    assert!(first["blocks"].to_string().contains("task-30"));
    assert_eq!((count(&api, "Digest from"), posts.lock().unwrap().len()), (2, 2));
    assert_eq!(api.world().violations, [""; 0]);
}

#[test]
fn a_digest_at_no_real_time_is_refused() {
    for (settings, fault) in
        [("at = '25:00'\nzone = 'UTC'", "24-hour clock"), ("at = '07:30'\nzone = 'Mars'", "no time zone")]
    {
        let scratch = Scratch::default();
        scratch.write("home/config.toml", format!("[digest]\n{settings}"));
        let mut serve = scratch.docket(&["serve", "--listen", "127.0.0.1:0"]);
        serve.env("DOCKET_WEBHOOK_URL", receiver().0).env("DOCKET_WEBHOOK_SECRET", "s");
        docket_tests::Ran::wait(serve.spawn().unwrap()).exits(2).says(fault);
    }
}
