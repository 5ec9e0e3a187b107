//! The values of the names in a step's expressions, in one run.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use http::HeaderName;
use stepweave::unstable::memory::Account;
use stepweave::{Context, MemoryBudget, Outcome, StepError};
use stepweave_expr::{EvalLimits, Lookup, Name, Template, Value};

use crate::auth::Credentials;
use crate::failure::{Failure, error_value};
use crate::headers::{
    RequestHeaders, headers_value, is_credential_header, joined_headers_value, links_value,
};
use crate::json::Head;
use crate::limits::Limits;
use crate::mask::{Masker, Secrets};
use crate::memory::unbudgeted;
use crate::schedule::Tick;

/// The longest message of a failure: enough for any sentence, and short enough for a log line.
const MAX_MESSAGE_BYTES: usize = 2000;

/// What is fixed when a flow's files are loaded, and is shared by all its runs.
pub(crate) struct FileConfig {
    /// The variables that the files name.
    pub env: HashMap<Arc<str>, Value>,
    pub limits: Limits,
    pub memory: MemoryBudget,
    /// Whether the files belong to a run that version 1 stored, which must end with the amounts and bodies that it
    /// began with.
    pub is_version_1: bool,
    pub secrets: Secrets,
    /// The names of the caller's headers whose values are secret.
    pub secret_headers: Vec<HeaderName>,
}

impl FileConfig {
    /// Whether a template reads nothing but `env`, including a credential that is an ordinary word.
    pub fn holds_word_credential(&self, template: &Template) -> bool {
        let words = self.secrets.word_credentials();
        let is_word = |name: &Name| matches!(name, Name::Env(name) if words.contains(name));
        !words.is_empty()
            && template.uses().all(|found| matches!(found.name, Name::Env(_)))
            && template.uses().any(|found| is_word(found.name))
    }
}

/// A step that has ended, as `steps.NAME` and `info.NAME` show it.
#[derive(Clone)]
pub(crate) struct EndedStep {
    /// The step's index in its file.
    pub index: usize,
    pub name: Arc<str>,
    pub value: Value,
    pub outcome: Outcome,
    pub error: Option<StepError>,
    pub head: Option<Arc<Head>>,
    /// For a step with `for_each`, the items that degraded.
    pub failures: Option<Value>,
}

/// The state of the run when a step starts, which all the items of that step share.
pub(crate) struct Snapshot {
    pub config: Arc<FileConfig>,
    pub cx: Context,
    pub input: Value,
    /// The steps that this step's expressions name, sorted by index.
    pub steps: Vec<EndedStep>,
}

/// What the expressions of one step, or of one of its items, can see.
#[derive(Clone)]
pub(crate) struct Scope {
    pub snapshot: Arc<Snapshot>,
    pub item: Value,
    pub index: usize,
    /// These are behind a pointer because few steps need them, and a `for_each` holds a scope for each item.
    extras: Option<Arc<Extras>>,
}

/// The names that exist only in some parts of a step: its `repeat`, `remind`, `fallback`, `undo` and `fail_when`.
#[derive(Clone, Default)]
pub(crate) struct Extras {
    pub iteration: usize,
    pub previous: Value,
    /// `None` until a round has ended. Then it has the status and headers that came with `previous`, if there were any.
    pub round: Option<Option<Arc<Head>>>,
    pub error: Value,
    pub result: Value,
    pub key: Value,
    pub reply: Value,
    /// What the call sends for its service's `auth`. No expression can read it.
    pub credentials: Option<Arc<Credentials>>,
}

impl Scope {
    pub fn new(snapshot: Snapshot) -> Self {
        Self { snapshot: Arc::new(snapshot), item: Value::Null, index: 0, extras: None }
    }

    pub fn for_item(&self, index: usize, item: &Value) -> Self {
        Self { item: item.clone(), index, ..self.clone() }
    }

    /// Sets some of the [`Extras`].
    pub fn with(mut self, change: impl FnOnce(&mut Extras)) -> Self {
        change(Arc::make_mut(self.extras.get_or_insert_default()));
        self
    }

    pub fn limits(&self) -> &Limits {
        &self.snapshot.config.limits
    }

    pub fn account(&self) -> &Account {
        Account::of(&self.snapshot.cx).unwrap_or_else(|| unbudgeted())
    }

    pub fn request_headers(&self) -> Option<&RequestHeaders> {
        self.snapshot.cx.value()
    }

    pub fn credentials(&self) -> Option<&Credentials> {
        self.extras.as_ref()?.credentials.as_deref()
    }

