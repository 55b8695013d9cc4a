//! Matches paths with a call's scope.

use std::path::{Component, Path, PathBuf};

use super::change::{Change, Entry, Scope};
use super::git::GitFolders;

const MOST_LINKS: usize = 40;

impl Scope {
    /// Names its paths as the index does. A link stands for itself and for what it leads to.
    pub(super) fn resolved(self, workspace: &Path, git: &GitFolders) -> Self {
        let Self::Paths(given) = self else { return self };
        let mut paths = Vec::new();
        for path in given {
            let mut next = Some(workspace.join(path));
            for _ in 0..MOST_LINKS {
                let Some(path) = next.take() else { break };
                let path = with_real_folders(&path);
                if workspace.starts_with(&path) {
                    return Self::Workspace;
                }
                next = path.read_link().ok().zip(path.parent()).map(|(target, folder)| folder.join(target));
                match path.strip_prefix(workspace) {
                    Ok(inside) => paths.push(inside.to_owned()),
                    Err(_) if path.starts_with(&git.common) => paths.push(path),
                    Err(_) if git.common.starts_with(&path) => paths.push(git.common.clone()),
                    Err(_) => {}
                }
            }
        }
        paths.sort();
        paths.dedup_by(|later, earlier| later.starts_with(earlier));
        Self::Paths(paths)
    }

    /// Whether all of `path` is in a resolved scope.
    pub(super) fn includes(&self, path: &Path) -> bool {
        let Self::Paths(paths) = self else { return true };
        let after = paths.partition_point(|own| own.as_path() <= path);
        paths[..after].last().is_some_and(|own| path.starts_with(own))
    }

    /// The paths of a resolved scope that lie under `folder`.
    pub(super) fn under(&self, folder: &Path) -> impl Iterator<Item = &Path> {
        let paths = if let Self::Paths(paths) = self { paths.as_slice() } else { &[] };
        let later = paths[paths.partition_point(|own| own.as_path() < folder)..].iter().map(PathBuf::as_path);
        // The workspace's own name is empty, so every path starts with it.
        let later = later.filter(move |own| own.is_absolute() == folder.is_absolute());
        later.take_while(move |own| own.starts_with(folder))
    }

    /// Whether `path` is in a resolved scope, or on the way to a part of it.
    pub(super) fn reaches(&self, path: &Path) -> bool {
        self.includes(path) || self.under(path).next().is_some()
    }

    pub(super) fn could_make(&self, change: &Change) -> bool {
        let is_new_folder = change.before.is_none() && change.after.as_ref().is_some_and(Entry::is_folder);
        if is_new_folder { self.reaches(&change.path) } else { self.includes(&change.path) }
    }
}

/// Follows the links in all of an absolute path but its last name. The path need not exist.
fn with_real_folders(path: &Path) -> PathBuf {
    let mut real = PathBuf::new();
    for component in path.components() {
        if real.is_symlink() {
            real = real.canonicalize().unwrap_or(real);
        }
        match component {
            Component::ParentDir => _ = real.pop(),
            other => real.push(other),
        }
    }
    real
}
