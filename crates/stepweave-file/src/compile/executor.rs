//! Makes one attempt at the action of a step or an undo.

use std::any::Any;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::HeaderMap;
use stepweave::unstable::compiler::{Writes, embedded_in, with_marks_of, writes_of};
use stepweave::unstable::heavy::{Lane, handle_bytes, keep_for_poll};
use stepweave::unstable::memory::{Account, MemoryError, Wait};
use stepweave::{Context, ErrorKind, StepError};
use stepweave_expr::{Hold, Template, USE_INT_HINT, Value, suggest};

use super::retry_condition::{condition_of, judge};
use super::sent_writes::{SentWrites, WriteKind, mark_follows_write};
use super::signal::{render_signal, send_signal};
use super::{Compiler, StepRef};
use crate::connector::{
    AuthorizedCall, Call, LinkError, LinkOptions, LinkedCall, MockTarget, Mocks, Role, TransportError,
};
use crate::failure::Failure;
use crate::file::CompiledFlow;
use crate::json::{Head, Json};
use crate::memory::{keep, keep_shared};
use crate::problem::Problem;
use crate::reader::Spanned;
use crate::scope::Scope;
use crate::syntax::{Action, Definition, Effect, NestedFlow, RetrySettings, check_input, without_nulls};

/// Saving a smaller value than this costs next to nothing.
const LEAST_NOTED_SIZE: usize = 16 << 10;
/// A value is written as text, and that text is written into its entry.
const COPIES_TO_SAVE: usize = 2;

/// A registered Rust function, with its types erased.
pub(crate) type Function =
    Arc<dyn Fn(Context, Json) -> BoxFuture<'static, Result<Json, StepError>> + Send + Sync>;

pub(super) struct ActionExecutor {
    step: StepRef,
    role: Role,
    callee: Callee,
    /// Set if a flow around this step must count the action among its [`SentWrites`].
    write_kind: Option<WriteKind>,
    keeps_headers: bool,
}

/// What an action was linked to when its file was loaded.
enum Callee {
    /// `value` and `fail` call nothing.
    None,
    Connector(Box<dyn LinkedCall>),
    Flow(CompiledFlow),
    Function(Function),
    MockFunction(Mocks),
    /// The run's store, or a flow test's mocks.
    Signal(Option<Mocks>),
}

impl Compiler<'_> {
    /// Gives `None` if the action cannot be linked, which has then been reported.
    pub(super) fn executor(&mut self, step: &StepRef, role: Role) -> Option<Arc<ActionExecutor>> {
        let callee = match step.action_and_retry(role).0 {
            Action::Connector(call) => self.connector(call, step, role)?,
            Action::Function { name, .. } => self.function(name, &step.file)?,
            action @ Action::Flow(_) => Callee::Flow(self.nested_flow(action)?),
            Action::Signal(_) => Callee::Signal(self.options.mocks.cloned()),
            Action::Value(_) | Action::Fail { .. } | Action::Wait(_) | Action::Return(_) => Callee::None,
        };
        let write_kind = match role {
            Role::Work => WriteKind::of(&step.file, step.index),
            Role::Undo => None,
        };
        let keeps_headers = self.are_headers_read(step);
        Some(Arc::new(ActionExecutor { step: step.clone(), role, callee, write_kind, keeps_headers }))
    }

    pub(super) fn nested_flow(&self, action: &Action) -> Option<CompiledFlow> {
        self.compiled.get(&Arc::as_ptr(action.nested()?)).cloned()
    }

    fn connector(&mut self, call: &Call, step: &StepRef, role: Role) -> Option<Callee> {
        let file = &*step.file;
        let options = LinkOptions {
            config: &self.config,
            forward_headers: &file.forward_headers,
            role,
            is_value_used: role == Role::Work && (!call.is_write() || file.is_value_used(step.index)),
            clients: &mut self.shared.clients,
            mocks: self.options.mocks,
        };
        let linked = call.link(options).and_then(|linked| match self.login(call, file)? {
            Some(login) => Ok(Box::new(AuthorizedCall { call: linked, login }) as Box<dyn LinkedCall>),
            None => Ok(linked),
        });
        match linked {
            Ok(linked) => Some(Callee::Connector(linked)),
            Err(LinkError { span, message, help }) => {
                self.problems.push_mut(Problem::new(&file.source, span, message)).help(help);
                None
            }
        }
    }

    fn function(&mut self, name: &Spanned<String>, file: &Definition) -> Option<Callee> {
        if let Some(mocks) = self.options.mocks {
            return Some(Callee::MockFunction(mocks.clone()));
        }
        let functions = self.options.functions;
        if let Some(function) = functions.get(&name.value) {
            return Some(Callee::Function(Arc::clone(function)));
        }
        let help = if functions.is_empty() {
            "`call` needs a Rust program that loads the file and registers its functions".into()
        } else {
            suggest(&name.value, functions.keys().map(String::as_str))
        };
        let message = format!("no function is registered as `{}`", name.value);
        self.problems.push_mut(Problem::new(&file.source, name.span, message)).help(help);
        None
    }
}

