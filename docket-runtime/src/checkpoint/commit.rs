//! Step 4: one transaction counts limits, spends or opens a request, and records the decision.

use std::sync::Arc;

use super::admit::{AdmittedCall, Runner};
use super::approve::{Held, Wait, Waited};
use super::decide::{Decision, PendingDecision};
use super::entry::{EarlyRefusal, Label};
use super::memory::{Memory, Unsettled};
use super::parts::Shared;
use super::record::{GatedCall, OutcomeEntry};
use super::{ApprovalMode, Checkpoint, Clearance, Refusal, RefusalKind};
use crate::approval::{Request, State, StoredRequest};
use crate::audit::{Abandon, Transaction};
use crate::base::clock::after;
use crate::base::error::Result;
use crate::rules::policy::{Action, Hook, Match, Verdict};
use crate::store::Durability;

#[expect(clippy::large_enum_variant, reason = "it is made once for each commit, and matched at once")]
pub(super) enum Committed {
    Allowed(Recorded),
    Held(Held),
    /// An approver said yes to the call with other arguments.
    Changed(Box<Request>),
    Refused(Refusal),
    /// Nothing was done, and the call must be decided again.
    PoliciesChanged,
}

/// Proof that a decision to allow is in the log. Only this file can make one.
pub(super) struct Recorded {
    clearance: Clearance,
    label: Arc<Label>,
    /// Records a cancellation if it is dropped before the call has an outcome.
    cancellation: Option<Abandon>,
    pub(super) unsettled: Unsettled,
}

impl Recorded {
    /// For a decision that a server made, or that was made for an earlier try of the same call.
    fn elsewhere(clearance: Clearance, label: &Arc<Label>) -> Self {
        Self { clearance, label: label.clone(), cancellation: None, unsettled: Unsettled::default() }
    }

    pub(super) fn clearance(&self) -> &Clearance {
        &self.clearance
    }

    pub(super) fn into_parts(self) -> (Clearance, Arc<Label>, Option<Abandon>) {
        (self.clearance, self.label, self.cancellation)
    }
}

impl Checkpoint {
    pub(super) async fn commit_call(
        &self,
        call: &AdmittedCall<'_>,
        decision: &Decision,
        wait: &mut Wait,
    ) -> Result<Committed, Refusal> {
        let Some(server) = &self.core.server else { return self.commit(&decision.pending, wait).await };
        let clearance = super::remote::ask(&**server, call, &decision.findings).await?;
        Ok(Committed::Allowed(Recorded::elsewhere(clearance, &call.label)))
    }

    pub(super) async fn commit(
        &self,
        pending: &Arc<PendingDecision>,
        wait: &mut Wait,
    ) -> Result<Committed, Refusal> {
        let commit =
            Commit { shared: self.core.shared.clone(), pending: pending.clone(), waited: wait.last.clone() };
        let committed =
            self.core.journal.write(pending.durability, move |transaction| commit.run(transaction)).await?;
        if !matches!(committed, Committed::PoliciesChanged) {
            wait.end();
        }
        Ok(match committed {
            Committed::Refused(mut refusal) => match (refusal.request.take(), refusal.kind) {
                (Some(request), RefusalKind::ApprovalParked) => {
                    self.announce(&request).await;
                    Committed::Refused(refusal)
                }
                (Some(request), _) if pending.call.amendments.can_be_applied => Committed::Changed(request),
                (request, _) => Committed::Refused(Refusal { request, ..refusal }),
            },
            other => other,
        })
    }

    /// Records a refusal that needs no verdict. If even that fails, the failure is the more useful thing to tell.
    pub(super) async fn refuse_early(&self, early: Box<EarlyRefusal>) -> Refusal {
        let shared = self.core.shared.clone();
        let recorded = self.core.journal.write(Durability::Unsynced, move |transaction| {
            shared.note_policies(transaction, &early.entry)?;
            early.entry.refused(transaction, early.refusal)
        });
        recorded.await.unwrap_or_else(Refusal::from)
    }
}

