//! The functions that an expression may call: what each takes and gives, and what it does.

use std::sync::Arc;

use super::equality::has_part;
use super::library;
use super::number::Number;
use super::value::Kind::{self, Any, Bool, Bytes, Duration, List, Map, Optional, Text, Timestamp, Type};
use super::value::{Budget, Doubt, Value};

#[derive(Debug)]
pub(super) struct Function {
    pub(super) name: &'static str,
    pub(super) is_method: bool,
    /// The types that each argument may have. The receiver of a method is the first.
    pub(super) takes: &'static [&'static [Kind]],
    /// How many of the last arguments may be left out.
    pub(super) optional: usize,
    pub(super) gives: Kind,
}

const NUMBER: Kind = Kind::Number;
const SIZED: &[Kind] = &[Text, List, Map, Bytes];
const ZONED: &[&[Kind]] = &[&[Timestamp], &[Text]];
const TIMED: &[&[Kind]] = &[&[Timestamp, Duration], &[Text]];
const TWO_TEXTS: &[&[Kind]] = &[&[Text], &[Text]];

const fn global(name: &'static str, takes: &'static [&'static [Kind]], gives: Kind) -> Function {
    Function { name, is_method: false, takes, optional: 0, gives }
}

const fn method(
    name: &'static str,
    takes: &'static [&'static [Kind]],
    optional: usize,
    gives: Kind,
) -> Function {
    Function { name, is_method: true, takes, optional, gives }
}

pub(super) static FUNCTIONS: &[Function] = &[
    global("size", &[SIZED], NUMBER),
    global("matches", TWO_TEXTS, Bool),
    global("int", &[&[NUMBER, Text, Timestamp]], NUMBER),
    global("uint", &[&[NUMBER, Text]], NUMBER),
    global("double", &[&[NUMBER, Text]], NUMBER),
    global("string", &[&[Text, NUMBER, Bool, Timestamp, Duration, Bytes]], Text),
    global("bool", &[&[Bool, Text]], Bool),
    global("bytes", &[&[Text, Bytes]], Bytes),
    global("timestamp", &[&[Text, NUMBER, Timestamp]], Timestamp),
    global("duration", &[&[Text, Duration]], Duration),
    global("type", &[&[Any]], Type),
    global("dyn", &[&[Any]], Any),
    method("size", &[SIZED], 0, NUMBER),
    method("contains", TWO_TEXTS, 0, Bool),
    method("startsWith", TWO_TEXTS, 0, Bool),
    method("endsWith", TWO_TEXTS, 0, Bool),
    method("matches", TWO_TEXTS, 0, Bool),
    method("lowerAscii", &[&[Text]], 0, Text),
    method("upperAscii", &[&[Text]], 0, Text),
    method("trim", &[&[Text]], 0, Text),
    method("charAt", &[&[Text], &[NUMBER]], 0, Text),
    method("substring", &[&[Text], &[NUMBER], &[NUMBER]], 1, Text),
    method("indexOf", &[&[Text], &[Text], &[NUMBER]], 1, NUMBER),
    method("lastIndexOf", &[&[Text], &[Text], &[NUMBER]], 1, NUMBER),
    method("replace", &[&[Text], &[Text], &[Text], &[NUMBER]], 1, Text),
    method("split", &[&[Text], &[Text], &[NUMBER]], 1, List),
    method("join", &[&[List], &[Text]], 1, Text),
    method("flatten", &[&[List]], 0, List),
    method("sum", &[&[List]], 0, NUMBER),
    method("hasValue", &[&[Optional]], 0, Bool),
    method("value", &[&[Optional]], 0, Any),
    method("orValue", &[&[Optional], &[Any]], 0, Any),
    method("or", &[&[Optional], &[Optional]], 0, Optional),
    method("getFullYear", ZONED, 1, NUMBER),
    method("getMonth", ZONED, 1, NUMBER),
    method("getDate", ZONED, 1, NUMBER),
    method("getDayOfMonth", ZONED, 1, NUMBER),
    method("getDayOfWeek", ZONED, 1, NUMBER),
    method("getDayOfYear", ZONED, 1, NUMBER),
    method("getHours", TIMED, 1, NUMBER),
    method("getMinutes", TIMED, 1, NUMBER),
    method("getSeconds", TIMED, 1, NUMBER),
    method("getMilliseconds", TIMED, 1, NUMBER),
];

/// The types that an expression can name, as in `type(args.to) == list`.
pub(super) static TYPE_NAMES: [&str; 10] =
    ["int", "uint", "double", "string", "bool", "bytes", "list", "map", "null_type", "type"];

impl Function {
    pub(super) fn accepts(&self, position: usize, kind: Kind) -> bool {
        kind == Any || self.takes[position].iter().any(|wanted| [Any, kind].contains(wanted))
    }

    pub(super) fn takes_a_zone(&self) -> bool {
        self.is_method && self.takes[0][0] == Timestamp
    }

