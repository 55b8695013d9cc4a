//! What one run of a program does, by its description.

use std::rc::Rc;
use std::sync::Arc;

use super::arguments::SortedArguments;
use super::paths::{join, within};
use super::placeholders::{ANY, Argument, GLOBS, has_placeholders, shown};
use super::programs::{Language, OperandRole, OptionRole, Program};
use super::state::Stream;
use super::walk::Walk;
use super::{Access, PathScope};

pub(super) type Folders = Rc<Vec<String>>;

/// The description of a program that has none.
const UNDESCRIBED: &str = "*";

impl Walk<'_> {
    /// Fills in the current command from `arguments`, of which the first is the program.
    pub(super) fn program(&mut self, arguments: &[Argument], folders: &Folders, needs_rule: bool) -> Stream {
        let mut folders = folders.clone();
        let output = self.follow_description(arguments, &mut folders, needs_rule);
        self.note_crossings(&arguments[0].text, &folders);
        output
    }

    /// An option such as git's `-C` changes `folders`.
    fn follow_description(
        &mut self,
        arguments: &[Argument],
        folders: &mut Folders,
        needs_rule: bool,
    ) -> Stream {
        let (name, rest) = (&arguments[0].text, &arguments[1..]);
        self.spend(arguments.iter().map(|argument| argument.text.len() + 8).sum());
        (self.current.needs_rule, self.current.is_fed) =
            (needs_rule, !matches!(self.input, Stream::Inherited));
        self.current.arguments = rest.iter().map(|argument| argument.text.clone()).collect();
        self.current.program = shown(name).into_owned();
        if has_placeholders(name) {
            self.current.mark_unknown("it cannot be known which program runs");
        } else if name.contains('/') {
            self.locate(name, folders);
        }
        let mut key = self.current.name().to_owned();
        let unversioned =
            |name: &str| self.programs.get(name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'));
        let described = self
            .programs
            .get(&key)
            .or_else(|| unversioned(&key).filter(|program| program.description.runs_code));
        let is_script = self.current.program.contains('/');
        self.current.described =
            described.as_ref().is_some_and(|program| !program.description.incomplete) && !is_script;
        let Some(mut program) = described.or_else(|| self.programs.get(UNDESCRIBED)) else {
            return Stream::Unknown;
        };
        self.refuse_dashed_matches(rest, folders);
        if program.description.language == Some(Language::Find) {
            return self.find(rest, folders);
        }
        let mut remaining = rest.to_vec();
        loop {
            let sorted = program.sort(&remaining, &mut self.current);
            self.apply_options(&program, &sorted, folders);
            if program.description.argument_files {
                self.refuse_argument_files(&remaining, folders);
            }
            let Some((OperandRole::Subcommand, mut after)) = sorted.rest else {
                let output = self.finish(&program, sorted, folders);
                return if is_script { Stream::Unknown } else { output };
            };
            if has_placeholders(&after[0].text) {
                self.current.mark_unknown("it cannot be known which subcommand runs");
            }
            if let Some(name) = program.description.aliases.get(&after[0].text) {
                after[0].text.clone_from(name);
            }
            self.push_words(&after[..1]);
            let fallback = format!("{key} *");
            key = format!("{key} {}", after[0].text);
            let found = self.programs.get(&key).or_else(|| self.programs.get(&fallback));
            self.current.described &= found.is_some();
            self.current.runs_code |= found.is_none() && program.description.runs_code;
            program = found.or_else(|| self.programs.get(UNDESCRIBED)).unwrap_or(program);
            remaining = after[1..].to_vec();
        }
    }

    /// Runs a script's file, named by the first argument, as a command of its own.
    pub(super) fn run_script(&mut self, arguments: &[Argument], folders: &Folders) {
        let mut arguments = arguments.to_vec();
        if !arguments[0].text.contains('/') {
            arguments[0].text.insert_str(0, "./");
        }
        self.touch(&arguments[0], folders, Access::Read, PathScope::Content);
        if arguments[0].text.starts_with("/dev/") {
            self.note_code_from_input("it runs code from a pipe");
        }
        self.program(&arguments, folders, true);
    }

    pub(super) fn note_code_from_input(&mut self, why: &str) {
        self.current.mark_unknown(why);
        self.current.inline_code.push(match &self.input {
            Stream::Text(text) => text.to_string(),
            _ => ANY.into(),
        });
    }

    /// `./ls` is not `ls`, but `/usr/bin/ls` is.
    pub(super) fn locate(&mut self, name: &str, folders: &Folders) {
        let (folder, plain) = name.rsplit_once('/').unwrap_or_default();
        if self.programs.is_trusted_folder(folder, self.surroundings.home) {
            return plain.clone_into(&mut self.current.program);
        }
        // The folder is resolved but the file is not, or `.venv/bin/python` would be the system's.
        let mut places = folders.iter().map(|base| {
            self.surroundings
                .resolve(&join(base, &format!("{folder}/")))
                .filter(|path| !has_placeholders(path))
        });
        match places.next().flatten().filter(|first| places.all(|other| other.as_ref() == Some(first))) {
            Some(place) => self.current.program = join(&place, plain),
            None => self.current.mark_unknown("it cannot be known which folder its program is in"),
        }
        self.current.runs_code = true;
        self.current.scripts.push(self.current.program.clone());
        self.touch(&Argument::new(name), folders, Access::Read, PathScope::Guess);
    }

    /// A file named `--pre=x` would reach the program as an option.
    pub(super) fn refuse_dashed_matches(&mut self, arguments: &[Argument], folders: &Folders) {
        let end = arguments.iter().position(|argument| argument.text == "--").unwrap_or(arguments.len());
        if self.glob_matches_a_name_starting('-', &arguments[..end], folders) {
            self.current.mark_unknown("its glob matches a file whose name starts with a dash");
        }
    }

    pub(super) fn glob_matches_a_name_starting(
        &mut self,
        start: char,
        arguments: &[Argument],
        folders: &Folders,
    ) -> bool {
        arguments.iter().filter(|argument| argument.text.starts_with(GLOBS)).any(|argument| {
            let first = argument.text.split('/').next().unwrap_or_default();
            folders.iter().filter(|folder| !folder.contains(ANY)).any(|folder| {
                self.matches_of(&join(folder, first))
                    .iter()
                    .any(|path| path.rsplit('/').next().is_some_and(|name| name.starts_with(start)))
            })
        })
    }

    pub(super) fn push_words(&mut self, words: &[Argument]) {
        let command = &mut self.current;
        if command.certain_words == command.words.len() {
            command.certain_words += words.iter().take_while(|word| !word.splits).count();
        }
        command.words.extend(words.iter().map(|word| word.text.clone()));
    }

    fn finish(&mut self, program: &Arc<Program>, mut sorted: SortedArguments, folders: &Folders) -> Stream {
        // In `sed -i '' …`, BSD takes the empty word for a suffix. GNU takes it for the script, and then changes nothing.
        if sorted.has(OptionRole::InPlace)
            && sorted.operands.first().is_some_and(|first| first.text.is_empty())
        {
            sorted.operands.remove(0);
        }
        let description = &program.description;
        self.current.runs_code |= description.runs_code;
        self.current.writes_here |= description.writes_here;
        self.current.needs.add(&description.needs);
        if let Some(targets) = &description.targets {
            self.note_targets(targets, &sorted);
        }
        if !description.wrapper {
            self.note_skipping_option();
        }
        if description.runs_hooks {
            self.refuse_skipped_hooks();
        }
        self.current.scripts.extend(
            description
                .scripts
                .iter()
                .flat_map(|script| folders.iter().map(move |folder| join(folder, script))),
        );
        let skipped = usize::from(
            program.operand_role(0) == OperandRole::Script
                && [OptionRole::Script, OptionRole::ScriptFile, OptionRole::NoScript]
                    .into_iter()
                    .any(|role| sorted.has(role)),
        );
        let role_of = |(position, operand): (usize, &Argument)| match program.operand_role(skipped + position)
        {
            OperandRole::Maybe
                if description.targets.is_some() && self.is_address(&operand.text, folders) =>
            {
                OperandRole::Text
            }
            // After inline code there is no script's file.
            OperandRole::Program => OperandRole::Maybe,
            role => role,
        };
        let roles = sorted.operands.iter().copied().enumerate().map(role_of);
        let operands: Vec<_> = sorted.operands.iter().copied().zip(roles).collect();
        let files: Vec<_> = operands
            .iter()
            .filter(|(_, role)| !matches!(role, OperandRole::Text | OperandRole::Script))
            .map(|(operand, _)| *operand)
            .collect();
        let names_its_files = !files.is_empty()
            && operands.iter().all(|(_, role)| !matches!(role, OperandRole::Maybe | OperandRole::Task));
        if description.runs_code || !(description.self_contained || description.wrapper || names_its_files) {
            self.work_in(folders, description.writes_here || description.runs_code);
        }
        self.operands(program, &sorted, &operands, folders);
        if let Some(language) = description.language
            && let Some(output) = self.language(language, &sorted, &operands, folders)
        {
            return output;
        }
        match sorted.rest {
            Some((role, ref inner)) => {
                // After `node --test`, every operand is a file to run.
                if role == OperandRole::Program && sorted.has(OptionRole::OptionalValue) {
                    inner.iter().for_each(|file| self.maybe_a_path(file, folders));
                }
                if role != OperandRole::Program && self.current.unknown.is_some() {
                    self.try_later_starts(folders);
                }
                let outer_switches = self.hook_switches.len();
                self.note_cleared_environment(program);
                let output = self.inner_command(program, role, inner, folders);
                self.hook_switches.truncate(outer_switches);
                output
            }
            None if description.operands.contains(&OperandRole::Program)
                && !sorted.has(OptionRole::Code)
                && !sorted.options.iter().any(|given| given.role == Some(OptionRole::OptionalValue)) =>
            {
                self.note_code_from_input("it runs code from its input");
                Stream::Unknown
            }
            None => self.output(program, &sorted, &files, folders),
        }
    }

    /// A command that runs outside the workspace uses that folder, though it does not name it.
    pub(super) fn work_in(&mut self, folders: &[String], writes: bool) {
        let workspace = self.surroundings.workspace;
        if folders.iter().any(|folder| folder != workspace) {
            let start = self.current.files.len();
            self.touch(&Argument::new("."), folders, Access::Read, PathScope::Content);
            for file in self.current.files[start..]
                .iter_mut()
                .filter(|file| writes && within(&file.path, workspace).is_none())
            {
                file.access = Access::Write;
            }
        }
    }
}
