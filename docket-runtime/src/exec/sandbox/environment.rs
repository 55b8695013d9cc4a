//! The environment that a command starts with.

use std::ffi::OsString;

use crate::rules::redact::{Redactor, is_secret_name};

/// These change how bash reads a line, so it would no longer be the line that was judged.
const SHELL_SETTINGS: &[&str] = &[
    "BASH_ENV",
    "ENV",
    "CDPATH",
    "GLOBIGNORE",
    "SHELLOPTS",
    "BASHOPTS",
    "POSIXLY_CORRECT",
    "IFS",
    "PS4",
    "OLDPWD",
    "PWD",
];
/// Variables that lead to a secret, though their names do not say so.
const LEAD_TO_SECRETS: &[&str] =
    &["SSH_AUTH_SOCK", "GPG_AGENT_INFO", "DBUS_SESSION_BUS_ADDRESS", "AWS_ACCESS_KEY_ID"];

/// This process's variables without its secrets, but for those that are `kept` by name.
pub(super) fn without_secrets(redactor: &Redactor, kept: &[String]) -> Vec<(OsString, OsString)> {
    let pass_on = |(name, value): (OsString, OsString)| {
        let (text, content) = (name.to_str()?, value.to_string_lossy());
        if (text.starts_with("DOCKET_") && text != "DOCKET_HOME")
            || text.starts_with("BASH_FUNC_")
            || SHELL_SETTINGS.contains(&text)
        {
            return None;
        }
        if text == "PATH" {
            // With `.` in it, `ls` would be the workspace's.
            return Some((
                name,
                std::env::join_paths(std::env::split_paths(&value).filter(|folder| folder.is_absolute()))
                    .ok()?,
            ));
        }
        let is_secret = is_secret_name(text)
            || (text.ends_with("_KEY") && !text.starts_with("GIT_CONFIG_"))
            || LEAD_TO_SECRETS.contains(&text)
            || *redactor.text(&content) != content;
        (!is_secret || kept.iter().any(|name| name == text)).then_some((name, value))
    };
    std::env::vars_os().filter_map(pass_on).collect()
}
