//! A person's whole turn at a stage. It is one transaction, so a turn that cannot be taken leaves no attempt behind.

use schemars::JsonSchema;
use serde::Deserialize;

use super::change::Change;
use super::{Actor, Board, BoardCore, Claim, Code, Reply, TaskId};
use crate::base::error::{Error, Result};
use crate::store::Durability;

/// Claims a task, and advances or rejects it at once.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Turn {
    action: TurnAction,
    /// The stage at which the person saw the task. If it has left that stage, nothing is done.
    stage: String,
    /// The commit that they saw. If it is given and the task has another, nothing is done.
    commit: Option<String>,
    /// Another legal stage to advance to than the usual next.
    to: Option<String>,
    /// A note. For a rejection it is the reason, and must be given.
    #[serde(default)]
    note: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum TurnAction {
    Advance,
    Reject,
}

impl Board {
    pub(crate) async fn take_turn(&self, person: &str, id: TaskId, turn: Turn) -> Result<Reply> {
        super::verb::check_name("a person", person).map_err(Error::Setup)?;
        if turn.action == TurnAction::Reject && turn.note.trim().is_empty() {
            return Err(Error::Setup(super::verb::GIVE_A_REASON.into()));
        }
        let (core, person) = (self.core.clone(), Actor::Person(person.trim().into()));
        let work = move |transaction: &mut crate::audit::Transaction| {
            core.take_turn(&mut Change::new(transaction), &person, id, turn)
        };
        self.approvals.journal.write(Durability::Synced, work).await
    }
}

impl BoardCore {
    fn take_turn(&self, change: &mut Change, person: &Actor, id: TaskId, turn: Turn) -> Result<Reply> {
        let Some((task, _)) = self.settled(change, id)? else { return Ok(Reply::no_such_task()) };
        let workflow = self.workflow_of(change, &task)?;
        let stage = workflow.stage(&task.stage);
        let fault = match turn.action {
            _ if task.has_ended() => Some(format!("{id} is {}", task.status)),
            _ if task.stage != turn.stage => Some(format!("{id} has moved on to {}", task.stage)),
            _ if turn.commit.is_some() && turn.commit != task.commit => {
                Some(format!("{id} has new work since you looked"))
            }
            TurnAction::Reject if stage.reject.is_none() => {
                Some(format!("the stage {} has nowhere to send a task back to", stage.name))
            }
            TurnAction::Advance if turn.to.as_ref().is_some_and(|to| !stage.next.contains(to)) => {
                Some(format!("from {}, a task may go to: {}", stage.name, stage.next.join(", ")))
            }
            _ => None,
        };
        if let Some(why) = fault {
            return Ok(Reply::no(Code::IllegalTransition, why));
        }
        let claim = Claim { role: task.role.unwrap_or_default(), task: Some(id), ..Claim::default() };
        let claimed = self.claim(change, person, claim)?;
        // A person who holds another task is given that one's lease.
        let is_this_task = claimed.task.as_ref().is_some_and(|task| task.id == id);
        let Some(lease) = claimed.lease.filter(|_| is_this_task) else {
            return Ok(Reply { reason: claimed.reason, ..Reply::of(claimed.code) });
        };
        match turn.action {
            TurnAction::Advance => {
                self.advance(change, id, &lease, turn.to, (None, None), self.masked(turn.note))
            }
            TurnAction::Reject => self.reject(change, id, &lease, self.masked(turn.note), false),
        }
    }
}
