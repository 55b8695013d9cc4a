//! A look: finds how a workspace differs from its index, and stores what is new.

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::change::{Change, Entry, Kept, Progress, Scope, WhyNotKept};
use super::disk::{self, Deadline};
use super::git::GitFolders;
use super::index::Index;
use super::intake::take_in;
use super::listing::{Item, Listing, State};
use super::objects::Objects;
use super::walk::walk;
use crate::base::error::Error;
use crate::base::settings::SnapshotSettings;

pub(super) struct Look<'a> {
    pub(super) workspace: &'a Path,
    pub(super) git: &'a GitFolders,
    /// docket's home, named as the index would name it.
    pub(super) home: &'a Path,
    pub(super) scope: &'a Scope,
    pub(super) index: &'a Index,
    pub(super) objects: &'a Objects,
    pub(super) settings: &'a SnapshotSettings,
    /// A look before a call gives up at a limit. One after a call records as much as it can.
    pub(super) is_before: bool,
    pub(super) has_open_calls: bool,
    /// By the file clock.
    pub(super) started: i128,
    pub(super) deadline: Deadline,
    pub(super) progress: &'a (dyn Fn(Progress) + Sync),
}

/// Why a look did not store everything.
#[derive(Debug, Clone)]
pub(super) enum Shortfall {
    Time,
    TooManyFiles,
    /// The workspace alone is larger than the quota.
    TooLarge,
    Quota,
    DiskFull,
    Failed(Error),
}

impl From<Error> for Shortfall {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Shortfall {
    pub(super) fn explain(&self, settings: &SnapshotSettings) -> String {
        let SnapshotSettings { files, total_bytes, free_bytes, .. } = settings;
        let setting = |name: &str| format!("`{name}` under [snapshots] in config.toml");
        match self {
            Self::Time => "reading the workspace took too long; what was stored is kept, so try again".into(),
            Self::TooManyFiles => format!(
                "the workspace has more than {files} files; work in a smaller folder, or raise {}",
                setting("files")
            ),
            Self::TooLarge => format!(
                "the workspace holds more than the {total_bytes} bytes that snapshots may use; work in a \
                 smaller folder, or raise {}",
                setting("total_bytes")
            ),
            Self::Quota => format!(
                "recent runs' snapshots fill the {total_bytes} bytes that they may use; raise {}",
                setting("total_bytes")
            ),
            Self::DiskFull => format!(
                "the disk of docket's home would have less than {free_bytes} bytes free; free some disk \
                 space, or lower {}",
                setting("free_bytes")
            ),
            Self::Failed(error) => error.to_string(),
        }
    }
}

/// What a look found.
#[derive(Default)]
pub(super) struct Findings {
    /// For the index.
    pub(super) listings: Vec<(PathBuf, Option<Listing>)>,
    pub(super) changes: Vec<Change>,
    /// The rebuildable folders that are there, and those that have gone.
    pub(super) rebuildable: Vec<PathBuf>,
    pub(super) removed_rebuildable: Vec<PathBuf>,
    pub(super) kept: Kept,
    /// From this time on the file clock, a change to a file that is not kept shows in its stamp.
    pub(super) settles_at: i128,
    pub(super) shortfall: Option<Shortfall>,
}

impl Look<'_> {
    /// Fails only if nothing was learned. Otherwise the findings must be saved, even with a shortfall.
    pub(super) fn run(&self) -> Result<Findings, Shortfall> {
        let mut walked = walk(self)?;
        let shortfall = take_in(self, &mut walked)?;
        let mut found = Findings {
            rebuildable: walked.rebuildable,
            kept: walked.kept,
            settles_at: walked.settles_at,
            shortfall,
            ..Findings::default()
        };
        // What comes into view or goes out of it with its folder was not made or deleted by anyone.
        let mut redecided = HashSet::new();
        for (folder, new) in walked.changed {
            let old = self.index.listing(&folder);
            if old.as_ref().is_some_and(|old| old.state != new.state) {
                redecided.insert(folder.clone());
            }
            self.compare(&folder, &old.unwrap_or_default(), &new, &mut found);
            found.listings.push((folder, Some(new)));
        }
        let rebuildable: HashSet<_> = found.rebuildable.iter().chain(&found.removed_rebuildable).collect();
        let has_git_changes = found.changes.iter().any(|change| change.path.starts_with(&self.git.common));
        let of_others =
            if has_git_changes { self.git.branches_of_others(self.workspace) } else { Vec::new() };
        found.changes.retain(|change| {
            let is_only_folder = change.before.iter().chain(&change.after).all(Entry::is_folder);
            !((is_only_folder && rebuildable.contains(&change.path))
                || change.path.ancestors().skip(1).any(|folder| redecided.contains(folder))
                || (change.after.is_some() && of_others.contains(&change.path)))
        });
        Ok(found)
    }

