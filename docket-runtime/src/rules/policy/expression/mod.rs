//! The `expression` match: a condition in CEL, the Common Expression Language.
//!
//! The `cel` crate parses the text, and supplies the functions for times and strings. `reader` checks the
//! tree for mistakes, and `evaluator` walks it. The crate's own interpreter would not do for a rule: it
//! rounds numbers, takes `"Prod "` and `"500"` to be plainly other than `"prod"` and `500`, copies the
//! arguments, and bounds only the turns of a loop.

mod equality;
mod evaluator;
mod functions;
mod library;
mod mistakes;
mod number;
mod pattern;
mod reader;
mod syntax;
mod term;
mod value;

use serde_json::Value as Json;

use self::evaluator::Evaluator;
use self::term::{Term, Variable};
use self::value::{Doubt, Kind, Value};
use super::{Hook, RuleInput};

/// An expression that has been checked for one hook.
#[derive(Debug)]
pub(crate) struct Expression {
    source: String,
    term: Term,
    kind: Kind,
}

impl Expression {
    /// Reads an expression with a result of any type. The error says what to fix.
    pub(crate) fn read(text: &str, hook: Hook) -> Result<Self, String> {
        let (term, kind) = reader::read(&syntax::parse(text)?, hook)?;
        mistakes::check(&term)?;
        Ok(Self { source: text.to_owned(), term, kind })
    }

    /// Reads an expression that tells calls apart, such as `args.customer`.
    pub(super) fn read_key(text: &str, hook: Hook) -> Result<Self, String> {
        let as_fields =
            |path: &str| format!("this is CEL, not a path; write \"args{}\"", path.replace('/', "."));
        match text
            .trim()
            .starts_with('/')
            .then(|| as_fields(text.trim()))
            .map_or_else(|| Self::read(text, hook), Err)?
        {
            Self { kind: Kind::Timestamp, .. } => {
                Err("each call has another time, so this would set every call apart".into())
            }
            Self { term: Term::Constant(Value::Text(quoted)), .. }
                if quoted.starts_with("args.") || quoted.starts_with("context.") =>
            {
                Err(format!("in single quotes this is the same text for every call; write \"{}\"", &*quoted))
            }
            key => Ok(key),
        }
    }

    pub(super) fn read_condition(text: &str, hook: Hook) -> Result<Self, String> {
        let expression = Self::read(text, hook)?;
        match expression.kind {
            Kind::Bool | Kind::Any => Ok(expression),
            kind => Err(format!(
                "this gives {kind}, but a condition must be true or false; compare it with something, as in \
                 `args.amount <= 50`"
            )),
        }
    }

    /// The text, as it was written.
    pub(crate) fn source(&self) -> &str {
        &self.source
    }

    /// The result, or why there is none. The error quotes nothing of the input.
    pub(crate) fn value(&self, input: &RuleInput) -> Result<Json, String> {
        let mut evaluator = Evaluator::new(input);
        let value = evaluator.evaluate(&self.term);
        value.and_then(|value| value.to_json(&mut evaluator.budget)).map_err(|Doubt(why)| why)
    }

    /// Whether it is true, or why that cannot be told. The error quotes nothing of the input.
    pub(super) fn holds(&self, input: &RuleInput) -> Result<bool, String> {
        match Evaluator::new(input).evaluate(&self.term).map_err(|Doubt(why)| why)? {
            Value::Bool(holds) => Ok(holds),
            other => Err(format!("it gives {}, not true or false", other.kind())),
        }
    }

    /// Whether it may read the argument with this name.
    pub(super) fn may_read(&self, argument: &str) -> bool {
        self.term.may_read(Variable::Args, Some(argument))
    }

    pub(super) fn reads_context(&self) -> bool {
        self.term.may_read(Variable::Context, None)
    }
}
