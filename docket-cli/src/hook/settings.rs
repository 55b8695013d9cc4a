//! Where the hosts keep their settings, and reading them. A file that is not there is empty.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use regex::Regex;
use serde_json::Value;

use super::Host;

const IS_MACOS: bool = cfg!(target_os = "macos");
const CLAUDE_SYSTEM_FOLDER: &str =
    if IS_MACOS { "/Library/Application Support/ClaudeCode" } else { "/etc/claude-code" };
pub(super) const GEMINI_SYSTEM_FOLDER: &str =
    if IS_MACOS { "/Library/Application Support/GeminiCli" } else { "/etc/gemini-cli" };

impl Host {
    /// The folder of the user's own settings.
    pub(super) fn settings_folder(self) -> Result<PathBuf, String> {
        let (name, moved) = match self {
            Self::ClaudeCode => (".claude", path_in_variable("CLAUDE_CONFIG_DIR")),
            Self::Codex => (".codex", path_in_variable("CODEX_HOME")),
            Self::Gemini => (".gemini", path_in_variable("GEMINI_CLI_HOME").map(|home| home.join(".gemini"))),
            Self::Cursor => (".cursor", None),
            Self::Copilot => (".copilot", path_in_variable("COPILOT_HOME")),
        };
        moved
            .or_else(|| Some(std::env::home_dir()?.join(name)))
            .ok_or_else(|| "HOME is not set; set it".into())
    }

    /// The file that docket's hook goes into: this project's, or else the user's.
    pub(super) fn hook_file(self, project: Option<&Path>) -> Result<PathBuf, String> {
        let (folder, name) = match self {
            Self::ClaudeCode => (".claude", "settings.json"),
            Self::Codex => (".codex", "hooks.json"),
            Self::Gemini => (".gemini", "settings.json"),
            Self::Cursor => (".cursor", "hooks.json"),
            Self::Copilot => (".github", "hooks/docket.json"),
        };
        let file =
            project.map_or_else(|| self.settings_folder(), |project| Ok(project.join(folder)))?.join(name);
        // Settings are often a link into a repository of dotfiles.
        Ok(file.canonicalize().unwrap_or(file))
    }
}

/// What an organisation sets: on the machine, and in the copy that Claude Code keeps of its server's.
pub(super) fn claude_managed_files() -> Result<Vec<PathBuf>, String> {
    let system = Path::new(CLAUDE_SYSTEM_FOLDER);
    let mut files = vec![system.join("managed-settings.json")];
    files.extend(files_in(&system.join("managed-settings.d"), ".json")?);
    files.push(Host::ClaudeCode.settings_folder()?.join("remote-settings.json"));
    Ok(files)
}

/// A later file overrides an earlier one.
pub(super) fn gemini_files(project: &Path) -> Result<Vec<PathBuf>, String> {
    let system = path_in_variable("GEMINI_CLI_SYSTEM_SETTINGS_PATH")
        .unwrap_or_else(|| Path::new(GEMINI_SYSTEM_FOLDER).join("settings.json"));
    let defaults = path_in_variable("GEMINI_CLI_SYSTEM_DEFAULTS_PATH")
        .unwrap_or_else(|| system.with_file_name("system-defaults.json"));
    Ok(vec![defaults, Host::Gemini.hook_file(None)?, Host::Gemini.hook_file(Some(project))?, system])
}

/// A later file overrides an earlier one.
pub(super) fn copilot_files(project: &Path) -> Result<Vec<PathBuf>, String> {
    let project = repository_root(project).unwrap_or(project);
    let (own, projects) = (Host::Copilot.settings_folder()?, project.join(".github/copilot"));
    Ok(vec![
        own.join("config.json"),
        own.join("settings.json"),
        projects.join("settings.json"),
        projects.join("settings.local.json"),
    ])
}

pub(super) fn repository_root(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|folder| folder.join(".git").exists())
}

pub(super) fn path_in_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from)
}

fn is_absent(error: &std::io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

/// Those whose names have this ending, in order.
pub(super) fn files_in(folder: &Path, ending: &str) -> Result<Vec<PathBuf>, String> {
    let listed =
        std::fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = match listed {
        Err(error) if is_absent(&error) => Vec::new(),
        other => other.map_err(|error| format!("docket cannot read {} ({error})", folder.display()))?,
    };
    files.retain(|file| file.to_string_lossy().ends_with(ending));
    files.sort();
    Ok(files)
}

pub(super) fn read_text(file: &Path) -> Result<String, String> {
    match std::fs::read_to_string(file) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        Err(error) if is_absent(&error) => Ok(String::new()),
        Err(error) => Err(format!("docket cannot read {} ({error})", file.display())),
    }
}

/// Comments are skipped, since Gemini and Copilot allow them.
pub(super) fn read_json(file: &Path) -> Result<Value, String> {
    let text = read_text(file)?;
    if text.trim().is_empty() {
        return Ok(Value::Null);
    }
    serde_json::from_str(&text)
        .or_else(|error| {
            without_comments(&text).and_then(|text| serde_json::from_str(&text).ok()).ok_or(error)
        })
        .map_err(|error| format!("{} is not JSON ({error})", file.display()))
}

fn without_comments(json: &str) -> Option<String> {
    let text_or_comment = Regex::new(r#"("(?:\\.|[^"\\])*")|//.*|/\*(?s:.*?)\*/"#).ok()?;
    Some(text_or_comment.replace_all(json, "$1").into_owned())
}

/// A text, or each text of a list.
pub(super) fn strings(value: &Value) -> impl Iterator<Item = &str> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter_map(Value::as_str)
}
