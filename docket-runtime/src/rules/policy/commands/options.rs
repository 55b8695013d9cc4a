//! Whether a command has an option that a rule names, in any spelling, and whether it keeps it.

use std::collections::BTreeSet;

use super::is_option;
use crate::rules::policy::glob::Glob;
use crate::rules::policy::matcher::MatchMode;
use crate::rules::shell::{Command, UsedOption, without_style};

/// The values with which `--option=VALUE` turns the option off.
const OFF: &[&str] = &["false", "f", "0", "no", "n", "off", "none", "never", ""];
/// How an option and its opposite start, without dashes.
const OPPOSITES: &[(&str, &str)] = &[("", "no"), ("enable", "disable"), ("with", "without")];

pub(super) fn has_option(command: &Command, wanted: &Glob, mode: MatchMode) -> bool {
    let text = wanted.as_str();
    let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
    let is_given = |name: &str| {
        command.options.iter().flat_map(|option| &option.spellings).any(|given| {
            given == name || (mode == MatchMode::Broad && is_other_spelling(given, name, command.described))
        })
    };
    let as_written = || {
        command.arguments.iter().any(|argument| {
            wanted.matches(argument, MatchMode::Narrow) || argument.split('=').next() == Some(text)
        })
    };
    // `-rf` in a rule is `-r` and `-f`.
    let each_letter = || {
        !name.starts_with("--")
            && name.len() > 2
            && name.chars().skip(1).all(|letter| is_given(&format!("-{letter}")))
    };
    match value {
        _ if mode == MatchMode::Broad && command.open_ended && command.unknown.is_none() => true,
        Some(value) => {
            as_written()
                || (mode == MatchMode::Broad
                    && is_given(name)
                    && command.arguments.iter().any(|argument| argument.ends_with(value)))
        }
        None => {
            is_given(name)
                || each_letter()
                || ((mode == MatchMode::Broad || !command.described || !wanted.is_literal()) && as_written())
        }
    }
}

/// `--forc` and `--force-with-lease` are `--force`. So is `-f`, for a program that nobody has described.
fn is_other_spelling(given: &str, wanted: &str, described: bool) -> bool {
    match (given.strip_prefix("--"), wanted.strip_prefix("--")) {
        (Some(given), Some(wanted)) => {
            wanted.starts_with(given) || given.strip_prefix(wanted).is_some_and(|rest| rest.starts_with('-'))
        }
        (Some(long), None) => !described && long.starts_with(&wanted[1..]),
        (None, Some(long)) => !described && long.starts_with(given.trim_start_matches('-')),
        (None, None) => false,
    }
}

/// Whether the command may take back one of the options among a rule's `tokens`, as in
/// `--staged --no-staged`. The rule then cannot count on that option.
pub(super) fn may_undo_any(command: &Command, tokens: &[Glob]) -> bool {
    tokens.iter().enumerate().filter(|(_, token)| is_option(token)).any(|(at, token)| {
        let name = token.as_str().split('=').next().unwrap_or_default();
        let is_meant = |spelling: &String| {
            spelling == name
                || (!token.is_literal() && token.matches(spelling, MatchMode::Narrow))
                || has_letter(name, spelling)
        };
        let used = command.options.iter().filter(|option| option.spellings.iter().any(is_meant));
        let wanted = Wanted {
            spellings: used.flat_map(|option| &option.spellings).map(String::as_str).chain([name]).collect(),
            has_value: name != token.as_str() || tokens.get(at + 1).is_some_and(|next| !is_option(next)),
            tokens,
            is_described: command.described,
        };
        let parsed = command.options.iter().flat_map(|option| {
            option.spellings.iter().map(|name| Use { name, value: option.value.as_deref(), says_off: false })
        });
        // The arguments as written also show `-long` options, and those that go on to another program.
        command.open_ended || wanted.is_undone_by(parsed) || wanted.is_undone_by(written_uses(command))
    })
}

