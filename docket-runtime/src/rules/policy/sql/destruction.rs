//! Finds SQL that drops or empties something, in a text that may as well be prose or code.
//!
//! The parser judges queries and plain changes of rows, so a string in one is only data. Any other text is also
//! searched with patterns, since SQL may be inside it: in a procedure, a shell line or a program.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::OnceLock;

use sqlparser::ast::{
    BinaryOperator, Expr, FromTable, Statement, UnaryOperator, Value, visit_expressions, visit_statements,
};

use super::parsing::{self, LONGEST_TEXT};
use super::tokens::{Database, Kind, Reading, Token};
use super::{calls, reading};
use crate::rules::policy::input::text_lines;
use crate::rules::policy::matcher::{MatchMode, matches_lines};
use crate::rules::policy::pattern::Pattern;
use crate::rules::render::Spelling;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::rules::policy) enum Destruction {
    Drop,
    Truncate,
    UnfilteredDelete,
    UnfilteredUpdate,
}

/// The words that SQL starts with. The parser is spared a text that starts with another.
const VERBS: &[&str] = &[
    "alter", "begin", "call", "commit", "create", "declare", "delete", "do", "drop", "exec", "execute",
    "explain", "insert", "merge", "pragma", "prepare", "replace", "select", "set", "start", "truncate",
    "update", "use", "values", "with",
];
/// After `drop`, these are SQL wherever they stand. "Drop type hints" or "drop user count" may be prose.
const DROPPED: &[&str] =
    &["table", "database", "schema", "index", "view", "materialized", "column", "role", "owned"];
/// What a text that is no prose may drop, even in a statement that the parser does not know.
const ALSO_DROPPED: &[&str] = &[
    "aggregate",
    "event",
    "foreign",
    "function",
    "keyspace",
    "login",
    "procedure",
    "publication",
    "server",
    "subscription",
    "tables",
    "tablespace",
    "temporary",
    "trigger",
    "type",
    "user",
];
/// The statements that may run SQL which is given to them as a string.
const RUNS_STRINGS: &[&str] =
    &["begin", "call", "create", "do", "exec", "execute", "prepare", "select", "set"];
/// How many strings deep SQL is looked for, as in `DO $$ … EXECUTE '…' … $$`.
const DEEPEST_STRING: usize = 2;
const DEEPEST_FILTER: usize = 64;

impl Destruction {
    pub(in crate::rules::policy) const NAMES: [(&str, Self); 4] = [
        ("drop", Self::Drop),
        ("truncate", Self::Truncate),
        ("unfiltered_delete", Self::UnfilteredDelete),
        ("unfiltered_update", Self::UnfilteredUpdate),
    ];

