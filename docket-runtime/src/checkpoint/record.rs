//! Step 7: record the outcome, also of a call that its caller ran.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::entry::{Label, TEXT_BYTES};
use super::judge::Secrecy;
use super::memory::{Memory, Unsettled};
use super::permit::Receipt;
use super::screen::{ResultOrigin, ScreenedResult};
use super::{AppContext, ApprovalMode, Caller, Checkpoint, ToolResult, WorkspaceChanges};
use crate::audit::{CALL_FINISHED, Entry, EntryReader, Transaction};
use crate::base::error::{Error, Result};
use crate::base::ids::CallId;
use crate::base::keys::Keys;
use crate::exec::tool::{Status, ToolOutput};
use crate::rules::policy::Action;
use crate::rules::redact::{Redacted, Redactor};
use crate::store::{Durability, Store, off_thread};

/// How a tool ended that its caller ran. It is also the body of `POST /calls/CALL/outcome`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Outcome {
    /// What the tool returned.
    pub result: Value,
    /// Why it failed, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// A command's exit status, unless the result has it as `exit_code`. The log shows any but 0 as a failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i64>,
    /// Whether its time limit ended it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub timed_out: bool,
    /// Whether it may or may not have done its work, as when a connection broke. It then keeps its share of
    /// a limit's `sum`, which a call that has only an `error` gives back.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unknown: bool,
    /// What it changed in the workspace. docket's own client fills this in, if it keeps snapshots.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<WorkspaceChanges>,
}

impl From<Result<Value, String>> for Outcome {
    fn from(result: Result<Value, String>) -> Self {
        match result {
            Ok(result) => Self { result, ..Self::default() },
            Err(error) => Self { error: Some(error), ..Self::default() },
        }
    }
}

impl From<Outcome> for ToolOutput {
    fn from(Outcome { result, error, exit_code, timed_out, unknown, .. }: Outcome) -> Self {
        let error = error.or_else(|| unknown.then(|| "it is not known whether the work was done".to_owned()));
        let output = Self::of(error.map_or(Ok(result), Err));
        let did_nothing = output.did_nothing && !unknown && exit_code.is_none();
        Self {
            exit_code: exit_code.or(output.exit_code),
            timed_out: timed_out || output.timed_out,
            did_nothing,
            ..output
        }
    }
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
    /// A server refused the report, as for a token of another scope.
    #[error("{0}")]
    Rejected(String),
    /// docket could not work.
    #[error(transparent)]
    Failed(#[from] Error),
}

#[derive(Debug, Serialize)]
pub(super) struct OutcomeEntry {
    status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_code: Option<i64>,
    /// Whether it failed in a way that leaves open if its work was done.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    unknown: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<Redacted<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ms: Option<u64>,
    /// Whether the result is left out because it may be a secret.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    result_is_secret: bool,
    #[serde(flatten)]
    changes: Option<WorkspaceChanges>,
    /// Tells the board whether two results are the same.
    #[serde(skip)]
    result_digest: Option<String>,
}

impl OutcomeEntry {
    pub(super) fn cancelled() -> Self {
        Self {
            status: Status::Cancelled,
            exit_code: None,
            unknown: false,
            result: None,
            ms: None,
            result_is_secret: false,
            changes: None,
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
            #[serde(skip_serializing_if = "Option::is_none")]
            run_name: Option<&'a Redacted>,
            #[serde(flatten)]
            outcome: &'a OutcomeEntry,
        }
        let detail = Detail {
            call: &label.call,
            tool: &label.tool,
            task: label.task,
            run_name: label.run_name.as_ref(),
            outcome: self,
        };
        transaction.append_about(label.task, &label.agent, CALL_FINISHED, detail)?;
        label.tell_board(transaction, || crate::board::CallEvent::Finished {
            result: self.result_digest.clone(),
            was_cut_short: self.status == Status::Cancelled,
        })
    }
}

/// A cleared call whose caller runs it and owes the outcome.
#[derive(Serialize, Deserialize)]
pub(super) struct GatedCall {
    label: Arc<Label>,
    kept: KeptArguments,
    #[serde(default, skip_serializing_if = "Unsettled::is_empty")]
    unsettled: Unsettled,
    status: Option<Status>,
}

/// What is kept of a gated call's arguments until its outcome is reported.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct KeptArguments {
    /// Only if they are whole and hold no secret.
    pub(super) arguments: Option<Redacted<Value>>,
    /// The entry that has them, which the store keeps in their place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) in_entry: Option<u64>,
    /// The context, masked. Rules for the result get it only if nothing in it was masked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) context: Option<Redacted<Value>>,
    /// Nothing knows these secrets by then, so a result that may repeat them stays out of the log.
    pub(super) had_secrets: bool,
    #[serde(default, skip_serializing_if = "Secrecy::is_none")]
    pub(super) secrecy: Secrecy,
    /// Whether its caller would not wait for a person, and so will not for a held result either.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_unattended: bool,
    /// The run that keeps the values of its result, if the rules need them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) run: Option<String>,
}

