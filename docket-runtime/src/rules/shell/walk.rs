//! Follows a script through its lists, pipes, branches, loops and functions, taking every path.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use brush_parser::ast::{self, CommandPrefixOrSuffixItem as Item, CompoundCommand as Compound};

use super::placeholders::{ANY, Argument, has_placeholders};
use super::state::{Flow, Function, State, Stream};
use super::syntax::{DEEPEST, Redirect, Role, Script, Unparsed, Word};
use super::{Access, Command, Effects, PathScope, Programs, Surroundings};

/// Work allowed for one line, counted in bytes expanded and in commands. Loops and functions could otherwise multiply it.
const FUEL: usize = 4 << 20;
const FUEL_PER_COMMAND: usize = 200;
const MOST_NAMES: usize = 256;
const DEEPEST_TRIAL: usize = 3;

pub(super) struct Walk<'a> {
    pub(super) programs: &'a Programs,
    pub(super) surroundings: &'a Surroundings<'a>,
    pub(super) commands: Vec<Command>,
    /// The command that is being read.
    pub(super) current: Command,
    pub(super) input: Stream,
    /// The states at each `break`, `continue` and `return` so far.
    pub(super) jumped: Option<State>,
    /// The variables that the running function has made its own.
    pub(super) locals: Vec<String>,
    /// Whether a folder that exists now may be gone by the time that it is used.
    pub(super) removes_files: bool,
    pub(super) in_function: bool,
    /// What has been set that may turn git hooks off, in words for a person.
    pub(super) hook_switches: Vec<String>,
    pub(super) pushed_folders: BTreeSet<String>,
    /// How many trials this walk is inside of.
    pub(super) trials: usize,
    functions: Vec<(Function, State)>,
    depth: usize,
    fuel: usize,
    too_deep: bool,
}

impl<'a> Walk<'a> {
    pub(super) fn new(programs: &'a Programs, surroundings: &'a Surroundings<'a>) -> Self {
        Self {
            programs,
            surroundings,
            commands: Vec::new(),
            current: Command::default(),
            input: Stream::Inherited,
            jumped: None,
            locals: Vec::new(),
            removes_files: false,
            in_function: false,
            hook_switches: Vec::new(),
            pushed_folders: BTreeSet::new(),
            trials: 0,
            functions: Vec::new(),
            depth: 0,
            fuel: FUEL,
            too_deep: false,
        }
    }

    pub(super) fn line(mut self, line: &str) -> Result<Effects, String> {
        self.part(line.into(), |walk| {
            if has_placeholders(line) {
                return walk.mark_unreadable("it holds control characters");
            }
            walk.text(line, State::new(Rc::new(vec![walk.surroundings.folder.to_owned()])), true);
            // A function that the line does not call may be called by the shell, or by a later line.
            while let Some((function, state)) = walk.functions.pop() {
                if !function.0.2.get() {
                    walk.call(&function, None, state);
                }
            }
            if walk.fuel == 0 {
                walk.mark_unreadable("it is too long or too repetitive to follow");
            }
        });
        if self.too_deep {
            return Err(format!(
                "the command is nested deeper than the limit of {DEEPEST} levels, or 4 for `case`; simplify it"
            ));
        }
        Ok(Effects { commands: self.commands })
    }

    /// Counts work against the line's budget, and returns false once that is spent.
    pub(super) fn spend(&mut self, work: usize) -> bool {
        self.fuel = self.fuel.saturating_sub(work);
        self.fuel > 0
    }

