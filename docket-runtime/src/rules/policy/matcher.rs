//! A rule's `match`: whether it holds, and where.

use std::cell::{Cell, RefCell};

use super::argument::Argument;
use super::commands::Commands;
use super::comparison::loosely;
use super::contained::Standing;
use super::expression::Expression;
use super::glob::Glob;
use super::hosts::{HostRequest, Hosts};
use super::index::Needles;
use super::input::RenderedInput;
use super::paths::Paths;
use super::pattern::Pattern;
use super::sql::Sql;
use super::trust::Trusted;
use super::{Action, anchors};
use crate::rules::redact::Kind;
use crate::rules::render::{Line, members};
use crate::rules::shell::{Command, File, shown};

#[derive(Debug)]
pub(super) enum Matcher {
    Regex(Pattern),
    Tool(Vec<Glob>),
    Argument(Argument),
    Expression(Expression),
    Sql(Sql),
    /// The call has no arguments but these.
    Keys(Vec<String>),
    Secret(Vec<Kind>),
    Trusted(Trusted),
    Command(Commands),
    Path(Paths),
    Host(Hosts),
    Contained,
    /// The line's secrets go only to the run's own loopback. A `secret` match's `loopback` is made of this.
    OwnLoopback,
    All(Vec<Matcher>),
    Any(Vec<Matcher>),
    Not(Box<Matcher>),
}

/// What a match answers when it cannot tell, as when a number is missing or a word is not known.
///
/// A rule that restricts then matches, and a rule that allows does not. Inside `not` the mode is the
/// opposite one, so an unclear call always gets the stricter verdict.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum MatchMode {
    /// For a rule that restricts: any spelling matches, and so does a value that cannot be read.
    Broad,
    /// For a rule that allows: only what plainly matches.
    Narrow,
}

impl MatchMode {
    /// The mode in which a rule with this action starts.
    pub(super) fn of(action: Action) -> Self {
        if action == Action::Allow { Self::Narrow } else { Self::Broad }
    }

    pub(super) fn opposite(self) -> Self {
        if self == Self::Broad { Self::Narrow } else { Self::Broad }
    }
}

/// The state of running one rule on one input.
pub(super) struct Evaluation<'s, 'a> {
    pub(super) rendered: &'s RenderedInput<'a>,
    /// In an `allow` rule, a regex must match from the start of the line.
    pub(super) anchored: bool,
    /// Without it, no command counts as contained.
    pub(super) standing: Option<&'s Standing>,
    pub(super) found: Findings,
}

#[derive(Default)]
pub(super) struct Findings {
    /// Caches the findings that are the same for every target, by the matcher's address. A shell line
    /// may have thousands of targets, and a pattern should search it only once.
    cached: RefCell<Vec<(usize, Option<String>)>>,
    /// Why the latest match that can say so did not hold. A `not` around it gives this as its reason.
    why_not: Cell<Option<String>>,
}

impl Evaluation<'_, '_> {
    /// The finding of a match that does not hold.
    pub(super) fn fails_since(&self, why: String) -> Option<String> {
        self.found.why_not.set(Some(why));
        None
    }

    /// The finding of a match that cannot tell.
    pub(super) fn in_doubt(&self, mode: MatchMode, why: String) -> Option<String> {
        if mode == MatchMode::Broad { Some(why) } else { self.fails_since(why) }
    }
}

/// What a `command` or `path` match is tried on: one command of a call, with one of its files. A file
/// that is reached through a link gives a target for each of its two names.
#[derive(Clone, Copy, Default)]
pub(super) struct Target<'u> {
    pub(super) command: Option<&'u Command>,
    pub(super) file: Option<(&'u File, &'u str)>,
    /// For a `host` match: a request that a command makes as it runs.
    pub(super) request: Option<&'u HostRequest>,
}

/// What an `allow` rule can allow. Besides `contained`, only a `command` match allows a command and only a
/// `path` match a file, so allowing `cat` does not allow every file that `cat` is given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TargetKind {
    Call,
    Command,
    File,
    Host,
}

