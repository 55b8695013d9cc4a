//! Steps 6 and 7: screen a result and record the outcome. Other text is screened the same way.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::admit::{Admitted, Decided};
use super::assess::Assessment;
use super::case::{Case, Label, Record, Runner, TEXT_BYTES, Unfit};
use super::{ApprovalMode, CallError, Caller, Receipt, Refusal, RefusalKind, Screened, ToolResult};
use crate::audit::{Abandon, CALL_FINISHED, Transaction};
use crate::error::{Error, Result};
use crate::policy::{Action, Hook, PolicySet, Topic};
use crate::redact::{Redacted, Redactor};
use crate::runtime::Runtime;
use crate::store::{Durability, Store};
use crate::tool::Ending;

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
    result: Option<Redacted<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ms: Option<u64>,
}

impl Outcome {
    pub(super) fn cancelled() -> Self {
        Self { status: Status::Cancelled, result: None, ms: None }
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
            result: self
                .result
                .as_ref()
                .map(|result| crate::keys::hashed(&result.to_string())[..16].to_owned()),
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
        let caller = Caller::new(agent.as_str()).role(role.as_str()).workspace(workspace.as_str());
        About {
            label: self.label.clone(),
            caller: Arc::new(caller),
            arguments: self.kept.arguments.as_deref(),
            policies: None,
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

/// The call that a result belongs to.
pub(super) struct About<'a> {
    label: Arc<Label>,
    caller: Arc<Caller>,
    arguments: Option<&'a Value>,
    /// The set that decided the call, so that a file broken since then cannot cost its result.
    policies: Option<Arc<PolicySet>>,
    redactor: &'a Redactor,
}

impl Decided {
    pub(super) fn about<'a>(&'a self, admitted: &'a Admitted) -> About<'a> {
        let caller = Arc::new(admitted.caller.clone());
        About {
            label: admitted.label.clone(),
            caller,
            arguments: Some(&admitted.arguments),
            policies: Some(self.policies.clone()),
            redactor: &self.redactor,
        }
    }
}

/// A text that has been judged.
pub(super) struct Judged {
    case: Case,
    /// What to pass on, and the same under the `redact` rules if that differs.
    passed_on: (Value, Option<Value>),
}

pub(super) struct ScreenedResult {
    status: Status,
    judged: Result<Judged, Box<Unfit>>,
}

impl ScreenedResult {
    fn outcome(&self, ms: Option<u64>) -> Outcome {
        // What a rule keeps from the model stays out of the log too.
        let is_blocked = |judged: &&Judged| judged.case.judgement.verdict(|_| false).action == Action::Block;
        let result = self
            .judged
            .as_ref()
            .ok()
            .filter(|judged| !is_blocked(judged))
            .map(|judged| judged.case.shown.excerpt(TEXT_BYTES));
        Outcome { status: self.status, result: result.filter(|result| !result.is_null()), ms }
    }
}

impl Runtime {
    pub(super) fn screen_result(&self, about: &About, ending: Ending) -> ScreenedResult {
        // An error is masked whatever the rules say, since it so often quotes a URL or a header.
        let content = match ending.status {
            Status::Ok => ending.content,
            _ => Value::clone(&about.redactor.value(&ending.content)),
        };
        ScreenedResult { status: ending.status, judged: self.judge_text(Hook::PostToolCall, about, content) }
    }

    fn judge_text(&self, hook: Hook, about: &About, content: Value) -> Result<Judged, Box<Unfit>> {
        let About { label, caller, arguments, redactor, .. } = about;
        let policies = about.policies.clone().map_or_else(|| self.policies_for(label, hook), Ok)?;
        let mut record = Record::new(label.clone(), hook, Some(policies.clone()));
        let tool = (hook == Hook::PostToolCall).then_some(label.tool.as_str());
        let topic = Topic { tool, arguments: *arguments, ..Topic::of_text(hook, &caller.role, &content) };
        let Assessment { judgement, shown, passed_on: [always, by_rules], .. } =
            self.core.judge.text(&policies, redactor, topic).map_err(|why| self.undecided(&record, &why))?;
        let may_hold = judgement.may_hold();
        if may_hold {
            record.digest = self.digest(hook, &label.tool, caller, &content, &[]);
        }
        record.text = tool.is_none().then(|| shown.excerpt(TEXT_BYTES));
        let redacted = judgement
            .matches()
            .iter()
            .any(|found| found.rule.action == Action::Redact)
            .then(|| by_rules.apply(&content));
        let plain = if always.kinds().next().is_some() { always.apply(&content) } else { content };
        // A result cannot be parked: it is never stored, and presenting the call again would run the tool again.
        let mode = if tool.is_some() && caller.mode == ApprovalMode::Park {
            ApprovalMode::Refuse
        } else {
            caller.mode
        };
        let (mode, timeout) = match mode {
            ApprovalMode::WaitThenPark(patience) if tool.is_some() => (ApprovalMode::Wait, Some(patience)),
            mode => (mode, caller.timeout),
        };
        let durability = if may_hold { Durability::Synced } else { Durability::Unsynced };
        let case = Case {
            record,
            shown,
            judgement,
            durability,
            runner: Runner::Nobody,
            mode,
            timeout,
            briefing: Default::default(),
            kept: Kept::default(),
            course: Default::default(),
            handover: Default::default(),
            run: Default::default(),
            is_leased: false,
        };
        Ok(Judged { case, passed_on: (plain, redacted) })
    }

    pub(super) async fn record(&self, receipt: Receipt, screened: ScreenedResult) -> ToolResult {
        let Receipt { label, mut warnings, changes, started, on_drop } = receipt;
        let outcome = screened.outcome(Some(started.elapsed().as_millis() as u64));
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
        let (label, mut outcome) = (gated.label.clone(), screened.outcome(None));
        outcome.result.take_if(|_| gated.kept.had_secrets);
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

    async fn release(
        &self,
        label: &Label,
        screened: ScreenedResult,
        mut warnings: Vec<String>,
    ) -> ToolResult {
        let passed = match screened.judged {
            // No rule has a say, so the outcome's entry is all there is to record.
            Ok(judged) if judged.case.judgement.matches().is_empty() => Ok(judged.passed_on.0),
            judged => self.pass_on(judged, &mut warnings).await,
        };
        let output = match passed {
            Ok(content) if screened.status == Status::Ok => Ok(content),
            Ok(message) => Err(CallError::Failed(into_text(message))),
            Err(refusal) => Err(CallError::Withheld(refusal)),
        };
        ToolResult {
            id: String::new(),
            call: label.call.clone(),
            output,
            changes: Default::default(),
            warnings,
        }
    }

    async fn pass_on(
        &self,
        judged: Result<Judged, Box<Unfit>>,
        warnings: &mut Vec<String>,
    ) -> Result<Value, Refusal> {
        let Judged { case, passed_on: (plain, redacted) } = match judged {
            Ok(judged) => judged,
            Err(unfit) => return Err(self.refuse(unfit).await),
        };
        let clearance = self.clear(|| Ok((case.clone(), ()))).await?.0.hand_over();
        warnings.extend(clearance.warnings);
        let masks_apply = case
            .judgement
            .matches()
            .iter()
            .any(|found| found.rule.action == Action::Redact && clearance.rules.contains(&found.rule.id));
        Ok(redacted.filter(|_| masks_apply).unwrap_or(plain))
    }

    pub(super) async fn screen_text(
        &self,
        caller: &Caller,
        hook: Hook,
        text: &str,
    ) -> Result<Screened, Refusal> {
        let label = self.label("", caller)?;
        let most = self.core.config.limits.argument_bytes;
        if text.len() > most {
            let reason = self
                .core
                .redactor
                .text(&format!("the text is over the limit of {most} bytes (`argument_bytes`); send less"));
            let refusal = Refusal::new(RefusalKind::InvalidCall, reason);
            return Err(self
                .refuse(Box::new(Unfit { record: Record::new(label, hook, None), refusal }))
                .await);
        }
        let about = About {
            label,
            caller: Arc::new(caller.clone()),
            arguments: None,
            policies: None,
            redactor: &self.core.redactor,
        };
        let mut warnings = Vec::new();
        let passed = self.pass_on(self.judge_text(hook, &about, text.into()), &mut warnings).await?;
        Ok(Screened { text: into_text(passed), warnings })
    }
}

fn into_text(value: Value) -> String {
    if let Value::String(text) = value { text } else { value.to_string() }
}
