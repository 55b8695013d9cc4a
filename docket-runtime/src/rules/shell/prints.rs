//! What a program prints, as far as its arguments tell.

use std::rc::Rc;

use super::arguments::SortedArguments;
use super::invoke::Folders;
use super::paths::join;
use super::placeholders::{self, Argument, BELOW, GLOBS, NUMBER, WORD, has_placeholders};
use super::programs::{OperandRole, Prints, Program};
use super::state::Stream;
use super::walk::Walk;

fn is_numeric_date(format: &str) -> bool {
    let mut fields = format.strip_prefix('+').unwrap_or("?").split('%');
    let is_filler = |text: &str| text.chars().all(|c| c == '-' || c == '_');
    fields.next() == Some("")
        && fields.all(|field| field.strip_prefix(|c| "YymdHMSsNF".contains(c)).is_some_and(is_filler))
}

impl Walk<'_> {
    pub(super) fn output(
        &mut self,
        program: &Program,
        sorted: &SortedArguments,
        files: &[&Argument],
        folders: &Folders,
    ) -> Stream {
        let description = &program.description;
        let is_in = |list: &str, name: &str| list.split_whitespace().any(|listed| listed == name);
        let lists = sorted.options.iter().any(|given| is_in(&description.lists_with, &given.name));
        let is_plain = sorted.options.iter().all(|given| {
            given.name == "-0"
                || is_in(&description.prints_with, &given.name)
                || is_in(&description.lists_with, &given.name)
        });
        let texts: Vec<_> = sorted.operands.iter().map(|operand| operand.text.as_str()).collect();
        let is_simple = |text: &&str| {
            text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./~^@{}:".contains(c) || c == WORD)
                && !text.starts_with('-')
        };
        let text = |text: String| Stream::Text(text.into());
        match if lists { Some(Prints::Paths) } else { description.prints }.filter(|_| is_plain) {
            Some(Prints::Paths) if files.is_empty() || description.operands.contains(&OperandRole::Maybe) => {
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
            Some(Prints::Names) if files.is_empty() => {
                Stream::Lines(Rc::new(vec![placeholders::STAR.into()]))
            }
            Some(Prints::Input)
                if files.is_empty()
                    && !matches!(self.input, Stream::Inherited)
                    && (matches!(self.input, Stream::Lines(_))
                        || (description.prints_with.trim().is_empty() && sorted.options.is_empty())) =>
            {
                self.input.clone()
            }
            Some(Prints::Arguments) if !sorted.separated && !texts.iter().any(|text| text.contains('\\')) => {
                text(texts.join(" "))
            }
            Some(Prints::Word) if sorted.options.iter().any(|given| given.name == "--show-toplevel") => {
                match &folders[..] {
                    [only] if texts.is_empty() && sorted.options.len() == 1 && !has_placeholders(only) => {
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
    pub(super) fn top_of_repository(&self, folder: &str) -> String {
        let mut above = std::path::Path::new(folder).ancestors().filter_map(|folder| folder.to_str());
        above
            .find(|folder| self.surroundings.files.link(&join(folder, ".git")).is_some())
            .unwrap_or(folder)
            .to_owned()
    }

    pub(super) fn at_or_below(&self, path: &str, folders: &Folders) -> String {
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
