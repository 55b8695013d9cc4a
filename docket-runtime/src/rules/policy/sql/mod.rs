//! The `sql` match: whether an argument is SQL that only reads, or SQL that destroys something.
//!
//! Databases disagree on where a string or a comment ends, so one text can be a query for one and two
//! statements for another. `tokens` therefore splits a text as each database would, and `parsing` hands
//! `sqlparser` the statements with those differences taken out.

mod calls;
mod destruction;
mod parsing;
mod reading;
mod tokens;

use serde_json::Value;

pub(super) use self::destruction::Destruction;
use self::reading::NoRead;
pub(super) use self::tokens::Database;
use super::index::Needles;
use super::matcher::{Evaluation, Finding, MatchMode};
use super::pointer::Pointer;
use crate::base::json::kind_of;
use crate::rules::render::members;

#[derive(Debug)]
pub(super) struct Sql {
    /// Without one, every text in the call's arguments.
    pub(super) path: Option<Pointer>,
    /// Without one, any of them.
    pub(super) database: Option<Database>,
    pub(super) test: SqlTest,
}

#[derive(Debug)]
pub(super) enum SqlTest {
    /// It only reads. These functions are harmless too.
    OnlyReads(Vec<String>),
    Has(Vec<Destruction>),
}

impl Sql {
    pub(super) fn needles(&self) -> Option<Needles> {
        let SqlTest::Has(kinds) = &self.test else { return None };
        // With a path, a value that is no text is doubt, and a rule must get to see it.
        self.path
            .is_none()
            .then(|| Needles::of_any(kinds.iter().map(|kind| Needles::of_text(kind.verb()))))?
    }

    /// Whether it may read the argument with this name.
    pub(super) fn may_read(&self, argument: &str) -> bool {
        self.path.as_ref().is_none_or(|path| path.may_enter(argument))
    }

    /// Of several values at a path, one is enough to restrict, and all must pass to allow.
    pub(super) fn find(&self, evaluation: &Evaluation, mode: MatchMode) -> Finding {
        let input = evaluation.rendered.input;
        let Some(arguments) = input.arguments else {
            return Ok(evaluation.in_doubt(mode, "the call's arguments are not known".into()));
        };
        let Some(path) = &self.path else { return self.find_anywhere(evaluation, "", arguments, mode) };
        let mut reason = None;
        for value in path.values(input.tool, arguments, mode) {
            let path = &path.written;
            let found = match value {
                Some(Value::String(text)) => self.test(evaluation, path, text, mode)?,
                None | Some(Value::Null) => evaluation.fails_since(format!("{path} is missing")),
                Some(other) => evaluation.in_doubt(mode, format!("{path} is {}, not SQL", kind_of(other))),
            };
            if found.is_some() == (mode == MatchMode::Broad) {
                return Ok(found);
            }
            reason = found;
        }
        Ok(reason)
    }

    fn find_anywhere(&self, evaluation: &Evaluation, name: &str, value: &Value, mode: MatchMode) -> Finding {
        let test = |text: &str| self.test(evaluation, name, text, mode);
        match value {
            Value::String(text) => test(text),
            Value::Array(items) => items
                .iter()
                .find_map(|item| self.find_anywhere(evaluation, name, item, mode).transpose())
                .transpose(),
            _ => members(value)
                .flat_map(|(key, member)| [(key, None), (key, Some(member))])
                .find_map(|(key, member)| match member {
                    Some(member) => self.find_anywhere(evaluation, key, member, mode).transpose(),
                    None => test(key).transpose(),
                })
                .transpose(),
        }
    }

    /// `name` is the path as written, or else the key of the argument, which a reason must not quote.
    fn test(&self, evaluation: &Evaluation, name: &str, text: &str, mode: MatchMode) -> Finding {
        let subject = if self.path.is_some() { name } else { "an argument" };
        Ok(match &self.test {
            SqlTest::OnlyReads(functions) => match reading::check(text, self.database, functions) {
                Ok(()) => Some(format!("{subject} is SQL that only reads")),
                Err(NoRead::Writes(why)) => evaluation.fails_since(format!("{subject} is not a read: {why}")),
                Err(NoRead::Unclear(why)) => {
                    evaluation.in_doubt(mode, format!("{subject} may not be a read: {why}"))
                }
                Err(NoRead::Calls(function)) => {
                    let is_shown = function.len() <= 64 && !evaluation.rendered.would_mask(&function);
                    let function = if is_shown { format!("`{function}`") } else { "a function".into() };
                    let why = format!("it calls {function}, which is not known to be harmless");
                    evaluation.in_doubt(mode, format!("{subject} may not be a read: {why}"))
                }
            },
            SqlTest::Has(kinds) => {
                let says_sql =
                    |name: &str| name.as_bytes().windows(3).any(|part| part.eq_ignore_ascii_case(b"sql"));
                let search = destruction::Search {
                    kinds,
                    database: self.database,
                    is_known_as_sql: self.path.is_some()
                        || says_sql(name)
                        || (["query", "queries", "statement", "statements"].contains(&name)
                            && evaluation.rendered.input.tool.is_some_and(says_sql)),
                    tries_patterns: mode == MatchMode::Broad,
                };
                search.find(text)?.map(|kind| format!("{subject} holds SQL that {}", kind.effect()))
            }
        })
    }
}
