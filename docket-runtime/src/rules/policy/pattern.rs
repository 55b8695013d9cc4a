//! A rule's regular expression: checked when it is loaded, compiled when it is first needed.

use std::ops::Range;
use std::sync::OnceLock;

use fancy_regex::{Expr, LookAround};
use regex_syntax::hir::{HirKind, Look};

use super::index::Needles;

/// Backtracking steps for one search, which is a fraction of a second.
const MOST_STEPS: usize = 10_000_000;
const SHORT_LINE: usize = 1024;

#[derive(Debug)]
pub(super) struct Pattern {
    source: String,
    /// Whether `^` and `$` match at each line.
    by_line: bool,
    backtracks: bool,
    /// It is plain ASCII text, which takes no engine to find in a short line.
    is_plain: bool,
    engine: OnceLock<Result<Engine, String>>,
    pub(super) needles: Option<Needles>,
    /// Look-around would misread the escapes that rendering adds: `\n` is not white space.
    pub(super) sees_escapes: bool,
    /// It is for calls, and ties itself to a start or an end.
    pub(super) is_anchored: bool,
}

#[derive(Debug)]
enum Engine {
    Linear(regex::Regex),
    Backtracking(fancy_regex::Regex),
}

impl Pattern {
    pub(super) fn new(written: &str, by_line: bool) -> Result<Self, String> {
        if let Some((name, letter)) = [('\u{8}', "backspace", 'b'), ('\u{c}', "form feed", 'f')]
            .into_iter()
            .find_map(|(control, name, letter)| written.contains(control).then_some((name, letter)))
        {
            return Err(format!(
                "in JSON, \"\\{letter}\" with one backslash is a {name}; write \"\\\\{letter}\""
            ));
        }
        let source = from_python(written);
        let mut pattern = Self {
            is_plain: !source.is_empty()
                && source.bytes().all(|b| b.is_ascii_alphanumeric() || b" _-=\"'/:@,".contains(&b)),
            is_anchored: !by_line && has_anchor(&source),
            source,
            by_line,
            backtracks: false,
            engine: OnceLock::new(),
            needles: None,
            sees_escapes: true,
        };
        // Only a counted repetition can make a short pattern too big to compile.
        let is_big = |count: &str| count.parse::<u64>().is_ok_and(|count| count > 50);
        let mut may_not_compile = written.len() > 4096
            || written.split('{').skip(1).any(|rest| rest.split([',', '}']).take(2).any(is_big));
        // Past its syntax, a pattern can fail only by a Unicode class or by turning Unicode off. Looking those up is slow.
        let is_sound = |source: &str| {
            !(source.contains(r"\p") || source.contains(r"\P") || turns_flags_off(source))
                || regex_syntax::parse(source).is_ok()
        };
        match regex_syntax::ast::parse::Parser::new()
            .parse(&pattern.source)
            .ok()
            .filter(|_| is_sound(&pattern.source))
        {
            Some(syntax) => pattern.needles = Needles::of_linear(&syntax),
            None => {
                let tree = Expr::parse_tree(&pattern.source).map_err(invalid)?.expr;
                let looks_around = tree.has_descendant_or_self(|part| matches!(part, Expr::LookAround(..)));
                pattern.backtracks = true;
                pattern.needles = Needles::of_backtracking(&tree);
                pattern.sees_escapes = !looks_around || pattern.source.contains(r"\\");
                may_not_compile |=
                    !looks_around || tree.has_descendant_or_self(|part| !is_known_to_compile(part));
            }
        }
        if may_not_compile {
            pattern.engine()?;
        }
        Ok(pattern)
    }

    pub(super) fn source(&self) -> &str {
        &self.source
    }

    /// The text that a match must start a call with, in lower case, with a space where a name must end.
    fn start(&self) -> Option<String> {
        let syntax = regex_syntax::parse(&self.source).ok().filter(|_| !self.by_line)?;
        let HirKind::Concat(parts) = syntax.kind() else { return None };
        let kinds: Vec<_> = parts.iter().map(|part| part.kind()).collect();
        let [HirKind::Look(Look::Start), HirKind::Literal(text), rest @ ..] = &kinds[..] else { return None };
        let ends = matches!(rest.first(), Some(HirKind::Look(Look::End)));
        Some(str::from_utf8(&text.0).ok()?.to_lowercase() + if ends { " " } else { "" })
    }

    /// The one tool that it is written for, as `^refund amount=` is.
    pub(super) fn only_tool(&self) -> Option<String> {
        Some(self.start()?.split_once(' ')?.0.to_owned())
    }

