//! Where else `^` and `$` can match in the `regex` of a rule that restricts.
//!
//! A rendered call starts with its tool's name, so `^git push` or `\.env$` would never match one. Such
//! a pattern is also tried on each command of a shell line, and on each value of any other call.

use serde_json::Value;

use super::input::{RenderedInput, text_lines};
use super::matcher::{MatchMode, matches_lines};
use super::pattern::Pattern;
use crate::rules::redact::each_leaf;
use crate::rules::render::{Leaf, members};
use crate::rules::shell::{Effects, shown, tidy, within};

/// Arguments that hold a command, whose first word is not to be taken for the name of a tool.
const COMMAND_ARGUMENTS: &[&str] = &["command", "cmd", "script", "sql", "statement"];
/// Arguments that hold a path, which hosts send in full.
const PATH_ARGUMENTS: &[&str] = &["path", "file_path"];
/// The commands of a loop can share one long source. Their words are seen whatever its length.
const LONGEST_SOURCE: usize = 4096;
/// A call that no rule is about. A pattern that matches it, as `^(?!read\b)` does, picks calls by what
/// they are not.
const UNRELATED_CALL: &str = "zq zq=0";
const UNRELATED_TOOL: &str = "zq";

/// Each command as it is written, as it is run, and without its options: `git -C a push` is `git push`.
pub(super) fn command_lines(effects: &Effects) -> Vec<String> {
    let mut lines = Vec::new();
    for command in effects.commands.iter().filter(|command| !command.program.is_empty()) {
        lines.extend((command.source.len() <= LONGEST_SOURCE).then(|| command.source.to_string()));
        for words in [&command.arguments, &command.words] {
            lines.push(words.iter().fold(command.name().to_owned(), |line, word| line + " " + &shown(word)));
        }
    }
    lines.dedup();
    lines
}

fn applies(pattern: &Pattern) -> Result<bool, String> {
    Ok(pattern.is_anchored && !pattern.is_match(UNRELATED_CALL)?)
}

pub(super) fn matches_a_command(pattern: &Pattern, rendered: &RenderedInput) -> Result<bool, String> {
    if applies(pattern)? {
        for line in rendered.command_lines() {
            if pattern.is_match(line)? {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Whether the pattern is about the tool's name alone, as `^refund$` is, whatever arguments follow.
pub(super) fn matches_the_tool(pattern: &Pattern, rendered: &RenderedInput) -> Result<bool, String> {
    let Some(tool) = rendered.input.tool.filter(|_| rendered.input.text.is_none()) else { return Ok(false) };
    Ok(pattern.source().starts_with('^')
        && pattern.source().ends_with('$')
        && pattern.is_match(tool)?
        && !pattern.is_match(UNRELATED_TOOL)?)
}

/// For the pattern of an `argument` match: whether it matches `value` without the white space around it,
/// as a path from the workspace, or in one command of a shell line.
pub(super) fn matches_another_form(
    pattern: &Pattern,
    value: &Value,
    rendered: &RenderedInput,
) -> Result<bool, String> {
    let (Some(text), Some(arguments)) = (value.as_str(), rendered.input.arguments) else { return Ok(false) };
    if !applies(pattern)? {
        return Ok(false);
    }
    let is_one_of = |names: &[&str]| {
        names.iter().filter_map(|name| arguments.get(name)).any(|argument| std::ptr::eq(argument, value))
    };
    if let Some((_, surroundings)) = rendered.input.effects
        && (text.starts_with('/') || is_one_of(PATH_ARGUMENTS))
        && let Some(path) = within(&tidy(&surroundings.absolute(text)), surroundings.workspace)
        && !path.is_empty()
        && pattern.is_match(path)?
    {
        return Ok(true);
    }
    Ok(pattern.is_match(crate::rules::render::Spelling::Flat.of(text).trim())?
        || (is_one_of(COMMAND_ARGUMENTS) && matches_a_command(pattern, rendered)?))
}

pub(super) fn matching_values<'a>(
    pattern: &Pattern,
    rendered: &RenderedInput<'a>,
) -> Result<Vec<&'a Value>, String> {
    let mut found = Vec::new();
    if rendered.input.text.is_some() || !applies(pattern)? {
        return Ok(found);
    }
    for (name, argument) in members(rendered.content()) {
        let is_command = COMMAND_ARGUMENTS.iter().any(|known| known.eq_ignore_ascii_case(name));
        // The other arguments of a shell tool only describe its line.
        if !is_command && !rendered.command_lines().is_empty() {
            continue;
        }
        let mut texts = Vec::new();
        each_leaf(argument, &mut |leaf| {
            if let Leaf::Value(value @ Value::String(text)) = leaf {
                texts.push((value, text));
            }
        });
        for (value, text) in texts {
            if matches_lines(pattern, &text_lines(value), MatchMode::Broad)?
                && (is_command || !is_taken_for_a_call(pattern, text)?)
            {
                found.push(value);
            }
        }
    }
    Ok(found)
}

/// Whether the pattern matches `text` only because its first word looks like a tool's name.
/// `^open_ticket\b` is about that tool, and not about a search for "open_ticket docs".
fn is_taken_for_a_call(pattern: &Pattern, text: &str) -> Result<bool, String> {
    let text = crate::rules::render::Spelling::Flat.of(text);
    let is_tied_to_the_start = !pattern.is_match(&format!("\"{text}"))?;
    let (name, rest) =
        text.split_at(text.find(|c: char| !c.is_alphanumeric() && !"_-".contains(c)).unwrap_or(text.len()));
    let as_call = if rest.is_empty() { name.to_owned() } else { format!("{name} a=\"{rest}\"") };
    Ok(is_tied_to_the_start
        && !name.is_empty()
        && (pattern.source().contains('=') || pattern.is_match(&as_call)?))
}
