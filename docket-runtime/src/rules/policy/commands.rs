//! The `command` match: one command of a shell line, by its program, leading words and options.

mod options;

use std::borrow::Cow;
use std::collections::HashMap;

use self::options::{has_option, may_undo_any, skips_checks_unnamed};
use super::glob::{Glob, alternatives, escape, in_lower_case};
use super::index::Needles;
use super::matcher::MatchMode;
use crate::rules::shell::{Command, Surroundings, has_placeholders, shown};

#[derive(Debug)]
pub(super) struct Commands {
    patterns: Vec<CommandPattern>,
    /// The positions of the patterns that spell out their program, by its name without its folder, in lower case.
    by_program: HashMap<String, Vec<usize>>,
    /// Those of the rest, whose program is a glob.
    for_any_program: Vec<usize>,
    /// Options and words with any of which a command does not match.
    except: Vec<Glob>,
    /// Whether a command must, or must not, be fed input.
    input: Option<bool>,
}

#[derive(Debug)]
pub(super) struct CommandPattern {
    written: String,
    program: Glob,
    /// Whether the program is named by its path.
    has_folder: bool,
    /// The rest, in order.
    tokens: Vec<Glob>,
    extent: Extent,
    /// The tokens are the first arguments, options too, in this order and this spelling.
    is_literal: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Extent {
    /// Any words may follow.
    Open,
    /// It ended in `$`: no word may follow, and in a literal pattern no option either.
    Closed,
}

impl CommandPattern {
    pub(super) fn read(text: &str, exact: bool, literal: bool) -> Result<Vec<Self>, String> {
        let read_one = |written: String| {
            let mut words: Vec<Cow<str>> = if exact || written.contains(['"', '\'']) {
                shlex::split(&written)
                    .ok_or("a quote is not closed; close it")?
                    .into_iter()
                    .map(Into::into)
                    .collect()
            } else {
                written.split_whitespace().map(Into::into).collect()
            };
            if let Some(operator) = words
                .iter()
                .find(|word| !exact && ["&&", "||", "|", ";", ">", ">>", "<"].contains(&word.as_ref()))
            {
                return Err(format!(
                    "a rule names one command, without `{operator}`; list each command by itself, and files in a \"path\" match"
                ));
            }
            let closed = !exact && words.pop_if(|last| last == "$").is_some();
            // The analyser reports `bash x.sh` as a run of `x.sh`, so the rule is read that way too.
            if let [shell, script, ..] = words.as_mut_slice()
                && ["bash", "sh", "source", "."].contains(&shell.as_ref())
                && !script.starts_with('-')
            {
                let start = if script.contains('/') { "" } else { "./" };
                script.to_mut().insert_str(0, start);
                words.remove(0);
            }
            let mut globs =
                words.iter().map(|word| if exact { Glob::new(&escape(word)) } else { Glob::new(word) });
            let program = globs.next().ok_or("no program is named; write one, as in \"git status\"")??;
            let extent = if exact || closed { Extent::Closed } else { Extent::Open };
            let tokens = globs.collect::<Result<_, _>>()?;
            Ok(Self {
                has_folder: program.as_str().contains('/'),
                program,
                tokens,
                extent,
                is_literal: exact || literal,
                written,
            })
        };
        if exact { vec![text.to_owned()] } else { alternatives(text)? }.into_iter().map(read_one).collect()
    }

    /// `known_as` is the program's name without its folder in the broad mode, and its full path in the
    /// narrow one.
    fn names_program(
        &self,
        command: &Command,
        known_as: &str,
        surroundings: &Surroundings,
        mode: MatchMode,
    ) -> bool {
        if mode == MatchMode::Broad && command.unknown.is_none() && known_as.contains('…') {
            // As with a word, this guess is left out for a command that is marked unknown.
            let wanted = self.program.as_str().rsplit('/').next().unwrap_or_default().replace('*', "");
            return Glob::new(&escape(known_as).replace('…', "*"))
                .is_ok_and(|glob| glob.matches(&wanted, mode));
        }
        if self.has_folder && !self.program.as_str().starts_with(['/', '~']) && !command.program.contains('/')
        {
            return false;
        }
        let Some((folder, name)) = self.has_folder.then(|| self.program.as_str().rsplit_once('/')).flatten()
        else {
            return self.program.matches(known_as, mode);
        };
        let is_named = |full: String| Glob::new(&full).is_ok_and(|glob| glob.matches(&command.program, mode));
        match command.program.contains('/') {
            // `/usr/bin/git` in a rule is the program that the analyser calls `git`.
            false => folder.starts_with(['/', '~']) && folder.ends_with("bin") && name == command.program,
            true if self.program.is_literal() && !name.eq_ignore_ascii_case(command.name()) => false,
            true => {
                let start = Surroundings { folder: surroundings.workspace, ..*surroundings }
                    .absolute(&format!("{folder}/"));
                surroundings.resolve(&start).is_some_and(|folder| {
                    command.program == format!("{folder}/{name}") || is_named(format!("{folder}/{name}"))
                })
            }
        }
    }

