//! What the checkpoint gives back, and its shapes for model APIs.

use serde::Serialize;
use serde_json::{Value, json};

use super::Refusal;
use crate::base::ids::{CallId, PermitToken, RequestToken};
use crate::rules::policy::Action;
use crate::rules::shell::SandboxAccess;

/// How a call ended.
#[derive(Debug, Clone, Serialize, serde::Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct ToolResult {
    /// The provider's id for the call.
    pub id: String,
    /// The call's id in the log.
    pub call: CallId,
    /// The tool's screened result, or why there is none.
    pub output: Result<Value, CallError>,
    /// The arguments that an approver changed before the tool ran.
    pub changes: crate::approval::Changes,
    /// For the app, not the model: the messages of `warn` rules, and a failure to record the outcome.
    pub warnings: Vec<String>,
}

/// Why a call has no result.
#[derive(Debug, Clone, Serialize, serde::Deserialize, thiserror::Error, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CallError {
    /// The tool did not run.
    #[error(transparent)]
    Refused(Refusal),
    /// The tool ran, and failed, panicked or timed out. Secrets in the message are masked.
    #[error("ERROR: {0}")]
    Failed(String),
    /// The tool ran, but its result did not pass the `post_tool_call` rules.
    #[error("{0}. The tool did run; only its result is withheld")]
    Withheld(Refusal),
}

impl ToolResult {
    pub(crate) fn of(call: CallId, output: Result<Value, CallError>) -> Self {
        Self { id: String::new(), call, output, changes: Default::default(), warnings: Vec::new() }
    }

    pub(crate) fn refused(refusal: Refusal) -> Self {
        Self::of(refusal.call.clone(), Err(CallError::Refused(refusal)))
    }

    pub(super) fn answering(self, id: String) -> Self {
        Self { id, ..self }
    }

    /// The refusal, if the tool did not run.
    pub fn refusal(&self) -> Option<&Refusal> {
        if let Err(CallError::Refused(refusal)) = &self.output { Some(refusal) } else { None }
    }

    /// What the model should read.
    pub fn text(&self) -> String {
        let text = match &self.output {
            Ok(Value::String(text)) => text.clone(),
            Ok(other) => other.to_string(),
            Err(error) => error.to_string(),
        };
        if self.changes.is_empty() {
            return text;
        }
        format!(
            "{}.\n{text}",
            crate::rules::render::render_call(
                "NOTE: the approver changed this call, so it ran with",
                &self.changes.clone().into()
            )
        )
    }

    /// A `tool` message for OpenAI's Chat Completions API.
    pub fn to_openai(&self) -> Value {
        json!({"role": "tool", "tool_call_id": self.id, "content": self.text()})
    }

    /// A `function_call_output` item for OpenAI's Responses API.
    pub fn to_openai_responses(&self) -> Value {
        json!({"type": "function_call_output", "call_id": self.id, "output": self.text()})
    }

    /// A `tool_result` block for Anthropic's Messages API.
    pub fn to_anthropic(&self) -> Value {
        json!({"type": "tool_result", "tool_use_id": self.id, "content": self.text(), "is_error": self.output.is_err()})
    }
}

/// The checkpoint's yes, to a caller that runs the tool itself.
#[derive(Debug, Clone, Serialize, serde::Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Clearance {
    /// The arguments that an approver changed. The tool must run with these.
    pub changes: crate::approval::Changes,
    /// The call's id, for reporting its outcome.
    pub call: CallId,
    /// The name of the call's run, as the log has it. For a call without a run, that is the call's id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_name: Option<String>,
    /// The verdict; `require_approval` if a person granted it.
    pub action: Action,
    /// The rules that applied.
    pub rules: Vec<String>,
    /// Why.
    pub reason: String,
    /// The request that was granted, if any.
    pub token: Option<RequestToken>,
    /// The messages of `warn` rules.
    pub warnings: Vec<String>,
    /// For docket's own `bash`: what the command gets beyond the sandbox.
    #[serde(default, skip_serializing_if = "SandboxAccess::is_empty")]
    pub access: SandboxAccess,
    /// For docket's own `bash` on another machine: the hosts that answers for its run or project let it reach.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lasting_hosts: Vec<String>,
    /// For docket's own `fetch`: whether it may reach a private address.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub private_network: bool,
    /// Whether a caller with a prompt of its own may skip it: a person granted the call, or else a rule
    /// allows it or it only reads the workspace, and it runs no code outside the sandbox.
    pub vouched: bool,
    /// Only for [`Caller::with_own_prompt`](crate::Caller::with_own_prompt): the tool must not run until a person says so there.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub must_ask: bool,
    /// Only from [`Checkpoint::reserve`](super::Checkpoint::reserve).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub permit: Option<PermitToken>,
}

/// Text that passed its rules.
#[derive(Debug, Clone, Serialize, serde::Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Screened {
    /// The text to pass on, with what `redact` rules matched masked.
    pub text: String,
    /// The messages of `warn` rules.
    pub warnings: Vec<String>,
}
