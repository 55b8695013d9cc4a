//! Tells whether a command is one of the uses that its program's table lists.
//!
//! Most of these programs have no full description, so a word after an unfamiliar option may be that
//! option's value. A use matches if it could be meant. An exception matches only if it surely is.

use crate::rules::shell::paths::join;
use crate::rules::shell::placeholders::{ANY, BELOW, GLOBS, WORD, has_placeholders};
use crate::rules::shell::programs::{Use, WordPattern, matches_glob};
use crate::rules::shell::walk::Walk;
use crate::rules::shell::{Command, UsedOption};

/// Text that is read again, as by `bash -c`, has `…` in place of its unknown parts.
pub(super) const UNKNOWN_PARTS: [char; 4] = [ANY, WORD, BELOW, '…'];

/// An argument that is no option, and is not known to be an option's value.
pub(super) struct Word<'c> {
    pub(super) text: &'c str,
    /// Its place among the arguments.
    pub(super) position: usize,
    pub(super) may_be_a_value: bool,
}

/// One command, ready to be compared with uses.
pub(super) struct Invocation<'c> {
    walk: &'c Walk<'c>,
    command: &'c Command,
    folders: &'c [String],
    pub(super) words: Vec<Word<'c>>,
    /// The options before any `--`, as they were written.
    written_options: Vec<&'c str>,
    /// How many words come before the first `--`.
    separator: Option<usize>,
}

impl<'c> Invocation<'c> {
    pub(super) fn new(walk: &'c Walk<'c>, command: &'c Command, folders: &'c [String]) -> Self {
        let (mut words, mut written_options, mut separator) = (Vec::new(), Vec::new(), None);
        let mut open_option: Option<&str> = None;
        for (position, text) in command.arguments.iter().enumerate() {
            let before = open_option.take();
            let meaning = before.and_then(|written| option_written_as(command, written, text));
            if meaning.is_some_and(|option| option.value.as_ref() == Some(text)) {
                continue;
            }
            if separator.is_none() && text == "--" {
                separator = Some(words.len());
            } else if separator.is_none() && text.len() > 1 && text.starts_with('-') {
                written_options.push(text.as_str());
                open_option = Some(text.as_str()).filter(|text| !text.contains('='));
            } else if !(words.is_empty() && text.starts_with('+')) {
                let may_be_a_value = before.is_some() && meaning.is_none_or(|option| option.may_take_value);
                words.push(Word { text, position, may_be_a_value });
            }
        }
        Self { walk, command, folders, words, written_options, separator }
    }

    pub(super) fn asks_for_help(&self) -> bool {
        self.written_options.contains(&"--help")
    }

    /// The words that follow the first of `uses` that matches, unless an exception matches too.
    pub(super) fn words_after(&self, uses: &[Use]) -> Option<&[Word<'c>]> {
        let end_of = |one: &Use| {
            let end = self.end_of(&one.words, 0, one.is_exception)?;
            let is_given = |name: &String| match one.is_exception {
                true => self.surely_has(name),
                false => self.has(name),
            };
            one.options.iter().all(|group| group.iter().any(is_given)).then_some(end)
        };
        let end = uses.iter().filter(|one| !one.is_exception).find_map(end_of)?;
        let is_excepted = uses.iter().any(|one| one.is_exception && end_of(one).is_some());
        (!is_excepted).then(|| &self.words[end..])
    }

    /// Where `patterns` end, if they match the words from `start` on.
    fn end_of(&self, patterns: &[WordPattern], start: usize, surely: bool) -> Option<usize> {
        let Some((pattern, rest)) = patterns.split_first() else { return Some(start) };
        let left = &self.words[start..];
        match pattern {
            WordPattern::Several => (start..=self.words.len()).find_map(|at| self.end_of(rest, at, surely)),
            WordPattern::Separator => self.end_of(rest, self.separator.filter(|at| *at >= start)?, surely),
            WordPattern::End => left.iter().all(|word| word.may_be_a_value && !surely).then_some(start),
            _ => {
                let values = left.iter().take(MOST_VALUES).take_while(|word| word.may_be_a_value).count();
                let last = if surely { 0 } else { values };
                let mut candidates = left.iter().enumerate().take(last + 1);
                candidates.find_map(|(skipped, word)| {
                    let fits = self.fits(pattern, word, start == 0, surely);
                    fits.then(|| self.end_of(rest, start + skipped + 1, surely)).flatten()
                })
            }
        }
    }

