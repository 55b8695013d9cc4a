//! Turns the parser's tree into terms, and refuses what could never work: an unknown name, a type that does
//! not fit, or a literal that is no time zone, pattern, duration or timestamp.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators};

use super::functions::{FUNCTIONS, Function, TYPE_NAMES};
use super::number::Number;
use super::pattern::Pattern;
use super::syntax::too_deep;
use super::term::{Access, Body, Loop, Operator, Term, Variable};
use super::value::{Budget, Kind, Value};
use crate::base::nearest;
use crate::rules::policy::Hook;

const DEEPEST: usize = 48;
const MACROS: [&str; 6] = ["has", "all", "exists", "exists_one", "map", "filter"];

const OPERATORS: [(&str, Operator); 12] = [
    (operators::EQUALS, Operator::Equal),
    (operators::NOT_EQUALS, Operator::NotEqual),
    (operators::LESS, Operator::Less),
    (operators::LESS_EQUALS, Operator::AtMost),
    (operators::GREATER, Operator::Greater),
    (operators::GREATER_EQUALS, Operator::AtLeast),
    (operators::IN, Operator::In),
    (operators::ADD, Operator::Add),
    (operators::SUBSTRACT, Operator::Subtract),
    (operators::MULTIPLY, Operator::Multiply),
    (operators::DIVIDE, Operator::Divide),
    (operators::MODULO, Operator::Remainder),
];

/// Names from other languages and tools, each with CEL's or docket's.
const FOREIGN_NAMES: &[(&[&str], &str)] = &[
    (&["ctx"], "context"),
    (&["arguments", "params", "parameters", "input", "tool_input"], "args"),
    (&["time", "date", "today"], "now"),
    (&["None", "nil", "NULL", "undefined"], "null"),
    (&["len", "length", "count"], "size"),
    (&["lower", "toLower", "toLowerCase", "lowercase"], "lowerAscii"),
    (&["upper", "toUpper", "toUpperCase", "uppercase"], "upperAscii"),
    (&["includes"], "contains"),
    (&["any", "some"], "exists"),
    (&["every"], "all"),
    (&["strip"], "trim"),
    (&["float", "number", "Number"], "double"),
    (&["getDay", "weekday"], "getDayOfWeek"),
];

type Typed = Result<(Term, Kind), String>;

pub(super) fn read(tree: &IdedExpr, hook: Hook) -> Typed {
    Reader { hook, elements: Vec::new(), depth: 0 }.read(tree)
}

struct Reader<'t> {
    hook: Hook,
    /// The variables of the enclosing loops.
    elements: Vec<&'t str>,
    depth: usize,
}

impl<'t> Reader<'t> {
    fn read(&mut self, tree: &'t IdedExpr) -> Typed {
        self.depth += 1;
        let typed = match &tree.expr {
            _ if self.depth > DEEPEST => Err(too_deep()),
            Expr::Literal(literal) => read_literal(literal).map(constant),
            Expr::Ident(name) => self.name(name.trim_start_matches('.')),
            Expr::Select(select) => {
                let access = if select.test { Access::Presence } else { Access::Required };
                self.member(&select.operand, constant(Value::text(&select.field)), access)
            }
            Expr::List(list) if list.optional_indices.is_empty() => self.list(&list.elements),
            Expr::Map(map) => self.map(map.entries.iter().map(|entry| &entry.expr)),
            Expr::Call(call) => self.call(call),
            Expr::Comprehension(comprehension) => self.comprehension(comprehension),
            Expr::List(_) | Expr::Struct(_) | Expr::Unspecified => Err(unsupported()),
        };
        self.depth -= 1;
        typed
    }

    fn condition(&mut self, tree: &'t IdedExpr) -> Result<Term, String> {
        match self.read(tree)? {
            (term, Kind::Bool | Kind::Any) => Ok(term),
            (term, kind) => Err(format!(
                "{} is {kind} where true or false is needed; compare it with something",
                called(&term)
            )),
        }
    }

