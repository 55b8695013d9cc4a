//! What the web pages read: the overview, and the lists of runs, tasks and entries. It all comes from the index.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::Query;
use axum::extract::rejection::QueryRejection;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::access::Bearer;
use super::problem::{Problem, bad_request};
use super::{Shared, State};
use crate::base::clock::parse_duration;
use crate::base::error::{Error, Result};
use crate::board::{Controls, Count, Signal, Spent};
use crate::review::index::{
    Activity, Current, FoundEntries, FoundRuns, FoundTasks, LogQuery, RunQuery, TaskQuery,
};

/// A search gives the index back after so many entries, so that it holds up no other page, and ends when its reader has gone.
const SEARCH_STEP: u64 = 5000;
const USUAL_PERIOD: Duration = Duration::from_secs(12 * 3600);
/// Keeps the index close to the log while no page is open.
const CATCH_UP_EVERY: Duration = Duration::from_secs(60);

type Asked<T> = Result<Query<T>, QueryRejection>;

impl State {
    pub(super) async fn indexed<T: Send + 'static>(
        self: &Arc<Self>,
        answer: impl FnOnce(&mut Current) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let state = self.clone();
        off_thread(move || state.index.with(&|| !*state.stopping.borrow(), answer)).await
    }

    /// A failure is left for the next page to meet, which can tell a person of it.
    pub(super) async fn keep_index(self: Arc<Self>) -> std::convert::Infallible {
        loop {
            let _ = self.indexed(|_| Ok(())).await;
            tokio::time::sleep(CATCH_UP_EVERY).await;
        }
    }
}

pub(super) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Internal(error.to_string()))?
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Period {
    /// How far back the counts go, such as `12h`, which is the default.
    period: Option<String>,
}

/// What needs a person besides the requests, what has happened, and what it cost.
#[derive(Serialize, JsonSchema)]
pub(super) struct Overview {
    #[schemars(with = "String")]
    now: Timestamp,
    #[schemars(with = "String")]
    since: Timestamp,
    /// Those that are open, oldest first. A blocked task has one too, unless a person or another signal explains it.
    signals: Vec<Signal>,
    /// The latest 50 tasks that are blocked or parked, or at a stage for people.
    needs_a_person: FoundTasks,
    activity: Activity,
    /// By the runs that began in the period, or in the rest of its first hour.
    spent: Spent,
    controls: Controls,
    /// The board, in the order of the workflows' stages.
    counts: Vec<Count>,
    /// Those that tasks belong to.
    repositories: Vec<String>,
}

pub(super) async fn overview(
    state: Shared,
    bearer: Bearer,
    asked: Asked<Period>,
) -> Result<Json<Overview>, Problem> {
    bearer.may_look()?;
    let period =
        asked.map_err(bad_request)?.period.as_deref().map(parse_duration).transpose().map_err(bad_request)?;
    let (board, now) = (state.checkpoint.board(), state.checkpoint.core.clock.now());
    let since = now.checked_sub(period.unwrap_or(USUAL_PERIOD)).unwrap_or(now);
    let (signals, controls) = board.signals_and_controls().await?;
    let hours = board.spend_since(since).await?;
    let spent = hours
        .iter()
        .flat_map(|hour| hour.families.values())
        .fold(Spent::default(), |all, spent| all.plus(*spent));
    let overview = move |index: &mut Current| {
        let needs_a_person = index.tasks(&TaskQuery::for_people(None))?;
        let (activity, counts, repositories) =
            (index.activity(since)?, index.task_counts()?, index.repositories()?);
        Ok(Overview { now, since, signals, needs_a_person, activity, spent, controls, counts, repositories })
    };
    Ok(Json(state.indexed(overview).await?))
}

pub(super) async fn runs(
    state: Shared,
    bearer: Bearer,
    asked: Asked<RunQuery>,
) -> Result<Json<FoundRuns>, Problem> {
    bearer.may_look()?;
    let Query(query) = asked.map_err(bad_request)?;
    Ok(Json(state.indexed(move |index| index.runs(&query)).await?))
}

pub(super) async fn tasks(
    state: Shared,
    bearer: Bearer,
    asked: Asked<TaskQuery>,
) -> Result<Json<FoundTasks>, Problem> {
    bearer.may_look()?;
    let Query(query) = asked.map_err(bad_request)?;
    Ok(Json(state.indexed(move |index| index.tasks(&query)).await?))
}

pub(super) async fn entries(
    state: Shared,
    bearer: Bearer,
    asked: Asked<LogQuery>,
) -> Result<Json<FoundEntries>, Problem> {
    bearer.may_look()?;
    let Query(mut query) = asked.map_err(bad_request)?;
    let (mut found, mut scan) = (FoundEntries::default(), query.scan.unwrap_or(u64::MAX).max(1));
    loop {
        let (asked, count, step) =
            (query.clone(), query.limit() - found.entries.len(), scan.min(SEARCH_STEP));
        let FoundEntries { entries, next, head } =
            state.indexed(move |index| index.search(&asked, count, step)).await?;
        found.entries.extend(entries);
        (found.next, found.head, query.before, scan) = (next, head, next, scan - step);
        if next.is_none() || scan == 0 || found.entries.len() == query.limit() {
            return Ok(Json(found));
        }
    }
}
