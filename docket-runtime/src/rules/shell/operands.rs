//! What a program's operands stand for: files, tasks or another command.

use super::arguments::SortedArguments;
use super::invoke::Folders;
use super::paths::join;
use super::placeholders::{ANY, Argument, GLOBS, shown};
use super::programs::{OperandRole, OptionRole, Program};
use super::state::Stream;
use super::walk::Walk;
use super::{Access, PathScope};

impl Walk<'_> {
    pub(super) fn operands(
        &mut self,
        program: &Program,
        sorted: &SortedArguments,
        operands: &[(&Argument, OperandRole)],
        folders: &Folders,
    ) {
        let uses_files = program.description.operands.iter().any(|role| *role != OperandRole::Text)
            && self.current.described;
        let values = sorted.options.iter().filter_map(|given| given.value.as_ref());
        if uses_files
            && values
                .chain(sorted.operands.iter().copied())
                .any(|argument| argument.splits && argument.text.contains(ANY))
        {
            self.current.mark_unknown("an unquoted value that is not known could name any file");
        }
        for (operand, role) in operands {
            // If a glob matches several files, all but the first take the next operand's role.
            let role =
                if matches!(role, OperandRole::Text | OperandRole::Script) && operand.text.contains(GLOBS) {
                    program.operand_role(usize::MAX)
                } else {
                    *role
                };
            match role {
                OperandRole::Read if operand.text == "-" => {}
                OperandRole::Read | OperandRole::Maybe
                    if sorted.has(OptionRole::InPlace) || program.description.rewrites =>
                {
                    self.touch(operand, folders, Access::Read, PathScope::Content);
                    self.touch(operand, folders, Access::Write, PathScope::Entry);
                }
                OperandRole::Read => self.touch(operand, folders, Access::Read, PathScope::Content),
                OperandRole::Write => self.touch(operand, folders, Access::Write, PathScope::Entry),
                OperandRole::Delete => {
                    self.removes_files = true;
                    self.note_deleted_findings(&operand.text, folders);
                    self.touch(operand, folders, Access::Write, PathScope::Tree);
                }
                OperandRole::Maybe => self.maybe_a_path(operand, folders),
                OperandRole::Unknown => self
                    .current
                    .mark_unknown(format!("what it does with `{}` cannot be known", shown(&operand.text))),
                _ => {}
            }
        }
        match program.operand_role(0) {
            role @ (OperandRole::Copy | OperandRole::Move) => {
                self.copy(sorted, role == OperandRole::Move, folders)
            }
            OperandRole::Task => self.tasks(sorted, folders),
            _ => {}
        }
    }

    /// For a described program, an argument that leads out of the current folder is taken for a path.
    pub(super) fn maybe_a_path(&mut self, argument: &Argument, folders: &Folders) {
        let text = &argument.text;
        if text.len() > 1024 || text.contains('\n') || self.is_url(text, folders) {
            return;
        }
        let after_separators = text
            .match_indices([':', '=', '@'])
            .take(4)
            .map(|(at, _)| &text[at + 1..])
            .filter(|rest| !rest.starts_with("//") || rest.starts_with("///"));
        // An option that is passed on to another program may have its value attached.
        let after_letter = text.strip_prefix('-').and_then(|rest| rest.strip_prefix(char::is_alphabetic));
        for (number, path) in
            std::iter::once(text.as_str()).chain(after_separators).chain(after_letter).enumerate()
        {
            let path = self.with_home(path);
            let leaves =
                path.text.starts_with(['/', ANY]) || path.text.split('/').any(|component| component == "..");
            let is_path = leaves
                && self.current.described
                && (number == 0 || !path.text.starts_with(ANY))
                && (!path.text.contains(' ') || self.exists(&path.text, folders));
            self.touch(
                &path,
                folders,
                Access::Read,
                if is_path { PathScope::Content } else { PathScope::Guess },
            );
        }
    }

    fn copy(&mut self, sorted: &SortedArguments, moves: bool, folders: &Folders) {
        let target = sorted
            .options
            .iter()
            .rfind(|given| given.role == Some(OptionRole::Target))
            .and_then(|given| given.value.as_ref());
        let Some((destination, sources)) = target
            .map(|target| (target, &sorted.operands[..]))
            .or(sorted.operands.split_last().map(|(last, rest)| (*last, rest)))
        else {
            return;
        };
        self.removes_files |= moves;
        let is_folder = |folder: &String| self.surroundings.files.is_folder(&join(folder, &destination.text));
        let surely_into = target.is_some()
            || sources.len() > 1
            || destination.text.ends_with(['/', '.'])
            || folders.iter().all(is_folder);
        self.touch(
            destination,
            folders,
            Access::Write,
            if surely_into { PathScope::Entry } else { PathScope::Tree },
        );
        for source in sources {
            self.touch(source, folders, Access::Read, PathScope::Tree);
            if moves {
                self.touch(source, folders, Access::Write, PathScope::Tree);
            }
            // An earlier command may have made the destination a folder.
            let name = source.text.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
            self.touch(
                &Argument::new(format!("{}/{name}", destination.text)),
                folders,
                Access::Write,
                PathScope::Tree,
            );
            if matches!(name, "." | "..")
                && folders.iter().any(|folder| {
                    self.surroundings
                        .resolve(&join(folder, &destination.text))
                        .is_some_and(|path| path == self.surroundings.workspace)
                })
            {
                self.current.mark_unknown("it copies files that it does not name over the workspace");
            }
        }
    }

    /// `make test deploy` is two commands.
    fn tasks(&mut self, sorted: &SortedArguments, folders: &Folders) {
        let own = self.current.words.len() - sorted.operands.len();
        let all_certain = self.current.certain_words == self.current.words.len();
        self.current.words.truncate(own);
        let (settings, tasks): (Vec<&Argument>, Vec<_>) =
            // A number is the value of an option such as `-j`.
            sorted.operands.iter().filter(|operand| !super::state::is_number(&operand.text)).partition(|operand| operand.text.contains('='));
        for (name, value) in settings.iter().filter_map(|setting| setting.text.split_once('=')) {
            self.maybe_a_path(&Argument::new(value), folders);
            // A task runner such as `make` pastes the value of `NAME=VALUE` into its own shell
            // commands.
            if self.programs.is_risky_variable(name, value, self.surroundings.home)
                || !value.chars().all(|c| c.is_alphanumeric() || "_-./,".contains(c))
                || name.ends_with('!')
            {
                self.current.mark_unknown(format!("the variable {} can change what it runs", shown(name)));
            }
        }
        let first = self.current.clone();
        self.spend(tasks.len() * first.arguments.len() * 50);
        if first.arguments.len() > 200 {
            self.current.certain_words = self.current.certain_words.min(own);
            return self.current.mark_unknown("it names too many tasks");
        }
        for (number, task) in tasks.iter().enumerate() {
            let mut command = first.clone();
            command.arguments.retain(|argument| {
                *argument == task.text || tasks.iter().all(|other| other.text != *argument)
            });
            command.words.push(task.text.clone());
            command.certain_words = own + usize::from(all_certain || !task.splits);
            let first_task = std::mem::replace(&mut self.current, command);
            if number > 0 {
                self.note_crossings(&first.program, folders);
                self.commands.push(std::mem::replace(&mut self.current, first_task));
            }
        }
        self.current.certain_words = self.current.certain_words.min(self.current.words.len());
    }

    pub(super) fn inner_command(
        &mut self,
        program: &Program,
        role: OperandRole,
        mut inner: &[Argument],
        folders: &Folders,
    ) -> Stream {
        while let Some((name, value)) = inner
            .first()
            .and_then(|first| first.text.split_once('='))
            .filter(|_| role == OperandRole::Command)
        {
            if inner[0].splits
                || !super::syntax::is_name(name)
                || self.programs.is_risky_variable(name, value, self.surroundings.home)
            {
                self.current
                    .mark_unknown(format!("the variable {} can change what programs run", shown(name)));
            }
            self.note_variable(name, value);
            inner = &inner[1..];
        }
        match (role, inner) {
            (_, []) => Stream::Unknown,
            (OperandRole::Program, [script, ..]) => {
                if script.text == "-" || script.text.starts_with("/dev/") {
                    self.note_code_from_input("it runs code from its input");
                }
                self.push_words(inner);
                self.note_script_name(&script.text);
                self.touch(script, folders, Access::Read, PathScope::Content);
                self.current.scripts.extend(folders.iter().map(|folder| join(folder, &script.text)));
                for argument in &inner[1..] {
                    if !self.is_url(&argument.text, folders) {
                        self.touch(argument, folders, Access::Read, PathScope::Guess);
                    }
                }
                Stream::Unknown
            }
            (OperandRole::Launch, _) => {
                let position = self.commands.len();
                self.wrapped(inner, folders, false);
                // The rule for the launcher sees the words and options of what it launches.
                let launched = self.commands.get(position).cloned().unwrap_or_default();
                self.push_words(&inner[..1]);
                let command = &mut self.current;
                command.answer_for(&launched);
                command.certain_words +=
                    if command.certain_words == command.words.len() { launched.certain_words } else { 0 };
                command.words.extend(launched.words);
                command.options.extend(launched.options);
                command.open_ended |= launched.open_ended;
                command.needs.add(&launched.needs);
                Stream::Unknown
            }
            _ => {
                self.current.needs_rule &= !(program.description.wrapper && self.current.described);
                self.push_words(&inner[..1]);
                self.current.words.extend(inner[1..].iter().map(|argument| argument.text.clone()));
                self.wrapped(inner, folders, true)
            }
        }
    }

    pub(super) fn wrapped(&mut self, arguments: &[Argument], folders: &Folders, needs_rule: bool) -> Stream {
        let source = self.current.source.clone();
        self.deeper(|walk| walk.part(source, |walk| walk.program(arguments, folders, needs_rule)))
            .unwrap_or_default()
    }
}
