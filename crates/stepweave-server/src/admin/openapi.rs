//! The OpenAPI 3.1 description of the flows that are being served.

use serde::Serialize;
use serde_json::{Map, Value, json};
use stepweave_durable::unstable::host::RUN_STATUSES;
use stepweave_file::unstable::serving::{InputShape, ServedFile};

use crate::catalog::{RUN_ROUTE, route_of};
use crate::problem::{INVALID, MEDIA_TYPE};
use crate::state::ServerState;

const ERROR_KINDS: [&str; 7] =
    ["failed", "timeout", "rejected", "breaker_open", "panicked", "cancelled", INVALID];
const SIGNAL_REFUSALS: [(&str, &str); 3] = [
    ("404", "There is no run to send the signal to"),
    ("409", "The run has another value for the signal"),
    ("410", "The run no longer waits for the signal"),
];
/// Matches an `Idempotency-Key`, which is either bare or a quoted string.
const KEY_PATTERN: &str = r#"^[\t ]*([!#-~][\t -~]*|"([\t !#-\[\]-~]|\\["\\])+"[\t ]*)$"#;

pub fn document(state: &ServerState) -> impl Serialize + use<> {
    let catalog = state.catalog.current();
    let mut paths = Map::new();
    for file in catalog.flows() {
        let Some(route) = route_of(file) else { continue };
        add_operation(&mut paths, &route, operation(file, &route));
    }
    let has_jwt = catalog.flows().iter().any(|file| file.needs_token);
    let mut run_status = stored_run();
    if has_jwt {
        // Only the runs of a flow that has `jwt` need the token.
        run_status["security"] = json!([{"jwt": []}, {}]);
    }
    add_operation(&mut paths, RUN_ROUTE, run_status);
    let mut address = state.address;
    if address.ip().is_unspecified() {
        address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
    }
    let mut document = json!({
        "openapi": "3.1.0",
        "info": {"title": "stepweave flows", "version": humantime::format_rfc3339_seconds(catalog.loaded_at).to_string()},
        "servers": [{"url": format!("http://{address}")}],
        "paths": paths,
        "components": components(),
    });
    if has_jwt {
        let scheme = json!({"type": "http", "scheme": "bearer", "bearerFormat": "JWT"});
        document["components"]["securitySchemes"] = json!({"jwt": scheme});
    } else if state.token.is_some() {
        document["security"] = json!([{"token": []}]);
        document["components"]["securitySchemes"] = json!({"token": {"type": "http", "scheme": "bearer"}});
    }
    document
}

/// OpenAPI forbids two paths that differ only in their parameters' names. So an operation joins the first path of
/// its shape, and takes that path's names for its parameters.
fn add_operation(paths: &mut Map<String, Value>, route: &str, mut operation: Value) {
    let (method, own_path) = route.split_once(' ').unwrap_or_default();
    let existing = paths.keys().find(|known| shape(known).eq(shape(own_path)));
    let path = existing.map_or(own_path, String::as_str).to_owned();
    let parameters = operation["parameters"].as_array_mut().expect("every operation lists its parameters");
    for parameter in parameters.iter_mut().filter(|parameter| parameter["in"] == "path") {
        let placeholder = format!("{{{}}}", parameter["name"].as_str().unwrap_or_default());
        let mut segments = own_path.split('/').zip(path.split('/'));
        if let Some((_, shared)) = segments.find(|(own, _)| *own == placeholder) {
            parameter["name"] = shared.trim_matches(['{', '}']).into();
        }
    }
    paths.entry(path).or_insert(json!({}))[method.to_lowercase()] = operation;
}

/// A path's segments, with `None` for each parameter.
fn shape(path: &str) -> impl Iterator<Item = Option<&str>> {
    path.split('/').map(|part| (!part.starts_with('{')).then_some(part))
}

