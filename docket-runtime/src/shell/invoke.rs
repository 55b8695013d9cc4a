//! What one run of a program does, by its description.

use std::rc::Rc;
use std::sync::Arc;

use super::arguments::Sorted;
use super::marks::{self, ANY, Argument, BELOW, GLOBS, NUMBER, WORD, has_marks, shown};
use super::paths::{join, within};
use super::programs::{Language, OperandRole, OptionRole, Prints, Program};
use super::state::Stream;
use super::walk::Walk;
use super::{Access, Reach};

pub(super) type Folders = Rc<Vec<String>>;

/// The description of a program that has none.
const UNDESCRIBED: &str = "*";

impl Walk<'_> {
    /// Fills in the current command from `arguments`, of which the first is the program.
    pub(super) fn program(&mut self, arguments: &[Argument], folders: &Folders, needs_rule: bool) -> Stream {
        let (name, rest) = (&arguments[0].text, &arguments[1..]);
        self.spend(arguments.iter().map(|argument| argument.text.len() + 8).sum());
        (self.current.needs_rule, self.current.is_fed) =
            (needs_rule, !matches!(self.input, Stream::Inherited));
        self.current.arguments = rest.iter().map(|argument| argument.text.clone()).collect();
        self.current.program = shown(name).into_owned();
        if has_marks(name) {
            self.current.doubt("it cannot be known which program runs");
        } else if name.contains('/') {
            self.locate(name, folders);
        }
        let mut key = self.current.name().to_owned();
        let unversioned =
            |name: &str| self.programs.get(name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'));
        let described =
            self.programs.get(&key).or_else(|| unversioned(&key).filter(|program| program.about.runs_code));
        let is_script = self.current.program.contains('/');
        self.current.described = described.is_some() && !is_script;
        let Some(mut program) = described.or_else(|| self.programs.get(UNDESCRIBED)) else {
            return Stream::Unknown;
        };
        self.refuse_dashed_matches(rest, folders);
        if program.about.language == Some(Language::Find) {
            return self.find(rest, folders);
        }
        let (mut folders, mut remaining) = (folders.clone(), rest.to_vec());
        loop {
            let sorted = program.sort(&remaining, &mut self.current);
            self.apply_options(&program, &sorted, &mut folders);
            let Some((OperandRole::Subcommand, mut after)) = sorted.rest else {
                let output = self.finish(&program, sorted, &folders);
                return if is_script { Stream::Unknown } else { output };
            };
            if has_marks(&after[0].text) {
                self.current.doubt("it cannot be known which subcommand runs");
            }
            if let Some(name) = program.about.aliases.get(&after[0].text) {
                after[0].text.clone_from(name);
            }
            self.push_words(&after[..1]);
            let fallback = format!("{key} *");
            key = format!("{key} {}", after[0].text);
            let found = self.programs.get(&key).or_else(|| self.programs.get(&fallback));
            self.current.described &= found.is_some();
            self.current.runs_code |= found.is_none() && program.about.runs_code;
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
        self.touch(&arguments[0], folders, Access::Read, Reach::Content);
        if arguments[0].text.starts_with("/dev/") {
            self.current.doubt("it runs code from a pipe");
        }
        self.program(&arguments, folders, true);
    }

    /// `./ls` is not `ls`, but `/usr/bin/ls` is.
    fn locate(&mut self, name: &str, folders: &Folders) {
        let (folder, plain) = name.rsplit_once('/').unwrap_or_default();
        if self.programs.is_trusted_folder(folder, self.surroundings.home) {
            return plain.clone_into(&mut self.current.program);
        }
        // The folder is resolved but the file is not, or `.venv/bin/python` would be the system's.
        let mut places = folders.iter().map(|base| {
            self.surroundings.resolve(&join(base, &format!("{folder}/"))).filter(|path| !has_marks(path))
        });
        match places.next().flatten().filter(|first| places.all(|other| other.as_ref() == Some(first))) {
            Some(place) => self.current.program = join(&place, plain),
            None => self.current.doubt("it cannot be known which folder its program is in"),
        }
        self.current.runs_code = true;
        self.current.scripts.push(self.current.program.clone());
        self.touch(&Argument::new(name), folders, Access::Read, Reach::Guess);
    }

    /// A file named `--pre=x` would reach the program as an option.
    fn refuse_dashed_matches(&mut self, arguments: &[Argument], folders: &Folders) {
        for argument in arguments
            .iter()
            .take_while(|argument| argument.text != "--")
            .filter(|argument| argument.text.starts_with(GLOBS))
        {
            let first = argument.text.split('/').next().unwrap_or_default();
            for folder in folders.iter().filter(|folder| !folder.contains(ANY)) {
                if self
                    .matches_of(&join(folder, first))
                    .iter()
                    .any(|path| path.rsplit('/').next().is_some_and(|name| name.starts_with('-')))
                {
                    self.current.doubt("its glob matches a file whose name starts with a dash");
                }
            }
        }
    }

    fn push_words(&mut self, words: &[Argument]) {
        let command = &mut self.current;
        if command.certain_words == command.words.len() {
            command.certain_words += words.iter().take_while(|word| !word.splits).count();
        }
        command.words.extend(words.iter().map(|word| word.text.clone()));
    }

    fn apply_options(&mut self, program: &Program, sorted: &Sorted, folders: &mut Folders) {
        for value in sorted
            .options
            .iter()
            .filter(|given| given.role == Some(OptionRole::Folder))
            .filter_map(|given| given.value.as_ref())
        {
            let target = if value.text.starts_with(ANY) { ANY.into() } else { value.text.clone() };
            *folders = Rc::new(folders.iter().map(|folder| join(folder, &target)).collect());
        }
        for given in &sorted.options {
            let name = shown(&given.name);
            match (given.role, &given.value) {
                (Some(OptionRole::Unknown), _) => self
                    .current
                    .doubt(format!("with `{name}` it runs code, or uses files, that cannot be known")),
                (Some(OptionRole::InPlace), Some(suffix)) if suffix.text.contains(['/', '*', ANY]) => {
                    self.current.doubt("its backups could go anywhere")
                }
                (Some(OptionRole::Write), Some(path)) if path.text != "-" => {
                    self.touch(path, folders, Access::Write, Reach::Entry)
                }
                (Some(OptionRole::Read | OptionRole::NameAndRead | OptionRole::ScriptFile), Some(path))
                    if path.text != "-" =>
                {
                    self.touch(path, folders, Access::Read, Reach::Content);
                }
                (Some(OptionRole::Names), Some(glob)) if !glob.text.starts_with('!') => {
                    let names = Argument::new(format!("{BELOW}/{}", marks::unquoted(&glob.text)));
                    self.touch(&names, folders, Access::Read, Reach::Guess);
                }
                (Some(OptionRole::Setting), Some(setting)) => {
                    let (key, value) = setting.text.split_once('=').unwrap_or((&setting.text, ""));
                    if has_marks(key)
                        || !(self.programs.is_harmless(key, value)
                            || self.programs.is_harmless(&name, &setting.text))
                    {
                        self.current.doubt(format!("the setting `{}` can change what it runs", shown(key)));
                    }
                }
                (Some(OptionRole::Maybe), Some(value)) => self.maybe_a_path(value, folders),
                (None, Some(value)) => {
                    self.maybe_a_path(value, folders);
                    if self.current.described && (program.about.runs_code || program.about.writes_here) {
                        self.touch(value, folders, Access::Write, Reach::Guess);
                    }
                }
                _ => {}
            }
        }
        if self.current.open_ended && program.has_risky_options() {
            self.current.doubt("an argument that is not known could be any of its options");
        }
    }

    fn finish(&mut self, program: &Arc<Program>, mut sorted: Sorted, folders: &Folders) -> Stream {
        // In `sed -i '' …`, BSD takes the empty word for a suffix. GNU takes it for the script, and then changes nothing.
        if sorted.has(OptionRole::InPlace)
            && sorted.operands.first().is_some_and(|first| first.text.is_empty())
        {
            sorted.operands.remove(0);
        }
        let about = &program.about;
        self.current.runs_code |= about.runs_code;
        self.current.needs.add(&about.needs);
        self.current.scripts.extend(
            about.scripts.iter().flat_map(|script| folders.iter().map(move |folder| join(folder, script))),
        );
        let skipped = usize::from(
            program.operand_role(0) == OperandRole::Script
                && [OptionRole::Script, OptionRole::ScriptFile, OptionRole::NoScript]
                    .into_iter()
                    .any(|role| sorted.has(role)),
        );
        let roles = (skipped..).map(|position| program.operand_role(position));
        let operands: Vec<_> = sorted.operands.iter().copied().zip(roles).collect();
        let files: Vec<_> = operands
            .iter()
            .filter(|(_, role)| !matches!(role, OperandRole::Text | OperandRole::Script))
            .map(|(operand, _)| *operand)
            .collect();
        let names_its_files = !files.is_empty()
            && operands.iter().all(|(_, role)| !matches!(role, OperandRole::Maybe | OperandRole::Task));
        if about.runs_code || !(about.self_contained || about.wrapper || names_its_files) {
            self.work_in(folders, about.writes_here || about.runs_code);
        }
        self.operands(program, &sorted, &operands, folders);
        if let Some(language) = about.language
            && let Some(output) = self.language(language, &sorted, &operands, folders)
        {
            return output;
        }
        match sorted.rest {
            Some((role, ref inner)) => self.inner_command(program, role, inner, folders),
            None if about.operands.contains(&OperandRole::Program)
                && !sorted.options.iter().any(|given| given.role == Some(OptionRole::OptionalValue)) =>
            {
                self.current.doubt("it runs code from its input");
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
            self.touch(&Argument::new("."), folders, Access::Read, Reach::Content);
            for file in self.current.files[start..]
                .iter_mut()
                .filter(|file| writes && within(&file.path, workspace).is_none())
            {
                file.access = Access::Write;
            }
        }
    }

    fn operands(
        &mut self,
        program: &Program,
        sorted: &Sorted,
        operands: &[(&Argument, OperandRole)],
        folders: &Folders,
    ) {
        let uses_files =
            program.about.operands.iter().any(|role| *role != OperandRole::Text) && self.current.described;
        let values = sorted.options.iter().filter_map(|given| given.value.as_ref());
        if uses_files
            && values
                .chain(sorted.operands.iter().copied())
                .any(|argument| argument.splits && argument.text.contains(ANY))
        {
            self.current.doubt("an unquoted value that is not known could name any file");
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
                    if sorted.has(OptionRole::InPlace) || program.about.rewrites =>
                {
                    self.touch(operand, folders, Access::Read, Reach::Content);
                    self.touch(operand, folders, Access::Write, Reach::Entry);
                }
                OperandRole::Read => self.touch(operand, folders, Access::Read, Reach::Content),
                OperandRole::Write => self.touch(operand, folders, Access::Write, Reach::Entry),
                OperandRole::Delete => {
                    self.removes_files = true;
                    self.touch(operand, folders, Access::Write, Reach::Tree);
                }
                OperandRole::Maybe => self.maybe_a_path(operand, folders),
                OperandRole::Unknown => self
                    .current
                    .doubt(format!("what it does with `{}` cannot be known", shown(&operand.text))),
                _ => {}
            }
        }
        match program.operand_role(0) {
            role @ (OperandRole::Copy | OperandRole::Move) => {
                self.copy(sorted, role == OperandRole::Move, folders)
            }
            OperandRole::Task => self.tasks(sorted),
            _ => {}
        }
    }

    /// For a described program, an argument that leads out of the current folder is taken for a path.
    fn maybe_a_path(&mut self, argument: &Argument, folders: &Folders) {
        let text = &argument.text;
        if text.len() > 1024 || text.contains('\n') {
            return;
        }
        let after_separators = text
            .match_indices([':', '=', '@'])
            .take(4)
            .map(|(at, _)| &text[at + 1..])
            .filter(|rest| !rest.starts_with("//"));
        for (number, path) in std::iter::once(text.as_str()).chain(after_separators).enumerate() {
            let leaves = path.starts_with(['/', ANY]) || path.split('/').any(|component| component == "..");
            let is_path = leaves
                && self.current.described
                && (number == 0 || !path.starts_with(ANY))
                && !path.contains(' ');
            self.touch(
                &Argument::new(path),
                folders,
                Access::Read,
                if is_path { Reach::Content } else { Reach::Guess },
            );
        }
    }

    fn copy(&mut self, sorted: &Sorted, moves: bool, folders: &Folders) {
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
        self.touch(destination, folders, Access::Write, if surely_into { Reach::Entry } else { Reach::Tree });
        for source in sources {
            self.touch(source, folders, Access::Read, Reach::Tree);
            if moves {
                self.touch(source, folders, Access::Write, Reach::Tree);
            }
            // An earlier command may have made the destination a folder.
            let name = source.text.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
            self.touch(
                &Argument::new(format!("{}/{name}", destination.text)),
                folders,
                Access::Write,
                Reach::Tree,
            );
            if matches!(name, "." | "..")
                && folders.iter().any(|folder| {
                    self.surroundings
                        .resolve(&join(folder, &destination.text))
                        .is_some_and(|path| path == self.surroundings.workspace)
                })
            {
                self.current.doubt("it copies files that it does not name over the workspace");
            }
        }
    }

    /// `make test deploy` is two commands.
    fn tasks(&mut self, sorted: &Sorted) {
        let own = self.current.words.len() - sorted.operands.len();
        let all_certain = self.current.certain_words == self.current.words.len();
        self.current.words.truncate(own);
        let (settings, tasks): (Vec<&Argument>, Vec<_>) =
            // A number is the value of an option such as `-j`.
            sorted.operands.iter().filter(|operand| !super::state::is_number(&operand.text)).partition(|operand| operand.text.contains('='));
        for (name, value) in settings.iter().filter_map(|setting| setting.text.split_once('=')) {
            // The runner pastes the value into its own shell commands.
            if self.programs.is_risky_variable(name, value, self.surroundings.home)
                || !value.chars().all(|c| c.is_alphanumeric() || "_-./,".contains(c))
                || name.ends_with('!')
            {
                self.current.doubt(format!("the variable {} can change what it runs", shown(name)));
            }
        }
        let first = self.current.clone();
        self.spend(tasks.len() * first.arguments.len() * 50);
        if first.arguments.len() > 200 {
            self.current.certain_words = self.current.certain_words.min(own);
            return self.current.doubt("it names too many tasks");
        }
        for (number, task) in tasks.iter().enumerate() {
            let mut command = first.clone();
            command.arguments.retain(|argument| {
                *argument == task.text || tasks.iter().all(|other| other.text != *argument)
            });
            command.words.push(task.text.clone());
            command.certain_words = own + usize::from(all_certain || !task.splits);
            if number == 0 { self.current = command } else { self.commands.push(command) }
        }
        self.current.certain_words = self.current.certain_words.min(self.current.words.len());
    }

    fn inner_command(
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
                self.current.doubt(format!("the variable {} can change what programs run", shown(name)));
            }
            inner = &inner[1..];
        }
        match (role, inner) {
            (_, []) => Stream::Unknown,
            (OperandRole::Program, [script, ..]) => {
                if script.text == "-" || script.text.starts_with("/dev/") {
                    self.current.doubt("it runs code from its input");
                }
                self.push_words(inner);

                self.touch(script, folders, Access::Read, Reach::Content);
                self.current.scripts.extend(folders.iter().map(|folder| join(folder, &script.text)));
                inner[1..]
                    .iter()
                    .for_each(|argument| self.touch(argument, folders, Access::Read, Reach::Guess));
                Stream::Unknown
            }
            (OperandRole::Launch, _) => {
                let position = self.commands.len();
                self.wrapped(inner, folders, false);
                // The rule for the launcher sees the words and options of what it launches.
                let launched = self.commands.get(position).cloned().unwrap_or_default();
                self.push_words(&inner[..1]);
                let command = &mut self.current;
                command.certain_words +=
                    if command.certain_words == command.words.len() { launched.certain_words } else { 0 };
                command.words.extend(launched.words);
                command.options.extend(launched.options);
                command.open_ended |= launched.open_ended;
                command.needs.add(&launched.needs);
                Stream::Unknown
            }
            _ => {
                self.current.needs_rule &= !(program.about.wrapper && self.current.described);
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

    fn output(
        &mut self,
        program: &Program,
        sorted: &Sorted,
        files: &[&Argument],
        folders: &Folders,
    ) -> Stream {
        let about = &program.about;
        let is_in = |list: &str, name: &str| list.split_whitespace().any(|listed| listed == name);
        let lists = sorted.options.iter().any(|given| is_in(&about.lists_with, &given.name));
        let is_plain = sorted.options.iter().all(|given| {
            given.name == "-0"
                || is_in(&about.prints_with, &given.name)
                || is_in(&about.lists_with, &given.name)
        });
        let texts: Vec<_> = sorted.operands.iter().map(|operand| operand.text.as_str()).collect();
        let is_simple = |text: &&str| {
            text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./~^@{}:".contains(c) || c == WORD)
                && !text.starts_with('-')
        };
        let text = |text: String| Stream::Text(text.into());
        match if lists { Some(Prints::Paths) } else { about.prints }.filter(|_| is_plain) {
            Some(Prints::Paths) if files.is_empty() || about.operands.contains(&OperandRole::Maybe) => {
                Stream::Lines(Rc::new(vec![BELOW.into()]))
            }
            Some(Prints::Paths) => Stream::Lines(Rc::new(
                files.iter().map(|file| self.at_or_below(&file.text, folders)).collect(),
            )),
            // `ls folder` prints bare names, and `ls *.rs` prints paths.
            Some(Prints::Names)
                if !files.is_empty() && files.iter().all(|file| file.text.contains(GLOBS)) =>
            {
                Stream::Lines(Rc::new(texts.iter().map(|text| (*text).to_owned()).collect()))
            }
            Some(Prints::Names) if files.is_empty() => Stream::Lines(Rc::new(vec![marks::STAR.into()])),
            Some(Prints::Input)
                if files.is_empty()
                    && !matches!(self.input, Stream::Inherited)
                    && (matches!(self.input, Stream::Lines(_))
                        || (about.prints_with.trim().is_empty() && sorted.options.is_empty())) =>
            {
                self.input.clone()
            }
            Some(Prints::Arguments) if !sorted.separated && !texts.iter().any(|text| text.contains('\\')) => {
                text(texts.join(" "))
            }
            Some(Prints::Word) if sorted.options.iter().any(|given| given.name == "--show-toplevel") => {
                match &folders[..] {
                    [only] if texts.is_empty() && sorted.options.len() == 1 && !has_marks(only) => {
                        text(self.top_of_repository(only))
                    }
                    _ => Stream::Unknown,
                }
            }
            Some(Prints::Words) if texts.iter().all(is_simple) => Stream::Lines(Rc::new(vec![WORD.into()])),
            Some(Prints::Word) if texts.iter().all(is_simple) => text(WORD.into()),
            Some(Prints::Number) if files.is_empty() => text(NUMBER.into()),
            Some(Prints::Date) if matches!(texts[..], [format] if is_numeric_date(format)) => {
                text(NUMBER.into())
            }
            Some(Prints::Folder) if folders.len() == 1 => text(folders[0].clone()),
            Some(Prints::TemporaryPath) if texts.is_empty() => {
                text(format!("{}/tmp.{NUMBER}", self.surroundings.tmpdir.unwrap_or("/tmp")))
            }
            _ => Stream::Unknown,
        }
    }

    /// Without a repository git prints nothing, and `cd ""` stays where it is.
    fn top_of_repository(&self, folder: &str) -> String {
        let mut above = std::path::Path::new(folder).ancestors().filter_map(|folder| folder.to_str());
        above
            .find(|folder| self.surroundings.files.link(&join(folder, ".git")).is_some())
            .unwrap_or(folder)
            .to_owned()
    }

    fn at_or_below(&self, path: &str, folders: &Folders) -> String {
        let is_file = |folder: &String| {
            let full = join(folder, path);
            self.surroundings.files.link(&full).is_some() && !self.surroundings.files.is_folder(&full)
        };
        if folders.iter().all(is_file) {
            path.to_owned()
        } else {
            format!("{}/{BELOW}", path.trim_end_matches('/'))
        }
    }
}

fn is_numeric_date(format: &str) -> bool {
    let mut fields = format.strip_prefix('+').unwrap_or("?").split('%');
    let is_filler = |text: &str| text.chars().all(|c| c == '-' || c == '_');
    fields.next() == Some("")
        && fields.all(|field| field.strip_prefix(|c| "YymdHMSsNF".contains(c)).is_some_and(is_filler))
}
