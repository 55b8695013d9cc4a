//! A place in a text, for reading what follows a name.

/// No more white space than this is passed over, so that the cost for each name is small.
const LONGEST_GAP: usize = 200;

#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    pub(super) text: &'a str,
    pub(super) at: usize,
}

impl<'a> Cursor<'a> {
    pub(super) fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    pub(super) fn eat(&mut self, expected: &str) -> bool {
        self.eat_any(&[expected]).is_some()
    }

    /// Passes the first of `choices` that stands here, in any case.
    pub(super) fn eat_any<'c>(&mut self, choices: &[&'c str]) -> Option<&'c str> {
        let rest = self.rest().as_bytes();
        let is_here = |choice: &&str| {
            rest.get(..choice.len()).is_some_and(|start| start.eq_ignore_ascii_case(choice.as_bytes()))
        };
        choices.iter().copied().find(is_here).inspect(|choice| self.at += choice.len())
    }

    pub(super) fn eat_quote(&mut self) -> bool {
        self.eat_any(&["\"", "'", "\\\""]).is_some()
    }

    pub(super) fn at_quote(&self) -> bool {
        { *self }.eat_quote()
    }

    /// `belongs` must accept only ASCII.
    pub(super) fn eat_while(&mut self, belongs: impl Fn(u8) -> bool) -> &'a str {
        let rest = self.rest();
        let length = rest.bytes().take(LONGEST_GAP).take_while(|b| belongs(*b)).count();
        self.at += length;
        &rest[..length]
    }

    /// Passes spaces, and line ends that a backslash takes back. True if there were any.
    pub(super) fn skip_blanks(&mut self) -> bool {
        let start = self.at;
        self.eat_while(|b| b == b' ' || b == b'\t');
        if self.eat_any(&["\\\n", "\\\r\n"]).is_some() {
            self.eat_while(|b| b == b' ' || b == b'\t');
        }
        self.at > start
    }

    /// Passes all white space. True if that leads to another line.
    pub(super) fn skip_lines(&mut self) -> bool {
        self.skip_blanks();
        self.eat_while(|b| b.is_ascii_whitespace()).contains('\n')
    }

    /// Whether only blanks or a comment are left on this line.
    pub(super) fn ends_line(mut self) -> bool {
        let has_gap = !self.eat_while(|b| b == b' ' || b == b'\t').is_empty();
        self.rest().is_empty()
            || self.eat_any(&["\n", "\r", r"\n", r"\r"]).is_some()
            || (has_gap && self.eat("#"))
    }

    /// What stands before this place on its line, or the end of that if the line is long.
    pub(super) fn line_so_far(&self) -> &'a str {
        let near = &self.text[self.text.ceil_char_boundary(self.at.saturating_sub(LONGEST_GAP))..self.at];
        near.rsplit('\n').next().unwrap_or(near)
    }
}
