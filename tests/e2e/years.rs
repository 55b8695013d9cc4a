//! A log that lives long: archives, backups, spreadsheets and witnesses.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use docket_runtime::{Caller, Clock, Effect, ToolSpec};
use docket_tests::{Ran, Scratch, eventually, host, is_installed, on_both_stores, program};
use serde_json::{Value, json};

use crate::bot_api::BotApi;

on_both_stores!(archives_and_the_store_are_one_chain, a_backup_beside_writers_is_a_whole_home);

fn find(scratch: &Scratch, times: usize) {
    (0..times).for_each(|number| {
        _ = scratch.run(&["gate", "--tool", &format!("find{number}"), "--read-only"]).exits(0)
    });
}

fn archive(scratch: &Scratch) -> String {
    let archived = scratch.run(&["audit", "archive", "--before", "0s", "--json"]).exits(0).json();
    archived["file"].as_str().unwrap().into()
}

fn shell(scratch: &Scratch, line: &str) -> Ran {
    Ran::wait(scratch.command("sh").args(["-ec", line]).spawn().unwrap()).exits(0)
}

async fn archives_and_the_store_are_one_chain(scratch: Scratch) {
    scratch.run(&["task", "add", "Old"]).exits(0);
    let token = scratch.park(&json!({}));
    scratch.write("anchor.json", scratch.run(&["audit", "checkpoint"]).stdout);
    scratch.write("early.jsonl", scratch.run(&["audit", "export"]).stdout);
    let lagging = scratch.read("home/audit.head");
    find(&scratch, 3);
    let before = scratch.entries();
    let first = archive(&scratch);
    find(&scratch, 2);
    archive(&scratch);
    scratch.write("home/audit.head", lagging);
    scratch.run(&["audit", "verify", "--anchor", "anchor.json"]).exits(0);
    scratch.run(&["approve", &token]).exits(0);
    scratch.run(&["gate", "--tool", "pay", "--park"]).exits(0);
    assert_eq!(scratch.entries()[..before.len()], before);
    assert_eq!(scratch.run(&["audit", "--json", "--tool", "find1"]).lines().len(), 2);
    assert_eq!(scratch.run(&["policies", "replay", "--json"]).json()["unchanged"], 6);
    scratch.run(&["audit", "verify", "early.jsonl"]).exits(0).says("of this home's");
    assert!(
        scratch
            .run(&["audit", "export"])
            .stdout
            .starts_with(&shell(&scratch, "gzip -dc home/archive/*").stdout)
    );

    shell(&scratch, &format!("mv {first} kept.gz"));
    scratch.run(&["audit", "verify"]).exits(1).says(&first).says("--live");
    scratch.run(&["audit", "export"]).exits(2).says(&first);
    scratch.run(&["audit", "verify", "--live"]).exits(0).says("were not checked");
    scratch.run(&["audit", "verify", "kept.gz"]).exits(1).says("unpack it");
    scratch.run(&["audit", "--tool", "find1", "export"]).exits(2).says("whole log");
    scratch.run(&["--json", "audit", "export", "--csv"]).exits(2).says("either");
    scratch.run(&["audit", "backup", "partial"]).exits(0).says("only in part");
    for change in ["sed s/Old/New/", "sed '$d'", "sed '$s/find1/other/'"] {
        shell(&scratch, &format!("gzip -dc kept.gz | {change} | gzip > {first}"));
        scratch.run(&["audit", "verify"]).exits(1);
        scratch.run(&["audit", "archive", "--before", "0s"]).exits(1);
    }
    shell(&scratch, &format!("mv kept.gz {first}"));
    scratch.assert_verifies();
    scratch.tamper("UPDATE tasks SET stage = 'done'");
    scratch.run(&["audit", "verify"]).exits(1).says("board");
    scratch.tamper(r#"UPDATE records SET body = replace(body, '"until":"20', '"until":"19')"#);
    scratch.run(&["audit", "verify"]).exits(1).says("no entry says");
}

#[test]
fn a_cut_start_cannot_pass_for_an_archive() {
    let scratch = Scratch::default();
    find(&scratch, 3);
    let second = scratch.entries().remove(2)["prev_hash"].take();
    let record = json!({"first": 1, "last": {"seq": 2, "hash": second}, "until": "2026-01-01T00:00:00Z"});
    scratch.tamper(&format!(
        "DELETE FROM audit WHERE seq <= 2; INSERT INTO records VALUES ('archive', '1', '{record}')"
    ));
    scratch.run(&["audit", "verify"]).exits(1);
    scratch.run(&["audit", "verify", "--live"]).exits(1).says("no entry says");
}

#[tokio::test]
async fn a_month_after_archiving_the_store_keeps_nothing_of_a_call() {
    let (scratch, clock) = (Scratch::default(), Clock::manual());
    let runtime = scratch
        .runtime()
        .clock(clock.clone())
        .approver(|_| Some(docket_runtime::Answer::grant("a")))
        .build()
        .unwrap();
    let caller = Caller::new("a").reference("r").idempotency_key("k");
    runtime.gate(&caller, &ToolSpec::new("pay", Effect::Writes), "").await.unwrap();
    let kept = || {
        let sql = "SELECT (SELECT count(*) FROM requests) + (SELECT count(*) FROM gated_calls) + count(*) FROM records WHERE kind <> 'archive'";
        scratch.database().query_row(sql, [], |row| row.get::<_, i64>(0)).unwrap()
    };
    for (days, left) in [(1, 4), (1, 4), (40, 0)] {
        clock.advance(Duration::from_secs(days * 24 * 3600));
        runtime.archive(clock.now(), |_| {}).await.unwrap();
        assert_eq!(kept(), left);
    }
    scratch.assert_verifies();
}

async fn a_backup_beside_writers_is_a_whole_home(scratch: Scratch) {
    scratch.run(&["init"]).exits(0);
    scratch.run(&["task", "add", "Kept"]).exits(0);
    let token = scratch.park(&json!({}));
    archive(&scratch);
    let busy = scratch
        .command("sh")
        .args(["-c", r#"for n in $(seq 20); do "$0" gate --tool find --read-only; done"#])
        .arg(program("docket"))
        .spawn()
        .unwrap();
    let copy = Scratch::default();
    let entries = scratch
        .run(&["audit", "backup", "--json", copy.home.path().to_str().unwrap()])
        .exits(0)
        .json()["entries"]
        .take();
    Ran::wait(busy).exits(0);
    assert_eq!(copy.entries(), scratch.entries()[..entries.as_u64().unwrap() as usize]);
    assert_eq!((copy.pending(1), copy.home.is_private()), (vec![token], Some(true)));
    copy.run(&["audit", "recover", "--force"]).exits(0);
    copy.run(&["task", "list"]).says("Kept");
    copy.run(&["gate", "--tool", "bash", "--args", r#"{"command": "ls"}"#]).exits(0);
    copy.assert_verifies();
    for taken in [copy.home.path(), &scratch.path("home/inside")] {
        scratch.run(&["audit", "backup", taken.to_str().unwrap()]).exits(2).says("name a new folder");
    }
}

#[test]
fn no_cell_of_the_table_is_a_formula() {
    if !is_installed("python3") {
        return;
    }
    let scratch = Scratch::default();
    let names = ["=1+1", "+a", "-2", "@SUM(A1)", " =x", "\t=x", "a;=x", "a\",=x", "a\r\n=x", "＝x", "zoë"];
    for name in names {
        scratch
            .run(&[
                "gate",
                "--read-only",
                "--tool=-t",
                &format!("--agent={name}"),
                &format!("--role={name}"),
                "--args",
                &json!({name: name}).to_string(),
            ])
            .exits(0);
    }
    scratch.write("log.csv", scratch.run(&["audit", "export", "--csv"]).exits(0).stdout);
    for separator in [",", ";"] {
        let read = "import csv, json, sys; print(json.dumps(list(csv.reader(open('log.csv', encoding='utf-8-sig', newline=''), delimiter=sys.argv[1]))))";
        let rows: Vec<Vec<String>> = serde_json::from_value(
            Ran::wait(scratch.command("python3").args(["-c", read, separator]).spawn().unwrap()).json(),
        )
        .unwrap();
        assert_eq!(rows.len(), names.len() + 2);
        assert_eq!(
            rows.iter().flatten().find(|cell| cell.trim_start().starts_with(['=', '+', '-', '@', '＝'])),
            None
        );
        assert!(separator == ";" || (rows[0][2] == "actor" && rows[2][2] == "'=1+1" && rows[12][2] == "zoë"));
    }
}

#[test]
fn each_witness_gets_an_anchor_on_its_own_schedule() {
    let (scratch, api, posts) =
        (Scratch::default(), BotApi::start(), Arc::new(Mutex::new(Vec::<Value>::new())));
    scratch.write("home/config.toml", "[witness]\ntelegram = '1h'\nwebhook = '1s'");
    find(&scratch, 1);
    let received = posts.clone();
    let url = host(
        axum::Router::new()
            .fallback(async move |axum::Json(body): axum::Json<Value>| received.lock().unwrap().push(body)),
    );
    let settings = [
        ("DOCKET_TELEGRAM_CHAT", "7"),
        ("DOCKET_WEBHOOK_URL", &url),
        ("DOCKET_WEBHOOK_SECRET", "a secret of some length"),
    ];
    for _ in 0..2 {
        let _service = scratch.serve(&api.environment(&settings));
        api.message_with(&["Checkpoint"]);
        let wanted = posts.lock().unwrap().len() + 2;
        eventually("the webhook gets checkpoints", || (posts.lock().unwrap().len() >= wanted).then_some(()));
    }
    let message = api.message_with(&["Checkpoint"]).1;
    assert_eq!(crate::telegram::count(&api, "Checkpoint"), 1);
    assert_eq!(api.world().violations, [""; 0]);
    let posted = posts.lock().unwrap().pop().unwrap()["checkpoint"].to_string();
    for anchor in [message["text"].as_str().unwrap().lines().last().unwrap(), &posted] {
        let rewritten = Scratch::default();
        find(&rewritten, 1);
        scratch.run_with_input(&["audit", "verify", "--anchor", "-"], anchor).exits(0);
        rewritten.run_with_input(&["audit", "verify", "--anchor", "-"], anchor).exits(1);
    }
}

#[test]
fn a_restore_revives_no_token_and_no_grant() {
    let (scratch, copy) = (Scratch::initialised(), Scratch::default());
    let pay = |home: &Scratch| home.run(&["gate", "--park", "--tool", "pay", "--workspace", "/"]);
    scratch.run(&["token", "create", "ci", "--scope", "agent"]).exits(0);
    pay(&scratch).exits(1);
    scratch.run(&["approve", &scratch.pending(1)[0]]).exits(0);
    scratch.run(&["audit", "backup", copy.home.path().to_str().unwrap()]).exits(0).says("no tokens");
    let database = std::fs::read(scratch.path("home/docket.db")).unwrap();
    pay(&scratch).exits(0);
    scratch.run(&["token", "revoke", "ci"]).exits(0);

    // The whole home is put back, or only a copy of the database that was made by hand.
    scratch.write("home/docket.db", database);
    scratch.run(&["audit", "recover"]).exits(0).says("revoked");
    for restored in [&copy, &scratch] {
        assert_eq!(restored.run(&["token", "list", "--json"]).exits(0).stdout, "");
        pay(restored).exits(1).says("approval_parked");
        restored.assert_verifies();
    }
}

#[test]
fn a_backup_that_is_killed_leaves_no_key_and_the_next_one_clears_up() {
    let scratch = Scratch::initialised();
    find(&scratch, 1);
    // Enough files that the copy is still going on when it is killed.
    (0..400).for_each(|n| _ = scratch.write(&format!("home/workflows/{n}.txt"), "x"));
    let in_backups = || -> Vec<_> {
        scratch.path("backups").read_dir().into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
    };
    let mut backup = scratch.start(&["audit", "backup", "backups/first"]);
    let draft = docket_tests::eventually("the copy begins", || {
        in_backups().into_iter().find(|path| path.join("workflows").exists())
    });
    backup.kill().and_then(|()| backup.wait()).unwrap();
    assert!(!draft.join("keys").exists() || draft.ends_with("first"));

    scratch.run(&["audit", "backup", "backups/second"]).exits(0);
    assert_eq!(
        in_backups().into_iter().find(|path| !path.ends_with("first") && !path.ends_with("second")),
        None
    );
}
