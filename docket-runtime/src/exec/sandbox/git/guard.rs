//! The questions that the sandbox asks about git while a command runs.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use parking_lot::Mutex;

use super::config::{self, Circumstances};
use super::fetches::Fetches;
use super::history::{LARGEST_FILE, Version};
use super::ledger::{self, Ledger, Mark, Subject};
use super::program::{self, Git};
use super::repository::read_file;
use super::tracked::{Baseline, Tracked};
use super::{Repository, content};
use crate::base::platform::real_path;
use crate::exec::sandbox::RunFolder;

/// How a path in a git folder may be written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum GitPart {
    Free,
    Locked,
    /// Only through [`GitGuard::harmless_config`].
    Config,
    /// A file only through [`GitGuard::may_install`] and [`GitGuard::may_remove`]. A new, empty folder is free.
    Checked,
}

/// One command's view of git. All paths are absolute, and have no links.
pub(crate) struct GitGuard {
    pub(super) workspace: PathBuf,
    pub(super) run: RunFolder,
    pub(super) repository: Option<Repository>,
    pub(super) other_worktrees: OnceLock<Vec<PathBuf>>,
    pub(super) hooks: OnceLock<Vec<PathBuf>>,
    /// The git folders and pointers that this command made.
    pub(super) made_here: Mutex<Vec<PathBuf>>,
    pub(super) fetches: Fetches,
    pub(super) baseline: Baseline,
    marks: Mutex<HashMap<(Ledger, Subject), Mark>>,
}

impl GitGuard {
    /// Before each command starts. The run's first call records its baseline.
    pub(crate) fn new(workspace: &Path, run: &RunFolder) -> io::Result<Self> {
        let baseline = Baseline::of(workspace, run.clone());
        baseline.record()?;
        Ok(Self {
            workspace: workspace.to_owned(),
            run: run.clone(),
            repository: Repository::around(workspace),
            other_worktrees: OnceLock::new(),
            hooks: OnceLock::new(),
            made_here: Mutex::default(),
            fetches: Fetches::default(),
            baseline,
            marks: Mutex::default(),
        })
    }

    /// After the command's last process has gone. Without it, the user's next changes count as the sandbox's.
    pub(crate) fn finish(&self) {
        let marks = std::mem::take(&mut *self.marks.lock());
        for ((ledger, subject), mark) in marks {
            // A git folder that has moved keeps its mark, for the next look at it.
            if Ledger::of(&ledger.git_folder, &self.run).is_ok_and(|now| now == ledger) {
                let fetched = if subject == Subject::Refs {
                    self.fetched(&ledger.git_folder, true)
                } else {
                    Vec::new()
                };
                let _ = ledger.end_writing(subject, mark, &|id| fetched.iter().any(|fetched| fetched == id));
            }
        }
    }

    /// Whether git tracked this file before the run, so that a secret-looking name is readable and writable.
    pub(crate) fn was_tracked(&self, file: &Path) -> bool {
        let tracked = self.baseline.tracked(file);
        // So that it is still tracked in the next run, if this one edits it.
        if tracked == Some(Tracked::InHistory)
            && let Some((repository, name)) = Repository::of_file(file)
        {
            let _ = Ledger::of(&repository.own, &self.run).and_then(|ledger| ledger.vouch_for(name));
        }
        tracked.is_some()
    }

    /// Whether git may delete or replace this protected file, or this empty protected folder. The content
    /// is remembered as trusted for that path, so that `git stash pop` can put it back.
    ///
    /// For a path in a git folder, the answer holds for any program.
    pub(crate) fn may_remove(&self, path: &Path) -> bool {
        if self.git_path(path).is_some() {
            return self.has_made(path) || self.is_submodule_pointer(path);
        }
        let Some((repository, name)) = Repository::of_file(path) else { return false };
        if path.symlink_metadata().is_ok_and(|found| found.is_dir()) || self.is_scratch(&repository) {
            return true;
        }
        let ledger = Ledger::of(&repository.common, &self.run).ok();
        ledger
            .zip(content::on_disk(path))
            .is_some_and(|(ledger, version)| ledger.remember(name, &version).is_ok())
    }

