//! Snapshots through the library: what they see, whose it is, and what they may cost.

mod exact;
mod git;
mod limits;
mod overlap;

use std::cell::Cell;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use docket_runtime::snapshots::{CallChanges, Change, Entry, Kept, NoSnapshot, Scope, Snapshots};
use docket_runtime::{CallId, Home, SnapshotSettings};

/// A scratch folder with a workspace and a home.
struct Project {
    folder: tempfile::TempDir,
    workspace: PathBuf,
    home: Home,
    settings: SnapshotSettings,
    calls: Cell<u32>,
}

impl Project {
    /// `setup` is a shell script that fills the workspace.
    fn new(setup: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        std::fs::create_dir(top.join("ws")).unwrap();
        let mut settings = SnapshotSettings::default();
        settings.free_bytes = 0;
        let (workspace, home) = (top.join("ws"), Home::at(top.join("home")));
        let project = Self { folder, workspace, home, settings, calls: Cell::new(0) };
        project.shell(setup);
        project
    }

    /// A new value each time, as each hook's process has.
    fn snapshots(&self) -> Snapshots {
        Snapshots::of(&self.home, &self.settings)
    }

    fn shell(&self, script: &str) -> String {
        let mut shell = Command::new("bash");
        shell.args(["-ec", &format!("umask 022; {script}")]).current_dir(&self.workspace);
        shell.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
        for role in ["AUTHOR", "COMMITTER"] {
            shell
                .env(format!("GIT_{role}_NAME"), "test")
                .env(format!("GIT_{role}_EMAIL"), "test@example.com");
        }
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }

    fn try_begin(&self, run: &str, scope: Scope) -> Result<(CallId, Kept), NoSnapshot> {
        let call = CallId::from(format!("call-{}", self.calls.replace(self.calls.get() + 1)));
        let kept = self.snapshots().before(&self.workspace, &call, Some(run), scope, None, &|_| {})?;
        Ok((call, kept))
    }

    fn begin(&self, scope: Scope) -> CallId {
        self.try_begin("run", scope).unwrap().0
    }

    fn end(&self, call: &CallId) -> CallChanges {
        self.snapshots().after(call).unwrap().unwrap()
    }

    /// Runs a script as a call.
    fn call(&self, script: &str) -> CallChanges {
        let call = self.begin(Scope::Workspace);
        self.shell(script);
        self.end(&call)
    }

    fn content(&self, entry: &Option<Entry>) -> Vec<u8> {
        let (sha256, mut bytes) = (entry.as_ref().unwrap().sha256().unwrap(), Vec::new());
        self.snapshots().content(&sha256).unwrap().read_to_end(&mut bytes).unwrap();
        bytes
    }

    /// The files under a part of the home's `snapshots` folder.
    fn stored(&self, part: &str) -> Vec<PathBuf> {
        let folder = self.snapshots().folder().join(part);
        self.shell(&format!("find '{}' -type f || true", folder.display()))
            .lines()
            .map(PathBuf::from)
            .collect()
    }
}

fn paths(names: &[&str]) -> Scope {
    Scope::Paths(names.iter().map(PathBuf::from).collect())
}

/// Such as `+new ~edited -deleted`, with `?` after what is uncertain. git's own files are left out.
fn summary(call: &CallChanges) -> String {
    let word = |change: &Change| {
        let sign = if change.before.is_none() {
            '+'
        } else if change.after.is_none() {
            '-'
        } else {
            '~'
        };
        format!("{sign}{}{}", change.path.display(), if change.uncertain { "?" } else { "" })
    };
    call.changes.iter().filter(|change| !change.is_in_git()).map(word).collect::<Vec<_>>().join(" ")
}

fn find(call: &CallChanges, path: impl AsRef<Path>) -> &Change {
    let found = call.changes.iter().find(|change| change.path == path.as_ref());
    found.unwrap_or_else(|| panic!("no change to {:?} in {call:#?}", path.as_ref()))
}