impl ActionExecutor {
    pub fn linked_call(&self) -> Option<&dyn LinkedCall> {
        if let Callee::Connector(call) = &self.callee { Some(&**call) } else { None }
    }

    pub async fn execute(self: Arc<Self>, cx: Context, scope: Scope) -> Result<Json, StepError> {
        let mut result = if let Some(kind) = self.write_kind
            && let Some(sent) = cx.value::<SentWrites>()
        {
            Box::pin(sent.count(kind, self.attempt(&cx, &scope))).await
        } else {
            self.attempt(&cx, &scope).await
        };
        // A value is kept until its run ends, and headers take more memory than all the rest of a small reply.
        if let Ok(reply) = &mut result
            && !self.keeps_headers
            && let Some(head) = reply.head.as_mut().and_then(Arc::get_mut)
        {
            head.headers = HeaderMap::new();
        }
        let size = match &result {
            Ok(reply) => reply.value.json_size(),
            Err(error) => error.downcast_ref::<Failure>().map_or(0, |failure| failure.body.json_size()),
        };
        if size >= LEAST_NOTED_SIZE {
            // A stored run is about to save this. It moves first, so that it saves in the poll that gets the room.
            handle_bytes(size).await;
            if Lane::for_bytes(size).is_some() && scope.account().is_stored() {
                Box::pin(make_room_to_save(size, scope.account())).await;
            }
        }
        result
    }

    async fn attempt(&self, cx: &Context, scope: &Scope) -> Result<Json, StepError> {
        // The steps of a flow say for themselves that they are under way.
        let _working = (!matches!(self.callee, Callee::Flow(_))).then(|| scope.account().working());
        let result = match &self.callee {
            Callee::Connector(call) => call.attempt(cx, scope).await,
            Callee::None => self.compute(cx, scope, own_result).await,
            Callee::Function(function) => {
                let with = self.compute(cx, scope, argument).await?.into();
                match AssertUnwindSafe(async { function(cx.clone(), with).await }).catch_unwind().await {
                    Ok(Ok(result)) => return self.charged(result, cx, scope).await,
                    Ok(Err(error)) => return Err(masked_error(error, scope)),
                    Err(panic) => resume_unwind(masked_panic(panic, scope)),
                }
            }
            Callee::MockFunction(mocks) => {
                let with = self.compute(cx, scope, argument).await?;
                let target = MockTarget { path: cx.step().into(), role: self.role };
                return Box::pin(call_mock_function(mocks, target, with)).await;
            }
            Callee::Signal(mocks) => Box::pin(self.signal(mocks.as_ref(), cx, scope)).await,
            Callee::Flow(flow) => return Box::pin(self.run_flow(flow, cx, scope)).await,
        };
        match result {
            Err(error) if self.is_judged() => {
                Err(Box::pin(judge(&self.step, self.role, error, cx, scope)).await)
            }
            result => result,
        }
    }

