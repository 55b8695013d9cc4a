//! What a `write` or an `edit` would do to its file, as an approver is shown it.

use std::time::Duration;

use serde_json::Value;

use super::assess::{Assessment, Call};
use crate::redact::{Redacted, Redactor};
use crate::shell::{Access, File, within};

const LARGEST_DIFFED_FILE: u64 = 8 << 20;

pub(super) struct FileChange<'a> {
    name: &'a str,
    arguments: &'a Value,
    /// The size of the file, if it exists.
    size: Option<u64>,
    /// Its text, if that may be shown.
    current: Option<String>,
}

impl<'a> Call<'a> {
    pub(super) fn file_change(&self) -> Option<FileChange<'a>> {
        let survey = self.survey.filter(|_| matches!(self.spec.name.as_str(), "write" | "edit"))?;
        let file = survey.effects.files().find(|file| file.access == Access::Write)?;
        // What a secret file holds now must not reach the store or a chat.
        let read = File { access: Access::Read, ..file.clone() };
        let in_workspace = within(&file.path, &survey.workspace);
        let may_show = in_workspace.is_some()
            && !crate::sandbox::shields(
                self.policies,
                &self.caller.role,
                "read",
                &read,
                &survey.surroundings(),
            );
        Some(FileChange {
            name: in_workspace.unwrap_or(&file.path),
            arguments: self.arguments,
            size: std::fs::metadata(&file.path).ok().map(|found| found.len()),
            current: may_show.then(|| text_of_small_file(&file.path)).flatten(),
        })
    }
}

impl FileChange<'_> {
    /// Says so if a file that exists would be replaced whole.
    pub(super) fn replacement(&self, redactor: &Redactor) -> Option<Redacted> {
        let size = self.size.filter(|_| self.arguments["content"].is_string())?;
        let unseen = if self.current.is_none() { ", whose content is not shown" } else { "" };
        Some(redactor.text(&format!("replaces the existing {} ({size} bytes){unseen}", self.name)))
    }

    pub(super) fn diff(&self, Assessment { shown, redactor, .. }: &Assessment) -> Option<Redacted> {
        let text = |name: &str| self.arguments[name].as_str();
        let masked = |name: &str| shown[name].as_str().unwrap_or_default().to_owned();
        let (old, new) = if text("content").is_some() {
            let unseen = self
                .size
                .map(|size| format!("[the {size} bytes that the file holds now, which are not shown]\n"));
            (self.current.clone().or(unseen).unwrap_or_default(), masked("content"))
        } else {
            let (old, new) = text("old_string").zip(text("new_string"))?;
            let edit = |current: &String| {
                Some((
                    current.clone(),
                    replaced(current, old, new, self.arguments["replace_all"] == true).ok()?,
                ))
            };
            self.current
                .as_ref()
                .and_then(edit)
                .unwrap_or_else(|| (masked("old_string"), masked("new_string")))
        };
        let [old, new] = [old, new].map(|side| redactor.text(&side));
        let diff = similar::TextDiff::configure()
            .timeout(Duration::from_millis(300))
            .diff_lines(old.as_str(), new.as_str());
        Some(redactor.text(&diff.unified_diff().header(self.name, self.name).to_string()))
    }
}

pub(super) fn text_of_small_file(path: &str) -> Option<String> {
    let is_small =
        std::fs::metadata(path).is_ok_and(|found| found.is_file() && found.len() <= LARGEST_DIFFED_FILE);
    is_small.then(|| std::fs::read_to_string(path).ok()).flatten()
}

/// The text after an edit. The error tells the model how to repair the call.
pub(crate) fn replaced(text: &str, old: &str, new: &str, all: bool) -> Result<String, String> {
    // A model writes plain newlines, whatever the file has.
    let in_crlf = |text: &str| text.replace("\r\n", "\n").replace('\n', "\r\n");
    let (old, new) = if text.contains("\r\n") && text.contains(&in_crlf(old)) {
        (in_crlf(old), in_crlf(new))
    } else {
        (old.to_owned(), new.to_owned())
    };
    match text.matches(&old).count() {
        _ if old.is_empty() => Err("old_string is empty; use the write tool to make a file".into()),
        0 => Err("old_string is not in the file; read the file, and copy the text exactly".into()),
        count if count > 1 && !all => {
            Err(format!("old_string occurs {count} times; add surrounding lines to it, or set replace_all"))
        }
        count if count.saturating_mul(new.len()) > 64 << 20 => {
            Err("the file would grow by more than 64 MiB; make a smaller edit".into())
        }
        _ => Ok(text.replace(&old, &new)),
    }
}
