//! JSON that can be read in only one way: no repeated keys, no rounded ids, bounded depth.

use std::collections::HashSet;
use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

/// The most nesting that `serde_json` reads, less room for what wraps a value in the log.
pub(crate) const DEEPEST: usize = 120;
/// Longer numbers make schema validation slow, and no tool needs them.
const LONGEST_NUMBER: usize = 300;

#[derive(Debug)]
pub(crate) enum Unreadable {
    TooDeep,
    Number {
        at: usize,
    },
    /// A syntax error or a repeated key.
    Syntax(serde_json::Error),
    ReservedKey,
}

pub(crate) fn parse(text: &str, max_depth: usize) -> Result<Value, Unreadable> {
    let written = count_members_written(text, max_depth)?;
    let value = serde_json::from_str(text).map_err(Unreadable::Syntax)?;
    if count_members(&value) == written {
        return Ok(value);
    }
    // Either a key is repeated, or one of serde_json's private keys turned an object into something else.
    Err(serde_json::from_str::<UniqueKeys>(text).err().map_or(Unreadable::ReservedKey, Unreadable::Syntax))
}

/// For `deserialize_with`: reads a name that is written in lower case, however it was typed.
pub(crate) fn in_any_case<'de, D: serde::Deserializer<'de>, T: serde::de::DeserializeOwned>(
    from: D,
) -> Result<T, D::Error> {
    let name = <String as serde::Deserialize>::deserialize(from)?;
    serde_json::from_value(name.trim().to_lowercase().into()).map_err(serde::de::Error::custom)
}

fn count_members(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(count_members).sum(),
        Value::Object(members) => members.len() + members.values().map(count_members).sum::<usize>(),
        _ => 0,
    }
}

/// Counts the colons outside strings, checking depth and numbers on the way.
fn count_members_written(text: &str, max_depth: usize) -> Result<usize, Unreadable> {
    let bytes = text.as_bytes();
    let (mut at, mut depth, mut members) = (0, 0usize, 0);
    while let Some(&byte) = bytes.get(at) {
        at += 1;
        match byte {
            b':' => members += 1,
            b'{' | b'[' if depth == max_depth => return Err(Unreadable::TooDeep),
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            b'"' => {
                while let Some(&inside) = bytes.get(at) {
                    at += if inside == b'\\' { 2 } else { 1 };
                    if inside == b'"' {
                        break;
                    }
                }
            }
            b'-' | b'0'..=b'9' => {
                let start = at - 1;
                at += bytes[at..].iter().take_while(|b| b.is_ascii_digit() || b"+-.eE".contains(b)).count();
                if !survives(&text[start..at]) {
                    return Err(Unreadable::Number { at: start });
                }
            }
            _ => {}
        }
    }
    Ok(members)
}

fn survives(number: &str) -> bool {
    let Ok(approximate) = number.parse::<f64>() else {
        return true; // Not a number at all, which the parser reports better.
    };
    let exponent = number.split_once(['e', 'E']).map(|(_, exponent)| exponent);
    let in_range = number.len() <= LONGEST_NUMBER
        && approximate.is_finite()
        && exponent.is_none_or(|exponent| exponent.parse::<i16>().is_ok_and(|e| e.unsigned_abs() <= 324));
    let whole = exponent.is_none() && !number.contains('.');
    let kept = || number.parse::<serde_json::Number>().is_ok_and(|parsed| parsed.to_string() == number);
    in_range && (!whole || number.len() < 19 || kept())
}

/// Whether `value` nests deeper than `limit`, found without going deeper than that.
pub(crate) fn is_deeper_than(value: &Value, limit: usize) -> bool {
    match value {
        Value::Array(items) => limit == 0 || items.iter().any(|item| is_deeper_than(item, limit - 1)),
        Value::Object(members) => limit == 0 || members.values().any(|item| is_deeper_than(item, limit - 1)),
        _ => false,
    }
}

