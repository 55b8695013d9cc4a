//! Finds the pieces of PEM blocks: their first and last lines, and the base64 between them.

use std::ops::Range;

use crate::rules::redact::looks;

/// Anything shorter is not taken for a full line of base64.
const SHORTEST_LINE: usize = 16;
const LONGEST_LABEL: usize = 60;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Begin { is_private: bool },
    End { is_private: bool },
    Encoded,
}

#[derive(Debug, Clone)]
pub(super) struct Piece {
    pub(super) at: Range<usize>,
    pub(super) role: Role,
}

pub(super) fn find(text: &str) -> Vec<Piece> {
    let mut pieces: Vec<Piece> = Vec::new();
    for run in runs(text) {
        let last = pieces.last();
        if last.is_some_and(|last| run.start < last.at.end) {
            continue;
        }
        if let Some(marker) = marker(text, &run) {
            pieces.push(marker);
        } else if run.len() >= SHORTEST_LINE {
            let follows_piece = last.is_some_and(|last| {
                !matches!(last.role, Role::End { .. }) && is_blank(&text[last.at.end..run.start])
            });
            if is_encoded(&text[run.clone()], follows_piece) {
                pieces.push(Piece { at: run, role: Role::Encoded });
            }
        }
    }
    pieces
}

/// Tells base64 from a path, a name or a commit's hash in the prefix of its line.
fn is_encoded(run: &str, follows_piece: bool) -> bool {
    let is_hash = matches!(run.len(), 40 | 64) && run.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
    let is_random = looks::is_random(run) || (run.len() >= 60 && looks::changes_often(run));
    (follows_piece || run.len() >= 20) && !is_hash && is_random && !looks::is_filler(run)
}

/// Each stretch of base64 characters. The end of `\n` or `%0A` is not one, and the `\/` of JSON is.
pub(super) fn runs(text: &str) -> impl Iterator<Item = Range<usize>> {
    let (bytes, mut at) = (text.as_bytes(), 0);
    let is_base64 = |b: &u8| b.is_ascii_alphanumeric() || matches!(b, b'+' | b'/' | b'=');
    std::iter::from_fn(move || {
        while !is_base64(bytes.get(at)?) {
            at += match bytes[at..] {
                [b'\\', b'n' | b'r' | b't', ..] => 2,
                [b'%', b'0', b'A' | b'D', ..] => 3,
                _ => 1,
            };
        }
        let start = at;
        while bytes.get(at).is_some_and(is_base64) || bytes[at..].starts_with(br"\/") {
            at += 1;
        }
        Some(start..at)
    })
}

/// `-----BEGIN LABEL-----` or `-----END LABEL-----`, if `run` is its first word.
fn marker(text: &str, run: &Range<usize>) -> Option<Piece> {
    let (word, rest) = (&text[run.clone()], &text[run.end..]);
    // PuTTY's files have a heading, and no last line.
    if word == "Lines" && rest.starts_with(": ") {
        let is_private = text[..run.start].ends_with("Private-");
        return (is_private || text[..run.start].ends_with("Public-"))
            .then_some(Piece { at: run.clone(), role: Role::Begin { is_private } });
    }
    if !matches!(word, "BEGIN" | "END") {
        return None;
    }
    let dashes = ["-----", "---- "].into_iter().find(|dashes| text[..run.start].ends_with(dashes))?;
    let in_label = |b: &u8| b.is_ascii_alphanumeric() || *b == b' ';
    let label = &rest[..rest.bytes().take(LONGEST_LABEL).take_while(in_label).count()];
    let closing = rest[label.len()..].bytes().take(5).take_while(|b| *b == b'-').count();
    let is_private = ["PRIVATE KEY", "SECRET KEY", "Static key"].iter().any(|kind| label.contains(kind));
    let role = if word == "BEGIN" { Role::Begin { is_private } } else { Role::End { is_private } };
    (closing >= 4).then(|| Piece { at: run.start - dashes.len()..run.end + label.len() + closing, role })
}

/// Whether it holds only white space, written out or escaped.
pub(super) fn is_blank(gap: &str) -> bool {
    let mut rest = gap.trim_start();
    while let Some(after) = rest.strip_prefix(r"\n").or_else(|| rest.strip_prefix(r"\r")) {
        rest = after.trim_start();
    }
    rest.is_empty()
}
