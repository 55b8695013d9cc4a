//! The pattern of `matches`. It has CEL's syntax and minds case, and so is not the pattern of a `regex` match.

use std::sync::OnceLock;

use regex::{Regex, RegexBuilder};
use regex_syntax::hir::{Hir, HirKind};

use super::equality::{flat, only_spelled_otherwise, readings};
use super::value::{Budget, Doubt};

const LONGEST_FROM_INPUT: usize = 1024;
const LARGEST_FROM_INPUT: usize = 1 << 20;
const LARGEST_WRITTEN: usize = 10 << 20;
/// What it costs to compile a pattern that comes from the input, in steps.
const COMPILING_COST: usize = 20_000;

#[derive(Debug)]
pub(super) struct Pattern {
    source: String,
    size_limit: usize,
    /// How many times over a search pays for its text.
    weight: usize,
    /// It is compiled when a call first needs it: as written, and ignoring case.
    compiled: [OnceLock<Option<Regex>>; 2],
}

impl Pattern {
    /// A pattern that the expression spells out.
    pub(super) fn written(source: &str) -> Result<Self, String> {
        if source.contains('\u{8}') {
            return Err("to CEL, `\\b` in a string is a backspace; put an r before the pattern's quote, as in r'\\bprod\\b'".into());
        }
        let syntax = regex_syntax::parse(source).map_err(|error| {
            let cause = match &error {
                regex_syntax::Error::Parse(error) => error.kind().to_string(),
                regex_syntax::Error::Translate(error) => error.kind().to_string(),
                _ => error.to_string(),
            };
            format!(
                "the pattern {source:?} cannot be read: {cause}; write it in RE2's syntax, as in r'^\\d+$'"
            )
        })?;
        let pattern = Self::new(source, LARGEST_WRITTEN, 1);
        if states(&syntax) > 100 && pattern.regex(false).is_err() {
            return Err(format!("the pattern {source:?} is too big; lower its counts, or test `size()`"));
        }
        Ok(pattern)
    }

    /// A pattern from the arguments or the context. It may be made to be slow, so a search pays for the worst case.
    pub(super) fn from_input(source: &str, budget: &mut Budget) -> Result<Self, Doubt> {
        budget.spend(COMPILING_COST)?;
        let syntax = (source.len() <= LONGEST_FROM_INPUT).then(|| regex_syntax::parse(source).ok()).flatten();
        Ok(Self::new(source, LARGEST_FROM_INPUT, states(&syntax.ok_or_else(unusable)?).max(1)))
    }

    fn new(source: &str, size_limit: usize, weight: usize) -> Self {
        Self { source: source.to_owned(), size_limit, weight, compiled: Default::default() }
    }

    fn regex(&self, ignores_case: bool) -> Result<&Regex, Doubt> {
        let compile = || {
            RegexBuilder::new(&self.source)
                .case_insensitive(ignores_case)
                .size_limit(self.size_limit)
                .build()
                .ok()
        };
        self.compiled[usize::from(ignores_case)].get_or_init(compile).as_ref().ok_or_else(unusable)
    }

    pub(super) fn is_found_in(&self, text: &str, budget: &mut Budget) -> Result<bool, Doubt> {
        budget.spend_bytes(text.len().saturating_mul(self.weight))?;
        if self.regex(false)?.is_match(text) {
            return Ok(true);
        }
        let flat = flat(text, budget)?;
        for reading in readings(&flat).chain((flat != text).then_some(text)) {
            budget.spend_bytes(reading.len().saturating_mul(self.weight))?;
            if self.regex(true)?.is_match(reading) {
                return Err(only_spelled_otherwise());
            }
        }
        Ok(false)
    }
}

fn unusable() -> Doubt {
    Doubt("a pattern is invalid or too big".into())
}

/// About how many states a search may be in at once.
fn states(syntax: &Hir) -> usize {
    match syntax.kind() {
        HirKind::Empty | HirKind::Look(_) | HirKind::Class(_) => 1,
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Capture(group) => states(&group.sub),
        HirKind::Repetition(repeat) => {
            states(&repeat.sub).saturating_mul(repeat.max.unwrap_or(repeat.min).max(1) as usize)
        }
        HirKind::Concat(parts) | HirKind::Alternation(parts) => {
            parts.iter().map(states).fold(0, usize::saturating_add)
        }
    }
}
