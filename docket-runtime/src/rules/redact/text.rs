//! Looks for every kind of secret that a text gives away by itself.

use std::collections::BTreeSet;
use std::ops::Range;

use super::commands::Commands;
use super::literal::Values;
use super::{Span, keys, named, private_keys, shapes, sql, tables};

pub(super) fn find(text: &str) -> Vec<Span> {
    let (values, mut spans) = (Values::new(text), Vec::new());
    // Most fields' names, and many of their values. Any other secret needs punctuation, a space or more length.
    if text.len() < 40 && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_') {
        keys::find(text, &mut spans);
        return spans;
    }
    let (mut commands, mut masked_until) = (Commands::new(&values), 0);
    let mut argument_ends = BTreeSet::new();
    for word in words(text) {
        // A word inside a secret names nothing, and passing over it keeps the search linear.
        if word.start >= masked_until && !argument_ends.contains(&word.end) {
            let known = spans.len();
            named::after(&values, &word, &mut spans);
            masked_until = spans[known..].last().map_or(masked_until, |span| span.at.end);
        }
        let known = spans.len();
        commands.after(&word, &mut spans);
        argument_ends.extend(spans[known..].iter().map(|span| span.at.end));
    }
    named::find_in_kubernetes_secrets(&values, &mut spans);
    sql::find(&values, &mut spans);
    tables::find(&values, &mut spans);
    keys::find(text, &mut spans);
    private_keys::find(text, &mut spans);
    shapes::find(&values, &mut spans);
    spans
}

/// The line without the number that `cat -n` puts before it.
pub(super) fn without_line_number(line: &str) -> &str {
    let after_number = line.trim_start_matches(' ').trim_start_matches(|c: char| c.is_ascii_digit());
    after_number.strip_prefix('\t').filter(|_| line.starts_with(' ')).unwrap_or(line)
}

/// The names, options and programs in a text.
pub(super) fn words(text: &str) -> impl Iterator<Item = Range<usize>> {
    let (bytes, mut at) = (text.as_bytes(), 0);
    let in_word = |b: &u8| b.is_ascii_alphanumeric() || matches!(b, b'_' | b'.' | b'-');
    std::iter::from_fn(move || {
        while !in_word(bytes.get(at)?) {
            at += match bytes[at..] {
                [b'\\', b'n' | b'r' | b't', ..] => 2,
                // A form sends `user[pin]` as `user%5Bpin%5D`.
                [b'%', b'5', b'B' | b'b', ..] => 3,
                _ => 1,
            };
        }
        let start = at;
        at += bytes[at..].iter().take_while(|b| in_word(b)).count();
        Some(start..at)
    })
}
