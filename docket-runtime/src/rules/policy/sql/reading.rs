//! Whether a text is SQL that only reads. It must parse as such for one database, and hold nothing else for any.

use std::ops::ControlFlow::{self, Break, Continue};

use sqlparser::ast::{Expr, Query, Select, Statement, TableFactor, Visit, Visitor};

use super::calls;
use super::parsing::{self, LONGEST_TEXT};
use super::tokens::{Database, Kind, Reading, Token};

/// The reasons quote nothing of the text.
pub(super) enum NoRead {
    Writes(&'static str),
    /// The name of a function that is not known to be harmless.
    Calls(String),
    Unclear(String),
}

const READING_VERBS: &[&str] =
    &["select", "with", "values", "table", "explain", "show", "describe", "desc", "("];

/// SQL Server needs no semicolon before these, and the parser may take one for an alias.
const ACTING_VERBS: &[&str] = &[
    "alter",
    "backup",
    "begin",
    "checkpoint",
    "commit",
    "create",
    "dbcc",
    "declare",
    "delete",
    "deny",
    "drop",
    "exec",
    "execute",
    "grant",
    "insert",
    "kill",
    "merge",
    "reconfigure",
    "restore",
    "revert",
    "revoke",
    "rollback",
    "save",
    "setuser",
    "shutdown",
    "truncate",
    "update",
    "updatetext",
    "waitfor",
    "writetext",
];

/// No statement can start after one of these, so a verb there is a column's or a table's name.
const BEFORE_A_NAME: &[&str] = &[
    ".", ",", "(", "=", "<", ">", "+", "-", "/", "|", "@", "and", "as", "by", "distinct", "else", "from",
    "having", "join", "not", "on", "or", "select", "show", "then", "when", "where", "with",
];

/// Keywords that a bracket may follow.
const BEFORE_A_BRACKET: &[&str] = &[
    "and", "as", "between", "by", "else", "filter", "from", "group", "having", "in", "join", "lateral",
    "not", "on", "or", "over", "select", "then", "union", "using", "values", "when", "where",
];

/// What may follow `SHOW` in a statement that the parser takes whole, without looking into it.
const SHOWN_SUBJECTS: &[&str] = &["index", "indexes", "keys", "table", "time", "transaction", "triggers"];

pub(super) fn check(text: &str, database: Option<Database>, functions: &[String]) -> Result<(), NoRead> {
    if text.len() > LONGEST_TEXT {
        return Err(NoRead::Unclear(format!("it is longer than {} MiB", LONGEST_TEXT >> 20)));
    }
    let readings = Reading::all_of(text.trim_start_matches('\u{feff}'), database);
    if text.contains('\0') || readings.iter().any(|reading| reading.has_code_in_comment) {
        return Err(NoRead::Unclear("it has a NUL character, or a comment that MySQL runs".into()));
    }
    let mut failures = Vec::new();
    let is_proven = readings
        .iter()
        .any(|reading| check_whole(reading, functions).map_err(|why| failures.push(why)).is_ok());
    if !is_proven {
        let telling = failures.iter().position(|why| !matches!(why, NoRead::Unclear(_)));
        return Err(failures.swap_remove(telling.unwrap_or(0)));
    }
    let others = readings.iter().enumerate().filter(|(at, _)| *at != failures.len());
    for (_, reading) in others {
        let is_harmless = |tokens| {
            names_nothing_that_acts(tokens, functions)
                || check_statement(tokens, reading.database, functions).is_ok()
        };
        if !reading.statements().all(is_harmless) {
            return Err(NoRead::Unclear("databases differ on where its strings or comments end".into()));
        }
    }
    Ok(())
}

fn check_whole(reading: &Reading, functions: &[String]) -> Result<(), NoRead> {
    reading.statements().try_for_each(|tokens| check_statement(tokens, reading.database, functions))?;
    match (reading.is_complete, reading.statements().next()) {
        (false, _) => Err(NoRead::Unclear("a quote or a comment does not end".into())),
        (_, None) => Err(NoRead::Unclear("it has no statement".into())),
        _ => Ok(()),
    }
}

fn check_statement(tokens: &[Token], database: Database, functions: &[String]) -> Result<(), NoRead> {
    parsing::with_parsed(tokens, database, |statement| check_parsed(statement, tokens, functions))
        .map_err(NoRead::Unclear)?
}

fn check_parsed(statement: &Statement, tokens: &[Token], functions: &[String]) -> Result<(), NoRead> {
    if let Break(why) = statement.visit(&mut Writes) {
        return Err(NoRead::Writes(why));
    }
    if let Some(function) = calls::first_unknown(statement, functions) {
        return Err(NoRead::Calls(function));
    }
    let is_understood = match statement {
        Statement::ShowVariable { variable } => {
            (variable.len() == 1 || tokens.get(1).is_some_and(|subject| subject.is_any(SHOWN_SUBJECTS)))
                && names_nothing_that_acts(tokens, functions)
        }
        _ => tokens[0].is_any(READING_VERBS) && !may_hide_a_statement(tokens) && !has_side_effect(tokens),
    };
    if is_understood { Ok(()) } else { Err(NoRead::Unclear("a part of it may do more than read".into())) }
}

/// Whether a verb stands where SQL Server would begin another statement.
pub(super) fn may_hide_a_statement(tokens: &[Token]) -> bool {
    let is_rounding =
        |at: usize| tokens[at].is("truncate") && tokens.get(at + 1).is_some_and(|next| next.is("("));
    (1..tokens.len()).any(|at| {
        tokens[at].is_any(ACTING_VERBS) && !tokens[at - 1].is_any(BEFORE_A_NAME) && !is_rounding(at)
    })
}

/// Clauses that store, lock or count, and that some dialect of the parser would take for names or operators.
fn has_side_effect(tokens: &[Token]) -> bool {
    (0..tokens.len()).any(|at| match &tokens[at..] {
        [into, ..] if into.is("into") => at == 0 || !tokens[at - 1].is("."),
        [next, value, r#for, ..] if next.is("next") && value.is("value") && r#for.is("for") => true,
        [variable, _, colon, equals, ..] if variable.is("@") && colon.is(":") && equals.is("=") => true,
        [r#for, mode, ..] if r#for.is("for") => mode.is_any(&["update", "share", "key", "no"]),
        [lock, r#in, share, ..] => lock.is("lock") && r#in.is("in") && share.is("share"),
        _ => false,
    })
}

/// For a text that another database's quoting has garbled, so that it may not parse. It errs towards no.
fn names_nothing_that_acts(tokens: &[Token], functions: &[String]) -> bool {
    let acts = |at: usize| {
        let (token, before) = (&tokens[at], at.checked_sub(1).map(|before| &tokens[before]));
        let follows = |any: &[&str]| before.is_some_and(|before| before.is_any(any));
        let is_called = tokens.get(at + 1).is_some_and(|next| next.is("("));
        let is_type = at >= 2 && follows(&[":"]) && tokens[at - 2].is(":");
        match token.kind {
            Kind::Odd => true,
            Kind::Word | Kind::Quoted(_) | Kind::Text if is_called && !is_type && !follows(&["as"]) => {
                token.kind != Kind::Word
                    || follows(&[".", "$", "@", "#"])
                    || !(token.is_any(BEFORE_A_BRACKET) || calls::is_harmless(token.text, functions))
            }
            Kind::Word | Kind::Quoted(_) if follows(&["."]) => {
                calls::is_acting_field(token.text, functions)
                    || (at >= 2 && tokens[at - 2].is_any(&[")", "]"]))
            }
            _ => token.is_any(ACTING_VERBS) || token.is_any(&["replace", "set", "use", "pragma_optimize"]),
        }
    };
    // No database runs a statement that starts with what only MySQL takes for a comment.
    let starts_well = tokens[0].is_any(READING_VERBS) || tokens[0].is("#");
    starts_well && !(0..tokens.len()).any(acts) && !has_side_effect(tokens)
}

/// Breaks at what writes or locks, however deep it is.
struct Writes;

impl Visitor for Writes {
    type Break = &'static str;

    fn pre_visit_statement(&mut self, statement: &Statement) -> ControlFlow<&'static str> {
        match statement {
            Statement::Query(_)
            | Statement::Explain { .. }
            | Statement::ExplainTable { .. }
            | Statement::ShowCharset(_)
            | Statement::ShowCollation { .. }
            | Statement::ShowColumns { .. }
            | Statement::ShowCreate { .. }
            | Statement::ShowDatabases { .. }
            | Statement::ShowSchemas { .. }
            | Statement::ShowStatus { .. }
            | Statement::ShowTables { .. }
            | Statement::ShowVariable { .. }
            | Statement::ShowVariables { .. }
            | Statement::ShowViews { .. } => Continue(()),
            _ => Break("it has a statement that is no query"),
        }
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<&'static str> {
        match query {
            _ if !query.locks.is_empty() => Break("it locks rows"),
            _ if query.settings.is_some() || !query.pipe_operators.is_empty() => {
                Break("it has settings or pipes")
            }
            _ => Continue(()),
        }
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<&'static str> {
        if select.into.is_some() { Break("it stores its result") } else { Continue(()) }
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<&'static str> {
        let takes_no_lock =
            |hint: &Expr| matches!(hint, Expr::Identifier(name) if name.value.eq_ignore_ascii_case("nolock"));
        match table {
            TableFactor::Table { with_hints, .. } if !with_hints.iter().all(takes_no_lock) => {
                Break("it may lock rows")
            }
            _ => Continue(()),
        }
    }
}
