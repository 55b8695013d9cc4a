//! The commands that change the shell's own state.

use std::rc::Rc;

use super::paths::{join, tidy};
use super::placeholders::{self, ANY, Argument, CLASS, GLOBS, has_placeholders};
use super::state::{Flow, MOST_FOLDERS, State, Stream};
use super::walk::Walk;

pub(super) const DECLARERS: &[&str] = &["export", "local", "declare", "typeset", "readonly"];
/// They change how later commands are read or found, or set variables in ways that are not followed.
const NOT_FOLLOWED: &[&str] = &[
    "alias",
    "bind",
    "compgen",
    "complete",
    "enable",
    "fc",
    "getopts",
    "hash",
    "history",
    "jobs",
    "mapfile",
    "readarray",
    "shopt",
    "pushd",
    "popd",
];

impl Walk<'_> {
    /// Runs a simple command in this shell: a function, a builtin or a program.
    pub(super) fn run(&mut self, arguments: Vec<Argument>, state: State) -> Flow {
        match state.functions.get(&arguments[0].text).cloned() {
            Some(Some(function)) => return self.call(&function, Some(arguments[1..].to_vec()), state),
            Some(None) => {
                self.current.mark_unknown("it calls a function that is recursive, or not always defined")
            }
            None => {}
        }
        self.builtin_or_program(&arguments, state)
    }

    fn builtin_or_program(&mut self, arguments: &[Argument], mut state: State) -> Flow {
        let name = placeholders::shown(&arguments[0].text);
        let rest = &arguments[1..];
        let first = rest.first().map_or("", |argument| argument.text.as_str());
        let mut needs_rule = false;
        let flow = match &*name {
            "cd" => self.change_folder(rest, state),
            "pushd" if rest.len() == 1 && !first.starts_with(['+', '-']) => {
                self.pushed_folders.extend(state.folders.iter().cloned());
                self.change_folder(rest, state)
            }
            ":" | "true" | "false" => Flow::of(state),
            "wait" | "jobs" | "disown" if rest.iter().all(only_picks_jobs) => Flow::of(state),
            "exit" if rest.is_empty() || (rest.len() == 1 && super::state::is_number(first)) => {
                Flow { can: (false, false), ..Flow::of(state) }
            }
            "exit" | "break" | "continue" | "return" => {
                self.jumped = Some(self.jumped.iter().fold(state.clone(), State::merged));
                Flow::of(state)
            }
            "shift" => Flow::of(State { arguments: None, ..state }),
            "command" | "builtin" | "exec" if !rest.is_empty() && !first.starts_with('-') => {
                let source = self.current.source.clone();
                let inner = self
                    .deeper(|walk| walk.part(source, |walk| walk.builtin_or_program(rest, state.clone())));
                inner.unwrap_or_else(|| Flow::of(state))
            }
            "test" | "[" | "set" | "read" | "unset" | "let" | "export" | "local" | "declare" | "typeset"
            | "readonly" => {
                match &*name {
                    "test" | "[" => self.test(rest),
                    "set" => self.set(rest),
                    "read" => self.read(rest, &mut state),
                    "unset" => rest
                        .iter()
                        .filter(|name| name.text != "-v")
                        .for_each(|name| self.unset(&name.text, &mut state)),
                    "let" => rest.iter().for_each(|expression| self.arithmetic(&expression.text, &mut state)),
                    declarer => self.declare(declarer, rest, &mut state),
                }
                Flow::of(state)
            }
            "eval" | "trap" => {
                needs_rule = true;
                let code: Vec<_> = rest
                    .iter()
                    .take(if name == "trap" { 1 } else { usize::MAX })
                    .map(|argument| argument.text.as_str())
                    .collect();
                if name == "trap" || code.iter().any(|text| has_placeholders(text)) {
                    self.current.mark_unknown("what it will run cannot be known beforehand");
                    self.current.inline_code.push(code.join(" "));
                }
                self.text(&placeholders::shown(&code.join(" ")), state, true)
            }
            "source" | "." if !rest.is_empty() => {
                self.run_script(rest, &state.folders);
                Rc::make_mut(&mut state.variables)
                    .values_mut()
                    .for_each(|value| *value = ANY.to_string().into());
                return Flow::of(state);
            }
            _ => {
                let sets_a_variable = name == "printf"
                    && (first.starts_with("-v")
                        || rest.first().is_some_and(Argument::may_be_an_option)
                        || first.contains("%n"));
                if NOT_FOLLOWED.contains(&&*name)
                    || sets_a_variable
                    || matches!(&*name, "wait" | "exec" | "builtin")
                {
                    self.current.mark_unknown("it changes the shell in a way that is not followed");
                }
                let output = self.program(arguments, &state.folders, true);
                if name == "popd" {
                    state = self.after_popd(state);
                }
                return Flow::of(state).printing(output);
            }
        };
        self.name_command(&name, rest, needs_rule);
        flow
    }

    /// The stack is not followed, so the shell may be in any folder that a `pushd` has left.
    fn after_popd(&self, state: State) -> State {
        let pushed: Vec<_> = self.pushed_folders.iter().take(MOST_FOLDERS + 1).cloned().collect();
        let folders = if (1..=MOST_FOLDERS).contains(&pushed.len()) { pushed } else { vec![ANY.into()] };
        State { folders: Rc::new(folders), ..state }
    }

    fn name_command(&mut self, name: &str, arguments: &[Argument], needs_rule: bool) {
        let command = &mut self.current;
        command.program = name.to_owned();
        command.arguments = arguments.iter().map(|argument| argument.text.clone()).collect();
        command.words.clone_from(&command.arguments);
        (command.certain_words, command.described, command.needs_rule) = (arguments.len(), true, needs_rule);
    }

    fn change_folder(&mut self, arguments: &[Argument], state: State) -> Flow {
        let target = match arguments {
            [] => self.variable("HOME", &state),
            [only] if !only.text.starts_with('-') && !only.splits => only.text.clone(),
            [dashes, only] if dashes.text == "--" && only.text != "-" && !only.splits => only.text.clone(),
            _ => ANY.into(),
        };
        let mut folders = Vec::new();
        for folder in state.folders.iter() {
            let full = join(folder, &target);
            if full.contains(ANY) || (has_placeholders(&full) && full.contains("..")) {
                folders.push(ANY.into());
                continue;
            }
            // Bash removes `..` as text, and follows links first only if that fails.
            let named = tidy(&full);
            let physical = target.contains("..").then(|| self.surroundings.resolve(&full)).flatten();
            folders.extend(
                physical.filter(|physical| self.surroundings.resolve(&named).as_ref() != Some(physical)),
            );
            folders.push(named);
        }
        let exists = |folder: &String| !has_placeholders(folder) && self.surroundings.files.is_folder(folder);
        let can_fail = self.removes_files
            || target.contains("/..") && !target.starts_with("..")
            || !folders.iter().all(exists);
        Flow {
            succeeded: State { folders: Rc::new(folders), ..state.clone() },
            failed: state,
            can: (true, can_fail),
            output: Stream::Unknown,
        }
    }

    /// `test -v 'a[$(…)]'` runs a command, so no argument may become that `-v`.
    fn test(&mut self, arguments: &[Argument]) {
        let may_run = |pair: &[Argument]| {
            (pair[0].text == "-v" || pair[0].text.starts_with(ANY))
                && pair[1].text.contains([ANY, '[', CLASS])
        };
        if arguments.iter().any(|argument| argument.splits) || arguments.windows(2).any(may_run) {
            self.current.mark_unknown("an unquoted or unknown value in a test can run commands");
        }
    }

    fn set(&mut self, arguments: &[Argument]) {
        let is_harmless = |text: &str| match text.strip_prefix(['-', '+']) {
            Some(letters) => !letters.is_empty() && letters.chars().all(|letter| "euxvoE".contains(letter)),
            None => ["pipefail", "errexit", "nounset", "xtrace"].contains(&text),
        };
        let names_follow_o = arguments.iter().enumerate().all(|(at, argument)| {
            argument.text.starts_with(['-', '+']) || (at > 0 && arguments[at - 1].text.ends_with('o'))
        });
        if arguments.is_empty()
            || !names_follow_o
            || !arguments.iter().all(|argument| is_harmless(&argument.text))
        {
            self.current.mark_unknown("it prints the variables, or changes how the shell reads commands");
        }
    }

    fn read(&mut self, arguments: &[Argument], state: &mut State) {
        let names: Vec<_> =
            arguments.iter().map(|argument| argument.text.as_str()).filter(|text| *text != "-r").collect();
        let value = match (&self.input, names.len()) {
            (Stream::Lines(lines), 1) if lines.len() == 1 => lines[0].clone(),
            _ => ANY.into(),
        };
        names
            .iter()
            .chain(names.is_empty().then_some(&"REPLY"))
            .for_each(|name| self.assign(name, &value, state));
    }

    fn unset(&mut self, name: &str, state: &mut State) {
        if state.functions.contains_key(name) {
            self.current.mark_unknown("it removes a function");
        }
        // Unsetting a local variable uncovers the outer one.
        let value =
            if self.locals.iter().any(|local| local == name) { ANY.to_string() } else { String::new() };
        self.assign(name, &value, state);
    }

    fn declare(&mut self, declarer: &str, arguments: &[Argument], state: &mut State) {
        if arguments.is_empty() || declarer == "readonly" {
            self.current.mark_unknown("it prints variables, or fixes them");
        }
        for Argument { text, splits } in arguments {
            let (name, value) =
                text.split_once('=').map_or((text.as_str(), None), |(name, value)| (name, Some(value)));
            // To a variable that is an array, these assign a value in parentheses as a list, and expand it.
            let may_be_a_list = declarer != "export"
                && value.is_some_and(|value| value.starts_with(['(', ANY]))
                && state.variables.get(name).is_some_and(|old| old.contains(ANY));
            if *splits || may_be_a_list || name.contains(GLOBS) || !super::syntax::is_name(name) {
                self.current.mark_unknown("it declares a variable in a way that is not followed");
            } else if declarer == "export" {
                if let Some(value) = value {
                    self.assign(name, value, state);
                }
                self.note_export(name, state.variables.get(name).map_or(&ANY.to_string(), |value| value));
            } else {
                // Outside a function `local` fails, and the variable keeps what it held.
                let is_sure = declarer != "local" || self.in_function;
                self.assign(name, value.filter(|_| is_sure).unwrap_or(&ANY.to_string()), state);
                self.locals.push(name.to_owned());
            }
        }
    }
}

/// False for what may be `wait -p`, which sets a variable, or `jobs -x`, which runs a command.
fn only_picks_jobs(argument: &Argument) -> bool {
    let is_harmless =
        !argument.text.starts_with('-') || ["-n", "-l", "-r", "-a", "-h"].contains(&&*argument.text);
    is_harmless && !argument.may_be_an_option()
}
