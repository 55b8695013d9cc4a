//! Decides, for each path that the calls changed, whether it can be put back without losing anything.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::git_reader::GitReader;
use super::history::{History, has_held, net_changes, was_edited_between};
use super::{Step, UndoAction, UndoItem, disk, git, is_folder};
use crate::exec::snapshots::{Change, Entry, Snapshots};

/// What is to become of each path. A folder sorts just before what is in it.
pub(super) type Fates = BTreeMap<PathBuf, PathFate>;

pub(super) struct PathFate {
    pub(super) now: Option<Entry>,
    /// What was there before the first call.
    pub(super) wanted: Option<Entry>,
    pub(super) fate: Fate,
    pub(super) uncertain: bool,
    /// Whether someone else has changed it, between the calls or since.
    pub(super) is_shared: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Fate {
    /// There is nothing to do, and nothing to say.
    Skip,
    PutBack,
    /// A folder that the calls made holds this file of someone else's.
    HoldsOthers(String),
    ChangedSince,
    EditedBetween,
    /// For another reason, in words.
    Impossible(String),
}

impl History {
    /// The steps that take back the changes at and under `only`, or all of them, and how to show that.
    pub(crate) fn plan_undo(&self, snapshots: &Snapshots, only: &[PathBuf]) -> (Vec<Step>, Vec<UndoItem>) {
        let mut fates = Fates::new();
        let mut repositories: BTreeMap<&Path, GitReader> = BTreeMap::new();
        for (path, changes) in &self.paths {
            let repository = self.repository_of(path);
            if !is_chosen(repository.unwrap_or(path), changes, repository.is_some(), only) {
                continue;
            }
            let reader =
                repository.map(|folder| repositories.entry(folder).or_insert_with(|| GitReader::of(folder)));
            let index_reader = reader.filter(|_| path.ends_with("index")).map(|reader| &*reader);
            fates.insert(path.clone(), self.fate_of(snapshots, path, changes, index_reader));
        }
        for repository in repositories.keys() {
            git::add_missing_folders(repository, &mut fates);
        }
        require_folders(&mut fates);
        let mut items = Vec::new();
        for (repository, reader) in &repositories {
            items.extend(git::settle(self, snapshots, repository, reader, &mut fates));
        }
        spare_full_folders(&mut fates);
        items.splice(..0, self.items(&fates));
        items.extend(self.unconfirmed_items(only));
        items.sort_by_key(|item| item.action);
        let to_take = fates.into_iter().filter(|(_, planned)| planned.fate == Fate::PutBack);
        let as_step = |(path, PathFate { now, wanted, .. }): (PathBuf, PathFate)| {
            let repository = self.repository_of(&path).map(Path::to_owned);
            Step { path, from: now, to: wanted, repository }
        };
        (to_take.map(as_step).collect(), items)
    }

    fn fate_of(
        &self,
        snapshots: &Snapshots,
        path: &Path,
        changes: &[Change],
        index_reader: Option<&GitReader>,
    ) -> PathFate {
        let size = |entry: &Entry| if let Entry::File { bytes, .. } = entry { *bytes } else { 0 };
        let largest =
            changes.iter().flat_map(|change| change.before.iter().chain(&change.after)).map(size).max();
        let found = disk::look(path, largest.filter(|_| index_reader.is_none()).unwrap_or(u64::MAX));
        let now = found.as_ref().ok().cloned().flatten();
        let (mut changes, mut compared) = (changes.to_vec(), now.clone());
        if let Some(reader) = index_reader {
            reader.ignore_refreshes(snapshots, path, &mut changes, &mut compared);
        }
        let is_shared = !has_held(&changes, &compared) || was_edited_between(&changes);
        // A call that only refreshed the index has no claim to what someone else staged after it.
        changes.drain(..changes.iter().position(|change| change.before != change.after).unwrap_or(0));
        let fate = match &found {
            Ok(_) => self.compare(snapshots, &changes, &compared),
            Err(error) => Fate::Impossible(format!("it cannot be read ({error}); fix that, and undo again")),
        };
        PathFate {
            now,
            wanted: changes[0].before.clone(),
            fate,
            uncertain: changes.iter().any(|change| change.uncertain),
            is_shared,
        }
    }

    fn compare(&self, snapshots: &Snapshots, changes: &[Change], now: &Option<Entry>) -> Fate {
        let (wanted, last) = (&changes[0].before, &changes[changes.len() - 1].after);
        if net_changes(changes).is_empty() {
            return Fate::Skip;
        }
        if let Some(Entry::NotKept { why, .. }) = wanted {
            return Fate::Impossible(format!("it was not kept, because {why}"));
        }
        if was_edited_between(changes) {
            return Fate::EditedBetween;
        }
        let was_made_again = is_folder(wanted) && is_folder(now) && !is_folder(last);
        if now == wanted || was_made_again {
            return Fate::Skip;
        }
        if let (Some(Entry::NotKept { why, .. }), Some(_)) = (last, now) {
            let fix =
                if wanted.is_some() { "move it away, and undo again" } else { "move or delete it yourself" };
            return Fate::Impossible(format!("what the run wrote was not kept, because {why}; {fix}"));
        }
        // A folder and a file cannot swap places in one step, so an undo that was killed may have left neither.
        let may_be_absent =
            is_folder(wanted) != is_folder(last) || matches!(last, Some(Entry::NotKept { .. }));
        if !(has_held(changes, now) || now.is_none() && may_be_absent) {
            return Fate::ChangedSince;
        }
        if let Some(original) = self.may_be_renamed_from(now) {
            return Fate::Impossible(format!(
                "it may be {} under a new name, which was not kept",
                self.shown(original)
            ));
        }
        match wanted {
            Some(Entry::File { sha256, .. }) if snapshots.content(sha256).is_err() => Fate::Impossible(
                "its earlier content has been evicted from the snapshots, or is damaged".into(),
            ),
            _ => Fate::PutBack,
        }
    }

