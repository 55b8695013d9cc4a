//! The hosts, and what is fixed about each.

use std::time::Duration;

use clap::ValueEnum;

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

    /// Only Claude Code tells its hooks.
    pub fn is_interactive(self) -> bool {
        self == Self::ClaudeCode && std::env::var("CLAUDE_CODE_ENTRYPOINT").is_ok_and(|entry| entry == "cli")
    }

    /// The events before and after a tool, in that order.
    pub fn events(self) -> &'static [&'static str] {
        match self {
            Self::ClaudeCode => &["PreToolUse", "PostToolUse", "PostToolUseFailure"],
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