const NOT_EXCLUDED: &str = "its `not` condition holds";

/// Why it matched, if it did. The error is a pattern that could not be run.
pub(super) type Finding = Result<Option<String>, String>;

impl Matcher {
    pub(super) fn needles(&self) -> Option<Needles> {
        match self {
            Self::Regex(pattern) => pattern.needles.clone(),
            Self::Tool(names) => {
                Needles::of_any(names.iter().map(|name| Needles::of_text(name.required_text())))
            }
            Self::Command(commands) => commands.needles(),
            Self::Sql(sql) => sql.needles(),
            Self::All(parts) => {
                // A wrong tool rules a call out at once, and a pattern only after a search. So the pattern's text goes first.
                let patterns = parts.iter().filter(|part| matches!(part, Self::Regex(_)));
                let of_patterns = Needles::of_all(patterns.map(Self::needles)).filter(Needles::are_rare);
                of_patterns.or_else(|| Needles::of_all(parts.iter().map(Self::needles)))
            }
            Self::Any(parts) => Needles::of_any(parts.iter().map(Self::needles)),
            Self::Argument(_)
            | Self::Expression(_)
            | Self::Keys(_)
            | Self::Secret(_)
            | Self::Trusted(_)
            | Self::Path(_)
            | Self::Host(_)
            | Self::Contained
            | Self::OwnLoopback
            | Self::Not(_) => None,
        }
    }

