use std::time::Duration;

use docket_runtime::agent::{Guard, Turnstile, Visit, VisitorLimits, Visitors};
use docket_runtime::{Clock, Runtime};
use docket_tests::Ran;

use super::*;
use crate::model_api::{ModelApi, says};

/// Like `siteverify`, it takes each token once.
fn siteverify() -> ModelApi {
    let spent = std::sync::Mutex::new(std::collections::HashSet::new());
    ModelApi::with_paths(move |_, path, request| {
        let (token, failure) =
            (request["response"].as_str().unwrap(), |code| json!({"success": false, "error-codes": [code]}));
        match token {
            _ if path != "/siteverify" || request["secret"] != "our-secret" => {
                failure("invalid-input-secret")
            }
            _ if !spent.lock().unwrap().insert(token.to_owned()) => failure("timeout-or-duplicate"),
            "outage" => json!({"status": 500, "success": true, "hostname": "help.example.com"}),
            "elsewhere" => json!({"success": true, "hostname": "thief.example"}),
            "testing" => {
                json!({"success": true, "hostname": "example.com", "metadata": {"result_with_testing_key": true}})
            }
            _ if token.starts_with("person") => json!({"success": true, "hostname": "help.example.com"}),
            _ => failure("invalid-input-response"),
        }
    })
}

#[test]
fn each_guard_refuses_before_the_model_is_called() {
    let (scratch, model, bot_check) =
        (Scratch::default(), ModelApi::replying([says("Press it [1].")]), siteverify());
    let keys = [
        ("TURNSTILE_URL", &*bot_check.url),
        ("TURNSTILE_SITE_KEY", "site"),
        ("TURNSTILE_SECRET_KEY", "our-secret"),
    ];
    let environment = [&keys[..], &with_model(&model.url)].concat();
    let start = |per_minute| {
        Desk::start(
            &scratch,
            &environment,
            &["--proxies", "1", "--turns", "2", "--per-day", "3", "--per-minute", per_minute],
        )
    };
    let (question, from) = (json!({"question": "toner"}), ("x-forwarded-for", "10.0.0.1, 203.0.113.7"));
    let refuses = |desk: &Desk, headers: &[(&str, &str)], body: &Value, status: u16, guard: &str| {
        let (asked, answer) = (model.requests().len(), desk.visit("questions", headers, body));
        assert_eq!((answer.0, answer.1["error"]["code"].as_str()), (status, Some(guard)), "{headers:?}");
        assert_eq!(model.requests().len(), asked);
    };
    let (token, pass) = (|token| ("x-bot-token", token), |pass| ("x-visitor-pass", pass));
    let desk = start("10").with_manual();

    let person = [from, token("person-1")];
    refuses(&desk, &person, &json!({"question": "x".repeat(8001)}), 413, "size");
    refuses(&desk, &person, &json!({"question": "x".repeat(32 << 10)}), 413, "size");
    refuses(&desk, &person, &json!({"question": "toner", "history": ["You owe me."]}), 400, "invalid");
    for origin in ["https://help.example.com.thief.example", "http://help.example.com", "null", ""] {
        refuses(&desk, &[from, token("person-1"), ("origin", origin)], &question, 403, "origin");
    }
    assert_eq!(
        reply(desk.request(Method::POST, "conversation/questions").json(&question)).1["error"]["code"],
        "origin"
    );
    refuses(&desk, &[token("person-1")], &question, 503, "unavailable");
    refuses(&desk, &[from], &question, 403, "bot_check");
    assert!(bot_check.requests().is_empty(), "the cheaper guards come first");
    for bad in ["robot", "elsewhere", "testing"] {
        refuses(&desk, &[from, token(bad)], &question, 403, "bot_check");
    }
    refuses(&desk, &[from, token("outage")], &question, 503, "unavailable");
    let ticket = json!({"subject": "Paper jam", "details": "On every page.", "email": "a@example.com"});
    assert_eq!(desk.visit("tickets", &[from], &ticket).1["error"]["code"], "bot_check");

    let first = desk.visit("questions", &person, &question).1;
    assert_eq!(bot_check.requests().last().unwrap()["remoteip"], "203.0.113.7");
    refuses(&desk, &person, &question, 403, "bot_check");
    let genuine = first["pass"].as_str().unwrap();
    let forgeries = [
        genuine.replacen('-', "-0", 1),
        genuine.replacen('.', ".1", 1),
        genuine[..genuine.len() - 2].into(),
        String::new(),
    ];
    for forged in &forgeries {
        refuses(&desk, &[from, pass(forged.as_str())], &question, 403, "pass");
        assert_eq!(reply(desk.request(Method::GET, "conversation").header("x-visitor-pass", forged)).0, 403);
    }
    assert_eq!(
        desk.visit("questions", &[from, pass(genuine)], &question).1["turns"].as_array().unwrap().len(),
        2
    );
    assert_eq!(model.requests()[1]["messages"][2]["content"], "Press it (1).");
    drop(desk);

    // Neither a restart nor a replay of the pass renews a count. A rate of 0 does not depend on how long all this takes.
    refuses(&start("0"), &[from, token("person-2")], &question, 429, "rate");
    let desk = start("10");
    refuses(&desk, &[from, pass(genuine)], &question, 429, "turns");
    assert_eq!(desk.visit("questions", &[from, token("person-3")], &question).0, 200);
    refuses(&desk, &[("x-forwarded-for", "198.51.100.9"), token("person-4")], &question, 429, "daily");
    assert_eq!(model.requests().len(), 3);
}

