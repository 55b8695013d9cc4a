//! Runs the rules that depend on how a line is contained, once all others have had their say.

use std::sync::Arc;

use super::Line;
use crate::rules::policy::coverage::Coverage;
use crate::rules::policy::matcher::Evaluation;
use crate::rules::policy::{Action, Defaults, Match, PolicySet, RenderedInput, Rule, Undecided};

impl PolicySet {
    /// Adds what `rules` match and cover. If the line is still held, it gives the reason why `contained` did not allow it.
    pub(in crate::rules::policy) fn judge_by_standing(
        &self,
        rules: &[&Arc<Rule>],
        rendered: &RenderedInput,
        defaults: Defaults,
        coverage: &mut Coverage,
        matches: &mut Vec<Match>,
    ) -> Result<Option<String>, Undecided> {
        let line = rendered.input.effects.zip(rendered.input.confinement).filter(|_| !rules.is_empty());
        let Some(((effects, surroundings), confinement)) = line else { return Ok(None) };
        let is_open = |coverage: &Coverage| coverage.open_commands(effects, surroundings, defaults);
        let (allowing, restricting): (Vec<&Arc<Rule>>, Vec<_>) =
            rules.iter().partition(|rule| rule.action == Action::Allow);
        // A line that the allowlist covers needs no look at the sandbox, and keeps the access that its rules give.
        let may_allow =
            allowing.iter().any(|rule| rule.asks_if_contained()) && is_open(coverage).contains(&true);
        let needs_commands = may_allow || restricting.iter().any(|rule| rule.asks_if_contained());
        let standing = Line { policies: self, rendered, coverage }.standing(needs_commands);
        for rule in allowing.into_iter().chain(restricting) {
            let evaluation = Evaluation { standing: Some(&standing), ..rule.evaluation(rendered) };
            let found = match rule.action {
                Action::Allow if may_allow => coverage.add_contained(rule, &evaluation, effects, is_open),
                Action::Allow => coverage.add(rule, &evaluation, Some(effects), true),
                _ => rule.find_in(&evaluation, Some(effects)),
            };
            let why = found.map_err(|cause| rule.undecided(cause))?;
            // The verdict's reason names the first rule, and the line would not pass without this one.
            matches.splice(..0, why.map(|why| Match::new(rule, why)));
        }
        if !may_allow {
            return Ok(None);
        }
        if effects.unknown().is_some() && (confinement.facts)().shortfall.is_none() {
            let mut guesses = self.might_match(rendered)?;
            guesses.retain(|guess| matches.iter().all(|found| found.rule.id != guess.rule.id));
            matches.extend(guesses);
        }
        let mut held = standing.obstacles.into_iter().zip(is_open(coverage)).filter(|(_, is_open)| *is_open);
        Ok(held.find_map(|(obstacle, _)| obstacle))
    }

    /// Whether one of a rule's examples matches it, as if it were the only rule.
    pub(crate) fn find_alone(rule: &Rule, rendered: &RenderedInput) -> Result<Option<String>, Undecided> {
        let effects = rendered.input.effects.map(|(effects, _)| effects);
        let (policies, coverage) =
            (&Self::of(Vec::new(), Arc::default(), String::new()), &Coverage::new(effects));
        let standing = Line { policies, rendered, coverage }.standing(rule.asks_if_contained());
        let evaluation = Evaluation { standing: Some(&standing), ..rule.evaluation(rendered) };
        rule.find_in(&evaluation, effects).map_err(|cause| rule.undecided(cause))
    }
}
