//! git's files only make sense together, so a repository's state is taken back whole or left whole.
//!
//! Objects are the exception. One that was deleted can always come back. One that was added goes only
//! if nobody else has touched the repository since, as anything newer might refer to it.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::git_reader::{GitReader, stored};
use super::history::History;
use super::plan::{Fate, Fates, PathFate};
use super::{UndoAction, UndoItem, disk, git_summary, is_folder};
use crate::exec::snapshots::{Entry, Snapshots};

/// git overwrites these as it goes, or an editor's background fetch does. A change to one is no conflict.
const PASSING: &[&str] = &["COMMIT_EDITMSG", "ORIG_HEAD", "FETCH_HEAD", "AUTO_MERGE", "gc.log", "info/refs"];

/// Whether this path in a git folder is in a store of objects, its own or a submodule's.
pub(super) fn is_object(repository: &Path, path: &Path) -> bool {
    let inside = path.strip_prefix(repository).unwrap_or(path);
    inside.iter().take_while(|name| *name != "refs" && *name != "logs").any(|name| name == "objects")
}

fn is_passing(repository: &Path, path: &Path) -> bool {
    PASSING.iter().any(|name| path.ends_with(name))
        || ["refs/remotes", "logs/refs/remotes"].iter().any(|name| path.starts_with(repository.join(name)))
}

fn members<'f>(repository: &'f Path, fates: &'f Fates) -> impl Iterator<Item = (&'f PathBuf, &'f PathFate)> {
    fates.range(repository.to_owned()..).take_while(move |(path, _)| path.starts_with(repository))
}

/// git removes its folders when they are empty, so one that is missing is made again.
pub(super) fn add_missing_folders(repository: &Path, fates: &mut Fates) {
    let Some(mode) = disk::folder_mode(repository) else { return };
    let to_put = members(repository, fates).filter(|(_, it)| it.fate == Fate::PutBack && it.wanted.is_some());
    let above =
        to_put.flat_map(|(path, _)| path.ancestors().skip(1).take_while(|up| up.starts_with(repository)));
    for folder in above.map(Path::to_owned).collect::<BTreeSet<_>>() {
        if matches!(disk::look(&folder, 0), Ok(None)) {
            let (wanted, fate) = (Some(Entry::Folder { mode }), Fate::PutBack);
            fates.entry(folder).or_insert(PathFate {
                now: None,
                wanted,
                fate,
                uncertain: false,
                is_shared: false,
            });
        }
    }
}

/// Drops the steps in this git folder that are not safe, and says in git's terms what is left of them.
pub(super) fn settle(
    history: &History,
    snapshots: &Snapshots,
    repository: &Path,
    reader: &GitReader,
    fates: &mut Fates,
) -> Vec<UndoItem> {
    let others = changed_by_others(repository, history.started, fates);
    let check = Check { repository, fates, others: &others, history, snapshots };
    let conflict = check.conflict().or_else(|| check.pruned(reader));
    let exists = disk::folder_mode(repository).is_some();
    let uncertain = members(repository, fates).any(|(_, planned)| planned.uncertain);
    let is_exact = conflict.is_none() && others.is_empty();
    let has_steps = members(repository, fates).any(|(_, planned)| planned.fate == Fate::PutBack);
    let mut changed = Vec::new();
    for (path, planned) in fates.iter_mut().filter(|(path, _)| path.starts_with(repository)) {
        // An index that stages the same as before may still cache the ids of trees that are about to go.
        if is_exact
            && has_steps
            && path.ends_with("index")
            && planned.fate == Fate::Skip
            && planned.now != planned.wanted
        {
            planned.fate = Fate::PutBack;
            continue;
        }
        let is_safe = match is_object(repository, path) {
            true if planned.wanted.is_some() => conflict.is_none() || exists,
            true => is_exact,
            false => conflict.is_none(),
        };
        if is_safe && planned.fate == Fate::PutBack {
            changed.push((path.as_path(), planned.now.is_some(), planned.wanted.is_some()));
        } else {
            planned.fate = Fate::Skip;
        }
    }
    let path = history.shown(repository);
    let item = |action, detail| UndoItem { action, path: path.clone(), detail: Some(detail), uncertain };
    let Some(why) = conflict else {
        let is_removed = changed.first().is_some_and(|(path, _, wanted)| *path == repository && !wanted);
        let action = if is_removed { UndoAction::Remove } else { UndoAction::Restore };
        let lines = git_summary::of_undo(history, repository, reader, &changed);
        return lines.into_iter().map(|line| item(action, line)).collect();
    };
    let mut items =
        vec![item(UndoAction::Leave, format!("{why}, so its commits, branches and index stay as they are"))];
    if !changed.is_empty() {
        items.push(item(UndoAction::Restore, "the objects that the run deleted".into()));
    }
    items
}