    /// The masker for what people read: it has all of `env`, the caller's secret headers, and the call's credentials.
    pub fn masker(&self) -> Cow<'_, Masker> {
        let mut masker = self.with_headers(&self.snapshot.config.secrets.masker, |_| true);
        if let Some(credentials) = self.credentials() {
            credentials.add_values_to(masker.to_mut());
        }
        masker
    }

    /// The masker for an error's body as expressions see it: it has only the credentials.
    pub fn credential_masker(&self) -> Cow<'_, Masker> {
        self.with_headers(&self.snapshot.config.secrets.credential_masker, is_credential_header)
    }

    fn with_headers<'a>(&self, masker: &'a Masker, is_wanted: fn(&HeaderName) -> bool) -> Cow<'a, Masker> {
        let mut masker = Cow::Borrowed(masker);
        if let Some(headers) = self.request_headers() {
            let names = self.snapshot.config.secret_headers.iter().filter(|name| is_wanted(name));
            for value in names.flat_map(|name| headers.0.get_all(name)) {
                masker.to_mut().add(&String::from_utf8_lossy(value.as_bytes()));
            }
        }
        if let Some(credentials) = self.credentials() {
            credentials.add_tokens_to(masker.to_mut());
        }
        masker
    }

    /// A failure with this message, masked and cut to length.
    pub fn masked_failure(&self, message: &str) -> Failure {
        Failure { message: self.masker().mask_and_truncate(message, MAX_MESSAGE_BYTES), ..Failure::default() }
    }

    /// The step's error for a fault in the file or its data. Nothing has been sent, and a retry would fail too.
    pub fn permanent_error(&self, error: impl Display) -> StepError {
        StepError::from(self.masked_failure(&error.to_string())).no_effect().permanent()
    }

    /// The outcome of the step with this index, if the scope sees that step.
    pub fn outcome_of(&self, index: usize) -> Option<Outcome> {
        self.ended_step(index).map(|step| step.outcome)
    }

    fn ended_step(&self, index: usize) -> Option<&EndedStep> {
        let steps = &self.snapshot.steps;
        steps.binary_search_by_key(&index, |step| step.index).ok().map(|position| &steps[position])
    }

    fn info(&self, step: &EndedStep) -> Value {
        let failure = step.error.as_ref().and_then(StepError::downcast_ref::<Failure>);
        let head = step.head.as_deref().or(failure.and_then(|failure| failure.head.as_deref()));
        let error = step.error.as_ref().map(|error| error_value(Some(&step.name), error));
        self.info_value(step.outcome, error.into(), head, step.failures.clone())
    }

    /// The value of `info.NAME`.
    fn info_value(
        &self,
        outcome: Outcome,
        error: Value,
        head: Option<&Head>,
        failures: Option<Value>,
    ) -> Value {
        let headers = head.map(|head| &head.headers);
        Value::object([
            ("outcome", outcome.as_str().into()),
            ("error", error),
            ("status", head.map(|head| head.status).into()),
            (
                "headers",
                if self.is_version_1() { joined_headers_value(headers) } else { headers_value(headers) },
            ),
            ("links", links_value(headers)),
            ("count", head.and_then(Head::count).map_or(Value::Null, |count| Value::Int(count.into()))),
            ("failures", failures.unwrap_or_else(|| Value::list([]))),
        ])
    }

    /// Whether this is the scope of a round that follows another.
    pub fn has_previous(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.round.is_some())
    }

    /// What came with `previous`, if that is a reply.
    pub fn previous_head(&self) -> Option<&Head> {
        self.extras.as_ref()?.round.as_ref()?.as_deref()
    }

    fn extra(&self, read: fn(&Extras) -> &Value) -> Value {
        self.extras.as_deref().map(read).cloned().unwrap_or_default()
    }
}

impl Lookup for Scope {
    fn get(&self, name: &Name) -> Value {
        let Snapshot { config, cx, input, .. } = &*self.snapshot;
        match name {
            Name::Input => input.clone(),
            Name::InputField(field) => input.field(field).cloned().unwrap_or_default(),
            Name::Step(index) => self.ended_step(*index).map(|step| step.value.clone()).unwrap_or_default(),
            Name::Info(index) => self.ended_step(*index).map(|step| self.info(step)).unwrap_or_default(),
            Name::Env(name) => config.env.get(name).cloned().unwrap_or_default(),
            Name::Request => {
                Value::object([("headers", headers_value(self.request_headers().map(|headers| &headers.0)))])
            }
            Name::RequestBody | Name::RequestRaw | Name::RequestClaims => {
                self.request_headers().map(|request| request.part(name)).unwrap_or_default()
            }
            Name::Run => run_value(cx),
            Name::Item => self.item.clone(),
            Name::Index => self.index.into(),
            Name::Iteration => self.extras.as_ref().map_or(0, |extras| extras.iteration).into(),
            Name::Previous => self.extra(|extras| &extras.previous),
            Name::Round => match self.extras.as_ref().and_then(|extras| extras.round.as_ref()) {
                Some(head) => self.info_value(Outcome::Succeeded, Value::Null, head.as_deref(), None),
                None => self.info_value(Outcome::NotStarted, Value::Null, None, None),
            },
            Name::Error => self.extra(|extras| &extras.error),
            Name::Result => self.extra(|extras| &extras.result),
            Name::Key => self.extra(|extras| &extras.key),
            Name::Reply => self.extra(|extras| &extras.reply),
        }
    }

    fn eval_limits(&self) -> EvalLimits {
        self.limits().for_evaluation()
    }

    fn is_version_1(&self) -> bool {
        self.snapshot.config.is_version_1
    }
}

/// The value of `run`. A run that no tick started counts as scheduled for the moment when it started.
fn run_value(cx: &Context) -> Value {
    let text = |time| Value::from(humantime::format_rfc3339_millis(time).to_string());
    let started_at = text(cx.started_at());
    let tick = cx.value::<Tick>();
    Value::object([
        ("id", cx.run_id().to_string().into()),
        ("trace_id", cx.trace_id().to_string().into()),
        ("started_at", started_at.clone()),
        ("scheduled_at", tick.map_or(started_at, |tick| text(tick.scheduled_at))),
        ("last_success_at", tick.and_then(|tick| tick.last_success_at).map(text).unwrap_or_default()),
    ])
}

/// What a retry's condition can see: `error` and `env`.
pub(crate) struct ErrorScope<'a> {
    pub config: &'a FileConfig,
    pub error: Value,
}

impl Lookup for ErrorScope<'_> {
    fn get(&self, name: &Name) -> Value {
        match name {
            Name::Env(name) => self.config.env.get(name).cloned().unwrap_or_default(),
            _ => self.error.clone(),
        }
    }

    fn eval_limits(&self) -> EvalLimits {
        self.config.limits.for_evaluation()
    }

    fn is_version_1(&self) -> bool {
        self.config.is_version_1
    }
}
