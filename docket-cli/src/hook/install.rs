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
                let entry = entry(place.host, home, options)?;
                (place, Some(entry))
            }
            Self::Uninstall(place) => (place, None),
        };
        let (host, file) = (place.host, place.file()?);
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

impl Place {
    fn file(&self) -> Result<PathBuf, Failure> {
        let (folder, name, variable) = match self.host {
            Host::ClaudeCode => (".claude", "settings.json", Some("CLAUDE_CONFIG_DIR")),
            Host::Codex => (".codex", "hooks.json", Some("CODEX_HOME")),
            Host::Gemini => (".gemini", "settings.json", Some("GEMINI_CLI_HOME")),
            Host::Cursor => (".cursor", "hooks.json", None),
            Host::Copilot => {
                (if self.project { ".github" } else { ".copilot" }, "hooks/docket.json", Some("COPILOT_HOME"))
            }
        };
        let folder =
            match variable.and_then(std::env::var_os).filter(|path| !path.is_empty()).map(PathBuf::from) {
                _ if self.project => std::env::current_dir()?.join(folder),
                Some(home) if self.host == Host::Gemini => home.join(folder),
                Some(folder) => folder,
                None => std::env::home_dir()
                    .ok_or_else(|| Failure::trouble("set HOME, or use --project"))?
                    .join(folder),
            };
        // Settings are often a link into a repository of dotfiles.
        Ok(folder.join(name).canonicalize().unwrap_or(folder.join(name)))
    }
}

fn entry(host: Host, home: &Home, options: Options) -> Result<Value, Failure> {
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
    // Status 2 denies on every host, so a binary that has been moved or killed denies too.
    let command = own_command(home, ["hook", &name].into_iter().chain(flags.flatten()))?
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
    let mark = format!(" hook {host} {MARK} ");
    let is_ours = |handler: &Value| {
        ["command", "bash"].iter().any(|key| handler[key].as_str().is_some_and(|line| line.contains(&mark)))
    };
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