/// The files in a git folder that someone else may have changed since the first call began. It goes by
/// their times, so it includes any that a call wrote again with the same content.
fn changed_by_others(repository: &Path, started: Timestamp, fates: &Fates) -> BTreeSet<PathBuf> {
    let shared = members(repository, fates).filter(|(_, it)| it.is_shared && !is_folder(&it.now));
    let mut others: BTreeSet<_> = shared.map(|(path, _)| path.clone()).collect();
    let mut waiting = Vec::from_iter(disk::folder_mode(repository).map(|_| repository.to_owned()));
    while let Some(folder) = waiting.pop() {
        let Ok(entries) = std::fs::read_dir(&folder) else {
            others.insert(folder);
            continue;
        };
        for (path, metadata) in
            entries.flatten().filter_map(|entry| Some((entry.path(), entry.metadata().ok()?)))
        {
            // git touches an object whenever it would write it again, so only its birth counts.
            let born = metadata.created().ok().filter(|_| is_object(repository, &path));
            let changed = match born {
                Some(born) => Timestamp::try_from(born),
                None => Timestamp::new(metadata.ctime(), metadata.ctime_nsec() as i32),
            };
            if metadata.is_dir() {
                waiting.push(path);
            } else if !fates.contains_key(&path) && !changed.is_ok_and(|changed| changed < started) {
                others.insert(path);
            }
        }
    }
    others
}

struct Check<'a> {
    repository: &'a Path,
    fates: &'a Fates,
    others: &'a BTreeSet<PathBuf>,
    history: &'a History,
    snapshots: &'a Snapshots,
}

