//! The run that a person has chosen, and what the snapshots hold of it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::UndoError;
use crate::audit::{CALL_FINISHED, Entry, Run};
use crate::base::error::Result;
use crate::exec::snapshots::Snapshots;
use crate::exec::snapshots::undo::History;
use crate::rules::redact::Redactor;

/// A run or a call, or some of its paths. [`Selection::find`] makes one.
#[derive(Debug, Clone)]
pub struct Selection {
    pub(crate) run: Run,
    /// Empty if this machine's log lacks the run.
    pub(crate) entries: Vec<Entry>,
    /// The person's current folder.
    pub(crate) folder: PathBuf,
    pub(crate) paths: Vec<PathBuf>,
}

/// What the snapshots hold of a selection.
pub(super) struct KeptChanges {
    pub(super) history: History,
    /// The changes that they do not hold, in words.
    pub(super) gaps: Vec<String>,
    /// Whether some of those gaps are whole calls.
    pub(super) lacks_calls: bool,
}

impl Selection {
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
            .flat_map(|call| [call.call.as_str(), call.run.as_deref().unwrap_or_default()])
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
        let (lacks_calls, history) = (!gaps.is_empty(), History::of(calls));
        for folder in &history.rebuilt {
            gaps.push(format!(
                "{}/ changed, and is not kept because it can be rebuilt",
                history.shown(folder)
            ));
        }
        Ok(KeptChanges { history, gaps, lacks_calls })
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
