//! Records how a call ended, and screens its result.

use serde_json::{Value, json};

use super::HostHook;
use super::event::Event;
use crate::api::{Backend, Failed};
use crate::checkpoint::{ApprovalMode, CallError, Outcome, ToolResult};
use crate::hosts::Fault;
use crate::hosts::host_rules::HostCall;
use crate::hosts::tools::TranslatedCall;
use crate::hosts::unconfined::SecretLines;

/// How a shell command ended, as far as its host tells.
#[derive(Default)]
pub(crate) struct CommandEnd {
    pub exit_code: Option<i64>,
    pub timed_out: bool,
}

impl HostHook {
    pub(super) async fn after(
        &self,
        event: &Event,
        call: &TranslatedCall,
        result: &Result<Value, String>,
    ) -> Result<Option<Value>, Fault> {
        let backend = self.backend()?;
        let outcome = self.outcome(&backend, event, call, result).await?;
        let (caller, reference) = (self.caller(event, call), event.reference());
        let reported = match backend.report(Some(&caller), &reference, outcome.clone()).await {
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
                Some(self.host.reply_after(original, Ok(screened)))
            }
            (Ok(original), Err(error)) => Some(self.host.reply_after(original, Err(error.to_string()))),
            // No host lets a hook replace an error.
            _ => None,
        })
    }

    async fn outcome(
        &self,
        backend: &Backend,
        event: &Event,
        call: &TranslatedCall,
        result: &Result<Value, String>,
    ) -> Result<Outcome, Fault> {
        let mut outcome = Outcome::from(result.clone());
        if call.line().is_some() {
            let command_end = self.host.sender_of(event).profile().command_end;
            let end = match result {
                Ok(result) => command_end(result),
                Err(message) => command_end(&message.as_str().into()),
            };
            (outcome.exit_code, outcome.timed_out) = (end.exit_code, end.timed_out);
        }
        // A search of a folder also reads the secret files in it, which no rule has judged.
        if call.tool == "grep" || call.line().is_some_and(SecretLines::may_be_needed_for) {
            let rehearsal = self.rehearsal(backend)?;
            if let Some(mut secrets) =
                SecretLines::of(&rehearsal, &self.caller(event, call), call.described())
            {
                secrets.hide_in_value(&mut outcome.result);
                outcome.error = outcome.error.map(|message| secrets.hide_in(&message));
            }
        }
        if let Backend::Local(checkpoint) = backend
            && (call.line().is_some() || matches!(call.tool.as_str(), "read" | "grep"))
        {
            let files = HostCall::new(self.host, event, call).key_files();
            for file in files {
                let policies = checkpoint.policies_async().await?;
                let key = file.lines(&policies, &self.options.role, &call.tool);
                key.hide_in_value(&mut outcome.result);
                outcome.error = outcome.error.map(|message| key.hide_in(&message));
            }
        }
        Ok(outcome)
    }

    /// Screens a result whose call docket has no record of, as when another hook changed its input.
    async fn report_unmatched(
        &self,
        backend: &Backend,
        event: &Event,
        call: &TranslatedCall,
        outcome: Outcome,
    ) -> Result<ToolResult, Failed> {
        let stand_in = TranslatedCall::harmless("tool_result", json!({"of": call.tool}));
        let caller = self.caller(event, call).approval(ApprovalMode::Refuse);
        let clearance = backend.gate(&caller, stand_in.described()).await?;
        backend.report(None, &clearance.call, outcome).await
    }
}

/// `docket exec` has screened and recorded such a command's outcome. An agent cannot pose as one, since the
/// checkpoint refuses a line that brings its own permit, or runs `docket hook`.
fn ran_in_sandbox(call: &TranslatedCall) -> bool {
    call.line().is_some_and(|line| line.contains(" --permit ") || line.contains(" --ticket "))
}
