//! Handles a call that repeats an idempotency key: it gets the first call's answer, and never a second run.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::admit::Runner;
use super::decide::PendingDecision;
use super::record::GatedCall;
use super::{Caller, Checkpoint, Clearance, Refusal, RefusalKind};
use crate::audit::Transaction;
use crate::base::clock::is_within;
use crate::base::error::Result;
use crate::exec::tool::ToolSpec;
use crate::rules::policy::{Action, Hook};
use crate::rules::redact::Redactor;

pub(super) const ANSWERS: &str = "answer";

/// Digests of the caller's key, and of the call as it first came.
#[derive(Debug, Clone)]
pub(super) struct Idempotency {
    key: String,
    call: String,
    answers_once: bool,
}

#[derive(Serialize, Deserialize)]
struct KeptAnswer {
    call: String,
    answer: Result<Clearance, Refusal>,
    lapses_at: Timestamp,
    #[serde(default)]
    answers_once: bool,
}

impl Checkpoint {
    pub(super) fn idempotency(
        &self,
        caller: &Caller,
        spec: &ToolSpec,
        arguments: &Value,
    ) -> Option<Idempotency> {
        Some(Idempotency {
            key: self.agents_key(&caller.agent, caller.options.idempotency_key.as_ref()?),
            call: self.digest(Hook::PreToolCall, spec.name(), caller, arguments, &[]),
            answers_once: caller.options.answers_once,
        })
    }
}

impl Idempotency {
    pub(super) fn keep(
        &self,
        transaction: &Transaction,
        answer: Result<&Clearance, &Refusal>,
        lapses_at: Timestamp,
    ) -> Result<()> {
        let answer =
            answer.map(|clearance| Clearance { permit: None, ..clearance.clone() }).map_err(Refusal::clone);
        transaction.store.put_record(
            ANSWERS,
            &self.key,
            &KeptAnswer { call: self.call.clone(), answer, lapses_at, answers_once: self.answers_once },
        )
    }
}

impl PendingDecision {
    /// What the same idempotency key was answered before. Only a caller that runs the tool itself can
    /// be told yes again, since it knows whether it has acted on the first yes.
    pub(super) fn earlier_answer(
        &self,
        transaction: &mut Transaction,
        grant_lifetime: Duration,
    ) -> Result<Option<Result<Clearance, Refusal>>> {
        let Some(Idempotency { key, call, answers_once }) = &self.call.idempotency else { return Ok(None) };
        let Some(kept) = transaction.store.record::<KeptAnswer>(ANSWERS, key)? else { return Ok(None) };
        let why = match kept.answer {
            _ if kept.call != *call => "this idempotency key was used for another call; use a new key",
            Ok(clearance)
                if self.runner != Runner::Caller
                    || *answers_once
                    || kept.answers_once
                    || GatedCall::load(transaction.store, &clearance.call)?
                        .is_none_or(|gated| gated.has_ended()) =>
            {
                "the call with this idempotency key has already run; use a new key to run it again"
            }
            // A yes holds no longer than a grant does, and not against a rule that has come since.
            Ok(clearance)
                if !is_within(transaction.now, kept.lapses_at, grant_lifetime)
                    || self.judgement.verdict().action > clearance.action.max(Action::Redact) =>
            {
                return Ok(None);
            }
            answer => return Ok(Some(answer)),
        };
        let refusal = Refusal::new(RefusalKind::InvalidCall, Redactor::default().text(why));
        Ok(Some(Err(self.entry.refused(transaction, refusal)?)))
    }
}