impl KeptArguments {
    pub(super) fn pointing_at(&self, entry: Option<u64>) -> Self {
        match entry.filter(|_| self.arguments.is_some()) {
            in_entry @ Some(_) => Self { arguments: None, in_entry, ..self.clone() },
            None => self.clone(),
        }
    }
}

impl GatedCall {
    pub(super) fn new(label: &Arc<Label>, kept: KeptArguments, unsettled: Unsettled) -> Self {
        Self { label: label.clone(), kept, unsettled, status: None }
    }

    pub(super) fn id(&self) -> &str {
        &self.label.call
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

    pub(super) fn origin<'a>(&'a self, redactor: &'a Redactor) -> ResultOrigin<'a> {
        let Label { agent, role, workspace, .. } = &*self.label;
        let mode = if self.kept.is_unattended { ApprovalMode::Refuse } else { ApprovalMode::Wait };
        let mut caller = Caller::new(agent.as_str()).role(role.as_str()).workspace(workspace.as_str());
        caller.context = AppContext::as_logged(self.kept.context.as_deref());
        ResultOrigin {
            label: self.label.clone(),
            caller: caller.approval(mode),
            arguments: self.kept.arguments.as_deref(),
            policies: None,
            early_masks: &[],
            unsettled: Some(&self.unsettled),
            run: self.kept.run.clone(),
            secrecy: self.kept.secrecy.max(if self.kept.had_secrets {
                Secrecy::Suspected
            } else {
                Secrecy::None
            }),
            redactor,
        }
    }
}

impl ScreenedResult {
    fn entry(&self, ms: Option<u64>, changes: Option<WorkspaceChanges>, keys: &Keys) -> OutcomeEntry {
        let pending = self.judged.as_ref().ok().map(|judged| &judged.pending);
        // What a rule keeps from the model stays out of the log too.
        let pending = pending.filter(|pending| pending.judgement.verdict().action != Action::Block);
        let result =
            pending.map(|pending| pending.shown.excerpt(TEXT_BYTES)).filter(|result| !result.is_null());
        let is_secret = result.is_some() && !self.secrecy.is_none();
        let is_followed = pending.is_some_and(|pending| pending.entry.label.is_followed());
        let digest = |result: &Redacted<Value>| keys.digest(result.to_string().as_bytes())[..16].to_owned();
        OutcomeEntry {
            status: self.logged_status,
            exit_code: self.exit_code,
            unknown: self.is_error_of_unknown_effect(),
            result_digest: result.as_ref().filter(|_| is_followed).map(digest),
            result: result.filter(|_| !is_secret),
            result_is_secret: is_secret,
            ms,
            changes,
        }
    }
}

impl Checkpoint {
    pub(super) async fn record(&self, receipt: Receipt, screened: ScreenedResult) -> ToolResult {
        if let Some(server) = &self.core.server {
            return super::remote::record(&**server, receipt, screened).await;
        }
        let Receipt { label, clearance, started, cancellation, workspace_changes, .. } = receipt;
        let (entry, of_call) = (
            screened.entry(
                Some(started.elapsed().as_millis() as u64),
                workspace_changes,
                &self.core.journal.keys,
            ),
            label.clone(),
        );
        let settlement = screened.settlement.clone();
        let recorded = self.core.journal.write(Durability::Unsynced, move |transaction| {
            if let Some(cancellation) = cancellation {
                cancellation.disarm();
            }
            Memory::of(transaction).settle(&settlement)?;
            entry.append(transaction, &of_call)
        });
        let mut warnings = clearance.warnings;
        // The tool has run. An error in place of its result would only invite a second run.
        if let Err(error) = recorded.await {
            warnings.push(format!("the tool ran, but its outcome is not in the log: {error}"));
        }
        ToolResult { changes: clearance.changes, ..self.release(&label, screened, warnings).await }
    }

