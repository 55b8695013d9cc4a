//! A task and its runs, as the store keeps them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Stage, StageKind, TaskId, Terms, Workflow};
use crate::base::clock::serialize_time;
use crate::board::usage::Usage;
use crate::rules::redact::Redacted;

/// One piece of work. Secrets in its texts are masked.
#[derive(Debug, Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Task {
    /// Its name.
    pub id: TaskId,
    /// What to do, in a line.
    pub title: Redacted,
    /// What to do, in full.
    pub body: Redacted,
    /// Where it is in its workflow.
    pub stage: String,
    /// Whether it can be claimed there.
    pub status: Status,
    /// Who works that stage.
    pub role: Option<String>,
    /// Higher comes first.
    pub priority: i32,
    /// Its workflow's name.
    pub workflow: String,
    /// The hash of that workflow, as it was when the task was added.
    pub definition: String,
    /// The tasks that must be done first, and are not yet.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub waiting_for: BTreeSet<TaskId>,
    /// Who may claim it.
    pub terms: Terms,
    /// When it last became ready.
    #[serde(serialize_with = "serialize_time")]
    #[schemars(with = "String")]
    pub since: Timestamp,
    /// The latest delivered work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// The git branch that its work started from, and is merged into.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// The commit that a review has accepted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reviewed: Option<String>,
    /// Why its work was last sent back, until a review accepts it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejection: Option<Redacted>,
    /// Why it is blocked, parked or cancelled; or what became of the attempt before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Redacted>,
    /// The request that it is parked on, with that request's deadline.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<(String, String)>")]
    pub parked_on: Option<(crate::base::ids::RequestToken, Timestamp)>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) tries: BTreeMap<String, StageAttempts>,
    /// The latest hundred, oldest first.
    pub runs: Vec<TaskRun>,
}

/// How a task has fared at one stage.
#[derive(Debug, Clone, Default, Serialize, Deserialize, schemars::JsonSchema)]
pub(super) struct StageAttempts {
    /// The tier of each failed attempt; `None` for a person's, or a conflict.
    pub(super) failed: Vec<Option<u32>>,
    pub(super) dropped_by: Option<u32>,
    pub(super) closed_to: Option<u32>,
    pub(super) taken_from: BTreeSet<String>,
}

/// Where a task stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// Other tasks must be done first.
    Waiting,
    /// It can be claimed.
    Ready,
    /// Someone has its lease.
    Held,
    /// One of its calls waits for a person's answer.
    Parked,
    /// It waits for a person to unblock it.
    Blocked,
    /// It has reached an end of its workflow.
    Done,
    /// A person called it off.
    Cancelled,
}

/// All that happened to a task under one lease. It has nothing to do with a conversation's run.
#[derive(Debug, Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct TaskRun {
    /// The fencing number: from 1, and higher for each later lease on the task.
    pub number: u32,
    /// From 1 at each stage. A run that takes up a parked one continues its attempt.
    pub attempt: u32,
    /// The number of that attempt's first run.
    pub began_with: u32,
    /// The stage that it worked.
    pub stage: String,
    /// In which role.
    pub role: String,
    /// Who.
    pub worker: String,
    /// Which of that worker's jobs.
    pub slot: u32,
    /// `None` for a person.
    pub family: Option<String>,
    /// The family's tier.
    pub tier: Option<u32>,
    /// How `docket work` keeps the agent behind the gate. `None` if something else claimed the task.
    pub gated_by: Option<String>,
    /// When it was claimed.
    #[serde(serialize_with = "serialize_time")]
    #[schemars(with = "String")]
    pub started_at: Timestamp,
    /// When the lease runs out; or when it ended.
    #[serde(serialize_with = "serialize_time")]
    #[schemars(with = "String")]
    pub until: Timestamp,
    /// How far a heartbeat moves that.
    pub lease_ms: u64,
    pub(super) lease_hash: String,
    /// How far `docket work` has got.
    pub execution: Execution,
    /// The latest progress; or why it ended.
    pub note: Option<Redacted>,
    /// `None` while the lease is held.
    pub outcome: Option<Outcome>,
    /// Whether it ended as a failed attempt.
    pub failed: bool,
    /// `None` if it was not measured.
    pub usage: Option<Usage>,
}

