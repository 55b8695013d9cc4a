//! Globs over one name: a role, a tool, a word of a command, or one component of a path.

use super::matcher::MatchMode;

const MOST_ALTERNATIVES: usize = 2000;

#[derive(Debug, Clone)]
pub(super) struct Glob {
    text: Box<str>,
    /// The glob in lower case, if that differs from the glob as written.
    lower: Option<Box<str>>,
    is_literal: bool,
}

impl Glob {
    pub(super) fn new(text: &str) -> Result<Self, String> {
        let is_plain = !text.bytes().any(|b| matches!(b, b'*' | b'?' | b'[' | b'{' | b'}' | b'\\'));
        let mut level = 0usize;
        let mut chars = if is_plain { "" } else { text }.chars();
        while let Some(c) = chars.next() {
            let closes = match c {
                '\\' => chars.next().is_some(),
                '[' => text == "[" || chars.any(|c| c == ']'),
                '{' | '}' => {
                    level = if c == '{' { level + 1 } else { level.wrapping_sub(1) };
                    level < 8
                }
                _ => true,
            };
            if !closes {
                return Err(UNBALANCED.into());
            }
        }
        if level > 0 {
            return Err(UNBALANCED.into());
        }
        Ok(Self {
            text: text.into(),
            lower: may_have_capitals(text).then(|| text.to_lowercase().into()),
            is_literal: is_plain || text == "[",
        })
    }

    pub(super) fn lower(&self) -> &str {
        self.lower.as_ref().unwrap_or(&self.text)
    }

    pub(super) fn as_str(&self) -> &str {
        &self.text
    }

    pub(super) fn is_literal(&self) -> bool {
        self.is_literal
    }

    /// Text that every matching name contains; empty if none is known.
    pub(super) fn required_text(&self) -> &str {
        let simple = self.text.split(['[', '{', '\\']).next().unwrap_or_default();
        simple
            .split(|c: char| "*?".contains(c) || !c.is_ascii())
            .max_by_key(|part| part.len())
            .unwrap_or_default()
    }

    /// Whether it is plain to see that `outer` match every name that `inner` do.
    pub(super) fn are_within(inner: &[Self], outer: &[Self]) -> bool {
        inner.iter().all(|inner| outer.iter().any(|outer| outer.contains(inner)))
    }

    pub(super) fn contains(&self, other: &Self) -> bool {
        let stem = self.lower().strip_suffix('*').filter(|stem| !stem.contains(['*', '?', '[', '{', '\\']));
        self.lower() == other.lower()
            || stem.is_some_and(|stem| other.lower().starts_with(stem))
            || (other.is_literal && self.matches(&other.text, MatchMode::Broad))
    }

    /// Case is ignored in the broad mode.
    pub(super) fn matches(&self, name: &str, mode: MatchMode) -> bool {
        match mode {
            _ if &*self.text == "*" => true,
            MatchMode::Narrow => self.test(&self.text, name),
            MatchMode::Broad => self.test(self.lower(), &in_lower_case(name)),
        }
    }

    fn test(&self, glob: &str, name: &str) -> bool {
        if self.is_literal {
            glob == name
        } else if name.contains('/') || glob.starts_with('!') {
            // Here a slash is a character like any other, and `!` negates nothing.
            let [glob, name] = [glob, name].map(|text| format!("_{}", text.replace('/', "\u{1f}")));
            fast_glob::glob_match(glob, name)
        } else {
            fast_glob::glob_match(glob, name)
        }
    }
}

pub(super) fn in_lower_case(name: &str) -> std::borrow::Cow<'_, str> {
    if may_have_capitals(name) { name.to_lowercase().into() } else { name.into() }
}

fn may_have_capitals(text: &str) -> bool {
    text.bytes().any(|b| b.is_ascii_uppercase() || !b.is_ascii())
}

/// A glob for exactly this text.
pub(super) fn escape(word: &str) -> String {
    word.chars().flat_map(|c| "*?[]{}\\".contains(c).then_some('\\').into_iter().chain([c])).collect()
}

const UNBALANCED: &str =
    "invalid glob: a bracket or brace is not closed; to match one itself, put \\\\ before it";

/// Writes out `{a,b}`, so that the alternatives may hold slashes and spaces.
pub(super) fn alternatives(text: &str) -> Result<Vec<String>, String> {
    if !text.contains('}') {
        return Ok(vec![text.to_owned()]);
    }
    let (mut waiting, mut done) = (vec![text.to_owned()], Vec::new());
    while let Some(text) = waiting.pop() {
        let is_at = |at: &usize, brace: u8| text.as_bytes()[*at] == brace && !text[..*at].ends_with('\\');
        let innermost = (0..text.len())
            .find(|at| is_at(at, b'}'))
            .and_then(|close| Some(((0..close).rfind(|at| is_at(at, b'{'))?, close)));
        match innermost {
            Some((open, close)) => waiting.extend(
                text[open + 1..close]
                    .rsplit(',')
                    .map(|choice| [&text[..open], choice, &text[close + 1..]].concat()),
            ),
            None => done.push(text),
        }
        if waiting.len() + done.len() > MOST_ALTERNATIVES {
            return Err(format!("its braces give more than {MOST_ALTERNATIVES} alternatives; split it"));
        }
    }
    Ok(done)
}
