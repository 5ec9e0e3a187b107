//! Builds a run's input from a request's path, query and body.

use std::borrow::Cow;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use stepweave::{Run, RunOptions};
use stepweave_expr::{Fields, Name, Value};

use super::ServedFile;
use crate::headers::RequestHeaders;
use crate::json::Json;
use crate::request::{Body, Field, FieldValue};
use crate::syntax::{InputError, check_input};

/// An input that matches what its file declares.
pub struct Input {
    /// The input as the request gave it, without the file's defaults.
    pub given: Json,
    filled: Value,
}

impl Input {
    /// About how much memory it takes, with the request's body as expressions see it.
    pub fn memory(&self, headers: &RequestHeaders) -> usize {
        let of_body = [Name::RequestBody, Name::RequestRaw].map(|name| headers.part(&name).unheld_memory());
        self.filled.unheld_memory() + self.given.value.new_memory() + of_body.iter().sum::<usize>()
    }
}

impl ServedFile {
    /// Builds and checks the input of a request. The `path`'s parameters are percent-decoded already, and the `query`
    /// is not.
    ///
    /// # Errors
    ///
    /// If the request does not give what the file declares. The message names the fields at fault.
    pub fn input(
        &self,
        path: &[(&str, Cow<'_, [u8]>)],
        query: &str,
        headers: &RequestHeaders,
        body: &[u8],
    ) -> Result<Input, InputError> {
        if let Some((name, _)) = path.iter().find(|(_, text)| matches!(&**text, b"." | b"..")) {
            return Err(bad_parameter(name, "cannot be `.` or `..` in the path"));
        }
        let pairs = query.split_terminator('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        let query: Vec<_> = pairs.map(|(name, value)| (form_decode(name), value)).collect();
        let declared = &self.flow.loaded.definition().inputs;
        let body = if self.reads_body { Body::Value(Value::Null) } else { Body::of_input(&headers.0, body)? };
        let mut given = match &body {
            Body::Value(Value::Object(fields)) => (**fields).clone(),
            // `curl -d` labels any text as a form, so this is most likely JSON with a mistake in it.
            Body::Form(form)
                if !form.is_empty()
                    && !form.iter().any(|field| declared.iter().any(|(name, _)| **name == *field.name)) =>
            {
                return Err(InputError(
                    "the body is not JSON, nor a form with any of the flow's inputs".into(),
                ));
            }
            Body::Value(Value::Null) | Body::Form(_) => Fields::new(),
            Body::Value(other) => {
                return Err(InputError(format!(
                    "the body must be a JSON object, but it is {}",
                    other.kind()
                )));
            }
        };
        for (name, field) in declared {
            if let Body::Form(form) = &body {
                add_form_field(&mut given, name, field.kind, form)?;
            }
            for (_, text) in path.iter().filter(|(parameter, _)| **parameter == **name) {
                add_parameter(&mut given, name, field.kind, vec![text.to_vec()])?;
            }
            let in_query = query.iter().filter(|(parameter, _)| parameter == name.as_bytes());
            let in_query: Vec<_> = in_query.map(|(_, text)| form_decode(text)).collect();
            if !in_query.is_empty() {
                add_parameter(&mut given, name, field.kind, in_query)?;
            }
        }
        let given = Value::object(given);
        let filled = check_input(declared, &given)?;
        Ok(Input { given: given.into(), filled })
    }

    /// Runs the flow in memory.
    pub fn run(&self, input: Input, options: RunOptions) -> impl Future<Output = Run<Json>> + Send + use<> {
        self.flow.flow.run_with(input.filled, self.flow.with_account(options))
    }
}

fn form_decode(text: &str) -> Vec<u8> {
    percent_decode_str(&text.replace('+', " ")).collect()
}

/// Sets a field of the input from a form. Like a query, a form may have other fields, such as its button's.
fn add_form_field(given: &mut Fields, name: &Arc<str>, kind: &str, form: &[Field]) -> Result<(), InputError> {
    let mut texts = Vec::new();
    for field in form.iter().filter(|field| *field.name == **name) {
        match (&field.value, kind) {
            // A browser sends every box of a form, filled in or not.
            (FieldValue::Text(text), _) if text.is_empty() && kind != "string" => {}
            (FieldValue::Text(text), "boolean") if text == "on" => texts.push(b"true".to_vec()),
            // A part carries bytes as they are, so it is never base64, whether or not it has a file's name.
            (_, "bytes") if let Some(content) = &field.content => {
                texts.push(Value::bytes(&**content).to_text().into_owned().into_bytes());
            }
            (FieldValue::Text(text), _) => texts.push(text.clone().into_bytes()),
            (FieldValue::File { .. }, _) => {
                return Err(bad_parameter(
                    name,
                    &format!("is a file, but its type is `{kind}` and not `bytes`"),
                ));
            }
        }
    }
    if texts.is_empty() { Ok(()) } else { add_parameter(given, name, kind, texts) }
}

/// Sets a field of the input from the texts of a parameter. It may replace only null or an equal value.
fn add_parameter(
    given: &mut Fields,
    name: &Arc<str>,
    kind: &str,
    texts: Vec<Vec<u8>>,
) -> Result<(), InputError> {
    let value = parse_parameter(name, kind, texts)?;
    match given.insert(Arc::clone(name), value.clone()) {
        Some(earlier) if !earlier.is_null() && earlier != value => {
            Err(bad_parameter(name, "is given in two places, with different values"))
        }
        _ => Ok(()),
    }
}

/// Parses the texts of a parameter as `kind`, the type that the file declares for its field.
fn parse_parameter(name: &str, kind: &str, texts: Vec<Vec<u8>>) -> Result<Value, InputError> {
    let texts: Result<Vec<_>, _> = texts.into_iter().map(String::from_utf8).collect();
    let texts = texts.map_err(|_| bad_parameter(name, "is not UTF-8 text"))?;
    if kind == "list" {
        return Ok(Value::list(texts.into_iter().map(Value::from)));
    }
    let [text] = &texts[..] else { return Err(bad_parameter(name, "is given more than once")) };
    let number = || text.parse().ok().map(Value::Int).or_else(|| Value::parse_number(text));
    let (value, expected) = match kind {
        "string" | "bytes" => return Ok(text.as_str().into()),
        "integer" => (number().and_then(|number| number.as_int()).map(Value::Int), "an integer"),
        "number" => (number(), "a number"),
        "boolean" => (text.to_ascii_lowercase().parse().ok().map(Value::Bool), "`true` or `false`"),
        _ => (Value::parse(text).ok().filter(|value| matches!(value, Value::Object(_))), "a JSON object"),
    };
    value.ok_or_else(|| bad_parameter(name, &format!("must be {expected}, but it is `{text:.60}`")))
}

fn bad_parameter(name: &str, problem: &str) -> InputError {
    InputError(format!("input `{name}` {problem}"))
}
