//! Agents, a person and workers on one home, and what an observer outside them sees.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::{Value, json};

use crate::approval::Answer;
use crate::base::clock::Clock;
use crate::base::home::Home;
use crate::base::ids::LeaseToken;
use crate::board::{Actor, Claim, Code, NewTask, TaskId, Verb};
use crate::checkpoint::{ApprovalMode, Caller};
use crate::exec::tool::{Effect, Tool, ToolCall};
use crate::runtime::Runtime;
use crate::store::fuse;

/// For a request, a grant and a lease alike.
pub(super) const LIFETIME: Duration = Duration::from_secs(60);
const POLICY: &str = r#"{"id": "notes", "match": {"type": "tool", "names": ["note"]}, "action": "allow"}"#;
const CONFIG: &str = "[approval]\ntimeout = '60s'\nparked_timeout = '60s'\ngrant_lifetime = '60s'";

#[derive(Clone, Copy)]
pub(super) enum Sabotage {
    None,
    /// Makes the store lie.
    Trigger(&'static str),
    /// docket's clock misses the jumps.
    LaggingClock,
}

#[derive(Clone, Copy)]
enum Step {
    Call { tool: &'static str, item: usize, waits: bool, worker: Option<usize> },
    Answer { which: usize, grants: bool },
    Jump(Duration),
    Add,
    Claim(usize),
    Heartbeat(usize),
    Finish(usize),
}

pub(super) struct Run {
    pub(super) arguments: Value,
    pub(super) needs_grant: bool,
    pub(super) lease: Option<LeaseToken>,
    pub(super) at: Timestamp,
    /// The last entry that another connection could see as the tool started.
    pub(super) recorded: u64,
}

/// A lease, as its worker was told of it.
pub(super) struct Tenure {
    pub(super) task: TaskId,
    pub(super) lease: LeaseToken,
    pub(super) from: Timestamp,
    /// Until when it surely held.
    pub(super) until: Timestamp,
    /// A heartbeat that crashed may have been stored.
    pub(super) at_most: Timestamp,
}

#[derive(Default)]
pub(super) struct Seen {
    pub(super) runs: Mutex<Vec<Run>>,
    /// The true time of each entry, from the first.
    pub(super) times: Mutex<Vec<Timestamp>>,
    pub(super) tenures: Mutex<Vec<Tenure>>,
    lease_in_use: Mutex<Option<LeaseToken>>,
}

pub(super) struct World {
    pub(super) home: Home,
    pub(super) seen: Arc<Seen>,
    pub(super) crashes: usize,
    pub(super) lost_leases: usize,
    /// Two processes.
    runtimes: Vec<Runtime>,
    truth: Clock,
    clock: Clock,
    random: TestRng,
    may_crash: bool,
    /// What each worker believes that it holds.
    leases: [Option<(TaskId, LeaseToken)>; 3],
    _folder: tempfile::TempDir,
}

pub(super) fn look(home: &Home) -> rusqlite::Connection {
    rusqlite::Connection::open(home.database()).unwrap()
}

impl Seen {
    /// Returns the number of entries.
    fn note_times(&self, home: &Home, now: Timestamp) -> u64 {
        let last: i64 =
            look(home).query_row("SELECT coalesce(max(seq), 0) FROM audit", [], |row| row.get(0)).unwrap();
        self.times.lock().resize(last as usize, now);
        last as u64
    }
}

impl World {
    pub(super) fn new(seed: u64, sabotage: Sabotage) -> Self {
        let (folder, truth) = (tempfile::tempdir().unwrap(), Clock::manual());
        std::fs::write(folder.path().join("config.toml"), CONFIG).unwrap();
        let mut world = Self {
            home: Home::at(folder.path()),
            seen: Arc::default(),
            crashes: 0,
            lost_leases: 0,
            runtimes: Vec::new(),
            clock: if matches!(sabotage, Sabotage::LaggingClock) { Clock::manual() } else { truth.clone() },
            truth,
            random: TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4)),
            may_crash: matches!(sabotage, Sabotage::None),
            leases: Default::default(),
            _folder: folder,
        };
        world.start();
        if let Sabotage::Trigger(trigger) = sabotage {
            look(&world.home).execute_batch(&format!("CREATE TRIGGER sabotage {trigger}")).unwrap();
        }
        world
    }

