//! Writes a call as one line, `open_ticket title="Printer" priority=2`, for people and for patterns.
//!
//! Pure: no I/O, no clock.

mod order;
mod spelling;

use std::borrow::Cow;
use std::fmt::Write;
use std::ops::Range;

use serde_json::{Map, Value};

pub use crate::base::quote::shell_word;
pub(crate) use order::{InOrder, KeyOrder};
pub(crate) use spelling::Spelling;
pub use spelling::visible;

/// The line for a call, with control and invisible characters escaped. It masks nothing.
pub fn render_call(tool: &str, arguments: &Value) -> String {
    render_in_order(tool, arguments, KeyOrder::none())
}

pub(crate) fn render_in_order(tool: &str, arguments: &Value, order: &KeyOrder) -> String {
    Line::of_call(tool, arguments, order, Spelling::Escaped).text
}

pub(crate) fn members(arguments: &Value) -> impl Iterator<Item = (&String, &Value)> {
    arguments.as_object().into_iter().flatten()
}

/// Reads a rendered line back into a tool's name and arguments.
pub(crate) fn parse_call(line: &str) -> Option<(&str, Value)> {
    let (tool, mut rest) = line.split_once(' ').unwrap_or((line, ""));
    let mut arguments = Map::new();
    while !rest.is_empty() {
        let (key, after) = rest.split_once('=').filter(|(key, _)| is_plain_key(key))?;
        let mut values = serde_json::Deserializer::from_str(after).into_iter::<Value>();
        arguments.insert(key.to_owned(), values.next()?.ok()?);
        rest = after[values.byte_offset()..].trim_start();
    }
    Some((tool, arguments.into()))
}

/// Any other key is quoted, so that it cannot pose as further arguments.
fn is_plain_key(key: &str) -> bool {
    !key.is_empty() && key.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-.$@".contains(&b))
}

/// A key or a plain value within some JSON.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Leaf<'a> {
    Key(&'a String),
    Value(&'a Value),
}

impl<'a> Leaf<'a> {
    /// Names the leaf for as long as its JSON stays in place.
    pub(crate) fn address(self) -> usize {
        match self {
            Self::Key(key) => std::ptr::from_ref(key).addr(),
            Self::Value(value) => std::ptr::from_ref(value).addr(),
        }
    }

    pub(crate) fn text(self) -> Cow<'a, str> {
        match self {
            Self::Key(text) | Self::Value(Value::String(text)) => text.into(),
            Self::Value(other) => other.to_string().into(),
        }
    }
}

/// Some JSON written out in one spelling, and where each of its leaves landed.
#[derive(Debug)]
pub(crate) struct Line<'a> {
    pub(crate) text: String,
    pub(crate) spelling: Spelling,
    pub(crate) leaves: Vec<(Range<usize>, Leaf<'a>)>,
    /// Where each argument of a call starts, but for the first.
    pub(crate) later_arguments: Vec<usize>,
    /// Calls have a space after `,` and `:`, as Python writes JSON; results are compact.
    gap: &'static str,
}

impl<'a> Line<'a> {
    fn new(start: &str, spelling: Spelling, gap: &'static str) -> Self {
        let mut text = String::with_capacity(start.len() + 200);
        text.push_str(start);
        Self { text, spelling, leaves: Vec::with_capacity(8), later_arguments: Vec::new(), gap }
    }

    pub(crate) fn of_call(tool: &str, arguments: &'a Value, order: &KeyOrder, spelling: Spelling) -> Self {
        let arranged = arguments.as_object().map(|members| order.arrange(members));
        Self::of_arguments(tool, arranged.unwrap_or_default(), spelling)
    }

    pub(crate) fn of_arguments<'o>(
        tool: &str,
        arguments: impl IntoIterator<Item = (&'a String, &'a Value, &'o KeyOrder)>,
        spelling: Spelling,
    ) -> Self {
        let mut line = Self::new(tool, spelling, " ");
        for (key, value, order) in arguments {
            line.later_arguments.extend(Some(line.text.len()).filter(|at| *at > tool.len()));
            line.text.push(' ');
            if is_plain_key(key) {
                line.text.push_str(key);
            } else {
                line.push_quoted(Leaf::Key(key));
            }
            line.text.push('=');
            line.push_value(value, order);
        }
        line
    }

    /// Text as it is, and any other value as the JSON that a model would read.
    pub(crate) fn of_text(value: &'a Value, spelling: Spelling) -> Self {
        let mut line = Self::new("", spelling, "");
        match value {
            Value::String(_) => line.push_leaf(Leaf::Value(value)),
            _ => line.push_value(value, KeyOrder::none()),
        }
        line
    }

    fn push_value(&mut self, value: &'a Value, order: &KeyOrder) {
        match value {
            Value::String(_) => self.push_quoted(Leaf::Value(value)),
            Value::Array(items) => {
                self.text.push('[');
                for (index, item) in items.iter().enumerate() {
                    self.push_comma(index);
                    self.push_value(item, order.items());
                }
                self.text.push(']');
            }
            Value::Object(members) => {
                self.text.push('{');
                for (index, (key, value, order)) in order.arrange(members).into_iter().enumerate() {
                    self.push_comma(index);
                    self.push_quoted(Leaf::Key(key));
                    let _ = write!(self.text, ":{}", self.gap);
                    self.push_value(value, order);
                }
                self.text.push('}');
            }
            _ => self.push_leaf(Leaf::Value(value)),
        }
    }

    fn push_comma(&mut self, index: usize) {
        if index > 0 {
            let _ = write!(self.text, ",{}", self.gap);
        }
    }

    fn push_quoted(&mut self, leaf: Leaf<'a>) {
        self.text.push('"');
        self.push_leaf(leaf);
        self.text.push('"');
    }

    fn push_leaf(&mut self, leaf: Leaf<'a>) {
        let start = self.text.len();
        match leaf {
            Leaf::Value(Value::Number(number)) => _ = write!(self.text, "{number}"),
            _ => self.spelling.write(&leaf.text(), &mut |_, piece| self.text.push_str(piece)),
        }
        self.leaves.push((start..self.text.len(), leaf));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_call_is_its_name_then_each_argument_in_arrival_order() {
        let arguments = json!({"s": "é\n", "n": 2, "a": [1, null], "o": {"k": true}});
        let line =
            render_in_order("t", &arguments, &KeyOrder::of_text(r#"{"s": 0, "n": 0, "a": 0, "o": 0}"#));
        assert_eq!(line, r#"t s="é\n" n=2 a=[1, null] o={"k": true}"#);
        assert_eq!(parse_call(&line), Some(("t", arguments)));
        assert_eq!(render_call("ping", &json!({})), "ping");
    }

    #[test]
    fn neither_a_key_nor_a_value_can_pose_as_another_argument() {
        let line = render_call("t", &json!({"a=1 b": "\" c=\"\u{202e}\u{1b}[2J"}));
        assert_eq!(line, r#"t "a=1 b"="\" c=\"\u202e\u001b[2J""#);
    }
}
