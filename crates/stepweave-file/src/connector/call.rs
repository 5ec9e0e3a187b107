//! A call of any connector, so that the rest of the crate need not know which connectors there are.

use std::sync::Arc;

use stepweave_expr::{Expression, Part, Template, VisibleNames};

use super::link::AnyConnector;
use super::{CallDefinition, CallEffect, Connector, LinkError, LinkOptions, LinkedCall, RequestPart};
use crate::reader::{KeySpec, Reader, Service, Spanned, Table, has_key};
use crate::yaml::Entry;

/// A connector's line in the registry.
pub(crate) struct Registration {
    pub actions: &'static [KeySpec],
    pub options: &'static [KeySpec],
    pub mock_fields: &'static [&'static str],
    pub schemes: &'static [&'static str],
    parse: Parse,
}

type Parse = fn(&mut Reader<'_>, CallKeys<'_>, VisibleNames<'_>) -> Arc<dyn AnyConnector>;

/// What a file says of one call.
#[derive(Clone, Copy)]
pub(crate) struct CallKeys<'a> {
    /// The entry whose key is one of the connector's [`ACTIONS`](Connector::ACTIONS).
    pub action: &'a Entry,
    /// The whole step or undo.
    pub table: Table<'a>,
    pub service: Option<&'a Service>,
}

impl<'a> CallKeys<'a> {
    pub fn of_service(self, key: &str) -> Option<&'a Entry> {
        self.service?.get(key)
    }

    /// The call's own entry, or else its service's.
    pub fn or_of_service(self, key: &str) -> Option<&'a Entry> {
        self.table.get(key).or_else(|| self.of_service(key))
    }

    /// Reads the service's `url`, in which no data may choose the host. `owner` names the kind of service in the error.
    pub fn service_url(
        self,
        reader: &mut Reader<'_>,
        names: VisibleNames<'_>,
        owner: &str,
    ) -> Spanned<Vec<Part>> {
        let Some(Entry { node, .. }) = self.of_service("url") else {
            return Spanned { value: Vec::new(), span: self.action.key_span };
        };
        let parts = reader.parts(node.text().unwrap_or_default().trim(), node.span, names);
        for data in
            parts.iter().filter_map(Part::expression).filter(|expression| expression.as_env().is_none())
        {
            reader.error(data.span, format!("{owner}'s URL must come from the file or from `env`"));
        }
        Spanned { value: parts, span: node.span }
    }
}

impl Registration {
    pub const fn of<C: Connector>() -> Self {
        Self {
            actions: C::ACTIONS,
            options: C::OPTIONS,
            mock_fields: C::MOCK_FIELDS,
            schemes: C::SCHEMES,
            parse: |reader, keys, names| Arc::new(C::parse(reader, keys, names)),
        }
    }

    /// Reads a call. `read_only` is the step's `read_only` setting, if it has one. An undo, and a step with an undo or
    /// a commit, say `false`.
    pub fn parse(
        &self,
        reader: &mut Reader<'_>,
        action: &Entry,
        table: Table<'_>,
        read_only: Option<bool>,
        names: VisibleNames<'_>,
    ) -> Call {
        let service = table.get(Service::KEY.name).filter(|entry| has_key(self.options, &entry.key));
        let service = service.map(|entry| reader.service(entry));
        let connector = (self.parse)(reader, CallKeys { action, table, service: service.as_ref() }, names);
        let mut effect = match (connector.effect(), read_only) {
            (_, Some(true)) => CallEffect::Read,
            (CallEffect::Read, Some(false)) => CallEffect::Write,
            (effect, _) => effect,
        };
        if effect == CallEffect::Write && service.as_ref().is_some_and(|service| service.is_idempotent) {
            effect = CallEffect::IdempotentWrite;
        }
        Call { connector, effect, service }
    }
}

/// The call that a step or an undo makes.
#[derive(Debug)]
pub(crate) struct Call {
    connector: Arc<dyn AnyConnector>,
    effect: CallEffect,
    service: Option<Service>,
}

impl Call {
    pub fn definition(&self) -> &dyn CallDefinition {
        &*self.connector
    }

    pub fn service(&self) -> Option<&Service> {
        self.service.as_ref()
    }

    /// The call's effect, with what its step and its service say of it applied.
    pub fn effect(&self) -> CallEffect {
        self.effect
    }

    pub fn is_write(&self) -> bool {
        self.effect != CallEffect::Read
    }

    pub fn request_parts(&self) -> Vec<RequestPart<'_>> {
        self.connector.request_parts()
    }

    /// The expressions of the request, and then those of `fail_when`.
    pub fn expressions(&self) -> Vec<&Expression> {
        let mut expressions: Vec<_> =
            self.request_parts().into_iter().flat_map(RequestPart::expressions).collect();
        if let Some(rule) = self.connector.fail_when() {
            expressions.extend(rule.expressions());
        }
        expressions
    }

    /// The idempotency key that the file chooses for the call.
    pub fn idempotency_key(&self) -> Option<&Template> {
        self.request_parts().into_iter().find_map(|part| match part {
            RequestPart::IdempotencyKey(key) => Some(key),
            _ => None,
        })
    }

    /// Gives the call its environment and its transport.
    pub fn link(&self, options: LinkOptions<'_>) -> Result<Box<dyn LinkedCall>, LinkError> {
        Arc::clone(&self.connector).link(self.effect, options)
    }
}
