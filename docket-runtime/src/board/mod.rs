//! The board: tasks that workers pull, under leases, through workflows. Nothing here assigns work.
//!
//! ```
//! use docket_runtime::board::{Actor, Claim, Code, NewTask, Verb};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> docket_runtime::Result<()> {
//! let board = docket_runtime::Runtime::in_memory().build()?.board();
//! let (ana, worker) = (Actor::Person("ana".into()), Actor::Worker("w1".into()));
//! board.act(&ana, Verb::Add(NewTask { title: "Fix the login".into(), ..Default::default() })).await?;
//!
//! let claimed = board.act(&worker, Verb::Claim(Claim { role: "implementer".into(), ..Default::default() })).await?;
//! if let (Some(task), Some(lease)) = (claimed.task, claimed.lease) {
//!     // The work's tool calls go through `Caller::new("w1").lease(&lease)`.
//!     let done = Verb::Advance { task: task.id, lease, to: None, commit: None, branch: None, note: None };
//!     assert_eq!(board.act(&worker, done).await?.code, Code::Ok);
//! }
//! # Ok(())
//! # }
//! ```

mod add;
mod budgets;
mod change;
mod checkout;
mod claim;
mod controls;
mod digest;
mod ending;
mod expected;
mod interruptions;
mod ladder;
mod lease;
mod moves;
mod orders;
mod patrol;
mod recent_calls;
mod record;
mod remedies;
mod repository;
mod safeguards;
mod signal;
mod spend;
mod spent;
#[cfg(feature = "server")]
mod standing;
mod steering;
mod task;
#[cfg(feature = "server")]
mod turn;
pub mod usage;
mod verb;
mod view;
mod workers;
mod workflow;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::approval::{Approvals, Presence};
use crate::audit::Transaction;
pub use crate::base::clock::parse_time;
use crate::base::error::{Error, Result};
pub use crate::base::ids::TaskId;
use crate::base::ids::{CallId, LeaseToken, RequestToken};
use crate::base::keys::Keys;
pub use crate::base::settings::{
    Budget, DigestChannel, DigestSettings, Families, Family, Preset, SwarmSettings, format_dollars,
};
use crate::rules::redact::{Redacted, Redactor};
use crate::store::{Durability, Store};
pub use budgets::HourSpend;
use change::Change;
pub use controls::{BrokenBranch, Controls, Rest};
pub use digest::{Contributor, Delivery, Digest, Fault};
pub use interruptions::Cause;
pub use ladder::Terms;
pub(crate) use lease::Leaseholder;
pub(crate) use recent_calls::hooked::HookedRun;
pub(crate) use recent_calls::{CallEvent, follow_call};
pub use record::{Revocation, Sum, TrackRecord};
pub use repository::{Checkout, repository_name};
pub use signal::{Signal, SignalAction, SignalKind};
pub use spent::Spent;
pub use task::{Blocker, Execution, Outcome, Status, Task, TaskAnswer, TaskRun};
pub use verb::{Actor, Claim, Code, NewTask, Reply, TaskEdit, Verb};
pub use view::{Count, Fleet, History, Listing};
pub use workers::LiveWorker;
pub use workflow::{Stage, StageKind, Workflow};
#[cfg(feature = "server")]
pub(crate) use {standing::Standing, turn::Turn, view::MOST_IN_A_TIMELINE};

const LONGEST_REASON: usize = 8 << 10;

/// The tasks of every process that shares the store.
#[derive(Clone)]
pub struct Board {
    pub(crate) core: Arc<BoardCore>,
    pub(crate) approvals: Approvals,
}

/// Carries out the verbs inside a transaction, and holds what that needs from the runtime.
pub(crate) struct BoardCore {
    pub(crate) settings: SwarmSettings,
    pub(crate) families: Families,
    pub(crate) redactor: Redactor,
    pub(crate) keys: Arc<Keys>,
    pub(crate) presence: Arc<Presence>,
    /// The workflows that have been read, by the hash of their text, so that none goes stale.
    pub(crate) workflows: Mutex<HashMap<String, Arc<Workflow>>>,
    /// When this process last wrote down that each job is alive.
    pub(crate) noted_jobs: Mutex<HashMap<String, jiff::Timestamp>>,
}

impl Board {
    /// Does what the verb says, in one transaction with its entries. An error is a failure of docket, or a
    /// verb that is malformed; any other no is a [`Code`].
    pub async fn act(&self, actor: &Actor, verb: Verb) -> Result<Reply> {
        let mut verb = verb.tidied().map_err(Error::Setup)?;
        verb::check_name("a worker", actor.name()).map_err(Error::Setup)?;
        let actor = match actor {
            Actor::Worker(name) => Actor::Worker(name.trim().into()),
            Actor::Person(name) => Actor::Person(name.trim().into()),
        };
        let journal = &self.approvals.journal;
        let mut workflow = None;
        match &mut verb {
            verb if verb.is_for_people() && matches!(actor, Actor::Worker(_)) => {
                return Ok(Reply::no(Code::NotEligible, "only a person may do that"));
            }
            Verb::Check { task, lease } => {
                let (task, lease, clock) = (*task, lease.clone(), self.approvals.clock.clone());
                return journal.read_async(move |store| lease::check(store, task, &lease, clock.now())).await;
            }
            Verb::Add(new) if new.workflow.is_some() || new.lease.is_none() => {
                match Workflow::named(
                    journal.home(),
                    new.workflow.as_ref().unwrap_or(&self.core.settings.workflow),
                )? {
                    Ok(found) => workflow = Some(found),
                    Err(unknown) => return Ok(Reply::no(Code::NotFound, unknown)),
                }
            }
            Verb::Revoke { family, role: Some(role) } if !self.knows_role(family, role).await? => {
                return Ok(Reply::no(
                    Code::NotFound,
                    "no workflow has that role; `docket task workflows` lists them",
                ));
            }
            _ => {}
        }
        // A heartbeat that a power cut takes only shortens a lease.
        let durability = if matches!(verb, Verb::Heartbeat { .. } | Verb::Present(_) | Verb::Leave { .. }) {
            Durability::Unsynced
        } else {
            Durability::Synced
        };
        let core = self.core.clone();
        let expected = if journal.is_shared() { expected::rows_for(&verb) } else { Vec::new() };
        journal
            .write_expecting(expected, durability, move |transaction| {
                core.act(&mut Change::new(transaction), &actor, verb, workflow)
            })
            .await
    }
}

