//! The formats in which coding agents report what they used.

use std::fmt;

use serde::{Deserialize, Serialize};

/// An agent program's way of reporting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", try_from = "String")]
#[expect(missing_docs, reason = "each is a program's name")]
pub enum Dialect {
    Claude,
    Opencode,
    Cursor,
    Grok,
    Codex,
    Gemini,
    /// `docket run --json`
    Docket,
}

impl std::str::FromStr for Dialect {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let all =
            [Self::Claude, Self::Opencode, Self::Cursor, Self::Grok, Self::Codex, Self::Gemini, Self::Docket];
        let unknown = || {
            format!("no dialect is named {name:?}; use one of: {}", all.map(|one| one.to_string()).join(", "))
        };
        all.into_iter()
            .find(|dialect| dialect.to_string().eq_ignore_ascii_case(name.trim()))
            .ok_or_else(unknown)
    }
}

impl TryFrom<String> for Dialect {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