    /// The call with this id. Given a `caller`, it must be that caller's own, and its reference works too.
    pub(super) async fn gated_call(
        &self,
        caller: Option<&Caller>,
        name: &str,
    ) -> Result<GatedCall, Unreported> {
        let load = |id: &str| {
            let id = CallId::from(id.trim());
            self.core.journal.read_row(move |store| GatedCall::load(store, &id))
        };
        let Some(caller) = caller else { return load(name).await?.ok_or(Unreported::NotFound) };
        let caller = self.under_lease(caller).await?;
        let id = self.call_with_reference_async(&caller.agent, name).await?;
        let own = Label::new("", &caller, &self.core.redactor)?;
        let is_own = |gated: &GatedCall| {
            gated.label.agent == own.agent && (own.task.is_none() || gated.label.task == own.task)
        };
        load(id.as_deref().unwrap_or(name)).await?.filter(is_own).ok_or(Unreported::NotFound)
    }

    /// Reads the call's arguments back from its entry. If that is in an archive on another host, rules do without them.
    pub(super) async fn recall_arguments(&self, gated: &mut GatedCall) -> Result<()> {
        #[derive(Deserialize)]
        struct Logged {
            call: CallId,
            arguments: Redacted<Value>,
        }
        let Some(seq) = gated.kept.in_entry else { return Ok(()) };
        let journal = self.core.journal.clone();
        let bytes = match journal.read_row(move |store| store.entry(seq)).await? {
            None => off_thread(move || EntryReader::new(&journal).at(seq)).await?,
            found => found,
        };
        let entry = bytes.and_then(|bytes| serde_json::from_slice::<Entry<Logged>>(&bytes).ok());
        let logged = entry.map(|entry| entry.detail).filter(|logged| logged.call == gated.label.call);
        gated.kept.arguments = logged.map(|logged| logged.arguments);
        Ok(())
    }

    pub(super) async fn record_reported(
        &self,
        gated: &GatedCall,
        screened: ScreenedResult,
        changes: Option<WorkspaceChanges>,
    ) -> Result<ToolResult, Unreported> {
        let (label, entry) = (gated.label.clone(), screened.entry(None, changes, &self.core.journal.keys));
        let settlement = screened.settlement.clone();
        // A repeated report is screened again. Rules cannot tell what the arguments were, but must not take the context for empty.
        let kept = KeptArguments { arguments: None, in_entry: None, ..gated.kept.clone() };
        let agrees_with_the_log = self.core.journal.write(Durability::Unsynced, move |transaction| {
            if let Some(earlier) =
                GatedCall::load(transaction.store, &label.call)?.and_then(|gated| gated.status)
            {
                return Ok(earlier == entry.status);
            }
            Memory::of(transaction).settle(&settlement)?;
            entry.append(transaction, &label)?;
            GatedCall { status: Some(entry.status), ..GatedCall::new(&label, kept, Unsettled::default()) }
                .save(transaction)
                .map(|()| true)
        });
        if !agrees_with_the_log.await? {
            return Err(Unreported::Conflict);
        }
        Ok(self.release(&gated.label, screened, Vec::new()).await)
    }
}
