//! Which of git's files belong to a workspace, and what changes to them mean. git itself is never run.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use rustix::fs::CWD;
use serde::{Deserialize, Serialize};

use super::change::{Change, Entry, MovedRef, any_path};
use super::disk::read_plain;
use super::index::Index;
use super::objects::Objects;
use crate::exec::sandbox::git::{Repository, is_id};

/// What all worktrees of a repository share. The rest of its folder is the main worktree's own.
const SHARED: &[&str] =
    &["config", "hooks", "info", "lfs", "logs/refs", "objects", "packed-refs", "refs", "reftable", "shallow"];
const OWN_REFS: &[&str] = &["refs/bisect", "refs/rewritten", "refs/worktree"];

/// The folders of the workspace's repository: from the workspace if they are in it, and otherwise absolute.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct GitFolders {
    #[serde(with = "any_path")]
    pub(super) common: PathBuf,
    /// The same, unless the workspace is in a linked worktree.
    #[serde(with = "any_path")]
    own: PathBuf,
}

impl GitFolders {
    /// With no repository, they are where `git init` would put them.
    pub(super) fn of(workspace: &Path) -> Self {
        let name = |folder: &Path| folder.strip_prefix(workspace).unwrap_or(folder).to_owned();
        match Repository::around(workspace) {
            Some(found) if !found.top.join(".git").is_symlink() && found.common != workspace => {
                Self { common: name(&found.common), own: name(&found.own) }
            }
            _ => Self { common: ".git".into(), own: ".git".into() },
        }
    }

    /// Whether the path is in a git folder: this repository's, or a nested one's.
    pub(super) fn hold(&self, path: &Path) -> bool {
        path.starts_with(&self.common) || path.iter().any(|name| name == ".git")
    }

    /// Whether a path in a git folder is left out. A lock file that was put back would stop git.
    pub(super) fn leave_out(&self, path: &Path, is_folder: bool) -> bool {
        if !is_folder && path.extension().is_some_and(|ending| ending == "lock") {
            return true;
        }
        let Ok(inside) = path.strip_prefix(&self.common) else { return false };
        if self.own == self.common {
            return inside.starts_with("worktrees");
        }
        let is_shared =
            SHARED.iter().any(|part| inside.starts_with(part) || Path::new(part).starts_with(inside))
                && !OWN_REFS.iter().any(|part| inside.starts_with(part));
        !(is_shared || path.starts_with(&self.own) || self.own.starts_with(path))
    }

    /// The files of the branches that other worktrees are on. Only those worktrees commit to them.
    pub(super) fn branches_of_others(&self, workspace: &Path) -> Vec<PathBuf> {
        let (common, own) = (workspace.join(&self.common), workspace.join(&self.own));
        let linked = std::fs::read_dir(common.join("worktrees")).into_iter().flatten().flatten();
        // A bare repository's `HEAD` names a branch too, but it has no index and nobody works there.
        let others = linked.map(|entry| entry.path()).chain([common.clone()]);
        let mut files = Vec::new();
        for other in others.filter(|other| *other != own && other.join("index").exists()) {
            let head = read_plain(CWD, other.join("HEAD"), 4096).unwrap_or_default();
            if let Some(branch) = String::from_utf8_lossy(&head).trim().strip_prefix("ref: ") {
                files.extend([self.common.join(branch), self.common.join("logs").join(branch)]);
            }
        }
        files
    }

    /// The refs that these changes moved. `index` supplies the files that did not change.
    pub(super) fn moved_refs(&self, changes: &[Change], index: &Index, objects: &Objects) -> Vec<MovedRef> {
        let texts_at = |path: &Path| -> [String; 2] {
            let entries = match changes.binary_search_by(|change| change.path.as_path().cmp(path)) {
                Ok(at) => [changes[at].before.clone(), changes[at].after.clone()],
                Err(_) => [index.entry(path), index.entry(path)],
            };
            entries.map(|entry| text_of(entry, objects).unwrap_or_default())
        };
        let (head, packed) = (self.own.join("HEAD"), self.common.join("packed-refs"));
        let mut names = BTreeSet::new();
        let mut is_repacked = false;
        for change in changes {
            is_repacked |= change.path == packed;
            match change.path.strip_prefix(&self.common) {
                _ if change.path == head => names.insert("HEAD".to_owned()),
                Ok(name) if name.starts_with("refs") => names.insert(name.to_string_lossy().into_owned()),
                _ => false,
            };
        }
        if names.is_empty() && !is_repacked {
            return Vec::new();
        }
        let packed = texts_at(&packed);
        let packed = packed.each_ref().map(|text| packed_refs(text));
        let is_moved = |name: &&&str| packed[0].get(**name) != packed[1].get(**name);
        names.extend(packed.iter().flat_map(BTreeMap::keys).filter(is_moved).map(|name| (*name).to_owned()));

        let moved = |name: String| {
            let loose = texts_at(&if name == "HEAD" { head.clone() } else { self.common.join(&name) });
            let [before, after] = [0, 1].map(|side| match loose[side].trim() {
                "" => packed[side].get(name.as_str()).map(|id| (*id).to_owned()),
                text => is_id(text).then(|| text.to_owned()),
            });
            (before != after).then_some(MovedRef { name, before, after })
        };
        names.into_iter().filter_map(moved).collect()
    }
}

fn text_of(entry: Option<Entry>, objects: &Objects) -> Option<String> {
    let mut bytes = Vec::new();
    objects.open(&entry?.sha256()?).ok()?.take(64 << 20).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// Each ref's id, by its name.
fn packed_refs(text: &str) -> BTreeMap<&str, &str> {
    let lines = text.lines().filter_map(|line| line.split_once(' '));
    lines.filter(|(id, _)| is_id(id)).map(|(id, name)| (name, id)).collect()
}