/// The JSON Schema of a type.
pub(crate) fn schema_of<A: schemars::JsonSchema>() -> Value {
    // Some model APIs do not follow `$ref`.
    let settings = schemars::generate::SchemaSettings::default().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    settings.into_generator().into_root_schema_for::<A>().to_value()
}

/// The kind of a value, for a message that must not quote it.
pub(crate) fn kind_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "an array",
        Value::Object(_) => "an object",
    }
}

/// The line and column, from 1, of a byte offset.
pub(crate) fn position(text: &str, offset: usize) -> (usize, usize) {
    let before = &text[..text.floor_char_boundary(offset)];
    let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
    (before.matches('\n').count() + 1, before[line_start..].chars().count() + 1)
}

/// Serializes with the keys of every object sorted.
pub(crate) struct Sorted<'a>(pub(crate) &'a Value);

impl serde::Serialize for Sorted<'_> {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => to.collect_seq(items.iter().map(Sorted)),
            Value::Object(members) => {
                let mut sorted: Vec<_> = members.iter().map(|(key, value)| (key, Sorted(value))).collect();
                sorted.sort_unstable_by_key(|(key, _)| *key);
                to.collect_map(sorted)
            }
            other => other.serialize(to),
        }
    }
}

/// An object's keys and values as written, in order and with repeats.
pub(crate) struct RawMembers<'a>(pub(crate) Vec<(&'a RawValue, &'a RawValue)>);

impl<'de> Deserialize<'de> for RawMembers<'de> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Members;
        impl<'de> Visitor<'de> for Members {
            type Value = RawMembers<'de>;
            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("an object")
            }
            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(RawMembers)
            }
        }
        from.deserialize_map(Members)
    }
}

/// Fails to deserialize at the first repeated key.
struct UniqueKeys;

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(UniqueKeys)
    }
}

macro_rules! accept {
    ($($visit:ident($kind:ty)),*) => {$(
        fn $visit<E>(self, _: $kind) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    accept!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_i128(i128),
        visit_u128(u128),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        let mut seen = HashSet::new();
        while let Some(key) = map.next_key::<String>()? {
            if let Some(key) = seen.replace(key) {
                return Err(de::Error::custom(format_args!("the key {key:?} appears twice")));
            }
            map.next_value::<Self>()?;
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_keys_are_found_at_any_depth_and_in_any_spelling() {
        for text in [r#"{"a":1,"a":2}"#, r#"{"x":[{"a":1,"\u0061":1}]}"#, r#"{"a":{"b":1},"a":{}}"#] {
            let Err(Unreadable::Syntax(error)) = parse(text, 64) else { panic!("{text} was read") };
            assert!(error.to_string().contains("the key \"a\" appears twice"), "{error}");
        }
    }

    #[test]
    fn punctuation_inside_strings_is_text() {
        let value = parse(r#"{"a":"x:\":[[[[\\","b":"1e999"}"#, 1).unwrap();
        assert_eq!(value["a"], "x:\":[[[[\\");
    }

    #[test]
    fn private_keys_of_the_parser_cannot_change_a_value() {
        for key in ["RawValue", "Number"] {
            let text = format!(r#"{{"amount":{{"$serde_json::private::{key}":"5"}}}}"#);
            assert!(!parse(&text, 64).is_ok_and(|value| value["amount"].is_number()));
        }
    }

    #[test]
    fn a_whole_number_keeps_its_digits_or_is_refused() {
        for digits in ["9223372036854775807", "18446744073709551615", "-9223372036854775808"] {
            assert_eq!(parse(digits, 1).unwrap().to_string(), digits);
        }
        let long = "123456789012345678901234567890";
        let read = parse(long, 1).ok().map(|value| value.to_string());
        assert_eq!(read.as_deref(), cfg!(feature = "exact-numbers").then_some(long));
        assert!(matches!(parse("[1e999999999]", 1), Err(Unreadable::Number { at: 1 })));
        assert!(matches!(parse("[1e-999999999]", 1), Err(Unreadable::Number { at: 1 })));
    }
}
