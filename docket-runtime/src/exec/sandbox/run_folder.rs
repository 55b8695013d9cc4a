//! What sandboxes keep on disk between commands, in the home's `sandboxes` folder.
//!
//! Each workspace has a folder there with its build caches, marks on what its commands have made, and a folder
//! for each run. No command sees these folders themselves, only the scratch home and the caches inside.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::kept::Kept;
use crate::base::home::Home;
use crate::base::keys::hashed;
use crate::base::platform::create_private_folder;

const DAY: Duration = Duration::from_secs(24 * 3600);
/// How long after their last use a run's folder, and a workspace's with its caches, are deleted.
const RUNS_ARE_KEPT: Duration = DAY.saturating_mul(14);
const WORKSPACES_ARE_KEPT: Duration = DAY.saturating_mul(30);

/// One run's state.
#[derive(Debug, Clone)]
pub(crate) struct RunFolder {
    path: PathBuf,
    of_workspace: PathBuf,
}

impl RunFolder {
    /// Nothing is read or made. Runs of one name in different workspaces are different runs.
    pub(crate) fn of(home: Option<&Home>, workspace: &Path, run: &str) -> Self {
        let of_workspace = Self::of_workspace(home, workspace);
        Self { path: of_workspace.join("runs").join(short_name(run)), of_workspace }
    }

    /// The folder for what outlasts a run, such as the workspace's build caches.
    pub(crate) fn of_workspace(home: Option<&Home>, workspace: &Path) -> PathBuf {
        let all = match home {
            Some(home) => home.path().join("sandboxes"),
            None => std::env::home_dir().unwrap_or_else(std::env::temp_dir).join(".cache/docket/sandboxes"),
        };
        all.join(short_name(&workspace.to_string_lossy()))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn workspace_folder(&self) -> &Path {
        &self.of_workspace
    }

    pub(crate) fn create(&self) -> io::Result<()> {
        create_private_folder(&self.path)?;
        File::open(&self.of_workspace)?.set_modified(SystemTime::now())
    }

    /// When the run made its first call, if the file system can tell.
    pub(crate) fn started_at(&self) -> Option<SystemTime> {
        self.path.metadata().ok()?.created().ok()
    }

    /// Its time of change is when the run's last process ended.
    pub(super) fn stopped_file(&self) -> PathBuf {
        self.path.join("stopped")
    }

    /// The workspace's own layer for the cache at this path.
    pub(super) fn cache(&self, path: &Path) -> io::Result<PathBuf> {
        let own = self.of_workspace.join("caches").join(short_name(&path.to_string_lossy()));
        create_private_folder(&own).map(|()| own)
    }

    /// Facts about what the workspace's commands have made.
    pub(super) fn workspace_marks(&self) -> Marks {
        Marks(self.of_workspace.join("marks"))
    }

    /// Facts about what this run's commands have made.
    pub(super) fn run_marks(&self) -> Marks {
        Marks(self.path.join("marks"))
    }

    /// Keeps what was kept from a background process, for the run's next command to tell.
    pub(super) fn leave_for_next_command(&self, kept: &[Kept]) {
        let lines: String = kept.iter().flat_map(serde_json::to_string).map(|line| line + "\n").collect();
        if !lines.is_empty() {
            let file = File::options().create(true).append(true).open(self.path.join("untold"));
            let _ = file.and_then(|mut file| file.write_all(lines.as_bytes()));
        }
    }

    /// `scratch` is a folder of the command's own.
    pub(super) fn take_untold(&self, scratch: &Path) -> Vec<Kept> {
        let taken = scratch.join("told");
        let text = fs::rename(self.path.join("untold"), &taken).and_then(|()| fs::read_to_string(taken));
        text.unwrap_or_default().lines().flat_map(serde_json::from_str).collect()
    }

    /// Deletes what has not been used for long, at most once a day.
    pub(super) fn sweep_if_due(&self) {
        let stamp = self.of_workspace.with_file_name("swept");
        if stamp.exists() && !is_older(&stamp, DAY) || fs::write(&stamp, "\n").is_err() {
            return;
        }
        for workspace in entries(&stamp.with_file_name("")).filter(|path| path.join("runs").is_dir()) {
            let runs = entries(&workspace.join("runs")).filter(|run| is_older(run, RUNS_ARE_KEPT));
            let marks = entries(&workspace.join("marks")).filter(|mark| is_older(mark, WORKSPACES_ARE_KEPT));
            marks.for_each(|mark| _ = fs::remove_file(mark));
            runs.for_each(|run| remove_folder(&run));
            if is_older(&workspace, WORKSPACES_ARE_KEPT) {
                remove_folder(&workspace);
            }
        }
    }
}

/// A set of facts that several processes share. Each is an empty file, named by the fact's hash.
pub(super) struct Marks(PathBuf);

impl Marks {
    /// A mark that cannot be saved only means that a later command is given less.
    pub(super) fn add(&self, fact: &str) {
        let _ = create_private_folder(&self.0).and_then(|()| File::create(self.0.join(hashed(fact))));
    }

    pub(super) fn has(&self, fact: &str) -> bool {
        self.0.join(hashed(fact)).exists()
    }

    pub(super) fn remove(&self, fact: &str) {
        let _ = fs::remove_file(self.0.join(hashed(fact)));
    }
}

/// A folder that is deleted, with all that is in it, when this is dropped.
pub(super) struct PassingFolder(pub(super) PathBuf);

impl Drop for PassingFolder {
    fn drop(&mut self) {
        remove_folder(&self.0);
    }
}

/// Go's caches and the kernel's own folders for an overlay are made without the right to write in them.
fn remove_folder(path: &Path) {
    fn open_up(folder: &Path) {
        let _ = fs::set_permissions(folder, PermissionsExt::from_mode(0o700));
        let inside = fs::read_dir(folder).into_iter().flatten().flatten();
        inside
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
            .for_each(|entry| open_up(&entry.path()));
    }
    if fs::remove_dir_all(path).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
        open_up(path);
        let _ = fs::remove_dir_all(path);
    }
}

pub(super) fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn is_older(path: &Path, age: Duration) -> bool {
    let changed = path.symlink_metadata().and_then(|found| found.modified());
    changed.is_ok_and(|at| at.elapsed().is_ok_and(|elapsed| elapsed > age))
}

pub(super) fn short_name(text: &str) -> String {
    hashed(text)[..24].to_owned()
}
