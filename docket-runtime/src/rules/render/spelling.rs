//! The ways in which one piece of text can be written, so that a rule sees through all of them.

use std::borrow::Cow;
use std::ops::Range;

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Spelling {
    /// The characters as the tool gets them.
    Verbatim,
    /// As in a JSON string, with invisible characters escaped too. People see this one.
    Escaped,
    /// As Python writes JSON: all but ASCII is escaped.
    Ascii,
    /// Escapes within the text decoded, invisible characters dropped, look-alike forms unified (NFKC).
    Plain,
    /// Plain, with each run of white space as one space.
    Flat,
    /// Flat, but with invisible characters counted as white space.
    Spaced,
}

impl Spelling {
    pub(crate) const ALL: [Self; 6] =
        [Self::Verbatim, Self::Escaped, Self::Ascii, Self::Plain, Self::Flat, Self::Spaced];

    pub(crate) fn adds_escapes(self) -> bool {
        matches!(self, Self::Escaped | Self::Ascii)
    }

    /// Whether `text` is the same in every spelling, as most is.
    pub(crate) fn has_only_one(text: &str) -> bool {
        let bytes = text.as_bytes();
        bytes.iter().fold(true, |so_far, b| so_far & (is_simple(*b) | (*b == b' ')))
            && !bytes.array_windows().any(|pair| pair == b"  ")
    }

    /// Whether this spelling of `text` may differ from all that come before it in [`Self::ALL`].
    pub(crate) fn matters_for(self, text: &str) -> bool {
        let has = |test: fn(u8) -> bool| text.bytes().any(test);
        let unusual = || has(|b| b == b'\\' || b >= 0x7f || (b < b' ' && !b"\t\n\r".contains(&b)));
        match self {
            Self::Verbatim => true,
            Self::Escaped => has(|b| !is_simple(b) && b != b' '),
            Self::Ascii => !text.is_ascii(),
            Self::Plain | Self::Spaced => unusual(),
            Self::Flat => has(|b| b < b' ') || text.contains("  ") || unusual(),
        }
    }

    pub(crate) fn of(self, text: &str) -> String {
        let mut spelled = String::with_capacity(text.len());
        self.write(text, &mut |_, piece| spelled.push_str(piece));
        spelled
    }

    /// Calls `emit` with each stretch of `text` and its spelling, in order.
    pub(crate) fn write(self, text: &str, emit: &mut impl FnMut(Range<usize>, &str)) {
        if self == Self::Verbatim {
            return emit(0..text.len(), text);
        }
        let (mut at, mut after_space) = (0, false);
        let mut piece = String::new();
        while at < text.len() {
            let rest = &text[at..];
            let mut run = rest.bytes().take_while(|&b| is_simple(b)).count();
            if rest.as_bytes().get(run).is_some_and(|next| !next.is_ascii()) {
                run = run.saturating_sub(1); // An accent may follow, and needs its letter.
            }
            if run > 0 {
                emit(at..at + run, &rest[..run]);
                (at, after_space) = (at + run, false);
                continue;
            }
            piece.clear();
            let taken = if self.adds_escapes() {
                self.escape(rest, &mut piece)
            } else {
                self.decode(rest, &mut piece)
            };
            if !(piece == " " && after_space && matches!(self, Self::Flat | Self::Spaced)) {
                emit(at..at + taken, &piece);
            }
            after_space = piece == " " || (after_space && piece.is_empty());
            at += taken;
        }
    }

    /// Spells the first character of `rest`, and returns its length.
    fn escape(self, rest: &str, into: &mut String) -> usize {
        let c = rest.chars().next().unwrap_or(' ');
        match c {
            '"' | '\\' => into.extend(['\\', c]),
            _ if needs_escape(c) || (self == Self::Ascii && !c.is_ascii()) => push_escape(c, into),
            _ => into.push(c),
        }
        c.len_utf8()
    }

    /// Spells the first character or escape of `rest` with its accents, and returns their length.
    fn decode(self, rest: &str, into: &mut String) -> usize {
        let (c, mut taken) = read_escape(rest).unwrap_or_else(|| {
            let c = rest.chars().next().unwrap_or(' ');
            (c, c.len_utf8())
        });
        if is_invisible(c) {
            into.extend((self == Self::Spaced).then_some(' '));
        } else if c.is_whitespace() {
            into.push(if self == Self::Plain && c.is_ascii() { c } else { ' ' });
        } else {
            let accents =
                rest[taken..].chars().take_while(|&mark| is_combining_mark(mark) && !is_invisible(mark));
            into.extend(std::iter::once(c).chain(accents.inspect(|mark| taken += mark.len_utf8())).nfkc());
        }
        taken
    }

