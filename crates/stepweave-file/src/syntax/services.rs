//! Reads `services`, and gives steps and undos the policies of the services that they call.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use stepweave_expr::{Declarations, Span, VisibleNames, quoted};

use super::{Action, Definition, FileSet, RetrySettings, StepDefinition, Undo, keys};
use crate::protocols::CONNECTORS;
use crate::reader::{Reader, Service, Services, Spanned, Table, has_key, key_names};
use crate::source::Source;
use crate::yaml::{self, Entry, Node, NodeKind};

/// The policies that a call has by default, from its service.
#[derive(Default)]
pub(super) struct ServicePolicies {
    pub timeout: Option<Spanned<Duration>>,
    /// This is `None` for a write, unless the service is `idempotent`.
    pub retry: Option<RetrySettings>,
    pub pool: Option<Spanned<Arc<str>>>,
    pub breaker: Option<Spanned<Arc<str>>>,
}

fn has_url(entry: &Entry) -> bool {
    matches!(&entry.node.kind, NodeKind::Map(keys) if Table(keys).get("url").is_some())
}

/// Whether a file has services at its top, and nothing that a flow has.
pub(super) fn is_file_of_services(root: &Node) -> bool {
    let NodeKind::Map(entries) = &root.kind else { return false };
    entries.iter().any(has_url) && !entries.iter().any(|entry| has_key(keys::FLOW, &entry.key))
}

impl FileSet<'_> {
    /// Whether the file at `path`, which may lie among flows, is one of services.
    pub fn holds_services(&self, path: &Path) -> bool {
        let root = |source| yaml::parse(&Arc::new(source), self.limits.file_size, &mut Vec::new());
        self.read(path).ok().and_then(root).is_some_and(|root| is_file_of_services(&root))
    }

    /// Deals with a file of services that was opened as a flow.
    pub(super) fn check_file_of_services(&mut self, source: &Arc<Source>, root: Node, is_outermost: bool) {
        let mut reader = Reader::new(source, &mut self.problems);
        if self.accepts_services && is_outermost {
            let mut services =
                reader.declare_services(&Entry { key: "services".into(), key_span: root.span, node: root });
            self.read_protos(source, None, &mut services);
        } else {
            reader
                .error(Span::default(), "this is a file of services, and not a flow")
                .help("give its path as a flow's `services`");
        }
    }

    /// Reads the services of the flow whose tree is `root`, from that tree or from the file that it names.
    pub(super) fn services(&mut self, source: &Arc<Source>, root: &Node) -> Services {
        let NodeKind::Map(entries) = &root.kind else { return Services::default() };
        let Some(entry) = Table(entries).get("services") else { return Services::default() };
        let Some(path) = entry.node.text() else {
            return Reader::new(source, &mut self.problems).declare_services(entry);
        };
        let Some(node) = self.include(source, entry, path) else {
            return Services { is_unreadable: true, ..Services::default() };
        };
        let included = Entry { key: Arc::clone(&entry.key), key_span: node.span, node };
        let services = Reader::new(source, &mut self.problems).declare_services(&included);
        Services { path: Some(path.into()), ..services }
    }

    /// Parses the file at `path`, which `entry` names, and makes it a part of `source`.
    fn include(&mut self, source: &Arc<Source>, entry: &Entry, path: &str) -> Option<Node> {
        if path.contains("${") {
            Reader::new(source, &mut self.problems)
                .error(entry.node.span, "the path of a file of services cannot hold an expression")
                .help("put `${env.NAME}` in each service's `url`");
            return None;
        }
        let included = match self.read(&source.path.parent().unwrap_or(Path::new("")).join(path)) {
            Ok(included) => Arc::new(included),
            Err(error) => {
                Reader::new(source, &mut self.problems).error(entry.node.span, error.to_string());
                return None;
            }
        };
        let offset = source.include(Arc::clone(&included));
        Some(yaml::parse(&included, self.limits.file_size, &mut self.problems)?.shifted(offset))
    }
}