    fn fits(&self, pattern: &WordPattern, word: &Word, is_first: bool, surely: bool) -> bool {
        let known_start = word.text.find(UNKNOWN_PARTS).map(|at| &word.text[..at]);
        if surely && (word.may_be_a_value || known_start.is_some()) {
            return false;
        }
        // An unknown word is taken for a subcommand's name, but not for any pattern such as `*:*`.
        let could_become = |glob: &str| {
            (is_first || !word.may_be_a_value)
                && glob.starts_with(char::is_alphabetic)
                && known_start.is_some_and(|start| glob.starts_with(start))
        };
        match pattern {
            WordPattern::OneOf(globs) => {
                globs.iter().any(|glob| matches_glob(glob, word.text) || could_become(glob))
            }
            WordPattern::Listed(list) => {
                let programs = self.walk.programs;
                programs.is_listed(list, word.text)
                    || (known_start.is_some() && programs.any_listed(list, could_become))
            }
            WordPattern::Unknown => known_start == Some(""),
            WordPattern::Folder => self.names_many_files(word.text),
            WordPattern::Several | WordPattern::End | WordPattern::Separator => false,
        }
    }

    fn names_many_files(&self, text: &str) -> bool {
        let is_folder = |base: &String| self.walk.surroundings.files.is_folder(&join(base, text));
        matches!(text, "." | "..")
            || text.ends_with('/')
            || text.starts_with(':')
            || text.contains(['*', BELOW])
            || text.contains(GLOBS)
            || (!has_placeholders(text) && self.folders.iter().any(is_folder))
    }

    /// `wanted` is a glob of the option's name, perhaps with `=` and a glob of its value.
    fn has(&self, wanted: &str) -> bool {
        let (name, value) =
            wanted.split_once('=').map_or((wanted, None), |(name, value)| (name, Some(value)));
        let is_wanted = |given_name: &str, given_value: Option<&str>| {
            matches_glob(name, given_name)
                && value.is_none_or(|glob| {
                    given_value.is_some_and(|given| matches_glob(&glob.to_lowercase(), &given.to_lowercase()))
                })
        };
        let as_described = |option: &UsedOption| {
            option.spellings.iter().any(|spelling| is_wanted(spelling, option.value.as_deref()))
        };
        let as_written = |text: &&str| match text.split_once('=') {
            Some((name, value)) => is_wanted(name, Some(value)),
            None => is_wanted(text, None),
        };
        self.command.options.iter().any(as_described) || self.written_options.iter().any(as_written)
    }

    /// False if the option may be taken back, as `--dry-run` is by `--no-dry-run` or `--dry-run=false`.
    fn surely_has(&self, name: &str) -> bool {
        let bare = name.trim_start_matches('-');
        let is_off = |value: &str| matches!(value, "false" | "0" | "no" | "none") || has_placeholders(value);
        let takes_back = |pair: (usize, &String)| match pair.1.strip_prefix(name) {
            Some("") => self.command.arguments.get(pair.0 + 1).is_some_and(|next| next == "false"),
            Some(rest) => rest.strip_prefix('=').is_some_and(is_off),
            None => pair.1.strip_prefix("--no-").is_some_and(|other| other == bare || other == "dry-run"),
        };
        self.has(name)
            && !self.command.open_ended
            && !self.command.arguments.iter().enumerate().any(takes_back)
    }
}

/// How many words in a row may be passed over as the values of options.
const MOST_VALUES: usize = 16;

/// The option that `written` ends with, which in `-am` is `-m`. One whose value is `next` is preferred.
fn option_written_as<'c>(command: &'c Command, written: &str, next: &str) -> Option<&'c UsedOption> {
    let is_it = |option: &&UsedOption| {
        let name = option.spellings.first().map_or("", String::as_str);
        name == written || (name.len() == 2 && !written.starts_with("--") && written.ends_with(&name[1..]))
    };
    let mut found = command.options.iter().take(256).filter(is_it);
    found.clone().find(|option| option.value.as_deref() == Some(next)).or_else(|| found.next())
}
