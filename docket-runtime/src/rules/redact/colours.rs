//! Looks through a terminal's colour codes, which `grep --color` puts before and inside a key.

use std::ops::Range;

/// The escape character, and the ways in which JSON, source code and `cat -v` spell it.
const ESCAPES: &[&str] = &["\x1b", r"\u001b", r"\u001B", r"\x1b", r"\x1B", r"\033", r"\e", "^["];

/// A text with its colour codes taken out.
pub(super) struct Uncoloured {
    pub(super) text: String,
    /// For each code: where it stood in `text`, and the length of all codes up to and including it.
    codes: Vec<(usize, usize)>,
}

impl Uncoloured {
    /// `None` if there is no code in it.
    pub(super) fn of(coloured: &str) -> Option<Self> {
        let (mut plain, mut done) = (Self { text: String::new(), codes: Vec::new() }, 0);
        for code in codes(coloured) {
            plain.text.push_str(&coloured[done..code.start]);
            plain.codes.push((plain.text.len(), code.end - plain.text.len()));
            done = code.end;
        }
        (done > 0).then(|| Self { text: plain.text + &coloured[done..], ..plain })
    }

    /// Where a piece of the plain text lies in the coloured one, without the codes at its edges.
    pub(super) fn original(&self, at: Range<usize>) -> Range<usize> {
        let moved = |place: usize| {
            let before = &self.codes[..self.codes.partition_point(|(at, _)| *at <= place)];
            place + before.last().map_or(0, |(_, length)| *length)
        };
        moved(at.start)..moved(at.end.saturating_sub(1)) + usize::from(!at.is_empty())
    }
}

/// The text with spaces in place of its codes.
pub(super) fn blanked(text: &str) -> String {
    let mut blanked = text.to_owned();
    for code in codes(text) {
        blanked.replace_range(code.clone(), &" ".repeat(code.len()));
    }
    blanked
}

pub(super) fn codes(text: &str) -> impl Iterator<Item = Range<usize>> {
    memchr::memchr3_iter(0x1b, b'\\', b'^', text.as_bytes()).filter_map(|start| {
        let rest = ESCAPES.iter().find_map(|escape| text[start..].strip_prefix(escape))?;
        let after = match rest.strip_prefix('[') {
            Some(numbers) => numbers
                .trim_start_matches(|c: char| c.is_ascii_digit() || ";:?".contains(c))
                .strip_prefix(|c: char| c.is_ascii_alphabetic())?,
            // `tput sgr0` also chooses the character set.
            None => rest.strip_prefix("(B")?,
        };
        Some(start..text.len() - after.len())
    })
}
