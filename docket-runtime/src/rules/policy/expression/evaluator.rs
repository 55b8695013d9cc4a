//! Runs a checked expression on one input. As in CEL, `&&`, `||`, `all` and `exists` give an answer in spite of
//! an error, if the other side settles it.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::Arc;

use super::equality::{any_is, equal, is_in, look_up};
use super::functions::Function;
use super::library;
use super::number::Number;
use super::pattern::Pattern;
use super::term::{Access, Body, Loop, Operator, Term, Variable};
use super::value::{Budget, Doubt, List, Map, Text, Value};
use crate::rules::policy::RuleInput;

type Outcome<'a> = Result<Value<'a>, Doubt>;

pub(super) struct Evaluator<'a> {
    input: &'a RuleInput<'a>,
    pub(super) budget: Budget,
    /// The current element of each enclosing loop.
    elements: Vec<Value<'a>>,
    now: Option<Value<'a>>,
    /// The patterns that came from the input, so that a loop compiles each only once.
    patterns: HashMap<String, Pattern>,
}

impl<'a> Evaluator<'a> {
    pub(super) fn new(input: &'a RuleInput<'a>) -> Self {
        Self { input, budget: Budget::new(), elements: Vec::new(), now: None, patterns: HashMap::new() }
    }

    pub(super) fn evaluate(&mut self, term: &'a Term) -> Outcome<'a> {
        self.budget.spend(1)?;
        match term {
            Term::Constant(value) => Ok(value.clone()),
            Term::Variable(variable) => self.variable(*variable),
            Term::Element(depth, _) => Ok(self.elements[*depth].clone()),
            Term::Member { of, key, access } => self.member(of, key, *access),
            Term::List(items) => self.each_of(items).map(Value::list),
            Term::Map(entries) => self.map(entries),
            Term::Not(inner) => self.truth(inner).map(|holds| Value::Bool(!holds)),
            Term::And(sides) => any_is(false, 2, |at| Ok(self.truth(&sides[at]))).map(|no| Value::Bool(!no)),
            Term::Or(sides) => any_is(true, 2, |at| Ok(self.truth(&sides[at]))).map(Value::Bool),
            Term::Conditional(parts) => {
                let holds = self.truth(&parts[0])?;
                self.evaluate(&parts[if holds { 1 } else { 2 }])
            }
            Term::Operator(operator, sides) => self.operator(*operator, sides),
            Term::Call(function, arguments) => self.call(function, arguments),
            Term::Matches(text, pattern) => self.matches(text, pattern),
            Term::Loop(each) => self.each_element(each),
        }
    }

    fn each_of(&mut self, terms: &'a [Term]) -> Result<Vec<Value<'a>>, Doubt> {
        terms.iter().map(|term| self.evaluate(term)).collect()
    }

    fn truth(&mut self, term: &'a Term) -> Result<bool, Doubt> {
        match self.evaluate(term)? {
            Value::Bool(holds) => Ok(holds),
            other => Err(wrong_type(term, &other, "true or false")),
        }
    }

    fn variable(&mut self, variable: Variable) -> Outcome<'a> {
        let (input, unknown) = (self.input, || Doubt(format!("{} is not known", variable.name())));
        let text = |text| Value::Text(Text::Given(text));
        match variable {
            Variable::Tool => input.tool.map(text).ok_or_else(unknown),
            Variable::Agent => {
                Some(input.facts.agent).filter(|name| !name.is_empty()).map(text).ok_or_else(unknown)
            }
            Variable::Role => Ok(text(input.role)),
            Variable::Args => Value::of(input.arguments.ok_or_else(unknown)?, &mut self.budget),
            Variable::Context => Value::of(input.facts.context.ok_or_else(unknown)?, &mut self.budget),
            Variable::Result | Variable::Text => Value::of(input.text.ok_or_else(unknown)?, &mut self.budget),
            Variable::Now => {
                if self.now.is_none() {
                    let written = Value::text(&input.facts.now.ok_or_else(unknown)?.to_string());
                    self.now = Some(library::call("timestamp", false, &[written], &mut self.budget)?);
                }
                self.now.clone().ok_or_else(unknown)
            }
        }
    }

    fn member(&mut self, of: &'a Term, key: &'a Term, mut access: Access) -> Outcome<'a> {
        let name = || format!("{}{}", of.name().unwrap_or_else(|| "(…)".into()), key.as_step());
        let container = match self.evaluate(of)? {
            Value::Optional(None) if access == Access::Presence => return Ok(Value::Bool(false)),
            Value::Optional(None) => return Ok(Value::Optional(None)),
            Value::Optional(Some(inner)) => {
                access = if access == Access::Presence { access } else { Access::Optional };
                Value::clone(&inner)
            }
            other => other,
        };
        let found = match (&container, self.evaluate(key)?) {
            (Value::Map(map), key) => {
                let slot =
                    look_up(map, &key, &mut self.budget).map_err(|doubt| about(Some(name()), doubt))?;
                if access == Access::Presence {
                    return Ok(Value::Bool(slot.is_some()));
                }
                slot.map(|slot| slot.value(&mut self.budget)).transpose()?
            }
            (Value::List(list), Value::Number(index)) if index.is_whole() => {
                let at = index.to_i64().and_then(|at| usize::try_from(at).ok()).filter(|at| *at < list.len());
                at.map(|at| list.item(at, &mut self.budget)).transpose()?
            }
            _ => return Err(Doubt(format!("{} is sought in {}", name(), container.kind()))),
        };
        match access {
            // Models send null for an argument that they leave out.
            Access::Optional => {
                Ok(Value::Optional(found.filter(|value| !matches!(value, Value::Null)).map(Arc::new)))
            }
            _ => found.ok_or_else(|| Doubt(format!("{} is missing", name()))),
        }
    }

