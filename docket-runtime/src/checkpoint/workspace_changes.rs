//! What a call changed in its workspace, and which hosts it reached, as its outcome's entry tells it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::keys::hashed;
use crate::rules::redact::Redactor;

const MOST_LISTED: usize = 200;
const NAME_BYTES: usize = 500;

/// What a call changed, by the snapshot on its caller's machine.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct WorkspaceChanges {
    /// The paths, without git's own files. The log lists 200 at most.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    changed: Vec<ChangedPath>,
    /// If the list is cut: its whole length.
    #[serde(skip_serializing_if = "Option::is_none")]
    changed_count: Option<usize>,
    /// If the list is cut: the SHA-256 of all of it, as JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    changed_digest: Option<String>,
    /// The branches and other refs that moved.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    commits: Vec<MovedBranch>,
    /// The folders of build output that changed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    rebuilt: Vec<String>,
    /// The hosts that its command reached.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    hosts: Vec<String>,
    /// Whether some of this may be another call's doing.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    uncertain: bool,
    /// Why nothing is known of what it changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    no_snapshot: Option<String>,
}

/// One file, link or empty folder that a call changed.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
struct ChangedPath {
    /// From the workspace.
    path: String,
    /// What happened to it.
    change: ChangeKind,
    /// The SHA-256 of what it held, if that was kept.
    before: Option<String>,
    /// The SHA-256 of what it holds afterwards, if that is kept.
    after: Option<String>,
    /// Whether its permissions changed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    mode_changed: bool,
}

/// What happened to a path.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum ChangeKind {
    Added,
    Modified,
    Deleted,
}

/// A ref of the workspace's repository that a call made, moved or deleted.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
struct MovedBranch {
    /// Such as `refs/heads/main`.
    #[serde(rename = "ref")]
    name: String,
    /// The commit that it named.
    before: Option<String>,
    /// The commit that it names afterwards.
    after: Option<String>,
}

impl WorkspaceChanges {
    pub(crate) fn with_hosts(changes: Option<Self>, hosts: impl IntoIterator<Item = String>) -> Option<Self> {
        let hosts = Vec::from_iter(hosts);
        if hosts.is_empty() { changes } else { Some(Self { hosts, ..changes.unwrap_or_default() }) }
    }

    /// Masked and bounded, for the log or a server. A caller may have sent anything in these fields.
    pub(crate) fn masked(mut self, redactor: &Redactor) -> Self {
        if self.changed.len() > MOST_LISTED {
            self.changed_count = Some(self.changed.len());
            self.changed_digest = serde_json::to_string(&self.changed).ok().map(|whole| hashed(&whole));
            self.changed.truncate(MOST_LISTED);
        }
        self.commits.truncate(MOST_LISTED);
        self.rebuilt.truncate(MOST_LISTED);
        self.hosts.truncate(MOST_LISTED);
        let mut names: Vec<_> =
            self.rebuilt.iter_mut().chain(&mut self.hosts).chain(&mut self.no_snapshot).collect();
        let mut hashes = vec![&mut self.changed_digest];
        for ChangedPath { path, before, after, .. } in &mut self.changed {
            names.push(path);
            hashes.extend([before, after]);
        }
        for MovedBranch { name, before, after } in &mut self.commits {
            names.push(name);
            hashes.extend([before, after]);
        }
        for name in names {
            *name = redactor.text(name).excerpt(NAME_BYTES).to_string();
        }
        for hash in hashes {
            hash.take_if(|hash| {
                ![40, 64].contains(&hash.len()) || !hash.bytes().all(|b| b.is_ascii_hexdigit())
            });
        }
        self
    }
}

#[cfg(feature = "builtin")]
mod from_snapshot {
    use std::collections::HashSet;

    use super::{ChangeKind, ChangedPath, MovedBranch, WorkspaceChanges};
    use crate::exec::snapshots::{CallChanges, Change, ContentHash, Entry};

    impl WorkspaceChanges {
        pub(crate) fn unknown(why: String) -> Self {
            Self { no_snapshot: Some(why), ..Self::default() }
        }
    }

    impl From<CallChanges> for WorkspaceChanges {
        fn from(CallChanges { changes, rebuilt, refs, .. }: CallChanges) -> Self {
            // A repository that is made or deleted is listed, but not what is in it.
            let is_listed = |change: &&Change| {
                !change.is_in_git() || (change.path.is_relative() && change.path.ends_with(".git"))
            };
            let parents: HashSet<_> =
                changes.iter().filter(is_listed).filter_map(|change| change.path.parent()).collect();
            let is_told_by_its_content = |change: &Change| {
                parents.contains(&*change.path)
                    && matches!(
                        (&change.before, &change.after),
                        (None, Some(Entry::Folder { .. })) | (Some(Entry::Folder { .. }), None)
                    )
            };
            let listed = changes.iter().filter(is_listed).filter(|change| !is_told_by_its_content(change));
            let moved = refs.into_iter();
            Self {
                changed: listed.map(ChangedPath::from).collect(),
                commits: moved
                    .map(|moved| MovedBranch { name: moved.name, before: moved.before, after: moved.after })
                    .collect(),
                rebuilt: rebuilt.iter().map(|folder| folder.to_string_lossy().into()).collect(),
                uncertain: changes.iter().any(|change| change.uncertain),
                ..Self::default()
            }
        }
    }

    impl From<&Change> for ChangedPath {
        fn from(Change { path, before, after, .. }: &Change) -> Self {
            let hash = |entry: &Option<Entry>| match entry {
                Some(Entry::File { sha256, .. }) => Some(sha256.to_string()),
                Some(Entry::Link { target }) => {
                    Some(ContentHash::of(target.as_os_str().as_encoded_bytes()).to_string())
                }
                _ => None,
            };
            let mode = |entry: &Entry| match entry {
                Entry::File { mode, .. } | Entry::Folder { mode } => Some(*mode),
                _ => None,
            };
            let (change, mode_changed) = match (before, after) {
                (None, _) => (ChangeKind::Added, false),
                (_, None) => (ChangeKind::Deleted, false),
                (Some(before), Some(after)) => (ChangeKind::Modified, mode(before) != mode(after)),
            };
            Self {
                path: path.to_string_lossy().into(),
                change,
                before: hash(before),
                after: hash(after),
                mode_changed,
            }
        }
    }
}
