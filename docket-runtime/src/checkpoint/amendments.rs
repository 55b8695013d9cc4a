//! Handles a call whose arguments an approver has changed. It is admitted and judged again, from the start.

use super::admit::{AdmittedCall, Runner};
use super::approve::Wait;
use super::permit::Permit;
use super::{Caller, Checkpoint, Refusal, RefusalKind};
use crate::approval::{ChangedCall, Changes, Request, State, StoredRequest};
use crate::audit::Transaction;
use crate::base::error::Result;
use crate::rules::redact::Redacted;
use crate::store::Durability;

#[derive(Debug, Clone, Default)]
pub(super) struct Amendments {
    /// False if the caller runs the tool and has not promised to apply changes. A change then denies the call.
    pub(super) can_be_applied: bool,
    /// All that approvers have changed so far.
    pub(super) changes: Changes,
    /// The requests whose approvers made the changes, in order.
    changed_in: Vec<Request>,
}

impl Checkpoint {
    /// Makes `call` the changed call. Its idempotency key goes on naming the call as it first came.
    pub(super) async fn amend(
        &self,
        call: &mut AdmittedCall<'_>,
        request: Request,
        wait: &mut Wait,
    ) -> Result<(), Refusal> {
        let mut arguments = call.arguments.take();
        if let Some(all) = arguments.as_object_mut() {
            all.extend(request.changes.clone());
        }
        call.amendments.changes.extend(request.changes.clone());
        call.amendments.changed_in.push(request);
        let (_, changed) =
            self.admit(call.caller, call.spec.name(), Ok(call.spec), arguments.into(), call.runner).await?;
        (call.label, call.arguments, *wait) = (changed.label, changed.arguments, Wait::default());
        Ok(())
    }

    /// Stores the call's final answer on each request whose approver changed it, so that channels can show it.
    /// A refusal also tells the model what was changed.
    pub(super) async fn tell_of_amendments(
        &self,
        amendments: &Amendments,
        answer: Result<Permit, Refusal>,
    ) -> Result<Permit, Refusal> {
        let refused = |why: &str| ChangedCall::Refused { reason: self.core.redactor.text(why) };
        let last = match (answer.as_ref().err(), amendments.changed_in.last()) {
            (Some(Refusal { request: Some(request), .. }), _) => Some((
                &request.token,
                refused("its caller cannot apply changes, so it was told to call again with them"),
            )),
            (_, None) | (Some(Refusal { kind: RefusalKind::ApprovalParked, .. }), _) => None,
            (Some(refusal), Some(last)) => {
                Some((&last.token, ChangedCall::Refused { reason: refusal.reason.clone() }))
            }
            (None, Some(last)) => Some((&last.token, ChangedCall::Allowed)),
        };
        if let Some((token, result)) = last {
            let earlier = amendments.changed_in.iter().filter(|request| request.token != *token);
            let changed_again = refused(&format!("the call was changed again, in {token}"));
            let mut results: Vec<_> =
                earlier.map(|request| (request.token.clone(), changed_again.clone())).collect();
            results.push((token.clone(), result));
            let note = move |transaction: &mut Transaction| {
                for (token, result) in results {
                    if let Some(mut stored) = StoredRequest::load(transaction.store, &token)? {
                        stored.note_changed_call(transaction, result)?;
                    }
                }
                Ok(())
            };
            self.core.journal.write(Durability::Unsynced, note).await?;
        }
        answer.map_err(|refusal| {
            if amendments.changes.is_empty() {
                return refusal;
            }
            let changed = crate::rules::render::render_call(
                "the approver changed the call to",
                &amendments.changes.clone().into(),
            );
            Refusal {
                reason: self.core.redactor.text(&format!("{changed}, and for that call: {}", refusal.reason)),
                ..refusal
            }
        })
    }
}

impl Amendments {
    pub(super) fn new(caller: &Caller, runner: Runner) -> Self {
        Self { can_be_applied: runner == Runner::Docket || caller.options.accepts_changes, ..Self::default() }
    }

    /// Whoever changed the call has approved the result, unless that is held for something that they were not shown.
    pub(super) fn approver_of(
        &self,
        transaction: &Transaction,
        request: &Request,
    ) -> Result<Option<&Redacted>> {
        let Some(earlier) = self.changed_in.last() else { return Ok(None) };
        // Another copy of a parked call may have used the approval already.
        let is_unspent = !earlier.parked
            || StoredRequest::load(transaction.store, &earlier.token)?.is_some_and(|stored| stored.is_open());
        let was_shown = request.rules.iter().all(|rule| earlier.rules.contains(rule))
            && request.details.access == earlier.details.access;
        Ok(earlier
            .answered_by
            .as_ref()
            .filter(|person| is_unspent && was_shown && request.may_be_answered_by(person)))
    }

    /// A parked call comes back as it first was, so its changed request stays open until the changed call has its answer.
    pub(super) fn leads_on(&self, request: &Request) -> bool {
        let is_followed = self.changed_in.iter().any(|earlier| earlier.token == request.token);
        self.can_be_applied && request.parked && request.state == State::Changed && !is_followed
    }

    pub(super) fn close_requests(&self, transaction: &Transaction) -> Result<()> {
        for earlier in &self.changed_in {
            if let Some(mut stored) = StoredRequest::load(transaction.store, &earlier.token)? {
                stored.collect(transaction)?;
            }
        }
        Ok(())
    }
}
