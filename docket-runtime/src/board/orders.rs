//! The verbs that only a person may use.

use serde_json::json;

use super::change::{Change, load, parse_all};
use super::record::{FamilyRecord, Revocation};
use super::{
    BoardCore, Code, Execution, Outcome, Reply, Signal, SignalAction, Status, Task, TaskId, TaskRun,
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
    /// Blocks or cancels a task, and ends any lease on it.
    pub(super) fn stop(
        &self,
        change: &mut Change,
        by: &str,
        id: TaskId,
        how: Outcome,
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
        self.end_attempt(change, id, &mut recent)?;
        let run = self.end_run(change, &mut task, how, reason.clone())?;
        (task.status, task.reason, task.parked_on) = (status, reason, None);
        change.record(
            &task,
            by,
            &format!("task.{how}"),
            json!({"run": run.map(|run| run.number), "reason": task.reason}),
        )?;
        if task.has_ended() {
            self.free_dependents(change, &task)?;
        }
        Ok(Reply::ok(task))
    }

    pub(super) fn unblock(&self, change: &mut Change, by: &str, id: TaskId) -> Result<Reply> {
        let Some((mut task, _)) = self.settled(change, id)? else { return Ok(Reply::no_such_task()) };
        if task.has_ended() {
            return Ok(Reply::no(Code::IllegalTransition, format!("{id} is {}", task.status)));
        }
        // A task that is ready may still be barred to every worker that is left.
        if task.status == Status::Blocked
            || (task.status == Status::Ready && task.tries.contains_key(&task.stage))
        {
            task.tries.remove(&task.stage);
            task.reason =
                self.masked(task.reason.map(|was| format!("{by} unblocked it. Before that: {was}")));
            task.offer(&*self.workflow_of(change, &task)?, change.now());
            change.record(&task, by, "task.unblocked", json!({}))?;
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

    /// For a worker that has let the task go by itself, and could otherwise claim it again.
    fn keep_away(
        &self,
        change: &mut Change,
        by: &str,
        id: TaskId,
        is_theirs: impl Fn(&TaskRun) -> bool,
    ) -> Result<()> {
        let Some((mut task, _)) = load(change.store(), id)?.filter(|(task, _)| !task.has_ended()) else {
            return Ok(());
        };
        let Some(TaskRun { stage, worker, .. }) = task.runs.iter().rfind(|run| is_theirs(run)).cloned()
        else {
            return Ok(());
        };
        if !task.tries.entry(stage).or_default().taken_from.insert(worker.to_lowercase()) {
            return Ok(());
        }
        if task.status == Status::Ready {
            task.offer(&*self.workflow_of(change, &task)?, task.since);
        }
        change.record(&task, by, "task.barred", json!({"worker": worker}))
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
            None => {
                signal.close(change, by, action)?;
                let is_theirs = |run: &TaskRun| {
                    run.family.as_ref() == Some(&signal.family)
                        && run.role == signal.role
                        && signal.worker.as_ref().is_none_or(|worker| *worker == run.worker)
                };
                let is_signalled =
                    |task: &Task| task.id == signal.task && task.holder().is_some_and(is_theirs);
                match action {
                    SignalAction::Dismiss => {}
                    SignalAction::TakeBack => {
                        self.take_back(
                            change,
                            by,
                            is_signalled,
                            &format!("it was taken back: {}", signal.summary),
                            true,
                        )?;
                        self.keep_away(change, by, signal.task, is_theirs)?;
                    }
                    SignalAction::Suspend => drop(self.revoke(change, by, &signal.family, None)?),
                }
            }
        }
        Ok(Reply { signal: Some(signal), ..Reply::of(Code::Ok) })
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
        let is_known = found.is_some() || self.families.0.contains_key(family);
        if !is_known && !parse_all::<Task>(change.store().held_tasks()?)?.iter().any(holds) {
            return Ok(Reply::no(Code::NotFound, "no family has that name; `docket fleet` lists them"));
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
