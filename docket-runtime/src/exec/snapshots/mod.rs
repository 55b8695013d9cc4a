//! Snapshots of workspaces, and a record of what each call changed.
//!
//! The home's `snapshots` folder holds each file's content once (`objects`), an index of each
//! workspace's last known state (`index`), and a record for each call (`record`). A *look* brings an index
//! up to date: it walks the workspace (`walk`), and reads only what has changed (`intake`). A snapshot is
//! an index that is current. What a look finds belongs to the calls that are open, or else to the user (`workspace`).
//!
//! Taking a snapshot never writes in the workspace, follows a link in it, or runs a program.

mod change;
mod diff;
mod disk;
mod git;
mod index;
mod intake;
mod listing;
mod look;
mod objects;
mod rebuildable;
mod record;
mod scope;
mod secret;
mod sweep;
pub(crate) mod undo;
mod walk;
mod workspace;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use crate::base::error::{Error, Result};
use crate::base::home::Home;
use crate::base::ids::CallId;
use crate::base::settings::SnapshotSettings;
pub use change::{
    CallChanges, Change, ContentHash, Entry, Kept, MovedRef, NoSnapshot, Progress, RecordedCall, Scope,
    WhyNotKept,
};
pub use diff::{FileDiff, RunDiff};
use disk::Deadline;
use look::Shortfall;
use objects::Objects;
pub(crate) use rebuildable::is_rebuildable;
use record::{Record, Records};
pub use undo::{UndoAction, UndoItem, UndoPlan, Undone};
use workspace::Workspace;

/// How long a method that takes no look waits for another process's.
const SHORT_WAIT: Duration = Duration::from_secs(10);

/// The snapshots in one home. Its methods block, and are safe to call from several processes at once.
#[derive(Debug, Clone)]
pub struct Snapshots {
    home: Home,
    objects: Objects,
    settings: SnapshotSettings,
    /// The id of this process, if it also runs the calls that it takes snapshots for.
    runner: Option<i32>,
    run_owner: Option<String>,
}

impl Snapshots {
    /// Nothing is read or made until it is used.
    pub fn of(home: &Home, settings: &SnapshotSettings) -> Self {
        let objects = Objects { folder: home.path().join("snapshots") };
        Self { home: home.clone(), objects, settings: *settings, runner: None, run_owner: None }
    }

    /// Such a call is known to be over once this process has gone.
    pub(crate) fn for_calls_that_run_here(&self, runs_here: bool) -> Self {
        Self { runner: runs_here.then(|| std::process::id().cast_signed()), ..self.clone() }
    }

    /// For the calls of a run that has this owner in the log.
    pub(crate) fn for_run_owner(self, owner: Option<&str>) -> Self {
        Self { run_owner: owner.map(str::to_owned), ..self }
    }

    /// The home's `snapshots` folder.
    pub fn folder(&self) -> &Path {
        &self.objects.folder
    }

    /// Takes a snapshot before a call. Doing so again for the same call replaces the earlier one.
    ///
    /// If the deadline passes, what was stored so far is kept for the next try.
    pub fn before(
        &self,
        workspace: &Path,
        call: &CallId,
        run: Option<&str>,
        scope: Scope,
        deadline: Option<Instant>,
        progress: &(dyn Fn(Progress) + Sync),
    ) -> Result<Kept, NoSnapshot> {
        let (workspace, deadline) = (self.check(workspace)?, Deadline(deadline));
        // A sweep that fails or finds the snapshots busy is left to a later call.
        if self.is_sweep_due() {
            let _ = self.sweep(&workspace, false, deadline);
        }
        let take =
            || Workspace::lock(self, &workspace, deadline)?.open_call(call, run, scope.clone(), progress);
        let taken = match take() {
            Err(Shortfall::Quota | Shortfall::DiskFull) if self.sweep(&workspace, true, deadline).is_ok() => {
                take()
            }
            taken => taken,
        };
        taken.map_err(|shortfall| NoSnapshot(shortfall.explain(&self.settings)))
    }

    /// Records what a call changed, in this process or another. `None` if it has no snapshot.
    pub fn after(&self, call: &CallId) -> Result<Option<CallChanges>> {
        self.after_within(call, None)
    }

    /// Like [`after`](Self::after). Files that it has no time to read are recorded as not kept. If it
    /// cannot even list them in time, it fails and the call stays open.
    pub fn after_within(&self, call: &CallId, deadline: Option<Instant>) -> Result<Option<CallChanges>> {
        self.close(call, true, Deadline(deadline))
    }

    /// Gives an open call another id and run, for when those are known only after its snapshot was taken.
    /// If `to` has a snapshot already, that one stays, and `from` is cancelled.
    pub fn rename(&self, from: &CallId, to: &CallId, run: Option<&str>) -> Result<()> {
        let Some(Record { head, .. }) = Records(&self.objects).read(from, true)? else { return Ok(()) };
        Workspace::lock(self, &head.workspace, Deadline(None).at_most(SHORT_WAIT))?.rename(from, to, run)
    }

