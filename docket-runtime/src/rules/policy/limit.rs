//! A rule's `limit`: how many calls, or how much of an amount, may pass within a rolling window.

use std::fmt;
use std::time::Duration;

use serde_json::Value;

use super::comparison::{Decimal, loosely};
use super::expression::Expression;
use super::matcher::MatchMode;
use super::node::Node;
use super::pointer::Pointer;
use super::{Action, Hook, Problem, RuleInput};
use crate::base::clock::{format_duration, parse_duration};
use crate::base::json::{Sorted, kind_of};
use crate::rules::redact::{hides, is_hidden};
use crate::rules::render::members;

/// A rule applies only once this is reached.
#[derive(Debug)]
pub struct Limit {
    /// The length of the window.
    pub per: Duration,
    pub(crate) measure: Measure,
    /// Gives each of its values a total of its own. Without it, each caller has one.
    by: Option<Expression>,
}

#[derive(Debug)]
pub(crate) enum Measure {
    Count(u32),
    Sum(Budget),
}

#[derive(Debug)]
pub(crate) struct Budget {
    path: Pointer,
    pub(crate) max: Amount,
}

/// A number that is not negative, in units of 10^-18, so that sums are exact.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Amount(pub(crate) u128);

/// What one call would add to a limit's total.
#[derive(Debug, Clone, Default)]
pub(crate) struct Charge {
    /// The value of the limit's `by`.
    pub(crate) key: Option<String>,
    pub(crate) amount: Amount,
    /// Why the rule applies whatever came before: the call alone is too much, or cannot be measured.
    pub(crate) excess: Option<String>,
}

impl Amount {
    const PLACES: u32 = 18;
    /// Totals of amounts below this cannot overflow in any number of calls that a store could hold.
    const TOO_LARGE: u128 = 10u128.pow(36);

    fn read(value: Option<&Value>) -> Result<Self, &'static str> {
        let number = value.and_then(Value::as_number).ok_or(value.map_or("missing", kind_of))?;
        let decimal = Decimal::new(number).ok_or("too large")?;
        if decimal.is_negative() {
            return Err("negative");
        }
        decimal.rounded_up(Self::PLACES).filter(|units| *units < Self::TOO_LARGE).map(Self).ok_or("too large")
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    pub(crate) fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let one = 10u128.pow(Self::PLACES);
        let text = format!("{}.{:018}", self.0 / one, self.0 % one);
        f.write_str(text.trim_end_matches('0').trim_end_matches('.'))
    }
}

impl Limit {
    pub(super) fn read(node: &Node, action: Action, hook: Hook) -> Result<Self, Problem> {
        if action == Action::Allow {
            return Err(node.problem(
                "a rule applies only once its limit is reached, so this would allow the excess; move \"limit\" to a second rule that blocks or asks",
            ));
        }
        node.only(&["count", "sum", "max", "per", "by"])?;
        let measure = match (node.field("count"), node.field("sum").or(node.field("max"))) {
            (Some(count), Some(_)) => {
                return Err(count.problem(
                    "a limit has either \"count\", or \"sum\" with \"max\"; for both, write two rules",
                ));
            }
            (_, None) => Measure::Count(node.required("count", "20")?.count(1)?),
            (None, Some(sum)) if hook != Hook::PreToolCall => {
                return Err(sum.problem("only a call's arguments can be summed; use the hook pre_tool_call"));
            }
            (None, Some(_)) => Measure::Sum(Budget::read(node)?),
        };
        Ok(Self {
            measure,
            per: node.required("per", "\"hour\"")?.parsed(read_window)?,
            by: node.optional("by", |by| by.parsed(|text| Expression::read_key(text, hook)))?,
        })
    }

    pub(crate) fn has_key(&self) -> bool {
        self.by.is_some()
    }

    /// Whether a charge that was worked out from the log may rest on a part that is masked or cut there.
    pub(crate) fn measures_what_is_hidden(
        &self,
        charge: &Charge,
        arguments: &Value,
        hides_context: bool,
    ) -> bool {
        let is_summed =
            |name: &str| matches!(&self.measure, Measure::Sum(budget) if budget.path.may_enter(name));
        let hides_key = match &charge.key {
            Some(key) => hides(&key.to_uppercase()),
            None => self.has_key() && (hides_context || is_hidden(arguments)),
        };
        hides_key || members(arguments).any(|(name, value)| is_summed(name) && is_hidden(value))
    }

    pub(super) fn charge(&self, input: &RuleInput) -> Charge {
        let mut charge = Charge::default();
        if let Measure::Sum(Budget { path, max }) = &self.measure {
            for value in path.values(input.tool, input.arguments.unwrap_or(&Value::Null), MatchMode::Broad) {
                let amount = Amount::read(value).unwrap_or_else(|what| {
                    charge.excess = Some(format!("{} is {what}, so {self} cannot be checked", path.written));
                    // If a person lets "40" through, the tool will most likely take it for 40.
                    let in_text = value.and_then(Value::as_str).and_then(|text| text.trim().parse().ok());
                    Amount::read(in_text.map(Value::Number).as_ref()).unwrap_or_default()
                });
                charge.amount = charge.amount.plus(amount);
            }
            if charge.amount > *max {
                charge.excess = Some(format!("{} alone is over {self}", charge.amount));
            }
        }
        if let Some(by) = &self.by {
            charge.key = by.value(input).ok().as_ref().and_then(key_of);
            if charge.key.is_none() {
                charge.excess = Some(format!("`{}` has no value, so {self} cannot be checked", by.source()));
            }
        }
        charge
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let per = format_duration(self.per);
        match &self.measure {
            Measure::Count(count) => write!(f, "the limit of {count} in {per}"),
            Measure::Sum(Budget { max, .. }) => write!(f, "the limit of {max} in {per}"),
        }
    }
}

impl Budget {
    fn read(limit: &Node) -> Result<Self, Problem> {
        let path =
            limit.required("sum", "\"/amount\"")?.parsed(|path| Pointer::read(path, MatchMode::Broad))?;
        let max = limit.required("max", "500")?;
        let expected = |_| max.problem("write a number from 0 to below 1e18, without quotes");
        Ok(Self { path, max: Amount::read(Some(max.value)).map_err(expected)? })
    }
}

/// Spellings that a tool may take for one value share a total, as `42`, `42.0` and `" 42"` do.
fn key_of(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::Array(parts) => {
            serde_json::to_string(&parts.iter().map(key_of).collect::<Option<Vec<_>>>()?).ok()
        }
        Value::Object(_) => serde_json::to_string(&Sorted(value)).ok().as_deref().map(loosely),
        _ => {
            let text = loosely(&value.as_str().map_or_else(|| value.to_string(), str::to_owned));
            let number = text.parse().ok().and_then(|number| Decimal::new(&number));
            Some(number.map_or(text, |number| number.normal_form())).filter(|key| !key.is_empty())
        }
    }
}

fn read_window(per: &str) -> Result<Duration, String> {
    if per.trim_end().strip_suffix('M').is_some_and(|number| number.trim().parse::<u32>().is_ok()) {
        return Err(format!("{per:?} may be minutes or months; write a small `m`, or the word"));
    }
    let length = if per.starts_with(char::is_alphabetic) {
        parse_duration(&format!("1{per}"))
    } else {
        parse_duration(per)
    };
    length.ok().filter(|length| !length.is_zero()).ok_or_else(|| {
        format!("unknown period {per:?}; use second, minute, hour, day, week, month, or a duration such as \"15m\"")
    })
}
