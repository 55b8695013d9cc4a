//! Secrets as a customer types them into a chat: "my pin is 4821", "cvv 737", "my password is correcthorse".
//! They look like any number or word, so only the sentence around them tells.

use std::ops::Range;

use super::Name;
use crate::rules::redact::looks::is_among;

/// A long word that ends so describes the password: it is expired, or missing, or incorrect.
const DESCRIBING_ENDINGS: [&str; 12] =
    ["ed", "ly", "ing", "ent", "ect", "ten", "ble", "ive", "ous", "nce", "ure", "ate"];

pub(super) fn after(name: &Name) -> Option<Range<usize>> {
    let (word, mut cursor) = (name.word.to_ascii_lowercase(), name.end);
    let is_own = name
        .before
        .get(name.before.len().saturating_sub(3)..)
        .is_some_and(|end| end.eq_ignore_ascii_case("my "));
    let lengths = match word.as_str() {
        "cvv" | "cvc" => 3..=4,
        "pin" | "otp" | "passcode" => 4..=8,
        "password" if is_own => 8..=64,
        _ => return None,
    };
    cursor.eat_any(&[" code", " number"]);
    let is_stated = cursor.eat_any(&[" is ", " was "]).is_some();
    if !is_stated && (word == "password" || cursor.eat_any(&[": ", " "]).is_none()) {
        return None;
    }
    let rest = cursor.rest();
    let value = &rest[..rest.bytes().take(65).take_while(u8::is_ascii_alphanumeric).count()];
    let mut following = rest[value.len()..].chars();
    let ends_there = match following.next() {
        Some('.' | ',') => following.next().is_none_or(char::is_whitespace),
        next => next.is_none_or(|next| next.is_whitespace() || ";)\"".contains(next)),
    };
    let is_secret = match word.as_str() {
        "password" => {
            !DESCRIBING_ENDINGS.iter().any(|ending| value.ends_with(ending))
                && !is_among(value, "password complete")
        }
        _ => value.bytes().all(|byte| byte.is_ascii_digit()),
    };
    (ends_there && is_secret && lengths.contains(&value.len())).then(|| cursor.at..cursor.at + value.len())
}
