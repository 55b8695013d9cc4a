//! Lets one undo run at a time in a workspace, and remembers enough of it to tidy up if it is killed.
//!
//! Its steps need no record: a path that is already back as it was drops out of the next plan.

use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::disk::{self, DRAFT, Place};
use crate::base::error::{Error, Result};
use crate::base::home::write_whole;
use crate::base::platform::{create_private_folder, private_file};
use crate::exec::snapshots::Snapshots;
use crate::exec::snapshots::change::{any_path, any_paths};
use crate::exec::snapshots::record::file_name;

/// While this exists, no other undo can start in its workspace.
pub(crate) struct UndoJournal {
    _lock: File,
    path: PathBuf,
    unfinished: Option<Unfinished>,
}

/// An undo that has begun.
#[derive(Serialize, Deserialize)]
struct Unfinished {
    undo: String,
    /// The run or call that it takes back.
    run: String,
    /// A draft may be left in these folders.
    #[serde(with = "any_paths")]
    written: Vec<PathBuf>,
    opened: Vec<OpenedFolder>,
}

/// A folder that is writable only while the undo works in it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct OpenedFolder {
    #[serde(with = "any_path")]
    pub(super) path: PathBuf,
    pub(super) while_open: u32,
    pub(super) afterwards: u32,
}

impl UndoJournal {
    /// Also tidies up after an undo that was killed.
    pub(crate) fn open(snapshots: &Snapshots, workspace: &str) -> Result<Self> {
        let folder = snapshots.folder().join("undo");
        create_private_folder(&folder).map_err(Error::io("create", &folder))?;
        let path = folder.join(file_name(workspace.as_bytes())).with_extension("json");
        let lock_path = path.with_extension("lock");
        let lock = private_file()
            .write(true)
            .create(true)
            .open(&lock_path)
            .map_err(Error::io("open", &lock_path))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                Error::Store("another undo is running in this workspace; wait for it to end".into())
            }
            TryLockError::Error(error) => Error::io("lock", &lock_path)(error),
        })?;
        let unfinished = match std::fs::read(&path) {
            Ok(bytes) => serde_json::from_slice(&bytes).ok(),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(Error::io("read", &path)(error)),
        };
        let mut journal = Self { _lock: lock, path, unfinished };
        journal.tidy()?;
        if let Some(killed) = &journal.unfinished {
            // This closes its record, so that later changes are not counted as its own.
            snapshots.of_run(&killed.undo)?;
        }
        Ok(journal)
    }

    /// The name of an undo of this run that was cut short.
    pub(crate) fn unfinished_undo_of(&self, run: &str) -> Option<&str> {
        self.unfinished.as_ref().filter(|begun| begun.run == run).map(|begun| begun.undo.as_str())
    }

    pub(super) fn begin(
        &mut self,
        undo: &str,
        run: &str,
        written: BTreeSet<&Path>,
        opened: Vec<OpenedFolder>,
    ) -> Result<()> {
        let written = written.into_iter().map(Path::to_owned).collect();
        self.unfinished = Some(Unfinished { undo: undo.into(), run: run.into(), written, opened });
        self.save()
    }

    /// Removes any drafts, and gives the opened folders the modes that they should have.
    pub(super) fn tidy(&mut self) -> Result<()> {
        let Some(begun) = &mut self.unfinished else { return Ok(()) };
        for folder in begun.written.drain(..) {
            _ = Place::of(&folder.join(DRAFT)).and_then(|draft| draft.remove(false));
        }
        for OpenedFolder { path, while_open, afterwards } in begun.opened.drain(..).rev() {
            // A new folder may inherit the set-group-id bit. Any other difference is someone else's change.
            if disk::folder_mode(&path).is_some_and(|mode| mode & 0o777 == while_open & 0o777) {
                let closed = Place::of(&path).and_then(|folder| folder.set_mode(afterwards));
                closed.map_err(Error::io("set the mode of", &path))?;
            }
        }
        self.save()
    }

    fn save(&self) -> Result<()> {
        write_whole(&self.path, &serde_json::to_vec(&self.unfinished)?)
    }

    /// The undo is over, and the log says so.
    pub(crate) fn finish(self) -> Result<()> {
        std::fs::remove_file(&self.path).map_err(Error::io("remove", &self.path))
    }
}
