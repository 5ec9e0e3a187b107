//! Reads a service's `auth`, and the flow that logs in to it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use http::header::AUTHORIZATION;
use indexmap::IndexMap;
use stepweave_expr::{Declarations, Name, Template, VisibleNames, quoted};

use super::{Action, Definition, FileSet, NestedFlow};
use crate::connector::{Call, RequestPart};
use crate::reader::{KeySpec, NAMES, Reader, Service, Services, Shape, Spanned, Table, key, key_names};
use crate::yaml::{Entry, NodeKind};

const KINDS: [&str; 4] = ["bearer", "basic", "oauth2", "flow"];

/// The fields of a login flow's output.
const LOGIN_OUTPUT: [&str; 4] = ["headers", "query", "expires_in", "not_secret"];

pub(super) const AUTH: &[KeySpec] = &[
    key("bearer", Shape::Text, "A token, which is sent as `Authorization: Bearer …`."),
    key("basic", Shape::Table(BASIC), "HTTP's basic authentication."),
    key("oauth2", Shape::Table(OAUTH2), "Gets a token by OAuth 2.0's client credentials grant."),
    key("flow", Shape::Text, "A flow that logs in. Its output has `headers` or `query`, and `expires_in`."),
    key("with", Shape::Any, "The input of that flow."),
];

const BASIC: &[KeySpec] =
    &[key("username", Shape::Text, "The user's name."), key("password", Shape::Text, "By default, empty.")];

const OAUTH2: &[KeySpec] = &[
    key("token_url", Shape::Text, "The token endpoint."),
    key("client_id", Shape::Text, "The client's id."),
    key("client_secret", Shape::Text, "The client's secret."),
    key("scope", NAMES, "The scopes to ask for."),
    key("params", Shape::Named(&Shape::Any), "Further fields of the request, such as `audience`."),
];

/// A template that uses only `env`.
pub(crate) type Setting = Spanned<Template>;

#[derive(Debug)]
pub(crate) enum Auth {
    Bearer(Setting),
    Basic {
        username: Setting,
        password: Option<Setting>,
    },
    OAuth2(Box<OAuth2>),
    /// The flow has no file if it is the one that makes the call, which then goes without credentials.
    Flow(NestedFlow),
}

#[derive(Debug)]
pub(crate) struct OAuth2 {
    pub token_url: Setting,
    pub client_id: Setting,
    pub client_secret: Setting,
    pub scope: Option<Setting>,
    pub params: Vec<(Arc<str>, Setting)>,
}

impl Auth {
    pub fn templates(&self) -> Vec<&Template> {
        let settings: Vec<_> = match self {
            Self::Bearer(token) => vec![token],
            Self::Basic { username, password } => std::iter::once(username).chain(password).collect(),
            Self::OAuth2(oauth2) => [&oauth2.token_url, &oauth2.client_id, &oauth2.client_secret]
                .into_iter()
                .chain(&oauth2.scope)
                .chain(oauth2.params.iter().map(|(_, value)| value))
                .collect(),
            Self::Flow(flow) => vec![&flow.with],
        };
        settings.into_iter().map(|setting| &setting.value).collect()
    }

    /// The setting that is a credential, whatever its variable is named. With no password, a user's name is an API key.
    pub fn secret(&self) -> Option<&Template> {
        match self {
            Self::Bearer(token) => Some(&token.value),
            Self::Basic { username, password } => Some(&password.as_ref().unwrap_or(username).value),
            Self::OAuth2(oauth2) => Some(&oauth2.client_secret.value),
            Self::Flow(_) => None,
        }
    }

    pub fn flow(&self) -> Option<&NestedFlow> {
        if let Self::Flow(flow) = self { Some(flow) } else { None }
    }
}

/// The entry of a service's `auth` that says which kind it is.
pub(crate) fn auth_kind(service: &Service) -> Option<&Entry> {
    let NodeKind::Map(entries) = &service.get("auth")?.node.kind else { return None };
    entries.iter().find(|entry| KINDS.contains(&&*entry.key))
}

/// The path of a login flow from the flow's own folder, given its path from the file that declares its service.
fn from_flow(services: &Services, path: &str) -> PathBuf {
    Path::new(services.path.as_deref().unwrap_or_default()).parent().unwrap_or(Path::new("")).join(path)
}

impl Definition {
    /// The `auth` that a call of this file uses. A call that writes its own `Authorization` needs no other.
    pub fn auth_of(&self, call: &Call) -> Option<&Auth> {
        let is_authorization =
            |part: &RequestPart<'_>| matches!(part, RequestPart::Header(name, _) if **name == AUTHORIZATION);
        self.auth.get(&call.service()?.name).filter(|auth| match auth {
            Auth::Flow(flow) => flow.file.get().is_some(),
            _ => !call.request_parts().iter().any(is_authorization),
        })
    }

