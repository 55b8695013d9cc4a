//! Tests of one argument's value. Each says yes, no, or that it cannot tell.

use std::cmp::Ordering;

use serde_json::{Number, Value};

use crate::rules::render::Spelling;

#[derive(Debug)]
pub(super) enum Comparison {
    /// The value must compare with the bound in one of these ways.
    Order(Decimal, &'static [Ordering]),
    OneOf(Vec<Value>),
}

impl Comparison {
    /// Whether one of the choices was written as a glob, and the value matches that.
    pub(super) fn matches_as_glob(&self, value: Option<&Value>) -> bool {
        let (Self::OneOf(choices), Some(Value::String(text))) = (self, value) else { return false };
        let mut globs = choices.iter().filter_map(Value::as_str).filter(|choice| choice.contains('*'));
        globs.any(|glob| super::also_meant::is_like(&loosely(text), &loosely(glob)))
    }

    /// `None` if the value cannot be read for this comparison.
    pub(super) fn test(&self, value: Option<&Value>) -> Option<bool> {
        match self {
            Self::Order(bound, wanted) => {
                Some(wanted.contains(&Decimal::new(value?.as_number()?)?.compare(bound)))
            }
            Self::OneOf(choices) => {
                let answers: Vec<_> =
                    choices.iter().map(|choice| equals(value.unwrap_or(&Value::Null), choice)).collect();
                let comparable = |choice: &Value| {
                    std::mem::discriminant(choice) == std::mem::discriminant(value.unwrap_or(&Value::Null))
                };
                // In a list of mixed types, a choice that cannot be compared makes the answer uncertain
                // only if it has the value's own type.
                let is_uncertain = choices.iter().zip(&answers).any(|(choice, answer)| {
                    answer.is_none() && (comparable(choice) || !choices.iter().any(comparable))
                });
                if answers.contains(&Some(true)) { Some(true) } else { (!is_uncertain).then_some(false) }
            }
        }
    }
}

fn equals(value: &Value, expected: &Value) -> Option<bool> {
    let all = |answers: &mut dyn Iterator<Item = Option<bool>>| {
        let answers: Vec<_> = answers.collect();
        if answers.contains(&Some(false)) { Some(false) } else { (!answers.contains(&None)).then_some(true) }
    };
    match (value, expected) {
        (Value::Number(a), Value::Number(b)) => Some(Decimal::new(a)?.compare(&Decimal::new(b)?).is_eq()),
        _ if value == expected => Some(true),
        // A tool may well read "Prod " as "prod".
        (Value::String(a), Value::String(b)) => (loosely(a) != loosely(b)).then_some(false),
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            all(&mut a.iter().zip(b).map(|(a, b)| equals(a, b)))
        }
        (Value::Object(a), Value::Object(b)) if a.len() == b.len() => {
            all(&mut b.iter().map(|(key, b)| a.get(key).map_or(Some(false), |a| equals(a, b))))
        }
        // A number that is missing may be any number.
        (Value::Null, Value::Number(_)) => None,
        (Value::Null, _) | (_, Value::Null) => Some(false),
        _ => (std::mem::discriminant(value) == std::mem::discriminant(expected)).then_some(false),
    }
}

pub(super) fn loosely(text: &str) -> String {
    Spelling::Flat.of(text).trim().to_lowercase()
}

/// A number with all of its digits, since a float would round 19-digit ids together.
#[derive(Debug)]
pub(super) struct Decimal {
    sign: i8,
    /// The value is 0.`digits` times ten to this power.
    power: i64,
    digits: String,
}

impl Decimal {
    pub(super) fn new(number: &Number) -> Option<Self> {
        let text = number.to_string();
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((&text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all = [whole.trim_start_matches('-'), fraction].concat();
        let digits = all.trim_start_matches('0');
        let power = i64::from(exponent.parse::<i32>().ok()?) + digits.len() as i64 - fraction.len() as i64;
        let sign = if digits.is_empty() {
            0
        } else if text.starts_with('-') {
            -1
        } else {
            1
        };
        Some(Self { sign, power, digits: digits.trim_end_matches('0').to_owned() })
    }

    pub(super) fn is_negative(&self) -> bool {
        self.sign < 0
    }

    /// Its size in units of the last of so many decimal places. `None` if that does not fit.
    pub(super) fn rounded_up(&self, places: u32) -> Option<u128> {
        if self.sign == 0 {
            return Some(0);
        }
        let length = usize::try_from(self.power + i64::from(places)).unwrap_or(0);
        let kept = &self.digits[..length.min(self.digits.len())];
        let scale = 10u128.checked_pow(u32::try_from(length - kept.len()).ok()?)?;
        let units = if kept.is_empty() { 0 } else { kept.parse::<u128>().ok()?.checked_mul(scale)? };
        units.checked_add(u128::from(kept.len() < self.digits.len()))
    }

    /// The same text for all ways to write one number.
    pub(super) fn normal_form(&self) -> String {
        format!("{} {} {}", self.sign, self.digits, if self.sign == 0 { 0 } else { self.power })
    }

    pub(super) fn compare(&self, other: &Self) -> Ordering {
        let size = (self.power, &self.digits).cmp(&(other.power, &other.digits));
        match (self.sign, other.sign) {
            (1, 1) => size,
            (-1, -1) => size.reverse(),
            (mine, theirs) => mine.cmp(&theirs),
        }
    }
}
