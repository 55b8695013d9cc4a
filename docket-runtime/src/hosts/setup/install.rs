//! Puts the hook into a host's settings, and takes it out again.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Map, Value, json};

use super::settings::{read_json, repository_root};
use crate::base::error::{Error, Result};
use crate::base::home::{Home, write_whole};
use crate::hosts::{AskWhere, HookOptions, Host, SandboxUse};

const HOST_TIMEOUT: Duration = Duration::from_secs(600);
/// With the host's name before it, this marks a hook as docket's.
const MARK: &str = "--host-timeout";
/// Tells a project's hook from the user's, where a host runs both.
pub(crate) const PROJECT_VARIABLE: &str = "DOCKET_PROJECT_HOOK";

/// What [`install`] or [`uninstall`] did.
#[derive(Debug)]
#[non_exhaustive]
pub struct SettingsChange {
    /// The host's settings file.
    pub file: PathBuf,
    /// False if the file was as wanted already.
    pub changed: bool,
    /// What the user has yet to do or know.
    pub notes: Vec<&'static str>,
}

/// Adds the hook to the settings of `project`, or else the user's, or brings it up to date. All else there is kept.
pub fn install(
    host: Host,
    project: Option<&Path>,
    home: &Home,
    options: &HookOptions,
) -> Result<SettingsChange> {
    if options.server.is_none() {
        home.set_up()?;
    }
    let entries =
        entries(host, project.is_some(), home, options).map_err(|error| Error::Setup(error.to_string()))?;
    let mut change = edit(host, project, Some(&entries))?;
    if host == Host::Codex {
        change.notes.push("Codex runs a hook only once you trust it: start Codex, and use /hooks.");
    }
    if project.is_some() {
        change.notes.push("That file now holds this machine's paths, and denies every call where they are missing; do not commit it.");
    }
    Ok(change)
}

/// Takes the hook out of the settings of `project`, or else the user's.
pub fn uninstall(host: Host, project: Option<&Path>) -> Result<SettingsChange> {
    edit(host, project, None)
}

fn edit(host: Host, project: Option<&Path>, entries: Option<&Entries>) -> Result<SettingsChange> {
    let file = host.hook_file(project).map_err(Error::Setup)?;
    let unusable = |why: String| Error::Setup(format!("{} is left as it is: {why}", file.display()));
    let before = read_settings(&file).map_err(unusable)?;
    let after = merged(before.clone(), host, entries).map_err(|why| unusable(why.into()))?;
    let changed = after != before;
    if changed {
        // The folder may be a project's, which `write_whole` would make private.
        if let Some(folder) = file.parent() {
            std::fs::create_dir_all(folder).map_err(Error::io("make", folder))?;
        }
        let permissions = file.metadata().map(|old| old.permissions());
        write_whole(&file, format!("{:#}\n", Value::Object(after)).as_bytes())?;
        if let Ok(permissions) = permissions {
            std::fs::set_permissions(&file, permissions).map_err(Error::io("write", &file))?;
        }
    }
    Ok(SettingsChange { file, changed, notes: Vec::new() })
}

/// One of docket's hooks, as it stands in a host's settings.
pub(crate) struct InstalledHook {
    pub(crate) host: Host,
    pub(crate) file: PathBuf,
    pub(crate) line: String,
    pub(crate) missing_event: Option<&'static str>,
    /// False for a hook that an older docket installed.
    pub(crate) ends_runs: bool,
    /// The same.
    pub(crate) hears_prompts: bool,
}

impl InstalledHook {
    pub(crate) fn is_projects(&self) -> bool {
        self.line.starts_with(PROJECT_VARIABLE)
    }
}

/// The user's and the project's, as far as their files can be read.
pub(crate) fn installed_hooks(host: Host, project: &Path) -> Vec<InstalledHook> {
    // Started in a subfolder, Codex and Copilot load the hooks of the whole repository.
    let root = repository_root(project);
    let mut files: Vec<_> = [Some(project), root.or(Some(project)), None]
        .into_iter()
        .flat_map(|place| host.hook_file(place))
        .collect();
    files.dedup();
    let hook_in = |file: PathBuf| {
        let settings = read_json(&file).ok()?;
        let line_for = |event: &str| {
            let items = settings["hooks"][event].as_array()?;
            let grouped = items.iter().filter_map(|item| item["hooks"].as_array()).flatten();
            items.iter().chain(grouped).find_map(|handler| own_line(host, handler))
        };
        let line = line_for(host.events()[0])?.to_owned();
        let missing_event = host.events().iter().copied().find(|event| line_for(event).is_none());
        let ends_runs = line_for(host.session_end_event()).is_some();
        let hears_prompts = line_for(host.profile().prompt_event).is_some();
        Some(InstalledHook { host, file, line, missing_event, ends_runs, hears_prompts })
    };
    files.into_iter().filter_map(hook_in).collect()
}

/// The handler's shell line, if it is docket's.
fn own_line(host: Host, handler: &Value) -> Option<&str> {
    let mark = format!(" hook {host} {MARK} ");
    ["command", "bash"].iter().filter_map(|key| handler[key].as_str()).find(|line| line.contains(&mark))
}