    /// Whether all of this workspace has been taken in before, so that the next snapshot should be quick.
    pub fn has_index(&self, workspace: &Path) -> bool {
        let lock = workspace.canonicalize().map(|real| self.index_path(&real).with_extension("lock"));
        lock.and_then(|lock| lock.metadata()).is_ok_and(|lock| lock.len() > 0)
    }

    /// Forgets the snapshot of a call that will not run.
    pub fn cancel(&self, call: &CallId) {
        if let Ok(Some(Record { head, .. })) = Records(&self.objects).read(call, true) {
            // The lock keeps another call's look from writing the record again. Without it, it is still removed.
            let _lock = Workspace::lock(self, &head.workspace, Deadline(None).at_most(SHORT_WAIT));
            let _ = Records(&self.objects).remove_open(call);
        }
    }

    /// What a call changed. If it has not reported its end, it is closed, and its changes are uncertain.
    pub fn of_call(&self, call: &CallId) -> Result<Option<CallChanges>> {
        self.close(call, false, Deadline(None))
    }

    /// [`of_call`](Self::of_call) for each call of a run, oldest first.
    pub fn of_run(&self, run: &str) -> Result<Vec<CallChanges>> {
        let calls = self.list()?.into_iter().filter(|call| call.run_name() == run);
        calls.filter_map(|call| self.of_call(&call.call).transpose()).collect()
    }

    /// Every call that has a snapshot, oldest first.
    pub fn list(&self) -> Result<Vec<RecordedCall>> {
        let records = Records(&self.objects);
        let mut calls = [records.heads(true)?, records.heads(false)?].concat();
        calls.sort_by(|a, b| (a.at, &a.call, a.is_open).cmp(&(b.at, &b.call, b.is_open)));
        calls.dedup_by(|a, b| a.call == b.call);
        Ok(calls)
    }

    /// A file's stored content. It fails if that was deleted to make room, or does not match its hash.
    pub fn content(&self, sha256: &ContentHash) -> Result<File> {
        self.objects.open(sha256)
    }

    fn close(&self, call: &CallId, has_reported: bool, deadline: Deadline) -> Result<Option<CallChanges>> {
        let Some(record) = Records(&self.objects).find(call)? else { return Ok(None) };
        if record.body.has_reported || !(has_reported || record.head.is_open) {
            return Ok(Some(record.into_changes()));
        }
        match Workspace::lock(self, &record.head.workspace, deadline)?.close_call(call, has_reported) {
            Ok(record) => Ok(record.map(Record::into_changes)),
            Err(shortfall) => Err(Error::Store(shortfall.explain(&self.settings))),
        }
    }

    /// What the calls of a run, or those with no run, have changed in a workspace, if they were recorded at `since` or later.
    pub(crate) fn changes_since(
        &self,
        workspace: &Path,
        run: Option<&str>,
        since: SystemTime,
    ) -> Vec<Change> {
        let is_meant = |Record { head, .. }: &Record| {
            // A call with no run is a run of its own.
            head.workspace == workspace && head.run_name() == run.unwrap_or(&head.call)
        };
        let records = Records(&self.objects).written_since(since);
        records.filter(is_meant).flat_map(|record| record.body.changes).collect()
    }

    /// Why no snapshot of this workspace would be tried. It writes nothing.
    pub(crate) fn refusal(&self, workspace: &Path) -> Option<String> {
        self.fit_workspace(workspace).err().map(|why| why.0)
    }

    /// Like [`Self::fit_workspace`], and makes the home.
    fn check(&self, workspace: &Path) -> Result<PathBuf, NoSnapshot> {
        let real = self.fit_workspace(workspace)?;
        self.home.create().map(|()| real).map_err(|error| NoSnapshot(error.to_string()))
    }

    /// Returns the workspace's real path, if it is a folder of which snapshots are taken.
    fn fit_workspace(&self, workspace: &Path) -> Result<PathBuf, NoSnapshot> {
        if !self.settings.enabled {
            return Err(NoSnapshot(
                "snapshots are off; set `enabled` under [snapshots] in config.toml".into(),
            ));
        }
        let failed = |error: Error| NoSnapshot(error.to_string());
        let real = workspace.canonicalize().map_err(Error::io("open", workspace)).map_err(failed)?;
        let users_home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        let what = if real.parent().is_none() || users_home.is_some_and(|home| home.starts_with(&real)) {
            "holds all of your files"
        } else if real == self.real_home() || real.starts_with(self.real_home().join("snapshots")) {
            "is docket's own folder"
        } else if !real.is_dir() {
            "is not a folder"
        } else {
            return Ok(real);
        };
        Err(NoSnapshot(format!("the workspace {} {what}; work in a project's folder", real.display())))
    }

    fn real_home(&self) -> PathBuf {
        self.home.path().canonicalize().unwrap_or_else(|_| self.home.path().to_owned())
    }

    /// Looks share this lock, and a sweep holds it alone. Its file's time is that of the last sweep.
    fn sweep_lock(&self) -> PathBuf {
        self.folder().join("sweep.lock")
    }

    fn indexes(&self) -> PathBuf {
        self.folder().join("indexes")
    }

    fn index_path(&self, workspace: &Path) -> PathBuf {
        self.indexes().join(record::file_name(workspace.as_os_str().as_encoded_bytes()))
    }
}