/// The work that is done inside the transaction.
pub(super) struct Commit {
    pub(super) shared: Arc<Shared>,
    pub(super) pending: Arc<PendingDecision>,
    pub(super) waited: Option<Waited>,
}

impl Commit {
    fn run(&self, transaction: &mut Transaction) -> Result<Committed> {
        if !self.confirm_policies(transaction)? || !self.confirm_answers(transaction)? {
            return Ok(Committed::PoliciesChanged);
        }
        if let Some(policies) = &self.pending.entry.policies {
            self.shared.keep_up(transaction, policies)?;
        }
        let lease_end = match self.check_lease(transaction)? {
            Ok(end) => end,
            Err(refusal) => return Ok(Committed::Refused(refusal)),
        };
        let lifetime = self.shared.times.grant_lifetime;
        if let Some((label, clearance, unsettled)) = self.pending.redeem_permit(transaction, lifetime)? {
            return self.start(transaction, label, clearance, unsettled, None);
        }
        if let Some(answer) = self.pending.earlier_answer(transaction, lifetime)? {
            return Ok(answer.map_or_else(Committed::Refused, |clearance| {
                Committed::Allowed(Recorded::elsewhere(clearance, &self.pending.entry.label))
            }));
        }
        let verdict = Memory::of(transaction).verdict(&self.pending.judgement, &self.pending.account)?;
        let mut committed = match self.resume_request(transaction, &verdict)? {
            Some(committed) => committed,
            None => self.apply(transaction, verdict)?,
        };
        match &mut committed {
            Committed::Held(held) => held.lease_end = lease_end,
            Committed::Allowed(recorded) => self.conclude(transaction, Ok(&recorded.clearance))?,
            Committed::Refused(refusal) => self.conclude(transaction, Err(refusal))?,
            Committed::Changed(_) | Committed::PoliciesChanged => {}
        }
        Ok(committed)
    }

    /// Whether the files still hold the policies that judged the call. All calls in a transaction share one look.
    fn confirm_policies(&self, transaction: &mut Transaction) -> Result<bool> {
        let entry = &self.pending.entry;
        let version = entry.policies.as_ref().map(|policies| policies.version());
        if transaction.policies.as_deref() != version {
            if self.shared.is_outdated(entry) {
                return Ok(false);
            }
            self.shared.note_policies(transaction, entry)?;
            transaction.policies = version.filter(|_| entry.hook == Hook::PreToolCall).map(str::to_owned);
        }
        Ok(true)
    }

    /// Acts on the verdict of a call that has no earlier request.
    fn apply(&self, transaction: &mut Transaction, verdict: Verdict) -> Result<Committed> {
        let call = &self.pending.call;
        match verdict.action {
            Action::Allow | Action::Warn | Action::Redact => self.allow(transaction, verdict, None),
            Action::Block => self.refuse(transaction, &verdict, RefusalKind::GateDenied, None),
            Action::RequireApproval if self.pending.mode == ApprovalMode::Refuse => {
                self.refuse(transaction, &verdict, RefusalKind::ApprovalUnavailable, None)
            }
            Action::RequireApproval
                if call.delegation.has_own_prompt && self.requirements(&verdict).is_empty() =>
            {
                let access =
                    call.details.access.iter().map(|access| format!(" If approved, it gets: {access}"));
                let reason = std::iter::once(verdict.reason.clone()).chain(access).collect();
                self.allow(transaction, Verdict { reason, ..verdict }, None)
            }
            Action::RequireApproval => {
                let mut stored = self.open_request(transaction, &verdict)?;
                if let Some(person) = call.amendments.approver_of(transaction, &stored.request)? {
                    stored.approve(transaction, person, None)?;
                }
                match stored.request.state {
                    State::Granted => self.spend_grant(transaction, verdict, stored),
                    _ => self.hold(transaction, &verdict, stored, true),
                }
            }
        }
    }

    pub(super) fn spend_grant(
        &self,
        transaction: &mut Transaction,
        verdict: Verdict,
        mut stored: StoredRequest,
    ) -> Result<Committed> {
        stored.collect(transaction)?;
        self.allow(transaction, verdict, Some(&stored))
    }

