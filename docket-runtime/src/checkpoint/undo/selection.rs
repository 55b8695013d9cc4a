//! The run that a person has chosen, and what the snapshots hold of it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::{UndoError, is_undo};
use crate::audit::{CALL_ALLOWED, CALL_FINISHED, Entry, Run};
use crate::base::error::Result;
use crate::exec::snapshots::undo::History;
use crate::exec::snapshots::{CallChanges, Snapshots};
use crate::rules::redact::Redactor;

/// A run or a call, or some of its paths. [`Selection::find`] makes one.
#[derive(Debug, Clone)]
pub struct Selection {
    pub(crate) run: Run,
    /// Whether the person gave its name, rather than mean the latest run.
    pub(crate) is_named: bool,
    /// Empty if this machine's log lacks the run.
    pub(crate) entries: Vec<Entry>,
    /// The person's current folder.
    pub(crate) folder: PathBuf,
    pub(crate) paths: Vec<PathBuf>,
}

/// What the snapshots hold of a selection.
pub(super) struct KeptChanges {
    pub(super) history: History,
    /// The ids of the calls that have a snapshot.
    pub(super) calls: HashSet<String>,
    /// The changes that they do not hold, in words.
    pub(super) gaps: Vec<String>,
    /// Whether some of those gaps are whole calls.
    pub(super) lacks_calls: bool,
}

impl Selection {
    /// All of a run whose entries have been read already.
    #[cfg(feature = "server")]
    pub(crate) fn of_logged_run(run: Run, entries: Vec<Entry>) -> Self {
        Self { folder: run.workspace.clone().into(), run, is_named: true, entries, paths: Vec::new() }
    }

    /// The run, or the one call of it.
    pub fn run(&self) -> &Run {
        &self.run
    }

    /// A host tells docket nothing when its user declines a call, or when it refuses a file tool itself. So
    /// of the calls that reported no end, only a command that was allowed outright is taken to have run.
    fn has_run(&self, call: &CallChanges) -> bool {
        let is_allowed_command = |entry: &Entry| {
            entry.action == CALL_ALLOWED
                && call.call == entry.text("call")
                && entry.detail["spec"]["line"].is_string()
        };
        call.has_reported
            || (self.is_named && call.call == self.run.id())
            || call.run.as_deref().is_some_and(is_undo)
            || self.entries.iter().any(is_allowed_command)
    }

    pub(super) fn changes(&self, snapshots: &Snapshots, redactor: &Redactor) -> Result<KeptChanges> {
        let mut calls = match &self.run.call {
            Some(call) => snapshots.of_call(call)?.into_iter().collect(),
            None => snapshots.of_run(&self.run.name)?,
        };
        let logged: HashSet<_> = self.entries.iter().map(|entry| entry.text("call")).collect();
        // Other workspaces and other owners may have runs with the same name.
        calls.retain(|call| {
            logged.contains(call.call.as_str())
                || self.run.owner.is_none()
                    && redactor.text(&call.workspace.to_string_lossy()).as_str() == self.run.workspace
        });
        let kept: HashSet<_> = calls
            .iter()
            .flat_map(|call| [call.call.to_string(), call.run.clone().unwrap_or_default()])
            .collect();
        let mut gaps = Vec::new();
        let lost = self.entries.iter().filter(|entry| !kept.contains(entry.text("call")));
        let mut evicted = 0;
        for entry in lost {
            if entry.action == CALL_FINISHED && !entry.text("no_snapshot").is_empty() {
                gaps.push(format!(
                    "{} ran without a snapshot: {}",
                    entry.text("call"),
                    entry.text("no_snapshot")
                ));
            } else if entry.action == CALL_FINISHED || entry.text("call") == self.run.name {
                let changed = entry.list("changed").len() + entry.list("commits").len();
                evicted += usize::from(changed > 0 || entry.detail["restored"].as_u64() > Some(0));
            }
        }
        if evicted > 0 {
            gaps.push(format!(
                "the snapshots of {evicted} of its calls have been evicted, or are on another machine"
            ));
        }
        let (ran, unconfirmed) = calls.into_iter().partition(|call| self.has_run(call));
        let (lacks_calls, history) = (!gaps.is_empty(), History::of(ran, unconfirmed));
        for folder in &history.rebuilt {
            let name = history.shown(folder);
            gaps.push(match history.moved_to(folder) {
                Some(place) => format!(
                    "{name}/ is not kept, and seems to be in {}/ now; move it back, or rebuild it",
                    history.shown(&place)
                ),
                None => format!("{name}/ changed, and is not kept because it can be rebuilt"),
            });
        }
        Ok(KeptChanges { history, calls: kept, gaps, lacks_calls })
    }

    /// The absolute form of a path that the person gave, which the run must have changed.
    pub(super) fn changed_path(&self, history: &History, given: &Path) -> Result<PathBuf, UndoError> {
        let mut readings = Vec::new();
        for base in [&self.folder, &history.workspace] {
            let mut path = PathBuf::new();
            for part in base.join(given).iter() {
                if part == ".." { _ = path.pop() } else { path.push(part) }
            }
            // The person may know the workspace by a name that goes through a link.
            let real = path
                .ancestors()
                .skip(1)
                .find_map(|up| Some(up.canonicalize().ok()?.join(path.strip_prefix(up).ok()?)));
            let is_there = path.starts_with(&history.workspace) && path.symlink_metadata().is_ok();
            readings.extend([path].into_iter().chain(real));
            if is_there {
                break;
            }
        }
        readings.into_iter().find(|path| history.touches(path)).ok_or_else(|| {
            let name = self.run.id();
            UndoError::NotFound(format!(
                "{name} has no kept change to {}; `docket diff {name}` shows what it has",
                given.display()
            ))
        })
    }
}
