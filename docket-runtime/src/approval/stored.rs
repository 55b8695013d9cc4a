//! A request as the store keeps it, and the changes of state that it can go through.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Lasts, Presence, Request, Scopes, State};
use crate::audit::{DOCKET, Transaction};
use crate::base::clock::{after, is_in_the_future, is_within};
use crate::base::error::Result;
use crate::rules::redact::{Redacted, Redactor};
use crate::store::{RequestRow, Store};

/// How much of a call is kept once nobody has to read all of it.
const KEPT_BYTES: usize = 8 << 10;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct StoredRequest {
    pub(crate) request: Request,
    /// Binds it to one exact call.
    digest: String,
    /// The name by which [`Presence`] knows the process that waits. `None` if the call is parked.
    waiter: Option<String>,
    grant_lifetime: Duration,
    /// Whether the caller has had the answer. A grant is used up by this.
    collected: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    for_offer: Option<OfferTerms>,
    /// The name of the API token that its call came with. Any caller on this machine could take that name as an agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    owner: Option<Redacted>,
}

/// What it takes to save a request's offer.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct OfferTerms {
    pub(crate) scopes: Scopes,
    /// The call's digest once a rule allows it, which is no longer bound to its scripts and its access.
    pub(crate) digest_if_allowed: String,
}

impl StoredRequest {
    pub(crate) fn open(
        transaction: &mut Transaction,
        request: Request,
        (digest, policies): (String, Option<&str>),
        waiter: Option<String>,
        grant_lifetime: Duration,
        for_offer: Option<OfferTerms>,
        owner: Option<Redacted>,
    ) -> Result<Self> {
        let stored = Self { request, digest, waiter, grant_lifetime, collected: false, for_offer, owner };
        let Request {
            token, call, tool, agent, role, rules, reason, parked, expires_at, requirements, ..
        } = &stored.request;
        let detail = json!({
            "approval": token, "call": call, "tool": tool, "role": role, "rendered": stored.request.rendered.excerpt(KEPT_BYTES),
            "digest": stored.digest, "policies": policies, "access": stored.request.details.access, "rules": rules, "reason": reason, "requirements": requirements, "parked": parked,
            "expires_at": format!("{expires_at:.3}"),
        });
        stored.append(transaction, agent, "approval.requested", detail)?;
        Ok(stored)
    }

    fn append(
        &self,
        transaction: &mut Transaction,
        actor: &str,
        action: &str,
        mut detail: Value,
    ) -> Result<()> {
        if let Some(task) = self.request.task {
            detail["task"] = json!(task);
        }
        transaction.append_about(self.request.task, actor, action, detail)?;
        self.save(transaction)
    }

    pub(crate) fn load(store: &Store, token: &str) -> Result<Option<Self>> {
        store.request(token)?.as_deref().map(Self::parse).transpose()
    }

    pub(crate) fn parked_for(store: &Store, digest: &str) -> Result<Option<Self>> {
        store.request_to_resume(digest)?.as_deref().map(Self::parse).transpose()
    }

    /// Those that are pending, or granted and not yet used.
    pub(crate) fn all_open(store: &Store) -> Result<Vec<Self>> {
        store.open_requests()?.iter().map(|body| Self::parse(body)).collect()
    }

    fn parse(body: &str) -> Result<Self> {
        Ok(serde_json::from_str(body)?)
    }

    pub(crate) fn is_for(&self, digest: &str) -> bool {
        self.digest == digest
    }

    /// Under a lease, the agent is the worker that claimed the task, and a token claims in its own name.
    #[cfg(feature = "server")]
    pub(crate) fn was_made_with_token(&self, name: &str) -> bool {
        let worker = self.request.task.map(|_| &self.request.agent);
        self.owner.as_ref().or(worker).is_some_and(|owner| owner.as_str() == name)
    }

    pub(super) fn scopes(&self) -> Option<&Scopes> {
        self.for_offer.as_ref().map(|terms| &terms.scopes)
    }

    /// Whether it was granted for a run or a project. The call then passes by the saved rule, or not at all.
    pub(crate) fn is_left_to_a_rule(&self) -> bool {
        self.request.state == State::Granted
            && matches!(self.request.lasts, Some(Lasts::Run | Lasts::Project))
    }

    pub(crate) fn is_open(&self) -> bool {
        !self.collected && matches!(self.request.state, State::Pending | State::Granted | State::Changed)
    }

    /// How the clock, or its caller's going, ends it.
    pub(super) fn due_ending(
        &self,
        store: &Store,
        now: Timestamp,
        presence: &Presence,
    ) -> Option<(State, &'static str)> {
        let Request { state, requested_at, expires_at, .. } = self.request;
        if !self.is_open() {
            None
        } else if now >= expires_at {
            Some((
                State::Expired,
                if state == State::Pending { NOBODY_ANSWERED } else { "the grant was not used in time" },
            ))
        } else if is_in_the_future(now, requested_at)
            || (state != State::Pending && !is_within(now, expires_at, self.grant_lifetime))
        {
            Some((State::Expired, "the clock was set back"))
        } else {
            self.waiter
                .as_ref()
                .filter(|waiter| !presence.is_there(store, waiter))
                .map(|_| (State::Cancelled, CALLER_GONE))
        }
    }

    /// Ends it if it is due to end.
    pub(crate) fn settle(&mut self, transaction: &mut Transaction, presence: &Presence) -> Result<()> {
        self.due_ending(transaction.store, transaction.now, presence)
            .map_or(Ok(()), |(state, why)| self.end(transaction, state, why))
    }

