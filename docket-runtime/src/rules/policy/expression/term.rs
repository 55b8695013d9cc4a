//! An expression after it has been checked: its names are resolved, and its macros are loops.

use super::functions::Function;
use super::pattern::Pattern;
use super::value::Value;
use crate::rules::policy::Hook;
use crate::rules::policy::pointer::is_near;

#[derive(Debug)]
pub(super) enum Term {
    Constant(Value<'static>),
    Variable(Variable),
    /// The variable of an enclosing loop, counted from the outermost, and its name.
    Element(usize, String),
    /// `of.name`, or `of[key]`.
    Member {
        of: Box<Term>,
        key: Box<Term>,
        access: Access,
    },
    List(Vec<Term>),
    Map(Vec<(Term, Term)>),
    Not(Box<Term>),
    And(Box<[Term; 2]>),
    Or(Box<[Term; 2]>),
    Conditional(Box<[Term; 3]>),
    Operator(Operator, Box<[Term; 2]>),
    /// The receiver of a method is the first argument.
    Call(&'static Function, Vec<Term>),
    /// `matches`, with a pattern that is written in the expression.
    Matches(Box<Term>, Pattern),
    Loop(Box<Loop>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Variable {
    Tool,
    Args,
    Context,
    Agent,
    Role,
    Now,
    Result,
    Text,
}

impl Variable {
    pub(super) const ALL: [Self; 8] =
        [Self::Tool, Self::Args, Self::Context, Self::Agent, Self::Role, Self::Now, Self::Result, Self::Text];

    pub(super) fn name(self) -> &'static str {
        ["tool", "args", "context", "agent", "role", "now", "result", "text"][self as usize]
    }

    pub(super) fn exists_at(self, hook: Hook) -> bool {
        let has_call = matches!(hook, Hook::PreToolCall | Hook::PostToolCall);
        match self {
            Self::Tool | Self::Args => has_call,
            Self::Result => hook == Hook::PostToolCall,
            Self::Text => !has_call,
            Self::Context | Self::Agent | Self::Role | Self::Now => true,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    /// `a.b`
    Required,
    /// `a.?b`
    Optional,
    /// `has(a.b)`
    Presence,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Operator {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
    In,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Operator {
    pub(super) fn sign(self) -> &'static str {
        ["==", "!=", "<", "<=", ">", ">=", "in", "+", "-", "*", "/", "%"][self as usize]
    }
}

#[derive(Debug)]
pub(super) struct Loop {
    pub(super) over: Term,
    pub(super) body: Body,
}

#[derive(Debug)]
pub(super) enum Body {
    All(Term),
    Exists(Term),
    ExistsOne(Term),
    /// `map` and `filter`.
    Collect {
        only_if: Option<Term>,
        item: Term,
    },
}

impl Term {
    /// What a message calls it, if it is a variable or a part of one. It holds only the expression's own words.
    pub(super) fn name(&self) -> Option<String> {
        match self {
            Self::Variable(variable) => Some(variable.name().to_owned()),
            Self::Element(_, name) => Some(name.clone()),
            Self::Member { of, key, access: Access::Required | Access::Optional } => {
                Some(format!("{}{}", of.name()?, key.as_step()))
            }
            _ => None,
        }
    }

    /// How it reads as the key of a member.
    pub(super) fn as_step(&self) -> String {
        match self {
            Self::Constant(Value::Text(key)) => format!(".{}", &**key),
            Self::Constant(Value::Number(index)) => format!("[{index}]"),
            other => format!("[{}]", other.name().unwrap_or_else(|| "…".into())),
        }
    }

    /// Whether it may read the value of this field of a variable, or of any field.
    pub(super) fn may_read(&self, variable: Variable, field: Option<&str>) -> bool {
        let reads = |term: &Self| term.may_read(variable, field);
        match self {
            Self::Constant(_) | Self::Element(..) => false,
            Self::Variable(named) => *named == variable,
            Self::Member { of, key, access } => match (&**of, &**key) {
                (Self::Variable(named), Self::Constant(Value::Text(key))) if *named == variable => {
                    field.is_none_or(|field| *access != Access::Presence && is_near(field, key))
                }
                _ => reads(of) || reads(key),
            },
            Self::List(terms) | Self::Call(_, terms) => terms.iter().any(reads),
            Self::Map(entries) => entries.iter().any(|(key, value)| reads(key) || reads(value)),
            Self::Not(term) | Self::Matches(term, _) => reads(term),
            Self::And(terms) | Self::Or(terms) | Self::Operator(_, terms) => terms.iter().any(reads),
            Self::Conditional(terms) => terms.iter().any(reads),
            Self::Loop(each) => {
                reads(&each.over)
                    || match &each.body {
                        Body::All(test) | Body::Exists(test) | Body::ExistsOne(test) => reads(test),
                        Body::Collect { only_if, item } => only_if.iter().chain([item]).any(reads),
                    }
            }
        }
    }
}
