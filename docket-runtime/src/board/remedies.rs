//! The commands with which a person answers a signal.

use super::{Signal, SignalAction, SignalKind, TaskId};
use crate::rules::render::shell_word;

pub(super) fn answer_command(task: TaskId) -> String {
    format!("docket task unblock {task} --note TEXT")
}

pub(super) fn more_budget_command(root: TaskId) -> String {
    format!("docket task unblock {root} --budget AMOUNT")
}

impl Signal {
    /// The commands that answer it, the likeliest first. A word in capitals is for the person to fill in.
    pub fn commands(&self) -> Vec<String> {
        let remedy = match (self.kind, self.task, &self.family) {
            (SignalKind::Blocked, Some(task), _) => Some(answer_command(task)),
            (SignalKind::BudgetSpent, Some(root), _) => Some(more_budget_command(root)),
            (SignalKind::BudgetSpent, None, None) => Some("docket fleet budget AMOUNT".into()),
            (SignalKind::BudgetSpent, None, Some(family)) => {
                Some(format!("docket fleet budget AMOUNT --family {}", shell_word(family)))
            }
            (SignalKind::NoFamily, Some(task), _) if self.subject.starts_with(r#"["needs""#) => {
                Some(format!("docket task edit {task} --needs NAMES"))
            }
            (SignalKind::NoWorker | SignalKind::NoFamily, ..) => Some(format!(
                "docket work --family FAMILY --role {}",
                shell_word(self.role.as_deref().unwrap_or("ROLE"))
            )),
            _ => None,
        };
        let mut actions = self.actions.clone();
        actions.sort_by_key(|action| *action == SignalAction::Dismiss);
        let answer = |action: SignalAction| {
            format!("docket signals {} {}", action.to_string().replace('_', "-"), self.id)
        };
        remedy.into_iter().chain(actions.into_iter().map(answer)).collect()
    }

    /// How it was closed, in words. `None` while it is open.
    pub fn ending(&self) -> Option<String> {
        self.answer.as_ref().map(|(action, by)| match action {
            SignalAction::Cleared => "cleared, since its cause has gone".into(),
            _ => crate::rules::render::visible(&format!("{action} by {by}")).into_owned(),
        })
    }
}
