//! One task, with all that its page shows; and a person's turn at it.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::Shared;
use super::access::Bearer;
use super::board::{problem_of, with_status};
use super::problem::{Body, Problem, parse};
use crate::approval::State as RequestState;
use crate::audit::Entry;
use crate::base::error::Result;
use crate::base::ids::RequestToken;
use crate::board::{History, MOST_IN_A_TIMELINE, Reply, Spent, Standing, Task, TaskId, Workflow};
use crate::channel::Scope;
use crate::rules::redact::Redacted;

/// A task with its entries in the log.
#[derive(Serialize, JsonSchema)]
pub(super) struct TaskWithTimeline {
    #[serde(flatten)]
    task: Task,
    /// What it and the other tasks that share its budget have spent.
    spent_in_all: Spent,
    /// Its latest 2,000 entries, oldest first. Empty for an agent's token.
    timeline: Vec<TimelineEntry>,
    /// Absent for an agent's token.
    #[serde(skip_serializing_if = "Option::is_none")]
    context: Option<TaskContext>,
}

#[derive(Serialize, JsonSchema)]
struct TimelineEntry {
    #[serde(flatten)]
    entry: Entry,
    /// What the entry is about, in words.
    subject: String,
    /// Its other details, in words.
    remarks: String,
}

/// What a task waits for, where it may go, and what it is linked to.
#[derive(Serialize, JsonSchema)]
struct TaskContext {
    #[serde(flatten)]
    standing: Standing,
    /// Its calls that wait for a person.
    requests: Vec<TaskRequest>,
    /// For each attempt with a call in the timeline, by its `began_with`: the id of its run.
    run_ids: BTreeMap<String, u64>,
    /// Whether older entries may have been left out of the timeline.
    is_timeline_cut: bool,
}

#[derive(Serialize, JsonSchema)]
struct TaskRequest {
    token: RequestToken,
    /// The start of the call.
    rendered: Redacted,
    #[schemars(with = "String")]
    expires_at: Timestamp,
}

pub(super) async fn show(
    state: Shared,
    bearer: Bearer,
    Path(id): Path<TaskId>,
) -> Result<Json<TaskWithTimeline>, Problem> {
    let missing = || Problem(StatusCode::NOT_FOUND, "there is no such task".into());
    let history = state.checkpoint.board().task(id).await?.ok_or_else(missing)?;
    // Other workers' calls, requests and signals are not for an agent to read.
    let context = if bearer.may_look().is_ok() { Some(context_of(&state, &history).await?) } else { None };
    let History { task, spent_in_all, timeline } = history;
    let with_summary =
        |entry: Entry| TimelineEntry { subject: entry.subject(), remarks: entry.remarks(), entry };
    let timeline = timeline.into_iter().filter(|_| context.is_some()).map(with_summary).collect();
    Ok(Json(TaskWithTimeline { task, spent_in_all, timeline, context }))
}

async fn context_of(state: &Shared, history: &History) -> Result<TaskContext> {
    let mut decisions = BTreeMap::new();
    for entry in history.timeline.iter().filter(|entry| entry.is_call_decision()) {
        // An attempt's run is named by its task, a dot, and the number of its first lease.
        if let Some((_, began_with)) = entry.text("run_name").rsplit_once('.') {
            decisions.insert(began_with.to_owned(), entry.text("call").to_owned());
        }
    }
    let run_ids = state.indexed(move |index| {
        let found =
            decisions.into_iter().map(|(attempt, call)| Ok(Some(attempt).zip(index.run_of_call(&call)?)));
        found.filter_map(Result::transpose).collect::<Result<_>>()
    });
    Ok(TaskContext {
        run_ids: run_ids.await?,
        standing: state.checkpoint.board().standing(history).await?,
        requests: pending_requests(state, history).await?,
        is_timeline_cut: history.timeline.len() as u64 == MOST_IN_A_TIMELINE,
    })
}

async fn pending_requests(state: &Shared, history: &History) -> Result<Vec<TaskRequest>> {
    let mut tokens = BTreeSet::new();
    for entry in &history.timeline {
        match entry.action.strip_prefix("approval.") {
            Some("requested") => tokens.insert(entry.text("approval")),
            Some("granted" | "denied" | "expired" | "cancelled") => tokens.remove(entry.text("approval")),
            _ => continue,
        };
    }
    tokens.extend(history.task.parked_on.as_ref().map(|(token, _)| token.as_str()));
    let mut requests = Vec::new();
    for token in tokens {
        let found = state.checkpoint.approvals().get_async(token).await?;
        if let Some(request) = found.ok().filter(|request| request.state == RequestState::Pending) {
            let (rendered, expires_at) = (request.rendered.excerpt(500), request.expires_at);
            requests.push(TaskRequest { token: request.token, rendered, expires_at });
        }
    }
    Ok(requests)
}

pub(super) async fn take_turn(
    state: Shared,
    bearer: Bearer,
    Path(id): Path<TaskId>,
    body: Body,
) -> Result<(StatusCode, Json<Reply>), Problem> {
    bearer.require(&[Scope::Approver])?;
    let person = state.checkpoint.config().approvers.name_of(&bearer.token.name);
    state.checkpoint.board().take_turn(person, id, parse(&body)?).await.map(with_status).map_err(problem_of)
}

/// What a new task may name, and what the list of tasks can be filtered by.
#[derive(Serialize, JsonSchema)]
pub(super) struct TaskOptions {
    workflows: BTreeSet<String>,
    /// The workflow that a task takes unless it names another.
    usual: String,
    /// The paths of the repositories that workers and tasks have come from.
    checkouts: Vec<String>,
    /// Those that tasks are at, in the workflows' order.
    stages: Vec<String>,
    /// Those that tasks belong to.
    repositories: Vec<String>,
}

pub(super) async fn options(state: Shared, bearer: Bearer) -> Result<Json<TaskOptions>, Problem> {
    bearer.may_look()?;
    let board = state.checkpoint.board();
    let (counts, repositories) =
        state.indexed(|index| Ok((index.task_counts()?, index.repositories()?))).await?;
    let mut seen = BTreeSet::new();
    Ok(Json(TaskOptions {
        workflows: Workflow::names(state.checkpoint.core.journal.home())?,
        usual: board.core.settings.workflow.clone(),
        checkouts: board.repositories().await?.into_iter().map(|checkout| checkout.path).collect(),
        stages: counts
            .into_iter()
            .map(|count| count.stage)
            .filter(|stage| seen.insert(stage.clone()))
            .collect(),
        repositories,
    }))
}
