//! Cursor.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::claude_code;
use crate::hosts::hook::after::CommandEnd;
use crate::hosts::hook::reply::{as_text, without_nulls};
use crate::hosts::host::Profile;

pub(in crate::hosts) const PROFILE: Profile = Profile {
    name: "cursor",
    program: "cursor-agent",
    // Cursor does not publish its limit.
    timeout_seconds: 30,
    has_own_sandbox: true,
    can_mask_commands: false,

    settings_folder: ".cursor",
    moved_settings: || None,
    project_folder: ".cursor",
    hook_file: "hooks.json",
    hook_file_version: Some(1),
    hook_entry: |line, seconds| json!({"command": line, "timeout": seconds, "failClosed": true}),
    events: &["preToolUse", "postToolUse", "postToolUseFailure"],
    prompt_event: "beforeSubmitPrompt",
    loads_hooks_from_above: true,
    runs_claude_code_hooks: true,
    off_switches: &[],
    switch_files: |_, _| Ok(Vec::new()),

    project: |event, input| Ok(workspace_root(event, input)),
    // It runs the tool when it is told to ask.
    can_prompt: |_| false,
    command_end: |result| {
        // Its result is JSON inside a string.
        let result: Value = serde_json::from_str(result.as_str().unwrap_or_default()).unwrap_or_default();
        CommandEnd { exit_code: result["exitCode"].as_i64(), timed_out: false }
    },
    reply_before: |permission, input| {
        let (word, reason) = permission.into_words();
        let reason = reason.filter(|_| word != Some("allow"));
        let reply = json!({"permission": word, "user_message": reason, "agent_message": reason, "updated_input": input});
        // Unlike the other hosts, it gets an object even when docket has nothing to say.
        Some(without_nulls(reply).unwrap_or(json!({})))
    },
    reply_after: |_, screened| json!({"updated_mcp_tool_output": {"content": [{"type": "text", "text": as_text(screened, "output")}]}}),

    bookkeeping_tools: claude_code::PROFILE.bookkeeping_tools,
    harmless_tools: claude_code::PROFILE.harmless_tools,
    tool_prefixes: &[],
    mcp_names: |_| None,
    is_note: |_, _, _| false,
    verdict: |_| Err("Cursor keeps its rules where docket cannot read them".into()),
};

/// A window can have several folders open. This is the one that holds the call's file or folder, or else the first.
fn workspace_root(event: &Value, input: &Value) -> Option<PathBuf> {
    let place = input["file_path"].as_str().or(input["path"].as_str()).or(event["cwd"].as_str());
    let place = Path::new(place.unwrap_or_default());
    let roots = event["workspace_roots"].as_array()?.iter().filter_map(Value::as_str);
    roots.min_by_key(|root| !place.starts_with(root)).map(PathBuf::from)
}
