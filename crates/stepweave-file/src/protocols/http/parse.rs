//! Reads an HTTP call's keys, and refuses the ways of writing one that would send something else than was meant.

use http::header::CONTENT_TYPE;
use http::{HeaderName, Method};
use stepweave_expr::{Part, Span, Syntax, Template, Value, VisibleNames};

use super::HttpCall;
use super::body::{BODY_HAS_NO_PARTS, Body, NEEDS_MULTIPART_TYPE};
use super::url::{check_base, check_origin};
use crate::connector::{CallKeys, FailWhen};
use crate::headers::{Charset, Format, MediaType, ReadAs};
use crate::reader::{KeySpec, NAMES, Reader, Service, Shape, Spanned, Table, key};
use crate::yaml::{Entry, NodeKind};

const STATUSES: Shape = Shape::Several(&Shape::Count);
const OBJECT: Shape = Shape::Either(&[Shape::Named(&Shape::Any), Shape::Expression]);
const READ_AS: &[&str] = &["json", "text", "bytes"];

pub(super) const METHODS: &[KeySpec] = &[
    key("get", Shape::Text, "Reads this URL."),
    key("post", Shape::Text, "Sends a POST to this URL."),
    key("put", Shape::Text, "Sends a PUT to this URL."),
    key("patch", Shape::Text, "Sends a PATCH to this URL."),
    key("delete", Shape::Text, "Sends a DELETE to this URL."),
];

pub(super) const OPTIONS: &[KeySpec] = &[
    Service::KEY,
    key("query", OBJECT, "Query parameters. A list repeats its name, and null is left out."),
    key(
        "link",
        Shape::Expression,
        "A URL from a reply, on the step's origin. Unless null, it replaces the URL and `query`.",
    ),
    key("follow_redirects", Shape::Flag, "Follows up to five redirects within the step's origin."),
    key("headers", Shape::Named(&Shape::Any), "Headers to send. Null is left out."),
    key(
        "body",
        Shape::Any,
        "The body: bytes as they are, and anything else as JSON or as its Content-Type says.",
    ),
    key("form", OBJECT, "The body, sent as a form. Objects nest as `a[b]=1`."),
    key("multipart", OBJECT, "The body, sent as a multipart form. A file is `{content, filename, type}`."),
    key("read_as", Shape::Word(READ_AS), "How to read a successful reply, whatever its Content-Type says."),
    key(
        "accept_status",
        Shape::Several(&Shape::Either(&[Shape::Count, Shape::Text])),
        "Statuses other than 2xx that count as success, or the names of gRPC's codes.",
    ),
    FailWhen::KEY,
    key("pass_status", STATUSES, "Failing statuses that a server passes on as its own answer."),
    key("idempotency_key", Shape::Text, "The Idempotency-Key to send, in place of the step's own."),
    key("forward_headers", NAMES, "Replaces the flow's list for this step."),
];

pub(super) fn call(reader: &mut Reader<'_>, keys: CallKeys<'_>, names: VisibleNames<'_>) -> HttpCall {
    let CallKeys { action, table, service } = keys;
    let (url, base) = match service {
        Some(service) => url_in_service(reader, action, service, names),
        None => (url(reader, action, names), None),
    };
    let headers = read_headers(reader, keys, names);
    let body = body(reader, table, &headers, names);
    HttpCall {
        method: Method::from_bytes(action.key.to_uppercase().as_bytes())
            .expect("each action's key is a method"),
        url,
        base,
        query: reader.object(table.get("query"), names),
        link: reader.template_of(table.get("link"), names, "one expression", |_| false),
        follows_redirects: reader.flag(table.get("follow_redirects")).unwrap_or(false),
        headers,
        body,
        read_as: table.get("read_as").and_then(|entry| read_as(reader, entry)),
        accept_status: read_statuses(reader, table.get("accept_status")),
        fail_when: fail_when(reader, keys, names),
        pass_status: read_statuses(reader, table.get("pass_status")),
        idempotency_key: table.get("idempotency_key").map(|key| reader.template(&key.node, names)),
        forward_headers: table.get("forward_headers").map(|list| reader.forward_headers(Some(list))),
    }
}

