//! Puts the hook into a host's settings, and takes it out again.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use docket_runtime::Home;
use serde_json::{Map, Value, json};

use super::{Host, Options, own_command};
use crate::failure::{Exit, Failure};
use crate::output::{Output, note, plain};

const HOST_TIMEOUT: Duration = Duration::from_secs(600);
/// With the host's name before it, this marks a hook as docket's.
const MARK: &str = "--host-timeout";
/// Tells a project's hook from the user's, where a host runs both.
pub(super) const PROJECT_VARIABLE: &str = "DOCKET_PROJECT_HOOK";

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Add the hook to a host's settings, or bring it up to date; all else there is kept
    Install {
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        options: Options,
    },
    /// Take the hook out again
    Uninstall(Place),
}

#[derive(clap::Args)]
pub(super) struct Place {
    host: Host,
    /// The settings of the project in this folder, in place of your own
    #[arg(long)]
    project: bool,
}

impl Command {
    pub(super) fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        let (place, entry) = match self {
            Self::Install { place, options } => {
                if options.server.server.is_none() {
                    home.set_up()?;
                }
                let entry = entry(&place, home, options)?;
                (place, Some(entry))
            }
            Self::Uninstall(place) => (place, None),
        };
        let project = place.project.then(std::env::current_dir).transpose()?;
        let (host, file) = (place.host, place.host.hook_file(project.as_deref()).map_err(Failure::trouble)?);
        let unusable = |why: String| Failure::trouble(format!("{} is left as it is: {why}", file.display()));
        let before = read_settings(&file).map_err(unusable)?;
        let after = merged(before.clone(), host, entry.as_ref()).map_err(|why| unusable(why.into()))?;
        if after != before {
            crate::input::save_json(&file, &after).map_err(|error| unusable(error.to_string()))?;
        }
        let done = match (after != before, entry.is_some()) {
            (false, _) => "Nothing to change in",
            (true, true) => "Installed in",
            (true, false) => "Removed from",
        };
        let data = json!({"host": host.to_string(), "file": file, "installed": entry.is_some(), "changed": after != before});
        output.result(&data, || format!("{done} {}", plain(file.display())));
        if entry.is_some() && host == Host::Codex {
            note("Codex runs a hook only once you trust it: start Codex, and use /hooks.");
        }
        if entry.is_some() && place.project {
            note(
                "That file now holds this machine's paths, and denies every call where they are missing; do not commit it.",
            );
        }
        if entry.is_some() {
            crate::policies::note_if_none(home);
        }
        Ok(Exit::Done)
    }
}

/// One of docket's hooks, as it stands in a host's settings.
pub(super) struct InstalledHook {
    pub(super) host: Host,
    pub(super) file: PathBuf,
    pub(super) line: String,
    pub(super) missing_event: Option<&'static str>,
}

impl InstalledHook {
    pub(super) fn is_projects(&self) -> bool {
        self.line.starts_with(PROJECT_VARIABLE)
    }
}

/// The user's and the project's, as far as their files can be read.
pub(super) fn installed_hooks(host: Host, project: &Path) -> Vec<InstalledHook> {
    // Started in a subfolder, Codex and Copilot load the hooks of the whole repository.
    let root = super::settings::repository_root(project);
    let mut files: Vec<_> = [Some(project), root.or(Some(project)), None]
        .into_iter()
        .flat_map(|place| host.hook_file(place))
        .collect();
    files.dedup();
    let hook_in = |file: PathBuf| {
        let settings = super::settings::read_json(&file).ok()?;
        let line_for = |event: &str| {
            let items = settings["hooks"][event].as_array()?;
            let grouped = items.iter().filter_map(|item| item["hooks"].as_array()).flatten();
            items.iter().chain(grouped).find_map(|handler| own_line(host, handler))
        };
        let line = line_for(host.events()[0])?.to_owned();
        let missing_event = host.events().iter().copied().find(|event| line_for(event).is_none());
        Some(InstalledHook { host, file, line, missing_event })
    };
    files.into_iter().filter_map(hook_in).collect()
}

