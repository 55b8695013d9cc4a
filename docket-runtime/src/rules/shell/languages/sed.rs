//! The files that a sed script reads and writes by itself.

use crate::rules::shell::Access;

const UNCLEAR: &str = "its script could not be read";
const RUNS: &str = "its script runs commands";

pub(super) fn files(script: &str) -> Result<Vec<(&str, Access)>, &'static str> {
    let (mut rest, mut files) = (script, Vec::new());
    loop {
        rest = rest
            .trim_start_matches([' ', '\t', '\n', ';', '}', '{', '!', ',', '$', '~', '+'])
            .trim_start_matches(|c: char| c.is_ascii_digit());
        let Some(command) = rest.chars().next() else { return Ok(files) };
        let after = &rest[command.len_utf8()..];
        let (line, next_line) = after.split_once('\n').unwrap_or((after, ""));
        rest = match command {
            ' ' | '\t' | '\n' | ';' | '}' | '{' | '!' | ',' | '$' | '~' | '+' => after,
            '/' => past_delimiter(after, '/', true)?.trim_start_matches(['I', 'M']),
            '\\' => delimited(after, &[true])?.trim_start_matches(['I', 'M']),
            // A `w` or `e` among the flags is then read as the command of that name, which does the same.
            's' => delimited(after, &[true, false])?
                .trim_start_matches(|c: char| c.is_ascii_digit() || "gpiImM \t".contains(c)),
            'y' => delimited(after, &[false, false])?,
            'e' => return Err(RUNS),
            'w' | 'W' | 'r' | 'R' => {
                files.push((
                    line.trim_start(),
                    if command.eq_ignore_ascii_case(&'w') { Access::Write } else { Access::Read },
                ));
                next_line
            }
            '#' => next_line,
            'a' | 'i' | 'c' => past_delimiter(after, '\n', false).unwrap_or_default(),
            ':' | 'b' | 't' | 'T' => after
                .trim_start_matches([' ', '\t'])
                .trim_start_matches(|c: char| c.is_alphanumeric() || c == '_'),
            'p' | 'P' | 'd' | 'D' | 'n' | 'N' | 'g' | 'G' | 'h' | 'H' | 'x' | 'l' | 'q' | 'Q' | 'z' | 'F'
            | '=' => after,
            _ => return Err(UNCLEAR),
        };
    }
}

/// Skips parts that the text's first character separates. `patterns` says which of them are patterns.
fn delimited<'s>(text: &'s str, patterns: &[bool]) -> Result<&'s str, &'static str> {
    let delimiter = text.chars().next().filter(|c| !"\\\n[]".contains(*c)).ok_or(UNCLEAR)?;
    patterns.iter().try_fold(&text[delimiter.len_utf8()..], |rest, is_pattern| {
        past_delimiter(rest, delimiter, *is_pattern)
    })
}

/// In a pattern's brackets, the delimiter and the backslash are plain characters.
fn past_delimiter(text: &str, delimiter: char, is_pattern: bool) -> Result<&str, &'static str> {
    let mut chars = text.chars();
    loop {
        match chars.next().ok_or(UNCLEAR)? {
            '\\' => drop(chars.next()),
            '[' if is_pattern => chars = past_brackets(chars.as_str()).ok_or(UNCLEAR)?.chars(),
            c if c == delimiter => return Ok(chars.as_str()),
            _ => {}
        }
    }
}

fn past_brackets(text: &str) -> Option<&str> {
    let text = text.strip_prefix('^').unwrap_or(text);
    let mut rest = text.strip_prefix(']').unwrap_or(text);
    loop {
        let at = rest.find(['[', ']'])?;
        rest = match rest.as_bytes()[at..] {
            [b']', ..] => return Some(&rest[at + 1..]),
            [b'[', kind @ (b':' | b'.' | b'='), ..] => {
                rest[at + 2..].split_once(&format!("{}]", char::from(kind)))?.1
            }
            _ => &rest[at + 1..],
        };
    }
}
