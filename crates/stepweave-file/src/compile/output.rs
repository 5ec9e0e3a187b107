//! Renders a file's `output` or a `return`, with its `response`.

use std::sync::Arc;

use http::HeaderMap;
use http::header::CONTENT_TYPE;
use stepweave::{Outcome, StepError};
use stepweave_expr::{Dialect, EvalError, Lookup, Name, Reference, Syntax, Template, Value, reserve_memory};

use crate::headers::{Format, MediaType, encode_text, render_headers};
use crate::json::{Head, Json};
use crate::scope::Scope;
use crate::syntax::{Action, Definition};

const DEFAULT_STATUS: u16 = 200;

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
    let status = render_status(file, scope)?;
    render_with_head(file, file.output.as_ref(), Head::new(status, headers), scope)
}

/// Like [`render_output`], but leaves out a header or a status that fails for want of a step that was skipped.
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
    let mut status_uses = file.response.iter().flat_map(|response| response.status.uses());
    let status = match render_status(file, scope) {
        Err(_) if status_uses.any(|found| found.name.step().is_some_and(is_skipped)) => DEFAULT_STATUS,
        status => status?,
    };
    render_with_head(file, Some(output), Head::new(status, headers), scope)
}

fn render_status(file: &Definition, scope: &Scope) -> Result<u16, EvalError> {
    let Some(response) = &file.response else { return Ok(DEFAULT_STATUS) };
    let value = response.status.render(scope)?;
    let status = value.as_int().and_then(|status| u16::try_from(status).ok());
    status.filter(|status| (200..600).contains(status)).ok_or_else(|| {
        let found = if value.is_number() { value.to_string() } else { value.kind().into() };
        EvalError::new(format!("the response's `status` must be from 200 to 599, but it is {found}"))
    })
}

fn render_with_head(
    file: &Definition,
    output: Option<&Template>,
    head: Head,
    scope: &Scope,
) -> Result<Json, EvalError> {
    let holds_word_credential =
        output.is_some_and(|output| scope.snapshot.config.holds_word_credential(output));
    if file.response.is_none() {
        return Ok(Json {
            value: render_value(file, output, None, scope)?,
            head: None,
            holds_word_credential,
            hold: None,
        });
    }
    let content_type =
        head.headers.get(CONTENT_TYPE).map(|header| String::from_utf8_lossy(header.as_bytes()));
    let syntax = match content_type.as_deref().map(Format::of) {
        Some(Format::Structured(syntax)) if !scope.is_version_1() => Some(syntax),
        _ => None,
    };
    let value = render_value(file, output, syntax, scope)?;
    // Text that the response's charset cannot hold must fail the run, and not reach the caller altered.
    if let (Value::Text(text), Some(media_type)) = (&value, MediaType::of(&head.headers))
        && !media_type.is_json()
        && !scope.is_version_1()
    {
        reserve_memory(2 * text.len());
        encode_text(text.to_string(), &media_type)?;
    }
    Ok(Json { value, head: Some(Arc::new(head)), holds_word_credential, hold: None })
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
