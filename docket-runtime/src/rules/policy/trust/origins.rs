//! Where an untrusted value came from, for the person who is asked about it.

use std::collections::BTreeSet;

use serde_json::Value;

use super::arguments::Trusted;
use super::message::{addresses_among, words};
use super::shapes::{self, bare, normal_address};
use super::{ADDRESS, ID, KnownValues, LONGEST_VALUE, fields, scalars};
use crate::rules::policy::{PolicySet, RuleInput};
use crate::rules::redact::each_leaf;

/// Only so much of one result is searched, and only so many of its values are kept.
const SEARCHED_BYTES: usize = 1 << 20;
const MOST_SIGHTINGS: usize = 2000;
/// A longer field is a text, and not one value.
const LONGEST_FIELD: usize = 200;
const MOST_NOTES: usize = 5;

/// The values in a result that a later call might use.
#[derive(Default)]
pub(crate) struct Sightings {
    pub(crate) values: BTreeSet<String>,
    /// Whether the result held more.
    pub(crate) has_gaps: bool,
}

impl Sightings {
    pub(crate) fn of(result: &Value) -> Self {
        let (mut found, mut room) = (Self::default(), SEARCHED_BYTES);
        let mut texts = Vec::new();
        let readings = fields::readings(result);
        for reading in if readings.is_empty() { std::slice::from_ref(result) } else { &readings } {
            each_leaf(reading, &mut |leaf| {
                let text = leaf.text();
                found.has_gaps |= text.len() > room;
                texts.push(text[..text.floor_char_boundary(room)].to_owned());
                room = room.saturating_sub(text.len());
            });
        }
        // Addresses go first, since they matter most if there is no room for all.
        let pieces = || texts.iter().flat_map(|text| pieces(text));
        pieces().filter(|piece| shapes::is_on_the_internet(piece)).for_each(|address| found.add(address));
        for text in texts.iter().filter(|text| text.contains(|c: char| c.is_ascii_digit())) {
            addresses_among(&words(text).collect::<Vec<_>>()).iter().for_each(|address| found.add(address));
        }
        texts.iter().filter(|text| text.len() <= LONGEST_FIELD).for_each(|field| found.add(field));
        pieces().filter(|piece| is_traced(piece)).for_each(|piece| found.add(piece));
        found
    }

    fn add(&mut self, value: &str) {
        if self.values.len() >= MOST_SIGHTINGS {
            self.has_gaps = true;
        } else if (1..=LONGEST_VALUE).contains(&value.len()) {
            self.values.insert(normal_address(value));
        }
    }
}

/// Each word, and the parts that markup or punctuation sets off within it. An origin earns no trust, so parts count.
fn pieces(text: &str) -> impl Iterator<Item = &str> {
    words(text).flat_map(|word| {
        let parts = word.split(|c| "<>\"'`()[]{},;|".contains(c)).map(bare);
        let after_labels = parts.flat_map(|part| [part, part.rsplit([':', '=']).next().unwrap_or(part)]);
        let mut all: Vec<_> = std::iter::once(bare(word)).chain(after_labels).collect();
        all.dedup();
        all
    })
}

/// Whether a value is noted also when it stands inside a text. Plain words are not.
fn is_traced(value: &str) -> bool {
    value.contains(|c: char| c.is_ascii_digit() || "_@".contains(c)) && !value.contains(char::is_whitespace)
}

/// The addresses that a call's arguments name, in their normal spelling.
pub(crate) fn addresses_in(arguments: &Value) -> BTreeSet<String> {
    let texts = scalars(arguments).into_iter().filter_map(Value::as_str);
    let short = texts.filter(|text| text.len() <= LONGEST_VALUE);
    let addresses =
        short.flat_map(|text| pieces(text).chain([text])).filter(|piece| shapes::is_address(piece));
    addresses.map(normal_address).take(MOST_SIGHTINGS).collect()
}

impl PolicySet {
    /// For an approver: what keeps this call's values from being trusted. It quotes none, since one may be a secret.
    pub(in crate::rules::policy) fn origins(&self, input: &RuleInput) -> Option<String> {
        let (tool, arguments, known) = (input.tool?, input.arguments?, input.known_values()?);
        let (mut notes, mut told) = (Vec::new(), BTreeSet::new());
        let rules = self.rules_on_trust(input.role, tool).filter(|rule| !rule.is_shadow);
        for trusted in rules.flat_map(|rule| rule.trusted_matches(Some(tool))) {
            let (asked, path) = (trusted.asked(tool, arguments, false), &trusted.path.written);
            let noun = if trusted.links { "link" } else { "value" };
            for (at, value) in asked.at_path.iter().enumerate() {
                if !trusted.trusts(value, known) && told.insert(value.clone()) {
                    let place = match asked.at_path.len() {
                        1 => format!("at {path}"),
                        _ => format!("at {path} ({noun} {})", at + 1),
                    };
                    notes.push(format!("{place}, {}", trusted.origin_of(value, known)));
                }
            }
            let mut strays = asked.elsewhere.iter().filter(|value| !trusted.trusts(value, known));
            if let Some(value) = strays.find(|value| told.insert((*value).clone())) {
                notes.push(format!(
                    "{path} is missing, and in another argument {}",
                    trusted.origin_of(value, known)
                ));
            }
            notes.extend(asked.doubt.filter(|doubt| told.insert(doubt.clone())));
        }
        if notes.len() > MOST_NOTES {
            let more = notes.split_off(MOST_NOTES).len();
            notes.push(format!("{more} more are not trusted"));
        }
        (!notes.is_empty()).then(|| notes.join("; "))
    }
}

impl Trusted {
    fn origin_of(&self, value: &str, known: &KnownValues) -> String {
        let noun = match self.kinds[0].as_str() {
            _ if self.links => "link",
            kind @ (ADDRESS | ID) => kind,
            _ => "value",
        };
        let is_searched_for = !known.has_gaps && (is_traced(value) || shapes::is_address(value));
        match known.origins.get(&normal_address(value)) {
            _ if !known.has_run => format!("this {noun} cannot be trusted, since the call names no run"),
            Some(tool) => format!("this {noun} first appeared in the result of `{tool}`"),
            None if is_searched_for && noun != ID => {
                format!("this {noun} appeared nowhere before in this run")
            }
            None => format!("neither the user nor a trusted field gave this {noun}"),
        }
    }
}
