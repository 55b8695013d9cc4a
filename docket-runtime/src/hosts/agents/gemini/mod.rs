//! Gemini CLI.

mod rules;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::hosts::hook::after::CommandEnd;
use crate::hosts::hook::reply::{as_text, without_nulls};
use crate::hosts::host::{Host, Profile};
use crate::hosts::setup::settings::path_in_variable;

const SYSTEM_FOLDER: &str =
    if cfg!(target_os = "macos") { "/Library/Application Support/GeminiCli" } else { "/etc/gemini-cli" };

pub(in crate::hosts) const PROFILE: Profile = Profile {
    name: "gemini",
    program: "gemini",
    timeout_seconds: 60,
    has_own_sandbox: false,
    can_mask_commands: true,

    settings_folder: ".gemini",
    moved_settings: || path_in_variable("GEMINI_CLI_HOME").map(|home| home.join(".gemini")),
    project_folder: ".gemini",
    hook_file: "settings.json",
    hook_file_version: None,
    hook_entry: |line, seconds| {
        let handler =
            json!({"name": "docket", "type": "command", "command": line, "timeout": seconds * 1000});
        json!({"matcher": ".*", "hooks": [handler]})
    },
    events: &["BeforeTool", "AfterTool"],
    prompt_event: "BeforeAgent",
    loads_hooks_from_above: false,
    runs_claude_code_hooks: false,
    off_switches: &[("hooksConfig.enabled", false)],
    switch_files: |project, _| settings_files(project),

    project: |_, _| Ok(None),
    can_prompt: |_| true,
    command_end,
    reply_before: |permission, input| {
        let (word, reason) = permission.into_words();
        let rewrite = input.map(|input| json!({"hookEventName": "BeforeTool", "tool_input": input}));
        without_nulls(json!({"decision": word, "reason": reason, "hookSpecificOutput": rewrite}))
    },
    reply_after: |_, screened| json!({"decision": "deny", "reason": as_text(screened, "llmContent")}),

    bookkeeping_tools: "write_todos ask_user enter_plan_mode exit_plan_mode update_topic get_internal_docs
        complete_task tracker_get_task tracker_list_tasks tracker_visualize",
    harmless_tools: "read_background_output list_background_processes list_mcp_resources tracker_create_task
        tracker_update_task tracker_add_dependency",
    tool_prefixes: &[],
    mcp_names: |_| None,
    is_note: |_, path, writes| match path {
        ["tmp", _, "plans" | "memory", name] | ["tmp", _, _, "plans", name] => {
            !writes || name.ends_with(".md")
        }
        ["tmp", _, "plans" | "memory"] | ["tmp", _, _, "plans"] | ["tmp", _, "tool-outputs", ..] => !writes,
        _ => false,
    },
    verdict: |call| rules::verdict(call, &call.process()?),
};

/// A later file overrides an earlier one.
fn settings_files(project: &Path) -> Result<Vec<PathBuf>, String> {
    let system = path_in_variable("GEMINI_CLI_SYSTEM_SETTINGS_PATH")
        .unwrap_or_else(|| Path::new(SYSTEM_FOLDER).join("settings.json"));
    let defaults = path_in_variable("GEMINI_CLI_SYSTEM_DEFAULTS_PATH")
        .unwrap_or_else(|| system.with_file_name("system-defaults.json"));
    Ok(vec![defaults, Host::Gemini.hook_file(None)?, Host::Gemini.hook_file(Some(project))?, system])
}

/// A few labelled lines follow the command's output. `Exit Code: 2` is among them only if the command failed.
fn command_end(result: &Value) -> CommandEnd {
    let text = result["llmContent"].as_str().unwrap_or_default();
    let is_label = |line: &&str| {
        ["Exit Code: ", "Signal: ", "Background PIDs: ", "Process Group PGID: ", "</"]
            .iter()
            .any(|label| line.starts_with(label))
    };
    let number = |label| {
        text.lines()
            .rev()
            .take_while(is_label)
            .find_map(|line| line.strip_prefix::<&str>(label)?.parse::<i64>().ok())
    };
    let timeout = "Command was automatically cancelled because it exceeded the timeout";
    CommandEnd {
        // A shell gives a command that a signal has ended the status 128 plus that signal.
        exit_code: number("Exit Code: ").or_else(|| number("Signal: ")?.checked_add(128)),
        timed_out: text
            .lines()
            .find(|line| !line.starts_with('<'))
            .is_some_and(|line| line.starts_with(timeout)),
    }
}
