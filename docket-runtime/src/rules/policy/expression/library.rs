//! Calls the functions of the `cel` crate: those for times, durations, bytes and changing strings.

use std::sync::{Arc, LazyLock};

use cel::common::ast::{CallExpr, Expr};
use cel::{Context, Env, IdedExpr};

use super::number::Number;
use super::value::{Budget, Doubt, Value};

/// What a call costs, in steps, besides the text that it copies.
const CALL_COST: usize = 8;

static LIBRARY: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut library = Env::stdlib();
    // It fails only if a name is taken, and then each call of a missing function is doubt.
    let _ = library.add_extension(cel::extensions::strings);
    Arc::new(library)
});

/// The receiver of a method is the first argument.
pub(super) fn call(
    name: &str,
    is_method: bool,
    arguments: &[Value],
    budget: &mut Budget,
) -> Result<Value<'static>, Doubt> {
    budget.spend(CALL_COST)?;
    // The crate's own messages quote the values.
    let failed = || Doubt(format!("`{}` cannot work with what it is given", name.trim_matches('_')));
    let mut context = Context::with_env(LIBRARY.clone());
    let mut args = Vec::new();
    for (argument, name) in arguments.iter().zip(["a", "b", "c", "d"]) {
        context.add_variable_from_value(name, to_cel(argument, budget)?.ok_or_else(failed)?);
        args.push(IdedExpr { id: 0, expr: Expr::Ident(name.to_owned()) });
    }
    let target = is_method.then(|| Box::new(args.remove(0)));
    let call = IdedExpr { id: 0, expr: Expr::Call(CallExpr { func_name: name.to_owned(), target, args }) };
    from_cel(&context.resolve(&call).map_err(|_| failed())?, budget)?.ok_or_else(failed)
}

pub(super) fn bytes_in(value: &cel::Value) -> usize {
    if let cel::Value::Bytes(bytes) = value { bytes.len() } else { 0 }
}

fn to_cel(value: &Value, budget: &mut Budget) -> Result<Option<cel::Value>, Doubt> {
    Ok(match value {
        Value::Bool(value) => Some(cel::Value::Bool(*value)),
        Value::Number(number) => number.to_i64().map(cel::Value::Int),
        Value::Text(text) => budget.spend_bytes(text.len()).map(|()| Some(cel::Value::from(&**text)))?,
        Value::Opaque(value) => budget.spend_bytes(bytes_in(value)).map(|()| Some(value.clone()))?,
        Value::Null | Value::List(_) | Value::Map(_) | Value::Optional(_) | Value::Type(_) => None,
    })
}

fn from_cel(value: &cel::Value, budget: &mut Budget) -> Result<Option<Value<'static>>, Doubt> {
    Ok(match value {
        cel::Value::Bool(value) => Some(Value::Bool(*value)),
        cel::Value::Int(whole) => Some(Value::Number(Number::int(*whole))),
        cel::Value::String(text) => budget.spend_bytes(text.len()).map(|()| Some(Value::text(text)))?,
        cel::Value::List(items) => {
            let items = items.iter().map(|item| from_cel(item, budget));
            items.collect::<Result<Option<Vec<_>>, _>>()?.map(Value::list)
        }
        cel::Value::Timestamp(_) | cel::Value::Duration(_) | cel::Value::Bytes(_) => {
            Some(Value::Opaque(value.clone()))
        }
        _ => None,
    })
}
