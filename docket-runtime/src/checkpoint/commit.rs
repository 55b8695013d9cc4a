//! Step 4: one transaction counts limits, spends or opens a request, and records the decision.
//!
//! This file alone makes a [`Permit`].

use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use serde_json::json;

use super::case::{Case, Label, Runner};
use super::handover::Reserved;
use super::outcome::{GatedCall, Outcome};
use super::{ApprovalMode, Clearance, Refusal, RefusalKind, Shared};
use crate::approval::{Request, State};
use crate::audit::{Abandon, Transaction};
use crate::clock::after;
use crate::error::Result;
use crate::policy::{Action, Hook, Rule, Verdict};

/// Proof that a decision to run is in the log. Running a tool consumes it.
pub(crate) struct Permit {
    clearance: Clearance,
    label: Arc<Label>,
    on_drop: Option<Abandon>,
}

/// What is left of a permit: the duty to record an outcome. Dropping it records a cancellation.
pub(crate) struct Receipt {
    pub(super) label: Arc<Label>,
    pub(super) warnings: Vec<String>,
    pub(super) changes: crate::Changes,
    pub(super) started: Instant,
    pub(super) on_drop: Option<Abandon>,
}

impl Permit {
    pub(crate) fn spend(self) -> Receipt {
        Receipt {
            label: self.label,
            warnings: self.clearance.warnings,
            changes: self.clearance.changes,
            started: Instant::now(),
            on_drop: self.on_drop,
        }
    }

    /// Whether a person granted it.
    pub(super) fn was_approved(&self) -> bool {
        self.clearance.token.is_some() || self.clearance.must_ask
    }

    pub(super) fn hand_over(self) -> Clearance {
        self.on_drop.into_iter().for_each(Abandon::disarm);
        self.clearance
    }
}

/// The request that the caller has been waiting on.
#[derive(Clone)]
pub(super) struct Waited {
    pub(super) token: String,
    pub(super) out_of_time: bool,
}

pub(super) enum Committed {
    Cleared(Permit),
    /// With the request, if this refusal has just parked it.
    Refused(Refusal, Option<Box<Request>>),
    Waiting {
        request: Box<Request>,
        seen: u64,
        wait_until: Timestamp,
        /// When to look again whether the caller's lease is held.
        lease_end: Option<Timestamp>,
        on_drop: Option<Abandon>,
    },
}

pub(super) struct Commit {
    pub(super) shared: Arc<Shared>,
    pub(super) case: Arc<Case>,
    pub(super) waited: Option<Waited>,
}

impl Commit {
    /// `None`, with nothing done, if the policies have changed.
    pub(super) fn run(&self, transaction: &mut Transaction) -> Result<Option<Committed>> {
        let record = &self.case.record;
        let version = record.policies.as_ref().map(|policies| policies.version());
        if transaction.policies.as_deref() != version {
            if self.shared.is_outdated(record) {
                return Ok(None);
            }
            self.shared.note_policies(transaction, record)?;
            transaction.policies = version.filter(|_| record.hook == Hook::PreToolCall).map(str::to_owned);
        }
        self.under_lease(transaction).map(Some)
    }

    fn under_lease(&self, transaction: &mut Transaction) -> Result<Committed> {
        let label = &self.case.record.label;
        let held = label.task.zip(label.run).filter(|_| self.case.is_leased);
        let end = held
            .map(|(task, run)| self.shared.board.lease_end(transaction, task, run))
            .transpose()?
            .flatten();
        if self.case.is_leased && end.is_none() {
            let why =
                self.shared.redactor.text("the lease on this task is no longer held, so stop working on it");
            let refusal = self.case.record.refused(
                transaction,
                Action::Block,
                Refusal::new(RefusalKind::LeaseLost, why),
            )?;
            return Ok(Committed::Refused(refusal, None));
        }
        let mut committed = self.answer(transaction)?;
        if let Committed::Waiting { lease_end, .. } = &mut committed {
            *lease_end = end;
        }
        Ok(committed)
    }

    fn answer(&self, transaction: &mut Transaction) -> Result<Committed> {
        if let Some(Reserved { label, clearance, .. }) =
            self.case.redeem(transaction, self.shared.times.grant_lifetime)?
        {
            let on_drop = Some(self.cancellation(transaction, label.clone()));
            return Ok(Committed::Cleared(Permit { clearance, label, on_drop }));
        }
        match self.case.earlier_answer(transaction, self.shared.times.grant_lifetime)? {
            Some(Ok(clearance)) => {
                return Ok(Committed::Cleared(Permit {
                    clearance,
                    label: self.case.record.label.clone(),
                    on_drop: None,
                }));
            }
            Some(Err(refusal)) => return Ok(Committed::Refused(refusal, None)),
            None => {}
        }
        let committed = self.decide(transaction)?;
        let lapses_at = after(transaction.now, self.shared.times.grant_lifetime);
        match &committed {
            Committed::Cleared(permit) => {
                self.case.course.conclude(transaction, Ok(&permit.clearance), lapses_at)?
            }
            Committed::Refused(refusal, _) => {
                self.case.course.conclude(transaction, Err(refusal), lapses_at)?
            }
            Committed::Waiting { .. } => {}
        }
        Ok(committed)
    }

