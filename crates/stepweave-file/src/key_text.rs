//! Renders the text that names something across runs: a run's key, its caller, or a signal.

use stepweave_expr::{EvalError, Lookup, Part, Template, Value};

/// Each expression must have a value. Otherwise all the requests that lack one would share a name.
pub(crate) fn render_key(template: &Template, scope: &dyn Lookup) -> Result<String, EvalError> {
    let Template::Interpolated(parts) = template else {
        return text_of(&template.render(scope)?, template.display_name());
    };
    let texts = parts.iter().map(|part| match part {
        Part::Text(text) => Ok(text.clone()),
        Part::Expression(expression) => text_of(&expression.evaluate(scope)?, &expression.display_name),
    });
    texts.collect()
}

/// Equal numbers, such as `1` and `1.0`, give the same text.
fn text_of(value: &Value, name: &str) -> Result<String, EvalError> {
    match why_unusable(value) {
        Some(reason) => Err(EvalError::new(format!("{name} {reason}"))),
        None => Ok(value.with_shortest_numbers().to_text().into_owned()),
    }
}

fn why_unusable(value: &Value) -> Option<String> {
    match value {
        Value::Null => Some("is null".into()),
        Value::Text(text) if text.trim().is_empty() => Some("is empty".into()),
        Value::List(items) if items.is_empty() => Some("is empty".into()),
        Value::List(items) => {
            items.iter().find_map(why_unusable).map(|reason| format!("has an item that {reason}"))
        }
        Value::Bool(_) | Value::Object(_) => Some(format!("is {}, and not text or a number", value.kind())),
        _ => None,
    }
}
