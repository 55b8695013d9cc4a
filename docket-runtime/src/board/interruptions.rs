//! An attempt that ends for a reason which lies outside its task, and a worker's word that its agent is spinning.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::change::{Change, parse_all};
use super::moves::held;
use super::record::FamilyRecord;
use super::signal::Draft;
use super::{
    Blocker, BoardCore, BrokenBranch, Code, Controls, LeaseToken, Outcome, Reply, Signal, SignalKind,
    StageKind, Status, Task, TaskId, TaskRun, repository_name,
};
use crate::audit::DOCKET;
use crate::base::error::Result;
use crate::rules::redact::Redacted;

const CRASHES_IN_A_ROW: usize = 3;
const OUTAGES_IN_A_ROW: usize = 3;
const MOST_EVIDENCE: usize = 20;

/// Why an attempt could not go on.
#[derive(Debug, Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Cause {
    /// The family's quota or rate limit is reached. It rests, and the task passes on without blame.
    OutOfCredit {
        /// When that resets, if its agent said so.
        #[schemars(with = "Option<String>")]
        until: Option<Timestamp>,
    },
    /// The agent failed before it did any work. That is a failed attempt, and three in a row are a signal.
    Crashed,
    /// The check fails without this task's work too. The task waits until the branch has moved.
    BrokenBranch {
        /// The branch.
        branch: String,
        /// Its commit, which failed.
        commit: String,
        /// At a stage of work: the attempt's own commit, from which the next attempt starts.
        work: Option<String>,
    },
    /// The task names no repository, and its commit is not in this worker's.
    WrongRepository,
    /// A git remote or `gh` has failed. The task goes back without blame, and three in a row are a signal.
    Outage,
    /// The worker could do no task as it is set up, and exits. The task goes back without blame, and that is a signal.
    Misconfigured,
}

pub(super) fn crash_subject(family: &str) -> String {
    json!(["crashing", family]).to_string()
}

pub(super) fn obstruction_subject(family: &str, role: &str) -> String {
    json!(["obstructed", family, role]).to_string()
}

impl BoardCore {
    pub(super) fn interrupt(
        &self,
        change: &mut Change,
        id: TaskId,
        lease: &LeaseToken,
        cause: Cause,
        reason: Redacted,
    ) -> Result<Reply> {
        let is_failure = matches!(cause, Cause::Crashed);
        let is_given_back = matches!(cause, Cause::Crashed | Cause::Outage | Cause::Misconfigured);
        let outcome = if is_given_back { Outcome::Released } else { Outcome::Interrupted };
        let (mut task, mut recent) = held!(self, change, id, lease, Some(outcome));
        let Some(run) = task.holder().cloned() else { return Ok(Reply::no_such_task()) };
        let blocker = match (&cause, &run.family) {
            (Cause::OutOfCredit { until }, Some(family)) => {
                self.rest(change, family, *until, reason.clone()).map(|()| None)?
            }
            (Cause::Crashed, Some(family)) => count_crash(change, &task, &run, family, &reason)?,
            (Cause::BrokenBranch { branch, commit, work }, _) => {
                Some(self.note_broken_branch(change, &mut task, (branch, commit), work.clone(), &reason)?)
            }
            (Cause::WrongRepository, _) => {
                task.tries.entry(run.stage.clone()).or_default().not_in.extend(run.repository.clone());
                None
            }
            (Cause::Outage | Cause::Misconfigured, Some(family)) => {
                note_obstruction(change, (&task, &run, family), &cause, &reason).map(|()| None)?
            }
            (_, None) => None,
        };
        let detail =
            self.end_undelivered(change, &mut task, &mut recent, outcome, Some(reason), is_failure)?;
        // A crash blocks the task only if that was its last attempt. A broken branch does, unless something graver has.
        if blocker.is_some() && (task.status == Status::Blocked) == is_failure {
            (task.status, task.blocker) = (Status::Blocked, blocker);
        }
        let mut detail = detail.unwrap_or_default();
        detail["cause"] = json!(cause);
        change.record(&task, &run.worker, &format!("task.{outcome}"), detail).map(|()| Reply::ok(task))
    }

    fn note_broken_branch(
        &self,
        change: &mut Change,
        task: &mut Task,
        (branch, commit): (&str, &str),
        work: Option<String>,
        reason: &Redacted,
    ) -> Result<Blocker> {
        let workflow = self.workflow_of(change, task)?;
        if let Some((work, run)) =
            work.filter(|_| workflow.stage(&task.stage).kind == StageKind::Work).zip(task.runs.last_mut())
        {
            run.has_left_work = true;
            (task.commit, task.branch) =
                (Some(work.to_lowercase()), task.branch.take().or(Some(branch.to_owned())));
            task.settle_in_repository();
        }
        let repository = task.repository.clone().or_else(|| task.holder()?.repository.clone());
        let broken = BrokenBranch {
            repository,
            branch: branch.to_owned(),
            remote: workflow.remote.clone(),
            commit: commit.to_owned(),
        };
        let (mut controls, subject) = (Controls::load(change)?, broken.subject());
        let place =
            broken.repository.as_deref().map(|repository| format!(" of {}", repository_name(repository)));
        let summary = format!(
            "the branch {branch}{} fails its check by itself, at {commit:.10}; its tasks wait until it moves",
            place.unwrap_or_default()
        );
        controls.broken.retain(|known| known.subject() != subject);
        controls.broken.push(broken);
        controls.save(change)?;
        let draft = Draft::new(SignalKind::BrokenBranch, subject.clone(), summary);
        change.log(
            Some(task.id),
            DOCKET,
            "fleet.branch_broken",
            json!({"branch": branch, "commit": commit}),
        )?;
        Signal::raise_lasting(change, Draft { evidence: last_lines(reason), ..draft })?;
        Ok(Blocker::Signal(subject))
    }

