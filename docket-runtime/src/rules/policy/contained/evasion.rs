//! Finds the ways in which a command could get around a rule that restricts: a word that is not known until it
//! runs, inline code, or a script that the run has written.
//!
//! Code is only searched for the words of a command. Code that builds them piece by piece is left to the sandbox.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use super::SandboxFacts;
use super::mentions::{command_like_pieces, statements};
use crate::rules::policy::matcher::Matcher;
use crate::rules::policy::{Action, Hook, Match, PolicySet, RenderedInput, Rule, RuleInput, Undecided};
use crate::rules::render::shell_word;
use crate::rules::shell::{
    self, Access, Command, Effects, Files, PathScope, Surroundings, has_placeholders, shown, tidy, within,
};

const SCRIPT_ENDINGS: &str = "sh bash zsh py js mjs cjs ts mts rb pl php lua go mk";
/// How many of the words after a program's name are taken for its arguments.
const MOST_WORDS: usize = 16;
/// How many words an unquoted value that is not known is taken to stand for.
const WORDS_PER_VALUE: usize = 4;
/// Code that names a restricted program more often than this is held unread.
const MOST_MENTIONS: usize = 2000;

pub(crate) fn is_script_name(path: &str) -> bool {
    path.rsplit_once('.').is_some_and(|(_, ending)| SCRIPT_ENDINGS.split(' ').any(|known| known == ending))
}

/// The files whose content the command may run.
pub(crate) fn code_files(command: &Command, effects: &Effects) -> Vec<String> {
    let mut files: Vec<_> = command.scripts.iter().map(|script| tidy(script)).collect();
    if command.runs_code || !command.described {
        let named = command.files.iter().filter(|file| file.access == Access::Read);
        files.extend(named.map(|file| file.path.clone()).filter(|path| is_script_name(path)));
    }
    // A script that the line itself makes gets its content from what the line reads.
    let is_written = |script: &String| {
        effects.files().any(|file| file.access == Access::Write && within(script, &file.path).is_some())
    };
    if files.iter().any(is_written) {
        let read =
            effects.files().filter(|file| file.access == Access::Read && file.scope != PathScope::Guess);
        files.extend(read.map(|file| file.path.clone()));
    }
    files.retain(|path| !has_placeholders(path));
    files.sort();
    files.dedup();
    files
}

impl PolicySet {
    /// The restricting rules that match if the parts of the line that are not known turn out to fit them.
    pub(super) fn might_match(&self, rendered: &RenderedInput) -> Result<Vec<Match>, Undecided> {
        let Some((effects, surroundings)) = rendered.input.effects else { return Ok(Vec::new()) };
        let guessed = Effects { commands: effects.commands.iter().map(with_any_words).collect() };
        let input = RuleInput { effects: Some((&guessed, surroundings)), ..rendered.input };
        let (rendered, mut matches) = (RenderedInput::new(input, rendered.redactor), Vec::new());
        for rule in self.restricting(input.role, Action::Warn).filter(|rule| rule.lists_commands()) {
            let why = rule.find(&rendered)?.map(|why| format!("{why}, or may, since a word is not known"));
            matches.extend(why.map(|why| Match::new(rule, why)));
        }
        Ok(matches)
    }

    /// Why some command of the line could get around one of these rules.
    pub(crate) fn evasion_in(&self, rendered: &RenderedInput, facts: &SandboxFacts) -> Option<String> {
        let search = Search::new(self, rendered, facts);
        rendered.input.effects?.0.commands.iter().find_map(|command| search.evasion_by(command))
    }

    fn restricting<'p>(&'p self, role: &'p str, at_least: Action) -> impl Iterator<Item = &'p Arc<Rule>> {
        self.at_least(at_least).filter(move |rule| {
            rule.hook == Hook::PreToolCall && rule.applies_to(role) && !rule.needs_standing()
        })
    }
}

impl Rule {
    fn lists_commands(&self) -> bool {
        self.matcher.contains(|leaf| matches!(leaf, Matcher::Command(_)))
    }

    fn has_patterns(&self) -> bool {
        self.matcher.contains(|leaf| matches!(leaf, Matcher::Regex(_) | Matcher::Argument(_)))
            && !self.matcher.contains(|leaf| matches!(leaf, Matcher::Secret(_)))
    }
}

