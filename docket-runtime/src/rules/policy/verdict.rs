//! From the rules that matched to one verdict.

use std::sync::Arc;

use super::{Action, Rule};
pub use crate::base::settings::Defaults;

/// A rule that matched.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Match {
    /// The rule.
    pub rule: Arc<Rule>,
    /// Which of its conditions held.
    pub why: String,
}

impl Match {
    /// The rule and its message, as people and the model read them.
    pub fn reason(&self) -> String {
        let Rule { id, message, limit, .. } = &*self.rule;
        let said = match (message, limit) {
            (Some(message), None) if self.rule.matcher.is_about_effects() => {
                format!("{message} ({})", self.why)
            }
            (Some(message), _) => message.clone(),
            (None, Some(limit)) => {
                format!(
                    "the limit of {} in {} is reached",
                    limit.count,
                    crate::base::clock::format_duration(limit.per)
                )
            }
            (None, None) if self.rule.remembers() => {
                format!("{}, after an earlier call of this run", self.why)
            }
            (None, None) => self.why.clone(),
        };
        ["policy '", id, "': ", &said].concat()
    }
}

/// The decision of the rules and the defaults.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Verdict {
    /// The most restrictive action that applies.
    pub action: Action,
    /// The rules that apply, most restrictive first.
    pub matches: Vec<Match>,
    /// Why, in a sentence.
    pub reason: String,
}

impl Verdict {
    /// The ids of the rules that apply.
    pub fn rules(&self) -> Vec<String> {
        self.matches.iter().map(|found| found.rule.id.clone()).collect()
    }

    /// The rules that apply with this action.
    pub fn matches_with(&self, action: Action) -> impl Iterator<Item = &Match> {
        self.matches.iter().filter(move |found| found.rule.action == action)
    }

    pub(crate) fn blocked(reason: String) -> Self {
        Self { action: Action::Block, matches: Vec::new(), reason }
    }
}

/// A rule that could not be run, which refuses the call.
#[derive(Debug, thiserror::Error)]
#[error("policy '{rule}' could not judge this: {cause}")]
pub(crate) struct Undecided {
    pub(super) rule: String,
    pub(super) cause: String,
}

/// All that the rules say before limits are counted.
#[derive(Debug, Clone)]
pub(crate) struct Judgement {
    pub(super) matches: Vec<Match>,
    /// The rules whose `after` this call matches.
    pub(crate) arms: Vec<String>,
    /// What applies to whatever the `allow` rules do not cover, and why.
    pub(super) fallback: (Action, String),
    pub(crate) coverage: super::coverage::Coverage,
    /// Reasons for holding it that an approver is told even if a rule holds it too.
    pub(super) warnings_for_approver: Vec<String>,
}

impl Judgement {
    pub(crate) fn matches(&self) -> &[Match] {
        &self.matches
    }

    /// What applies if no rule restricts.
    pub(crate) fn fallback(&self) -> Action {
        self.fallback.0
    }

    /// The rules that count this call, if it passes.
    pub(crate) fn limits(&self) -> impl Iterator<Item = (&Rule, super::Limit)> {
        self.matches.iter().filter_map(|found| Some((&*found.rule, found.rule.limit?)))
    }

    /// Makes the verdict at least `action`, whatever the rules say.
    pub(crate) fn require(&mut self, action: Action, why: impl Into<String>) {
        if action > self.fallback.0 {
            self.fallback = (action, why.into());
        }
    }

    /// Makes it need a person, who is told this whatever else holds it.
    pub(crate) fn hold(&mut self, why: String) {
        self.require(Action::RequireApproval, &why);
        self.warn_approver(why);
    }

    /// If it is held at all, the reason will also say this.
    pub(crate) fn warn_approver(&mut self, warning: String) {
        self.warnings_for_approver.push(warning);
    }

    /// Adds rules that matched the same text earlier, before their masks hid what they match.
    pub(crate) fn add_matches(&mut self, earlier: impl IntoIterator<Item = Match>) {
        for found in earlier {
            if !self.matches.iter().any(|known| known.rule.id == found.rule.id) {
                self.matches.push(found);
            }
        }
    }

    /// Rewrites the reasons, which may quote the call.
    pub(crate) fn reword(&mut self, rewrite: impl Fn(&str) -> String) {
        let quoting = self
            .matches
            .iter_mut()
            .filter(|found| found.rule.matcher.is_about_effects())
            .map(|found| &mut found.why);
        quoting.chain([&mut self.fallback.1]).for_each(|why| *why = rewrite(why));
    }

    /// Whether a person might be asked.
    pub(crate) fn may_hold(&self) -> bool {
        self.fallback.0 == Action::RequireApproval
            || self.matches.iter().any(|found| found.rule.action == Action::RequireApproval)
    }

    /// A rule with a `limit` or an `after` applies only if `is_reached` says so.
    pub(crate) fn verdict(&self, is_reached: impl Fn(&Rule) -> bool) -> Verdict {
        let applies = |found: &&Match| !found.rule.depends_on_history() || is_reached(&found.rule);
        let mut verdict = Verdict::of(
            self.matches.iter().filter(applies).cloned().collect(),
            self.fallback.clone(),
            self.coverage.has_unknown_part,
        );
        for warning in &self.warnings_for_approver {
            if verdict.action == Action::RequireApproval && !verdict.reason.contains(warning) {
                verdict.reason = format!("{}. And {warning}", verdict.reason.trim_end_matches('.'));
            }
        }
        verdict
    }

    /// The verdict if no rule's `limit` or `after` has been reached.
    pub(crate) fn into_verdict(mut self) -> Verdict {
        self.matches.retain(|found| !found.rule.depends_on_history());
        Verdict::of(self.matches, self.fallback, self.coverage.has_unknown_part)
    }
}

impl Verdict {
    fn of(
        mut matches: Vec<Match>,
        (fallback, fallback_reason): (Action, String),
        has_unknown_part: bool,
    ) -> Self {
        matches.sort_by_key(|found| std::cmp::Reverse(found.rule.action));
        match matches.first() {
            Some(strictest) if strictest.rule.action >= fallback => {
                let action = strictest.rule.action;
                // An approver must know of every rule that holds the call.
                let shown = if action == Action::RequireApproval { usize::MAX } else { 1 };
                let reasons = matches
                    .iter()
                    .take_while(|found| found.rule.action == action)
                    .take(shown)
                    .map(Match::reason);
                let unknown = has_unknown_part.then_some(fallback_reason).filter(|_| action == fallback);
                let reason =
                    reasons.chain(unknown).reduce(|first, next| first + " And " + &next).unwrap_or_default();
                Verdict { action, reason, matches }
            }
            _ => Verdict { action: fallback, reason: fallback_reason, matches },
        }
    }
}