    fn name(&self, name: &str) -> Typed {
        if let Some(depth) = self.elements.iter().rposition(|element| *element == name) {
            return Ok((Term::Element(depth, name.to_owned()), Kind::Any));
        }
        if let Some(known) = TYPE_NAMES.iter().find(|known| **known == name) {
            return Ok(constant(Value::Type(std::slice::from_ref(known))));
        }
        let here = Variable::ALL.into_iter().filter(|variable| variable.exists_at(self.hook));
        let mut names: Vec<&str> = here.map(Variable::name).collect();
        names.extend(&self.elements);
        match Variable::ALL.into_iter().find(|variable| variable.name() == name) {
            Some(variable) if variable.exists_at(self.hook) => {
                Ok((Term::Variable(variable), kind_of(variable)))
            }
            Some(_) => Err(format!(
                "there is no `{name}` at the hook {}; use one of: {}",
                self.hook,
                names.join(", ")
            )),
            None => Err(match nearest_name(name, &[&names[..], &["true", "false", "null"]].concat()) {
                Some(near) => {
                    format!("unknown variable `{name}`; did you mean `{near}`? An argument is `args.{name}`")
                }
                None => format!(
                    "unknown variable `{name}`; write `args.{name}` for an argument and '{name}' for a text, or use one of: {}",
                    names.join(", ")
                ),
            }),
        }
    }

    fn member(&mut self, of: &'t IdedExpr, (key, _): (Term, Kind), access: Access) -> Typed {
        let (of, container) = self.read(of)?;
        let is_field = matches!(key, Term::Constant(Value::Text(_)));
        if !matches!(container, Kind::Any | Kind::Map | Kind::Optional)
            && (is_field || container != Kind::List)
        {
            let advice = match container {
                Kind::Timestamp => "call a method, as in `now.getHours('Europe/Berlin')`",
                Kind::Text => "use it as it is, or call a method such as `size()`",
                _ => "remove that, or call a method such as `size()`",
            };
            return Err(format!("{} is {container}, and has no `{}`; {advice}", called(&of), key.as_step()));
        }
        let kind = match (access, container) {
            (Access::Presence, _) => Kind::Bool,
            (Access::Optional, _) | (_, Kind::Optional) => Kind::Optional,
            _ => Kind::Any,
        };
        Ok((Term::Member { of: Box::new(of), key: Box::new(key), access }, kind))
    }

    fn list(&mut self, items: &'t [IdedExpr]) -> Typed {
        let items = items.iter().map(|item| Ok(self.read(item)?.0)).collect::<Result<Vec<_>, String>>()?;
        let constants: Option<Vec<_>> = items.iter().map(|item| as_constant(item).cloned()).collect();
        Ok((constants.map_or(Term::List(items), |values| Term::Constant(Value::list(values))), Kind::List))
    }

    fn map(&mut self, entries: impl Iterator<Item = &'t EntryExpr>) -> Typed {
        let entries = entries.map(|entry| match entry {
            EntryExpr::MapEntry(entry) if !entry.optional => {
                Ok((self.read(&entry.key)?.0, self.read(&entry.value)?.0))
            }
            _ => Err(unsupported()),
        });
        Ok((Term::Map(entries.collect::<Result<_, _>>()?), Kind::Map))
    }

    fn call(&mut self, call: &'t CallExpr) -> Typed {
        let condition = |term| Ok((term, Kind::Bool));
        match (call.func_name.as_str(), &call.args[..]) {
            (operators::LOGICAL_NOT, [inner]) => condition(Term::Not(Box::new(self.condition(inner)?))),
            (operators::LOGICAL_AND, [a, b]) => {
                condition(Term::And(Box::new([self.condition(a)?, self.condition(b)?])))
            }
            (operators::LOGICAL_OR, [a, b]) => {
                condition(Term::Or(Box::new([self.condition(a)?, self.condition(b)?])))
            }
            (operators::CONDITIONAL, [test, yes, no]) => self.conditional(test, yes, no),
            (operators::NEGATE, [inner]) => self.read(inner).and_then(negated),
            (operators::INDEX, [of, key]) => {
                self.read(key).and_then(|key| self.member(of, key, Access::Required))
            }
            (operators::OPT_INDEX | operators::OPT_SELECT, [of, key]) => {
                self.read(key).and_then(|key| self.member(of, key, Access::Optional))
            }
            (name, sides) => match (OPERATORS.iter().find(|(known, _)| *known == name), sides) {
                (Some((_, known)), [left, right]) => operator(*known, self.read(left)?, self.read(right)?),
                _ => self.function(call),
            },
        }
    }

