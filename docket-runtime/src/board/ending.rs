//! What follows when a run ends: its requests, its track record, and where its task goes.

use serde_json::json;

use super::change::{Change, load, parse_all};
use super::recent_calls::RecentCalls;
use super::record::FamilyRecord;
use super::{BoardCore, Outcome, Status, Task, TaskId, TaskRun, Workflow};
use crate::approval::{Scope, State, StoredRequest, end_answers};
use crate::audit::DOCKET;
use crate::base::error::Result;
use crate::rules::redact::Redacted;

impl BoardCore {
    pub(super) fn settle_all(&self, change: &mut Change) -> Result<()> {
        let due = change.store().due_tasks(change.now().as_millisecond())?;
        due.into_iter().try_for_each(|id| self.settled(change, TaskId(id)).map(drop))
    }

    /// The task as it stands now: a lease that has run out is ended, and a parked task whose request has ended is woken.
    pub(super) fn settled(&self, change: &mut Change, id: TaskId) -> Result<Option<(Task, RecentCalls)>> {
        let Some((mut task, mut recent)) = load(change.store(), id)? else { return Ok(None) };
        if let Some(run) = task.holder().filter(|run| !run.has_time_left(change.now())) {
            // A clock that was set back is no fault of the worker.
            let ran_out = change.now().as_millisecond() >= run.until.as_millisecond();
            let why = if ran_out { "its lease ran out" } else { "the clock was set back" };
            let why = self.masked(why.to_owned());
            self.drop_run(change, &mut task, &mut recent, (DOCKET, Outcome::Expired), why, ran_out)?;
        } else if let Some((token, until)) = task.parked_on.clone() {
            let mut stored = StoredRequest::load(change.store(), &token)?;
            stored.iter_mut().try_for_each(|stored| stored.settle(change.transaction, &self.presence))?;
            let request = stored.map(|stored| stored.request);
            if change.now() >= until || request.as_ref().is_none_or(|request| request.state != State::Pending)
            {
                let told = |request: crate::approval::Request| {
                    format!(
                        "it stopped at the call `{}`, which was then {}",
                        request.rendered.excerpt(2000),
                        request.ending()
                    )
                };
                if request
                    .as_ref()
                    .is_none_or(|request| request.state == State::Pending || request.went_unanswered())
                {
                    recent.went_unanswered = true;
                    change.store().set_recent_calls(id.0, Some(&serde_json::to_string(&recent)?))?;
                }
                task.reason = self.masked(request.map(told));
                task.offer(&*self.workflow_of(change, &task)?, change.now());
                change.record(
                    &task,
                    DOCKET,
                    "task.woken",
                    json!({"approval": token, "reason": task.reason}),
                )?;
            }
        }
        Ok(Some((task, recent)))
    }

    /// Ends the run that holds the task, and returns it. The caller moves the task, and records it.
    pub(super) fn end_run(
        &self,
        change: &mut Change,
        task: &mut Task,
        outcome: Outcome,
        note: Option<Redacted>,
    ) -> Result<Option<TaskRun>> {
        let Some(run) = task.runs.last_mut().filter(|run| run.outcome.is_none()) else { return Ok(None) };
        (run.outcome, run.until, run.note) = (Some(outcome), change.now(), note);
        change.store().expect(|| super::expected::rows_for_ending(task, &task.runs[task.runs.len() - 1]));
        self.charge(change, task, task.runs.len() - 1)?;
        let run = task.runs[task.runs.len() - 1].clone();
        if outcome != Outcome::Expired {
            self.keep_alive(change, &run.worker, run.slot, run.started_at)?;
        }
        self.count_run(change, task, &run).map(|()| Some(run))
    }

    /// Cancels the attempt's open requests, and ends its lasting answers. Returns the calls that may have acted on the world, and have no outcome.
    pub(super) fn end_attempt(
        &self,
        change: &mut Change,
        id: TaskId,
        recent: &mut RecentCalls,
    ) -> Result<Vec<Redacted>> {
        let ended = std::mem::take(recent);
        if ended != *recent {
            change.store().set_recent_calls(id.0, None)?;
        }
        end_answers(change.transaction, &Scope::key_of_attempt(id))?;
        for token in &ended.requests {
            let Some(mut stored) = StoredRequest::load(change.store(), token)? else { continue };
            stored.end(change.transaction, State::Cancelled, "its task's lease has ended")?;
            stored.collect(change.transaction)?;
        }
        Ok(ended.unfinished.into_values().collect())
    }

