//! Finds the `mcp__SERVER__TOOL` behind Copilot's spelling of an MCP tool's name.

use crate::hosts::Host;
use crate::hosts::hook::event::Event;
use crate::hosts::setup::settings::read_json;

const OWN_SERVER: &str = "github-mcp-server";
const PROJECT_FILES: &[&str] = &[".mcp.json", ".github/mcp.json", ".vscode/mcp.json"];

/// Copilot writes `SERVER-TOOL`, and both parts may hold hyphens of their own. Its built-in tools have none.
pub(super) fn names(event: &Event) -> Option<Vec<String>> {
    let name = event.tool.as_str();
    if name.strip_prefix("mcp__").is_some_and(|rest| rest.contains("__")) {
        return None;
    }
    let mut servers = known_servers(event);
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
    Some(names)
}

fn known_servers(event: &Event) -> Vec<String> {
    let users = Host::Copilot.settings_folder().map(|folder| folder.join("mcp-config.json"));
    let folders = event.project.ancestors();
    let projects = folders.flat_map(|folder| PROJECT_FILES.iter().map(|file| folder.join(file)));
    let mut servers = vec![OWN_SERVER.to_owned()];
    for settings in users.into_iter().chain(projects).filter_map(|file| read_json(&file).ok()) {
        let listed = ["mcpServers", "servers"].iter().filter_map(|key| settings.get(*key)?.as_object());
        servers.extend(listed.flat_map(|listed| listed.keys().cloned()));
    }
    servers
}
