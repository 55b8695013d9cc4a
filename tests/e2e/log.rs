use docket_runtime::{Effect, RefusalKind};
use docket_tests::{Ran, Scratch};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::tools::*;

fn gate(scratch: &Scratch) -> Ran {
    scratch.run(&["gate", "--tool", "find", "--read-only"])
}

/// A home whose log has six entries.
fn used() -> Scratch {
    let scratch = Scratch::default();
    (0..5).for_each(|_| drop(gate(&scratch).exits(0)));
    scratch
}

fn copy(scratch: &Scratch, from: &str, to: &str) {
    std::fs::copy(scratch.path(from), scratch.path(to)).unwrap();
}

fn rechain(lines: &mut [String]) {
    let mut hash = "0".repeat(64);
    for line in lines {
        line.replace_range(line.len() - 66..line.len() - 2, &hash);
        hash = hex::encode(Sha256::digest(&line));
    }
}

fn exported(scratch: &Scratch) -> Vec<String> {
    scratch.run(&["audit", "export"]).exits(0).stdout.lines().map(str::to_owned).collect()
}

#[test]
fn an_export_is_a_chain_that_anyone_can_check() {
    let mut hash = "0".repeat(64);
    for (index, line) in exported(&used()).iter().enumerate() {
        let entry: serde_json::Value = serde_json::from_str(line).unwrap();
        assert_eq!(
            entry.as_object().unwrap().keys().collect::<Vec<_>>(),
            ["seq", "ts", "actor", "action", "detail", "prev_hash"]
        );
        assert_eq!((&entry["seq"], &entry["prev_hash"]), (&json!(index + 1), &json!(hash)));
        assert_eq!(entry["ts"].as_str().unwrap().len(), "2026-01-05T10:00:00.000Z".len());
        hash = hex::encode(Sha256::digest(line));
    }
}

#[test]
fn verify_names_the_first_bad_entry() {
    let edit = |seq| format!("UPDATE audit SET entry = replace(entry, 'find', 'fine') WHERE seq = {seq}");
    for (sql, first_bad) in [
        (edit(2).as_str(), json!(2)),
        (&edit(6), json!(6)),
        ("UPDATE audit SET entry = x'ff00' WHERE seq = 3", json!(3)),
        ("DELETE FROM audit WHERE seq = 1", json!(1)),
        ("DELETE FROM audit WHERE seq = 4", json!(4)),
        ("DELETE FROM audit WHERE seq > 4", json!(5)),
        ("DELETE FROM audit; DELETE FROM state", json!(1)),
        ("INSERT INTO audit SELECT 7, entry FROM audit WHERE seq = 6", json!(7)),
        ("INSERT INTO audit SELECT 0, entry FROM audit WHERE seq = 1", json!(1)),
        (
            "UPDATE audit SET seq = -seq WHERE seq IN (3, 4); UPDATE audit SET seq = 7 + seq WHERE seq < 0",
            json!(3),
        ),
        ("UPDATE audit SET seq = 9 WHERE seq = 6", json!(6)),
        ("DELETE FROM state", json!(null)),
        ("DROP TABLE audit", json!(null)),
    ] {
        let scratch = used();
        scratch.database().execute_batch(sql).unwrap();
        assert_eq!(
            scratch.run(&["audit", "verify", "--json"]).exits(1).json()["first_bad"],
            first_bad,
            "{sql}"
        );
    }
}

