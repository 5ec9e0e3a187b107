//! Starts the two listeners and the background tasks, and shuts them down in order.

mod builder;
mod opening;

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use stepweave::unstable::memory::record_metrics;
use stepweave_durable::StoreBuilder;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, timeout};

pub use self::builder::ServerBuilder;
use self::opening::Opening;
use crate::activity::SAMPLE_INTERVAL;
use crate::catalog::triggers_of;
use crate::error::ServerError;
use crate::listener::{Audience, Listener};
use crate::schedules::Schedules;
use crate::state::ServerState;
use crate::{admin, flow_api};

/// Clients keep idle connections open, so there are many more of them than requests in flight.
const CONNECTIONS_PER_REQUEST: usize = 16;
const MIN_CONNECTIONS: usize = 1024;
/// How long a shutdown waits to send the responses of the requests that it cancelled.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Serves flows on one address, and a dashboard on another, as tasks of the current Tokio runtime.
///
/// Dropping it stops it as a crash would.
pub struct Server {
    state: Arc<ServerState>,
    flow_api: Listener,
    admin: Listener,
    background_tasks: JoinSet<()>,
}

impl Server {
    /// Starts building a server for the flow files in a folder. Runs that must survive a crash are kept in the store.
    pub fn builder(folder: impl Into<PathBuf>, store: StoreBuilder) -> ServerBuilder {
        ServerBuilder::new(folder.into(), store)
    }

    fn start(state: ServerState, flow_api: TcpListener, admin: Opening, watch: bool) -> Self {
        let limits = state.limits;
        let state = Arc::new(state);
        let mut background_tasks = JoinSet::new();
        if watch {
            let state = Arc::clone(&state);
            background_tasks.spawn(async move { state.catalog.watch().await });
        }
        background_tasks.spawn(Schedules::start(Arc::clone(&state)).follow_reloads());
        background_tasks.spawn(keep_sampling(Arc::clone(&state)));
        let connections = limits.requests.saturating_mul(CONNECTIONS_PER_REQUEST).max(MIN_CONNECTIONS);
        Self {
            flow_api: Listener::spawn(
                flow_api,
                flow_api::handler(&state),
                Audience::Callers,
                connections,
                limits.read_timeout,
            ),
            admin: admin.end(admin::router(&state)),
            state,
            background_tasks,
        }
    }

    /// The address at which flows are served.
    pub fn address(&self) -> SocketAddr {
        self.state.address
    }

    /// The address at which the dashboard is served.
    pub fn admin_address(&self) -> SocketAddr {
        self.state.admin_address
    }

    /// Loads the files again. Runs under way finish on the version that they began with.
    ///
    /// # Errors
    ///
    /// If any file is wrong. The whole last good version is then still served, and the error is logged and shown on
    /// the dashboard.
    pub async fn reload(&self) -> Result<(), ServerError> {
        self.state.catalog.reload().await.map_err(ServerError::new)
    }

    /// Fails the readiness check from now on, and goes on serving. This gives a load balancer time to notice
    /// before a [`shutdown`](Self::shutdown).
    pub fn withdraw(&self) {
        self.state.withdrawn.cancel();
    }

    /// Stops accepting connections, and gives requests and stored runs `grace` to end. After that, stored runs are
    /// stopped where they are, for the next process to resume, and runs in memory are cancelled.
    pub async fn shutdown(mut self, grace: Duration) {
        let began = Instant::now();
        self.withdraw();
        self.background_tasks.abort_all();
        stepweave_durable::unstable::host::stop_listening(&self.state.store);
        let _ = timeout(grace, self.flow_api.close()).await;
        self.state.grace_expired.cancel();
        self.state.store.shutdown(grace.saturating_sub(began.elapsed())).await;
        let _ =
            timeout(FLUSH_TIMEOUT, async { tokio::join!(self.flow_api.close(), self.admin.close()) }).await;
    }
}

async fn keep_sampling(state: Arc<ServerState>) {
    let mut ticks = tokio::time::interval(SAMPLE_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        record_metrics(&state.memory);
        state.activity.drop_expired();
        state.activity.queues.sample(&state.catalog.current().generation, &state.store).await;
    }
}

/// A flow that a server serves.
pub struct ServedRoute {
    /// The flow's name.
    pub flow: String,
    /// The method and path that run the flow, such as `GET /users/{id}`, or its schedule, or both.
    pub route: String,
}

/// Lists the flows that the server is serving at this moment.
pub fn routes(server: &Server) -> Vec<ServedRoute> {
    let catalog = server.state.catalog.current();
    catalog
        .flows()
        .iter()
        .map(|file| ServedRoute { flow: file.flow.name().to_owned(), route: triggers_of(file) })
        .collect()
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("address", &self.address()).finish_non_exhaustive()
    }
}
