//! The part of a commit that finds, opens and withdraws a held call's request, and words its refusal.

use std::time::Duration;

use super::case::{Case, Label};
use super::commit::{Commit, Committed};
use super::{ApprovalMode, Refusal, RefusalKind};
use crate::approval::{Request, Requirement, State, Ticket};
use crate::audit::Transaction;
use crate::clock::{after, format_duration, until};
use crate::error::Result;
use crate::keys::random_name;
use crate::policy::{Action, Hook, Verdict};

impl Commit {
    /// The request that the caller waited on, or a parked one for the same call, brought up to date.
    pub(super) fn earlier_request(&self, transaction: &mut Transaction) -> Result<Option<Ticket>> {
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
        let usual = if self.case.mode == ApprovalMode::Wait { times.timeout } else { times.parked_timeout };
        let of_rules =
            verdict.matches_with(Action::RequireApproval).filter_map(|found| found.rule.approval.timeout);
        of_rules.chain(self.case.timeout).min().unwrap_or(usual)
    }

    pub(super) fn ask(&self, transaction: &mut Transaction, verdict: &Verdict) -> Result<Ticket> {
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
            run: self.case.run.shown(&self.shared.redactor),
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
            changed_call: None,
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

    pub(super) fn hold(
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

    pub(super) fn refuse(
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
}