    fn compare(&self, folder: &Path, old: &Listing, new: &Listing, found: &mut Findings) {
        let removed = old.items.iter().filter(|item| new.position(&item.name).is_none());
        let present = new.items.iter().map(|item| (&item.name, old.item(&item.name), Some(item)));
        for (name, before, after) in present.chain(removed.map(|item| (&item.name, Some(item), None))) {
            if before.zip(after).is_some_and(|(before, after)| is_unchanged(before, after)) {
                continue;
            }
            let path = folder.join(name);
            let [before, after] = [before, after].map(|item| item.map(|item| item.entry.clone()));
            if before.as_ref().is_some_and(Entry::is_folder) && !after.as_ref().is_some_and(Entry::is_folder)
            {
                self.forget(&path, found);
            }
            found.changes.push(Change { path, before, after, uncertain: false });
        }
    }

    /// Notes that a folder has gone, with all that was in it.
    fn forget(&self, folder: &Path, found: &mut Findings) {
        let mut waiting = vec![folder.to_owned()];
        while let Some(folder) = waiting.pop() {
            let Some(listing) = self.index.listing(&folder) else { continue };
            if listing.state == State::Rebuildable {
                found.removed_rebuildable.push(folder.clone());
            }
            for Item { name, entry, .. } in listing.items {
                let path = folder.join(name);
                if entry.is_folder() {
                    waiting.push(path.clone());
                }
                found.changes.push(Change { path, before: Some(entry), after: None, uncertain: false });
            }
            found.listings.push((folder, None));
        }
    }

    /// Opens the workspace, or the git folder outside it, whichever holds `path`.
    pub(super) fn open_root(&self, path: &Path) -> Result<OwnedFd, Errno> {
        disk::open_root(if path.is_absolute() { &self.git.common } else { self.workspace })
    }

    pub(super) fn open_folder(&self, path: &Path) -> Result<OwnedFd, Errno> {
        let inside = path.strip_prefix(&self.git.common).ok().filter(|_| path.is_absolute());
        disk::open_folder(&self.open_root(path)?, inside.unwrap_or(path))
    }

    pub(super) fn cannot_read(&self, path: &Path, error: Errno) -> Shortfall {
        Shortfall::Failed(Error::io("read", &self.workspace.join(path))(error.into()))
    }

    /// The bytes that may still be stored, and the limit that is nearer.
    pub(super) fn room(&self) -> Result<(u64, Shortfall), Error> {
        let in_quota = self.settings.total_bytes.saturating_sub(self.objects.change_used(|used| used)?);
        let on_disk = self.objects.free()?.saturating_sub(self.settings.free_bytes);
        Ok(if in_quota < on_disk { (in_quota, Shortfall::Quota) } else { (on_disk, Shortfall::DiskFull) })
    }
}

/// A file that is only now read, or that there was no time to read again, has not changed if its stamp has not.
fn is_unchanged(before: &Item, after: &Item) -> bool {
    let stamp = |item: &Item| match item.entry {
        Entry::NotKept { why: WhyNotKept::Special, .. } | Entry::Folder { .. } => None,
        Entry::NotKept { version, .. } => Some(version),
        _ => item.stamp,
    };
    before.entry == after.entry || (stamp(before).is_some() && stamp(before) == stamp(after))
}
