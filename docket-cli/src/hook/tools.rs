//! Each host's tools as docket's, so that one policy set governs them all.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::Host;
use super::event::Event;

pub struct Call {
    pub tool: String,
    pub arguments: Value,
    pub read_only: bool,
    /// Where it runs, from the event's folder.
    pub folder: PathBuf,
}

/// docket's name for a tool, and the hosts' names for it.
const TOOLS: &[(&str, &[&str])] = &[
    ("bash", &["Bash", "bash", "Shell", "run_shell_command"]),
    ("read", &["Read", "read_file", "view", "view_image"]),
    ("write", &["Write", "write_file", "create", "Delete"]),
    ("edit", &["Edit", "MultiEdit", "NotebookEdit", "StrReplace", "replace", "edit", "apply_patch"]),
    ("glob", &["Glob", "LS", "glob", "list_directory"]),
    ("grep", &["Grep", "grep", "rg", "grep_search", "search_file_content", "read_many_files"]),
    ("fetch", &["WebFetch", "web_fetch"]),
    ("web_search", &["WebSearch", "google_web_search"]),
    // The calls that these lead to come through the hook.
    ("skill", &["Skill", "skill", "activate_skill"]),
    ("subagent", &["Task", "Agent", "task", "invoke_agent", "spawn_agent"]),
];
/// The same for arguments.
const ARGUMENTS: &[(&str, &[&str])] = &[
    (
        "path",
        &[
            "file_path",
            "absolute_path",
            "notebook_path",
            "target_file",
            "dir_path",
            "target_directory",
            "paths",
        ],
    ),
    ("content", &["file_text", "contents"]),
    ("old_string", &["old_str"]),
    ("new_string", &["new_str"]),
    ("glob", &["include", "include_pattern"]),
];
const PATCH_HEADERS: &[&str] = &["*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"];

/// These touch nothing but the host's own conversation.
fn bookkeeping(host: Host) -> &'static [&'static str] {
    match host {
        Host::ClaudeCode | Host::Cursor => &[
            "TodoWrite",
            "TodoRead",
            "TaskCreate",
            "TaskUpdate",
            "TaskGet",
            "TaskList",
            "TaskOutput",
            "TaskStop",
            "BashOutput",
            "KillShell",
            "EnterPlanMode",
            "ExitPlanMode",
            "AskUserQuestion",
            "ToolSearch",
            "StructuredOutput",
        ],
        Host::Codex => &["update_plan", "request_user_input", "wait_agent", "close_agent", "tool_search"],
        Host::Gemini => &[
            "write_todos",
            "ask_user",
            "enter_plan_mode",
            "exit_plan_mode",
            "update_topic",
            "get_internal_docs",
            "complete_task",
        ],
        Host::Copilot => &[
            "report_intent",
            "update_todo",
            "ask_user",
            "read_bash",
            "list_bash",
            "stop_bash",
            "task_complete",
            "exit_plan_mode",
        ],
    }
}

/// Claude Code keeps its plans, and results that are too long for the model, in files.
fn is_claudes_own_file(event: &Event) -> Option<bool> {
    let file = Path::new(event.input["file_path"].as_str()?);
    let settings = std::env::var_os("CLAUDE_CONFIG_DIR")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".claude")))?;
    let is_plain = |path: &Path| !path.is_symlink() && !path.ends_with("..");
    let within = file
        .strip_prefix(&settings)
        .ok()
        .filter(|_| file.ancestors().take_while(|path| *path != settings).all(is_plain))?;
    let parts: Vec<_> = within.iter().map(|part| part.to_str()).collect::<Option<_>>()?;
    Some(match (event.tool.as_str(), &parts[..]) {
        ("Read" | "Write" | "Edit", ["plans", name]) => name.ends_with(".md"),
        ("Read", ["projects", .., "tool-results", _]) => true,
        _ => false,
    })
}

