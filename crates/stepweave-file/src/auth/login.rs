//! Fetches a service's credentials once for all runs, and renews them.
//!
//! A login runs on a Tokio task of its own, so it depends on no run's time limit, and no run's leaving stops it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::BoxFuture;
use stepweave_expr::Value;
use tokio::sync::watch;
use tokio::time::Instant;

use super::Credentials;
use crate::digest::Digest;

/// Credentials are renewed in the last quarter of their life, and are not sent in its last tenth, within these bounds.
const MAX_RENEWAL_MARGIN: Duration = Duration::from_secs(300);
const MAX_EXPIRY_MARGIN: Duration = Duration::from_secs(30);

/// The pause after a failed login doubles from the first to the longest, unless the backend asks for more.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_REQUESTED_PAUSE: Duration = Duration::from_secs(60);

/// For how long a 401 brings no login, once new credentials have been refused too.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(1);

type Fetch = Box<dyn Fn() -> BoxFuture<'static, Result<Grant, LoginError>> + Send + Sync>;
type LoginResult = Result<Arc<Credentials>, LoginError>;

pub(crate) struct Login {
    pub service: Arc<str>,
    /// Identifies the login's settings, with the environment filled in.
    pub id: Digest,
    /// `None` if the file gives the credentials themselves.
    fetch: Option<Fetch>,
    state: Mutex<State>,
}

/// What a login brings.
pub(crate) struct Grant {
    pub credentials: Credentials,
    /// `None` means that they last until a backend refuses them.
    pub lifetime: Option<Duration>,
}

/// Why a login has failed. Its message is free of secrets.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub(crate) struct LoginError {
    pub message: String,
    /// Whether another try would fail too, as with a wrong password.
    pub is_permanent: bool,
    /// Whether this process had no memory or descriptor for it.
    pub is_rejected: bool,
    pub retry_after: Option<Duration>,
}

#[derive(Default)]
struct State {
    current: Option<Current>,
    in_flight: Option<watch::Receiver<Option<LoginResult>>>,
    failed: Option<Failed>,
    ignores_refusals_until: Option<Instant>,
}

struct Current {
    credentials: Arc<Credentials>,
    renew_at: Option<Instant>,
    usable_until: Option<Instant>,
}

/// The last login, which failed. None begins before `until`.
struct Failed {
    error: LoginError,
    pause: Duration,
    until: Instant,
}

impl LoginError {
    pub fn new(message: impl Into<String>, is_permanent: bool) -> Self {
        Self { message: message.into(), is_permanent, is_rejected: false, retry_after: None }
    }
}

/// Reads an `expires_in`: seconds as a number or as text, or a time such as `1h`. Some servers write 0 for no expiry.
pub(crate) fn lifetime(expires_in: Option<&Value>) -> Result<Option<Duration>, LoginError> {
    let Some(expires_in) = expires_in.filter(|value| !value.is_null()) else { return Ok(None) };
    let text = expires_in.to_text();
    let time = match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => Some(humantime::parse_duration(&text).map_err(|_| {
            LoginError::new(
                format!("its `expires_in` must be seconds, but it is {}", expires_in.kind()),
                true,
            )
        })?),
    };
    Ok(time.filter(|time| !time.is_zero()))
}

impl Login {
    pub fn fixed(service: Arc<str>, id: Digest, credentials: Credentials) -> Self {
        let current = Current { credentials: Arc::new(credentials), renew_at: None, usable_until: None };
        Self {
            service,
            id,
            fetch: None,
            state: Mutex::new(State { current: Some(current), ..State::default() }),
        }
    }