    /// Names what changed while a call was open that may never have run. A repository is named once.
    fn unconfirmed_items(&self, only: &[PathBuf]) -> Vec<UndoItem> {
        let mut items = Vec::new();
        for (path, call, change) in &self.unconfirmed {
            let size = if let Some(Entry::File { bytes, .. }) = change.before { bytes } else { 0 };
            if !is_chosen(path, std::slice::from_ref(change), false, only)
                || disk::look(path, size).is_ok_and(|now| now == change.before)
            {
                continue;
            }
            let detail = format!(
                "nothing shows that {call} ran, so this may be your own change; if it did run, undo it by that id"
            );
            let path = self.shown(self.repository_of(path).unwrap_or(path));
            items.push(UndoItem { action: UndoAction::Leave, path, detail: Some(detail), uncertain: false });
        }
        items.dedup();
        items
    }

    /// What people are shown of the paths outside git's folders.
    fn items(&self, fates: &Fates) -> Vec<UndoItem> {
        let mut items = Vec::new();
        for (path, planned) in fates.iter().filter(|(path, _)| self.repository_of(path).is_none()) {
            let (action, detail) = match &planned.fate {
                Fate::Skip => continue,
                Fate::PutBack if planned.wanted.is_some() => (UndoAction::Restore, None),
                Fate::PutBack => (UndoAction::Remove, None),
                Fate::HoldsOthers(name) => (UndoAction::Keep, Some(format!("it also holds {name}"))),
                Fate::ChangedSince => (UndoAction::Leave, Some("it has changed since".into())),
                Fate::EditedBetween => {
                    let later = self.calls_since_last_edit(path).join(", then ");
                    let why = "someone else changed it between two of the run's calls";
                    (UndoAction::Leave, Some(format!("{why}; to get their version back, undo {later}")))
                }
                Fate::Impossible(why) => (UndoAction::Leave, Some(why.clone())),
            };
            let shown_as = if planned.wanted.is_some() { &planned.wanted } else { &planned.now };
            let path = self.shown(path) + if is_folder(shown_as) { "/" } else { "" };
            items.push(UndoItem { action, path, detail, uncertain: planned.uncertain });
        }
        items
    }
}

/// A chosen path brings along the folders that must be made again to hold it, and a path in a git
/// folder brings along that whole folder.
fn is_chosen(path: &Path, changes: &[Change], is_repository: bool, only: &[PathBuf]) -> bool {
    let was_removed = is_folder(&changes[0].before) && !is_folder(&changes[changes.len() - 1].after);
    let leads_to = |chosen: &PathBuf| chosen.starts_with(path) && (was_removed || is_repository);
    only.is_empty() || only.iter().any(|chosen| path.starts_with(chosen) || leads_to(chosen))
}

/// Nothing is put back where its folder is gone, or where a link or a file stands in that folder's place.
fn require_folders(fates: &mut Fates) {
    let to_put =
        fates.iter().filter(|(_, planned)| planned.fate == Fate::PutBack && planned.wanted.is_some());
    for path in to_put.map(|(path, _)| path.clone()).collect::<Vec<_>>() {
        let has_folder = path.parent().is_some_and(|parent| match fates.get(parent) {
            Some(planned) if planned.fate == Fate::PutBack => is_folder(&planned.wanted),
            _ => disk::folder_mode(parent).is_some(),
        });
        if let Some(planned) = fates.get_mut(&path).filter(|_| !has_folder) {
            planned.fate = Fate::Impossible("its folder is gone, or is no longer a folder".into());
        }
    }
}

/// A folder goes only if all that is in it goes too.
fn spare_full_folders(fates: &mut Fates) {
    let goes = |planned: &PathFate| planned.fate == Fate::PutBack && !is_folder(&planned.wanted);
    let folders = fates.iter().rev().filter(|(_, planned)| goes(planned) && is_folder(&planned.now));
    for folder in folders.map(|(path, _)| path.clone()).collect::<Vec<_>>() {
        let inside = std::fs::read_dir(&folder).into_iter().flatten().flatten();
        let staying = inside.filter(|entry| !fates.get(&entry.path()).is_some_and(goes));
        let Some(name) = staying.map(|entry| entry.file_name().to_string_lossy().into_owned()).min() else {
            continue;
        };
        if let Some(planned) = fates.get_mut(&folder) {
            planned.fate = match planned.wanted {
                None => Fate::HoldsOthers(name),
                Some(_) => Fate::Impossible(format!("a folder that holds {name} stands in its place")),
            };
        }
    }
}
