//! Reads a gRPC call's keys, and checks its method and its body against its service's descriptors.

use std::sync::Arc;

use prost_reflect::{DescriptorPool, MethodDescriptor};
use stepweave_expr::{Name, Part, Template, VisibleNames, suggest};

use super::code::{CODES, Code};
use super::{GrpcCall, address, message, method_name};
use crate::connector::{CallKeys, FailWhen};
use crate::digest::{Digest, Digester};
use crate::protocols::http::{read_headers, read_statuses};
use crate::reader::{KeySpec, NAMES, Reader, Service, Shape, Spanned, key};
use crate::yaml::{Entry, NodeKind};

const STATUSES: Shape = Shape::Several(&Shape::Count);

pub(super) const ACTIONS: &[KeySpec] = &[key(
    "grpc",
    Shape::Text,
    "Calls this unary method of the step's service, as in `package.Service/Method`.",
)];

pub(super) const OPTIONS: &[KeySpec] = &[
    Service::KEY,
    key("headers", Shape::Named(&Shape::Any), "Metadata to send. Null is left out."),
    key("body", Shape::Any, "The request's message."),
    key(
        "accept_status",
        Shape::Several(&Shape::Either(&[Shape::Count, Shape::Text])),
        "The codes that count as success, by name or by status.",
    ),
    FailWhen::KEY,
    key("pass_status", STATUSES, "Failing statuses that a server passes on as its own answer."),
    key("idempotency_key", Shape::Text, "The Idempotency-Key to send, in place of the step's own."),
    key("forward_headers", NAMES, "Replaces the flow's list for this step."),
];

pub(super) fn call(reader: &mut Reader<'_>, keys: CallKeys<'_>, names: VisibleNames<'_>) -> GrpcCall {
    let CallKeys { action, table, service } = keys;
    let url = url(reader, keys, names);
    let method = descriptors(reader, keys).and_then(|pool| method(reader, action, pool));
    if let (Some(method), Some(body)) = (&method, table.get("body")) {
        message::check_body(reader, &method.input(), body);
    }
    for headers in [keys.of_service("headers"), table.get("headers")].into_iter().flatten() {
        check_metadata_names(reader, headers);
    }
    let (accept_status, accept_codes) = accepted(reader, table.get("accept_status"));
    let headers = read_headers(reader, keys, names);
    // Few servers read the key in the metadata. Most have a field for it, such as `request_id`.
    let body = table.get("body").map(|body| reader.template(&body.node, VisibleNames { key: true, ..names }));
    let uses_key = body.iter().flat_map(Template::uses).any(|found| *found.name == Name::Key);
    GrpcCall {
        url,
        service: service.map(|service| Arc::clone(&service.name)).unwrap_or_default(),
        method,
        headers,
        uses_key,
        body,
        accept_status,
        accept_codes,
        descriptors: digest(keys),
        fail_when: FailWhen::parse(reader, keys.or_of_service("fail_when"), names),
        pass_status: read_statuses(reader, table.get("pass_status")),
        idempotency_key: table.get("idempotency_key").map(|key| reader.template(&key.node, names)),
        forward_headers: table.get("forward_headers").map(|list| reader.forward_headers(Some(list))),
    }
}

fn accepted(reader: &mut Reader<'_>, entry: Option<&Entry>) -> (Vec<u16>, Vec<Code>) {
    let (mut statuses, mut codes) = (Vec::new(), Vec::new());
    for item in Reader::several(entry) {
        if item.node.text().is_some_and(|text| text.starts_with(char::is_alphabetic)) {
            let name = reader.word(&item, &CODES.map(|code| code.name), "code");
            codes.extend(CODES.into_iter().find(|code| Some(code.name) == name));
        } else {
            statuses.extend(reader.status(Some(&item), 200, 599));
        }
    }
    (statuses, codes)
}

