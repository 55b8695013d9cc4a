//! Secrets that SQL stores in a column or compares with one, as literals or as parameters.

use std::ops::Range;

use serde_json::{Map, Value};

use super::cursor::Cursor;
use super::fields::{self, Field};
use super::literal::{self, Values};
use super::looks::{SecretLikeness, is_among};
use super::{Span, text};

/// The fields of a call that hold a statement's parameters.
const PARAMETER_FIELDS: &str = "params parameters args arguments values bindings binds replacements vars";
/// A longer list of columns or parameters is not read, so that the cost for each word is small.
const LONGEST_LIST: usize = 4096;

/// Where a value for a secret column starts, and how much it must look like a secret.
struct Operand {
    start: usize,
    least: SecretLikeness,
}

/// Masks the literals, and the parameters that follow the statement, as in `execute("…", ["S"])`.
pub(super) fn find(values: &Values, spans: &mut Vec<Span>) {
    let text = values.text;
    for Operand { start, least } in operands(text) {
        let mut cursor = Cursor { text, at: parameter_in_text(text, start).unwrap_or(start) };
        cursor.eat_any(&["e", "n"]);
        let Some((at, true)) = values.at(cursor.at) else { continue };
        let value = &text[at.clone()];
        // A shell takes `('reboot')` at the start of a line for a command.
        let lead = cursor.line_so_far().trim_end_matches([' ', '\t', '(']);
        let may_run = lead.is_empty() || lead.ends_with([';', '|', '&', '$', '`']);
        let is_command = may_run && (literal::could_be_program(value) || value.contains(' '));
        if SecretLikeness::of(value) >= least && !is_command && !value.starts_with(['+', ',', '"']) {
            values.mask(at, spans);
        }
    }
}

/// The parameters that go to secret columns in `{"sql": "… password = $1", "params": […]}`.
pub(super) fn secret_parameters(members: &Map<String, Value>) -> Vec<&Value> {
    let Some((_, parameters)) = members.iter().find(|(key, _)| is_among(key, PARAMETER_FIELDS)) else {
        return Vec::new();
    };
    let mut secrets = Vec::new();
    for sql in members.values().filter_map(Value::as_str) {
        let unnumbered: Vec<_> = unnumbered_placeholders(sql).collect();
        for Operand { start, .. } in operands(sql) {
            let mut cursor = Cursor { text: sql, at: start };
            let position = numbered_placeholder(cursor).or_else(|| unnumbered.binary_search(&start).ok());
            secrets.extend(position.and_then(|position| parameters.get(position)));
            if cursor.eat_any(&[":", "@", "$", "%("]).is_some() {
                let name = cursor.eat_while(is_in_name);
                secrets.extend(parameters.get(name).or_else(|| parameters.get(&sql[start..cursor.at])));
            }
        }
    }
    secrets
}

fn operands(text: &str) -> Vec<Operand> {
    let (mut operands, mut read_until) = (Vec::new(), 0);
    for word in text::words(text) {
        if word.start < read_until {
            continue;
        }
        let mut cursor = Cursor { text, at: word.end };
        if text[word.clone()].eq_ignore_ascii_case("into") {
            read_until = inserted(cursor, &mut operands).unwrap_or(read_until);
        } else if may_be_compared(&text[word.end..])
            && let Some(least) = least_for_column(&text[word])
        {
            cursor.eat_any(&["\"", "\\\"", "`", "]"]);
            cursor.skip_blanks();
            cursor.eat("not ");
            let operator = cursor.eat_any(&["=", "<>", "like ", "in"]);
            cursor.skip_blanks();
            let starts = match operator {
                Some("in") if cursor.eat("(") => {
                    let starts = list(&mut cursor, usize::MAX).into_iter().map(|item| item.start).collect();
                    read_until = cursor.at;
                    starts
                }
                Some("in") | None => Vec::new(),
                // A plain `password = 'S'` is a name and its value, which `named` reads.
                Some(_) if cursor.at_quote() => Vec::new(),
                Some(_) => vec![cursor.at],
            };
            let least = least.max(SecretLikeness::Mixed);
            operands.extend(starts.into_iter().map(|at| Operand { start: inside_hash(text, at), least }));
        }
    }
    operands
}

/// Whether what follows a name may be an operator.
fn may_be_compared(rest: &str) -> bool {
    let next = rest.bytes().take(64).find(|byte| !b"\"\\`] \t\r\n".contains(byte));
    next.is_none_or(|next| b"=<lin".contains(&next.to_ascii_lowercase()))
}

/// `None` unless the column holds a secret or the hash of one.
fn least_for_column(name: &str) -> Option<SecretLikeness> {
    if !fields::may_name_secret(name) {
        return None;
    }
    let name = name.trim_matches(['"', '\\', '`', '[', ']']);
    let name =
        ["_hash", "Hash", "_HASH", "_digest"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name);
    match fields::classify(name) {
        Field::Secret if fields::is_vague(name) => Some(SecretLikeness::Mixed),
        Field::Secret => Some(SecretLikeness::Words),
        Field::Likely => Some(SecretLikeness::Random),
        Field::Id | Field::Other => None,
    }
}

