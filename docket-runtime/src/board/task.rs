//! A task and its runs, as the store keeps them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Budget, Spent, Stage, StageKind, TaskId, Terms, Workflow};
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
    /// Its repository: the path of its checkout, or the address of the workflow's remote. Without one, any worker
    /// may take it, and it belongs where its first work is delivered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repository: Option<String>,
    /// The task whose agent added it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<TaskId>,
    /// All the tasks above it, from the first down to its parent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ancestors: Vec<TaskId>,
    /// The tasks that its agents have added.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<TaskId>,
    /// What it and all the tasks under it may spend. A child has none of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<Budget>,
    /// What its own runs have spent.
    #[serde(default, skip_serializing_if = "Spent::is_nothing")]
    pub spent: Spent,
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
    /// The address of the pull request that it ended in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<Redacted>,
    /// Why its work was last sent back, until a review accepts it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejection: Option<Redacted>,
    /// Why it is blocked, parked or cancelled; or what became of the attempt before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Redacted>,
    /// While it is blocked: by what, unless that is particular to this task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocker: Option<Blocker>,
    /// What people have told its next attempts, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub answers: Vec<TaskAnswer>,
    /// The request that it is parked on, with that request's deadline.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<(String, String)>")]
    pub parked_on: Option<(crate::base::ids::RequestToken, Timestamp)>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) tries: BTreeMap<String, StageAttempts>,
    /// The latest hundred, oldest first.
    pub runs: Vec<TaskRun>,
}

/// What blocks a task, and needs no signal for that task.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Blocker {
    /// A person's order.
    Person,
    /// Its budget.
    Budget,
    /// The cause of the signal with this subject, such as a broken branch. It goes on once that is mended.
    Signal(String),
}

/// What a person said to a task.
#[derive(Debug, Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct TaskAnswer {
    /// Who.
    pub by: String,
    /// Why the task was blocked, if it was.
    pub question: Option<Redacted>,
    /// What they said.
    pub note: Redacted,
}

/// How a task has fared at one stage.
#[derive(Debug, Clone, Default, Serialize, Deserialize, schemars::JsonSchema)]
pub(super) struct StageAttempts {
    /// The tier of each failed attempt; `None` for a person's, or a conflict.
    pub(super) failed: Vec<Option<u32>>,
    pub(super) dropped_by: Option<u32>,
    pub(super) closed_to: Option<u32>,
    pub(super) taken_from: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) taken_from_families: BTreeSet<String>,
    /// The repositories that lack its commit.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) not_in: BTreeSet<String>,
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
    /// What its agent says that it has used. It counts for at least that, but is not measured by it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub own_usage: Option<Usage>,
    /// What it counts for against budgets.
    #[serde(default, skip_serializing_if = "Spent::is_nothing")]
    pub spent: Spent,
    /// Where its worker works, as a task would name that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repository: Option<String>,
    /// Whether the task kept its work, though it was interrupted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) has_left_work: bool,
    /// Whether it only merges.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) needs_no_agent: bool,
    /// Whether `docket work` has yet to start its agent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_before_agent: bool,
}

impl TaskRun {
    /// If not, it has spent nothing, whether or not it says so.
    pub fn may_have_used_a_model(&self) -> bool {
        self.family.is_some() && !self.needs_no_agent && !self.is_before_agent
    }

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
    /// Something that is not its fault stopped it, such as a quota or a daily budget.
    Interrupted,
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

    /// The first task of its tree, whose budget it shares. That is itself, unless it is a child.
    pub fn root(&self) -> TaskId {
        self.ancestors.first().copied().unwrap_or(self.id)
    }

    /// A task that names no repository belongs where its first commit is made.
    pub(super) fn settle_in_repository(&mut self) {
        if self.repository.is_none() && self.commit.is_some() {
            self.repository = self.runs.last().and_then(|run| run.repository.clone());
        }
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
        let Stage { role, kind, people, other_family, .. } = workflow.stage(&self.stage);
        let StageAttempts {
            dropped_by,
            closed_to,
            taken_from: mut barred,
            taken_from_families: mut barred_families,
            not_in,
            ..
        } = self.tries.get(&self.stage).cloned().unwrap_or_default();
        let is_in_the_work = |run: &&TaskRun| {
            workflow.stage(&run.stage).kind == StageKind::Work
                && (matches!(run.outcome, Some(Outcome::Advanced | Outcome::Parked)) || run.has_left_work)
        };
        let authors = self.runs.iter().filter(is_in_the_work).filter(|_| *kind == StageKind::Review);
        for run in authors {
            barred.insert(run.worker.to_lowercase());
            barred_families.extend(run.family.clone().filter(|_| *other_family));
        }
        let (needs, alone_in) = (
            std::mem::take(&mut self.terms.needs),
            (*kind == StageKind::Integrate).then(|| workflow.name.clone()),
        );
        let repository = self.repository.clone();
        self.terms = Terms {
            needs,
            dropped_by,
            closed_to,
            barred,
            barred_families,
            people: *people,
            alone_in,
            repository,
            not_in,
        };
        (self.role, self.since, self.parked_on, self.blocker) = (role.clone(), now, None, None);
        self.status = match role {
            None => Status::Done,
            Some(_) if self.waiting_for.is_empty() => Status::Ready,
            Some(_) => Status::Waiting,
        };
    }
}
