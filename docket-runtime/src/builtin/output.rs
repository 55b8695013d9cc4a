//! Bounds what a tool hands to the model.

use std::collections::VecDeque;

/// Keeps the start and the end of a text that may be endless.
pub(super) struct Bounded {
    most: usize,
    start: Vec<u8>,
    end: VecDeque<u8>,
    dropped: usize,
}

impl Bounded {
    pub(super) fn new(most: usize) -> Self {
        Self { most, start: Vec::new(), end: VecDeque::new(), dropped: 0 }
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        let (early, late) = bytes.split_at(bytes.len().min(self.most / 2 - self.start.len()));
        self.start.extend(early);
        self.end.extend(late);
        self.dropped += self.end.drain(..self.end.len().saturating_sub(self.most - self.most / 2)).len();
    }

    pub(super) fn into_text(mut self) -> String {
        if self.dropped > 0 {
            self.start.extend(format!("\n[{} bytes left out]\n", self.dropped).bytes());
        }
        self.start.extend(self.end);
        String::from_utf8_lossy(&self.start).into_owned()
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
