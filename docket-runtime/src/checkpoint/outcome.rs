//! Step 7: record the outcome, also of a call that its caller ran.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::case::{Label, TEXT_BYTES};
use super::screen::{About, Judged, ScreenedResult};
use super::secrets::Secrecy;
use super::{ApprovalMode, Caller, Receipt, ToolResult};
use crate::audit::{Abandon, CALL_FINISHED, Transaction};
use crate::error::{Error, Result};
use crate::keys::Keys;
use crate::policy::Action;
use crate::redact::Redacted;
use crate::runtime::Runtime;
use crate::store::{Durability, Store};

/// How a run ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// The tool returned a result.
    Ok,
    /// It returned an error.
    Error,
    /// It panicked.
    Panic,
    /// It outlasted its time limit.
    Timeout,
    /// Its caller gave up on it.
    Cancelled,
}

/// Why a reported outcome was not recorded.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Unreported {
    /// No gate cleared a call with this id.
    #[error("no gated call has that id; give the whole id that the gate returned")]
    NotFound,
    /// It has another outcome already.
    #[error("that call already has another outcome, and the log does not change")]
    Conflict,
    /// docket could not work.
    #[error(transparent)]
    Failed(#[from] Error),
}

#[derive(Debug, Serialize)]
pub(super) struct Outcome {
    status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_code: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<Redacted<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ms: Option<u64>,
    /// Whether the result is left out because it may be a secret.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    result_is_secret: bool,
    /// Tells the board whether two results are the same.
    #[serde(skip)]
    result_digest: Option<String>,
}

impl Outcome {
    pub(super) fn cancelled() -> Self {
        Self {
            status: Status::Cancelled,
            exit_code: None,
            result: None,
            ms: None,
            result_is_secret: false,
            result_digest: None,
        }
    }

    pub(super) fn append(&self, transaction: &mut Transaction, label: &Label) -> Result<()> {
        #[derive(Serialize)]
        struct Detail<'a> {
            call: &'a str,
            tool: &'a Redacted,
            #[serde(skip_serializing_if = "Option::is_none")]
            task: Option<crate::board::TaskId>,
            #[serde(flatten)]
            outcome: &'a Outcome,
        }
        let detail = Detail { call: &label.call, tool: &label.tool, task: label.task, outcome: self };
        transaction.append_about(label.task, &label.agent, CALL_FINISHED, detail)?;
        label.tell_board(transaction, || crate::board::Step::Finished {
            result: self.result_digest.clone(),
            was_cut_short: self.status == Status::Cancelled,
        })
    }
}

/// A cleared call whose caller runs it and owes the outcome.
#[derive(Serialize, Deserialize)]
pub(super) struct GatedCall {
    label: Arc<Label>,
    kept: Kept,
    status: Option<Status>,
}

/// What is kept of a gated call's arguments until its outcome is reported.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Kept {
    /// Only if they are whole and hold no secret.
    pub(super) arguments: Option<Redacted<Value>>,
    /// Nothing knows these secrets by then, so a result that may repeat them stays out of the log.
    pub(super) had_secrets: bool,
    #[serde(default, skip_serializing_if = "Secrecy::is_none")]
    pub(super) secrecy: Secrecy,
    /// Whether its caller would not wait for a person, and so will not for a held result either.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_unattended: bool,
}

impl GatedCall {
    pub(super) fn new(label: &Arc<Label>, kept: Kept) -> Self {
        Self { label: label.clone(), kept, status: None }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.status.is_some()
    }

    pub(super) fn load(store: &Store, call: &str) -> Result<Option<Self>> {
        Ok(store.gated_call(call)?.map(|body| serde_json::from_str(&body)).transpose()?)
    }

    pub(super) fn save(&self, transaction: &Transaction) -> Result<()> {
        transaction.store.put_gated_call(&self.label.call, &serde_json::to_string(self)?)
    }

    pub(super) fn about<'a>(&'a self, runtime: &'a Runtime) -> About<'a> {
        let Label { agent, role, workspace, .. } = &*self.label;
        let mode = if self.kept.is_unattended { ApprovalMode::Refuse } else { ApprovalMode::Wait };
        let caller = Caller::new(agent.as_str()).role(role.as_str()).workspace(workspace.as_str());
        About {
            label: self.label.clone(),
            caller: Arc::new(caller.approval(mode)),
            arguments: self.kept.arguments.as_deref(),
            policies: None,
            secrecy: self.kept.secrecy.max(if self.kept.had_secrets {
                Secrecy::Suspected
            } else {
                Secrecy::None
            }),
            redactor: &runtime.core.redactor,
        }
    }
}

