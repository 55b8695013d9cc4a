//! The second half of a look: reads the files that the walk found new or changed, and stores their content.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read, Seek};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use rustix::fs::FileType;
use rustix::io::Errno;

use super::change::{ContentHash, Entry, Progress, WhyNotKept};
use super::disk::{self, Status, is_forbidden, is_gone};
use super::listing::Item;
use super::look::{Look, Shortfall};
use super::objects::{Draft, copy, on_disk};
use super::secret::is_secret;
use super::walk::Walked;
use crate::base::error::{Error, Result};
use crate::base::home::Home;
use crate::exec::sandbox::git::Baseline;

/// So many files are synced together.
const BATCH: usize = 4096;
/// A thread takes so many files at a time. Neighbours are mostly in one folder, which it then opens once.
const SHARE: usize = 16;

/// A file that must be read.
struct Unread<'a> {
    folder: &'a Path,
    item: &'a mut Item,
    /// What the index has for it.
    known: Option<Item>,
}

struct Intake<'a> {
    look: &'a Look<'a>,
    baseline: &'a Baseline,
    /// The bytes that may still be stored, and the limit that sets that number.
    room: (AtomicU64, Shortfall),
    drafted: Mutex<HashSet<ContentHash>>,
    drafts: Mutex<Vec<Draft>>,
    shortfall: Mutex<Option<Shortfall>>,
    settles_at: Mutex<i128>,
}

/// Fills in the walk's listings as far as time and room allow, and says which of them ran out.
pub(super) fn take_in(look: &Look, walked: &mut Walked) -> Result<Option<Shortfall>> {
    let mut unread = Vec::new();
    let (mut bytes, mut secrets) = (0_u64, HashMap::new());
    for (folder, listing) in &mut walked.changed {
        let old = look.index.listing(folder).unwrap_or_default();
        for item in &old.items {
            if let Entry::NotKept { why: WhyNotKept::Secret, version, .. } = item.entry {
                secrets.insert(disk::identity(version), item.clone());
            }
        }
        for item in &mut listing.items {
            // A look at some paths leaves the other items as they were.
            if let Entry::NotKept { why: WhyNotKept::NotStored, bytes: size, .. } = item.entry
                && look.scope.reaches(&folder.join(&item.name))
            {
                bytes = bytes.saturating_add(size);
                unread.push(Unread { folder, known: old.item(&item.name).cloned(), item });
            }
        }
    }
    // A secret file stays one under a new name.
    for file in &mut unread {
        if let Entry::NotKept { version, .. } = file.item.entry
            && let Some(secret) = secrets.get(&disk::identity(version))
        {
            file.known = Some(secret.clone());
        }
    }
    // Storing a part of what can never fit would only push out what can.
    let mut shortfall = (look.is_before && bytes > look.settings.total_bytes).then_some(Shortfall::TooLarge);
    let (of_files, files) = (unread.len() as u64, AtomicUsize::new(0));
    let home = Home::at(look.workspace.join(look.home));
    let baseline = Baseline::outside_runs(Some(&home), look.workspace);
    for batch in unread.chunks_mut(BATCH) {
        let intake = Intake {
            look,
            baseline: &baseline,
            room: look.room().map(|(bytes, limit)| (AtomicU64::new(bytes), limit))?,
            drafted: Mutex::default(),
            drafts: Mutex::default(),
            shortfall: Mutex::new(shortfall),
            settles_at: Mutex::new(walked.settles_at),
        };
        let is_large = batch.len() > SHARE;
        let shares = Mutex::new(batch.chunks_mut(SHARE));
        let next_share = || shares.lock().next();
        disk::in_parallel(is_large, || {
            while let Some(share) = next_share() {
                intake.read_all(share);
                let files = (files.fetch_add(share.len(), Relaxed) + share.len()) as u64;
                if !intake.must_stop() {
                    (look.progress)(Progress { files, of_files });
                }
            }
        });
        look.objects.keep(intake.drafts.into_inner())?;
        (shortfall, walked.settles_at) = (intake.shortfall.into_inner(), intake.settles_at.into_inner());
    }
    let is_secret =
        |file: &&Unread| matches!(file.item.entry, Entry::NotKept { why: WhyNotKept::Secret, .. });
    walked.kept.secret.extend(unread.iter().filter(is_secret).map(|file| file.folder.join(&file.item.name)));
    for (_, listing) in &mut walked.changed {
        listing.items.retain(|item| item.entry != GONE);
    }
    Ok(shortfall)
}

