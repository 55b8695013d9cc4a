//! What stands in the brackets of Claude Code's `Bash(…)` rules, as a match.

use serde_json::{Value, json};

use super::claude::Converted;
use super::{argument_like, joined, tools, with_stars};
use crate::rules::policy::SHELL_TOOL;
use crate::rules::render::shell_word;

/// To the analyser these are syntax, and the command is what follows them. So only the text can show them.
const SHELL_WORDS: &[&str] = &["source", ".", "time", "coproc"];

/// The text before a final `:*` or ` *`, and whether it had one.
pub(super) fn split_prefix(pattern: &str) -> (&str, bool) {
    let stem = pattern.strip_suffix(":*").or(pattern.strip_suffix(" *"));
    (stem.unwrap_or(pattern).trim(), stem.is_some())
}

/// `None` unless it is one command whose words need no expanding.
fn plain_words(stem: &str) -> Option<Vec<String>> {
    let is_plain = !stem
        .contains(['|', '&', ';', '<', '>', '(', ')', '`', '$', '\n', '\\', '{', '}', '[', ']', '?', '#'])
        && !stem.split([' ', '=']).any(|word| word.starts_with('~'));
    shlex::split(stem).filter(|words| is_plain && words.first().is_some_and(|program| !program.contains('=')))
}

fn as_command(words: &[String]) -> String {
    let quoted = |word: &String| {
        if word.contains([' ', '"', '\'']) || word.is_empty() {
            shell_word(word).into_owned()
        } else {
            word.clone()
        }
    };
    words.iter().map(quoted).collect::<Vec<_>>().join(" ")
}

pub(super) fn allowed_command(pattern: &str) -> Converted {
    let (stem, is_prefix) = split_prefix(pattern);
    let words = plain_words(stem).ok_or(
        "it has an operator, a variable or something else that the shell expands; write a policy for it",
    )?;
    if words[0].contains('*') && words[0].contains('/') {
        return Err("a wildcard in a program's path cannot be carried over".into());
    }
    let end = if is_prefix || stem.ends_with('*') { "" } else { " $" };
    let difference = stem
        .trim_end_matches('*')
        .contains('*')
        .then_some("each `*` before the end now stands for at most one word");
    let matcher = json!({"type": "command", "commands": [as_command(&words) + end], "literal": true});
    Ok((joined("all", [tools(&[SHELL_TOOL]), matcher]), difference))
}

/// A plain command is found in any spelling. What no command rule can say is searched for in the line's text,
/// but only if the line runs the command that the pattern starts with, so that a mere mention does not count.
pub(super) fn restricted_command(pattern: &str) -> Value {
    let (stem, is_prefix) = split_prefix(pattern);
    let words = plain_words(stem).filter(|words| !words[0].starts_with('*'));
    let is_exact = !is_prefix && !stem.contains('*');
    let by_words =
        words.map(|words| json!({"type": "command", "commands": [as_command(&words)], "exact": is_exact}));
    let text = stem.split_whitespace().map(|word| with_stars(word, ".*")).collect::<Vec<_>>().join(r"\s+");
    let end = if is_prefix { r"(\s|[;&|)<>]|$)" } else { r"\s*([;&|)<>\n]|[0-9]>|$)" };
    if stem.split_whitespace().next().is_some_and(|first| SHELL_WORDS.contains(&first)) {
        let at_a_start =
            argument_like("command", &format!(r"(?s)(^|[;&|({{`\n]|\b(then|else|do)\s)\s*{text}{end}"));
        return joined("any", by_words.into_iter().chain([at_a_start]));
    }
    let anywhere = argument_like("command", &format!(r#"(?s)(^|[\s;&|(`'"/]){text}(['"`]|{end})"#));
    let by_text = (by_words.is_none() || stem.contains('*'))
        .then(|| joined("all", leading_command(stem).into_iter().chain([anywhere])));
    joined("any", by_words.into_iter().chain(by_text))
}

/// A match for the program and the plain words that a pattern starts with, after any variables that it sets.
fn leading_command(stem: &str) -> Option<Value> {
    let is_plain = |word: &&str| {
        word.starts_with(char::is_alphanumeric)
            && word
                .trim_end_matches('*')
                .chars()
                .all(|letter| letter.is_alphanumeric() || "_-.:".contains(letter))
    };
    let mut words = stem.split_whitespace().skip_while(|word| word.contains('='));
    let program = plain_words(words.next().filter(|program| !program.starts_with('*'))?)?;
    let command: Vec<_> = program.into_iter().chain(words.take_while(is_plain).map(str::to_owned)).collect();
    Some(json!({"type": "command", "commands": [as_command(&command)]}))
}