    fn words(&self) -> impl Iterator<Item = &Glob> + Clone {
        self.tokens.iter().filter(|token| !is_option(token))
    }

    fn matches(&self, command: &Command, mode: MatchMode) -> bool {
        let is_same =
            |(token, argument): (&Glob, &String)| word_matches(token, argument, command, MatchMode::Narrow);
        let literally = self.tokens.len() <= command.arguments.len()
            && self.tokens.iter().zip(&command.arguments).all(is_same);
        let is_spelt_out = literally
            && self.tokens.len() == command.arguments.len()
            && self
                .tokens
                .iter()
                .zip(&command.arguments)
                .all(|(token, argument)| token.is_literal() || token.as_str() == escape(argument));
        if mode == MatchMode::Narrow
            && !is_spelt_out
            && (may_undo_any(command, &self.tokens) || skips_checks_unnamed(command, &self.tokens))
        {
            return false;
        }
        match self.extent {
            Extent::Open if literally || self.is_literal => return literally,
            Extent::Closed if self.is_literal => {
                return literally && self.tokens.len() == command.arguments.len();
            }
            Extent::Closed
                if command.words.len() != self.words().count()
                    && (mode == MatchMode::Narrow || command.certain_words == command.words.len()) =>
            {
                return false;
            }
            _ => {}
        }
        let mut wanted = self.words().peekable();
        for word in &command.words[..command.certain_words] {
            if wanted.next_if(|token| word_matches(token, word, command, mode)).is_none() {
                break;
            }
        }
        // After an option that is not described, any word may be its value, so the rest may stand anywhere.
        let matched = self.words().count() - wanted.clone().count();
        if mode == MatchMode::Broad && matched == command.certain_words {
            command.words[matched..]
                .iter()
                .for_each(|word| _ = wanted.next_if(|token| word_matches(token, word, command, mode)));
        }
        let is_given = |token: &Glob| mode == MatchMode::Broad && self.is_options_value(token, command);
        wanted.all(is_given)
            && self
                .tokens
                .iter()
                .filter(|token| is_option(token))
                .all(|option| has_option(command, option, mode))
    }

    fn contains(&self, other: &Self) -> bool {
        let starts_alike = self.tokens.len() <= other.tokens.len()
            && self
                .tokens
                .iter()
                .zip(&other.tokens)
                .all(|(ours, theirs)| ours.contains(theirs) && is_option(ours) == is_option(theirs));
        (self.written == other.written && self.is_literal == other.is_literal && self.extent == other.extent)
            || (self.extent == Extent::Open
                && !self.is_literal
                && self.program.contains(&other.program)
                && starts_alike)
    }

    /// The `POST` of `curl -X POST` is no word of the command, but the value of an option.
    fn is_options_value(&self, token: &Glob, command: &Command) -> bool {
        let follows_an_option =
            self.tokens.windows(2).any(|pair| is_option(&pair[0]) && std::ptr::eq(&pair[1], token));
        let is_attached = |argument: &String| {
            argument.starts_with('-') && argument.to_lowercase().ends_with(&token.as_str().to_lowercase())
        };
        follows_an_option
            && command
                .arguments
                .iter()
                .any(|argument| token.matches(argument, MatchMode::Broad) || is_attached(argument))
    }
}

fn without_folder(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or_default()
}

fn is_option(token: &Glob) -> bool {
    token.as_str().starts_with('-') && !matches!(token.as_str(), "-" | "--")
}

fn word_matches(token: &Glob, word: &str, command: &Command, mode: MatchMode) -> bool {
    if has_placeholders(word) {
        // A word that is partly unknown matches a rule that restricts if it could become the rule's
        // word. That guess is left out for a command marked unknown, which a person is asked about
        // anyway. Before `contained` can allow one, the rules see it again without that mark.
        return token.as_str() == "*"
            || (mode == MatchMode::Broad && command.unknown.is_none() && could_become(word, token));
    }
    token.matches(word, mode)
        || word.strip_prefix("./").is_some_and(|word| token.matches(word, mode))
        || token.as_str().strip_prefix("./") == Some(word)
        || (mode == MatchMode::Broad && names_the_same(token, word, command))
}

/// Whether `word` is the rule's folder with or without its last slash, or pushes to the rule's branch.
fn names_the_same(token: &Glob, word: &str, command: &Command) -> bool {
    let is_push = command.name() == "git" && command.words.first().is_some_and(|first| first == "push");
    word.strip_suffix('/').is_some_and(|folder| token.matches(folder, MatchMode::Broad))
        || (!word.is_empty() && token.as_str().strip_suffix('/') == Some(word))
        || (is_push && token.matches(super::also_meant::pushed_branch(word), MatchMode::Broad))
}

fn could_become(word: &str, token: &Glob) -> bool {
    let as_glob = Glob::new(&crate::rules::shell::as_glob(word));
    token.matches(&shown(word), MatchMode::Broad)
        || as_glob.is_ok_and(|glob| glob.matches(&token.as_str().replace('*', ""), MatchMode::Broad))
}

impl Commands {
    pub(super) fn new(patterns: Vec<CommandPattern>, except: Vec<Glob>, input: Option<bool>) -> Self {
        let (mut by_program, mut for_any_program) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for (at, CommandPattern { program, .. }) in patterns.iter().enumerate() {
            let name = without_folder(program.lower());
            match by_program.get_mut(name) {
                _ if !program.is_literal() => for_any_program.push(at),
                Some(positions) => positions.push(at),
                None => _ = by_program.insert(name.to_owned(), vec![at]),
            }
        }
        Self { patterns, by_program, for_any_program, except, input }
    }