    fn map(&mut self, entries: &'a [(Term, Term)]) -> Outcome<'a> {
        let entries = entries.iter().map(|(key, value)| Ok((self.evaluate(key)?, self.evaluate(value)?)));
        entries.collect::<Result<_, _>>().map(|entries| Value::Map(Map::Made(entries)))
    }

    fn operator(&mut self, operator: Operator, sides: &'a [Term; 2]) -> Outcome<'a> {
        let (left, right) = (self.evaluate(&sides[0])?, self.evaluate(&sides[1])?);
        apply(operator, &left, &right, &mut self.budget)
            .map_err(|doubt| about(sides.iter().find_map(Term::name), doubt))
    }

    fn call(&mut self, function: &Function, terms: &'a [Term]) -> Outcome<'a> {
        let arguments = self.each_of(terms)?;
        for (position, (term, argument)) in terms.iter().zip(&arguments).enumerate() {
            if !function.accepts(position, argument.kind()) {
                return Err(wrong_type(term, argument, &function.takes[position][0].to_string()));
            }
        }
        let outcome = match (function.name, &arguments[..]) {
            ("matches", [Value::Text(text), Value::Text(source)]) => self.matches_from_input(text, source),
            _ => function.call(&arguments, &mut self.budget),
        };
        outcome.map_err(|doubt| about(terms.iter().find_map(Term::name), doubt))
    }

    fn matches(&mut self, term: &'a Term, pattern: &Pattern) -> Outcome<'a> {
        match self.evaluate(term)? {
            Value::Text(text) => pattern
                .is_found_in(&text, &mut self.budget)
                .map(Value::Bool)
                .map_err(|doubt| about(term.name(), doubt)),
            other => Err(wrong_type(term, &other, "a string")),
        }
    }

    fn matches_from_input(&mut self, text: &str, source: &str) -> Outcome<'a> {
        self.budget.spend_bytes(source.len())?;
        if !self.patterns.contains_key(source) {
            self.patterns.insert(source.to_owned(), Pattern::from_input(source, &mut self.budget)?);
        }
        self.patterns[source].is_found_in(text, &mut self.budget).map(Value::Bool)
    }

    fn each_element(&mut self, each: &'a Loop) -> Outcome<'a> {
        let list = match self.evaluate(&each.over)? {
            Value::List(list) => list,
            Value::Map(map) => {
                self.budget.spend(map.len())?;
                List::Made(map.entries().map(|(key, _)| key).collect())
            }
            other => return Err(wrong_type(&each.over, &other, "a list")),
        };
        let mut any = |decisive, test| {
            any_is(decisive, list.len(), |at| {
                self.budget.spend(1)?;
                Ok(self.with_element(&list, at, |this| this.truth(test)))
            })
        };
        match &each.body {
            Body::All(test) => any(false, test).map(|fails| Value::Bool(!fails)),
            Body::Exists(test) => any(true, test).map(Value::Bool),
            Body::ExistsOne(test) => {
                let mut count = 0;
                for at in 0..list.len() {
                    count += usize::from(self.with_element(&list, at, |this| this.truth(test))?);
                }
                Ok(Value::Bool(count == 1))
            }
            Body::Collect { only_if, item } => {
                let mut items = Vec::new();
                for at in 0..list.len() {
                    items.extend(self.with_element(&list, at, |this| {
                        let is_wanted = only_if.as_ref().map_or(Ok(true), |test| this.truth(test))?;
                        is_wanted.then(|| this.evaluate(item)).transpose()
                    })?);
                }
                Ok(Value::list(items))
            }
        }
    }

    fn with_element<T>(
        &mut self,
        list: &List<'a>,
        at: usize,
        run: impl FnOnce(&mut Self) -> Result<T, Doubt>,
    ) -> Result<T, Doubt> {
        self.elements.push(list.item(at, &mut self.budget)?);
        let outcome = run(self);
        self.elements.pop();
        outcome
    }
}

fn apply<'a>(operator: Operator, left: &Value<'a>, right: &Value<'a>, budget: &mut Budget) -> Outcome<'a> {
    let mismatch = || Doubt(format!("`{}` is given {} and {}", operator.sign(), left.kind(), right.kind()));
    let order = |order: Ordering| {
        Value::Bool(match operator {
            Operator::Less => order.is_lt(),
            Operator::AtMost => order.is_le(),
            Operator::Greater => order.is_gt(),
            _ => order.is_ge(),
        })
    };
    let is_order =
        matches!(operator, Operator::Less | Operator::AtMost | Operator::Greater | Operator::AtLeast);
    Ok(match (operator, left, right) {
        (Operator::Equal, ..) => Value::Bool(equal(left, right, budget)?),
        (Operator::NotEqual, ..) => Value::Bool(!equal(left, right, budget)?),
        (Operator::In, _, Value::List(list)) => Value::Bool(is_in(left, list, budget)?),
        (Operator::In, _, Value::Map(map)) => Value::Bool(look_up(map, left, budget)?.is_some()),
        (Operator::In, ..) => return Err(mismatch()),
        (_, Value::Number(a), Value::Number(b)) if is_order => order(a.compare(*b)),
        (_, Value::Number(a), Value::Number(b)) => Value::Number(calculate(operator, *a, *b)?),
        (_, Value::Bool(a), Value::Bool(b)) if is_order => order(a.cmp(b)),
        (_, Value::Text(a), Value::Text(b)) if is_order => {
            budget.spend_bytes(a.len().min(b.len()))?;
            order(str::cmp(a, b))
        }
        (Operator::Add, Value::Text(a), Value::Text(b)) => {
            budget.spend_bytes(a.len() + b.len())?;
            Value::text(&[&**a, &**b].concat())
        }
        (Operator::Add, Value::List(a), Value::List(b)) => {
            Value::list([a.items(budget)?, b.items(budget)?].concat())
        }
        (_, Value::Opaque(_), Value::Opaque(_)) => {
            library::call(&format!("_{}_", operator.sign()), false, &[left.clone(), right.clone()], budget)?
        }
        _ => return Err(mismatch()),
    })
}

fn calculate(operator: Operator, left: Number, right: Number) -> Result<Number, Doubt> {
    let result = match operator {
        Operator::Add => left.plus(right),
        Operator::Subtract => left.plus(right.negated()),
        Operator::Multiply => left.times(right),
        _ if right.is_zero() => return Err(Doubt("it divides by zero".into())),
        Operator::Divide => left.divided_by(right),
        _ => left.remainder(right),
    };
    result.ok_or_else(Doubt::too_many_digits)
}

fn wrong_type(term: &Term, value: &Value, wanted: &str) -> Doubt {
    Doubt(format!("{} is {}, not {wanted}", term.name().unwrap_or_else(|| "a value".into()), value.kind()))
}

fn about(name: Option<String>, Doubt(why): Doubt) -> Doubt {
    Doubt(name.map_or_else(|| why.clone(), |name| format!("at {name}, {why}")))
}
