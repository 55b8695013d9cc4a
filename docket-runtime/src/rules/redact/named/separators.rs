//! Reads the separator between a secret's name and its value, such as the `=` of `PASSWORD=value`.

use super::{Name, pairs, yaml};
use crate::rules::redact::cursor::Cursor;
use crate::rules::redact::fields::{self, Field};
use crate::rules::redact::looks::{SecretLikeness, is_among};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Separator {
    /// `NAME=value`
    Tight,
    /// `name = value`, `name := value` or `name => value`
    Spaced,
    /// `name: value`
    Colon,
    /// `--name value`
    Flag,
    /// The syntax leaves no doubt that this is the value: `ENV NAME value`, or `value:` after `name: NAME`.
    Setter,
    /// `<name>value</name>`
    Element,
    /// A string near the name: `set("name", "value")`, `name == "value"` or `name = Secret("value")`.
    Loose,
    /// The string after a user's name: `login("ana", "value")`.
    AfterUser,
    /// `name value`, or "the name is value".
    Prose,
    /// `<b>name:</b> value`, or the next cell of an HTML table.
    Label,
}

/// Where a value may start.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) start: usize,
    pub(super) separator: Separator,
    /// Whether a shell would take a word here for a command, as at the start of a line.
    pub(super) may_run: bool,
}

impl Place {
    pub(super) fn at(cursor: Cursor, separator: Separator) -> Self {
        Self { start: cursor.at, separator, may_run: false }
    }
}

/// After one of these words come a name and its value, with only a space between them.
const SETTERS: &str =
    "env arg set setx setenv config --global --local -x -gx -ux proxy_set_header fastcgi_param";
/// So many of a call's strings are looked at.
const MOST_ARGUMENTS: usize = 24;
/// So many HTML tags may stand between a label and its value.
const MOST_TAGS: usize = 5;

pub(super) fn places(name: &Name) -> Vec<Place> {
    let mut cursor = name.end;
    if cursor.eat_any(&["(", "=(", " = (", ": ["]).is_some() && fields::takes_user_and_password(name.word) {
        // A function that connects takes the address first, and then the user's name.
        let commas = if name.word.to_ascii_lowercase().contains("connect") { 2 } else { 1 };
        let is_later = |place: &Place| name.end.text[cursor.at..place.start].matches(',').count() == commas;
        let later = arguments(cursor).into_iter().filter(is_later);
        let places: Vec<_> = later.map(|place| Place { separator: Separator::AfterUser, ..place }).collect();
        if !places.is_empty() {
            return places;
        }
    }
    cursor = name.end;
    if name.field < Field::Likely || name.word.ends_with('.') || name.before.ends_with("alias ") {
        return Vec::new();
    }
    let is_quoted = cursor.eat_quote();
    // In `a ? "token" : "word"`, the colon joins nothing.
    if is_quoted && name.before.trim_end_matches(['"', '\'', ' ']).ends_with('?') {
        return Vec::new();
    }
    if cursor.eat("[") {
        cursor.eat_while(|b| b.is_ascii_digit());
    }
    cursor.eat_any(&["]", "%5D", "**", "`"]);
    pairs::places(name, cursor)
        .or_else(|| element(name, cursor).map(|place| vec![place]))
        .or_else(|| after_label(cursor).map(|place| vec![place]))
        .or_else(|| assigned(name, cursor))
        .or_else(|| in_call(name, cursor, is_quoted))
        .or_else(|| after_space(name, cursor).filter(|_| !is_quoted).map(|place| vec![place]))
        .unwrap_or_default()
}

fn element(name: &Name, mut cursor: Cursor) -> Option<Place> {
    // The name may have a namespace, as `<wsse:Password>` has.
    let opening = name
        .before
        .strip_suffix(':')
        .map_or(name.before, |rest| rest.trim_end_matches(char::is_alphanumeric));
    if !opening.ends_with('<') {
        return None;
    }
    cursor.eat_while(|b| b.is_ascii() && !b"<>\n".contains(&b));
    cursor.eat(">").then(|| {
        let may_run = cursor.skip_lines();
        cursor.eat("<![CDATA[");
        Place { may_run, ..Place::at(cursor, Separator::Element) }
    })
}