    fn conditional(&mut self, test: &'t IdedExpr, yes: &'t IdedExpr, no: &'t IdedExpr) -> Typed {
        let (test, (yes, kind), (no, other_kind)) = (self.condition(test)?, self.read(yes)?, self.read(no)?);
        Ok((Term::Conditional(Box::new([test, yes, no])), if kind == other_kind { kind } else { Kind::Any }))
    }

    fn function(&mut self, call: &'t CallExpr) -> Typed {
        let function = find_function(call)?;
        let mut terms = Vec::new();
        for (position, argument) in call.target.as_deref().into_iter().chain(&call.args).enumerate() {
            let (term, kind) = self.read(argument)?;
            if !function.accepts(position, kind) {
                let advice =
                    if kind == Kind::List { "; test a list with `in`, `exists` or `all`" } else { "" };
                let (name, wanted) = (function.name, function.takes[position][0]);
                return Err(format!("{} is {kind}, but `{name}` needs {wanted}{advice}", called(&term)));
            }
            terms.push(term);
        }
        with_literals_checked(function, terms)
    }

    /// The parser has expanded each macro into a fold, whose step shows which macro it was.
    fn comprehension(&mut self, fold: &'t ComprehensionExpr) -> Typed {
        let (over, kind) = self.read(&fold.iter_range)?;
        if !matches!(kind, Kind::Any | Kind::List | Kind::Map) {
            return Err(format!(
                "{} is {kind}, and has no elements; {}",
                called(&over),
                advice_on(kind, Kind::List)
            ));
        }
        self.elements.push(&fold.iter_var);
        let body = match as_call(&fold.loop_step) {
            Some((operators::LOGICAL_AND, [_, test])) => Body::All(self.condition(test)?),
            Some((operators::LOGICAL_OR, [_, test])) => Body::Exists(self.condition(test)?),
            Some((operators::CONDITIONAL, [test, step, _])) => match appended_by(step) {
                Some(item) => {
                    Body::Collect { only_if: Some(self.condition(test)?), item: self.read(item)?.0 }
                }
                None => Body::ExistsOne(self.condition(test)?),
            },
            _ => {
                let item = appended_by(&fold.loop_step).ok_or_else(unsupported)?;
                Body::Collect { only_if: None, item: self.read(item)?.0 }
            }
        };
        self.elements.pop();
        let kind = if matches!(body, Body::Collect { .. }) { Kind::List } else { Kind::Bool };
        Ok((Term::Loop(Box::new(Loop { over, body })), kind))
    }
}

fn as_call(tree: &IdedExpr) -> Option<(&str, &[IdedExpr])> {
    if let Expr::Call(call) = &tree.expr { Some((&call.func_name, &call.args)) } else { None }
}

/// The `item` of a step `result + [item]`.
fn appended_by(step: &IdedExpr) -> Option<&IdedExpr> {
    match as_call(step)? {
        (operators::ADD, [_, IdedExpr { expr: Expr::List(list), .. }]) => list.elements.first(),
        _ => None,
    }
}

fn constant(value: Value<'static>) -> (Term, Kind) {
    let kind = value.kind();
    (Term::Constant(value), kind)
}

fn as_constant(term: &Term) -> Option<&Value<'static>> {
    if let Term::Constant(value) = term { Some(value) } else { None }
}

fn kind_of(variable: Variable) -> Kind {
    match variable {
        Variable::Tool | Variable::Agent | Variable::Role | Variable::Text => Kind::Text,
        Variable::Args | Variable::Context => Kind::Map,
        Variable::Now => Kind::Timestamp,
        Variable::Result => Kind::Any,
    }
}

fn called(term: &Term) -> String {
    match term {
        Term::Call(function, _) => format!("the result of `{}`", function.name),
        Term::Constant(Value::Text(text)) => format!("'{}'", &**text),
        Term::Constant(Value::Number(number)) => number.to_string(),
        other => other.name().map_or_else(|| "a part of the expression".into(), |name| format!("`{name}`")),
    }
}

fn unsupported() -> String {
    "messages and optional elements are not supported; write a list as [1, 2] and an object as {'a': 1}"
        .into()
}

