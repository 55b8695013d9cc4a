//! What a hook tells its host.

use serde_json::{Value, json};

use super::Host;

pub enum Decision {
    /// Skips the host's own prompt.
    Allow(String),
    /// Leaves the choice to the host.
    Abstain,
    Ask(String),
    Deny(String),
}

impl Host {
    /// The answer before a tool runs. `input` replaces the tool's own.
    pub fn decision(self, decision: Decision, input: Option<Value>) -> Option<Value> {
        let (word, reason) = match decision {
            // To Codex, "allow" is an error without new input, and needed with it. It skips no prompt there.
            Decision::Allow(_) | Decision::Abstain if self == Self::Codex => {
                (input.as_ref().map(|_| "allow"), None)
            }
            Decision::Allow(reason) => (Some("allow"), Some(reason)),
            Decision::Abstain => (None, None),
            Decision::Ask(reason) => (Some("ask"), Some(reason)),
            Decision::Deny(reason) => (Some("deny"), Some(reason)),
        };
        if word.is_none() && input.is_none() && self != Self::Cursor {
            return None;
        }
        Some(match self {
            Self::ClaudeCode | Self::Codex => json!({"hookSpecificOutput": without_nulls(json!({
                "hookEventName": "PreToolUse", "permissionDecision": word, "permissionDecisionReason": reason, "updatedInput": input,
            }))}),
            Self::Gemini => {
                let rewrite = input.map(|input| json!({"hookEventName": "BeforeTool", "tool_input": input}));
                without_nulls(json!({"decision": word, "reason": reason, "hookSpecificOutput": rewrite}))
            }
            Self::Cursor => {
                let reason = reason.filter(|_| word != Some("allow"));
                without_nulls(
                    json!({"permission": word, "user_message": reason, "agent_message": reason, "updated_input": input}),
                )
            }
            Self::Copilot => without_nulls(
                json!({"permissionDecision": word, "permissionDecisionReason": reason, "modifiedArgs": input}),
            ),
        })
    }

    /// The answer after a tool ran, when the model must get a masked result, or only the reason why it gets none.
    pub fn replacement(self, original: &Value, screened: Result<Value, String>) -> Value {
        let text = |field: &str| match screened.as_ref().map(|result| result.get(field).unwrap_or(result)) {
            Ok(Value::String(text)) | Err(text) => text.clone(),
            Ok(other) => other.to_string(),
        };
        match self {
            Self::ClaudeCode => {
                let output = screened.unwrap_or_else(|why| overwritten(original, &why));
                json!({"hookSpecificOutput": {"hookEventName": "PostToolUse", "updatedToolOutput": output}})
            }
            Self::Codex => json!({"decision": "block", "reason": text("output")}),
            Self::Gemini => json!({"decision": "deny", "reason": text("llmContent")}),
            Self::Cursor => {
                json!({"updated_mcp_tool_output": {"content": [{"type": "text", "text": text("output")}]}})
            }
            Self::Copilot => {
                json!({"modifiedResult": {"resultType": "success", "textResultForLlm": text("textResultForLlm")}})
            }
        }
    }
}

fn without_nulls(mut object: Value) -> Value {
    object.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    object
}

/// Claude Code ignores a replacement that has another shape.
fn overwritten(value: &Value, why: &str) -> Value {
    match value {
        Value::String(text) if !text.is_empty() => why.into(),
        Value::Array(items) => items.iter().take(1).map(|item| overwritten(item, why)).collect(),
        Value::Object(fields) => {
            let is_tag = |name: &str, value: &Value| {
                matches!(name, "type" | "mode") && value.as_str().is_some_and(|tag| tag.len() < 32)
            };
            let field = |(name, value): (&String, &Value)| {
                (name.clone(), if is_tag(name, value) { value.clone() } else { overwritten(value, why) })
            };
            Value::Object(fields.iter().map(field).collect())
        }
        other => other.clone(),
    }
}
