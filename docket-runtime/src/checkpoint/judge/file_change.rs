//! What a `write` or an `edit` would do to its file, as an approver is shown it.

use std::time::Duration;

use serde_json::Value;

use super::{Assessment, ResolvedCall};
use crate::exec::disk::Found;
use crate::exec::tool::replaced;
use crate::rules::redact::{Redacted, Redactor};
use crate::rules::shell::{Access, File, within};

pub(in crate::checkpoint) struct FileChange<'a> {
    name: &'a str,
    arguments: &'a Value,
    /// The size of the file, if it exists.
    size: Option<u64>,
    /// Its text, if that may be shown.
    current: Option<String>,
}

impl<'a> ResolvedCall<'a> {
    /// What a secret file, or one outside the workspace, holds now must not reach the store or a chat.
    pub(in crate::checkpoint) fn may_show(&self, file: &File) -> bool {
        let read = File { access: Access::Read, ..file.clone() };
        self.resolved.is_some_and(|resolved| {
            within(&file.path, &resolved.workspace).is_some()
                && !crate::exec::sandbox::is_restricted(
                    self.policies,
                    &self.caller.role,
                    "read",
                    &read,
                    &resolved.surroundings(),
                )
        })
    }

    pub(in crate::checkpoint) fn file_change(&self) -> Option<FileChange<'a>> {
        let resolved = self.resolved.filter(|_| matches!(self.spec.name.as_str(), "write" | "edit"))?;
        let file = resolved.effects.files().find(|file| file.access == Access::Write)?;
        Some(FileChange {
            name: within(&file.path, &resolved.workspace).unwrap_or(&file.path),
            arguments: self.arguments,
            size: self
                .machine
                .found_at(&file.path)
                .map(|found| if let Found::File { bytes } = found { bytes } else { 0 }),
            current: self.may_show(file).then(|| self.machine.text(&file.path, true)).flatten(),
        })
    }
}

impl FileChange<'_> {
    /// Says so if a file that exists would be replaced whole.
    pub(in crate::checkpoint) fn replacement(&self, redactor: &Redactor) -> Option<Redacted> {
        let size = self.size.filter(|_| self.arguments["content"].is_string())?;
        let unseen = if self.current.is_none() { ", whose content is not shown" } else { "" };
        Some(redactor.text(&format!("replaces the existing {} ({size} bytes){unseen}", self.name)))
    }

    pub(in crate::checkpoint) fn diff(
        &self,
        Assessment { shown, redactor, .. }: &Assessment,
    ) -> Option<Redacted> {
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
