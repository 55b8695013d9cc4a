//! Runs the `git` program outside the sandbox, to ask it about a repository.
//!
//! An agent may have written that repository's settings, and settings can make git run programs. So git
//! runs in an empty repository of docket's own, which only borrows the objects.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use tempfile::TempDir;

use super::Repository;
use super::repository::text_of;

/// These come before `PATH`, which may lead into the workspace, as an active virtual environment's does.
const SYSTEM_GITS: &[&str] = &["/usr/local/bin/git", "/opt/homebrew/bin/git", "/usr/bin/git"];
/// A pipe in the place of one of its files would make git wait for ever.
const LONGEST_RUN: Duration = Duration::from_secs(60);

pub(crate) struct Git {
    scratch: TempDir,
}

impl Git {
    /// Knows no repository. Its own is made in `place`.
    pub(super) fn alone(place: &Path) -> io::Result<Self> {
        crate::base::platform::create_private_folder(place)?;
        let scratch = tempfile::Builder::new().prefix("git-").tempdir_in(place)?;
        fs::create_dir(scratch.path().join("refs"))?;
        fs::create_dir_all(scratch.path().join("objects/info"))?;
        fs::write(scratch.path().join("HEAD"), "ref: refs/heads/none\n")?;
        Ok(Self { scratch })
    }

    /// Knows the objects of the repository whose shared git folder is `common`.
    pub(crate) fn reading(common: &Path, place: &Path) -> io::Result<Self> {
        let git = Self::alone(place)?;
        let objects = common.join("objects");
        fs::write(git.folder().join("objects/info/alternates"), objects.as_os_str().as_encoded_bytes())?;
        if text_of(&common.join("config")).to_lowercase().contains("objectformat = sha256") {
            let settings = "[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n";
            fs::write(git.folder().join("config"), settings)?;
        }
        Ok(git)
    }

    /// Also knows the names of its commits.
    pub(super) fn with_refs(repository: &Repository, place: &Path) -> io::Result<Self> {
        let (git, Repository { common, own, .. }) = (Self::reading(&repository.common, place)?, repository);
        fs::remove_dir(git.folder().join("refs"))?;
        fs::create_dir(git.folder().join("logs"))?;
        let shared = ["refs", "packed-refs", "shallow", "logs/refs"].map(|name| (common, name));
        let its_own = ["logs/HEAD", "FETCH_HEAD", "ORIG_HEAD", "REBASE_HEAD"].map(|name| (own, name));
        for (folder, name) in shared.into_iter().chain(its_own) {
            std::os::unix::fs::symlink(folder.join(name), git.folder().join(name))?;
        }
        fs::write(git.folder().join("HEAD"), text_of(&own.join("HEAD"))).map(|()| git)
    }

    pub(crate) fn folder(&self) -> &Path {
        self.scratch.path()
    }

    pub(crate) fn command(&self) -> Command {
        let mut git = Command::new(SYSTEM_GITS.iter().find(|git| Path::new(git).exists()).unwrap_or(&"git"));
        git.current_dir(self.folder()).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        git.env("GIT_DIR", self.folder()).env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_OPTIONAL_LOCKS", "0");
        git.args(["-c", "core.fsmonitor=false", "-c", "core.commitGraph=false"]).stderr(Stdio::null());
        git
    }

    /// A command that also sees the worktree, its index, and the lists of files to ignore.
    pub(super) fn command_in(&self, repository: &Repository) -> Command {
        let _ = fs::create_dir(self.folder().join("info"));
        let _ =
            fs::write(self.folder().join("info/exclude"), text_of(&repository.common.join("info/exclude")));
        let mut git = self.command();
        // The user's own settings name the files that they ignore everywhere.
        git.envs(
            ["HOME", "XDG_CONFIG_HOME"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))),
        );
        git.env("GIT_WORK_TREE", &repository.top).env("GIT_INDEX_FILE", repository.own.join("index"));
        git.current_dir(&repository.top);
        git
    }

    /// What the command printed, if it succeeded.
    pub(crate) fn output(&self, command: &mut Command, input: &[u8]) -> Option<Vec<u8>> {
        let file = self.folder().join("input");
        fs::write(&file, input).ok()?;
        let (mut running, _, mut output) = Running::start(command.stdin(File::open(file).ok()?))?;
        let mut bytes = Vec::new();
        output.read_to_end(&mut bytes).ok()?;
        running.stop_watching();
        running.child.wait().ok()?.success().then_some(bytes)
    }
}

/// A git process, which ends when this is dropped or when its time is up.
pub(super) struct Running {
    child: Child,
    watch: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Running {
    pub(super) fn start(command: &mut Command) -> Option<(Self, Option<ChildStdin>, ChildStdout)> {
        let mut child = command.stdout(Stdio::piped()).spawn().ok()?;
        let (input, output) = (child.stdin.take(), child.stdout.take()?);
        let (id, (stop, stopped)) = (nix::unistd::Pid::from_raw(child.id().cast_signed()), mpsc::channel());
        let watcher = std::thread::spawn(move || {
            if stopped.recv_timeout(LONGEST_RUN).is_err() {
                let _ = nix::sys::signal::kill(id, nix::sys::signal::Signal::SIGKILL);
            }
        });
        Some((Self { child, watch: Some((stop, watcher)) }, input, output))
    }

    /// Comes before the wait for the process, after which its id may be another's.
    fn stop_watching(&mut self) {
        if let Some((stop, watcher)) = self.watch.take() {
            let _ = (stop.send(()), watcher.join());
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop_watching();
        let _ = (self.child.kill(), self.child.wait());
    }
}

/// The names that git printed with `-z`.
pub(super) fn names(output: &[u8]) -> impl Iterator<Item = PathBuf> {
    let names = output.split(|byte| *byte == 0).filter(|name| !name.is_empty());
    names.map(|name| <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(name).into())
}