fn after_label(mut cursor: Cursor) -> Option<Place> {
    cursor.eat_any(&[": ", ":"]);
    cursor.rest().starts_with("</").then_some(())?;
    let mut may_run = false;
    for _ in 0..MOST_TAGS {
        if !cursor.eat("<") {
            break;
        }
        cursor.eat_while(|b| b.is_ascii() && !b"<>\n".contains(&b));
        cursor.eat(">").then_some(())?;
        cursor.eat(":");
        cursor.eat("&nbsp;");
        may_run = cursor.skip_lines();
    }
    Some(Place { may_run, ..Place::at(cursor, Separator::Label) })
}

fn assigned(name: &Name, mut cursor: Cursor) -> Option<Vec<Place>> {
    if name.before.ends_with("${") && cursor.eat_any(&[":-", ":=", ":"]).is_some() {
        return Some(vec![Place::at(cursor, Separator::Setter)]);
    }
    let has_gap = cursor.skip_blanks();
    let operators =
        ["::", "===", "==", "!==", "!=", ":=", "?=", "||=", "=>", "<-", "=", "%3D", ":**", ":", "："];
    let operator = match after_type(cursor) {
        Some(after) => {
            cursor = after;
            ":="
        }
        None => cursor.eat_any(&operators).filter(|operator| *operator != "::")?,
    };
    let gap_follows = cursor.skip_blanks();
    cursor.eat_any(&["!!str ", "!!binary "]);
    let separator = match operator {
        "===" | "==" | "!==" | "!=" => return Some(string(cursor, Separator::Loose).into_iter().collect()),
        "=" | "%3D" if !has_gap && !gap_follows => Separator::Tight,
        ":" | ":**" | "：" => Separator::Colon,
        _ => Separator::Spaced,
    };
    if let Some(lines) = yaml::block(name.before.len(), cursor).filter(|_| separator == Separator::Colon) {
        return Some(lines);
    }
    // In `TOKEN= rm x`, what follows the space is a command.
    let starts_command = operator == "=" && !has_gap && gap_follows;
    let may_run = cursor.skip_lines() || starts_command;
    if let Some(place) = string(cursor, separator) {
        let is_next_name = may_run && is_followed_by_colon(cursor);
        return Some(
            (!is_next_name)
                .then_some(Place { may_run: may_run || place.may_run, ..place })
                .into_iter()
                .collect(),
        );
    }
    let mut call = cursor;
    call.eat_any(&["new ", "[]"]);
    call.eat_while(|b| b.is_ascii_alphanumeric() || b"_.:!".contains(&b));
    let may_hold_map =
        name.word.ends_with('s') || (name.field == Field::Secret && !fields::is_vague(name.word));
    let openings: &[&str] = if may_hold_map { &["(", "[", "{"] } else { &["(", "["] };
    let strings = call.eat_any(openings).map(|_| arguments(call)).unwrap_or_default();
    Some(match may_run {
        _ if !strings.is_empty() => strings,
        true if !starts_command || !starts_randomly(cursor) => Vec::new(),
        true => vec![Place { may_run, ..Place::at(cursor, Separator::Prose) }],
        false => vec![Place::at(cursor, separator)],
    })
}

fn starts_randomly(mut cursor: Cursor) -> bool {
    fields::is_likely_secret(cursor.eat_while(|b| b.is_ascii_graphic()))
}

fn is_followed_by_colon(mut string: Cursor) -> bool {
    string.eat_quote();
    string.eat_while(|b| b.is_ascii() && !b"\"'\\\n".contains(&b));
    string.eat_quote() && string.eat(":")
}

/// Passes the type and the `=` in `KEY: &'static str = "…"` or `password string = "…"`.
fn after_type(mut cursor: Cursor) -> Option<Cursor> {
    if cursor.eat_any(&["string", "as string"]).is_none() {
        cursor.eat(":").then_some(())?;
        cursor.skip_blanks();
        cursor.eat("&'static ");
        let in_type = |b: u8| b.is_ascii_alphanumeric() || b"_&<>[].:?".contains(&b);
        let name = cursor.eat_while(in_type);
        if name.is_empty() || name.starts_with(':') || SecretLikeness::of(name) > SecretLikeness::Words {
            return None;
        }
        if cursor.eat(" | ") {
            cursor.eat_while(in_type);
        }
    }
    let has_gap = cursor.skip_blanks();
    (cursor.eat("=") && (has_gap || cursor.at_quote())).then_some(cursor)
}

