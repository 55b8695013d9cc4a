//! Step 4: one transaction counts limits, spends or opens a request, and records the decision.
//!
//! This file alone makes a [`Permit`].

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::json;

use super::case::{Case, Label, Record, Runner};
use super::handover::Reserved;
use super::outcome::{GatedCall, Outcome};
use super::{ApprovalMode, Clearance, Refusal, RefusalKind};
use crate::approval::{Presence, Request, Requirement, State, Ticket};
use crate::audit::{Abandon, DOCKET, Journal, Transaction};
use crate::clock::{after, format_duration, until};
use crate::config::ApprovalTimes;
use crate::error::Result;
use crate::keys::random_name;
use crate::policy::{Action, Hook, PolicySet, Rule, Verdict};
use crate::redact::Redactor;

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

/// The parts of a runtime that its transactions use.
pub(crate) struct Shared {
    pub(crate) policies: crate::policy_files::LivePolicies,
    pub(crate) journal: Arc<Journal>,
    pub(crate) presence: Arc<Presence>,
    pub(crate) board: Arc<crate::board::Rules>,
    pub(crate) redactor: Redactor,
    pub(crate) times: ApprovalTimes,
    pub(crate) groups: BTreeMap<String, Vec<String>>,
    /// Apps that add different policies in code each have their own history of versions.
    pub(crate) policies_key: String,
}

impl Shared {
    /// Whether a call was judged by policies whose files have changed, so that it must be judged again.
    pub(super) fn is_outdated(&self, record: &Record) -> bool {
        record.hook == Hook::PreToolCall
            && record.policies.as_ref().is_some_and(|set| !self.policies.confirm(set))
    }

