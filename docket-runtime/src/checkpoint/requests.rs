//! The part of a commit that finds, opens and withdraws a held call's request, and words its refusal.

use std::time::Duration;

use super::approve::Held;
use super::commit::{Commit, Committed};
use super::decide::PendingDecision;
use super::entry::Label;
use super::{ApprovalMode, Refusal, RefusalKind};
use crate::approval::{ApprovalDetails, Request, Requirement, State, StoredRequest};
use crate::audit::Transaction;
use crate::base::clock::{after, format_duration, until};
use crate::base::error::Result;
use crate::base::ids::RequestToken;
use crate::rules::policy::{Action, Hook, Match, Verdict};

impl Commit {
    /// Goes on from the call's earlier request, if it has one that still applies.
    pub(super) fn resume_request(
        &self,
        transaction: &mut Transaction,
        verdict: &Verdict,
    ) -> Result<Option<Committed>> {
        let Some(mut stored) = self.earlier_request(transaction)? else { return Ok(None) };
        if stored.is_left_to_a_rule() && verdict.action >= Action::RequireApproval {
            return stored.collect(transaction).map(|()| None);
        }
        let (request, is_held) = (&stored.request, verdict.action == Action::RequireApproval);
        // An approver who was not told that a budget is spent has not agreed to go past it.
        let is_news =
            |found: &Match| found.charge.excess.is_some() && !request.rules.contains(&found.rule.id);
        let has_same_terms = is_held
            && !verdict.matches_with(Action::RequireApproval).any(is_news)
            && self.requirements(verdict).iter().all(|needed| request.requirements.contains(needed));
        let refused_as = match request.state {
            State::Denied => Some(RefusalKind::ApprovalDenied),
            State::Changed if stored.is_open() => Some(RefusalKind::ApprovalDenied),
            State::Expired if is_held || self.waited.is_some() => Some(RefusalKind::ApprovalTimeout),
            State::Cancelled if !request.parked => Some(RefusalKind::RunCancelled),
            _ => None,
        };
        if let Some(kind) = refused_as {
            if !self.pending.call.amendments.leads_on(&stored.request) {
                stored.collect(transaction)?;
            }
            return self.refuse(transaction, verdict, kind, Some(&stored.request)).map(Some);
        }
        match request.state {
            State::Pending if has_same_terms => self.hold(transaction, verdict, stored, false).map(Some),
            State::Granted
                if stored.is_open() && (has_same_terms || verdict.action < Action::RequireApproval) =>
            {
                self.spend_grant(transaction, verdict.clone(), stored).map(Some)
            }
            State::Expired => stored.collect(transaction).map(|()| None),
            _ => stored
                .end(transaction, State::Cancelled, "the rules now judge the call differently")
                .map(|()| None),
        }
    }

    /// The request that the caller waited on, or a parked one for the same call, brought up to date.
    fn earlier_request(&self, transaction: &mut Transaction) -> Result<Option<StoredRequest>> {
        let found = match &self.waited {
            Some(waited) => StoredRequest::load(transaction.store, &waited.token)?,
            None => StoredRequest::parked_for(transaction.store, &self.pending.entry.digest)?,
        };
        let Some(mut stored) = found else { return Ok(None) };
        let was_granted = matches!(stored.request.state, State::Granted | State::Changed);
        stored.settle(transaction, &self.shared.presence)?;
        if !stored.is_for(&self.pending.entry.digest)
            && self.pending.judgement.may_hold()
            && !stored.is_left_to_a_rule()
        {
            stored.end(
                transaction,
                State::Cancelled,
                "a script or a link that the call uses has changed, so it must be asked for again",
            )?;
        }
        let request = &stored.request;
        let ends_with_the_wait = !request.parked
            || (self.pending.mode == ApprovalMode::Wait && self.pending.call.idempotency.is_some());
        if self.is_out_of_time() && request.state == State::Pending && ends_with_the_wait {
            stored.expire(transaction)?;
        } else if request.parked
            && !stored.is_open()
            && (was_granted || transaction.now > after(request.expires_at, self.shared.times.parked_timeout))
        {
            // A lapsed grant, or an answer that nobody came back for, says nothing about a new call.
            return stored.collect(transaction).map(|()| None);
        }
        Ok(Some(stored))
    }

    fn is_out_of_time(&self) -> bool {
        self.waited.as_ref().is_some_and(|waited| waited.out_of_time)
    }

    pub(super) fn requirements(&self, verdict: &Verdict) -> Vec<Requirement> {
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
        let usual =
            if self.pending.mode == ApprovalMode::Wait { times.timeout } else { times.parked_timeout };
        let of_rules =
            verdict.matches_with(Action::RequireApproval).filter_map(|found| found.rule.approval.timeout);
        of_rules.chain(self.pending.timeout).min().unwrap_or(usual)
    }

