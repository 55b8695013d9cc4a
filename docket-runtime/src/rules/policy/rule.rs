//! A rule, as one policy in a file describes it.

use std::time::Duration;

use serde_json::Value;

use super::matcher::{MatchMode, Matcher};
use super::names::Roles;
use super::trust::TrustedField;
use super::{Limit, Prerequisite};
pub use crate::base::actions::{Action, Hook};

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
    /// How many matching calls, or how much of an amount, may pass before the action applies.
    pub limit: Option<Limit>,
    /// What the commands that it allows may use beyond the sandbox.
    pub sandbox: crate::rules::shell::SandboxAccess,
    /// Whether the `fetch` calls that it allows may reach private addresses.
    pub private_network: bool,
    /// Whether its verdict is only logged.
    pub is_shadow: bool,
    /// What it must and must not match.
    pub examples: Vec<Example>,
    /// The policy as it was written.
    pub written: Value,
    pub(super) roles: Roles,
    pub(super) matcher: Matcher,
    /// The `after` of a rule that restricts: once a call matches this, the rule applies for the rest of that run.
    pub(crate) after: Option<Box<Rule>>,
    pub(crate) prerequisite: Option<Box<Prerequisite>>,
    /// The fields of a result that it makes trusted.
    pub(super) trust: Vec<TrustedField>,
}

impl Rule {
    /// A rule for every role, with nothing but a match and an action.
    pub(super) fn bare(id: &str, file: &str, hook: Hook, action: Action, matcher: Matcher) -> Self {
        Self {
            id: id.to_owned(),
            file: file.to_owned(),
            hook,
            action,
            message: None,
            approval: Default::default(),
            limit: None,
            sandbox: Default::default(),
            private_network: false,
            is_shadow: false,
            examples: Vec::new(),
            written: Value::Null,
            roles: Roles::everyone(),
            matcher,
            after: None,
            prerequisite: None,
            trust: Vec::new(),
        }
    }

    /// Whether it applies only once its run has made a certain call.
    pub fn remembers(&self) -> bool {
        self.after.is_some() || self.prerequisite.is_some()
    }

    /// Whether it restricts only once its `limit` or `after` is reached, which the commit finds out.
    pub(crate) fn depends_on_history(&self) -> bool {
        self.limit.is_some() || self.after.is_some()
    }

    /// The role globs, as written.
    pub fn roles(&self) -> impl Iterator<Item = &str> {
        self.roles.written.iter().map(String::as_str)
    }

    pub(super) fn mode(&self) -> MatchMode {
        MatchMode::of(self.action)
    }

    pub(super) fn applies_to(&self, role: &str) -> bool {
        self.roles.names.matches(role, self.mode())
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

/// An input that a rule must, or must not, match.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Example {
    /// A text, or a call in the form of `--calls`.
    pub input: Value,
    /// Whether it is listed under `match`.
    pub should_match: bool,
}
