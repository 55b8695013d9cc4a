//! The checkpoint: the seven steps that stand between a model's call and a tool.
//!
//! 1. Admit: the tool exists, and the arguments fit it.
//! 2. Decide: the most restrictive matching rule wins.
//! 3. Approve: if needed, ask a person. Silence denies.
//! 4. Commit: record the decision. Only this yields a [`Permit`].
//! 5. Run the tool, with exactly the arguments that were judged.
//! 6. Screen the result.
//! 7. Record the outcome.

mod admit;
mod assess;
mod briefing;
mod caller;
mod case;
mod clear;
mod commit;
mod context;
mod course;
mod file_change;
mod guard;
mod handover;
mod hold;
mod leased;
mod memory;
mod outcome;
mod parts;
mod reach;
mod refusal;
mod rehearsal;
mod result;
mod screen;
mod secrets;
mod shared;

use serde_json::Value;

use crate::policy::Hook;
use crate::runtime::Runtime;
use crate::telemetry::Span;
use crate::tool::{Arguments, Ending, ToolCall, ToolSpec};
pub(crate) use assess::Judge;
pub use caller::{ApprovalMode, Caller};
use case::Runner;
#[cfg(feature = "agent")]
pub(crate) use clear::WAITERS;
pub(crate) use commit::{Permit, Receipt};
pub(crate) use context::Context;
#[cfg(feature = "builtin")]
pub(crate) use file_change::replaced;
pub(crate) use handover::PERMITS;
pub(crate) use memory::UNNAMED_RUN;
pub(crate) use outcome::forget_calls_before;
pub use outcome::{Status, Unreported};
pub use refusal::{Refusal, RefusalKind};
pub use rehearsal::{ExampleResult, Rehearsal, Rehearsed};
pub use result::{CallError, Clearance, Screened, ToolResult};
pub(crate) use shared::Shared;

impl Runtime {
    /// Takes a model's call through the checkpoint and, if it passes, runs the tool.
    ///
    /// Whatever happens, the result has text for the model. Dropping the future cancels a pending
    /// request, or a running tool, and records that.
    pub async fn dispatch_tool(&self, caller: &Caller, call: ToolCall) -> ToolResult {
        let ToolCall { id, name, arguments } = call;
        let steps = async {
            let (tool, caller) = (self.tools.find(&name), &*self.under_lease(caller)?);
            let (tool, mut admitted) = self.admit(caller, &name, tool, arguments, Runner::Docket).await?;
            let (permit, decided) = self.decide_and_commit(&mut admitted).await?;
            let context = decided.context(self, &admitted, &permit);
            let span = Span::start("execute_tool", &admitted.label.tool);
            span.set([
                ("gen_ai.tool.name", admitted.label.tool.as_str().into()),
                ("docket.call", admitted.label.call.as_str().into()),
            ]);
            let (receipt, ending) = span
                .around(tool.run(permit, &admitted.arguments, context, self.core.config.limits.tool_timeout))
                .await;
            span.end((ending.status != Status::Ok).then(|| serde_json::json!(ending.status)));
            let screened = self.screen_result(&decided.about(&admitted), ending);
            Ok(self.record(receipt, screened).await)
        };
        steps.await.unwrap_or_else(ToolResult::refused).answering(id)
    }

    /// Steps 1 to 4, for a caller that runs the tool itself, exactly once and with exactly these
    /// arguments. It then tells [`Self::report`] how that ended.
    pub async fn gate(
        &self,
        caller: &Caller,
        tool: &ToolSpec,
        arguments: impl Into<Arguments>,
    ) -> Result<Clearance, Refusal> {
        let caller = &*self.under_lease(caller)?;
        let (_, mut admitted) =
            self.admit(caller, tool.name(), Ok(tool), arguments.into(), Runner::Caller).await?;
        let (permit, _) = self.decide_and_commit(&mut admitted).await?;
        Ok(permit.hand_over())
    }

    /// Steps 6 and 7 for a call that [`Self::gate`] cleared, in this process or another.
    pub async fn report(&self, call: &str, result: Result<Value, String>) -> Result<ToolResult, Unreported> {
        let gated = self.gated_call(call)?;
        let screened = self.screen_result(&gated.about(self), Ending::of(result));
        self.record_reported(&gated, screened).await
    }

    /// Applies the `pre_input` rules to text on its way to the model.
    pub async fn screen_input(&self, caller: &Caller, text: &str) -> Result<Screened, Refusal> {
        self.screen_text(caller, Hook::PreInput, text).await
    }

    /// Applies the `pre_output` rules to the model's reply.
    pub async fn screen_output(&self, caller: &Caller, text: &str) -> Result<Screened, Refusal> {
        self.screen_text(caller, Hook::PreOutput, text).await
    }
}