    /// Records a change of the policy set, before the first decision that it makes.
    pub(super) fn note_policies(&self, transaction: &mut Transaction, record: &Record) -> Result<()> {
        let is_new = |set: &&Arc<PolicySet>| transaction.policies.as_deref() != Some(set.version());
        let Some(policies) = record.policies.as_ref().filter(is_new) else { return Ok(()) };
        transaction.policies = None;
        let before = transaction.store.state(&self.policies_key)?;
        if before.as_deref() != Some(policies.version()) {
            let ids: Vec<_> = policies.rules().iter().take(200).map(|rule| &rule.id).collect();
            let detail = json!({"policies": policies.version(), "replaces": before, "count": policies.rules().len(), "rules": ids});
            transaction.append(DOCKET, "policies.loaded", detail)?;
            transaction.store.set_state(&self.policies_key, policies.version())?;
        }
        Ok(())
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
        if let Some(Reserved { label, clearance, .. }) = self.case.redeem(transaction)? {
            let on_drop = Some(self.cancellation(transaction, label.clone()));
            return Ok(Committed::Cleared(Permit { clearance, label, on_drop }));
        }
        match self.case.course.earlier_answer(transaction, &self.case.judgement)? {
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
        let is_over = |rule: &Rule, limit: crate::policy::Limit| -> Result<bool> {
            let window_start =
                transaction.now.as_millisecond().saturating_sub_unsigned(limit.per.as_millis() as u64);
            Ok(transaction
                .store
                .time_of_pass(&rule.id, &self.caller_key(), limit.count)?
                .is_some_and(|at| at > window_start))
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

    /// The request that the caller waited on, or a parked one for the same call, brought up to date.
    fn earlier_request(&self, transaction: &mut Transaction) -> Result<Option<Ticket>> {
        let found = match &self.waited {
            Some(waited) => Ticket::load(transaction.store, &waited.token)?,
            None => Ticket::parked_for(transaction.store, &self.case.record.digest)?,
        };
        let Some(mut ticket) = found else { return Ok(None) };
        let was_granted = matches!(ticket.request.state, State::Granted | State::Changed);
        ticket.settle(transaction, &self.shared.presence)?;
        if !ticket.is_for(&self.case.record.digest) && self.case.judgement.may_hold() {
            ticket.end(
                transaction,
                State::Cancelled,
                "a script or a link that the call uses has changed, so it must be asked for again",
            )?;
        }
        let request = &ticket.request;
        let ends_with_the_wait =
            !request.parked || (self.case.mode == ApprovalMode::Wait && self.case.course.is_repeatable());
        if self.is_out_of_time() && request.state == State::Pending && ends_with_the_wait {
            ticket.expire(transaction)?;
        } else if request.parked
            && !ticket.is_open()
            && (was_granted || transaction.now > after(request.expires_at, self.shared.times.parked_timeout))
        {
            // A lapsed grant, or an answer that nobody came back for, says nothing about a new call.
            return ticket.collect(transaction).map(|()| None);
        }
        Ok(Some(ticket))
    }

    fn is_out_of_time(&self) -> bool {
        self.waited.as_ref().is_some_and(|waited| waited.out_of_time)
    }

    fn requirements(&self, verdict: &Verdict) -> Vec<Requirement> {
        let members = |name: &String| {
            self.shared
                .groups
                .get(name)
                .filter(|group| !group.is_empty())
                .cloned()
                .unwrap_or_else(|| vec![name.clone()])
        };
        let terms = verdict.matches_with(Action::RequireApproval).map(|found| &found.rule.approval);
        let demanding = terms.filter(|terms| !terms.approvers.is_empty() || terms.quorum > 1);
        demanding
            .map(|terms| Requirement::new(terms.approvers.iter().flat_map(members).collect(), terms.quorum))
            .collect()
    }

    fn timeout(&self, verdict: &Verdict) -> Duration {
        let times = self.shared.times;
        let usual = if self.case.mode == ApprovalMode::Wait { times.timeout } else { times.parked_timeout };
        let of_rules =
            verdict.matches_with(Action::RequireApproval).filter_map(|found| found.rule.approval.timeout);
        of_rules.chain(self.case.timeout).min().unwrap_or(usual)
    }

    fn ask(&self, transaction: &mut Transaction, verdict: &Verdict) -> Result<Ticket> {
        let Case { record, shown, mode, .. } = &*self.case;
        let Label { call, tool, agent, role, workspace, task, .. } = Label::clone(&record.label);
        // With a key, a caller that loses its connection comes back for the same request.
        let parked = *mode != ApprovalMode::Wait || self.case.course.is_repeatable();
        let request = Request {
            token: random_name("apr")?,
            state: State::Pending,
            hook: record.hook,
            rendered: if record.hook == Hook::PreToolCall { shown.rendered(&tool) } else { shown.as_line() },
            arguments: shown.clone(),
            briefing: self.case.briefing.clone(),
            call,
            tool,
            agent,
            role,
            task,
            workspace,
            parked,
            rules: verdict.matches_with(Action::RequireApproval).map(|found| found.rule.id.clone()).collect(),
            reason: verdict.reason.clone(),
            requested_at: transaction.now,
            expires_at: after(transaction.now, self.timeout(verdict)),
            requirements: self.requirements(verdict),
            approved_by: Vec::new(),
            answered_by: None,
            answer_reason: None,
            changes: Default::default(),
        };
        record.label.tell_board(transaction, || crate::board::Step::Asked { request: &request.token })?;
        let waiter = (!parked).then(|| self.shared.presence.announce()).transpose()?;
        let policies = record.policies.as_ref().map(|policies| policies.version());
        Ticket::open(
            transaction,
            request,
            (record.digest.clone(), policies),
            waiter,
            self.shared.times.grant_lifetime,
        )
    }

    fn hold(
        &self,
        transaction: &mut Transaction,
        verdict: &Verdict,
        ticket: Ticket,
        is_new: bool,
    ) -> Result<Committed> {
        let request = Box::new(ticket.request);
        let patience = match self.case.mode {
            ApprovalMode::Wait => Some(self.timeout(verdict)),
            ApprovalMode::WaitThenPark(patience) => Some(patience),
            ApprovalMode::Park | ApprovalMode::Refuse => None,
        };
        let Some(patience) = patience.filter(|_| is_new || !self.is_out_of_time()) else {
            let refusal = self.refusal(transaction, verdict, RefusalKind::ApprovalParked, Some(&request))?;
            return Ok(Committed::Refused(refusal, is_new.then_some(request)));
        };
        let on_drop = (!request.parked || self.case.mode != ApprovalMode::Wait).then(|| {
            let commit = Self { shared: self.shared.clone(), case: self.case.clone(), waited: None };
            let (token, verdict) = (request.token.clone(), verdict.clone());
            self.shared
                .journal
                .on_abandon(transaction, move |transaction| commit.withdraw(transaction, &verdict, &token))
        });
        let wait_until = request.expires_at.min(after(transaction.now, patience));
        Ok(Committed::Waiting { request, seen: transaction.last_seq(), wait_until, lease_end: None, on_drop })
    }

    fn withdraw(&self, transaction: &mut Transaction, verdict: &Verdict, token: &str) -> Result<()> {
        if let Some(mut ticket) = Ticket::load(transaction.store, token)?.filter(Ticket::is_open) {
            ticket.abandon(transaction)?;
            self.refusal(transaction, verdict, RefusalKind::RunCancelled, Some(&ticket.request))?;
        }
        Ok(())
    }

    fn refuse(
        &self,
        transaction: &mut Transaction,
        verdict: &Verdict,
        kind: RefusalKind,
        request: Option<&Request>,
    ) -> Result<Committed> {
        Ok(Committed::Refused(self.refusal(transaction, verdict, kind, request)?, None))
    }

    fn refusal(
        &self,
        transaction: &mut Transaction,
        verdict: &Verdict,
        kind: RefusalKind,
        request: Option<&Request>,
    ) -> Result<Refusal> {
        let why = &verdict.reason;
        let reason = match (kind, request) {
            (RefusalKind::ApprovalParked, Some(Request { token, .. })) => {
                format!(
                    "a person has been asked ({token}) and has not answered yet; make exactly the same call later to pick up the answer. {why}"
                )
            }
            (RefusalKind::ApprovalTimeout, Some(request)) if request.approved_by.is_empty() => {
                format!(
                    "nobody approved this within {}, so it is denied. {why}",
                    format_duration(until(request.requested_at, request.expires_at))
                )
            }
            (_, Some(request)) if request.state == State::Changed => format!(
                "the call does not run as it is: it was {}. Call again with that change",
                request.ending()
            ),
            (_, Some(request)) => format!("the request was {}", request.ending()),
            (RefusalKind::ApprovalUnavailable, None) => {
                format!("this needs a person's approval, and nobody is there to ask. {why}")
            }
            (_, None) => why.clone(),
        };
        let refusal = Refusal {
            rules: verdict.rules(),
            token: request.map(|request| request.token.clone()),
            changed: request.filter(|request| request.state == State::Changed).cloned().map(Box::new),
            ..Refusal::new(kind, self.shared.redactor.text(&reason))
        };
        self.case.record.refused(transaction, verdict.action, refusal)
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
            self.case.keep_reference(transaction)?;
        }
        let on_drop = (*runner != Runner::Nobody && !self.case.course.is_repeatable())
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
