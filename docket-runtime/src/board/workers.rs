//! Which workers are alive. A worker shows that by claiming, so this needs no verb from it while it is idle.
//! It is no part of the log, since it changes every few seconds and decides nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::change::Change;
use super::{BoardCore, Checkout, Claim, Code, Family, Reply, Task, TaskId};
use crate::base::clock::{after, is_within};
use crate::base::error::Result;
use crate::store::Store;

const JOBS: &str = "worker";
const NOTED_EVERY: Duration = Duration::from_secs(10);
/// A worker that holds no lease, and has not asked for one in this long, counts as gone.
const ALIVE_FOR: Duration = Duration::from_secs(40);
/// A job that is gone is forgotten after this long.
const KEPT_FOR: Duration = Duration::from_secs(3600);
const MOST_REMEMBERED: usize = 10_000;

/// One of a worker's slots, in one role.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Job {
    pub(super) worker: String,
    slot: u32,
    pub(super) role: String,
    pub(super) family: String,
    /// As the worker's own machine has them, since hosts that share a store each have their settings.
    tier: u32,
    capabilities: Vec<String>,
    pub(super) checkout: Option<Checkout>,
    seen_at: Timestamp,
}

/// A worker that is alive.
#[derive(Debug, Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct LiveWorker {
    /// Its name.
    pub name: String,
    /// Its family.
    pub family: String,
    /// The roles that it claims in.
    pub roles: BTreeSet<String>,
    /// The folder of the repository that it works in.
    pub repository: Option<String>,
    /// How many tasks it can hold at once.
    pub jobs: usize,
    /// Those that it holds.
    pub tasks: BTreeSet<TaskId>,
    /// When it last asked for one.
    #[serde(serialize_with = "crate::base::clock::serialize_time")]
    #[schemars(with = "String")]
    pub seen_at: Timestamp,
}

fn key_start(worker: &str, slot: u32) -> String {
    format!("{} ", serde_json::json!([worker.to_lowercase(), slot]))
}

impl Job {
    pub(super) fn settings(&self) -> Family {
        Family { tier: self.tier, capabilities: self.capabilities.clone(), ..Family::default() }
    }

    fn holds(&self, task: &Task) -> bool {
        task.holder()
            .is_some_and(|run| run.slot == self.slot && run.worker.eq_ignore_ascii_case(&self.worker))
    }

    /// `held` are the tasks that have a lease.
    pub(super) fn all_alive(store: &Store, held: &[Task], now: Timestamp) -> Result<Vec<Self>> {
        let all = store.records::<Self>(JOBS)?.into_iter().map(|(_, job)| job);
        let is_alive = |job: &Self| {
            is_within(now, after(job.seen_at, ALIVE_FOR), ALIVE_FOR)
                || held.iter().any(|task| job.holds(task))
        };
        Ok(all.filter(is_alive).collect())
    }
}

impl LiveWorker {
    pub(super) fn of(jobs: Vec<Job>, held: &[Task]) -> Vec<Self> {
        let mut workers = BTreeMap::<_, (Self, BTreeSet<u32>)>::new();
        for job in jobs {
            let repository =
                job.checkout.as_ref().map(|checkout| checkout.path.clone()).filter(|path| !path.is_empty());
            let (worker, slots) =
                workers.entry((job.worker.clone(), repository.clone())).or_insert_with(|| {
                    let (name, family, seen_at) = (job.worker.clone(), job.family.clone(), job.seen_at);
                    (
                        Self {
                            name,
                            family,
                            roles: BTreeSet::new(),
                            repository,
                            jobs: 0,
                            tasks: BTreeSet::new(),
                            seen_at,
                        },
                        BTreeSet::new(),
                    )
                });
            slots.insert(job.slot);
            worker.tasks.extend(held.iter().filter(|task| job.holds(task)).map(|task| task.id));
            (worker.jobs, worker.seen_at) = (slots.len(), worker.seen_at.max(job.seen_at));
            worker.roles.insert(job.role);
        }
        workers.into_values().map(|(worker, _)| worker).collect()
    }
}

impl BoardCore {
    pub(super) fn note_worker(
        &self,
        change: &mut Change,
        worker: &str,
        family: &str,
        claim: &Claim,
    ) -> Result<()> {
        let (key, now) = (key_start(worker, claim.slot) + &claim.role, change.now());
        let mut noted = self.noted_jobs.lock();
        let last = noted.get(&key).copied();
        if last.is_some_and(|last| is_within(now, after(last, NOTED_EVERY), NOTED_EVERY)) {
            return Ok(());
        }
        if noted.len() >= MOST_REMEMBERED {
            noted.clear();
        }
        noted.insert(key.clone(), now);
        drop(noted);
        if let Some(checkout) = claim.checkout.as_ref().filter(|_| last.is_none())
            && checkout.register(change)?
        {
            change.log(
                None,
                worker,
                "fleet.repository_seen",
                serde_json::json!({"repository": checkout.path}),
            )?;
        }
        let Family { tier, capabilities, .. } = self.families.get(family);
        let (worker, family, role, checkout) =
            (worker.to_owned(), family.to_owned(), claim.role.clone(), claim.checkout.clone());
        let job = Job { worker, slot: claim.slot, role, family, tier, capabilities, checkout, seen_at: now };
        change.store().put_record(JOBS, &key, &job)
    }

    /// For a job that has just let go of a lease, and has not had the time to claim again.
    pub(super) fn keep_alive(
        &self,
        change: &Change,
        worker: &str,
        slot: u32,
        started_at: Timestamp,
    ) -> Result<()> {
        if change.now() < after(started_at, NOTED_EVERY) {
            return Ok(());
        }
        let start = key_start(worker, slot);
        for (key, job) in
            change.store().records_between::<Job>(JOBS, &start, &format!("{}!", start.trim_end()))?
        {
            change.store().put_record(JOBS, &key, &Job { seen_at: change.now(), ..job })?;
        }
        Ok(())
    }

    /// It also forgets the jobs that went long ago without a word.
    pub(super) fn leave(&self, change: &Change, worker: &str, slots: &[u32]) -> Result<Reply> {
        for (key, job) in change.store().records::<Job>(JOBS)? {
            let is_theirs = job.worker.eq_ignore_ascii_case(worker) && slots.contains(&job.slot);
            let is_old = change.now() > after(job.seen_at, self.settings.time_limit * 4 + KEPT_FOR);
            if is_theirs || is_old {
                self.noted_jobs.lock().remove(&key);
                change.store().delete_record(JOBS, &key)?;
            }
        }
        Ok(Reply::of(Code::Ok))
    }
}