    /// Turns ranges within this spelling of `text` into ranges within `text`.
    pub(crate) fn trace_back(self, text: &str, ranges: &mut [Range<usize>]) {
        let mut pieces: Vec<(usize, Range<usize>, bool)> = Vec::new();
        let mut length = 0;
        self.write(text, &mut |source, piece| {
            if !piece.is_empty() {
                pieces.push((length, source.clone(), piece == &text[source]));
                length += piece.len();
            }
        });
        let holding = |offset| &pieces[pieces.partition_point(|(start, ..)| *start <= offset) - 1];
        for range in ranges {
            let (first_at, first, first_same) = holding(range.start);
            let (last_at, last, last_same) = holding(range.end - 1);
            let start = if *first_same { first.start + range.start - first_at } else { first.start };
            let end = if *last_same { last.start + range.end - last_at } else { last.end };
            *range = start..end;
        }
    }
}

/// Escapes the characters that could move a terminal's cursor, hide text or reorder it.
pub fn visible(text: &str) -> Cow<'_, str> {
    if !text.contains(needs_escape) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if needs_escape(c) { push_escape(c, &mut shown) } else { shown.push(c) }
    }
    shown.into()
}

fn is_simple(byte: u8) -> bool {
    byte.is_ascii_graphic() && byte != b'"' && byte != b'\\'
}

fn needs_escape(c: char) -> bool {
    c != ' ' && (c.is_whitespace() || is_invisible(c))
}

/// Controls, and Unicode's default-ignorable code points, which include those that change direction.
fn is_invisible(c: char) -> bool {
    (c.is_control() && !c.is_whitespace())
        || matches!(c,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}'..='\u{1160}' | '\u{17b4}'..='\u{17b5}'
            | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{2800}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}' | '\u{ffa0}'
            | '\u{fff0}'..='\u{fffb}' | '\u{1bca0}'..='\u{1bca3}' | '\u{1d173}'..='\u{1d17a}'
            | '\u{e0000}'..='\u{e0fff}')
}

const SHORT_ESCAPES: [(char, char); 5] =
    [('\n', 'n'), ('\t', 't'), ('\r', 'r'), ('\u{8}', 'b'), ('\u{c}', 'f')];

fn push_escape(c: char, into: &mut String) {
    match SHORT_ESCAPES.iter().find(|(meant, _)| *meant == c) {
        Some((_, letter)) => into.extend(['\\', *letter]),
        None => into.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}"))),
    }
}

/// A JSON escape inside the text, as when an argument holds JSON of its own.
fn read_escape(text: &str) -> Option<(char, usize)> {
    let rest = text.strip_prefix('\\')?;
    match rest.chars().next()? {
        'u' => Some((char::from_u32(u32::from_str_radix(rest.get(1..5)?, 16).ok()?)?, 6)),
        same @ ('"' | '\\' | '/') => Some((same, 2)),
        letter => SHORT_ESCAPES.iter().find(|(_, short)| *short == letter).map(|(meant, _)| (*meant, 2)),
    }
}

#[cfg(test)]
mod tests {
    use super::Spelling::*;

    #[test]
    fn each_spelling_undoes_its_own_disguise() {
        for (spelling, text, expected) in [
            (Escaped, "a\"\t\u{200b}é", r#"a\"\t\u200bé"#),
            (Ascii, "é😀", r"\u00e9\ud83d\ude00"),
            (Plain, "dr\u{200b}op\n\u{ff34}able", "drop\nTable"),
            (Plain, "no\u{301}mina", "nómina"),
            (Plain, r"drop\t\u0074able", "drop\ttable"),
            (Flat, "drop \r\n\u{200b}\u{a0}table", "drop table"),
            (Spaced, "drop\u{200b}table", "drop table"),
        ] {
            assert!(spelling.matters_for(text));
            assert_eq!(spelling.of(text), expected);
        }
    }

    #[test]
    fn a_range_traces_back_to_the_characters_that_it_came_from() {
        let text = "é\n\n se\u{200b}cret!";
        let start = Flat.of(text).find("secret").unwrap();
        let mut ranges = [start..start + 6, 0..2];
        Flat.trace_back(text, &mut ranges);
        assert_eq!(ranges.map(|range| &text[range]), ["se\u{200b}cret", "é"]);
    }
}
