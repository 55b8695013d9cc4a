//! Adding a task. One that an agent adds under its lease is a child of that agent's task, and is bound by it.

use std::collections::BTreeSet;

use serde_json::json;

use super::budgets::TreeSpend;
use super::change::{Change, load};
use super::signal::Draft;
use super::{
    BoardCore, Code, NewTask, Reply, Signal, SignalKind, Status, Task, TaskId, Terms, Workflow, lease,
    repository,
};
use crate::base::error::{Error, Result};
use crate::rules::redact::Redacted;

impl BoardCore {
    /// `named` is the workflow that it asks for, or else the usual one. A child that asks for none has `None`.
    pub(super) fn add(
        &self,
        change: &mut Change,
        by: &str,
        new: NewTask,
        named: Option<Workflow>,
    ) -> Result<Reply> {
        let key = new.key.as_deref().map(|key| format!("key/{}", crate::base::keys::hashed(key)));
        if let Some(earlier) = key.as_deref().map(|key| change.get::<TaskId>(key)).transpose()?.flatten() {
            return Ok(
                load(change.store(), earlier)?.map_or_else(Reply::no_such_task, |(task, _)| Reply::ok(task))
            );
        }
        let mut parent = match self.parent_of(change, &new, named.as_ref())? {
            Ok(parent) => parent,
            Err(no) => return Ok(no),
        };
        let waiting_for = match unfinished(change, &new.after)? {
            Ok(unfinished) => unfinished,
            Err(no) => return Ok(no),
        };
        let workflow = match (named, &parent) {
            (Some(named), _) => named,
            (None, Some(parent)) => Workflow::clone(&*self.workflow_of(change, parent)?),
            (None, None) => return Err(Error::Internal("no workflow".into())),
        };
        let repository = match &parent {
            Some(parent) => parent.repository.clone().or_else(|| parent.holder()?.repository.clone()),
            None => {
                match repository::choose(change, new.repository.as_deref(), new.checkout.as_ref(), &workflow)?
                {
                    Ok(repository) => repository,
                    Err(no) => return Ok(no),
                }
            }
        };
        let definition = super::definition_of(&serde_json::to_string(&workflow)?);
        if change.store().board_row(&format!("workflow/{definition}"))?.is_none() {
            change.put(format!("workflow/{definition}"), &workflow)?;
        }
        let mut task = Task {
            id: TaskId(change.store().last_task()? + 1),
            title: self.redactor.text(new.title.trim()),
            body: self.masked_body(&new.body),
            stage: workflow.stages[0].name.clone(),
            status: Status::Ready,
            role: None,
            priority: new.priority,
            workflow: workflow.name.clone(),
            definition,
            repository,
            parent: parent.as_ref().map(|parent| parent.id),
            ancestors: parent
                .iter()
                .flat_map(|parent| parent.ancestors.iter().copied().chain([parent.id]))
                .collect(),
            children: Vec::new(),
            budget: new.budget.or(self.settings.task_budget).filter(|_| parent.is_none()),
            spent: Default::default(),
            waiting_for,
            terms: Terms { needs: new.needs, ..Terms::default() },
            since: change.now(),
            commit: None,
            branch: None,
            reviewed: None,
            pull_request: None,
            rejection: None,
            reason: None,
            blocker: None,
            answers: Vec::new(),
            parked_on: None,
            tries: Default::default(),
            runs: Vec::new(),
        };
        task.offer(&workflow, change.now());
        if task.budget.is_some() {
            TreeSpend::with_budget(task.budget).save(change, task.id)?;
        }
        let dependencies = task.waiting_for.iter().map(|first| format!("after/{first}/{}", task.id));
        key.into_iter().chain(dependencies).try_for_each(|key| change.put(key, &task.id))?;
        let detail = json!({
            "title": task.title, "workflow": task.workflow, "priority": task.priority, "after": new.after,
            "needs": task.terms.needs, "repository": task.repository, "parent": task.parent, "budget": task.budget,
        });
        change.record(&task, by, "task.added", detail)?;
        if let Some(parent) = &mut parent {
            parent.children.push(task.id);
            change.record(parent, by, "task.child_added", json!({"child": task.id, "title": task.title}))?;
        }
        Ok(Reply::ok(task))
    }

    pub(super) fn masked_body(&self, body: &str) -> Redacted {
        self.redactor.text(body.trim_start_matches('\u{feff}').replace("\r\n", "\n").trim())
    }

    /// The task whose lease a new one is added under, if that may have this child.
    fn parent_of(
        &self,
        change: &mut Change,
        new: &NewTask,
        named: Option<&Workflow>,
    ) -> Result<Result<Option<Task>, Reply>> {
        let Some(lease) = &new.lease else { return Ok(Ok(None)) };
        let Some((parent, _)) = self.settled(change, lease::task_of(lease))? else {
            return Ok(Err(Reply::no(Code::LeaseLost, "that is no lease")));
        };
        let Some(run) =
            lease::position(&parent, lease).map(|at| &parent.runs[at]).filter(|run| run.outcome.is_none())
        else {
            return Ok(Err(lease::lost(&parent, lease)));
        };
        let no = |why: String| Ok(Err(Reply::no(Code::NotEligible, why)));
        if new.budget.is_some() || new.repository.is_some() {
            return no(format!(
                "a child shares the budget and the repository of {}; leave those out",
                parent.id
            ));
        }
        let own = self.workflow_of(change, &parent)?;
        if let Some(lack) = named.and_then(|named| named.weakness_beside(&own)) {
            return no(format!(
                "a child cannot have a weaker workflow than {}: that one {lack}. Leave the workflow out",
                parent.id
            ));
        }
        let (most, deepest) = (self.settings.children as usize, self.settings.depth as usize);
        let why = match (parent.children.len(), parent.ancestors.len()) {
            (children, _) if children >= most => {
                format!("{} has the {most} children that a task may have (`children`)", parent.id)
            }
            (_, depth) if depth >= deepest => format!(
                "{} is {deepest} levels under {}, and may have no children (`depth`)",
                parent.id,
                parent.root()
            ),
            _ => return Ok(Ok(Some(parent))),
        };
        let root = parent.root();
        let summary = format!("the agents on {root} keep adding tasks, and were stopped");
        let evidence = vec![why.clone(), format!("not added: {}", self.redactor.text(new.title.trim()))];
        let draft =
            Draft { evidence, ..Draft::new(SignalKind::TooManyTasks, format!("children {root}"), summary) };
        Signal::raise(change, draft.about(&parent, run))?;
        no(format!("{why}; do this part of the work yourself, or say what is left"))
    }
}

/// Those of a new task's dependencies that are not done yet.
fn unfinished(change: &Change, after: &[TaskId]) -> Result<Result<BTreeSet<TaskId>, Reply>> {
    let mut waiting_for = BTreeSet::new();
    for id in after {
        match load(change.store(), *id)?.map(|(task, _)| task.status) {
            None => {
                return Ok(Err(Reply::no(Code::NotFound, "a task that it is to wait for does not exist")));
            }
            Some(Status::Cancelled) => {
                return Ok(Err(Reply::no(
                    Code::Blocked,
                    format!("{id} is cancelled, so it will never be done"),
                )));
            }
            Some(Status::Done) => {}
            Some(_) => _ = waiting_for.insert(*id),
        }
    }
    Ok(Ok(waiting_for))
}