/// The command as the `command` match should see it to guess at its words, which it does for no unknown command.
fn with_any_words(command: &Command) -> Command {
    let (certain, rest) = command.words.split_at(command.certain_words.min(command.words.len()));
    let copies = |word: &String| if shown(word) == "…" { WORDS_PER_VALUE } else { 1 };
    let rest = rest.iter().flat_map(|word| std::iter::repeat_n(word, copies(word)));
    Command { unknown: None, words: certain.iter().chain(rest).cloned().collect(), ..command.clone() }
}

/// Searches one line for what one set of rules restricts.
pub(super) struct Search<'s, 'a> {
    policies: &'s PolicySet,
    rendered: &'s RenderedInput<'a>,
    facts: &'s SandboxFacts,
    /// The rules that hold or block commands, but for those that match the line as it stands.
    rules: Vec<&'s Arc<Rule>>,
    /// What each text names. The commands of a loop share their texts.
    searched: RefCell<HashMap<String, Option<String>>>,
}

impl<'s, 'a> Search<'s, 'a> {
    pub(super) fn new(
        policies: &'s PolicySet,
        rendered: &'s RenderedInput<'a>,
        facts: &'s SandboxFacts,
    ) -> Self {
        let rules = policies
            .restricting(rendered.input.role, Action::RequireApproval)
            .filter(|rule| rule.lists_commands() || rule.has_patterns())
            .filter(|rule| !matches!(rule.find(rendered), Ok(Some(_))));
        Self { policies, rendered, facts, rules: rules.collect(), searched: RefCell::default() }
    }

    pub(super) fn evasion_by(&self, command: &Command) -> Option<String> {
        let (effects, surroundings) = self.rendered.input.effects.filter(|_| !self.rules.is_empty())?;
        let on_commands = self.rules.iter().find(|rule| rule.lists_commands());
        let may_be_any =
            |what: &str| on_commands.map(|rule| format!("{what}, and may be {}", restricted(rule)));
        if runs_unseen_text(command) && on_commands.is_some() {
            return may_be_any("what it runs is not known");
        }
        if command.unknown.is_some() {
            let guessed = Effects { commands: vec![with_any_words(command)] };
            if let Some(rule) =
                self.first_match(Rule::lists_commands, &command.source, &guessed, surroundings)
            {
                return Some(format!("a word is not known, so it may be {}", restricted(rule)));
            }
        }
        let names = |what: &str, text: &str| self.named_in(text).map(|found| format!("{what} names {found}"));
        let is_opaque = command.unknown.is_some() || (command.needs_rule && !command.described);
        let words =
            if command.program.is_empty() { command.source.to_string() } else { command.arguments.join(" ") };
        let files = code_files(command, effects);
        let may_be_prepared = || {
            let mut others = effects.commands.iter().filter(|other| other.source != command.source);
            others.any(|other| other.files.iter().any(|file| file.access == Access::Write))
        };
        let in_file = |file: &String| match self.facts.new_code.get(file) {
            None => may_be_any(&format!("nothing is known of {file}")),
            Some(all) => all.iter().find_map(|code| match &code.text {
                Some(text) => names(&format!("{}, which this run wrote,", code.path), text),
                None => may_be_any(&format!("{}, which this run wrote, is too large to search", code.path)),
            }),
        };
        (command.inline_code.iter().find_map(|code| names("its code", code)))
            .or_else(|| names("it", &words).filter(|_| is_opaque))
            .or_else(|| files.iter().find_map(in_file))
            .or_else(|| {
                let runs_files = command.runs_code || !files.is_empty();
                (runs_files && may_be_prepared())
                    .then(|| names("the line writes files, and", self.rendered.line()))?
            })
    }

    /// The first restricted command that the text names.
    fn named_in(&self, text: &str) -> Option<String> {
        if let Some(known) = self.searched.borrow().get(text) {
            return known.clone();
        }
        let found = self.search(&shown(text));
        self.searched.borrow_mut().insert(text.to_owned(), found.clone());
        found
    }