    /// The first of `names` that is for this tool.
    pub(super) fn first_for_tool<'n>(
        names: &'n [Glob],
        tool: Option<&str>,
        mode: MatchMode,
    ) -> Option<&'n Glob> {
        let without_server = tool.filter(|_| mode == MatchMode::Broad).and_then(without_server);
        names.iter().find(|name| tool.into_iter().chain(without_server).any(|tool| name.matches(tool, mode)))
    }

    pub(super) fn contains(&self, test: fn(&Self) -> bool) -> bool {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().any(|part| part.contains(test)),
            Self::Not(inner) => inner.contains(test),
            leaf => test(leaf),
        }
    }

    pub(super) fn add_key_orders(&self, orders: &mut Vec<crate::rules::render::KeyOrder>) {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().for_each(|part| part.add_key_orders(orders)),
            Self::Regex(pattern) => {
                let order = crate::rules::render::KeyOrder::of_pattern(pattern.source());
                orders.extend(order.filter(|order| !orders.contains(order)));
            }
            _ => {}
        }
    }

    pub(super) fn is_about_effects(&self) -> bool {
        self.contains(|leaf| matches!(leaf, Self::Command(_) | Self::Path(_) | Self::Contained))
    }

    pub(super) fn has(&self, kind: TargetKind) -> bool {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().any(|part| part.has(kind)),
            Self::Command(_) => kind == TargetKind::Command,
            Self::Path(_) => kind == TargetKind::File,
            Self::Contained => kind == TargetKind::Command || kind == TargetKind::File,
            Self::Host(_) => kind == TargetKind::Host || kind == TargetKind::Call,
            other => kind == TargetKind::Call && !other.is_about_effects(),
        }
    }

    /// Like [`Self::find`] for a rule that allows, but only through a match of the right kind.
    pub(super) fn covers(&self, evaluation: &Evaluation, target: Target, kind: TargetKind) -> Finding {
        match self {
            _ if !self.has(kind) => Ok(None),
            Self::Any(parts) => {
                parts.iter().find_map(|part| part.covers(evaluation, target, kind).transpose()).transpose()
            }
            Self::All(parts) => match self.find(evaluation, target, MatchMode::Narrow)? {
                Some(why) => Ok(parts
                    .iter()
                    .find_map(|part| part.covers(evaluation, target, kind).transpose())
                    .transpose()?
                    .map(|_| why)),
                None => Ok(None),
            },
            leaf => leaf.find(evaluation, target, MatchMode::Narrow),
        }
    }

    pub(super) fn find(&self, evaluation: &Evaluation, target: Target, mode: MatchMode) -> Finding {
        let is_about_call = matches!(
            self,
            Self::Regex(_)
                | Self::Argument(_)
                | Self::Secret(_)
                | Self::Expression(_)
                | Self::Sql(_)
                | Self::Trusted(_)
        );
        if target.command.is_none() || !is_about_call {
            return self.find_uncached(evaluation, target, mode);
        }
        let address = std::ptr::from_ref(self).addr();
        if let Some((_, found)) = evaluation.found.cached.borrow().iter().find(|(of, _)| *of == address) {
            return Ok(found.clone());
        }
        self.find_uncached(evaluation, target, mode)
            .inspect(|found| evaluation.found.cached.borrow_mut().push((address, found.clone())))
    }

    /// Tries every target of the call. In a rule that restricts, `all` of two commands (or of two
    /// paths) means that both occur somewhere in the line, since no single target could be both.
    fn find_anywhere(&self, evaluation: &Evaluation) -> Finding {
        let address = std::ptr::from_ref(self).addr();
        if let Some((_, found)) = evaluation.found.cached.borrow().iter().find(|(of, _)| *of == address) {
            return Ok(found.clone());
        }
        let commands = evaluation.rendered.input.effects.iter().flat_map(|(effects, _)| &effects.commands);
        let mut targets = commands.flat_map(|command| super::coverage::targets(command, MatchMode::Broad));
        let found = targets
            .find_map(|target| self.find_uncached(evaluation, target, MatchMode::Broad).transpose())
            .transpose()?;
        evaluation.found.cached.borrow_mut().push((address, found.clone()));
        Ok(found)
    }

    fn find_uncached(&self, evaluation: &Evaluation, target: Target, mode: MatchMode) -> Finding {
        let rendered = evaluation.rendered;
        let surroundings = rendered.input.effects.map(|(_, surroundings)| surroundings);
        Ok(match self {
            Self::Command(commands) => {
                let found = target
                    .command
                    .zip(surroundings)
                    .and_then(|(command, surroundings)| commands.find(command, surroundings, mode));
                found.map(|pattern| format!("it runs `{pattern}`"))
            }
            Self::Path(paths) => target.file.zip(surroundings).and_then(|((file, path), surroundings)| {
                paths
                    .find(file, path, surroundings, mode)
                    .map(|glob| format!("{} {} matches {glob}", file.access, shown(path)))
            }),
            Self::Host(hosts) => hosts.find(&rendered.input, target, mode),
            Self::Contained => (target.command.zip(evaluation.standing))
                .is_some_and(|(command, standing)| standing.contains(command))
                .then(|| "the sandbox and a snapshot contain it".to_owned()),
            Self::OwnLoopback => (evaluation.standing)
                .is_some_and(|standing| standing.keeps_secrets_in)
                .then(|| "it goes to the run's own loopback".to_owned()),
            Self::Regex(pattern) => {
                let matched = match mode {
                    MatchMode::Narrow if evaluation.anchored => {
                        pattern.matches_at_start(&without_look_alikes(rendered.literal_line()))?
                    }
                    MatchMode::Narrow => matches_lines(pattern, rendered.lines(), mode)?,
                    MatchMode::Broad => {
                        matches_lines(pattern, rendered.lines(), mode)?
                            || anchors::matches_a_command(pattern, rendered)?
                            || anchors::matches_the_tool(pattern, rendered)?
                            || !anchors::matching_values(pattern, rendered)?.is_empty()
                    }
                };
                matched.then(|| "the pattern matches".to_owned())
            }
            Self::Tool(names) => Self::first_for_tool(names, rendered.input.tool, mode)
                .map(|name| ["the tool matches ", name.as_str()].concat()),
            Self::Keys(only) => {
                let is_listed = |key: &String| {
                    only.iter().any(|name| {
                        name == key || (mode == MatchMode::Broad && loosely(name) == loosely(key))
                    })
                };
                let holds = rendered
                    .input
                    .arguments
                    .map_or(mode == MatchMode::Broad, |all| members(all).all(|(key, _)| is_listed(key)));
                holds.then(|| "it has no other arguments".to_owned())
            }
            Self::Argument(argument) => argument.find(rendered, mode)?,
            Self::Expression(expression) => match expression.holds(&rendered.input) {
                Ok(holds) => holds.then(|| "the expression holds".to_owned()),
                Err(why) => evaluation.in_doubt(mode, format!("the expression cannot tell: {why}")),
            },
            Self::Sql(sql) => sql.find(evaluation, mode)?,
            Self::Trusted(trusted) => trusted.find(evaluation, mode),
            Self::Secret(kinds) => {
                let found = rendered.secrets().kinds().filter(|kind| kinds.contains(kind)).min();
                found.map(|kind| format!("it holds a secret ({})", kind.name()))
            }
            Self::All(parts) => {
                let mut reasons = Vec::new();
                for (at, part) in parts.iter().enumerate() {
                    let is_second = |before: &Self| {
                        matches!(
                            (before, part),
                            (Self::Command(_), Self::Command(_)) | (Self::Path(_), Self::Path(_))
                        )
                    };
                    let anywhere = mode == MatchMode::Broad && parts[..at].iter().any(is_second);
                    let found = if anywhere {
                        part.find_anywhere(evaluation)?
                    } else {
                        part.find(evaluation, target, mode)?
                    };
                    let Some(reason) = found else { return Ok(None) };
                    reasons.push(reason);
                }
                reasons.retain(|reason| reason != NOT_EXCLUDED);
                Some(if reasons.is_empty() { NOT_EXCLUDED.into() } else { reasons.join(", and ") })
            }
            Self::Any(parts) => {
                parts.iter().find_map(|part| part.find(evaluation, target, mode).transpose()).transpose()?
            }
            Self::Not(inner) => {
                evaluation.found.why_not.set(None);
                let found = inner.find(evaluation, target, mode.opposite())?;
                let why_not = evaluation.found.why_not.take();
                found.is_none().then(|| why_not.unwrap_or_else(|| NOT_EXCLUDED.to_owned()))
            }
        })
    }
}

