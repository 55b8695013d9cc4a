//! A rule, as one policy in a file describes it.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::matcher::{Matcher, Stance};
use super::names::Roles;
use crate::nearest;

/// Gives an enum the names that policy files, flags and the log use for it.
macro_rules! named {
    ($(#[$doc:meta])* $type:ident, $noun:literal { $($(#[$variant_doc:meta])* $variant:ident = $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub enum $type {
            $($(#[$variant_doc])* #[serde(rename = $name)] $variant,)*
        }

        impl $type {
            /// Every name, in order.
            pub const NAMES: &[&str] = &[$($name),*];
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string", "enum": Self::NAMES})
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(Self::NAMES[*self as usize])
            }
        }

        impl TryFrom<String> for $type {
            type Error = String;

            fn try_from(name: String) -> Result<Self, String> {
                name.parse()
            }
        }

        impl FromStr for $type {
            type Err = String;

            fn from_str(name: &str) -> Result<Self, String> {
                match name.to_ascii_lowercase().as_str() {
                    $($name => Ok(Self::$variant),)*
                    _ => Err(format!("unknown {} {name:?}; {}", $noun, nearest::instead_of(name, Self::NAMES))),
                }
            }
        }
    };
}

named! {
    /// What a rule does to what it matches, from the least to the most restrictive.
    Action, "action" {
        /// Lets it through.
        Allow = "allow",
        /// Lets it through, with a warning on record.
        Warn = "warn",
        /// Masks the match.
        Redact = "redact",
        /// Holds it for a person.
        RequireApproval = "require_approval",
        /// Refuses it.
        Block = "block",
    }
}

named! {
    /// The moment at which a rule applies.
    Hook, "hook" {
        /// Text on its way to the model.
        PreInput = "pre_input",
        /// A call, before the tool runs.
        PreToolCall = "pre_tool_call",
        /// A tool's result, before the model reads it.
        PostToolCall = "post_tool_call",
        /// The model's reply, before a person reads it.
        PreOutput = "pre_output",
    }
}

/// One policy, checked and ready to apply.
#[derive(Debug)]
#[non_exhaustive]
pub struct Rule {
    /// Unique within the set.
    pub id: String,
    /// The file that holds it.
    pub file: String,
    /// When it applies.
    pub hook: Hook,
    /// What it does.
    pub action: Action,
    /// What the approver and the model are told.
    pub message: Option<String>,
    /// Who must approve, and by when.
    pub approval: ApprovalTerms,
    /// How many matching calls pass before the action applies.
    pub limit: Option<Limit>,
    /// What the commands that it allows may use beyond the sandbox.
    pub sandbox: crate::shell::SandboxAccess,
    /// Whether the `fetch` calls that it allows may reach private addresses.
    pub private_network: bool,
    /// What it must and must not match.
    pub examples: Vec<Example>,
    /// The policy as it was written.
    pub written: Value,
    pub(super) roles: Roles,
    pub(super) matcher: Matcher,
    /// Matches the calls that arm this rule for the rest of their run.
    pub(crate) after: Option<Box<Rule>>,
}

impl Rule {
    /// Whether it applies only once its run has made a certain call.
    pub fn remembers(&self) -> bool {
        self.after.is_some()
    }

    /// Whether matching is not enough for it to apply.
    pub(crate) fn depends_on_history(&self) -> bool {
        self.limit.is_some() || self.remembers()
    }

    /// The role globs, as written.
    pub fn roles(&self) -> impl Iterator<Item = &str> {
        self.roles.written.iter().map(String::as_str)
    }

    pub(super) fn stance(&self) -> Stance {
        Stance::of(self.action)
    }

    pub(super) fn applies_to(&self, role: &str) -> bool {
        self.roles.names.matches(role, self.stance())
    }
}

/// A rule's `approval` object.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ApprovalTerms {
    /// How long the request stays open.
    pub timeout: Option<Duration>,
    /// The people and groups who may answer; anyone, if empty.
    pub approvers: Vec<String>,
    /// How many different people must approve.
    pub quorum: u32,
}

impl Default for ApprovalTerms {
    fn default() -> Self {
        Self { timeout: None, approvers: Vec::new(), quorum: 1 }
    }
}

/// So many matching calls by one caller, within a rolling window.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limit {
    /// How many pass.
    pub count: u32,
    /// The length of the window.
    pub per: Duration,
}

/// An input that a rule must, or must not, match.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Example {
    /// A text, or a call in the form of `--calls`.
    pub input: Value,
    /// Whether it is listed under `match`.
    pub should_match: bool,
}
