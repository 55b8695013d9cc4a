//! A policy file's text, and what is wrong with it where.

use std::fmt;

use serde::Serialize;

/// The text of one policy file.
#[derive(Debug, Clone)]
pub struct Source {
    /// What errors call it; usually its path.
    pub name: String,
    /// One policy, or an array of them, as JSON.
    pub text: String,
}

/// One fault in one file. The message says how to fix it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// The file's path.
    pub file: String,
    /// From 1.
    pub line: usize,
    /// From 1.
    pub column: usize,
    /// The cause and the fix.
    pub message: String,
}

impl Problem {
    /// A fault of the file as a whole.
    pub(crate) fn in_file(file: impl fmt::Display, message: impl Into<String>) -> Self {
        Self { file: file.to_string(), line: 1, column: 1, message: message.into() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}: {}", self.file, self.line, self.column, self.message)
    }
}

/// The faults of a policy set; never empty.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problems(pub Vec<Problem>);

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().take(1).try_for_each(|first| first.fmt(f))?;
        match self.0.len() {
            0 | 1 => Ok(()),
            count => write!(f, " (and {} more; `docket policies validate` lists them)", count - 1),
        }
    }
}

impl std::error::Error for Problems {}