/// A host calls an MCP server's tool `mcp__SERVER__TOOL`, and the proxy calls it `TOOL`.
pub(super) fn without_server(tool: &str) -> Option<&str> {
    Some(tool.strip_prefix("mcp__")?.split_once("__")?.1)
}

/// A regex that ignores case takes `ſ` for `s` and the Kelvin sign for `k`, but a tool does not. They
/// are replaced so that an `allow` rule cannot match through them.
fn without_look_alikes(text: &str) -> std::borrow::Cow<'_, str> {
    const LOOK_ALIKES: [char; 2] = ['\u{17f}', '\u{212a}'];
    if text.is_ascii() { text.into() } else { text.replace(LOOK_ALIKES, "\u{fffd}").into() }
}

pub(super) fn seen_by<'l, 'a: 'l>(
    pattern: &Pattern,
    lines: impl IntoIterator<Item = &'l Line<'a>>,
) -> impl Iterator<Item = &'l Line<'a>> {
    lines.into_iter().filter(|line| pattern.sees_escapes || !line.spelling.adds_escapes())
}

pub(super) fn matches_lines<'l, 'a: 'l>(
    pattern: &Pattern,
    lines: impl IntoIterator<Item = &'l Line<'a>>,
    mode: MatchMode,
) -> Result<bool, String> {
    if mode == MatchMode::Narrow {
        return lines
            .into_iter()
            .next()
            .map_or(Ok(false), |line| pattern.is_match(&without_look_alikes(&line.text)));
    }
    for line in seen_by(pattern, lines) {
        if pattern.is_match(&line.text)? {
            return Ok(true);
        }
    }
    Ok(false)
}
