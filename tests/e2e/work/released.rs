//! A board that 0.2.0 stored, with a task in each status. Its tasks name no repository.

use docket_tests::{new_database, postgres, run_sql};
use rusqlite::types::ValueRef;

use super::*;

fn released_home() -> Scratch {
    let (scratch, fixture) = (Scratch::default(), repository().join("tests/fixtures/format_2_board"));
    let restore = r#"cp -r "$0/home" home && git init -q -b main ws && cd ws &&
        git fetch -q --update-head-ok "$0/shop.bundle" 'refs/*:refs/*' && git reset -q --hard"#;
    Ran::wait(scratch.command("sh").args(["-c", restore]).arg(fixture).spawn().unwrap()).exits(0);
    scratch
}

/// Puts the same rows in the tables that 0.2.0 made on PostgreSQL.
fn put_on_postgres(scratch: &mut Scratch, server: &str) {
    let schema = repository().join("docket-runtime/src/store/postgres/format_2.sql");
    let mut sql = std::fs::read_to_string(schema).unwrap() + "DELETE FROM state WHERE name = 'head';";
    let database = scratch.database();
    for table in
        ["audit", "state", "requests", "gated_calls", "passes", "records", "tasks", "board", "timeline"]
    {
        let mut statement = database.prepare(&format!("SELECT * FROM {table}")).unwrap();
        let columns = statement.column_count();
        let mut rows = statement.query([]).unwrap();
        while let Some(row) = rows.next().unwrap() {
            let literal = |column| match row.get_ref(column).unwrap() {
                ValueRef::Null => "NULL".into(),
                ValueRef::Integer(number) => number.to_string(),
                text => format!("'{}'", text.as_str().unwrap().replace('\'', "''")),
            };
            let values: Vec<String> = (0..columns).map(literal).collect();
            sql += &format!("INSERT INTO {table} VALUES ({});", values.join(", "));
        }
    }
    drop(database);
    std::fs::remove_file(scratch.path("home/docket.db")).unwrap();
    let url = new_database(server);
    run_sql(&url, &sql);
    scratch.database_url = Some(url);
}

fn work_to_the_end(scratch: &Scratch) {
    // These only read, so they meet the older format.
    scratch.assert_verifies();
    let before = scratch.entries();
    scratch.run(&["audit", "backup", "copy"]).exits(0);

    let upgrading: Vec<_> = (0..4).map(|_| scratch.start(&["task", "unblock", "task-6"])).collect();
    let ended: Vec<_> = upgrading.into_iter().map(Ran::wait).collect();
    assert!(ended.iter().all(|ran| ran.status != Some(2)), "{ended:#?}");
    assert!(scratch.run(&["doctor"]).stdout.contains("format version 3"));
    let signals = scratch.run(&["signals", "--json"]).exits(0).lines();
    let spinning = signals.iter().find(|signal| signal["kind"] == "spinning").unwrap();
    scratch.run(&["signals", "take-back", spinning["id"].as_str().unwrap()]).exits(0);
    for request in scratch.run(&["approvals", "--json"]).lines() {
        scratch.run(&["approve", request["token"].as_str().unwrap()]).exits(0);
    }
    // The second round is for the task that waited.
    for _ in 0..2 {
        work(scratch, "implementer", "echo done >$DOCKET_TASK");
        work(scratch, "reviewer", ACCEPT);
        work(scratch, "integrator", "");
    }
    let statuses: Vec<_> =
        scratch.run(&["task", "list", "--json"]).lines().iter().map(|task| task["status"].clone()).collect();
    assert_eq!(statuses, [&["done"; 8][..], &["cancelled"]].concat());
    assert_eq!(
        git(scratch, "ls-tree --name-only main").lines().filter(|name| name.starts_with("task-")).count(),
        8
    );
    assert_eq!(scratch.entries()[..before.len()], before);
    scratch.assert_verifies();
}

#[test]
fn its_tasks_are_worked_to_the_end_on_sqlite() {
    work_to_the_end(&released_home());
}

#[test]
fn its_tasks_are_worked_to_the_end_on_postgres() {
    let Some(server) = postgres() else { return };
    let mut scratch = released_home();
    put_on_postgres(&mut scratch, &server);
    work_to_the_end(&scratch);
}

#[test]
fn it_moves_to_postgres_before_it_is_upgraded() {
    let Some(server) = postgres() else { return };
    let mut scratch = released_home();
    let url = new_database(&server);
    scratch.run(&["store", "move", &url]).exits(0);
    scratch.database_url = Some(url);
    assert_eq!(scratch.run(&["task", "list", "--json"]).exits(0).lines().len(), 9);
    scratch.assert_verifies();
}
