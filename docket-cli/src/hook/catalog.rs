//! What each host's own tools do, as the real programs offer them. `tests/hosts` fails when one offers a tool
//! that is missing here.

use docket_runtime::policy::host_names::TOOLS;

use super::Host;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// It does the work of the docket tool with this name.
    Like(&'static str),
    /// It touches only the conversation, so it is neither judged nor logged.
    Bookkeeping,
    /// It changes only the host's own state, or fetches the result of work that was judged already.
    /// It needs no approval, but it is logged, and its result is screened.
    Harmless,
    /// Its argument of this name is run by, or typed into, a program that may not be bash.
    ForeignCommand(&'static str),
    /// Anything else, which counts as a tool that writes.
    Other,
}

/// Tools that do the work of one of docket's, but are not their host's name for it, as those in [`TOOLS`] are.
/// A rule that names one of these means that tool alone.
const RELATIVES: &[(&str, &[&str])] = &[
    ("bash", &["Monitor"]),
    ("read", &["NotebookRead", "LSP"]),
    ("skill", &["SlashCommand"]),
    ("subagent", &["Workflow"]),
];

/// Each tool with the argument that holds its text.
const FOREIGN_COMMANDS: &[(&str, &str)] = &[
    ("PowerShell", "command"),
    ("powershell", "command"),
    ("local_shell", "command"),
    ("write_bash", "input"),
    ("write_powershell", "input"),
    ("write_stdin", "chars"),
];

/// Codex joins a tool's namespace to its name with nothing between, as in `clocksleep`.
const CODEX_NAMESPACES: &[&str] = &["collaboration", "multi_agent_v1", "clock", "goals", "message_user"];

/// The names are parted by white space.
fn bookkeeping(host: Host) -> &'static str {
    match host {
        Host::ClaudeCode | Host::Cursor => {
            "TodoWrite TodoRead TaskCreate TaskUpdate TaskGet TaskList EnterPlanMode ExitPlanMode
             AskUserQuestion SendUserMessage ToolSearch DeferredToolPlaceholder StructuredOutput
             ReportFindings ProposeGoal ProposeSkills ShowOnboardingRolePicker Sleep RefreshMcpTools
             WaitForMcpServers"
        }
        Host::Codex => {
            "update_plan request_user_input request_user_input_async send_message_to_user_async
             send_user_message_async tool_search list_agent_models sleep curr_time get_goal"
        }
        Host::Gemini => {
            "write_todos ask_user enter_plan_mode exit_plan_mode update_topic get_internal_docs
             complete_task tracker_get_task tracker_list_tasks tracker_visualize"
        }
        Host::Copilot => {
            "report_intent update_todo ask_user task_complete exit_plan_mode fetch_copilot_cli_documentation"
        }
    }
}

fn harmless(host: Host) -> &'static str {
    match host {
        Host::ClaudeCode | Host::Cursor => {
            "BashOutput BashOutputTool TaskOutput AgentOutputTool TaskStop KillShell KillBash ListAgents
             SendMessage ReadNotifications PushNotification ScheduleWakeup CronList CronCreate CronDelete
             ListMcpResourcesTool"
        }
        Host::Codex => {
            "wait wait_agent list_agents close_agent resume_agent interrupt_agent send_input send_message
             followup_task create_goal update_goal list_mcp_resources list_mcp_resource_templates"
        }
        Host::Gemini => {
            "read_background_output list_background_processes list_mcp_resources tracker_create_task
             tracker_update_task tracker_add_dependency"
        }
        Host::Copilot => {
            "read_bash list_bash stop_bash read_powershell list_powershell stop_powershell read_agent
             list_agents write_agent sql session_store_sql"
        }
    }
}

pub fn kind_of(host: Host, name: &str) -> Kind {
    let namespaces = if host == Host::Codex { CODEX_NAMESPACES } else { &[] };
    let name = namespaces.iter().find_map(|namespace| name.strip_prefix(namespace)).unwrap_or(name);
    let is_in = |names: &str| names.split_whitespace().any(|listed| listed == name);
    if let Some((tool, _)) = TOOLS.iter().chain(RELATIVES).find(|(_, names)| names.contains(&name)) {
        Kind::Like(tool)
    } else if let Some((_, argument)) = FOREIGN_COMMANDS.iter().find(|(tool, _)| *tool == name) {
        Kind::ForeignCommand(argument)
    } else if is_in(bookkeeping(host)) {
        Kind::Bookkeeping
    } else if is_in(harmless(host)) {
        Kind::Harmless
    } else {
        Kind::Other
    }
}
