//! Splits one command into words, as a shell does.
//!
//! The `shell` module reads whole lines of valid bash. Commands with secrets also stand in Dockerfiles,
//! CI files, logs and lists in Python, so this starts in the middle of any text, and never fails.

use std::ops::Range;

/// A command is read no further than this.
const LONGEST_COMMAND: usize = 16 << 10;

/// The words from `start` up to the end of the command, each with its quotes.
pub(super) fn from(text: &str, start: usize) -> Vec<Range<usize>> {
    let bytes = &text.as_bytes()[..text.floor_char_boundary(start + LONGEST_COMMAND)];
    // In `["mysql", "-pS"]`, commas and line ends separate the words.
    let is_list = start > 0 && matches!(bytes[start - 1], b'"' | b'\'') && {
        let length = bytes[start..].iter().take_while(|b| !b" \"'".contains(b)).count();
        matches!(bytes[start + length..], [b'"' | b'\'', b',', ..])
    };
    let (mut words, mut at) = (Vec::new(), start - usize::from(is_list));
    loop {
        match bytes[at..] {
            [b' ' | b'\t', ..] => at += 1,
            [b',' | b'\r' | b'\n', ..] if is_list => at += 1,
            [b'\\', b'\n', ..] => at += 2,
            [b'\\', b'\r', b'\n', ..] | [b'<', b'<', b'<', ..] => at += 3,
            // A redirection does not end the command, and neither does the `&` in `2>&1`.
            [b'<' | b'>', b'&', ..] | [b'&', b'>', ..] => at += 2,
            [b'<' | b'>', ..] => at += 1,
            _ => match word_end(bytes, at, is_list) {
                end if end == at => return words,
                end => words.push(std::mem::replace(&mut at, end)..end),
            },
        }
    }
}

fn word_end(bytes: &[u8], mut at: usize, is_list: bool) -> usize {
    let (mut quote, mut depth) = (None, 0usize);
    while let Some(&byte) = bytes.get(at) {
        match (quote, byte) {
            (None, b'\\') if matches!(bytes.get(at + 1), Some(b'\n' | b'\r')) => break,
            (None | Some(b'"'), b'\\') if bytes.get(at + 1).is_some_and(u8::is_ascii) => at += 1,
            (Some(open), _) if byte == open => quote = None,
            (Some(_), _) => {}
            (None, b'"' | b'\'' | b'`') => quote = Some(byte),
            (None, b'(') if depth > 0 || bytes[..at].ends_with(b"$") => depth += 1,
            (None, b')') if depth > 0 => depth -= 1,
            (None, _) if depth > 0 => {}
            (None, b',' | b']') if is_list => break,
            (None, _) if byte.is_ascii_whitespace() || b";|&<>()".contains(&byte) => break,
            (None, _) => {}
        }
        at += 1;
    }
    at
}
