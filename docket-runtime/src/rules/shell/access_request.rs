//! Reads a line such as `docket exec --write ../out -c 'make'` as a request for access.
//!
//! docket cannot run inside its own sandbox. So such a line is never run: its inner line takes its place, and is
//! judged and shown like any other. Only the options in [`SandboxAccess::FLAGS`] are taken.

use std::path::PathBuf;

use brush_parser::ast::{self, CommandPrefixOrSuffixItem as Item};

use super::syntax::{Part, Script, Word};
use super::{Command, LONGEST_LINE, SandboxAccess, within};

const MISPLACED: &str = "docket cannot run inside its own sandbox";
const NOT_PLAIN: &str = "a value or the line depends on what the shell expands, so put it in single quotes";

/// What a line asks for.
#[derive(Debug)]
pub(crate) struct AccessRequest {
    /// The line, with the inner one in place of `docket exec …`.
    pub(crate) line: String,
    /// A relative path starts where the line does.
    pub(crate) access: SandboxAccess,
}

impl AccessRequest {
    /// `None` unless the line has the form that [`Self::refusal`] describes.
    pub(crate) fn of(line: &str) -> Option<Self> {
        read(line).ok()
    }

    /// Why a line that runs `docket exec` is no request, and the form that works.
    pub(crate) fn refusal(line: &str) -> String {
        let flags = SandboxAccess::FLAGS.iter().map(|flag| match flag.value {
            Some(value) => format!("--{} {value}", flag.name),
            None => format!("--{}", flag.name),
        });
        format!(
            "{}. To ask for access, send `docket exec OPTIONS -c 'LINE'` as a command of its own, with all that is \
             to run inside LINE. The options are {}",
            read(line).err().unwrap_or(MISPLACED.into()),
            flags.collect::<Vec<_>>().join(", ")
        )
    }
}

impl Command {
    /// Whether it would have docket run a command.
    pub(crate) fn is_docket_exec(&self) -> bool {
        let mut words = self.arguments.iter().filter(|argument| !argument.starts_with('-'));
        self.name() == "docket" && words.next().is_some_and(|word| word == "exec") && words.next().is_some()
    }
}

fn read(line: &str) -> Result<AccessRequest, String> {
    let request = read_once(line)?;
    // Whoever reads the line next must find the same call in it.
    if read_once(&request.line).is_ok() { Err(MISPLACED.into()) } else { Ok(request) }
}

/// The form is `[cd FOLDER &&]… docket exec OPTIONS (-c LINE | -- PROGRAM…) [REDIRECTIONS] [| COMMAND]…`.
fn read_once(line: &str) -> Result<AccessRequest, String> {
    // Most lines need not be parsed twice.
    if line.len() > LONGEST_LINE || !line.contains("docket") {
        return Err(MISPLACED.into());
    }
    let script = Script::parse(line, 0).map_err(|_| MISPLACED)?;
    let (folder, words) = folder_and_words(&script).ok_or(MISPLACED)?;
    let [program, verb, arguments @ ..] = &words[..] else { return Err(MISPLACED.into()) };
    let is_docket =
        |name: String| name == "docket" || (name.starts_with(['/', '~']) && name.ends_with("/docket"));
    if !path_in(program).is_some_and(is_docket) || text_of(&verb.parts).as_deref() != Some("exec") {
        return Err(MISPLACED.into());
    }
    let (mut access, inner) = read_arguments(line, arguments)?;
    if inner.trim().is_empty() {
        return Err("it names no command".into());
    }
    access.start_paths_at(&folder);
    let end = arguments.last().map_or(line.len(), |word| word.at.end);
    let line = match (&line[..program.at.start], &line[end..]) {
        (before, after) if before.trim().is_empty() && after.trim().is_empty() => inner,
        // A comment or a here-document would take in a bracket on its own line.
        (before, after) if inner.contains(['#', '\n']) => format!("{before}( {inner}\n){after}"),
        (before, after) => format!("{before}( {inner} ){after}"),
    };
    Ok(AccessRequest { line, access })
}

