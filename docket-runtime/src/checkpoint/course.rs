//! A call's way through steps 2 to 4 when it is not straight: an approver changes it, or its caller repeats it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::admit::{Admitted, Decided};
use super::case::{Case, Runner};
use super::outcome::GatedCall;
use super::{Clearance, Permit, Refusal, RefusalKind};
use crate::approval::{ChangedCall, Changes, Request, State, Ticket};
use crate::audit::Transaction;
use crate::clock::is_within;
use crate::error::Result;
use crate::policy::{Action, Hook};
use crate::redact::{Redacted, Redactor};
use crate::runtime::Runtime;

pub(super) const ANSWERS: &str = "answer";

#[derive(Debug, Clone, Default)]
pub(super) struct Course {
    /// All that approvers have changed so far.
    pub(super) changes: Changes,
    /// The requests whose approvers made the changes, in order.
    changed_in: Vec<Request>,
    /// Digests of the caller's idempotency key, and of the call as it first came.
    repeatable: Option<(String, String)>,
    applies_changes: bool,
}

#[derive(Serialize, Deserialize)]
struct Kept {
    call: String,
    answer: Result<Clearance, Refusal>,
    lapses_at: jiff::Timestamp,
}

impl Runtime {
    /// A call that an approver changes is admitted and judged again, from the start.
    pub(super) async fn decide_and_commit(
        &self,
        admitted: &mut Admitted<'_>,
    ) -> Result<(Permit, Decided), Refusal> {
        let Admitted { caller, spec, runner, .. } = *admitted;
        admitted.course.applies_changes = runner == Runner::Docket || caller.accepts_changes;
        admitted.course.repeatable = caller.idempotency_key.as_ref().map(|key| {
            let of_key = self.agents_key(&caller.agent, key);
            (of_key, self.digest(Hook::PreToolCall, spec.name(), caller, &admitted.arguments, &[]))
        });
        loop {
            let request = match self.clear(|| self.decide(admitted)).await {
                Err(Refusal { changed: Some(request), .. }) if admitted.course.applies_changes => request,
                other => {
                    self.tell_who_changed_it(&admitted.course, other.as_ref().err()).await?;
                    return other.map_err(|refusal| admitted.course.explained(refusal, &self.core.redactor));
                }
            };
            let (mut arguments, arrival) = (admitted.arguments.take(), admitted.arrival.clone());
            arguments.as_object_mut().into_iter().for_each(|all| all.extend(request.changes.clone()));
            let mut course = std::mem::take(&mut admitted.course);
            course.changes.extend(request.changes.clone());
            course.changed_in.push(*request);
            let changed = self.admit(caller, spec.name(), Ok(spec), arguments.into(), runner).await;
            if let Err(refusal) = &changed {
                self.tell_who_changed_it(&course, Some(refusal)).await?;
            }
            *admitted = changed.map_err(|refusal| course.explained(refusal, &self.core.redactor))?.1;
            (admitted.course, admitted.arrival) = (course, arrival);
        }
    }

    /// Stores the call's final answer on each request whose approver changed it, so that channels can show it.
    async fn tell_who_changed_it(&self, course: &Course, refusal: Option<&Refusal>) -> Result<()> {
        let refused = |why: &str| ChangedCall::Refused { reason: self.core.redactor.text(why) };
        let (last, result) = match (refusal, course.changed_in.last()) {
            (Some(Refusal { changed: Some(request), .. }), _) => (
                &**request,
                refused("its caller cannot apply changes, so it was told to call again with them"),
            ),
            (_, None) | (Some(Refusal { kind: RefusalKind::ApprovalParked, .. }), _) => return Ok(()),
            (Some(refusal), Some(last)) => (last, ChangedCall::Refused { reason: refusal.reason.clone() }),
            (None, Some(last)) => (last, ChangedCall::Allowed),
        };
        let earlier = course.changed_in.iter().filter(|request| request.token != last.token);
        let changed_again = refused(&format!("the call was changed again, in {}", last.token));
        let mut results: Vec<_> =
            earlier.map(|request| (request.token.clone(), changed_again.clone())).collect();
        results.push((last.token.clone(), result));
        let note = move |transaction: &mut Transaction| {
            for (token, result) in results {
                if let Some(mut ticket) = Ticket::load(transaction.store, &token)? {
                    ticket.note_changed_call(transaction, result)?;
                }
            }
            Ok(())
        };
        self.core.journal.write(crate::store::Durability::Unsynced, note).await
    }
}

