//! Reads the log back to the start of a period, and loads the tasks that changed in it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use jiff::Timestamp;

use crate::audit::{DOCKET, Entry, action_of};
use crate::base::clock::{SLACK, after};
use crate::base::error::Result;
use crate::board::change::{load, parse_all};
use crate::board::{Cause, Task, TaskId, TaskRun};
use crate::store::{Direction, Store};

const PAGE: u64 = 500;

/// A task, and the number of one of its runs.
pub(super) type RunId = (TaskId, u32);

#[derive(Default)]
pub(super) struct Period {
    pub(super) since: Timestamp,
    pub(super) until: Timestamp,
    /// By id.
    pub(super) tasks: Vec<Task>,
    /// The latest report of usage of each run that made one.
    pub(super) reports: BTreeMap<RunId, Entry>,
    /// What docket did to families by itself, newest first.
    pub(super) about_families: Vec<Entry>,
    causes: BTreeMap<RunId, Cause>,
}

/// The log keeps no finer time.
fn in_milliseconds(time: Timestamp) -> Timestamp {
    Timestamp::from_millisecond(time.as_millisecond()).unwrap_or(time)
}

/// Most entries are about calls, and need not be parsed.
fn time_of(entry: &[u8]) -> Option<Timestamp> {
    let rest = entry.split(|byte| *byte == b',').nth(1)?.strip_prefix(br#""ts":""#)?;
    std::str::from_utf8(rest.strip_suffix(b"\"")?).ok()?.parse().ok()
}

pub(super) fn run_of(entry: &Entry) -> Option<RunId> {
    Some((entry.text("task").parse().ok()?, entry.detail["run"].as_u64()?.try_into().ok()?))
}

impl Period {
    pub(super) fn read(store: &Store, since: Timestamp, now: Timestamp) -> Result<Self> {
        let mut period =
            Self { since: in_milliseconds(since), until: in_milliseconds(now), ..Self::default() };
        let (mut changed, mut is_whole) = (BTreeSet::new(), store.first_seq()? <= 1);
        store.each_entry(Direction::NewestFirst, |_, entry| {
            let Some(time) = time_of(entry) else { return ControlFlow::Continue(()) };
            // A clock that was corrected puts entries a little out of order.
            if after(time, SLACK) < period.since {
                is_whole = true;
                return ControlFlow::Break(());
            }
            let is_about_board = action_of(entry).is_some_and(|action| {
                (action.starts_with(b"task.") && action != crate::audit::TASK_HEARTBEAT.as_bytes())
                    || action.starts_with(b"family.")
            });
            if is_about_board
                && period.contains(time)
                && let Ok(entry) = serde_json::from_slice::<Entry>(entry)
            {
                changed.extend(entry.text("task").parse::<TaskId>());
                period.note(entry);
            }
            ControlFlow::Continue(())
        })?;
        if is_whole {
            for id in changed {
                period.tasks.extend(load(store, id)?.map(|(task, _)| task));
            }
        } else {
            period.look_through_board(store, &changed)?;
        }
        Ok(period)
    }

    fn note(&mut self, entry: Entry) {
        match (entry.action.as_str(), run_of(&entry)) {
            ("task.spent", Some(run)) => _ = self.reports.entry(run).or_insert(entry),
            ("family.resting" | "family.revoked", _) if entry.actor == DOCKET => {
                self.about_families.push(entry)
            }
            (_, Some(run)) => {
                let cause = serde_json::from_value(entry.detail["cause"].clone());
                self.causes.extend(cause.ok().map(|cause| (run, cause)));
            }
            _ => {}
        }
    }

    /// For a period whose first entries have gone to an archive.
    fn look_through_board(&mut self, store: &Store, changed: &BTreeSet<TaskId>) -> Result<()> {
        let mut last = 0;
        loop {
            let mut page: Vec<Task> = parse_all(store.tasks("", "", last, PAGE)?)?;
            let Some(end) = page.last() else { return Ok(()) };
            last = end.id.0;
            page.retain(|task| {
                changed.contains(&task.id) || task.runs.iter().any(|run| run.until >= self.since)
            });
            self.tasks.append(&mut page);
        }
    }

    pub(super) fn contains(&self, time: Timestamp) -> bool {
        (self.since..=self.until).contains(&in_milliseconds(time))
    }

    pub(super) fn saw_the_end_of(&self, run: &TaskRun) -> bool {
        run.outcome.is_some() && self.contains(run.until)
    }

    /// Why a run was interrupted, if its worker said so.
    pub(super) fn cause_of(&self, task: &Task, run: &TaskRun) -> Option<&Cause> {
        self.causes.get(&(task.id, run.number))
    }
}
