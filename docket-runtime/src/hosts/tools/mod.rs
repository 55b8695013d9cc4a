//! Translates each host's tools into docket's, so that one policy set governs them all.

mod catalog;
mod notes;
pub(super) mod readings;

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::Host;
use super::hook::event::Event;
use crate::exec::tool::{DescribedCall, ToolSpec};
use crate::rules::policy::SHELL_TOOL;
use crate::rules::policy::host_names::{ARGUMENTS, TOOLS};
use catalog::{HostToolKind, kind_of};

/// A host's call, with docket's names for the tool and its arguments.
#[derive(Clone)]
pub(crate) struct TranslatedCall {
    pub tool: String,
    pub arguments: Value,
    pub read_only: bool,
    /// Where it runs, from the event's folder.
    pub folder: PathBuf,
    /// Whether it needs a snapshot of the whole workspace, whatever its arguments say.
    pub may_write_anywhere: bool,
}

impl TranslatedCall {
    /// A call that counts as one that writes, in the event's own folder.
    pub fn new(tool: impl Into<String>, arguments: Value) -> Self {
        Self {
            tool: tool.into(),
            arguments,
            read_only: false,
            folder: PathBuf::new(),
            may_write_anywhere: false,
        }
    }

    pub fn harmless(tool: &str, arguments: Value) -> Self {
        Self { read_only: true, ..Self::new(tool, arguments) }
    }

    pub fn command(line: &str) -> Self {
        Self::new(SHELL_TOOL, json!({"command": line}))
    }

    /// The shell line, if it is a call of `bash`.
    pub fn line(&self) -> Option<&str> {
        self.arguments["command"].as_str().filter(|_| self.tool == SHELL_TOOL)
    }

    pub fn described(&self) -> DescribedCall {
        DescribedCall::new(ToolSpec::named(&self.tool, self.read_only), self.arguments.clone())
    }
}

const PATCH_HEADERS: &[&str] = &["*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"];

/// The ways to read a host's call, the usual one first; none for bookkeeping.
/// An unknown tool keeps its name and arguments, and counts as one that writes.
pub(crate) fn translate(host: Host, event: &Event) -> Vec<TranslatedCall> {
    let (name, input) = (event.tool.as_str(), &event.input);
    match kind_of(host, name) {
        HostToolKind::Bookkeeping => Vec::new(),
        // A durable job is saved in the project's settings, and starts later sessions working.
        HostToolKind::Harmless if input.get("durable").is_some_and(|durable| *durable != false) => {
            vec![TranslatedCall::new(name, input.clone())]
        }
        // The query is for Copilot's own to-do tables, so rules that guard a real database must not see it.
        HostToolKind::Harmless if name == "sql" => {
            vec![TranslatedCall::harmless(name, json!({"description": input["description"]}))]
        }
        HostToolKind::Harmless => vec![TranslatedCall::harmless(name, input.clone())],
        HostToolKind::ForeignCommand(argument) => {
            // Copilot spells the keys that it types.
            let line = input[argument].as_str().map(|line| line.replace("{enter}", "\n"));
            let as_bash = line.as_deref().map(TranslatedCall::command);
            [TranslatedCall::new(name, input.clone())].into_iter().chain(as_bash).collect()
        }
        HostToolKind::Like(tool) => {
            let call = match name == "Monitor" && input["command"].is_null() {
                true => TranslatedCall::new("fetch", json!({"url": input["ws"]["url"]})),
                false => as_docket_tool(tool, event),
            };
            let is_known_to_rules = TOOLS.iter().any(|(_, names)| names.contains(&name));
            let by_own_name = (!is_known_to_rules).then(|| TranslatedCall::new(name, input.clone()));
            notes::call_for(host, event, &call).into_iter().chain([call]).chain(by_own_name).collect()
        }
        HostToolKind::Other => {
            let names = match name.strip_prefix("MCP:") {
                // Cursor does not name the server.
                Some(tool) => vec![format!("mcp__unknown__{tool}")],
                None => (host.profile().mcp_names)(event).unwrap_or_else(|| vec![name.to_owned()]),
            };
            names.into_iter().map(|name| TranslatedCall::new(name, input.clone())).collect()
        }
    }
}

/// The MCP tools that a name may stand for, if its host writes each of `marks` as an underscore.
pub(crate) fn mcp_spellings(name: &str, marks: &[&str]) -> Option<Vec<String>> {
    let (server, tool) = name.strip_prefix("mcp__")?.split_once("__")?;
    let mut names = Vec::new();
    for server in marks.iter().map(|mark| server.replace('_', mark)) {
        for name in marks.iter().map(|mark| format!("mcp__{server}__{}", tool.replace('_', mark))) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
    }
    Some(names)
}

fn as_docket_tool(tool: &str, event: &Event) -> TranslatedCall {
    let mut arguments = event.input.as_object().cloned().unwrap_or_default();
    let mut folder = PathBuf::new();
    match tool {
        "bash" => folder.extend(
            ["dir_path", "directory", "working_directory", "workdir"]
                .iter()
                .find_map(|key| event.input[key].as_str()),
        ),
        "edit" if event.tool == "apply_patch" => arguments = patch(&arguments),
        "fetch" => add_addresses(&mut arguments),
        "read" if event.tool == "LSP" => add(&mut arguments, "path", event.input["filePath"].clone()),
        "read" | "write" | "edit" => rename(&mut arguments),
        "glob" => add_searched_paths(&mut arguments, "pattern"),
        "grep" => add_searched_paths(&mut arguments, "glob"),
        _ => {}
    }
    // A skill or a subagent counts as harmless, since each call that it leads to comes through the hook.
    TranslatedCall {
        read_only: matches!(tool, "skill" | "subagent"),
        folder,
        ..TranslatedCall::new(tool, arguments.into())
    }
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

pub(crate) fn list(value: &Value) -> &[Value] {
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
    for path in paths {
        add(arguments, "path", path.into());
    }
}

fn patch(arguments: &Map<String, Value>) -> Map<String, Value> {
    let text = arguments.values().filter_map(Value::as_str).collect::<Vec<_>>().join("\n");
    let paths = text
        .lines()
        .filter_map(|line| PATCH_HEADERS.iter().find_map(|header| line.trim().strip_prefix(header)));
    let mut translated = Map::new();
    for path in paths {
        add(&mut translated, "path", path.trim().into());
    }
    add(&mut translated, "patch", text.into());
    translated
}

/// Gemini's addresses stand in its prompt. Several become a list, which no rule for one address allows.
fn add_addresses(arguments: &mut Map<String, Value>) {
    let prompt = arguments.get("prompt").and_then(Value::as_str).filter(|_| !arguments.contains_key("url"));
    let words = prompt.unwrap_or_default().split_whitespace();
    let addresses: Vec<_> = words.filter(|word| word.contains("://")).map(Value::from).collect();
    let name = if addresses.len() == 1 { "url" } else { "urls" };
    for address in addresses {
        add(arguments, name, address);
    }
}