    /// The flows that log in to the services that the file calls.
    pub fn login_flows(&self) -> impl Iterator<Item = (&NestedFlow, &Arc<Definition>)> {
        self.auth.values().filter_map(Auth::flow).filter_map(|flow| Some((flow, flow.file.get()?)))
    }

    /// The paths of the login flows of all its services, called or not.
    pub fn login_paths(&self) -> impl Iterator<Item = PathBuf> {
        let kinds = self.services.by_name.values().filter_map(|service| auth_kind(&service.value));
        let paths = kinds.filter(|kind| &*kind.key == "flow").filter_map(|kind| kind.node.text());
        paths.map(|path| self.beside(from_flow(&self.services, path)))
    }

    /// Whether a service could log in with this file. Its text alone says so, whether or not a service names it.
    pub fn can_be_login(&self) -> bool {
        fault_of_login(self).is_none()
    }

    fn beside(&self, path: impl AsRef<Path>) -> PathBuf {
        self.source.path.parent().unwrap_or(Path::new("")).join(path)
    }
}

impl Reader<'_> {
    /// Checks the `auth` among a service's `settings`.
    pub(super) fn check_auth(&mut self, settings: Table<'_>) {
        let Some(auth) = settings.get("auth").and_then(|entry| self.auth(entry)) else { return };
        let Some(NodeKind::Map(headers)) = settings.get("headers").map(|headers| &headers.node.kind) else {
            return;
        };
        let header = headers.iter().find(|header| header.key.eq_ignore_ascii_case("authorization"));
        if let Some(header) = header.filter(|_| auth.flow().is_none()) {
            self.error(header.key_span, "the service's `auth` sets this header")
                .help("remove one of the two");
        }
    }

    /// Reads the `auth` of each service that the flow calls.
    pub(super) fn auth_of_calls(&mut self, flow: &Definition) -> IndexMap<Arc<str>, Auth> {
        let mut by_service = IndexMap::new();
        for call in flow.actions().filter_map(Action::connector_call) {
            let Some(service) = call.service() else { continue };
            let Some(entry) = service.get("auth") else { continue };
            if !call.definition().accepts_auth() {
                let verb = call.definition().verb();
                self.error(entry.key_span, format!("a {verb} call to this service cannot use `auth`"))
                    .help("put the user and the password in the service's `url`");
            } else if !by_service.contains_key(&service.name)
                && let Some(mut auth) = self.auth(entry)
            {
                if let Auth::Flow(NestedFlow { path, .. }) = &mut auth {
                    path.value = from_flow(&flow.services, &path.value).to_string_lossy().into();
                }
                by_service.insert(Arc::clone(&service.name), auth);
            }
        }
        by_service
    }

    fn auth(&mut self, entry: &Entry) -> Option<Auth> {
        let problems_before = self.problems.len();
        let table = self.table(entry, key_names(AUTH));
        let mut kinds = table.0.iter().filter(|entry| KINDS.contains(&&*entry.key));
        let Some(kind) = kinds.next() else {
            if self.problems.len() == problems_before {
                self.error(entry.key_span, format!("`auth` needs one of {}", quoted(KINDS)));
            }
            return None;
        };
        for extra in kinds.chain(table.get("with").filter(|_| &*kind.key != "flow")) {
            self.error(extra.key_span, format!("`{}` does not go with `{}`", extra.key, kind.key));
        }
        match &*kind.key {
            "bearer" => Some(Auth::Bearer(self.required_setting(entry, table, "bearer")?)),
            "basic" => {
                let table = self.table(kind, key_names(BASIC));
                let password = table.get("password").and_then(|password| self.text_setting(password));
                Some(Auth::Basic { username: self.required_setting(kind, table, "username")?, password })
            }
            "oauth2" => self.oauth2(kind).map(|oauth2| Auth::OAuth2(Box::new(oauth2))),
            _ => {
                let flow =
                    self.nested_flow(kind, table.get("with"), VisibleNames::new(&Declarations::default()));
                if kind.node.text() == Some("") {
                    self.expected(kind, "a path");
                }
                self.refuse_all_but_env(&flow.with.value);
                Some(Auth::Flow(flow))
            }
        }
    }

    fn oauth2(&mut self, entry: &Entry) -> Option<OAuth2> {
        let table = self.table(entry, key_names(OAUTH2));
        let [token_url, client_id, client_secret] =
            ["token_url", "client_id", "client_secret"].map(|key| self.required_setting(entry, table, key));
        if let Some(Spanned { value: Template::Constant(url), span }) = &token_url
            && !url::Url::parse(&url.to_text()).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
        {
            self.error(*span, "`token_url` is not an http or https URL");
        }
        let scope = table.get("scope").filter(|scope| !scope.node.is_null());
        let scope = scope.and_then(|scope| match scope.node.kind {
            NodeKind::List(_) => Some(self.env_template(scope)),
            _ => self.text_setting(scope),
        });
        let mut params = Vec::new();
        for param in self.entries(table.get("params")) {
            if ["grant_type", "client_id", "client_secret", "scope"].contains(&&*param.key) {
                self.error(param.key_span, format!("`{}` cannot be set in `params`", param.key))
                    .help("for another grant than client credentials, log in with a `flow`");
            }
            params.extend(self.text_setting(param).map(|value| (Arc::clone(&param.key), value)));
        }
        Some(OAuth2 {
            token_url: token_url?,
            client_id: client_id?,
            client_secret: client_secret?,
            scope,
            params,
        })
    }

    fn required_setting(&mut self, owner: &Entry, table: Table<'_>, key: &str) -> Option<Setting> {
        let entry = table.get(key).filter(|entry| !entry.node.is_null());
        if entry.is_none() {
            self.error(owner.key_span, format!("`{}` needs `{key}`", owner.key));
        }
        self.text_setting(entry?)
    }

    fn text_setting(&mut self, entry: &Entry) -> Option<Setting> {
        self.text(Some(entry))?;
        Some(self.env_template(entry))
    }

    fn env_template(&mut self, entry: &Entry) -> Setting {
        let problems_before = self.problems.len();
        let value = self.template(&entry.node, VisibleNames::new(&Declarations::default()));
        if entry.node.text().is_some_and(|text| text.contains("input.") || text.contains("steps.")) {
            for problem in &mut self.problems[problems_before..] {
                problem.help(ONLY_ENV);
            }
        }
        self.refuse_all_but_env(&value);
        Spanned { value, span: entry.node.span }
    }

    fn refuse_all_but_env(&mut self, template: &Template) {
        for found in template.uses().filter(|found| !matches!(found.name, Name::Env(_))) {
            let span = self.source.narrow(found.expression.span, found.text);
            self.error(span, format!("there is no `{}` here", found.text)).help(ONLY_ENV);
        }
    }
}

