//! What the files in a git folder are for, told from their paths alone.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::GitPart;
use super::ledger::Subject;

/// A submodule's name may hold slashes, so its git folder is taken to end before one of these.
const IN_EVERY_GIT_FOLDER: &[&str] = &[
    "HEAD",
    "FETCH_HEAD",
    "ORIG_HEAD",
    "branches",
    "commondir",
    "config",
    "gitdir",
    "hooks",
    "index",
    "logs",
    "modules",
    "objects",
    "packed-refs",
    "refs",
    "remotes",
    "worktrees",
];

/// A path in a git folder.
#[derive(Debug)]
pub(super) struct GitPath<'a> {
    /// The outermost git folder that it is in.
    pub(super) root: PathBuf,
    /// The innermost repository's folder: the same, or a submodule's.
    pub(super) common: PathBuf,
    /// The same again, or a linked worktree's.
    pub(super) own: PathBuf,
    /// The rest of the path.
    names: Vec<&'a OsStr>,
}

impl<'a> GitPath<'a> {
    /// `known` is a git folder that may have another name than `.git`.
    pub(super) fn of(path: &'a Path, known: Option<&Path>) -> Option<Self> {
        let is_root = |folder: &&Path| {
            Some(*folder) == known || folder.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"))
        };
        let root = path.ancestors().filter(is_root).last()?;
        let mut names: Vec<_> = path.strip_prefix(root).ok()?.iter().collect();
        let mut common = root.to_owned();
        while names.len() > 1 && names[0] == "modules" {
            let is_usual = |name: &&OsStr| IN_EVERY_GIT_FOLDER.contains(&without_lock(name));
            let end = names[2..].iter().position(is_usual).map_or(names.len(), |at| at + 2);
            common.extend(names.drain(..end));
        }
        let mut own = common.clone();
        if names.len() > 1 && names[0] == "worktrees" {
            own.extend(names.drain(..2));
        }
        Some(Self { root: root.to_owned(), common, own, names })
    }

    /// Whether the path is a git folder itself. In a submodule's, files of unusual names count too.
    pub(super) fn is_whole(&self) -> bool {
        self.names.is_empty()
    }

    pub(super) fn is(&self, name: &str) -> bool {
        self.names == [name]
    }

    /// How it may be written, if its worktree is the command's to work in.
    pub(super) fn part(&self) -> GitPart {
        let names: Vec<_> = self.names.iter().map(|name| name.to_str().unwrap_or_default()).collect();
        // Where a submodule's git folder begins is only a guess, so these names count at any depth there.
        let is_in_submodule = self.common != self.root;
        match names[..] {
            ["hooks", name] if name.ends_with(".sample") => GitPart::Free,
            ["hooks" | "remotes" | "branches", _, ..] => GitPart::Locked,
            ["objects", "info", "alternates" | "http-alternates", ..] => GitPart::Locked,
            ["config" | "config.worktree"] => GitPart::Config,
            ["commondir" | "gitdir"] => GitPart::Checked,
            [.., "hooks", _] | [.., "config" | "commondir"] if is_in_submodule => GitPart::Locked,
            _ if names.iter().any(|name| name.eq_ignore_ascii_case(".git")) => GitPart::Locked,
            // A disk that ignores case takes `HOOKS` for `hooks`.
            [first, ..]
                if IN_EVERY_GIT_FOLDER
                    .iter()
                    .any(|name| *name != first && name.eq_ignore_ascii_case(first)) =>
            {
                GitPart::Locked
            }
            _ => GitPart::Free,
        }
    }

    /// Whether it says what its worktree has checked out or staged, or is in the middle of.
    pub(super) fn is_worktree_state(&self) -> bool {
        let first = self.names.first().and_then(|name| name.to_str()).unwrap_or_default();
        if self.own != self.common {
            // `git gc` shortens every worktree's log.
            return !matches!(first, "logs" | "HEAD.lock");
        }
        matches!(
            first,
            "HEAD" | "index" | "index.lock" | "MERGE_HEAD" | "rebase-merge" | "rebase-apply" | "sequencer"
        )
    }

    /// What a write here may change, and in which git folder's ledger.
    pub(super) fn subject(&self) -> Option<(&Path, Subject)> {
        match without_lock(self.names.first()?) {
            "index" => Some((&self.own, Subject::Index)),
            "HEAD" | "FETCH_HEAD" | "logs" | "packed-refs" | "refs" => Some((&self.common, Subject::Refs)),
            _ => None,
        }
    }
}

fn without_lock(name: &OsStr) -> &str {
    let name = name.to_str().unwrap_or_default();
    name.strip_suffix(".lock").unwrap_or(name)
}
