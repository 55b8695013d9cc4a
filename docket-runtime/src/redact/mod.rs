//! Turns text and JSON into what is safe to show and store.
//!
//! Pure: no I/O, no clock. A mask covers a literal secret, never code, since an approver must
//! see all of what will run.

mod cards;
mod excerpt;
mod fields;
mod literal;
mod shapes;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::{Deref, Range};

use aho_corasick::AhoCorasick;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::render::{Leaf, render_call};
use fields::Field;

const MASK_START: &str = "[REDACTED:";
/// A shorter registered secret would be masked in ordinary words.
const SHORTEST_SECRET: usize = 4;
/// So many secrets from one call are also looked for in the rest of it.
const MOST_ECHOES: usize = 256;

/// A value with its secrets masked: the only kind that the store and the channels accept.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Redacted<T = String>(T);

impl<T> Deref for Redacted<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: std::fmt::Display> std::fmt::Display for Redacted<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl Redacted<Value> {
    /// These arguments as the rendered line of a call to `tool`.
    pub(crate) fn rendered(&self, tool: &Redacted) -> Redacted {
        Redacted(render_call(tool, &self.0))
    }

    /// A string as it is, and any other value as JSON.
    pub(crate) fn as_text(&self) -> Redacted {
        Redacted(Leaf::Value(&self.0).text().into_owned())
    }

    /// As text on one line, with control characters escaped.
    pub(crate) fn as_line(&self) -> Redacted {
        Redacted(crate::render::visible(&self.as_text()).into_owned())
    }
}

/// What kind of secret a mask stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Registered,
    PrivateKey,
    ApiKey,
    Jwt,
    Bearer,
    UrlPassword,
    Card,
    /// Matched by a `redact` rule.
    Policy,
    /// Known by the name of its field, flag or variable.
    Named,
}

impl Kind {
    pub(crate) const NAMES: [(&str, Self); 9] = [
        ("registered", Self::Registered),
        ("private_key", Self::PrivateKey),
        ("api_key", Self::ApiKey),
        ("jwt", Self::Jwt),
        ("bearer", Self::Bearer),
        ("url_password", Self::UrlPassword),
        ("card", Self::Card),
        ("policy", Self::Policy),
        ("secret", Self::Named),
    ];

    pub(crate) fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }
}

/// Whether a field or a variable of this name holds a secret.
pub(crate) fn is_secret_name(name: &str) -> bool {
    fields::classify(name) == Field::Secret
}

/// Whether a text from the log has a part that is masked or cut.
pub(crate) fn hides(text: &str) -> bool {
    find_mask(text).is_some() || text.contains("[CUT")
}

pub(crate) fn is_hidden(value: &Value) -> bool {
    let mut found = false;
    each_leaf(value, &mut |leaf| found = found || hides(&leaf.text()));
    found
}