/// Stands for a file that went between the walk and the reading, until it is dropped from its listing.
const GONE: Entry = Entry::NotKept { why: WhyNotKept::NotStored, bytes: u64::MAX, version: 0 };

impl Intake<'_> {
    /// After a call, files are still hashed when there is no room, so that the record is right.
    fn must_stop(&self) -> bool {
        self.look.deadline.has_passed() || (self.look.is_before && self.shortfall.lock().is_some())
    }

    fn fall_short(&self, shortfall: Shortfall) {
        self.shortfall.lock().get_or_insert(shortfall);
    }

    fn read_all(&self, share: &mut [Unread]) {
        for neighbours in share.chunk_by_mut(|a, b| a.folder == b.folder) {
            let folder = self.look.open_folder(neighbours[0].folder);
            for file in neighbours {
                let result = match self.must_stop() {
                    true => Err(Shortfall::Time),
                    false => self.read(folder.as_ref().map_err(|error| *error), file),
                };
                if let Err(shortfall) = result {
                    self.fall_short(shortfall);
                }
            }
        }
    }

    fn read(&self, folder: Result<&OwnedFd, Errno>, file: &mut Unread) -> Result<(), Shortfall> {
        let (look, path) = (self.look, file.folder.join(&file.item.name));
        let looks_secret = match file.known.as_ref().map(|known| &known.entry) {
            // What was kept before a call is kept after it. Between calls, the user may have untracked it.
            Some(Entry::File { .. }) if !look.is_before => false,
            Some(Entry::NotKept { why: WhyNotKept::Secret, .. }) => true,
            // A branch may well be named like a secret file.
            _ => !look.git.hold(&path) && is_secret(look.workspace, &path),
        };
        // Commands may change such a file if git tracks it, so undo must be able to put it back.
        let is_secret = looks_secret && !self.baseline.was_tracked(&look.workspace.join(&path));
        let name = file.item.name.as_os_str();
        let not_kept = |why| {
            let status = Status::at(folder?, name)?;
            let mut settles_at = self.settles_at.lock();
            *settles_at = status.settles_at.max(*settles_at);
            Ok((status, Err(why)))
        };
        let found = match is_secret {
            true => not_kept(WhyNotKept::Secret),
            false => match folder.and_then(|folder| disk::open_file(folder, name)) {
                Err(error) if is_forbidden(error) => not_kept(WhyNotKept::Unreadable),
                opened => opened.and_then(|opened| Ok((Status::of(&opened)?, Ok(opened)))),
            },
        };
        let (status, opened) = match found {
            Ok((status, opened)) if status.kind == FileType::RegularFile => (status, opened),
            Err(error) if !is_gone(error) => return Err(look.cannot_read(&path, error)),
            _ => {
                file.item.entry = GONE;
                return Ok(());
            }
        };
        let mut opened = match opened {
            Ok(opened) => opened,
            Err(why) => {
                file.item.entry = Entry::NotKept { why, bytes: status.bytes, version: status.stamp };
                file.item.stamp = Some(status.stamp).filter(|_| status.settles_at < look.started);
                return Ok(());
            }
        };

        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::TimedOut => Shortfall::Time,
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Shortfall::DiskFull,
            _ => Shortfall::Failed(Error::io("keep a copy of", &look.workspace.join(&path))(error)),
        };
        let (sha256, bytes) =
            copy((&opened).take(status.bytes), io::sink(), look.deadline).map_err(failed)?;
        file.item.entry = Entry::File { sha256, mode: status.mode, bytes };
        if !look.objects.has(&sha256, bytes) && !self.drafted.lock().contains(&sha256) {
            let (room, limit) = &self.room;
            room.try_update(Relaxed, Relaxed, |room| room.checked_sub(on_disk(bytes)))
                .map_err(|_| limit.clone())?;
            opened.rewind().map_err(failed)?;
            let draft = look.objects.draft(opened.take(bytes), look.deadline).map_err(failed)?;
            // The file may have changed between the two readings. What counts is what was stored.
            file.item.entry = Entry::File { sha256: draft.sha256, mode: status.mode, bytes: draft.bytes };
            if self.drafted.lock().insert(draft.sha256) {
                self.drafts.lock().push(draft);
            }
        }
        file.item.stamp = Some(status.stamp).filter(|_| status.settles_at < look.started);
        Ok(())
    }
}