impl TaskRun {
    /// Whether its lease has time left. One that was dated by a clock that ran ahead has none.
    pub(super) fn has_time_left(&self, now: Timestamp) -> bool {
        let until = Timestamp::from_millisecond(self.until.as_millisecond()).unwrap_or(self.until);
        crate::base::clock::is_within(now, until, std::time::Duration::from_millis(self.lease_ms))
    }
}

/// The fixed states that `docket work` takes a run through.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Execution {
    /// No file has been touched.
    Claimed,
    /// The worktree is being made, and set up.
    Preparing,
    /// The agent is at work.
    Running,
    /// The stage's check is running.
    Checking,
    /// The result is being put on its branch.
    Publishing,
}

impl Execution {
    pub(super) fn leads_to(self, next: Self) -> bool {
        use Execution::*;
        // An integration runs no agent, a review's check comes first, and a stage may have no check.
        self == next
            || matches!(
                (self, next),
                (Claimed, Preparing)
                    | (Preparing, Running | Checking | Publishing)
                    | (Running, Checking | Publishing)
                    | (Checking, Running | Publishing)
            )
    }
}

/// How a run ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// It moved the task on.
    Advanced,
    /// It sent the task back.
    Rejected,
    /// It gave up.
    Released,
    /// Its lease ran out.
    Expired,
    /// A person took the task from it.
    TakenBack,
    /// It stopped for a request.
    Parked,
    /// It, or a person, blocked the task.
    Blocked,
    /// A person cancelled the task.
    Cancelled,
}

macro_rules! display_as_serialised {
    ($($kind:ty),*) => {$(
        impl fmt::Display for $kind {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}
display_as_serialised!(
    Status,
    Execution,
    Outcome,
    super::Code,
    super::Preset,
    super::SignalKind,
    super::SignalAction
);

impl Task {
    /// The run that has its lease.
    pub fn holder(&self) -> Option<&TaskRun> {
        self.runs.last().filter(|run| run.outcome.is_none())
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(self.status, Status::Done | Status::Cancelled)
    }

    /// The latest run that delivered at this stage.
    pub(super) fn delivery_at(&self, stage: &str) -> Option<&TaskRun> {
        self.runs.iter().rfind(|run| run.stage == stage && run.outcome == Some(Outcome::Advanced))
    }

    /// Makes it ready at its stage, unless it must wait or is done.
    pub(super) fn offer(&mut self, workflow: &Workflow, now: Timestamp) {
        let Stage { role, kind, people, .. } = workflow.stage(&self.stage);
        let StageAttempts { dropped_by, closed_to, taken_from: mut barred, .. } =
            self.tries.get(&self.stage).cloned().unwrap_or_default();
        let is_in_the_work = |run: &&TaskRun| {
            workflow.stage(&run.stage).kind == StageKind::Work
                && matches!(run.outcome, Some(Outcome::Advanced | Outcome::Parked))
        };
        let authors = self.runs.iter().filter(is_in_the_work).filter(|_| *kind == StageKind::Review);
        barred.extend(authors.map(|run| run.worker.to_lowercase()));
        let (needs, alone_in) = (
            std::mem::take(&mut self.terms.needs),
            (*kind == StageKind::Integrate).then(|| workflow.name.clone()),
        );
        self.terms = Terms { needs, dropped_by, closed_to, barred, people: *people, alone_in };
        (self.role, self.since, self.parked_on) = (role.clone(), now, None);
        self.status = match role {
            None => Status::Done,
            Some(_) if self.waiting_for.is_empty() => Status::Ready,
            Some(_) => Status::Waiting,
        };
    }
}