    pub(super) fn rules_out_tool(&self, tool: &str) -> bool {
        let call = tool.to_lowercase() + " ";
        // Any other start, and any start in a shell line, may be that of a command or a value.
        let is_of_a_call = |start: &String| {
            let is_a_name = start.trim_end().bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b));
            (is_a_name || start.contains('=')) && !tool.eq_ignore_ascii_case(super::SHELL_TOOL)
        };
        self.start()
            .filter(is_of_a_call)
            .is_some_and(|start| !call.starts_with(start.trim_end()) && !start.starts_with(&call))
    }

    pub(super) fn matches_all_calls_to(&self, tool: &str) -> bool {
        let minds_the_end = || {
            regex_syntax::parse(&self.source)
                .map_or(true, |syntax| syntax.properties().look_set().contains(Look::End))
        };
        !self.by_line
            && [tool, &format!("{tool} a=1")].iter().all(|call| self.is_match(call) == Ok(true))
            && !minds_the_end()
    }

    fn engine(&self) -> Result<&Engine, String> {
        let compile = || {
            if self.backtracks {
                let mut builder = fancy_regex::RegexBuilder::new(&self.source);
                builder
                    .case_insensitive(true)
                    .multi_line(self.by_line)
                    .crlf(self.by_line)
                    .backtrack_limit(MOST_STEPS);
                return builder.build().map(Engine::Backtracking).map_err(invalid);
            }
            let mut builder = regex::RegexBuilder::new(&self.source);
            builder.case_insensitive(true).multi_line(self.by_line).crlf(self.by_line).size_limit(64 << 20);
            builder
                .build()
                .map(Engine::Linear)
                .map_err(|error| format!("invalid pattern: {error} Lower its {{counts}}."))
        };
        self.engine.get_or_init(compile).as_ref().map_err(String::clone)
    }

    pub(super) fn is_match(&self, text: &str) -> Result<bool, String> {
        if self.is_plain && text.len() <= SHORT_LINE && text.is_ascii() {
            let wanted = self.source.as_bytes();
            let (text, first) = (text.as_bytes(), wanted[0]);
            let is_here = |at: usize| {
                text.get(at..at + wanted.len()).is_some_and(|part| part.eq_ignore_ascii_case(wanted))
            };
            return Ok(memchr::memchr2_iter(first.to_ascii_lowercase(), first.to_ascii_uppercase(), text)
                .any(is_here));
        }
        match self.engine()? {
            Engine::Linear(regex) => Ok(regex.is_match(text)),
            Engine::Backtracking(regex) => regex.is_match(text).map_err(out_of_steps),
        }
    }

    pub(super) fn matches_at_start(&self, text: &str) -> Result<bool, String> {
        let start = match self.engine()? {
            Engine::Linear(regex) => regex.find(text).map(|found| found.start()),
            Engine::Backtracking(regex) => regex.find(text).map_err(out_of_steps)?.map(|found| found.start()),
        };
        Ok(start == Some(0))
    }

    pub(super) fn find_all(&self, text: &str) -> Result<Vec<Range<usize>>, String> {
        match self.engine()? {
            Engine::Linear(regex) => Ok(regex.find_iter(text).map(|found| found.range()).collect()),
            Engine::Backtracking(regex) => {
                regex.find_iter(text).map(|found| Ok(found.map_err(out_of_steps)?.range())).collect()
            }
        }
    }
}

fn has_anchor(pattern: &str) -> bool {
    let mut chars = pattern.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '^' | '$' => return true,
            '\\' if matches!(chars.next(), Some('A' | 'z')) => return true,
            '[' => _ = chars.next_if_eq(&'^'),
            _ => {}
        }
    }
    false
}

fn turns_flags_off(pattern: &str) -> bool {
    pattern.split("(?").skip(1).any(|group| group.trim_start_matches(char::is_alphabetic).starts_with('-'))
}

fn is_known_to_compile(part: &Expr) -> bool {
    match part {
        Expr::Delegate { inner, .. } => {
            matches!(inner.as_str(), r"\s" | r"\S" | r"\w" | r"\W" | r"\d" | r"\D")
                || regex_syntax::parse(inner).is_ok()
        }
        Expr::LookAround(_, direction) => {
            matches!(direction, LookAround::LookAhead | LookAround::LookAheadNeg)
        }
        Expr::Repeat { lo, hi, .. } => lo <= hi,
        Expr::Empty
        | Expr::Any { .. }
        | Expr::Assertion(_)
        | Expr::Literal { .. }
        | Expr::Concat(_)
        | Expr::Alt(_)
        | Expr::Group(_) => true,
        _ => false,
    }
}

fn invalid(error: fancy_regex::Error) -> String {
    format!("invalid pattern ({error}); to match a character such as ( or [ itself, put \\\\ before it")
}

fn out_of_steps(_: fancy_regex::Error) -> String {
    "its pattern ran out of steps; simplify it, or write it without look-around".into()
}

/// Rewrites the few spellings that Python, in which the original docket's patterns are written,
/// reads differently.
fn from_python(pattern: &str) -> String {
    let mut ours = String::with_capacity(pattern.len());
    let mut class_start = None;
    let mut chars = pattern.char_indices();
    while let Some((at, c)) = chars.next() {
        let rest = &pattern[at..];
        match (c, class_start) {
            ('\\', _) => match chars.next().map(|(_, escaped)| escaped) {
                Some(angle @ ('<' | '>')) => ours.push(angle),
                Some('Z') => ours.push_str(r"\z"),
                Some(letter) if !letter.is_ascii() => ours.push(letter),
                escaped => ours.extend(std::iter::once('\\').chain(escaped)),
            },
            ('[', None) => {
                class_start = Some(at + if rest.starts_with("[^") { 2 } else { 1 });
                ours.push(c);
            }
            ('[', Some(_)) => match rest.strip_prefix("[:").and_then(|name| name.split_once(":]")) {
                Some((name, _)) if name.bytes().all(|b| b.is_ascii_lowercase()) => {
                    ours.push(c);
                    ours.extend(chars.by_ref().take(name.len() + 3).map(|(_, c)| c));
                }
                _ => ours.push_str(r"\["),
            },
            ('&' | '~', Some(_)) => ours.extend(['\\', c]),
            (']', Some(start)) if at > start => {
                class_start = None;
                ours.push(c);
            }
            _ => ours.push(c),
        }
    }
    ours
}
