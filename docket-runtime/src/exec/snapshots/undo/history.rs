//! What some calls did to each path, in order.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::git::is_object;
use super::{Step, UndoPlan, is_folder};
use crate::base::ids::CallId;
use crate::exec::snapshots::{CallChanges, Change, Entry, MovedRef};

/// The changes of a run, or of one call.
pub(crate) struct History {
    /// Each path's changes, oldest first. The key is absolute, and no list is empty.
    pub(in crate::exec::snapshots) paths: BTreeMap<PathBuf, Vec<Change>>,
    /// The call that made each of those changes.
    makers: BTreeMap<PathBuf, Vec<CallId>>,
    /// What changed only while a call was open that may never have run. It is probably the user's work.
    pub(crate) unconfirmed: Vec<(PathBuf, CallId, Change)>,
    /// Empty if there were no calls.
    pub(crate) workspace: PathBuf,
    /// How each ref moved. It has two items if someone else moved it between two calls.
    pub(crate) refs: Vec<MovedRef>,
    pub(crate) rebuilt: BTreeSet<PathBuf>,
    pub(super) started: Timestamp,
    /// The files that vanished and were not kept, by their size.
    vanished: BTreeMap<u64, PathBuf>,
}

impl History {
    pub(crate) fn of(calls: Vec<CallChanges>, unconfirmed: Vec<CallChanges>) -> Self {
        let mut history = Self {
            paths: BTreeMap::new(),
            makers: BTreeMap::new(),
            unconfirmed: Vec::new(),
            workspace: calls
                .first()
                .or(unconfirmed.first())
                .map(|call| call.workspace.clone())
                .unwrap_or_default(),
            refs: Vec::new(),
            rebuilt: BTreeSet::new(),
            started: calls.iter().map(|call| call.at).min().unwrap_or_default(),
            vanished: BTreeMap::new(),
        };
        for call in calls {
            for change in call.changes {
                let path = call.workspace.join(&change.path);
                if let (Some(Entry::NotKept { bytes: bytes @ 1.., .. }), None) =
                    (&change.before, &change.after)
                {
                    history.vanished.insert(*bytes, path.clone());
                }
                history.makers.entry(path.clone()).or_default().push(call.call.clone());
                history.paths.entry(path).or_default().push(change);
            }
            for moved in call.refs {
                match history.refs.iter_mut().rfind(|known| known.name == moved.name) {
                    Some(known) if known.after == moved.before || known.after == moved.after => {
                        known.after = moved.after
                    }
                    _ => history.refs.push(moved),
                }
            }
            history.rebuilt.extend(call.rebuilt.iter().map(|folder| call.workspace.join(folder)));
        }
        history.refs.retain(|moved| moved.before != moved.after);
        for call in unconfirmed {
            let changes = call
                .changes
                .into_iter()
                .map(|change| (call.workspace.join(&change.path), call.call.clone(), change));
            history.unconfirmed.extend(changes.filter(|(path, ..)| !history.paths.contains_key(path)));
        }
        history
    }

    /// The calls that changed a path after someone else last did, newest first.
    pub(super) fn calls_since_last_edit(&self, path: &Path) -> Vec<&str> {
        let Some((changes, makers)) = self.paths.get(path).zip(self.makers.get(path)) else {
            return Vec::new();
        };
        let first =
            (1..changes.len()).rfind(|&number| !has_held(&changes[..number], &changes[number].before));
        makers[first.unwrap_or(0)..].iter().rev().map(CallId::as_str).collect()
    }

    /// Where a rebuildable folder that has gone may be now: in a folder that the calls made, under the same name.
    pub(crate) fn moved_to(&self, rebuildable: &Path) -> Option<PathBuf> {
        let name = rebuildable.file_name().filter(|_| !rebuildable.exists())?;
        let made = self
            .paths
            .iter()
            .filter(|(_, changes)| changes[0].before.is_none() && is_folder(&changes[0].after));
        made.map(|(folder, _)| folder.join(name)).find(|path| path.is_dir())
    }

    pub(crate) fn shown(&self, path: &Path) -> String {
        path.strip_prefix(&self.workspace).unwrap_or(path).to_string_lossy().into_owned()
    }

