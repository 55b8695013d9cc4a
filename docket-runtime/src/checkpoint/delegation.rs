//! For a call that another program takes on from here, as a coding agent's host does: the caller's own
//! name for the call, and the permit with which it runs later.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::admit::Runner;
use super::decide::PendingDecision;
use super::entry::Label;
use super::memory::Unsettled;
use super::record::OutcomeEntry;
use super::{Caller, Checkpoint, Clearance};
use crate::audit::Transaction;
use crate::base::clock::is_within;
use crate::base::error::Result;
use crate::base::ids::{CallId, PermitToken};
use crate::base::keys::{hashed, random_secret};
use crate::rules::policy::Action;
use crate::store::block_on;

pub(super) const PERMITS: &str = "permit";
pub(super) const REFERENCES: &str = "reference";

#[derive(Debug, Clone, Default)]
pub(super) struct Delegation {
    pub(super) has_own_prompt: bool,
    /// Whether a host may skip its own prompt if the call is allowed.
    pub(super) is_vouched_for: bool,
    /// Digests of the caller's reference and permit.
    reference: Option<String>,
    permit: Option<String>,
}

/// A call that is allowed, and waits for whoever holds its permit.
#[derive(Serialize, Deserialize)]
struct Reserved {
    label: Arc<Label>,
    clearance: Clearance,
    #[serde(default, skip_serializing_if = "Unsettled::is_empty")]
    unsettled: Unsettled,
    terms: Terms,
    lapses_at: Timestamp,
}

/// The call, the policies' version, and their verdict before limits, which were counted already.
type Terms = (String, Option<String>, Action);

impl Checkpoint {
    /// Blocks until the store answers. Async code uses [`Self::call_with_reference_async`], which gives the same.
    pub fn call_with_reference(&self, agent: &str, reference: &str) -> Result<Option<CallId>> {
        block_on(self.call_with_reference_async(agent, reference))
    }

    /// The id of the last call that this agent was allowed under a [`Caller::reference`].
    pub async fn call_with_reference_async(&self, agent: &str, reference: &str) -> Result<Option<CallId>> {
        self.core.journal.record(REFERENCES, &self.agents_key(agent, reference)).await
    }

    /// Where the store keeps what an agent has named itself, apart from other agents' names.
    pub(super) fn agents_key(&self, agent: &str, name: &str) -> String {
        self.core.journal.keys.digest(serde_json::json!([agent, name]).to_string().as_bytes())
    }

    pub(super) fn delegation(&self, caller: &Caller, runner: Runner, is_vouched_for: bool) -> Delegation {
        let options = &caller.options;
        Delegation {
            has_own_prompt: options.has_own_prompt && runner != Runner::Docket,
            is_vouched_for,
            reference: options.reference.as_ref().map(|reference| self.agents_key(&caller.agent, reference)),
            permit: options.permit.as_deref().map(hashed),
        }
    }
}

impl PendingDecision {
    fn terms(&self) -> Terms {
        let version = self.entry.policies.as_ref().map(|policies| policies.version().to_owned());
        (self.entry.digest.clone(), version, self.judgement.verdict().action)
    }

    pub(super) fn keep_reference(&self, transaction: &Transaction) -> Result<()> {
        match &self.call.delegation.reference {
            Some(key) => transaction.store.put_record(REFERENCES, key, &self.entry.label.call),
            None => Ok(()),
        }
    }

    pub(super) fn issue_permit(
        &self,
        transaction: &Transaction,
        clearance: Clearance,
        unsettled: Unsettled,
        lapses_at: Timestamp,
    ) -> Result<PermitToken> {
        let permit = PermitToken::from(random_secret()?);
        let reserved = Reserved {
            label: self.entry.label.clone(),
            clearance,
            unsettled,
            terms: self.terms(),
            lapses_at,
        };
        transaction.store.put_record(PERMITS, &hashed(&permit), &reserved).map(|()| permit)
    }

    /// Spends the caller's permit. Unless it is for this very call, the call is then gated like any other.
    pub(super) fn redeem_permit(
        &self,
        transaction: &mut Transaction,
        lifetime: Duration,
    ) -> Result<Option<(Arc<Label>, Clearance, Unsettled)>> {
        let Some(key) = &self.call.delegation.permit else { return Ok(None) };
        let Some(reserved) = transaction.store.record::<Reserved>(PERMITS, key)? else { return Ok(None) };
        transaction.store.delete_record(PERMITS, key)?;
        if reserved.terms == self.terms() && is_within(transaction.now, reserved.lapses_at, lifetime) {
            return Ok(Some((reserved.label, reserved.clearance, reserved.unsettled)));
        }
        // The tool never ran on this permit.
        super::Memory::of(transaction).settle(&reserved.unsettled.failed())?;
        OutcomeEntry::cancelled().append(transaction, &reserved.label).map(|()| None)
    }
}
