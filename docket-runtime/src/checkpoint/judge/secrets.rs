//! Finds secrets that have no telling name or shape of their own, by where a call puts them or gets them from.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ResolvedCall;
use crate::exec::effects::ResolvedEffects;
use crate::exec::sandbox::is_secret_file;
use crate::rules::redact::{Kind, Masks, Redacted, Redactor, Span, each_leaf, is_secret_name};
use crate::rules::render::{Leaf, members};
use crate::rules::shell::{Access, Command, File, PathScope};

/// The arguments in which file tools take what they write.
const CONTENTS: &[&str] = &["content", "contents", "old_string", "new_string", "edits", "new_source"];
const PATCH_HEADERS: &[&str] = &["*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"];
/// So much of a file before an edit is searched for the name that its value belongs to.
const CONTEXT_BYTES: usize = 1 << 10;
const MOST_WORDS: usize = 200;

/// Why a call's result must not be stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::checkpoint) enum Secrecy {
    #[default]
    None,
    /// The call names a secret, as `printenv DB_PASSWORD` does, so its result may be the bare value.
    Suspected,
    /// The call reads or writes a secret file.
    SecretFile,
}

impl Secrecy {
    pub(in crate::checkpoint) fn is_none(&self) -> bool {
        *self == Self::None
    }
}

impl ResolvedCall<'_> {
    pub(in crate::checkpoint) fn secrecy_of_result(&self) -> Secrecy {
        if self.resolved.is_some_and(|resolved| resolved.effects.files().any(|file| resolved.is_secret(file)))
        {
            return Secrecy::SecretFile;
        }
        // A shell line and a search pattern are read word by word. Other text is prose, or a file's content.
        let line = self.spec.shell_line.as_ref().and_then(|pointer| self.arguments.pointer(pointer));
        let texts = members(self.arguments).filter_map(|(name, value)| {
            let is_words = name == "pattern" || line.is_some_and(|line| std::ptr::eq(line, value));
            value.as_str().filter(|text| is_words || (text.len() <= 100 && !text.contains(' ')))
        });
        let mut words = std::iter::once(self.spec.name())
            .chain(texts)
            .flat_map(|text| text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-'))
            .filter(|word| !word.is_empty())
            .take(MOST_WORDS);
        let prints_variables =
            self.resolved.is_some_and(|resolved| resolved.effects.commands.iter().any(prints_variables));
        if prints_variables
            || words.any(|word| {
                is_secret_name(word)
                    || is_secret_name(word.trim_end_matches("_value").trim_end_matches("-value"))
            })
        {
            Secrecy::Suspected
        } else {
            Secrecy::None
        }
    }

    /// The parts of the arguments that go into a secret file, or take a secret's place in another file.
    pub(in crate::checkpoint) fn secrets_bound_for_files(&self, redactor: &Redactor) -> Masks {
        let mut masks = Masks::default();
        let Some(resolved) = self.resolved else { return masks };
        let written: Vec<_> = resolved.effects.files().filter(|file| file.access == Access::Write).collect();
        let mut mask = |value: &Value, find: &dyn Fn(&str) -> Vec<Range<usize>>| {
            each_leaf(value, &mut |leaf| {
                if let Leaf::Value(Value::String(text)) = leaf {
                    masks.add(leaf, find(text).into_iter().map(|at| Span { at, kind: Kind::Named }));
                }
            });
        };
        let secret_count = written.iter().filter(|file| resolved.is_secret(file)).count();
        if let Some(line) = self.spec.shell_line.as_ref().and_then(|pointer| self.arguments.pointer(pointer))
        {
            if secret_count > 0 {
                mask(line, &|line| values_in_shell_line(line, resolved));
            }
            return masks;
        }
        if secret_count > 0 {
            mask(&self.arguments["patch"], &|patch| values_in_patch(patch, resolved));
        }
        // A second path must not let a model hide from the approver what it writes to an ordinary file.
        if secret_count > 0 && secret_count == written.len() && self.writes_its_contents(&written) {
            CONTENTS.iter().for_each(|name| mask(&self.arguments[name], &values_in_lines));
        }
        let edits =
            self.arguments["edits"].as_array().map_or(std::slice::from_ref(self.arguments), Vec::as_slice);
        if let ("edit", [file]) = (self.spec.name(), &written[..])
            && let Some(current) = self.machine.text(&file.path, secret_count == 0 && self.may_show(file))
        {
            for edit in edits.iter().take(MOST_WORDS) {
                let Some((before, after)) = edit["old_string"].as_str().and_then(|old| around(&current, old))
                else {
                    continue;
                };
                for name in ["old_string", "new_string"] {
                    let in_place = |piece: &str| {
                        let whole = [before, piece, after].concat();
                        let found = match secret_count {
                            0 => redactor.spans(&whole).into_iter().map(|span| span.at).collect(),
                            _ => values_in_lines(&whole),
                        };
                        let within_piece = |at: usize| at.saturating_sub(before.len()).min(piece.len());
                        found
                            .into_iter()
                            .map(|at: Range<usize>| within_piece(at.start)..within_piece(at.end))
                            .collect()
                    };
                    mask(&edit[name], &in_place);
                }
            }
        }
        masks
    }

    /// A tool that only happens to have a `path` may do anything with its `content`, such as send it.
    fn writes_its_contents(&self, written: &[&File]) -> bool {
        written.iter().all(|file| file.scope != PathScope::Guess)
            || ["write_file", "edit_file", "create_file"].iter().any(|name| self.spec.name().ends_with(name))
    }
}

