//! Reads the keys at the top of a file.

use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;
use stepweave_expr::{Declarations, Name, Span, Template, VisibleNames, suggest};

use super::{Definition, InputField, Response, StepDefinition, keys};
use crate::limits::Limits;
use crate::reader::{Reader, Spanned, Table, key_names};
use crate::yaml::{Entry, Node, NodeKind};

const METHODS: &[&str] = &["GET", "POST", "PUT", "PATCH", "DELETE"];

impl Reader<'_> {
    pub(super) fn flow(&mut self, root: &Node, limits: &Limits) -> Option<Definition> {
        let table = if let NodeKind::Map(entries) = &root.kind { Table(entries) } else { Table::default() };
        self.refuse_unknown(table.0, "the file", key_names(keys::FLOW));
        let main = self.entries(table.get("steps"));
        let on_failure = self.entries(table.get("on_failure"));
        if table.get("steps").is_none_or(|steps| steps.node.is_null()) && table.get("output").is_none() {
            let start = root.span.start;
            self.error(Span { start, end: start }, "the file has no `steps`");
        }
        if let Some(extra) = main.iter().chain(on_failure).nth(limits.steps) {
            self.error(extra.key_span, format!("the file has more than the limit of {} steps", limits.steps));
            return None;
        }
        let inputs = self.named(table.get("input"), Self::input_field);
        let mut declarations =
            Declarations { inputs: inputs.keys().cloned().collect(), steps: IndexMap::new() };
        declarations.steps.extend(main.iter().map(|step| (Arc::clone(&step.key), false)));
        let (on_failure, repeated): (Vec<_>, _) =
            on_failure.iter().partition(|step| !declarations.steps.contains_key(&step.key));
        for step in repeated {
            self.error(step.key_span, format!("there is a step named `{}` already", step.key));
        }
        declarations.steps.extend(on_failure.iter().map(|step| (Arc::clone(&step.key), true)));
        let names = VisibleNames::new(&declarations);
        let mut steps: Vec<_> = main.iter().map(|step| self.step(step, names)).collect();
        steps.extend(
            on_failure
                .iter()
                .map(|step| self.step(step, VisibleNames { error: true, on_failure: true, ..names })),
        );
        let stem = self.source.path.file_stem().unwrap_or_default().to_string_lossy();
        let mut flow = Definition {
            source: Arc::clone(self.source),
            name: self.text(table.get("name")).unwrap_or(&stem).to_owned(),
            description: self
                .text(table.get("description").filter(|entry| !entry.node.is_null()))
                .map(str::to_owned),
            route: table.get("route").and_then(|route| self.route(route, &inputs)),
            schedule: table.get("schedule").and_then(|schedule| self.schedule(schedule, &inputs)),
            background: self.flag(table.get("background")).unwrap_or(false),
            inputs,
            key: table.get("key").map(|key| self.key_or_caller(key, names)),
            caller: table.get("caller").map(|caller| self.key_or_caller(caller, names)),
            jwt: table.get("jwt").map(|jwt| self.jwt(jwt, names)),
            deadline: self.duration(table.get("deadline")),
            expires: self.duration(table.get("expires")),
            sequential: self.flag(table.get("sequential")),
            pools: self.named(table.get("pools"), Self::pool),
            breakers: self.named(table.get("breakers"), Self::breaker),
            services: self.services.cloned().unwrap_or_default(),
            auth: IndexMap::new(),
            forward_headers: self.forward_headers(table.get("forward_headers")),
            response: table.get("response").map(|response| self.response(response, names)),
            steps,
            order: Vec::new(),
            output: table.get("output").map(|output| self.template(&output.node, names)),
            has_undo_or_commit: OnceLock::new(),
            wait_summary: OnceLock::new(),
            used_values: OnceLock::new(),
        };
        flow.auth = self.auth_of_calls(&flow);
        self.declare_pools_of_services(&mut flow);
        for step in flow.steps.iter().flat_map(StepDefinition::and_reminder) {
            self.refuse_undeclared(step.pool.as_ref(), &flow.pools, "pool");
            self.refuse_undeclared(step.breaker.as_ref(), &flow.breakers, "breaker");
        }
        self.check_jwt(&flow);
        self.sort_steps(&mut flow);
        Some(flow)
    }

    /// Reads a map whose keys the file's author chooses.
    fn named<T>(&mut self, entry: Option<&Entry>, read: fn(&mut Self, &Entry) -> T) -> IndexMap<Arc<str>, T> {
        self.entries(entry).iter().map(|entry| (Arc::clone(&entry.key), read(self, entry))).collect()
    }

    fn refuse_undeclared<T>(
        &mut self,
        name: Option<&Spanned<Arc<str>>>,
        declared: &IndexMap<Arc<str>, T>,
        what: &str,
    ) {
        if let Some(name) = name.filter(|name| !declared.contains_key(&name.value)) {
            let choices = declared.keys().map(|name| &**name);
            let help = if declared.is_empty() {
                format!("declare it under `{what}s`")
            } else {
                suggest(&name.value, choices)
            };
            self.error(name.span, format!("unknown {what} `{}`", name.value)).help(help);
        }
    }

    fn key_or_caller(&mut self, entry: &Entry, names: VisibleNames<'_>) -> Template {
        let field = &*entry.key;
        let problems_before = self.problems.len();
        let template = self.template(&entry.node, names);
        // A constant would make every request one run, or every caller the same one.
        if self.problems.len() == problems_before
            && (entry.node.text().is_none() || template.uses().next().is_none())
        {
            self.expected(entry, "text with an expression over `input`, `request` or `env`")
                .help(format!("as in `{field}: ${{input.number}}`"));
        }
        for found in template.uses() {
            let span = self.source.narrow(found.expression.span, found.text);
            let header = found.full_path.get(1).and_then(Option::as_deref);
            match found.name {
                Name::Request if field == "key" && matches!(header, Some("authorization" | "cookie")) => {
                    self.error(span, "a key is stored and listed as it is, so it cannot hold a credential")
                        .help("put that in `caller`, of which only a hash is stored");
                }
                Name::Input | Name::InputField(_) | Name::Env(_) => {}
                Name::Request | Name::RequestBody | Name::RequestRaw | Name::RequestClaims => {}
                _ => {
                    self.error(span, format!("there is no `{}` here", found.text)).help(format!(
                        "`{field}` is worked out before the run, from `input`, `request` and `env`"
                    ));
                }
            }
        }
        template
    }

    fn response(&mut self, entry: &Entry, names: VisibleNames<'_>) -> Response {
        let table = self.table(entry, key_names(keys::RESPONSE));
        let status = match table.get("status") {
            Some(status) if status.node.text().is_some_and(|text| text.contains("${")) => {
                self.template_of(Some(status), names, "an HTTP status, or one expression", |_| false)
            }
            status => self.status(status, 200, 399).map(|status| Template::Constant(status.into())),
        };
        Response {
            status: status.unwrap_or(Template::Constant(200_u16.into())),
            headers: self.headers(table.get("headers"), names),
        }
    }

    /// Reads a `route`, and gives it with its method in upper case.
    fn route(&mut self, entry: &Entry, inputs: &IndexMap<Arc<str>, InputField>) -> Option<String> {
        let read = |node: &'_ Node| {
            let [method, path] = node.text()?.split_whitespace().collect::<Vec<_>>()[..] else { return None };
            let method = METHODS.iter().find(|known| known.eq_ignore_ascii_case(method))?;
            (path.starts_with('/') && !path.contains(['?', '#'])).then(|| format!("{method} {path}"))
        };
        let route = self.setting(Some(entry), "a method and a path, as in `GET /users/{user_id}`", read)?;
        for segment in
            route.value.split('/').filter(|segment| segment.contains(['{', '}']) || segment.starts_with(':'))
        {
            let span = self.source.narrow(route.span, segment);
            match segment.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
                Some(name) if inputs.contains_key(name) => {}
                Some(name) => {
                    let help = suggest(name, inputs.keys().map(|name| &**name));
                    self.error(span, format!("the route names `{name}`, which is not an input")).help(help);
                }
                None => {
                    self.error(span, "a route's parameter is a whole segment in braces, as in `/users/{id}`");
                }
            }
        }
        Some(route.value)
    }
}
