//! Where a value came from: the `trusted` match, and the `trust` field of a rule for results.
//!
//! A [`Claim`] says that one value is trusted as one kind. The user's message (`message`) and the named fields
//! of a result (`fields`) give claims, which the checkpoint stores. A `trusted` match (`arguments`) asks for
//! claims, and the checkpoint looks those up before the call is judged, as [`KnownValues`].

mod arguments;
mod fields;
mod links;
mod message;
mod origins;
mod shapes;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;

pub(super) use arguments::Trusted;
pub(super) use fields::{TrustedField, readings};
#[cfg(feature = "agent")]
pub(crate) use links::links_in;
pub(crate) use message::lines_for_another_agent;
pub(crate) use origins::{Sightings, addresses_in};

use super::matcher::Matcher;
use super::node::Node;
use super::{Action, Hook, PolicySet, Problem, Rule, RuleInput};

const ADDRESS: &str = "address";
const ID: &str = "id";
const TEXT: &str = "text";
/// The kinds that a user's message can vouch for. Any other is a rule's own, and only fields give it.
const BUILT_IN_KINDS: [&str; 3] = [ADDRESS, ID, TEXT];
/// A longer value is never trusted.
const LONGEST_VALUE: usize = 2048;

/// That a value is trusted as a kind.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Claim {
    pub(crate) kind: String,
    pub(crate) value: String,
}

impl Claim {
    /// An address has several spellings. Any other value is compared exactly.
    fn new(kind: &str, value: &str) -> Self {
        let value = if kind == ADDRESS { shapes::normal_address(value) } else { value.to_owned() };
        Self { kind: kind.to_owned(), value }
    }

    /// The spelling under which the value's origin is kept, whatever its kind.
    pub(crate) fn sighting(&self) -> String {
        shapes::normal_address(&self.value)
    }
}

/// What a run remembers of the values that one call asks about.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct KnownValues {
    /// Without a named run, nothing is remembered.
    has_run: bool,
    pub(crate) trusted: HashSet<Claim>,
    /// By [`Claim::sighting`]: the tool in whose result an untrusted value first appeared.
    pub(crate) origins: HashMap<String, String>,
    /// Whether the run's results held more values than were kept.
    pub(crate) has_gaps: bool,
}

impl KnownValues {
    pub(crate) fn of_named_run() -> Self {
        Self { has_run: true, ..Self::default() }
    }
}

impl RuleInput<'_> {
    /// `None` where no run's memory can be asked, as in a replay.
    fn known_values(&self) -> Option<&KnownValues> {
        self.facts.past?.values.as_ref()
    }
}

impl Matcher {
    /// Given a tool, it leaves out the parts that are for other tools.
    fn add_trusted<'m>(&'m self, tool: Option<&str>, found: &mut Vec<&'m Trusted>) {
        match self {
            _ if tool.is_some_and(|tool| !self.may_be_for(tool)) => {}
            Self::All(parts) | Self::Any(parts) => {
                parts.iter().for_each(|part| part.add_trusted(tool, found))
            }
            Self::Not(inner) => inner.add_trusted(tool, found),
            Self::Trusted(trusted) => found.push(trusted),
            _ => {}
        }
    }
}

impl Rule {
    fn trusted_matches(&self, tool: Option<&str>) -> Vec<&Trusted> {
        let mut found = Vec::new();
        self.matcher.add_trusted(tool, &mut found);
        found
    }

    /// Whether it has a `trusted` match.
    pub(crate) fn asks_for_trust(&self) -> bool {
        !self.trusted_matches(None).is_empty()
    }
}

impl PolicySet {
    /// Whether any rule has a `trusted` match. If none has, no value is stored or looked up.
    pub(crate) fn asks_for_trust(&self) -> bool {
        !self.asking_for_trust().is_empty()
    }

    /// Whether a result can make a value trusted.
    pub(crate) fn trusts_results(&self) -> bool {
        self.asks_for_trust() && self.rules().iter().any(|rule| !rule.trust.is_empty())
    }

    fn asks_for_kind(&self, kind: &str) -> bool {
        let mut all = self.asking_for_trust().iter().flat_map(|rule| rule.trusted_matches(None));
        all.any(|trusted| trusted.kinds.iter().any(|asked| asked == kind))
    }

    /// The rules that may run a `trusted` match on this call.
    pub(crate) fn rules_on_trust(&self, role: &str, tool: &str) -> impl Iterator<Item = &Arc<Rule>> {
        self.asking_for_trust()
            .iter()
            .filter(move |rule| rule.applies_to(role) && !rule.trusted_matches(Some(tool)).is_empty())
    }

    /// All that must be looked up to judge this call.
    pub(crate) fn claims_to_check(&self, role: &str, tool: &str, arguments: &Value) -> BTreeSet<Claim> {
        let matches = self.rules_on_trust(role, tool).flat_map(|rule| rule.trusted_matches(Some(tool)));
        matches.flat_map(|trusted| trusted.claims(tool, arguments)).collect()
    }

    /// Why a rule's `trust` or `trusted` can have no effect, if that is sure.
    pub(super) fn why_trust_is_idle(&self, rule: &Rule) -> Option<String> {
        if let Some(field) = rule.trust.iter().find(|field| !self.asks_for_kind(&field.kind)) {
            return Some(format!("no \"trusted\" match asks for the kind {:?}", field.kind));
        }
        let is_given = |kind: &&String| {
            BUILT_IN_KINDS.contains(&kind.as_str())
                || self.rules().iter().flat_map(|rule| &rule.trust).any(|field| field.kind == **kind)
        };
        let mut asked = rule.trusted_matches(None).into_iter().flat_map(|trusted| &trusted.kinds);
        let kind = asked.find(|kind| !is_given(kind)).filter(|_| rule.action == Action::Allow)?;
        Some(format!(
            "nothing is trusted as {kind:?}; use address, id or text, or give that kind to a field with \"trust\""
        ))
    }
}

/// Reads a rule's `trust`.
pub(super) fn read_fields(node: &Node, hook: Hook, action: Action) -> Result<Vec<TrustedField>, Problem> {
    if (hook, action) != (Hook::PostToolCall, Action::Allow) {
        return Err(node.problem(
            "\"trust\" names fields of a result; it goes with the hook post_tool_call and the action allow",
        ));
    }
    node.list(TrustedField::read)
}

fn read_kind(node: &Node) -> Result<String, Problem> {
    node.parsed(|kind| match kind.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
        true => Ok(kind.to_ascii_lowercase()),
        false => Err("a kind is one word, such as address, id or text".into()),
    })
}

/// A text or a number, as it is compared.
fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

/// Every text and number in a value, without the keys.
fn scalars(value: &Value) -> Vec<&Value> {
    let mut found = Vec::new();
    crate::rules::redact::each_leaf(value, &mut |leaf| {
        if let crate::rules::render::Leaf::Value(value) = leaf {
            found.push(value);
        }
    });
    found
}
