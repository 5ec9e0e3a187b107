//! The store's calls to Temporal's gRPC API. This file has the connection, and each submodule adds one group of calls.

mod actions;
mod attributes;
mod conditions;
mod connect;
mod health;
mod inspect;
mod listing;
mod records;
mod runs;
mod signals;
mod submit;
mod workflow;

use std::collections::HashMap;
use std::error::Error;
use std::fmt::Display;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use futures_util::future::BoxFuture;
use stepweave_durable::StoreError;
use stepweave_durable::unstable::backend::Clock;
use stepweave_durable::unstable::backend::errors::unavailable;
use temporalio_client::tonic::{Code, Request, Response, Status};
use temporalio_client::{Connection, ConnectionOptions};
use temporalio_common::protos::temporal::api::common::v1::{Payload, WorkflowExecution};
use temporalio_common::protos::temporal::api::enums::v1::TaskQueueKind;
use temporalio_common::protos::temporal::api::taskqueue::v1::TaskQueue;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

pub use self::runs::RunExecution;
pub use self::signals::Delivery;
pub use self::submit::{Submission, Submitted};
pub use self::workflow::QueryError;
use crate::address::Address;

/// The limit for every call but a long poll.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// Temporal ends a long poll well before this.
const LONG_POLL_TIMEOUT: Duration = Duration::from_secs(70);
/// A call that Temporal is too busy for is made again after about this long.
const BUSY_PAUSE: Duration = Duration::from_millis(200);
const UNREACHABLE: &str = "Temporal cannot be reached";
const NOT_SET_UP: &str = "Temporal is not set up for this store";
const NO_NAMESPACE: &str = "Temporal's namespace does not exist";

type Call<T, R> = for<'a> fn(&'a mut Connection, Request<T>) -> BoxFuture<'a, Result<Response<R>, Status>>;

pub struct TemporalClient {
    pub address: Address,
    pub clock: Clock,
    options: ConnectionOptions,
    /// Set by the first connection that succeeds, which reconnects by itself from then on.
    connection: OnceLock<Connection>,
    /// The connection of the SDK's worker, while that runs.
    pub worker_connection: watch::Sender<Option<Connection>>,
    /// The result of the latest health check.
    health: watch::Sender<Result<(), StoreError>>,
    /// The next health check is to look for the search attributes again.
    must_set_up: AtomicBool,
}

impl TemporalClient {
    /// Checks the settings, but does not connect yet.
    pub fn new(address: Address, clock: Clock) -> Result<Self, StoreError> {
        let options = connect::connection_options(&address)?;
        let health = watch::Sender::new(Err(unavailable(UNREACHABLE, "it has not been tried yet")));
        Ok(Self {
            address,
            clock,
            options,
            connection: OnceLock::new(),
            worker_connection: watch::Sender::new(None),
            health,
            must_set_up: AtomicBool::new(false),
        })
    }

    pub async fn call<T, R>(&self, call: Call<T, R>, request: T) -> Result<R, Status> {
        self.call_within(CALL_TIMEOUT, call, request).await
    }

    pub async fn long_poll<T, R>(&self, call: Call<T, R>, request: T) -> Result<R, Status> {
        self.call_within(LONG_POLL_TIMEOUT, call, request).await
    }

    /// Makes a call again while Temporal is too busy for it, for at most `max_wait`. Temporal limits the rate of searches,
    /// and how many queries and updates one workflow may have at once.
    async fn call_when_free<T: Clone, R>(
        &self,
        max_wait: Duration,
        limit: Duration,
        call: Call<T, R>,
        request: T,
    ) -> Result<R, Status> {
        let give_up_at = Instant::now() + max_wait;
        loop {
            match self.call_within(limit, call, request.clone()).await {
                Err(status) if status.code() == Code::ResourceExhausted && Instant::now() < give_up_at => {
                    sleep(BUSY_PAUSE.mul_f64(0.5 + rand::random::<f64>())).await;
                }
                response => return response,
            }
        }
    }

    async fn call_within<T, R>(&self, limit: Duration, call: Call<T, R>, request: T) -> Result<R, Status> {
        let connection = self.connection.get().ok_or_else(|| Status::unavailable("not connected"))?.clone();
        call_on(connection, limit, call, request).await
    }

    pub fn namespace(&self) -> String {
        self.address.namespace.clone()
    }

    pub fn identity(&self) -> String {
        self.options.identity.clone()
    }

    /// Turns a failed call into the error that the store's caller gets.
    pub fn store_error(&self, status: Status) -> StoreError {
        let public_message = match status.code() {
            _ if lacks_namespace(&status) => NO_NAMESPACE,
            Code::Unauthenticated | Code::PermissionDenied => "Temporal refuses this server's credentials",
            Code::ResourceExhausted => "Temporal is overloaded",
            Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled | Code::Unknown => UNREACHABLE,
            _ => "Temporal refuses a request",
        };
        let causes = status.source().map(|source| format!(": {}", error_chain(source))).unwrap_or_default();
        unavailable(public_message, format!("{}: {}{causes}", self.address.host, status.message()))
    }
}

async fn call_on<T, R>(
    mut connection: Connection,
    limit: Duration,
    call: Call<T, R>,
    request: T,
) -> Result<R, Status> {
    let mut request = Request::new(request);
    request.set_timeout(limit);
    match tokio::time::timeout(limit, call(&mut connection, request)).await {
        Ok(Ok(response)) => Ok(response.into_inner()),
        // Temporal's code for a missing namespace is that for a missing workflow, and the two must not be confused.
        Ok(Err(status)) if lacks_namespace(&status) => {
            Err(Status::with_details(Code::Unavailable, status.message(), status.details().to_vec().into()))
        }
        Ok(Err(status)) => Err(status),
        Err(_) => Err(Status::deadline_exceeded(format!("no answer in {} s", limit.as_secs()))),
    }
}

/// Whether a call failed because the namespace does not exist, or is being deleted.
fn lacks_namespace(status: &Status) -> bool {
    let details = String::from_utf8_lossy(status.details());
    ["NamespaceNotFoundFailure", "NamespaceInvalidStateFailure"]
        .iter()
        .any(|failure| details.contains(&format!("temporal.api.errordetails.v1.{failure}")))
}

pub fn task_queue(name: String) -> Option<TaskQueue> {
    Some(TaskQueue { name, kind: TaskQueueKind::Normal.into(), ..TaskQueue::default() })
}

/// Temporal takes an empty run id to mean the workflow's latest execution.
fn latest_execution(workflow_id: String) -> WorkflowExecution {
    WorkflowExecution { workflow_id, run_id: String::new() }
}

fn payload_map<const N: usize>(named: [(&str, Payload); N]) -> HashMap<String, Payload> {
    named.map(|(name, value)| (name.to_owned(), value)).into()
}

fn unreadable_run(cause: impl Display) -> StoreError {
    unavailable("a run in Temporal cannot be read", cause)
}

/// Formats an error with its causes, leaving out any cause that the text includes already.
pub fn error_chain(error: &dyn Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |&error| error.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
