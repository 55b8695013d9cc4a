//! What a run did earlier, as far as the rules need it before they can match.

use super::expression::Expression;
use super::matcher::Matcher;
use super::{KnownValues, RenderedInput, Rule, RuleInput};

/// The checkpoint reads this from the store before it judges a call. It only grows during a run, so a
/// reading that is a moment old can only make the verdict stricter.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct RunPast {
    /// By the rule's id: the [subjects](Prerequisite::subject_of) for which the run has met its prerequisite.
    pub(crate) met: Vec<(String, Vec<String>)>,
    /// What it knows of the values that the call asks about. `None` if that cannot be looked up.
    pub(crate) values: Option<KnownValues>,
}

/// The `after` of a rule that allows: a call that must have succeeded earlier in the run.
#[derive(Debug)]
pub(crate) struct Prerequisite {
    pub(crate) call: Rule,
    /// Its `after_result`, which that call's result must match.
    pub(crate) result: Option<Rule>,
    /// Its `after_same`, which must have one value for both calls.
    pub(super) same: Option<Expression>,
    /// The rule's id with all these as written, so that an edited rule is not met by an earlier call.
    pub(crate) name: String,
}

impl Prerequisite {
    /// A hash of whom a call is about. It is empty if any call will do, and `None` if this one does not say.
    pub(super) fn subject_of(&self, input: &RuleInput) -> Option<String> {
        let Some(same) = &self.same else { return Some(String::new()) };
        let value = same.value(input).ok().filter(|value| !value.is_null() && *value != "")?;
        Some(crate::base::keys::hashed(&serde_json::json!(crate::base::json::Sorted(&value)).to_string()))
    }

    /// A result that is JSON in a text, or in MCP's wrapping, counts as that JSON too.
    pub(crate) fn accepts(&self, result: &RenderedInput) -> bool {
        let Some(wanted) = &self.result else { return true };
        let matches = |result: &RenderedInput| matches!(wanted.find(result), Ok(Some(_)));
        let as_result =
            |json| RenderedInput::new(RuleInput { text: Some(json), ..result.input }, result.redactor);
        matches(result)
            || super::trust::readings(result.content()).iter().any(|json| matches(&as_result(json)))
    }

    /// What a call that waits for it is told.
    pub(super) fn describe(&self) -> String {
        let same = self.same.as_ref().map(|same| format!(" with the same `{}`", same.source()));
        let result =
            if self.result.is_some() { " with a result that matches its `after_result`" } else { "" };
        format!("an earlier call{}, which has not succeeded in this run{result}", same.unwrap_or_default())
    }
}

impl Rule {
    /// A rule that is only run for whether it matches, in the mode of this one.
    pub(super) fn with_match(&self, hook: super::Hook, matcher: Matcher) -> Self {
        Self::bare(&self.id, &self.file, hook, self.action, matcher)
    }

    /// Its prerequisite, if the run has not met that for this call.
    pub(super) fn unmet_prerequisite(&self, input: &RuleInput) -> Option<&Prerequisite> {
        self.prerequisite.as_deref().filter(|prerequisite| {
            let met = input.facts.past.and_then(|past| past.met.iter().find(|(rule, _)| *rule == self.id));
            !met.is_some_and(|(_, subjects)| {
                prerequisite.subject_of(input).is_some_and(|own| subjects.contains(&own))
            })
        })
    }
}
