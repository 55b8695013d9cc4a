//! A file for each call: in `open` while it runs, and then in `calls`.
//!
//! Its first line is enough to list the call. The second has its changes.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::change::{CallChanges, Change, ContentHash, MovedRef, RecordedCall, Scope, any_paths};
use super::git::GitFolders;
use super::objects::{Objects, in_new_folder, on_disk};
use crate::base::error::{Error, Result};
use crate::base::ids::CallId;

pub(super) struct Record {
    pub(super) head: RecordedCall,
    pub(super) body: Body,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Body {
    pub(super) scope: Scope,
    /// Where the repository was when the call began. The call itself may change what `.git` says.
    pub(super) git: GitFolders,
    pub(super) index_id: u64,
    /// Whether the call reported its own end.
    pub(super) has_reported: bool,
    /// The id of the process that runs it, if that is docket.
    #[serde(default)]
    pub(super) runner: Option<i32>,
    /// What it had changed when a later call of its run ended. Unless it reports its end, that is all it did.
    #[serde(default)]
    pub(super) when_overtaken: Option<Vec<Change>>,
    /// Tells its run's sandbox from that of another owner's run with the same name.
    #[serde(default)]
    pub(super) run_owner: Option<String>,
    /// Whether it stays open while the user goes on working, so that no change is surely its own.
    #[serde(default)]
    pub(super) is_uncertain: bool,
    pub(super) changes: Vec<Change>,
    #[serde(with = "any_paths")]
    pub(super) rebuilt: Vec<PathBuf>,
    pub(super) refs: Vec<MovedRef>,
}

impl Body {
    /// For a call that has yet to change anything.
    pub(super) fn new(scope: Scope, git: GitFolders, index_id: u64) -> Self {
        let (runner, when_overtaken, run_owner, changes, rebuilt, refs) = Default::default();
        let (has_reported, is_uncertain) = (false, false);
        Self {
            scope,
            git,
            index_id,
            has_reported,
            runner,
            when_overtaken,
            run_owner,
            is_uncertain,
            changes,
            rebuilt,
            refs,
        }
    }
}

impl Record {
    fn parse(text: &[u8]) -> Option<Self> {
        let (head, body) = text.split_at(memchr::memchr(b'\n', text).unwrap_or(0));
        Some(Self { head: serde_json::from_slice(head).ok()?, body: serde_json::from_slice(body).ok()? })
    }

    pub(super) fn has_lost_its_runner(&self) -> bool {
        // A process whose parent was killed too stays listed until the system collects it, which may be never.
        let is_dead = |id: i32| {
            let status = std::fs::read_to_string(format!("/proc/{id}/stat")).unwrap_or_default();
            status.rsplit_once(") ").is_some_and(|(_, state)| state.starts_with('Z'))
        };
        self.body.runner.is_some_and(|id| kill(Pid::from_raw(id), None) == Err(Errno::ESRCH) || is_dead(id))
    }

    /// Adds later changes. A path keeps its first `before`, and drops out if it is back to that.
    pub(super) fn add(&mut self, later: Vec<Change>) {
        let earlier = std::mem::take(&mut self.body.changes);
        let mut by_path: BTreeMap<_, _> =
            earlier.into_iter().map(|change| (change.path.clone(), change)).collect();
        for mut change in later {
            if let Some(earlier) = by_path.remove(&change.path) {
                change.uncertain |= earlier.uncertain || earlier.after != change.before;
                change.before = earlier.before;
            }
            if change.before != change.after {
                by_path.insert(change.path.clone(), change);
            }
        }
        self.body.changes = by_path.into_values().collect();
    }

    pub(super) fn into_changes(self) -> CallChanges {
        let (
            RecordedCall { call, run, workspace, at, .. },
            Body { has_reported, changes, rebuilt, refs, .. },
        ) = (self.head, self.body);
        CallChanges { call, run, workspace, at, has_reported, changes, rebuilt, refs }
    }
}

/// A name that is safe for a file, whatever the bytes.
pub(super) fn file_name(bytes: &[u8]) -> String {
    hex::encode(&ContentHash::of(bytes).0[..16])
}

pub(super) struct Records<'a>(pub(super) &'a Objects);

