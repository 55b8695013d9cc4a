//! The verbs of whoever holds a lease.

use std::time::Duration;

use serde_json::json;

use super::change::Change;
use super::recent_calls::RecentCalls;
use super::verb::LONGEST_BODY;
use super::{
    BoardCore, Code, Execution, LeaseToken, Outcome, Reply, Signal, StageKind, Status, Task, TaskId, lease,
};
use crate::approval::StoredRequest;
use crate::base::clock::after;
use crate::base::error::Result;
use crate::rules::redact::Redacted;

/// Gives the task and its recent calls if the lease is held. Otherwise the calling function returns the refusal.
macro_rules! held {
    ($core:ident, $change:ident, $id:ident, $lease:ident, $wanted:expr) => {
        match $core.held($change, $id, $lease, $wanted)? {
            Ok(held) => held,
            Err(answer) => return Ok(answer),
        }
    };
}
pub(super) use held;

impl BoardCore {
    /// A run that has ended in the `wanted` way already is being retried. Any other late result is logged.
    pub(super) fn held(
        &self,
        change: &mut Change,
        id: TaskId,
        lease: &LeaseToken,
        wanted: Option<Outcome>,
    ) -> Result<Result<(Task, RecentCalls), Reply>> {
        let Some((task, recent)) = self.settled(change, id)? else { return Ok(Err(Reply::no_such_task())) };
        let Some(run) = lease::position(&task, lease).map(|at| &task.runs[at]) else {
            return Ok(Err(lease::lost(&task, lease)));
        };
        Ok(match (run.outcome, wanted) {
            (None, _) => Ok((task, recent)),
            (ended, wanted) if ended == wanted => Err(Reply::ok(task)),
            (ended, wanted) => {
                if wanted.is_some() {
                    let detail = json!({"run": run.number, "result": wanted, "reason": format!("its lease had ended ({})", ended.unwrap_or(Outcome::Expired))});
                    change.log(Some(id), &run.worker, "task.late_result", detail)?;
                }
                let is_blocked = ended == Some(Outcome::Blocked) && task.status == Status::Blocked;
                Err(Reply {
                    code: if is_blocked { Code::Blocked } else { Code::LeaseLost },
                    ..lease::lost(&task, lease)
                })
            }
        })
    }

    pub(super) fn renew(
        &self,
        change: &mut Change,
        id: TaskId,
        lease: &LeaseToken,
        note: Option<Redacted>,
        execution: Option<Execution>,
    ) -> Result<Reply> {
        let (mut task, _) = held!(self, change, id, lease, None);
        let Some(run) = task.runs.last_mut() else { return Ok(Reply::no_such_task()) };
        if let Some(next) = execution.filter(|next| !run.execution.leads_to(*next)) {
            return Ok(Reply::no(
                Code::IllegalTransition,
                format!("a run cannot go from {} to {next}", run.execution),
            ));
        }
        let action = if note.is_some() || execution.is_some() {
            "task.progress"
        } else {
            crate::audit::TASK_HEARTBEAT
        };
        run.until = after(change.now(), Duration::from_millis(run.lease_ms));
        let detail = json!({"run": run.number, "execution": execution, "note": note, "until": format!("{:.3}", run.until)});
        run.is_before_agent &= execution != Some(Execution::Running);
        (run.execution, run.note) = (execution.unwrap_or(run.execution), note.or(run.note.take()));
        let worker = run.worker.clone();
        change.record(&task, &worker, action, detail)?;
        if execution != Some(Execution::Running) {
            return Ok(Reply::ok(task));
        }
        // A budget may have run out while this attempt was being prepared.
        self.enforce_budgets(change, &task)?;
        let (task, _) = held!(self, change, id, lease, None);
        Ok(Reply::ok(task))
    }

    pub(super) fn advance(
        &self,
        change: &mut Change,
        id: TaskId,
        lease: &LeaseToken,
        to: Option<String>,
        (commit, branch): (Option<String>, Option<String>),
        note: Option<Redacted>,
    ) -> Result<Reply> {
        let (mut task, mut recent) = held!(self, change, id, lease, Some(Outcome::Advanced));
        let workflow = self.workflow_of(change, &task)?;
        let stage = workflow.stage(&task.stage);
        let Some(next) = stage.next.iter().find(|next| to.as_ref().is_none_or(|to| to == *next)) else {
            return Ok(Reply::no(
                Code::IllegalTransition,
                format!("from {}, a task may go to: {}", stage.name, stage.next.join(", ")),
            ));
        };
        match stage.kind {
            StageKind::Work => {
                (task.commit, task.branch) =
                    (commit.map(|hash| hash.to_lowercase()).or(task.commit), task.branch.or(branch));
                task.settle_in_repository();
            }
            _ if commit.is_some_and(|hash| Some(hash.to_lowercase()) != task.commit) => {
                return Ok(Reply::no(
                    Code::IllegalTransition,
                    "that is not the task's commit, and only a stage of work may change it",
                ));
            }
            StageKind::Review => {
                (task.reviewed, task.rejection) = (task.commit.clone(), None);
                if let Some(judged) = stage.reject.as_deref().and_then(|stage| task.delivery_at(stage)) {
                    super::record::count_verdict(change, id, judged, true)?;
                }
            }
            StageKind::Shape => {
                let shaped =
                    note.iter().fold(task.body.to_string(), |body, note| format!("{body}\n\n{note}"));
                task.body = self.redactor.text(shaped.trim()).excerpt(2 * LONGEST_BODY);
            }
            StageKind::Integrate => task.pull_request = note.clone().filter(|_| stage.pull_request),
        }
        self.end_attempt(change, id, &mut recent)?;
        let Some(run) = self.end_run(change, &mut task, Outcome::Advanced, note)? else {
            return Ok(Reply::no_such_task());
        };
        (task.stage, task.reason) = (next.clone(), None);
        task.offer(&workflow, change.now());
        let detail = json!({"run": run.number, "from": run.stage, "commit": task.commit, "note": run.note});
        change.record(&task, &run.worker, "task.advanced", detail)?;
        if let Some(family) = run.family.as_deref().filter(|_| run.may_have_used_a_model()) {
            self.mend(change, &super::interruptions::crash_subject(family))?;
        }
        if let Some(family) = &run.family {
            Signal::clear(change, &super::interruptions::obstruction_subject(family, &run.role))?;
        }
        if task.has_ended() {
            self.free_dependents(change, &task)?;
        }
        Ok(Reply::ok(task))
    }

