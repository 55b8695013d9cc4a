//! Reads the log. It creates nothing, so it is safe on a home that is damaged or in doubt.

use std::collections::HashMap;
use std::io::Write;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::head::{Head, HeadFile};
use super::writer::{is_unused, missing_key, refuse_if_deleted};
use super::{Archive, CALL_ALLOWED, CALL_FINISHED, CallEntries, Entry, Filter, Journal, Progress, tail};
use crate::base::error::{Error, Result};
use crate::base::home::Home;
use crate::base::keys::Keys;
use crate::base::settings::Limits;
use crate::store::{Direction, Store};

/// The log of one home, or of an in-memory runtime.
///
/// Its methods block while they read. Async code moves it into `tokio::task::spawn_blocking`.
pub struct AuditLog {
    place: Place,
    /// For a home that does not hold its keys yet.
    keys: Option<Arc<Keys>>,
}

enum Place {
    Disk(Home, Duration),
    Memory(Arc<Journal>),
}

pub(super) struct OpenLog<'a> {
    pub(super) store: &'a Store,
    pub(super) keys: &'a Keys,
    pub(super) copy: Option<&'a Head>,
}

impl AuditLog {
    /// The log in `home`.
    pub fn of(home: &Home) -> Self {
        Self { place: Place::Disk(home.clone(), Limits::default().store_timeout), keys: None }
    }

    pub(super) fn with_keys(home: &Home, keys: Keys) -> Self {
        Self { keys: Some(Arc::new(keys)), ..Self::of(home) }
    }

    pub(crate) fn of_journal(journal: &Arc<Journal>) -> Self {
        let place = match &journal.home {
            Some(home) => Place::Disk(home.clone(), journal.max_wait),
            None => Place::Memory(journal.clone()),
        };
        Self { place, keys: None }
    }

    /// The last `count` entries that pass the filter, oldest first.
    pub fn last(&self, count: usize, filter: &Filter) -> Result<Vec<Entry>> {
        let mut entries: Vec<Entry> = Vec::new();
        // Reading backwards, each outcome waits here only until its decision comes up.
        let mut outcomes = HashMap::new();
        let mut calls = CallEntries::default();
        self.each_parsed_backwards(
            filter.since,
            |_| true,
            |mut entry| {
                let text = |field: &str| entry.text(field).to_owned();
                match entry.action.as_str() {
                    CALL_FINISHED => drop(outcomes.insert(text("call"), text("status"))),
                    CALL_ALLOWED => {
                        entry.outcome =
                            Some(outcomes.remove(&text("call")).unwrap_or_else(|| "unknown".into()))
                    }
                    _ => {}
                }
                let is_chosen = filter.chooses(&entry);
                let found = if filter.chooses_calls() { calls.take(entry, is_chosen) } else { vec![entry] };
                for entry in found.into_iter().filter(|entry| filter.admits(entry)) {
                    entries.insert(entries.partition_point(|newer| newer.seq > entry.seq), entry);
                }
                entries.truncate(count);
                let oldest = entries.last().map_or(u64::MAX, |entry| entry.seq);
                if entries.len() < count || calls.is_undecided_after(oldest) {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                }
            },
        )?;
        entries.reverse();
        Ok(entries)
    }

    /// Newest first, the entries whose bytes pass `is_worth_parsing`. Returns the number of the oldest entry reached.
    pub(crate) fn each_parsed_backwards(
        &self,
        since: Option<Timestamp>,
        is_worth_parsing: impl Fn(&[u8]) -> bool,
        mut visit: impl FnMut(Entry) -> ControlFlow<()>,
    ) -> Result<u64> {
        let mut reached = Ok(0);
        self.each_backwards(since, |seq, bytes| {
            reached = Ok(seq.cast_unsigned());
            if !is_worth_parsing(bytes) {
                return ControlFlow::Continue(());
            }
            match serde_json::from_slice(bytes) {
                Ok(entry) => visit(entry),
                Err(_) => {
                    reached = Err(Error::Tampered(format!("entry {seq} is not a well-formed entry")));
                    ControlFlow::Break(())
                }
            }
        })?;
        reached
    }

    /// Writes each entry's stored bytes and a newline. The inner error is `to`'s.
    pub fn export(&self, mut to: impl Write, progress: Progress) -> Result<std::io::Result<()>> {
        let written =
            self.export_with(|entry| to.write_all(entry).and_then(|()| to.write_all(b"\n")), progress)?;
        Ok(written.and_then(|()| to.flush()))
    }

