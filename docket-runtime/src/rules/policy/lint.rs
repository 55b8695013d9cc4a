//! Checks of rules that need no call. One finds the rules that can never take effect, and reports only
//! those that it is sure of. The other finds the rules that would need a part of a call which the log
//! has masked or cut.

use std::cmp::Ordering;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::argument::Argument;
use super::comparison::{Comparison, Decimal};
use super::glob::Glob;
use super::matcher::{MatchMode, Matcher, TargetKind};
use super::{Action, Hook, PolicySet, Rule, SHELL_TOOL};
use crate::rules::redact::is_hidden;

/// A rule that can never do what it says.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct IdleRule {
    /// Its id.
    pub id: String,
    /// Its file.
    pub file: String,
    /// Why.
    pub reason: String,
}

impl PolicySet {
    /// The rules that are sure to have no effect. Others may have none either.
    pub fn idle_rules(&self) -> Vec<IdleRule> {
        let is_firm =
            |rule: &&Arc<Rule>| rule.action >= Action::RequireApproval && !rule.depends_on_history();
        let firm: Vec<_> = self.in_force().iter().filter(is_firm).collect();
        let idle = |rule: &Arc<Rule>| {
            let overruled = || {
                let other = firm.iter().find(|other| other.overrules(rule))?;
                Some(format!(
                    "'{}' ({}) matches all that it does, and the stricter rule wins",
                    other.id, other.action
                ))
            };
            let reason = rule
                .why_idle()
                .map(str::to_owned)
                .or_else(|| self.why_trust_is_idle(rule))
                .or_else(overruled)?;
            Some(IdleRule { id: rule.id.clone(), file: rule.file.clone(), reason })
        };
        self.rules().iter().filter_map(idle).collect()
    }

    /// The rules for calls whose match may depend on what is masked or cut in `arguments`. Without a role, all count.
    pub(crate) fn blind_rules(&self, role: Option<&str>, tool: &str, arguments: &Value) -> Vec<&Arc<Rule>> {
        let is_blind = |rule: &&Arc<Rule>| {
            rule.hook == Hook::PreToolCall
                && role.is_none_or(|role| rule.applies_to(role))
                && rule.matcher.sight(tool, arguments) == Visibility::Hidden
        };
        if is_hidden(arguments) { self.in_force().iter().filter(is_blind).collect() } else { Vec::new() }
    }
}

impl PolicySet {
    /// The rules for calls to this tool that may read the context.
    pub(crate) fn rules_on_context(&self, role: &str, tool: &str) -> impl Iterator<Item = &Arc<Rule>> {
        self.in_force().iter().filter(move |rule| {
            rule.hook == Hook::PreToolCall
                && rule.applies_to(role)
                && rule.matcher.sight(tool, &Value::Null) != Visibility::Elsewhere
                && rule
                    .matcher
                    .contains(|leaf| matches!(leaf, Matcher::Expression(read) if read.reads_context()))
        })
    }
}

impl Rule {
    /// Whether it could match through what is hidden of a call: a part of its arguments, or all that it does.
    pub(crate) fn may_match_unseen(&self, tool: &str, arguments: &Value, hides_effects: bool) -> bool {
        match self.matcher.sight(tool, arguments) {
            Visibility::Elsewhere => false,
            Visibility::Shown => hides_effects,
            Visibility::Hidden => hides_effects || is_hidden(arguments),
        }
    }

    fn why_idle(&self) -> Option<&'static str> {
        let is_allow = self.action == Action::Allow;
        let only_shell = Matcher::Tool(Glob::new(SHELL_TOOL).into_iter().collect());
        if self.matcher.is_impossible() {
            Some("its conditions contradict each other")
        } else if self.roles.names.included.is_empty() {
            Some("its \"applies_to\" only leaves roles out; add \"*\" to allow for all others")
        } else if is_allow && self.hook != Hook::PreToolCall && self.trust.is_empty() {
            Some("a text passes unless a rule restricts it, and `allow` lifts no rule")
        } else if is_allow && !self.matcher.is_about_effects() && self.matcher.implies(&only_shell) {
            Some("only a \"command\" match allows a shell command")
        } else if is_allow
            && [TargetKind::Call, TargetKind::Command, TargetKind::File]
                .iter()
                .all(|kind| !self.matcher.has(*kind))
        {
            Some("`not` allows nothing by itself; add what it should allow")
        } else {
            None
        }
    }

    /// A warning still shows beside a request, and a mask applies even to a blocked call.
    fn overrules(&self, other: &Self) -> bool {
        let silences = match other.action {
            Action::Allow => {
                self.action == Action::Block || (other.sandbox.is_empty() && !other.private_network)
            }
            Action::Warn | Action::RequireApproval => self.action == Action::Block,
            Action::Redact | Action::Block => false,
        };
        silences
            && self.hook == other.hook
            && self.roles.names.excluded.is_empty()
            && Glob::are_within(&other.roles.names.included, &self.roles.names.included)
            && other.matcher.implies(&self.matcher)
    }
}