impl Records<'_> {
    fn folder(&self, is_open: bool) -> PathBuf {
        self.0.folder.join(if is_open { "open" } else { "calls" })
    }

    pub(super) fn path(&self, call: &CallId, is_open: bool) -> PathBuf {
        self.folder(is_open).join(file_name(call.as_bytes()))
    }

    /// The open record comes first, since a call's closed one is written before its open one is removed.
    pub(super) fn find(&self, call: &CallId) -> Result<Option<Record>> {
        let open = self.read(call, true)?;
        Ok(self.read(call, false)?.filter(|closed| closed.body.has_reported || open.is_none()).or(open))
    }

    pub(super) fn read(&self, call: &CallId, is_open: bool) -> Result<Option<Record>> {
        let path = self.path(call, is_open);
        let text = match std::fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            text => text.map_err(Error::io("read", &path))?,
        };
        match Record::parse(&text) {
            Some(record) => Ok(Some(record)),
            None => Err(Error::Store(format!(
                "the record of what {call} changed is damaged; delete {} to go on without it",
                path.display()
            ))),
        }
    }

    /// The records that were written at this time or later, but for any that cannot be read.
    pub(super) fn written_since(&self, time: std::time::SystemTime) -> impl Iterator<Item = Record> + use<> {
        let files = [true, false].map(|is_open| files_in(&self.folder(is_open)).unwrap_or_default()).concat();
        let is_recent = move |path: &PathBuf| {
            path.metadata().and_then(|found| found.modified()).is_ok_and(|at| at >= time)
        };
        files.into_iter().filter(is_recent).filter_map(|path| Record::parse(&std::fs::read(path).ok()?))
    }

    /// A file whose first line was lost in a power cut names no call, and is passed over.
    pub(super) fn heads(&self, is_open: bool) -> Result<Vec<RecordedCall>> {
        let mut heads = Vec::new();
        for path in files_in(&self.folder(is_open))? {
            let mut line = Vec::new();
            match std::fs::File::open(&path)
                .and_then(|file| BufReader::new(file).read_until(b'\n', &mut line))
            {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    return Err(Error::io("read", &path)(error));
                }
                _ => heads.extend(serde_json::from_slice(&line).ok()),
            }
        }
        Ok(heads)
    }

    pub(super) fn write(&self, record: &mut Record) -> Result<()> {
        let Record { head, body } = record;
        head.changed = !(body.changes.is_empty() && body.rebuilt.is_empty());
        let text = [serde_json::to_vec(head)?, serde_json::to_vec(body)?].join(&b'\n');
        let (path, drafts) = (self.path(&head.call, head.is_open), self.0.drafts());
        let write = || {
            let mut draft = in_new_folder(&drafts, || tempfile::NamedTempFile::new_in(&drafts))?;
            draft.write_all(&text)?;
            if head.changed {
                draft.as_file().sync_data()?;
            }
            in_new_folder(&self.folder(head.is_open), || std::fs::rename(&draft, &path))?;
            draft.disable_cleanup(true);
            Ok(())
        };
        write().map_err(Error::io("write", &path))?;
        if !head.is_open {
            self.0.change_used(|used| used + on_disk(text.len() as u64))?;
            self.remove_open(&head.call)?;
        }
        Ok(())
    }

    pub(super) fn remove_open(&self, call: &CallId) -> Result<()> {
        remove(&self.path(call, true))
    }
}

pub(super) fn remove(path: &Path) -> Result<()> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Error::io("remove", path)(error)),
        _ => Ok(()),
    }
}

/// Nothing, if the folder is missing.
pub(super) fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    match std::fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
            .map_err(Error::io("read", folder)),
    }
}