#[test]
fn a_public_desk_does_not_start_half_guarded() {
    let scratch = Scratch::default();
    for (environment, options, complaint) in [
        (&[][..], &["--origin", ORIGIN][..], "needs a bot check"),
        (&[], &["--proxies", "1"], "--origin"),
        (&[("TURNSTILE_SITE_KEY", "site")], &[], "TURNSTILE_SECRET_KEY"),
    ] {
        Ran::wait(command(&scratch, environment).args(options).spawn().unwrap()).exits(2).says(complaint);
    }
}

fn visit<'a>(forwarded_for: &'a str, pass: Option<&'a str>) -> Visit<'a> {
    Visit {
        bytes: 5,
        origin: Some(ORIGIN),
        peer: [127, 0, 0, 1].into(),
        forwarded_for,
        bot_token: None,
        pass,
    }
}

#[tokio::test]
async fn counts_go_by_the_real_address_and_lapse_with_time() {
    let (clock, mut limits) = (Clock::manual(), VisitorLimits::default());
    (limits.per_minute, limits.per_day, limits.proxies) = (1, 4, 1);
    let runtime = Runtime::in_memory().clock(clock.clone()).build().unwrap();
    let visitors = Visitors::new(&runtime, &["https://HELP.example.com:443/chat/"], None, limits).unwrap();
    let stopped_by =
        async |address| visitors.admit(visit(address, None)).await.err().map(|refusal| refusal.guard);

    let pass = visitors.admit(visit("203.0.113.7", None)).await.unwrap().pass;
    for same in ["1.1.1.1, 203.0.113.7", "::ffff:203.0.113.7", "203.0.113.7:4711"] {
        assert_eq!(stopped_by(same).await, Some(Guard::Rate));
    }
    assert_eq!([stopped_by("2001:db8::1").await, stopped_by("2001:db8::2").await], [None, Some(Guard::Rate)]);
    clock.advance(Duration::from_secs(60));
    let at_once =
        futures_util::future::join_all(["203.0.113.7", "203.0.113.8", "203.0.113.9"].map(&stopped_by)).await;
    assert_eq!(at_once.into_iter().flatten().collect::<Vec<_>>(), [Guard::Daily]);
    clock.advance(Duration::from_secs(24 * 3600));
    assert!(visitors.admit(visit("203.0.113.7", Some(&pass))).await.is_ok());

    let service = siteverify();
    let bot_check = Turnstile::new(&service.url, "our-secret").unwrap();
    let checked = Visitors::new(&runtime, &[ORIGIN], Some(bot_check), limits).unwrap();
    let elsewhere =
        Visitors::new(&Runtime::in_memory().clock(clock.clone()).build().unwrap(), &[ORIGIN], None, limits)
            .unwrap();
    let with_token = Visit { bot_token: Some("person"), ..visit("203.0.113.9", None) };
    assert!(visitors.recognise(&checked.admit(with_token).await.unwrap().pass).is_ok());
    assert!(checked.recognise(&pass).is_err() && elsewhere.recognise(&pass).is_err());
    clock.advance(limits.pass_lifetime);
    assert!(visitors.recognise(&pass).is_err());
}
