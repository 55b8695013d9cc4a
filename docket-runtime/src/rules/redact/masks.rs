//! The places to mask in a text or in JSON, and the masking itself.

use std::collections::HashMap;
use std::ops::Range;

use serde_json::{Map, Value};

use super::{Kind, MASK_START, colours};
use crate::rules::render::Leaf;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Span {
    pub(crate) at: Range<usize>,
    pub(crate) kind: Kind,
}

/// The places to mask within one piece of JSON. They are keyed by the address of each string, so the
/// JSON must not move while these are in use.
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

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn spans(&self, leaf: Leaf) -> &[Span] {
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

pub(super) fn mask(text: &str, mut spans: Vec<Span>) -> String {
    spans.sort_by_key(|span| (span.at.start, span.kind));
    let mut masked = String::with_capacity(text.len());
    let mut done = 0;
    for span in spans {
        if span.at.start >= done {
            masked.extend([&text[done..span.at.start], MASK_START, span.kind.name(), "]"]);
        }
        // A colour that ends inside the secret must still end.
        let hidden = text.get(done.max(span.at.start)..span.at.end).unwrap_or_default();
        masked
            .extend(colours::codes(hidden).map(|code| &hidden[code]).filter(|code| code.starts_with('\x1b')));
        done = done.max(span.at.end);
    }
    masked + &text[done..]
}
