//! Finds the shell variables whose values will run, as in `PASSWORD=reboot; $PASSWORD`.

use std::collections::HashSet;

use super::cursor::Cursor;
use super::looks::{self, is_among};

/// A command follows each of these words.
const WRAPPERS: &str = "! if then elif else while until do time exec command builtin eval source . env sudo doas \
    nohup nice setsid timeout xargs watch busybox run cmd entrypoint run: command:";
/// These run the text that they are given.
const INTERPRETERS: &str = "sh bash zsh dash ksh fish su python python3 perl ruby node";

/// The names of the variables that `text` runs as a command.
pub(super) fn run_in(text: &str) -> HashSet<String> {
    let mut names = HashSet::new();
    // Reading backwards finds `$B` before the `B=$A` that makes `A` run too.
    for at in memchr::memrchr_iter(b'$', text.as_bytes()) {
        let mut after = Cursor { text, at: at + 1 };
        after.eat("{");
        let name = after.eat_while(|b| b.is_ascii_alphanumeric() || b == b'_');
        if name.is_empty() {
            continue;
        }
        let words = words_before(Cursor { text, at }.line_so_far());
        let copy = words.last().and_then(|word| word.trim_end_matches(['"', '\'']).strip_suffix('='));
        if copy.is_some_and(|copy| names.contains(copy)) || is_run(&words, after) {
            names.insert(name.to_owned());
        }
    }
    names
}

/// Whether an approver needs to see this value of a variable that runs. No program has a random name.
pub(super) fn must_show(value: &str) -> bool {
    value.contains([' ', '\t', '/']) || !looks::is_random(value)
}

/// The words of the last command in `line`. The last is the start of the word that holds the variable.
fn words_before(line: &str) -> Vec<&str> {
    let command = line.rsplit([';', '|', '&', '(', ')', '`', '{']).next().unwrap_or(line);
    command.split([' ', '\t']).collect()
}

fn is_run(words: &[&str], mut after: Cursor) -> bool {
    let Some((own, earlier)) = words.split_last() else { return false };
    let own = own.trim_matches(['"', '\'', '\\']);
    if !own.is_empty() && (!own.ends_with('/') || own.contains([':', '='])) {
        return false;
    }
    let earlier: Vec<_> = earlier.iter().map(|word| program(word)).filter(|word| !word.is_empty()).collect();
    let takes_command =
        |word: &str| is_among(word, WRAPPERS) || is_among(word, INTERPRETERS) || word == "ssh";
    let mut before = "";
    let leads_to_command = earlier.iter().all(|word| {
        let is_argument = is_among(std::mem::replace(&mut before, word), "-u -g -n timeout ssh");
        takes_command(word) || is_argument || word.contains('=') || word.starts_with('-')
    });
    // A line that starts with an option continues the command above it.
    let leads_to_command =
        leads_to_command && !earlier.first().is_some_and(|first| first.starts_with('-') || *first == "=");
    let is_script = matches!(earlier[..], [.., interpreter, "-c" | "-lc" | "-e" | "<<<"] if is_among(interpreter, INTERPRETERS));
    let rest = after.eat_while(|b| b.is_ascii() && !b";&\n".contains(&b));
    let is_piped_to_interpreter = earlier.first().is_some_and(|first| is_among(first, "echo printf"))
        && rest.split('|').skip(1).any(|command| {
            let first = command.split_whitespace().map(program).find(|word| !is_among(word, WRAPPERS));
            first.is_some_and(|first| is_among(first, INTERPRETERS))
        });
    leads_to_command || is_script || is_piped_to_interpreter
}

/// The word without its quotes, and without its folder unless it is an assignment.
fn program(word: &str) -> &str {
    let word = word.trim_matches(['"', '\'']);
    if word.contains('=') { word } else { word.rsplit('/').next().unwrap_or(word) }
}