impl ResolvedEffects {
    fn is_secret(&self, file: &File) -> bool {
        is_secret_file(file, &self.surroundings())
    }
}

fn prints_variables(command: &Command) -> bool {
    command.name() == "printenv"
        || (matches!(command.name(), "env" | "set" | "export") && command.arguments.is_empty())
}

/// A copy of a secret file's content that shows only the names in it.
pub(in crate::checkpoint) fn without_values(content: &Value, redactor: &Redactor) -> Redacted<Value> {
    let mut masks = redactor.find(content);
    each_leaf(content, &mut |leaf| {
        if let Leaf::Value(Value::String(text)) = leaf {
            masks.add(leaf, values_in_lines(text).into_iter().map(|at| Span { at, kind: Kind::Named }));
        }
    });
    redactor.value_with(content, masks).0.into_owned()
}

/// The whole lines before the first `piece` in `text`, and the rest of its last line.
fn around<'t>(text: &'t str, piece: &str) -> Option<(&'t str, &'t str)> {
    let (before, after) = text.split_once(piece).filter(|_| !piece.is_empty())?;
    let far = before.floor_char_boundary(before.len().saturating_sub(CONTEXT_BYTES));
    let start = before[..far].rfind('\n').map_or(0, |newline| newline + 1);
    let end = after.find('\n').unwrap_or(after.len());
    Some((&before[start..], &after[..end]))
}

/// Each line, with where it starts.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.split_inclusive('\n').scan(0, |next, line| Some((std::mem::replace(next, *next + line.len()), line)))
}

fn values_in_lines(text: &str) -> Vec<Range<usize>> {
    lines(text).filter_map(|(start, line)| value_in(line, start)).collect()
}

/// All of a secret file's line but for the name that it starts with. A line that runs a command, as one
/// in `.envrc` may, has no value to mask, since the approver must see it.
fn value_in(line: &str, start: usize) -> Option<Range<usize>> {
    let line = line.trim_end();
    let is_code =
        ["$(", " | ", " && "].iter().any(|sign| line.contains(sign)) || line.matches('`').count() > 1;
    if is_code || !line.contains(char::is_alphanumeric) {
        return None;
    }
    let text = line.trim_start();
    let text = text.strip_prefix("export ").unwrap_or(text);
    let after_name = text.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "_.-\"'".contains(c));
    let name = &text[..text.len() - after_name.len()];
    let value = match after_name.trim_start().strip_prefix(['=', ':']).map(str::trim_start) {
        Some("") if after_name == ":" || !name.contains(char::is_lowercase) => return None,
        Some(value) if !name.is_empty() && is_switch_or_port(value) => return None,
        // Base64 ends in `=` too.
        Some(value) if !value.is_empty() && !value.starts_with('=') && !name.is_empty() => value,
        // A setting such as `ProxyCommand …`, whose name the approver must see.
        None if after_name.starts_with(' ')
            && name.starts_with(char::is_uppercase)
            && name.chars().all(char::is_alphabetic) =>
        {
            after_name.trim_start()
        }
        _ => text,
    };
    Some(start + line.len() - value.len()..start + line.len())
}

fn is_switch_or_port(value: &str) -> bool {
    value.parse::<u16>().is_ok() || value.to_ascii_lowercase().parse::<bool>().is_ok()
}

