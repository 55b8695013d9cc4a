//! A run's changes to files: their diffs, and taking them back. Only the machine that ran it has its snapshots.
//!
//! All of it is for approvers, since it shows more of a workspace than the log does.

use std::cell::Cell;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Shared;
use super::access::Bearer;
use super::pages::off_thread;
use super::problem::{Body, Problem, bad_request, parse};
use crate::channel::{Scope, hashed};
use crate::checkpoint::{Checkpoint, Selection, UndoError};
use crate::exec::snapshots::{FileDiff, UndoItem, UndoPlan};

const FILES_AT_ONCE: usize = 20;
/// Of each diff, when several are given and when one is asked for.
const MOST_BYTES: [usize; 2] = [32 << 10, 512 << 10];

#[derive(Deserialize, JsonSchema)]
pub(super) struct DiffQuery {
    /// Only this file, as the run's `changed` names it. Without it, the first 20 files and what happened in git.
    path: Option<String>,
}

/// What a run changed, with secrets masked.
#[derive(Serialize, JsonSchema)]
pub(super) struct Diffs {
    files: Vec<ShownDiff>,
    /// What changed and is not shown, in words.
    not_shown: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct ShownDiff {
    #[serde(flatten)]
    file: FileDiff,
    /// How many lines of the diff are left out. It is cut at 32 KiB, or at 512 KiB when its `path` is asked for.
    lines_cut: usize,
}

/// What an undo would do. Nothing has been changed.
#[derive(Serialize, JsonSchema)]
pub(super) struct UndoPreview {
    /// What it would change, and what it would leave.
    items: Vec<UndoItem>,
    /// What no undo can take back, in words.
    cannot_undo: Vec<String>,
    /// Whether the run still has processes, which an undo ends first.
    is_running: bool,
    /// What to send to carry out exactly this. Absent if there is nothing that this server can do.
    plan: Option<String>,
    /// Then, why not.
    reason: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct UndoOrder {
    /// From the preview.
    plan: String,
}

/// An undo that has been carried out.
#[derive(Serialize, JsonSchema)]
pub(super) struct UndoReceipt {
    /// Its name, by which `docket undo` can take it back in turn.
    undo: String,
    /// Whether every change to a file was taken back.
    is_complete: bool,
    /// What it planned to change and could not.
    failed: Vec<UndoItem>,
}

impl From<UndoError> for Problem {
    fn from(error: UndoError) -> Self {
        match error {
            UndoError::Failed(error) => error.into(),
            UndoError::NotFound(why) => Self(StatusCode::NOT_FOUND, why),
            UndoError::Outdated => Self(
                StatusCode::CONFLICT,
                "the files have changed since that preview, so nothing was undone; look at a new preview"
                    .into(),
            ),
        }
    }
}

async fn with_run<T: Send + 'static>(
    state: &Shared,
    bearer: &Bearer,
    id: &str,
    work: impl FnOnce(&Checkpoint, &Selection) -> Result<T, UndoError> + Send + 'static,
) -> Result<Json<T>, Problem> {
    bearer.require(&[Scope::Approver])?;
    let ((summary, entries), checkpoint) = (state.run(id).await?, state.checkpoint.clone());
    let selection = Selection::of_logged_run(summary.as_run(), entries);
    Ok(Json(off_thread(move || Ok(work(&checkpoint, &selection))).await??))
}

pub(super) async fn diff(
    state: Shared,
    bearer: Bearer,
    Path(id): Path<String>,
    asked: Result<Query<DiffQuery>, QueryRejection>,
) -> Result<Json<Diffs>, Problem> {
    let Query(DiffQuery { path }) = asked.map_err(bad_request)?;
    let diffs = move |checkpoint: &Checkpoint, selection: &Selection| {
        let seen = Cell::new(0);
        let is_wanted = |name: &str| match &path {
            Some(path) => path.trim_end_matches('/') == name,
            None => seen.replace(seen.get() + 1) < FILES_AT_ONCE,
        };
        let diff = checkpoint.diff_of_files(selection, &is_wanted)?;
        let files = diff.files.into_iter().filter(|file| path.is_none() || is_wanted(&file.path));
        let files = files.map(|file| cut(file, MOST_BYTES[usize::from(path.is_some())])).collect();
        Ok(Diffs { files, not_shown: diff.not_shown })
    };
    with_run(&state, &bearer, &id, diffs).await
}

/// Cuts at the end of a line.
fn cut(mut file: FileDiff, most_bytes: usize) -> ShownDiff {
    let fits = &file.diff[..file.diff.floor_char_boundary(most_bytes)];
    let rest = file.diff.split_off(fits.rfind('\n').map_or(0, |end| end + 1));
    ShownDiff { file, lines_cut: rest.lines().count() }
}

/// It covers the content that each path has and would get, which the items alone do not.
fn digest_of(plan: &UndoPlan) -> String {
    hashed(&format!("{:?}", (&plan.run, &plan.workspace, &plan.items, &plan.steps)))
}

pub(super) async fn preview_undo(
    state: Shared,
    bearer: Bearer,
    Path(id): Path<String>,
) -> Result<Json<UndoPreview>, Problem> {
    let preview = |checkpoint: &Checkpoint, selection: &Selection| {
        let (run, is_running) = (selection.run(), checkpoint.is_running(selection.run()));
        let elsewhere = format!("If it ran on another machine, use `docket undo {}` there.", run.name);
        if !std::path::Path::new(&run.workspace).is_dir() {
            let reason = Some(format!("The server's machine has no folder {}. {elsewhere}", run.workspace));
            return Ok(UndoPreview { items: vec![], cannot_undo: vec![], is_running, plan: None, reason });
        }
        let plan = checkpoint.plan_undo(selection)?;
        let reason = (!plan.has_work()).then(|| match (plan.lacks_snapshots, plan.is_complete()) {
            (true, _) => format!("The server does not have this run's snapshots. {elsewhere}"),
            (_, true) => "There is nothing to take back.".into(),
            (_, false) => "None of its changes can be taken back safely.".into(),
        });
        let digest = plan.has_work().then(|| digest_of(&plan));
        Ok(UndoPreview { items: plan.items, cannot_undo: plan.cannot_undo, is_running, plan: digest, reason })
    };
    with_run(&state, &bearer, &id, preview).await
}

pub(super) async fn undo(
    state: Shared,
    bearer: Bearer,
    Path(id): Path<String>,
    body: Body,
) -> Result<Json<UndoReceipt>, Problem> {
    bearer.require(&[Scope::Approver])?;
    let order: UndoOrder = parse(&body)?;
    let person = state.checkpoint.config().approvers.name_of(&bearer.token.name).to_owned();
    let undo = move |checkpoint: &Checkpoint, selection: &Selection| {
        let previewed = || {
            let plan = checkpoint.plan_undo(selection)?;
            (plan.has_work() && digest_of(&plan) == order.plan).then_some(plan).ok_or(UndoError::Outdated)
        };
        let mut plan = previewed()?;
        // Its processes may have written until the moment that they were ended.
        if checkpoint.end_before_undo(selection, &person)? {
            plan = previewed()?;
        }
        let undone = checkpoint.undo(selection, &plan, &person)?;
        let is_complete = plan.is_complete() && undone.failed.is_empty();
        Ok(UndoReceipt { undo: undone.undo, is_complete, failed: undone.failed })
    };
    with_run(&state, &bearer, &id, undo).await
}