fn url(reader: &mut Reader<'_>, action: &Entry, names: VisibleNames<'_>) -> Spanned<Vec<Part>> {
    let span = action.node.span;
    let text = reader.text(Some(action)).map(str::trim);
    let parts = reader.parts(text.unwrap_or_default(), span, names);
    if text == Some("") {
        reader.expected(action, "a URL");
    } else if text.is_some_and(|text| text.starts_with('/')) {
        reader.error(span, "this is a path, and the step has no `service`").help(
            "name a `service`, or write `https://host/path`, or `${env.NAME}/path` with such a URL in NAME",
        );
    } else if let Err(error) = check_origin(&parts, span) {
        reader.error(error.span, error.message).help(error.help);
    }
    Spanned { value: parts, span }
}

/// Joins a service's `url` and a call's path. Also gives how many parts are the service's.
fn url_in_service(
    reader: &mut Reader<'_>,
    action: &Entry,
    service: &Service,
    names: VisibleNames<'_>,
) -> (Spanned<Vec<Part>>, Option<Spanned<usize>>) {
    let span = action.node.span;
    let path = reader.text(Some(action)).unwrap_or_default().trim();
    // Anything else could run on into the service's host or port.
    if !path.is_empty() && !path.starts_with(['/', '?']) {
        reader
            .error(span, "with a `service`, this is a path, which must begin with `/`")
            .help("the service's `url` has the scheme and the host; write `\"\"` to call that URL itself");
    }
    let mut parts = Vec::new();
    let base = service.get("url").map(|base| {
        let span = base.node.span;
        let text = base.node.text().unwrap_or_default().trim();
        let text = if path.starts_with('/') { text.strip_suffix('/').unwrap_or(text) } else { text };
        parts = reader.parts(text, span, names);
        let checked = match &parts[..] {
            [Part::Text(_)] => check_base(&parts, span, |_| String::new()),
            _ => check_origin(&parts, span),
        };
        if let Err(error) = checked {
            reader.error(error.span, error.message).help(error.help);
        }
        Spanned { value: parts.len(), span }
    });
    parts.extend(reader.parts(path, span, names));
    (Spanned { value: parts, span }, base)
}

/// The service's headers, but for those that the call has itself, and then the call's.
pub(crate) fn read_headers(
    reader: &mut Reader<'_>,
    keys: CallKeys<'_>,
    names: VisibleNames<'_>,
) -> Vec<(HeaderName, Template)> {
    let (of_service, of_call) = (keys.of_service("headers"), keys.table.get("headers"));
    for span in
        [of_service, of_call].into_iter().flatten().filter_map(|all| find_header(all, "idempotency-key"))
    {
        reader.error(span, "set this with `idempotency_key`, so that an undo's `key` is the same");
    }
    let own = reader.headers(of_call, names);
    let has_own_type = keys.table.get("form").or(keys.table.get("multipart")).is_some();
    let mut headers = Vec::new();
    for entry in reader.entries(of_service) {
        let Some(name) = reader.header_name(&entry.key, entry.key_span) else { continue };
        let is_replaced = own.iter().any(|(own, _)| *own == name) || (has_own_type && name == CONTENT_TYPE);
        if !is_replaced {
            headers.push((name, reader.template(&entry.node, names)));
        }
    }
    headers.extend(own);
    headers
}

fn fail_when(reader: &mut Reader<'_>, keys: CallKeys<'_>, names: VisibleNames<'_>) -> Option<FailWhen> {
    let mut rule = FailWhen::parse(reader, keys.or_of_service("fail_when"), names)?;
    rule.is_default = keys.table.get("fail_when").is_none();
    Some(rule)
}

fn read_as(reader: &mut Reader<'_>, entry: &Entry) -> Option<ReadAs> {
    Some(match reader.word(entry, READ_AS, "kind of reply")? {
        "json" => ReadAs::Json,
        "text" => ReadAs::Text,
        _ => ReadAs::Bytes,
    })
}

