//! Codex CLI, whose hooks are modelled on Claude Code's.

mod permissions;
pub(crate) mod relay;
mod rules;
pub(crate) mod takeover;
mod transcript;

use std::path::Path;

use serde_json::{Value, json};

use super::claude_code;
use crate::hosts::hook::after::CommandEnd;
use crate::hosts::hook::reply::{Permission, as_text};
use crate::hosts::host::{Host, Profile};
use crate::hosts::host_rules::process::HostProcess;
use crate::hosts::setup::settings::{self, path_in_variable};
use crate::hosts::tools::mcp_spellings;

pub(in crate::hosts) const PROFILE: Profile = Profile {
    name: "codex",
    program: "codex",
    timeout_seconds: 600,
    has_own_sandbox: true,
    can_mask_commands: true,

    settings_folder: ".codex",
    moved_settings: || path_in_variable("CODEX_HOME"),
    project_folder: ".codex",
    hook_file: "hooks.json",
    hook_file_version: None,
    hook_entry: claude_code::PROFILE.hook_entry,
    events: &["PreToolUse", "PostToolUse"],
    prompt_event: "UserPromptSubmit",
    loads_hooks_from_above: true,
    runs_claude_code_hooks: false,
    off_switches: &[("features.hooks", false), ("features.codex_hooks", false)],
    switch_files: |project, _| {
        Ok(vec![Host::Codex.settings_folder()?.join("config.toml"), project.join(".codex/config.toml")])
    },

    // The event's `cwd` is the folder that the model chose for this command. Codex starts its hooks in the project's.
    project: |event, _| is_from_running_codex(event).then(std::env::current_dir).transpose(),
    // It runs the tool when it is told to ask.
    can_prompt: |_| false,
    // It gives its hooks a command's output alone.
    command_end: |_| CommandEnd::default(),
    reply_before: |permission, input| {
        let (word, reason) = match permission {
            // To Codex, "allow" is an error without new input, and needed with it. It skips no prompt there.
            Permission::Allow(_) | Permission::Abstain => (input.as_ref().map(|_| "allow"), None),
            other => other.into_words(),
        };
        claude_code::reply_before(word, reason, input)
    },
    reply_after: |_, screened| json!({"decision": "block", "reason": as_text(screened, "output")}),

    bookkeeping_tools: "update_plan request_user_input request_user_input_async send_message_to_user_async
        send_user_message_async tool_search list_agent_models sleep curr_time get_goal",
    harmless_tools:
        "wait wait_agent list_agents close_agent resume_agent interrupt_agent send_input send_message
        followup_task create_goal update_goal list_mcp_resources list_mcp_resource_templates",
    // Codex joins a tool's namespace to its name with nothing between, as in `clocksleep`.
    tool_prefixes: &["collaboration", "multi_agent_v1", "clock", "goals", "message_user"],
    mcp_names: |event| mcp_spellings(&event.tool, &["_", "-", "."]),
    is_note: |_, _, _| false,
    verdict: |call| rules::verdict(call, &call.process()?),
};

/// False for an event that a person or a script has piped in, from whatever folder.
fn is_from_running_codex(event: &Value) -> bool {
    event["transcript_path"].as_str().is_some_and(|transcript| Path::new(transcript).is_file())
        || HostProcess::find("").is_some_and(|process| process.is_program("codex"))
}

/// Codex notes each hook that the user has trusted under a key that starts with the hook's file.
pub(crate) fn trusts_hooks_in(hook_file: &Path) -> bool {
    let config = Host::Codex
        .settings_folder()
        .and_then(|own| settings::read(&own.join("config.toml")))
        .unwrap_or_default();
    config["hooks"]["state"].as_object().into_iter().flatten().any(|(key, state)| {
        let file = key.split_once(":pre_tool_use:").and_then(|(file, _)| Path::new(file).canonicalize().ok());
        file.as_deref() == Some(hook_file) && state["trusted_hash"].is_string() && state["enabled"] != false
    })
}
