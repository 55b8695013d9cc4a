//! Searches, filters and counts the tasks.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Current;
use super::words::Words;
use crate::audit::Journal;
use crate::base::error::Result;
use crate::board::{Blocker, Budget, Count, Spent, Status, Task, TaskId, Workflow};
use crate::rules::redact::Redacted;
use crate::store::Store;
use crate::store::index::{IndexFile, IndexedTask, TaskCountRow, TaskFilter};

const MOST_LISTED: usize = 200;
/// A search looks at no more tasks than this for one answer.
const MOST_SEARCHED: usize = 5000;

/// A task, in a line.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct TaskSummary {
    pub(crate) id: TaskId,
    title: Redacted,
    stage: String,
    status: Status,
    role: Option<String>,
    priority: i32,
    repository: Option<String>,
    parent: Option<TaskId>,
    /// Whether it is blocked or parked, or at a stage that only a person may work.
    needs_person: bool,
    /// The start of why it is blocked, parked or cancelled.
    reason: Option<Redacted>,
    blocker: Option<Blocker>,
    /// The worker that has its lease.
    holder: Option<String>,
    spent: Spent,
    budget: Option<Budget>,
    pull_request: Option<Redacted>,
    /// When it last became ready, or its latest run began or ended.
    #[schemars(with = "String")]
    changed_at: Timestamp,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct TaskQuery {
    /// Words to look for in a task's id, title, body, reason and repository.
    q: Option<String>,
    /// A status; or open, for all but done and cancelled.
    status: Option<String>,
    stage: Option<String>,
    repository: Option<String>,
    /// Only those that need a person.
    needs_person: bool,
    /// The `next` of an earlier answer.
    before: Option<TaskId>,
    /// How many to give: 50 by default, and at most 200.
    limit: Option<usize>,
}

/// Tasks, newest first.
#[derive(Serialize, JsonSchema)]
pub(crate) struct FoundTasks {
    pub(crate) tasks: Vec<TaskSummary>,
    /// How many pass the filters, whatever words are looked for.
    total: u64,
    /// The `before` that gives the next ones. Absent if there are no more. A search may give it with few tasks, or none.
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<TaskId>,
}

impl TaskQuery {
    pub(crate) fn for_people(limit: Option<usize>) -> Self {
        Self { needs_person: true, limit, ..Self::default() }
    }
}

impl TaskSummary {
    fn of(task: &Task) -> Self {
        let is_for_people = task.status == Status::Ready && task.terms.people;
        let of_run =
            task.runs.last().map(|run| if run.outcome.is_some() { run.until } else { run.started_at });
        Self {
            id: task.id,
            title: task.title.clone(),
            stage: task.stage.clone(),
            status: task.status,
            role: task.role.clone(),
            priority: task.priority,
            repository: task.repository.clone(),
            parent: task.parent,
            needs_person: is_for_people || matches!(task.status, Status::Blocked | Status::Parked),
            reason: task.reason.as_ref().map(|reason| reason.excerpt(1000)),
            blocker: task.blocker.clone(),
            holder: task.holder().map(|run| run.worker.clone()),
            spent: task.spent,
            budget: task.budget,
            pull_request: task.pull_request.clone(),
            changed_at: task.since.max(of_run.unwrap_or(task.since)),
        }
    }
}

/// Reads these tasks again, and any that the index lacks, since this machine may not have the archive that tells of them.
pub(super) fn refresh(file: &IndexFile, journal: &Journal, mut ids: BTreeSet<TaskId>) -> Result<()> {
    let known = file.tasks_before(u64::MAX, &TaskFilter::default(), 1)?.first().map_or(0, |(id, ..)| *id);
    ids.extend((known + 1..=journal.read(Store::last_task)?).map(TaskId));
    let mut workflows = HashMap::<String, Option<Workflow>>::new();
    for id in ids {
        // A row that is damaged costs only its own task. Verifying the log names it.
        let row = journal.read(|store| store.task(id.0))?;
        let Some(task) = row.and_then(|(body, _)| serde_json::from_str::<Task>(&body).ok()) else { continue };
        if !workflows.contains_key(&task.definition) {
            let stored = journal.read(|store| store.board_row(&format!("workflow/{}", task.definition)))?;
            workflows
                .insert(task.definition.clone(), stored.and_then(|text| serde_json::from_str(&text).ok()));
        }
        let workflow = workflows[&task.definition].as_ref();
        let (summary, repository) = (TaskSummary::of(&task), task.repository.as_deref().unwrap_or_default());
        let reason = task.reason.as_ref().map_or("", |reason| reason.as_str());
        file.put_task(&IndexedTask {
            id: id.0,
            status: &task.status.to_string(),
            stage: &task.stage,
            position: workflow.map_or(u32::MAX, |workflow| workflow.position_of(&task.stage)),
            repository,
            needs_person: summary.needs_person,
            since: summary.changed_at.as_millisecond(),
            body: &serde_json::to_string(&summary)?,
            words: &format!("{id} {} {} {reason} {repository}", task.title, task.body).to_lowercase(),
        })?;
    }
    Ok(())
}

impl Current<'_> {
    pub(crate) fn tasks(&self, query: &TaskQuery) -> Result<FoundTasks> {
        let [status, stage] = [&query.status, &query.stage]
            .map(|name| name.as_deref().unwrap_or_default().trim().to_lowercase());
        let [status, stage, repository] =
            [&*status, &*stage, query.repository.as_deref().unwrap_or_default()]
                .map(|value: &str| Some(value).filter(|value| !value.is_empty()));
        let filter = TaskFilter { status, stage, repository, needs_person: query.needs_person };
        let (words, count) = (Words::of(query.q.as_deref()), query.limit.unwrap_or(50).clamp(1, MOST_LISTED));
        let most = if words.is_empty() { count } else { MOST_SEARCHED };
        let rows = self.file.tasks_before(query.before.map_or(u64::MAX, |id| id.0), &filter, most + 1)?;
        let total = self.file.count_tasks(&filter)?.iter().map(|count| count.tasks).sum();
        let (mut tasks, mut looked_at) = (Vec::new(), None);
        for (place, (id, body, text)) in rows.iter().enumerate() {
            if tasks.len() == count || place == most {
                return Ok(FoundTasks { tasks, total, next: looked_at });
            }
            looked_at = Some(TaskId(*id));
            tasks.extend(words.are_in(text).then(|| serde_json::from_str(body)).transpose()?);
        }
        Ok(FoundTasks { tasks, total, next: None })
    }

    /// In the order of the workflows' stages.
    pub(crate) fn task_counts(&self) -> Result<Vec<Count>> {
        let rows = self.file.count_tasks(&TaskFilter::default())?;
        Ok(rows
            .into_iter()
            .map(|TaskCountRow { stage, status, tasks }| Count { stage, status, tasks })
            .collect())
    }

    /// Those that tasks belong to.
    pub(crate) fn repositories(&self) -> Result<Vec<String>> {
        self.file.repositories()
    }
}
