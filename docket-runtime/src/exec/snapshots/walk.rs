//! The first half of a look: compares the disk with the index by `stat` alone, on several threads.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Condvar, Mutex};
use rustix::fs::FileType;
use rustix::io::Errno;

use super::change::{Entry, Kept, Scope, WhyNotKept};
use super::disk::{self, Status, is_forbidden, is_gone};
use super::listing::{Item, Listing, State};
use super::look::{Look, Shortfall};
use super::rebuildable::{Evidence, GitsView, is_marked};

/// What a walk saw.
#[derive(Default)]
pub(super) struct Walked {
    /// The folders that differ from the index, or hold a file that must be read. Such a file is listed as `NotStored`.
    pub(super) changed: Vec<(PathBuf, Listing)>,
    pub(super) rebuildable: Vec<PathBuf>,
    pub(super) kept: Kept,
    /// When the stamps of the files that are not kept can be trusted to show the next change.
    pub(super) settles_at: i128,
}

/// A folder that waits to be visited.
struct Visit {
    path: PathBuf,
    /// `None` for the workspace, and for a git folder outside it.
    parent: Option<Arc<OwnedFd>>,
    /// Whether to look at all of it, whatever the scope.
    is_whole: bool,
}

#[derive(Default)]
struct Queue {
    /// The last is taken first, which keeps few folders open at once.
    waiting: Vec<Visit>,
    in_progress: usize,
    failure: Option<Shortfall>,
}

struct Walk<'a> {
    look: &'a Look<'a>,
    queue: Mutex<Queue>,
    queue_changed: Condvar,
    count: AtomicU64,
    gits_view: GitsView,
    /// On this device, a folder with an unchanged stamp need not be listed again.
    trusted_device: Option<u64>,
}

pub(super) fn walk(look: &Look) -> Result<Walked, Shortfall> {
    let outside = Some(look.git.common.clone()).filter(|folder| folder.is_absolute());
    let roots = outside.into_iter().chain([PathBuf::new()]);
    let waiting = roots.map(|path| Visit { path, parent: None, is_whole: false }).collect();
    let workspace = disk::open_root(look.workspace).ok().filter(disk::stamps_its_folders);
    let walk = Walk {
        look,
        queue: Mutex::new(Queue { waiting, ..Queue::default() }),
        queue_changed: Condvar::new(),
        count: AtomicU64::new(0),
        gits_view: GitsView::default(),
        trusted_device: workspace.and_then(|folder| Some(Status::of(folder).ok()?.device)),
    };
    let mut all = Walked::default();
    for part in disk::in_parallel(*look.scope == Scope::Workspace, || walk.work()) {
        all.changed.extend(part.changed);
        all.rebuildable.extend(part.rebuildable);
        all.kept.too_large.extend(part.kept.too_large);
        all.kept.secret.extend(part.kept.secret);
        all.settles_at = all.settles_at.max(part.settles_at);
    }
    walk.queue.into_inner().failure.map_or(Ok(all), Err)
}

