//! What a call needs when another program's host takes it from here, as with a coding agent's hook.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::case::{Case, Label, Runner};
use super::outcome::Outcome;
use super::{Caller, Clearance, Refusal};
use crate::audit::Transaction;
use crate::error::Result;
use crate::keys::{hashed, random_secret};
use crate::policy::Action;
use crate::runtime::Runtime;
use crate::tool::ToolCall;

pub(crate) const PERMITS: &str = "permit";
pub(super) const REFERENCES: &str = "reference";

#[derive(Debug, Clone, Default)]
pub(super) struct Handover {
    pub(super) has_own_prompt: bool,
    pub(super) is_vouched_for: bool,
    /// Digests of the caller's reference and permit.
    reference: Option<String>,
    permit: Option<String>,
}

/// A call that is cleared, and waits for whoever holds its permit.
#[derive(Serialize, Deserialize)]
pub(super) struct Reserved {
    pub(super) label: Arc<Label>,
    pub(super) clearance: Clearance,
    terms: Terms,
    lapses_at: Timestamp,
}

/// The call, the policies' version, and their verdict before limits, which were counted already.
type Terms = (String, Option<String>, Action);

impl Runtime {
    /// Steps 1 to 4 for a registered tool that another process on this home will run. That passes the
    /// clearance's `permit` to [`Caller::permit`], and dispatches the same call.
    pub async fn reserve(&self, caller: &Caller, call: ToolCall) -> Result<Clearance, Refusal> {
        let (tool, caller) = (self.tools.find(&call.name), &*self.under_lease(caller)?);
        let (_, mut admitted) = self.admit(caller, &call.name, tool, call.arguments, Runner::Later).await?;
        Ok(self.decide_and_commit(&mut admitted).await?.0.hand_over())
    }

    /// The id of the last call that this agent was allowed under a [`Caller::reference`].
    pub fn call_with_reference(&self, agent: &str, reference: &str) -> Result<Option<String>> {
        self.core.journal.read(|store| store.record(REFERENCES, &self.agents_key(agent, reference)))
    }

    /// Whether the built-in `bash` would run in a sandbox here.
    pub fn has_sandbox(&self) -> bool {
        self.core.judge.has_sandbox()
    }

    /// Where the store keeps what an agent has named itself, apart from other agents' names.
    pub(super) fn agents_key(&self, agent: &str, name: &str) -> String {
        self.core.journal.keys.digest(serde_json::json!([agent, name]).to_string().as_bytes())
    }

    pub(super) fn handover(&self, caller: &Caller, runner: Runner, is_vouched_for: bool) -> Handover {
        let is_run_here = runner == Runner::Docket;
        Handover {
            has_own_prompt: caller.has_own_prompt && !is_run_here,
            is_vouched_for,
            reference: caller.reference.as_ref().map(|reference| self.agents_key(&caller.agent, reference)),
            permit: caller.permit.as_deref().map(hashed),
        }
    }
}

impl Case {
    fn terms(&self) -> Terms {
        let version = self.record.policies.as_ref().map(|policies| policies.version().to_owned());
        (self.record.digest.clone(), version, self.judgement.verdict(|_| false).action)
    }

    pub(super) fn keep_reference(&self, transaction: &Transaction) -> Result<()> {
        let keep = |key: &String| transaction.store.put_record(REFERENCES, key, &self.record.label.call);
        self.handover.reference.iter().try_for_each(keep)
    }

    /// Returns the permit.
    pub(super) fn reserve(
        &self,
        transaction: &Transaction,
        clearance: Clearance,
        lapses_at: Timestamp,
    ) -> Result<String> {
        let permit = random_secret()?;
        let reserved =
            Reserved { label: self.record.label.clone(), clearance, terms: self.terms(), lapses_at };
        transaction.store.put_record(PERMITS, &hashed(&permit), &reserved).map(|()| permit)
    }

    /// Spends the caller's permit. `None` unless it is for this very call, which is then gated like any other.
    pub(super) fn redeem(
        &self,
        transaction: &mut Transaction,
        lifetime: Duration,
    ) -> Result<Option<Reserved>> {
        let Some(key) = &self.handover.permit else { return Ok(None) };
        let Some(reserved) = transaction.store.record::<Reserved>(PERMITS, key)? else { return Ok(None) };
        transaction.store.delete_record(PERMITS, key)?;
        if reserved.terms == self.terms()
            && crate::clock::is_within(transaction.now, reserved.lapses_at, lifetime)
        {
            return Ok(Some(reserved));
        }
        Outcome::cancelled().append(transaction, &reserved.label).map(|()| None)
    }
}
