//! Picks the few rules that could match, by text that each of them requires. The rest are neither
//! compiled nor run.

use fancy_regex::{Expr, LookAround};
use regex_syntax::ast::RepetitionRange::{AtLeast, Bounded, Exactly};
use regex_syntax::ast::{Ast, RepetitionKind};

use super::RenderedInput;
use crate::base::words::Words;

/// Pieces of ASCII text that a rule requires. Any input that the rule matches holds at least one of
/// them, in upper or lower case.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub(super) struct Needles(Vec<String>);

impl Needles {
    /// From the longest ASCII stretch of `text`, since other letters have cases that ASCII folding misses.
    pub(super) fn of_text(text: &str) -> Option<Self> {
        let longest = text.split(|c: char| !c.is_ascii()).max_by_key(|part| part.len())?;
        (!longest.is_empty()).then(|| Self(vec![longest.to_ascii_lowercase()]))
    }

    /// For parts that must all match: the most telling of their needles.
    pub(super) fn of_all(parts: impl Iterator<Item = Option<Self>>) -> Option<Self> {
        parts.flatten().max_by_key(|needles| needles.0.iter().map(String::len).min())
    }

    /// Whether each is long enough that few calls hold it by chance.
    pub(super) fn are_rare(&self) -> bool {
        self.0.iter().all(|needle| needle.len() >= 6)
    }

    /// For parts of which one must match: all of their needles, if each has some.
    pub(super) fn of_any(parts: impl Iterator<Item = Option<Self>>) -> Option<Self> {
        Some(Self(parts.collect::<Option<Vec<_>>>()?.into_iter().flat_map(|needles| needles.0).collect()))
    }

    pub(super) fn of_linear(syntax: &Ast) -> Option<Self> {
        let literal = |part: &Ast| if let Ast::Literal(letter) = part { Some(letter.c) } else { None };
        match syntax {
            Ast::Literal(letter) => Self::of_text(letter.c.encode_utf8(&mut [0; 4])),
            Ast::Group(group) => Self::of_linear(&group.ast),
            Ast::Repetition(repeat) => match &repeat.op.kind {
                RepetitionKind::OneOrMore
                | RepetitionKind::Range(Exactly(1..) | AtLeast(1..) | Bounded(1.., _)) => {
                    Self::of_linear(&repeat.ast)
                }
                _ => None,
            },
            Ast::Alternation(choice) => Self::of_any(choice.asts.iter().map(Self::of_linear)),
            Ast::Concat(sequence) => {
                let runs = sequence.asts.chunk_by(|a, b| literal(a).is_some() && literal(b).is_some());
                Self::of_all(runs.map(|run| match run {
                    [one] => Self::of_linear(one),
                    letters => Self::of_text(&letters.iter().filter_map(literal).collect::<String>()),
                }))
            }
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
    needles: Words,
    /// For each needle, the rules to try if it is found.
    owners: Vec<Vec<usize>>,
    /// Rules that require no text.
    always: Vec<usize>,
    /// How far a needle can run on from a tool's name into an argument, in bytes.
    reach: usize,
}

impl Index {
    pub(super) fn new(rules: impl Iterator<Item = (usize, Option<Needles>)>) -> Self {
        let (mut owners, mut always) = (std::collections::BTreeMap::<String, Vec<usize>>::new(), Vec::new());
        for (number, needles) in rules {
            match needles {
                Some(needles) => {
                    needles.0.into_iter().for_each(|needle| owners.entry(needle).or_default().push(number))
                }
                None => always.push(number),
            }
        }
        // The Kelvin sign, which counts as a `k`, takes three bytes.
        let reach =
            3 * owners.keys().filter(|needle| needle.contains(' ')).map(String::len).max().unwrap_or(0);
        let (needles, owners) = owners.into_iter().unzip();
        Self { needles: Words::new(needles), owners, always, reach }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.always.is_empty() && self.owners.is_empty()
    }

    /// In ascending order, without repeats.
    pub(super) fn candidates(&self, rendered: &RenderedInput) -> Vec<usize> {
        let (mut rules, mut seen) = (self.always.clone(), vec![0u64; self.owners.len().div_ceil(64)]);
        let mut look = |text: &str| {
            // The only letters outside ASCII that match ASCII ones when case is ignored.
            let folded = (!text.is_ascii()).then(|| text.replace('\u{17f}', "s").replace('\u{212a}', "k"));
            self.needles.find(folded.as_deref().unwrap_or(text), |needle| {
                let (bits, bit) = (&mut seen[needle / 64], 1 << (needle % 64));
                if *bits & bit == 0 {
                    *bits |= bit;
                    rules.extend(&self.owners[needle]);
                }
            });
        };
        if !self.owners.is_empty() {
            rendered.each_stretch(self.reach, &mut look);
            rendered.command_lines().iter().for_each(|line| look(line));
            let commands = rendered.input.effects.iter().flat_map(|(effects, _)| &effects.commands);
            let tool = rendered.input.tool.filter(|_| rendered.input.text.is_some());
            commands.map(|command| command.program.as_str()).chain(tool).for_each(look);
        }
        rules.sort_unstable();
        rules.dedup();
        rules
    }
}