    pub(super) fn open_request(
        &self,
        transaction: &mut Transaction,
        verdict: &Verdict,
    ) -> Result<StoredRequest> {
        let PendingDecision { entry, shown, mode, .. } = &*self.pending;
        let Label { call, tool, agent, role, workspace, task, .. } = Label::clone(&entry.label);
        // With a key, a caller that loses its connection comes back for the same request.
        let parked = *mode != ApprovalMode::Wait || self.pending.call.idempotency.is_some();
        let request = Request {
            token: RequestToken::new()?,
            state: State::Pending,
            hook: entry.hook,
            rendered: if entry.hook == Hook::PreToolCall {
                shown.rendered(&tool, &entry.key_order)
            } else {
                shown.as_line()
            },
            arguments: shown.clone(),
            details: self.details(verdict),
            call,
            tool,
            agent,
            role,
            task,
            context: entry.context.clone(),
            run: self.pending.account.run.shown(&self.shared.redactor),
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
            lasts: None,
            changes: Default::default(),
            changed_call: None,
        };
        entry.label.tell_board(transaction, || crate::board::CallEvent::Asked { request: &request.token })?;
        let waiter = (!parked).then(|| self.shared.presence.announce()).transpose()?;
        let policies = entry.policies.as_ref().map(|policies| policies.version());
        StoredRequest::open(
            transaction,
            request,
            (entry.digest.clone(), policies),
            waiter,
            self.shared.times.grant_lifetime,
            self.pending.call.for_offer.clone(),
            entry.label.run_owner.clone(),
        )
    }

    /// No rule is offered for a call that a restricting rule holds, since the stricter of the two would win.
    fn details(&self, verdict: &Verdict) -> ApprovalDetails {
        let details = self.pending.call.details.clone();
        let holding: Vec<_> =
            verdict.matches_with(Action::RequireApproval).map(|found| &*found.rule.id).collect();
        if holding.is_empty() {
            return details;
        }
        let people = if self.requirements(verdict).is_empty() { "" } else { " for its approvers" };
        let (subject, verb) = if holding.len() == 1 { ("policy", "holds") } else { ("policies", "hold") };
        let why = format!("the {subject} '{}' {verb} this{people}", holding.join("' and '"));
        ApprovalDetails {
            always: None,
            offer: None,
            only_once: Some(self.shared.redactor.text(&why)),
            ..details
        }
    }

    pub(super) fn hold(
        &self,
        transaction: &mut Transaction,
        verdict: &Verdict,
        stored: StoredRequest,
        is_new: bool,
    ) -> Result<Committed> {
        let request = Box::new(stored.request);
        let max_wait = match self.pending.mode {
            ApprovalMode::Wait => Some(self.timeout(verdict)),
            ApprovalMode::WaitThenPark(max_wait) => Some(max_wait),
            ApprovalMode::Park | ApprovalMode::Refuse => None,
        };
        let Some(max_wait) = max_wait.filter(|_| is_new || !self.is_out_of_time()) else {
            let refusal = self.refusal(transaction, verdict, RefusalKind::ApprovalParked, Some(&request))?;
            return Ok(Committed::Refused(Refusal { request: is_new.then_some(request), ..refusal }));
        };
        let withdrawal = (!request.parked || self.pending.mode != ApprovalMode::Wait).then(|| {
            let commit = Self { shared: self.shared.clone(), pending: self.pending.clone(), waited: None };
            let (token, verdict) = (request.token.clone(), verdict.clone());
            self.shared
                .journal
                .on_abandon(transaction, move |transaction| commit.withdraw(transaction, &verdict, &token))
        });
        let wait_until = request.expires_at.min(after(transaction.now, max_wait));
        Ok(Committed::Held(Held {
            request,
            seen: transaction.last_seq(),
            wait_until,
            lease_end: None,
            withdrawal,
        }))
    }

    fn withdraw(&self, transaction: &mut Transaction, verdict: &Verdict, token: &str) -> Result<()> {
        if let Some(mut stored) =
            StoredRequest::load(transaction.store, token)?.filter(StoredRequest::is_open)
        {
            stored.abandon(transaction)?;
            self.refusal(transaction, verdict, RefusalKind::RunCancelled, Some(&stored.request))?;
        }
        Ok(())
    }

    pub(super) fn refuse(
        &self,
        transaction: &mut Transaction,
        verdict: &Verdict,
        kind: RefusalKind,
        request: Option<&Request>,
    ) -> Result<Committed> {
        Ok(Committed::Refused(self.refusal(transaction, verdict, kind, request)?))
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
            (RefusalKind::ApprovalTimeout, Some(request)) if request.went_unanswered() => {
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
            request: request.filter(|request| request.state == State::Changed).cloned().map(Box::new),
            ..Refusal::new(kind, self.shared.redactor.text(&reason))
        };
        self.pending.entry.refused_by(transaction, verdict, refusal, &self.shared.redactor)
    }
}
