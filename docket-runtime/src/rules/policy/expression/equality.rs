//! Whether two values are the same. A tool may well read "Prod " as "prod", `Amount` as `amount` or "5" as 5,
//! so such values are neither equal nor unequal. These tests thus differ from CEL's only where it says false.

use std::borrow::Cow;

use super::value::{Budget, Doubt, Kind, List, Map, Slot, Value};
use crate::rules::policy::matcher::without_server;
use crate::rules::render::Spelling;

/// Spelling a text anew takes about this much longer than reading it.
const RESPELLING_COST: usize = 4;

pub(super) fn only_spelled_otherwise() -> Doubt {
    Doubt("the answer depends on letter case or spelling".into())
}

/// Whether any answer is `decisive`. One that is settles it, whatever doubt there is about the others.
pub(super) fn any_is(
    decisive: bool,
    count: usize,
    mut answer: impl FnMut(usize) -> Result<Result<bool, Doubt>, Doubt>,
) -> Result<bool, Doubt> {
    let mut doubt = None;
    for at in 0..count {
        match answer(at)? {
            Ok(answer) if answer == decisive => return Ok(true),
            Ok(_) => {}
            Err(why) => doubt = doubt.or(Some(why)),
        }
    }
    doubt.map_or(Ok(false), Err)
}

pub(super) fn equal(ours: &Value, theirs: &Value, budget: &mut Budget) -> Result<bool, Doubt> {
    budget.spend(1)?;
    match (ours, theirs) {
        (Value::Null, Value::Null) => Ok(true),
        (Value::Null, _) | (_, Value::Null) => Ok(false),
        (Value::Bool(a), Value::Bool(b)) => Ok(a == b),
        (Value::Number(a), Value::Number(b)) => Ok(a.compare(*b).is_eq()),
        (Value::Text(a), Value::Text(b)) => equal_texts(a, b, budget),
        (Value::List(a), Value::List(b)) if a.len() == b.len() => any_is(false, a.len(), |at| {
            let (a, b) = (a.item(at, budget)?, b.item(at, budget)?);
            Ok(equal(&a, &b, budget))
        })
        .map(|differs| !differs),
        (Value::Map(a), Value::Map(b)) if a.len() == b.len() => {
            let mut entries = a.entries();
            any_is(false, a.len(), |_| {
                budget.spend(1)?;
                Ok(entries.next().map_or(Ok(true), |(key, ours)| match look_up(b, &key, budget)? {
                    Some(theirs) => equal(&ours.value(budget)?, &theirs.value(budget)?, budget),
                    None => Ok(false),
                }))
            })
            .map(|differs| !differs)
        }
        (Value::Optional(Some(a)), Value::Optional(Some(b))) => equal(a, b, budget),
        (Value::Optional(a), Value::Optional(b)) => Ok(a.is_none() && b.is_none()),
        (Value::Type(a), Value::Type(b)) => Ok(a.iter().any(|name| b.contains(name))),
        _ if ours.kind() != theirs.kind() => {
            Err(Doubt(format!("{} is compared with {}", ours.kind(), theirs.kind())))
        }
        (Value::Opaque(a), Value::Opaque(b)) => {
            budget.spend_bytes(super::library::bytes_in(a)).map(|()| a == b)
        }
        _ => Ok(false),
    }
}

fn equal_texts(ours: &str, theirs: &str, budget: &mut Budget) -> Result<bool, Doubt> {
    budget.spend_bytes(ours.len().min(theirs.len()))?;
    if ours == theirs {
        return Ok(true);
    }
    let (ours, theirs) = (folded(ours, budget)?, folded(theirs, budget)?);
    let (ours, theirs) = (ours.trim(), theirs.trim());
    if ours == theirs || without_server(ours) == Some(theirs) || without_server(theirs) == Some(ours) {
        return Err(only_spelled_otherwise());
    }
    Ok(false)
}

/// With escapes decoded, invisible characters dropped, look-alikes unified and white space collapsed.
pub(super) fn flat<'t>(text: &'t str, budget: &mut Budget) -> Result<Cow<'t, str>, Doubt> {
    budget.spend_bytes(text.len())?;
    if !Spelling::Flat.matters_for(text) {
        return Ok(text.into());
    }
    budget.spend_bytes(text.len().saturating_mul(RESPELLING_COST))?;
    Ok(Spelling::Flat.of(text).into())
}

fn folded<'t>(text: &'t str, budget: &mut Budget) -> Result<Cow<'t, str>, Doubt> {
    let flat = flat(text, budget)?;
    let is_lower = flat.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase());
    Ok(if is_lower { flat } else { flat.to_lowercase().into() })
}

/// The forms of a text that a tool may take it for.
pub(super) fn readings(flat: &str) -> impl Iterator<Item = &str> {
    let trimmed = flat.trim();
    [Some(flat), (trimmed.len() < flat.len()).then_some(trimmed), without_server(trimmed)]
        .into_iter()
        .flatten()
}

/// `contains`, `startsWith` or `endsWith`.
pub(super) fn has_part(
    text: &str,
    part: &str,
    test: fn(&str, &str) -> bool,
    budget: &mut Budget,
) -> Result<bool, Doubt> {
    budget.spend_bytes(text.len() + part.len())?;
    if test(text, part) {
        return Ok(true);
    }
    // The part keeps its white space, or a search for a line break would find each space.
    let (text, part) = (folded(text, budget)?, part.to_lowercase());
    if readings(&text).any(|text| test(text, &part)) { Err(only_spelled_otherwise()) } else { Ok(false) }
}

pub(super) fn is_in(value: &Value, list: &List, budget: &mut Budget) -> Result<bool, Doubt> {
    // In a list of mixed types, only the items of the value's own type count.
    let (mut has_its_kind, mut other_kind) = (false, None);
    let found = any_is(true, list.len(), |at| {
        let item = list.item(at, budget)?;
        if item.kind() == value.kind() {
            has_its_kind = true;
            return Ok(equal(value, &item, budget));
        }
        other_kind = other_kind.or(Some(item.kind()).filter(|kind| *kind != Kind::Null));
        Ok(Ok(false))
    })?;
    match other_kind.filter(|_| !has_its_kind && value.kind() != Kind::Null) {
        Some(kind) => Err(Doubt(format!("{} is compared with {kind}", value.kind()))),
        None => Ok(found),
    }
}

/// The value under a key. If another key is only spelled otherwise, a tool might read that one instead.
pub(super) fn look_up<'a>(
    map: &Map<'a>,
    key: &Value,
    budget: &mut Budget,
) -> Result<Option<Slot<'a>>, Doubt> {
    let mut found = None;
    for (candidate, slot) in map.entries() {
        let is_same = match (&candidate, key) {
            // Most keys are plain, and this is the test that an expression makes most often.
            (Value::Text(a), Value::Text(b)) if is_word(a) && is_word(b) && !a.eq_ignore_ascii_case(b) => {
                budget.spend_bytes(a.len() + b.len()).map(|()| false)
            }
            _ => equal(&candidate, key, budget),
        };
        budget.spend(0)?;
        match is_same {
            Ok(true) => found = Some(slot),
            Ok(false) => {}
            Err(_) if candidate.kind() == key.kind() => {
                return Err(Doubt("a key differs from it only in letter case or spelling".into()));
            }
            Err(doubt) => return Err(doubt),
        }
    }
    Ok(found)
}

fn is_word(text: &str) -> bool {
    !text.starts_with("mcp__") && text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
}
