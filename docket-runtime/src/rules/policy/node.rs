//! A place in a policy file's JSON, so that a fault there can name its line and column.

use serde_json::Value;
use serde_json::value::RawValue;

use super::{Problem, Source};
use crate::base::json::{self, RawMembers, Unreadable, kind_of};
use crate::base::nearest;

const DEEPEST: usize = 64;

pub(super) struct File<'a> {
    name: &'a str,
    text: &'a str,
}

impl<'a> File<'a> {
    pub(super) fn new(source: &'a Source) -> Self {
        Self { name: &source.name, text: source.text.trim_start_matches('\u{feff}') }
    }

    pub(super) fn parse(&self) -> Result<Value, Problem> {
        json::parse(self.text, DEEPEST).map_err(|fault| match fault {
            Unreadable::Syntax(error) => self.syntax_problem(&error),
            Unreadable::TooDeep => {
                self.problem_at(0, format!("nested deeper than {DEEPEST} levels; flatten the match"))
            }
            Unreadable::Number { at } => self.problem_at(at, "this number is too big to hold exactly".into()),
            Unreadable::ReservedKey => {
                self.problem_at(0, "a key that starts with $serde_json is reserved; rename it".into())
            }
        })
    }

    pub(super) fn root<'n>(&'n self, value: &'n Value) -> Node<'n> {
        Node { file: self, value, parent: None }
    }

    fn problem_at(&self, offset: usize, message: String) -> Problem {
        let (line, column) = json::position(self.text, offset);
        Problem { file: self.name.to_owned(), line, column, message }
    }

