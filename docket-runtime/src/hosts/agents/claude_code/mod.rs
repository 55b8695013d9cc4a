//! Claude Code.

mod rules;
pub(crate) mod skills;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::hosts::hook::after::CommandEnd;
use crate::hosts::hook::event::Event;
use crate::hosts::hook::reply::without_nulls;
use crate::hosts::host::{Host, Profile};
use crate::hosts::setup::settings::{files_in, path_in_variable};
use crate::hosts::tools::mcp_spellings;

const SYSTEM_FOLDER: &str =
    if cfg!(target_os = "macos") { "/Library/Application Support/ClaudeCode" } else { "/etc/claude-code" };

pub(in crate::hosts) const PROFILE: Profile = Profile {
    name: "claude-code",
    program: "claude",
    timeout_seconds: 600,
    has_own_sandbox: false,
    can_mask_commands: false,

    settings_folder: ".claude",
    moved_settings: || path_in_variable("CLAUDE_CONFIG_DIR"),
    project_folder: ".claude",
    hook_file: "settings.json",
    hook_file_version: None,
    hook_entry: |line, seconds| json!({"matcher": ".*", "hooks": [{"type": "command", "command": line, "timeout": seconds}]}),
    events: &["PreToolUse", "PostToolUse", "PostToolUseFailure", "UserPromptExpansion"],
    prompt_event: "UserPromptSubmit",
    loads_hooks_from_above: false,
    runs_claude_code_hooks: false,
    off_switches: &[("disableAllHooks", true), ("allowManagedHooksOnly", true)],
    switch_files: |project, _| {
        let mut files = vec![Host::ClaudeCode.hook_file(None)?, Host::ClaudeCode.hook_file(Some(project))?];
        files.push(project.join(".claude/settings.local.json"));
        files.extend(managed_files()?);
        Ok(files)
    },

    project: |_, _| Ok(std::env::var("CLAUDE_PROJECT_DIR").ok().map(PathBuf::from)),
    can_prompt: |mode| matches!(mode, Some("default" | "acceptEdits" | "plan" | "auto")),
    command_end,
    reply_before: |permission, input| {
        let (word, reason) = permission.into_words();
        reply_before(word, reason, input)
    },
    reply_after: |original, screened| {
        let output = screened.unwrap_or_else(|why| overwritten(original, &why));
        json!({"hookSpecificOutput": {"hookEventName": "PostToolUse", "updatedToolOutput": output}})
    },

    bookkeeping_tools: "TodoWrite TodoRead TaskCreate TaskUpdate TaskGet TaskList EnterPlanMode ExitPlanMode
        AskUserQuestion SendUserMessage ToolSearch DeferredToolPlaceholder StructuredOutput
        ReportFindings ProposeGoal ProposeSkills ShowOnboardingRolePicker Sleep RefreshMcpTools
        WaitForMcpServers",
    harmless_tools:
        "BashOutput BashOutputTool TaskOutput AgentOutputTool TaskStop KillShell KillBash ListAgents
        SendMessage ReadNotifications PushNotification ScheduleWakeup CronList CronCreate CronDelete
        ListMcpResourcesTool TeamCreate TeamDelete",
    tool_prefixes: &[],
    mcp_names: |event| mcp_spellings(&event.tool, &["_", "."]),
    is_note,
    verdict: |call| Ok(rules::verdict(call, &call.process()?)),
};

/// Cursor and Copilot also run Claude Code's hooks. Their events differ in a few fields.
pub(crate) fn sender_of(event: &Event) -> Host {
    let has = |field: &str| event.raw.get(field).is_some();
    if has("cursor_version") || has("conversation_id") {
        Host::Cursor
    } else if has("timestamp") && event.mode.is_none() {
        Host::Copilot
    } else {
        Host::ClaudeCode
    }
}

/// Whether a person is at its prompt.
pub(crate) fn is_interactive() -> bool {
    std::env::var("CLAUDE_CODE_ENTRYPOINT").is_ok_and(|entry| entry == "cli")
}

/// What an organisation sets: on the machine, and in the copy that Claude Code keeps of its server's.
fn managed_files() -> Result<Vec<PathBuf>, String> {
    let system = Path::new(SYSTEM_FOLDER);
    let mut files = vec![system.join("managed-settings.json")];
    files.extend(files_in(&system.join("managed-settings.d"), ".json")?);
    files.push(Host::ClaudeCode.settings_folder()?.join("remote-settings.json"));
    Ok(files)
}

/// A command that fails gives an error's text, which starts with `Exit code 2`. Any other gives an object.
fn command_end(result: &Value) -> CommandEnd {
    let start = || result.as_str().unwrap_or_default().lines().take(2);
    CommandEnd {
        exit_code: start().next().and_then(|line| line.strip_prefix("Exit code ")?.parse().ok()),
        timed_out: start().any(|line| line.starts_with("Command timed out after ")),
    }
}

pub(super) fn reply_before(
    word: Option<&str>,
    reason: Option<String>,
    input: Option<Value>,
) -> Option<Value> {
    if word.is_none() && input.is_none() {
        return None;
    }
    Some(json!({"hookSpecificOutput": without_nulls(json!({
        "hookEventName": "PreToolUse", "permissionDecision": word, "permissionDecisionReason": reason, "updatedInput": input,
    }))}))
}

/// The result with `why` in place of its texts, since Claude Code ignores a replacement that has another shape.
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

fn is_note(event: &Event, path: &[&str], writes: bool) -> bool {
    let is_prose = !writes || path.last().is_some_and(|name| name.ends_with(".md"));
    match path {
        ["plans", _] | ["agent-memory", _, ..] => is_prose,
        ["projects", project, "memory", ..] => is_prose && is_own_project(event, project),
        ["projects", .., "tool-results", _] => !writes,
        _ => false,
    }
}

/// Claude Code names a project's folder after its path. Subfolders and worktrees share their repository's memory.
fn is_own_project(event: &Event, name: &str) -> bool {
    let Some(transcript) = event.raw["transcript_path"].as_str() else { return true };
    let link_to_repository = std::fs::read_to_string(event.project.join(".git")).unwrap_or_default();
    let repository = link_to_repository.strip_prefix("gitdir: ").map(|path| Path::new(path.trim()));
    let is_named_so =
        |folder: &Path| folder.to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-") == name;
    Path::new(transcript).parent().is_some_and(|folder| folder.ends_with(name))
        || repository.into_iter().chain([&*event.project]).flat_map(Path::ancestors).any(is_named_so)
}