    /// Whether a file that git has written for this protected or `Checked` path may take effect.
    pub(crate) fn may_install(&self, path: &Path, content: &[u8]) -> bool {
        match self.git_path(path) {
            Some(inside) => self.is_sound_pointer(path, &inside, content),
            None => self.is_trusted(path, &Version { is_link: false, content: content.to_vec() }),
        }
    }

    /// The same for a link. Ask it also for a `Free` path, where a link could stand in for a whole git folder.
    pub(crate) fn may_install_link(&self, path: &Path, target: &[u8]) -> bool {
        match self.git_path(path) {
            Some(inside) if !self.is_watched(&inside.root) => self.has_made(&inside.root),
            // `git init` makes such a link, named `tXXXXXX`, to see whether the disk has links.
            Some(_) => {
                let name = path.file_name().unwrap_or_default().as_encoded_bytes();
                target == b"testing" && name.len() == 7 && name.starts_with(b"t")
            }
            None => self.is_trusted(path, &Version { is_link: true, content: target.to_vec() }),
        }
    }

    /// `new` is about to replace the `Config` file at `path`. It returns the text to save, which holds only
    /// the harmless changes, and the names of the settings that were left out.
    pub(crate) fn harmless_config(&self, path: &Path, new: &[u8]) -> (Vec<u8>, Vec<String>) {
        let old = read_file(&path.canonicalize().unwrap_or_default(), LARGEST_FILE).unwrap_or_default();
        let save = || {
            let inside = self.git_path(path)?;
            let ledger = Ledger::of(&inside.common, &self.run).ok()?;
            let is_worktree = |folder: &str| {
                let folder = PathBuf::from(real_path(inside.common.join(folder)));
                inside.common != inside.root
                    && !folder.iter().any(|name| name == ".." || name == ".git")
                    && self.is_watched(&folder.join(".git"))
            };
            let circumstances = Circumstances {
                is_new: self.has_made(&inside.common),
                has_added: &|address| ledger.has_address(address),
                is_worktree: &is_worktree,
            };
            let git = Git::alone(&ledger::place(&self.run)).ok()?;
            let saved = config::keep_harmless(&git, &old, new, &circumstances)?;
            saved.new_addresses.iter().try_for_each(|address| ledger.add_address(address)).ok()?;
            Some((saved.text, saved.left_out))
        };
        save().unwrap_or_else(|| (old, vec!["all of them, since git could not read the file".into()]))
    }

    /// The untracked files that git does not ignore, in the repository that `folder` is in.
    pub(crate) fn untracked_files_in(&self, folder: &Path) -> Vec<PathBuf> {
        let list = || {
            let repository = Repository::around(folder)?;
            let git = Git::reading(&repository.common, &ledger::place(&self.run)).ok()?;
            let mut command = git.command_in(&repository);
            let output =
                git.output(command.args(["ls-files", "--others", "--exclude-standard", "-z"]), b"")?;
            Some(program::names(&output).map(|name| repository.top.join(name)).collect())
        };
        list().unwrap_or_default()
    }

    /// Leaves this command's mark in a ledger, once. It says whether the mark is there.
    pub(super) fn mark(&self, git_folder: &Path, subject: Subject) -> bool {
        // A write in a folder that is missing fails by itself.
        let Ok(ledger) = Ledger::of(git_folder, &self.run) else { return !git_folder.exists() };
        let (mut marks, key) = (self.marks.lock(), (ledger.clone(), subject));
        marks.contains_key(&key) || ledger.begin_writing(subject).map(|mark| marks.insert(key, mark)).is_ok()
    }

    fn is_trusted(&self, path: &Path, version: &Version) -> bool {
        let Some((repository, name)) = Repository::of_file(path) else { return false };
        if self.is_scratch(&repository) {
            return true;
        }
        let cloned =
            if self.has_made(&repository.common) { self.cloned(&repository.common) } else { Vec::new() };
        let more_tips = [self.fetched(&repository.common, false), cloned].concat();
        content::is_trusted(&repository, name, version, &more_tips, &self.run)
    }

    /// Whether the run made this repository away from the user's work, as a test or a package manager does.
    fn is_scratch(&self, repository: &Repository) -> bool {
        !self.is_watched(&repository.common)
            && !self.is_watched(&repository.top)
            && self.has_made(&repository.common)
    }
}
