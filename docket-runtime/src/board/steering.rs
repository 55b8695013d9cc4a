//! How a person changes a task: by answering it, giving it more to spend, or editing it.

use serde_json::json;

use super::budgets::{TreeSpend, budget_subject};
use super::change::{Change, blocked_subject, load};
use super::{
    Blocker, BoardCore, Budget, Code, Reply, Signal, Status, Task, TaskAnswer, TaskEdit, TaskId, repository,
};
use crate::base::error::Result;
use crate::rules::redact::Redacted;

const MOST_ANSWERS_KEPT: usize = 20;

impl Task {
    fn tell(&mut self, by: &str, note: Redacted) {
        let question = self.reason.clone().filter(|_| self.status == Status::Blocked);
        if self.answers.last().is_none_or(|last| last.note != note || question.is_some()) {
            self.answers.drain(..self.answers.len().saturating_sub(MOST_ANSWERS_KEPT - 1));
            self.answers.push(TaskAnswer { by: by.to_owned(), question, note });
        }
    }
}

impl BoardCore {
    pub(super) fn unblock(
        &self,
        change: &mut Change,
        by: &str,
        id: TaskId,
        note: Option<Redacted>,
        budget: Option<Budget>,
    ) -> Result<Reply> {
        let Some((mut task, _)) = self.settled(change, id)? else { return Ok(Reply::no_such_task()) };
        let root = task.root();
        let mut tree = TreeSpend::read(change.store(), root)?;
        let was_over_budget = tree.objection(root).is_some();
        // A task that is done may still have children that its budget blocks.
        if task.has_ended() && !(was_over_budget && note.is_none() && !task.children.is_empty()) {
            return Ok(Reply::no(Code::IllegalTransition, format!("{id} is {}", task.status)));
        }
        tree.budget = budget.or(tree.budget);
        tree.accept_unmeasured();
        if let Some(why) = tree.objection(root).filter(|_| task.status == Status::Blocked || budget.is_some())
        {
            return Ok(Reply::no(Code::Blocked, why));
        }
        let is_told = note.is_some();
        if let Some(note) = note {
            task.tell(by, note);
        }
        // A task that is ready may still be barred to every worker that is left.
        if task.status == Status::Blocked
            || (task.status == Status::Ready && task.tries.contains_key(&task.stage))
        {
            self.reopen(change, by, &mut task)?;
        } else if is_told {
            change.record(
                &task,
                by,
                "task.edited",
                json!({"note": task.answers.last().map(|answer| &answer.note)}),
            )?;
        }
        if was_over_budget || budget.is_some() {
            self.set_budget(change, by, root, tree)?;
        }
        current(change, id)
    }

    /// Offers a blocked task again, with its attempts afresh.
    pub(super) fn reopen(&self, change: &mut Change, by: &str, task: &mut Task) -> Result<()> {
        let note = task
            .answers
            .last()
            .filter(|answer| answer.question == task.reason)
            .map(|answer| answer.note.clone());
        task.tries.remove(&task.stage);
        task.reason =
            self.masked(task.reason.take().map(|was| format!("{by} unblocked it. Before that: {was}")));
        task.offer(&*self.workflow_of(change, task)?, change.now());
        change.record(task, by, "task.unblocked", json!({"note": note}))?;
        Signal::clear(change, &blocked_subject(task.id))
    }

    /// Saves a tree's budget. If that allows more work, the tasks that it had blocked go on; if not, those at work stop.
    fn set_budget(&self, change: &mut Change, by: &str, root: TaskId, tree: TreeSpend) -> Result<()> {
        let Some((mut first, _)) = load(change.store(), root)? else { return Ok(()) };
        tree.save(change, root)?;
        first.budget = tree.budget;
        change.record(
            &first,
            by,
            "task.edited",
            json!({"budget": tree.budget.map_or("none".into(), |budget| json!(budget))}),
        )?;
        if tree.objection(root).is_some() {
            return self.enforce_budgets(change, &first);
        }
        Signal::clear(change, &budget_subject(root))?;
        let mut open = vec![root];
        while let Some(id) = open.pop() {
            let Some((mut task, _)) = load(change.store(), id)? else { continue };
            open.extend(&task.children);
            if task.status == Status::Blocked && task.blocker == Some(Blocker::Budget) {
                self.reopen(change, by, &mut task)?;
            }
        }
        Ok(())
    }

    /// An attempt that is running is not told. The next one is.
    pub(super) fn edit(&self, change: &mut Change, by: &str, edit: TaskEdit) -> Result<Reply> {
        let TaskEdit {
            task: id,
            title,
            body,
            priority,
            needs,
            budget,
            no_budget,
            repository,
            checkout,
            note,
        } = edit;
        let Some((mut task, _)) = self.settled(change, id)? else { return Ok(Reply::no_such_task()) };
        let (workflow, before) = (self.workflow_of(change, &task)?, serde_json::to_value(&task)?);
        if task.has_ended() {
            return Ok(Reply::no(Code::IllegalTransition, format!("{id} is {}", task.status)));
        }
        if repository.is_some() || checkout.is_some() {
            if task.status == Status::Held {
                return Ok(Reply::no(
                    Code::IllegalTransition,
                    format!("a worker holds {id}; block it before you move it"),
                ));
            }
            match repository::choose(change, repository.as_deref(), checkout.as_ref(), &workflow)? {
                Ok(chosen) => (task.terms.repository, task.repository) = (chosen.clone(), chosen),
                Err(no) => return Ok(no),
            }
        }
        task.title = title.map_or(task.title, |title| self.redactor.text(title.trim()));
        task.body = body.map_or(task.body, |body| self.masked_body(&body));
        task.priority = priority.unwrap_or(task.priority);
        task.terms.needs = needs.unwrap_or(task.terms.needs);
        let note = self.masked(note);
        if let Some(note) = &note {
            task.tell(by, note.clone());
        }
        let now = serde_json::to_value(&task)?;
        if now != before || change.has_unsealed_rows() {
            let changed = |name: &str, of: &serde_json::Value, was: &serde_json::Value| {
                (of[name] != was[name]).then(|| of[name].clone())
            };
            let [title, priority, repository] =
                ["title", "priority", "repository"].map(|name| changed(name, &now, &before));
            let body = (now["body"] != before["body"]).then(|| task.body.excerpt(1000));
            let needs = (now["terms"]["needs"] != before["terms"]["needs"]).then_some(&task.terms.needs);
            let detail = json!({"title": title, "body": body, "priority": priority, "needs": needs, "repository": repository, "note": note});
            change.record(&task, by, "task.edited", detail)?;
        }
        let mut tree = TreeSpend::read(change.store(), task.root())?;
        if (budget.is_some() || no_budget) && tree.budget != budget {
            tree.budget = budget;
            self.set_budget(change, by, task.root(), tree)?;
        }
        current(change, id)
    }
}

fn current(change: &Change, id: TaskId) -> Result<Reply> {
    Ok(load(change.store(), id)?.map_or_else(Reply::no_such_task, |(task, _)| Reply::ok(task)))
}