fn values_in_patch(patch: &str, resolved: &ResolvedEffects) -> Vec<Range<usize>> {
    let (surroundings, mut is_secret, mut values) = (resolved.surroundings(), false, Vec::new());
    for (start, line) in lines(patch) {
        if let Some(path) = PATCH_HEADERS.iter().find_map(|header| line.trim().strip_prefix(header)) {
            let file =
                surroundings.file(&surroundings.absolute(path.trim()), Access::Write, PathScope::Entry);
            is_secret = file.is_some_and(|file| resolved.is_secret(&file));
        } else if let Some(content) =
            line.strip_prefix(['+', '-', ' ']).or(line.strip_prefix("@@")).filter(|_| is_secret)
        {
            values.extend(value_in(content, start + line.len() - content.len()));
        }
    }
    values
}

/// What `echo`, `printf`, `sed` or a here-document puts into a secret file. Only a line that is fully
/// understood is masked, and never where another of its commands stands.
fn values_in_shell_line(line: &str, resolved: &ResolvedEffects) -> Vec<Range<usize>> {
    let commands = &resolved.effects.commands;
    if resolved.effects.unknown().is_some() || commands.len() > MOST_WORDS {
        return Vec::new();
    }
    let writes_only_secret_files = |command: &Command| {
        let mut written = command
            .files
            .iter()
            .filter(|file| file.access == Access::Write && !file.path.starts_with("/dev/"))
            .peekable();
        written.peek().is_some() && written.all(|file| resolved.is_secret(file))
    };
    let places = |command: &Command| -> Vec<Range<usize>> {
        let source = Some(&*command.source).filter(|source| !source.is_empty());
        source
            .iter()
            .flat_map(|source| line.match_indices(source))
            .map(|(at, source)| at..at + source.len())
            .take(MOST_WORDS)
            .collect()
    };
    let mut values = Vec::new();
    for (number, command) in commands.iter().enumerate() {
        let feeds_tee = commands
            .get(number + 1)
            .is_some_and(|next| next.name() == "tee" && next.is_fed && writes_only_secret_files(next));
        if !writes_only_secret_files(command) && !feeds_tee {
            continue;
        }
        let mut found = Vec::new();
        for place in places(command) {
            match command.name() {
                "echo" | "printf" | "sed" => found.extend(values_in_arguments(command, place.start)),
                "cat" | "tee" => found.extend(values_in_here_document(line, place)),
                _ => {}
            }
        }
        let others: Vec<_> =
            commands.iter().filter(|other| other.source != command.source).flat_map(places).collect();
        values.extend(
            found
                .into_iter()
                .filter(|at| others.iter().all(|other| other.end <= at.start || at.end <= other.start)),
        );
    }
    values
}

fn values_in_arguments(command: &Command, start: usize) -> Vec<Range<usize>> {
    let is_file = |word: &str| {
        command
            .files
            .iter()
            .any(|file| file.scope != PathScope::Guess && file.path.ends_with(word.trim_start_matches("./")))
    };
    let words = command.arguments.iter().filter(|word| !word.starts_with('-') && !is_file(word));
    let (mut values, mut from) = (Vec::new(), command.name().len().min(command.source.len()));
    for piece in words.flat_map(|word| word.lines()).flat_map(|line| line.split("\\n")) {
        let Some(value) = value_in(piece, 0).map(|at| &piece[at]) else { continue };
        let Some(at) = command.source.get(from..).and_then(|rest| rest.find(value)) else { continue };
        values.push(start + from + at..start + from + at + value.len());
        from += at + value.len();
    }
    values
}

fn values_in_here_document(line: &str, command: Range<usize>) -> Vec<Range<usize>> {
    let Some(end_of_head) = line[command.start..].find('\n').map(|at| command.start + at + 1) else {
        return Vec::new();
    };
    let Some((_, after)) = line[command.start..end_of_head].split_once("<<") else { return Vec::new() };
    let word = after
        .trim_start_matches(['-', ' '])
        .split([' ', '\n', '>', '|', ';', '&'])
        .next()
        .unwrap_or_default();
    let delimiter = word.trim_matches(['\'', '"', '\\']);
    let body = lines(&line[end_of_head..]).take_while(|(_, text)| text.trim() != delimiter);
    body.filter_map(|(start, text)| value_in(text, end_of_head + start)).collect()
}
