//! Knows the plans, memories and saved results that a host has its model keep among the host's settings.

use std::path::{Component, Path, PathBuf};

use serde_json::json;

use super::Host;
use super::event::Event;
use super::tools::{Call, list};

/// The name under which rules and the log see the use of such a file.
pub const TOOL: &str = "notes";

/// The call to log in place of a file tool's, if every file that it names is a note.
pub fn call_for(host: Host, event: &Event, call: &Call) -> Option<Call> {
    let writes = match call.tool.as_str() {
        "write" | "edit" => true,
        "read" | "glob" | "grep" => false,
        _ => return None,
    };
    let settings = real_path(&host.settings_folder().ok()?)?;
    let note = |path: &serde_json::Value| {
        let file = real_path(&from_folder(&event.folder, Path::new(path.as_str()?))?)?;
        let within = file.strip_prefix(&settings).ok()?.to_str()?;
        is_note(host, event, within, writes).then(|| within.to_owned())
    };
    let notes: Vec<_> = list(&call.arguments["path"]).iter().map(note).collect::<Option<_>>()?;
    (!notes.is_empty()).then(|| Call::harmless(TOOL, json!({"action": call.tool, "notes": notes})))
}

fn is_note(host: Host, event: &Event, path: &str, writes: bool) -> bool {
    let is_prose = !writes || path.ends_with(".md");
    match (host, &path.split('/').collect::<Vec<_>>()[..]) {
        (Host::ClaudeCode, ["plans", _] | ["agent-memory", _, ..]) => is_prose,
        (Host::ClaudeCode, ["projects", project, "memory", ..]) => is_prose && is_own_project(event, project),
        (Host::ClaudeCode, ["projects", .., "tool-results", _]) => !writes,
        (Host::Gemini, ["tmp", _, "plans" | "memory", _] | ["tmp", _, _, "plans", _]) => is_prose,
        (Host::Gemini, ["tmp", _, "plans" | "memory"] | ["tmp", _, _, "plans"]) => !writes,
        (Host::Gemini, ["tmp", _, "tool-outputs", ..]) => !writes,
        (Host::Copilot, ["session-state", _, "plan.md"] | ["session-state", _, "files", ..]) => true,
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

/// `None` if `..` follows a name, since a host and the system may then disagree on where a link leads.
fn from_folder(folder: &Path, path: &Path) -> Option<PathBuf> {
    let mut rest =
        path.components().skip_while(|part| matches!(part, Component::ParentDir | Component::CurDir));
    rest.all(|part| part != Component::ParentDir).then(|| folder.join(path))
}

/// Follows links in the part that exists. `None` for a link that leads nowhere.
fn real_path(path: &Path) -> Option<PathBuf> {
    match path.symlink_metadata() {
        Ok(_) => path.canonicalize().ok(),
        Err(_) => Some(real_path(path.parent()?)?.join(path.file_name()?)),
    }
}
