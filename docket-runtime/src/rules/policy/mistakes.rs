//! Patterns, commands and paths that can never match. In a rule that restricts they are errors, since
//! their author counts on a protection that is not there. Each message gives the right spelling.

use regex_syntax::ast::RepetitionRange::{AtLeast, Bounded, Exactly};
use regex_syntax::ast::{AssertionKind, Ast, ClassPerlKind, RepetitionKind};

pub(super) fn check_pattern(pattern: &str) -> Result<(), String> {
    let delimited = pattern.strip_prefix('/').and_then(|rest| rest.rsplit_once('/'));
    if let Some((bare, flags)) = delimited
        && (["i", "gi", "ig"].contains(&flags) || (flags.is_empty() && bare.starts_with('^')))
    {
        return Err(format!("a pattern has no slashes around it, and always ignores case; write {bare:?}"));
    }
    let has_inner_anchor = pattern.trim_start_matches('^').trim_end_matches('$').contains(['^', '$']);
    let syntax =
        has_inner_anchor.then(|| regex_syntax::ast::parse::Parser::new().parse(pattern).ok()).flatten();
    match syntax.as_ref().and_then(misplaced_anchor) {
        Some((anchor, place)) => Err(format!(
            "`{anchor}` means the {place} of the text, so this can never match; for the character itself, write \"\\\\{anchor}\""
        )),
        None => Ok(()),
    }
}

/// An anchor with text on its wrong side, if every alternative has one.
fn misplaced_anchor(syntax: &Ast) -> Option<(char, &'static str)> {
    let is = |part: &Ast, kind| matches!(part, Ast::Assertion(anchor) if anchor.kind == kind);
    match syntax {
        Ast::Group(group) => misplaced_anchor(&group.ast),
        Ast::Alternation(choice) => choice.asts.iter().map(misplaced_anchor).reduce(Option::and)?,
        Ast::Concat(sequence) => {
            let between = |pair: &[Ast]| {
                let end = is(&pair[0], AssertionKind::EndLine) && is_text(&pair[1]);
                let start = is(&pair[1], AssertionKind::StartLine) && is_text(&pair[0]);
                end.then_some(('$', "end")).or(start.then_some(('^', "start")))
            };
            sequence
                .asts
                .windows(2)
                .find_map(between)
                .or_else(|| sequence.asts.iter().find_map(misplaced_anchor))
        }
        _ => None,
    }
}

/// Whether it is sure to take some text, and no line break.
fn is_text(syntax: &Ast) -> bool {
    match syntax {
        Ast::Literal(letter) => !['\n', '\r'].contains(&letter.c),
        Ast::ClassPerl(class) => !class.negated && class.kind != ClassPerlKind::Space,
        Ast::Group(group) => is_text(&group.ast),
        Ast::Concat(sequence) => sequence.asts.iter().all(is_text),
        Ast::Alternation(choice) => choice.asts.iter().all(is_text),
        Ast::Repetition(repeat) => {
            is_text(&repeat.ast)
                && matches!(
                    repeat.op.kind,
                    RepetitionKind::OneOrMore
                        | RepetitionKind::Range(Exactly(1..) | AtLeast(1..) | Bounded(1.., _))
                )
        }
        _ => false,
    }
}

pub(super) fn check_command(command: &str) -> Result<(), String> {
    let command = command.trim();
    if let Some(inner) = command.strip_prefix("Bash(").and_then(|rest| rest.strip_suffix(')')) {
        return Err(format!("give the command alone; write {:?}", inner.trim_end_matches(['*', ':', ' '])));
    }
    if command.starts_with('!') {
        return Err("`!` makes no exception here; use \"except\", or a \"not\" match".into());
    }
    if let Some((name, _)) = command.split_once('=')
        && !name.is_empty()
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    {
        let words: Vec<_> = command.split_whitespace().skip_while(|word| word.contains('=')).collect();
        let alone =
            if words.is_empty() { String::new() } else { format!("write {:?}, and ", words.join(" ")) };
        return Err(format!(
            "a variable is no part of a command, so this can never match; {alone}look for `{name}=` with a \"regex\" match"
        ));
    }
    // Quotes make an operator part of an argument, and so do stars on both sides of it.
    let unquoted = command.split(['"', '\'']).step_by(2).flat_map(str::split_whitespace);
    let words: Vec<_> = unquoted.filter(|word| !(word.starts_with('*') && word.ends_with('*'))).collect();
    if command.starts_with('^')
        || words.iter().any(|word| word.contains(r"\s") || (word.contains('(') && word.contains('|')))
    {
        return Err(
            "a command's words are globs, not regular expressions; write it as in \"git {commit,push}\""
                .into(),
        );
    }
    let has_operator = |word: &&str| {
        word.contains('|')
            || word.contains("&&")
            || *word == "&"
            || word.trim_start_matches(['1', '2', '&']).starts_with(['>', '<'])
            || (word.contains(';') && !word.starts_with('*') && !word.contains(r"\;"))
    };
    match words.into_iter().find(has_operator) {
        Some(word) => Err(format!(
            "a rule names one command, so `{word}` can never match; list each command by itself, or require \
             both with an \"all\" match. Files go in a \"path\" match, and an argument with such a character in quotes"
        )),
        None => Ok(()),
    }
}

/// Claude Code writes `git push:*` for `git push` and whatever follows. In `npm run test:*` it is a plain glob.
pub(super) fn without_claudes_ending(command: &str) -> Option<&str> {
    let stem = command.trim().strip_suffix(":*").filter(|stem| stem.ends_with(char::is_alphanumeric))?;
    (stem.split_whitespace().rev().nth(1) != Some("run")).then_some(stem)
}

pub(super) fn check_path(glob: &str) -> Result<(), String> {
    let glob = glob.trim();
    if let Some((tool, inner)) = glob.strip_suffix(')').and_then(|rest| rest.split_once('('))
        && super::host_names::pairs(super::host_names::TOOLS).any(|(_, name)| name == tool)
    {
        return Err(format!(
            "give the glob alone, and say \"read\" or \"write\" in \"access\"; write {inner:?}"
        ));
    }
    if glob.starts_with('^') || glob.starts_with(r".*\.") || (glob.ends_with('$') && glob.contains('.')) {
        return Err(
            "paths are globs, not regular expressions; write them as in \"**/.env\" or \"*.{pem,key}\""
                .into(),
        );
    }
    if glob.split('\\').skip(1).any(|rest| rest.starts_with(char::is_alphanumeric) || rest.starts_with("**"))
    {
        return Err(format!("folders are separated by slashes; write {:?}", glob.replace('\\', "/")));
    }
    if !glob.contains(['{', '[']) && ["|", ",*", ", *", ",.", ", ."].iter().any(|joint| glob.contains(joint))
    {
        let each: Vec<_> = glob.split([',', '|']).map(str::trim).collect();
        return Err(format!(
            "give each glob by itself, as in {each:?}; for the character itself, write [|] or [,]"
        ));
    }
    Ok(())
}
