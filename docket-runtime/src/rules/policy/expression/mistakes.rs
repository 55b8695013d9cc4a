//! Finds the parts of an expression that are well-formed, and can never be true.

use std::cmp::Ordering;

use super::number::Number;
use super::term::{Body, Operator, Term, Variable};
use super::value::{List, Value};

/// The least and the most that each function of a time gives, and how it counts.
const RANGES: [(&str, i64, i64, &str); 6] = [
    ("getHours", 0, 23, "hours go from 0 to 23"),
    ("getMinutes", 0, 59, "minutes go from 0 to 59"),
    ("getDayOfWeek", 0, 6, "Sunday is 0 and Saturday is 6"),
    ("getMonth", 0, 11, "January is 0 and December is 11"),
    ("getDayOfMonth", 0, 30, "it counts from 0, and `getDate` from 1"),
    ("getDate", 1, 31, "it counts from 1"),
];

/// That some term compares with a constant in some way.
struct Test<'t> {
    subject: &'t Term,
    operator: Operator,
    constant: &'t Value<'static>,
}

pub(super) fn check(term: &Term) -> Result<(), String> {
    match term {
        Term::And(_) => {
            let mut parts = Vec::new();
            conjuncts(term, &mut parts);
            let tests: Vec<_> = parts.iter().filter_map(|part| Test::of(part)).collect();
            if tests.iter().any(|one| tests.iter().any(|other| one.excludes(other))) {
                return Err(
                    "two conditions joined by `&&` can never both be true; for either of them, write `||`"
                        .into(),
                );
            }
            parts.into_iter().try_for_each(check)
        }
        Term::Operator(Operator::In, sides) => match &sides[1] {
            Term::Constant(Value::List(List::Made(choices))) => choices.iter().try_for_each(|constant| {
                Test { subject: &sides[0], operator: Operator::Equal, constant }.check()
            }),
            _ => Ok(()),
        },
        Term::Operator(..) => Test::of(term).map_or(Ok(()), |test| test.check()),
        Term::Or(sides) => sides.iter().try_for_each(check),
        Term::Conditional(parts) => parts.iter().try_for_each(check),
        Term::Not(inner) => check(inner),
        Term::Loop(each) => match &each.body {
            Body::All(test) | Body::Exists(test) | Body::ExistsOne(test) => check(test),
            Body::Collect { only_if, .. } => only_if.iter().try_for_each(check),
        },
        _ => Ok(()),
    }
}

fn conjuncts<'t>(term: &'t Term, parts: &mut Vec<&'t Term>) {
    match term {
        Term::And(sides) => sides.iter().for_each(|side| conjuncts(side, parts)),
        other => parts.push(other),
    }
}

/// On which side of its constant a comparison wants the subject, and whether the constant itself will do.
fn side(operator: Operator) -> Option<(Ordering, bool)> {
    match operator {
        Operator::Less => Some((Ordering::Less, false)),
        Operator::AtMost => Some((Ordering::Less, true)),
        Operator::Equal => Some((Ordering::Equal, true)),
        Operator::AtLeast => Some((Ordering::Greater, true)),
        Operator::Greater => Some((Ordering::Greater, false)),
        _ => None,
    }
}

impl<'t> Test<'t> {
    fn of(term: &'t Term) -> Option<Self> {
        let Term::Operator(operator, sides) = term else { return None };
        let mirrored = match operator {
            Operator::Less => Operator::Greater,
            Operator::AtMost => Operator::AtLeast,
            Operator::Greater => Operator::Less,
            Operator::AtLeast => Operator::AtMost,
            other => *other,
        };
        match &**sides {
            [subject, Term::Constant(constant)] => Some(Self { subject, operator: *operator, constant }),
            [Term::Constant(constant), subject] => Some(Self { subject, operator: mirrored, constant }),
            _ => None,
        }
    }

    /// Whether every value that passes this is too small, or is another text, for `other`.
    fn excludes(&self, other: &Self) -> bool {
        let is_apart = match (self.constant, other.constant, side(self.operator).zip(side(other.operator))) {
            (
                Value::Number(most),
                Value::Number(least),
                Some(((below, takes_most), (above, takes_least))),
            ) => {
                let order = most.compare(*least);
                below.is_le()
                    && above.is_ge()
                    && (order.is_lt() || (order.is_eq() && !(takes_most && takes_least)))
            }
            (Value::Text(one), Value::Text(two), Some(((Ordering::Equal, _), (Ordering::Equal, _)))) => {
                **one != **two
            }
            _ => false,
        };
        is_apart && format!("{:?}", self.subject) == format!("{:?}", other.subject)
    }

    fn check(&self) -> Result<(), String> {
        let is_equality = matches!(self.operator, Operator::Equal | Operator::NotEqual);
        match (self.subject, self.constant) {
            (Term::Variable(Variable::Tool), Value::Text(name))
                if is_equality && name.contains(['*', ',', '|', ' ']) =>
            {
                Err(format!(
                    "no tool is named {:?}; write `tool.startsWith('a')` or `tool in ['a', 'b']`, or use a \"tool\" match",
                    &**name
                ))
            }
            (Term::Call(function, arguments), Value::Number(_))
                if matches!(arguments.first(), Some(Term::Variable(Variable::Now))) =>
            {
                let Some((name, least, most, how)) =
                    RANGES.into_iter().find(|(name, ..)| *name == function.name)
                else {
                    return Ok(());
                };
                let [least, most] = [least, most].map(|bound| Value::Number(Number::int(bound)));
                let test =
                    Test { operator: if is_equality { Operator::Equal } else { self.operator }, ..*self };
                let is_outside =
                    test.excludes(&Test { operator: Operator::AtLeast, constant: &least, ..*self })
                        || Test { operator: Operator::AtMost, constant: &most, ..*self }.excludes(&test);
                if is_outside { Err(format!("`{name}` never gives that: {how}")) } else { Ok(()) }
            }
            _ => Ok(()),
        }
    }
}
