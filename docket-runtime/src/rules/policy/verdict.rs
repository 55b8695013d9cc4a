//! From the rules that matched to one verdict.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Action, Charge, Limit, Rule};
pub use crate::base::settings::Defaults;

/// A rule that matched.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Match {
    /// The rule.
    pub rule: Arc<Rule>,
    /// Which of its conditions held.
    pub why: String,
    /// What the call would add to the rule's limit.
    pub(crate) charge: Charge,
}

impl Match {
    pub(super) fn new(rule: &Arc<Rule>, why: String) -> Self {
        Self { rule: rule.clone(), why, charge: Charge::default() }
    }

    fn applies_alone(&self) -> bool {
        self.rule.after.is_none() && (self.rule.limit.is_none() || self.charge.excess.is_some())
    }

    /// The rule and its message, as people and the model read them.
    pub fn reason(&self) -> String {
        let Rule { id, message, limit, .. } = &*self.rule;
        let said = match (message, limit, &self.charge.excess) {
            (Some(message), _, Some(excess)) => format!("{message} ({excess})"),
            (None, _, Some(excess)) => excess.clone(),
            (Some(message), None, _) if self.rule.matcher.is_about_effects() => {
                format!("{message} ({})", self.why)
            }
            (Some(message), ..) => message.clone(),
            (None, Some(limit), _) => format!("{limit} is reached"),
            (None, None, _) if self.rule.remembers() => {
                format!("{}, after an earlier call of this run", self.why)
            }
            (None, None, _) => self.why.clone(),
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
    /// What the shadow rules would have done, if any of them applies.
    pub shadow: Option<Shadow>,
}

/// The verdict that an input would get if the shadow rules were in force.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Shadow {
    /// That verdict.
    pub verdict: Action,
    /// The shadow rules that apply.
    pub rules: Vec<ShadowMatch>,
}

/// A shadow rule that applies.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ShadowMatch {
    /// Its id.
    pub id: String,
    /// Its action.
    pub action: Action,
    /// What it would have said.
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
        Self { action: Action::Block, matches: Vec::new(), reason, shadow: None }
    }
}

/// A rule that could not be run, which refuses the call.
#[derive(Debug, Clone, thiserror::Error)]
#[error("policy '{rule}' could not judge this: {cause}")]
pub(crate) struct Undecided {
    pub(super) rule: String,
    pub(super) cause: String,
}

/// A rule whose `limit` and `after` are reached, by what the store remembers.
pub(crate) struct Reached<'r> {
    pub(crate) rule: &'r str,
    /// For a sum: how this call would pass it.
    pub(crate) excess: Option<String>,
}

/// All that the rules say before limits are counted.
#[derive(Debug, Clone)]
pub(crate) struct Judgement {
    pub(super) matches: Vec<Match>,
    /// The rules whose `after` this call matches.
    pub(crate) arms: Vec<String>,
    /// The rules whose prerequisite this call meets, if it succeeds, and for which subject.
    pub(crate) meets: Vec<(Arc<Rule>, String)>,
    /// The same input, judged with the shadow rules in force.
    pub(crate) trial: Option<Box<Result<Self, Undecided>>>,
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

    /// This, and its trial with the shadow rules. The store remembers for both.
    pub(crate) fn widest(&self) -> &Self {
        self.trial.as_deref().and_then(|trial| trial.as_ref().ok()).unwrap_or(self)
    }

    /// The rules that count this call, if it passes. Shadow rules are among them.
    pub(crate) fn limits(&self) -> impl Iterator<Item = (&Match, &Limit)> {
        self.widest().matches.iter().filter_map(|found| Some((found, found.rule.limit.as_ref()?)))
    }

    /// Whether any rule has a say, if only in shadow.
    pub(crate) fn is_matched(&self) -> bool {
        !self.widest().matches.is_empty() || self.trial.as_deref().is_some_and(Result::is_err)
    }

