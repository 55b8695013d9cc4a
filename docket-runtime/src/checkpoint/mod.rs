//! The checkpoint: the seven steps that stand between a model's call and a tool. Each step has a file.
//!
//! 1. [`admit`]: the tool exists, and the arguments fit it.
//! 2. [`decide`]: the most restrictive matching rule wins.
//! 3. [`approve`]: if the verdict needs a person, wait for one. Silence denies.
//! 4. [`commit`]: record the decision. Only then is there a [`Permit`].
//! 5. [`run`] the tool, with exactly the arguments and the sandbox access that were judged.
//! 6. [`screen`] the result.
//! 7. [`record`] the outcome.
//!
//! A call that may write gets a [`snapshot`] before step 4, from which step 7 tells what it changed.
//! On a worker that uses a server, that server does steps 3, 4 and 7; see [`remote`].

mod admit;
mod approve;
mod commit;
mod decide;
mod record;
mod run;
mod screen;

mod accepted_tools;
mod amendments;
mod app_context;
mod board_calls;
mod caller;
mod delegation;
mod entry;
mod idempotency;
mod judge;
mod lasting;
mod leases;
mod memory;
mod parts;
mod permit;
mod prompt;
mod provenance;
mod refusal;
mod remote;
mod requests;
mod restore;
mod result;
#[cfg(feature = "builtin")]
mod run_end;
mod snapshot;
#[cfg(feature = "builtin")]
mod undo;
pub(crate) mod upkeep;
mod workspace_changes;

use std::sync::Arc;

use serde_json::Value;

use crate::base::telemetry::Span;
use crate::exec::tool::{Arguments, Registry, ToolCall, ToolSpec};
use crate::rules::policy::Hook;
use admit::{AdmittedCall, Runner};
pub(crate) use app_context::AppContext;
#[cfg(feature = "agent")]
pub(crate) use approve::WAITERS;
use approve::Wait;
pub use board_calls::{Acted, Timing};
#[cfg(any(feature = "client", feature = "server"))]
pub(crate) use caller::CallOptions;
pub use caller::{ApprovalMode, Caller, MinimumVerdict};
use commit::Committed;
pub use judge::{ExampleResult, Played, Rehearsal, Rehearsed, Scenario};
pub(crate) use memory::{Account, Memory, Unsettled};
pub(crate) use parts::{Approver, Core, OnRequest, Setup};
use permit::Permit;
pub use record::{Outcome, Unreported};
pub use refusal::{Refusal, RefusalKind};
#[cfg(feature = "client")]
pub(crate) use remote::{DecisionServer, describe_disk};
pub use result::{CallError, Clearance, Screened, ToolResult};
#[cfg(feature = "client")]
pub(crate) use snapshot::{Recorder, Subject};
#[cfg(feature = "builtin")]
pub(crate) use undo::is_undo;
#[cfg(feature = "builtin")]
pub use undo::{Selection, UndoError};
pub use workspace_changes::WorkspaceChanges;

/// The one gate, with some tools behind it. [`Runtime`](crate::Runtime) builds one, and has all of its methods.
#[derive(Clone)]
pub struct Checkpoint {
    pub(crate) core: Arc<Core>,
    pub(crate) tools: Arc<Registry>,
}

impl Checkpoint {
    /// Takes a model's call through all seven steps.
    ///
    /// Whatever happens, the result has text for the model. Dropping the future cancels a pending
    /// request, or a running tool, and records that.
    pub async fn dispatch_tool(&self, caller: &Caller, call: ToolCall) -> ToolResult {
        let ToolCall { id, name, arguments } = call;
        let steps = async {
            let (tool, caller) = (self.tools.find(&name), &*self.under_lease(caller).await?);
            let (tool, call) = self.admit(caller, &name, tool, arguments, Runner::Docket).await?;
            let permit = self.authorize(call).await?;
            let (receipt, output) = self.run(tool, caller, permit).await;
            let screened = self.screen_result(&receipt.origin(caller), output).await;
            Ok(self.record(receipt, screened).await)
        };
        steps.await.unwrap_or_else(ToolResult::refused).answering(id)
    }

