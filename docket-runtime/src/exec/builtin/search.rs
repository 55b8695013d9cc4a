//! `glob` and `grep`. They follow no link, and pass over what git ignores and what `read` would be asked about.

use std::io::Read;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::files::{file_tool, locate, open};
use super::output::{Lines, original_lines};
use crate::exec::tool::{Context, Tool, ToolError};
use crate::rules::shell::{Access, File, PathScope};

const LARGEST_SEARCHED_FILE: u64 = 8 << 20;
const LONGEST_LINE: usize = 400;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct GlobArguments {
    /// Such as `src/**/*.rs`. Without a slash, it matches names at any depth.
    pattern: String,
    /// The folder to look in; the workspace by default.
    #[expect(dead_code, reason = "the checkpoint resolves it")]
    path: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct GrepArguments {
    /// A regular expression.
    pattern: String,
    /// The file or folder to look in; the workspace by default.
    #[expect(dead_code, reason = "the checkpoint resolves it")]
    path: Option<String>,
    /// Only files that match this, such as `*.rs`.
    glob: Option<String>,
    #[serde(default)]
    ignore_case: bool,
}

/// `glob`: the files whose paths match.
pub fn glob() -> Tool {
    file_tool(
        "glob",
        "Lists the files in the workspace that match a glob.",
        Access::Read,
        |arguments: GlobArguments, context| {
            let mut lines = Lines::new(context.limits.output_bytes);
            let (_, start) = locate(context)?;
            files(context, &start, Some(&arguments.pattern))?
                .all(|file| lines.push(&format!("{}\n", file.display())));
            Ok(lines.into_text("there are more; narrow the pattern", "No file matches."))
        },
    )
}

/// `grep`: the lines that match.
pub fn grep() -> Tool {
    file_tool("grep", "Searches the text of files in the workspace.", Access::Read, search)
}

fn search(arguments: GrepArguments, context: &Context) -> Result<String, ToolError> {
    let pattern = regex::RegexBuilder::new(&arguments.pattern)
        .case_insensitive(arguments.ignore_case)
        .multi_line(true)
        .crlf(true)
        .build()?;
    let mut lines = Lines::new(context.limits.output_bytes);
    let (workspace, start) = locate(context)?;
    for file in files(context, &start, arguments.glob.as_deref())? {
        let mut bytes = Vec::new();
        let is_text = open(&workspace, &file)
            .is_ok_and(|opened| opened.take(LARGEST_SEARCHED_FILE).read_to_end(&mut bytes).is_ok())
            && !bytes.contains(&0);
        let text = String::from_utf8_lossy(&bytes);
        if !is_text || !pattern.is_match(&text) {
            continue;
        }
        // The masked text is searched. In the real text, repeated searches could spell a secret out
        // letter by letter.
        let masked = context.masked("grep", &text);
        let numbered = original_lines(&text, &masked).into_iter();
        let mut found = numbered
            .map(|(numbers, line)| (line.trim_end_matches(['\r', '\n']), numbers.start + 1))
            .filter(|(line, _)| pattern.is_match(line));
        if !found.all(|(line, number): (&str, usize)| {
            lines.push(&format!(
                "{}:{number}:{}\n",
                file.display(),
                &line[..line.floor_char_boundary(LONGEST_LINE)]
            ))
        }) {
            break;
        }
    }
    Ok(lines.into_text("there are more; narrow the pattern or the path", "No line matches."))
}

/// The files under `start`, in order, as paths from the workspace.
fn files<'c>(
    context: &'c Context,
    start: &Path,
    glob: Option<&'c str>,
) -> Result<impl Iterator<Item = PathBuf> + use<'c>, ToolError> {
    let workspace = Path::new(&context.resolved.workspace);
    let start: PathBuf = workspace.join(start).components().collect();
    start.metadata().map_err(|error| format!("cannot look in {}: {error}", start.display()))?;
    let guarded = context.guarded.clone();
    let mut walk = ignore::WalkBuilder::new(&start);
    walk.hidden(false).require_git(false).sort_by_file_name(Ord::cmp);
    walk.filter_entry(move |entry| {
        entry.file_name() != ".git" && !guarded.iter().any(|guarded| entry.path().starts_with(guarded))
    });
    let is_wanted = move |entry: &ignore::DirEntry| {
        let below = entry
            .path()
            .strip_prefix(&start)
            .ok()
            .filter(|below| below.iter().next().is_some())
            .unwrap_or(Path::new(entry.file_name()));
        let matches = |glob: &str| {
            let subject = if glob.contains('/') { below.as_os_str() } else { entry.file_name() };
            fast_glob::glob_match(glob.trim_start_matches("./"), subject.as_encoded_bytes())
        };
        let file = File {
            path: entry.path().to_string_lossy().into(),
            access: Access::Read,
            scope: PathScope::Entry,
            link: None,
        };
        // The file that the call names has been judged already.
        let is_shielded = || {
            entry.depth() > 0
                && crate::exec::sandbox::is_restricted(
                    &context.policies,
                    &context.role,
                    "read",
                    &file,
                    &context.resolved.surroundings(),
                )
        };
        entry.file_type().is_some_and(|kind| kind.is_file()) && glob.is_none_or(matches) && !is_shielded()
    };
    Ok(walk
        .build()
        .flatten()
        .filter(is_wanted)
        .filter_map(move |entry| Some(entry.path().strip_prefix(workspace).ok()?.to_owned())))
}