    /// A worker has seen that a broken branch is no longer at the commit that failed.
    pub(super) fn branch_moved(&self, change: &mut Change, broken: &BrokenBranch) -> Result<Reply> {
        if Controls::load(change)?.broken.contains(broken) {
            self.mend(change, &broken.subject())?;
        }
        Ok(Reply::of(Code::Ok))
    }

    /// The fault with this subject may have gone: its signal is cleared, and the tasks that it blocked go on.
    pub(super) fn mend(&self, change: &mut Change, subject: &str) -> Result<()> {
        if !Signal::is_known(change.store(), subject)? {
            return Ok(());
        }
        Signal::clear(change, subject)?;
        self.retry(change, DOCKET, subject)
    }

    pub(super) fn retry(&self, change: &mut Change, by: &str, subject: &str) -> Result<()> {
        let mut controls = Controls::load(change)?;
        if let Some(at) = controls.broken.iter().position(|broken| broken.subject() == subject) {
            let branch = controls.broken.remove(at).branch;
            controls.save(change)?;
            change.log(None, by, "fleet.branch_retried", json!({"branch": branch}))?;
        }
        let blocked: Vec<Task> =
            parse_all(change.store().tasks("blocked", "", 0, i64::MAX.cast_unsigned())?)?;
        let is_meant = |task: &Task| matches!(&task.blocker, Some(Blocker::Signal(own)) if own == subject);
        blocked.into_iter().filter(is_meant).try_for_each(|mut task| self.reopen(change, by, &mut task))
    }

    pub(super) fn note_spinning(
        &self,
        change: &mut Change,
        id: TaskId,
        lease: &LeaseToken,
        how: &str,
        evidence: &[String],
    ) -> Result<Reply> {
        let (task, _) = held!(self, change, id, lease, None);
        let masked = |text: &str| self.redactor.text(text).excerpt(500).to_string();
        if let Some(run) = task.holder() {
            let evidence = evidence.iter().take(MOST_EVIDENCE).map(|line| masked(line)).collect();
            Signal::raise(change, Draft::of_spinning(&task, run, &masked(how), evidence))?;
        }
        Ok(Reply::ok(task))
    }
}

/// Once the family keeps crashing, it gives the blocker for the tasks that use up their attempts on that.
fn count_crash(
    change: &mut Change,
    task: &Task,
    run: &TaskRun,
    family: &str,
    reason: &Redacted,
) -> Result<Option<Blocker>> {
    let (mut record, subject) = (FamilyRecord::load(change, family)?, crash_subject(family));
    let last_delivery = record.spending.get(&run.role).and_then(|watched| watched.last_delivery);
    let failed_before_that = |earlier: &TaskRun| {
        earlier.failed
            && (&earlier.family, &earlier.stage) == (&run.family, &run.stage)
            && Some(earlier.until) < last_delivery
    };
    // The agent works on other tasks, so the fault is this one's, and other deliveries must not keep unblocking it.
    if task.runs.iter().any(failed_before_that) {
        return Ok(None);
    }
    record.crashes.drain(..record.crashes.len().saturating_sub(CRASHES_IN_A_ROW - 1));
    record.crashes.push(format!("{}: {}", task.id, last_lines(reason).join(" ")));
    record.save(change)?;
    if record.crashes.len() < CRASHES_IN_A_ROW {
        return Ok(None);
    }
    let summary = format!("the agent of {family} keeps crashing: {}", reason.excerpt(300));
    let draft =
        Draft { evidence: record.crashes, ..Draft::new(SignalKind::Crashing, subject.clone(), summary) };
    Signal::raise_lasting(change, Draft { worker: None, ..draft.about(task, run) })?;
    Ok(Some(Blocker::Signal(subject)))
}

fn note_obstruction(
    change: &mut Change,
    (task, run, family): (&Task, &TaskRun, &str),
    cause: &Cause,
    reason: &Redacted,
) -> Result<()> {
    let was_given_back = |earlier: &&TaskRun| earlier.outcome == Some(Outcome::Released) && !earlier.failed;
    let in_a_row = 1 + task.runs.iter().rev().skip(1).take_while(was_given_back).count();
    if matches!(cause, Cause::Outage) && in_a_row < OUTAGES_IN_A_ROW {
        return Ok(());
    }
    let summary = format!("{family} cannot go on as {}: {}", run.role, reason.excerpt(500));
    let draft = Draft::new(SignalKind::Obstructed, obstruction_subject(family, &run.role), summary);
    Signal::raise_lasting(change, draft.about(task, run))
}

fn last_lines(output: &Redacted) -> Vec<String> {
    let lines: Vec<_> =
        output.excerpt(2000).lines().filter(|line| !line.trim().is_empty()).map(str::to_owned).collect();
    lines[lines.len().saturating_sub(MOST_EVIDENCE)..].to_vec()
}
