//! The JSON Schema of a flow file, for editors.

use stepweave_expr::Value;

use crate::json::Json;
use crate::reader::{KeySpec, Shape};
use crate::syntax::keys;

const DURATION_PATTERN: &str = r"^([0-9]+(\.[0-9]+)? *[a-zµ]+ *)+$";

/// The JSON Schema of a flow file, in draft 7, which every editor's YAML support reads.
pub fn schema() -> Json {
    let requires = |key: &KeySpec| Value::object([("required", Value::list([key.name.into()]))]);
    let mut step = table(&keys::STEP);
    step.push(("oneOf", Value::list(keys::ACTIONS.iter().map(requires))));
    let mut schema = vec![
        ("$schema", "http://json-schema.org/draft-07/schema#".into()),
        ("title", "stepweave flow file".into()),
    ];
    schema.extend(table(keys::FLOW));
    schema.push(("definitions", Value::object([("step", Value::object(step))])));
    Value::object(schema).into()
}

/// The fields of one schema object, in order.
type Keywords = Vec<(&'static str, Value)>;

fn table(keys: &[KeySpec]) -> Keywords {
    let property = |key: &KeySpec| {
        let mut property = vec![("description", key.description.into())];
        property.extend(keywords(&key.shape));
        (key.name, Value::object(property))
    };
    vec![
        ("type", "object".into()),
        ("properties", Value::object(keys.iter().map(property))),
        ("patternProperties", Value::object([(r"^(x-|\$schema$|<<$)", Value::Bool(true))])),
        ("additionalProperties", Value::Bool(false)),
    ]
}

/// Only a step can wait or return.
fn table_without_control(keys: &[KeySpec]) -> Keywords {
    let allowed: Vec<_> =
        keys.iter().filter(|key| !["wait", "return"].contains(&key.name)).copied().collect();
    table(&allowed)
}

fn keywords(shape: &Shape) -> Keywords {
    let of = |shape| Value::object(keywords(shape));
    let typed = |name: &str| ("type", name.into());
    match shape {
        Shape::Any => Vec::new(),
        Shape::Text => vec![typed("string")],
        Shape::Flag => vec![typed("boolean")],
        Shape::Count => vec![typed("integer"), ("minimum", Value::Int(0))],
        Shape::Number => vec![typed("number")],
        Shape::Duration => vec![typed("string"), ("pattern", DURATION_PATTERN.into())],
        Shape::Expression => vec![typed("string"), ("pattern", r"^\$\{".into())],
        Shape::Word(words) => vec![("enum", Value::list(words.iter().map(|&word| word.into())))],
        Shape::Several(item) => {
            vec![("anyOf", Value::list([Value::object([typed("array"), ("items", of(item))]), of(item)]))]
        }
        Shape::Named(item) => vec![typed("object"), ("additionalProperties", of(item))],
        Shape::Table(keys) => table(keys),
        Shape::Either(shapes) => vec![("anyOf", Value::list(shapes.iter().map(of)))],
        Shape::Undo => table_without_control(&keys::UNDO),
        Shape::Remind => table_without_control(&keys::REMIND),
        Shape::Step => vec![("$ref", "#/definitions/step".into())],
    }
}