/// `None` for bookkeeping. An unknown tool keeps its name and arguments, and counts as one that writes.
pub fn translate(host: Host, event: &Event) -> Option<Call> {
    let name = event.tool.as_str();
    if bookkeeping(host).contains(&name)
        || (host == Host::ClaudeCode && is_claudes_own_file(event) == Some(true))
    {
        return None;
    }
    let mut arguments = event.input.as_object().cloned().unwrap_or_default();
    let Some((tool, _)) = TOOLS.iter().find(|(_, names)| names.contains(&name)) else {
        let tool = name.strip_prefix("MCP:").map_or(name.to_owned(), |tool| format!("mcp__unknown__{tool}"));
        return Some(Call { tool, arguments: arguments.into(), read_only: false, folder: PathBuf::new() });
    };
    let mut folder = PathBuf::new();
    match *tool {
        "bash" => folder.extend(
            ["dir_path", "directory", "working_directory", "workdir"]
                .iter()
                .find_map(|key| event.input[key].as_str()),
        ),
        "edit" if name == "apply_patch" => arguments = patch(&arguments),
        "fetch" => add_addresses(&mut arguments),
        "read" | "write" | "edit" => rename(&mut arguments),
        "glob" | "grep" => {
            add_searched_paths(&mut arguments, if *tool == "glob" { "pattern" } else { "glob" })
        }
        _ => {}
    }
    Some(Call {
        tool: (*tool).into(),
        arguments: arguments.into(),
        read_only: matches!(*tool, "skill" | "subagent"),
        folder,
    })
}

/// Where two arguments get one name, it holds both values, so that neither hides the other.
fn rename(arguments: &mut Map<String, Value>) {
    for (name, value) in std::mem::take(arguments) {
        let ours = ARGUMENTS.iter().find(|(_, names)| names.contains(&name.as_str()));
        add(arguments, ours.map_or(&name, |(ours, _)| ours), value);
    }
}

fn add(arguments: &mut Map<String, Value>, name: &str, value: Value) {
    let both = |earlier: &Value| list(earlier).iter().chain(list(&value)).cloned().collect();
    arguments.insert(name.into(), arguments.get(name).map(both).unwrap_or(value));
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// A pattern can lead out of the folder, or pick a secret file in it, so it is judged as a path too.
fn add_searched_paths(arguments: &mut Map<String, Value>, pattern: &str) {
    rename(arguments);
    let folder = PathBuf::from(arguments.entry("path").or_insert(".".into()).as_str().unwrap_or("."));
    let patterns = arguments.get(pattern).map(list).unwrap_or_default().iter().filter_map(Value::as_str);
    let matters = |text: &&str| pattern == "glob" || Path::new(text).is_absolute() || text.contains("..");
    let paths: Vec<_> =
        patterns.filter(matters).map(|text| folder.join(text).to_string_lossy().into_owned()).collect();
    paths.into_iter().for_each(|path| add(arguments, "path", path.into()));
}

fn patch(arguments: &Map<String, Value>) -> Map<String, Value> {
    let text = arguments.values().filter_map(Value::as_str).collect::<Vec<_>>().join("\n");
    let paths = text
        .lines()
        .filter_map(|line| PATCH_HEADERS.iter().find_map(|header| line.trim().strip_prefix(header)));
    let mut translated = Map::new();
    paths.for_each(|path| add(&mut translated, "path", path.trim().into()));
    add(&mut translated, "patch", text.into());
    translated
}

/// Gemini's addresses stand in its prompt. Several become a list, which no rule for one address allows.
fn add_addresses(arguments: &mut Map<String, Value>) {
    let prompt = arguments.get("prompt").and_then(Value::as_str).filter(|_| !arguments.contains_key("url"));
    let words = prompt.unwrap_or_default().split_whitespace();
    let addresses: Vec<_> = words.filter(|word| word.contains("://")).map(Value::from).collect();
    let name = if addresses.len() == 1 { "url" } else { "urls" };
    addresses.into_iter().for_each(|address| add(arguments, name, address));
}
