//! Tells a literal value from code, so that no mask hides something that will run.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::ops::Range;

use super::looks::{self, SecretLikeness};
use super::{Kind, Span, variables};

/// Characters that end a shell word or start a command.
const OPERATORS: &[u8] = b";|&<>()`";
/// A password is followed across so many operators.
const MOST_PIECES: usize = 6;

fn ends_word(byte: u8) -> bool {
    OPERATORS.contains(&byte) || b"\"'\\".contains(&byte)
}

/// Whether a field's whole value is a command, where a random password may hold any single character.
pub(super) fn is_command(text: &str) -> bool {
    text.starts_with("$(") && text.ends_with(')')
        || (text.contains(' ') && (text.contains("$(") || text.matches('`').count() > 1))
}

/// Whether the value is no part of a longer name, address or path.
pub(super) fn stands_alone(text: &str, at: &Range<usize>) -> bool {
    let joins = |c: char| c.is_alphanumeric() || "./_-".contains(c);
    let after = text[at.end..].trim_start_matches('.');
    !text[..at.start].ends_with(joins) && !after.starts_with(joins)
}

/// Whether a value inside a longer text could run, here or once it is evaluated, or only refers to a variable.
pub(super) fn is_code(text: &str) -> bool {
    let has_statements = text.contains(' ') && text.contains([';', '|']) || text.contains("&&");
    let variable = text.strip_prefix('$').is_some_and(|name| {
        let braced = name.starts_with('{') && name.ends_with('}');
        braced
            || (name.starts_with(|c: char| c.is_ascii_uppercase())
                && name.bytes().all(|b| b.is_ascii_uppercase() || b.is_ascii_digit() || b == b'_'))
    });
    variable || has_statements || text.contains("$(") || text.matches('`').count() > 1
}

/// Whether `secret` is long enough not to occur by chance, and is no command, path, host or address.
pub(super) fn is_safe_to_mask_anywhere(secret: &str) -> bool {
    let is_host = secret
        .rsplit_once('.')
        .is_some_and(|(_, end)| end.len() > 1 && end.bytes().all(|b| b.is_ascii_alphabetic()));
    let is_word = secret.len() < 12 && secret.bytes().all(|b| b.is_ascii_lowercase());
    let is_number = secret.bytes().all(|b| b.is_ascii_digit() || b == b'.');
    secret.len() >= 7
        && !(is_host || is_word || is_number || secret.starts_with(['-', '/', '~', '.']))
        && !secret.bytes().any(|b| b.is_ascii_whitespace() || OPERATORS.contains(&b))
}

/// Whether a shell could run `value`, if it stood where a command does. No program has a random name.
pub(super) fn could_be_program(value: &str) -> bool {
    let is_path = value.contains('/') && !looks::is_random(value);
    let is_plain = value.len() < 12
        && value.contains(char::is_alphabetic)
        && SecretLikeness::of(value) < SecretLikeness::Mixed
        && !value.contains(|c: char| c == ' ' || c.is_uppercase());
    is_path || is_plain || (value.contains('.') && SecretLikeness::of(value) < SecretLikeness::Random)
}

/// Whether `at` follows an escape such as `\n`, `\x00` or `%20`, whose last character is not part of the next word.
pub(super) fn after_escape(bytes: &[u8], at: usize) -> bool {
    matches!(
        bytes[..at],
        [.., b'\\', b'n' | b'r' | b't' | b'0']
            | [.., b'%', b'0'..=b'7', _]
            | [.., b'\\', b'x', _, _]
            | [.., b'\\', b'u', _, _, _, _]
    )
}

/// Reads values out of text that may be a shell line.
pub(super) struct Values<'a> {
    pub(super) text: &'a str,
    quoted: OnceCell<Vec<Range<usize>>>,
    run_variables: OnceCell<HashSet<String>>,
}

