//! Finds a call of a function that is not known to be harmless. Such a function may write, wait, reach
//! files or run other SQL, even inside a `SELECT`.

use std::collections::HashSet;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::LazyLock;

use sqlparser::ast::{
    AccessExpr, BinaryOperator, DataType, Expr, Ident, ObjectName, Statement, TableFactor, TypedString,
    Visit, Visitor,
};

static HARMLESS: LazyLock<HashSet<&str>> = LazyLock::new(|| {
    let lines = include_str!("harmless_functions.txt").lines().filter(|line| !line.starts_with('#'));
    lines.flat_map(str::split_whitespace).collect()
});

/// How the built-in functions start that act on one argument. PostgreSQL lets `x.f` stand for `f(x)`, and
/// Oracle and MariaDB advance a sequence with `s.nextval`.
const ACTING_FIELDS: &[&str] =
    &["nextval", "pg_", "lo_", "dblink", "setseed", "ts_stat", "brin_summarize", "gin_clean"];

pub(super) fn is_harmless(name: &str, more: &[String]) -> bool {
    HARMLESS.contains(name.to_ascii_lowercase().as_str()) || is_listed(name, more)
}

fn is_listed(name: &str, more: &[String]) -> bool {
    more.iter().any(|listed| listed.eq_ignore_ascii_case(name))
}

pub(super) fn is_acting_field(name: &str, more: &[String]) -> bool {
    let lower = name.to_ascii_lowercase();
    ACTING_FIELDS.iter().any(|start| lower.starts_with(start)) && !is_harmless(name, more)
}

/// The name of the first such function. Those in `more` are harmless too.
pub(super) fn first_unknown(statement: &Statement, more: &[String]) -> Option<String> {
    statement.visit(&mut Calls { more }).break_value()
}

struct Calls<'m> {
    more: &'m [String],
}

impl Calls<'_> {
    fn function(&self, name: &ObjectName) -> ControlFlow<String> {
        let parts: Option<Vec<&Ident>> = name.0.iter().map(|part| part.as_ident()).collect();
        let parts = parts.unwrap_or_default();
        let whole = parts.iter().map(|part| part.value.as_str()).collect::<Vec<_>>().join(".");
        // A name in quotes, or in another schema, may be a user's own function with a familiar name.
        let is_known = match parts[..] {
            _ if parts.iter().any(|part| part.quote_style.is_some()) => self.more.contains(&whole),
            [function] => is_harmless(&function.value, self.more),
            [schema, function] if schema.value.eq_ignore_ascii_case("pg_catalog") => {
                is_harmless(&function.value, self.more) || is_listed(&whole, self.more)
            }
            _ => is_listed(&whole, self.more),
        };
        if is_known { Continue(()) } else { Break(name.to_string()) }
    }

    fn column(&self, name: &Ident) -> ControlFlow<String> {
        if is_acting_field(&name.value, self.more) { Break(name.value.clone()) } else { Continue(()) }
    }

    /// `(x).f` may be a call of any function, so only the fields of `json_each` are taken for fields.
    fn fields(&self, root: &Expr, chain: &[AccessExpr]) -> ControlFlow<String> {
        let mut is_column = matches!(root, Expr::Identifier(_));
        for step in chain {
            match step {
                AccessExpr::Subscript(_) => is_column = false,
                AccessExpr::Dot(Expr::Identifier(name)) if is_column => self.column(name)?,
                AccessExpr::Dot(Expr::Identifier(name))
                    if ["key", "value"].contains(&name.value.as_str())
                        || is_listed(&name.value, self.more) => {}
                AccessExpr::Dot(Expr::Identifier(name)) => return Break(name.value.clone()),
                AccessExpr::Dot(Expr::Function(method)) => return Break(method.name.to_string()),
                AccessExpr::Dot(_) => return Break("a field".into()),
            }
        }
        Continue(())
    }
}

impl Visitor for Calls<'_> {
    type Break = String;

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<String> {
        match expr {
            Expr::Function(function) => self.function(&function.name),
            // The parser takes `f() 'a'` for a literal of the type `f`. In MySQL and SQLite it is a call with an alias.
            Expr::TypedString(TypedString { data_type: DataType::Custom(name, _), .. }) => {
                self.function(name)
            }
            Expr::CompoundIdentifier(parts) => parts.last().map_or(Continue(()), |last| self.column(last)),
            Expr::CompoundFieldAccess { root, access_chain } => self.fields(root, access_chain),
            Expr::BinaryOp { op: op @ BinaryOperator::PGCustomBinaryOperator(_), .. } => {
                Break(op.to_string())
            }
            _ => Continue(()),
        }
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<String> {
        match table {
            TableFactor::Table { name, args: Some(_), .. } | TableFactor::Function { name, .. } => {
                self.function(name)
            }
            // In SQLite, such a table is a function too.
            TableFactor::Table { name, .. } => match name.0.last().and_then(|part| part.as_ident()) {
                Some(last) if last.value.eq_ignore_ascii_case("pragma_optimize") => Break(last.value.clone()),
                _ => Continue(()),
            },
            _ => Continue(()),
        }
    }
}
