//! `find`: where it looks, what it prints, and what it runs on what it finds.

use std::rc::Rc;

use crate::rules::shell::invoke::Folders;
use crate::rules::shell::placeholders::{self, ANY, Argument, BELOW, has_placeholders, shown};
use crate::rules::shell::state::Stream;
use crate::rules::shell::walk::Walk;
use crate::rules::shell::{Access, PathScope, UsedOption};

const WITHOUT_VALUE: &str = "! ( ) , -a -and -o -or -not -print -print0 -prune -quit -empty -true -false -depth -d -daystart \
    -executable -readable -writable -mount -xdev -noleaf -nouser -nogroup -warn -nowarn -ls --version --help";
const WITH_VALUE: &str = "-name -iname -path -ipath -wholename -iwholename -regex -iregex -regextype -lname -ilname -type -xtype \
    -maxdepth -mindepth -size -perm -user -group -uid -gid -links -inum -fstype -used -atime -ctime -mtime -amin -cmin -mmin \
    -newer -anewer -cnewer -newermt -newerct -newerat -samefile -printf";

impl Walk<'_> {
    pub(in crate::rules::shell) fn find(&mut self, arguments: &[Argument], folders: &Folders) -> Stream {
        let start = arguments
            .iter()
            .take_while(|argument| ["-H", "-L", "-P", "-E"].contains(&argument.text.as_str()))
            .count();
        let count = arguments[start..]
            .iter()
            .take_while(|argument| !argument.text.starts_with(['-', '(', '!']))
            .count();
        let here = [Argument::new(".")];
        let roots = if count == 0 { &here } else { &arguments[start..start + count] };
        let expression = &arguments[start + count..];
        roots.iter().for_each(|root| self.touch(root, folders, Access::Read, PathScope::Content));
        self.current.words = roots.iter().map(|root| root.text.clone()).collect();
        self.current.certain_words = roots.len();
        if arguments.iter().any(|argument| argument.splits) {
            self.current.mark_unknown("an argument that is not known could be any of its options");
        }
        let found = found_paths(roots, expression);
        let mut prints_paths = true;
        let mut waiting = expression.iter();
        while let Some(Argument { text, .. }) = waiting.next() {
            self.current.options.push(UsedOption::named(text));
            prints_paths &= !matches!(text.as_str(), "-printf" | "-ls" | "-exec");
            let is_in = |list: &str| list.split_whitespace().any(|listed| listed == text);
            match text.as_str() {
                "-exec" | "-execdir" | "-ok" | "-okdir" => {
                    let rest = waiting.as_slice();
                    let ends = |at: &usize| {
                        rest[*at].text == ";"
                            || (rest[*at].text == "+" && *at > 0 && rest[at - 1].text == "{}")
                    };
                    let (template, after) = rest.split_at((0..rest.len()).find(ends).unwrap_or(rest.len()));
                    waiting = after.get(1..).unwrap_or_default().iter();
                    if text != "-exec" || template.iter().any(|argument| argument.text.starts_with(ANY)) {
                        self.current.mark_unknown(format!("what `{text}` runs, or where, cannot be known"));
                    }
                    self.input = Stream::Unknown;
                    found.iter().for_each(|path| self.run_with(template, "{}", path, folders));
                }
                "-fprint" | "-fprint0" | "-fls" | "-fprintf" => {
                    waiting
                        .next()
                        .into_iter()
                        .for_each(|path| self.touch(path, folders, Access::Write, PathScope::Content));
                    if text == "-fprintf" {
                        waiting.next();
                    }
                }
                "-delete" => {
                    self.current.mark_unknown("`-delete` removes files that cannot be known");
                    let count =
                        |texts: &[&str]| expression.iter().filter(|one| texts.contains(&&*one.text)).count();
                    // With an alternative that asks for no name, it may delete files of any name.
                    let names_all = count(&["-o", "-or", ","]) < count(&["-name", "-iname"]);
                    for path in if names_all { found.clone() } else { found_paths(roots, &[]) } {
                        self.note_deleted_findings(&path, folders);
                    }
                }
                _ if is_in(WITH_VALUE) => drop(waiting.next()),
                _ if is_in(WITHOUT_VALUE) => {}
                other => self.current.mark_unknown(format!("`{}` is not described", shown(other))),
            }
        }
        if prints_paths { Stream::Lines(Rc::new(found)) } else { Stream::Unknown }
    }
}

/// Anything below each root. The names that it asks for are kept, so that rules on names see them.
fn found_paths(roots: &[Argument], expression: &[Argument]) -> Vec<String> {
    let is_negated = |at: usize| at > 0 && matches!(expression[at - 1].text.as_str(), "!" | "-not");
    let asks_for_name = |(at, pair): &(usize, &[Argument])| {
        matches!(pair[0].text.as_str(), "-name" | "-iname" | "-path" | "-ipath")
            && !is_negated(*at)
            && expression.get(at + 2).is_none_or(|next| next.text != "-prune")
    };
    let names =
        expression.windows(2).enumerate().filter(asks_for_name).map(|(_, pair)| pair[1].text.as_str());
    let names: Vec<_> = names
        .filter(|name| !has_placeholders(&name.replace(placeholders::GLOBS, "")) && !name.contains(".."))
        .take(16)
        .collect();
    let below = |root: &Argument| format!("{}/{BELOW}", root.text.trim_end_matches('/'));
    match names.as_slice() {
        [] => roots.iter().map(below).collect(),
        _ => roots
            .iter()
            .flat_map(|root| {
                names.iter().map(move |name| format!("{}/{}", below(root), placeholders::unquoted(name)))
            })
            .collect(),
    }
}