fn digest(keys: CallKeys<'_>) -> Digest {
    let mut digester = Digester::default();
    let protos = keys.service.and_then(|service| service.protos.as_ref());
    for file in protos.iter().flat_map(|protos| &protos.files) {
        digester.add(&file.source.text);
    }
    digester.finish()
}

/// Reads the service's `url`, and checks as much of it as is known without the environment.
fn url(reader: &mut Reader<'_>, keys: CallKeys<'_>, names: VisibleNames<'_>) -> Spanned<Vec<Part>> {
    let Spanned { value: parts, span } = keys.service_url(reader, names, "a gRPC service");
    let error = match &parts[..] {
        [Part::Text(whole)] => address::parse(whole).err(),
        [Part::Text(start), ..] if start.contains("://") => address::split_scheme(start).err(),
        _ => None,
    };
    if let Some(error) = error {
        reader.error(span, error.to_string()).help(address::HELP);
    }
    Spanned { value: parts, span }
}

/// `None` means that a problem has been reported, here or where the service is declared.
fn descriptors<'a>(reader: &mut Reader<'_>, keys: CallKeys<'a>) -> Option<&'a DescriptorPool> {
    let Some(service) = keys.service else {
        reader.error(keys.action.key_span, "`grpc` needs a `service`").help(
            "declare one, as in `services: {shop: {url: \"grpc://host:50051\", proto: shop.proto}}`, and add `service: shop`",
        );
        return None;
    };
    if service.settings.is_some() && service.get("proto").is_none() {
        reader
            .error(
                keys.action.key_span,
                format!("`grpc` needs a `proto`, and the service `{}` has none", service.name),
            )
            .help("give the service the path of a `.proto` file or of a descriptor set");
    }
    service.protos.as_ref()?.pool.as_ref()
}

fn method(reader: &mut Reader<'_>, action: &Entry, pool: &DescriptorPool) -> Option<MethodDescriptor> {
    let wanted = "a method, such as `shop.Pricing/Quote`";
    let name =
        reader.setting(Some(action), wanted, |node| node.text().filter(|text| !text.contains("${")))?;
    let (span, name) = (name.span, name.value.trim().trim_start_matches('/'));
    let methods: Vec<_> = pool.services().flat_map(|service| service.methods().collect::<Vec<_>>()).collect();
    let names: Vec<_> = methods.iter().map(method_name).collect();
    let Some(index) = names.iter().position(|known| known == name) else {
        let last_word = name.rsplit(['/', '.']).next().unwrap_or_default();
        let help = match methods.iter().filter(|method| method.name() == last_word).collect::<Vec<_>>()[..] {
            _ if methods.is_empty() => "the service's `proto` declares no methods".into(),
            [method] => format!("did you mean `{}`?", method_name(method)),
            _ => suggest(name, names.iter().map(String::as_str)),
        };
        reader.error(span, format!("unknown method `{name}`")).help(help);
        return None;
    };
    let method = &methods[index];
    if method.is_client_streaming() || method.is_server_streaming() {
        reader.error(span, format!("`{name}` streams, and only unary methods can be called"));
    }
    Some(method.clone())
}

fn check_metadata_names(reader: &mut Reader<'_>, headers: &Entry) {
    let NodeKind::Map(entries) = &headers.node.kind else { return };
    for entry in entries.iter() {
        let name = entry.key.to_ascii_lowercase();
        let is_reserved = matches!(&*name, "content-type" | "te" | "host" | "connection" | "accept-encoding")
            || (name.starts_with("grpc-") && !matches!(&*name, "grpc-trace-bin" | "grpc-tags-bin"));
        if is_reserved {
            let problem =
                reader.error(entry.key_span, format!("`{name}` belongs to gRPC, and cannot be set"));
            if name == "grpc-timeout" {
                problem.help("give the step a `timeout`, and the time left is sent");
            }
        } else if !name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter)) {
            reader.error(entry.key_span, "the name of metadata has only letters, digits, `-`, `_` and `.`");
        }
    }
}
