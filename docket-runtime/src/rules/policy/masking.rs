//! Finds the parts of a call or a text that a `redact` rule has matched.

use std::collections::HashMap;
use std::ops::Range;

use super::anchors;
use super::input::text_lines;
use super::matcher::{Evaluation, MatchMode, Matcher, Target, seen_by};
use super::pattern::Pattern;
use crate::rules::redact::{Kind, Masks, Span};
use crate::rules::render::{Leaf, Line};

impl Matcher {
    /// Marks what a `redact` rule matched. False if the match points at no place, as a tool's name does not.
    pub(super) fn mask(&self, evaluation: &Evaluation, masks: &mut Masks) -> Result<bool, String> {
        let rendered = evaluation.rendered;
        match self {
            Self::Regex(pattern) => {
                mask_lines(pattern, rendered.lines(), masks)?;
                for value in anchors::matching_values(pattern, rendered)? {
                    mask_lines(pattern, &text_lines(value), masks)?;
                }
                // A command's words are expanded, so they have no place in the line.
                return Ok(!anchors::matches_a_command(pattern, rendered)?
                    && !anchors::matches_the_tool(pattern, rendered)?);
            }
            Self::Secret(kinds) => masks.add_kinds(rendered.secrets(), kinds),
            Self::Argument(argument) if rendered.input.text.is_none() => {
                for value in argument
                    .path
                    .values(rendered.input.tool, rendered.content(), MatchMode::Broad)
                    .into_iter()
                    .flatten()
                {
                    match &argument.pattern {
                        // A match in another form of the value has no place in the value itself.
                        Some(pattern)
                            if !super::matcher::matches_lines(
                                pattern,
                                &text_lines(value),
                                MatchMode::Broad,
                            )? && anchors::matches_another_form(pattern, value, rendered)? =>
                        {
                            masks.add_whole(value, Kind::Policy)
                        }
                        Some(pattern) => mask_lines(pattern, &text_lines(value), masks)?,
                        None => masks.add_whole(value, Kind::Policy),
                    }
                }
            }
            Self::All(parts) | Self::Any(parts) => {
                let mut located = false;
                for part in parts {
                    located |= part.find(evaluation, Target::default(), MatchMode::Broad)?.is_some()
                        && part.mask(evaluation, masks)?;
                }
                return Ok(located);
            }
            Self::Tool(_)
            | Self::Argument(_)
            | Self::Expression(_)
            | Self::Sql(_)
            | Self::Keys(_)
            | Self::Trusted(_)
            | Self::Command(_)
            | Self::Path(_)
            | Self::Host(_)
            | Self::Contained
            | Self::OwnLoopback
            | Self::Not(_) => {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Masks the parts of values that a match covers, in whichever spelling it was found.
fn mask_lines<'l, 'a: 'l>(
    pattern: &Pattern,
    lines: impl IntoIterator<Item = &'l Line<'a>>,
    masks: &mut Masks,
) -> Result<(), String> {
    for line in seen_by(pattern, lines) {
        let mut covered: HashMap<usize, Vec<Range<usize>>> = HashMap::new();
        for found in pattern.find_all(&line.text)? {
            let first = line.leaves.partition_point(|(at, _)| at.end <= found.start);
            for (number, (at, leaf)) in
                line.leaves.iter().enumerate().skip(first).take_while(|(_, (at, _))| at.start < found.end)
            {
                let part = found.start.max(at.start) - at.start..found.end.min(at.end) - at.start;
                // A pattern that runs on past a key uses it only to find the value.
                let names_a_value = matches!(leaf, Leaf::Key(_)) && found.end > at.end;
                if !part.is_empty() && !names_a_value {
                    covered.entry(number).or_default().push(part);
                }
            }
        }
        for (number, mut parts) in covered {
            let leaf = line.leaves[number].1;
            line.spelling.trace_back(&leaf.text(), &mut parts);
            masks.add(leaf, parts.into_iter().map(|at| Span { at, kind: Kind::Policy }));
        }
    }
    Ok(())
}
