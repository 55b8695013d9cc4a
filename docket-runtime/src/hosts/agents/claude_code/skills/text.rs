//! Reads a skill's Markdown as Claude Code does: its front matter, its placeholders and its inline commands.

use std::path::Path;

use super::find::Definition;
use crate::hosts::hook::event::Event;

/// The words of a field in the front matter, whether it is a YAML list or one line.
/// Claude Code also takes front matter that is not valid YAML, so this is no YAML parser.
pub(crate) fn listed(text: &str, field: &str) -> Vec<String> {
    let mut lines = text.trim_start_matches('\u{feff}').trim_start().lines();
    if lines.next().is_none_or(|first| first.trim() != "---") {
        return Vec::new();
    }
    let mut lines = lines.take_while(|line| line.trim() != "---");
    let first = lines.find_map(|line| line.strip_prefix(field)?.trim_start().strip_prefix(':'));
    let further = lines.take_while(|line| line.trim().is_empty() || line.starts_with([' ', '\t', '-']));
    let uncommented = first.into_iter().chain(further).filter_map(|line| line.split(" #").next());
    let words = uncommented.flat_map(|line| line.split(|c: char| c.is_whitespace() || ",[]\"'".contains(c)));
    words.filter(|word| !matches!(*word, "" | "-" | ">" | ">-" | "|")).map(str::to_owned).collect()
}

/// The lines that loading the skill with these arguments would run. The error tells how to repair the call.
pub(crate) fn commands(file: &Definition, event: &Event, arguments: &str) -> Result<Vec<String>, String> {
    let mut text = file.text.clone();
    let places = [
        ("${CLAUDE_SKILL_DIR}", file.path.parent()),
        ("${CLAUDE_PLUGIN_ROOT}", file.plugin()),
        ("${CLAUDE_PROJECT_DIR}", Some(&*event.project)),
        ("${CLAUDE_SESSION_ID}", Some(Path::new(&event.session))),
    ];
    for (placeholder, value) in places {
        if let Some(value) = value {
            text = text.replace(placeholder, &value.to_string_lossy());
        }
    }
    let placeholders = Placeholders { arguments, names: listed(&text, "arguments") };
    let mut lines = Vec::new();
    for line in inline_commands(&text) {
        let (filled, splits_arguments) = placeholders.fill(line);
        let is_plain = |c: char| c.is_alphanumeric() || " _-./:=@+,".contains(c);
        if (filled != line && arguments.contains('`'))
            || (splits_arguments && !arguments.chars().all(is_plain))
        {
            return Err(format!(
                "the skill puts its arguments into the command `{line}`, and docket cannot tell what that \
                 would run; give it plain words, with no quotes or other signs of the shell"
            ));
        }
        lines.push(filled);
    }
    // The arguments could also complete a command that the text only begins.
    lines.extend(inline_commands(&placeholders.fill(&text).0).into_iter().map(str::to_owned));
    Ok(lines)
}

/// Both forms: an exclamation mark before a code span, and after the opening of a fenced block.
fn inline_commands(text: &str) -> Vec<&str> {
    let mut lines = Vec::new();
    let mut rest = text;
    while let Some((block, after)) = rest.split_once("```!").and_then(|(_, opened)| opened.split_once("```"))
    {
        lines.push(block.trim());
        rest = after;
    }
    for (at, marker) in text.match_indices("!`") {
        let starts_a_word =
            text[..at].chars().next_back().is_none_or(|c| c.is_whitespace() || c == '\u{feff}');
        let span = text[at + marker.len()..].split_once('`').filter(|_| starts_a_word);
        lines.extend(span.map(|(line, _)| line.trim()));
    }
    lines.retain(|line| !line.is_empty());
    lines
}

struct Placeholders<'a> {
    arguments: &'a str,
    /// The names that the front matter gives to the arguments, in order.
    names: Vec<String>,
}

impl Placeholders<'_> {
    /// Replaces `$ARGUMENTS`, `$ARGUMENTS[0]`, `$0` and `$name`, and says whether any stood for a single argument.
    fn fill(&self, text: &str) -> (String, bool) {
        let mut pieces = text.split('$');
        let (mut filled, mut splits_arguments) = (pieces.next().unwrap_or_default().to_owned(), false);
        for piece in pieces {
            let single = self.single_argument(piece);
            splits_arguments |= single.is_some();
            let (value, rest) = match (single, piece.strip_prefix("ARGUMENTS")) {
                (Some((index, rest)), _) => match self.arguments.split_whitespace().nth(index) {
                    Some(word) => (word, rest),
                    // Versions differ on what a missing one becomes, so it stays a word that is not known.
                    None => ("$", piece),
                },
                (None, Some(rest)) => (self.arguments, rest),
                (None, None) => ("$", piece),
            };
            filled.extend([value, rest]);
        }
        (filled, splits_arguments)
    }

    /// Which argument the text after a `$` names, and the text after that name.
    fn single_argument<'p>(&self, piece: &'p str) -> Option<(usize, &'p str)> {
        if let Some((index, rest)) = piece.strip_prefix("ARGUMENTS[").and_then(|rest| rest.split_once(']')) {
            return Some((index.parse().ok()?, rest));
        }
        let is_in_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let named = self.names.iter().enumerate().find_map(|(index, name)| {
            Some((index, piece.strip_prefix(name.as_str()).filter(|rest| !rest.starts_with(is_in_word))?))
        });
        let (word, rest) = piece.split_at(piece.find(|c| !is_in_word(c)).unwrap_or(piece.len()));
        named.or_else(|| Some((word.parse().ok()?, rest)))
    }
}
