//! Secrets that the name before them gives away, in settings, source code, markup and prose.
//!
//! `separators` reads what stands between a name and its value. That decides how much the value must look
//! like a secret: any word will do in `PASSWORD=word`, but not in `connect(password=word)`.

mod pairs;
mod separators;
mod spoken;
mod yaml;

use std::ops::Range;

use super::cursor::Cursor;
use super::fields::{self, Field};
use super::literal::{self, Values};
use super::looks::{self, SecretLikeness, is_among};
use super::{Kind, Span, authorization, variables};
use separators::{Place, Separator};

pub(super) use yaml::{find_in_kubernetes_secrets, find_in_yaml_blocks};

/// What stands after `password:` in a program or its manual, and is no password.
const TYPES: &str =
    "string str bytes boolean number object integer unknown default return await new function";

const LONGEST_ELEMENT: usize = 4096;

/// A word of the text that names a secret.
struct Name<'a> {
    word: &'a str,
    field: Field,
    /// What stands before it on its line.
    before: &'a str,
    end: Cursor<'a>,
}

impl Name<'_> {
    /// As environment variables and constants are written.
    fn is_upper_case(&self) -> bool {
        !self.word.bytes().any(|b| b.is_ascii_lowercase())
    }

    fn is_flag(&self) -> bool {
        self.word.starts_with('-')
    }
}

/// Masks the values that follow `word`, if it names a secret.
pub(super) fn after(values: &Values, word: &Range<usize>, spans: &mut Vec<Span>) {
    let text = values.text;
    if word.len() == text.len() || !fields::may_name_secret(&text[word.clone()]) {
        return;
    }
    if let Some(at) = authorization::after(text, word) {
        return spans.push(Span { at, kind: Kind::Bearer });
    }
    let (end, before) = (Cursor { text, at: word.end }, Cursor { text, at: word.start }.line_so_far());
    let word = &text[word.clone()];
    // In prose a name may be two words, as "API key" is.
    let field = match before.strip_suffix(' ').filter(|_| word.eq_ignore_ascii_case("key")) {
        Some(earlier) if fields::classify(&format!("{earlier} key")) == Field::Secret => Field::Secret,
        _ => fields::classify(word),
    };
    let name = Name { word, field, before, end };
    if let Some(at) = spoken::after(&name) {
        return values.mask(at, spans);
    }
    for place in separators::places(&name) {
        if let Some(at) = secret_at(values, &name, place) {
            values.mask(at, spans);
        }
    }
}

fn secret_at(values: &Values, name: &Name, place: Place) -> Option<Range<usize>> {
    let text = values.text;
    let (at, is_quoted) = match place.separator {
        Separator::Element => (element_text(text, place.start)?, true),
        _ => values.first_of_list(place.start).map(|at| (at, false)).or_else(|| values.at(place.start))?,
    };
    if let Some(phrase) = passphrase(name, place).filter(|_| !is_quoted) {
        return Some(phrase);
    }
    let (value, after) = (&text[at.clone()], Cursor { text, at: at.end });
    let is_shell_variable =
        matches!(place.separator, Separator::Tight | Separator::Setter) && !name.before.ends_with('$');
    if is_shell_variable && values.runs_variable(name.word) && variables::must_show(value) {
        return None;
    }
    // No name in a program is this long, and passing over the value keeps the search linear.
    if value.len() > 256 && !is_quoted {
        return Some(at);
    }
    let has_arguments =
        after.rest().starts_with([' ', '\t']) && !after.ends_line() && !after.rest().starts_with(" |");
    if place.may_run
        && (literal::could_be_program(value)
            || (has_arguments && SecretLikeness::of(value) < SecretLikeness::Random))
    {
        return None;
    }
    if place.separator == Separator::Tight
        && !is_quoted
        && name.before.ends_with(';')
        && after.rest().starts_with('(')
    {
        return in_connection_string(text, name, at);
    }
    let least = match is_quoted {
        // To a shell, the word after a tag's `>` is a file to write.
        _ if place.separator == Separator::Label && literal::could_be_program(value) => return None,
        _ if place.separator == Separator::Label => least_for_string(name, Separator::Prose, value)?,
        true => least_for_string(name, place.separator, value)?,
        false => least_for_bare_word(name, place.separator, value, after)?,
    };
    let least = match name.field {
        Field::Secret => least,
        _ if place.separator == Separator::AfterUser => least,
        _ if name.is_upper_case()
            && place.separator == Separator::Tight
            && !is_quoted
            && value.len() >= 8 =>
        {
            least
        }
        _ if name.is_upper_case() && !value.contains([' ', '.', '/', ':']) => {
            least.max(SecretLikeness::Mixed)
        }
        _ if fields::is_likely_secret(value) => least,
        _ => return None,
    };
    // With an operator in it, as in `ab&Zq7Xw9pL`, a password goes on after its first piece.
    let whole = &text[at.start..values.later_pieces(at.end).last().map_or(at.end, |piece| piece.end)];
    (SecretLikeness::of(whole) >= least && (least < SecretLikeness::Random || looks::is_random(whole)))
        .then_some(at)
}