impl BoardCore {
    fn act(
        &self,
        change: &mut Change,
        actor: &Actor,
        verb: Verb,
        workflow: Option<Workflow>,
    ) -> Result<Reply> {
        let by = actor.name();
        match verb {
            Verb::Add(new) => self.add(change, by, new, workflow),
            Verb::Claim(claim) => self.claim(change, actor, claim),
            Verb::Check { task, lease } => lease::check(change.store(), task, &lease, change.now()),
            Verb::Heartbeat { task, lease } => self.renew(change, task, &lease, None, None),
            Verb::Progress { task, lease, note, execution } => {
                self.renew(change, task, &lease, self.masked(note), execution)
            }
            Verb::Advance { task, lease, to, commit, branch, note } => {
                self.advance(change, task, &lease, to, (commit, branch), self.masked(note))
            }
            Verb::Reject { task, lease, reason, no_fault } => {
                self.reject(change, task, &lease, self.masked(reason), no_fault)
            }
            Verb::Release { task, lease, reason, no_fault } => {
                self.release(change, task, &lease, self.masked(reason), no_fault)
            }
            Verb::Park { task, lease } => self.park(change, task, &lease),
            Verb::Spend { task, lease, usage } => self.spend(change, task, &lease, usage.plausible()),
            Verb::OwnSpend { task, lease, usage } => self.own_spend(change, task, &lease, usage.plausible()),
            Verb::Block { task, lease: Some(lease), reason } => {
                self.block_held(change, task, &lease, self.masked(reason))
            }
            Verb::Block { task, reason, .. } => {
                self.block(change, by, task, Some(Blocker::Person), self.masked(reason))
            }
            Verb::Cancel { task, reason } => {
                self.stop(change, by, task, (Outcome::Cancelled, None), self.masked(reason))
            }
            Verb::Interrupt { task, lease, cause, reason } => {
                self.interrupt(change, task, &lease, cause, self.masked(reason).unwrap_or_default())
            }
            Verb::Spinning { task, lease, how, evidence } => {
                self.note_spinning(change, task, &lease, &how, &evidence)
            }
            Verb::BranchMoved(broken) => self.branch_moved(change, &broken),
            Verb::Present(claim) => {
                let family = claim.family.clone().unwrap_or_else(|| by.to_lowercase());
                self.note_worker(change, by, &family, &claim).map(|()| Reply::of(Code::Ok))
            }
            Verb::Leave { slots } => self.leave(change, by, &slots),
            Verb::Unblock { task, note, budget } => self.unblock(change, by, task, self.masked(note), budget),
            Verb::Edit(edit) => self.edit(change, by, edit),
            Verb::Pause {} => self.pause(change, by, true),
            Verb::Resume {} => self.pause(change, by, false),
            Verb::SetBudget { family, budget } => self.set_daily_budget(change, by, family, budget),
            Verb::Answer { signal, action } => self.answer(change, by, &signal, action),
            Verb::Revoke { family, role } => self.revoke(change, by, &family, role.as_deref()),
            Verb::Restore { family, role } => record::restore(change, by, &family, role.as_deref()),
        }
    }

    fn masked(&self, text: impl Into<Option<String>>) -> Option<Redacted> {
        text.into()
            .filter(|text| !text.trim().is_empty())
            .map(|text| self.redactor.text(text.trim()).excerpt(LONGEST_REASON))
    }

    fn workflow_of(&self, change: &Change, task: &Task) -> Result<Arc<Workflow>> {
        self.workflow_in(change.store(), task)
    }

    fn workflow_in(&self, store: &Store, task: &Task) -> Result<Arc<Workflow>> {
        if let Some(known) = self.workflows.lock().get(&task.definition) {
            return Ok(known.clone());
        }
        // Its commands are trusted, so it must be the very one that the task was added under.
        let stored = store.board_row(&format!("workflow/{}", task.definition))?;
        let stored = stored.filter(|text| definition_of(text) == task.definition);
        let stored = stored
            .ok_or_else(|| Error::Tampered(format!("the workflow of {} is missing or changed", task.id)))?;
        let workflow = Arc::<Workflow>::new(serde_json::from_str(&stored)?);
        self.workflows.lock().insert(task.definition.clone(), workflow.clone());
        Ok(workflow)
    }

    /// Ends the leases that have run out, and wakes the tasks whose requests have ended.
    pub(crate) fn settle_due(&self, transaction: &mut Transaction) -> Result<()> {
        self.settle_all(&mut Change::new(transaction))
    }
}

fn definition_of(workflow: &str) -> String {
    hex::encode(crate::store::seal_of(workflow.as_bytes()))
}
