//! Takes one reply's calls through the checkpoint.

use futures_util::future::try_join_all;
use serde_json::json;

use super::turn::Running;
use super::{Agent, Call, Event, Halt, Message, Stop, Told};
use crate::audit::Transaction;
use crate::checkpoint::upkeep::RESUMED_CALLS;
use crate::checkpoint::{Caller, Checkpoint, Refusal, RefusalKind};
use crate::exec::tool::{Effect, ToolCall};
use crate::store::Durability;
const UNKNOWN: &str = "ERROR: the turn was interrupted. This call may have run, so it is not run again";

struct Round<'a> {
    checkpoint: &'a Checkpoint,
    caller: &'a Caller,
    agent: &'a Agent,
    /// Which message of the conversation has the calls.
    message: usize,
    /// Names the round in the store, if it is resumed.
    resumed_as: Option<String>,
}

impl Running<'_> {
    /// Runs the calls of the last message that are due.
    pub(super) async fn run_calls(&mut self, is_resumed: bool) -> Result<(), Halt> {
        let (checkpoint, conversation) = (self.checkpoint, &mut *self.conversation);
        let resumed_as = is_resumed.then(|| format!("{} {}", conversation.id, conversation.messages.len()));
        let message = conversation.messages.len();
        let Some(Message::Assistant { calls, .. }) = conversation.messages.last_mut() else { return Ok(()) };
        let round = Round { checkpoint, caller: &self.caller, agent: self.agent, message, resumed_as };
        // Commands and edits share one workspace, where their order matters.
        let changes_files = |call: &Call| {
            checkpoint
                .tools
                .find(&call.name)
                .is_ok_and(|tool| tool.as_ref().is_builtin && tool.as_ref().effect == Effect::Writes)
        };
        let at_once = if calls.iter().any(changes_files) { 1 } else { calls.len().max(1) };
        let progress = &mut conversation.progress;
        let mut numbered: Vec<_> = calls.iter_mut().enumerate().collect();
        for batch in numbered.chunks_mut(at_once) {
            let due = batch.iter_mut().filter(|(_, call)| call.is_due);
            let refusals = try_join_all(due.map(|(number, call)| round.run(*number, call))).await?;
            let (parked, ended): (Vec<_>, Vec<_>) =
                refusals.iter().partition(|refusal| is_parked(refusal.as_ref()));
            progress.refusals = ended
                .iter()
                .fold(progress.refusals, |count, refusal| if refusal.is_some() { count + 1 } else { 0 });
            if let Some(Some(refusal)) = parked.first() {
                progress.is_parked = true;
                let token = refusal.token.as_deref().unwrap_or_default();
                return Err(Halt(
                    Stop::Parked,
                    format!("{token} waits for a person; resume the turn once it is answered"),
                ));
            }
        }
        let known = progress.seen.len();
        let digest = |call: &Call| {
            checkpoint
                .core
                .journal
                .keys
                .digest(json!([call.name, call.arguments, call.told.text]).to_string().as_bytes())
        };
        progress.seen.extend(calls.iter().map(digest));
        progress.idle_rounds = if progress.seen.len() == known { progress.idle_rounds + 1 } else { 0 };
        Ok(())
    }
}

fn is_parked(refusal: Option<&Refusal>) -> bool {
    refusal.is_some_and(|refusal| refusal.kind == RefusalKind::ApprovalParked)
}

impl Round<'_> {
    async fn run(&self, number: usize, call: &mut Call) -> crate::base::error::Result<Option<Refusal>> {
        // If the turn is cancelled while the call runs, this is the result that the conversation keeps.
        (call.is_due, call.told) = (false, Told::error(UNKNOWN));
        if !self.mark(call, true).await? {
            return Ok(None);
        }
        let tool = self.checkpoint.redactor().text(&call.name).excerpt(200);
        (self.agent.on_event)(Event::Calling { tool: tool.clone() });
        // An idempotency key must name one call, but the caller gave one for the whole turn. So each
        // call gets a key of its own, made from the caller's.
        let mut caller = self.caller.clone();
        caller.options.idempotency_key =
            caller.options.idempotency_key.map(|key| format!("{key} {} {number}", self.message));
        let result =
            self.checkpoint.dispatch_tool(&caller, ToolCall::new(&call.name, call.arguments.clone())).await;
        let (mut text, most) = (result.text(), self.checkpoint.config().turn.result_bytes);
        if text.len() > most {
            text = format!(
                "{}\n[cut: the result has {} bytes]",
                &text[..text.floor_char_boundary(most)],
                text.len()
            );
        }
        call.told = Told { text, is_error: result.output.is_err() };
        if is_parked(result.refusal()) {
            call.is_due = true;
            self.mark(call, false).await?;
        }
        (self.agent.on_event)(Event::Called { tool, refusal: result.refusal().cloned() });
        Ok(result.refusal().cloned())
    }

    /// The store knows which calls of a parked turn have been started, since a stored conversation may be
    /// out of date. False if the call is marked so already.
    async fn mark(&self, call: &Call, is_started: bool) -> crate::base::error::Result<bool> {
        let Some(round) = &self.resumed_as else { return Ok(true) };
        let journal = &self.checkpoint.core.journal;
        let key = journal.keys.digest(json!([round, call.id]).to_string().as_bytes());
        let mark = move |transaction: &mut Transaction| {
            let Transaction { store, now, .. } = *transaction;
            // In a store of format 2, the record is true or false.
            let before =
                store.record::<serde_json::Value>(RESUMED_CALLS, &key)?.is_some_and(|mark| mark != false);
            match is_started {
                true => store.put_record(RESUMED_CALLS, &key, &now)?,
                false => store.delete_record(RESUMED_CALLS, &key)?,
            }
            Ok(before != is_started)
        };
        journal.write(Durability::Synced, mark).await
    }
}
