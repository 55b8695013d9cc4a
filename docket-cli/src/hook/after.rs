//! Records how a call ended, and screens its result.

use docket_runtime::api::{Backend, Failed};
use docket_runtime::policy::SHELL_TOOL;
use docket_runtime::{ApprovalMode, CallError, SecretLines, ToolResult};
use serde_json::{Value, json};

use super::event::Event;
use super::gate::Gate;
use super::tools::Call;
use crate::failure::Failure;

impl Gate {
    pub(super) async fn after(
        &self,
        event: &Event,
        call: &Call,
        result: &Result<Value, String>,
    ) -> Result<Option<Value>, Failure> {
        let backend = self.options.server.open(&self.home)?;
        let outcome = self.without_secret_lines(event, call, result.clone())?;
        let caller = self.caller_in(event, call);
        let reported = match backend.report(Some(&caller), &event.reference(), outcome.clone().into()).await {
            Err(Failed::NotFound(_)) if result.is_err() || ran_in_sandbox(call) => return Ok(None),
            Err(Failed::NotFound(_)) => self.report_unmatched(&backend, event, call, outcome).await,
            reported => reported,
        };
        let screened = reported.map(|reported| reported.output).or_else(|failed| match failed {
            Failed::Refused(refusal) => Ok(Err(CallError::Withheld(refusal))),
            other => Err(other),
        })?;
        Ok(match (result, screened) {
            (Ok(original), Ok(screened)) if screened != *original => {
                Some(self.host.replacement(original, Ok(screened)))
            }
            (Ok(original), Err(error)) => Some(self.host.replacement(original, Err(error.to_string()))),
            // No host lets a hook replace an error.
            _ => None,
        })
    }

    /// A search of a folder also reads the secret files in it, which no rule has judged.
    fn without_secret_lines(
        &self,
        event: &Event,
        call: &Call,
        mut outcome: Result<Value, String>,
    ) -> Result<Result<Value, String>, Failure> {
        let line = call.arguments["command"].as_str().filter(|_| call.tool == SHELL_TOOL);
        if call.tool != "grep" && !line.is_some_and(SecretLines::may_be_needed_for) {
            return Ok(outcome);
        }
        let rehearsal = self.rehearsal()?;
        if let Some(mut secrets) = SecretLines::of(&rehearsal, &self.caller_in(event, call), call.sample()) {
            match &mut outcome {
                Ok(result) => secrets.hide_in_value(result),
                Err(message) => *message = secrets.hide_in(message),
            }
        }
        Ok(outcome)
    }

    /// Screens a result whose call docket has no record of, as when another hook changed its input.
    async fn report_unmatched(
        &self,
        backend: &Backend,
        event: &Event,
        call: &Call,
        outcome: Result<Value, String>,
    ) -> Result<ToolResult, Failed> {
        let stand_in = Call::harmless("tool_result", json!({"of": call.tool}));
        let caller = self.caller_in(event, call).approval(ApprovalMode::Refuse);
        let clearance = backend.gate(&caller, stand_in.sample()).await?;
        backend.report(None, &clearance.call, outcome.into()).await
    }
}

/// Such a command has screened and recorded its own outcome. No agent may bring a permit itself.
fn ran_in_sandbox(call: &Call) -> bool {
    call.tool == SHELL_TOOL
        && call.arguments["command"].as_str().is_some_and(|line| line.contains(" --permit "))
}
