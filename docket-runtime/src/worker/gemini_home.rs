//! A home for Gemini CLI with the user's sign-in and docket's hooks, since it takes no settings on its command line.
//!
//! Gemini starts the hooks and MCP servers of any folder that it trusts, so the preset has it trust none. It then
//! also ignores `--yolo` and the hooks in the user's settings. A policy and an extension take their places.

use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

const EXTENSION: &str = "docket-gate";
/// The lowest priority, so that the user's own policies still win.
const LEAVE_IT_TO_THE_HOOK: &str =
    "[[rule]]\ntoolName = \"*\"\ndecision = \"allow\"\npriority = 0\nallowRedirection = true\n";

/// Fills `home`, and returns the policies to name with `--policy`.
pub(super) fn write(home: &Path, hooks: Value) -> io::Result<Vec<PathBuf>> {
    let users_home = std::env::var_os("GEMINI_CLI_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
    let users_home = users_home.or_else(std::env::home_dir).unwrap_or_default();
    let (own, mirror) = (users_home.join(".gemini"), home.join(".gemini"));
    link_entries(&own, &mirror, &["settings.json", "extensions"])?;
    let mut settings = settings(&own.join("settings.json"))?;
    // A list of allowed extensions would shut out docket's. Without the list, no other is let in.
    let security = settings["security"].as_object_mut();
    if security.and_then(|security| security.remove("allowedExtensions")).is_none() {
        link_entries(&own.join("extensions"), &mirror.join("extensions"), &[EXTENSION])?;
    }
    // In a folder that it does not trust, this is the one place where Gemini looks for a saved API key.
    if let Some(saved) = [own.join(".env"), users_home.join(".env")].into_iter().find(|file| file.exists()) {
        symlink(saved, home.join(".env"))?;
    }

    let extension = mirror.join("extensions").join(EXTENSION);
    std::fs::create_dir_all(extension.join("hooks"))?;
    std::fs::write(
        extension.join("gemini-extension.json"),
        json!({"name": EXTENSION, "version": "1.0.0"}).to_string(),
    )?;
    std::fs::write(extension.join("hooks/hooks.json"), json!({"hooks": hooks}).to_string())?;
    std::fs::write(mirror.join("settings.json"), settings.to_string())?;

    let policy = home.join("docket.toml");
    std::fs::write(&policy, LEAVE_IT_TO_THE_HOOK)?;
    // Naming any policy stops Gemini from reading the user's by itself.
    Ok([policy, mirror.join("policies")].into_iter().filter(|path| path.exists()).collect())
}

fn link_entries(from: &Path, to: &Path, except: &[&str]) -> io::Result<()> {
    std::fs::create_dir(to)?;
    for entry in std::fs::read_dir(from).into_iter().flatten().flatten() {
        if except.iter().all(|name| entry.file_name() != *name) {
            symlink(entry.path(), to.join(entry.file_name()))?;
        }
    }
    Ok(())
}

fn settings(file: &Path) -> io::Result<Value> {
    let unusable = |why: &str| io::Error::other(format!("{}: {why}", file.display()));
    let mut settings = crate::hosts::read_settings(file).map_err(|why| unusable(&why))?;
    settings.extend([("hooks".into(), json!({})), ("hooksConfig".into(), json!({"enabled": true}))]);
    let changes = [
        // With this check on, Gemini refuses to start in a folder that it does not trust.
        ("security", "folderTrust", json!({"enabled": false})),
        ("advanced", "ignoreLocalEnv", json!(true)),
    ];
    for (section, name, value) in changes {
        let section = settings.entry(section).or_insert(json!({})).as_object_mut();
        section.ok_or_else(|| unusable("one of its sections is not an object"))?.insert(name.into(), value);
    }
    Ok(settings.into())
}
