//! Text of which only a part is known, as in `logs/$name.txt`.
//!
//! The control characters U+0000 to U+0006 stand for the unknown parts and for active glob characters,
//! so a line that holds one of them itself is not analysed. Any argument or path from the analyser may
//! hold these placeholders. Pass it through [`shown`] before a person sees it, and check
//! [`has_placeholders`] before using it as a real path or writing it into a rule.

use std::borrow::Cow;

/// Any text at all.
pub(super) const ANY: char = '\u{0}';
/// One word that is no option, such as a branch's name.
pub(super) const WORD: char = '\u{1}';
/// Digits, or the like: harmless in arithmetic and in a file's name.
pub(super) const NUMBER: char = '\u{2}';
/// A relative path that leads only downward.
pub(super) const BELOW: char = '\u{3}';
/// An unquoted `*`, `?` and `[`.
pub(super) const STAR: char = '\u{4}';
pub(super) const ONE: char = '\u{5}';
pub(super) const CLASS: char = '\u{6}';

pub(super) const GLOBS: [char; 3] = [STAR, ONE, CLASS];

pub(super) fn is_placeholder(c: char) -> bool {
    c <= CLASS
}

pub(crate) fn has_placeholders(text: &str) -> bool {
    text.bytes().any(|byte| is_placeholder(byte.into()))
}

/// Makes the glob characters of unquoted text active.
pub(super) fn unquoted(text: &str) -> Cow<'_, str> {
    if !text.contains(['*', '?', '[']) {
        return text.into();
    }
    let mark = |c| match c {
        '*' => STAR,
        '?' => ONE,
        '[' => CLASS,
        other => other,
    };
    text.chars().map(mark).collect::<String>().into()
}

/// The text for a person to read: globs as they were written, and `…` for each unknown part. It is also
/// what the shell passes on for a glob that matches nothing.
pub(crate) fn shown(text: &str) -> Cow<'_, str> {
    if !has_placeholders(text) {
        return text.into();
    }
    let show = |c| match c {
        STAR => '*',
        ONE => '?',
        CLASS => '[',
        other if is_placeholder(other) => '…',
        other => other,
    };
    text.chars().map(show).collect::<String>().into()
}

/// A glob that matches at least all that one component of a path could be.
pub(crate) fn as_glob(component: &str) -> String {
    let mut glob = String::new();
    let mut rest = component;
    while let Some(c) = rest.chars().next() {
        rest = &rest[c.len_utf8()..];
        match c {
            // Bash's classes have many forms, and `?` is one byte here.
            CLASS if rest.contains(']') => {
                rest = rest.rsplit(']').next().unwrap_or_default();
                glob.push('*');
            }
            CLASS => glob.push_str("\\["),
            mark if is_placeholder(mark) => glob.push('*'),
            '*' | '?' | '[' | ']' | '{' | '}' | '!' | '\\' => glob.extend(['\\', c]),
            _ => glob.push(c),
        }
    }
    glob
}

/// One argument of a command.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Argument {
    pub(super) text: String,
    /// Its unknown part may hold white space, and so become further arguments.
    pub(super) splits: bool,
}

impl Argument {
    pub(super) fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), splits: false }
    }

    pub(super) fn known(&self) -> Option<&str> {
        (!has_placeholders(&self.text)).then_some(&self.text)
    }

    pub(super) fn may_be_an_option(&self) -> bool {
        self.splits || self.text.starts_with([ANY, BELOW])
    }
}
