//! Deletes old snapshots. Calls do this now and then, and when room runs out, so it needs no daemon.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;

use super::Snapshots;
use super::change::{ContentHash, Entry};
use super::disk::{self, Deadline};
use super::index::Index;
use super::objects::on_disk;
use super::record::{Record, Records, files_in, remove};
use crate::base::clock::until;
use crate::base::error::{Error, Result};

/// A run with a call this recent keeps what is needed to undo all of it, however short the room.
const RECENT: Duration = Duration::from_secs(24 * 3600);
const LONGEST_BETWEEN_SWEEPS: Duration = Duration::from_secs(6 * 3600);

/// Something that keeps content stored, and is deleted as a whole: a run, an index, or a run's passing versions.
struct Holder {
    age: Duration,
    is_protected: bool,
    files: Vec<PathBuf>,
    hashes: Vec<ContentHash>,
}

impl Snapshots {
    pub(super) fn is_sweep_due(&self) -> bool {
        age_of(&self.sweep_lock())
            .is_some_and(|age| age >= LONGEST_BETWEEN_SWEEPS.min(self.settings.keep_for))
    }

    /// Deletes what is too old. If `needs_room`, it also deletes all that is not protected, oldest
    /// first, until half of the quota is free.
    pub(super) fn sweep(&self, in_use: &Path, needs_room: bool, deadline: Deadline) -> Result<()> {
        let (path, wait) = (self.sweep_lock(), Duration::from_secs(if needs_room { 5 } else { 0 }));
        let lock =
            disk::lock(&path, File::try_lock, deadline.at_most(wait)).map_err(Error::io("lock", &path))?;
        // Nobody is writing, so any draft was left by a process that was killed.
        files_in(&self.objects.drafts())?.iter().try_for_each(|draft| remove(draft))?;

        let mut holders = self.holders(in_use)?;
        holders.sort_by_key(|holder| std::cmp::Reverse(holder.age));
        let mut holds = HashMap::<ContentHash, usize>::new();
        for hash in holders.iter().flat_map(|holder| &holder.hashes) {
            *holds.entry(*hash).or_default() += 1;
        }
        let stored = self.stored(deadline)?;
        let size_of = |hash: &ContentHash| stored.get(hash).copied().unwrap_or(0);
        let own_size = |holder: &Holder| holder.files.iter().map(|file| size_on_disk(file)).sum::<u64>();
        let mut used = holds.keys().map(size_of).chain(holders.iter().map(own_size)).sum::<u64>();

        let ceiling = (used + self.objects.free()?).saturating_sub(self.settings.free_bytes);
        let target = self.settings.total_bytes.min(ceiling) / if needs_room { 2 } else { 1 };
        for holder in holders.iter().filter(|holder| !holder.is_protected) {
            if holder.age < self.settings.keep_for && used <= target {
                break;
            }
            used = used.saturating_sub(own_size(holder));
            holder.files.iter().try_for_each(|file| remove(file))?;
            for hash in &holder.hashes {
                let count = holds.entry(*hash).or_insert(1);
                *count -= 1;
                if *count == 0 {
                    used = used.saturating_sub(size_of(hash));
                }
            }
        }
        // An index that came back after a power cut would name content that is gone.
        if let Ok(folder) = File::open(self.indexes()) {
            folder.sync_all().map_err(Error::io("write", &self.indexes()))?;
        }
        for (hash, size) in stored.iter().filter(|(hash, _)| holds.get(hash).is_none_or(|count| *count == 0))
        {
            match deadline.has_passed() {
                true => used += size,
                false => remove(&self.objects.path(hash))?,
            }
        }
        self.objects.change_used(|_| used)?;
        lock.0.set_modified(SystemTime::now()).map_err(Error::io("write", &path))
    }

    fn holders(&self, in_use: &Path) -> Result<Vec<Holder>> {
        let (records, now) = (Records(&self.objects), Timestamp::now());
        let mut runs = HashMap::<String, Vec<_>>::new();
        let mut heads = [records.heads(false)?, records.heads(true)?].concat();
        heads.sort_by_key(|head| head.at);
        for head in heads {
            runs.entry(head.run_name().to_owned()).or_default().push(head);
        }

        let (mut holders, mut busy) = (Vec::new(), HashSet::from([self.index_path(in_use)]));
        for calls in runs.values() {
            let age = calls.last().map_or(Duration::MAX, |last| until(last.at, now));
            let mut open = calls.iter().filter(|call| call.is_open).peekable();
            let is_running = open.peek().is_some() && age < super::workspace::LONGEST_CALL;
            let is_protected = is_running || age < RECENT.min(self.settings.keep_for);
            if is_protected {
                busy.extend(open.map(|call| self.index_path(&call.workspace)));
            }
            let files = calls.iter().map(|call| records.path(&call.call, call.is_open)).collect();
            let read = calls.iter().filter_map(|call| records.read(&call.call, call.is_open).transpose());
            // While a record cannot be read, nobody knows which content it needs. So the sweep stops, unless the run is due.
            let read = read.filter(|record| record.is_ok() || age < self.settings.keep_for);
            let (first, passing) = versions(&read.collect::<Result<Vec<_>>>()?);
            holders.push(Holder { age, is_protected: false, files: Vec::new(), hashes: passing });
            holders.push(Holder { age, is_protected, files, hashes: first });
        }
        for lock in files_in(&self.indexes())?.into_iter().filter(|file| file.extension().is_some()) {
            let index = lock.with_extension("");
            holders.push(Holder {
                age: age_of(&lock).unwrap_or_default(),
                is_protected: busy.contains(&index),
                hashes: Index::load(&index)?.hashes().collect(),
                files: vec![index, lock],
            });
        }
        Ok(holders)
    }

    /// The size of each stored content.
    fn stored(&self, deadline: Deadline) -> Result<HashMap<ContentHash, u64>> {
        let mut stored = HashMap::new();
        for folder in files_in(&self.objects.contents())?.into_iter().filter(|folder| folder.is_dir()) {
            if deadline.has_passed() {
                return Err(Error::Store("there was no time to delete old snapshots".into()));
            }
            for file in files_in(&folder)? {
                let name =
                    [&folder, &file].map(|path| path.file_name().unwrap_or_default().as_encoded_bytes());
                if let Ok(hash) = hex::decode_to_array(name.concat()) {
                    stored.insert(ContentHash(hash), size_on_disk(&file));
                }
            }
        }
        Ok(stored)
    }
}

/// Splits a run's content into what it found, which undoing it needs, and what it wrote itself.
fn versions(calls: &[Record]) -> (Vec<ContentHash>, Vec<ContentHash>) {
    let (mut found, mut written, mut last) = (Vec::new(), Vec::new(), HashMap::new());
    for call in calls {
        for change in &call.body.changes {
            let [before, after] =
                [&change.before, &change.after].map(|entry| entry.as_ref().and_then(Entry::sha256));
            if last.insert((&call.head.workspace, &change.path), after) != Some(before) {
                found.extend(before);
            }
            written.extend(after);
        }
    }
    (found, written)
}

fn age_of(file: &Path) -> Option<Duration> {
    Some(file.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default())
}

fn size_on_disk(file: &Path) -> u64 {
    file.metadata().map_or(0, |found| on_disk(found.len()))
}