    /// Hands each entry's stored bytes to `write`, oldest first, until that fails.
    pub fn export_with<E>(
        &self,
        mut write: impl FnMut(&[u8]) -> Result<(), E>,
        progress: Progress,
    ) -> Result<Result<(), E>> {
        let (total, mut done, mut written) = (self.read(Store::last_seq)?, 0u64, Ok(()));
        self.each_since(None, &mut |entry| {
            (written, done) = (write(entry), done + 1);
            if done.is_multiple_of(4096) {
                progress(done, total);
            }
            if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        Ok(written)
    }

    /// The signed head, to keep somewhere else as an anchor. `None` while the log is empty.
    pub fn checkpoint(&self) -> Result<Option<Head>> {
        let head = self
            .with_store(|OpenLog { store, keys, copy }| Ok(tail::check(store, &keys.signing, copy)??.head));
        Ok(head?.flatten())
    }

    /// Has the database check its own structure, and describes it. `None` if there is none yet.
    pub fn check_store(&self) -> Result<Option<String>> {
        self.read(Store::check)
    }

    pub(super) fn home(&self) -> Option<&Home> {
        if let Place::Disk(home, _) = &self.place { Some(home) } else { None }
    }

    /// Oldest first. Archives that end before `since` are not opened.
    pub(crate) fn each_since(
        &self,
        since: Option<Timestamp>,
        visit: &mut dyn FnMut(&[u8]) -> ControlFlow<()>,
    ) -> Result<()> {
        let read = self.read(|store| {
            for (archive, home) in Archive::all(store)?
                .iter()
                .filter(|archive| Some(archive.until) >= since)
                .zip(self.home().into_iter().cycle())
            {
                if archive.each_entry(home, visit)?.is_break() {
                    return Ok(());
                }
            }
            store.each_entry(Direction::OldestFirst, |_, entry| visit(entry))
        });
        read.map(drop)
    }

    /// Goes back as far as this machine has the archives.
    fn each_backwards(
        &self,
        since: Option<Timestamp>,
        mut visit: impl FnMut(i64, &[u8]) -> ControlFlow<()>,
    ) -> Result<()> {
        let read = self.read(|store| {
            let mut flow = ControlFlow::Continue(());
            store.each_entry(Direction::NewestFirst, |seq, entry| {
                flow = visit(seq, entry);
                flow
            })?;
            for (archive, home) in Archive::all(store)?.iter().rev().zip(self.home().into_iter().cycle()) {
                if flow.is_break() || Some(archive.until) < since || !archive.path(home).exists() {
                    break;
                }
                let mut entries = Vec::new();
                _ = archive.each_entry(home, &mut |entry| {
                    entries.push(entry.to_vec());
                    ControlFlow::Continue(())
                })?;
                flow = entries
                    .iter()
                    .rev()
                    .zip((0..=archive.last.seq).rev())
                    .try_for_each(|(entry, seq)| visit(seq.cast_signed(), entry));
            }
            Ok(())
        });
        read.map(drop)
    }

    /// `None` if nothing has been stored yet. It needs no key, so a log in doubt can still be read.
    pub(crate) fn read<T>(&self, read: impl FnOnce(&Store) -> Result<T>) -> Result<Option<T>> {
        match &self.place {
            Place::Memory(journal) => journal.read(read).map(Some),
            Place::Disk(home, max_wait) => {
                // The copy comes first: a writer that is just starting makes the database before it moves the copy on.
                let copy =
                    std::fs::read_to_string(home.head_copy()).ok().and_then(|text| Head::parse(&text).ok());
                let exists = home.is_shared() || home.database().exists();
                let store = exists.then(|| Store::open_briefly(home, *max_wait)).transpose()?;
                match store {
                    Some(store) if store.format()? > 0 => store.snapshot(read).map(Some),
                    _ => copy.as_ref().map_or(Ok(()), |copy| refuse_if_deleted(home, copy)).map(|()| None),
                }
            }
        }
    }

    /// Like [`Self::read`], with what is needed to check the log.
    pub(super) fn with_store<T>(&self, read: impl FnOnce(OpenLog) -> Result<T>) -> Result<Option<T>> {
        let home = match &self.place {
            Place::Memory(journal) => {
                return self.read(|store| read(OpenLog { store, keys: &journal.keys, copy: None }));
            }
            Place::Disk(home, _) => home,
        };
        let unused = is_unused(home);
        let keys = match Keys::load(home)?.or_else(|| self.keys.as_deref().cloned()) {
            Some(keys) => keys,
            // A new host has signed nothing, and can still check what the others have.
            None if unused && home.is_shared() => {
                let keys = &Keys::generate()?;
                return self.read(|store| read(OpenLog { store, keys, copy: None }));
            }
            None if unused => return Ok(None),
            None => return Err(missing_key()),
        };
        let copy = HeadFile::open(home, false)?.head(&keys.signing)?;
        self.read(|store| read(OpenLog { store, keys: &keys, copy: Some(&copy) }))
    }
}