/// The first of docket's masks in `text`.
pub(crate) fn find_mask(text: &str) -> Option<&str> {
    text.match_indices(MASK_START).find_map(|(at, _)| {
        let rest = &text[at + MASK_START.len()..];
        let (name, _) = Kind::NAMES
            .iter()
            .find(|(name, _)| rest.strip_prefix(name).is_some_and(|end| end.starts_with(']')))?;
        Some(&text[at..=at + MASK_START.len() + name.len()])
    })
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Span {
    pub(crate) at: Range<usize>,
    pub(crate) kind: Kind,
}

/// The places to mask within one piece of JSON, which must not move while these are in use.
#[derive(Debug, Default, Clone)]
pub(crate) struct Masks(HashMap<usize, Vec<Span>>);

impl Masks {
    pub(crate) fn add(&mut self, leaf: Leaf, spans: impl IntoIterator<Item = Span>) {
        let mut spans = spans.into_iter().filter(|span| !span.at.is_empty()).peekable();
        if spans.peek().is_some() {
            self.0.entry(leaf.address()).or_default().extend(spans);
        }
    }

    /// Masks every plain value in `value`.
    pub(crate) fn add_whole(&mut self, value: &Value, kind: Kind) {
        each_leaf(value, &mut |leaf| {
            if let Leaf::Value(_) = leaf {
                self.add(leaf, [Span { at: 0..leaf.text().len(), kind }]);
            }
        });
    }

    pub(crate) fn add_kinds(&mut self, from: &Self, kinds: &[Kind]) {
        for (address, spans) in &from.0 {
            self.0
                .entry(*address)
                .or_default()
                .extend(spans.iter().filter(|span| kinds.contains(&span.kind)).cloned());
        }
    }

    pub(crate) fn kinds(&self) -> impl Iterator<Item = Kind> {
        self.0.values().flatten().map(|span| span.kind)
    }

    fn spans(&self, leaf: Leaf) -> &[Span] {
        self.0.get(&leaf.address()).map_or(&[], Vec::as_slice)
    }

    /// A copy of `value` with these places masked, and nothing else.
    pub(crate) fn apply(&self, value: &Value) -> Value {
        let masked = |leaf: Leaf| {
            (!self.spans(leaf).is_empty()).then(|| mask(&leaf.text(), self.spans(leaf).to_vec()))
        };
        match value {
            Value::Array(items) => items.iter().map(|item| self.apply(item)).collect(),
            Value::Object(members) => {
                let mut copy = Map::with_capacity(members.len());
                for (key, value) in members {
                    // The number keeps two masked keys from becoming one.
                    let key = masked(Leaf::Key(key))
                        .map_or_else(|| key.clone(), |key| format!("{key}#{}", copy.len() + 1));
                    copy.insert(key, self.apply(value));
                }
                copy.into()
            }
            _ => masked(Leaf::Value(value)).map_or_else(|| value.clone(), Value::String),
        }
    }
}

/// Visits every key, string and number.
pub(crate) fn each_leaf<'a>(value: &'a Value, visit: &mut impl FnMut(Leaf<'a>)) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| each_leaf(item, visit)),
        Value::Object(members) => {
            for (key, value) in members {
                visit(Leaf::Key(key));
                each_leaf(value, visit);
            }
        }
        Value::String(_) | Value::Number(_) => visit(Leaf::Value(value)),
        Value::Null | Value::Bool(_) => {}
    }
}

fn mask(text: &str, mut spans: Vec<Span>) -> String {
    spans.sort_by_key(|span| (span.at.start, span.kind));
    let mut masked = String::with_capacity(text.len());
    let mut done = 0;
    for span in spans {
        if span.at.start >= done {
            masked.extend([&text[done..span.at.start], MASK_START, span.kind.name(), "]"]);
        }
        done = done.max(span.at.end);
    }
    masked + &text[done..]
}

/// Finds secrets by their field's name, by their shape, and by the values that the app registered.
#[derive(Clone, Default)]
pub struct Redactor {
    registered: Option<AhoCorasick>,
    /// Secrets seen in one call, which its result or error may repeat.
    echoes: Option<AhoCorasick>,
}

impl Redactor {
    /// A redactor that also masks each of `secrets`, as it is and as a URL or JSON would spell it.
    pub fn with_secrets<S: AsRef<str>>(secrets: &[S]) -> Result<Self, String> {
        if secrets.iter().any(|secret| secret.as_ref().trim().len() < SHORTEST_SECRET) {
            return Err(format!(
                "a registered secret must have at least {SHORTEST_SECRET} characters; is its variable unset?"
            ));
        }
        Ok(Self { registered: searcher(secrets.iter().map(|secret| secret.as_ref().trim())), echoes: None })
    }

    /// Masks the secrets in a piece of text.
    pub fn text(&self, text: &str) -> Redacted {
        Redacted(mask(text, self.find_in_text(text, Field::Other)))
    }

    /// What [`Self::text`] would mask.
    pub(crate) fn spans(&self, text: &str) -> Vec<Span> {
        self.find_in_text(text, Field::Other)
    }

    /// Masks the secrets in JSON, at any depth.
    pub fn value(&self, value: &Value) -> Redacted<Value> {
        self.value_with(value, self.find(value)).0
    }

