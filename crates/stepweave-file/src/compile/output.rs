//! Renders a file's `output` or a `return`, with its `response`.

use std::sync::Arc;

use http::HeaderMap;
use http::header::CONTENT_TYPE;
use stepweave::{Outcome, StepError};
use stepweave_expr::{Dialect, EvalError, Lookup, Name, Reference, Syntax, Template, Value};

use crate::headers::{Format, render_headers};
use crate::json::{Head, Json};
use crate::scope::Scope;
use crate::syntax::{Action, Definition};

/// The output of a flow that has succeeded: that of the `return` which ended it, or else its `output`.
pub(super) fn render_result(file: &Definition, scope: &Scope) -> Result<Json, StepError> {
    match file.returns().find(|&(index, _)| scope.outcome_of(index) == Some(Outcome::Succeeded)) {
        Some((index, output)) => render_return(file, output, scope).map_err(|error| {
            scope.permanent_error(format!("the `return` of `{}` failed: {error}", file.steps[index].name))
        }),
        None => render_output(file, scope)
            .map_err(|error| scope.permanent_error(format!("the output failed: {error}"))),
    }
}

fn render_output(file: &Definition, scope: &Scope) -> Result<Json, EvalError> {
    let mut headers = HeaderMap::new();
    if let Some(response) = &file.response {
        render_headers(&response.headers, scope, &mut headers)?;
    }
    render_with_headers(file, file.output.as_ref(), headers, scope)
}

/// Like [`render_output`], but leaves out a header that fails for want of a step that was skipped.
fn render_return(file: &Definition, output: &Template, scope: &Scope) -> Result<Json, EvalError> {
    let is_skipped = |index| scope.outcome_of(index) == Some(Outcome::Skipped);
    let mut headers = HeaderMap::new();
    for header in file.response.iter().flat_map(|response| &response.headers) {
        let (name, template) = header;
        // Without its type, a page's values would not be escaped.
        let can_be_left_out =
            || name != CONTENT_TYPE && template.uses().filter_map(|found| found.name.step()).any(is_skipped);
        match render_headers(std::slice::from_ref(header), scope, &mut headers) {
            Err(_) if can_be_left_out() => {}
            result => result?,
        }
    }
    render_with_headers(file, Some(output), headers, scope)
}

fn render_with_headers(
    file: &Definition,
    output: Option<&Template>,
    headers: HeaderMap,
    scope: &Scope,
) -> Result<Json, EvalError> {
    let holds_word_credential =
        output.is_some_and(|output| scope.snapshot.config.holds_word_credential(output));
    let Some(response) = &file.response else {
        return Ok(Json {
            value: render_value(file, output, None, scope)?,
            head: None,
            holds_word_credential,
        });
    };
    let content_type = headers.get(CONTENT_TYPE).map(|header| String::from_utf8_lossy(header.as_bytes()));
    let syntax = match content_type.as_deref().map(Format::of) {
        Some(Format::Structured(syntax)) if !scope.is_version_1() => Some(syntax),
        _ => None,
    };
    let value = render_value(file, output, syntax, scope)?;
    Ok(Json { value, head: Some(Arc::new(Head::new(response.status, headers))), holds_word_credential })
}

/// `syntax` is that of the response's `Content-Type`, if values must be escaped in it.
fn render_value(
    file: &Definition,
    output: Option<&Template>,
    syntax: Option<Syntax>,
    scope: &Scope,
) -> Result<Value, EvalError> {
    let Some(output) = output else {
        let steps = scope.snapshot.steps.iter().map(|step| (Arc::clone(&step.name), step.value.clone()));
        let steps = Value::object(steps);
        return match syntax {
            Some(syntax) => syntax.escape_whole(steps),
            None => Ok(steps),
        };
    };
    match syntax {
        None => output.render(scope),
        Some(syntax @ Syntax::Markup(Dialect::Html | Dialect::Xhtml)) => {
            output.render_text(syntax, scope, &|reference| is_trusted_page(file, reference))
        }
        Some(syntax) => output.render_text(syntax, scope, &|_| true),
    }
}

/// Whether a value may go to a browser unescaped. The input and the fields of a reply may not, since anybody may
/// have written them.
fn is_trusted_page(file: &Definition, reference: &Reference<'_>) -> bool {
    let Name::Step(index) = reference.name else { return false };
    let step = &file.steps[*index];
    let is_constant = |template: &Template| matches!(template, Template::Constant(_));
    let gives_page = match &step.action {
        Action::Connector(call) => call.definition().replies_with_document() && reference.path.is_empty(),
        Action::Value(value) => is_constant(value),
        action => action.nested().and_then(|inner| inner.response.as_ref()).is_some_and(|response| {
            let format = Format::declared(&response.headers);
            matches!(format, Some(Format::Structured(Syntax::Markup(Dialect::Html | Dialect::Xhtml))))
        }),
    };
    gives_page && step.fallback.as_ref().is_none_or(is_constant)
}
