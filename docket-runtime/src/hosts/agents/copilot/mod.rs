//! Copilot CLI.

mod mcp_names;
mod rules;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::hosts::hook::after::CommandEnd;
use crate::hosts::hook::reply::{as_text, without_nulls};
use crate::hosts::host::{Host, Profile};
use crate::hosts::setup::settings::{path_in_variable, repository_root};

pub(in crate::hosts) const PROFILE: Profile = Profile {
    name: "copilot",
    program: "copilot",
    timeout_seconds: 30,
    has_own_sandbox: false,
    can_mask_commands: true,

    settings_folder: ".copilot",
    moved_settings: || path_in_variable("COPILOT_HOME"),
    project_folder: ".github",
    hook_file: "hooks/docket.json",
    hook_file_version: Some(1),
    hook_entry: |line, seconds| json!({"type": "command", "bash": line, "timeoutSec": seconds}),
    events: &["preToolUse", "postToolUse", "postToolUseFailure"],
    prompt_event: "userPromptSubmitted",
    loads_hooks_from_above: true,
    runs_claude_code_hooks: true,
    off_switches: &[("disableAllHooks", true)],
    switch_files: |project, hook_file| Ok([settings_files(project)?, vec![hook_file.to_owned()]].concat()),

    project: |_, _| Ok(None),
    can_prompt: |_| true,
    command_end,
    reply_before: |permission, input| {
        let (word, reason) = permission.into_words();
        without_nulls(
            json!({"permissionDecision": word, "permissionDecisionReason": reason, "modifiedArgs": input}),
        )
    },
    reply_after: |_, screened| json!({"modifiedResult": {"resultType": "success", "textResultForLlm": as_text(screened, "textResultForLlm")}}),

    bookkeeping_tools: "report_intent update_todo ask_user task_complete exit_plan_mode fetch_copilot_cli_documentation",
    harmless_tools: "read_bash list_bash stop_bash read_powershell list_powershell stop_powershell read_agent
        list_agents write_agent sql session_store_sql",
    tool_prefixes: &[],
    mcp_names: mcp_names::names,
    is_note: |_, path, _| matches!(path, ["session-state", _, "plan.md"] | ["session-state", _, "files", ..]),
    verdict: |call| rules::verdict(call, &call.process()?),
};

/// A later file overrides an earlier one.
fn settings_files(project: &Path) -> Result<Vec<PathBuf>, String> {
    let project = repository_root(project).unwrap_or(project);
    let (own, projects) = (Host::Copilot.settings_folder()?, project.join(".github/copilot"));
    Ok(vec![
        own.join("config.json"),
        own.join("settings.json"),
        projects.join("settings.json"),
        projects.join("settings.local.json"),
    ])
}

/// The text ends with a mark such as `<shellId: 0 completed with exit code 2>`.
fn command_end(result: &Value) -> CommandEnd {
    // The second name is the one that Claude Code's hooks are given.
    let text = result["textResultForLlm"].as_str().or(result["text_result_for_llm"].as_str());
    let code =
        |text: &str| text.trim_end().strip_suffix('>')?.rsplit_once(" with exit code ")?.1.parse().ok();
    CommandEnd { exit_code: text.and_then(code), timed_out: false }
}