    /// Whether the calls changed this path, or anything under it.
    pub(crate) fn touches(&self, path: &Path) -> bool {
        self.paths.range(path.to_owned()..).next().is_some_and(|(changed, _)| changed.starts_with(path))
            || self.unconfirmed.iter().any(|(changed, ..)| changed.starts_with(path))
    }

    /// A file that was not kept, which this one may be under a new name. Only their sizes can be compared.
    pub(in crate::exec::snapshots) fn may_be_renamed_from(&self, entry: &Option<Entry>) -> Option<&Path> {
        let Some(Entry::File { bytes, .. }) = entry else { return None };
        self.vanished.get(bytes).map(PathBuf::as_path)
    }

    /// The git folder that a changed path is, or is in.
    pub(crate) fn repository_of<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        let is_outside = !path.starts_with(&self.workspace);
        let is_git_folder = |folder: &&Path| {
            if self.workspace.starts_with(folder) {
                return false;
            }
            if folder.ends_with(".git") {
                // In a submodule or a linked worktree, `.git` is an ordinary file.
                let is_ever_folder = |change: &Change| is_folder(&change.before) || is_folder(&change.after);
                return *folder != path
                    || self.paths.get(path).is_some_and(|all| all.iter().any(is_ever_folder));
            }
            let may_be_bare = is_outside || folder.extension().is_some_and(|ending| ending == "git");
            may_be_bare && folder.join("HEAD").is_file() && folder.join("objects").is_dir()
        };
        path.ancestors().filter(is_git_folder).last()
    }

    /// What a plan will change, in the form of a call's record.
    pub(crate) fn as_call(&self, plan: &UndoPlan, undo: &str) -> CallChanges {
        let as_change = |Step { path, from, to, .. }: &Step| Change {
            path: path.strip_prefix(&self.workspace).unwrap_or(path).to_owned(),
            before: from.clone(),
            after: to.clone(),
            uncertain: false,
        };
        // Where a repository is left as it is, only objects come back.
        let is_state = |step: &Step| {
            step.repository
                .as_deref()
                .is_some_and(|git| self.is_main_repository(git) && !is_object(git, &step.path))
        };
        let moved = if plan.steps.iter().any(is_state) { self.refs.clone() } else { Vec::new() };
        let reversed = |MovedRef { name, before, after }| MovedRef { name, before: after, after: before };
        CallChanges {
            call: undo.into(),
            run: None,
            workspace: self.workspace.clone(),
            at: Timestamp::now(),
            has_reported: true,
            changes: plan.steps.iter().map(as_change).collect(),
            rebuilt: Vec::new(),
            refs: moved.into_iter().map(reversed).collect(),
        }
    }

    /// Whether this git folder is the workspace's own, which [`Self::refs`] is about.
    pub(super) fn is_main_repository(&self, repository: &Path) -> bool {
        repository == self.workspace.join(".git") || !repository.starts_with(&self.workspace)
    }
}

/// Joins each change to the one before it, unless someone else changed the path between the two.
pub(in crate::exec::snapshots) fn net_changes(changes: &[Change]) -> Vec<Change> {
    let mut joined: Vec<Change> = Vec::new();
    for change in changes {
        match joined.last_mut().filter(|last| last.after == change.before) {
            Some(last) => {
                last.after.clone_from(&change.after);
                last.uncertain |= change.uncertain;
            }
            None => joined.push(change.clone()),
        }
    }
    joined.retain(|change| change.before != change.after);
    // Calls that overlapped each have the same change.
    joined.dedup_by(|later, earlier| (&later.before, &later.after) == (&earlier.before, &earlier.after));
    joined
}

/// Whether the path held this before or after one of the changes.
pub(super) fn has_held(changes: &[Change], entry: &Option<Entry>) -> bool {
    changes.iter().any(|change| change.before == *entry || change.after == *entry)
}

/// Whether someone put something new there between two calls. Going back to an earlier state, as an
/// undo of one call does, is nothing new.
pub(super) fn was_edited_between(changes: &[Change]) -> bool {
    (1..changes.len()).any(|number| !has_held(&changes[..number], &changes[number].before))
}
