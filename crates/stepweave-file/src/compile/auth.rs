//! Fills the environment into a service's `auth`, and finds or makes the login that its calls share.

use std::collections::{HashMap, HashSet};
use std::future::ready;
use std::sync::{Arc, Mutex, PoisonError};

use http::{HeaderMap, HeaderName, HeaderValue};
use stepweave::unstable::compiler::SecretErrors;
use stepweave::unstable::memory::Account;
use stepweave::{ErrorKind, RunError, RunOptions};
use stepweave_expr::{Name, Span, Value};
use tokio::time::Instant;
use url::Url;

use super::Compiler;
use crate::auth::{Credentials, Grant, Login, LoginError, basic_header, lifetime};
use crate::connector::{Call, LinkError};
use crate::digest::{Digest, Digester};
use crate::failure::Failure;
use crate::protocols::{Clients, OAuth2Client, OAuth2Settings};
use crate::scope::ErrorScope;
use crate::syntax::{Auth, Definition, NestedFlow, OAuth2, Setting, check_input};

/// What `oauth2` sends in a flow test.
const TEST_AUTHORIZATION: &str = "Bearer test-token";
const CHECK_VARIABLES: &str = "check the variables that it uses";
/// A `HeaderMap` panics if it grows without bound.
const MAX_LOGIN_VALUES: usize = 100;

/// A loader's logins. They outlive a reload, and a stored run's files find them too.
pub(super) type Logins = Arc<Mutex<HashMap<Digest, Arc<Login>>>>;

/// The flows that log in, and those that they run.
pub(super) fn login_files(files: &[Arc<Definition>]) -> HashSet<*const Definition> {
    let logins = files.iter().flat_map(|file| file.login_flows());
    logins.flat_map(|(_, login)| login.and_nested()).map(std::ptr::from_ref).collect()
}