    fn trial_mut(&mut self) -> Option<&mut Self> {
        self.trial.as_deref_mut()?.as_mut().ok()
    }

    /// Makes the verdict at least `action`, whatever the rules say.
    pub(crate) fn require(&mut self, action: Action, why: impl Into<String>) {
        let why = why.into();
        if let Some(trial) = self.trial_mut() {
            trial.require(action, why.as_str());
        }
        if action > self.fallback.0 {
            self.fallback = (action, why);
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
    pub(crate) fn add_matches(&mut self, earlier: &[Match]) {
        for found in earlier {
            if let Some(trial) = self.trial_mut() {
                trial.add_matches(std::slice::from_ref(found));
            }
            if !self.matches.iter().any(|known| known.rule.id == found.rule.id) {
                self.matches.push(found.clone());
            }
        }
    }

    /// Rewrites the reasons, which may quote the call.
    pub(crate) fn reword(&mut self, rewrite: &dyn Fn(&str) -> String) {
        if let Some(trial) = self.trial_mut() {
            trial.reword(rewrite);
        }
        let quoting = self
            .matches
            .iter_mut()
            .filter(|found| found.rule.matcher.is_about_effects())
            .map(|found| &mut found.why);
        // The reasons for allowing by default are fixed words.
        quoting
            .chain((self.fallback.0 > Action::Allow).then_some(&mut self.fallback.1))
            .for_each(|why| *why = rewrite(why));
    }

    /// Whether a person might be asked.
    pub(crate) fn may_hold(&self) -> bool {
        self.fallback.0 == Action::RequireApproval
            || self.matches.iter().any(|found| found.rule.action == Action::RequireApproval)
    }

    /// The verdict if there were no earlier calls.
    pub(crate) fn verdict(&self) -> Verdict {
        self.verdict_given(&[])
    }

    pub(crate) fn verdict_given(&self, reached: &[Reached]) -> Verdict {
        let applying = |found: &Match| {
            let Some(reached) = reached.iter().find(|reached| reached.rule == found.rule.id) else {
                return found.applies_alone().then(|| found.clone());
            };
            let mut found = found.clone();
            found.charge.excess = found.charge.excess.or_else(|| reached.excess.clone());
            Some(found)
        };
        let mut verdict = Verdict::of(
            self.matches.iter().filter_map(applying).collect(),
            self.fallback.clone(),
            self.coverage.has_unknown_part,
        );
        for warning in &self.warnings_for_approver {
            if verdict.action == Action::RequireApproval && !verdict.reason.contains(warning) {
                verdict.reason = format!("{}. And {warning}", verdict.reason.trim_end_matches('.'));
            }
        }
        verdict.shadow = self.trial.as_deref().and_then(|trial| Shadow::of(trial, reached));
        verdict
    }

    /// Like [`Self::verdict`], without the shadow rules and the warnings for an approver.
    pub(crate) fn into_verdict(mut self) -> Verdict {
        self.matches.retain(Match::applies_alone);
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
                Verdict { action, reason, matches, shadow: None }
            }
            _ => Verdict { action: fallback, reason: fallback_reason, matches, shadow: None },
        }
    }
}

impl Shadow {
    fn of(trial: &Result<Judgement, Undecided>, reached: &[Reached]) -> Option<Self> {
        let (verdict, rules) = match trial {
            Ok(trial) => {
                let Verdict { action, matches, .. } = trial.verdict_given(reached);
                let describe = |found: &Match| ShadowMatch {
                    id: found.rule.id.clone(),
                    action: found.rule.action,
                    reason: found.reason(),
                };
                (action, matches.iter().filter(|found| found.rule.is_shadow).map(describe).collect())
            }
            Err(undecided) => {
                let (id, action) = (undecided.rule.clone(), Action::Block);
                (action, vec![ShadowMatch { id, action, reason: undecided.to_string() }])
            }
        };
        (!rules.is_empty()).then_some(Self { verdict, rules })
    }
}
