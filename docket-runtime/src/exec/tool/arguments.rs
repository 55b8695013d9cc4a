//! Reads a call's arguments into one JSON object, or says how to repair them.

use serde_json::{Map, Value};

use super::Arguments;
use crate::base::json::{self, Unreadable};
use crate::base::json_size::{JsonSize, Measuring};
use crate::base::settings::Limits;
use crate::rules::render::KeyOrder;

impl Arguments {
    /// The order that the keys were written in, where reading them would lose it.
    pub(crate) fn key_order(&self, limits: &Limits) -> KeyOrder {
        let text = self.0.as_str().filter(|text| text.len() <= limits.argument_bytes);
        text.map(|text| KeyOrder::of_text(text.trim_start_matches('\u{feff}'))).unwrap_or_default()
    }

    pub(crate) fn read(self, limits: &Limits) -> Result<Value, String> {
        self.read_as(limits, "arguments")
    }

    /// `what` is the plural that a message calls them by.
    pub(crate) fn read_as(self, limits: &Limits, what: &str) -> Result<Value, String> {
        let too_big = || {
            format!(
                "the {what} are over the limit of {} bytes (`argument_bytes`); send less in one call",
                limits.argument_bytes
            )
        };
        let too_deep = || {
            format!(
                "the {what} are nested deeper than the limit of {} levels (`argument_depth`); flatten them",
                limits.argument_depth
            )
        };
        // One copy is judged, and an approver gets another.
        let fits = |size: JsonSize| {
            let fits = size.check_limit(limits).and_then(|()| size.check_room(2));
            fits.map_err(|fault| format!("the {what} hold {fault}"))
        };
        let value = match self.0 {
            Value::String(text) if text.len() > limits.argument_bytes => return Err(too_big()),
            Value::String(text) => match text.trim_start_matches('\u{feff}').trim() {
                "" => Value::Null,
                text => {
                    fits(JsonSize::of_text(text.as_bytes()))?;
                    json::parse(text, limits.argument_depth)
                        .map_err(|fault| explain(fault, text, what).unwrap_or_else(too_deep))?
                }
            },
            value if json::is_deeper_than(&value, limits.argument_depth) => return Err(too_deep()),
            value => {
                fits(Measuring::value(&value, limits.argument_bytes).ok_or_else(too_big)?)?;
                value
            }
        };
        match value {
            Value::Object(_) => Ok(value),
            Value::Null => Ok(Map::new().into()),
            Value::String(text) if text.is_empty() => Ok(Map::new().into()),
            other => {
                Err(format!("the {what} must be one JSON object, but they are {}", json::kind_of(&other)))
            }
        }
    }
}

/// `None` for nesting, which the caller words.
fn explain(fault: Unreadable, text: &str, what: &str) -> Option<String> {
    Some(match fault {
        Unreadable::TooDeep => return None,
        _ if text.starts_with("```") => {
            format!("the {what} are inside a Markdown fence; send the bare JSON object")
        }
        Unreadable::Syntax(error) if error.is_eof() => {
            format!("the {what} are cut off ({error}); send the whole JSON object again")
        }
        Unreadable::Syntax(error) if error.is_data() => {
            format!("the {what} are ambiguous ({error}); send each key once")
        }
        Unreadable::Syntax(error) => format!(
            "the {what} are not valid JSON ({error}); send one JSON object, with keys and text in double quotes"
        ),
        Unreadable::Number { at } => {
            format!("the number at byte {at} of the {what} is too long to carry exactly; send it as a string")
        }
        Unreadable::ReservedKey => {
            format!("the {what} use a reserved key that starts with $serde_json; rename it")
        }
    })
}
