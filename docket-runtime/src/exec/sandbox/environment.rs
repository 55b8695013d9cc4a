//! The environment that a command starts with.

use std::ffi::OsString;

use super::stand_in::without_logins;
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

/// The variables without the secret ones, but for those that are `kept` by name. It also names those that it left out.
pub(super) fn without_secrets(
    given: Vec<(OsString, OsString)>,
    redactor: &Redactor,
    kept: &[String],
) -> (Vec<(OsString, OsString)>, Vec<String>) {
    let (mut passed, mut withheld) = (Vec::new(), Vec::new());
    for (name, value) in given {
        let (Some(text), content) = (name.to_str(), value.to_string_lossy()) else { continue };
        if (text.starts_with("DOCKET_") && text != "DOCKET_HOME")
            || text.starts_with("BASH_FUNC_")
            || SHELL_SETTINGS.contains(&text)
        {
            continue;
        }
        if text == "PATH" {
            // With `.` in it, `ls` would be the workspace's.
            let absolute =
                std::env::join_paths(std::env::split_paths(&value).filter(|folder| folder.is_absolute()));
            passed.extend(absolute.ok().map(|folders| (name, folders)));
            continue;
        }
        // Without its mirror a tool would turn to the public registry. The proxy adds the login.
        let is_registry = ["REGISTRY", "REGISTRIES", "INDEX", "GOPROXY"]
            .iter()
            .any(|word| text.to_uppercase().contains(word));
        let is_kept = kept.iter().any(|name| name == text);
        let value = if is_registry && !is_kept && content.contains('@') {
            without_logins(&content).into()
        } else {
            value
        };
        let content = value.to_string_lossy();
        let is_secret = is_secret_name(text)
            || (text.ends_with("_KEY") && !text.starts_with("GIT_CONFIG_"))
            || LEAD_TO_SECRETS.contains(&text)
            || *redactor.text(&content) != content;
        match is_secret && !is_kept {
            true => withheld.push(text.to_owned()),
            false => passed.push((name, value)),
        }
    }
    (passed, withheld)
}
