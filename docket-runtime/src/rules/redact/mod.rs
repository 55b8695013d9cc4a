//! Turns text and JSON into what is safe to show and store. Nothing here does I/O or reads a clock.
//!
//! A secret is found by its name (`fields`, `named`), by its form (`keys`, `shapes`, `private_keys`,
//! `cards`), by the program that takes it (`commands`), or by its registered value (`known`). A mask
//! covers only a literal value and never code (`literal`), since an approver must see all of what will
//! run.

mod authorization;
mod cards;
mod colours;
mod commands;
mod cursor;
mod excerpt;
mod fields;
mod keys;
mod known;
mod literal;
mod looks;
mod masks;
mod named;
mod private_keys;
mod shapes;
mod sql;
#[cfg(feature = "builtin")]
mod stream;
mod tables;
#[cfg(test)]
mod tests;
mod text;
mod variables;

use std::borrow::{Borrow, Cow};
use std::collections::HashSet;
use std::ops::Deref;

use aho_corasick::AhoCorasick;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::rules::render::{KeyOrder, Leaf, render_in_order};
use colours::Uncoloured;
use fields::Field;
use known::{find_repeats, search, searcher};
use masks::mask;
pub(crate) use masks::{Masks, Span, each_leaf};
#[cfg(feature = "builtin")]
pub(crate) use stream::{bytes_as_text, count_masks, mask_bytes, ready_to_mask, text_as_bytes};

const MASK_START: &str = "[REDACTED:";
/// A shorter registered secret would be masked in ordinary words.
const SHORTEST_SECRET: usize = 4;
/// So many secrets from one call are also looked for in the rest of it.
const MOST_REPEATED_SECRETS: usize = 256;

/// A value with its secrets masked: the only kind that the store and the channels accept.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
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

/// docket makes a call's id, so it holds no secret.
impl From<&crate::base::ids::CallId> for Redacted {
    fn from(call: &crate::base::ids::CallId) -> Self {
        Self(call.as_str().to_owned())
    }
}

/// JSON that is copied only if something in it had to be masked.
pub(crate) type Shown<'v> = Redacted<Cow<'v, Value>>;

impl Shown<'_> {
    pub(crate) fn into_owned(self) -> Redacted<Value> {
        Redacted(self.0.into_owned())
    }

    /// Whether it is the very value that was looked at.
    pub(crate) fn is_same_as(&self, value: &Value) -> bool {
        std::ptr::eq(&*self.0, value) || *self.0 == *value
    }
}

impl<V: Borrow<Value>> Redacted<V> {
    /// These arguments as the rendered line of a call to `tool`.
    pub(crate) fn rendered(&self, tool: &Redacted, order: &KeyOrder) -> Redacted {
        Redacted(render_in_order(tool, self.0.borrow(), order))
    }

    /// A string as it is, and any other value as JSON.
    pub(crate) fn as_text(&self) -> Redacted {
        Redacted(Leaf::Value(self.0.borrow()).text().into_owned())
    }

