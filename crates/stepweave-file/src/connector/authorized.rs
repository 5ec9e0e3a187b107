//! Makes the attempts of a call whose service has `auth`: log in, send, and send once more after a 401.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use stepweave::unstable::compiler::with_marks_of;
use stepweave::unstable::connector::rejected_error;
use stepweave::{Context, ErrorKind, StepError};
use tokio::time::timeout_at;

use super::{LinkedCall, shortly_before};
use crate::auth::{Credentials, Login, LoginError};
use crate::digest::Digester;
use crate::failure::Failure;
use crate::json::Json;
use crate::offload::WorkLimits;
use crate::scope::Scope;

pub(crate) struct AuthorizedCall {
    pub call: Box<dyn LinkedCall>,
    pub login: Arc<Login>,
}

impl LinkedCall for AuthorizedCall {
    fn attempt<'a>(&'a self, cx: &'a Context, scope: &'a Scope) -> BoxFuture<'a, Result<Json, StepError>> {
        Box::pin(async move {
            let first = self.log_in(None, cx, scope).await?;
            let result = self.send(&first, cx, scope).await;
            if !is_unauthorized(&result) || !self.login.can_replace(&first) {
                return result;
            }
            let second = self.log_in(Some(&first), cx, scope).await?;
            let result = self.send(&second, cx, scope).await;
            if is_unauthorized(&result) {
                self.login.note_second_refusal();
            }
            result
        })
    }

    /// The login stands for its credentials, so that renewing them empties no cache.
    fn add_to_cache_key(&self, key: &mut Digester, cx: &Context, scope: &Scope) -> Result<(), StepError> {
        key.add(self.login.id);
        self.call.add_to_cache_key(key, cx, scope)
    }
}

impl AuthorizedCall {
    async fn log_in(
        &self,
        refused: Option<&Arc<Credentials>>,
        cx: &Context,
        scope: &Scope,
    ) -> Result<Arc<Credentials>, StepError> {
        let credentials = self.login.credentials(refused);
        let result = match cx.deadline() {
            Some(deadline) => timeout_at(shortly_before(deadline), credentials)
                .await
                .unwrap_or_else(|_| Err(LoginError::new("the step's time ran out first", false))),
            None => credentials.await,
        };
        result.map_err(|cause| {
            let message = format!("could not log in to the service `{}`: {cause}", self.login.service);
            let failure = scope.masked_failure(&message);
            let error = if cause.is_rejected { rejected_error(failure) } else { failure.into() }.no_effect();
            let error = if cause.is_permanent { error.permanent() } else { error };
            match cause.retry_after {
                Some(pause) => error.with_retry_after(pause),
                None => error,
            }
        })
    }

    /// The scope's maskers take the credentials out of an error's message and body. The rest is masked here.
    async fn send(
        &self,
        credentials: &Arc<Credentials>,
        cx: &Context,
        scope: &Scope,
    ) -> Result<Json, StepError> {
        let scope = scope.clone().with(|extras| extras.credentials = Some(Arc::clone(credentials)));
        match self.call.attempt(cx, &scope).await {
            Ok(mut reply) => {
                reply.head.iter_mut().for_each(|head| credentials.mask_head(head));
                let masking = scope.compute(
                    &reply.value,
                    || WorkLimits::within(cx).owed(),
                    |scope, value| {
                        Json::kept(match scope.credentials() {
                            Some(credentials) => credentials.mask_value(value.clone()),
                            None => value.clone(),
                        })
                    },
                );
                let Json { value, hold, .. } =
                    masking.await.map_err(|stopped| stopped.after_reply(&scope))?;
                Ok(Json { value, hold: hold.or(reply.hold), ..reply })
            }
            Err(error) => {
                let Some(mut failure) = error.downcast_ref::<Failure>().cloned() else { return Err(error) };
                failure.head.iter_mut().for_each(|head| credentials.mask_head(head));
                let is_rejected = error.kind() == ErrorKind::Rejected;
                Err(with_marks_of(&error, if is_rejected { rejected_error(failure) } else { failure.into() }))
            }
        }
    }
}

/// Whether the backend refused the credentials and did nothing. A 401 that follows a write, as after a 303, is marked
/// as an unknown outcome, and must not bring a second send.
fn is_unauthorized(result: &Result<Json, StepError>) -> bool {
    result.as_ref().is_err_and(|error| {
        error.downcast_ref().and_then(Failure::status) == Some(401) && !error.is_outcome_unknown()
    })
}