#[test]
fn a_recomputed_or_extended_chain_fails_and_is_not_built_upon() {
    let forgeries: [fn(&mut Vec<String>); 3] = [
        |lines| lines[1] = lines[1].replace("find", "fine"),
        |lines| lines.push(lines[5].replace(r#""seq":6"#, r#""seq":7"#)),
        |lines| lines[5] = lines[4].replace(r#""seq":5"#, r#""seq":6"#),
    ];
    for forge in forgeries {
        let scratch = used();
        let mut lines = exported(&scratch);
        forge(&mut lines);
        rechain(&mut lines);
        for (seq, line) in (1..).zip(&lines) {
            scratch.database().execute("REPLACE INTO audit VALUES (?1, ?2)", (seq, line)).unwrap();
        }
        gate(&scratch).exits(1).says("REFUSED [log_tampered]");
        scratch.run(&["audit", "verify"]).exits(1);
        scratch.run(&["audit", "checkpoint"]).exits(1);
    }
}

#[test]
fn a_missing_part_of_the_home_fails_until_the_break_is_recorded() {
    for missing in [
        &["docket.db"][..],
        &["audit.head"],
        &["docket.db", "audit.head"],
        &["keys/signing.key"],
        &["keys/digest.key"],
    ] {
        let scratch = used();
        missing.iter().for_each(|name| std::fs::remove_file(scratch.home.path().join(name)).unwrap());
        scratch.run(&["audit", "verify"]).exits(1).says("missing");
        gate(&scratch).exits(1).says("docket audit recover");
        scratch.run(&["audit", "verify"]).exits(1);
        scratch.run(&["audit", "recover"]).exits(0);
        gate(&scratch).exits(0);
        scratch.run(&["audit", "verify"]).exits(0).says("Recorded break");
    }
}

#[test]
fn a_restore_needs_one_command_and_revives_no_grant() {
    let scratch = used();
    scratch.run(&["audit", "recover"]).exits(0).says("nothing was done");
    let pay = || scratch.run(&["gate", "--tool", "pay", "--park"]);
    pay().exits(1);
    scratch.run(&["approve", &scratch.pending(1)[0]]).exits(0);
    copy(&scratch, "home/docket.db", "backup.db");
    pay().exits(0);
    copy(&scratch, "backup.db", "home/docket.db");

    pay().exits(1).says("log_tampered");
    scratch.run(&["audit", "verify"]).exits(1).says("audit.head shows that it reached 10");
    scratch.run(&["audit", "recover", "--reason", "disk replaced"]).exits(0);
    pay().exits(1).says("approval_parked");
    assert_eq!(scratch.run(&["audit", "verify", "--json"]).exits(0).json()["breaks"][0]["seq"], 10);
    scratch.run(&["audit", "export"]).says("disk replaced");
}

#[test]
fn an_outside_copy_that_lags_is_no_fault() {
    let scratch = used();
    copy(&scratch, "home/audit.head", "old.head");
    gate(&scratch).exits(0);
    copy(&scratch, "old.head", "home/audit.head");
    scratch.assert_verifies();
    gate(&scratch).exits(0);
    Scratch::default().assert_verifies();
}

#[test]
fn an_anchor_catches_a_whole_home_rolled_back_or_made_anew() {
    let scratch = used();
    copy(&scratch, "home/docket.db", "old.db");
    copy(&scratch, "home/audit.head", "old.head");
    gate(&scratch).exits(0);
    let anchor = scratch.run(&["audit", "checkpoint"]).exits(0).stdout;
    scratch.write("anchor", &anchor);
    scratch.write("forged", anchor.replacen("\"seq\":7", "\"seq\":6", 1));
    gate(&scratch).exits(0);
    let verify = || scratch.run(&["audit", "verify", "--anchor", "anchor"]);
    verify().exits(0);
    scratch.run(&["audit", "verify", "--anchor", "forged"]).exits(1);

    copy(&scratch, "old.db", "home/docket.db");
    copy(&scratch, "old.head", "home/audit.head");
    scratch.assert_verifies();
    verify().exits(1);
    gate(&scratch).exits(0);
    verify().exits(1).says("entry 7 does not match the anchor");
    std::fs::remove_dir_all(scratch.home.path()).unwrap();
    verify().exits(1);
}

#[test]
fn an_export_verifies_elsewhere_and_its_end_needs_a_witness() {
    let (scratch, elsewhere) = (used(), Scratch::default());
    let lines = exported(&scratch);
    elsewhere.write("anchor", scratch.run(&["audit", "checkpoint"]).stdout);
    let verify = |lines: &[String]| {
        elsewhere.run_with_input(&["audit", "verify", "-", "--anchor", "anchor"], lines.join("\n"))
    };
    verify(&lines).exits(0);
    verify(&[format!("\u{feff}{}\r\n", lines.join("\r\n\r\n"))]).exits(0);
    verify(&lines[..5]).exits(1);
    verify(&lines[1..]).exits(1);
    verify(&[]).exits(1);
    let edited = [&lines[..5], &[lines[5].replace("find", "fine")]].concat();
    verify(&edited).exits(1).says("entry 6");
    scratch.run_with_input(&["audit", "verify", "-"], edited.join("\n")).exits(1).says("entry 6");
    elsewhere.run_with_input(&["audit", "verify", "-"], edited.join("\n")).exits(0).says("give --anchor");
    assert!(!elsewhere.home.path().exists());
}

#[tokio::test]
async fn a_running_process_notices_a_cut_or_deleted_log() {
    let harms: [fn(&Scratch); 2] = [
        |scratch| scratch.database().execute_batch("DELETE FROM audit WHERE seq > 1").unwrap(),
        |scratch| std::fs::remove_file(scratch.path("home/docket.db")).unwrap(),
    ];
    for harm in harms {
        let (scratch, runs) = (Scratch::default(), Runs::default());
        let runtime = scratch.runtime().tool(runs.tool("t", Effect::Reads)).build().unwrap();
        call(&runtime, "t", json!({})).await.output.unwrap();
        harm(&scratch);
        assert_eq!(kind(&call(&runtime, "t", json!({})).await), Some(RefusalKind::LogTampered));
        assert_eq!(runs.all().len(), 1);
    }
}

#[tokio::test]
async fn a_locked_store_refuses_the_call_and_recovers() {
    let (scratch, runs) = (Scratch::default(), Runs::default());
    scratch.write("home/config.toml", "[limits]\nstore_timeout = \"50ms\"");
    let runtime = scratch.runtime().tool(runs.tool("t", Effect::Reads)).build().unwrap();
    let other = scratch.database();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert!(
        call(&runtime, "t", json!({})).await.text().starts_with("REFUSED [gate_failed]: the store is locked")
    );
    gate(&scratch).exits(2).says("the store is locked");
    assert!(runs.all().is_empty());
    drop(other);
    call(&runtime, "t", json!({})).await.output.unwrap();
    scratch.assert_verifies();
}

#[test]
fn a_store_that_cannot_grow_refuses_calls_and_still_verifies() {
    let scratch = used();
    let arguments = json!({"text": "many words ".repeat(700)}).to_string();
    // Past the limit a write fails, as on a full disk.
    let script = r#"trap '' XFSZ; ulimit -f 100; exec "$0" gate --tool find --read-only --args "$1""#;
    let limited = || {
        Ran::wait(
            scratch
                .command("bash")
                .args(["-c", script])
                .arg(docket_tests::program("docket"))
                .arg(&arguments)
                .spawn()
                .unwrap(),
        )
    };
    let passed = (0..60).take_while(|_| limited().status == Some(0)).count();
    limited().exits(2).says("REFUSED [gate_failed]").says("full");
    assert_eq!(scratch.run(&["audit", "verify", "--json"]).exits(0).json()["entries"], 6 + passed);
    gate(&scratch).exits(0);
}

#[test]
fn a_damaged_or_newer_store_is_refused_and_left_as_it_is() {
    let scratch = used();
    scratch.database().execute_batch("PRAGMA user_version = 99").unwrap();
    gate(&scratch).exits(2).says("format version 99").says("upgrade docket");
    scratch.run(&["audit", "verify"]).exits(2).says("upgrade docket");
    let garbage = "not a database ".repeat(500);
    let path = scratch.write("home/docket.db", &garbage);
    gate(&scratch).exits(2).says("the database is damaged");
    scratch.run(&["audit", "verify"]).exits(1).says("damaged");
    assert_eq!(std::fs::read_to_string(path).unwrap(), garbage);
}
