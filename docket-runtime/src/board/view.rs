//! What a person sees of the board.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::budgets::TreeSpend;
use super::change::{load, parse_all};
use super::record::FamilyRecord;
use super::workers::Job;
use super::{
    Board, Checkout, Controls, HourSpend, LiveWorker, Signal, SignalKind, Spent, Task, TaskId, TrackRecord,
    Workflow,
};
use crate::audit::Entry;
use crate::base::error::Result;
use crate::store::{Store, block_on};

const MOST_SHOWN: u64 = 200;
pub(crate) const MOST_IN_A_TIMELINE: u64 = 2000;
const POLL: Duration = Duration::from_millis(250);
const GLANCE: Duration = Duration::from_millis(20);

/// Which tasks to list, oldest first.
#[derive(Debug, Clone, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Listing {
    /// One of waiting, ready, held, parked, blocked, done and cancelled; or open, for all but the last two.
    pub status: Option<String>,
    /// Only at this stage.
    pub stage: Option<String>,
    /// Only those after this one.
    pub after: Option<TaskId>,
    /// How many: 200 unless given, and at most 1,000.
    pub limit: Option<u64>,
}

/// A task with all that was done for it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct History {
    /// As it stands.
    #[serde(flatten)]
    pub task: Task,
    /// What it and the other tasks that share its budget have spent.
    #[serde(default)]
    pub spent_in_all: Spent,
    /// Its latest 2,000 moves, tool calls, approvals and signals, oldest first.
    pub timeline: Vec<Entry>,
}

/// How many tasks stand alike.
#[derive(Debug, Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Count {
    /// At this stage.
    pub stage: String,
    /// With this status.
    pub status: String,
    /// So many.
    pub tasks: u64,
}

/// The whole swarm at a glance.
#[derive(Debug, Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Fleet {
    /// The board, in the order of the workflows' stages.
    pub counts: Vec<Count>,
    /// Who holds what.
    pub held: Vec<Task>,
    /// Up to 200 of the tasks that are blocked, parked or at a stage for people, and the first that no worker can take.
    pub needs_a_person: Vec<Task>,
    /// By family and role.
    pub records: Vec<TrackRecord>,
    /// The families that may not claim anything.
    pub suspended: Vec<String>,
    /// Those that are open.
    pub signals: Vec<Signal>,
    /// Those that are alive.
    pub workers: Vec<LiveWorker>,
    /// A pause, the daily budgets, and what waits for credit or for a branch.
    pub controls: Controls,
    /// What was spent in the last 24 hours, which the daily budgets count.
    pub spend: Vec<HourSpend>,
    /// The repositories that workers and tasks have come from.
    pub repositories: Vec<Checkout>,
}

fn count_by_stage(store: &Store) -> Result<Vec<Count>> {
    let workflows: Vec<Workflow> = parse_all(store.board_rows("workflow")?)?;
    let position = |stage: &str| workflows.iter().map(|workflow| workflow.position_of(stage)).min();
    let mut counts = store.count_tasks()?;
    counts.sort_by_cached_key(|(stage, status, _)| (position(stage), stage.clone(), status.clone()));
    Ok(counts.into_iter().map(|(stage, status, tasks)| Count { stage, status, tasks }).collect())
}

impl Board {
    /// One page of tasks.
    pub async fn tasks(&self, listing: &Listing) -> Result<Vec<Task>> {
        self.approvals.end_due_leases().await?;
        let [status, stage] = [&listing.status, &listing.stage]
            .map(|name| name.as_deref().unwrap_or_default().trim().to_lowercase());
        if !["", "open"].contains(&status.as_str()) {
            serde_json::from_value::<super::Status>(status.as_str().into())
                .map_err(|error| crate::base::error::Error::Setup(format!("that is no status ({error})")))?;
        }
        let (after, count) =
            (listing.after.map_or(0, |task| task.0), listing.limit.unwrap_or(MOST_SHOWN).min(1000));
        parse_all(
            self.approvals
                .journal
                .read_async(move |store| store.tasks(&status, &stage, after, count))
                .await?,
        )
    }

    /// One task, with its timeline.
    pub async fn task(&self, id: TaskId) -> Result<Option<History>> {
        self.approvals.end_due_leases().await?;
        self.approvals
            .journal
            .read_async(move |store| {
                let Some((task, _)) = load(store, id)? else { return Ok(None) };
                let latest = store.timeline(id.0, MOST_IN_A_TIMELINE)?;
                let timeline = latest.iter().rev().map(|(seq, entry)| Entry::shown(*seq, entry)).collect();
                Ok(Some(History { spent_in_all: TreeSpend::read(store, task.root())?.spent, task, timeline }))
            })
            .await
    }

