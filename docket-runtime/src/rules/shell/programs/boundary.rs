//! The `boundary` keys of a program's table: which of its uses no sandbox makes harmless.
//!
//! They are kept apart from the rest of a description, since knowing that `terraform apply` deploys says
//! nothing about the files that terraform uses.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::rules::shell::SandboxAccess;

/// For each reason, the uses that it is true of.
type UsesByReason = BTreeMap<String, Vec<Use>>;

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(in crate::rules::shell) struct Boundary {
    pub(in crate::rules::shell) outward: UsesByReason,
    pub(in crate::rules::shell) discards: UsesByReason,
    pub(in crate::rules::shell) skips_checks: UsesByReason,
    /// What a person who approves an outward use is asked to give it.
    pub(in crate::rules::shell) outward_needs: SandboxAccess,
    /// `--help` may be meant for something that it runs, so it makes no use harmless.
    pub(in crate::rules::shell) passes_help: bool,
    /// The uses in which its further words are folders that it deletes.
    pub(in crate::rules::shell) deletes_trees: Vec<Use>,
    /// The uses in which it contacts the hosts of the addresses among its words.
    pub(in crate::rules::shell) contacts: Vec<Use>,
    /// The uses in which its further words are another command.
    pub(in crate::rules::shell) starts: Vec<Use>,
    /// The uses in which any further argument may be a shell line, or begin a command.
    pub(in crate::rules::shell) runs_lines: Vec<Use>,
    /// For the table `"$"`: named lists of globs. One that starts with `!` takes words out of the list.
    pub(in crate::rules::shell) words: BTreeMap<String, String>,
}

/// One way to call a program, such as `stash drop|clear` or `not --dry-run`.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(in crate::rules::shell) struct Use {
    /// It is an exception to the other uses in its list.
    pub(in crate::rules::shell) is_exception: bool,
    pub(in crate::rules::shell) words: Vec<WordPattern>,
    /// The command must have one option of each group.
    pub(in crate::rules::shell) options: Vec<Vec<String>>,
}

#[derive(Debug, Clone, PartialEq)]
pub(in crate::rules::shell) enum WordPattern {
    /// `a|b*`
    OneOf(Vec<String>),
    /// `$name`: a word in that list of the table `"$"`.
    Listed(String),
    /// `**`: any number of words.
    Several,
    /// `$`: no further word.
    End,
    /// `--`: the words up to that separator.
    Separator,
    /// `<folder>`: a folder, or a pattern for many files.
    Folder,
    /// `<unknown>`: a word whose start is only known at run time.
    Unknown,
}

impl TryFrom<String> for Use {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut tokens = text.split_whitespace().peekable();
        let is_exception = tokens.next_if_eq(&"not").is_some();
        let (mut words, mut options) = (Vec::new(), Vec::new());
        for token in tokens {
            let choices = || token.split('|').map(str::to_owned).collect();
            match token {
                "**" => words.push(WordPattern::Several),
                "$" => words.push(WordPattern::End),
                "--" => words.push(WordPattern::Separator),
                "<folder>" => words.push(WordPattern::Folder),
                "<unknown>" => words.push(WordPattern::Unknown),
                _ if token.starts_with('<') => {
                    return Err(format!("`{token}` means nothing; write `<folder>` or `<unknown>`"));
                }
                _ if token.starts_with('-') => options.push(choices()),
                _ => words.push(match token.strip_prefix('$') {
                    Some(list) => WordPattern::Listed(list.to_owned()),
                    None => WordPattern::OneOf(choices()),
                }),
            }
        }
        if words.iter().filter(|word| **word == WordPattern::Several).count() > 1 {
            return Err(format!("`{text}` has `**` twice; keep one"));
        }
        Ok(Self { is_exception, words, options })
    }
}

impl Boundary {
    fn uses(&mut self) -> impl Iterator<Item = &mut Use> {
        let by_reason = [&mut self.outward, &mut self.discards, &mut self.skips_checks];
        let plain = [&mut self.deletes_trees, &mut self.contacts, &mut self.starts, &mut self.runs_lines];
        by_reason.into_iter().flat_map(BTreeMap::values_mut).chain(plain).flatten()
    }

    /// Turns the keys of a table such as `["report export"]` into keys of the program itself.
    pub(super) fn under(mut self, subcommands: &[&str]) -> Self {
        for one in self.uses() {
            one.words.splice(..0, subcommands.iter().map(|name| WordPattern::OneOf(vec![(*name).into()])));
        }
        self
    }

    /// The lists of words that its uses refer to.
    pub(super) fn lists_used(&mut self) -> Vec<String> {
        let name = |word: &WordPattern| match word {
            WordPattern::Listed(name) => Some(name.clone()),
            _ => None,
        };
        self.uses().flat_map(|one| one.words.iter().filter_map(name)).collect()
    }
}