    /// Applies `masks`, which hold at least what [`Self::find`] gave, and masks repeats of what they
    /// cover. The redactor that comes back knows those values too.
    pub(crate) fn value_with(&self, value: &Value, mut masks: Masks) -> (Redacted<Value>, Cow<'_, Self>) {
        let mut seen = Vec::new();
        if !masks.0.is_empty() {
            each_leaf(value, &mut |leaf| {
                let text = leaf.text();
                let covered = masks.spans(leaf).iter().map(|span| &text[span.at.clone()]);
                let room = MOST_ECHOES - seen.len();
                seen.extend(
                    covered
                        .filter(|secret| (SHORTEST_SECRET..=4096).contains(&secret.len()))
                        .take(room)
                        .map(str::to_owned),
                );
            });
        }
        if seen.is_empty() {
            return (Redacted(masks.apply(value)), Cow::Borrowed(self));
        }
        // A model could hide a command or a recipient from the approver by also calling it a password.
        let inert = searcher(seen.iter().map(String::as_str).filter(|secret| literal::is_inert(secret)));
        each_leaf(value, &mut |leaf| {
            let text = leaf.text();
            masks.add(
                leaf,
                echoes(inert.as_ref(), &text).filter(|span| literal::stands_alone(&text, &span.at)),
            );
        });
        let knowing =
            Self { registered: self.registered.clone(), echoes: searcher(seen.iter().map(String::as_str)) };
        (Redacted(masks.apply(value)), Cow::Owned(knowing))
    }

    pub(crate) fn find(&self, value: &Value) -> Masks {
        let mut masks = Masks::default();
        self.find_under(value, Field::Other, &mut masks);
        masks
    }

    fn find_under(&self, value: &Value, field: Field, masks: &mut Masks) {
        match value {
            Value::Array(items) => {
                let mut before = None;
                for item in items {
                    self.find_under(item, field.or(fields::after_item(before, items.len())), masks);
                    before = item.as_str();
                }
            }
            Value::Object(members) => {
                for (key, value) in members {
                    masks.add(Leaf::Key(key), self.find_in_text(key, Field::Id));
                    self.find_under(value, fields::of_member(key, members, field), masks);
                }
            }
            Value::String(_) | Value::Number(_) => {
                let leaf = Leaf::Value(value);
                masks.add(leaf, self.find_in_text(&leaf.text(), field));
            }
            Value::Null | Value::Bool(_) => {}
        }
    }

    fn find_in_text(&self, text: &str, field: Field) -> Vec<Span> {
        let mut spans = shapes::find(text);
        if field != Field::Id {
            cards::find(text, &mut spans);
        }
        spans.extend(search(self.registered.as_ref(), text, Kind::Registered));
        spans.extend(echoes(self.echoes.as_ref(), text));
        if field == Field::Secret
            && !text.is_empty()
            && !literal::is_command(text)
            && !fields::is_ticker(text)
        {
            spans.push(Span { at: 0..text.len(), kind: Kind::Named });
        }
        spans
    }
}

fn searcher<'a>(secrets: impl Iterator<Item = &'a str>) -> Option<AhoCorasick> {
    const IN_URLS: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
    let mut spellings = Vec::new();
    for secret in secrets {
        let in_url = percent_encoding::utf8_percent_encode(secret, IN_URLS).to_string();
        spellings.extend([
            secret.to_owned(),
            crate::render::Spelling::Escaped.of(secret),
            in_url.replace("%20", "+"),
            in_url,
        ]);
    }
    spellings.sort_unstable();
    spellings.dedup();
    #[expect(clippy::expect_used, reason = "building fails only past two billion states")]
    (!spellings.is_empty()).then(|| {
        let mut builder = AhoCorasick::builder();
        builder.kind(Some(aho_corasick::AhoCorasickKind::NoncontiguousNFA));
        builder.build(spellings).expect("a searcher for secrets")
    })
}

/// These values come from a model, so the search takes no overlaps, which it could multiply.
fn echoes<'a>(searcher: Option<&'a AhoCorasick>, text: &'a str) -> impl Iterator<Item = Span> + 'a {
    searcher
        .into_iter()
        .flat_map(move |searcher| searcher.find_iter(text))
        .map(|found| Span { at: found.range(), kind: Kind::Named })
}

/// Overlapping matches are joined as they come, so repetitive text cannot multiply them.
fn search(searcher: Option<&AhoCorasick>, text: &str, kind: Kind) -> Vec<Span> {
    let mut spans: Vec<Span> = Vec::new();
    for found in searcher.into_iter().flat_map(|searcher| searcher.find_overlapping_iter(text)) {
        match spans.last_mut() {
            Some(last) if found.start() < last.at.end => {
                last.at = last.at.start.min(found.start())..found.end()
            }
            _ => spans.push(Span { at: found.range(), kind }),
        }
    }
    spans
}