/// `password: correct horse battery`, which has none of the small words that a description has.
fn passphrase(name: &Name, place: Place) -> Option<Range<usize>> {
    let is_setting =
        matches!(place.separator, Separator::Colon | Separator::Spaced) && name.before.trim().is_empty();
    if !is_setting || name.field != Field::Secret || fields::is_vague(name.word) {
        return None;
    }
    let mut cursor = Cursor { at: place.start, ..name.end };
    let phrase = cursor.eat_while(|b| b.is_ascii_alphanumeric() || b == b' ').trim_end();
    let mut words = phrase.split(' ');
    let is_phrase = words.clone().count() >= 3
        && words.all(|word| word.len() >= 4 && !fields::may_name_secret(word) && !is_among(word, TYPES));
    (is_phrase && cursor.ends_line()).then_some(place.start..place.start + phrase.len())
}

/// What stands before an element's closing tag, unless it could be a command.
fn element_text(text: &str, start: usize) -> Option<Range<usize>> {
    let (inside, after) = text[start..text.floor_char_boundary(start + LONGEST_ELEMENT)].split_once('<')?;
    let value = inside.trim_end().trim_end_matches("]]>");
    let is_literal =
        !value.contains([' ', '\n', '|', '`', '>']) && !value.replace("&amp;", "").contains([';', '&']);
    (after.starts_with('/') && is_literal && !literal::is_code(value)).then_some(start..start + value.len())
}

/// In `Server=x;Password=a(1)b;`, only `;` ends the value.
fn in_connection_string(text: &str, name: &Name, at: Range<usize>) -> Option<Range<usize>> {
    let rest =
        text[at.end..].bytes().take(256).take_while(|b| b.is_ascii_graphic() && !b";\"'`$|&<>".contains(b));
    let is_setting = matches!(name.word, "Password" | "Pwd" | "PWD") && !text[..at.end].ends_with('$');
    is_setting.then(|| at.start..at.end + rest.count())
}

/// How much a value in quotes must look like a secret, or `None` if it is none however it looks.
fn least_for_string(name: &Name, separator: Separator, value: &str) -> Option<SecretLikeness> {
    let first_word = value.split(' ').next().unwrap_or_default();
    let is_header = value.contains(' ') && authorization::is_scheme(first_word);
    // In `"password=" + x + "&"`, the quote closes a string.
    let is_between_strings = value.starts_with(['+', ',', '.', ')', ']', '}', ':', ';']);
    let is_vague_phrase =
        value.contains(' ') && fields::is_vague(name.word) && !name.word.contains("mnemonic");
    if is_header
        || is_sentence(value)
        || (is_vague_phrase && !name.is_upper_case() && !name.is_flag() && !looks::is_random(value))
    {
        return None;
    }
    let is_label = fields::is_label(name.word, value);
    Some(match separator {
        _ if is_between_strings => SecretLikeness::Random,
        Separator::Flag | Separator::Setter => SecretLikeness::Words,
        Separator::AfterUser => SecretLikeness::Mixed,
        Separator::Loose | Separator::Prose if value.bytes().all(|b| b.is_ascii_uppercase()) => return None,
        Separator::Loose | Separator::Prose if value.contains(' ') => return None,
        Separator::Loose | Separator::Prose if fields::is_vague(name.word) || is_label => {
            SecretLikeness::Random
        }
        // Recovery codes are often only digits.
        Separator::Loose if value.len() >= 8 && value.bytes().all(|b| b.is_ascii_digit() || b == b'-') => {
            SecretLikeness::Words
        }
        Separator::Loose | Separator::Prose => SecretLikeness::Mixed,
        _ if name.is_upper_case() && separator == Separator::Tight => SecretLikeness::Words,
        _ if is_label || (fields::is_vague(name.word) && value.len() < 8) => SecretLikeness::Mixed,
        _ => SecretLikeness::Words,
    })
}

