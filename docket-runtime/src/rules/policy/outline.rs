//! Lets a short-lived process skip reading most of a set's rules.
//!
//! Once a set has been read and found valid, its outline says where each rule is written, and what text a call must
//! hold to match it. With the same files and that outline, a rule is read only when a call holds its text.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::index::Needles;
use super::matcher::Matcher;
use super::set::describes_programs;
use super::{Action, Hook, PolicySet, Rule, Source, reader};
use crate::rules::shell::Programs;

/// Changes with the code that reads rules, which may then find other text in them, or a new fault.
pub(crate) const READER_VERSION: &str = env!("RULES_SOURCE_HASH");

/// For each source, its rules in order.
#[derive(Serialize, Deserialize)]
pub(crate) struct Outline(Vec<Vec<RuleOutline>>);

/// A rule's id, its bytes in its file, its needles if it may wait to be read, and its action.
#[derive(Debug, Serialize, Deserialize)]
struct RuleOutline(String, Range<usize>, Option<Needles>, Action);

/// A rule of a set.
#[derive(Debug, Clone)]
pub(super) enum Slot {
    Read(Arc<Rule>),
    /// Only a rule that [may wait](Rule::needles_if_it_may_wait).
    Waiting(Arc<WaitingRule>),
}

#[derive(Debug)]
pub(super) struct WaitingRule {
    outline: RuleOutline,
    source: Arc<Source>,
    rule: OnceLock<Arc<Rule>>,
}

impl Slot {
    pub(super) fn rule(&self) -> &Arc<Rule> {
        match self {
            Self::Read(rule) => rule,
            Self::Waiting(waiting) => waiting.rule.get_or_init(|| waiting.outline.read(&waiting.source)),
        }
    }

    /// `None` if it waits, and so is of no special kind.
    pub(super) fn as_read(&self) -> Option<&Arc<Rule>> {
        if let Self::Read(rule) = self { Some(rule) } else { None }
    }

    pub(super) fn id_and_file(&self) -> (&str, &str) {
        match self {
            Self::Read(rule) => (&rule.id, &rule.file),
            Self::Waiting(waiting) => (&waiting.outline.0, &waiting.source.name),
        }
    }

    pub(super) fn action(&self) -> Action {
        match self {
            Self::Read(rule) => rule.action,
            Self::Waiting(waiting) => waiting.outline.3,
        }
    }

    pub(super) fn hook(&self) -> Hook {
        self.as_read().map_or(Hook::PreToolCall, |rule| rule.hook)
    }

    pub(super) fn needles(&self) -> Option<Needles> {
        match self {
            Self::Read(rule) => rule.matcher.needles(),
            Self::Waiting(waiting) => waiting.outline.2.clone(),
        }
    }
}

impl Rule {
    /// A rule may wait if it is about commands or a call's own text, and has no part in anything but that call's
    /// verdict. So a search for rules of any other kind need not read it.
    fn needles_if_it_may_wait(&self) -> Option<Needles> {
        use Matcher::{Argument, Command, Expression, Keys, Regex, Sql, Tool};
        let is_special = |leaf: &Matcher| {
            !matches!(leaf, Regex(_) | Tool(_) | Command(_) | Argument(_) | Keys(_) | Expression(_) | Sql(_))
        };
        let mut key_orders = Vec::new();
        self.matcher.add_key_orders(&mut key_orders);
        let may_wait = self.hook == Hook::PreToolCall
            && self.action != Action::Redact
            && !(self.is_shadow
                || self.remembers()
                || self.limit.is_some()
                || self.matcher.contains(is_special))
            && key_orders.is_empty();
        self.matcher.needles().filter(|_| may_wait)
    }
}

impl RuleOutline {
    /// An outline that does not fit its file gives a rule that blocks.
    fn read(&self, source: &Source) -> Arc<Rule> {
        let Self(id, bytes, ..) = self;
        let text = source.text.get(bytes.clone()).unwrap_or_default().to_owned();
        let found = reader::read(&Source { name: source.name.clone(), text }, &mut Default::default()).pop();
        Arc::new(found.and_then(Result::ok).filter(|rule| rule.id == *id).unwrap_or_else(|| Rule {
            message: Some("This rule could not be read; delete policies.index in docket's home.".into()),
            ..Rule::bare(id, &source.name, Hook::PreToolCall, Action::Block, Matcher::All(Vec::new()))
        }))
    }
}

/// Where each policy of a valid file is written.
fn places_in(file: &str) -> Option<Vec<Range<usize>>> {
    let json = file.trim_start_matches('\u{feff}');
    let policies = serde_json::from_str::<Vec<&RawValue>>(json)
        .or_else(|_| serde_json::from_str::<&RawValue>(json).map(|policy| vec![policy]));
    let place = |policy: &RawValue| {
        let start = policy.get().as_ptr().addr() - file.as_ptr().addr();
        start..start + policy.get().len()
    };
    Some(policies.ok()?.into_iter().map(place).collect())
}

impl PolicySet {
    /// `sources` are those that this set was parsed from.
    pub(crate) fn outline(&self, sources: &[Source]) -> Option<Outline> {
        let mut rules = self.rules().iter();
        let of_source = |source: &Source| {
            let places = if describes_programs(source) { Vec::new() } else { places_in(&source.text)? };
            let outline = |bytes| {
                rules.next().map(|rule| {
                    RuleOutline(rule.id.clone(), bytes, rule.needles_if_it_may_wait(), rule.action)
                })
            };
            places.into_iter().map(outline).collect()
        };
        sources.iter().map(of_source).collect::<Option<_>>().map(Outline)
    }

    /// What [`Self::parse`] gives for the very sources that the outline was made from. `version` is theirs.
    pub(crate) fn from_outline(outline: Outline, sources: &[Source], version: String) -> Option<Self> {
        let (mut slots, mut programs) = (Vec::new(), Programs::default());
        for (source, rules) in sources.iter().zip(outline.0) {
            if describes_programs(source) {
                programs.read(source).ok()?;
            }
            let source = Arc::new(source.clone());
            slots.extend(rules.into_iter().map(|outline| match outline.2 {
                None => Slot::Read(outline.read(&source)),
                Some(_) => Slot::Waiting(Arc::new(WaitingRule {
                    outline,
                    source: source.clone(),
                    rule: OnceLock::new(),
                })),
            }));
        }
        Some(Self::of(slots, Arc::new(programs), version))
    }
}
