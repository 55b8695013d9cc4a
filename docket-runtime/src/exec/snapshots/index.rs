//! A workspace's last known state: a listing for each folder.
//!
//! The file is a header and then batches, each with a checksum. A look appends one batch with the
//! listings that changed, so saving costs little in a large workspace. A listing is decoded only when needed.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::change::{ContentHash, Entry};
use super::disk::open_own;
use super::listing::{Listing, Reader, put_bytes};
use crate::base::error::{Error, Result};
use crate::base::home::write_whole;
use crate::base::keys::random;

const FORMAT: &[u8] = b"docket index 1\n";

pub(super) struct Index {
    path: PathBuf,
    /// An index that was lost starts again under a new id, so that no call is compared with the wrong past.
    pub(super) id: u64,
    /// The file, up to the end of its last whole batch.
    bytes: Vec<u8>,
    listings: HashMap<OsString, Range<usize>>,
}

impl Index {
    /// An index that is missing or damaged reads as a new, empty one.
    pub(super) fn load(path: &Path) -> Result<Self> {
        let bytes = match std::fs::read(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
            bytes => bytes.map_err(Error::io("read", path))?,
        };
        let mut index = Self { path: path.to_owned(), id: 0, bytes, listings: HashMap::new() };
        let id = index.bytes.strip_prefix(FORMAT).and_then(|rest| Reader(rest).u64());
        match id.filter(|_| index.read_batches(FORMAT.len() + 8).is_some()) {
            Some(id) => index.id = id,
            None => {
                (index.id, index.bytes) = (u64::from_le_bytes(random()?), Vec::new());
                index.listings.clear();
            }
        }
        Ok(index)
    }

    fn read_batches(&mut self, mut start: usize) -> Option<()> {
        loop {
            let mut from = Reader(&self.bytes[start..]);
            // A batch that is cut short was being written by a process that was killed.
            let (Some(sum), Some(batch)) = (from.u32(), from.bytes()) else { break };
            if sum != checksum(batch) {
                return None;
            }
            start = self.bytes.len() - from.0.len();
            let mut from = Reader(batch);
            while !from.0.is_empty() {
                let (folder, listing) = (OsStr::from_bytes(from.bytes()?), from.bytes()?);
                let end = start - from.0.len();
                match listing.len() {
                    0 => self.listings.remove(folder),
                    length => self.listings.insert(folder.to_owned(), end - length..end),
                };
            }
        }
        self.bytes.truncate(start);
        Some(())
    }

    pub(super) fn listing(&self, folder: &Path) -> Option<Listing> {
        Listing::decode(&self.bytes[self.listings.get(folder.as_os_str())?.clone()])
    }

    pub(super) fn entry(&self, path: &Path) -> Option<Entry> {
        Some(self.listing(path.parent()?)?.item(path.file_name()?)?.entry.clone())
    }

    pub(super) fn hashes(&self) -> impl Iterator<Item = ContentHash> {
        let listings = self.listings.values().filter_map(|at| Listing::decode(&self.bytes[at.clone()]));
        listings.flat_map(|listing| listing.items).filter_map(|item| item.entry.sha256())
    }

    /// Saves new listings, and forgets the folders that have `None`.
    pub(super) fn save(&mut self, changed: &[(PathBuf, Option<Listing>)]) -> Result<()> {
        let is_new = self.bytes.is_empty();
        if changed.is_empty() && !is_new {
            return Ok(());
        }
        let mut batch = Vec::new();
        for (folder, listing) in changed {
            put_bytes(&mut batch, folder.as_os_str().as_bytes());
            put_bytes(&mut batch, &listing.as_ref().map(Listing::encode).unwrap_or_default());
        }
        let start = self.bytes.len();
        put_batch(&mut self.bytes, &batch);
        self.read_batches(start);

        let needed: usize = self.listings.iter().map(|(folder, at)| folder.len() + at.len() + 8).sum();
        if is_new || self.bytes.len() > needed + needed / 2 + (64 << 10) {
            return self.write_afresh();
        }
        let append = || {
            let file = open_own(&self.path)?;
            file.set_len(start as u64)?;
            file.write_all_at(&self.bytes[start..], start as u64)?;
            file.sync_data()
        };
        append().map_err(Error::io("write", &self.path))
    }

    fn write_afresh(&mut self) -> Result<()> {
        let mut batch = Vec::new();
        for (folder, at) in self.listings.drain() {
            put_bytes(&mut batch, folder.as_bytes());
            put_bytes(&mut batch, &self.bytes[at]);
        }
        self.bytes = [FORMAT, &self.id.to_le_bytes()].concat();
        let start = self.bytes.len();
        put_batch(&mut self.bytes, &batch);
        self.read_batches(start);
        write_whole(&self.path, &self.bytes)
    }
}

fn put_batch(out: &mut Vec<u8>, batch: &[u8]) {
    out.extend(checksum(batch).to_le_bytes());
    put_bytes(out, batch);
}

fn checksum(bytes: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum()
}