    /// Blocks until the store answers. Async code uses [`Self::signals_async`], which gives the same.
    pub fn signals(&self) -> Result<Vec<Signal>> {
        block_on(self.signals_async())
    }

    /// The open signals, oldest first.
    pub async fn signals_async(&self) -> Result<Vec<Signal>> {
        self.patrol().await?;
        self.approvals.journal.read_async(Signal::all_open).await
    }

    /// The open signals and the controls as they stand, without a patrol.
    #[cfg(feature = "server")]
    pub(crate) async fn signals_and_controls(&self) -> Result<(Vec<Signal>, Controls)> {
        let now = self.approvals.clock.now();
        self.approvals
            .journal
            .read_async(move |store| Ok((Signal::all_open(store)?, Controls::read(store, now)?)))
            .await
    }

    /// One signal, open or closed.
    pub async fn signal(&self, id: &str) -> Result<Option<Signal>> {
        let id = id.to_owned();
        self.approvals.journal.read_async(move |store| Signal::load(store, &id)).await
    }

    /// The repositories that workers and tasks have come from.
    pub async fn repositories(&self) -> Result<Vec<Checkout>> {
        self.approvals.journal.read_async(Checkout::known).await
    }

    /// It reads every task's row once.
    pub async fn fleet(&self) -> Result<Fleet> {
        self.patrol().await?;
        let survey = |store: &Store| {
            Ok((count_by_stage(store)?, parse_all::<Task>(store.tasks_for_people(MOST_SHOWN)?)?))
        };
        let (counts, for_people) = self.approvals.journal.read_async(survey).await?;
        self.fleet_with(counts, for_people.iter().map(|task| task.id).collect()).await
    }

    /// The rest of the fleet, whose cost does not grow with the board.
    pub(crate) async fn fleet_with(&self, counts: Vec<Count>, for_people: Vec<TaskId>) -> Result<Fleet> {
        let now = self.approvals.clock.now();
        self.approvals
            .journal
            .read_async(move |store| {
                let signals = Signal::all_open(store)?;
                let families: Vec<FamilyRecord> = parse_all(store.board_rows("family")?)?;
                let mut records: Vec<_> =
                    families.iter().flat_map(|family| family.roles.values().cloned()).collect();
                records.iter_mut().for_each(|record| record.revoked = record.revocation_at(now));
                let held: Vec<Task> = parse_all(store.held_tasks()?)?;
                // A row that is damaged costs only its own task. Verifying the log names it.
                let loaded = for_people.into_iter().filter_map(|id| load(store, id).ok().flatten());
                let mut needs_a_person: Vec<Task> = loaded.map(|(task, _)| task).collect();
                let stuck = signals
                    .iter()
                    .filter(|signal| matches!(signal.kind, SignalKind::NoWorker | SignalKind::NoFamily));
                for id in stuck.filter_map(|signal| signal.task) {
                    needs_a_person.extend(
                        load(store, id)?
                            .map(|(task, _)| task)
                            .filter(|task| task.status == super::Status::Ready),
                    );
                }
                Ok(Fleet {
                    workers: LiveWorker::of(Job::all_alive(store, &held, now)?, &held),
                    controls: Controls::read(store, now)?,
                    spend: HourSpend::between(
                        store,
                        now.checked_sub(super::budgets::DAY).unwrap_or(now),
                        now,
                    )?,
                    repositories: Checkout::known(store)?,
                    counts,
                    held,
                    needs_a_person,
                    records,
                    suspended: families
                        .into_iter()
                        .filter(|family| family.suspended)
                        .map(|family| family.family)
                        .collect(),
                    signals,
                })
            })
            .await
    }

    /// What was spent in each hour from this time on, oldest first. A run counts in the hour in which it began.
    pub async fn spend_since(&self, start: jiff::Timestamp) -> Result<Vec<HourSpend>> {
        let now = self.approvals.clock.now();
        self.approvals.journal.read_async(move |store| HourSpend::between(store, start, now)).await
    }

    /// For a worker that found nothing: ends when another claim may be worth making. PostgreSQL says so
    /// itself, but not that time has passed, so it is asked again after two seconds at the latest.
    pub async fn wait_for_work(&self) -> Result<()> {
        let presence = &self.core.presence;
        let Some(heard) = presence.notifications()? else {
            tokio::time::sleep(POLL).await;
            return Ok(());
        };
        for _ in 0..100 {
            tokio::time::sleep(GLANCE).await;
            if presence.notifications()? != Some(heard) {
                break;
            }
        }
        Ok(())
    }
}