fn operation(file: &ServedFile, route: &str) -> Value {
    let is_in_path = |input: &&InputShape| route.split('/').any(|part| part == format!("{{{}}}", input.name));
    let (in_path, others): (Vec<_>, Vec<_>) = file.inputs.iter().partition(is_in_path);
    let has_body = !route.starts_with("GET ") && !route.starts_with("DELETE ");
    let mut parameters = Vec::from_iter(in_path.iter().map(|input| parameter(input, "path")));
    if !has_body || file.reads_body {
        parameters.extend(others.iter().map(|input| parameter(input, "query")));
    }
    parameters.extend(headers(file));
    let mut operation = json!({
        "operationId": file.flow.name(),
        "tags": [file.flow.name()],
        "parameters": parameters,
        "responses": {"202": reference("responses", "Accepted"), "default": reference("responses", "Problem")},
    });
    if let Some(description) = &file.description {
        operation["description"] = description.trim().into();
    }
    if file.needs_token {
        operation["security"] = json!([{"jwt": []}]);
    }
    if has_body && file.reads_body {
        operation["requestBody"] = json!({"content": {"application/json": {"schema": {}}, "*/*": {}}});
    } else if has_body {
        let required =
            Vec::from_iter(others.iter().filter(|input| input.is_required).map(|input| &input.name));
        let properties = others.iter().map(|input| (input.name.clone(), schema(input, !input.is_required)));
        let schema = json!({
            "type": "object",
            "properties": Map::from_iter(properties),
            "required": required,
            "additionalProperties": false,
        });
        operation["requestBody"] =
            json!({"required": !required.is_empty(), "content": {"application/json": {"schema": schema}}});
    }
    if file.sends_signals {
        for (status, description) in SIGNAL_REFUSALS {
            let mut response = reference("responses", "Problem");
            response["description"] = description.into();
            operation["responses"][status] = response;
        }
    }
    if !file.is_background {
        let mut success = success(file);
        // A 202 can then mean either success or a stored run, so its body can be either's.
        if file.status.is_none_or(|status| status == 202) {
            success["content"] = json!({"*/*": {}});
        }
        match file.status {
            Some(status) => operation["responses"][status.to_string()] = success,
            None => {
                operation["responses"]["2XX"] = success;
                operation["responses"]["default"] =
                    json!({"description": "The flow's output, or a problem", "content": {"*/*": {}}});
            }
        }
    }
    operation
}

fn headers(file: &ServedFile) -> Vec<Value> {
    let mut headers = vec![reference("parameters", "Prefer")];
    if !file.has_key {
        headers.push(reference("parameters", "Idempotency-Key"));
    }
    let description = match (file.has_key, file.has_caller) {
        (true, false) => "Part of the run's key, which makes it one run however often it is asked for",
        (true, true) => "Part of the run's key, or of whose key it is",
        (false, _) => "Says whose the `Idempotency-Key` is, and is needed with one",
    };
    // OpenAPI has no parameter for `Authorization`, and `Idempotency-Key` may be listed already.
    let is_new = |name: &&String| *name != "authorization" && (file.has_key || *name != "idempotency-key");
    for name in file.identifying_headers.iter().filter(is_new) {
        headers.push(
            json!({"name": name, "in": "header", "description": description, "schema": {"type": "string"}}),
        );
    }
    headers
}

fn parameter(input: &InputShape, location: &str) -> Value {
    let mut parameter =
        json!({"name": input.name, "in": location, "required": input.is_required || location == "path"});
    let mut schema = schema(input, false);
    match (input.kind, location) {
        ("object", _) => parameter["content"] = json!({"application/json": {"schema": schema.take()}}),
        ("list", "path") => schema = json!({"type": "string"}),
        ("list", _) => {
            schema["items"] = json!({"type": "string"});
            schema["minItems"] = usize::from(input.is_required).into();
        }
        _ => {}
    }
    if !schema.is_null() {
        parameter["schema"] = schema;
    }
    parameter
}

fn schema(input: &InputShape, may_be_null: bool) -> Value {
    let kind = match input.kind {
        "list" => "array",
        "bytes" => "string",
        kind => kind,
    };
    let mut schema = json!({"type": if may_be_null { json!([kind, "null"]) } else { json!(kind) }});
    if input.kind == "bytes" {
        schema["contentEncoding"] = "base64".into();
    } else if kind == "integer" {
        schema["minimum"] = i64::MIN.into();
        schema["maximum"] = u64::MAX.into();
    }
    if let Some(default) = input.default.as_ref().and_then(|default| default.parse().ok()) {
        schema["default"] = default;
    }
    schema
}