/// Whether a match needs a part of a call that the log has masked or cut.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Visibility {
    /// It is for another tool.
    Elsewhere,
    /// It reads only what the log shows.
    Shown,
    /// It may read what the log hides.
    Hidden,
}

impl Matcher {
    /// False if it is sure to match no call to this tool.
    pub(super) fn may_be_for(&self, tool: &str) -> bool {
        self.sight(tool, &Value::Null) != Visibility::Elsewhere
    }

    fn sight(&self, tool: &str, arguments: &Value) -> Visibility {
        let any = |parts: &[Self], wanted| parts.iter().any(|part| part.sight(tool, arguments) == wanted);
        let of_arguments = |may_read: &dyn Fn(&str) -> bool| {
            let mut members = crate::rules::render::members(arguments);
            let hidden = members.any(|(name, value)| may_read(name) && is_hidden(value));
            if hidden { Visibility::Hidden } else { Visibility::Shown }
        };
        match self {
            Self::Tool(names) if Self::first_for_tool(names, Some(tool), MatchMode::Broad).is_none() => {
                Visibility::Elsewhere
            }
            Self::Regex(pattern) if pattern.rules_out_tool(tool) => Visibility::Elsewhere,
            Self::Regex(_) | Self::Secret(_) | Self::Trusted(_) => Visibility::Hidden,
            Self::Argument(argument) => of_arguments(&|name| argument.path.may_enter(name)),
            Self::Expression(expression) => of_arguments(&|name| expression.may_read(name)),
            Self::Sql(sql) => of_arguments(&|name| sql.may_read(name)),
            Self::All(parts) if any(parts, Visibility::Elsewhere) => Visibility::Elsewhere,
            Self::All(parts) | Self::Any(parts) if any(parts, Visibility::Hidden) => Visibility::Hidden,
            Self::Any(parts) if !any(parts, Visibility::Shown) => Visibility::Elsewhere,
            Self::Not(inner) if inner.sight(tool, arguments) == Visibility::Hidden => Visibility::Hidden,
            _ => Visibility::Shown,
        }
    }

    /// Whether its conditions are sure to contradict each other.
    pub(super) fn is_impossible(&self) -> bool {
        match self {
            Self::Any(parts) => parts.iter().all(Self::is_impossible),
            Self::All(parts) => {
                parts.iter().any(|a| a.is_impossible() || parts.iter().any(|b| a.excludes(b)))
            }
            Self::Argument(argument) => argument.excludes(argument),
            Self::Not(inner) => {
                matches!(&**inner, Self::Tool(names) if names.iter().any(|name| name.as_str() == "*"))
            }
            _ => false,
        }
    }