fn read_literal(literal: &LiteralValue) -> Result<Value<'static>, String> {
    Ok(match literal {
        LiteralValue::Null => Value::Null,
        LiteralValue::Boolean(value) => Value::Bool(*value.inner()),
        LiteralValue::Int(whole) => Value::Number(Number::int(*whole.inner())),
        LiteralValue::UInt(whole) => Value::Number(Number::int(*whole.inner())),
        LiteralValue::String(text) => Value::text(text.inner()),
        LiteralValue::Bytes(bytes) => Value::Opaque(bytes.inner().to_vec().into()),
        LiteralValue::Double(float) => {
            // The parser has made a float of it, which is sure to keep only 15 digits.
            let is_kept = |number: &Number| !number.is_whole() || number.significant_digits() <= 15;
            Value::Number(Number::parse(&format!("{:e}", float.inner())).filter(is_kept).ok_or(
                "a number with a point has too many digits to be exact; leave out the point, or write double('…')",
            )?)
        }
    })
}

fn negated((term, kind): (Term, Kind)) -> Typed {
    match as_constant(&term) {
        Some(Value::Number(number)) => Ok(constant(Value::Number(number.negated()))),
        Some(Value::Opaque(cel::Value::Duration(length))) => {
            Ok(constant(Value::Opaque(cel::Value::Duration(-*length))))
        }
        _ => operator(Operator::Subtract, constant(Value::Number(Number::int(0))), (term, kind)),
    }
}

fn operator(operator: Operator, (left, left_kind): (Term, Kind), (right, right_kind): (Term, Kind)) -> Typed {
    use Kind::{Any, Bool, Bytes, Duration, List, Map, Null, Optional, Text, Timestamp};
    let is_arithmetic = operator as usize >= Operator::Add as usize;
    // The elements of a list that is written out are checked against the value that is sought in it.
    let right_kind = match (operator, as_constant(&right)) {
        (Operator::In, Some(Value::List(list))) if left_kind != Any && list.len() > 0 => {
            let items = list.items(&mut Budget::new()).unwrap_or_default();
            if items.iter().any(|item| item.kind() == left_kind) { List } else { Null }
        }
        _ => right_kind,
    };
    let gives = match (operator, left_kind, right_kind) {
        (_, Optional, other) | (_, other, Optional) if other != Optional => None,
        (Operator::In, _, Any | List | Map) => Some(Bool),
        (Operator::In, _, Null) => {
            return Err(format!(
                "{} is {left_kind}, and no element after `in` is; give them its type",
                called(&left)
            ));
        }
        (Operator::In, ..) => None,
        (Operator::Equal | Operator::NotEqual, a, b) => (a == b || a == Any || b == Any).then_some(Bool),
        (_, Null | Map, _) | (_, _, Null | Map) => None,
        (_, a, b) if !is_arithmetic => {
            ((a == b || a == Any || b == Any) && a != List && b != List).then_some(Bool)
        }
        (_, Any | Kind::Number, Kind::Number) | (_, Kind::Number, Any) => Some(Kind::Number),
        (Operator::Multiply | Operator::Divide | Operator::Remainder, a, b) => {
            (a == Any && b == Any).then_some(Kind::Number)
        }
        (Operator::Add, kind @ (Text | List | Bytes), other)
        | (Operator::Add, other, kind @ (Text | List | Bytes)) => {
            (other == kind || other == Any).then_some(kind)
        }
        (_, Any, Any | Timestamp | Duration) | (_, Timestamp | Duration, Any) => Some(Any),
        (_, Timestamp, Duration) | (Operator::Add, Duration, Timestamp) => Some(Timestamp),
        (_, Duration, Duration) | (Operator::Subtract, Timestamp, Timestamp) => Some(Duration),
        _ => None,
    };
    match gives {
        Some(kind) => Ok((Term::Operator(operator, Box::new([left, right])), kind)),
        None => Err(format!(
            "`{}` cannot take {left_kind} and {right_kind}; {}",
            operator.sign(),
            if operator == Operator::In && right_kind == Text {
                "search a string with `contains`"
            } else {
                advice_on(left_kind, right_kind)
            }
        )),
    }
}

fn advice_on(one: Kind, other: Kind) -> &'static str {
    let has = |kind| one == kind || other == kind;
    if has(Kind::Optional) {
        "give a field that may be missing a default, as in `args.?cc.orValue([])`"
    } else if has(Kind::Timestamp) || has(Kind::Duration) {
        "write timestamp('2030-01-31T09:00:00Z'), duration('90m') or now.getHours('Europe/Berlin')"
    } else if has(Kind::Bool) && has(Kind::Number) {
        "join two comparisons with `&&`, as in `0 < args.n && args.n < 5`"
    } else if has(Kind::List) {
        "test a list with `in`, `exists` or `all`"
    } else {
        "write a number without quotes, or convert with int(), double() or string()"
    }
}

