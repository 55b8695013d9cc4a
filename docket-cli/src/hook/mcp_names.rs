//! Finds the `mcp__SERVER__TOOL` behind a host's own spelling of an MCP tool's name.

use super::Host;
use super::event::Event;
use super::settings::read_json;

const COPILOTS_OWN_SERVER: &str = "github-mcp-server";
const COPILOTS_PROJECT_FILES: &[&str] = &[".mcp.json", ".github/mcp.json", ".vscode/mcp.json"];

/// Every name that the tool may have, the likeliest first. A tool that is not a server's has only its own.
pub fn names_of(host: Host, event: &Event) -> Vec<String> {
    let name = event.tool.as_str();
    if let Some(tool) = name.strip_prefix("MCP:") {
        return vec![format!("mcp__unknown__{tool}")];
    }
    match name.strip_prefix("mcp__").and_then(|rest| rest.split_once("__")) {
        // Codex writes a hyphen or a dot as an underscore, and Claude Code does so with a dot.
        Some((server, tool)) if host == Host::Codex => respelled(server, tool, &["_", "-", "."]),
        Some((server, tool)) if host == Host::ClaudeCode => respelled(server, tool, &["_", "."]),
        None if host == Host::Copilot => copilots(event),
        _ => vec![name.to_owned()],
    }
}

fn respelled(server: &str, tool: &str, marks: &[&str]) -> Vec<String> {
    let mut names = Vec::new();
    for server in marks.iter().map(|mark| server.replace('_', mark)) {
        for name in marks.iter().map(|mark| format!("mcp__{server}__{}", tool.replace('_', mark))) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
    }
    names
}

/// Copilot writes `SERVER-TOOL`, and both parts may hold hyphens of their own. Its built-in tools have none.
fn copilots(event: &Event) -> Vec<String> {
    let name = event.tool.as_str();
    let mut servers = copilots_servers(event);
    servers.sort_by_key(|server| std::cmp::Reverse(server.len()));
    let under = |server: &String| {
        let spelled = server.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        Some(format!("mcp__{server}__{}", name.strip_prefix(&spelled)?.strip_prefix('-')?))
    };
    let mut names: Vec<_> = servers.iter().filter_map(under).collect();
    let is_guess = names.is_empty();
    if is_guess {
        let split_at = |(at, _)| format!("mcp__{}__{}", &name[..at], &name[at + 1..]);
        names.extend(name.match_indices('-').take(16).map(split_at));
    }
    // A guess among several could earn the call an `allow` that is meant for another server.
    let place = if is_guess && names.len() > 1 { 0 } else { names.len() };
    names.insert(place, name.to_owned());
    names
}

fn copilots_servers(event: &Event) -> Vec<String> {
    let users = Host::Copilot.settings_folder().map(|folder| folder.join("mcp-config.json"));
    let folders = event.project.ancestors();
    let projects = folders.flat_map(|folder| COPILOTS_PROJECT_FILES.iter().map(|file| folder.join(file)));
    let mut servers = vec![COPILOTS_OWN_SERVER.to_owned()];
    for settings in users.into_iter().chain(projects).filter_map(|file| read_json(&file).ok()) {
        let listed = ["mcpServers", "servers"].iter().filter_map(|key| settings.get(*key)?.as_object());
        servers.extend(listed.flat_map(|listed| listed.keys().cloned()));
    }
    servers
}
