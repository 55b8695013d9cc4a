//! Carries out a plan's steps. A kill between any two of them loses nothing, and the next plan has the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use super::disk::{self, Place};
use super::git::is_object;
use super::history::History;
use super::journal::{OpenedFolder, UndoJournal};
use super::{Step, UndoAction, UndoItem, UndoPlan, is_folder};
use crate::base::error::{Error, Result};
use crate::base::ids::CallId;
use crate::exec::snapshots::{Entry, Scope, Snapshots};

/// The order of the work. git's objects are there before anything refers to them, and go only after that has gone.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    /// Removes a file where a folder belongs, or a folder, with what is in it, where a file belongs.
    ClearTheWay,
    MakeFolders,
    PutObjects,
    PutFiles,
    RemoveFiles,
    RemoveObjects,
    RemoveFolders,
}

impl History {
    /// Takes the snapshot by which the undo can be undone, as a call of the run named `undo`.
    pub(crate) fn snapshot_for_undo(
        &self,
        snapshots: &Snapshots,
        plan: &UndoPlan,
        undo: &str,
    ) -> Result<CallId> {
        let (call, scope) =
            (CallId::new()?, Scope::Paths(plan.steps.iter().map(|step| step.path.clone()).collect()));
        match snapshots.for_calls_that_run_here(true).before(
            &self.workspace,
            &call,
            Some(undo),
            scope,
            None,
            &|_| {},
        ) {
            Ok(_) => Ok(call),
            Err(why) => {
                Err(Error::Store(format!("nothing was undone, since an undo needs a snapshot too: {why}")))
            }
        }
    }

    /// Takes the plan's steps, and returns those that failed.
    pub(crate) fn apply_undo(
        &self,
        snapshots: &Snapshots,
        journal: &mut UndoJournal,
        plan: &UndoPlan,
        undo: &str,
    ) -> Result<Vec<UndoItem>> {
        let written: BTreeSet<_> = plan.steps.iter().filter_map(|step| step.path.parent()).collect();
        let opened = folders_to_open(&plan.steps, &written);
        journal.begin(undo, &plan.run, written, opened.clone())?;
        let mut failed: BTreeMap<&Path, io::Error> = BTreeMap::new();
        for folder in opened.iter().filter(|folder| disk::folder_mode(&folder.path).is_some()) {
            if let Err(error) = Place::of(&folder.path).and_then(|place| place.set_mode(folder.while_open)) {
                failed.insert(&folder.path, error);
            }
        }
        for (phase, step) in in_order(&plan.steps) {
            // After one failure in a repository, going on could leave it pointing at objects that it lacks.
            let unit = step.repository.as_deref().unwrap_or(&step.path);
            if !failed.contains_key(unit)
                && let Err(error) = take(snapshots, phase, step)
            {
                failed.insert(unit, error);
            }
        }
        journal.tidy()?;
        let as_item = |(path, error)| UndoItem {
            action: UndoAction::Leave,
            path: self.shown(path),
            detail: Some(format!("{error}; fix that, and undo again")),
            uncertain: false,
        };
        Ok(failed.into_iter().map(as_item).collect())
    }
}

/// The folders that are read-only, new, or due for another mode. Outer ones come first.
fn folders_to_open(steps: &[Step], written: &BTreeSet<&Path>) -> Vec<OpenedFolder> {
    const OWNER: u32 = 0o700;
    let mut modes = BTreeMap::new();
    for folder in written {
        if let Some(mode) = disk::folder_mode(folder).filter(|mode| mode & OWNER != OWNER) {
            modes.insert(*folder, (mode | OWNER, mode));
        }
    }
    for step in steps {
        if let Some(Entry::Folder { mode }) = step.to {
            modes.insert(&step.path, (disk::folder_mode(&step.path).unwrap_or(0) | OWNER, mode));
        }
    }
    let as_folder = |(path, (while_open, afterwards)): (&Path, _)| OpenedFolder {
        path: path.into(),
        while_open,
        afterwards,
    };
    modes.into_iter().map(as_folder).collect()
}

fn in_order(steps: &[Step]) -> Vec<(Phase, &Step)> {
    let swaps = |step: &Step| {
        step.from.is_some() && step.to.is_some() && is_folder(&step.from) != is_folder(&step.to)
    };
    let swapped: BTreeSet<_> =
        steps.iter().filter(|step| swaps(step)).map(|step| step.path.as_path()).collect();
    let (mut removals, mut work) = (Vec::new(), Vec::new());
    for step in steps {
        let is_object = step.repository.as_ref().is_some_and(|repository| is_object(repository, &step.path));
        if step.from.is_some() && step.path.ancestors().any(|path| swapped.contains(path)) {
            removals.push((Phase::ClearTheWay, step));
        } else if step.to.is_none() {
            let phase = if is_object { Phase::RemoveObjects } else { Phase::RemoveFiles };
            removals.push((if is_folder(&step.from) { Phase::RemoveFolders } else { phase }, step));
        }
        match step.to {
            Some(Entry::Folder { .. }) if !is_folder(&step.from) => work.push((Phase::MakeFolders, step)),
            Some(Entry::Folder { .. }) | None => {}
            Some(_) => work.push((if is_object { Phase::PutObjects } else { Phase::PutFiles }, step)),
        }
    }
    // The steps come with folders before their contents, which is the wrong way round for removing.
    work.extend(removals.into_iter().rev());
    work.sort_by_key(|(phase, _)| *phase);
    work
}

fn take(snapshots: &Snapshots, phase: Phase, step: &Step) -> io::Result<()> {
    let place = Place::of(&step.path)?;
    let is_put = matches!(phase, Phase::PutObjects | Phase::PutFiles);
    if phase == Phase::MakeFolders {
        return place.make_folder();
    }
    if !is_put && is_folder(&step.from) {
        return place.remove(true);
    }
    let size = if let Some(Entry::File { bytes, .. }) = step.from { bytes } else { 0 };
    if disk::look(&step.path, size)? != step.from.clone().filter(|_| !is_folder(&step.from)) {
        return Err(io::Error::other("it changed while the undo ran"));
    }
    match step.to.as_ref().filter(|_| is_put) {
        Some(Entry::File { sha256, mode, .. }) => {
            place.put_file(snapshots.content(sha256).map_err(io::Error::other)?, *mode)
        }
        Some(Entry::Link { target }) => place.put_link(target),
        _ => place.remove(false),
    }
}