    pub(crate) fn expire(&mut self, transaction: &mut Transaction) -> Result<()> {
        self.end(transaction, State::Expired, NOBODY_ANSWERED)
    }

    pub(crate) fn abandon(&mut self, transaction: &mut Transaction) -> Result<()> {
        self.end(transaction, State::Cancelled, CALLER_GONE)
    }

    /// Ends it without a person, if it is open.
    pub(crate) fn end(&mut self, transaction: &mut Transaction, state: State, why: &str) -> Result<()> {
        if !self.is_open() {
            return Ok(());
        }
        // Only silence is an answer that a parked call's caller must come back for.
        self.collected = !(state == State::Expired && self.request.state == State::Pending);
        self.request.answered_by = None;
        self.close(transaction, DOCKET, state, Some(Redactor::default().text(why)))
    }

    pub(crate) fn approve(
        &mut self,
        transaction: &mut Transaction,
        person: &Redacted,
        reason: Option<Redacted>,
    ) -> Result<()> {
        self.request.approved_by.push(person.clone());
        if !self.request.has_its_approvals() {
            return self.record(transaction, person, "approval.counted", reason.as_ref());
        }
        self.request.answered_by = Some(person.clone());
        self.request.expires_at = after(transaction.now, self.grant_lifetime);
        self.close(transaction, person, State::Granted, reason)
    }

    pub(super) fn approve_lasting(
        &mut self,
        transaction: &mut Transaction,
        person: &Redacted,
        lasts: Lasts,
        reason: Option<Redacted>,
    ) -> Result<()> {
        self.request.lasts = Some(lasts);
        if let Some(terms) = self.for_offer.as_ref().filter(|_| lasts != Lasts::Always) {
            self.digest.clone_from(&terms.digest_if_allowed);
        }
        self.approve(transaction, person, reason)
    }

    pub(super) fn deny(
        &mut self,
        transaction: &mut Transaction,
        person: &Redacted,
        reason: Option<Redacted>,
    ) -> Result<()> {
        self.request.answered_by = Some(person.clone());
        self.close(transaction, person, State::Denied, reason)
    }

    pub(super) fn change(
        &mut self,
        transaction: &mut Transaction,
        person: &Redacted,
        changes: super::Changes,
        reason: Option<Redacted>,
    ) -> Result<()> {
        (self.request.answered_by, self.request.changes) = (Some(person.clone()), changes);
        self.request.expires_at = after(transaction.now, self.grant_lifetime);
        self.close(transaction, person, State::Changed, reason)
    }

    /// Records what became of the changed call. The entry is what wakes the channels that follow requests.
    pub(crate) fn note_changed_call(
        &mut self,
        transaction: &mut Transaction,
        result: super::ChangedCall,
    ) -> Result<()> {
        if self.request.changed_call.as_ref() == Some(&result) {
            return Ok(());
        }
        let (action, reason) = match &result {
            super::ChangedCall::Allowed => ("approval.change_allowed", None),
            super::ChangedCall::Refused { reason } => ("approval.change_refused", Some(reason.clone())),
        };
        self.request.changed_call = Some(result);
        self.record(transaction, DOCKET, action, reason.as_ref())
    }

    /// Hands the answer to the caller. The decision that follows it is its entry.
    pub(crate) fn collect(&mut self, transaction: &Transaction) -> Result<()> {
        self.collected = true;
        self.save(transaction)
    }

    fn close(
        &mut self,
        transaction: &mut Transaction,
        actor: &str,
        state: State,
        reason: Option<Redacted>,
    ) -> Result<()> {
        self.request.state = state;
        self.request.rendered = self.request.rendered.excerpt(KEPT_BYTES);
        self.request.arguments = self.request.arguments.excerpt(KEPT_BYTES);
        (self.request.details.diff, self.request.details.parts) = (None, Vec::new());
        self.request.answer_reason.clone_from(&reason);
        self.record(transaction, actor, &format!("approval.{state}"), reason.as_ref())
    }

    pub(super) fn record(
        &self,
        transaction: &mut Transaction,
        actor: &str,
        action: &str,
        reason: Option<&Redacted>,
    ) -> Result<()> {
        let Request { token, call, tool, agent, changes, .. } = &self.request;
        let mut detail =
            json!({"approval": token, "call": call, "tool": tool, "agent": agent, "reason": reason});
        if let Some(lasts) = self.request.lasts {
            detail["for"] = json!(lasts);
        }
        if !changes.is_empty() {
            detail["changes"] = changes.clone().into();
        }
        self.append(transaction, actor, action, detail)
    }

    fn save(&self, transaction: &Transaction) -> Result<()> {
        transaction.store.put_request(&RequestRow {
            token: &self.request.token,
            resume_key: (self.request.parked && !self.collected).then_some(&self.digest),
            due: self.is_open().then(|| self.request.expires_at.as_millisecond()),
            waiter: self.waiter.as_deref().filter(|_| self.is_open()),
            pending: self.request.state == State::Pending,
            changed: transaction.last_seq(),
            body: &serde_json::to_string(self)?,
        })
    }
}

impl Request {
    /// Whether it expired because nobody approved it before its deadline, and for no other reason.
    pub(crate) fn went_unanswered(&self) -> bool {
        self.approved_by.is_empty()
            && self.answer_reason.as_ref().is_some_and(|why| why.as_str() == NOBODY_ANSWERED)
    }
}

const NOBODY_ANSWERED: &str = "nobody answered in time";
const CALLER_GONE: &str = "its caller has gone";