impl Reader<'_> {
    fn declare_services(&mut self, entry: &Entry) -> Services {
        let problems_before = self.problems.len();
        let entries = self.entries(Some(entry));
        let mut services =
            Services { is_unreadable: self.problems.len() > problems_before, ..Services::default() };
        for entry in entries {
            if &*entry.key == "$schema" || (entry.key.starts_with("x-") && !has_url(entry)) {
                continue;
            } else if &*entry.key == "services" && !has_url(entry) {
                self.error(entry.key_span, "a file of services has their names at its top")
                    .help("remove this line, and the indentation under it");
                services.is_unreadable = true;
                continue;
            }
            let service = Spanned { value: self.declare_service(entry), span: entry.key_span };
            services.by_name.insert(Arc::clone(&entry.key), service);
        }
        services
    }

    /// Checks all but the expressions of `url`, `headers` and `fail_when`, which only a call can give their names.
    fn declare_service(&mut self, entry: &Entry) -> Service {
        let name = Arc::clone(&entry.key);
        if let Some(text) = entry.node.text() {
            self.expected(entry, "a map with a `url`").help(format!("write `{name}: {{url: \"{text}\"}}`"));
            return Service { name, ..Service::default() };
        }
        let problems_before = self.problems.len();
        let table = self.table(entry, key_names(keys::SERVICE));
        match table.get("url") {
            Some(url) => self.check_scheme(url),
            None if self.problems.len() > problems_before => {}
            None => {
                self.error(entry.key_span, format!("the service `{name}` needs a `url`"));
            }
        }
        self.entries(table.get("headers"));
        self.check_auth(table);
        self.count(table.get("connections"), 1);
        self.duration(table.get("timeout"));
        self.retry(table.get("retry"), VisibleNames::new(&Declarations::default()));
        for policy in ["pool", "breaker"].into_iter().filter_map(|key| table.get(key)) {
            if policy.node.text().is_none() && !matches!(policy.node.kind, NodeKind::Map(_)) {
                self.expected(policy, "a name, or a map of settings");
            }
        }
        let is_idempotent = self.flag(table.get("idempotent")).unwrap_or(false);
        let settings = (self.problems.len() == problems_before).then(|| entry.node.clone());
        Service { name, is_idempotent, protos: None, settings }
    }

    /// Checks the scheme of a service's URL, unless a variable gives it.
    fn check_scheme(&mut self, url: &Entry) {
        let Some(text) = self.text(Some(url)).map(str::trim) else { return };
        let scheme = text.split_once("://").map_or(text, |(scheme, _)| scheme).to_ascii_lowercase();
        let known = || CONNECTORS.iter().flat_map(|connector| connector.schemes).copied();
        // A build without gRPC says so where such a service is called.
        if !scheme.contains("${")
            && !matches!(&*scheme, "grpc" | "grpcs")
            && !known().any(|known| known == scheme)
        {
            self.error(
                url.node.span,
                format!("a service's `url` needs one of the schemes {}", quoted(known())),
            )
            .help("write `https://host/path`, or `${env.NAME}` with such a URL in NAME");
        }
    }

    /// Adds the pools and breakers that services define in place. Each has its service's name.
    pub(super) fn declare_pools_of_services(&mut self, flow: &mut Definition) {
        for service in flow.services.by_name.values() {
            self.declare_in_place(&service.value, "pool", Self::pool, &mut flow.pools);
            self.declare_in_place(&service.value, "breaker", Self::breaker, &mut flow.breakers);
        }
    }

    fn declare_in_place<T>(
        &mut self,
        service: &Service,
        key: &str,
        read: fn(&mut Self, &Entry) -> Spanned<T>,
        declared: &mut IndexMap<Arc<str>, Spanned<T>>,
    ) {
        let Some(entry) = service.get(key).filter(|entry| entry.node.text().is_none()) else { return };
        let name = &service.name;
        if let Some(other) = declared.insert(Arc::clone(name), read(self, entry)) {
            self.error(other.span, format!("the service `{name}` has a {key} of this name already"))
                .help("rename this one, or give the service this one's name in place of its settings");
        }
    }

    pub(super) fn service_policies(&mut self, action: &Action, names: VisibleNames<'_>) -> ServicePolicies {
        let Some(call) = action.connector_call() else { return ServicePolicies::default() };
        let Some(service) = call.service() else { return ServicePolicies::default() };
        let name_of = |key| {
            let entry = service.get(key)?;
            let value = entry.node.text().map_or_else(|| Arc::clone(&service.name), Arc::from);
            Some(Spanned { value, span: entry.node.span })
        };
        let may_repeat = service.is_idempotent || !call.is_write();
        ServicePolicies {
            timeout: self.duration(service.get("timeout")),
            retry: self.retry(service.get("retry").filter(|_| may_repeat), names),
            pool: name_of("pool"),
            breaker: name_of("breaker"),
        }
    }

    /// Gives a step and its undo each policy of their services that they do not set themselves.
    pub(super) fn apply_service_policies(&mut self, step: &mut StepDefinition, names: VisibleNames<'_>) {
        let ServicePolicies { timeout, retry, pool, breaker } = self.service_policies(&step.action, names);
        // A service's timeout says how long one call may take, and not how long polling may go on.
        match (&step.timeout, &step.repeat) {
            (None, Some(_)) => step.round_timeout = timeout.map(|timeout| timeout.value),
            (None, None) => step.timeout = timeout,
            (Some(_), _) => {}
        }
        if step.retry.is_none() && step.hedge.is_none() {
            step.retry = retry;
        }
        step.pool = step.pool.take().or(pool);
        step.breaker = step.breaker.take().or(breaker);
        if let Some(undo) = &mut step.undo {
            undo.attempt_timeout = self.undo_attempt_timeout(undo, names);
        }
    }

    /// An undo goes on trying through an outage, so its service's `timeout` bounds only each attempt, and its service's
    /// count of attempts does not apply.
    fn undo_attempt_timeout(&mut self, undo: &Undo, names: VisibleNames<'_>) -> Option<Duration> {
        if undo.timeout.is_some() || undo.retry.as_ref().is_some_and(|retry| retry.attempt_timeout.is_some())
        {
            return None;
        }
        let ServicePolicies { timeout, retry, .. } = self.service_policies(&undo.action, names);
        retry.and_then(|retry| retry.attempt_timeout).or(timeout.map(|timeout| timeout.value))
    }
}
