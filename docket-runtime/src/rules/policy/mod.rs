//! From the text of policy files, to rules, to a verdict with its reasons.
//!
//! `reader` turns a file into [`Rule`]s, each with a `Matcher` for its `match`. `PolicySet::judge` in
//! `set` runs them on one call or text, and `verdict` picks the strictest action. A rule "restricts" if
//! its action is anything but `allow`. Nothing here does I/O or reads a clock, so the caller counts
//! limits and says which of them are reached.
//!
//! To add a match type:
//!
//! 1. Add a variant to `Matcher` in `matcher.rs`, and evaluate it in `find_uncached`. `MatchMode` says
//!    what to answer when it cannot tell. A type with much logic gets a file, as `paths.rs` is.
//! 2. Read its JSON in `match_reader.rs`, and list its name in `MATCH_TYPES`.
//! 3. Tell `masking.rs` what a `redact` rule masks for it, and `lint.rs` which parts of a call it
//!    reads.
//! 4. Describe it in `policy.schema.json` and `docs/policies.md`.

mod also_meant;
mod anchors;
mod argument;
mod commands;
mod comparison;
mod contained;
mod coverage;
mod expression;
mod glob;
pub mod host_names;
mod hosts;
mod import;
mod index;
mod input;
mod limit;
mod lint;
mod masking;
mod match_reader;
mod matcher;
mod mistakes;
mod names;
mod node;
mod outline;
mod past;
mod paths;
mod pattern;
mod pointer;
mod reader;
mod rule;
mod set;
mod sql;
#[cfg(test)]
mod tests;
mod trust;
mod verdict;

pub use crate::base::problem::{Problem, Problems, Source};
pub(crate) use contained::{Confinement, SandboxFacts};
#[cfg(feature = "builtin")]
pub(crate) use contained::{NewCode, code_files, is_script_name};
pub(crate) use hosts::HostRequest;
#[cfg(feature = "builtin")]
pub(crate) use hosts::PUBLIC_REGISTRIES;
pub use import::{Fate, Import, Remark};
pub(crate) use input::{Facts, RenderedInput, RuleInput};
pub use limit::Limit;
pub(crate) use limit::{Amount, Charge, Measure};
pub use lint::IdleRule;
pub(crate) use outline::READER_VERSION;
pub(crate) use past::{Prerequisite, RunPast};
pub use rule::{Action, ApprovalTerms, Example, Hook, Rule};
pub use set::PolicySet;
pub(crate) use set::{PROGRAMS_ENDING, ToolKind};
#[cfg(feature = "agent")]
pub(crate) use trust::links_in;
pub(crate) use trust::{Claim, KnownValues, Sightings, addresses_in, lines_for_another_agent};
pub use verdict::{Defaults, Match, Shadow, ShadowMatch, Verdict};
pub(crate) use verdict::{Judgement, Reached, Undecided};

/// The JSON Schema of a policy file, for editors.
pub const SCHEMA: &str = include_str!("../../../policy.schema.json");

/// The longest rule that docket proposes. A person would save a longer one without reading it.
pub(crate) const LONGEST_RULE: usize = 4000;

/// Whether `applies_to` would read this as the one role, and not as a glob.
pub(crate) fn is_plain_role(role: &str) -> bool {
    !role.starts_with('!') && !role.contains(['*', '?', '[', '{', '}', '\\'])
}

/// The tool whose calls are shell lines.
pub const SHELL_TOOL: &str = "bash";

/// One host that a command is given, as `NAME` or `NAME:PORT`.
pub(crate) fn read_host(text: &str) -> Result<String, String> {
    let is_host = HostRequest::of_authority(text).is_some();
    is_host.then(|| text.to_ascii_lowercase()).ok_or_else(|| {
        format!("{text:?} is no host; write a name such as api.example.com, with no scheme, path or `*`")
    })
}
