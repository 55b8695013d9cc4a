//! What a run did earlier, as far as the rules need it before they can match.

use super::matcher::Matcher;
use super::{KnownValues, Rule};

/// The checkpoint reads this from the store before it judges a call. It only grows during a run, so a
/// reading that is a moment old can only make the verdict stricter.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct RunPast {
    /// The ids of the rules whose prerequisite the run has met.
    pub(crate) met: Vec<String>,
    /// What it knows of the values that the call asks about. `None` if that cannot be looked up.
    pub(crate) values: Option<KnownValues>,
}

/// The `after` of a rule that allows: a call that must have succeeded earlier in the run.
#[derive(Debug)]
pub(crate) struct Prerequisite {
    pub(crate) call: Rule,
    /// Its `after_result`, which that call's result must match.
    pub(crate) result: Option<Rule>,
    /// The rule's id with both matches as written, so that an edited rule is not met by an earlier call.
    pub(crate) name: String,
}

impl Rule {
    /// A rule that is only run for whether it matches, in the mode of this one.
    pub(super) fn with_match(&self, hook: super::Hook, matcher: Matcher) -> Self {
        Self {
            id: self.id.clone(),
            file: self.file.clone(),
            hook,
            action: self.action,
            message: None,
            approval: Default::default(),
            limit: None,
            sandbox: Default::default(),
            private_network: false,
            is_shadow: false,
            examples: Vec::new(),
            written: serde_json::Value::Null,
            roles: super::names::Roles::everyone(),
            matcher,
            after: None,
            prerequisite: None,
            trust: Vec::new(),
        }
    }

    pub(super) fn awaits_prerequisite(&self, past: Option<&RunPast>) -> bool {
        self.prerequisite.is_some() && !past.is_some_and(|past| past.met.contains(&self.id))
    }
}