    fn search(&self, text: &str) -> Option<String> {
        let surroundings = &Surroundings { files: &NoFiles, ..*self.rendered.input.effects?.1 };
        let statements = statements(text);
        let mut mentions = Vec::new();
        for words in &statements {
            for at in (0..words.len()).filter(|at| self.is_restricted_program(words[*at].text)) {
                let rest = &words[at..words.len().min(at + MOST_WORDS)];
                // Where the command ends is not known, and a rule may be about a command with no further word.
                let ends = (1..=rest.len()).filter(|end| *end == rest.len() || rest[end - 1].may_end_command);
                let written =
                    |end: usize| rest[..end].iter().map(|word| shell_word(word.text)).collect::<Vec<_>>();
                mentions.extend(ends.map(|end| written(end).join(" ")));
            }
        }
        let mut seen = std::collections::HashSet::new();
        mentions.retain(|line| seen.insert(line.clone()));
        if mentions.len() > MOST_MENTIONS {
            return Some("restricted programs too often to search".into());
        }
        for line in &mentions {
            let effects = shell::analyse(line, self.policies.programs(), surroundings).unwrap_or_default();
            if let Some(rule) = self.first_match(Rule::lists_commands, line, &effects, surroundings) {
                return Some(restricted(rule));
            }
        }
        let pieces = command_like_pieces(text);
        let command = |piece: &String| Command {
            program: piece.split(' ').next().unwrap_or_default().to_owned(),
            source: piece.as_str().into(),
            ..Command::default()
        };
        let effects = Effects { commands: pieces.iter().map(command).collect() };
        let is_only_patterns = |rule: &Rule| rule.has_patterns() && !rule.lists_commands();
        // The first word keeps a pattern with `^` from taking the start of the code for a command.
        let all = format!(": {text}\n{}", pieces.join("\n"));
        self.first_match(is_only_patterns, &all, &effects, surroundings).map(|rule| restricted(rule))
    }

    fn is_restricted_program(&self, word: &str) -> bool {
        fn names(matcher: &Matcher, name: &str) -> bool {
            match matcher {
                Matcher::Command(commands) => commands.may_name(name),
                Matcher::All(parts) | Matcher::Any(parts) => parts.iter().any(|part| names(part, name)),
                _ => false,
            }
        }
        let name = word.rsplit('/').next().unwrap_or(word);
        self.rules.iter().any(|rule| names(&rule.matcher, name))
    }

    /// The first rule of a kind that would match if the call's line were this one. One that cannot be run counts.
    fn first_match(
        &self,
        is_of_kind: impl Fn(&Rule) -> bool,
        line: &str,
        effects: &Effects,
        surroundings: &Surroundings,
    ) -> Option<&'s Arc<Rule>> {
        let mut arguments = self.rendered.input.arguments?.clone();
        arguments.as_object_mut()?.insert("command".into(), line.into());
        let (role, tool) = (self.rendered.input.role, self.rendered.input.tool?);
        let input = RuleInput {
            effects: Some((effects, surroundings)),
            ..RuleInput::of_call(role, tool, &arguments)
        };
        let rendered = RenderedInput::new(input, self.rendered.redactor);
        self.rules.iter().copied().find(|rule| is_of_kind(rule) && !matches!(rule.find(&rendered), Ok(None)))
    }
}

/// Whether it runs a text of which nothing is known, which could be any command with any words.
fn runs_unseen_text(command: &Command) -> bool {
    let is_unseen = |code: &String| has_placeholders(code) && !code.contains(char::is_alphanumeric);
    // Without quotes, the value that names the program may bring its own arguments.
    let may_split = command.unknown.is_some() && command.program == "…" && !command.source.starts_with('"');
    may_split || command.inline_code.iter().any(is_unseen)
}

fn restricted(rule: &Rule) -> String {
    let message = rule.message.as_ref().map(|message| format!(" ({})", message.trim_end_matches('.')));
    format!("a command that policy '{}' restricts{}", rule.id, message.unwrap_or_default())
}

/// Words that are found in code are judged without a look at the disk.
struct NoFiles;

impl Files for NoFiles {
    fn link(&self, _: &str) -> Option<Option<String>> {
        None
    }

    fn is_folder(&self, _: &str) -> bool {
        false
    }

    fn names_in(&self, _: &str) -> Vec<String> {
        Vec::new()
    }
}
