//! Says whether git tracked a file when a run began. Such a file is no secret, whatever its name.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::Repository;
use super::content::same_text;
use super::history::{LARGEST_FILE, Objects, has_id};
use super::index::StagedFiles;
use super::ledger::{self, ADDED, INDEX, Ledger, REFS, Subject};
use super::program::Git;
use super::refs::KnownRefs;
use super::repository::read_file;
use crate::base::home::Home;
use crate::base::platform::create_private_folder;
use crate::exec::sandbox::RunFolder;

/// How far past the tips a search for a staged file's content goes. It may run for each command.
const MOST_COMMITS: usize = 200;

/// A run's view of its workspace's repository. Only [`Baseline::record`] writes anything that lasts.
#[derive(Debug)]
pub(crate) struct Baseline {
    pub(super) workspace: PathBuf,
    pub(super) run: RunFolder,
    staged: OnceLock<StagedFiles>,
}

/// Why a file counts as tracked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Tracked {
    ByTheUser,
    /// The sandbox staged it with the content that a trusted commit has for it, as `git switch` does.
    InHistory,
    /// An earlier run staged all that it holds, so git would show it to anyone. It is not ignored.
    WhollyStaged,
}

impl Baseline {
    pub(crate) fn of(workspace: &Path, run: RunFolder) -> Self {
        Self { workspace: workspace.to_owned(), run, staged: OnceLock::new() }
    }

    /// Takes git as it is now, but for what the sandbox has staged.
    pub(crate) fn outside_runs(home: Option<&Home>, workspace: &Path) -> Self {
        Self::of(workspace, RunFolder::of(home, workspace, ""))
    }

    /// Keeps the index and the trusted refs as they are now, unless the run has done so already.
    pub(crate) fn record(&self) -> io::Result<()> {
        if self.folder().exists() {
            return Ok(());
        }
        let Some(repository) = Repository::around(&self.workspace) else {
            return create_private_folder(&self.folder());
        };
        self.run.create()?;
        let next = tempfile::tempdir_in(self.run.path())?;
        let parts = [
            (&repository.own, Subject::Index, &[INDEX, ADDED][..]),
            (&repository.common, Subject::Refs, &[REFS]),
        ];
        for (git_folder, subject, names) in parts {
            let ledger = Ledger::of(git_folder, &self.run)?;
            let _lock = ledger.update(subject, &|_| false)?;
            for name in names {
                let (kept, own) = (ledger.file(name), next.path().join(name));
                std::fs::hard_link(&kept, &own).or_else(|_| std::fs::copy(&kept, &own).map(drop))?;
            }
        }
        // Of two commands that start together, the first one counts.
        std::fs::rename(next.path(), self.folder())
            .or_else(|error| if self.folder().exists() { Ok(()) } else { Err(error) })
    }

    /// Files outside the workspace's repository never count: a home folder may be a repository too.
    pub(crate) fn was_tracked(&self, file: &Path) -> bool {
        self.tracked(file).is_some()
    }

    pub(super) fn tracked(&self, file: &Path) -> Option<Tracked> {
        let (repository, name) = Repository::of_file(file)?;
        let main = Repository::around(&self.workspace);
        let is_main = |part: fn(&Repository) -> &PathBuf| {
            main.as_ref().is_some_and(|main| part(main) == part(&repository))
        };
        let is_own = is_main(|repository| &repository.own);
        if !file.starts_with(&self.workspace) && (is_own || !is_main(|repository| &repository.common)) {
            return None;
        }
        let staged_now = || StagedFiles::read(&repository.own.join("index")).id(name);
        let is_recorded = self.folder().exists();
        let (staged, is_added) = if is_recorded && is_own {
            let staged = self.staged.get_or_init(|| StagedFiles::read(&self.folder().join(INDEX)));
            (
                staged.id(name),
                ledger::names_in(&self.folder().join(ADDED)).contains(name.as_os_str().as_bytes()),
            )
        } else {
            let read = || StagedFiles::read(&repository.own.join("index"));
            let staged = if is_own { self.staged.get_or_init(read).id(name) } else { staged_now() };
            (Some(staged?), Ledger::of(&repository.own, &self.run).ok()?.has_added(name))
        };
        if staged.is_some() && !is_added {
            return Some(Tracked::ByTheUser);
        }
        let id = staged.clone().or_else(staged_now)?;
        let content = read_file(file, LARGEST_FILE).ok()?;
        let place = ledger::place(&self.run);
        let mut objects = Objects::of(&repository.common, &place)?;
        if !has_id("blob", &content, &id) && !same_text(&objects.read(&id)?.1, &content) {
            return None;
        }
        let tips = if is_recorded && is_main(|repository| &repository.common) {
            KnownRefs::read(&self.folder().join(REFS)).tips()
        } else {
            Ledger::of(&repository.common, &self.run).ok()?.tips()
        };
        if objects.search(&tips, name, MOST_COMMITS, |version| same_text(&version.content, &content)) {
            return Some(Tracked::InHistory);
        }
        let git = Git::reading(&repository.common, &place).ok().filter(|_| staged.is_some() && is_own)?;
        let mut ignored = git.command_in(&repository);
        ignored.args([
            "--literal-pathspecs",
            "ls-files",
            "--cached",
            "--ignored",
            "--exclude-standard",
            "--",
        ]);
        git.output(ignored.arg(name), b"")?.is_empty().then_some(Tracked::WhollyStaged)
    }

    fn folder(&self) -> PathBuf {
        self.run.path().join("git")
    }
}
