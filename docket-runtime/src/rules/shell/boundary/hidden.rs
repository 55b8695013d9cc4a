//! Finds crossings behind programs that start commands in ways that are not followed, as `watch` and
//! `uvx` do. Arguments are tried as commands, and only what crosses the boundary is kept of the result.

use std::rc::Rc;

use super::uses::Word;
use crate::rules::shell::placeholders::{Argument, shown};
use crate::rules::shell::state::State;
use crate::rules::shell::walk::Walk;

/// How many arguments of one command are tried.
const MOST_TRIED: usize = 12;

/// The positions at which a command may begin: each word up to the first that is surely no option's value.
pub(super) fn possible_starts(words: &[Word]) -> Vec<usize> {
    let values = words.iter().take(MOST_TRIED).take_while(|word| word.may_be_a_value).count();
    words.iter().take(values + 1).map(|word| word.position).collect()
}

impl Walk<'_> {
    /// Tries the current command's arguments from `position` on as a command.
    pub(super) fn try_as_command(&mut self, position: usize, folders: &[String]) {
        let rest = &self.current.arguments[position..];
        let sets_variables = rest[0].contains('=') && !rest[0].contains("==");
        let env = sets_variables.then(|| Argument::new("env"));
        let arguments: Vec<_> = env.into_iter().chain(rest.iter().map(Argument::new)).collect();
        self.trial(|walk| drop(walk.program(&arguments, &Rc::new(folders.to_vec()), false)));
    }

    /// Tries each argument as a shell line, and as the start of a command.
    pub(super) fn try_all_arguments(&mut self, folders: &[String]) {
        self.current.inline_code.push(self.current.arguments.join(" "));
        for position in 0..self.current.arguments.len().min(MOST_TRIED) {
            let text = &self.current.arguments[position];
            let value = text.split_once('=').filter(|_| text.starts_with('-')).map_or(&**text, |pair| pair.1);
            if value.contains(char::is_whitespace) {
                let line = shown(value).into_owned();
                self.trial(|walk| drop(walk.text(&line, State::new(Rc::new(folders.to_vec())), true)));
            } else if !text.starts_with('-') {
                self.try_as_command(position, folders);
            }
        }
    }

    /// For a wrapper with an option that is not described, after which any word may begin the command.
    pub(in crate::rules::shell) fn try_later_starts(&mut self, folders: &[String]) {
        let invocation = super::uses::Invocation::new(self, &self.current, folders);
        let (own, rest) = invocation.words.split_at(self.current.words.len().min(invocation.words.len()));
        // If one of its own words is really an option's value, the command begins one word later.
        let shift = own.iter().filter(|word| word.may_be_a_value).count();
        let count = possible_starts(rest).len() + shift;
        // The first of them is followed anyway.
        let starts: Vec<_> =
            rest.iter().take(count.min(MOST_TRIED)).skip(1).map(|word| word.position).collect();
        for position in starts {
            self.try_as_command(position, folders);
        }
    }
}