fn nearest_name<'n>(name: &str, choices: &[&'n str]) -> Option<&'n str> {
    let ours = FOREIGN_NAMES.iter().find(|(theirs, _)| theirs.contains(&name)).map(|(_, ours)| *ours);
    let known = choices.iter().copied().find(|choice| Some(*choice) == ours);
    known.or_else(|| nearest::ranked(name, choices.iter().copied()).first().copied())
}

fn find_function(call: &CallExpr) -> Result<&'static Function, String> {
    let (name, is_method) = (call.func_name.as_str(), call.target.is_some());
    let mut named = FUNCTIONS.iter().filter(|function| function.name == name);
    let Some(function) = named.clone().find(|function| function.is_method == is_method) else {
        let mut names: Vec<_> = FUNCTIONS.iter().map(|function| function.name).chain(MACROS).collect();
        names.sort_unstable();
        names.dedup();
        return Err(match (named.next(), nearest_name(name, &names)) {
            (Some(_), _) if is_method => format!("`{name}` is no method; write `{name}(value)`"),
            (Some(_), _) => format!("`{name}` is a method; write `value.{name}(…)`"),
            _ if name == "has" => "`has` takes one field; write it as in `has(args.cc)`".into(),
            _ if MACROS.contains(&name) => {
                format!(
                    "`{name}` takes a name and an expression; write it as in `args.to.{name}(a, a != '')`"
                )
            }
            _ if name == "now" => "`now` is a variable; leave out the brackets".into(),
            (None, Some(near)) => format!("unknown function `{name}`; did you mean `{near}`?"),
            (None, None) => format!("unknown function `{name}`; use one of: {}", names.join(", ")),
        });
    };
    let most = function.takes.len() - usize::from(is_method);
    match most - function.optional {
        least if (least..=most).contains(&call.args.len()) => Ok(function),
        least => {
            let wanted = if least == most { most.to_string() } else { format!("{least} or {most}") };
            Err(format!("`{name}` is given {} arguments; give it {wanted}", call.args.len()))
        }
    }
}

/// A conversion of a literal becomes its result, so that a loop does not repeat it.
fn with_literals_checked(function: &'static Function, mut terms: Vec<Term>) -> Typed {
    let budget = &mut Budget::new();
    let Some(Value::Text(last)) = terms.last().and_then(as_constant).cloned() else {
        return Ok((Term::Call(function, terms), function.gives));
    };
    if function.name == "matches" {
        return Ok((Term::Matches(Box::new(terms.swap_remove(0)), Pattern::written(&last)?), Kind::Bool));
    }
    if function.takes_a_zone() {
        let epoch = super::library::call("timestamp", false, &[Value::count(0)], budget);
        let hour = epoch.and_then(|epoch| function.call(&[epoch, Value::Text(last.clone())], budget));
        hour.map_err(|_| unknown_zone(&last))?;
    } else if !function.is_method && function.gives != Kind::Any {
        let example = match function.gives {
            Kind::Timestamp => "'2030-01-31T09:00:00Z'",
            Kind::Duration => "'1h30m'; the units are h, m, s, ms, us and ns, so a day is '24h'",
            Kind::Bool => "'true'",
            _ => "'12'",
        };
        let value = function.call(&[Value::Text(last.clone())], budget);
        return value
            .map(constant)
            .map_err(|_| format!("`{}` cannot read '{}'; write it as in {example}", function.name, &*last));
    }
    Ok((Term::Call(function, terms), function.gives))
}

fn unknown_zone(name: &str) -> String {
    let zones: Vec<_> = jiff::tz::db().available().map(|zone| zone.as_str().to_owned()).collect();
    let is_city = |zone: &&str| zone.rsplit('/').next().is_some_and(|city| city.eq_ignore_ascii_case(name));
    let zones = || zones.iter().map(String::as_str).filter(|zone| *zone != name && zone.contains('/'));
    match zones().find(is_city).or_else(|| nearest::ranked(name, zones()).first().copied()) {
        Some(near) => format!("unknown time zone '{name}'; did you mean '{near}'?"),
        None => format!("unknown time zone '{name}'; write it as in 'Europe/Berlin', 'UTC' or '+01:00'"),
    }
}
