//! Bounds what a tool hands to the model.

use std::collections::VecDeque;
use std::ops::Range;

use crate::rules::redact::find_mask;

/// Keeps the start and the end of a text that may be endless.
pub(super) struct Bounded {
    most: usize,
    start: Vec<u8>,
    end: VecDeque<u8>,
    dropped: usize,
    /// Whether all of it was UTF-8.
    pub(super) is_text: bool,
}

impl Bounded {
    pub(super) fn new(most: usize) -> Self {
        Self { most, start: Vec::new(), end: VecDeque::new(), dropped: 0, is_text: true }
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.is_text &= str::from_utf8(bytes).is_ok();
        let (early, late) = bytes.split_at(bytes.len().min(self.most / 2 - self.start.len()));
        self.start.extend(early);
        self.end.extend(late);
        self.dropped += self.end.drain(..self.end.len().saturating_sub(self.most - self.most / 2)).len();
    }

    pub(super) fn into_bytes(mut self) -> Vec<u8> {
        if self.dropped > 0 {
            self.start.extend(format!("\n[{} bytes left out]\n", self.dropped).bytes());
        }
        self.start.extend(self.end);
        self.start
    }
}

/// Whole lines up to a budget, then a note on how to get the rest.
pub(super) struct Lines {
    text: String,
    room: usize,
    pub(super) is_full: bool,
}

impl Lines {
    pub(super) fn new(room: usize) -> Self {
        Self { text: String::new(), room, is_full: false }
    }

    /// False if the line did not fit. A first line is cut to fit.
    pub(super) fn push(&mut self, line: &str) -> bool {
        self.is_full |= !self.text.is_empty() && self.text.len() + line.len() > self.room;
        if !self.is_full {
            let kept = &line[..line.floor_char_boundary(self.room)];
            self.text.extend([kept, if kept.len() < line.len() { " [line cut]\n" } else { "" }]);
        }
        !self.is_full
    }

    pub(super) fn into_text(self, if_full: &str, if_empty: &str) -> String {
        match self.text {
            text if self.is_full => format!("{text}[{if_full}]"),
            text if text.is_empty() => if_empty.into(),
            text => text,
        }
    }
}

/// Each line of `masked`, with the numbers (from 0) of the lines of `original` that it stands for.
/// One mask may cover many lines, as a private key's does.
pub(super) fn original_lines<'m>(original: &str, masked: &'m str) -> Vec<(Range<usize>, &'m str)> {
    let original: Vec<_> = original.split_inclusive('\n').collect();
    let masked: Vec<_> = masked.split_inclusive('\n').collect();
    let (mut numbered, mut start) = (Vec::new(), 0);
    for (index, line) in masked.iter().enumerate() {
        // What the masks have swallowed is spread over the lines that are left.
        let spare = original.len().saturating_sub(start + masked.len() - index);
        let mut extra = 0;
        if spare > 0 && find_mask(line).is_some() && original[start] != *line {
            let next = masked.get(index + 1);
            let starts_next =
                |extra: &usize| next.is_some_and(|next| could_become(original[start + 1 + extra], next));
            extra = (0..spare).find(starts_next).unwrap_or(spare);
        }
        numbered.push((start..start + 1 + extra, *line));
        start += 1 + extra;
    }
    numbered
}

/// Whether masking `original` may have given `masked`. A key's mask starts where its first line does.
fn could_become(original: &str, masked: &str) -> bool {
    let Some(mask) = find_mask(masked) else { return original == masked };
    let before = masked.split(mask).next().unwrap_or_default();
    original.starts_with(before) && (!before.trim().is_empty() || !original.contains("-----END "))
}