    /// Whether a retry's `when` judges the action's errors. Those of `value` and `fail` are final.
    fn is_judged(&self) -> bool {
        !matches!(self.callee, Callee::None) && condition_of(&self.step, self.role).is_some()
    }

    /// Evaluates the action's expressions, before anything is sent.
    async fn compute<T: Send + 'static>(
        &self,
        cx: &Context,
        scope: &Scope,
        work: fn(&Action, &Scope) -> Result<T, StepError>,
    ) -> Result<T, StepError> {
        let role = self.role;
        let _unsent = (self.step.effect() != Effect::Read).then(|| scope.account().unsent(cx));
        let computing = scope.compute(
            &self.step,
            || self.step.work_limits(role, cx),
            move |scope, step| work(step.action_and_retry(role).0, scope),
        );
        computing.await.map_err(|stopped| stopped.before_sending(scope))?
    }

    /// Counts a function's result, which exists already. Only that of a read can be refused.
    async fn charged(&self, mut result: Json, cx: &Context, scope: &Scope) -> Result<Json, StepError> {
        let (bytes, account) = (result.value.new_memory(), scope.account());
        let reservation = if self.step.effect() == Effect::Read && self.role == Role::Work {
            account.reserve(bytes, Wait::within(cx)).await.map_err(MemoryError::into_step_error)?
        } else {
            account.charge(bytes)
        };
        result.hold = result.value.keep(Hold::new(reservation));
        Ok(result)
    }

    async fn signal(&self, mocks: Option<&Mocks>, cx: &Context, scope: &Scope) -> Result<Json, StepError> {
        let rendering = self.compute(cx, scope, |action, scope| match action {
            Action::Signal(signal) => render_signal(signal, scope),
            _ => unreachable!("{LINKED_BY_KIND}"),
        });
        send_signal(rendering.await?, mocks, self.role, cx, scope).await
    }

    async fn run_flow(&self, flow: &CompiledFlow, cx: &Context, scope: &Scope) -> Result<Json, StepError> {
        let (_, retry) = self.step.action_and_retry(self.role);
        let allows_repeats = retry.is_some_and(RetrySettings::allows_repeats);
        let sent = SentWrites::within(cx.value().filter(|_| !allows_repeats));
        let input = self.compute(cx, scope, argument).await?;
        let run = flow.run_with(input, embedded_in(cx, None).value(sent.clone())).await;
        let may_have_written = run.result().is_err() && writes_of(&run) == Writes::MayHaveApplied;
        let cause = match run.into_result() {
            Ok(output) => return Ok(output),
            Err(error) => error.cause().clone(),
        };
        let cause = judge(&self.step, self.role, cause, cx, scope).await;
        let follows_write = sent.forbids_retry(&cause, may_have_written);
        let cause = if may_have_written { cause.outcome_unknown() } else { cause.no_effect() };
        Err(if self.is_judged() { mark_follows_write(cause, follows_write) } else { cause })
    }
}

/// Waits until the copies that saving a value makes would fit. The journal cannot wait, and charges its own copy once the
/// step has returned. So the room is kept until the run's poll ends, or another run would take it first.
async fn make_room_to_save(size: usize, account: &Account) {
    let _working = account.working();
    if size >= account.room() {
        return;
    }
    let bytes = size.saturating_mul(COPIES_TO_SAVE).min(account.room() / 4 * 3).max(size);
    // The step's work is done, so a refusal changes nothing.
    if let Ok(room) = account.reserve(bytes, Wait::until(None).owed()).await {
        keep_for_poll(room);
    }
}

const LINKED_BY_KIND: &str = "an action is linked to a callee of its own kind";

fn render(template: &Template, scope: &Scope) -> Result<Value, StepError> {
    template.render(scope).map_err(|error| scope.permanent_error(error))
}