    /// Counts the call towards its limits, and writes the entry that allows it.
    fn allow(
        &self,
        transaction: &mut Transaction,
        verdict: Verdict,
        grant: Option<&StoredRequest>,
    ) -> Result<Committed> {
        let PendingDecision { entry, judgement, runner, account, call, .. } = &*self.pending;
        let unsettled = Memory::of(transaction).pass(judgement, account, &entry.label.call)?;
        Memory::of(transaction).keep_values(&call.written_values)?;
        let is_held = verdict.action == Action::RequireApproval;
        // A grant gives what its approver was shown. Once a rule allows the call, the rule's access takes that place.
        let is_approved =
            is_held || grant.is_some_and(|grant| judgement.may_hold() && !grant.is_left_to_a_rule());
        let mut clearance = Clearance {
            call: entry.label.call.clone(),
            run_name: entry.label.run_name.as_deref().cloned(),
            access: if is_approved { &call.access_if_approved } else { &call.access_by_rule }.clone(),
            lasting_hosts: call.lasting_hosts.clone(),
            private_network: call.private_network,
            changes: call.amendments.changes.clone(),
            vouched: grant.is_some() || (call.delegation.is_vouched_for && !is_held),
            must_ask: is_held && grant.is_none(),
            warnings: verdict.matches_with(Action::Warn).map(Match::reason).collect(),
            rules: verdict.rules(),
            action: verdict.action,
            reason: verdict.reason,
            token: grant.map(|grant| grant.request.token.clone()),
            permit: None,
        };
        let seq = entry.allowed(transaction, &clearance, verdict.shadow.as_ref(), &self.shared.redactor)?;
        self.pending.keep_reference(transaction)?;
        if *runner == Runner::PermitHolder {
            let lapses_at = after(transaction.now, self.shared.times.grant_lifetime);
            clearance.permit = Some(self.pending.issue_permit(
                transaction,
                clearance.clone(),
                unsettled.clone(),
                lapses_at,
            )?);
        }
        self.start(transaction, entry.label.clone(), clearance, unsettled, Some(seq))
    }

    /// Arranges for an allowed call to get an outcome: from its caller, or as a cancellation if it is dropped.
    /// `seq` is the number of the entry that this commit has written for it.
    fn start(
        &self,
        transaction: &mut Transaction,
        label: Arc<Label>,
        clearance: Clearance,
        unsettled: Unsettled,
        seq: Option<u64>,
    ) -> Result<Committed> {
        let PendingDecision { runner, call, .. } = &*self.pending;
        if *runner == Runner::Caller {
            GatedCall::new(&label, call.kept.pointing_at(seq), unsettled.clone()).save(transaction)?;
        }
        // A caller with an idempotency key that loses this answer comes back for it.
        let may_be_dropped =
            *runner == Runner::Nobody || (*runner == Runner::Caller && call.idempotency.is_some());
        let cancellation = (!may_be_dropped).then(|| {
            let label = label.clone();
            self.shared.journal.on_abandon(transaction, move |transaction| {
                OutcomeEntry::cancelled().append(transaction, &label)
            })
        });
        Ok(Committed::Allowed(Recorded { clearance, label, cancellation, unsettled }))
    }

    /// If this answer is the call's last, keeps it for a repeat, and closes the requests that led to it.
    fn conclude(&self, transaction: &Transaction, answer: Result<&Clearance, &Refusal>) -> Result<()> {
        let call = &self.pending.call;
        let goes_on = |refusal: &Refusal| {
            refusal.kind == RefusalKind::ApprovalParked
                || (refusal.request.is_some() && call.amendments.can_be_applied)
        };
        if answer.is_err_and(goes_on) {
            return Ok(());
        }
        call.amendments.close_requests(transaction)?;
        let lapses_at = after(transaction.now, self.shared.times.grant_lifetime);
        call.idempotency.iter().try_for_each(|idempotency| idempotency.keep(transaction, answer, lapses_at))
    }
}