/// Drops what is kept of older calls besides their entries. Their outcomes can then no longer be reported.
pub(crate) fn forget_calls_before(store: &Store, time: jiff::Timestamp) -> Result<()> {
    #[derive(Deserialize)]
    struct Lapsing {
        lapses_at: jiff::Timestamp,
    }
    let first_kept = crate::keys::ordered_prefix("call", time);
    store.delete_gated_calls_before(&first_kept)?;
    store.delete_records_below(super::handover::REFERENCES, &first_kept)?;
    for kind in [super::handover::PERMITS, super::course::ANSWERS] {
        let lapsed =
            store.records::<Lapsing>(kind)?.into_iter().filter(|(_, record)| record.lapses_at < time);
        lapsed.into_iter().try_for_each(|(key, _)| store.delete_record(kind, &key))?;
    }
    Ok(())
}

impl ScreenedResult {
    fn outcome(&self, ms: Option<u64>, keys: &Keys) -> Outcome {
        // What a rule keeps from the model stays out of the log too.
        let is_blocked = |judged: &&Judged| judged.case.judgement.verdict(|_| false).action == Action::Block;
        let judged = self.judged.as_ref().ok().filter(|judged| !is_blocked(judged));
        let result =
            judged.map(|judged| judged.case.shown.excerpt(TEXT_BYTES)).filter(|result| !result.is_null());
        let is_secret = result.is_some() && !self.secrecy.is_none();
        let is_leased = judged.is_some_and(|judged| judged.case.record.label.task.is_some());
        Outcome {
            status: self.failure.map_or(self.status, |failure| failure.status),
            exit_code: self.failure.and_then(|failure| failure.exit_code),
            result_digest: result
                .as_ref()
                .filter(|_| is_leased)
                .map(|result| keys.digest(result.to_string().as_bytes())[..16].to_owned()),
            result: result.filter(|_| !is_secret),
            result_is_secret: is_secret,
            ms,
        }
    }
}

/// A failure that a tool tells of inside its result, as a command does with its exit status.
#[derive(Debug, Clone, Copy)]
pub(super) struct ReportedFailure {
    status: Status,
    exit_code: Option<i64>,
}

impl ReportedFailure {
    pub(super) fn in_result(result: &Value) -> Option<Self> {
        let exit_code =
            ["exit_code", "exitCode"].iter().find_map(|name| result[name].as_i64()).filter(|code| *code != 0);
        let status = match exit_code {
            Some(_) if result["timed_out"] == true => Status::Timeout,
            Some(_) => Status::Error,
            // This is how an MCP server says so.
            None if result["isError"] == true => Status::Error,
            None => return None,
        };
        Some(Self { status, exit_code })
    }
}

impl Runtime {
    pub(super) async fn record(&self, receipt: Receipt, screened: ScreenedResult) -> ToolResult {
        let Receipt { label, mut warnings, changes, started, on_drop } = receipt;
        let outcome = screened.outcome(Some(started.elapsed().as_millis() as u64), &self.core.journal.keys);
        let of_call = label.clone();
        let recorded = self.core.journal.write(Durability::Unsynced, move |transaction| {
            on_drop.into_iter().for_each(Abandon::disarm);
            outcome.append(transaction, &of_call)
        });
        // The tool has run. An error in place of its result would only invite a second run.
        warnings.extend(
            recorded
                .await
                .err()
                .map(|error| format!("the tool ran, but its outcome is not in the log: {error}")),
        );
        ToolResult { changes, ..self.release(&label, screened, warnings).await }
    }

    /// The agent whose gated call this is.
    pub fn agent_of(&self, call: &str) -> Result<Redacted, Unreported> {
        Ok(self.gated_call(call)?.label.agent.clone())
    }

    pub(super) fn gated_call(&self, call: &str) -> Result<GatedCall, Unreported> {
        self.core.journal.read(|store| GatedCall::load(store, call.trim()))?.ok_or(Unreported::NotFound)
    }

    pub(super) async fn record_reported(
        &self,
        gated: &GatedCall,
        screened: ScreenedResult,
    ) -> Result<ToolResult, Unreported> {
        let (label, outcome) = (gated.label.clone(), screened.outcome(None, &self.core.journal.keys));
        let recorded = self.core.journal.write(Durability::Unsynced, move |transaction| {
            if let Some(earlier) =
                GatedCall::load(transaction.store, &label.call)?.and_then(|gated| gated.status)
            {
                return Ok(earlier == outcome.status);
            }
            outcome.append(transaction, &label)?;
            GatedCall { label, kept: Kept::default(), status: Some(outcome.status) }
                .save(transaction)
                .map(|()| true)
        });
        if !recorded.await? {
            return Err(Unreported::Conflict);
        }
        Ok(self.release(&gated.label, screened, Vec::new()).await)
    }
}