    /// Ends a run that has not delivered. The task is offered again, unless it must wait for a person.
    pub(super) fn drop_run(
        &self,
        change: &mut Change,
        task: &mut Task,
        recent: &mut RecentCalls,
        (actor, outcome): (&str, Outcome),
        reason: Option<Redacted>,
        is_failure: bool,
    ) -> Result<()> {
        let detail = self.end_undelivered(change, task, recent, outcome, reason, is_failure)?;
        detail.map_or(Ok(()), |detail| change.record(task, actor, &format!("task.{outcome}"), detail))
    }

    /// Like [`Self::drop_run`], for a caller that changes the task further. It gives the detail of the entry that the caller must record.
    pub(super) fn end_undelivered(
        &self,
        change: &mut Change,
        task: &mut Task,
        recent: &mut RecentCalls,
        outcome: Outcome,
        reason: Option<Redacted>,
        is_failure: bool,
    ) -> Result<Option<serde_json::Value>> {
        let unknown = self.end_attempt(change, task.id, recent)?;
        if let Some(run) = task.runs.last_mut() {
            run.failed = is_failure;
        }
        let Some(run) = self.end_run(change, task, outcome, reason.clone())? else { return Ok(None) };
        let workflow = self.workflow_of(change, task)?;
        if outcome == Outcome::TakenBack && is_failure {
            task.tries.entry(run.stage.clone()).or_default().taken_from.insert(run.worker.to_lowercase());
        }
        task.reason.clone_from(&reason);
        task.offer(&workflow, change.now());
        if is_failure {
            self.count_failure(change, task, &workflow, run.tier)?;
        }
        self.hold_if_unknown(task, &unknown);
        Ok(Some(
            json!({"run": run.number, "worker": run.worker, "reason": task.reason, "failed": is_failure}),
        ))
    }

    pub(super) fn hold_if_unknown(&self, task: &mut Task, calls: &[Redacted]) {
        if let [first, more @ ..] = calls {
            let more = if more.is_empty() { String::new() } else { format!(", or {} more,", more.len()) };
            let why = format!(
                "nobody knows whether the approved or networked call `{first}`{more} took effect; look, then unblock the task"
            );
            (task.status, task.reason, task.parked_on) = (Status::Blocked, self.masked(why), None);
        }
    }

    /// Opens the task to the next tier. Once a tier has used up its attempts only higher ones may try; if there is none, a person must look.
    pub(super) fn count_failure(
        &self,
        change: &Change,
        task: &mut Task,
        workflow: &Workflow,
        tier: Option<u32>,
    ) -> Result<()> {
        let (role, mut highest) = (task.role.as_deref().unwrap_or_default(), None);
        for (name, family) in
            task.terms.able_families(role, &self.families).filter(|(_, family)| Some(family.tier) > tier)
        {
            if !FamilyRecord::load(change, name)?.is_stopped(role) {
                highest = highest.max(Some(family.tier));
            }
        }
        let tries = task.tries.entry(task.stage.clone()).or_default();
        tries.failed.push(tier);
        tries.dropped_by = tries.dropped_by.max(tier);
        let failed = tries.failed.len();
        let is_spent = tries.failed.iter().filter(|earlier| **earlier == tier).count()
            >= workflow.most_attempts() as usize;
        let moves_up = is_spent && tier.is_some() && highest > tier;
        if moves_up {
            tries.closed_to = tries.closed_to.max(tier);
        }
        task.offer(workflow, change.now());
        if is_spent && !moves_up {
            let last =
                task.reason.as_ref().or(task.rejection.as_ref()).map(|why| format!("; the last: {why}"));
            task.reason = self.masked(format!(
                "{failed} attempts at {} have failed{}",
                task.stage,
                last.unwrap_or_default()
            ));
            task.status = Status::Blocked;
        }
        Ok(())
    }

    /// Tells the tasks that wait for one that has ended.
    pub(super) fn free_dependents(&self, change: &mut Change, ended: &Task) -> Result<()> {
        for id in parse_all::<TaskId>(change.store().board_rows(&format!("after/{}", ended.id))?)? {
            let Some((mut task, _)) = load(change.store(), id)? else { continue };
            change.delete(format!("after/{}/{id}", ended.id))?;
            task.waiting_for.remove(&ended.id);
            if ended.status == Status::Cancelled && !task.has_ended() {
                (task.status, task.reason) = (
                    Status::Blocked,
                    self.masked(format!("it waited for {}, which was cancelled", ended.id)),
                );
            } else if let Some(address) = ended.pull_request.as_ref().filter(|_| !task.has_ended()) {
                let why = format!("it needs the work of {}; merge {address}, and unblock it", ended.id);
                (task.status, task.reason) = (Status::Blocked, self.masked(why));
            } else if task.status == Status::Waiting {
                task.offer(&*self.workflow_of(change, &task)?, change.now());
            }
            change.record(&task, DOCKET, "task.freed", json!({"from": ended.id, "reason": task.reason}))?;
        }
        Ok(())
    }
}
