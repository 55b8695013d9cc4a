//! Shows what a run changed, and takes it back for a person. The snapshots do the work; this
//! masks what is shown, and writes the entries.

mod beyond;
mod selection;

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};

use super::{Caller, Checkpoint, WorkspaceChanges};
use crate::audit::{Transaction, UNDO_FINISHED};
use crate::base::error::{Error, Result};
use crate::base::keys::random_name;
use crate::exec::effects::ResolvedEffects;
use crate::exec::snapshots::undo::{History, UndoJournal};
use crate::exec::snapshots::{RunDiff, Snapshots, UndoAction, UndoItem, UndoPlan, Undone};
use crate::rules::shell::{Access, PathScope};
use crate::store::{Durability, block_on};
use selection::KeptChanges;
pub use selection::Selection;

/// How the name of an undo starts.
const UNDO: &str = "undo";
/// The most paths that `undo.finished` names.
const MOST_LOGGED: usize = 200;

pub(crate) fn is_undo(run: &str) -> bool {
    let digits = run.strip_prefix(UNDO).and_then(|rest| rest.strip_prefix('-'));
    digits.is_some_and(|digits| digits.len() == 20 && digits.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Why a run's changes were not shown, or not taken back.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum UndoError {
    /// The name fits no run or several, or the run did not change a path that was named.
    #[error("{0}")]
    NotFound(String),
    /// The plan that the person saw is no longer right.
    #[error("the workspace has changed since that plan was made, so nothing was undone; run the undo again")]
    Outdated,
    /// docket could not work.
    #[error(transparent)]
    Failed(#[from] Error),
}

impl Checkpoint {
    /// What a run or a call changed. It blocks.
    pub fn diff(&self, selection: &Selection) -> Result<RunDiff, UndoError> {
        self.diff_of_files(selection, &|_| true)
    }

    /// `is_wanted` is asked once about each changed file outside git's folders, by its name as it is shown.
    pub(crate) fn diff_of_files(
        &self,
        selection: &Selection,
        is_wanted: &dyn Fn(&str) -> bool,
    ) -> Result<RunDiff, UndoError> {
        let snapshots = self.snapshots_of_home()?;
        let kept = selection.changes(&snapshots, self.redactor())?;
        let (policies, caller) = (self.policies()?, Caller::new(UNDO));
        let place =
            ResolvedEffects::empty(&kept.history.workspace, None, self.core.judge.machine(&caller, false));
        let surroundings = place.surroundings();
        let is_secret = |path: &Path| {
            surroundings.file(&path.to_string_lossy(), Access::Read, PathScope::Entry).is_none_or(|file| {
                crate::exec::sandbox::is_restricted(&policies, &caller.role, "read", &file, &surroundings)
            })
        };
        let files = kept.history.diff(&snapshots, self.redactor(), is_secret, is_wanted);
        let unconfirmed: BTreeSet<_> = kept.history.unconfirmed.iter().map(|(_, call, _)| call).collect();
        let mut notes = kept.gaps.clone();
        notes.extend(unconfirmed.iter().map(|call| format!("what changed while {call} was open, since nothing shows that it ran; `docket diff {call}` has it")));
        Ok(RunDiff { files, not_shown: notes.iter().map(|note| self.masked(note)).collect() })
    }

    /// What [`Self::undo`] would do. It blocks.
    pub fn plan_undo(&self, selection: &Selection) -> Result<UndoPlan, UndoError> {
        let snapshots = self.snapshots_of_home()?;
        let journal = UndoJournal::open(&snapshots, &selection.run.workspace)?;
        self.plan(&snapshots, &journal, &selection.changes(&snapshots, self.redactor())?, selection)
    }

    /// Takes back what a run or a call changed, if that still means what `shown` says. It blocks.
    /// It ends the run first. What that run's processes wrote since the plan was made makes the plan outdated.
    /// Never put this within a model's reach.
    pub fn undo(&self, selection: &Selection, shown: &UndoPlan, person: &str) -> Result<Undone, UndoError> {
        self.end_before_undo(selection, person)?;
        let snapshots = self.snapshots_of_home()?;
        let mut journal = UndoJournal::open(&snapshots, &selection.run.workspace)?;
        let kept = selection.changes(&snapshots, self.redactor())?;
        let plan = self.plan(&snapshots, &journal, &kept, selection)?;
        if (&plan.run, &plan.items) != (&shown.run, &shown.items) {
            return Err(UndoError::Outdated);
        }
        let undo = journal
            .unfinished_undo_of(&plan.run)
            .map_or_else(|| random_name(UNDO), |undo| Ok(undo.into()))?;
        let call = kept.history.snapshot_for_undo(&snapshots, &plan, &undo)?;
        let applied = self
            .log_undo(person, "undo.started", self.planned_changes(&kept.history, &plan, &undo))
            .and_then(|()| kept.history.apply_undo(&snapshots, &mut journal, &plan, &undo));
        snapshots.after(&call)?;
        let failed = self.masked_items(applied?);
        self.log_undo(person, UNDO_FINISHED, self.outcome_of(selection, &plan, &failed, &undo))?;
        journal.finish()?;
        Ok(Undone { undo, failed })
    }

    /// Ends the selection's run, so that a plan that is made afterwards stays right. It blocks.
    pub fn end_before_undo(&self, Selection { run, .. }: &Selection, person: &str) -> Result<bool> {
        Ok(self.is_running(run) && self.end(run, run.workspace.as_ref(), person, false)?)
    }

    pub(crate) fn snapshots_of_home(&self) -> Result<Snapshots> {
        let home = self
            .core
            .journal
            .home()
            .ok_or_else(|| Error::Setup("a runtime in memory has no snapshots".into()))?;
        Ok(Snapshots::of(home, &self.core.config.snapshots))
    }

    fn plan(
        &self,
        snapshots: &Snapshots,
        journal: &UndoJournal,
        kept: &KeptChanges,
        selection: &Selection,
    ) -> Result<UndoPlan, UndoError> {
        let only: Vec<_> = selection
            .paths
            .iter()
            .map(|path| selection.changed_path(&kept.history, path))
            .collect::<Result<_, _>>()?;
        let (steps, items) = kept.history.plan_undo(snapshots, &only);
        let cannot_undo = self.effects_beyond(selection, &kept.calls)?.into_iter().chain(kept.gaps.clone());
        Ok(UndoPlan {
            run: selection.run.id().into(),
            workspace: selection.run.workspace.clone(),
            items: self.masked_items(items),
            cannot_undo: cannot_undo.map(|note| self.masked(&note)).collect(),
            lacks_snapshots: kept.lacks_calls,
            resumes: journal.unfinished_undo_of(selection.run.id()).is_some(),
            steps,
        })
    }

    fn masked(&self, text: &str) -> String {
        self.redactor().text(text).to_string()
    }

    fn masked_items(&self, mut items: Vec<UndoItem>) -> Vec<UndoItem> {
        for item in &mut items {
            item.path = self.masked(&item.path);
            item.detail = item.detail.as_deref().map(|detail| self.masked(detail));
        }
        items
    }

    /// The detail of `undo.started`, which lists its changes as a call's outcome does.
    fn planned_changes(&self, history: &History, plan: &UndoPlan, undo: &str) -> Value {
        let mut detail = json!(WorkspaceChanges::from(history.as_call(plan, undo)).masked(self.redactor()));
        (detail["call"], detail["undoes"], detail["workspace"]) =
            (json!(undo), json!(plan.run), json!(plan.workspace));
        detail
    }

    /// The detail of `undo.finished`.
    fn outcome_of(&self, selection: &Selection, plan: &UndoPlan, failed: &[UndoItem], undo: &str) -> Value {
        let left = plan.items.iter().filter(|item| item.action == UndoAction::Leave).chain(failed);
        let left: Vec<_> = left.map(|item| &item.path).collect();
        let planned = plan.items.iter().filter(|item| item.action <= UndoAction::Remove).count();
        let paths = selection.paths.iter().take(MOST_LOGGED).map(|path| self.masked(&path.to_string_lossy()));
        json!({
            "call": undo,
            "undoes": plan.run,
            "workspace": plan.workspace,
            "paths": paths.collect::<Vec<_>>(),
            "restored": planned.saturating_sub(failed.len()),
            "left": left.len() + usize::from(plan.lacks_snapshots),
            "left_paths": left[..left.len().min(MOST_LOGGED)],
        })
    }

    fn log_undo(&self, person: &str, action: &'static str, detail: Value) -> Result<()> {
        let person = self.redactor().text(person).excerpt(500);
        let append =
            move |transaction: &mut Transaction| transaction.append(&person, action, &detail).map(drop);
        block_on(self.core.journal.write(Durability::Synced, append))
    }
}