    /// The arguments are of the types that it takes.
    pub(super) fn call<'a>(&self, arguments: &[Value<'a>], budget: &mut Budget) -> Result<Value<'a>, Doubt> {
        let unreadable = || Doubt(format!("`{}` cannot work with what it is given", self.name));
        let mut part = |text: &str, part: &str, test| has_part(text, part, test, budget).map(Value::Bool);
        Ok(match (self.name, arguments) {
            ("contains", [Value::Text(a), Value::Text(b)]) => part(a, b, |a, b| a.contains(b))?,
            ("startsWith", [Value::Text(a), Value::Text(b)]) => part(a, b, |a, b| a.starts_with(b))?,
            ("endsWith", [Value::Text(a), Value::Text(b)]) => part(a, b, |a, b| a.ends_with(b))?,
            ("size", [Value::Text(text)]) => {
                budget.spend_bytes(text.len())?;
                Value::count(text.chars().count())
            }
            ("size", [Value::List(list)]) => Value::count(list.len()),
            ("size", [Value::Map(map)]) => Value::count(map.len()),
            ("int" | "uint" | "double", [given @ (Value::Number(_) | Value::Text(_))]) => {
                Value::Number(self.convert(given, budget)?.ok_or_else(unreadable)?)
            }
            ("string", [Value::Number(number)]) => Value::text(&number.to_string()),
            ("duration", [Value::Text(text)]) if !has_only_known_units(text, budget)? => {
                return Err(unreadable());
            }
            ("type", [value]) => Value::Type(type_names(value)),
            ("dyn", [value]) | ("orValue", [Value::Optional(None), value]) => value.clone(),
            ("hasValue", [Value::Optional(value)]) => Value::Bool(value.is_some()),
            ("value" | "orValue", [Value::Optional(Some(value)), ..]) => Value::clone(value),
            ("or", [Value::Optional(ours), Value::Optional(theirs)]) => {
                Value::Optional(ours.as_ref().or(theirs.as_ref()).map(Arc::clone))
            }
            ("join", [Value::List(list), separator @ ..]) => {
                let separator = if let [Value::Text(separator)] = separator { &**separator } else { "" };
                let mut parts = Vec::new();
                for item in list.items(budget)? {
                    let Value::Text(text) = item else { return Err(unreadable()) };
                    budget.spend_bytes(text.len() + separator.len())?;
                    parts.push(text.to_string());
                }
                Value::text(&parts.join(separator))
            }
            ("flatten", [Value::List(list)]) => {
                let mut items = Vec::new();
                for item in list.items(budget)? {
                    match item {
                        Value::List(inner) => items.extend(inner.items(budget)?),
                        other => items.push(other),
                    }
                }
                Value::list(items)
            }
            ("sum", [Value::List(list)]) => {
                let add = |sum: Number, item: &Value| match item {
                    Value::Number(number) => sum.plus(*number).ok_or_else(Doubt::too_many_digits),
                    other => Err(Doubt(format!("`sum` is given {}", other.kind()))),
                };
                Value::Number(list.items(budget)?.iter().try_fold(Number::int(0), add)?)
            }
            // CEL says UTC. The crate would use the timestamp's own offset, which the model may have chosen.
            (_, [time]) if self.takes_a_zone() && time.kind() == Timestamp => {
                library::call(self.name, true, &[time.clone(), Value::text("UTC")], budget)?
            }
            _ => {
                self.pay_in_advance(arguments, budget)?;
                library::call(self.name, self.is_method, arguments, budget)?
            }
        })
    }

    fn convert(&self, given: &Value, budget: &mut Budget) -> Result<Option<Number>, Doubt> {
        let number = match given {
            Value::Number(number) => Some(*number),
            Value::Text(text) => {
                budget.spend_bytes(text.len())?;
                Number::parse(text).filter(|_| self.name == "double" || !text.contains(['.', 'e', 'E']))
            }
            _ => None,
        };
        Ok(match self.name {
            "double" => number.map(Number::with_fraction),
            "uint" => number.filter(|number| number.compare(Number::int(0)).is_ge()).map(Number::truncated),
            _ => number.map(Number::truncated),
        })
    }

    /// These can take, or make, far more than the size of their arguments.
    fn pay_in_advance(&self, arguments: &[Value], budget: &mut Budget) -> Result<(), Doubt> {
        let [Value::Text(text), Value::Text(sought), rest @ ..] = arguments else { return Ok(()) };
        budget.spend_bytes(text.len() + sought.len())?;
        let places = || text.matches(&**sought).count();
        match (self.name, rest) {
            ("replace", [Value::Text(new), ..]) => budget.spend_bytes(places().saturating_mul(new.len() + 1)),
            ("split", _) => budget.spend(places()),
            _ => budget.spend_bytes(text.len().saturating_mul(sought.len())),
        }
    }
}

/// The crate stops at what it does not know, and would take "1h30" for one hour.
fn has_only_known_units(text: &str, budget: &mut Budget) -> Result<bool, Doubt> {
    budget.spend(text.len())?;
    let is_digit = |letter: char| letter.is_ascii_digit() || letter == '.';
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let are_known =
        unsigned.split(is_digit).all(|unit| ["", "h", "m", "s", "ms", "us", "ns"].contains(&unit));
    let are_numbers =
        unsigned.split(char::is_alphabetic).all(|part| part.is_empty() || Number::parse(part).is_some());
    Ok(unsigned == "0" || (are_known && are_numbers && !unsigned.ends_with(is_digit)))
}

fn type_names(value: &Value) -> &'static [&'static str] {
    match value {
        Value::Number(number) if number.is_int => &["int", "uint"],
        Value::Number(number) if number.is_whole() => &["double", "int", "uint"],
        other => match other.kind() {
            NUMBER => &["double"],
            Text => &["string"],
            Bool => &["bool"],
            Bytes => &["bytes"],
            List => &["list"],
            Map => &["map"],
            Type => &["type"],
            Timestamp => &["google.protobuf.Timestamp"],
            Duration => &["google.protobuf.Duration"],
            Optional => &["optional_type"],
            Kind::Null | Any => &["null_type"],
        },
    }
}
