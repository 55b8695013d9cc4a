//! One run: its report and the timeline of its calls.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::access::Bearer;
use super::problem::{Problem, bad_request};
use super::{Shared, State};
use crate::audit::Entry;
use crate::review::index::RunSummary;
use crate::review::timeline::{Timeline, TimelineItem};
use crate::review::{Report, RunEffects, Undo, Undone};

const MOST_CALLS: usize = 500;
const MOST_FILES: usize = 1000;

/// Which part of a run's timeline to give.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct TimelineQuery {
    /// How many of its items to skip.
    from: usize,
    /// How many to give: 100 by default, and at most 500.
    limit: Option<usize>,
    /// Leave out the calls that were allowed without a person, and ended well.
    notable: bool,
}

/// What a run did.
#[derive(Serialize, JsonSchema)]
pub(super) struct RunPage {
    #[serde(flatten)]
    summary: RunSummary,
    /// All who made calls in it.
    agents: BTreeSet<String>,
    /// It lists the first 1,000 files, and counts the others in `unlisted_changes`.
    #[serde(flatten)]
    effects: RunEffects,
    /// How many calls a person approved.
    approved: usize,
    /// How many calls may have run, but have no outcome in the log. Neither has what they changed.
    unknown: usize,
    /// How many ran without a snapshot, so that what they changed is not known.
    without_snapshot: usize,
    undone: Undone,
    undos: Vec<Undo>,
    /// Oldest first.
    timeline: Vec<TimelineItem>,
    /// How many items the timeline has on all its pages.
    timeline_length: usize,
}

impl State {
    pub(super) async fn run(self: &Arc<Self>, id: &str) -> Result<(RunSummary, Vec<Entry>), Problem> {
        let missing = || Problem(StatusCode::NOT_FOUND, "there is no such run; /runs lists their ids".into());
        let id = id.parse().map_err(|_| missing())?;
        self.indexed(move |index| index.run(id)).await?.ok_or_else(missing)
    }
}

pub(super) async fn show(
    state: Shared,
    bearer: Bearer,
    Path(id): Path<String>,
    asked: Result<Query<TimelineQuery>, QueryRejection>,
) -> Result<Json<RunPage>, Problem> {
    bearer.may_look()?;
    let Query(query) = asked.map_err(bad_request)?;
    let (summary, entries) = state.run(&id).await?;
    Ok(Json(super::pages::off_thread(move || Ok(RunPage::of(summary, &entries, &query))).await?))
}

impl RunPage {
    fn of(summary: RunSummary, entries: &[Entry], query: &TimelineQuery) -> Self {
        let (report, mut timeline) = (Report::of(&summary.as_run(), entries), Timeline::of(entries));
        if query.notable {
            timeline.keep_notable();
        }
        let mut effects = report.effects;
        effects.unlisted_changes += effects.changed.len().saturating_sub(MOST_FILES);
        effects.changed.truncate(MOST_FILES);
        Self {
            summary,
            agents: report.agents,
            effects,
            approved: report.approved.len(),
            unknown: report.unknown.len(),
            without_snapshot: report.without_snapshot.len(),
            undone: report.undone,
            undos: report.undos,
            timeline: timeline.page(query.from, query.limit.unwrap_or(100).min(MOST_CALLS)),
            timeline_length: timeline.count(),
        }
    }
}
