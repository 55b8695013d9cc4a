//! Calls under a lease: the lease names the caller, must still be held, and is told of each call.
//! The board is also told of the calls of a hooked agent that holds none.

use std::borrow::Cow;

use serde_json::json;

use super::commit::Commit;
use super::entry::{DecisionEntry, Label};
use super::{ApprovalMode, Caller, Checkpoint, Refusal, RefusalKind};
use crate::audit::Transaction;
use crate::base::error::Result;
use crate::base::keys::hashed;
use crate::board::{CallEvent, HookedRun, Leaseholder, follow_call};
use crate::rules::policy::Hook;
use crate::rules::redact::Redacted;

const SHOWN_BYTES: usize = 300;

impl Checkpoint {
    /// The caller as its lease makes it. Whether that is still held is for the commit to say.
    pub(super) async fn under_lease<'c>(&self, caller: &'c Caller) -> Result<Cow<'c, Caller>> {
        let Some(lease) = caller.lease.clone() else { return Ok(Cow::Borrowed(caller)) };
        let found = self.core.journal.read_async(move |store| Leaseholder::of(store, &lease)).await?;
        let Some(holding) = found else { return Ok(Cow::Borrowed(caller)) };
        let mut caller =
            Caller { agent: holding.run.worker.clone(), role: holding.run.role.clone(), ..caller.clone() };
        // Only `docket work` sets a task aside, and takes it up again.
        if holding.run.gated_by.is_some() {
            let usual = self.core.config.swarm.park_after;
            match caller.options.mode {
                ApprovalMode::Wait => {
                    caller.options.mode = ApprovalMode::WaitThenPark(
                        caller.options.timeout.take().map_or(usual, |own| own.min(usual)),
                    )
                }
                ApprovalMode::WaitThenPark(own) => {
                    caller.options.mode = ApprovalMode::WaitThenPark(own.min(usual))
                }
                ApprovalMode::Park | ApprovalMode::Refuse => {}
            }
        }
        Ok(Cow::Owned(Caller { holding: Some(holding), ..caller }))
    }
}

impl Commit {
    /// When the caller's lease will end, if it has one. A call under a lease that has ended is refused.
    pub(super) fn check_lease(
        &self,
        transaction: &mut Transaction,
    ) -> Result<Result<Option<jiff::Timestamp>, Refusal>> {
        let entry = &self.pending.entry;
        if !self.pending.call.is_leased {
            return Ok(Ok(None));
        }
        if let Some((task, run)) = entry.label.task.zip(entry.label.run)
            && let Some(end) = self.shared.board.lease_end(transaction, task, run)?
        {
            return Ok(Ok(Some(end)));
        }
        let why =
            self.shared.redactor.text("the lease on this task is no longer held, so stop working on it");
        entry.refused(transaction, Refusal::new(RefusalKind::LeaseLost, why)).map(Err)
    }
}

impl Caller {
    /// Whom a grant is bound to. A parked attempt is taken up under a new lease, perhaps by another worker.
    pub(super) fn identity(&self) -> serde_json::Value {
        self.holding
            .as_ref()
            .map_or_else(|| json!(self.agent), |holding| json!([holding.task, holding.run.began_with]))
    }
}

impl Label {
    /// Whether the board looks at this call for signs of spinning.
    pub(super) fn is_followed(&self) -> bool {
        self.task.is_some() || self.hooked
    }

    fn hooked_run(&self) -> Option<HookedRun<'_>> {
        let name = self.run_name.as_ref().filter(|_| self.hooked)?;
        Some(HookedRun { agent: &self.agent, name, workspace: &self.workspace })
    }

    /// A person has written a prompt, or is asked about this call.
    pub(super) fn tell_of_person(&self, transaction: &Transaction) -> Result<()> {
        self.hooked_run().map_or(Ok(()), |run| run.forget_calls(transaction))
    }

    pub(super) fn tell_board<'s>(
        &self,
        transaction: &mut Transaction,
        event: impl FnOnce() -> CallEvent<'s>,
    ) -> Result<()> {
        match (self.task.zip(self.run), self.hooked_run()) {
            (Some((task, run)), _) => follow_call(transaction, task, run, &self.call, event()),
            (None, Some(run)) => run.follow(transaction, &self.call, event()),
            (None, None) => Ok(()),
        }
    }
}

impl DecisionEntry {
    /// What makes it the same try as another, and how a person is shown it.
    fn key_and_line(&self) -> (String, Redacted) {
        let line = self.arguments.as_ref().map_or_else(
            || self.label.tool.clone(),
            |given| given.rendered(&self.label.tool, &self.key_order),
        );
        // A tool that does not exist is the same mistake with any arguments.
        (
            hashed(if self.is_unknown_tool { &self.label.tool } else { &line })[..16].to_owned(),
            line.excerpt(SHOWN_BYTES),
        )
    }

    pub(super) fn tell_of_permit(
        &self,
        transaction: &mut Transaction,
        request: Option<&crate::base::ids::RequestToken>,
        has_network: bool,
    ) -> Result<()> {
        if self.hook != Hook::PreToolCall {
            return Ok(());
        }
        self.label.tell_board(transaction, || {
            let (key, shown) = self.key_and_line();
            CallEvent::Allowed {
                key,
                shown,
                waits: self.waits,
                // The board knows best what became of its own verb, which may end the lease before its outcome.
                is_irreversible: !self.is_own_task_verb
                    && (self.is_networked || has_network || request.is_some()),
                request,
            }
        })
    }

    pub(super) fn tell_of_refusal(&self, transaction: &mut Transaction, refusal: &Refusal) -> Result<()> {
        let request = refusal.token.as_ref();
        match (refusal.kind, request) {
            _ if self.hook != Hook::PreToolCall => Ok(()),
            (RefusalKind::ApprovalParked, Some(request)) => {
                self.label.tell_board(transaction, || CallEvent::Parked { request })
            }
            (kind, _) => self.label.tell_board(transaction, || {
                let (key, shown) = self.key_and_line();
                CallEvent::Refused { key, shown, kind: kind.to_string(), request }
            }),
        }
    }
}
