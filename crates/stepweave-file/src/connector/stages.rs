//! Does the stages of an attempt that only compute, on whichever thread their cost calls for.
//!
//! A write that the engine's timeout cuts off has an unknown outcome. So the heavy work of a write gives up shortly
//! before that, and says what is known: nothing was sent, or the status has told.

use std::sync::Arc;

use stepweave::StepError;
use stepweave::unstable::memory::MemoryError;
use stepweave_expr::{Hold, Value};

use super::{Attempt, CallDefinition, CallError, Connector, ErrorClass, TransportError};
use crate::json::Json;
use crate::memory::hold_work;
use crate::offload::{Stopped, Unfinished, WorkLimits};

impl Attempt<'_> {
    /// Like [`Scope::finish`](crate::scope::Scope::finish), for work that needs the attempt.
    pub async fn finish<T: Send + 'static>(
        &self,
        unfinished: Unfinished,
        limits: WorkLimits,
        mut work: impl FnMut(&Attempt<'_>) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let (cx, effect, role) = (self.cx.clone(), self.effect, self.role);
        self.scope
            .finish(unfinished, limits, move |scope| work(&Attempt { cx: &cx, scope, effect, role }))
            .await
    }
}

/// The hold counts the request's memory.
pub(super) async fn render_request<C: Connector>(
    connector: &Arc<C>,
    endpoint: &Arc<C::Endpoint>,
    attempt: &Attempt<'_>,
) -> Result<(C::Request, Option<Hold>), StepError> {
    let render = |connector: &C, endpoint: &C::Endpoint, attempt: &Attempt<'_>| {
        let request =
            connector.render(endpoint, attempt).map_err(|error| attempt.scope.permanent_error(error))?;
        Ok((request, hold_work()))
    };
    let unfinished = match attempt.scope.in_place(|| render(connector, endpoint, attempt)) {
        Ok(rendered) => return rendered,
        Err(unfinished) => unfinished,
    };
    let (connector, endpoint) = (Arc::clone(connector), Arc::clone(endpoint));
    let _unsent = attempt.is_write().then(|| attempt.scope.account().unsent(attempt.cx));
    let rendering =
        Box::pin(attempt.finish(unfinished, attempt.work_limits(), move |attempt| {
            render(&connector, &endpoint, attempt)
        }));
    rendering.await.map_err(|stopped| stopped.before_sending(attempt.scope))?
}

pub(crate) async fn interpret_reply<C: Connector>(
    connector: &Arc<C>,
    request: &C::Request,
    mut reply: C::Reply,
    attempt: &Attempt<'_>,
) -> Result<Json, Box<CallError>> {
    let unfinished = match attempt.scope.in_place(|| connector.interpret(request, &mut reply, attempt)) {
        Ok(result) => return result,
        Err(unfinished) => unfinished,
    };
    Box::pin(interpret_heavy_reply(unfinished, connector, request, reply, attempt)).await
}

async fn interpret_heavy_reply<C: Connector>(
    unfinished: Unfinished,
    connector: &Arc<C>,
    request: &C::Request,
    mut reply: C::Reply,
    attempt: &Attempt<'_>,
) -> Result<Json, Box<CallError>> {
    let (without_body, head) = (C::without_body(&reply), C::head(&reply).cloned());
    let (owned_connector, owned_request) = (Arc::clone(connector), request.clone());
    let interpret =
        move |attempt: &Attempt<'_>| owned_connector.interpret(&owned_request, &mut reply, attempt);
    let stopped = match attempt.finish(unfinished, attempt.work_limits_with_reply(), interpret).await {
        Ok(result) => return result,
        Err(stopped) => stopped,
    };
    // An accepted status is no success without its value. A read that was rejected can simply be made again.
    let is_rejected =
        !attempt.is_write() && matches!(stopped, Stopped::OutOfMemory(MemoryError::Busy { .. }));
    let interpreted = without_body.filter(|_| !is_rejected).and_then(|mut reply| {
        attempt.scope.in_place(|| connector.interpret(request, &mut reply, attempt)).ok()
    });
    Err(interpreted.and_then(Result::err).unwrap_or_else(|| {
        Box::new(match stopped {
            Stopped::OutOfTime => CallError::new(
                ErrorClass::Timeout { may_be_applied: true },
                "timed out while its reply was read".into(),
            ),
            Stopped::OutOfMemory(error) => CallError {
                head: head.filter(|_| attempt.is_write()),
                ..TransportError::without_memory(error, !attempt.is_write()).into()
            },
        })
    }))
}

/// Makes the most of a write whose status is a success, and whose reply there was no memory for. If nothing needs the
/// reply, the write has succeeded. Otherwise it stays an error that is undone, and its message says that it was applied.
pub(super) fn settle_unread(
    mut error: Box<CallError>,
    call: &impl CallDefinition,
    is_value_used: bool,
) -> Result<Json, Box<CallError>> {
    // With a `fail_when`, the status alone does not tell.
    let is_settled = matches!(error.class, ErrorClass::Unread { .. }) && call.fail_when().is_none();
    match error.head.as_ref().map(|head| head.status) {
        Some(status @ 200..300) if is_settled && is_value_used => {
            error.description =
                format!("was applied, as it was answered {status}, but {}", error.description);
            Err(error)
        }
        Some(200..300) if is_settled => Ok(Json { head: error.head.map(Arc::new), ..Value::Null.into() }),
        _ => Err(error),
    }
}
