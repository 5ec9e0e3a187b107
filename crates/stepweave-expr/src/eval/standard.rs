//! Calls the `cel` crate for the standard functions on strings, bytes and time.

use std::sync::{Arc, LazyLock};

use cel::common::ast::{CallExpr, Expr, IdedExpr};
use cel::{Context, Env, ExecutionError, extensions};

use super::Budget;
use crate::error::EvalError;
use crate::value::Value;

/// Setting up a call costs about as much as this many operations of our own.
const CALL_COST: usize = 40;

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    for extension in [extensions::strings, extensions::encoders] {
        env.add_extension(extension).expect("the extensions declare different functions");
    }
    Arc::new(env)
});

/// Calls a standard function. If `is_method`, the first argument is the method's target.
pub(super) fn call(
    name: &str,
    is_method: bool,
    arguments: &[Value],
    budget: &mut Budget,
) -> Result<Value, EvalError> {
    budget.spend(CALL_COST)?;
    let mut context = Context::with_env(Arc::clone(&ENV));
    let mut args = Vec::new();
    for (index, argument) in arguments.iter().enumerate() {
        budget.scan(argument.json_size())?;
        let variable = format!("a{index}");
        context.add_variable_from_value(
            &variable,
            to_cel(argument).ok_or_else(|| wrong_types(name, arguments))?,
        );
        args.push(IdedExpr { id: 0, expr: Expr::Ident(variable) });
    }
    let target = is_method.then(|| Box::new(args.remove(0)));
    let call = IdedExpr { id: 0, expr: Expr::Call(CallExpr { func_name: name.into(), target, args }) };
    let result = match context.resolve(&call) {
        Ok(result) => from_cel(result),
        Err(ExecutionError::FunctionError { message, .. }) => {
            return Err(EvalError::new(format!("`{name}` failed: {message}")));
        }
        Err(_) => return Err(wrong_types(name, arguments)),
    };
    budget.reserve_bytes(result.json_size())?;
    Ok(result)
}

/// The error for a function that does not take arguments of these types.
pub(super) fn wrong_types(name: &str, arguments: &[Value]) -> EvalError {
    let kinds: Vec<_> = arguments.iter().map(Value::kind).collect();
    EvalError::new(format!("`{}` does not apply to {}", name.trim_matches('_'), kinds.join(" and ")))
}

/// Turns the timestamps and durations in a value into strings, as CEL writes them in JSON: RFC 3339, and seconds.
pub(super) fn to_data(value: Value, budget: &mut Budget) -> Result<Value, EvalError> {
    if value.is_raw() {
        return Ok(value);
    }
    budget.spend(1)?;
    Ok(match &value {
        Value::Cel(_) => call("string", false, &[value], budget)?,
        Value::List(items) => Value::list(
            items.iter().map(|item| to_data(item.clone(), budget)).collect::<Result<Vec<_>, _>>()?,
        ),
        Value::Object(fields) => {
            let fields =
                fields.iter().map(|(key, field)| Ok((Arc::clone(key), to_data(field.clone(), budget)?)));
            Value::object(fields.collect::<Result<Vec<_>, EvalError>>()?)
        }
        _ => value,
    })
}

fn to_cel(value: &Value) -> Option<cel::Value> {
    Some(match value {
        Value::Bool(flag) => cel::Value::Bool(*flag),
        Value::Int(int) => cel::Value::Int((*int).try_into().ok()?),
        Value::Text(text) => (**text).into(),
        Value::Bytes(bytes) => bytes.to_vec().into(),
        Value::Cel(cel_value) => (**cel_value).clone(),
        _ => return None,
    })
}

fn from_cel(value: cel::Value) -> Value {
    match value {
        cel::Value::Bool(flag) => Value::Bool(flag),
        cel::Value::Int(int) => Value::Int(int.into()),
        cel::Value::String(text) => text.as_str().into(),
        cel::Value::Bytes(bytes) => Value::bytes(&bytes[..]),
        cel::Value::List(items) => Value::list(items.iter().cloned().map(from_cel)),
        // A timestamp is an instant. The `cel` crate would read its fields at the offset that it was written with.
        cel::Value::Timestamp(time) => {
            Value::Cel(Arc::new(cel::Value::Timestamp(time.to_utc().fixed_offset())))
        }
        cel_value => Value::Cel(Arc::new(cel_value)),
    }
}