    fn start(&mut self) {
        let tool = |name: &'static str| {
            let (seen, home, truth) = (self.seen.clone(), self.home.clone(), self.truth.clone());
            Tool::with_schema(name, "", Effect::Writes, json!({"type": "object"}), move |arguments: Value| {
                let (at, lease) = (truth.now(), seen.lease_in_use.lock().clone());
                let recorded = seen.note_times(&home, at);
                seen.runs.lock().push(Run { arguments, needs_grant: name == "pay", lease, at, recorded });
                std::future::ready(Ok(()))
            })
        };
        let process = |_| {
            let (seen, home, truth) = (self.seen.clone(), self.home.clone(), self.truth.clone());
            // The person takes as long over a waiting call as its item says: in time, or not.
            let person = move |request: &crate::approval::Request| {
                let item = request.arguments["item"].as_u64().filter(|_| !request.parked)?;
                seen.note_times(&home, truth.now());
                truth.advance(LIFETIME * item as u32 / 2);
                Some(Answer::grant("lead"))
            };
            let builder = Runtime::builder().home(self.home.clone()).clock(self.clock.clone()).policy(POLICY);
            builder.tools(["note", "pay"].map(tool)).on_request(|_| {}).approver(person).build().unwrap()
        };
        self.runtimes = (0..2).map(process).collect();
    }

    fn pick(&mut self, below: usize) -> usize {
        self.random.next_u32() as usize % below
    }

    fn next_step(&mut self) -> Step {
        let (item, worker) = (self.pick(3), self.pick(3));
        match self.pick(20) {
            0..6 => Step::Call { tool: "pay", item: item % 2, waits: false, worker: None },
            6 => Step::Call { tool: "pay", item, waits: true, worker: None },
            7 => Step::Call { tool: "pay", item: 0, waits: false, worker: Some(worker) },
            8..10 => Step::Call { tool: "note", item, waits: false, worker: Some(worker) },
            10..13 => Step::Answer { which: item, grants: self.pick(4) > 0 },
            13 => Step::Jump([1, 30, 59, 60, 61, 3600].map(Duration::from_secs)[self.pick(6)]),
            14 => Step::Add,
            15..18 => Step::Claim(worker),
            18 => Step::Heartbeat(worker),
            _ => Step::Finish(worker),
        }
    }

    /// Now and then, crashes at the step's first store operation, then at its second, and so on until it gets through.
    pub(super) async fn step(&mut self) {
        let (step, database) = (self.next_step(), self.home.database());
        let is_swept = self.may_crash && self.pick(8) == 0;
        for operations in if is_swept { 0 } else { usize::MAX }..=usize::MAX {
            fuse::light(database.clone(), operations);
            self.take(step).await;
            let has_crashed = fuse::has_blown(&database);
            if has_crashed {
                self.runtimes.clear();
            }
            fuse::remove(&database);
            self.seen.note_times(&self.home, self.truth.now());
            if !has_crashed {
                return;
            }
            self.crashes += 1;
            self.start();
        }
    }

    async fn take(&mut self, step: Step) -> Option<()> {
        let process = self.pick(2);
        let (runtime, now) = (self.runtimes[process].clone(), self.truth.now());
        let act = async |worker: usize, verb| {
            runtime.board().act(&Actor::Worker(format!("w{worker}")), verb).await.ok()
        };
        match step {
            Step::Call { tool, item, waits, worker } => {
                let lease = worker.and_then(|worker| Some(self.leases[worker].as_ref()?.1.clone()));
                self.seen.lease_in_use.lock().clone_from(&lease);
                let mode = if waits { ApprovalMode::Wait } else { ApprovalMode::Park };
                let caller = lease.into_iter().fold(Caller::new("agent").approval(mode), Caller::lease);
                let result = runtime
                    .dispatch_tool(
                        &caller,
                        ToolCall::new(tool, json!({"tool": tool, "item": item, "waits": waits})),
                    )
                    .await;
                self.lost_leases +=
                    usize::from(result.refusal()?.kind == crate::checkpoint::RefusalKind::LeaseLost);
            }
            Step::Answer { which, grants } => {
                // Straight from the table, since listing would expire the late ones first.
                let sql = "SELECT token FROM requests ORDER BY pending DESC, changed DESC LIMIT 1 OFFSET ?1";
                let token: String =
                    look(&self.home).query_row(sql, [which as i64 / 2], |row| row.get(0)).ok()?;
                _ = runtime
                    .approvals()
                    .answer(&token, if grants { Answer::grant("lead") } else { Answer::deny("lead") })
                    .await;
            }
            Step::Jump(by) => self.truth.advance(by),
            Step::Add => _ = act(0, Verb::Add(NewTask { title: "Work".into(), ..NewTask::default() })).await,
            Step::Claim(worker) => {
                let claim =
                    Claim { role: "implementer".into(), lease: Some("60s".into()), ..Claim::default() };
                let reply = act(worker, Verb::Claim(claim)).await?;
                let (task, lease) = (reply.task?.id, reply.lease?);
                let mut tenures = self.seen.tenures.lock();
                if tenures.iter().all(|known| known.lease != lease) {
                    let until = if reply.code == Code::Ok { now + LIFETIME } else { now };
                    tenures.push(Tenure {
                        task,
                        lease: lease.clone(),
                        from: now,
                        until,
                        at_most: now + LIFETIME,
                    });
                }
                self.leases[worker] = Some((task, lease));
            }
            Step::Heartbeat(worker) | Step::Finish(worker) => {
                let (task, lease) = self.leases[worker].clone()?;
                let renews = matches!(step, Step::Heartbeat(_));
                let verb = match renews {
                    true => Verb::Heartbeat { task, lease: lease.clone() },
                    false => Verb::Release { task, lease: lease.clone(), reason: None, no_fault: true },
                };
                let code = act(worker, verb).await.map(|reply| reply.code);
                self.lost_leases += usize::from(code == Some(Code::LeaseLost));
                let mut tenures = self.seen.tenures.lock();
                let tenure = tenures.iter_mut().find(|tenure| tenure.lease == lease)?;
                match (renews, code) {
                    (true, Some(Code::Ok)) => {
                        (tenure.until, tenure.at_most) = (now + LIFETIME, now + LIFETIME)
                    }
                    (true, None) if now < tenure.at_most => tenure.at_most = now + LIFETIME,
                    (false, Some(Code::Ok)) => {
                        (tenure.until, tenure.at_most) = (tenure.until.min(now), tenure.at_most.min(now))
                    }
                    (false, None) => tenure.until = tenure.until.min(now),
                    _ => {}
                }
            }
        }
        Some(())
    }
}
