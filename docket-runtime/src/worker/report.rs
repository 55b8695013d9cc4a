//! How an attempt ends, and what the board is told of that.

use super::attempt::Attempt;
use super::{AttemptOutcome, Report};
use crate::api::Failed;
use crate::board::usage::Usage;
use crate::board::{Blocker, Cause, Code, Outcome, Task, TaskRun, Verb};

/// How an attempt should end. The board may still refuse that; the [`Report`] says how it did end.
#[derive(Clone)]
pub(super) enum AttemptEnd {
    Advance {
        to: Option<String>,
        commit: Option<String>,
        note: Option<String>,
    },
    Reject {
        reason: String,
        no_fault: bool,
    },
    Fail(String),
    Block(String),
    Park,
    /// Something outside the task is in its way.
    Interrupt {
        cause: Cause,
        reason: String,
    },
    /// The worker is stopping, or another has got in its way.
    GiveBack,
    /// The git remote is out of reach, which is not the task's fault.
    Outage(String),
    /// The lease has ended, as when the task is cancelled.
    Lost,
    /// No task could succeed with this worker.
    Misconfigured(String),
}

/// Trouble with git or a file fails this attempt.
impl From<Failed> for AttemptEnd {
    fn from(failure: Failed) -> Self {
        Self::Fail(failure.to_string())
    }
}

pub(super) fn outage(failure: Failed) -> AttemptEnd {
    AttemptEnd::Outage(failure.to_string())
}

impl Attempt {
    async fn send_usage(&self) -> Option<Task> {
        let usage = *self.usage.lock();
        self.tell_board(Verb::Spend { task: self.task.id, lease: self.lease.clone(), usage }).await.task
    }

    /// Reports the total so far, if there is one. Returns this run as the board then has it.
    pub(super) async fn report_usage(&self) -> Option<TaskRun> {
        if *self.usage.lock() == Usage::default() {
            return None;
        }
        self.send_usage().await?.runs.into_iter().rfind(|run| run.number == self.run.number)
    }

    /// The report of a run that a budget has stopped. The board has ended such a run already.
    fn stopped_by_budget(&self, task: Task) -> Option<Report> {
        let run = task.runs.iter().rfind(|run| run.number == self.run.number)?;
        let outcome = match run.outcome? {
            Outcome::Blocked if task.blocker == Some(Blocker::Budget) => AttemptOutcome::Blocked,
            Outcome::Interrupted => AttemptOutcome::Interrupted,
            _ => return None,
        };
        Some(Report {
            id: task.id,
            role: run.role.clone(),
            code: Code::LeaseLost,
            outcome,
            reason: run.note.as_ref().map(ToString::to_string),
            stage: Some(task.stage),
            usage: *self.usage.lock(),
        })
    }

    pub(super) async fn report(&self, end: AttemptEnd) -> Report {
        let (task, lease, usage) = (self.task.id, self.lease.as_str(), *self.usage.lock());
        if (usage != Usage::default() || matches!(end, AttemptEnd::Lost))
            && let Some(report) = self.send_usage().await.and_then(|task| self.stopped_by_budget(task))
        {
            return report;
        }
        let masked = |text: String| self.redactor.text(&text).to_string();
        let release = |reason, no_fault| Verb::Release {
            task,
            lease: lease.into(),
            reason: Some(masked(reason)),
            no_fault,
        };
        let interrupt =
            |cause, reason| Verb::Interrupt { task, lease: lease.into(), cause, reason: masked(reason) };
        let lease = lease.into();
        let (mut outcome, verb) = match end {
            AttemptEnd::Advance { to, commit, note } => (
                AttemptOutcome::Advanced,
                Verb::Advance {
                    task,
                    lease,
                    to,
                    commit,
                    branch: self.branch.get().cloned(),
                    note: note.map(masked),
                },
            ),
            AttemptEnd::Reject { reason, no_fault } => {
                (AttemptOutcome::Rejected, Verb::Reject { task, lease, reason: masked(reason), no_fault })
            }
            AttemptEnd::Fail(reason) => (AttemptOutcome::Failed, release(reason, false)),
            AttemptEnd::Block(reason) => {
                (AttemptOutcome::Blocked, Verb::Block { task, lease: Some(lease), reason: masked(reason) })
            }
            AttemptEnd::Interrupt { cause, reason } => (
                if matches!(cause, Cause::Crashed) {
                    AttemptOutcome::Failed
                } else {
                    AttemptOutcome::Interrupted
                },
                interrupt(cause, reason),
            ),
            AttemptEnd::Park => (AttemptOutcome::Parked, Verb::Park { task, lease }),
            AttemptEnd::GiveBack | AttemptEnd::Lost => {
                (AttemptOutcome::Released, release("its worker gave it back".into(), true))
            }
            AttemptEnd::Misconfigured(reason) => {
                (AttemptOutcome::Released, interrupt(Cause::Misconfigured, reason))
            }
            AttemptEnd::Outage(reason) => (AttemptOutcome::Released, interrupt(Cause::Outage, reason)),
        };
        let mut reply = self.tell_board(verb).await;
        if reply.code == Code::IllegalTransition {
            outcome = AttemptOutcome::Failed;
            reply = self.tell_board(release(reply.reason.unwrap_or_default(), false)).await;
        }
        let reason = reply.task.as_ref().and_then(|task| {
            task.reason.as_ref().or(task.rejection.as_ref().filter(|_| outcome == AttemptOutcome::Rejected))
        });
        Report {
            id: task,
            role: self.run.role.clone(),
            code: reply.code,
            outcome: if reply.code == Code::Ok { outcome } else { AttemptOutcome::Lost },
            reason: reason.map(ToString::to_string).or(reply.reason),
            stage: reply.task.map(|task| task.stage),
            usage,
        }
    }
}
