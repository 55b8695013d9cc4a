//! Tells from the log whether a run has been undone.

use std::collections::HashSet;

use jiff::Timestamp;
use serde::Serialize;

use crate::audit::{CALL_FINISHED, Entry, Run, UNDO_FINISHED};
use crate::base::ids::CallId;

/// How much of a run has been taken back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, schemars::JsonSchema)]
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
#[derive(Debug, Clone, Serialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Undo {
    /// Its own id, by which it can be undone.
    pub call: CallId,
    /// When it ended, or else started.
    #[schemars(with = "String")]
    pub at: Timestamp,
    /// The person who ran it.
    pub by: String,
    /// How many paths it put back.
    pub restored: u64,
    /// How many it left as they were.
    pub left: u64,
    /// False if it was killed, or is still at work. Its counts are then 0.
    pub finished: bool,
    /// Whether it was itself undone.
    pub taken_back: bool,
}

/// The undos among a run's entries, and what they add up to.
pub(super) fn undos(run: &Run, entries: &[Entry]) -> (Vec<Undo>, Undone) {
    let of_undos = || entries.iter().filter(|entry| entry.is_of_undo());
    let (mut undos, mut undone) = (Vec::new(), Undone::No);
    let (mut seen, mut taken_back) = (HashSet::new(), HashSet::new());
    // Newest first, since an undo counts only if no later one that counts has taken it back.
    for entry in of_undos().rev().filter(|entry| seen.insert(entry.text("call"))) {
        let count = |field: &str| entry.detail[field].as_u64().unwrap_or_default();
        let (call, target) = (entry.text("call"), entry.text("undoes"));
        let undo = Undo {
            call: call.into(),
            at: entry.ts,
            by: entry.actor.clone(),
            restored: count("restored"),
            left: count("left"),
            finished: entry.action == UNDO_FINISHED,
            taken_back: taken_back.contains(call),
        };
        if target != run.id() && of_undos().any(|other| other.text("call") == target) {
            if !undo.taken_back {
                taken_back.insert(target);
            }
            continue;
        }
        if !undo.taken_back {
            if undo.finished && undo.left == 0 && aims_at_all(entry, run, entries) {
                undone = Undone::Yes;
            } else if undone == Undone::No && (undo.restored > 0 || !undo.finished) {
                undone = Undone::Partly;
            }
        }
        undos.insert(0, undo);
    }
    (undos, undone)
}

/// Whether an undo set out to take back every call of the run that changed something.
fn aims_at_all(undo: &Entry, run: &Run, entries: &[Entry]) -> bool {
    let has_changes = |entry: &&Entry| {
        entry.action == CALL_FINISHED
            && !(entry.list("changed").is_empty() && entry.list("commits").is_empty())
    };
    let is_covered = |outcome: &Entry| {
        outcome.seq < undo.seq && [&run.name, outcome.text("call")].contains(&undo.text("undoes"))
    };
    undo.list("paths").is_empty() && entries.iter().filter(has_changes).all(is_covered)
}
