//! What a host tells its hook, in one form for all hosts.

use std::path::PathBuf;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::hosts::Host;

#[derive(Clone, PartialEq)]
pub(crate) enum Phase {
    Before,
    After(Result<Value, String>),
}

#[derive(Clone)]
pub(crate) struct Event {
    pub phase: Phase,
    pub tool: String,
    pub input: Value,
    pub project: PathBuf,
    /// Where relative paths start.
    pub folder: PathBuf,
    /// Whether the host would surely put an "ask" to a person.
    pub can_prompt: bool,
    /// Whether the host would run the tool with the input that a reply gives.
    pub can_rewrite: bool,
    /// The host's id for the conversation, which docket calls a run.
    pub session: String,
    /// The host's permission mode, if it tells its hooks.
    pub mode: Option<String>,
    /// The event as the host sent it, without the tool's result.
    pub raw: Value,
}

/// The tool of an event for a slash command that a person typed. Claude Code names the event so.
pub(crate) const TYPED_COMMAND: &str = "UserPromptExpansion";
/// The tool of the event for a conversation's end. No host would let a real tool have this name.
pub(crate) const SESSION_END: &str = "\0session end";
/// The same for the event that reports a prompt.
pub(crate) const USER_PROMPT: &str = "\0user prompt";
const RESULT_FIELDS: &[&str] = &["tool_response", "tool_output", "toolResult", "tool_result"];

impl Event {
    /// `None` for an event that docket has no use for.
    pub fn parse(host: Host, text: &str) -> Result<Option<Self>, String> {
        Self::parse_exactly(host, text).or_else(|fault| {
            // A host that cuts a long result may leave half of a surrogate pair, which JSON text cannot hold.
            // That is mended in a result, but never in a call, which must be judged as it will run.
            let mended = "89abcdef"
                .chars()
                .fold(text.to_owned(), |text, digit| text.replace(&format!("\\ud{digit}"), "\\uf8"));
            Self::parse_exactly(host, &mended)
                .ok()
                .flatten()
                .filter(|event| event.phase != Phase::Before)
                .map(Some)
                .ok_or(fault)
        })
    }

    fn parse_exactly(host: Host, text: &str) -> Result<Option<Self>, String> {
        let unreadable = |why: &dyn std::fmt::Display| {
            format!("this is not a tool event of {host} ({why}); check the hook's host")
        };
        let mut raw: Value =
            serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| unreadable(&error))?;
        let result =
            RESULT_FIELDS.iter().find_map(|name| raw.get_mut(name).map(Value::take)).unwrap_or_default();
        let field = |names: &[&str]| names.iter().find_map(|name| raw.get(name)).cloned().unwrap_or_default();
        let text = |name: &str| raw[name].as_str().filter(|text| !text.is_empty());
        let error = field(&["error", "error_message"]);
        let name = text("hook_event_name").unwrap_or_default().to_lowercase();
        if [SESSION_END, USER_PROMPT].iter().any(|name| field(&["tool_name", "toolName"]) == *name) {
            return Err(unreadable(&"its tool has no real name"));
        }
        let (tool, input) = match name.as_str() {
            "beforeshellexecution" => ("Shell".into(), json!({"command": raw["command"]})),
            "beforereadfile" => ("Read".into(), json!({"file_path": raw["file_path"]})),
            "userpromptexpansion" => {
                (TYPED_COMMAND.into(), json!({"skill": raw["command_name"], "args": raw["command_args"]}))
            }
            "sessionend" => (SESSION_END.into(), Value::Null),
            "userpromptsubmit" | "userpromptsubmitted" | "beforesubmitprompt" | "beforeagent" => {
                (USER_PROMPT.into(), Value::Null)
            }
            // Copilot does not name its events.
            "" if raw["prompt"].is_string() && field(&["tool_name", "toolName"]).is_null() => {
                (USER_PROMPT.into(), Value::Null)
            }
            "" if text("reason").is_some() && field(&["tool_name", "toolName"]).is_null() => {
                (SESSION_END.into(), Value::Null)
            }
            _ => (field(&["tool_name", "toolName"]), field(&["tool_input", "toolArgs"])),
        };
        let is_after = name.starts_with("post")
            || name.starts_with("after")
            || (name.is_empty() && !(result.is_null() && error.is_null()));
        let is_before = !is_after
            && (name.is_empty()
                || ["pretooluse", "beforetool", "beforemcpexecution"].contains(&name.as_str()));
        let tool = match tool.as_str() {
            Some(_) if name == "permissionrequest" => return Ok(None),
            Some(tool) if name == "beforemcpexecution" => format!("MCP:{tool}"),
            Some(tool) => {
                match (raw["mcp_context"]["server_name"].as_str(), raw["mcp_context"]["tool_name"].as_str()) {
                    (Some(server), Some(tool)) => format!("mcp__{server}__{tool}"),
                    _ => tool.to_owned(),
                }
            }
            None if is_before => return Err(unreadable(&"it names no tool")),
            None => return Ok(None),
        };
        // Some hosts send the arguments as text, and a patch is only text.
        let input = match input {
            Value::String(text) => {
                serde_json::from_str(&text).ok().filter(Value::is_object).unwrap_or(json!({"input": text}))
            }
            Value::Null => json!({}),
            Value::Object(_) => input,
            _ => return Err(unreadable(&"the tool's input is not an object")),
        };
        let phase = match error {
            _ if !is_after || tool == SESSION_END => Phase::Before,
            Value::String(message) if result.is_null() => Phase::After(Err(message)),
            _ => Phase::After(Ok(result)),
        };
        let project = (host.profile().project)(&raw, &input).map_err(|error| unreadable(&error))?;
        let project = project.unwrap_or_else(|| text("cwd").unwrap_or(".").into());
        let can_prompt = (host.profile().can_prompt)(text("permission_mode"));
        Ok(Some(Self {
            phase,
            tool,
            input,
            folder: text("cwd").map(PathBuf::from).unwrap_or_default(),
            project,
            can_prompt,
            can_rewrite: name != "beforeshellexecution",
            session: field(&["session_id", "sessionId", "conversation_id"])
                .as_str()
                .unwrap_or_default()
                .into(),
            mode: text("permission_mode").or(text("permissionMode")).map(str::to_owned),
            raw,
        }))
    }

    /// A name for the call that is the same in the events before and after it, so that its outcome finds it.
    pub fn reference(&self) -> String {
        let id = &self.raw["tool_use_id"];
        let mut call = if id.is_null() { self.input.clone() } else { id.clone() };
        call.sort_all_objects();
        hex::encode(Sha256::digest(json!([self.session, self.tool, call]).to_string()))
    }
}