    fn syntax_problem(&self, error: &serde_json::Error) -> Problem {
        let line_start: usize =
            self.text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
        let offset = self.text.floor_char_boundary(line_start + error.column().saturating_sub(1));
        let full = error.to_string();
        let cause = full.rsplit_once(" at line ").map_or(full.as_str(), |(cause, _)| cause);
        let fix = match self.text[offset..].chars().next() {
            _ if self.text.trim().is_empty() => {
                "the file is empty: write a policy in it, or delete it".into()
            }
            _ if error.is_eof() => "a closing quote or bracket is missing".into(),
            _ if error.is_data() => "keep one of them".into(),
            _ if cause == "trailing comma" => "remove the comma before this".into(),
            Some(letter) if cause == "invalid escape" => {
                format!("JSON needs two backslashes: write \"\\\\{letter}\"")
            }
            Some('/' | '#') => "JSON has no comments: use the \"description\" field".into(),
            Some('`') => "remove the ``` lines around the JSON".into(),
            _ if self.text[offset..].starts_with("NaN") || self.text[offset..].starts_with("Infinity") => {
                "JSON has only finite numbers: write one, or leave the bound out".into()
            }
            _ if cause.starts_with("trailing") => "put several policies in one array: [{…}, {…}]".into(),
            Some('"' | '{') if cause.starts_with("expected `,`") => "a comma is missing before this".into(),
            _ if cause.starts_with("control") => {
                "close the string, or write the character as \\n or \\t".into()
            }
            _ => "keys and text go in straight double quotes".into(),
        };
        self.problem_at(offset, format!("{cause}; {fix}"))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    file: &'a File<'a>,
    pub(super) value: &'a Value,
    /// The container, and this node's place in it.
    parent: Option<(&'a Node<'a>, Place<'a>)>,
}

#[derive(Clone, Copy)]
enum Place<'a> {
    Item(usize),
    Field(&'a str),
}

impl<'a> Node<'a> {
    /// The node's key, if it has one, and its value as written. Only a fault needs them.
    fn written(&self) -> Option<(Option<&'a str>, &'a str)> {
        let Some((parent, place)) = self.parent else {
            return Some((None, self.file.text.trim_start()));
        };
        let (_, container) = parent.written()?;
        match place {
            Place::Item(position) => {
                Some((None, serde_json::from_str::<Vec<&RawValue>>(container).ok()?.get(position)?.get()))
            }
            Place::Field(name) => {
                let is_named =
                    |key: &RawValue| serde_json::from_str::<String>(key.get()).is_ok_and(|key| key == name);
                let members = serde_json::from_str::<RawMembers>(container).ok()?.0;
                let (key, value) = members.into_iter().find(|(key, _)| is_named(key))?;
                Some((Some(key.get()), value.get()))
            }
        }
    }

    fn problem_in(&self, part: Option<&str>, message: String) -> Problem {
        self.file
            .problem_at(part.map_or(0, |part| part.as_ptr().addr() - self.file.text.as_ptr().addr()), message)
    }

    pub(super) fn problem(&self, message: impl Into<String>) -> Problem {
        self.problem_in(self.written().map(|(_, value)| value), message.into())
    }

    pub(super) fn file_name(&self) -> &'a str {
        self.file.name
    }

    pub(super) fn expected(&self, what: &str) -> Problem {
        self.problem(format!("expected {what}, but found {}", kind_of(self.value)))
    }

    fn child(&'a self, place: Place<'a>, value: &'a Value) -> Self {
        Self { file: self.file, value, parent: Some((self, place)) }
    }

    /// Checks that this is an object with no other fields than `known`.
    pub(super) fn only(&self, known: &[&str]) -> Result<(), Problem> {
        let members = self.value.as_object().ok_or_else(|| self.expected("an object"))?;
        match members.iter().find(|(key, _)| !known.contains(&key.as_str())) {
            None => Ok(()),
            Some((key, value)) => {
                let written_key = self.child(Place::Field(key), value).written().and_then(|(key, _)| key);
                Err(self.problem_in(
                    written_key,
                    format!("unknown field {key:?}; {}", nearest::instead_of(key, known)),
                ))
            }
        }
    }

    pub(super) fn field(&'a self, name: &str) -> Option<Self> {
        let (key, value) = self.value.as_object()?.iter().find(|(key, _)| *key == name)?;
        Some(self.child(Place::Field(key), value))
    }

    /// Reads a field that may be absent or null.
    pub(super) fn optional<T>(
        &'a self,
        name: &str,
        read: impl FnOnce(&Node) -> Result<T, Problem>,
    ) -> Result<Option<T>, Problem> {
        self.field(name).filter(|field| !field.value.is_null()).map(|field| read(&field)).transpose()
    }

    /// `example` shows a value, for the message when the field is missing.
    pub(super) fn required(&'a self, name: &str, example: &str) -> Result<Self, Problem> {
        self.field(name).ok_or_else(|| {
            self.problem(format!("the field \"{name}\" is missing; add \"{name}\": {example}"))
        })
    }

    pub(super) fn items(&'a self) -> Result<impl Iterator<Item = Self>, Problem> {
        let items = self.value.as_array().ok_or_else(|| self.expected("a list in square brackets"))?;
        Ok(items.iter().enumerate().map(|(position, item)| self.child(Place::Item(position), item)))
    }

    /// Reads each item of a list that must not be empty.
    pub(super) fn list<T>(&self, read: impl Fn(&Node) -> Result<T, Problem>) -> Result<Vec<T>, Problem> {
        let list = self.items()?.map(|item| read(&item)).collect::<Result<Vec<_>, _>>()?;
        if list.is_empty() { Err(self.problem("this list is empty; add an item to it")) } else { Ok(list) }
    }

    /// Like [`Self::list`], but one text may stand in place of the list.
    pub(super) fn one_or_list<T>(
        &self,
        read: impl Fn(&Node) -> Result<T, Problem>,
    ) -> Result<Vec<T>, Problem> {
        if self.value.is_string() { Ok(vec![read(self)?]) } else { self.list(read) }
    }

    pub(super) fn text(&self) -> Result<&'a str, Problem> {
        self.value.as_str().ok_or_else(|| self.expected("text in quotes"))
    }

    /// Reads text that is not blank through `parse`, whose error becomes a problem here.
    pub(super) fn parsed<T>(&self, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<T, Problem> {
        match self.text()? {
            "" => Err(self.problem("this text is empty; fill it in")),
            text => parse(text).map_err(|message| self.problem(message)),
        }
    }

    pub(super) fn switch(node: &Node) -> Result<bool, Problem> {
        node.value.as_bool().ok_or_else(|| node.expected("true or false, without quotes"))
    }

    pub(super) fn count(&self, least: u32) -> Result<u32, Problem> {
        let count =
            self.value.as_u64().and_then(|count| u32::try_from(count).ok()).filter(|count| *count >= least);
        count.ok_or_else(|| self.problem(format!("write a whole number from {least} up, without quotes")))
    }
}