    pub(super) fn reject(
        &self,
        change: &mut Change,
        id: TaskId,
        lease: &LeaseToken,
        reason: Option<Redacted>,
        no_fault: bool,
    ) -> Result<Reply> {
        let (mut task, mut recent) = held!(self, change, id, lease, Some(Outcome::Rejected));
        let workflow = self.workflow_of(change, &task)?;
        let Some(back) = &workflow.stage(&task.stage).reject else {
            return Ok(Reply::no(
                Code::IllegalTransition,
                format!("the stage {} has nowhere to send a task back to; release it", task.stage),
            ));
        };
        let judged = task.delivery_at(back).cloned();
        if let Some(judged) = judged.as_ref().filter(|_| !no_fault) {
            super::record::count_verdict(change, id, judged, false)?;
        }
        self.end_attempt(change, id, &mut recent)?;
        let Some(run) = self.end_run(change, &mut task, Outcome::Rejected, reason.clone())? else {
            return Ok(Reply::no_such_task());
        };
        (task.stage, task.rejection, task.reason, task.reviewed) = (back.clone(), reason, None, None);
        task.offer(&workflow, change.now());
        self.count_failure(
            change,
            &mut task,
            &workflow,
            judged.and_then(|judged| judged.tier).filter(|_| !no_fault),
        )?;
        let detail = json!({"run": run.number, "from": run.stage, "commit": task.commit, "reason": task.rejection, "no_fault": no_fault});
        change.record(&task, &run.worker, "task.rejected", detail).map(|()| Reply::ok(task))
    }

    pub(super) fn release(
        &self,
        change: &mut Change,
        id: TaskId,
        lease: &LeaseToken,
        reason: Option<Redacted>,
        no_fault: bool,
    ) -> Result<Reply> {
        let (mut task, mut recent) = held!(self, change, id, lease, Some(Outcome::Released));
        let worker = task.holder().map(|run| run.worker.clone()).unwrap_or_default();
        // Its agent could not go on without a person, and another attempt would only ask again.
        let lacks_an_answer = !no_fault && (recent.went_unanswered || recent.parked_on.is_some());
        let is_failure = !no_fault && !lacks_an_answer;
        let detail =
            self.end_undelivered(change, &mut task, &mut recent, Outcome::Released, reason, is_failure)?;
        if lacks_an_answer && task.status != Status::Blocked {
            let why = task.reason.take().map(|why| format!(" Then: {why}")).unwrap_or_default();
            let why =
                format!("it needed an approval that nobody gave in time; unblock it to be asked again.{why}");
            (task.status, task.reason) = (Status::Blocked, self.masked(why));
        }
        change.record(&task, &worker, "task.released", detail.unwrap_or_default()).map(|()| Reply::ok(task))
    }

    pub(super) fn block_held(
        &self,
        change: &mut Change,
        id: TaskId,
        lease: &LeaseToken,
        reason: Option<Redacted>,
    ) -> Result<Reply> {
        let (task, _) = held!(self, change, id, lease, Some(Outcome::Blocked));
        let worker = task.holder().map(|run| run.worker.clone()).unwrap_or_default();
        self.block(change, &worker, id, None, reason)
    }

    /// The attempt goes on under a later lease, so its requests stay open.
    pub(super) fn park(&self, change: &mut Change, id: TaskId, lease: &LeaseToken) -> Result<Reply> {
        let (mut task, mut recent) = held!(self, change, id, lease, Some(Outcome::Parked));
        let stored = recent
            .parked_on
            .take()
            .map(|token| StoredRequest::load(change.store(), &token))
            .transpose()?
            .flatten();
        let Some(request) = stored.map(|stored| stored.request) else {
            return Ok(Reply::no(Code::IllegalTransition, "no call under this lease is parked"));
        };
        task.reason =
            self.masked(format!("{} waits for a person: {}", request.token, request.rendered.excerpt(500)));
        let Some(run) = self.end_run(change, &mut task, Outcome::Parked, None)? else {
            return Ok(Reply::no_such_task());
        };
        (task.status, task.parked_on) = (Status::Parked, Some((request.token.clone(), request.expires_at)));
        if recent.unfinished.is_empty() {
            change.store().set_recent_calls(id.0, Some(&serde_json::to_string(&recent.for_next_run())?))?;
        } else {
            let unknown = self.end_attempt(change, id, &mut recent)?;
            self.hold_if_unknown(&mut task, &unknown);
        }
        let detail = json!({"run": run.number, "approval": request.token, "reason": task.reason});
        change.record(&task, &run.worker, "task.parked", detail).map(|()| Reply::ok(task))
    }
}
