//! The values of an expression, and what it costs to work on them. They borrow from the call's JSON, so an
//! argument that the expression does not read costs nothing.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde_json::Value as Json;

use super::number::Number;

/// Why there is no answer. It reaches the log and the model, so it never quotes the input.
#[derive(Debug)]
pub(super) struct Doubt(pub(super) String);

impl Doubt {
    pub(super) fn too_many_digits() -> Self {
        Self("a number has too many digits to work with exactly".into())
    }
}

/// The steps that one run of an expression has left. No clock counts, so a verdict is the same everywhere.
pub(super) struct Budget(usize);

impl Budget {
    const STEPS: usize = 1_000_000;
    const BYTES_PER_STEP: usize = 32;

    pub(super) fn new() -> Self {
        Self(Self::STEPS)
    }

    /// Once it has failed it always fails, so `||` cannot hide that the steps ran out.
    pub(super) fn spend(&mut self, steps: usize) -> Result<(), Doubt> {
        self.0 = self.0.saturating_sub(steps);
        if self.0 == 0 { Err(Doubt(format!("it takes more than {} steps", Self::STEPS))) } else { Ok(()) }
    }

    /// Pays for text that is read or made.
    pub(super) fn spend_bytes(&mut self, bytes: usize) -> Result<(), Doubt> {
        self.spend(1 + bytes / Self::BYTES_PER_STEP)
    }
}

#[derive(Debug, Clone)]
pub(super) enum Value<'a> {
    Null,
    Bool(bool),
    Number(Number),
    Text(Text<'a>),
    List(List<'a>),
    Map(Map<'a>),
    Optional(Option<Arc<Value<'a>>>),
    /// The names that a type goes by. JSON has one type of number, so a whole one is both `int` and `double`.
    Type(&'static [&'static str]),
    /// A timestamp, a duration or bytes, which only the `cel` crate looks into.
    Opaque(cel::Value),
}

#[derive(Debug, Clone)]
pub(super) enum Text<'a> {
    Given(&'a str),
    Made(Arc<str>),
}

#[derive(Debug, Clone)]
pub(super) enum List<'a> {
    Given(&'a [Json]),
    Made(Arc<[Value<'a>]>),
}

#[derive(Debug, Clone)]
pub(super) enum Map<'a> {
    Given(&'a serde_json::Map<String, Json>),
    Made(Arc<[(Value<'a>, Value<'a>)]>),
}

/// The type of a value. When an expression is loaded, that of an argument is `Any`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Any,
    Null,
    Bool,
    Number,
    Text,
    List,
    Map,
    Optional,
    Type,
    Timestamp,
    Duration,
    Bytes,
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Any => "a value",
            Self::Null => "null",
            Self::Bool => "a boolean",
            Self::Number => "a number",
            Self::Text => "a string",
            Self::List => "a list",
            Self::Map => "an object",
            Self::Optional => "an optional value",
            Self::Type => "a type",
            Self::Timestamp => "a timestamp",
            Self::Duration => "a duration",
            Self::Bytes => "bytes",
        })
    }
}

impl<'a> Value<'a> {
    pub(super) fn of(json: &'a Json, budget: &mut Budget) -> Result<Self, Doubt> {
        Ok(match json {
            Json::Null => Self::Null,
            Json::Bool(value) => Self::Bool(*value),
            Json::Number(number) => {
                let written = number.to_string();
                budget.spend_bytes(written.len())?;
                Self::Number(Number::parse(&written).ok_or_else(Doubt::too_many_digits)?)
            }
            Json::String(text) => Self::Text(Text::Given(text)),
            Json::Array(items) => Self::List(List::Given(items)),
            Json::Object(members) => Self::Map(Map::Given(members)),
        })
    }

    pub(super) fn text(text: &str) -> Self {
        Self::Text(Text::Made(text.into()))
    }

    pub(super) fn list(items: Vec<Self>) -> Self {
        Self::List(List::Made(items.into()))
    }

