//! 32 worker processes that are killed and paused at random. `DOCKET_TEST_TASKS=10000` is the full size.

use std::collections::HashMap;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use docket_runtime::board::{Actor, Listing, NewTask, Verb};
use docket_tests::{OwnServer, Scratch, connect, postgres, program};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

const WORKERS: usize = 32;
const LEASE: Duration = Duration::from_millis(2500);

struct Worker(Child);

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Worker {
    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id().cast_signed()), signal).unwrap();
    }
}

async fn count_done(scratch: &Scratch) -> usize {
    let sql = "SELECT count(*) FROM tasks WHERE status = 'done'";
    let count: i64 = match &scratch.database_url {
        Some(url) => connect(url).await.query_one(sql, &[]).await.unwrap().get(0),
        None => scratch.database().query_row(sql, [], |row| row.get(0)).unwrap(),
    };
    count as usize
}

async fn survive(scratch: Scratch, crash_the_server: impl Fn()) {
    let tasks: usize = std::env::var("DOCKET_TEST_TASKS").map_or(600, |tasks| tasks.parse().unwrap());
    scratch.write(
        "home/workflows/default.json",
        r#"{"attempts": 1000, "stages": [{"name": "todo", "role": "worker"}, {"name": "done"}]}"#,
    );
    let runtime = scratch.runtime().build().unwrap();
    let (board, person) = (runtime.board(), Actor::Person("test".into()));
    let add = |number| {
        board.act(&person, Verb::Add(NewTask { title: format!("number {number}"), ..NewTask::default() }))
    };
    futures_util::future::try_join_all((0..tasks).map(add)).await.unwrap();

    let (binary, mut started) = (program("swarm-worker"), 0);
    let mut start = || {
        started += 1;
        let arguments = [format!("w{started}"), format!("{}ms", LEASE.as_millis())];
        Worker(scratch.command(&binary).args(arguments).stderr(Stdio::inherit()).spawn().unwrap())
    };
    let mut workers: Vec<_> = (0..WORKERS).map(|_| start()).collect();
    let (mut random, mut paused) = (TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]), HashMap::new());
    let (began, mut next_pause, mut crashes) = (Instant::now(), Instant::now(), 0);
    loop {
        let at = random.next_u32() as usize % WORKERS;
        assert!(workers[at].0.try_wait().unwrap().is_none(), "a worker has failed");
        if random.next_u32().is_multiple_of(3) {
            workers[at] = start();
        } else if Instant::now() > next_pause {
            // One that is stopped in the queue for the store holds up all the others, so they get time to work between pauses.
            next_pause = Instant::now() + 2 * LEASE;
            workers[at].signal(Signal::SIGSTOP);
            paused.insert(at, Instant::now() + LEASE + LEASE / 4);
        }
        paused
            .extract_if(|_, until| *until <= Instant::now())
            .for_each(|(at, _)| workers[at].signal(Signal::SIGCONT));
        tokio::time::sleep(Duration::from_millis(150)).await;
        // This only reads, since a paused worker may hold the store until the loop above lets it go on.
        let done = count_done(&scratch).await;
        if done >= tasks {
            break;
        }
        if done > tasks * (crashes + 1) / 3 {
            crash_the_server();
            crashes += 1;
        }
        assert!(began.elapsed() < Duration::from_secs(120 + tasks as u64 / 5), "stuck at {done} tasks");
    }
    paused.into_keys().for_each(|at| workers[at].signal(Signal::SIGCONT));
    tokio::time::sleep(Duration::from_millis(500)).await;
    drop(workers);

    let (mut held, mut completed, mut seen) =
        (HashMap::new(), HashMap::new(), HashMap::<String, usize>::new());
    for entry in scratch.entries() {
        let (action, detail) = (entry["action"].as_str().unwrap(), &entry["detail"]);
        let task = detail["task"].to_string();
        let is_holder = |(run, until): &(serde_json::Value, String)| {
            *run == detail["run"] && entry["ts"].as_str().unwrap() <= until.as_str()
        };
        *seen.entry(action.to_owned()).or_default() += 1;
        match action {
            "task.claimed" => {
                assert!(
                    held.insert(task, (detail["run"].clone(), detail["until"].as_str().unwrap().to_owned()))
                        .is_none(),
                    "{entry}"
                )
            }
            "task.expired" => assert!(held.remove(&task).is_some(), "{entry}"),
            "call.allowed" => assert!(held.get(&task).is_some_and(is_holder), "a stale call: {entry}"),
            "task.advanced" => {
                assert!(held.remove(&task).as_ref().is_some_and(is_holder), "a stale result: {entry}");
                assert!(completed.insert(task, ()).is_none(), "completed twice: {entry}");
            }
            _ => {}
        }
    }
    eprintln!("{started} processes, {crashes} crashes of the server, {:.0?}: {seen:?}", began.elapsed());
    assert_eq!(completed.len(), tasks);
    assert!(seen.contains_key("task.expired"), "no lease was lost, so nothing was shown");
    assert!(
        board.tasks(&Listing { status: Some("open".into()), ..Listing::default() }).await.unwrap().is_empty()
    );
    scratch.assert_verifies();
}

#[tokio::test]
async fn each_task_completes_once_on_sqlite() {
    survive(Scratch::default(), || {}).await;
}

#[tokio::test]
async fn each_task_completes_once_while_postgres_crashes() {
    let Some(server) = postgres().map(|_| OwnServer::start()) else { return };
    survive(Scratch::on_database(&server.url), || drop(server.control("crash"))).await;
}
