//! Reads entries by their numbers, from the store or from an archive.

use std::ops::ControlFlow;

use super::{Archive, Journal};
use crate::base::error::Result;

/// It holds the store only for each short read, so that calls do not wait for a long search.
pub(crate) struct EntryReader<'j> {
    journal: &'j Journal,
    /// The archive that was read last, with all its entries. The next number is most likely in it too.
    open: Option<(Archive, Vec<Vec<u8>>)>,
}

impl<'j> EntryReader<'j> {
    pub(crate) fn new(journal: &'j Journal) -> Self {
        Self { journal, open: None }
    }

    /// The stored bytes of those that this machine has, oldest first.
    pub(crate) fn between(&mut self, first: u64, last: u64) -> Result<Vec<(u64, Vec<u8>)>> {
        let live = self.journal.read(|store| store.entries_between(first, last))?;
        let end = live.first().map_or(last, |(seq, _)| seq - 1);
        let Some(home) = self.journal.home().filter(|_| end >= first) else { return Ok(live) };
        let mut archived = Vec::new();
        for archive in self.journal.read(Archive::all)? {
            if archive.last() < first || archive.first > end || !archive.path(home).exists() {
                continue;
            }
            if self.open.as_ref().is_none_or(|(open, _)| *open != archive) {
                let mut entries = Vec::new();
                _ = archive.each_entry(home, &mut |entry| {
                    entries.push(entry.to_vec());
                    ControlFlow::Continue(())
                })?;
                self.open = Some((archive, entries));
            }
            for (archive, entries) in self.open.iter() {
                let entry = |seq: u64| Some((seq, entries.get((seq - archive.first) as usize)?.clone()));
                archived.extend((first.max(archive.first)..=end.min(archive.last())).filter_map(entry));
            }
        }
        archived.extend(live);
        Ok(archived)
    }

    pub(crate) fn at(&mut self, seq: u64) -> Result<Option<Vec<u8>>> {
        Ok(self.between(seq, seq)?.pop().map(|(_, entry)| entry))
    }
}
