//! Picks the few rules that could match, by text that each of them requires. The rest are neither
//! compiled nor run.

use aho_corasick::AhoCorasick;
use fancy_regex::{Expr, LookAround};
use regex_syntax::hir::{Hir, HirKind};

/// Pieces of ASCII, at least one of which is in anything that matches, in some case.
#[derive(Debug, Clone)]
pub(super) struct Needles(Vec<String>);

impl Needles {
    /// From the longest ASCII stretch of `text`, since other letters have cases that ASCII folding misses.
    pub(super) fn of_text(text: &str) -> Option<Self> {
        let longest = text.split(|c: char| !c.is_ascii()).max_by_key(|part| part.len())?;
        (!longest.is_empty()).then(|| Self(vec![longest.to_owned()]))
    }

    /// For parts that must all match: the most telling of their needles.
    pub(super) fn of_all(parts: impl Iterator<Item = Option<Self>>) -> Option<Self> {
        parts.flatten().max_by_key(|needles| needles.0.iter().map(String::len).min())
    }

    /// For parts of which one must match: all of their needles, if each has some.
    pub(super) fn of_any(parts: impl Iterator<Item = Option<Self>>) -> Option<Self> {
        Some(Self(parts.collect::<Option<Vec<_>>>()?.into_iter().flat_map(|needles| needles.0).collect()))
    }

    pub(super) fn of_linear(syntax: &Hir) -> Option<Self> {
        match syntax.kind() {
            HirKind::Literal(literal) => Self::of_text(str::from_utf8(&literal.0).ok()?),
            HirKind::Capture(group) => Self::of_linear(&group.sub),
            HirKind::Repetition(repeat) if repeat.min > 0 => Self::of_linear(&repeat.sub),
            HirKind::Concat(parts) => Self::of_all(parts.iter().map(Self::of_linear)),
            HirKind::Alternation(parts) => Self::of_any(parts.iter().map(Self::of_linear)),
            _ => None,
        }
    }

    pub(super) fn of_backtracking(syntax: &Expr) -> Option<Self> {
        fn literal(part: &Expr) -> Option<&str> {
            if let Expr::Literal { val, .. } = part { Some(val) } else { None }
        }
        match syntax {
            Expr::Literal { val, .. } => Self::of_text(val),
            Expr::Group(inner) => Self::of_backtracking(inner),
            Expr::LookAround(inner, LookAround::LookAhead | LookAround::LookBehind) => {
                Self::of_backtracking(inner)
            }
            Expr::Repeat { child, lo: 1.., .. } => Self::of_backtracking(child),
            Expr::Alt(parts) => Self::of_any(parts.iter().map(Self::of_backtracking)),
            Expr::Concat(parts) => {
                let runs = parts.chunk_by(|a, b| literal(a).is_some() && literal(b).is_some());
                Self::of_all(runs.map(|run| match run {
                    [one] => Self::of_backtracking(one),
                    letters => Self::of_text(&letters.iter().filter_map(literal).collect::<String>()),
                }))
            }
            _ => None,
        }
    }
}

/// Finds rules, by their number, from the text that they would be run on.
#[derive(Debug, Default)]
pub(super) struct Index {
    searcher: Option<AhoCorasick>,
    /// The rules that wait on each of the searcher's patterns.
    owners: Vec<Vec<usize>>,
    /// Rules that require no text.
    always: Vec<usize>,
}

impl Index {
    pub(super) fn new(rules: impl Iterator<Item = (usize, Option<Needles>)>) -> Self {
        let mut index = Self::default();
        let mut owners = std::collections::BTreeMap::<String, Vec<usize>>::new();
        for (number, needles) in rules {
            match needles {
                Some(needles) => needles
                    .0
                    .iter()
                    .for_each(|needle| owners.entry(needle.to_ascii_lowercase()).or_default().push(number)),
                None => index.always.push(number),
            }
        }
        let mut builder = AhoCorasick::builder();
        builder
            .ascii_case_insensitive(true)
            .kind(Some(aho_corasick::AhoCorasickKind::NoncontiguousNFA))
            .prefilter(false);
        index.searcher = (!owners.is_empty()).then(|| builder.build(owners.keys()).ok()).flatten();
        match index.searcher {
            Some(_) => index.owners = owners.into_values().collect(),
            None => index.always.extend(owners.into_values().flatten()),
        }
        index
    }

    pub(super) fn is_empty(&self) -> bool {
        self.always.is_empty() && self.owners.is_empty()
    }

    /// In ascending order, without repeats.
    pub(super) fn candidates<'t>(&self, texts: impl Iterator<Item = &'t str>) -> Vec<usize> {
        let mut rules = self.always.clone();
        if let Some(searcher) = &self.searcher {
            let mut seen = vec![false; self.owners.len()];
            for text in texts {
                // The only letters outside ASCII that match ASCII ones when case is ignored.
                let folded =
                    (!text.is_ascii()).then(|| text.replace('\u{17f}', "s").replace('\u{212a}', "k"));
                for found in searcher.find_overlapping_iter(folded.as_deref().unwrap_or(text)) {
                    if !std::mem::replace(&mut seen[found.pattern()], true) {
                        rules.extend(&self.owners[found.pattern()]);
                    }
                }
            }
        }
        rules.sort_unstable();
        rules.dedup();
        rules
    }
}