/// Reads `table (columns) VALUES (row), (row)`, and tells how far it read.
fn inserted(mut cursor: Cursor, operands: &mut Vec<Operand>) -> Option<usize> {
    let text = cursor.text;
    cursor.skip_lines();
    cursor.eat_while(|b| is_in_name(b) || b".\"\\`[]".contains(&b));
    skip_space(&mut cursor);
    cursor.eat("(").then_some(())?;
    let columns: Vec<_> =
        list(&mut cursor, LONGEST_LIST).into_iter().map(|name| least_for_column(text[name].trim())).collect();
    skip_space(&mut cursor);
    let mut has_row = cursor.eat_any(&["values", "value"]).is_some();
    while has_row {
        skip_space(&mut cursor);
        if !cursor.eat("(") {
            break;
        }
        for (item, least) in list(&mut cursor, usize::MAX).into_iter().zip(&columns) {
            operands.extend(least.map(|least| Operand { start: inside_hash(text, item.start), least }));
        }
        skip_space(&mut cursor);
        has_row = cursor.eat(",");
    }
    Some(cursor.at)
}

/// The items up to the bracket that closes a list, within `most` bytes. The cursor moves past them.
fn list(cursor: &mut Cursor, most: usize) -> Vec<Range<usize>> {
    let (bytes, end) = (cursor.text.as_bytes(), cursor.at.saturating_add(most));
    skip_space(cursor);
    let (mut items, mut start, mut depth, mut quote) = (Vec::new(), cursor.at, 0usize, None);
    while let Some(&byte) = bytes.get(cursor.at).filter(|_| cursor.at < end) {
        cursor.at += 1;
        match (quote, byte) {
            (Some(b'\''), b'\\') if bytes.get(cursor.at) == Some(&b'\'') => cursor.at += 1,
            (Some(open), _) if byte == open => quote = None,
            (Some(_), _) => {}
            (None, b'\'' | b'"') => quote = Some(byte),
            (None, b'(' | b'[' | b'{') => depth += 1,
            (None, b')' | b']' | b'}') if depth > 0 => depth -= 1,
            (None, b',' | b')' | b']') if depth == 0 => {
                items.push(start..cursor.at - 1);
                if byte != b',' {
                    break;
                }
                skip_space(cursor);
                start = cursor.at;
            }
            _ => {}
        }
    }
    cursor.at = cursor.text.ceil_char_boundary(cursor.at);
    items
}

/// In `crypt('S', gen_salt('bf'))`, the secret is the first argument.
fn inside_hash(text: &str, start: usize) -> usize {
    let mut cursor = Cursor { text, at: start };
    let function = cursor.eat_while(|b| is_in_name(b) || b == b'.').to_ascii_lowercase();
    let is_hash = ["crypt", "md5", "sha", "hash", "digest"].iter().any(|part| function.contains(part));
    if !is_hash || !cursor.eat("(") {
        return start;
    }
    cursor.skip_blanks();
    cursor.at
}

/// Where the parameter for the placeholder at `start` stands, if a list follows the statement's string.
fn parameter_in_text(text: &str, start: usize) -> Option<usize> {
    let mut cursor = Cursor { text, at: start };
    let position = numbered_placeholder(cursor).or_else(|| {
        let statement = cursor.line_so_far().rsplit(['"', '`']).next()?;
        cursor.eat_any(&["?", "%s"]).map(|_| unnumbered_placeholders(statement).count())
    })?;
    cursor.eat_while(|b| b.is_ascii() && !b"\"`[".contains(&b));
    if cursor.eat_any(&["\"\"\"", "\"", "`"]).is_some() {
        cursor.eat(",").then_some(())?;
        cursor.eat_while(|b| is_in_name(b) || b" \r\n\"\\:=".contains(&b));
    }
    cursor.eat_any(&["[", "("])?;
    list(&mut cursor, LONGEST_LIST).get(position).map(|item| item.start)
}

/// The position of `$1`, `?1`, `:1` or `@p1`, counted from zero.
fn numbered_placeholder(mut cursor: Cursor) -> Option<usize> {
    cursor.eat_any(&["$", "?", ":", "@p"])?;
    cursor.eat_while(|b| b.is_ascii_digit()).parse::<usize>().ok()?.checked_sub(1)
}

/// Where each `?` or `%s` stands, outside strings.
fn unnumbered_placeholders(sql: &str) -> impl Iterator<Item = usize> {
    let (bytes, mut in_string) = (sql.as_bytes(), false);
    (0..bytes.len()).filter(move |at| {
        in_string ^= bytes[*at] == b'\'';
        !in_string && matches!(bytes[*at..], [b'?', ..] | [b'%', b's', ..])
    })
}

/// Passes white space, also where JSON has escaped it.
fn skip_space(cursor: &mut Cursor) {
    while cursor.eat_any(&[" ", "\t", "\r", "\n", r"\n", r"\r", r"\t"]).is_some() {}
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}