/// The handler's shell line, if it is docket's.
fn own_line(host: Host, handler: &Value) -> Option<&str> {
    let mark = format!(" hook {host} {MARK} ");
    ["command", "bash"].iter().filter_map(|key| handler[key].as_str()).find(|line| line.contains(&mark))
}

fn entry(&Place { host, project }: &Place, home: &Home, options: Options) -> Result<Value, Failure> {
    let Options { ask, sandbox, timeout, agent, role, workspace, server } = options;
    let seconds =
        timeout.map_or(HOST_TIMEOUT, |timeout| HOST_TIMEOUT.max(timeout + Duration::from_secs(30))).as_secs();
    let given = [
        (MARK, Some(format!("{seconds}s"))),
        ("--ask", Some(ask).filter(|ask| ask != "auto")),
        ("--sandbox", Some(sandbox).filter(|sandbox| sandbox != "auto")),
        ("--timeout", timeout.map(|timeout| format!("{}s", timeout.as_secs().max(1)))),
        ("--agent", agent),
        ("--role", Some(role).filter(|role| role != "default")),
        (
            "--workspace",
            workspace.map(std::path::absolute).transpose()?.map(|folder| folder.display().to_string()),
        ),
        ("--server", server.server),
    ];
    let (name, flags) =
        (host.to_string(), given.iter().filter_map(|(flag, value)| Some([*flag, value.as_ref()?])));
    let level = if project { format!("{PROJECT_VARIABLE}=1 ") } else { String::new() };
    // Status 2 denies on every host, so a binary that has been moved or killed denies too.
    let command = level
        + &own_command(home, ["hook", &name].into_iter().chain(flags.flatten()))?
        + " || { echo 'docket: the hook could not run; run `docket hook install` again' >&2; exit 2; }";
    let grouped = |handler: Value| json!({"matcher": ".*", "hooks": [handler]});
    Ok(match host {
        Host::ClaudeCode | Host::Codex => {
            grouped(json!({"type": "command", "command": command, "timeout": seconds}))
        }
        Host::Gemini => grouped(
            json!({"name": "docket", "type": "command", "command": command, "timeout": seconds * 1000}),
        ),
        Host::Cursor => json!({"command": command, "timeout": seconds, "failClosed": true}),
        Host::Copilot => json!({"type": "command", "bash": command, "timeoutSec": seconds}),
    })
}

fn merged(
    mut settings: Map<String, Value>,
    host: Host,
    entry: Option<&Value>,
) -> Result<Map<String, Value>, &'static str> {
    let is_ours = |handler: &Value| own_line(host, handler).is_some();
    let stays = |item: &mut Value| match item.get_mut("hooks").and_then(Value::as_array_mut) {
        Some(handlers) if handlers.iter().any(is_ours) => {
            handlers.retain(|handler| !is_ours(handler));
            !handlers.is_empty()
        }
        _ => !is_ours(item),
    };
    if entry.is_some() && matches!(host, Host::Cursor | Host::Copilot) {
        settings.entry("version").or_insert(1.into());
    }
    let hooks = settings
        .entry("hooks")
        .or_insert(json!({}))
        .as_object_mut()
        .ok_or("its \"hooks\" is not an object")?;
    for event in host.events() {
        let items = hooks
            .entry(*event)
            .or_insert(json!([]))
            .as_array_mut()
            .ok_or("an event in its \"hooks\" is not a list")?;
        if entry.is_none_or(|entry| !items.contains(entry)) {
            items.retain_mut(stays);
            items.extend(entry.cloned());
        }
        if items.is_empty() {
            hooks.shift_remove(*event);
        }
    }
    if hooks.is_empty() {
        settings.shift_remove("hooks");
    }
    Ok(settings)
}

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
