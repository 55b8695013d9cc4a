//! Tells from the log whether a run has been undone.

use std::collections::HashSet;

use jiff::Timestamp;
use serde::Serialize;

use crate::audit::{CALL_FINISHED, Entry, Run, UNDO_FINISHED};
use crate::base::ids::CallId;

/// How much of a run has been taken back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Undone {
    /// Nothing, or each undo was itself undone.
    No,
    /// Some calls or paths, or the run has changed more since.
    Partly,
    /// All that it changed.
    Yes,
}

/// One use of `docket undo`.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Undo {
    /// Its own id, by which it can be undone.
    pub call: CallId,
    /// When it ended.
    pub at: Timestamp,
    /// The person who ran it.
    pub by: String,
    /// How many paths it put back.
    pub restored: u64,
    /// How many it left as they were.
    pub left: u64,
    /// Whether it was itself undone.
    pub taken_back: bool,
}

/// The undos among a run's entries, and what they add up to.
pub(super) fn undos(run: &Run, entries: &[Entry]) -> (Vec<Undo>, Undone) {
    let all: Vec<_> = entries.iter().filter(|entry| entry.action == UNDO_FINISHED).collect();
    let has_changes = |entry: &&Entry| !entry.list("changed").is_empty() || !entry.list("commits").is_empty();
    let changing: Vec<_> =
        entries.iter().filter(|entry| entry.action == CALL_FINISHED).filter(has_changes).collect();
    let (mut undos, mut taken_back, mut undone) = (Vec::new(), HashSet::new(), Undone::No);
    // Newest first, since an undo counts only if no later one that counts has taken it back.
    for entry in all.iter().rev() {
        let count = |field: &str| entry.detail[field].as_u64().unwrap_or_default();
        let (call, target) = (entry.text("call"), entry.text("undoes"));
        let undo = Undo {
            call: call.into(),
            at: entry.ts,
            by: entry.actor.clone(),
            restored: count("restored"),
            left: count("left"),
            taken_back: taken_back.contains(call),
        };
        if all.iter().any(|other| other.text("call") == target) && target != run.id() {
            if !undo.taken_back {
                taken_back.insert(target);
            }
            continue;
        }
        let covers =
            |outcome: &&Entry| outcome.seq < entry.seq && [&run.name, outcome.text("call")].contains(&target);
        if !undo.taken_back && undo.left == 0 && entry.list("paths").is_empty() && changing.iter().all(covers)
        {
            undone = Undone::Yes;
        } else if !undo.taken_back && undo.restored > 0 && undone == Undone::No {
            undone = Undone::Partly;
        }
        undos.insert(0, undo);
    }
    (undos, undone)
}