    /// The first pattern that passes `test`, among those that could name this program.
    fn first_for(&self, program: &str, test: impl Fn(&CommandPattern) -> bool) -> Option<&CommandPattern> {
        // A name that is partly unknown could become any other.
        if program.contains('…') {
            return self.patterns.iter().find(|pattern| test(pattern));
        }
        let named =
            self.by_program.get(&*in_lower_case(without_folder(program))).map_or(&[][..], Vec::as_slice);
        let first = |positions: &[usize]| positions.iter().copied().find(|at| test(&self.patterns[*at]));
        first(named).into_iter().chain(first(&self.for_any_program)).min().map(|at| &self.patterns[at])
    }

    /// Whether a pattern is the command's program alone, with no word, option or exception.
    #[cfg(feature = "builtin")]
    pub(super) fn match_any_use_of(&self, command: &Command, surroundings: &Surroundings) -> bool {
        let is_bare = |pattern: &&CommandPattern| pattern.tokens.is_empty() && pattern.extent == Extent::Open;
        let names = |pattern: &CommandPattern| {
            pattern.names_program(command, command.name(), surroundings, MatchMode::Broad)
        };
        self.except.is_empty() && self.input.is_none() && self.patterns.iter().filter(is_bare).any(names)
    }

    /// Whether a pattern could be about a program with this name, in whatever folder.
    pub(super) fn may_name(&self, name: &str) -> bool {
        self.patterns.iter().any(|pattern| match pattern.program.as_str().rsplit_once('/') {
            Some((_, own)) => Glob::new(own).is_ok_and(|own| own.matches(name, MatchMode::Broad)),
            None => pattern.program.matches(name, MatchMode::Broad),
        })
    }

    /// Part of the name of any program that matches. The index is shown each command's program.
    pub(super) fn needles(&self) -> Option<Needles> {
        let programs =
            self.patterns.chunk_by(|a, b| a.program.as_str() == b.program.as_str()).map(|same| &same[0]);
        Needles::of_any(programs.map(|CommandPattern { program, has_folder, .. }| match has_folder {
            false => Needles::of_text(program.required_text()),
            true => Needles::of_text(without_folder(program.as_str())).filter(|_| program.is_literal()),
        }))
    }

    /// Whether it is plain to see that `other` matches whatever these do.
    pub(super) fn are_within(&self, other: &Self) -> bool {
        other.except.is_empty()
            && other.input.is_none_or(|input| self.input == Some(input))
            && self.patterns.iter().all(|ours| other.patterns.iter().any(|theirs| theirs.contains(ours)))
    }

    /// The pattern that matches, as it was written.
    pub(super) fn find(
        &self,
        command: &Command,
        surroundings: &Surroundings,
        mode: MatchMode,
    ) -> Option<&str> {
        if command.program.is_empty() || self.input == Some(!command.is_fed) {
            return None;
        }
        let known_as = if mode == MatchMode::Broad { command.name() } else { &command.program };
        let pattern = self.first_for(known_as, |pattern| {
            pattern.names_program(command, known_as, surroundings, mode) && pattern.matches(command, mode)
        })?;
        let is_present = |excluded: &Glob| match is_option(excluded) {
            true => {
                has_option(command, excluded, mode.opposite())
                    && (mode == MatchMode::Narrow || !may_undo_any(command, std::slice::from_ref(excluded)))
            }
            false => command.words.iter().any(|word| word_matches(excluded, word, command, mode.opposite())),
        };
        (!self.except.iter().any(is_present)).then_some(&pattern.written)
    }
}
