//! The git folders and `.git` pointers that a run has made. They are the run's to change and to delete.

use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Baseline, Repository, program};

impl Baseline {
    /// The worktrees outside the workspace that this run has added to its repository.
    pub(crate) fn own_worktrees(&self) -> Vec<PathBuf> {
        let made = self.made();
        let repository = if made.is_empty() { None } else { Repository::around(&self.workspace) };
        let is_own = |(own, top): &(PathBuf, PathBuf)| {
            made.contains(own)
                && made.contains(&top.join(".git"))
                && !top.starts_with(&self.workspace)
                && !self.workspace.starts_with(top)
                && Repository::around(top).is_some_and(|found| found.own == *own)
        };
        repository.iter().flat_map(Repository::worktrees).filter(is_own).map(|(_, top)| top).collect()
    }

    /// Whether the run made the git folder or pointer that the path is, or is in.
    pub(super) fn has_made(&self, path: &Path) -> bool {
        // Moving a folder also gives the repositories in it new paths, but those are older than the run.
        let created = |path: &Path| path.symlink_metadata().and_then(|found| found.created()).ok();
        let is_older =
            |made: &Path| created(made).zip(created(self.run.path())).is_some_and(|(it, run)| it < run);
        self.made().iter().any(|made| path.starts_with(made) && !is_older(made))
    }

    /// It is read each time, since the run's other commands add to it.
    fn made(&self) -> Vec<PathBuf> {
        program::names(&fs::read(self.list_of_made()).unwrap_or_default()).collect()
    }

    /// If this fails, the run is only allowed less.
    pub(super) fn note_made(&self, path: &Path) {
        let file = fs::File::options().append(true).create(true).open(self.list_of_made());
        let _ = file.and_then(|mut file| file.write_all(&[path.as_os_str().as_bytes(), b"\0"].concat()));
    }

    fn list_of_made(&self) -> PathBuf {
        self.run.path().join("git-made")
    }
}