    fn decide(&self, transaction: &mut Transaction) -> Result<Committed> {
        let verdict = self.verdict(transaction)?;
        let held = verdict.action == Action::RequireApproval;
        if let Some(mut ticket) = self.earlier_request(transaction)? {
            let request = &ticket.request;
            let same_terms = held
                && self.requirements(&verdict).iter().all(|needed| request.requirements.contains(needed));
            let answer = match request.state {
                State::Denied => Some(RefusalKind::ApprovalDenied),
                State::Changed if ticket.is_open() => Some(RefusalKind::ApprovalDenied),
                State::Expired if held || self.waited.is_some() => Some(RefusalKind::ApprovalTimeout),
                State::Cancelled if !request.parked => Some(RefusalKind::RunCancelled),
                _ => None,
            };
            if let Some(kind) = answer {
                if !self.case.course.leads_on(&ticket.request) {
                    ticket.collect(transaction)?;
                }
                return self.refuse(transaction, &verdict, kind, Some(&ticket.request));
            }
            match request.state {
                State::Pending if same_terms => return self.hold(transaction, &verdict, ticket, false),
                State::Granted
                    if ticket.is_open() && (same_terms || verdict.action < Action::RequireApproval) =>
                {
                    ticket.collect(transaction)?;
                    return self.permit(transaction, verdict, Some(ticket.request.token));
                }
                State::Expired => ticket.collect(transaction)?,
                _ => ticket.end(transaction, State::Cancelled, "the rules now judge the call differently")?,
            }
        }
        match verdict.action {
            Action::Block => self.refuse(transaction, &verdict, RefusalKind::GateDenied, None),
            Action::RequireApproval if self.case.mode == ApprovalMode::Refuse => {
                self.refuse(transaction, &verdict, RefusalKind::ApprovalUnavailable, None)
            }
            Action::RequireApproval
                if self.case.handover.has_own_prompt && self.requirements(&verdict).is_empty() =>
            {
                let access =
                    self.case.briefing.access.iter().map(|access| format!(" If approved, it gets: {access}"));
                let reason = std::iter::once(verdict.reason.clone()).chain(access).collect();
                self.permit(transaction, Verdict { reason, ..verdict }, None)
            }
            Action::RequireApproval => {
                let mut ticket = self.ask(transaction, &verdict)?;
                if let Some(person) = self.case.course.approver_of(transaction, &ticket.request)? {
                    ticket.approve(transaction, person, None)?;
                }
                if ticket.request.state == State::Granted {
                    ticket.collect(transaction)?;
                    return self.permit(transaction, verdict, Some(ticket.request.token));
                }
                self.hold(transaction, &verdict, ticket, true)
            }
            Action::Allow | Action::Warn | Action::Redact => self.permit(transaction, verdict, None),
        }
    }

    fn caller_key(&self) -> String {
        json!([self.case.record.label.agent, self.case.record.label.role]).to_string()
    }

    fn verdict(&self, transaction: &Transaction) -> Result<Verdict> {
        let mut reached = Vec::new();
        let is_over = |rule: &Rule, limit: crate::policy::Limit| {
            transaction.is_over_limit(&rule.id, &self.caller_key(), limit.count, limit.per)
        };
        for rule in self
            .case
            .judgement
            .matches()
            .iter()
            .map(|found| &found.rule)
            .filter(|rule| rule.depends_on_history())
        {
            let is_armed = !rule.remembers() || self.case.run.has_armed(transaction, &rule.id)?;
            if is_armed && rule.limit.map_or(Ok(true), |limit| is_over(rule, limit))? {
                reached.push(&rule.id);
            }
        }
        Ok(self.case.judgement.verdict(|rule| reached.contains(&&rule.id)))
    }

    fn permit(
        &self,
        transaction: &mut Transaction,
        verdict: Verdict,
        token: Option<String>,
    ) -> Result<Committed> {
        let Case { record, runner, .. } = &*self.case;
        for (rule, limit) in self.case.judgement.limits() {
            transaction.store.add_pass(
                &rule.id,
                &self.caller_key(),
                transaction.now.as_millisecond(),
                limit.count,
            )?;
        }
        self.case.judgement.arms.iter().try_for_each(|rule| self.case.run.arm(transaction, rule))?;
        let rules = verdict.rules();
        record.allowed(transaction, verdict.action, &rules, token.as_deref())?;
        let label = record.label.clone();
        if *runner == Runner::Caller {
            GatedCall::new(&label, self.case.kept.clone()).save(transaction)?;
        }
        self.case.keep_reference(transaction)?;
        let may_be_told_again = *runner == Runner::Caller && self.case.course.is_repeatable();
        let on_drop = (*runner != Runner::Nobody && !may_be_told_again)
            .then(|| self.cancellation(transaction, label.clone()));
        let warnings = verdict.matches_with(Action::Warn).map(crate::policy::Match::reason).collect();
        let is_held = verdict.action == Action::RequireApproval;
        let mut clearance = Clearance {
            vouched: token.is_some() || (self.case.handover.is_vouched_for && !is_held),
            must_ask: is_held && token.is_none(),
            permit: None,
            changes: self.case.course.changes.clone(),
            call: label.call.clone(),
            action: verdict.action,
            rules,
            reason: verdict.reason,
            token,
            warnings,
        };
        if *runner == Runner::Later {
            let lapses_at = after(transaction.now, self.shared.times.grant_lifetime);
            clearance.permit = Some(self.case.reserve(transaction, clearance.clone(), lapses_at)?);
        }
        Ok(Committed::Cleared(Permit { clearance, label, on_drop }))
    }

    fn cancellation(&self, transaction: &mut Transaction, label: Arc<Label>) -> Abandon {
        self.shared
            .journal
            .on_abandon(transaction, move |transaction| Outcome::cancelled().append(transaction, &label))
    }
}
