//! Takes back what some calls changed, and nothing else.
//!
//! 1. [`history`] lists, for each path, what the calls did to it.
//! 2. [`plan`] compares that with what is there now, and leaves whatever someone else has changed.
//! 3. [`git`] makes sure that a repository is taken back whole or not at all.
//! 4. [`apply`] makes the changes, under a snapshot of its own, and [`journal`] lets it survive a kill.
//!
//! All paths here are absolute. They are reached only through [`disk`], which follows no link.

mod apply;
mod disk;
mod git;
mod git_reader;
pub(super) mod git_summary;
pub(super) mod history;
mod journal;
mod plan;

use std::path::PathBuf;

use serde::Serialize;

use super::Entry;
pub(crate) use history::History;
pub(crate) use journal::UndoJournal;

/// What an undo would do. Nothing has been changed yet.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct UndoPlan {
    /// The whole name of the run or the call.
    pub run: String,
    /// The folder that the paths start from.
    pub workspace: String,
    /// What it would change, and what it would leave.
    pub items: Vec<UndoItem>,
    /// What no undo can take back, such as a push, in words.
    pub cannot_undo: Vec<String>,
    /// Whether some of the run's snapshots have been evicted, or were never taken.
    pub lacks_snapshots: bool,
    /// Whether this finishes an undo that was cut short.
    pub resumes: bool,
    #[serde(skip)]
    pub(crate) steps: Vec<Step>,
}

impl UndoPlan {
    /// Whether there is anything to do.
    pub fn has_work(&self) -> bool {
        self.resumes || !self.steps.is_empty()
    }

    /// Whether it takes back every change to a file that was asked for.
    pub fn is_complete(&self) -> bool {
        !self.lacks_snapshots && self.items.iter().all(|item| item.action != UndoAction::Leave)
    }
}

/// One line of a plan: a path, or something in a git repository.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct UndoItem {
    /// What happens to it.
    pub action: UndoAction,
    /// From the workspace, and masked. A folder's ends in `/`.
    pub path: String,
    /// Why it is left, or what happens in git.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// Someone other than the run may have made this change.
    pub uncertain: bool,
}

/// What an undo does with a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum UndoAction {
    /// It gets back what it held before.
    Restore,
    /// The run made it, so it goes.
    Remove,
    /// The run made this folder, but it holds someone else's files.
    Keep,
    /// The run's change to it cannot be taken back safely.
    Leave,
}

/// An undo that has been carried out.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Undone {
    /// Its own name as a run, by which it can be undone in turn.
    pub undo: String,
    /// What it planned to change and could not.
    pub failed: Vec<UndoItem>,
}

/// One change to the disk.
#[derive(Debug, Clone)]
pub(crate) struct Step {
    pub(crate) path: PathBuf,
    /// What must still be there for the step to be taken.
    pub(crate) from: Option<Entry>,
    pub(crate) to: Option<Entry>,
    /// The git folder that it is in.
    pub(crate) repository: Option<PathBuf>,
}

fn is_folder(entry: &Option<Entry>) -> bool {
    matches!(entry, Some(Entry::Folder { .. }))
}
