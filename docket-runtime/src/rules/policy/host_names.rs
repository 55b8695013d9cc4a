//! The names that coding agents give to the tools and arguments which docket knows by names of its own.
//!
//! A hook renames each call by these tables. A rule that restricts may be written with either name.

/// docket's name for a tool, and the hosts' names for it.
pub const TOOLS: &[(&str, &[&str])] = &[
    ("bash", &["Bash", "bash", "Shell", "run_shell_command"]),
    ("read", &["Read", "read_file", "view", "view_image"]),
    ("write", &["Write", "write_file", "create", "Delete"]),
    ("edit", &["Edit", "MultiEdit", "NotebookEdit", "StrReplace", "replace", "edit", "apply_patch"]),
    ("glob", &["Glob", "LS", "glob", "list_directory"]),
    ("grep", &["Grep", "grep", "rg", "grep_search", "search_file_content", "read_many_files"]),
    ("fetch", &["WebFetch", "web_fetch"]),
    ("web_search", &["WebSearch", "google_web_search"]),
    ("skill", &["Skill", "skill", "activate_skill"]),
    ("subagent", &["Task", "Agent", "task", "invoke_agent", "spawn_agent"]),
];

/// docket's name for an argument of a file tool, and the hosts' names for it.
pub const ARGUMENTS: &[(&str, &[&str])] = &[
    (
        "path",
        &[
            "file_path",
            "absolute_path",
            "notebook_path",
            "target_file",
            "dir_path",
            "target_directory",
            "paths",
        ],
    ),
    ("content", &["file_text", "contents"]),
    ("old_string", &["old_str"]),
    ("new_string", &["new_str"]),
    ("glob", &["include", "include_pattern"]),
];

/// The tools whose arguments are renamed.
pub(super) const FILE_TOOLS: &[&str] = &["read", "write", "edit", "glob", "grep"];

/// Each pair of docket's name and a host's name in a table.
pub(super) fn pairs(
    table: &'static [(&'static str, &'static [&'static str])],
) -> impl Iterator<Item = (&'static str, &'static str)> {
    table.iter().flat_map(|(ours, theirs)| theirs.iter().map(|name| (*ours, *name)))
}

/// Whether a name is made of several words, as `WebFetch` is. A single word such as `Delete` may well be
/// an app's own tool, so it is taken for a host's only in the host's exact spelling.
pub(super) fn is_compound(name: &str) -> bool {
    name.contains('_')
        || name.as_bytes().windows(2).any(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
}

/// Makes a pattern that names a host's tool or argument match the call as docket renders it, too.
pub(super) fn add_to_pattern(pattern: &str) -> String {
    // Under a negative look-around, one more name would make the pattern match less.
    if pattern.contains("(?!") || pattern.contains("(?<!") {
        return pattern.to_owned();
    }
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let ours = |table, word: &str| {
        pairs(table)
            .find(|(_, name)| name.eq_ignore_ascii_case(word) && is_compound(name))
            .map(|(ours, _)| ours)
    };
    let (mut widened, mut rest) = (String::with_capacity(pattern.len()), pattern);
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '\\' => 1 + rest[1..].chars().next().map_or(0, char::len_utf8),
            _ if is_in_word(first) => rest.find(|c| !is_in_word(c)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        let (word, after) = rest.split_at(length);
        match (ours(TOOLS, word), after.starts_with('=').then(|| ours(ARGUMENTS, word)).flatten()) {
            (Some(tool), _) => widened.push_str(&format!(r"(?:{word}|^{tool}\b)")),
            (_, Some(argument)) => widened.push_str(&format!(r"(?:{word}|\b{argument})")),
            _ => widened.push_str(word),
        }
        rest = after;
    }
    widened
}