/// A string that starts here, in the syntax of any common language.
fn string(mut cursor: Cursor, separator: Separator) -> Option<Place> {
    // A shell would run what JavaScript takes for a string.
    if cursor.eat("`") {
        let mut end = cursor;
        end.eat_while(|b| b.is_ascii_graphic() && b != b'`');
        return end.eat("`").then_some(Place { may_run: true, ..Place::at(cursor, Separator::Loose) });
    }
    if cursor.rest().starts_with("\"\"\"") || cursor.rest().starts_with("'''") {
        cursor.at += 2;
    } else if !cursor.at_quote() {
        cursor.eat_any(&["r#", "b", "r", "u", "f", "l", "n", "e", "@", "$"]);
    }
    cursor.at_quote().then_some(Place::at(cursor, separator))
}

/// The strings among a call's arguments or a list's items, up to the first that is neither string nor name.
fn arguments(mut cursor: Cursor) -> Vec<Place> {
    let mut places = Vec::new();
    for _ in 0..MOST_ARGUMENTS {
        cursor.skip_lines();
        match string(cursor, Separator::Loose) {
            Some(place) => {
                places.push(Place { may_run: true, ..place });
                cursor.at = place.start;
                cursor.eat_quote();
                cursor.eat_while(|b| b.is_ascii() && !b"\"'\\\n".contains(&b));
                cursor.eat_quote();
            }
            None => _ = cursor.eat_while(|b| b.is_ascii_alphanumeric() || b"_.$".contains(&b)),
        }
        if cursor.eat_any(&[",", ":"]).is_none() {
            break;
        }
    }
    places
}

/// `setPassword("…")`, `define("PASSWORD", "…")`, `["--password", "…"]` and `env.PASSWORD || "…"`.
fn in_call(name: &Name, mut cursor: Cursor, is_quoted: bool) -> Option<Vec<Place>> {
    if !is_quoted && cursor.eat("(") {
        return Some(arguments(cursor));
    }
    let separator = if is_quoted && cursor.eat(",") {
        let is_defined =
            name.is_upper_case() && name.before.trim_end_matches(['"', '\'', ' ']).ends_with("define(");
        if is_defined { Separator::Setter } else { Separator::Loose }
    } else {
        cursor.eat(")");
        cursor.skip_blanks();
        cursor.eat_any(&["||", "??", "?:", "or ", ".unwrap_or("])?;
        Separator::Loose
    };
    cursor.skip_lines();
    cursor.eat("default=");
    Some(string(cursor, separator).map(|place| Place { may_run: true, ..place }).into_iter().collect())
}

fn after_space(name: &Name, mut cursor: Cursor) -> Option<Place> {
    let mut below = cursor;
    if name.word == "PASSWORD" && below.skip_lines() && below.rest().starts_with('\'') {
        return Some(Place { may_run: true, ..Place::at(below, Separator::Setter) });
    }
    cursor.skip_blanks().then_some(())?;
    if name.is_flag() {
        return fields::is_option_with_value(name.word).then_some(Place::at(cursor, Separator::Flag));
    }
    let mut earlier = name.before.split_whitespace().rev();
    let (last, second_last) = (earlier.next().unwrap_or_default(), earlier.next().unwrap_or_default());
    let is_defined = last.ends_with("define") && cursor.at_quote();
    let is_set = (is_defined || is_among(last, SETTERS)) && name.word.contains(['_', '.', '-']);
    let is_netrc = name.word == "password" && second_last == "login" && name.before.contains("machine ");
    let is_sql = name.word.eq_ignore_ascii_case("password")
        && cursor.rest().starts_with('\'')
        && (name.is_upper_case()
            || is_among(last, "with encrypted login")
            || is_among(second_last, "user role"));
    let is_directive = last.is_empty() && is_among(name.word, "requirepass masterauth rootpw bindpw");
    if is_set || is_netrc || is_sql || is_directive {
        return Some(Place::at(cursor, Separator::Setter));
    }
    let is_table = name.before.trim_end().ends_with('|') && cursor.eat("| ");
    // A router's settings give the kind of encoding first: `secret 0 …`.
    cursor.eat_any(&["is: ", "is ", "was ", "to ", "0 ", "5 ", "7 "]);
    cursor.skip_blanks();
    let place = string(cursor, Separator::Prose).unwrap_or(Place::at(cursor, Separator::Prose));
    Some(Place { may_run: place.may_run || is_table, ..place })
}
