//! Sorts a host's own tools by what they do. `tests/hosts` fails when a real host offers a tool that is neither
//! here nor in its profile.

use crate::hosts::Host;
use crate::rules::policy::host_names::TOOLS;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum HostToolKind {
    /// It does the work of the docket tool with this name.
    Like(&'static str),
    /// It touches only the conversation, so it is neither judged nor logged.
    Bookkeeping,
    /// It changes only the host's own state, or fetches the result of work that was judged already.
    /// It needs no approval, but it is logged, and its result is screened.
    Harmless,
    /// Its argument of this name is run by, or typed into, a program that may not be bash.
    ForeignCommand(&'static str),
    /// Anything else, which counts as a tool that writes.
    Other,
}

/// Tools that do the work of one of docket's, but are not their host's name for it, as those in [`TOOLS`] are.
/// A rule that names one of these means that tool alone.
const RELATIVES: &[(&str, &[&str])] = &[
    ("bash", &["Monitor"]),
    ("read", &["NotebookRead", "LSP"]),
    ("skill", &["SlashCommand"]),
    ("subagent", &["Workflow"]),
];

/// Each tool with the argument that holds its text.
const FOREIGN_COMMANDS: &[(&str, &str)] = &[
    ("PowerShell", "command"),
    ("powershell", "command"),
    ("local_shell", "command"),
    ("write_bash", "input"),
    ("write_powershell", "input"),
    ("write_stdin", "chars"),
];

pub(crate) fn kind_of(host: Host, name: &str) -> HostToolKind {
    let profile = host.profile();
    let name = profile.tool_prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
    let is_in = |names: &str| names.split_whitespace().any(|listed| listed == name);
    if let Some((tool, _)) = TOOLS.iter().chain(RELATIVES).find(|(_, names)| names.contains(&name)) {
        HostToolKind::Like(tool)
    } else if let Some((_, argument)) = FOREIGN_COMMANDS.iter().find(|(tool, _)| *tool == name) {
        HostToolKind::ForeignCommand(argument)
    } else if is_in(profile.bookkeeping_tools) {
        HostToolKind::Bookkeeping
    } else if is_in(profile.harmless_tools) {
        HostToolKind::Harmless
    } else {
        HostToolKind::Other
    }
}