/// Whether the command skips the project's checks with an option that is not among a rule's `tokens`.
pub(super) fn skips_checks_unnamed(command: &Command, tokens: &[Glob]) -> bool {
    let is_named = |option: &UsedOption| {
        tokens.iter().any(|token| {
            option
                .spellings
                .iter()
                .any(|spelling| token.as_str() == spelling || has_letter(token.as_str(), spelling))
        })
    };
    command.options.iter().any(|option| option.skips_checks && !is_named(option))
}

/// Whether `letters`, such as `-rf`, holds the short option `short`.
fn has_letter(letters: &str, short: &str) -> bool {
    letters.starts_with('-')
        && !letters.starts_with("--")
        && short.len() == 2
        && letters.contains(&short[1..])
}

/// An option that a rule counts on.
struct Wanted<'a> {
    spellings: BTreeSet<&'a str>,
    /// Whether the rule also says what its value is.
    has_value: bool,
    /// All of the rule's words and options.
    tokens: &'a [Glob],
    is_described: bool,
}

/// One place where a command gives an option.
struct Use<'a> {
    name: &'a str,
    value: Option<&'a str>,
    says_off: bool,
}

fn written_uses(command: &Command) -> impl Iterator<Item = Use<'_>> {
    let options = command.arguments.iter().enumerate().filter(|(_, argument)| argument.starts_with('-'));
    options.map(|(at, argument)| match argument.split_once('=') {
        Some((name, value)) => {
            Use { name, value: Some(value), says_off: OFF.contains(&&*value.to_lowercase()) }
        }
        None => {
            let value =
                command.arguments.get(at + 1).map(String::as_str).filter(|next| !next.starts_with('-'));
            Use { name: argument, value, says_off: value == Some("false") }
        }
    })
}

impl Wanted<'_> {
    /// The last use that bears on the option decides.
    fn is_undone_by<'u>(&self, uses: impl Iterator<Item = Use<'u>>) -> bool {
        let (mut was_given, mut is_undone) = (false, false);
        for given in uses {
            if self.spellings.contains(given.name) {
                let replaces_value = was_given && self.has_value && !self.accepts(&given);
                is_undone = replaces_value || (given.says_off && !self.spells_out(&given));
                was_given = true;
            } else if !self.tokens.iter().any(|token| token.as_str() == given.name) {
                is_undone |= self.spellings.iter().any(|spelling| self.is_opposite(spelling, &given));
            }
        }
        is_undone
    }

    fn accepts(&self, given: &Use) -> bool {
        given.value.is_none_or(|value| {
            let whole = self.spellings.iter().map(|name| format!("{name}={value}"));
            whole
                .chain([value.to_owned()])
                .any(|text| self.tokens.iter().any(|token| token.matches(&text, MatchMode::Narrow)))
        })
    }

    /// A rule that says `--color=never` wants that very value.
    fn spells_out(&self, given: &Use) -> bool {
        let has_glob_value = |token: &Glob| token.as_str().strip_prefix(given.name) == Some("=*");
        self.tokens
            .iter()
            .any(|token| token.as_str().rsplit('=').next() == given.value || has_glob_value(token))
    }

    /// `given` may be abbreviated, as in `--no-sta`, and in another style, as in `--noStaged`.
    fn is_opposite(&self, spelling: &str, given: &Use) -> bool {
        let (wanted, name) = (without_style(spelling), without_style(given.name));
        if given.name.len() <= 2 || name.is_empty() {
            return false;
        }
        if spelling.len() == 2 {
            // Nothing says which long option a letter stands for, unless a description does.
            let has_long_spelling = self.spellings.iter().any(|other| other.len() > 2);
            let negated = given.name.strip_prefix("--no-").or(given.says_off.then_some(&name));
            return !has_long_spelling
                && negated.is_some_and(|long| !self.is_described || long.starts_with(&wanted));
        }
        let mut opposites = OPPOSITES
            .iter()
            .flat_map(|(on, off)| [(on, off), (off, on)])
            .filter_map(|(from, to)| Some(format!("{to}{}", wanted.strip_prefix(from)?)));
        opposites.any(|opposite| opposite.starts_with(&name)) || (given.says_off && wanted.starts_with(&name))
    }
}
