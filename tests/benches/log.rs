//! The cost of a whole call, and of the log as it grows.

use docket_runtime::{Caller, Effect, Runtime, Tool, ToolCall};
use docket_tests::Scratch;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::measure::*;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Note {
    account: String,
    text: String,
}

/// The starter policies, and a writing tool that one more rule allows.
struct App {
    runtime: Runtime,
    scratch: Scratch,
    tokio: tokio::runtime::Runtime,
}

impl App {
    fn new() -> Self {
        let scratch = Scratch::with_policies(
            &json!({"id": "notes", "match": {"type": "tool", "names": ["add_note"]}, "action": "allow"}),
        );
        scratch.home.init().unwrap();
        let tool = Tool::new("add_note", "", Effect::Writes, async |note: Note| {
            Ok(note.account.len() + note.text.len())
        });
        Self { runtime: scratch.runtime().tool(tool).build().unwrap(), scratch, tokio: tokio() }
    }

    /// The seconds that one call takes, when so many callers make so many each.
    fn call(&self, callers: usize, calls: usize) -> f64 {
        let caller = || {
            let runtime = self.runtime.clone();
            self.tokio.spawn(async move {
                let caller = Caller::new("bench");
                for number in 0..calls {
                    let arguments =
                        format!(r#"{{"account": "a-{number}", "text": "Called back about the invoice."}}"#);
                    runtime
                        .dispatch_tool(&caller, ToolCall::new("add_note", arguments))
                        .await
                        .output
                        .unwrap();
                }
            })
        };
        time(|| {
            drop(
                self.tokio
                    .block_on(futures_util::future::try_join_all((0..callers).map(|_| caller())))
                    .unwrap(),
            )
        }) / (callers * calls) as f64
    }

    /// The seconds and the MiB that `docket audit verify` takes.
    fn verify(&self) -> (f64, f64) {
        let (mut command, mut peak) = (self.scratch.docket(&["audit", "verify"]), 0.0);
        let seconds = time(|| {
            let mut child = command.spawn().unwrap();
            while let Some(so_far) = peak_mib(child.id()) {
                peak = so_far;
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
            assert!(child.wait().unwrap().success());
        });
        (seconds, peak)
    }
}

/// SQLite in WAL mode with full syncs, on the same disk, and rows of an entry's size.
struct Bare(rusqlite::Connection, String);

impl Bare {
    pub fn new(scratch: &Scratch) -> Self {
        let connection = rusqlite::Connection::open(scratch.path("bare.db")).unwrap();
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE log (seq INTEGER PRIMARY KEY, entry TEXT)").unwrap();
        Self(connection, "x".repeat(400))
    }

    /// The seconds that one row takes.
    fn insert(&self, rows_per_commit: usize, commits: usize) -> f64 {
        let run = |sql| self.0.prepare_cached(sql).unwrap();
        let commit = |_| {
            run("BEGIN IMMEDIATE").execute([]).unwrap();
            (0..rows_per_commit)
                .for_each(|_| _ = run("INSERT INTO log (entry) VALUES (?1)").execute([&self.1]).unwrap());
            run("COMMIT").execute([]).unwrap();
        };
        time(|| (0..commits).for_each(commit)) / (rows_per_commit * commits) as f64
    }
}

pub fn one_caller() {
    let app = App::new();
    let bare = Bare::new(&app.scratch);
    let [ours, floor] = alternate(15, [&mut || app.call(1, 1000), &mut || bare.insert(1, 1000)]);
    duration("an allowed, writing call", ours);
    duration("a bare synced commit", floor);
    at_most("call / commit", ours / floor, 2.0);
}

pub fn many_callers() {
    let app = App::new();
    let bare = Bare::new(&app.scratch);
    let [one, many, floor] =
        alternate(9, [&mut || app.call(1, 1000), &mut || app.call(64, 100), &mut || bare.insert(64, 200)]);
    figure("one caller", 1.0 / one, "calls/s");
    figure("64 callers", 1.0 / many, "calls/s");
    figure("bare inserts, 64 to a synced commit", 1.0 / floor, "rows/s");
    at_least("64 callers / one caller", one / many, 5.0);
    at_least("their entries, two a call / bare rows", 2.0 * floor / many, 0.5);
}

pub fn growth() {
    let large = App::new();
    large.call(50, 10_000);
    // A new log for each round, with its WAL at full size like the large one's.
    let mut at_a_thousand = || {
        let small = App::new();
        small.call(1, 500);
        small.call(1, 250)
    };
    let [few, million] = alternate(15, [&mut at_a_thousand, &mut || large.call(1, 250)]);
    duration("a call at a thousand entries", few);
    duration("a call at a million entries", million);
    at_most("a million / a thousand", million / few, 1.2);
}

/// The log is a thousand real entries, chained on and on behind docket's back, and then signed as after a restore.
pub fn verifying() {
    const ENTRIES: i64 = 10_000_000;
    let app = App::new();
    app.call(1, 500);
    let (database, real) = (app.scratch.database(), app.scratch.run(&["audit", "export"]).stdout);
    let middles: Vec<_> =
        real.lines().map(|line| &line[line.find(',').unwrap()..line.len() - r#""}"#.len() - 64]).collect();
    let mut previous = Sha256::digest(real.lines().last().unwrap());
    for start in (middles.len() as i64 + 1..ENTRIES).step_by(100_000) {
        let transaction = database.unchecked_transaction().unwrap();
        for seq in start..ENTRIES.min(start + 100_000) {
            let entry = format!(
                r#"{{"seq":{seq}{}{}"}}"#,
                middles[seq as usize % middles.len()],
                hex::encode(previous)
            );
            transaction
                .prepare_cached("INSERT INTO audit VALUES (?1, ?2)")
                .unwrap()
                .execute((seq, &entry))
                .unwrap();
            previous = Sha256::digest(entry);
        }
        transaction.commit().unwrap();
    }
    app.scratch.home.recover("bench", "", false).unwrap();
    let read_and_hash = || {
        let mut select = database.prepare("SELECT entry FROM audit ORDER BY seq").unwrap();
        let hashes = select.query_map([], |row| Ok(Sha256::digest(row.get_ref(0)?.as_bytes()?))).unwrap();
        assert_eq!(hashes.filter(|hash| std::hint::black_box(hash).is_ok()).count() as i64, ENTRIES);
    };
    let mut peak = 0.0f64;
    let mut verify = || {
        let (seconds, memory) = app.verify();
        peak = peak.max(memory);
        seconds
    };
    let [ours, floor] = alternate(3, [&mut verify, &mut || time(read_and_hash)]);
    duration("verifying ten million entries", ours);
    duration("reading and hashing them", floor);
    at_least("the rate of verifying / that of hashing", floor / ours, 0.5);
    at_most("its peak memory, in MiB", peak, 64.0);
}
