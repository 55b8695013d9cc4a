//! A lease: the secret that holds one run of one task.

use jiff::Timestamp;

use super::change::{Change, load, parse_all};
use super::{BoardCore, Code, LeaseToken, Reply, Task, TaskId, TaskRun};
use crate::audit::Transaction;
use crate::base::error::Result;
use crate::base::keys::{Keys, hashed};
use crate::store::Store;

/// Only its hash is stored. It is derived, so that a claim that is repeated can be given it again.
pub(super) fn secret_of(keys: &Keys, task: TaskId, run: &TaskRun) -> LeaseToken {
    let (number, started) = (run.number, run.started_at.as_millisecond());
    format!(
        "lease-{}-{number}-{:.32}",
        task.0,
        keys.digest(format!("lease {task} {number} {started}").as_bytes())
    )
    .into()
}

/// The task that it claims to be for.
pub(super) fn task_of(lease: &LeaseToken) -> TaskId {
    TaskId(lease.split('-').nth(1).and_then(|id| id.parse().ok()).unwrap_or(0))
}

pub(super) fn hash_of(lease: &LeaseToken) -> String {
    hashed(lease.trim())[..32].to_owned()
}

/// Where the run with this lease is, whether or not it has ended.
pub(super) fn position(task: &Task, lease: &LeaseToken) -> Option<usize> {
    let hash = hash_of(lease);
    task.runs.iter().rposition(|run| run.lease_hash == hash)
}

pub(super) fn lost(task: &Task, lease: &LeaseToken) -> Reply {
    let why = match position(task, lease).map(|at| task.runs[at].outcome) {
        None => format!("that is no lease on {}", task.id),
        Some(None | Some(super::Outcome::Expired)) => format!("the lease on {} ran out", task.id),
        Some(Some(outcome)) => {
            let why = position(task, lease).and_then(|at| task.runs[at].note.as_ref());
            let why =
                why.filter(|_| matches!(outcome, super::Outcome::Blocked | super::Outcome::Interrupted));
            format!(
                "the lease on {} has ended ({outcome}{})",
                task.id,
                why.map(|why| format!(": {why}")).unwrap_or_default()
            )
        }
    };
    Reply::no(Code::LeaseLost, format!("{why}; stop working on it"))
}

pub(super) fn check(store: &Store, id: TaskId, lease: &LeaseToken, now: Timestamp) -> Result<Reply> {
    let Some((task, recent)) = load(store, id)? else { return Ok(Reply::no_such_task()) };
    Ok(match task.holder().filter(|run| run.lease_hash == hash_of(lease) && run.has_time_left(now)) {
        Some(_) => Reply { request: recent.parked_on, ..Reply::of(Code::Ok) },
        None => lost(&task, lease),
    })
}

/// Who a lease makes its caller, whether or not it is still held.
#[derive(Debug, Clone)]
pub(crate) struct Leaseholder {
    pub(crate) task: TaskId,
    pub(crate) run: TaskRun,
}

impl Leaseholder {
    pub(crate) fn of(store: &Store, lease: &LeaseToken) -> Result<Option<Self>> {
        let task = load(store, task_of(lease))?.map(|(task, _)| task);
        Ok(task.and_then(|mut task| {
            Some(Self { task: task.id, run: task.runs.swap_remove(position(&task, lease)?) })
        }))
    }
}

impl BoardCore {
    /// The leases that the worker of this name holds.
    pub(crate) fn leases_of(&self, store: &Store, worker: &str, now: Timestamp) -> Result<Vec<LeaseToken>> {
        let worker = worker.trim().to_lowercase();
        let is_own = |run: &&TaskRun| run.worker.to_lowercase() == worker && run.has_time_left(now);
        let lease = |task: &Task| Some(secret_of(&self.keys, task.id, task.holder().filter(is_own)?));
        Ok(parse_all::<Task>(store.held_tasks()?)?.iter().filter_map(lease).collect())
    }

    /// When the run's lease will end; `None` if it has.
    pub(crate) fn lease_end(
        &self,
        transaction: &mut Transaction,
        id: TaskId,
        run: u32,
    ) -> Result<Option<Timestamp>> {
        let found = self.settled(&mut Change::new(transaction), id)?;
        Ok(found.and_then(|(task, _)| task.holder().filter(|held| held.number == run).map(|held| held.until)))
    }
}
