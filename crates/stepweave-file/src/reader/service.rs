//! The services that a file declares, and how a call names one.
//!
//! A service keeps its settings as YAML. Each call that names it reads them as if they were its own keys, so their
//! expressions see what the call's own see, and order its step in the same way.

use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;
use stepweave_expr::suggest;

use super::{KeySpec, Reader, Shape, Spanned, Table, key};
use crate::source::Source;
use crate::yaml::{Entry, Node, NodeKind};

#[derive(Debug, Clone, Default)]
pub(crate) struct Services {
    pub by_name: IndexMap<Arc<str>, Spanned<Service>>,
    /// The path of their file, as the flow writes it. It is `None` if the flow declares them itself.
    pub path: Option<String>,
    /// Whether they could not be read, so that any name may be one of them.
    pub is_unreadable: bool,
}

impl Services {
    pub fn proto_files(&self) -> impl Iterator<Item = &ProtoFile> {
        self.by_name.values().flat_map(|service| &service.value.protos).flat_map(|protos| &protos.files)
    }
}

/// One backend: its URL, and the defaults of the calls to it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Service {
    pub name: Arc<str>,
    /// Whether the backend applies each idempotency key once.
    pub is_idempotent: bool,
    /// `None` if the service is unknown or wrong, which has been reported.
    pub settings: Option<Node>,
    pub protos: Option<Arc<Protos>>,
}

/// What a service's `proto` declares, and the files that it was read from.
#[derive(Debug, Default)]
pub(crate) struct Protos {
    pub files: Vec<ProtoFile>,
    /// `None` if a file is wrong, which has been reported.
    #[cfg(feature = "grpc")]
    pub pool: Option<prost_reflect::DescriptorPool>,
}

#[derive(Debug)]
#[cfg_attr(not(feature = "grpc"), allow(dead_code))]
pub(crate) struct ProtoFile {
    /// Its path from the flow's folder.
    pub path: PathBuf,
    /// The text of a descriptor set is its base64.
    pub source: Arc<Source>,
}

impl Service {
    /// The key, for the options of a connector that takes it.
    pub const KEY: KeySpec = key(
        "service",
        Shape::Text,
        "The service that gives this call its URL and defaults. The call's own URL is then a path.",
    );

    pub fn get(&self, key: &str) -> Option<&Entry> {
        let NodeKind::Map(entries) = &self.settings.as_ref()?.kind else { return None };
        Table(entries).get(key)
    }
}

/// Two declarations agree if they have the same keys and values, wherever and in whatever order they are written.
impl PartialEq for Service {
    fn eq(&self, other: &Self) -> bool {
        self.settings.as_ref().map(Node::to_value) == other.settings.as_ref().map(Node::to_value)
    }
}

impl Reader<'_> {
    /// The service that a call's `service` names. An unknown one is reported, and has no settings.
    pub fn service(&mut self, entry: &Entry) -> Service {
        let (Some(name), Some(services)) = (self.text(Some(entry)), self.services) else {
            return Service::default();
        };
        if let Some(service) = services.by_name.get(name) {
            return service.value.clone();
        }
        if !services.is_unreadable {
            let help = if services.by_name.is_empty() {
                "declare it under `services`, or give the path of a file of services there".into()
            } else {
                suggest(name, services.by_name.keys().map(|name| &**name))
            };
            self.error(entry.node.span, format!("unknown service `{name}`")).help(help);
        }
        Service::default()
    }
}
