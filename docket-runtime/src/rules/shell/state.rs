//! What is known about the shell at one point of a line, whichever way it got there.

use std::collections::BTreeMap;
use std::rc::Rc;

use brush_parser::ast;

use super::placeholders::{ANY, Argument, NUMBER};
use super::syntax::Script;

pub(super) const MOST_FOLDERS: usize = 8;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct State {
    /// The current folder is one of these. There are several where a `cd` may have failed.
    pub(super) folders: Rc<Vec<String>>,
    /// A variable that is absent was inherited, and may hold anything.
    pub(super) variables: Rc<BTreeMap<String, Rc<str>>>,
    /// `None` for a name that is a function on some paths only.
    pub(super) functions: Rc<BTreeMap<String, Option<Function>>>,
    /// `$1` and on, if known.
    pub(super) arguments: Option<Rc<Vec<Argument>>>,
}

#[derive(Debug, Clone)]
pub(super) struct Function(pub(super) Rc<(Rc<Script>, ast::FunctionBody, std::cell::Cell<bool>)>);

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl State {
    pub(super) fn new(folders: Rc<Vec<String>>) -> Self {
        Self { folders, variables: Rc::default(), functions: Rc::default(), arguments: None }
    }

    /// Merges the states of two branches, and keeps only what is true after either.
    pub(super) fn merged(mut self, other: &Self) -> Self {
        if self.folders != other.folders {
            let folders = Rc::make_mut(&mut self.folders);
            folders.extend(other.folders.iter().cloned());
            folders.sort();
            folders.dedup();
            if folders.len() > MOST_FOLDERS || folders.iter().any(|folder| folder.contains(ANY)) {
                *folders = vec![ANY.into()];
            }
        }
        if !Rc::ptr_eq(&self.variables, &other.variables) {
            let variables = Rc::make_mut(&mut self.variables);
            for name in other.variables.keys() {
                if !variables.contains_key(name) {
                    variables.insert(name.clone(), ANY.to_string().into());
                }
            }
            for (name, mine) in variables {
                match other.variables.get(name) {
                    Some(theirs) if theirs == mine => {}
                    Some(theirs) if is_number(mine) && is_number(theirs) => *mine = NUMBER.to_string().into(),
                    _ => *mine = ANY.to_string().into(),
                }
            }
        }
        if self.functions != other.functions {
            let agreed = |name: &String| {
                self.functions
                    .get(name)
                    .filter(|mine| other.functions.get(name) == Some(mine))
                    .cloned()
                    .flatten()
            };
            self.functions = Rc::new(
                self.functions
                    .keys()
                    .chain(other.functions.keys())
                    .map(|name| (name.clone(), agreed(name)))
                    .collect(),
            );
        }
        self.arguments.take_if(|mine| other.arguments.as_ref() != Some(mine));
        self
    }
}

pub(super) fn is_number(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_digit() || c == NUMBER)
}

/// What flows through a pipe or out of a substitution.
#[derive(Debug, Clone, Default)]
pub(super) enum Stream {
    #[default]
    Unknown,
    /// The input of the whole line, which the line does not choose.
    Inherited,
    /// This text, which may hold placeholders.
    Text(Rc<str>),
    /// Any number of lines, each of which is one of these.
    Lines(Rc<Vec<String>>),
}

/// The states after a command.
pub(super) struct Flow {
    pub(super) succeeded: State,
    pub(super) failed: State,
    /// Whether it can end in success, and in failure. `exit` does neither.
    pub(super) can: (bool, bool),
    pub(super) output: Stream,
}

impl Flow {
    pub(super) fn of(state: State) -> Self {
        Self { failed: state.clone(), succeeded: state, can: (true, true), output: Stream::Unknown }
    }

    pub(super) fn printing(self, output: Stream) -> Self {
        Self { output, ..self }
    }

    pub(super) fn negated(self) -> Self {
        Self {
            succeeded: self.failed,
            failed: self.succeeded,
            can: (self.can.1, self.can.0),
            output: self.output,
        }
    }

    /// The state in which the next command of a list starts.
    pub(super) fn either(self) -> State {
        either((self.succeeded, self.can.0), (self.failed, self.can.1)).0
    }

    /// `self && next`, where `next` started from `self.succeeded`.
    pub(super) fn and(self, next: Self) -> Self {
        let (failed, can_fail) = either((self.failed, self.can.1), (next.failed, self.can.0 && next.can.1));
        Self {
            succeeded: next.succeeded,
            failed,
            can: (self.can.0 && next.can.0, can_fail),
            output: Stream::Unknown,
        }
    }
}

fn either(first: (State, bool), second: (State, bool)) -> (State, bool) {
    match (first.1, second.1) {
        (true, false) => first,
        (false, true) => second,
        (both, _) => (first.0.merged(&second.0), both),
    }
}