    pub fn fetching<F>(service: Arc<str>, id: Digest, fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Grant, LoginError>> + Send + 'static,
    {
        Self { service, id, fetch: Some(Box::new(move || Box::pin(fetch()))), state: Mutex::default() }
    }

    /// Gives credentials other than those that were `refused`. It waits for a login only if there are none to use.
    pub async fn credentials(self: &Arc<Self>, refused: Option<&Arc<Credentials>>) -> LoginResult {
        let mut login = {
            let mut state = self.state();
            let is_past = |time: Option<Instant>| time.is_some_and(|time| time <= Instant::now());
            let usable = state.current.as_ref().filter(|current| {
                !is_past(current.usable_until) && !refused.is_some_and(|refused| current.is(refused))
            });
            if let Some(current) = usable {
                let credentials = Arc::clone(&current.credentials);
                if is_past(current.renew_at) {
                    // Nobody waits for this renewal. If it fails, that is logged and a later call begins another.
                    drop(self.join_or_begin(&mut state));
                }
                return Ok(credentials);
            }
            self.join_or_begin(&mut state)?
        };
        let ended = login.wait_for(Option::is_some).await.ok().and_then(|result| result.clone());
        ended.unwrap_or_else(|| Err(LoginError::new("the login was stopped", false)))
    }

    /// Whether there may be other credentials than those that a backend has `refused`.
    pub fn can_replace(&self, refused: &Arc<Credentials>) -> bool {
        let state = self.state();
        let is_replaced = !state.current.as_ref().is_some_and(|current| current.is(refused));
        self.fetch.is_some()
            && (is_replaced || state.ignores_refusals_until.is_none_or(|until| until <= Instant::now()))
    }

    /// Records that new credentials were refused too, so that a backend which refuses all brings no flood of logins.
    pub fn note_second_refusal(&self) {
        self.state().ignores_refusals_until = Some(Instant::now() + PAUSE_AFTER_REFUSAL);
    }

    fn join_or_begin(
        self: &Arc<Self>,
        state: &mut State,
    ) -> Result<watch::Receiver<Option<LoginResult>>, LoginError> {
        // The channel is closed if the login has panicked, or its runtime has shut down.
        if let Some(login) = state.in_flight.as_ref().filter(|login| login.has_changed().is_ok()) {
            return Ok(login.clone());
        }
        let began = Instant::now();
        if let Some(Failed { error, until, .. }) = state.failed.as_ref().filter(|failed| began < failed.until)
        {
            return Err(LoginError { retry_after: Some(*until - began), ..error.clone() });
        }
        let fetching = self.fetch.as_ref().expect("fixed credentials never expire, and are never replaced")();
        let (sender, receiver) = watch::channel(None);
        let login = Arc::clone(self);
        tokio::spawn(async move {
            let result = login.record(fetching.await, began);
            if let Err(error) = &result {
                tracing::warn!(target: "stepweave::auth", service = &*login.service, %error, "could not log in to a service");
            }
            sender.send_replace(Some(result));
        });
        Ok(state.in_flight.insert(receiver).clone())
    }

    /// A lifetime counts from when the login `began`, since the issuer's clock may have started at any time after that.
    fn record(&self, result: Result<Grant, LoginError>, began: Instant) -> LoginResult {
        let mut state = self.state();
        state.in_flight = None;
        let last_failure = state.failed.take();
        match result {
            Ok(Grant { credentials, lifetime }) => {
                let credentials = Arc::new(match &state.current {
                    Some(old) => credentials.replacing(&old.credentials),
                    None => credentials,
                });
                let before_expiry = |share: u32, most: Duration| {
                    lifetime.and_then(|life| began.checked_add(life - (life / share).min(most)))
                };
                state.current = Some(Current {
                    credentials: Arc::clone(&credentials),
                    renew_at: before_expiry(4, MAX_RENEWAL_MARGIN),
                    usable_until: before_expiry(10, MAX_EXPIRY_MARGIN),
                });
                Ok(credentials)
            }
            Err(error) => {
                let pause = last_failure.map_or(FIRST_PAUSE, |last| (last.pause * 2).min(LONGEST_PAUSE));
                let wait = pause.max(error.retry_after.unwrap_or_default().min(LONGEST_REQUESTED_PAUSE));
                let error = LoginError { retry_after: Some(wait), ..error };
                state.failed = Some(Failed { error: error.clone(), pause, until: Instant::now() + wait });
                Err(error)
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Current {
    fn is(&self, credentials: &Arc<Credentials>) -> bool {
        Arc::ptr_eq(&self.credentials, credentials)
    }
}
