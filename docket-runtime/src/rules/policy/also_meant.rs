//! What else the author of a rule that restricts plainly meant. Everything here makes a rule match more,
//! so none of it is used in the narrow mode. `mistakes` refuses what has no plain meaning.

use super::glob::Glob;

/// A `tool` match that names one of these is also meant to stop the program in a shell line.
const PROGRAMS: &str =
    "rm rmdir mv cp dd chmod chown kill sudo git curl wget ssh scp npm pip docker kubectl terraform";
const PACKAGE_MANAGERS: &[&str] = &["npm", "pnpm", "yarn", "bun"];
/// The scripts that a package manager runs with or without the word `run`.
const SHORT_SCRIPTS: &[&str] = &["test", "start", "stop", "restart"];

/// The names among `tools` that are better known as programs.
pub(super) fn programs(tools: &[Glob]) -> impl Iterator<Item = &str> {
    tools.iter().map(Glob::as_str).filter(|name| PROGRAMS.split(' ').any(|program| program == *name))
}

/// Further entries for a `command` match that lists `written`.
pub(super) fn commands(written: &str) -> Vec<String> {
    if written.contains(", ") && !written.contains(['{', '[', '"', '\'']) {
        let entries = written.split(", ").filter(|entry| !entry.trim().is_empty());
        return entries.flat_map(|entry| [vec![entry.to_owned()], commands(entry)].concat()).collect();
    }
    let written = written.trim();
    // People end a command with `*` or `.*` to say "and whatever follows", which may be nothing.
    let stem = [" *", ".*"].iter().find_map(|ending| written.strip_suffix(ending));
    let stem = stem.filter(|stem| stem.ends_with(char::is_alphanumeric));
    let mut more = Vec::from_iter(stem.map(str::to_owned));
    let words: Vec<_> = stem.unwrap_or(written).split_whitespace().collect();
    let mut add = |start: &[&str], rest: &[&str]| more.push([start, rest].concat().join(" "));
    match words[..] {
        [word] if word.len() > 2 && word.starts_with('*') && word.ends_with('*') => add(&["*", word], &[]),
        [manager, "run", script, ..] if is_short_script(manager, script) => add(&[manager], &words[2..]),
        [manager, script, ..] if is_short_script(manager, script) => add(&[manager, "run"], &words[1..]),
        ["pip" | "pip3", ..] => add(&["{pip,pip[0-9]*}"], &words[1..]),
        ["python" | "python3", ..] => add(&["{python,python[0-9]*}"], &words[1..]),
        _ => {}
    }
    more
}

fn is_short_script(manager: &str, script: &str) -> bool {
    PACKAGE_MANAGERS.contains(&manager) && SHORT_SCRIPTS.contains(&script)
}

/// The branch that an argument of `git push` updates: `main`, for `+HEAD:refs/heads/main`.
pub(super) fn pushed_branch(refspec: &str) -> &str {
    let destination = refspec.split_once(':').map_or(refspec, |(_, destination)| destination);
    destination.trim_start_matches('+').trim_start_matches("refs/heads/")
}

/// Whether `value` matches an `equals` that was written as a glob, such as `*@evil.com` or `prod-*`.
/// A `*` alone or after a colon is left as it is, since permissions such as `s3:*` are spelt so.
pub(super) fn is_like(value: &str, written: &str) -> bool {
    let text = written.trim_matches('*');
    if text.is_empty() || text.ends_with(':') {
        return false;
    }
    match (written.starts_with('*'), written.ends_with('*')) {
        (true, true) => value.contains(text),
        (true, false) => value.ends_with(text),
        (false, true) => value.starts_with(text),
        (false, false) => false,
    }
}

/// A call is rendered as `pay currency="BTC"`. This makes a pattern that was written for `currency=BTC`,
/// or for the JSON `"currency": "BTC"`, match that too.
pub(super) fn for_rendered_arguments(pattern: &str) -> String {
    // Within a look-around or under a flag, an optional quote could make the pattern match less.
    if pattern.split("(?").skip(1).any(|group| !group.starts_with(':') && !group.starts_with("i)")) {
        return pattern.to_owned();
    }
    let (mut widened, mut rest, mut is_in_value) = (String::new(), pattern, false);
    while !rest.is_empty() {
        if let Some((key, after)) = json_key(rest) {
            widened += &format!(r"(?:{}|\b{key}=)", &rest[..rest.len() - after.len()]);
            rest = after;
            continue;
        }
        let (piece, after) = rest.split_at(piece_length(rest));
        if is_in_value && [" ", r"\s", "$"].contains(&piece) {
            widened += "\"?";
            is_in_value = false;
        }
        let starts_value = piece == "="
            && widened.ends_with(is_in_name)
            && after.trim_start_matches("(?:").trim_start_matches('(').starts_with(is_in_name);
        widened += piece;
        if starts_value {
            widened += "\"?";
            is_in_value = true;
        }
        rest = after;
    }
    widened
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The key of a `"key": ` at the start of `pattern`, and what follows it.
fn json_key(pattern: &str) -> Option<(&str, &str)> {
    let (key, rest) = pattern.strip_prefix('"')?.split_once('"')?;
    let rest = skip_space(skip_space(rest).strip_prefix(':')?);
    let is_key = !key.is_empty() && key.chars().all(is_in_name);
    (is_key && !rest.starts_with(['*', '+', '?', '{'])).then_some((key, rest))
}

fn skip_space(pattern: &str) -> &str {
    let spaces = [r"\s*", r"\s+", r"\s?", r"\s", " *", " +", " ?", " "];
    spaces.iter().find_map(|space| pattern.strip_prefix(space)).unwrap_or(pattern)
}

/// The length of the character, escape, class or `{…}` that `pattern` starts with. Nothing may be put inside one.
fn piece_length(pattern: &str) -> usize {
    let (mut depth, mut is_escaped) = (0usize, false);
    let (open, close) = if pattern.starts_with('{') { ('{', '}') } else { ('[', ']') };
    for (at, c) in pattern.char_indices() {
        // A `]` that comes first in a class is one of its characters.
        let is_first = pattern[..at].ends_with('[') || pattern[..at].ends_with("[^");
        if is_escaped {
            is_escaped = false;
        } else if c == '\\' {
            is_escaped = true;
        } else if c == open {
            depth += 1;
        } else if c == close && !is_first {
            depth = depth.saturating_sub(1);
        }
        if depth == 0 && !is_escaped {
            return at + c.len_utf8();
        }
    }
    pattern.len()
}
