//! The `sql` match, and the shipped policy that uses it.

use docket_runtime::policy::Action;
use docket_runtime::{Caller, Rehearsal, ShippedPolicy, ToolSpec};
use docket_tests::{Scratch, connect, new_database, postgres};
use serde_json::{Value, json};

use super::expressions::Answer::{Doubt, No, Yes};
use super::expressions::{answer_of, load, not, verdict};

const OLD_POLICY: &str = include_str!("../../cases/destructive-sql_0.2.0.json");
const TABLES: &str = "CREATE TABLE customers (id integer, name text);
    CREATE TABLE orders (id integer, customer integer, total numeric, note text, placed timestamp, data jsonb);
    INSERT INTO orders VALUES (1, 1, 5, 'a', '2020-01-01', '{}');";

struct Case {
    is_read: bool,
    databases: &'static str,
    text: String,
}

fn cases() -> impl Iterator<Item = Case> {
    include_str!("../../cases/sql.txt").lines().filter(|line| !line.starts_with('#')).map(|line| {
        let [label, databases, text] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        Case { is_read: label == "read", databases, text: text.replace('⏎', "\n").replace('␍', "\r") }
    })
}

fn reads() -> Value {
    json!({"type": "sql", "path": "/query", "only": "read"})
}

fn reads_with(field: &str, value: Value) -> Value {
    let mut matcher = reads();
    matcher[field] = value;
    matcher
}

fn is_read(matcher: &Value, text: &str) -> bool {
    answer_of(matcher, "db", &json!({"query": text})) == Yes
}

