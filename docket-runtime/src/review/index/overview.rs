//! How much has happened since some time.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Current, TaskSummary, ingest};
use crate::audit::{CALL_ALLOWED, CALL_DELEGATED, Entry};
use crate::base::error::Result;

const LATEST_DONE: usize = 10;
const EVENTS: [&str; 5] = ["allowed", "refused", "asked", "done", "failed"];

/// What happened in a period, counted from the start of its first minute.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Activity {
    calls_allowed: u64,
    calls_refused: u64,
    /// The requests that were made for a person.
    requests: u64,
    tasks_done: u64,
    /// The attempts that failed, or whose work was sent back.
    attempts_failed: u64,
    /// The latest ten of the tasks that were done.
    latest_done: Vec<TaskSummary>,
}

pub(super) fn events_of(entry: &Entry) -> impl Iterator<Item = &'static str> {
    let action = entry.action.as_str();
    let happened = [
        action == CALL_ALLOWED || action == CALL_DELEGATED,
        ingest::is_final_refusal(entry),
        action == "approval.requested",
        action == "task.advanced" && entry.text("status") == "done",
        action == "task.rejected" || (action.starts_with("task.") && entry.detail["failed"] == true),
    ];
    EVENTS.into_iter().zip(happened).filter_map(|(event, has_happened)| has_happened.then_some(event))
}

impl Current<'_> {
    pub(crate) fn activity(&self, since: Timestamp) -> Result<Activity> {
        let tallies = self.file.tallies_from(since.as_second().div_euclid(60))?;
        let [calls_allowed, calls_refused, requests, tasks_done, attempts_failed] =
            EVENTS.map(|event| tallies.iter().find(|(name, _)| name == event).map_or(0, |(_, times)| *times));
        let done = self.file.tasks_done_from(since.as_millisecond(), LATEST_DONE)?;
        let latest_done = done.iter().map(|body| serde_json::from_str(body)).collect::<Result<_, _>>()?;
        Ok(Activity { calls_allowed, calls_refused, requests, tasks_done, attempts_failed, latest_done })
    }
}
