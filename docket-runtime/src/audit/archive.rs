//! Old entries, moved out of the store into files. The chain runs through the files and on into the store,
//! and an entry there seals each of them.

use std::io::{BufReader, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::chain::Chain;
use super::entry::hash_of;
use super::head::Link;
use super::{AuditLog, DOCKET, Entry, Fault, Journal, each_line};
use crate::base::clock::is_in_the_future;
use crate::base::error::{Error, Result};
use crate::base::home::{Home, write_whole};
use crate::store::{Direction, Durability, Store};

pub(super) const ARCHIVED: &str = "log.archived";
const ARCHIVES: &str = "archive";
/// Of entries in one file. It bounds how long writers wait, and the memory to read one backwards.
const MOST_BYTES: usize = 32 << 20;

/// One file of entries.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Archive {
    /// The number of its first entry.
    pub first: u64,
    pub(super) last: Link,
    /// The time of its latest entry.
    pub until: Timestamp,
}

impl Archive {
    /// The number of its last entry.
    pub fn last(&self) -> u64 {
        self.last.seq
    }

    /// Its file. The hash in the name keeps apart two histories that a restore has forked.
    pub fn path(&self, home: &Home) -> PathBuf {
        let Link { seq, hash } = self.last;
        home.archives().join(format!("{:012}-{seq:012}-{}.jsonl.gz", self.first, hex::encode(&hash[..8])))
    }

    /// Oldest first.
    pub(crate) fn all(store: &Store) -> Result<Vec<Self>> {
        Ok(store.records(ARCHIVES)?.into_iter().map(|(_, archive)| archive).collect())
    }

    pub(super) fn each_entry(
        &self,
        home: &Home,
        visit: &mut dyn FnMut(&[u8]) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        let path = self.path(home);
        let read = std::fs::File::open(&path).and_then(|file| {
            each_line(BufReader::with_capacity(256 << 10, MultiGzDecoder::new(file)), visit)
        });
        read.map_err(|error| {
            Error::Store(format!(
                "the archive {} cannot be read ({error}); put it back as it was",
                path.display()
            ))
        })
    }

    pub(super) fn follow(&self, home: &Home, chain: &mut Chain) -> Result<(), Fault> {
        let mut linked = Ok(());
        let read = self.each_entry(home, &mut |entry| {
            linked = chain.push(entry);
            if linked.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        linked?;
        _ = read.map_err(|error| {
            Fault::at(chain.last.seq + 1, format!("{error}, or check the rest with --live"))
        })?;
        match chain.last {
            last if last == self.last => Ok(()),
            last if last.seq < self.last.seq => {
                Err(Fault::cut(last.seq, self.last.seq, "the archive's seal"))
            }
            last => Err(Fault::differs(last.seq, "the archive's seal")),
        }
    }

    /// Checks this file alone, given the entry before it.
    pub(super) fn check(&self, home: &Home, before: Link) -> Result<()> {
        let mut chain = Chain::default();
        chain.last = before;
        Ok(self.follow(home, &mut chain)?)
    }

    /// Writes the store's oldest entries, if they are from before `before` and come before entry `end`.
    /// An entry from the future was dated by a wrong clock, and must not hold up those behind it.
    fn write(
        store: &Store,
        home: &Home,
        before: Timestamp,
        now: Timestamp,
        end: u64,
    ) -> Result<Option<Self>> {
        let start = Self::all(store)?.last().map(|archive| archive.last).unwrap_or_default();
        let mut archive = Self { first: start.seq + 1, last: start, until: Timestamp::MIN };
        let mut lines = Vec::new();
        store.each_entry(Direction::OldestFirst, |_, entry| {
            let is_due = |found: &Entry<IgnoredAny, IgnoredAny>| {
                (found.ts < before || is_in_the_future(now, found.ts))
                    && found.seq < end
                    && lines.len() < MOST_BYTES
            };
            let Some(Entry { seq, ts, .. }) = serde_json::from_slice(entry).ok().filter(is_due) else {
                return ControlFlow::Break(());
            };
            lines.extend_from_slice(entry);
            lines.push(b'\n');
            (archive.last, archive.until) =
                (Link { seq, hash: hash_of(entry) }, archive.until.max(ts.min(now)));
            ControlFlow::Continue(())
        })?;
        if lines.is_empty() {
            return Ok(None);
        }
        let (path, mut packed) = (archive.path(home), GzEncoder::new(Vec::new(), Compression::default()));
        write_whole(
            &path,
            &packed.write_all(&lines).and_then(|()| packed.finish()).map_err(Error::io("pack", &path))?,
        )?;
        crate::base::platform::make_read_only(&path).map_err(Error::io("seal", &path))?;
        // The rows go only once the file is known to give them back.
        archive.check(home, start)?;
        Ok(Some(archive))
    }
}

/// Whether this entry has left the store for an archive.
pub(super) fn holds(store: &Store, seq: u64) -> Result<bool> {
    Ok(seq < store.first_seq()? && Archive::all(store)?.last().is_some_and(|archive| seq <= archive.last.seq))
}

impl AuditLog {
    pub(super) fn entry(&self, store: &Store, seq: u64) -> Result<Option<Vec<u8>>> {
        let archives = Archive::all(store)?;
        let Some((archive, home)) = archives.iter().find(|archive| seq <= archive.last.seq).zip(self.home())
        else {
            return store.entry(seq);
        };
        let (mut numbers, mut found) = (archive.first.., None);
        _ = archive.each_entry(home, &mut |entry| {
            found = (numbers.next() == Some(seq)).then(|| entry.to_vec());
            if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        Ok(found)
    }
}

impl Journal {
    /// Moves the entries from before `before` into files, one commit for each. The last entry always stays.
    pub(crate) async fn archive(
        self: &Arc<Self>,
        before: Timestamp,
        now: Timestamp,
        mut done: impl FnMut(&Archive),
    ) -> Result<()> {
        let home = self.home().ok_or_else(|| Error::Setup("a store in memory has no archives".into()))?;
        // Or the archives would be spread over the hosts, and none of them could verify the whole log.
        if home.is_shared()
            && self.read_async(Archive::all).await?.last().is_some_and(|latest| !latest.path(home).exists())
        {
            return Err(Error::Setup("this log's archives are on another host; archive there, or copy its archive folder here first".into()));
        }
        let log = AuditLog::of_journal(self);
        let end = crate::store::off_thread(move || log.require_whole()).await?.entries;
        // Writing a file takes long, so it has its own thread and connection.
        let write_next = || {
            let (home, max_wait) = (home.clone(), self.max_wait);
            crate::store::off_thread(move || {
                Store::open_existing(&home, max_wait)?
                    .snapshot(|store| Archive::write(store, &home, before, now, end))
            })
        };
        while let Some(archive) = write_next().await? {
            let sealed = archive.clone();
            let seal = move |transaction: &mut super::Transaction| {
                // Another process may have archived the same entries meanwhile.
                if transaction.store.first_seq()? != sealed.first {
                    return Ok(false);
                }
                transaction.store.put_record(ARCHIVES, &format!("{:020}", sealed.first), &sealed)?;
                transaction.append(DOCKET, ARCHIVED, &sealed)?;
                transaction.store.delete_entries_up_to(sealed.last.seq).map(|()| true)
            };
            if self.write(Durability::Synced, seal).await? {
                done(&archive);
            }
        }
        Ok(())
    }
}