    /// Runs `read` with a new current command, and keeps that if there is anything to say about it.
    pub(super) fn part<T>(&mut self, source: Arc<str>, read: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.current, Command { source, ..Command::default() });
        let position = self.commands.len();
        let result = read(self);
        let command = std::mem::replace(&mut self.current, outer);
        if !command.program.is_empty() || !command.files.is_empty() || command.unknown.is_some() {
            self.commands.insert(position, command);
        }
        result
    }

    /// Follows what the current command may run, and keeps only what that does at the boundary.
    pub(super) fn trial(&mut self, read: impl FnOnce(&mut Self)) {
        if self.trials >= DEEPEST_TRIAL || !self.spend(FUEL_PER_COMMAND) {
            return;
        }
        let mut trial = Self {
            input: self.input.clone(),
            hook_switches: self.hook_switches.clone(),
            trials: self.trials + 1,
            depth: self.depth,
            fuel: self.fuel,
            ..Self::new(self.programs, self.surroundings)
        };
        trial.part(self.current.source.clone(), read);
        self.fuel = trial.fuel;
        for command in &trial.commands {
            self.current.answer_for(command);
            if command.crosses.is_some() {
                self.current.needs.add(&command.needs);
            }
        }
    }

    /// Runs `read` one level further in, if the limits allow.
    pub(super) fn deeper<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> Option<T> {
        if self.depth >= 2 * DEEPEST {
            (self.too_deep, self.fuel) = (true, 0);
        }
        self.spend(1).then(|| {
            self.depth += 1;
            let result = read(self);
            self.depth -= 1;
            result
        })
    }

    /// Parses and follows text that the shell will run: the line itself, or the argument of `bash -c`.
    pub(super) fn text(&mut self, text: &str, state: State, is_bash: bool) -> Flow {
        match self.spend(text.len()).then(|| Script::parse(text, self.depth / 2)) {
            Some(Ok(script)) => {
                if script.needs_bash && !is_bash {
                    self.current.mark_unknown("it uses bash's syntax in another shell");
                }
                return self.script(&Rc::new(script), state);
            }
            Some(Err(Unparsed::TooDeep)) => self.too_deep = true,
            Some(Err(Unparsed::Unreadable(why, at))) => {
                let (line, column) = crate::base::json::position(text, at);
                self.mark_unreadable(format!("{why} (line {line}, column {column})"));
                self.lines_of(text, &state);
            }
            None => {}
        }
        Flow::of(state)
    }

    /// Bash runs the lines before a syntax error, so rules that restrict should still see them.
    fn lines_of(&mut self, text: &str, state: &State) {
        for line in text.lines().take(1000).filter(|line| line.len() < text.len()) {
            if let Ok(script) = Script::parse(line, self.depth / 2) {
                self.script(&Rc::new(script), state.clone());
            }
        }
    }

    pub(super) fn script(&mut self, script: &Rc<Script>, state: State) -> Flow {
        self.items(script, script.program.complete_commands.iter().flat_map(|list| &list.0), state)
    }

    /// Follows a subshell. Its changes to variables and to the folder do not outlast it, and neither
    /// does a `break` or a `return`.
    pub(super) fn subshell<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let outer = (self.jumped.take(), self.locals.len(), self.input.clone());
        let result = read(self);
        (self.jumped, self.input) = (outer.0, outer.2);
        self.locals.truncate(outer.1);
        result
    }

    fn list(&mut self, script: &Rc<Script>, list: &ast::CompoundList, state: State) -> Flow {
        self.items(script, list.0.iter(), state)
    }

    fn items<'l>(
        &mut self,
        script: &Rc<Script>,
        items: impl Iterator<Item = &'l ast::CompoundListItem>,
        state: State,
    ) -> Flow {
        let mut flow = Flow::of(state.clone());
        let walked = self.deeper(|walk| {
            for (number, ast::CompoundListItem(chain, separator)) in items.enumerate() {
                let state = flow.either();
                flow = match separator {
                    ast::SeparatorOperator::Sequence => walk.chain(script, chain, state),
                    ast::SeparatorOperator::Async => {
                        walk.subshell(|walk| walk.chain(script, chain, state.clone()));
                        Flow::of(state)
                    }
                };
                if number > 0 {
                    flow.output = Stream::Unknown;
                }
            }
            flow
        });
        walked.unwrap_or_else(|| Flow::of(state))
    }

    fn chain(&mut self, script: &Rc<Script>, chain: &ast::AndOrList, state: State) -> Flow {
        let mut flow = self.pipeline(script, &chain.first, state);
        for link in &chain.additional {
            flow = match link {
                ast::AndOr::And(next) => {
                    let next = self.pipeline(script, next, flow.succeeded.clone());
                    flow.and(next)
                }
                ast::AndOr::Or(next) => {
                    let next = self.pipeline(script, next, flow.failed.clone());
                    flow.negated().and(next.negated()).negated()
                }
            };
        }
        flow
    }

    fn pipeline(&mut self, script: &Rc<Script>, pipeline: &ast::Pipeline, state: State) -> Flow {
        let flow = match pipeline.seq.as_slice() {
            [only] => self.command(script, only, state),
            several => {
                let output = several.iter().fold(self.input.clone(), |input, command| {
                    self.subshell(|walk| {
                        walk.input = input;
                        walk.command(script, command, state.clone()).output
                    })
                });
                Flow::of(state).printing(output)
            }
        };
        if pipeline.bang { flow.negated() } else { flow }
    }

    fn command(&mut self, script: &Rc<Script>, command: &ast::Command, mut state: State) -> Flow {
        if !self.spend(FUEL_PER_COMMAND + 4 * (state.variables.len() + state.functions.len())) {
            return Flow::of(state);
        }
        match command {
            ast::Command::Simple(simple) => self.simple(script, simple, state),
            ast::Command::Compound(compound, redirects) => {
                self.redirected(script, compound, redirects.as_ref(), state)
            }
            ast::Command::Function(definition) => {
                let function = Function(Rc::new((script.clone(), definition.body.clone(), false.into())));
                self.spend(script.text.len().min(4096));
                match script
                    .word(&definition.fname.value)
                    .unquoted_text()
                    .filter(|_| state.functions.len() < MOST_NAMES)
                {
                    Some(name) if !name.starts_with("command_not_found") => drop(
                        Rc::make_mut(&mut state.functions).insert(name.to_owned(), Some(function.clone())),
                    ),
                    _ => self.current.mark_unknown("it defines a function that cannot be followed"),
                }
                self.functions.push((function, state.clone()));
                Flow::of(state)
            }
            ast::Command::ExtendedTest(..) => {
                self.mark_unreadable("it has a test that cannot be followed");
                Flow::of(state)
            }
        }
    }

    pub(super) fn call(
        &mut self,
        function: &Function,
        arguments: Option<Vec<Argument>>,
        state: State,
    ) -> Flow {
        let (script, ast::FunctionBody(body, redirects), called) = &*function.0;
        called.set(true);
        let mut inside = State {
            arguments: arguments
                .filter(|all| {
                    all.iter().all(|one| !one.splits && !one.text.contains(super::placeholders::GLOBS))
                })
                .map(Rc::new),
            ..state.clone()
        };
        // A call from its own body is then unknown, not followed for ever.
        Rc::make_mut(&mut inside.functions)
            .values_mut()
            .for_each(|other| drop(other.take_if(|other| other == function)));
        let (defined, outer_locals, outer_jumps) =
            (inside.functions.clone(), self.locals.len(), self.jumped.take());
        let was_in_function = std::mem::replace(&mut self.in_function, true);
        let ended = self.redirected(script, body, redirects.as_ref(), inside).either();
        self.in_function = was_in_function;
        let mut after = self.jumped.iter().fold(ended, State::merged);
        self.jumped = outer_jumps;
        for name in self.locals.split_off(outer_locals) {
            Rc::make_mut(&mut after.variables).insert(name, ANY.to_string().into());
        }
        after.functions = if after.functions == defined { state.functions } else { after.functions };
        Flow::of(State { arguments: state.arguments, ..after })
    }

    fn redirected(
        &mut self,
        script: &Rc<Script>,
        compound: &Compound,
        redirects: Option<&ast::RedirectList>,
        mut state: State,
    ) -> Flow {
        let targets: Vec<_> = redirects
            .iter()
            .flat_map(|list| &list.0)
            .filter_map(|redirect| target_of(script, redirect))
            .collect();
        let input = self.input.clone();
        if !targets.is_empty() {
            self.part(source_of(script, &targets), |walk| {
                targets.iter().for_each(|target| _ = walk.redirect(target, &mut state))
            });
        }
        let mut flow = self.compound(script, compound, state.clone());
        self.input = input;
        if !targets.is_empty() {
            // If a redirection fails, nothing inside runs.
            flow = Flow::of(flow.either().merged(&state));
        }
        flow.printing(Stream::Unknown)
    }

    fn compound(&mut self, script: &Rc<Script>, compound: &Compound, mut state: State) -> Flow {
        match compound {
            Compound::BraceGroup(group) => return self.list(script, &group.list, state),
            Compound::Subshell(subshell) => {
                drop(self.subshell(|walk| walk.list(script, &subshell.list, state.clone())))
            }
            Compound::IfClause(clause) => {
                let others =
                    clause.elses.iter().flatten().map(|other| (other.condition.as_ref(), &other.body));
                let mut ends = Vec::new();
                for (condition, body) in
                    std::iter::once((Some(&clause.condition), &clause.then)).chain(others)
                {
                    let tested = condition.map_or_else(
                        || Flow::of(state.clone()),
                        |condition| self.list(script, condition, state.clone()),
                    );
                    ends.push(self.list(script, body, tested.succeeded).either());
                    state = if condition.is_some() { tested.failed } else { ends[ends.len() - 1].clone() };
                }
                state = ends.iter().fold(state, State::merged);
            }
            Compound::CaseClause(clause) => {
                let patterns = clause.cases.iter().flat_map(|case| &case.patterns);
                for word in
                    std::iter::once(&clause.value).chain(patterns).map(|word| script.word(&word.value))
                {
                    let before = state.clone();
                    self.part(source_of(script, &[word]), |walk| walk.value(&word.parts, &mut state));
                    state = state.merged(&before);
                }
                // One branch may fall through into the next.
                for body in clause.cases.iter().filter_map(|case| case.cmd.as_ref()) {
                    state = self.list(script, body, state.clone()).either().merged(&state);
                }
            }
            Compound::WhileClause(clause) | Compound::UntilClause(clause) => {
                let mut exits = state.clone();
                state = self.repeat(state, |walk, state| {
                    let tested = walk.list(script, &clause.0, state);
                    let tested =
                        if matches!(compound, Compound::UntilClause(_)) { tested.negated() } else { tested };
                    exits = tested.failed.merged(&exits);
                    walk.list(script, &clause.1.list, tested.succeeded).either()
                });
                state = state.merged(&exits);
            }
            Compound::ForClause(clause) => state = self.for_loop(script, clause, state),
            Compound::Arithmetic(_) | Compound::ArithmeticForClause(_) | Compound::Coprocess(_) => {
                self.mark_unreadable("it has a block that cannot be followed")
            }
        }
        Flow::of(state)
    }

    fn for_loop(&mut self, script: &Rc<Script>, clause: &ast::ForClauseCommand, mut state: State) -> State {
        let head = script.word(&clause.variable_name);
        let body = |walk: &mut Self, state| walk.list(script, &clause.body.list, state).either();
        if head.role == Role::Arithmetic {
            let step = |walk: &mut Self, state: &mut State| {
                walk.part(source_of(script, &[head]), |walk| walk.arithmetic_parts(&head.parts, state))
            };
            step(self, &mut state);
            return self.repeat(state, |walk, state| {
                let mut after = body(walk, state.clone());
                // Only the first clause may set a variable that is no number yet, and it does not run again.
                walk.part(source_of(script, &[head]), |walk| {
                    let text = walk.value(&head.parts, &mut after);
                    walk.arithmetic(text.split_once(';').map_or("", |(_, rest)| rest), &mut after);
                });
                after
            });
        }
        let words: Vec<_> = clause.values.iter().flatten().map(|word| script.word(&word.value)).collect();
        let source = source_of(script, &[&[head], &words[..]].concat());
        let mut items = self.part(source.clone(), |walk| {
            words.iter().flat_map(|word| walk.fields(word, &mut state)).collect::<Vec<_>>()
        });
        if items.is_empty() {
            items.push(Argument::new(ANY));
        }
        let round = |walk: &mut Self, item: &Argument, mut state: State| {
            walk.part(source.clone(), |walk| {
                walk.assign(head.unquoted_text().unwrap_or_default(), &item.text, &mut state)
            });
            body(walk, state)
        };
        if clause.values.is_some() && items.iter().all(|item| item.known().is_some()) {
            let mut ended = state.clone();
            for item in &items {
                ended = round(self, item, ended);
                ended = self.jumped.iter().fold(ended, State::merged);
            }
            return ended;
        }
        self.repeat(state, |walk, state| {
            items.iter().fold(state.clone(), |all, item| all.merged(&round(walk, item, state.clone())))
        })
    }

    /// Runs a loop's body until nothing more changes. Each round can only make the state less known.
    fn repeat(&mut self, mut state: State, mut body: impl FnMut(&mut Self, State) -> State) -> State {
        loop {
            let ended = body(self, state.clone());
            let next = self.jumped.iter().fold(ended, State::merged).merged(&state);
            if next == state || !self.spend(1) {
                return next;
            }
            state = next;
        }
    }

    fn simple(&mut self, script: &Rc<Script>, simple: &ast::SimpleCommand, mut state: State) -> Flow {
        let word_of = |item: &Item| match item {
            Item::IoRedirect(redirect) => target_of(script, redirect),
            Item::Word(word) | Item::AssignmentWord(_, word) => Some(script.word(&word.value)),
            Item::ProcessSubstitution(..) => None,
        };
        let name = simple.word_or_name.as_ref().map(|word| Some(script.word(&word.value)));
        let (prefix, suffix) = (
            simple.prefix.iter().flat_map(|items| &items.0),
            simple.suffix.iter().flat_map(|items| &items.0),
        );
        let Some(all) =
            prefix.map(word_of).chain(name).chain(suffix.map(word_of)).collect::<Option<Vec<_>>>()
        else {
            self.mark_unreadable("it has a redirection that cannot be followed");
            return Flow::of(state);
        };
        let (redirects, words): (Vec<&Word>, Vec<&Word>) =
            all.iter().partition(|word| matches!(word.role, Role::Redirect(..)));
        let (assignments, words) =
            words.split_at(words.iter().take_while(|word| word.assignment().is_some()).count());
        let (input, before) = (self.input.clone(), state.clone());
        let source = source_of(script, &all);
        self.spend(source.len());
        let flow = self.part(source, |walk| {
            let arguments = walk.arguments(words, &mut state);
            let mut inside = state.clone();
            if arguments.is_empty() {
                assignments.iter().for_each(|word| walk.assignment(word, &mut inside));
                state = inside.clone();
            }
            let keeps_output = redirects.iter().filter(|word| !walk.redirect(word, &mut state)).count() == 0;
            let mut flow = if arguments.is_empty() {
                Flow::of(state)
            } else {
                inside = state.clone();
                // Before `read`, IFS only says how that one line is split.
                let splits_a_line = |word: &&Word| {
                    arguments[0].text == "read"
                        && state.functions.is_empty()
                        && word.unquoted_text().is_some_and(|text| text.starts_with("IFS="))
                };
                let assignments: Vec<_> =
                    assignments.iter().copied().filter(|word| !splits_a_line(word)).collect();
                let outer_switches = walk.hook_switches.len();
                assignments.iter().for_each(|word| walk.assignment(word, &mut inside));
                let own_switches = outer_switches..walk.hook_switches.len();
                let are_temporary = super::checks::ends_assignments(&arguments[0].text);
                let flow = walk.run(arguments, inside);
                if are_temporary {
                    walk.hook_switches.drain(own_switches);
                }
                // Whether `X=1 command` leaves X set depends on the command and on the shell's mode.
                let undo = |after: State| {
                    if assignments.is_empty() {
                        after
                    } else {
                        State { folders: after.folders.clone(), ..after.merged(&state) }
                    }
                };
                Flow { succeeded: undo(flow.succeeded), failed: undo(flow.failed), ..flow }
            };
            if !redirects.is_empty() {
                (flow.failed, flow.can.1) = (flow.failed.merged(&before), true);
            }
            if keeps_output { flow } else { flow.printing(Stream::Unknown) }
        });
        self.input = input;
        flow
    }

    /// False if it changes what the command's output holds.
    fn redirect(&mut self, target: &Word, state: &mut State) -> bool {
        let Role::Redirect(descriptor, kind) = target.role else { return true };
        if descriptor == 0 {
            self.input = Stream::Unknown;
        }
        if kind == Redirect::Text {
            let text = self.value(&target.parts, state);
            if descriptor == 0 {
                self.input = Stream::Text(text.into());
            }
            return descriptor != 1;
        }
        let mut keeps_output = descriptor != 1;
        for path in self.fields(target, state) {
            let accesses: &[Access] = match (kind, path.text.as_str()) {
                (Redirect::Duplicate, "1" | "2" | "-") if descriptor != 0 => &[],
                (Redirect::Duplicate, other)
                    if other.starts_with(|c: char| c.is_ascii_digit() || c == '-') =>
                {
                    self.current.mark_unknown("it redirects to a descriptor that cannot be followed");
                    &[]
                }
                (Redirect::Read, _) if descriptor == 0 => &[Access::Read],
                // Through /dev/stdout, a file that was opened for reading can be opened again for writing.
                (Redirect::Read | Redirect::ReadWrite, _) => &[Access::Read, Access::Write],
                _ => &[Access::Write],
            };
            keeps_output &= descriptor == 0 || path.text == "/dev/null";
            accesses.iter().for_each(|access| self.touch(&path, &state.folders, *access, PathScope::Content));
        }
        keeps_output
    }

    pub(super) fn assign(&mut self, name: &str, value: &str, state: &mut State) {
        if !super::syntax::is_name(name) || state.variables.len() >= MOST_NAMES {
            return self.current.mark_unknown("it sets a variable that cannot be followed");
        }
        if self.programs.is_risky_variable(name, value, self.surroundings.home) {
            self.current.mark_unknown(format!("the variable {name} can change what programs run"));
        }
        self.note_variable(name, value);
        Rc::make_mut(&mut state.variables).insert(name.to_owned(), value.into());
    }
}

fn target_of<'s>(script: &'s Script, redirect: &ast::IoRedirect) -> Option<&'s Word> {
    match redirect {
        ast::IoRedirect::File(_, _, ast::IoFileRedirectTarget::Filename(word)) => {
            Some(script.word(&word.value))
        }
        _ => None,
    }
}

fn source_of(script: &Script, words: &[&Word]) -> Arc<str> {
    words
        .first()
        .zip(words.last())
        .map_or("", |(first, last)| &script.text[first.at.start..last.at.end])
        .into()
}
