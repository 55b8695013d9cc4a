//! How a run ends, and what the board and the person are told of that.

use docket_runtime::board::{Code, TaskId, Verb};
use docket_runtime::usage::Usage;

use super::attempt::Attempt;
use crate::failure::Failure;
use crate::output::{plain, shorten};

/// How a run should end.
#[derive(Clone)]
pub(super) enum Ending {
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
    /// The worker is stopping, or another has got in its way.
    GiveBack,
    /// The git remote is out of reach, which is not the task's fault.
    Outage(String),
    Lost,
    /// No task could succeed with this worker.
    Misconfigured(String),
}

/// Trouble with git or a file fails this attempt.
impl From<Failure> for Ending {
    fn from(failure: Failure) -> Self {
        Self::Fail(failure.message)
    }
}

#[derive(serde::Serialize)]
pub(super) struct Report {
    id: TaskId,
    role: String,
    pub(super) code: Code,
    outcome: &'static str,
    reason: Option<String>,
    stage: Option<String>,
    usage: Usage,
    #[serde(skip)]
    pub(super) has_failed: bool,
    #[serde(skip)]
    pub(super) outage: Option<String>,
}

impl std::fmt::Display for Report {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} as {}: {}", self.id, plain(&self.role), self.outcome)?;
        self.stage.iter().try_for_each(|stage| write!(f, ", now at {}", plain(stage)))?;
        self.reason.iter().try_for_each(|reason| write!(f, " ({})", plain(shorten(reason, 300))))
    }
}

impl Attempt<'_> {
    pub(super) async fn report(&self, ending: Ending) -> Report {
        let (task, lease, usage) = (self.task.id, self.lease.clone(), *self.usage.borrow());
        if usage != Usage::default() {
            self.tell(Verb::Spend { task, lease: lease.clone(), usage }).await;
        }
        let masked = |text: String| self.redactor.text(&text).to_string();
        let release = |reason, no_fault| Verb::Release {
            task,
            lease: lease.clone(),
            reason: Some(masked(reason)),
            no_fault,
        };
        let (has_failed, lease) = (matches!(ending, Ending::Fail(_) | Ending::Outage(_)), lease.clone());
        let outage = if let Ending::Outage(why) = &ending { Some(why.clone()) } else { None };
        let (outcome, verb) = match ending {
            Ending::Advance { to, commit, note } => (
                "advanced",
                Verb::Advance {
                    task,
                    lease,
                    to,
                    commit,
                    branch: self.branch.get().cloned(),
                    note: note.map(masked),
                },
            ),
            Ending::Reject { reason, no_fault } => {
                ("rejected", Verb::Reject { task, lease, reason: masked(reason), no_fault })
            }
            Ending::Fail(reason) => ("failed", release(reason, false)),
            Ending::Block(reason) => {
                ("blocked", Verb::Block { task, lease: Some(lease), reason: masked(reason) })
            }
            Ending::Park => ("parked", Verb::Park { task, lease }),
            Ending::GiveBack | Ending::Lost => ("released", release("its worker gave it back".into(), true)),
            Ending::Misconfigured(reason) | Ending::Outage(reason) => ("released", release(reason, true)),
        };
        let mut reply = self.tell(verb).await;
        let is_illegal = reply.code == Code::IllegalTransition;
        if is_illegal {
            reply = self.tell(release(reply.reason.unwrap_or_default(), false)).await;
        }
        let reason = reply.task.as_ref().and_then(|task| {
            task.reason.as_ref().or(task.rejection.as_ref().filter(|_| outcome == "rejected"))
        });
        Report {
            id: task,
            role: self.run.role.clone(),
            code: reply.code,
            outcome: if reply.code != Code::Ok {
                "lost"
            } else if is_illegal {
                "failed"
            } else {
                outcome
            },
            reason: reason.map(ToString::to_string).or(reply.reason),
            stage: reply.task.map(|task| task.stage),
            usage,
            has_failed: has_failed || is_illegal,
            outage,
        }
    }
}
