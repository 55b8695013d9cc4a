//! Adds up what a run's calls changed, from their outcomes in the log.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::audit::Entry;

/// How a path differs between a run's start and its end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileChange {
    /// It was not there before.
    Added,
    /// Its content, its kind or its permissions differ.
    Modified,
    /// It is gone.
    Deleted,
}

/// A path that a run left different from how it found it.
#[derive(Debug, Clone, Serialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct ChangedFile {
    /// From the workspace, masked.
    pub path: String,
    /// What became of it.
    pub change: FileChange,
    /// Whether someone else may have made the change, as when two calls overlapped.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub uncertain: bool,
}

/// A branch, a tag or the stash, which one call made, moved or deleted.
#[derive(Debug, Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct MovedRef {
    /// Such as `refs/heads/main`.
    #[serde(rename = "ref")]
    pub name: String,
    /// The commit that it pointed at, unless it is new.
    pub before: Option<String>,
    /// The commit that it points at, unless it was deleted.
    pub after: Option<String>,
    /// The first line of that commit's message, if the call's result shows it.
    pub subject: Option<String>,
}

/// What a run changed in its workspace.
#[derive(Debug, Clone, Default, Serialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct RunEffects {
    /// By path. A file that was added and then deleted, or changed and changed back, is left out.
    pub changed: Vec<ChangedFile>,
    /// How many more changes were made by calls that changed too much for the log to list.
    pub unlisted_changes: usize,
    /// The rebuildable folders that changed.
    pub rebuilt: BTreeSet<String>,
    /// The hosts that its commands and the `fetch` tool reached.
    pub hosts: BTreeSet<String>,
    /// Oldest first.
    pub commits: Vec<MovedRef>,
}

/// One item of an outcome's `changed`.
#[derive(Clone, Deserialize)]
struct LoggedChange {
    path: String,
    change: FileChange,
    /// Hashes of the content. There is none for a folder, or for a file that snapshots leave out.
    before: Option<String>,
    after: Option<String>,
    #[serde(default)]
    mode_changed: bool,
    #[serde(default)]
    uncertain: bool,
}

impl RunEffects {
    /// Takes the `call.finished` entries, oldest first.
    pub(super) fn of<'a>(outcomes: impl Iterator<Item = &'a Entry>) -> Self {
        let mut effects = Self::default();
        let mut by_path = BTreeMap::<String, Vec<LoggedChange>>::new();
        for outcome in outcomes {
            for mut change in items::<LoggedChange>(outcome, "changed") {
                change.uncertain |= outcome.detail["uncertain"] == true;
                by_path.entry(change.path.clone()).or_default().push(change);
            }
            effects.unlisted_changes += outcome.unlisted_changes();
            effects.rebuilt.extend(items::<String>(outcome, "rebuilt"));
            effects.hosts.extend(items::<String>(outcome, "hosts"));
            for mut moved in items::<MovedRef>(outcome, "commits") {
                moved.subject = moved.after.as_ref().and_then(|id| subject_in(&outcome.detail["result"], id));
                effects.commits.push(moved);
            }
        }
        effects.changed = by_path.values().filter_map(|changes| net_change(changes)).collect();
        effects
    }
}

fn items<'a, T: Deserialize<'a>>(entry: &'a Entry, field: &str) -> impl Iterator<Item = T> {
    entry.list(field).iter().filter_map(|item| T::deserialize(item).ok())
}

/// What is left of one path's changes, which are given oldest first.
fn net_change(changes: &[LoggedChange]) -> Option<ChangedFile> {
    let (first, last) = (changes.first()?, changes.last()?);
    let is_back_as_it_was = changes.len() > 1
        && first.before.is_some()
        && first.before == last.after
        && !changes.iter().any(|change| change.mode_changed);
    let change = match (first.change, last.change) {
        (FileChange::Added, FileChange::Deleted) => return None,
        (FileChange::Added, _) => FileChange::Added,
        (_, FileChange::Deleted) => FileChange::Deleted,
        _ if is_back_as_it_was => return None,
        _ => FileChange::Modified,
    };
    let uncertain = changes.iter().any(|change| change.uncertain);
    Some(ChangedFile { path: first.path.clone(), change, uncertain })
}

/// Finds the line that `git commit` prints, `[main 1a2b3c4] Subject`, for this commit.
fn subject_in(result: &Value, commit: &str) -> Option<String> {
    match result {
        Value::String(text) => text.lines().find_map(|line| {
            let (branch_and_id, subject) = line.strip_prefix('[')?.split_once("] ")?;
            let id = branch_and_id.rsplit(' ').next()?;
            (id.len() >= 4 && commit.starts_with(id)).then(|| subject.to_owned())
        }),
        Value::Object(fields) => fields.values().find_map(|field| subject_in(field, commit)),
        _ => None,
    }
}
