//! Feeds and asks a run's memory of values, for `trusted` matches. Under a server, the server does this.

use std::sync::Arc;

use super::admit::AdmittedCall;
use super::memory::{Memory, RunValues, ValueNotes};
use super::{Caller, Checkpoint};
use crate::base::error::Result;
use crate::rules::policy::{KnownValues, PolicySet};
use crate::store::Durability;

impl Checkpoint {
    pub(super) fn run_values(&self, policies: &PolicySet, caller: &Caller) -> Option<RunValues> {
        RunValues::of(&self.core.journal.keys, policies, caller).filter(|_| self.core.server.is_none())
    }

    /// What the call's run knows of the values that the rules ask about.
    pub(super) async fn known_values(
        &self,
        call: &AdmittedCall<'_>,
        policies: &PolicySet,
    ) -> Result<KnownValues> {
        let Some(run) = self.run_values(policies, call.caller) else { return Ok(KnownValues::default()) };
        let claims = policies.claims_to_check(&call.caller.role, call.spec.name(), &call.arguments);
        if claims.is_empty() {
            return Ok(KnownValues::of_named_run());
        }
        self.core.journal.read_async(move |store| run.look_up(store, claims)).await
    }

    /// A lost note only makes later verdicts stricter, so it needs no sync.
    pub(super) async fn keep_values(&self, notes: ValueNotes) -> Result<()> {
        if notes.is_empty() {
            return Ok(());
        }
        self.core
            .journal
            .write(Durability::Unsynced, move |transaction| Memory::of(transaction).keep_values(&notes))
            .await
    }

    /// Takes a text that the `pre_input` rules have let through as a message from the run's user.
    pub(super) async fn trust_message(
        &self,
        policies: Arc<PolicySet>,
        caller: &Caller,
        message: &str,
    ) -> Result<()> {
        // A task's text may be another agent's, so a worker's agent has no user.
        let Some(run) = self.run_values(&policies, caller).filter(|_| caller.lease.is_none()) else {
            return Ok(());
        };
        let (caller, message) = (caller.clone(), message.to_owned());
        let notes =
            self.core.journal.read_async(move |store| run.of_message(store, &policies, &caller, &message));
        self.keep_values(notes.await?).await
    }

    /// For a prompt that goes to the model whatever docket says. It is not logged, and it vouches only for what
    /// the `pre_input` rules would let through without asking anyone.
    #[cfg(feature = "hosts")]
    pub(crate) async fn note_user_message(&self, caller: &Caller, message: &str) -> Result<()> {
        use crate::rules::policy::{Hook, RuleInput};
        let policies = self.policies_async().await?;
        if !policies.asks_for_trust() || message.len() > self.core.config.limits.argument_bytes {
            return Ok(());
        }
        let (text, facts) = (message.into(), caller.facts(self.core.clock.now(), None));
        let input = RuleInput { facts, ..RuleInput::of_text(Hook::PreInput, &caller.role, &text) };
        match self.core.judge.passed_unasked(&policies, &self.core.redactor, input) {
            Some((_, serde_json::Value::String(passed))) => {
                self.trust_message(policies, caller, &passed).await
            }
            _ => Ok(()),
        }
    }
}
