//! The hosts, and what docket must know about each.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::agents::{claude_code, codex, copilot, cursor, gemini};
use super::hook::after::CommandEnd;
use super::hook::event::Event;
use super::hook::reply::Permission;
use super::host_rules::{HostCall, HostVerdict};

/// A coding agent that docket has a hook for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Host {
    /// Anthropic's Claude Code.
    ClaudeCode,
    /// OpenAI's Codex CLI.
    Codex,
    /// Google's Gemini CLI.
    Gemini,
    /// Cursor.
    Cursor,
    /// GitHub's Copilot CLI.
    Copilot,
}

/// The facts about one host.
pub(super) struct Profile {
    /// Its name on docket's command line and in the log.
    pub name: &'static str,
    /// The name of its program.
    pub program: &'static str,
    /// How long it waits for a hook whose settings give no limit.
    pub timeout_seconds: u64,
    /// Whether it runs commands in a sandbox, from which `docket exec` could not write to docket's home.
    pub has_own_sandbox: bool,
    /// Whether a reply can replace the output of its own shell, also when the command fails.
    pub can_mask_commands: bool,

    /// The name of its settings folder in the user's home.
    pub settings_folder: &'static str,
    /// That folder, if a variable has moved it.
    pub moved_settings: fn() -> Option<PathBuf>,
    /// The name of its settings folder in a project.
    pub project_folder: &'static str,
    /// The file in either folder that docket's hook goes into.
    pub hook_file: &'static str,
    /// The `version` that this file must state, if any.
    pub hook_file_version: Option<u8>,
    /// The item in that file that runs a shell line, with a time limit in seconds.
    pub hook_entry: fn(&str, u64) -> Value,
    /// The events that the hook is installed for. The first is the one before a tool.
    pub events: &'static [&'static str],
    /// The event that reports the user's prompt.
    pub prompt_event: &'static str,
    /// Whether it loads the hooks at the repository's root when it is started in a subfolder.
    pub loads_hooks_from_above: bool,
    /// Whether it also runs the hooks in Claude Code's settings.
    pub runs_claude_code_hooks: bool,
    /// Each setting that turns hooks off, with the value that does.
    pub off_switches: &'static [(&'static str, bool)],
    /// The files that may hold such a setting, given the project and the hook's file. A later one overrides an earlier.
    pub switch_files: fn(&Path, &Path) -> Result<Vec<PathBuf>, String>,

    /// The project's folder, given an event and its tool's input. `None` stands for the event's `cwd`.
    pub project: fn(&Value, &Value) -> std::io::Result<Option<PathBuf>>,
    /// Whether, in an event's permission mode, it would surely put the reply "ask" to a person.
    pub can_prompt: fn(Option<&str>) -> bool,
    /// What a shell command's result, or its error's text, tells of how it ended.
    pub command_end: fn(&Value) -> CommandEnd,
    /// The reply before a tool runs, with any input that replaces the tool's own.
    pub reply_before: fn(Permission, Option<Value>) -> Option<Value>,
    /// The reply that replaces a tool's result: with a masked one, or with the reason why the model gets none.
    pub reply_after: fn(&Value, Result<Value, String>) -> Value,

    /// Its tools that touch only the conversation, and so are neither judged nor logged. White space parts the names.
    pub bookkeeping_tools: &'static str,
    /// Its tools that change only its own state, or fetch the result of work that was judged already.
    pub harmless_tools: &'static str,
    /// What it may write before the name of one of its own tools.
    pub tool_prefixes: &'static [&'static str],
    /// Each `mcp__SERVER__TOOL` that it may mean by an event's tool, the likeliest first. `None` keeps the name.
    pub mcp_names: fn(&Event) -> Option<Vec<String>>,
    /// Whether a path in its settings folder holds the model's notes, given its parts and whether the call writes.
    pub is_note: fn(&Event, &[&str], bool) -> bool,
    /// What its own rules say of a call. The error tells why docket cannot know.
    pub verdict: fn(&HostCall) -> Result<HostVerdict, String>,
}

impl Host {
    /// Every host.
    pub const ALL: &[Self] = &[Self::ClaudeCode, Self::Codex, Self::Gemini, Self::Cursor, Self::Copilot];

    pub(super) fn profile(self) -> &'static Profile {
        match self {
            Self::ClaudeCode => &claude_code::PROFILE,
            Self::Codex => &codex::PROFILE,
            Self::Gemini => &gemini::PROFILE,
            Self::Cursor => &cursor::PROFILE,
            Self::Copilot => &copilot::PROFILE,
        }
    }

    /// Its name on the command line and in the log, such as `claude-code`.
    pub fn name(self) -> &'static str {
        self.profile().name
    }

    /// The events about calls that the hook is installed for. The first is the one before a tool.
    pub fn events(self) -> &'static [&'static str] {
        self.profile().events
    }

    /// The event for the end of a conversation, which ends its run.
    pub(super) fn session_end_event(self) -> &'static str {
        if matches!(self, Self::Cursor | Self::Copilot) { "sessionEnd" } else { "SessionEnd" }
    }

    /// The host that really sent this event to a hook for `self`, since some hosts also run Claude Code's hooks.
    /// The reply takes the form of `self`, but the sender's tools and rules count.
    pub(super) fn sender_of(self, event: &Event) -> Self {
        if self == Self::ClaudeCode { claude_code::sender_of(event) } else { self }
    }
}

impl std::fmt::Display for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}
