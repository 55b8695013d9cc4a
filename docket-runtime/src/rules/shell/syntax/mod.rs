//! Parses a line. The grammar is `brush-parser`'s; the words are read here.
//!
//! That crate's own tokenizer recurses without a bound, and its word parser backtracks
//! exponentially. So it is handed tokens whose nesting has been checked, with a number in place of each word.

mod tokens;
mod words;

use std::ops::Range;
use std::rc::Rc;

use brush_parser::ast;

/// Far above real use, and far below what overflows a thread's stack.
pub(super) const DEEPEST: usize = 24;
/// The grammar takes twice as long with each nested `case`.
const DEEPEST_CASE: usize = 4;

#[derive(Debug)]
pub(super) enum Unparsed {
    TooDeep,
    /// Why, and from which byte of the text.
    Unreadable(&'static str, usize),
}

#[derive(Debug)]
pub(super) struct Script {
    pub(super) program: ast::Program,
    /// The text that the words' ranges lie in.
    pub(super) text: Rc<str>,
    words: Vec<Word>,
    /// It uses syntax that `sh` reads differently.
    pub(super) needs_bash: bool,
}

impl Script {
    pub(super) fn parse(text: &str, depth: usize) -> Result<Self, Unparsed> {
        Reader::new(text, depth).script(false)
    }

    /// The word that a placeholder in the tree stands for.
    pub(super) fn word(&self, placeholder: &str) -> &Word {
        let number = placeholder.get(1..).and_then(|number| number.parse::<usize>().ok());
        #[expect(
            clippy::expect_used,
            reason = "the grammar only gives back the placeholders that it was given"
        )]
        number.and_then(|number| self.words.get(number)).expect("a placeholder")
    }
}

#[derive(Debug, Default)]
pub(super) struct Word {
    pub(super) parts: Vec<Part>,
    pub(super) at: Range<usize>,
    pub(super) role: Role,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Role {
    #[default]
    Plain,
    /// The target of a redirection of this descriptor.
    Redirect(u32, Redirect),
    /// The `[[` of a test, whose words follow it as arguments.
    Test,
    /// `((…))`, as a command or as the head of a `for`.
    Arithmetic,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Redirect {
    Read,
    Write,
    ReadWrite,
    /// `>&` or `<&`.
    Duplicate,
    /// A here-document or a here-string.
    Text,
}

#[derive(Debug)]
pub(super) enum Part {
    Unquoted(String),
    Quoted(String),
    Variable {
        name: String,
        operation: Option<Box<Operation>>,
        quoted: bool,
    },
    Substitution {
        script: Rc<Script>,
        quoted: bool,
    },
    /// `<(…)` or `>(…)`.
    Process(Rc<Script>),
    Arithmetic(Vec<Part>),
    /// The `(…)` of an array's assignment.
    Array(Vec<Word>),
}

/// What follows the name in `${…}`.
#[derive(Debug, Default)]
pub(super) struct Operation {
    pub(super) length: bool,
    pub(super) index: Option<Vec<Part>>,
    pub(super) operator: &'static str,
    pub(super) operand: Vec<Part>,
}

impl Word {
    /// The word, if it has no quoting and no expansion.
    pub(super) fn unquoted_text(&self) -> Option<&str> {
        if let [Part::Unquoted(text)] = self.parts.as_slice() { Some(text) } else { None }
    }

    /// For `NAME=…` and `NAME+=…`: the name, whether it appends, and the bare text after the `=`.
    pub(super) fn assignment(&self) -> Option<(&str, bool, &str)> {
        let Part::Unquoted(start) = self.parts.first()? else { return None };
        let (target, rest) = start.split_once('=')?;
        let name = target.strip_suffix('+').unwrap_or(target);
        is_name(name).then_some((name, name.len() < target.len(), rest))
    }
}

pub(super) fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
}

/// A position in some text. It reads each byte once.
struct Reader {
    text: Rc<str>,
    at: usize,
    depth: usize,
    documents_read: usize,
    needs_bash: bool,
}

impl Reader {
    fn new(text: &str, depth: usize) -> Self {
        Self { text: text.into(), at: 0, depth, documents_read: 0, needs_bash: false }
    }

    fn rest(&self) -> &str {
        &self.text[self.at..]
    }

    /// The next byte. A backslash and a newline vanish wherever they stand, even inside an operator.
    fn peek(&mut self) -> Option<u8> {
        while self.rest().starts_with("\\\n") {
            self.at += 2;
        }
        self.rest().bytes().next()
    }

    fn eat(&mut self, expected: &str) -> bool {
        let start = self.at;
        for byte in expected.bytes() {
            if self.peek() != Some(byte) {
                self.at = start;
                return false;
            }
            self.at += 1;
        }
        true
    }

    fn eat_any(&mut self, choices: &[&'static str]) -> Option<&'static str> {
        choices.iter().copied().find(|choice| self.eat(choice))
    }

    fn take_char(&mut self) -> Option<char> {
        self.rest().chars().next().inspect(|c| self.at += c.len_utf8())
    }

    fn fail<T>(&self, why: &'static str) -> Result<T, Unparsed> {
        Err(Unparsed::Unreadable(why, self.at))
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Unparsed>) -> Result<T, Unparsed> {
        if self.depth >= DEEPEST {
            return Err(Unparsed::TooDeep);
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    /// Reads text that had to be rewritten first, such as what stands between backticks.
    fn read_apart<T>(
        &mut self,
        text: &str,
        read: impl FnOnce(&mut Self) -> Result<T, Unparsed>,
    ) -> Result<T, Unparsed> {
        let mut inner = Self::new(text, self.depth);
        let result = inner.nested(read);
        self.needs_bash |= inner.needs_bash;
        result.or_else(
            |fault| if let Unparsed::Unreadable(why, _) = fault { self.fail(why) } else { Err(fault) },
        )
    }
}
