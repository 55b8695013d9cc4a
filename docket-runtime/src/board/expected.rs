//! The rows that a worker's verbs read. Naming them early saves round trips to PostgreSQL, and changes no result.

use super::budgets::TreeSpend;
use super::interruptions::{crash_subject, obstruction_subject};
use super::record::FamilyRecord;
use super::{HourSpend, Signal, Task, TaskRun, Verb};
use crate::approval::{LASTING_ANSWERS, Scope};
use crate::store::Expected;

/// Those that the verb alone tells.
pub(super) fn rows_for(verb: &Verb) -> Vec<Expected> {
    match verb {
        Verb::Advance { task, .. } | Verb::Reject { task, .. } | Verb::Release { task, .. } => vec![
            Expected::Task(task.0),
            Expected::Record(LASTING_ANSWERS.into(), Scope::key_of_attempt(*task)),
            Expected::BoardRow(TreeSpend::key(*task)),
            Expected::EmptyFolder(format!("after/{task}")),
        ],
        Verb::Heartbeat { task, .. } | Verb::Progress { task, .. } | Verb::Spend { task, .. } => {
            vec![Expected::Task(task.0)]
        }
        _ => Vec::new(),
    }
}

/// Those that the end of a run reads, which depend on who ran it.
pub(super) fn rows_for_ending(task: &Task, run: &TaskRun) -> Vec<Expected> {
    let Some(family) = &run.family else { return Vec::new() };
    let keys = [
        FamilyRecord::key(family),
        HourSpend::key(run.started_at),
        TreeSpend::key(task.root()),
        Signal::key_of_subject(&crash_subject(family)),
        Signal::key_of_subject(&obstruction_subject(family, &run.role)),
    ];
    keys.map(Expected::BoardRow).into()
}