const ONLY_ENV: &str =
    "all runs share `auth`, so it can use only `env`; put one run's credential in `headers`";

impl FileSet<'_> {
    /// Reads the flows that log in to the services that `file` calls.
    pub(super) fn link_logins(&mut self, file: &Definition) {
        for flow in file.auth.values().filter_map(Auth::flow) {
            if self.is_own_path(file, &file.beside(&flow.path.value)) {
                continue;
            }
            if let Some(login) = self.link(&file.source, flow)
                && let Some((fault, help)) = fault_of_login(&login)
            {
                Reader::new(&file.source, &mut self.problems)
                    .error(flow.path.span, format!("the login `{}` {fault}", flow.path.value))
                    .help(help);
            }
        }
    }

    fn is_own_path(&self, file: &Definition, path: &Path) -> bool {
        let own = &file.source.path;
        own == path
            || match self.archive {
                // An archive has every login that was read, under the path that it was read by.
                Some(archive) => !archive.contains_key(&*path.to_string_lossy()),
                None => path.canonicalize().is_ok_and(|path| own.canonicalize().is_ok_and(|own| own == path)),
            }
    }
}

fn fault_of_login(login: &Definition) -> Option<(String, &'static str)> {
    const OUTPUT: &str = "as in `output: {headers: {x-token: \"${steps.login.token}\"}, expires_in: 3600}`";
    let outputs = Vec::from_iter(login.output.iter().chain(login.returns().map(|(_, output)| output)));
    // An output that is computed as a whole has no known fields, and a server could not tell it from any other.
    let fields = Vec::from_iter(outputs.iter().map(|output| output.keys().unwrap_or_default()));
    let has_credentials = |fields: &Vec<&str>| fields.contains(&"headers") || fields.contains(&"query");
    if login.route.is_some() || login.schedule.is_some() || login.jwt.is_some() {
        Some((
            "has a `route`, a `schedule` or `jwt`".into(),
            "its output is secret, so only its service runs it",
        ))
    } else if login.waits() || login.has_undo_or_commit() {
        Some(("has a `wait`, an undo or a commit".into(), "a login is never stored, so it cannot have these"))
    } else if outputs.is_empty() || !fields.iter().all(has_credentials) {
        Some(("needs an `output` with `headers` or `query` written as its keys".into(), OUTPUT))
    } else {
        let unknown = fields.iter().flatten().find(|field| !LOGIN_OUTPUT.contains(field))?;
        Some((format!("has the unknown field `{unknown}` in its output"), OUTPUT))
    }
}