impl<'a> Values<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { text, quoted: OnceCell::new(), run_variables: OnceCell::new() }
    }

    /// Whether the text runs the value of this variable as a command.
    pub(super) fn runs_variable(&self, name: &str) -> bool {
        self.run_variables.get_or_init(|| variables::run_in(self.text)).contains(name)
    }

    /// The literal that starts at `start`, without its quotes, and whether it had any.
    pub(super) fn at(&self, start: usize) -> Option<(Range<usize>, bool)> {
        let start = start + usize::from(self.text[start..].starts_with("$'"));
        let rest = &self.text[start..];
        let quote = ["\"", "'", "\\\""].into_iter().find(|quote| rest.starts_with(quote));
        let inner = start + quote.map_or(0, str::len);
        if ["${", super::MASK_START].iter().any(|start| self.text[inner..].starts_with(start)) {
            return None;
        }
        let range = match quote {
            None => self.word_at(start),
            Some(quote) => self
                .quoted_from(inner)
                .filter(|whole| !is_code(&self.text[whole.clone()]))
                .unwrap_or_else(|| self.phrase_at(inner, quote)),
        };
        (!range.is_empty() && !is_code(&self.text[range.clone()])).then_some((range, quote.is_some()))
    }

    /// The `a` in `password=a,user=b`, if such a list goes on from `start`.
    pub(super) fn first_of_list(&self, start: usize) -> Option<Range<usize>> {
        let rest = &self.text[start..];
        let length = rest
            .bytes()
            .take(256)
            .take_while(|b| b.is_ascii_graphic() && *b != b',' && !ends_word(*b))
            .count();
        let next = rest[length..].strip_prefix(',')?;
        let name =
            next.bytes().take(64).take_while(|b| b.is_ascii_alphanumeric() || b"_.-$".contains(b)).count();
        (name > 0 && next[name..].starts_with(['=', ':'])).then_some(start..start + length)
    }

    /// Masks a value, and the pieces of it that follow an operator.
    pub(super) fn mask(&self, at: Range<usize>, spans: &mut Vec<Span>) {
        let later = self.later_pieces(at.end);
        spans.extend(std::iter::once(at).chain(later).map(|at| Span { at, kind: Kind::Named }));
    }

    /// The rest of a password such as `a&Zq7Xw9`, whose `&` a shell would obey. The operators stay visible, and
    /// so does a piece that could be a command or has arguments.
    pub(super) fn later_pieces(&self, mut end: usize) -> Vec<Range<usize>> {
        let mut pieces = Vec::new();
        for _ in 0..MOST_PIECES {
            let operators = self.text[end..].bytes().take(4).take_while(|b| b";|&<>()\\".contains(b)).count();
            if operators == 0 || self.text[..end].ends_with('$') {
                break;
            }
            let start = end + operators;
            let length = self.text[start..]
                .bytes()
                .take(64)
                .take_while(|b| b.is_ascii_graphic() && !ends_word(*b))
                .count();
            end = start + length;
            let piece = &self.text[start..end];
            if looks::is_random(piece) && !piece.contains(['/', '=', '$']) {
                pieces.push(start..end);
            }
        }
        if self.text[end..].starts_with([' ', '\t']) { Vec::new() } else { pieces }
    }

    /// The rest of a shell word, up to anything that could run.
    pub(super) fn word_at(&self, start: usize) -> Range<usize> {
        let word = self.up_to(start, |b| b.is_ascii_whitespace());
        start..start + word.trim_end_matches([',', '.', '}', ']', '$']).len()
    }

    /// A quote that may not open a string covers words only, and only if it closes.
    fn phrase_at(&self, start: usize, quote: &str) -> Range<usize> {
        let phrase = self.up_to(start, |b| b == b'\n');
        let closes = self.text[start + phrase.len()..].starts_with(quote) && !phrase.starts_with(' ');
        let is_command = phrase.contains(' ') && self.quoted_from(start).is_some();
        match closes {
            true => start..start + phrase.len(),
            false if is_command => start..start,
            false => self.word_at(start),
        }
    }

    fn up_to(&self, start: usize, ends: impl Fn(u8) -> bool) -> &'a str {
        let rest = &self.text[start..];
        &rest[..rest.bytes().take_while(|b| !ends(*b) && !ends_word(*b)).count()]
    }

    /// Whether `range` can be masked whole: it has no operator, or lies in a URL that stands alone.
    pub(super) fn is_literal_in_url(&self, url_start: usize, range: &Range<usize>) -> bool {
        let value = &self.text[range.clone()];
        let alone =
            || url_start == 0 || self.quoted_from(url_start).is_some_and(|quoted| quoted.end >= range.end);
        !is_code(value) && (!value.bytes().any(|b| OPERATORS.contains(&b)) || alone())
    }

    fn quoted_from(&self, start: usize) -> Option<Range<usize>> {
        let quoted = self.quoted.get_or_init(|| quoted_strings(self.text.as_bytes()));
        quoted.binary_search_by_key(&start, |range| range.start).ok().map(|index| quoted[index].clone())
    }
}

/// The insides of the one-line strings that a shell would see.
fn quoted_strings(bytes: &[u8]) -> Vec<Range<usize>> {
    let mut strings = Vec::new();
    let (mut at, mut open, mut one_line) = (0, None, true);
    while let Some(&byte) = bytes.get(at) {
        at += 1;
        match (open, byte) {
            (None | Some((b'"', _)), b'\\') => at += 1,
            // Where a shell reads quotes by other rules, none after it can be trusted.
            (None, b'$') if bytes.get(at) == Some(&b'\'') => break,
            (None, b'#') if at == 1 || bytes[at - 2].is_ascii_whitespace() => {
                at += bytes[at..].iter().take_while(|b| **b != b'\n').count();
            }
            (None, b'"' | b'\'') => (open, one_line) = (Some((byte, at)), true),
            (Some((quote, start)), _) if byte == quote => {
                strings.extend(one_line.then_some(start..at - 1));
                open = None;
            }
            (Some(_), b'\n') => one_line = false,
            _ => {}
        }
    }
    strings
}
