//! The verbs that only a person may use.

use std::collections::BTreeSet;

use serde_json::json;

use super::change::{Change, blocked_subject, load, parse_all};
use super::record::{FamilyRecord, Revocation};
use super::{
    Blocker, BoardCore, Code, Execution, Outcome, Reply, Signal, SignalAction, SignalKind, Status, Task,
    TaskId, TaskRun,
};
use crate::base::error::Result;
use crate::rules::redact::Redacted;

impl super::Board {
    /// A misspelt role would be revoked to no effect. In doubt, a role is known, so that nothing keeps a person from revoking.
    pub(super) async fn knows_role(&self, family: &str, role: &str) -> Result<bool> {
        let journal = &self.approvals.journal;
        let Some(Ok(workflows)) = journal.home().map(crate::base::home::Home::workflows) else {
            return Ok(true);
        };
        let key = FamilyRecord::key(family);
        let (family_record, held) =
            journal.read_async(move |store| Ok((store.board_row(&key)?, store.held_tasks()?))).await?;
        let family_record: Option<FamilyRecord> =
            family_record.as_deref().map(serde_json::from_str).transpose()?;
        Ok(workflows
            .iter()
            .flat_map(|workflow| &workflow.stages)
            .any(|stage| stage.role.as_deref() == Some(role))
            || family_record.is_some_and(|family_record| family_record.roles.contains_key(role))
            || parse_all::<Task>(held)?.iter().filter_map(Task::holder).any(|run| run.role == role))
    }
}

impl BoardCore {
    pub(super) fn block(
        &self,
        change: &mut Change,
        by: &str,
        id: TaskId,
        blocker: Option<Blocker>,
        reason: Option<Redacted>,
    ) -> Result<Reply> {
        self.stop(change, by, id, (Outcome::Blocked, blocker), reason)
    }

    /// Blocks or cancels a task, and ends any lease on it.
    pub(super) fn stop(
        &self,
        change: &mut Change,
        by: &str,
        id: TaskId,
        (how, blocker): (Outcome, Option<Blocker>),
        reason: Option<Redacted>,
    ) -> Result<Reply> {
        let Some((mut task, mut recent)) = self.settled(change, id)? else {
            return Ok(Reply::no_such_task());
        };
        let status = if how == Outcome::Cancelled { Status::Cancelled } else { Status::Blocked };
        if task.status == status {
            return Ok(Reply::ok(task));
        }
        if task.has_ended() {
            return Ok(Reply::no(Code::IllegalTransition, format!("{id} is {}", task.status)));
        }
        if task.terms.alone_in.is_some()
            && task.holder().is_some_and(|run| run.execution == Execution::Publishing && run.worker != by)
        {
            return Ok(Reply::no(
                Code::IllegalTransition,
                format!("{id} is being merged at this moment, so it is too late for that"),
            ));
        }
        let unknown = self.end_attempt(change, id, &mut recent)?;
        let run = self.end_run(change, &mut task, how, reason.clone())?;
        (task.status, task.reason, task.parked_on, task.blocker) = (status, reason, None, blocker);
        // More budget must not send it on while nobody knows what its last attempt did.
        if task.blocker == Some(Blocker::Budget) && !unknown.is_empty() {
            self.hold_if_unknown(&mut task, &unknown);
            task.blocker = None;
        }
        change.record(
            &task,
            by,
            &format!("task.{how}"),
            json!({"run": run.map(|run| run.number), "reason": task.reason}),
        )?;
        if task.has_ended() {
            Signal::clear(change, &blocked_subject(id))?;
            Signal::clear(change, &super::budgets::budget_subject(id))?;
            self.free_dependents(change, &task)?;
        }
        Ok(Reply::ok(task))
    }

    fn take_back(
        &self,
        change: &mut Change,
        by: &str,
        is_meant: impl Fn(&Task) -> bool,
        why: &str,
        is_failure: bool,
    ) -> Result<()> {
        for held in parse_all::<Task>(change.store().held_tasks()?)?.into_iter().filter(is_meant) {
            let Some((mut task, mut recent)) = load(change.store(), held.id)? else { continue };
            self.drop_run(
                change,
                &mut task,
                &mut recent,
                (by, Outcome::TakenBack),
                self.masked(why.to_owned()),
                is_failure,
            )?;
        }
        Ok(())
    }

    /// Bars the signal's worker from the task. If it is about a whole family, it bars that.
    fn keep_away(&self, change: &mut Change, by: &str, id: TaskId, signal: &Signal) -> Result<()> {
        let Some((mut task, _)) = load(change.store(), id)?.filter(|(task, _)| !task.has_ended()) else {
            return Ok(());
        };
        let Some(TaskRun { stage, worker, .. }) = task.runs.iter().rfind(|run| signal.is_about(run)).cloned()
        else {
            return Ok(());
        };
        let tries = task.tries.entry(stage).or_default();
        let family = signal.family.clone().filter(|_| signal.worker.is_none());
        let is_new_family = family.clone().is_some_and(|family| tries.taken_from_families.insert(family));
        if !tries.taken_from.insert(worker.to_lowercase()) && !is_new_family {
            return Ok(());
        }
        if task.status == Status::Ready {
            task.offer(&*self.workflow_of(change, &task)?, task.since);
        }
        change.record(&task, by, "task.barred", json!({"worker": worker, "family": family}))
    }