    pub(super) fn verb(self) -> &'static str {
        ["drop", "truncate", "delete", "update"][self as usize]
    }

    pub(super) fn effect(self) -> &'static str {
        ["drops something", "empties a table", "deletes every row", "changes every row"][self as usize]
    }

    /// Words that its pattern needs besides the verb, so that most prose never has it compiled.
    fn companions(self) -> &'static [&'static str] {
        [DROPPED, &["truncate"], &["from"], &["="]][self as usize]
    }

    fn pattern(self) -> Result<&'static Pattern, String> {
        static PATTERNS: [OnceLock<Result<Pattern, String>>; 4] = [const { OnceLock::new() }; 4];
        PATTERNS[self as usize]
            .get_or_init(|| Pattern::new(&self.source(), false))
            .as_ref()
            .map_err(String::clone)
    }

    fn source(self) -> String {
        const GAP: &str = r"(\s|/\*.*?\*/|--[^\n]*\n)+";
        const NAME: &str = r#"("\w+"|`\w+`|\[\w+\]|\w+)(\.("\w+"|`\w+`|\[\w+\]|\w+))*"#;
        const START: &str = r#"(^|=\[?"|[:,] "|[;)]|\*/|\n|\bbegin\s)\s*"#;
        const END: &str = r#"\s*($|;|"($|[\]},])|--|/\*)"#;
        const NO_FILTER: &str = r"(\bwhere\s+(true|1\s*=\s*1))?";
        const ANY_WORD_BUT_WHERE: &str =
            r"\b([^\Ww]\w*|w([^\Wh]\w*)?|wh([^\We]\w*)?|whe([^\Wr]\w*)?|wher([^\We]\w*)?|where\w+)\b";
        let table = format!(r"{GAP}(only\s+)?{NAME}");
        match self {
            Self::Drop => format!(r"\bdrop{GAP}({})\b|\balter\s+table\b[^;]*\bdrop\b", DROPPED.join("|")),
            Self::Truncate => {
                format!(r"\btruncate{GAP}table\b|{START}truncate{table}(\s*,|\s+(cascade|restart)\b|{END})")
            }
            Self::UnfilteredDelete => format!(
                r"{START}delete{GAP}from{table}(\s+(as\s+)?\w+)?\s*{NO_FILTER}(\s+(returning|limit|order)\b|{END})"
            ),
            Self::UnfilteredUpdate => format!(
                r"\bupdate{table}(\s+(as\s+)?\w+)?{GAP}set\s+{NAME}\s*=('[^']*'|\(([^()]|\([^()]*\))*\)|[^\w'(;\\]|{ANY_WORD_BUT_WHERE})*{NO_FILTER}{END}"
            ),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Search<'k> {
    pub(super) kinds: &'k [Destruction],
    pub(super) database: Option<Database>,
    /// Whether the rule, the argument's name or the tool's says that the text is SQL.
    pub(super) is_known_as_sql: bool,
    /// A pattern only guesses, which is not enough for a rule that allows.
    pub(super) tries_patterns: bool,
}

impl Search<'_> {
    /// The error is a pattern that could not be run.
    pub(super) fn find(&self, text: &str) -> Result<Option<Destruction>, String> {
        self.find_at_depth(text, 0)
    }

    fn find_at_depth(&self, text: &str, depth: usize) -> Result<Option<Destruction>, String> {
        let mut lower = text.to_lowercase();
        if Spelling::Plain.matters_for(text) {
            lower.push_str(&Spelling::Plain.of(text).to_lowercase());
        }
        if !self.kinds.iter().any(|kind| lower.contains(kind.verb())) {
            return Ok(None);
        }
        let is_all_plain = match self.parse(text, depth)? {
            Break(kind) => return Ok(Some(kind)),
            Continue(is_all_plain) => is_all_plain,
        };
        let may_match = |kind: &&Destruction| {
            lower.contains(kind.verb()) && kind.companions().iter().any(|word| lower.contains(word))
        };
        for kind in self.kinds.iter().filter(|_| !is_all_plain && self.tries_patterns).filter(may_match) {
            if matches_lines(kind.pattern()?, &text_lines(&text.into()), MatchMode::Broad)? {
                return Ok(Some(*kind));
            }
        }
        Ok(None)
    }

    /// Breaks at what it finds. Otherwise it says whether every statement is one that runs no other SQL.
    fn parse(&self, text: &str, depth: usize) -> Result<ControlFlow<Destruction, bool>, String> {
        let start = text.trim_start_matches(|c: char| c.is_whitespace() || "(;\u{feff}".contains(c));
        let first_word = start.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
        let may_be_sql = self.is_known_as_sql
            || ["--", "/*", "#"].iter().any(|comment| start.starts_with(comment))
            || VERBS.iter().any(|verb| verb.eq_ignore_ascii_case(first_word));
        if !may_be_sql || text.len() > LONGEST_TEXT {
            return Ok(Continue(false));
        }
        let is_in_capitals = first_word.bytes().all(|letter| letter.is_ascii_uppercase())
            && start.contains(|c: char| c.is_ascii_lowercase());
        let is_no_prose = self.is_known_as_sql || is_in_capitals || text.trim_end().ends_with(';');
        let (mut is_all_plain, mut strings) = (true, std::collections::BTreeSet::new());
        for reading in Reading::all_of(text.trim_start_matches('\u{feff}'), self.database) {
            is_all_plain &= reading.is_complete && !reading.has_code_in_comment;
            for tokens in reading.statements() {
                let is_statement = tokens[0].is_any(VERBS) || tokens[0].is("(");
                let look = |statement: &Statement| {
                    (self.found_in(tokens, Some(statement), is_no_prose), is_plain(statement, tokens))
                };
                let parsed =
                    is_statement.then(|| parsing::with_parsed(tokens, reading.database, look).ok()).flatten();
                let (found, is_plain) =
                    parsed.unwrap_or_else(|| (self.found_in(tokens, None, is_no_prose), false));
                if let Some(kind) = found {
                    return Ok(Break(kind));
                }
                if !is_plain {
                    is_all_plain = false;
                    let quoted = tokens.iter().filter(|token| token.kind == Kind::Text);
                    strings.extend(quoted.filter(|_| tokens[0].is_any(RUNS_STRINGS)).map(|token| token.text));
                }
            }
        }
        for string in strings.into_iter().filter(|_| depth < DEEPEST_STRING) {
            if let Some(kind) = (Self { is_known_as_sql: false, ..*self }).find_at_depth(string, depth + 1)? {
                return Ok(Break(kind));
            }
        }
        Ok(Continue(is_all_plain))
    }

    fn found_in(
        &self,
        tokens: &[Token],
        statement: Option<&Statement>,
        is_no_prose: bool,
    ) -> Option<Destruction> {
        let wanted = |kind| self.kinds.contains(&kind).then_some(kind);
        // The parser knows only some of the things that can be dropped.
        let drops = match tokens {
            [verb, kind, _, ..] if verb.is("drop") => {
                kind.is_any(DROPPED) || (is_no_prose && (statement.is_some() || kind.is_any(ALSO_DROPPED)))
            }
            [verb, kind, rest @ ..] if verb.is("alter") && kind.is("table") => {
                rest.iter().any(|word| word.is("drop"))
            }
            _ => false,
        };
        if let Some(kind) = wanted(Destruction::Drop).filter(|_| drops) {
            return Some(kind);
        }
        let is_run = |statement: &&Statement| {
            !matches!(statement, Statement::Explain { analyze: false, options: None, .. })
        };
        let found = visit_statements(statement.filter(is_run)?, |statement| {
            destruction_by(statement, is_no_prose).and_then(wanted).map_or(Continue(()), Break)
        });
        found.break_value()
    }
}

