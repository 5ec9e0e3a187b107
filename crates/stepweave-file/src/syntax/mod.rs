//! Reads a flow file into a [`Definition`], and checks all that can be checked without its environment.

mod action;
mod auth;
mod cache;
mod control;
mod effect;
mod files;
mod flow;
mod input;
mod jwt;
pub(crate) mod keys;
mod login;
mod markup;
mod order;
mod policies;
mod protos;
mod repeat;
mod reply_fields;
mod schedule;
mod services;
mod signal;
mod step;
mod wait;

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::HeaderName;
use indexmap::IndexMap;
use stepweave_expr::{Name, Template, Use};

pub(crate) use self::action::{Action, NestedFlow};
pub(crate) use self::auth::{Auth, OAuth2, Setting, auth_kind};
use self::cache::CacheSettings;
use self::control::WaitSummary;
pub(crate) use self::effect::Effect;
pub(crate) use self::files::FileSet;
pub use self::input::InputError;
pub(crate) use self::input::{InputField, check_input, without_nulls};
pub(crate) use self::jwt::Jwt;
pub(crate) use self::policies::{BreakerSettings, PoolSettings, RetrySettings};
pub(crate) use self::repeat::Repeat;
pub(crate) use self::signal::SendSignal;
pub(crate) use self::step::{StepDefinition, Undo};
pub(crate) use self::wait::{Reminder, TIME_FORMAT, Wait, can_be_named, describe_name, parse_time};
use crate::connector::{Call, RequestPart};
use crate::reader::{Services, Spanned};
use crate::schedule::Schedule;
use crate::source::Source;

const DEFAULT_DEADLINE: Duration = Duration::from_secs(30);

/// One flow file, as it was written.
#[derive(Debug)]
pub(crate) struct Definition {
    pub source: Arc<Source>,
    pub name: String,
    pub description: Option<String>,
    pub route: Option<String>,
    pub schedule: Option<Schedule>,
    pub background: bool,
    pub inputs: IndexMap<Arc<str>, InputField>,
    /// `key` and `caller` count only in the outermost file, and are evaluated before its run begins.
    pub key: Option<Template>,
    pub caller: Option<Template>,
    pub jwt: Option<Jwt>,
    pub deadline: Option<Spanned<Duration>>,
    pub expires: Option<Spanned<Duration>>,
    pub sequential: Option<bool>,
    pub pools: IndexMap<Arc<str>, Spanned<PoolSettings>>,
    pub breakers: IndexMap<Arc<str>, Spanned<BreakerSettings>>,
    pub services: Services,
    /// The `auth` of the services that the file calls, by their names.
    pub auth: IndexMap<Arc<str>, Auth>,
    pub forward_headers: Vec<HeaderName>,
    pub response: Option<Response>,
    /// The steps as they are listed, with the `on_failure` steps last.
    pub steps: Vec<StepDefinition>,
    /// The steps' indices, sorted so that each comes after those that it needs, and otherwise as listed.
    pub order: Vec<usize>,
    pub output: Option<Template>,
    has_undo_or_commit: OnceLock<bool>,
    wait_summary: OnceLock<WaitSummary>,
    used_values: OnceLock<HashSet<usize>>,
}

#[derive(Debug)]
pub(crate) struct Response {
    /// A constant, or one expression.
    pub status: Template,
    pub headers: Vec<(HeaderName, Template)>,
}

impl Definition {
    /// The deadline that the flow has when no other flow runs it.
    pub fn deadline_or_default(&self) -> Duration {
        self.deadline.map_or(DEFAULT_DEADLINE, |deadline| deadline.value)
    }

    /// The file's own text, that of its file of services, and those of their proto files.
    pub fn sources(&self) -> impl Iterator<Item = &Arc<Source>> {
        let protos = self.services.proto_files().map(|file| &file.source);
        std::iter::once(&self.source).chain(self.source.included()).chain(protos)
    }

    /// The headers in the flow's `forward_headers`, and in that of any call.
    pub fn all_forwarded_headers(&self) -> impl Iterator<Item = &HeaderName> {
        let of_calls = self.calls().flat_map(|call| call.definition().forward_headers().unwrap_or_default());
        self.forward_headers.iter().chain(of_calls)
    }

    /// Whether the file, or one that it runs, has an undo or a commit. It is cached, so ask only once those are read.
    pub fn has_undo_or_commit(&self) -> bool {
        *self.has_undo_or_commit.get_or_init(|| {
            self.steps.iter().any(StepDefinition::has_undo_or_commit)
                || self.actions().filter_map(Action::nested).any(|inner| inner.has_undo_or_commit())
        })
    }

    /// The steps that are not `on_failure` steps.
    pub fn main_steps(&self) -> &[StepDefinition] {
        &self.steps[..self.steps.partition_point(|step| !step.on_failure)]
    }

    /// The names that `output` and `response` use. Those of a `return` count as its step's.
    pub fn output_uses(&self) -> impl Iterator<Item = Use<'_>> {
        let headers = self.response.iter().flat_map(|response| &response.headers).map(|(_, value)| value);
        let status = self.response.iter().map(|response| &response.status);
        self.output.iter().chain(headers).chain(status).flat_map(Template::uses)
    }

    /// The names that any expression in the file uses.
    pub fn uses(&self) -> impl Iterator<Item = Use<'_>> {
        let before_run = self.key.iter().chain(&self.caller).chain(self.jwt.iter().flat_map(Jwt::templates));
        let before_run = before_run.chain(self.auth.values().flat_map(Auth::templates));
        self.run_uses().chain(before_run.flat_map(Template::uses))
    }

    /// The names that are used during a run, which leaves out those of `key`, `caller`, `jwt` and `auth`.
    pub fn run_uses(&self) -> impl Iterator<Item = Use<'_>> {
        self.steps.iter().flat_map(StepDefinition::uses).chain(self.output_uses())
    }

    /// Whether any expression, or the default output, may read the value of the step with this index.
    pub fn is_value_used(&self, index: usize) -> bool {
        let used = self.used_values.get_or_init(|| {
            if self.has_default_output() {
                return (0..self.steps.len()).collect();
            }
            let reads_own_value = |index: &usize| {
                self.steps[*index].uses().any(|found| matches!(found.name, Name::Previous | Name::Result))
            };
            let named = self.run_uses().filter_map(|found| match found.name {
                Name::Step(index) => Some(*index),
                _ => None,
            });
            named.chain((0..self.steps.len()).filter(reads_own_value)).collect()
        });
        used.contains(&index)
    }

    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.steps.iter().flat_map(StepDefinition::actions)
    }

    /// The file and those that it runs, at any depth, each once.
    pub fn and_nested(&self) -> Vec<&Self> {
        let mut files = vec![self];
        let mut seen = HashSet::new();
        let mut next = 0;
        while let Some(&file) = files.get(next) {
            let nested = file.actions().filter_map(Action::nested);
            files.extend(nested.filter(|inner| seen.insert(Arc::as_ptr(inner))).map(|inner| &**inner));
            next += 1;
        }
        files
    }

    fn calls(&self) -> impl Iterator<Item = &Call> {
        self.actions().filter_map(Action::connector_call)
    }

    pub fn request_parts(&self) -> impl Iterator<Item = RequestPart<'_>> {
        self.calls().flat_map(Call::request_parts)
    }
}
