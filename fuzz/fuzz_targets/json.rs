//! JSON that is validated by our own scanner, and parsed a level at a time, must read as it does in `serde_json`.

#![no_main]

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde_json::value::RawValue;
use stepweave_expr::{
    Declarations, EvalLimits, Expression, Lookup, MAX_DEPTH, Name, Span, Value, VisibleNames,
};

/// Only a list of 64 KiB or more is searched in its text.
static PADDING: LazyLock<String> = LazyLock::new(|| "x".repeat(64 << 10));
static PART: LazyLock<Expression> = LazyLock::new(|| compile("input.whole[input.key]"));
static SIZE: LazyLock<Expression> = LazyLock::new(|| compile("size(input.whole)"));

fn compile(text: &str) -> Expression {
    let declarations =
        Declarations { inputs: ["whole".into(), "key".into()].into(), ..Declarations::default() };
    Expression::compile(text, VisibleNames::new(&declarations), Span::default(), "flow.yaml:1").unwrap()
}

struct Input {
    whole: Value,
    key: Value,
}

impl Lookup for Input {
    fn get(&self, name: &Name) -> Value {
        let is_key = matches!(name, Name::InputField(field) if &**field == "key");
        if is_key { self.key.clone() } else { self.whole.clone() }
    }

    fn eval_limits(&self) -> EvalLimits {
        EvalLimits::default()
    }
}

/// Evaluates an expression on JSON that has not been parsed yet, so that its text is searched.
fn search(expression: &Expression, json: &str, key: Value) -> Option<String> {
    let input = Input { whole: Value::parse(json).unwrap(), key };
    expression.evaluate(&input).ok().map(|found| found.to_json())
}

/// Valid JSON without its whitespace, and how deeply it nests.
fn compact(json: &str) -> (String, usize) {
    let (mut kept, mut depth, mut deepest) = (String::new(), 0, 0);
    let (mut is_in_string, mut is_escaped) = (false, false);
    for char in json.chars() {
        match char {
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = true,
            '"' => is_in_string = !is_in_string,
            _ if is_in_string => {}
            '[' | '{' => depth += 1,
            ']' | '}' => depth -= 1,
            ' ' | '\t' | '\r' | '\n' => continue,
            _ => {}
        }
        deepest = deepest.max(depth);
        kept.push(char);
    }
    (kept, deepest)
}

/// Compares every level of a value with what `serde_json` finds in its compact text.
///
/// `serde_json` refuses half of a surrogate pair and a number beyond `f64`, so those are not compared.
fn compare(ours: &Value, json: &str) {
    assert_eq!(ours.raw_json(), json.starts_with(['[', '{']).then_some(json));
    match ours {
        Value::List(items) => {
            let theirs: Vec<&RawValue> = serde_json::from_str(json).unwrap();
            assert_eq!(items.len(), theirs.len());
            items.iter().zip(theirs).for_each(|(item, theirs)| compare(item, theirs.get()));
        }
        Value::Object(fields) => {
            for name in fields.keys().map(|name| &**name).take(8).chain(["a"]) {
                assert_eq!(search(&PART, json, name.into()), ours.field(name).map(Value::to_json), "{name}");
            }
            if let Ok(theirs) = serde_json::from_str::<BTreeMap<String, &RawValue>>(json) {
                assert_eq!(fields.len(), theirs.len());
                theirs.iter().for_each(|(name, theirs)| compare(ours.field(name).unwrap(), theirs.get()));
            }
        }
        _ => {
            if let Ok(theirs) = serde_json::from_str::<serde_json::Value>(json) {
                assert_eq!(serde_json::from_str(&ours.to_json()).ok(), Some(theirs));
            }
        }
    }
}

/// Pads a list that has items, so that it is searched and not parsed.
fn compare_large_list(items: &[Value], json: &str) {
    let large = format!("{},\"{}\"]", &json[..json.len() - 1], *PADDING);
    assert_eq!(search(&SIZE, &large, Value::Null), Some((items.len() + 1).to_string()));
    for index in [0, items.len() - 1] {
        assert_eq!(search(&PART, &large, index.into()), Some(items[index].to_json()));
    }
    assert_eq!(search(&PART, &large, (items.len() + 1).into()), None);
}

/// The same value with none of its text, which must therefore be written part by part.
fn rebuilt(value: &Value) -> Value {
    match value {
        Value::List(items) => Value::list(items.iter().map(rebuilt)),
        Value::Object(fields) => Value::object(fields.iter().map(|(name, part)| (&**name, rebuilt(part)))),
        scalar => scalar.clone(),
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let is_valid = serde_json::from_str::<&RawValue>(text).is_ok();
    let is_number = is_valid && text.starts_with(|first: char| first == '-' || first.is_ascii_digit());
    assert_eq!(Value::parse_number(text).is_some(), is_number);
    let in_place = Value::parse_in_place(text.into(), MAX_DEPTH).map(|value| value.to_json());
    let Some((json, depth)) = is_valid.then(|| compact(text)).filter(|&(_, depth)| depth <= MAX_DEPTH) else {
        assert_eq!(in_place, Err(text.into()));
        return assert_eq!(Value::parse(text).unwrap_err().to_string().contains("nest more than"), is_valid);
    };
    assert_eq!(in_place, if depth > 0 { Ok(json.clone()) } else { Err(text.into()) });
    assert!(depth == 0 || Value::parse_within(text, depth - 1).is_err());
    let value = Value::parse_within(text, depth).unwrap();

    // Indenting comes first, since it takes another path once a list has been parsed.
    let indented = format!("{value:#}");
    compare(&value, &json);
    // Padding is slow, so only some lists get it.
    if let Value::List(items) = &value
        && !items.is_empty()
        && text.len().is_multiple_of(8)
    {
        compare_large_list(items, &json);
    }
    let rebuilt = rebuilt(&value);
    assert_eq!(compact(&indented).0, rebuilt.to_json());
    if let Ok(theirs) = serde_json::from_str::<serde_json::Value>(text) {
        assert_eq!(serde_json::from_str(&indented).ok(), Some(theirs));
    }
    for value in [Value::list([value.clone(), rebuilt.clone()]), value, rebuilt] {
        assert_eq!(value.to_json(), serde_json::to_string(&value).unwrap());
    }
});