    fn take_back_for(&self, change: &mut Change, by: &str, signal: &Signal) -> Result<()> {
        let is_meant = |task: &Task| {
            task.holder().is_some_and(|run| signal.is_about(run))
                && (signal.worker.is_none() || signal.task == Some(task.id))
        };
        let held = parse_all::<Task>(change.store().held_tasks()?)?;
        let tasks: BTreeSet<_> =
            held.iter().filter(|task| is_meant(task)).map(|task| task.id).chain(signal.task).collect();
        self.take_back(change, by, is_meant, &format!("it was taken back: {}", signal.summary), true)?;
        tasks.into_iter().try_for_each(|id| self.keep_away(change, by, id, signal))
    }

    pub(super) fn answer(
        &self,
        change: &mut Change,
        by: &str,
        id: &str,
        action: SignalAction,
    ) -> Result<Reply> {
        let Some(mut signal) = Signal::load(change.store(), id)? else {
            return Ok(Reply::no(
                Code::NotFound,
                "no signal has that id; `docket signals` lists the open ones",
            ));
        };
        match &signal.answer {
            Some((earlier, _)) if *earlier == action => {}
            Some((earlier, person)) => {
                return Ok(Reply::no(
                    Code::IllegalTransition,
                    format!("{person} has answered {} already: {earlier}", signal.id),
                ));
            }
            None if !signal.actions.contains(&action) => {
                let actions: Vec<_> = signal.actions.iter().map(ToString::to_string).collect();
                return Ok(Reply::no(
                    Code::IllegalTransition,
                    format!("the answers to {} are: {}", signal.id, actions.join(", ")),
                ));
            }
            None => {
                signal.close(change, by, action)?;
                match (action, &signal.family) {
                    (SignalAction::TakeBack, _) => self.take_back_for(change, by, &signal)?,
                    (SignalAction::Suspend, Some(family)) => drop(self.revoke(change, by, family, None)?),
                    (
                        SignalAction::Dismiss
                        | SignalAction::Suspend
                        | SignalAction::Cleared
                        | SignalAction::Retry,
                        _,
                    ) => {}
                }
                // Once a family that crashes is suspended, others may try the tasks that it has used up.
                if action == SignalAction::Retry
                    || (action, signal.kind) == (SignalAction::Suspend, SignalKind::Crashing)
                {
                    self.retry(change, by, &signal.subject)?;
                }
            }
        }
        Ok(Reply { signal: Some(signal), ..Reply::of(Code::Ok) })
    }

    /// An order for a misspelt family would have no effect.
    pub(super) fn knows_family(&self, change: &Change, family: &str) -> Result<bool> {
        if self.families.0.contains_key(family)
            || change.store().board_row(&FamilyRecord::key(family))?.is_some()
        {
            return Ok(true);
        }
        let held = parse_all::<Task>(change.store().held_tasks()?)?;
        let holds = held.iter().filter_map(Task::holder).any(|run| run.family.as_deref() == Some(family));
        Ok(holds
            || super::workers::Job::all_alive(change.store(), &held, change.now())?
                .iter()
                .any(|job| job.family == family))
    }

    /// The family loses the tasks that it holds, which is no failure of theirs.
    pub(super) fn revoke(
        &self,
        change: &mut Change,
        by: &str,
        family: &str,
        role: Option<&str>,
    ) -> Result<Reply> {
        let found = change.get::<FamilyRecord>(&FamilyRecord::key(family))?;
        let holds = |task: &Task| {
            task.holder().is_some_and(|run| {
                run.family.as_deref() == Some(family) && role.is_none_or(|role| role == run.role)
            })
        };
        if !self.knows_family(change, family)? {
            return Ok(Reply::no_such_family());
        }
        let mut family_record = found.unwrap_or_else(|| FamilyRecord::of(family));
        let is_new = match role {
            Some(role) => {
                family_record.in_role(role).revoked.replace(Revocation::ForGood) != Some(Revocation::ForGood)
            }
            None => !std::mem::replace(&mut family_record.suspended, true),
        };
        if is_new {
            family_record.save(change)?;
            let action = if role.is_some() { "family.revoked" } else { "family.suspended" };
            change.log(None, by, action, json!({"family": family, "role": role}))?;
            self.take_back(change, by, holds, "its family was stopped", false)?;
        }
        Ok(Reply::of(Code::Ok))
    }
}