/// "Enter your password" is a message, where "correct horse battery" is a passphrase.
fn is_sentence(value: &str) -> bool {
    let mut words = value.split(' ');
    let starts_with_capital = words
        .next()
        .is_some_and(|first| first.starts_with(char::is_uppercase) && first.chars().all(char::is_alphabetic));
    starts_with_capital
        && words.any(|word| word.starts_with(char::is_lowercase) || fields::may_name_secret(word))
        && SecretLikeness::of(value) < SecretLikeness::Random
}

/// The same for a value without quotes, which in a program is a variable, a type or a call.
fn least_for_bare_word(
    name: &Name,
    separator: Separator,
    value: &str,
    after: Cursor,
) -> Option<SecretLikeness> {
    let is_member = value.bytes().all(|b| b.is_ascii_alphanumeric() || b"_.:?!$".contains(&b))
        && value.trim_end_matches(['?', '!']).contains(['.', ':']);
    let is_expression = after.rest().starts_with(['(', '<'])
        || (separator != Separator::Tight && value.contains('*'))
        || value.contains(['[', '{', ',', '}'])
        || value.starts_with(['!', '*', '=', '-', '+', '#'])
        || value.ends_with('-');
    let is_set_outright = match separator {
        Separator::Flag => return (!value.starts_with('-')).then_some(SecretLikeness::Words),
        Separator::Setter => true,
        Separator::Tight => name.is_flag() || name.is_upper_case() || name.before.ends_with(['?', '&']),
        _ => false,
    };
    // A call, or a type before its value.
    if after.rest().starts_with(" = ") || (after.rest().starts_with('(') && !is_set_outright) {
        return None;
    }
    if is_expression && is_set_outright && after.ends_line() {
        return Some(SecretLikeness::Mixed);
    }
    if is_expression || (is_member && !is_set_outright) {
        return looks::is_random(value).then_some(SecretLikeness::Random);
    }
    if is_set_outright {
        return Some(SecretLikeness::Words);
    }
    let is_vague = fields::is_vague(name.word);
    let is_variable = fields::is_label(name.word, value) || is_among(value, TYPES) || value.len() < 4;
    let ends_item = after.rest().starts_with([',', ')', ';', '}']);
    let lead = name.before.trim_start_matches(|c: char| c.is_whitespace() || "-+\u{feff}".contains(c));
    let is_whole_line = lead.is_empty() && after.ends_line();
    let is_setting = match separator {
        Separator::Prose if is_vague => return Some(SecretLikeness::Random),
        Separator::Prose if is_file_name(value) => return None,
        Separator::Tight if ends_item => name.before.ends_with([';', ',']) && !is_vague && !is_variable,
        Separator::Tight => is_whole_line || !is_variable,
        // Python indents its assignments, and an INI file does not.
        Separator::Spaced => is_whole_line && name.before.is_empty() && !is_vague && !is_variable,
        Separator::Colon => {
            let is_type = value.starts_with(char::is_uppercase) && !name.is_upper_case();
            is_whole_line
                && value.len() >= 6
                && !is_type
                && !is_among(value, TYPES)
                && !is_same_name(name.word, value)
        }
        _ => false,
    };
    Some(match is_setting {
        true => SecretLikeness::Words,
        false if ends_item && (is_vague || is_variable) => SecretLikeness::Random,
        false => SecretLikeness::Mixed,
    })
}

/// As in `refresh_token: refreshToken`.
fn is_same_name(name: &str, value: &str) -> bool {
    name.replace('_', "").eq_ignore_ascii_case(&value.replace('_', ""))
}

fn is_file_name(value: &str) -> bool {
    value
        .rsplit_once('.')
        .is_some_and(|(_, end)| end.len() <= 4 && end.bytes().all(|b| b.is_ascii_lowercase()))
}
