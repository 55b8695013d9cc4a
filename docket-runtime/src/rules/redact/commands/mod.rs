//! Secrets that only the program gives away, as in `mysql -pS` or `curl -u ana:S`.

mod programs;
mod words;

use std::collections::HashMap;
use std::ops::Range;

use super::cursor::Cursor;
use super::literal::{self, Values};
use super::looks::SecretLikeness;
use super::{Span, fields};
use programs::SecretArgument;

/// How far back the `echo` that feeds a program is looked for, and how much is read twice.
const NEARBY: usize = 1024;

pub(super) struct Commands<'a> {
    values: &'a Values<'a>,
    /// How far each program's words have been read, so that repeating its name cannot multiply the work.
    read_until: HashMap<&'a str, usize>,
}

impl<'a> Commands<'a> {
    pub(super) fn new(values: &'a Values<'a>) -> Self {
        Self { values, read_until: HashMap::new() }
    }

    /// Masks the secrets among the arguments of `word`, if it is a program that takes any.
    pub(super) fn after(&mut self, word: &Range<usize>, spans: &mut Vec<Span>) {
        let text = self.values.text;
        let program = text[word.clone()].trim_end_matches(".exe");
        let ways = programs::ways_of(program);
        // In `find -name mysql -print`, it is only a name.
        let is_called =
            !text[word.end..].starts_with([':', '/', '(', '=']) && !text[..word.start].ends_with(" -name ");
        if ways.is_empty() || !is_called || self.read_until.get(program).is_some_and(|end| word.start < *end)
        {
            return;
        }
        let command = Command { values: self.values, words: words::from(text, word.start) };
        // A quote that never closes may have swallowed other commands, so those are still read.
        let last =
            command.words.last().map_or(word.end, |last| last.start.max(last.end.saturating_sub(NEARBY)));
        self.read_until.insert(program, last);
        for (subcommands, takes) in ways {
            if command.has_any(subcommands) {
                for at in command.secrets(*takes) {
                    self.values.mask(at, spans);
                }
            }
        }
    }
}

struct Command<'a> {
    values: &'a Values<'a>,
    /// The first is the program.
    words: Vec<Range<usize>>,
}

