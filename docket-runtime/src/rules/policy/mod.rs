//! From the text of policy files, to rules, to a verdict with its reasons.
//!
//! Pure: no I/O, no clock. Limits are counted by the caller, which says which of them are reached.

mod anchors;
mod argument;
mod commands;
mod comparison;
mod coverage;
mod glob;
pub mod host_names;
mod import;
mod index;
mod input;
mod lint;
mod masking;
mod match_reader;
mod matcher;
mod mistakes;
mod names;
mod node;
mod paths;
mod pattern;
mod pointer;
mod reader;
mod rule;
mod set;
#[cfg(test)]
mod tests;
mod verdict;

pub use crate::base::problem::{Problem, Problems, Source};
pub use import::{Fate, Import, Remark};
pub(crate) use input::{RenderedInput, RuleInput};
pub use lint::IdleRule;
pub use rule::{Action, ApprovalTerms, Example, Hook, Limit, Rule};
pub use set::PolicySet;
pub(crate) use set::{PROGRAMS_ENDING, ToolKind};
pub use verdict::{Defaults, Match, Verdict};
pub(crate) use verdict::{Judgement, Undecided};

/// The JSON Schema of a policy file, for editors.
pub const SCHEMA: &str = include_str!("../../../policy.schema.json");

/// For a rule that docket writes: a longer one is not one that a person reads before saving it.
pub(crate) const LONGEST_RULE: usize = 4000;

/// Whether `applies_to` would read this as the one role, and not as a glob.
pub(crate) fn is_plain_role(role: &str) -> bool {
    !role.starts_with('!') && !role.contains(['*', '?', '[', '{', '}', '\\'])
}

/// The tool whose calls are shell lines.
pub const SHELL_TOOL: &str = "bash";