fn is_plain(statement: &Statement, tokens: &[Token]) -> bool {
    let is_plain_kind = match statement {
        Statement::StartTransaction { statements, .. } => statements.is_empty(),
        Statement::Query(_) | Statement::Delete(_) | Statement::Update(_) | Statement::Insert(_) => true,
        other => matches!(other, Statement::Commit { .. }),
    };
    is_plain_kind && calls::first_unknown(statement, &[]).is_none() && !reading::may_hide_a_statement(tokens)
}

fn destruction_by(statement: &Statement, is_no_prose: bool) -> Option<Destruction> {
    let takes_all = |filter: &Option<Expr>| filter.as_ref().is_none_or(|filter| is_always(true, filter, 0));
    match statement {
        Statement::Drop { .. } if is_no_prose => Some(Destruction::Drop),
        Statement::Truncate(_) => Some(Destruction::Truncate),
        Statement::Delete(delete) => {
            let (tables, is_sql) = match &delete.from {
                FromTable::WithFromKeyword(tables) => (tables, delete.tables.is_empty() || is_no_prose),
                FromTable::WithoutKeyword(tables) => (tables, is_no_prose),
            };
            // The condition of a join is a filter too.
            let is_joined = tables.iter().any(|table| !table.joins.is_empty());
            (is_sql && !is_joined && takes_all(&delete.selection)).then_some(Destruction::UnfilteredDelete)
        }
        Statement::Update(update) => (update.table.joins.is_empty() && takes_all(&update.selection))
            .then_some(Destruction::UnfilteredUpdate),
        _ => None,
    }
}

/// Whether a filter gives `answer` for every row. One that names no column counts as true, unless it is plainly false.
fn is_always(answer: bool, filter: &Expr, depth: usize) -> bool {
    use BinaryOperator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
    let always = |answer, part: &Expr| is_always(answer, part, depth + 1);
    match filter {
        _ if depth > DEEPEST_FILTER => false,
        Expr::Nested(inner) => always(answer, inner),
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => always(!answer, expr),
        Expr::BinaryOp { op: op @ (And | Or), .. } => {
            let mut parts = chained(filter, op).into_iter();
            if (*op == Or) == answer {
                parts.any(|part| always(answer, part))
            } else {
                parts.all(|part| always(answer, part))
            }
        }
        Expr::BinaryOp { left, op: op @ (Eq | NotEq | Lt | LtEq | Gt | GtEq), right }
            if let Some(order) = order_of(left, right) =>
        {
            answer
                == match op {
                    Eq => order.is_eq(),
                    NotEq => order.is_ne(),
                    Lt => order.is_lt(),
                    LtEq => order.is_le(),
                    Gt => order.is_gt(),
                    _ => order.is_ge(),
                }
        }
        Expr::Like { negated, pattern, .. } | Expr::ILike { negated, pattern, .. } if matches!(literal(pattern), Some(Value::SingleQuotedString(text)) if !text.is_empty() && text.bytes().all(|b| b == b'%')) => {
            answer != *negated
        }
        _ => match (literal(filter), number(filter)) {
            (Some(Value::Boolean(value)), _) => *value == answer,
            (Some(Value::Null), _) => false,
            (_, Some(number)) => (number != 0.0) == answer,
            _ => answer && names_no_column(filter),
        },
    }
}

/// The parts of `a OR b OR c`, which the parser nests as deep as the chain is long.
fn chained<'e>(mut chain: &'e Expr, joint: &BinaryOperator) -> Vec<&'e Expr> {
    let mut parts = Vec::new();
    while let Expr::BinaryOp { left, op, right } = chain
        && op == joint
    {
        parts.push(&**right);
        chain = left;
    }
    parts.push(chain);
    parts
}

/// How two values compare, if that is the same for every row.
fn order_of(left: &Expr, right: &Expr) -> Option<std::cmp::Ordering> {
    match (left, right) {
        (Expr::Identifier(_) | Expr::CompoundIdentifier(_), _) if left == right => {
            Some(std::cmp::Ordering::Equal)
        }
        _ => number(left)?.partial_cmp(&number(right)?),
    }
}

fn literal(expr: &Expr) -> Option<&Value> {
    if let Expr::Value(value) = expr { Some(&value.value) } else { None }
}

fn number(expr: &Expr) -> Option<f64> {
    if let Value::Number(digits, _) = literal(expr)? { digits.parse().ok() } else { None }
}

fn names_no_column(filter: &Expr) -> bool {
    let found = visit_expressions(filter, |part| match part {
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::MatchAgainst { .. } => Break(()),
        _ if matches!(literal(part), Some(Value::Placeholder(_))) => Break(()),
        _ => Continue(()),
    });
    found.is_continue()
}