impl Compiler<'_> {
    pub(super) fn login(&mut self, call: &Call, file: &Definition) -> Result<Option<Arc<Login>>, LinkError> {
        let (Some(service), Some(auth)) = (call.service(), file.auth_of(call)) else { return Ok(None) };
        if let Some(login) = self.logins.get(&std::ptr::from_ref(auth)) {
            return Ok(Some(Arc::clone(login)));
        }
        let new = self.new_login(Arc::clone(&service.name), auth)?;
        let mut logins = self.shared.logins.lock().unwrap_or_else(PoisonError::into_inner);
        let login = Arc::clone(logins.entry(new.id).or_insert_with(|| Arc::new(new)));
        self.logins.insert(auth, Arc::clone(&login));
        Ok(Some(login))
    }

    fn new_login(&mut self, service: Arc<str>, auth: &Auth) -> Result<Login, LinkError> {
        let mut id = Digester::default();
        id.add(&*service);
        let (header, span) = match auth {
            Auth::Bearer(token) => (format!("Bearer {}", self.required(token, "bearer")?), token.span),
            Auth::Basic { username, password } => {
                let password = password.as_ref().map(|password| self.text(password)).transpose()?;
                let name = self.text(username)?;
                if name.contains(':') {
                    return Err(error(
                        username.span,
                        "a `username` cannot hold `:`",
                        "give the `password` apart",
                    ));
                }
                (basic_header(&name, &password.unwrap_or_default()), username.span)
            }
            Auth::OAuth2(oauth2) => return self.oauth2_login(service, id, oauth2),
            Auth::Flow(flow) => return self.flow_login(service, id, flow),
        };
        let credentials = Credentials::authorization(&header).map_err(|_| {
            error(span, "this holds a line break or another control character", CHECK_VARIABLES)
        })?;
        id.add(header);
        Ok(Login::fixed(service, id.finish(), credentials))
    }

    fn oauth2_login(
        &mut self,
        service: Arc<str>,
        mut id: Digester,
        oauth2: &OAuth2,
    ) -> Result<Login, LinkError> {
        if self.options.mocks.is_some() {
            return Ok(test_login(service, id, || {
                Credentials::authorization(TEST_AUTHORIZATION).unwrap_or_default()
            }));
        }
        let span = oauth2.token_url.span;
        let token_url = Url::parse(&self.text(&oauth2.token_url)?).ok();
        let token_url = token_url
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| error(span, "`token_url` is not an http or https URL", CHECK_VARIABLES))?;
        let mut parameters = Vec::new();
        let scope = oauth2.scope.iter().map(|scope| ("scope", scope));
        for (name, setting) in scope.chain(oauth2.params.iter().map(|(name, value)| (&**name, value))) {
            parameters.push((name.to_owned(), self.text(setting)?));
        }
        parameters.retain(|(_, value)| !value.is_empty());
        let client_id = self.required(&oauth2.client_id, "client_id")?;
        let client_secret = self.required(&oauth2.client_secret, "client_secret")?;
        id.add(format!("{:?}", (token_url.as_str(), &client_id, &client_secret, &parameters)));
        let client = self.shared.clients.of::<Clients>().for_origin(&token_url).map_err(|cause| {
            let help = "install the system's CA certificates, or set SSL_CERT_FILE";
            error(span, format!("cannot set up HTTPS: {cause}"), help)
        })?;
        let settings = OAuth2Settings { token_url, client_id, client_secret, parameters };
        let client = Arc::new(OAuth2Client::new(client, settings, self.config.secrets.masker.clone()));
        Ok(Login::fetching(service, id.finish(), move || {
            let client = Arc::clone(&client);
            async move { client.fetch_token().await }
        }))
    }

    fn flow_login(
        &self,
        service: Arc<str>,
        mut id: Digester,
        login: &NestedFlow,
    ) -> Result<Login, LinkError> {
        if self.options.mocks.is_some() {
            return Ok(test_login(service, id, Credentials::default));
        }
        let compiled = login.file.get().and_then(|file| Some((file, self.compiled.get(&Arc::as_ptr(file))?)));
        let Some((file, flow)) = compiled else {
            return Err(error(
                login.path.span,
                "this login cannot be loaded",
                "see the problems of its file",
            ));
        };
        let input = check_input(&file.inputs, &self.render(&login.with)?)
            .map_err(|cause| self.masked_error(login.with.span, &cause.to_string()))?;
        id.add(input.to_string());
        self.add_flow_to(&mut id, file);
        let (flow, deadline) = (flow.clone(), file.deadline_or_default());
        let memory = self.config.memory.clone();
        Ok(Login::fetching(service, id.finish(), move || {
            let options = RunOptions::new().deadline(Instant::now() + deadline).value(SecretErrors);
            let run = flow.run_with(input.clone(), options.value(Account::new(&memory)));
            async move { grant(&run.await.into_result().map_err(|error| failed_login(&error))?.value) }
        }))
    }

    /// Adds all that a flow's result depends on: the texts of its files, and their variables.
    fn add_flow_to(&self, id: &mut Digester, flow: &Definition) {
        for file in flow.and_nested() {
            file.sources().for_each(|source| id.add(&source.text));
            for found in file.uses() {
                if let Name::Env(name) = found.name {
                    id.add(self.config.env.get(name).map(ToString::to_string).unwrap_or_default());
                }
            }
            file.login_flows().for_each(|(_, login)| self.add_flow_to(id, login));
        }
    }

    fn render(&self, setting: &Setting) -> Result<Value, LinkError> {
        let scope = ErrorScope { config: &self.config, error: Value::Null };
        setting.value.render(&scope).map_err(|cause| self.masked_error(setting.span, &cause.to_string()))
    }

    /// A list is joined with spaces, as scopes are. A secret from a file often ends in a line break, which is dropped.
    fn text(&self, setting: &Setting) -> Result<String, LinkError> {
        Ok(match self.render(setting)? {
            Value::Null => String::new(),
            Value::List(items) => Vec::from_iter(items.iter().map(Value::to_text)).join(" "),
            value => value.to_text().trim_end_matches(['\r', '\n']).to_owned(),
        })
    }

    fn required(&self, setting: &Setting, key: &str) -> Result<String, LinkError> {
        let text = self.text(setting)?;
        if text.trim().is_empty() {
            return Err(error(setting.span, format!("`{key}` is empty"), CHECK_VARIABLES));
        }
        Ok(text)
    }

    fn masked_error(&self, span: Span, message: &str) -> LinkError {
        error(span, self.config.secrets.masker.mask(message), CHECK_VARIABLES)
    }
}