/// The items for the host's settings.
struct Entries {
    for_calls: Value,
    for_prompts: Value,
    for_session_end: Value,
}

/// Each runs `docket hook` with these options.
fn entries(host: Host, is_projects: bool, home: &Home, options: &HookOptions) -> std::io::Result<Entries> {
    let HookOptions { ask, sandbox, timeout, agent, role, workspace, server, host_timeout: _, program: _ } =
        options.clone();
    let seconds =
        timeout.map_or(HOST_TIMEOUT, |timeout| HOST_TIMEOUT.max(timeout + Duration::from_secs(30))).as_secs();
    let given = [
        (MARK, Some(format!("{seconds}s"))),
        ("--ask", (ask != AskWhere::Auto).then(|| ask.name().into())),
        ("--sandbox", (sandbox != SandboxUse::Auto).then(|| sandbox.name().into())),
        ("--timeout", timeout.map(|timeout| format!("{}s", timeout.as_secs().max(1)))),
        ("--agent", agent),
        ("--role", Some(role).filter(|role| role != "default")),
        (
            "--workspace",
            workspace.map(std::path::absolute).transpose()?.map(|folder| folder.display().to_string()),
        ),
        ("--server", server),
    ];
    let flags = given.iter().filter_map(|(flag, value)| Some([*flag, value.as_ref()?]));
    let level = if is_projects { format!("{PROJECT_VARIABLE}=1 ") } else { String::new() };
    let line = level + &options.docket_line(home, ["hook", host.name()].into_iter().chain(flags.flatten()));
    // Status 2 denies on every host, so a binary that has been moved or killed denies too.
    let command = line.clone()
        + " || { echo 'docket: the hook could not run; run `docket hook install` again' >&2; exit 2; }";
    let entry = host.profile().hook_entry;
    // These are the longest that the hosts wait at the end of a session.
    let mut for_session_end = entry(&command, if host == Host::Codex { 3 } else { 60 });
    // A prompt that docket misses only earns no trust, so no failure stops it.
    let mut for_prompts = entry(&(line + " || true"), 30);
    // These name no tool. At a session's end, Gemini would compare a matcher with the reason as plain text.
    for fields in [&mut for_session_end, &mut for_prompts].into_iter().filter_map(Value::as_object_mut) {
        fields.retain(|name, _| name != "matcher");
    }
    if let Some(fields) = for_prompts.as_object_mut() {
        fields.retain(|name, _| name != "failClosed");
    }
    Ok(Entries { for_calls: entry(&command, seconds), for_prompts, for_session_end })
}

/// The settings with `entries` in place of any earlier hook of docket's, or without any.
fn merged(
    mut settings: Map<String, Value>,
    host: Host,
    entries: Option<&Entries>,
) -> Result<Map<String, Value>, &'static str> {
    let is_ours = |handler: &Value| own_line(host, handler).is_some();
    let stays = |item: &mut Value| match item.get_mut("hooks").and_then(Value::as_array_mut) {
        Some(handlers) if handlers.iter().any(is_ours) => {
            handlers.retain(|handler| !is_ours(handler));
            !handlers.is_empty()
        }
        _ => !is_ours(item),
    };
    if entries.is_some()
        && let Some(version) = host.profile().hook_file_version
    {
        settings.entry("version").or_insert(version.into());
    }
    let hooks = settings
        .entry("hooks")
        .or_insert(json!({}))
        .as_object_mut()
        .ok_or("its \"hooks\" is not an object")?;
    let of_calls = host.events().iter().map(|event| (*event, entries.map(|entries| &entries.for_calls)));
    let others = [
        (host.profile().prompt_event, entries.map(|entries| &entries.for_prompts)),
        (host.session_end_event(), entries.map(|entries| &entries.for_session_end)),
    ];
    for (event, entry) in of_calls.chain(others) {
        let items = hooks
            .entry(event)
            .or_insert(json!([]))
            .as_array_mut()
            .ok_or("an event in its \"hooks\" is not a list")?;
        if entry.is_none_or(|entry| !items.contains(entry)) {
            items.retain_mut(stays);
            items.extend(entry.cloned());
        }
        if items.is_empty() {
            hooks.retain(|name, _| name != event);
        }
    }
    if hooks.is_empty() {
        settings.retain(|name, _| name != "hooks");
    }
    Ok(settings)
}

/// A host's settings, to be changed and saved again. A file with comments is refused, since saving would lose them.
pub fn read_settings(file: &Path) -> Result<Map<String, Value>, String> {
    let text = match std::fs::read_to_string(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        other => other.map_err(|error| error.to_string())?,
    };
    match text.trim_start_matches('\u{feff}') {
        blank if blank.trim().is_empty() => Ok(Map::new()),
        text => serde_json::from_str(text).map_err(|error| {
            format!("it is not a plain JSON object ({error}); take out any comments, and run this again")
        }),
    }
}
