//! Who may write what in git folders and in other worktrees.

use std::path::{Path, PathBuf};

use super::layout::GitPath;
use super::repository::{destination, text_of};
use super::{GitGuard, GitPart, Repository};
use crate::rules::shell::{Access, Effects, File, PathScope};

/// Where Claude Code makes the worktrees that its agent then works in.
const AGENTS_WORKTREES: &str = ".claude/worktrees";

impl GitGuard {
    /// How a path may be written, if it is in a git folder or in another worktree. Call it before every
    /// write, also one that is allowed anyway: this is how the guard learns what the command changes.
    pub(crate) fn part(&self, path: &Path) -> Option<GitPart> {
        let Some(inside) = self.git_path(path) else {
            // With a `HEAD` there, git could take the workspace itself for a git folder.
            let is_head = path.ends_with("HEAD") && path.parent() == Some(&self.workspace);
            // Moving a folder above a worktree would move the worktree.
            let reaches = |top: &PathBuf| {
                path.starts_with(top) || (top.starts_with(path) && !self.workspace.starts_with(path))
            };
            let is_locked = is_head || self.other_worktrees().iter().any(reaches);
            return is_locked.then_some(GitPart::Locked);
        };
        if self.other_worktrees().iter().any(|top| path.starts_with(top)) {
            return Some(GitPart::Locked);
        }
        let found = path.symlink_metadata().ok();
        if inside.is_whole() && found.is_none() && !self.has_made(path) {
            self.baseline.note_made(path);
            self.made_here.lock().push(path.to_owned());
        }
        if !self.is_watched(&inside.root) && self.has_made(&inside.root) {
            return Some(GitPart::Free);
        }
        // The user may have linked the hooks' folder to one elsewhere.
        let is_link = found.as_ref().is_some_and(|found| found.is_symlink());
        if is_link || (inside.is_worktree_state() && !self.works_in(&inside)) {
            return Some(GitPart::Locked);
        }
        if path == inside.root {
            let is_older = found.is_some() && !self.has_made(path);
            return Some(if is_older && !self.is_submodule_pointer(path) {
                GitPart::Locked
            } else {
                GitPart::Checked
            });
        }
        // What cannot be noted must not happen.
        let is_noted = inside.subject().is_none_or(|(git_folder, subject)| self.mark(git_folder, subject));
        self.fetches.note_write(&inside);
        Some(if is_noted { inside.part() } else { GitPart::Locked })
    }

    /// The worktrees outside the workspace that this run has added, which the sandbox treats as the
    /// workspace. One that the line removes is left out, since a mount cannot be removed.
    pub(crate) fn worktrees_to_show(&self, effects: &Effects) -> Vec<PathBuf> {
        let removes = |file: &&File| file.access == Access::Write && file.scope == PathScope::Tree;
        let mut tops = self.baseline.own_worktrees();
        tops.retain(|top| !effects.files().filter(removes).any(|file| *top == Path::new(&file.path)));
        tops
    }

    /// Whether git runs this file as a hook though it lies outside the git folder, or it holds such files.
    pub(crate) fn is_hook(&self, path: &Path) -> bool {
        let hooks = self.hooks.get_or_init(|| self.repository.iter().flat_map(Repository::hooks).collect());
        hooks.iter().any(|hook| path.starts_with(hook) && !self.workspace.starts_with(hook))
    }

    pub(super) fn git_path<'p>(&self, path: &'p Path) -> Option<GitPath<'p>> {
        let named = self.repository.as_ref().map(|repository| repository.common.as_path());
        GitPath::of(path, named.filter(|common| !common.iter().any(|name| name == ".git")))
    }

    /// Whether the user may later run git there. A repository that a test makes in `/tmp` is not watched.
    pub(super) fn is_watched(&self, path: &Path) -> bool {
        path.starts_with(&self.workspace)
            || self.repository.as_ref().is_some_and(|repository| {
                repository.common.starts_with(path) || path.starts_with(&repository.common)
            })
            || self.baseline.own_worktrees().iter().any(|top| path.starts_with(top))
    }

    /// Whether a pointer file with this content leads where git itself would have it lead.
    pub(super) fn is_sound_pointer(&self, path: &Path, inside: &GitPath, content: &[u8]) -> bool {
        let leads_to = |prefix| destination(path, content, prefix);
        if inside.is("commondir") {
            return inside.own != inside.common && leads_to("").as_ref() == Some(&inside.common);
        }
        if inside.is("gitdir") {
            let is_new = |pointer: PathBuf| {
                pointer.ends_with(".git") && (!pointer.exists() || self.has_made(&pointer))
            };
            return inside.own != inside.common && leads_to("").is_some_and(is_new);
        }
        let Some(folder) = leads_to("gitdir:").filter(|_| path == inside.root) else { return false };
        self.git_path(&folder).is_some_and(|target| {
            let is_worktree = target.own != target.common;
            target.is_whole()
                && self.is_watched(&target.root)
                && if is_worktree { self.has_made(&target.own) } else { target.common != target.root }
        })
    }

    /// Whether this run made the git folder or pointer that the path is, or is in.
    pub(super) fn has_made(&self, path: &Path) -> bool {
        self.baseline.has_made(path)
    }

    /// Such a file is written again by each `git submodule update`.
    pub(super) fn is_submodule_pointer(&self, path: &Path) -> bool {
        let folder = destination(path, text_of(path).as_bytes(), "gitdir:");
        let is_submodule = |folder: PathBuf| {
            self.git_path(&folder).is_some_and(|at| at.own == at.common && at.common != at.root)
        };
        path.parent() != Some(&self.workspace) && folder.is_some_and(is_submodule)
    }

    fn works_in(&self, inside: &GitPath) -> bool {
        let Some(repository) =
            self.repository.as_ref().filter(|repository| repository.common == inside.common)
        else {
            return inside.own == inside.common || self.has_made(&inside.own);
        };
        let is_agents = |(own, top): &(PathBuf, PathBuf)| {
            *own == inside.own && top.starts_with(self.workspace.join(AGENTS_WORKTREES))
        };
        inside.own == repository.own
            || self.has_made(&inside.own)
            || repository.worktrees().iter().any(is_agents)
    }

    /// The tops of the worktrees in the workspace that are not the command's to work in.
    fn other_worktrees(&self) -> &[PathBuf] {
        self.other_worktrees.get_or_init(|| {
            let is_other = |(own, top): &(PathBuf, PathBuf)| {
                top.starts_with(&self.workspace)
                    && *top != self.workspace
                    && !top.starts_with(self.workspace.join(AGENTS_WORKTREES))
                    && !self.has_made(own)
            };
            self.repository
                .iter()
                .flat_map(Repository::worktrees)
                .filter(is_other)
                .map(|(_, top)| top)
                .collect()
        })
    }
}
