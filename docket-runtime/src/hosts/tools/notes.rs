//! Knows the plans, memories and saved results that a host has its model keep among the host's settings.

use std::path::{Component, Path, PathBuf};

use serde_json::json;

use super::{TranslatedCall, list};
use crate::hosts::Host;
use crate::hosts::hook::event::Event;

/// The name under which rules and the log see the use of such a file.
pub(crate) const TOOL: &str = "notes";

/// The call to log in place of a file tool's, if every file that it names is a note.
pub(crate) fn call_for(host: Host, event: &Event, call: &TranslatedCall) -> Option<TranslatedCall> {
    let writes = match call.tool.as_str() {
        "write" | "edit" => true,
        "read" | "glob" | "grep" => false,
        _ => return None,
    };
    let settings = real_path(&host.settings_folder().ok()?)?;
    let note = |path: &serde_json::Value| {
        let file = real_path(&from_folder(&event.folder, Path::new(path.as_str()?))?)?;
        let within = file.strip_prefix(&settings).ok()?.to_str()?;
        (host.profile().is_note)(event, &within.split('/').collect::<Vec<_>>(), writes)
            .then(|| within.to_owned())
    };
    let notes: Vec<_> = list(&call.arguments["path"]).iter().map(note).collect::<Option<_>>()?;
    (!notes.is_empty()).then(|| TranslatedCall::harmless(TOOL, json!({"action": call.tool, "notes": notes})))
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