fn success(file: &ServedFile) -> Value {
    let text = |description: &str| json!({"description": description, "schema": {"type": "string"}});
    let mut success = json!({
        "description": "The flow's output",
        "headers": {
            "Server-Timing": text("The time of the run, and of each step"),
            "Stepweave-Run-Id": reference("headers", "Stepweave-Run-Id"),
            "Stepweave-Degraded": text("The steps that failed, and that the run did without"),
        },
    });
    let schema = match &file.outputs {
        Some(names) => {
            let properties = Map::from_iter(
                names.iter().chain(&file.optional_outputs).map(|name| (name.clone(), json!({}))),
            );
            json!({"type": "object", "properties": properties, "required": names})
        }
        None => json!({}),
    };
    if file.sets_content_type {
        success["content"] = json!({"*/*": {}});
    } else if !matches!(file.status, Some(204 | 205 | 304)) {
        success["content"] = json!({"application/json": {"schema": schema}});
    }
    success
}

fn stored_run() -> Value {
    let schema = json!({
        "type": "object",
        "required": ["id", "flow", "status"],
        "properties": {
            "id": reference("schemas", "RunId"),
            "flow": {"type": "string"},
            "status": {"enum": RUN_STATUSES},
            "output": {},
            "error": reference("schemas", "Problem"),
            "degraded": {"type": "array", "items": {"type": "string"}},
        },
    });
    json!({
        "operationId": "get-stored-run",
        "description": "A stored run's status and, once it has ended, its output or error",
        "parameters": [{"name": "id", "in": "path", "required": true, "schema": reference("schemas", "RunId")}],
        "responses": {
            "200": {"description": "The run", "content": {"application/json": {"schema": schema}}},
            "default": reference("responses", "Problem"),
        },
    })
}

fn components() -> Value {
    let accepted =
        json!({"type": "object", "required": ["id"], "properties": {"id": reference("schemas", "RunId")}});
    json!({
        "schemas": {
            "RunId": {"type": "string", "pattern": "^[0-9a-fA-F]{32}$"},
            "Problem": {
                "type": "object",
                "required": ["title", "status", "detail", "step", "kind"],
                "properties": {
                    "title": {"type": "string"},
                    "status": {"type": "integer"},
                    "detail": {"type": "string"},
                    "step": {"type": ["string", "null"]},
                    "kind": {"enum": ERROR_KINDS},
                    "run_id": reference("schemas", "RunId"),
                    "run_status": {"enum": RUN_STATUSES},
                    "body": {"description": "The backend's reply, if its status was passed on"},
                },
            },
        },
        "parameters": {
            "Prefer": {
                "name": "Prefer",
                "in": "header",
                "description": "`respond-async` asks for 202 as soon as the run is stored",
                "schema": {"type": "string"},
                "example": "respond-async",
            },
            "Idempotency-Key": {
                "name": "Idempotency-Key",
                "in": "header",
                "description": "Makes it one run however often it is asked for",
                "schema": {"type": "string", "minLength": 1, "maxLength": 255, "pattern": KEY_PATTERN},
            },
        },
        "headers": {
            "Stepweave-Run-Id": {"description": "The run's id, if it is stored", "schema": reference("schemas", "RunId")},
        },
        "responses": {
            "Accepted": {
                "description": "The run is stored, and waits or goes on in the background",
                "headers": {
                    "Location": {"required": true, "schema": {"type": "string"}},
                    "Stepweave-Run-Id": reference("headers", "Stepweave-Run-Id"),
                },
                "content": {"application/json": {"schema": accepted}},
                "links": {"run": {"operationId": "get-stored-run", "parameters": {"id": "$response.body#/id"}}},
            },
            "Problem": {
                "description": "The request was refused, or its run failed. If `run_status` is `stuck`, do not repeat it",
                "headers": {
                    "Location": {"description": "Where a run that is stuck or goes on has its status", "schema": {"type": "string"}},
                    "Stepweave-Run-Id": reference("headers", "Stepweave-Run-Id"),
                },
                "content": {MEDIA_TYPE: {"schema": reference("schemas", "Problem")}},
            },
        },
    })
}

fn reference(section: &str, name: &str) -> Value {
    json!({"$ref": format!("#/components/{section}/{name}")})
}