    fn excludes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Tool(ours), Self::Tool(theirs)) => {
                // An MCP tool has two names, and each list may match one of them.
                let may_be_mcp = |glob: &Glob| {
                    let start = glob
                        .as_str()
                        .split(['*', '?', '[', '{', '\\'])
                        .next()
                        .unwrap_or_default()
                        .to_lowercase();
                    start.starts_with("mcp__") || (!glob.is_literal() && "mcp__".starts_with(&start))
                };
                let is_elsewhere = |name: &Glob| {
                    name.is_literal()
                        && Self::first_for_tool(theirs, Some(name.as_str()), MatchMode::Broad).is_none()
                };
                ours.iter().all(is_elsewhere) && !ours.iter().chain(theirs).any(may_be_mcp)
            }
            // With `*`, each may hold for another element.
            (Self::Argument(ours), Self::Argument(theirs)) => {
                !ours.path.has_wildcard() && ours.excludes(theirs)
            }
            (_, Self::Not(inner)) => {
                // These match more in the broad mode than in the narrow one, and `not` switches the
                // mode. So they contradict a `not` only if it holds the very same match.
                let reaches_further = |leaf: &Self| match leaf {
                    Self::Argument(argument) => argument.path.has_wildcard(),
                    other => matches!(other, Self::Regex(_) | Self::Path(_)),
                };
                let is_same = matches!(
                    (self, &**inner),
                    (Self::Path(_), Self::Path(_)) | (Self::Regex(_), Self::Regex(_))
                ) && inner.implies(self);
                self.implies(inner) && (is_same || !self.contains(reaches_further))
            }
            _ => false,
        }
    }

    /// Whether `other` matches whatever this does.
    fn implies(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Any(parts), _) => parts.iter().all(|part| part.implies(other)),
            (_, Self::All(parts)) => parts.iter().all(|part| self.implies(part)),
            (_, Self::Any(parts)) if parts.iter().any(|part| self.implies(part)) => true,
            (Self::All(parts), _) => parts.iter().any(|part| part.implies(other)),
            (Self::Tool(ours), Self::Tool(theirs)) => Glob::are_within(ours, theirs),
            (_, Self::Tool(theirs)) if theirs.iter().any(|name| name.as_str() == "*") => true,
            (Self::Tool(names), Self::Regex(pattern)) => {
                names.iter().all(|name| name.is_literal() && pattern.matches_all_calls_to(name.as_str()))
            }
            (Self::Regex(pattern), Self::Tool(names)) => pattern
                .only_tool()
                .is_some_and(|tool| Self::first_for_tool(names, Some(&tool), MatchMode::Broad).is_some()),
            (Self::Regex(ours), Self::Regex(theirs)) => {
                ours.source() == theirs.source()
                    || ours.only_tool().is_some_and(|tool| theirs.matches_all_calls_to(&tool))
            }
            (Self::Argument(ours), Self::Argument(theirs)) => ours.implies(theirs),
            (Self::Expression(ours), Self::Expression(theirs)) => ours.source() == theirs.source(),
            (Self::Command(ours), Self::Command(theirs)) => ours.are_within(theirs),
            (Self::Path(ours), Self::Path(theirs)) => ours.are_within(theirs),
            (Self::Secret(ours), Self::Secret(theirs)) => ours.iter().all(|kind| theirs.contains(kind)),
            (Self::Not(ours), Self::Not(theirs)) => theirs.implies(ours),
            _ => false,
        }
    }
}

impl Argument {
    fn excludes(&self, other: &Self) -> bool {
        self.path.written == other.path.written
            && self
                .comparisons
                .iter()
                .any(|ours| other.comparisons.iter().any(|theirs| ours.excludes(theirs)))
    }

    fn implies(&self, other: &Self) -> bool {
        let has_pattern = |theirs: &super::pattern::Pattern| {
            self.pattern.as_ref().is_some_and(|ours| ours.source() == theirs.source())
        };
        self.path.written == other.path.written
            && other.pattern.as_ref().is_none_or(has_pattern)
            && other.comparisons.iter().all(|theirs| self.comparisons.iter().any(|ours| ours.implies(theirs)))
    }
}

impl Comparison {
    /// The side of its bound that it accepts, and whether it accepts the bound.
    fn side(&self) -> Option<(&Decimal, Ordering, bool)> {
        let Self::Order(bound, wanted) = self else { return None };
        Some((bound, *wanted.first()?, wanted.contains(&Ordering::Equal)))
    }

    fn implies(&self, other: &Self) -> bool {
        match (self, self.side().zip(other.side())) {
            (Self::OneOf(choices), _) => choices.iter().all(|choice| other.test(Some(choice)) == Some(true)),
            (_, Some(((ours, side, closed), (theirs, their_side, their_closed)))) => {
                let order = ours.compare(theirs);
                side == their_side && (order == side || (order.is_eq() && (their_closed || !closed)))
            }
            _ => false,
        }
    }

    fn excludes(&self, other: &Self) -> bool {
        match (self, self.side().zip(other.side())) {
            (Self::OneOf(choices), _) => choices.iter().all(|choice| other.test(Some(choice)) == Some(false)),
            (_, Some(((ours, side, closed), (theirs, their_side, their_closed)))) => {
                let order = ours.compare(theirs);
                side != their_side && (order == side || (order.is_eq() && !(closed && their_closed)))
            }
            _ => false,
        }
    }
}