fn is_listed(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

impl Command<'_> {
    fn word(&self, index: usize) -> &str {
        self.values.text[self.words[index].clone()].trim_matches(['"', '\''])
    }

    fn has_any(&self, list: &str) -> bool {
        list.is_empty() || (1..self.words.len()).any(|index| is_listed(self.word(index), list))
    }

    fn secrets(&self, takes: SecretArgument) -> Vec<Range<usize>> {
        let all = 0..self.words.len();
        let mut secrets: Vec<_> = match takes {
            SecretArgument::Option(options) => {
                // What follows the password of `sshpass -p S ssh -p 22` is another program's.
                let most = if self.word(0) == "sshpass" { 1 } else { usize::MAX };
                all.filter_map(|index| self.value_of(index, options)).take(most).collect()
            }
            SecretArgument::Attached(options) => {
                all.filter_map(|index| self.attached(index, options)).collect()
            }
            SecretArgument::Pair(options, separator) => all
                .filter_map(|index| self.second_of_pair(self.value_of(index, options)?, separator))
                .collect(),
            SecretArgument::After(sign) => {
                all.skip(1).filter_map(|index| self.part_after(index, sign)).collect()
            }
            SecretArgument::Following(words, places) => all
                .filter(|index| is_listed(self.word(*index), words))
                .filter_map(|index| self.operand(index + places))
                .filter(|at| {
                    SecretLikeness::of(&self.values.text[at.clone()]) >= SecretLikeness::Mixed || places > 1
                })
                .collect(),
            SecretArgument::LastWith(letter) => {
                let has_letter =
                    |index| self.word(index).starts_with('-') && self.word(index).contains(letter);
                let is_before_redirection =
                    |index: &usize| self.values.text[..self.words[*index].start].trim_end().ends_with('>');
                let end = all.clone().find(is_before_redirection).unwrap_or(all.end);
                all.clone().any(has_letter).then(|| self.operand(end - 1)).flatten().into_iter().collect()
            }
            SecretArgument::LastOperand => {
                let is_operand = |index: &usize| {
                    !self.word(*index).starts_with('-')
                        && !is_listed(self.word(index - 1), "-s --stack -C --cwd")
                };
                // Two subcommands and the name come first.
                all.skip(1)
                    .filter(is_operand)
                    .skip(3)
                    .last()
                    .and_then(|index| self.operand(index))
                    .into_iter()
                    .collect()
            }
            SecretArgument::Input(arguments) => {
                self.has_any(arguments).then(|| self.input()).flatten().into_iter().collect()
            }
        };
        secrets.retain(|at| SecretLikeness::of(&self.values.text[at.clone()]) > SecretLikeness::Placeholder);
        secrets
    }

    fn literal(&self, start: usize) -> Option<Range<usize>> {
        self.values.at(start).map(|(at, _)| at)
    }

    fn operand(&self, index: usize) -> Option<Range<usize>> {
        self.literal(self.words.get(index)?.start).filter(|_| !self.word(index).starts_with('-'))
    }

    /// The value of the word at `index`, if that is one of `options`.
    fn value_of(&self, index: usize, options: &str) -> Option<Range<usize>> {
        let word = self.word(index);
        // Short options may be joined, as in `curl -sSu`.
        let ends_group = |option: &str| {
            (option.len() == 2 && word.len() <= 6 && word.ends_with(&option[1..]))
                && word
                    .strip_prefix('-')
                    .is_some_and(|letters| letters.bytes().all(|b| b.is_ascii_alphabetic()))
        };
        if is_listed(word, options) || options.split(' ').any(ends_group) {
            self.operand(index + 1)
        } else {
            self.attached(index, options)
        }
    }

    fn attached(&self, index: usize, options: &str) -> Option<Range<usize>> {
        let (word, at) = (self.word(index), &self.words[index]);
        let length = options.split(' ').find_map(|option| match word.strip_prefix(option)? {
            "" => None,
            rest if rest.starts_with('=') => Some(option.len() + 1),
            _ => (!option.starts_with("--")).then_some(option.len()),
        })?;
        if self.values.text[at.clone()].starts_with(['"', '\'']) {
            self.literal(at.start).map(|whole| whole.start + length..whole.end).filter(|at| !at.is_empty())
        } else {
            self.literal(at.start + length)
        }
    }

    /// In `KEY:`, as some APIs want it, the user's name is the secret.
    fn second_of_pair(&self, pair: Range<usize>, separator: char) -> Option<Range<usize>> {
        let text = self.values.text;
        let Some((user, password)) = text[pair.clone()].split_once(separator) else {
            // The user's name may have quotes of its own: `"ana":"S"`.
            let mut after = Cursor { text, at: pair.end };
            return (after.eat_quote() && after.rest().starts_with(separator))
                .then(|| self.literal(after.at + 1))?;
        };
        match password {
            "" if text[pair.end..].starts_with(['"', '\'']) && !text[..pair.start].ends_with(['"', '\'']) => {
                self.literal(pair.end)
            }
            _ if password.len() <= 1 && fields::is_likely_secret(user) => {
                Some(pair.start..pair.start + user.len())
            }
            _ => Some(pair.end - password.len()..pair.end),
        }
    }

    fn part_after(&self, index: usize, sign: &str) -> Option<Range<usize>> {
        let at = self.literal(self.words[index].start)?;
        let (before, rest) = self.values.text[at.clone()].split_once(sign)?;
        let start = at.end - rest.len();
        if rest.is_empty() {
            return self.literal(start);
        }
        let is_login = sign == "/";
        let length = rest.rfind('@').filter(|_| is_login).unwrap_or(rest.len());
        let is_user = !before.is_empty() && before.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
        (if sign.len() == 1 { is_user } else { before.is_empty() }).then_some(start..start + length)
    }

    /// The word that a here-string or `echo` feeds the program. It could go on to a shell, as in
    /// `echo reboot | sudo -S sh`, so it must not look like a command.
    fn input(&self) -> Option<Range<usize>> {
        let text = self.values.text;
        let here_string = self.words.iter().find(|word| text[..word.start].trim_end().ends_with("<<<"));
        let word = here_string.cloned().or_else(|| self.echoed()).or_else(|| self.document())?;
        let mut at = self.literal(word.start)?;
        at.end -= text[at.clone()].len() - text[at.clone()].trim_end_matches(r"\n").len();
        if self.word(0) == "chpasswd" {
            return self.second_of_pair(at, ':');
        }
        Some(at).filter(|at| {
            !text[at.clone()].contains([' ', '\\']) && !literal::could_be_program(&text[at.clone()])
        })
    }

    /// The first line of a here-document that starts on the command's line, if it is one word.
    fn document(&self) -> Option<Range<usize>> {
        let mut cursor = Cursor { text: self.values.text, at: self.words.last()?.end };
        let has_document = cursor.line_so_far().contains("<<") && cursor.skip_lines();
        let start = cursor.at;
        cursor.eat_while(|b| b.is_ascii_graphic());
        (has_document && cursor.ends_line()).then_some(start..cursor.at)
    }

    fn echoed(&self) -> Option<Range<usize>> {
        let (text, program) = (self.values.text, self.words.first()?.start);
        let start = text.ceil_char_boundary(program.saturating_sub(NEARBY));
        let (before, between) = text[start..program].rsplit_once('|')?;
        let is_piped = between
            .split_whitespace()
            .all(|word| matches!(word, "sudo" | "npx" | "\\") || word.ends_with('/'));
        let echo = before.rfind("echo ").max(before.rfind("printf ")).filter(|_| is_piped)?;
        let last = words::from(&text[..start + before.len()], start + echo).pop()?;
        text[last.end..start + before.len()].trim_matches([' ', '\\', '\r', '\n']).is_empty().then_some(last)
    }
}
