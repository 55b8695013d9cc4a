//! Finds the run that a person wants to see or undo, in the log or else in the snapshots.

use std::path::{Path, PathBuf};

use super::{Runs, Wanted};
use crate::audit::Run;
use crate::checkpoint::{Checkpoint, Selection, UndoError, is_undo};
use crate::exec::snapshots::RecordedCall;

impl Selection {
    /// The run or call that is wanted, or only some of its `paths`. Each of those is from the wanted
    /// folder, or else from the workspace. It blocks while it reads the log.
    pub fn find(checkpoint: &Checkpoint, wanted: &Wanted, paths: Vec<PathBuf>) -> Result<Self, UndoError> {
        let runs = Runs::of(checkpoint.audit());
        let select = |run, entries| Self {
            run,
            is_named: wanted.name.is_some(),
            entries,
            folder: wanted.folder.clone(),
            paths,
        };
        let logged = match runs.find(wanted)? {
            Ok(run) => Ok((runs.entries(&run)?, run)),
            Err(why) => Err(why),
        };
        // A run that a server decided is in that server's log, and only its snapshots are here.
        let recorded = checkpoint.snapshots_of_home()?.list()?;
        if let Some((call, run)) = in_snapshots(checkpoint, &recorded, wanted) {
            let fits_better = match (&logged, &wanted.name) {
                (Err(_), _) => true,
                (Ok((_, other)), Some(name)) => run.id() == name && other.id() != name,
                (Ok((entries, other)), None) => {
                    other.name != run.name && entries.iter().all(|entry| entry.ts < call.at)
                }
            };
            let by_name =
                Wanted { name: Some(run.id().into()), folder: call.workspace.clone(), ..Wanted::default() };
            if fits_better && !runs.find(&by_name)?.is_ok_and(|found| found.id() == run.id()) {
                return Ok(select(run, Vec::new()));
            }
        }
        let (entries, run) = logged.map_err(|why| UndoError::NotFound(why.to_string()))?;
        Ok(select(run, entries))
    }
}

/// The one run or call that fits, with its latest call.
fn in_snapshots<'r>(
    checkpoint: &Checkpoint,
    recorded: &'r [RecordedCall],
    wanted: &Wanted,
) -> Option<(&'r RecordedCall, Run)> {
    let is_here = |workspace: &Path| {
        if wanted.only_here { wanted.folder == workspace } else { wanted.folder.starts_with(workspace) }
    };
    let as_run = |call: &RecordedCall, is_one_call: bool| Run {
        name: call.run_name().into(),
        workspace: checkpoint.redactor().text(&call.workspace.to_string_lossy()).to_string(),
        owner: None,
        call: (is_one_call && call.run.is_some()).then(|| call.call.clone()),
    };
    let Some(start) = wanted.name.as_deref().map(str::trim) else {
        // Undos do not count, so that repeating one does not take it back.
        let call = recorded.iter().rfind(|call| is_here(&call.workspace) && !is_undo(call.run_name()))?;
        return Some((call, as_run(call, false)));
    };
    let mut fitting = Vec::new();
    for call in recorded
        .iter()
        .rev()
        .filter(|call| !start.is_empty() && (!wanted.only_here || is_here(&call.workspace)))
    {
        if call.run_name().starts_with(start) {
            fitting.push((call, as_run(call, false)));
        } else if call.call.starts_with(start) {
            fitting.push((call, as_run(call, true)));
        }
    }
    if fitting.iter().any(|(_, run)| run.id() == start) {
        fitting.retain(|(_, run)| run.id() == start);
    }
    let id = fitting.first()?.1.id().to_owned();
    if fitting.iter().all(|(_, run)| run.id() == id)
        && fitting.iter().any(|(call, _)| is_here(&call.workspace))
    {
        fitting.retain(|(call, _)| is_here(&call.workspace));
    }
    fitting.iter().all(|(_, run)| *run == fitting[0].1).then(|| fitting.swap_remove(0))
}