impl Case {
    /// What the same idempotency key was answered before. Only a caller that runs the tool itself can
    /// be told yes again, since it knows whether it has acted on the first yes.
    pub(super) fn earlier_answer(
        &self,
        transaction: &mut Transaction,
        grant_lifetime: Duration,
    ) -> Result<Option<Result<Clearance, Refusal>>> {
        let Some((key, call)) = &self.course.repeatable else { return Ok(None) };
        let Some(kept) = transaction.store.record::<Kept>(ANSWERS, key)? else { return Ok(None) };
        let why = match kept.answer {
            _ if kept.call != *call => "this idempotency key was used for another call; use a new key",
            Ok(clearance)
                if self.runner != Runner::Caller
                    || GatedCall::load(transaction.store, &clearance.call)?
                        .is_none_or(|gated| gated.has_ended()) =>
            {
                "the call with this idempotency key has already run; use a new key to run it again"
            }
            // A yes holds no longer than a grant does, and not against a rule that has come since.
            Ok(clearance)
                if !is_within(transaction.now, kept.lapses_at, grant_lifetime)
                    || self.judgement.verdict(|_| false).action > clearance.action.max(Action::Redact) =>
            {
                return Ok(None);
            }
            answer => return Ok(Some(answer)),
        };
        let refusal = Refusal::new(RefusalKind::InvalidCall, Redactor::default().text(why));
        Ok(Some(Err(self.record.refused(transaction, Action::Block, refusal)?)))
    }
}

impl Course {
    pub(super) fn is_repeatable(&self) -> bool {
        self.repeatable.is_some()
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
            || Ticket::load(transaction.store, &earlier.token)?.is_some_and(|ticket| ticket.is_open());
        let was_shown = request.rules.iter().all(|rule| earlier.rules.contains(rule))
            && request.briefing.access == earlier.briefing.access;
        Ok(earlier
            .answered_by
            .as_ref()
            .filter(|person| is_unspent && was_shown && request.may_be_answered_by(person)))
    }

    /// A parked call comes back as it first was, so its changed request stays open until the changed call has its answer.
    pub(super) fn leads_on(&self, request: &Request) -> bool {
        let is_followed = self.changed_in.iter().any(|earlier| earlier.token == request.token);
        self.applies_changes && request.parked && request.state == State::Changed && !is_followed
    }

    fn explained(&self, refusal: Refusal, redactor: &Redactor) -> Refusal {
        if self.changes.is_empty() {
            return refusal;
        }
        let changed = crate::render_call("the approver changed the call to", &self.changes.clone().into());
        Refusal {
            reason: redactor.text(&format!("{changed}, and for that call: {}", refusal.reason)),
            ..refusal
        }
    }

    /// With an answer that is final: keeps it, and closes the requests that led to it.
    pub(super) fn conclude(
        &self,
        transaction: &Transaction,
        answer: Result<&Clearance, &Refusal>,
        lapses_at: jiff::Timestamp,
    ) -> Result<()> {
        let goes_on = |refusal: &Refusal| {
            refusal.kind == RefusalKind::ApprovalParked || (refusal.changed.is_some() && self.applies_changes)
        };
        if answer.is_err_and(goes_on) {
            return Ok(());
        }
        for earlier in &self.changed_in {
            Ticket::load(transaction.store, &earlier.token)?
                .iter_mut()
                .try_for_each(|ticket| ticket.collect(transaction))?;
        }
        let answer = answer.map(|clearance| Clearance { permit: None, ..clearance.clone() });
        match &self.repeatable {
            Some((key, call)) => transaction.store.put_record(
                ANSWERS,
                key,
                &Kept { call: call.clone(), answer: answer.map_err(Refusal::clone), lapses_at },
            ),
            None => Ok(()),
        }
    }
}
