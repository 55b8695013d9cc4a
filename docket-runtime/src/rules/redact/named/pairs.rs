//! A name that is itself a field's value, with the secret in a field called `value` beside it. Kubernetes,
//! XML settings, Terraform and forms in HTML write secrets so.

use super::separators::{Place, Separator};
use super::{Name, yaml};
use crate::rules::redact::cursor::Cursor;
use crate::rules::redact::fields::{self, is_name_field, is_value_field};

/// So many words, as of a type or a description, may stand between the name and the value.
const MOST_WORDS_BETWEEN: usize = 24;

pub(super) fn places(name: &Name, mut cursor: Cursor) -> Option<Vec<Place>> {
    let label = name.before.trim_end_matches(|c: char| " \t\"'\\:=>".contains(c));
    let label = label.rsplit(|c: char| !c.is_ascii_alphabetic()).next()?;
    if !is_name_field(label) && (label, name.word) != ("type", "password") {
        return None;
    }
    if cursor.eat_any(&["</key>", "</name>"]).is_some() {
        cursor.skip_lines();
        return cursor.eat_any(&["<string>", "<value>"]).map(|_| vec![Place::at(cursor, Separator::Element)]);
    }
    // In `name: password = …`, the name has a value of its own.
    if cursor.rest().trim_start_matches(' ').starts_with(['=', ':']) {
        return None;
    }
    let value = value_above(name).or_else(|| value_after(cursor))?;
    // A grammar may say that a name and its value are each a `token`.
    if fields::is_vague(name.word) && { value }.eat_while(|b| b.is_ascii_graphic()) == name.word {
        return None;
    }
    // A record of a change has an old value and a new one.
    let second = value_after(value).filter(|second| second.at_quote() && value.at_quote());
    let indent = value.line_so_far().rfind("value").unwrap_or_default();
    let places =
        || std::iter::once(value).chain(second).map(|value| Place::at(value, Separator::Setter)).collect();
    Some(yaml::block(indent, value).unwrap_or_else(places))
}

fn value_after(mut cursor: Cursor) -> Option<Cursor> {
    for _ in 0..MOST_WORDS_BETWEEN {
        let gap = cursor.eat_while(|b| b.is_ascii() && !b.is_ascii_alphabetic() && !b"}>".contains(&b));
        let field = cursor.eat_while(|b| b.is_ascii_alphanumeric() || b == b'_');
        if field.is_empty() || gap.ends_with("- ") || is_name_field(field) {
            return None;
        }
        if is_value_field(field) {
            cursor.eat_quote();
            cursor.skip_blanks();
            if cursor.eat_any(&[":", "="]).is_some() || gap.ends_with("--") {
                cursor.skip_blanks();
                return Some(cursor);
            }
        }
    }
    None
}

/// In YAML, an item of a list may give its value first.
fn value_above<'a>(name: &Name<'a>) -> Option<Cursor<'a>> {
    let line_start = name.end.at - name.word.len() - name.before.len();
    let text = name.end.text;
    let end_above = text[..line_start].strip_suffix('\n').filter(|_| !name.before.contains("- "))?.len();
    let (_, value) = Cursor { text, at: end_above }.line_so_far().split_once("- value: ")?;
    Some(Cursor { text, at: end_above - value.len() })
}