/// The result of a `value` or a `fail`.
fn own_result(action: &Action, scope: &Scope) -> Result<Json, StepError> {
    match action {
        Action::Value(value) => {
            let holds_word_credential = scope.snapshot.config.holds_word_credential(value);
            let mut value = render(value, scope)?;
            // The round before may be dropped, and what was taken from it lives on here.
            let hold = if scope.has_previous() { keep_shared(&mut value) } else { keep(&mut value) };
            Ok(Json { value, head: None, holds_word_credential, hold })
        }
        Action::Fail { message, status } => {
            let failure = Failure {
                head: Some(Arc::new(Head::new(*status, HeaderMap::new()))),
                meant_for_caller: true,
                has_public_message: true,
                ..scope.masked_failure(&render(message, scope)?.to_text())
            };
            Err(StepError::from(failure).permanent())
        }
        _ => unreachable!("{LINKED_BY_KIND}"),
    }
}

/// What a function or a nested flow is called with.
fn argument(action: &Action, scope: &Scope) -> Result<Value, StepError> {
    match action {
        Action::Function { with, .. } => render(with, scope),
        Action::Flow(nested) => nested_input(nested, scope),
        _ => unreachable!("{LINKED_BY_KIND}"),
    }
}

async fn call_mock_function(mocks: &Mocks, target: MockTarget, with: Value) -> Result<Json, StepError> {
    match mocks.answer(target, Value::object([("with", with)])).await {
        Ok(reply) => Ok(reply.body.into()),
        Err(TransportError::Unreachable(cause) | TransportError::Rejected(cause)) => {
            Err(StepError::from(cause).no_effect())
        }
        Err(TransportError::Lost(cause) | TransportError::Unusable(cause)) => {
            Err(StepError::from(cause).outcome_unknown())
        }
        Err(TransportError::Unread(cause)) => Err(StepError::from(cause).outcome_unknown()),
    }
}

/// Renders a `flow` action's `with`, and checks it against the nested file's `input`.
pub(super) fn nested_input(nested: &NestedFlow, scope: &Scope) -> Result<Value, StepError> {
    let mut input = checked_input(nested, scope)?;
    keep(&mut input);
    Ok(input)
}

fn checked_input(nested: &NestedFlow, scope: &Scope) -> Result<Value, StepError> {
    let given = nested.with.value.render(scope).map_err(|error| scope.permanent_error(error))?;
    let Some(file) = nested.file.get() else { return Ok(given) };
    // A field that `with` lists is null when what it copies was absent, so only a whole object passes its nulls on.
    let keeps_nulls = nested.with.value.as_expression().is_some() && !scope.snapshot.config.is_version_1;
    let checked = check_input(&file.inputs, &given);
    checked.map(|input| if keeps_nulls { input } else { without_nulls(&input) }).map_err(|error| {
        let mut integers = file.inputs.iter().filter(|(_, field)| field.kind == "integer");
        let has_fraction = integers.any(|(name, _)| given.field(name).is_some_and(Value::is_fraction));
        let help = if has_fraction { format!(" ({USE_INT_HINT})") } else { String::new() };
        scope.permanent_error(format!("for `{}`, {error}{help}", nested.path.value))
    })
}

/// Keeps a function's own error, so that its caller can downcast it, unless its message holds a secret.
fn masked_error(error: StepError, scope: &Scope) -> StepError {
    let message = error.to_string();
    if error.kind() != ErrorKind::Failed || scope.masker().mask(&message) == message {
        return error;
    }
    with_marks_of(&error, scope.masked_failure(&message).into())
}

fn masked_panic(panic: Box<dyn Any + Send>, scope: &Scope) -> Box<dyn Any + Send> {
    match panic.downcast::<String>() {
        Ok(message) => Box::new(scope.masked_failure(&message).message),
        // A `&'static str` was written before any secret was known.
        Err(other) => other,
    }
}
