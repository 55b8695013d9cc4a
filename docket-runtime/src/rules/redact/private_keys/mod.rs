//! Private keys, whatever stands before and after each of their lines: a line number, a diff's sign,
//! the quotes of a string. Only the base64 is masked, so a fake key cannot wrap a command.

mod content;
mod pieces;

use std::ops::Range;

use super::cursor::Cursor;
use super::{Kind, Span, looks};
use pieces::{Piece, Role};

/// The most that stands between two lines of a key, as the prefix that `git blame` gives does.
const LONGEST_PREFIX: usize = 400;
/// After `BEGIN` there may be headers and a blank line.
const MOST_HEADER_LINES: usize = 6;
/// A full line may be followed by a short one and a checksum.
const MOST_LINES_APART: usize = 3;

/// Lines of base64 that follow each other, with the `BEGIN` and `END` lines that are next to them.
fn blocks<'p>(text: &str, pieces: &'p [Piece]) -> impl Iterator<Item = &'p [Piece]> {
    pieces.chunk_by(move |first, second| {
        !matches!(second.role, Role::Begin { .. }) && reaches(text, first, second.at.start)
    })
}

/// Whether a block that has come to `piece` may go on at `place`.
fn reaches(text: &str, piece: &Piece, place: usize) -> bool {
    let most_lines = match piece.role {
        Role::Begin { .. } => MOST_HEADER_LINES,
        Role::Encoded => MOST_LINES_APART,
        Role::End { .. } => return false,
    };
    text.get(piece.at.end..place).is_some_and(|gap| {
        gap.len() <= most_lines * LONGEST_PREFIX
            && gap.matches('\n').count() <= most_lines
            && gap.split('\n').all(|line| line.len() <= LONGEST_PREFIX)
    })
}

pub(super) fn find(text: &str, spans: &mut Vec<Span>) {
    if text.len() < 40 {
        return;
    }
    for block in blocks(text, &pieces::find(text)) {
        let lines: Vec<_> = block
            .iter()
            .filter(|piece| piece.role == Role::Encoded)
            .map(|piece| without_diff_sign(text, &piece.at))
            .collect();
        let secret = &lines[first_secret_line(text, block, &lines).unwrap_or(lines.len())..];
        if !secret.is_empty() {
            let places = joined(text, block, with_short_lines(text, block, secret));
            spans.extend(places.into_iter().map(|at| Span { at, kind: Kind::PrivateKey }));
        }
    }
}

fn first_secret_line(text: &str, block: &[Piece], lines: &[Range<usize>]) -> Option<usize> {
    let mut labels = block.iter().filter_map(|piece| match piece.role {
        Role::Begin { is_private } | Role::End { is_private } => Some(is_private),
        Role::Encoded => None,
    });
    let is_labelled = labels.clone().next().is_some();
    if labels.any(|is_private| is_private) {
        return Some(0);
    }
    let start = lines.iter().position(|line| content::starts_key(&text[line.clone()]));
    if is_labelled || start.is_some() {
        return start;
    }
    let encoded: Vec<_> = lines.iter().map(|line| &text[line.clone()]).collect();
    (!lines.iter().any(|line| is_named_digest(text, line)) && content::is_middle_of_key(&encoded))
        .then_some(0)
}

/// A SHA-384 digest is as wide as a line of a key.
fn is_named_digest(text: &str, line: &Range<usize>) -> bool {
    let before = Cursor { text, at: line.start }.line_so_far();
    ["sha384", "SHA384", "sha-384", "SHA-384"].iter().any(|name| before.contains(name))
}

/// The `+` of an added line is also a character of base64, and makes the line's width odd.
fn without_diff_sign(text: &str, line: &Range<usize>) -> Range<usize> {
    let has_sign = text[line.clone()].starts_with('+') && line.len() % 2 == 1;
    line.start + usize::from(has_sign)..line.end
}

/// Adds the last line of the base64, which may be too short to be known by itself, and PGP's checksum.
fn with_short_lines(text: &str, block: &[Piece], lines: &[Range<usize>]) -> Vec<Range<usize>> {
    let end = block.last().filter(|piece| matches!(piece.role, Role::End { .. })).map(|piece| piece.at.start);
    let mut places = Vec::new();
    for (index, line) in lines.iter().enumerate() {
        places.push(line.clone());
        let next = lines.get(index + 1).map(|next| next.start).or(end);
        let gap =
            &text[line.end..next.unwrap_or_else(|| text.floor_char_boundary(line.end + LONGEST_PREFIX))];
        let (mut start, breaks) = (line.end, gap.matches('\n').count());
        for (number, row) in
            gap.split('\n').enumerate().take(if next.is_some() { MOST_LINES_APART } else { 2 })
        {
            // It is followed by what follows a full line, such as a closing quote.
            let is_like_line =
                |run: &Range<usize>| gap[start - line.end + run.end..].bytes().next() == gap.bytes().next();
            let runs = pieces::runs(row).filter(|run| row[run.clone()] != *"+");
            let last = runs.max_by_key(|run| (row[run.clone()].ends_with("=="), is_like_line(run)));
            let short = last.map(|run| without_diff_sign(text, &(start + run.start..start + run.end)));
            // The gap's last row is the prefix of the next line, unless all is written on one line.
            let is_own_row = next.is_some() && (breaks == 0 || (1..breaks).contains(&number));
            places.extend(short.filter(|short| is_short_line(&text[short.clone()], is_own_row)));
            start += row.len() + 1;
        }
    }
    places
}

/// A word or a path is left alone, since it could be a command.
fn is_short_line(run: &str, is_own_row: bool) -> bool {
    let has_capital = run.bytes().any(|b| b.is_ascii_uppercase());
    let is_padded = run.ends_with('=') && run.len().is_multiple_of(2) && run.len() >= 4;
    (is_padded && (is_own_row || run.ends_with("==") || looks::is_random(run)))
        || (is_own_row && run.len() >= 2 && (has_capital || looks::is_random(run)))
}

/// Makes one mask of what only white space separates, so that a plain key is masked as a whole.
fn joined(text: &str, block: &[Piece], mut places: Vec<Range<usize>>) -> Vec<Range<usize>> {
    let touches = |end: usize, start: usize| text.get(end..start).is_some_and(pieces::is_blank);
    places.dedup_by(|next, last| {
        touches(last.end, next.start) && {
            last.end = next.end;
            true
        }
    });
    if let ([whole], [first, .., last]) = (places.as_mut_slice(), block) {
        if touches(first.at.end, whole.start) {
            whole.start = first.at.start;
        }
        if touches(whole.end, last.at.start) {
            whole.end = last.at.end;
        }
    }
    places
}

/// Where a block starts that may go on after the end of `text`, and so cannot be judged yet.
#[cfg(feature = "builtin")]
pub(super) fn unfinished_block(text: &str) -> Option<usize> {
    let pieces = pieces::find(text);
    let block = blocks(text, &pieces).last()?;
    let may_be_key = |piece: &Piece| {
        let line = &text[without_diff_sign(text, &piece.at)];
        piece.role != Role::Encoded || content::is_full_line(line) || content::starts_key(line)
    };
    let first = block.iter().find(|piece| may_be_key(piece))?;
    reaches(text, block.last()?, text.len()).then_some(first.at.start)
}