    pub(super) fn count(count: usize) -> Self {
        Self::Number(Number::int(count as u64))
    }

    pub(super) fn kind(&self) -> Kind {
        match self {
            Self::Null => Kind::Null,
            Self::Bool(_) => Kind::Bool,
            Self::Number(_) => Kind::Number,
            Self::Text(_) => Kind::Text,
            Self::List(_) => Kind::List,
            Self::Map(_) => Kind::Map,
            Self::Optional(_) => Kind::Optional,
            Self::Type(_) => Kind::Type,
            Self::Opaque(cel::Value::Timestamp(_)) => Kind::Timestamp,
            Self::Opaque(cel::Value::Duration(_)) => Kind::Duration,
            Self::Opaque(_) => Kind::Bytes,
        }
    }

    pub(super) fn to_json(&self, budget: &mut Budget) -> Result<Json, Doubt> {
        budget.spend(1)?;
        Ok(match self {
            Self::Null | Self::Optional(None) => Json::Null,
            Self::Optional(Some(value)) => value.to_json(budget)?,
            Self::Bool(value) => Json::Bool(*value),
            Self::Number(number) => {
                // A build that would round the number gets its digits as a string.
                let written = number.to_string();
                let is_same = |json: &Json| {
                    Number::parse(&json.to_string()).is_some_and(|read| read.compare(*number).is_eq())
                };
                serde_json::from_str(&written).ok().filter(is_same).unwrap_or(Json::String(written))
            }
            Self::Text(text) => budget.spend_bytes(text.len()).map(|()| Json::from(&**text))?,
            Self::List(list) => Json::Array(
                (0..list.len()).map(|at| list.item(at, budget)?.to_json(budget)).collect::<Result<_, _>>()?,
            ),
            Self::Map(map) => {
                let mut members = serde_json::Map::new();
                for (key, slot) in map.entries() {
                    let key = match key.to_json(budget)? {
                        Json::String(key) => key,
                        other => other.to_string(),
                    };
                    members.insert(key, slot.value(budget)?.to_json(budget)?);
                }
                Json::Object(members)
            }
            Self::Type(names) => Json::from(names[0]),
            Self::Opaque(_) => {
                super::library::call("string", false, std::slice::from_ref(self), budget)?.to_json(budget)?
            }
        })
    }
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::Given(text) => text,
            Self::Made(text) => text,
        }
    }
}

impl<'a> List<'a> {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Given(items) => items.len(),
            Self::Made(items) => items.len(),
        }
    }

    /// `at` must be less than the length.
    pub(super) fn item(&self, at: usize, budget: &mut Budget) -> Result<Value<'a>, Doubt> {
        budget.spend(1)?;
        match self {
            Self::Given(items) => Value::of(&items[at], budget),
            Self::Made(items) => Ok(items[at].clone()),
        }
    }

    pub(super) fn items(&self, budget: &mut Budget) -> Result<Vec<Value<'a>>, Doubt> {
        (0..self.len()).map(|at| self.item(at, budget)).collect()
    }
}

/// A value in a map, which is not read until it is needed.
pub(super) enum Slot<'a> {
    Given(&'a Json),
    Made(Value<'a>),
}

impl<'a> Slot<'a> {
    pub(super) fn value(self, budget: &mut Budget) -> Result<Value<'a>, Doubt> {
        match self {
            Self::Given(json) => Value::of(json, budget),
            Self::Made(value) => Ok(value),
        }
    }
}

impl<'a> Map<'a> {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Given(members) => members.len(),
            Self::Made(entries) => entries.len(),
        }
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = (Value<'a>, Slot<'a>)> {
        let (given, made) = match self {
            Self::Given(members) => (Some(*members), &[][..]),
            Self::Made(entries) => (None, &**entries),
        };
        let given = given.into_iter().flatten();
        given
            .map(|(key, value)| (Value::Text(Text::Given(key)), Slot::Given(value)))
            .chain(made.iter().map(|(key, value)| (key.clone(), Slot::Made(value.clone()))))
    }
}