fn error(span: Span, message: impl Into<String>, help: &'static str) -> LinkError {
    LinkError { span, message: message.into(), help }
}

/// Always succeeds at once. It can be renewed, so that a mock's 401 brings a second call as a backend's does.
fn test_login(service: Arc<str>, id: Digester, credentials: fn() -> Credentials) -> Login {
    Login::fetching(service, id.finish(), move || {
        ready(Ok(Grant { credentials: credentials(), lifetime: None }))
    })
}

/// Leaves out the error's message. That may quote a reply or a URL with a token, which no masker knows yet.
fn failed_login(error: &RunError) -> LoginError {
    let cause = error.cause();
    let what = error.step().map_or_else(|| "its flow".to_owned(), |step| format!("its step `{step}`"));
    let how = match (cause.downcast_ref().and_then(Failure::status), cause.kind()) {
        (Some(status), _) => format!(" with the status {status}"),
        (None, ErrorKind::Failed) => String::new(),
        (None, kind) => format!(" ({kind})"),
    };
    LoginError {
        message: format!("{what} failed{how}; run the login's file by itself to see why"),
        is_permanent: cause.is_permanent(),
        is_rejected: cause.kind() == ErrorKind::Rejected,
        retry_after: cause.retry_after(),
    }
}

/// Reads the output of a login flow. No error quotes a value.
fn grant(output: &Value) -> Result<Grant, LoginError> {
    let mut headers = HeaderMap::new();
    for (name, value) in pairs(output, "headers")? {
        match (HeaderName::try_from(&name), HeaderValue::from_bytes(value.as_bytes())) {
            (Ok(name), Ok(value)) => headers.append(name, value),
            _ => return Err(bad_output("has a header whose name or value cannot be sent")),
        };
    }
    let query = pairs(output, "query")?;
    if headers.is_empty() && query.is_empty() {
        return Err(bad_output("has no `headers` and no `query`"));
    }
    let not_secret = not_secret(output, &headers, &query)?;
    Ok(Grant {
        credentials: Credentials::new(headers, query, &not_secret),
        lifetime: lifetime(output.field("expires_in"))?,
    })
}

/// The names of the headers and parameters that the login says are no tokens.
fn not_secret<'a>(
    output: &'a Value,
    headers: &HeaderMap,
    query: &[(String, String)],
) -> Result<Vec<&'a str>, LoginError> {
    let names = match output.field("not_secret") {
        None | Some(Value::Null) => &[],
        Some(Value::List(names)) => &names[..],
        Some(name) => std::slice::from_ref(name),
    };
    let is_given = |name: &str| headers.contains_key(name) || query.iter().any(|(given, _)| given == name);
    let checked = |name: &'a Value| match name {
        Value::Text(name) if is_given(name) => Ok(&**name),
        _ => Err(bad_output("can list in `not_secret` only names from its `headers` and `query`")),
    };
    names.iter().map(checked).collect()
}

/// A value that is missing must fail the login, or every call would be sent with it until it expires.
fn pairs(output: &Value, part: &str) -> Result<Vec<(String, String)>, LoginError> {
    let fields = match output.field(part) {
        None | Some(Value::Null) => return Ok(Vec::new()),
        Some(Value::Object(fields)) if fields.len() <= MAX_LOGIN_VALUES => fields,
        Some(_) => {
            return Err(bad_output(format!("must have a map of at most {MAX_LOGIN_VALUES} as `{part}`")));
        }
    };
    let pair = |(name, value): (&Arc<str>, &Value)| {
        let text = value.to_text();
        if matches!(value, Value::List(_) | Value::Object(_)) {
            Err(bad_output(format!("must have text as `{part}.{name}`, but it has {}", value.kind())))
        } else if matches!(text.rsplit([' ', '=']).next(), Some("null")) || text.trim().is_empty() {
            Err(LoginError::new(format!("its output has no value for `{part}.{name}`"), false))
        } else {
            Ok((name.to_string(), text.into_owned()))
        }
    };
    fields.iter().map(pair).collect()
}

fn bad_output(fault: impl std::fmt::Display) -> LoginError {
    LoginError::new(format!("its output {fault}"), true)
}
