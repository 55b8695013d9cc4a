//! The digest: what the swarm delivered in a period, what that cost, what failed, and what needs a person.
//! It reads only that period's end of the log, the tasks named there, and what waits for a person.

mod cost;
mod faults;
mod needs;
mod period;
mod text;

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Board, BoardCore, Outcome, Signal, Spent, StageKind, Status, Task, TaskId, TaskRun, Workflow};
use crate::base::clock::serialize_time;
use crate::base::error::Result;
use crate::rules::redact::Redacted;
use crate::store::Store;
use period::Period;

/// What happened on the board in a period. Its texts are masked, and may quote a model.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Digest {
    /// The start of the period.
    #[serde(serialize_with = "serialize_time")]
    #[schemars(with = "String")]
    pub since: Timestamp,
    /// Its end, when the digest was made.
    #[serde(serialize_with = "serialize_time")]
    #[schemars(with = "String")]
    pub until: Timestamp,
    /// The work that was merged, by repository.
    pub merged: Vec<Delivery>,
    /// The work that was opened as a pull request, by repository.
    pub pull_requests: Vec<Delivery>,
    /// The tasks that came to their end with no merge.
    pub done: Vec<Delivery>,
    /// All that was reported in the period, and the runs that ended in it with no report.
    pub spent: Spent,
    /// The same, for each family.
    pub spent_by_family: BTreeMap<String, Spent>,
    /// What went wrong, and needs nobody now.
    pub failed: Vec<Fault>,
    /// What waits for a person now, however long ago it began. Nothing here is also in `failed`.
    pub needs_a_person: Vec<Fault>,
}

/// A task's work that has arrived.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Delivery {
    /// Which task.
    pub task: TaskId,
    /// Its title.
    pub title: Redacted,
    /// Its repository, if it names one.
    pub repository: Option<String>,
    /// The branch that it was merged into, or proposed for.
    pub branch: Option<String>,
    /// The commit that holds the work.
    pub commit: Option<String>,
    /// The address of its pull request.
    pub pull_request: Option<Redacted>,
    /// Who did the work.
    pub implementer: Option<Contributor>,
    /// Who accepted it.
    pub reviewers: Vec<Contributor>,
}

/// A worker or a person who had a part in a task.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Contributor {
    /// Their name.
    pub name: String,
    /// `None` for a person.
    pub family: Option<String>,
}

/// One thing that went wrong or waits, however many tasks and attempts it touched.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Fault {
    /// What and why, on one line.
    pub summary: String,
    /// The tasks that it touched.
    pub tasks: Vec<TaskId>,
    /// How many attempts it ended in the period.
    pub attempts: u64,
    /// The open signals about it.
    pub signals: Vec<String>,
    /// The commands that answer it. A word in capitals is for the person to fill in.
    pub commands: Vec<String>,
}

impl Board {
    /// What has happened from `since` until now. Both ends count, to the millisecond.
    pub async fn digest(&self, since: Timestamp) -> Result<Digest> {
        self.patrol().await?;
        let (core, now) = (self.core.clone(), self.approvals.clock.now());
        self.approvals.journal.read_async(move |store| core.digest(store, since, now)).await
    }
}

impl BoardCore {
    fn digest(&self, store: &Store, since: Timestamp, now: Timestamp) -> Result<Digest> {
        let period = Period::read(store, since, now)?;
        let (mut merged, mut pull_requests, mut done) = (Vec::new(), Vec::new(), Vec::new());
        let mut spent_by_family = BTreeMap::new();
        for task in &period.tasks {
            let workflow = self.workflow_in(store, task)?;
            self.add_cost(store, &period, task, &workflow, &mut spent_by_family)?;
            let mut advances =
                task.runs.iter().filter(|run| has_advanced(run) && period.contains(run.until)).rev();
            let is_merge = |run: &TaskRun| workflow.stage(&run.stage).kind == StageKind::Integrate;
            if let Some(run) = advances.clone().find(|run| is_merge(run)) {
                let is_opened = workflow.stage(&run.stage).pull_request;
                let list = if is_opened { &mut pull_requests } else { &mut merged };
                list.push(Delivery::of(task, &workflow, run));
            } else if let Some(run) = advances.next().filter(|_| task.status == Status::Done) {
                done.push(Delivery::of(task, &workflow, run));
            }
        }
        for list in [&mut merged, &mut pull_requests, &mut done] {
            list.sort_by(|a, b| a.repository.cmp(&b.repository));
        }
        let mut signals = Signal::all_open(store)?;
        signals.sort_by_key(|signal| signal.raised_at);
        let mut needs = needs::find(store, &period, &signals)?;
        let failed = faults::find(store, &period, &mut needs)?;
        Ok(Digest {
            since: period.since,
            until: period.until,
            merged,
            pull_requests,
            done,
            spent: spent_by_family.values().fold(Spent::default(), |all, spent| all.plus(*spent)),
            spent_by_family,
            failed: failed.into_faults(),
            needs_a_person: needs.into_faults(),
        })
    }
}

fn has_advanced(run: &TaskRun) -> bool {
    run.outcome == Some(Outcome::Advanced)
}

impl Delivery {
    /// `last` is the run that merged or ended the task.
    fn of(task: &Task, workflow: &Workflow, last: &TaskRun) -> Self {
        let at = |kind| {
            let runs = task.runs.iter().filter(|run| has_advanced(run) && run.number <= last.number);
            runs.filter(move |run| workflow.stage(&run.stage).kind == kind)
        };
        let work = at(StageKind::Work).next_back();
        let reviews = at(StageKind::Review).filter(|run| work.is_none_or(|work| run.number > work.number));
        let who = |run: &TaskRun| Contributor { name: run.worker.clone(), family: run.family.clone() };
        Self {
            task: task.id,
            title: task.title.clone(),
            repository: task.repository.clone(),
            branch: task.branch.clone(),
            commit: task.commit.clone(),
            pull_request: task.pull_request.clone(),
            implementer: work.map(who),
            reviewers: reviews.map(who).collect(),
        }
    }
}