fn body(
    reader: &mut Reader<'_>,
    table: Table<'_>,
    headers: &[(HeaderName, Template)],
    names: VisibleNames<'_>,
) -> Option<Body> {
    let mut given = ["body", "form", "multipart"].into_iter().filter_map(|key| table.get(key));
    let entry = given.next()?;
    for extra in given {
        reader
            .error(extra.key_span, format!("a request has a `{}` or a `{}`, not both", entry.key, extra.key));
    }
    let body = match &*entry.key {
        "body" => Body::Content(content(reader, entry, headers, names)),
        "form" => Body::Form(reader.object(Some(entry), names)?),
        _ => Body::Multipart(reader.object(Some(entry), names)?),
    };
    if let Some((_, Template::Constant(Value::Text(content_type)))) =
        headers.iter().find(|(name, _)| name == CONTENT_TYPE)
        && let Some(media_type) = MediaType::parse(content_type)
    {
        let problems_before = reader.problems.len();
        check_type(reader, entry, &body, &media_type);
        for problem in &mut reader.problems[problems_before..] {
            problem.is_allowed_in_version_1 = true;
        }
    }
    Some(body)
}

/// Refuses a body that can never be written as its `Content-Type` says.
fn check_type(reader: &mut Reader<'_>, entry: &Entry, body: &Body, media_type: &MediaType<'_>) {
    match body {
        Body::Multipart(_) if !media_type.is_multipart() => {
            reader.error(entry.key_span, NEEDS_MULTIPART_TYPE).help("give each file's type as its `type`");
        }
        Body::Content(content) if media_type.is_multipart() && content.keys().is_some() => {
            reader.error(entry.key_span, BODY_HAS_NO_PARTS).help("write `multipart` in place of `body`");
        }
        // These may be bytes, which are sent as they are.
        Body::Content(Template::Expression(_) | Template::Constant(Value::Bytes(_))) => {}
        _ => {
            if let Err(error) = Charset::of(Some(media_type)) {
                reader
                    .error(entry.key_span, error.to_string())
                    .help("name one such as `utf-8`, `gbk` or `iso-8859-1`");
            }
        }
    }
}

fn content(
    reader: &mut Reader<'_>,
    entry: &Entry,
    headers: &[(HeaderName, Template)],
    names: VisibleNames<'_>,
) -> Template {
    let body = reader.template(&entry.node, names);
    let Some(format) = Format::declared(headers) else { return body };
    match (format, &body) {
        (Format::Json, Template::Constant(Value::Text(text)))
            if text.trim_start().starts_with(['{', '[']) =>
        {
            match Value::parse(text) {
                Ok(pasted) => return Template::Constant(pasted),
                Err(error) if begins_as_json(text) => {
                    reader.error(entry.key_span, format!("this body is not valid JSON: {error}"));
                }
                Err(_) => {}
            }
        }
        (Format::Json, Template::Interpolated(parts)) => {
            if matches!(parts.first(), Some(Part::Text(text)) if begins_as_json(text)) {
                reader
                    .error(entry.key_span, "this body is JSON inside text, where values would not be escaped")
                    .help("write it without the quotes or `|` around it, as in `body: {\"name\": \"${input.name}\"}`");
            }
        }
        (Format::Structured(Syntax::Form), _) if body.keys().is_some() => {
            reader
                .error(entry.key_span, "a `body` is sent as JSON, but the `Content-Type` says it is a form")
                .help("write `form` in place of `body`");
        }
        _ => {}
    }
    body
}

/// Tells JSON from prose that begins with a bracket, such as `[urgent] call me`.
fn begins_as_json(text: &str) -> bool {
    let mut characters = text.chars().filter(|character| !character.is_whitespace());
    matches!((characters.next(), characters.next()), (Some('{'), Some('"')) | (Some('['), Some('"' | '{')))
}

pub(crate) fn read_statuses(reader: &mut Reader<'_>, entry: Option<&Entry>) -> Vec<u16> {
    Reader::several(entry).iter().filter_map(|status| reader.status(Some(status), 200, 599)).collect()
}

fn find_header(headers: &Entry, name: &str) -> Option<Span> {
    let NodeKind::Map(entries) = &headers.node.kind else { return None };
    entries.iter().find(|entry| entry.key.eq_ignore_ascii_case(name)).map(|entry| entry.key_span)
}
