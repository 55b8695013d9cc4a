//! The cost of a claim as the board grows, and the board beside a bare queue.

use docket_runtime::Runtime;
use docket_runtime::board::{Actor, Claim, NewTask, Verb};
use docket_tests::{Scratch, connect, new_database, postgres, without_tls};
use futures_util::future::join_all;

use crate::measure::*;

const WORKFLOW: &str = r#"{"stages": [{"name": "todo", "role": "worker"}, {"name": "done"}]}"#;

struct Filled {
    runtime: Runtime,
    tokio: tokio::runtime::Runtime,
    _scratch: Scratch,
}

impl Filled {
    /// If `crowded`, 98% of the tasks come first by priority, and either wait for another or need what no worker has.
    fn new(scratch: Scratch, tasks: usize, crowded: bool) -> Self {
        scratch.write("home/workflows/default.json", WORKFLOW);
        let filled = Self { runtime: scratch.runtime().build().unwrap(), tokio: tokio(), _scratch: scratch };
        let (board, person) = (filled.runtime.board(), Actor::Person("bench".into()));
        let add = |number: usize| {
            let mut task = NewTask { title: format!("Task number {number}"), ..NewTask::default() };
            match number % 100 {
                _ if !crowded => {}
                0..49 => (task.priority, task.needs) = (1, vec![format!("tool-{}", number % 4)]),
                49..98 => (task.priority, task.after) = (1, vec!["task-1".parse().unwrap()]),
                _ => {}
            }
            board.act(&person, Verb::Add(task))
        };
        for start in (0..tasks).step_by(2000) {
            filled
                .tokio
                .block_on(join_all((start..tasks.min(start + 2000)).map(add)))
                .into_iter()
                .for_each(|added| drop(added.unwrap()));
        }
        filled
    }

    /// The seconds that a claim takes. The task is then given back, so that the board stays as it is.
    fn claim(&self) -> f64 {
        let (board, worker) = (self.runtime.board(), Actor::Worker("w".into()));
        let mut claimed = None;
        let seconds = time(|| claimed = self.tokio.block_on(board.act(&worker, claim())).ok());
        let (task, lease) = claimed.map(|reply| (reply.task.unwrap().id, reply.lease.unwrap())).unwrap();
        self.tokio
            .block_on(board.act(&worker, Verb::Release { task, lease, reason: None, no_fault: true }))
            .unwrap();
        seconds
    }

    /// The seconds for each task, when so many workers each claim and advance so many.
    fn drain(&self, workers: usize, each: usize) -> f64 {
        let board = self.runtime.board();
        let work = async |number| {
            let worker = Actor::Worker(format!("w{number}"));
            for _ in 0..each {
                let claimed = board.act(&worker, claim()).await.unwrap();
                let (task, lease) = (claimed.task.unwrap().id, claimed.lease.unwrap());
                board
                    .act(
                        &worker,
                        Verb::Advance { task, lease, to: None, commit: None, branch: None, note: None },
                    )
                    .await
                    .unwrap()
                    .task
                    .unwrap();
            }
        };
        time(|| drop(self.tokio.block_on(join_all((0..workers).map(work))))) / (workers * each) as f64
    }
}

fn claim() -> Verb {
    Verb::Claim(Claim { role: "worker".into(), family: Some("bench".into()), ..Claim::default() })
}

pub fn claims() {
    for (crowded, what) in [(false, "all ready"), (true, "98% blocked or not eligible")] {
        let [small, large] = [1000, 1_000_000].map(|tasks| Filled::new(Scratch::default(), tasks, crowded));
        // Few rounds, or the small board's twenty free tasks would grow long histories.
        let [few, million] = alternate(61, [&mut || small.claim(), &mut || large.claim()]);
        duration(&format!("a claim among a thousand, {what}"), few);
        duration(&format!("a claim among a million, {what}"), million);
        at_most("a million / a thousand", million / few, 2.0);
    }
}

pub fn queue() {
    const TASKS: usize = 20_000;
    let Some(server) = postgres() else { return };
    let url = without_tls(&new_database(&server)).to_owned();
    let ours = Filled::new(Scratch::on_database(&url), TASKS, false);
    let bare = format!(
        "CREATE TABLE queue AS SELECT id::bigint, 'ready' AS state FROM generate_series(1, {TASKS}) AS id;
         ALTER TABLE queue ADD PRIMARY KEY (id); CREATE INDEX ON queue (id) WHERE state = 'ready'; ANALYZE queue"
    );
    docket_tests::run_sql(&url, &bare);
    let take = "UPDATE queue SET state = 'held' WHERE id = (SELECT id FROM queue WHERE state = 'ready' ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED) RETURNING id";
    let prepare = async |_| {
        let client = connect(&url).await;
        (
            client.prepare(take).await.unwrap(),
            client.prepare("UPDATE queue SET state = 'done' WHERE id = $1").await.unwrap(),
            client,
        )
    };
    let clients = ours.tokio.block_on(join_all((0..32).map(prepare)));
    for (workers, each) in [(1, 400), (32, 30)] {
        let work = async |number: usize| {
            let (take, finish, client) = &clients[number];
            for _ in 0..each {
                let id: i64 = client.query_one(take, &[]).await.unwrap().get(0);
                client.execute(finish, &[&id]).await.unwrap();
            }
        };
        let mut floor =
            || time(|| drop(ours.tokio.block_on(join_all((0..workers).map(work))))) / (workers * each) as f64;
        let [board, floor] = alternate(9, [&mut || ours.drain(workers, each), &mut floor]);
        figure(&format!("claim and advance, {workers} at a time"), 1.0 / board, "tasks/s");
        figure("a bare SKIP LOCKED queue", 1.0 / floor, "tasks/s");
        at_least("board / bare queue", floor / board, 0.5);
    }
}
