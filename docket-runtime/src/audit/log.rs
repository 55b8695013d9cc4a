//! Reads the log. It creates nothing, so it is safe on a home that is damaged or in doubt.

use std::collections::HashMap;
use std::io::Write;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use super::head::{Copy, Head};
use super::writer::{is_unused, missing_key, refuse_if_deleted};
use super::{CALL_ALLOWED, CALL_FINISHED, Entry, Filter, Journal, Progress, tail};
use crate::config::Limits;
use crate::error::{Error, Result};
use crate::home::Home;
use crate::keys::Keys;
use crate::store::{Direction, Store};

/// The log of one home, or of an in-memory runtime.
pub struct AuditLog(Place);

enum Place {
    Disk(Home, Duration),
    Memory(Arc<Journal>),
}

pub(super) struct Opened<'a> {
    pub(super) store: &'a Store,
    pub(super) keys: &'a Keys,
    pub(super) copy: Option<&'a Head>,
}

impl AuditLog {
    /// The log in `home`.
    pub fn of(home: &Home) -> Self {
        Self(Place::Disk(home.clone(), Limits::default().store_timeout))
    }

    pub(crate) fn of_journal(journal: &Arc<Journal>) -> Self {
        Self(match &journal.home {
            Some(home) => Place::Disk(home.clone(), journal.patience),
            None => Place::Memory(journal.clone()),
        })
    }

    /// The last `count` entries that pass the filter, oldest first.
    pub fn last(&self, count: usize, filter: &Filter) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        // Reading backwards, each outcome waits here only until its decision comes up.
        let mut outcomes = HashMap::new();
        let mut unreadable = None;
        self.each(Direction::NewestFirst, |seq, bytes| {
            if entries.len() == count {
                return ControlFlow::Break(());
            }
            let Ok(mut entry) = serde_json::from_slice::<Entry>(bytes) else {
                unreadable = Some(seq);
                return ControlFlow::Break(());
            };
            let text = |field: &str| entry.detail[field].as_str().unwrap_or_default().to_owned();
            match entry.action.as_str() {
                CALL_FINISHED => drop(outcomes.insert(text("call"), text("status"))),
                CALL_ALLOWED => {
                    entry.outcome = Some(outcomes.remove(&text("call")).unwrap_or_else(|| "unknown".into()))
                }
                _ => {}
            }
            entries.extend(filter.admits(&entry).then_some(entry));
            ControlFlow::Continue(())
        })?;
        if let Some(seq) = unreadable {
            return Err(Error::Tampered(format!("entry {seq} is not a well-formed entry")));
        }
        entries.reverse();
        Ok(entries)
    }

    /// Writes each entry's stored bytes and a newline. The inner error is `to`'s.
    pub fn export(&self, mut to: impl Write, progress: Progress) -> Result<std::io::Result<()>> {
        let total = self.read(Store::last_seq)?;
        let mut written = Ok(());
        self.each(Direction::OldestFirst, |seq, entry| {
            written = to.write_all(entry).and_then(|()| to.write_all(b"\n"));
            if seq % 4096 == 0 {
                progress(seq.cast_unsigned(), total);
            }
            if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        Ok(written.and_then(|()| to.flush()))
    }

    /// The signed head, to keep somewhere else as an anchor. `None` while the log is empty.
    pub fn checkpoint(&self) -> Result<Option<Head>> {
        let head = self.with_store(|Opened { store, keys, copy }| {
            Ok(tail::check(store, &keys.signing, copy)?.map_err(|fault| Error::Tampered(fault.reason))?.head)
        });
        Ok(head?.flatten())
    }

    /// Has the database check its own structure, and describes it. `None` if there is none yet.
    pub fn check_store(&self) -> Result<Option<String>> {
        self.read(Store::check)
    }

    fn each(&self, direction: Direction, visit: impl FnMut(i64, &[u8]) -> ControlFlow<()>) -> Result<()> {
        self.read(|store| store.each_entry(direction, visit)).map(drop)
    }

    /// `None` if nothing has been stored yet. It needs no key, so a log in doubt can still be read.
    fn read<T>(&self, read: impl FnOnce(&Store) -> Result<T>) -> Result<Option<T>> {
        match &self.0 {
            Place::Memory(journal) => journal.read(read).map(Some),
            Place::Disk(home, patience) => {
                // The copy comes first: a writer that is just starting makes the database before it moves the copy on.
                let copy =
                    std::fs::read_to_string(home.head_copy()).ok().and_then(|text| Head::parse(&text).ok());
                let exists = home.is_shared() || home.database().exists();
                let store = exists.then(|| Store::open_existing(home, *patience)).transpose()?;
                match store {
                    Some(store) if store.format()? > 0 => store.snapshot(read).map(Some),
                    _ => copy.as_ref().map_or(Ok(()), |copy| refuse_if_deleted(home, copy)).map(|()| None),
                }
            }
        }
    }

    /// Like [`Self::read`], with what is needed to check the log.
    pub(super) fn with_store<T>(&self, read: impl FnOnce(Opened) -> Result<T>) -> Result<Option<T>> {
        let home = match &self.0 {
            Place::Memory(journal) => {
                return self.read(|store| read(Opened { store, keys: &journal.keys, copy: None }));
            }
            Place::Disk(home, _) => home,
        };
        let unused = is_unused(home);
        let keys = match Keys::load(home)? {
            Some(keys) => keys,
            // A new host has signed nothing, and can still check what the others have.
            None if unused && home.is_shared() => {
                let keys = &Keys::generate()?;
                return self.read(|store| read(Opened { store, keys, copy: None }));
            }
            None if unused => return Ok(None),
            None => return Err(missing_key()),
        };
        let copy = Copy::open(home, false)?.head(&keys.signing)?;
        self.read(|store| read(Opened { store, keys: &keys, copy: Some(&copy) }))
    }
}