    /// Steps 2 to 4. The call is decided again after each wait, so a policy that changed meanwhile still counts.
    async fn authorize(&self, mut call: AdmittedCall<'_>) -> Result<Permit, Refusal> {
        let (mut wait, span) =
            (Wait::default(), Span::of_decision(&call.label.call, &call.label.tool, Hook::PreToolCall));
        let steps = async {
            loop {
                let Some((decision, snapshot)) = self.decide_and_snapshot(&call).await? else { continue };
                let committed = self.commit_call(&call, &decision, &mut wait).await;
                let snapshot = snapshot.kept_if_allowed(&committed).await;
                match committed? {
                    Committed::Allowed(recorded) => {
                        return Ok(Permit::new(recorded, call.arguments.take(), decision.findings, snapshot));
                    }
                    Committed::Held(held) => self.wait_for_answer(held, &mut wait).await?,
                    Committed::Changed(request) => self.amend(&mut call, *request, &mut wait).await?,
                    Committed::Refused(refusal) => return Err(refusal),
                    Committed::PoliciesChanged => {}
                }
            }
        };
        let permit = span.around(steps).await;
        span.end(permit.as_ref().err().map(|refusal| refusal.kind.to_string().into()));
        self.tell_of_amendments(&call.amendments, permit).await
    }

    /// Steps 1 to 4, for a caller that runs the tool itself, exactly once and with exactly these
    /// arguments. It then tells [`Self::report`] how that ended.
    pub async fn gate(
        &self,
        caller: &Caller,
        tool: &ToolSpec,
        arguments: impl Into<Arguments>,
    ) -> Result<Clearance, Refusal> {
        self.clear_for(Runner::Caller, caller, tool.name(), Ok(tool), arguments.into()).await
    }

    /// Steps 1 to 4 for a registered tool that another process on this home will run. That passes the
    /// clearance's `permit` to [`Caller::permit`], and dispatches the same call.
    pub async fn reserve(&self, caller: &Caller, call: ToolCall) -> Result<Clearance, Refusal> {
        let tool = self.tools.find(&call.name).map(AsRef::as_ref);
        self.clear_for(Runner::PermitHolder, caller, &call.name, tool, call.arguments).await
    }

    /// Like [`Self::reserve`], for a tool that is registered on a worker's machine.
    #[cfg(feature = "server")]
    pub(crate) async fn reserve_described(
        &self,
        caller: &Caller,
        tool: &ToolSpec,
        arguments: Arguments,
    ) -> Result<Clearance, Refusal> {
        self.clear_for(Runner::PermitHolder, caller, tool.name(), Ok(tool), arguments).await
    }

    async fn clear_for(
        &self,
        runner: Runner,
        caller: &Caller,
        name: &str,
        tool: Result<&ToolSpec, String>,
        arguments: Arguments,
    ) -> Result<Clearance, Refusal> {
        let caller = &*self.under_lease(caller).await?;
        let (_, call) = self.admit(caller, name, tool, arguments, runner).await?;
        Ok(self.authorize(call).await?.hand_over().await)
    }

    /// Steps 6 and 7 for a call that [`Self::gate`] cleared, in this process or another.
    pub async fn report(&self, call: &str, result: Result<Value, String>) -> Result<ToolResult, Unreported> {
        self.report_outcome(None, call, result.into()).await
    }

    /// Like [`Self::report`], but only for one of this caller's own calls, named by its id or its [`Caller::reference`].
    pub async fn report_for(
        &self,
        caller: &Caller,
        call: &str,
        outcome: Outcome,
    ) -> Result<ToolResult, Unreported> {
        self.report_outcome(Some(caller), call, outcome).await
    }

    pub(crate) async fn report_outcome(
        &self,
        caller: Option<&Caller>,
        call: &str,
        mut outcome: Outcome,
    ) -> Result<ToolResult, Unreported> {
        if let Some(server) = &self.core.server {
            outcome.changes = self.changes_of(caller, call, outcome.changes.take()).await;
            return server.report(caller, call, outcome).await;
        }
        let mut gated = self.gated_call(caller, call).await?;
        self.recall_arguments(&mut gated).await?;
        let changes = self.changes_of(caller, gated.id(), outcome.changes.take()).await;
        let screened = self.screen_result(&gated.origin(&self.core.redactor), outcome.into()).await;
        self.record_reported(&gated, screened, changes).await
    }

    /// Applies the `pre_input` rules to text on its way to the model.
    ///
    /// If the caller names a [run](Caller::run), a text that passes is that run's message from its user, and
    /// `trusted` matches rely on its words. Screen any other text, such as a document, without a run.
    pub async fn screen_input(&self, caller: &Caller, text: &str) -> Result<Screened, Refusal> {
        self.screen_text(caller, Hook::PreInput, text).await
    }

    /// Applies the `pre_output` rules to the model's reply.
    pub async fn screen_output(&self, caller: &Caller, text: &str) -> Result<Screened, Refusal> {
        self.screen_text(caller, Hook::PreOutput, text).await
    }
}
