//! Answers a server's pages at a cost that does not grow with the log or the board.
//!
//! It follows the log, and notes where each agent, run, rule and task is to be found. Only positions and summaries
//! are kept, and entries are read from the log itself. Each question first takes in what has been written since the
//! last one, so no call pays for it. Its methods block.

mod ingest;
mod overview;
mod runs;
mod search;
mod tasks;
mod words;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, MutexGuard};

use crate::audit::{EntryReader, Journal};
use crate::base::error::Result;
use crate::base::keys::hashed;
use crate::store::index::{IndexFile, Term};
pub(crate) use overview::Activity;
pub(crate) use runs::{FoundRuns, RunQuery, RunSummary};
pub(crate) use search::{FoundEntries, LogQuery};
pub(crate) use tasks::{FoundTasks, TaskQuery, TaskSummary};

/// Change it whenever a term or a summary changes, so that older files are built again.
const LAYOUT: &str = "1";
/// So many entries are read at once.
const PAGE: u64 = 500;
/// So many pages share a transaction.
const PAGES_IN_A_WRITE: usize = 40;

pub(crate) struct LogIndex {
    journal: Arc<Journal>,
    file: Mutex<Option<IndexFile>>,
    indexed: AtomicU64,
}

/// The index, up to date.
pub(crate) struct Current<'i> {
    file: parking_lot::MappedMutexGuard<'i, IndexFile>,
    entries: EntryReader<'i>,
    /// The last entry that it knows.
    pub(crate) head: u64,
}

/// What entries are found by.
#[derive(Clone, Copy)]
enum Field {
    Agent,
    Tool,
    Rule,
    Verdict,
    Action,
    Task,
    RunName,
    /// A run's id.
    Run,
    /// A run's name, workspace and owner.
    RunIdentity,
    /// The latest run with a name in a workspace, since an undo names no owner.
    RunInWorkspace,
    Call,
    Request,
    Path,
}

impl Field {
    fn term(self, value: &str) -> Term {
        let kind = (self as u8).to_string();
        match self {
            Self::RunIdentity | Self::RunInWorkspace | Self::Path => Term::of(&kind, value),
            _ => Term::of(&kind, &value.trim().to_lowercase()),
        }
    }
}

impl LogIndex {
    pub(crate) fn new(journal: Arc<Journal>) -> Self {
        Self { journal, file: Mutex::default(), indexed: AtomicU64::new(0) }
    }

    /// The last entry that this process has seen in it. It does not wait.
    pub(crate) fn indexed(&self) -> u64 {
        self.indexed.load(Ordering::Relaxed)
    }

    /// Takes in all that has been written, and then answers. `goes_on` is asked between steps of a long catching up.
    pub(crate) fn with<T>(
        &self,
        goes_on: &dyn Fn() -> bool,
        answer: impl FnOnce(&mut Current) -> Result<T>,
    ) -> Result<T> {
        let mut slot = self.file.lock();
        let file = match slot.take() {
            Some(file) => file,
            None => IndexFile::open(self.journal.home().map(|home| home.index()).as_deref(), LAYOUT)?,
        };
        let file = MutexGuard::map(slot, |slot| slot.insert(file));
        let head = self.journal.read(|store| store.last_seq())?;
        let mut current = Current { file, entries: EntryReader::new(&self.journal), head };
        while self.indexed() != head || head == 0 {
            let Current { file, entries, .. } = &mut current;
            let reached = file.write(|| self.take_in(file, entries, head))?;
            self.indexed.store(reached, Ordering::Relaxed);
            current.head = reached;
            if reached >= head || !goes_on() {
                break;
            }
        }
        answer(&mut current)
    }

    /// One transaction's worth of entries. It gives the last that is now in the index.
    fn take_in(&self, file: &IndexFile, entries: &mut EntryReader, head: u64) -> Result<u64> {
        let hash_at = |entries: &mut EntryReader, seq| {
            Ok::<_, crate::base::error::Error>(
                entries.at(seq)?.map(|entry| hashed(&String::from_utf8_lossy(&entry))),
            )
        };
        let (mut reached, hash) = file.progress()?.unwrap_or_default();
        // After a restore, the same numbers belong to other entries. An archive that is on another machine proves nothing.
        let is_forked = |found: Option<String>| found.map_or(reached > head, |found| found != hash);
        if reached > 0 && is_forked(hash_at(entries, reached)?) {
            file.clear()?;
            reached = 0;
        }
        let mut batch = ingest::Batch::new(file)?;
        for _ in 0..PAGES_IN_A_WRITE {
            let last = (reached + PAGE).min(head);
            if last <= reached {
                break;
            }
            entries.between(reached + 1, last)?.iter().try_for_each(|(seq, entry)| batch.add(*seq, entry))?;
            reached = last;
        }
        let changed = batch.finish()?;
        tasks::refresh(file, &self.journal, changed)?;
        file.set_progress(reached, &hash_at(entries, reached)?.unwrap_or_default())?;
        Ok(reached)
    }
}
