//! The hosts, and what is fixed about each.

use std::time::Duration;

use clap::ValueEnum;

use super::event::Event;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Host {
    ClaudeCode,
    Codex,
    Gemini,
    Cursor,
    Copilot,
}

impl Host {
    pub fn default_timeout(self) -> Duration {
        Duration::from_secs(match self {
            Self::ClaudeCode | Self::Codex => 600,
            Self::Gemini => 60,
            // Cursor does not publish its own.
            Self::Cursor | Self::Copilot => 30,
        })
    }

    /// Inside it, docket could not reach its own home.
    pub fn has_own_sandbox(self) -> bool {
        matches!(self, Self::Codex | Self::Cursor)
    }

    /// Whether it also runs the hooks in Claude Code's settings.
    pub fn runs_claudes_hooks(self) -> bool {
        matches!(self, Self::Copilot | Self::Cursor)
    }

    /// The host that has sent this event to a hook for `self`, and whose rules therefore count.
    pub fn running(self, event: &Event) -> Self {
        let has = |field: &str| event.raw.get(field).is_some();
        match self {
            Self::ClaudeCode if has("cursor_version") || has("conversation_id") => Self::Cursor,
            Self::ClaudeCode if has("timestamp") && event.mode.is_none() => Self::Copilot,
            host => host,
        }
    }

    /// Only Claude Code tells its hooks.
    pub fn is_interactive(self) -> bool {
        self == Self::ClaudeCode && std::env::var("CLAUDE_CODE_ENTRYPOINT").is_ok_and(|entry| entry == "cli")
    }

    /// The events that the hook is installed for. The first is the one before a tool.
    pub fn events(self) -> &'static [&'static str] {
        match self {
            Self::ClaudeCode => &["PreToolUse", "PostToolUse", "PostToolUseFailure", "UserPromptExpansion"],
            Self::Codex => &["PreToolUse", "PostToolUse"],
            Self::Gemini => &["BeforeTool", "AfterTool"],
            Self::Cursor | Self::Copilot => &["preToolUse", "postToolUse", "postToolUseFailure"],
        }
    }
}

impl std::fmt::Display for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.to_possible_value().iter().try_for_each(|value| f.write_str(value.get_name()))
    }
}