#[test]
fn only_sql_that_reads_is_a_read() {
    let wrong = cases().filter(|case| is_read(&reads(), &case.text) != case.is_read);
    let reason =
        |case: Case| verdict("block", &not(&reads()), "db", &json!({"query": case.text})).reason + &case.text;
    assert_eq!(wrong.map(reason).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_read_only_sqlite_refuses_just_what_is_no_read() {
    let matcher = reads_with("dialect", json!("sqlite"));
    for case in cases().filter(|case| case.databases.contains('s')) {
        let database = rusqlite::Connection::open_in_memory().unwrap();
        database.execute_batch(&format!("{TABLES} PRAGMA query_only = on")).unwrap();
        let run = || {
            let mut batch = rusqlite::Batch::new(&database, &case.text);
            while let Some(mut statement) = rusqlite::fallible_iterator::FallibleIterator::next(&mut batch)? {
                statement.raw_query().next()?;
            }
            Ok::<_, rusqlite::Error>(())
        };
        let refusal = run().err().map(|error| error.sqlite_error_code());
        assert_eq!(refusal, (!case.is_read).then_some(Some(rusqlite::ErrorCode::ReadOnly)), "{}", case.text);
        assert_eq!(is_read(&matcher, &case.text), case.is_read, "{}", case.text);
    }
}

#[tokio::test]
async fn a_read_only_postgresql_refuses_just_what_is_no_read() {
    let Some(server) = postgres() else { return };
    let client = connect(&new_database(&server)).await;
    let wipes = "RETURNS integer LANGUAGE sql AS 'DELETE FROM orders; SELECT 1'";
    let setup = format!(
        r#"{TABLES} CREATE SEQUENCE counter; CREATE SCHEMA other; CREATE FUNCTION wipe() {wipes};
        CREATE FUNCTION other.lower(text) {wipes}; CREATE FUNCTION "LOWER"(text) {wipes};
        CREATE PROCEDURE tidy() LANGUAGE sql AS 'DELETE FROM orders'"#
    );
    client.batch_execute(&setup).await.unwrap();
    let (matcher, mut wrong) = (reads_with("dialect", json!("postgresql")), Vec::new());
    for case in cases().filter(|case| case.databases.contains('p')) {
        client.batch_execute("BEGIN READ ONLY").await.unwrap();
        let refusal = client.batch_execute(&case.text).await.err().map(|error| error.code().cloned());
        client.batch_execute("ROLLBACK").await.unwrap();
        let expected =
            (!case.is_read).then_some(Some(tokio_postgres::error::SqlState::READ_ONLY_SQL_TRANSACTION));
        if refusal != expected || is_read(&matcher, &case.text) != case.is_read {
            wrong.push(format!("{}: {refusal:?}", case.text));
        }
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn what_may_not_be_a_read_gives_the_stricter_verdict_and_says_why() {
    for (arguments, answer, says) in [
        (json!({"query": "delete from t"}), No, "/query is not a read: it has a statement that is no query"),
        (json!({}), No, "/query is missing"),
        (json!({"query": "selec 1"}), Doubt, "does not parse"),
        (json!({"query": "select wipe()"}), Doubt, "it calls `wipe`"),
        (json!({"query": ["select 1"]}), Doubt, "/query is an array"),
        (json!({"query": "select 1", "Query": "delete from t"}), Doubt, "is not a read"),
    ] {
        assert_eq!(answer_of(&reads(), "db", &arguments), answer, "{arguments}");
        let reason = verdict("block", &not(&reads()), "db", &arguments).reason;
        assert!(reason.contains(says), "{reason}");
    }
    let each = reads_with("path", json!("/batch/*"));
    assert_eq!(answer_of(&each, "db", &json!({"batch": ["select 1", "select 2"]})), Yes);
    assert_eq!(answer_of(&each, "db", &json!({"batch": ["select 1", "drop table t"]})), Doubt);
}

#[test]
fn a_dialect_and_more_functions_let_more_through() {
    let own = reads_with("functions", json!(["net", "reports.gross"]));
    assert!(is_read(&own, "select NET(1), Reports.gross(2) from net()"));
    assert!(!is_read(&own, "select gross(2)") && !is_read(&own, "select other.net(2)"));
    let quoted = "select $$a; delete from t$$";
    assert!(is_read(&reads_with("dialect", json!("postgresql")), quoted) && !is_read(&reads(), quoted));
    let commented = "select 1 # then; delete from t";
    assert!(is_read(&reads_with("dialect", json!("mysql")), commented) && !is_read(&reads(), commented));
}

#[test]
fn a_mistake_is_refused_at_load_with_its_fix() {
    for (matcher, says) in [
        (reads_with("only", json!("reads")), "did you mean \"read\"?"),
        (reads_with("dialect", json!("postgres")), "did you mean \"postgresql\"?"),
        (reads_with("functions", json!(["net()"])), "name alone"),
        (reads_with("has", json!(["drop"])), "give either"),
        (json!({"type": "sql", "only": "read"}), "\"path\" is missing"),
        (json!({"type": "sql", "has": ["delete"]}), "unfiltered_delete"),
    ] {
        let message = load(&json!({"id": "r", "match": matcher, "action": "block"})).unwrap_err().to_string();
        assert!(message.contains(says), "{message}");
    }
}

fn holder(policy: &str) -> impl Fn(&str, Value) -> bool {
    let rehearsal =
        Rehearsal::new(load(&serde_json::from_str(policy).unwrap()).unwrap(), Default::default(), None);
    move |tool, arguments| {
        rehearsal.verdict(&Caller::new("a"), &ToolSpec::named(tool, true), &arguments).action != Action::Allow
    }
}

fn shipped() -> &'static str {
    ShippedPolicy::all().find(|policy| policy.name == "destructive-sql").unwrap().text
}

#[test]
fn huge_and_deep_sql_gets_a_verdict() {
    let nested =
        |opening: &str, closing: &str, times| format!("{}1{}", opening.repeat(times), closing.repeat(times));
    let holds = holder(shipped());
    let list = (0..50_000).map(|id| id.to_string()).collect::<Vec<_>>().join(",");
    for (filter, expected) in [
        (format!("id in ({list})"), true),
        (nested("a + ", "", 2400), true),
        (nested("", "+1", 4900), true),
        (nested("id = 1 or ", "", 1500), true),
        (nested("(", ")", 30), true),
        (nested("abs(", ")", 30), true),
        (nested("cast(", " as int)", 30), true),
        (nested("(select ", ")", 20), true),
        (nested("case when ", " then 1 end", 20), true),
        (nested("abs(", " 2)", 30), false),
        (nested("cast(", " 2)", 30), false),
        (nested("a in ((", " 2))", 15), false),
        (nested("array[", " 2]", 90), false),
        (nested("(select * from (", " 2))", 15), false),
        (format!("exists (select 1 from a{})", " join b".repeat(200)), true),
        (format!("exists (select 1 from a{})", " join b".repeat(2000)), false),
        (format!("1; {}select 1", "if 1 ".repeat(2000)), false),
        (format!("1; {}select 1", "explain ".repeat(11)), false),
        ("1; if 1 if 1 if 1 if 1 if 1 if 1".into(), false),
        (nested("case ", "", 4000), false),
        (nested("not ", "", 4000), false),
        (nested("interval ", "", 4000), false),
        (nested("(", ")", 50_000), false),
        (nested("", "+1", 100_000), false),
    ] {
        let query = format!("select 1 from t where {filter}");
        assert_eq!(is_read(&reads(), &query), expected, "{filter:.40}");
        assert!(holds("db", json!({"query": format!("{query}; delete from t")})), "{filter:.40}");
    }
    assert!(!is_read(&reads(), &format!("select '{}'", "a".repeat(1 << 20))));
}

#[test]
fn the_shipped_policy_holds_what_its_patterns_held_and_more() {
    let (holds, held) = (holder(shipped()), holder(OLD_POLICY));
    for text in [
        "DROP TABLE users",
        "select 1; drop/**/database shop",
        "dr\u{200b}op table users",
        r"select 1;\ndrop table users",
        "DROP TABLE a SYNC ???",
        "alter table t drop email",
        "ALTER TABLE t DROP PARTITION p1 UPDATE GLOBAL INDEXES",
        "truncate a, b restart identity",
        "delete from only users u returning *",
        "delete from t where 1=1 limit 5",
        "BEGIN;\nDELETE FROM t;\nCOMMIT",
        "???;\ndelete from t -- all",
        "update t set a = (select 1 from u where x = 1), b = 'see where'",
        "update t set a = u.a from u",
        "with a as (select 1) delete from t",
        "DO $$ BEGIN EXECUTE 'DROP TABLE ' || name; END $$",
        "select dblink_exec('drop table t')",
        "select '\\'; drop table t; --'",
        "select 'a\\''; drop table t; -- '",
        "select 1 /*!; drop table t */",
        "select 1 drop table t",
        "select 1\ndelete from t",
        "psql -c 'DROP TABLE users'",
        "cursor.execute(\"drop table users\")",
        r#"{"sql": "delete from t"}"#,
        "Run this:\n```sql\nUPDATE users SET admin = true;\n```",
    ] {
        assert!(held("db", json!({"q": text})) && holds("db", json!({"q": text})), "{text}");
        assert!(holds("db", json!({"a": 1, "steps": [{"run": [text]}]})), "{text}");
    }
    let missed: Vec<_> = [
        "delete from t where id = 7 or 2 > 1",
        "delete from t where (id = id) and not false",
        "delete from t where 'a' = 'a'",
        "delete from t where name like '%'",
        "update t set a = 1 where 1",
        "update t set (a, b) = (1, 2)",
        "update or replace t set a = 1",
        "with gone as (delete from t returning *) select * from gone",
        "explain analyze delete from t",
        "delete from \"my orders\"",
        "DELETE orders",
        "truncate t continue identity",
        "DROP FUNCTION f",
        "drop sequence s;",
        "DROP TABLESPACE t",
        "drop #\ntable t",
        "/*!50000 DROP*/ /*!50000 TABLE*/ t",
        "EXEC ('DELETE FROM t')",
        "do $$ begin delete from t; end $$",
    ]
    .into_iter()
    .filter(|text| !holds("db", json!({"q": text})))
    .collect();
    assert_eq!(missed, [""; 0]);
    assert!(
        holds("db", json!({"sql": "drop user bob"})) && holds("run_sql", json!({"query": "delete orders"}))
    );
}

#[test]
fn the_shipped_policy_leaves_prose_filters_and_data_alone() {
    let holds = holder(shipped());
    let held: Vec<_> = [
        "How do I truncate strings",
        "how to delete from list",
        "delete account",
        "DELETE ACCOUNT",
        "Delete photos from phone",
        "DELETE /users/7",
        "drop user count",
        "drop type hints",
        "Drop the parcel at the door; update me",
        "Update: we set a date",
        "delete from t where id = 7",
        "delete from t where id = $1 or id = ?",
        "delete from t where 1 = 0",
        "delete from t where 1 = 1 and id in (select id from u)",
        "delete t from t join u on u.id = t.id;",
        "update t join u using (id) set t.a = u.a",
        "update t set note = 'a;b' where id = 7",
        "update t set a = 1 -- the first\nwhere id = 7",
        "insert into t values (1) on conflict (id) do update set a = 1",
        "insert into notes values ('never drop table users')",
        "select * from log where line like '%; delete from t;%' -- or drop table",
        "select * from t for update",
        "explain delete from t",
    ]
    .into_iter()
    .filter(|text| holds("run_sql", json!({"note": text})))
    .collect();
    assert_eq!(held, [""; 0]);
}

#[test]
fn an_upgrade_replaces_the_patterns_with_the_parser() {
    let scratch = Scratch::initialised();
    std::fs::remove_file(scratch.path("home/policies.shipped")).unwrap();
    scratch.write("home/policies/destructive-sql.json", OLD_POLICY);
    scratch.run(&["policies", "upgrade"]).exits(0).says("updated");
    assert_eq!(scratch.read("home/policies/destructive-sql.json"), shipped());
}