    /// As text on one line, with control characters escaped.
    pub(crate) fn as_line(&self) -> Redacted {
        Redacted(crate::rules::render::visible(&self.as_text()).into_owned())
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
    fields::is_secret_variable(name)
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

/// Finds secrets by their field's name, by their shape, and by the values that the app registered.
#[derive(Clone, Default)]
pub struct Redactor {
    registered: Option<AhoCorasick>,
    /// Secrets seen in one call, which its result or error may repeat.
    seen_in_call: Option<AhoCorasick>,
}

impl Redactor {
    /// A redactor that also masks each of `secrets`, as it is and as a URL or JSON would spell it.
    pub fn with_secrets<S: AsRef<str>>(secrets: &[S]) -> Result<Self, String> {
        if secrets.iter().any(|secret| secret.as_ref().trim().len() < SHORTEST_SECRET) {
            return Err(format!(
                "a registered secret must have at least {SHORTEST_SECRET} characters; is its variable unset?"
            ));
        }
        Ok(Self {
            registered: searcher(secrets.iter().map(|secret| secret.as_ref().trim())),
            seen_in_call: None,
        })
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
        self.value_with(value, self.find(value)).0.into_owned()
    }

    /// Applies `masks`, which hold at least what [`Self::find`] gave, and masks repeats of what they
    /// cover. The redactor that comes back knows those values too.
    pub(crate) fn value_with<'v>(&self, value: &'v Value, mut masks: Masks) -> (Shown<'v>, Cow<'_, Self>) {
        if masks.is_empty() {
            return (Redacted(Cow::Borrowed(value)), Cow::Borrowed(self));
        }
        let mut seen = Vec::new();
        each_leaf(value, &mut |leaf| {
            let text = leaf.text();
            let covered = masks.spans(leaf).iter().map(|span| &text[span.at.clone()]);
            let room = MOST_REPEATED_SECRETS - seen.len();
            seen.extend(
                covered
                    .filter(|secret| (SHORTEST_SECRET..=4096).contains(&secret.len()))
                    .take(room)
                    .map(str::to_owned),
            );
        });
        if seen.is_empty() {
            return (Redacted(Cow::Owned(masks.apply(value))), Cow::Borrowed(self));
        }
        // A model could hide a command or a recipient from the approver by also calling it a password.
        let harmless = searcher(
            seen.iter().map(String::as_str).filter(|secret| literal::is_safe_to_mask_anywhere(secret)),
        );
        each_leaf(value, &mut |leaf| {
            let text = leaf.text();
            masks.add(
                leaf,
                find_repeats(harmless.as_ref(), &text).filter(|span| literal::stands_alone(&text, &span.at)),
            );
        });
        let with_seen = Self {
            registered: self.registered.clone(),
            seen_in_call: searcher(seen.iter().map(String::as_str)),
        };
        (Redacted(Cow::Owned(masks.apply(value))), Cow::Owned(with_seen))
    }

    pub(crate) fn find(&self, value: &Value) -> Masks {
        let mut masks = Masks::default();
        self.find_under(value, Field::Other, &mut masks);
        masks
    }

    /// What [`Self::find`] finds, and also what it would leave visible only because it might run.
    pub(crate) fn find_in_result(&self, result: &Value) -> Masks {
        let mut masks = self.find(result);
        each_leaf(result, &mut |leaf| masks.add(leaf, named::find_in_yaml_blocks(&leaf.text())));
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
                let pair = fields::of_pair(members);
                for (key, value) in members {
                    masks.add(Leaf::Key(key), self.find_in_text(key, Field::Id));
                    match value {
                        Value::Object(environment)
                            if matches!(key.as_str(), "env" | "environment") && field != Field::Secret =>
                        {
                            self.find_in_environment(environment, members, masks);
                        }
                        _ => self.find_under(value, fields::of_member(key, pair, field), masks),
                    }
                    if let Some(text) = value.as_str().filter(|_| fields::is_yaml_file(key, members)) {
                        masks.add(Leaf::Value(value), named::find_in_yaml_blocks(text));
                    }
                }
                for parameter in sql::secret_parameters(members) {
                    self.find_under(parameter, Field::Secret, masks);
                }
            }
            Value::String(_) | Value::Number(_) => {
                let leaf = Leaf::Value(value);
                masks.add(leaf, self.find_in_text(&leaf.text(), field));
            }
            Value::Null | Value::Bool(_) => {}
        }
    }

    /// A variable that the `call` runs, as `{"command": "$PASSWORD"}` does, is not masked for its name.
    fn find_in_environment(
        &self,
        environment: &Map<String, Value>,
        call: &Map<String, Value>,
        masks: &mut Masks,
    ) {
        let run: HashSet<_> = call.values().filter_map(Value::as_str).flat_map(variables::run_in).collect();
        let pair = fields::of_pair(environment);
        for (name, value) in environment {
            masks.add(Leaf::Key(name), self.find_in_text(name, Field::Id));
            let runs = run.contains(name) && value.as_str().is_some_and(variables::must_show);
            let field = if runs { Field::Other } else { fields::of_member(name, pair, Field::Other) };
            self.find_under(value, field, masks);
        }
    }

    fn find_in_text(&self, text: &str, field: Field) -> Vec<Span> {
        let mut spans = match Uncoloured::of(text) {
            None => self.find_in_plain_text(text, field),
            Some(plain) => {
                let found = self.find_in_plain_text(&plain.text, field).into_iter();
                let mut spans: Vec<_> =
                    found.map(|span| Span { at: plain.original(span.at), ..span }).collect();
                // Without its colours, a key may run into the word before it.
                keys::find(&colours::blanked(text), &mut spans);
                spans.extend(search(self.registered.as_ref(), text, Kind::Registered));
                spans
            }
        };
        let is_secret = match field {
            Field::Secret => !text.is_empty() && !fields::is_ticker(text),
            Field::Likely => fields::is_likely_secret(text),
            Field::Id | Field::Other => false,
        };
        if is_secret && !literal::is_command(text) {
            spans.push(Span { at: 0..text.len(), kind: Kind::Named });
        }
        spans
    }

    fn find_in_plain_text(&self, text: &str, field: Field) -> Vec<Span> {
        let mut spans = text::find(text);
        if field != Field::Id {
            cards::find(text, &mut spans);
        }
        spans.extend(search(self.registered.as_ref(), text, Kind::Registered));
        spans.extend(find_repeats(self.seen_in_call.as_ref(), text));
        spans
    }
}