impl Walk<'_> {
    fn work(&self) -> Walked {
        let mut walked = Walked::default();
        let mut queue = self.queue.lock();
        while queue.failure.is_none() && (queue.in_progress > 0 || !queue.waiting.is_empty()) {
            let Some(visit) = queue.waiting.pop() else {
                self.queue_changed.wait(&mut queue);
                continue;
            };
            queue.in_progress += 1;
            drop(queue);
            let result = self.visit(&visit, &mut walked);
            drop(visit);
            queue = self.queue.lock();
            queue.in_progress -= 1;
            match result {
                Ok(more) => queue.waiting.extend(more),
                Err(failure) => queue.failure = Some(failure),
            }
            self.queue_changed.notify_all();
        }
        walked
    }

    /// Returns the folders inside that must be visited too.
    fn visit(&self, visit: &Visit, walked: &mut Walked) -> Result<Vec<Visit>, Shortfall> {
        let old = self.look.index.listing(&visit.path);
        let (new, more) = match self.list(visit, old.as_ref(), walked) {
            Ok(listed) => listed,
            Err(error) if is_gone(error) => (Listing::default(), Vec::new()),
            Err(error) if is_forbidden(error) && visit.parent.is_some() => (
                old.clone().unwrap_or(Listing { state: State::Unreadable, ..Listing::default() }),
                Vec::new(),
            ),
            Err(error) => return Err(self.look.cannot_read(&visit.path, error)),
        };
        let is_unread = |item: &Item| matches!(item.entry, Entry::NotKept { why: WhyNotKept::NotStored, .. });
        if old.as_ref() != Some(&new) || new.items.iter().any(is_unread) {
            walked.changed.push((visit.path.clone(), new));
        }
        if self.look.deadline.has_passed() {
            return Err(Shortfall::Time);
        }
        if self.look.is_before && self.count.load(Ordering::Relaxed) > self.look.settings.files {
            return Err(Shortfall::TooManyFiles);
        }
        Ok(more)
    }

    fn list(
        &self,
        visit: &Visit,
        old: Option<&Listing>,
        walked: &mut Walked,
    ) -> Result<(Listing, Vec<Visit>), Errno> {
        let (look, path) = (self.look, visit.path.as_path());
        let folder = Arc::new(match (&visit.parent, path.file_name()) {
            (Some(parent), Some(name)) => disk::open_folder(parent, name.as_ref())?,
            _ => look.open_root(path)?,
        });
        let status = Status::of(&folder)?;
        let was_left_out = old.is_some_and(|old| old.state != State::Kept);
        let is_whole = visit.is_whole || was_left_out || look.scope.includes(path);
        let is_in_git = look.git.hold(path);
        let is_listed = self.trusted_device == Some(status.device)
            && old.is_some_and(|old| old.stamp == Some(status.stamp));
        let mut new = Listing::default();

        if visit.parent.is_some() && !is_in_git {
            let has = |name: &OsStr| match old.filter(|_| is_listed) {
                Some(old) => old.position(name).is_some(),
                None => Status::at(&folder, name).is_ok(),
            };
            if is_marked(path, &folder, has) {
                (new.state, new.decided_from) = self.decide(path, old);
            }
        }
        if new.state == State::Rebuildable || old.is_some_and(|old| old.state == State::Rebuildable) {
            walked.rebuildable.push(path.to_owned());
        }
        if new.state == State::Rebuildable {
            return Ok((new, Vec::new()));
        }

        let old_items = old.map_or(&[][..], |old| &old.items);
        let names: Vec<OsString> = if !is_whole {
            let next_name = |inside: &Path| Some(inside.strip_prefix(path).ok()?.iter().next()?.to_owned());
            let mut names: Vec<_> = look.scope.under(path).filter_map(next_name).collect();
            names.dedup();
            new.items
                .extend(old_items.iter().filter(|item| names.binary_search(&item.name).is_err()).cloned());
            names
        } else if is_listed {
            old_items.iter().map(|item| item.name.clone()).collect()
        } else {
            disk::names_in(&folder)?
        };
        new.stamp =
            Some(status.stamp).filter(|_| is_listed || (is_whole && status.settles_at < look.started));
        self.count.fetch_add(names.len() as u64, Ordering::Relaxed);

        let mut more = Vec::new();
        new.items.reserve(names.len());
        for (at, name) in names.into_iter().enumerate() {
            let status = match Status::at(&folder, &name) {
                Err(error) if is_gone(error) => continue,
                status => status?,
            };
            let is_folder = status.kind == FileType::Directory;
            if is_in_git && look.git.leave_out(&path.join(&name), is_folder) {
                continue;
            }
            if is_folder {
                let path = path.join(&name);
                if path == look.home {
                    continue;
                }
                more.push(Visit { path, parent: Some(folder.clone()), is_whole });
            }
            let known = old_items.get(at).filter(|item| item.name == name).or_else(|| old?.item(&name));
            let Some(item) = self.item(&folder, name, &status, known, is_in_git)? else { continue };
            match item.entry {
                Entry::NotKept { why: WhyNotKept::TooLarge, .. } => {
                    walked.kept.too_large.push(path.join(&item.name));
                    walked.settles_at = walked.settles_at.max(status.settles_at);
                }
                Entry::NotKept { why: WhyNotKept::Secret, .. } => {
                    walked.kept.secret.push(path.join(&item.name))
                }
                _ => {}
            }
            new.items.push(item);
        }
        if !is_whole {
            new.items.sort_by(|a, b| a.name.cmp(&b.name));
        }
        Ok((new, more))
    }

    /// `None` if it has just gone.
    fn item(
        &self,
        folder: &OwnedFd,
        name: OsString,
        status: &Status,
        known: Option<&Item>,
        is_in_git: bool,
    ) -> Result<Option<Item>, Errno> {
        let not_kept = |why| Entry::NotKept { why, bytes: status.bytes, version: status.stamp };
        let settled = Some(status.stamp).filter(|_| status.settles_at < self.look.started);
        let (entry, stamp) = match (status.kind, known.filter(|known| known.stamp == Some(status.stamp))) {
            (_, Some(known)) => (known.entry.clone(), known.stamp),
            (FileType::Directory, _) => (Entry::Folder { mode: status.mode }, None),
            (FileType::Symlink, _) => match rustix::fs::readlinkat(folder, &name, Vec::new()) {
                Ok(target) => (Entry::Link { target: OsStr::from_bytes(target.as_bytes()).into() }, settled),
                Err(error) if is_gone(error) || error == Errno::INVAL => return Ok(None),
                Err(error) => return Err(error),
            },
            // It gets no stamp, so that it is taken in once the limit is raised.
            (FileType::RegularFile, _) if status.bytes > self.look.settings.file_bytes && !is_in_git => {
                (not_kept(WhyNotKept::TooLarge), None)
            }
            (FileType::RegularFile, _) => (not_kept(WhyNotKept::NotStored), None),
            // Using a pipe or a device changes its times, and that is no change to the workspace.
            _ => (Entry::NotKept { why: WhyNotKept::Special, bytes: 0, version: status.mode.into() }, None),
        };
        Ok(Some(Item { name, stamp, entry }))
    }

    /// Decides whether a marked folder is left out.
    fn decide(&self, path: &Path, old: Option<&Listing>) -> (State, Option<u64>) {
        // A call must not hide what it does to a folder by also marking or ignoring it.
        let is_known_empty = |old: &Listing| old.items.is_empty() && old.stamp.is_some();
        if self.look.has_open_calls && old.is_some_and(|old| old.state == State::Kept && !is_known_empty(old))
        {
            return (State::Kept, None);
        }
        let evidence = Evidence::about(self.look.workspace, path);
        let digest = evidence.digest(self.look.started);
        match old {
            Some(old) if digest.is_some() && old.decided_from == digest => (old.state, digest),
            _ if self.gits_view.is_ignored_and_untracked(&evidence) => (State::Rebuildable, digest),
            _ => (State::Kept, digest),
        }
    }
}
