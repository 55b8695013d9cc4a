//! `read`, `write` and `edit`.
//!
//! They use the path that was judged, and open it through the workspace's own handle, so that no
//! link made in the meantime leads outside.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, File};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::output::{Lines, original_lines};
use crate::exec::tool::{Context, Effect, Tool, ToolError, ToolSpec, on_own_thread, replaced};
use crate::rules::shell::{Access, within};

const LARGEST_EDITED_FILE: u64 = 32 << 20;
/// How much is masked around the lines that are shown, so that a secret that spans the edge is still known.
const MARGIN: usize = 16 << 10;
const EARLIER_LINES: usize = 250;
const LONGEST_EARLIER_LINE: u64 = 512;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReadArguments {
    /// The file, within the workspace.
    #[expect(dead_code, reason = "the checkpoint resolves it")]
    path: String,
    /// The first line to read, from 1.
    offset: Option<usize>,
    /// How many lines to read.
    limit: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WriteArguments {
    /// The file, within the workspace. Missing folders are made.
    path: String,
    /// All that the file will hold.
    content: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct EditArguments {
    /// The file, within the workspace.
    path: String,
    /// The exact text to replace. It must occur once.
    old_string: String,
    /// What takes its place.
    new_string: String,
    /// Replace it wherever it occurs.
    #[serde(default)]
    replace_all: bool,
}

/// A built-in tool that blocks, with its `path` declared.
pub(super) fn file_tool<A>(
    name: &str,
    about: &str,
    access: Access,
    run: fn(A, &Context) -> Result<String, ToolError>,
) -> Tool
where
    A: serde::de::DeserializeOwned + JsonSchema + Send + 'static,
{
    let effect = if access == Access::Read { Effect::Reads } else { Effect::Writes };
    let spec = ToolSpec::new(name, effect).description(about).path("/path", access);
    Tool::builtin(spec, move |arguments, context| {
        on_own_thread(move || run(arguments, &context).map(Value::from))
    })
}

/// `read`: the lines of a text file.
pub fn read() -> Tool {
    file_tool("read", "Reads a text file in the workspace.", Access::Read, read_lines)
}

/// `write`: makes or replaces a file, all at once.
pub fn write() -> Tool {
    file_tool(
        "write",
        "Makes or replaces a file in the workspace.",
        Access::Write,
        |WriteArguments { path, content }, context| {
            let (workspace, file) = locate(context)?;
            replace(&workspace, &file, &content).map_err(|error| format!("cannot write {path}: {error}"))?;
            Ok(format!("Wrote {} bytes to {path}.", content.len()))
        },
    )
}

/// `edit`: replaces a piece of a file's text, all at once.
pub fn edit() -> Tool {
    file_tool(
        "edit",
        "Replaces a piece of text in a file in the workspace.",
        Access::Write,
        |arguments: EditArguments, context| {
            // Two edits of one file at once would lose one of them.
            static EDITING: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
            let _alone = EDITING.lock();
            let (workspace, file) = locate(context)?;
            let mut text = String::new();
            if open(&workspace, &file)?.take(LARGEST_EDITED_FILE + 1).read_to_string(&mut text)? as u64
                > LARGEST_EDITED_FILE
            {
                return Err(format!(
                    "the file is over {} MiB, which is too big to edit",
                    LARGEST_EDITED_FILE >> 20
                )
                .into());
            }
            replace(
                &workspace,
                &file,
                &replaced(&text, &arguments.old_string, &arguments.new_string, arguments.replace_all)?,
            )?;
            Ok(format!("Edited {}.", arguments.path))
        },
    )
}

/// The workspace, and the judged path within it. With no path, that is the current folder.
pub(super) fn locate(context: &Context) -> Result<(Dir, PathBuf), ToolError> {
    let resolved = &context.resolved;
    let path = resolved.effects.files().next().map_or(&resolved.folder, |file| &file.path);
    let inside = within(path, &resolved.workspace)
        .filter(|_| resolved.effects.unknown().is_none())
        .ok_or("the path does not lead to a place in the workspace")?;
    Ok((
        Dir::open_ambient_dir(&resolved.workspace, cap_std::ambient_authority())?,
        Path::new(".").join(inside),
    ))
}

/// Only an ordinary file, since a pipe or a device could block for ever.
pub(super) fn open(workspace: &Dir, path: &Path) -> Result<File, String> {
    let cannot = |why: &dyn std::fmt::Display| format!("cannot read {}: {why}", path.display());
    match workspace.metadata(path).map_err(|error| cannot(&error))? {
        found if found.is_file() => workspace.open(path).map_err(|error| cannot(&error)),
        found if found.is_dir() => Err(cannot(&"it is a folder; list it with the glob tool")),
        _ => Err(cannot(&"it is not an ordinary file")),
    }
}

fn read_lines(
    ReadArguments { offset, limit, .. }: ReadArguments,
    context: &Context,
) -> Result<String, ToolError> {
    let (workspace, path) = locate(context)?;
    let mut file = BufReader::new(open(&workspace, &path)?);
    if file.fill_buf()?.contains(&0) {
        return Err(format!("{} is not a text file", path.display()).into());
    }
    let (first, room) = (offset.unwrap_or(1).max(1), context.limits.output_bytes);
    // The lines around the wanted ones are masked with them, since only those tell a key from a certificate.
    let mut earlier = VecDeque::new();
    for _ in 1..first {
        let mut line = Vec::new();
        file.by_ref().take(LONGEST_EARLIER_LINE).read_until(b'\n', &mut line)?;
        if !line.ends_with(b"\n") {
            if file.skip_until(b'\n')? == 0 {
                break;
            }
            line.push(b'\n');
        }
        earlier.push_back(line);
        if earlier.len() > EARLIER_LINES {
            earlier.pop_front();
        }
    }
    let mut bytes = Vec::new();
    file.take((room + MARGIN) as u64).read_to_end(&mut bytes)?;
    let skipped = earlier.len();
    let around: Vec<u8> = earlier.into_iter().flatten().chain(bytes.iter().copied()).collect();
    let text = String::from_utf8_lossy(&around);
    let masked = context.masked("read", &text);
    let wanted = skipped..skipped.saturating_add(limit.unwrap_or(usize::MAX));
    let (mut lines, mut shown) = (Lines::new(room), 0);
    for (stands_for, line) in original_lines(&text, &masked) {
        if stands_for.end > wanted.start && stands_for.start < wanted.end {
            if !lines.push(line) {
                break;
            }
            shown = stands_for.end - skipped;
        }
    }
    lines.is_full |= bytes.len() == room + MARGIN && limit.is_none_or(|limit| shown < limit);
    Ok(lines.into_text(&format!("the file goes on; read from offset {}", first + shown), ""))
}

/// A reader, or a crash, finds the old file or the new one. The permissions stay.
fn replace(workspace: &Dir, path: &Path, content: &str) -> Result<(), ToolError> {
    let folder = path.parent().filter(|_| path.file_name().is_some()).ok_or("it is a folder")?;
    workspace.create_dir_all(folder)?;
    let draft_path = folder.join(format!(".{}", crate::base::keys::random_name("docket")?));
    let write = || {
        let mut draft =
            workspace.open_with(&draft_path, cap_std::fs::OpenOptions::new().write(true).create_new(true))?;
        if let Ok(existing) = workspace.metadata(path) {
            draft.set_permissions(existing.permissions())?;
        }
        draft.write_all(content.as_bytes())?;
        draft.sync_all()?;
        workspace.rename(&draft_path, workspace, path)
    };
    Ok(write().inspect_err(|_| drop(workspace.remove_file(&draft_path)))?)
}
