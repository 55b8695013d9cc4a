//! Finds and reads a host's settings. A file that is not there counts as empty.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use regex::Regex;
use serde_json::Value;

use crate::hosts::Host;

impl Host {
    /// The folder of the user's own settings.
    pub(crate) fn settings_folder(self) -> Result<PathBuf, String> {
        (self.profile().moved_settings)()
            .or_else(|| Some(std::env::home_dir()?.join(self.profile().settings_folder)))
            .ok_or_else(|| "HOME is not set; set it".into())
    }

    /// The file that docket's hook goes into: this project's, or else the user's.
    pub(crate) fn hook_file(self, project: Option<&Path>) -> Result<PathBuf, String> {
        let folder = match project {
            Some(project) => project.join(self.profile().project_folder),
            None => self.settings_folder()?,
        };
        let file = folder.join(self.profile().hook_file);
        // Settings are often a link into a repository of dotfiles.
        Ok(file.canonicalize().unwrap_or(file))
    }
}

pub(crate) fn repository_root(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|folder| folder.join(".git").exists())
}

pub(crate) fn path_in_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from)
}

fn is_absent(error: &std::io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

/// Those whose names have this ending, in order.
pub(crate) fn files_in(folder: &Path, ending: &str) -> Result<Vec<PathBuf>, String> {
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

pub(crate) fn read_text(file: &Path) -> Result<String, String> {
    match std::fs::read_to_string(file) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        Err(error) if is_absent(&error) => Ok(String::new()),
        Err(error) => Err(format!("docket cannot read {} ({error})", file.display())),
    }
}

/// Comments are skipped, since Gemini and Copilot allow them.
pub(crate) fn read_json(file: &Path) -> Result<Value, String> {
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

/// Reads JSON or TOML, by the file's name.
pub(crate) fn read(file: &Path) -> Result<Value, String> {
    if file.extension().is_none_or(|ending| ending != "toml") {
        return read_json(file);
    }
    toml::from_str(&read_text(file)?)
        .map_err(|error| format!("{} is not TOML ({})", file.display(), error.message()))
}

fn without_comments(json: &str) -> Option<String> {
    let text_or_comment = Regex::new(r#"("(?:\\.|[^"\\])*")|//.*|/\*(?s:.*?)\*/"#).ok()?;
    Some(text_or_comment.replace_all(json, "$1").into_owned())
}

/// A text, or each text of a list.
pub(crate) fn strings(value: &Value) -> impl Iterator<Item = &str> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter_map(Value::as_str)
}
