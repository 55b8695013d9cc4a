//! What some calls changed, as a unified diff with secrets masked.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;
use similar::{ChangeTag, TextDiff};

use super::undo::history::{History, net_changes};
use super::{Change, Entry, Snapshots};
use crate::rules::redact::Redactor;
use crate::rules::render::visible;

/// A larger file is only named.
const MOST_BYTES: u64 = 2 << 20;

/// All that a run or a call changed.
#[derive(Debug)]
#[non_exhaustive]
pub struct RunDiff {
    /// The files, and then what happened in git.
    pub files: Vec<FileDiff>,
    /// What changed and is not shown, in words.
    pub not_shown: Vec<String>,
}

/// What happened to one path. All of it is masked.
#[derive(Debug, Serialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct FileDiff {
    /// From the workspace.
    pub path: String,
    /// `added`, `modified` or `deleted`.
    pub change: &'static str,
    /// Someone other than the run may have made this change.
    pub uncertain: bool,
    /// What lines cannot show: a mode, a link, a commit, or why the content is left out.
    pub notes: Vec<String>,
    /// A unified diff, or nothing. It may hold control characters, which a terminal must not get.
    pub diff: String,
}

impl History {
    /// A file that someone else edited between two calls gets a diff for each stretch, without that edit.
    pub(crate) fn diff(
        &self,
        snapshots: &Snapshots,
        redactor: &Redactor,
        is_secret: impl Fn(&Path) -> bool,
        is_wanted: &dyn Fn(&str) -> bool,
    ) -> Vec<FileDiff> {
        let mask = |text: &str| redactor.text(text).to_string();
        let mut files = Vec::new();
        for (path, changes) in self.paths.iter().filter(|(path, _)| self.repository_of(path).is_none()) {
            let (name, changes) = (mask(&self.shown(path)), net_changes(changes));
            if changes.is_empty() || !is_wanted(&name) {
                continue;
            }
            for change in changes {
                let (name, mut notes) = (name.clone(), notes_on(&change));
                let is_secret = is_secret(path) || self.may_be_renamed_from(&change.after).is_some();
                let diff = content_diff(snapshots, &name, &change, is_secret, mask).unwrap_or_else(|why| {
                    notes.push(why);
                    String::new()
                });
                let kind = match (&change.before, &change.after) {
                    (None, _) => "added",
                    (_, None) => "deleted",
                    _ => "modified",
                };
                let notes = notes.iter().map(|note| mask(note)).collect();
                files.push(FileDiff { path: name, change: kind, uncertain: change.uncertain, notes, diff });
            }
        }
        for (path, note) in super::undo::git_summary::of_calls(self, snapshots) {
            let (path, notes) = (mask(&path), vec![mask(&note)]);
            files.push(FileDiff { path, change: "modified", uncertain: false, notes, diff: String::new() });
        }
        files
    }
}

/// All but a change of content.
fn notes_on(change: &Change) -> Vec<String> {
    let describe = |entry: &Entry| match entry {
        Entry::File { bytes: 0, mode, .. } => format!("an empty file with mode {mode:o}"),
        Entry::File { mode, .. } => format!("a file with mode {mode:o}"),
        Entry::Folder { mode } => format!("a folder with mode {mode:o}"),
        Entry::Link { target } => format!("a link to {}", target.display()),
        Entry::NotKept { .. } => "a file".into(),
    };
    let note = match (&change.before, &change.after) {
        (Some(Entry::File { mode: before, .. }), Some(Entry::File { mode: after, .. }))
        | (Some(Entry::Folder { mode: before }), Some(Entry::Folder { mode: after })) => {
            (before != after).then(|| format!("mode {before:o} became {after:o}"))
        }
        (Some(Entry::NotKept { .. }), Some(Entry::NotKept { .. })) | (None, None) => None,
        (Some(before), Some(after)) => Some(format!("{} became {}", describe(before), describe(after))),
        (None, Some(Entry::File { mode, bytes: 1.., .. }))
        | (Some(Entry::File { mode, bytes: 1.., .. }), None)
            if mode & 0o111 == 0 =>
        {
            None
        }
        (None, Some(added)) => Some(format!("added {}", describe(added))),
        (Some(deleted), None) => Some(format!("deleted {}", describe(deleted))),
    };
    note.into_iter().collect()
}

/// The error says why the content is not shown.
fn content_diff(
    snapshots: &Snapshots,
    name: &str,
    change: &Change,
    is_secret: bool,
    mask: impl Fn(&str) -> String,
) -> Result<String, String> {
    let sides = [&change.before, &change.after];
    if let Some(Entry::NotKept { why, .. }) =
        sides.into_iter().flatten().find(|it| matches!(it, Entry::NotKept { .. }))
    {
        return Err(format!("its content was not kept, because {why}"));
    }
    let files = sides.map(|side| {
        if let Some(Entry::File { sha256, bytes, .. }) = side { Some((*sha256, *bytes)) } else { None }
    });
    if files[0] == files[1] {
        return Ok(String::new());
    }
    let sizes = match files {
        [Some((_, before)), Some((_, after))] => format!("changed from {before} to {after} bytes"),
        [Some((_, before)), None] => format!("of {before} bytes was deleted"),
        [_, after] => format!("of {} bytes was added", after.map_or(0, |(_, bytes)| bytes)),
    };
    if is_secret {
        return Err(format!("a secret file {sizes}; its content is not shown"));
    }
    if files.iter().flatten().any(|(_, bytes)| *bytes > MOST_BYTES) {
        return Err(format!("a large file {sizes}; only those of up to {} MiB are shown", MOST_BYTES >> 20));
    }
    let mut texts = [String::new(), String::new()];
    for (text, file) in texts.iter_mut().zip(files) {
        let Some((sha256, _)) = file else { continue };
        let mut bytes = Vec::new();
        let read =
            snapshots.content(&sha256).ok().and_then(|mut content| content.read_to_end(&mut bytes).ok());
        read.ok_or("its content has been evicted from the snapshots, or is damaged")?;
        if bytes.contains(&0) {
            return Err(format!("a binary file {sizes}"));
        }
        // Each side is masked whole, since a hunk could show the middle of a key without its start.
        *text = mask(&String::from_utf8_lossy(&bytes));
    }
    if texts[0] == texts[1] && !texts[0].is_empty() {
        return Err("only masked values changed, or bytes that are not UTF-8".into());
    }
    let label = |side: &str, exists: bool| {
        if exists { format!("{side}/{}", visible(name)) } else { "/dev/null".into() }
    };
    Ok(unified(&label("a", files[0].is_some()), &label("b", files[1].is_some()), &texts))
}

fn unified(old_name: &str, new_name: &str, texts: &[String; 2]) -> String {
    // The crate's own splitting also ends a line at a lone carriage return.
    let [old, new] = texts.each_ref().map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_slices(&old, &new);
    let mut text = String::new();
    for hunk in diff.unified_diff().iter_hunks() {
        text += &format!("{}\n", hunk.header());
        for line in hunk.iter_changes() {
            text.push(match line.tag() {
                ChangeTag::Equal => ' ',
                ChangeTag::Delete => '-',
                ChangeTag::Insert => '+',
            });
            text += line.value();
            if !text.ends_with('\n') {
                text += "\n\\ No newline at end of file\n";
            }
        }
    }
    if text.is_empty() { text } else { format!("--- {old_name}\n+++ {new_name}\n{text}") }
}