/// Where the `cd` commands at the start lead, and the words of the command that follows them.
fn folder_and_words(script: &Script) -> Option<(PathBuf, Vec<&Word>)> {
    let items: Vec<_> = script.program.complete_commands.iter().flat_map(|list| &list.0).collect();
    let [ast::CompoundListItem(chain, _)] = items[..] else { return None };
    let (mut folder, mut pipeline) = (PathBuf::new(), &chain.first);
    for link in &chain.additional {
        let (ast::AndOr::And(next), [only]) = (link, &pipeline.seq[..]) else { return None };
        let [name, target] = words_of(script, only)?[..] else { return None };
        let target =
            path_in(target).filter(|path| name.unquoted_text() == Some("cd") && !path.starts_with('-'))?;
        folder = if within(&target, "~").is_some() { target.into() } else { folder.join(target) };
        pipeline = next;
    }
    Some((folder, words_of(script, pipeline.seq.first()?)?))
}

/// The words of a simple command that sets no variable, and has its redirections at the end.
fn words_of<'s>(script: &'s Script, command: &ast::Command) -> Option<Vec<&'s Word>> {
    let ast::Command::Simple(ast::SimpleCommand { prefix: None, word_or_name: Some(name), suffix }) = command
    else {
        return None;
    };
    let (mut words, mut is_redirected) = (vec![script.word(&name.value)], false);
    for item in suffix.iter().flat_map(|items| &items.0) {
        match item {
            Item::IoRedirect(_) => is_redirected = true,
            Item::Word(word) | Item::AssignmentWord(_, word) if !is_redirected => {
                words.push(script.word(&word.value))
            }
            _ => return None,
        }
    }
    Some(words)
}

/// The access and the inner line that the arguments of `docket exec` give.
fn read_arguments(line: &str, arguments: &[&Word]) -> Result<(SandboxAccess, String), String> {
    let (mut access, mut inner, mut waiting) = (SandboxAccess::default(), None, arguments.iter());
    while let Some(word) = waiting.next() {
        let text = path_in(word).ok_or(NOT_PLAIN)?;
        if inner.is_none() && (text == "--" || !text.starts_with('-')) {
            // A program's words stay as they were written, so the shell still expands them.
            let first = if text == "--" { waiting.next() } else { Some(word) };
            let source = first.zip(arguments.last()).map(|(first, last)| &line[first.at.start..last.at.end]);
            return Ok((access, source.unwrap_or_default().into()));
        }
        let (name, attached) =
            text.split_once('=').map_or((&*text, None), |(name, value)| (name, Some(value)));
        let mut value = |read: fn(&Word) -> Option<String>| match attached {
            Some(value) => Ok(value.to_owned()),
            None => waiting.next().map_or(Some(String::new()), |word| read(word)).ok_or(NOT_PLAIN),
        };
        match SandboxAccess::FLAGS.iter().find(|flag| name.strip_prefix("--") == Some(flag.name)) {
            Some(flag) if flag.value.is_some() => access.add_flag(flag, &value(path_in)?)?,
            Some(flag) if attached.is_none() => access.add_flag(flag, "")?,
            None if ["-c", "--command"].contains(&name) && inner.is_none() => {
                inner = Some(value(|word| text_of(&word.parts))?);
            }
            _ => return Err(format!("an agent may not give `docket exec` the argument `{name:.40}`")),
        }
    }
    Ok((access, inner.unwrap_or_default()))
}

/// Like [`text_of`], but a word may start with `$HOME`, which becomes `~`.
fn path_in(word: &Word) -> Option<String> {
    match &word.parts[..] {
        [Part::Variable { name, operation: None, .. }, rest @ ..] if name == "HOME" => {
            Some(format!("~{}", text_of(rest)?))
        }
        [Part::Quoted(empty), Part::Variable { name, operation: None, .. }, rest @ ..]
            if empty.is_empty() && name == "HOME" =>
        {
            Some(format!("~{}", text_of(rest)?))
        }
        parts => text_of(parts),
    }
}

/// The text, if the shell would expand nothing in it but a leading `~`.
fn text_of(parts: &[Part]) -> Option<String> {
    let text_in = |part: &Part| match part {
        Part::Quoted(text) => Some(text.clone()),
        Part::Unquoted(text) if !text.contains(['*', '?', '[', '{']) => Some(text.clone()),
        _ => None,
    };
    parts.iter().map(text_in).collect()
}
