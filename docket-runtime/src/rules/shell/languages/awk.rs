//! Whether an awk program only reads its input and prints.

/// Strings are not skipped here: telling a string from a pattern that holds a quote takes a parser.
pub(super) fn check(program: &str) -> Result<(), &'static str> {
    let program = program.replace("\\\n", "");
    let calls_system = program
        .match_indices("system")
        .any(|(at, word)| program[at + word.len()..].trim_start().starts_with('('));
    let is_indirect = program.match_indices('@').any(|(at, _)| {
        let after = program[at + 1..].trim_start();
        let rest = after.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_' || c == ':');
        after.starts_with("load")
            || after.starts_with("include")
            || (rest.len() < after.len() && rest.trim_start().starts_with('('))
    });
    let reads_elsewhere = program.contains("getline") && program.contains(['|', '<']);
    if calls_system
        || is_indirect
        || reads_elsewhere
        || ["ARGV", "ENVIRON", "SYMTAB"].iter().any(|name| program.contains(name))
    {
        return Err("its program can run commands or read other files");
    }
    if program.matches("print").count() > 200
        || program.match_indices("print").any(|(at, _)| redirects(&program[at..]))
    {
        return Err("its program can write files or pipe to commands");
    }
    Ok(())
}

/// Whether the `print` that starts the text has a `>` or a `|`.
fn redirects(statement: &str) -> bool {
    let (mut in_string, mut escaped, mut parentheses) = (false, false, 0usize);
    for (at, c) in statement.char_indices() {
        match c {
            _ if escaped => escaped = false,
            '\\' => escaped = true,
            '"' => in_string = !in_string,
            _ if in_string => {}
            '(' => parentheses += 1,
            ')' => parentheses = parentheses.saturating_sub(1),
            '>' | '|' if parentheses == 0 => return true,
            ';' | '}' => return false,
            // A pattern or a comment can hide the statement's end.
            '/' | '#' => return statement[at..].replace("||", "").contains(['>', '|']),
            _ => {}
        }
    }
    false
}