impl Check<'_> {
    /// Why this repository's state cannot be taken back.
    fn conflict(&self) -> Option<String> {
        let is_new =
            self.fates.get(self.repository).is_some_and(|it| it.wanted.is_none() && it.now.is_some());
        if is_new && !self.others.is_empty() {
            return Some("someone has used this repository since the run made it".into());
        }
        let files = members(self.repository, self.fates)
            .filter(|(_, it)| !is_folder(&it.wanted) && !is_folder(&it.now));
        // Backwards, a branch comes before `index` and `HEAD`, and it makes the clearest reason.
        let files: Vec<_> = files.collect();
        files.into_iter().rev().find_map(|(path, planned)| self.conflict_at(path, planned))
    }

    fn conflict_at(&self, path: &Path, planned: &PathFate) -> Option<String> {
        let name = path.strip_prefix(self.repository).unwrap_or(path).to_string_lossy();
        let part = git_summary::part_at(&name);
        let is_object = is_object(self.repository, path);
        match &planned.fate {
            _ if is_passing(self.repository, path) => None,
            Fate::Impossible(why) if !is_object || planned.wanted.is_some() => {
                Some(format!("{part} cannot be put back ({why})"))
            }
            _ if is_object => None,
            Fate::ChangedSince if name.starts_with("refs/heads/") => {
                Some(format!("someone has committed to {part} since, or moved it"))
            }
            Fate::ChangedSince => Some(format!("{part} has changed since")),
            Fate::EditedBetween => {
                Some(format!("someone else changed {part} between two of the run's calls"))
            }
            Fate::PutBack if std::fs::exists(path.with_added_extension("lock")).unwrap_or(false) => {
                Some(format!("git is running, or has left {name}.lock behind"))
            }
            Fate::PutBack
                if (path.ends_with("index") || path.ends_with("HEAD")) && self.has_head_moved(path) =>
            {
                Some("someone has committed or switched branches since".into())
            }
            Fate::PutBack if self.is_newly_checked_out(&name) => {
                Some(format!("someone has switched to {part} since"))
            }
            _ if planned.wanted.is_none() && self.is_newly_packed(path, &name) => {
                Some(format!("git has packed {part} since"))
            }
            _ => None,
        }
    }

    /// The lines of a file that someone else has changed.
    fn lines_by_others(&self, path: &Path) -> Vec<String> {
        let bytes =
            if self.others.contains(path) { disk::read(path).unwrap_or_default() } else { Vec::new() };
        String::from_utf8_lossy(&bytes).lines().map(str::to_owned).collect()
    }

    /// Whether the reflog of the `HEAD` beside this file ends in someone else's line from after the run began.
    fn has_head_moved(&self, beside: &Path) -> bool {
        let lines = self.lines_by_others(&beside.with_file_name("logs/HEAD"));
        let second = |line: &String| line.split('\t').next()?.rsplit(' ').nth(1)?.parse::<i64>().ok();
        lines.last().and_then(second).is_some_and(|second| second >= self.history.started.as_second())
    }

    /// A switch also adds to the reflog, which tells it from a `HEAD` that a call wrote again unchanged.
    fn is_newly_checked_out(&self, name: &str) -> bool {
        let is_head = |path: &&PathBuf| {
            path.ends_with("HEAD") && self.others.contains(&path.with_file_name("logs/HEAD"))
        };
        let mut lines = self.others.iter().filter(is_head).flat_map(|head| self.lines_by_others(head));
        lines.any(|line| line.strip_prefix("ref: ") == Some(name))
    }

    /// Removing a ref's own file does not take back a value that has gone into `packed-refs`.
    fn is_newly_packed(&self, path: &Path, name: &str) -> bool {
        let packed = self.lines_by_others(&self.repository.join("packed-refs"));
        let Some((id, _)) = packed.iter().filter_map(|line| line.split_once(' ')).find(|(_, it)| *it == name)
        else {
            return false;
        };
        let changes = self.history.paths.get(path).into_iter().flatten();
        changes
            .filter_map(|change| stored(self.snapshots, path, &change.after))
            .any(|text| text.starts_with(id.as_bytes()))
    }

    /// What would come back must not point at objects that git has thrown away in the meantime.
    fn pruned(&self, reader: &GitReader) -> Option<String> {
        let snapshots = self.snapshots;
        disk::folder_mode(&self.repository.join("objects"))?;
        let to_put = || members(self.repository, self.fates).filter(|(_, it)| it.fate == Fate::PutBack);
        let mut needed = BTreeSet::new();
        for (path, planned) in to_put().filter(|(path, _)| !is_passing(self.repository, path)) {
            let name = path.strip_prefix(self.repository).unwrap_or(path);
            if ["HEAD", "index", "packed-refs", "refs", "logs"].iter().any(|start| name.starts_with(start)) {
                let [wanted, now] = [&planned.wanted, &planned.now].map(|entry| match name == "index" {
                    true => reader.staged(snapshots, path, entry),
                    false => stored(snapshots, path, entry),
                });
                needed.extend(&ids_in(&wanted.unwrap_or_default()) - &ids_in(&now.unwrap_or_default()));
            }
        }
        let mut missing = reader.missing(needed);
        if !missing.is_empty() {
            for (path, planned) in
                to_put().filter(|(path, _)| path.starts_with(self.repository.join("objects")))
            {
                reader.add_object(snapshots, path, &planned.wanted);
            }
            missing = reader.missing(missing);
        }
        let id = missing.first()?;
        Some(format!("git has since pruned {}, which the earlier state needs", git_summary::short(id)))
    }
}

/// The ids of objects in a ref, a reflog, `packed-refs` or a listing of the index.
fn ids_in(text: &[u8]) -> BTreeSet<String> {
    let is_id = |word: &&str| {
        matches!(word.len(), 40 | 64)
            && word.bytes().all(|byte| byte.is_ascii_hexdigit())
            && word.bytes().any(|byte| byte != b'0')
    };
    // After a tab comes a message or a file's name. Mode 160000 is a commit of another repository.
    let text = String::from_utf8_lossy(text);
    let lines =
        text.lines().filter_map(|line| line.split('\t').next()).filter(|line| !line.contains(" 160000 "));
    lines.flat_map(|line| line.split(' ').take(3)).filter(is_id).map(str::to_owned).collect()
}
