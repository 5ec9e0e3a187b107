//! A server's settings, and the checks on them when it starts.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use stepweave::unstable::memory::record_metrics;
use stepweave_durable::unstable::file::{made_on_demand, make_file};
use stepweave_durable::{Store, StoreBuilder};
use stepweave_file::Loader;
use stepweave_file::unstable::serving::{Descriptor, observed};
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::CancellationToken;

use super::Server;
use super::opening::Opening;
use crate::activity::Activity;
use crate::admission::Admission;
use crate::catalog::{Catalog, CatalogError, LiveCatalog};
use crate::error::{Cause, ListenError, ServerError};
use crate::origins::AllowedOrigins;
use crate::state::{Limits, RenderMetrics, ServerState};
use crate::token::Token;

/// How many connections the system holds until they are accepted. It is large so that a burst is not reset.
const BACKLOG: u32 = 4096;

/// The settings of a [`Server`], from [`Server::builder`].
#[must_use = "a builder does nothing until it is started"]
pub struct ServerBuilder {
    folder: PathBuf,
    store: StoreBuilder,
    loader: Loader,
    listen: String,
    admin: String,
    token: Option<String>,
    admin_token: Option<String>,
    cors: Vec<String>,
    limits: Limits,
    watch: bool,
    metrics: Option<RenderMetrics>,
}

impl ServerBuilder {
    pub(super) fn new(folder: PathBuf, store: StoreBuilder) -> Self {
        Self {
            folder,
            store,
            loader: Loader::new(),
            listen: "127.0.0.1:8080".into(),
            admin: "127.0.0.1:9090".into(),
            token: None,
            admin_token: None,
            cors: Vec::new(),
            limits: Limits { requests: 1024, body_size: 1 << 20, read_timeout: Duration::from_secs(10) },
            watch: true,
            metrics: None,
        }
    }

    /// Sets the loader that gives flow files their environment, functions and limits. Stored runs use it too, and
    /// requests and answers are charged to its [budget for memory](Loader::memory).
    pub fn loader(mut self, loader: Loader) -> Self {
        self.loader = loader;
        self
    }

    /// Sets the address at which flows are served. The default is `127.0.0.1:8080`.
    pub fn listen(mut self, address: impl Into<String>) -> Self {
        self.listen = address.into();
        self
    }

    /// Sets the address of the dashboard, metrics and health checks. The default is `127.0.0.1:9090`. An address
    /// beyond loopback needs an [`admin_token`](Self::admin_token).
    pub fn admin(mut self, address: impl Into<String>) -> Self {
        self.admin = address.into();
        self
    }

    /// Refuses requests for flows unless they have this bearer token.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.token = Some(token.into());
        self
    }

    /// Refuses requests to the admin address unless they have this token. The health checks need no token.
    pub fn admin_token(mut self, token: impl Into<String>) -> Self {
        self.admin_token = Some(token.into());
        self
    }

    /// Lets the pages of this origin, such as `https://shop.example`, run flows from a browser and read the answers.
    /// Call it once for each origin. `*` allows all, but their pages cannot read an answer to a request with cookies.
    ///
    /// By default, another origin's page is answered 403, unless it sends a `GET` to a flow that only reads.
    pub fn cors(mut self, origin: impl Into<String>) -> Self {
        self.cors.push(origin.into());
        self
    }

    /// Limits the requests in flight at once. A request over the limit is answered 503. The default is 1,024.
    pub fn max_requests(mut self, requests: usize) -> Self {
        self.limits.requests = requests;
        self
    }

    /// Limits the bytes of a request's body. A larger body is answered 413. The default is 1 MiB.
    pub fn max_body_size(mut self, bytes: usize) -> Self {
        self.limits.body_size = bytes;
        self
    }

    /// Limits the time that a request's head may take to arrive, and then the time for its body. A slower request is
    /// answered 408. The default is 10 seconds.
    pub fn read_timeout(mut self, limit: Duration) -> Self {
        self.limits.read_timeout = limit;
        self
    }

    /// Sets whether the files are reloaded when they change, as they are by default.
    pub fn watch(mut self, watch: bool) -> Self {
        self.watch = watch;
        self
    }

    /// Serves the Prometheus text that `render` returns at `/metrics`. The server installs no recorder of its own.
    pub fn metrics(mut self, render: impl Fn() -> String + Send + Sync + 'static) -> Self {
        self.metrics = Some(Box::new(render));
        self
    }

    /// Loads the files, binds both addresses, and opens the store, which resumes its runs. A SQLite store that has no
    /// file is given one only if a flow needs it, or else when a request or a reload first does.
    ///
    /// # Errors
    ///
    /// If the files cannot be loaded, an address cannot be bound, the store cannot be opened, or a setting is invalid.
    /// No run has been resumed in that case.
    pub async fn start(self) -> Result<Server, ServerError> {
        self.try_start().await.map_err(ServerError::new)
    }

    async fn try_start(self) -> Result<Server, Cause> {
        let Self { limits, metrics, .. } = self;
        if limits.requests == 0 || limits.read_timeout.is_zero() {
            return Err(Cause::ZeroLimit);
        }
        let token = self.token.map(|text| Token::new(&text, "the token")).transpose()?;
        let admin_token = self.admin_token.map(|text| Token::new(&text, "the admin token")).transpose()?;
        metrics::describe_counter!(
            "stepweave_requests_refused_total",
            "Requests that were turned away before any run began."
        );
        metrics::describe_gauge!(
            "stepweave_reload_failed",
            "1 while the files cannot be loaded, so that older ones are served."
        );
        let origins = AllowedOrigins::new(&self.cors)?;
        let memory = self.loader.memory_budget();
        let activity = Arc::new(Activity::new(memory.limit()));
        let observer = Arc::clone(&activity);
        let loader = observed(self.loader, move |report| observer.record(report));
        let catalog = LiveCatalog::open(self.folder, loader.clone(), token.is_some()).await?;
        let flow_api = bind(&self.listen, Exposure::AnyAddress).await?;
        let admin_exposure =
            if admin_token.is_some() { Exposure::AnyAddress } else { Exposure::LoopbackOnly };
        let admin = bind(&self.admin, admin_exposure).await?;
        let limit = bytesize::ByteSize(memory.limit() as u64);
        tracing::info!(target: "stepweave::server", %limit, "the budget for memory is set");
        // A request has a connection from its caller, and at least one to a backend.
        Descriptor::warn_if_fewer_than(limits.requests.saturating_mul(2), "--max-requests");
        let metrics = metrics.map(|render| {
            let memory = memory.clone();
            Box::new(move || {
                record_metrics(&memory);
                render()
            }) as RenderMetrics
        });
        let admin_address = admin.local_addr()?;
        let admin = Opening::begin(admin, limits.read_timeout);
        let store = match open_store(self.store.loader(&loader), &catalog.current()).await {
            Ok(store) => store,
            Err(cause) => {
                admin.abandon().await;
                return Err(cause);
            }
        };
        let state = ServerState {
            catalog: catalog.with_store(store.clone()),
            store,
            activity,
            admission: Admission::new(limits.requests),
            limits,
            memory,
            token,
            admin_token,
            origins,
            metrics,
            address: flow_api.local_addr()?,
            admin_address,
            withdrawn: CancellationToken::new(),
            grace_expired: CancellationToken::new(),
        };
        Ok(Server::start(state, flow_api, admin, self.watch))
    }
}

async fn open_store(store: StoreBuilder, catalog: &Catalog) -> Result<Store, Cause> {
    let store = made_on_demand(store).open().await?;
    if let Some(file) = catalog.stored_flow() {
        let no_store = |error| Arc::new(CatalogError::NoStore { file: file.path.clone(), error });
        make_file(&store).await.map_err(no_store)?;
    }
    Ok(store)
}

#[derive(PartialEq)]
enum Exposure {
    AnyAddress,
    LoopbackOnly,
}

async fn bind(address: &str, exposure: Exposure) -> Result<TcpListener, Cause> {
    try_bind(address, exposure).await.map_err(|reason| Cause::Listen { address: address.into(), reason })
}

async fn try_bind(address: &str, exposure: Exposure) -> Result<TcpListener, ListenError> {
    let resolved = tokio::net::lookup_host(address).await?;
    // `localhost` resolves to both IPv4 and IPv6. IPv4 is preferred, since more clients can reach it.
    let address = resolved.min_by_key(|address| address.is_ipv6()).ok_or(ListenError::Unresolved)?;
    if exposure == Exposure::LoopbackOnly && !address.ip().to_canonical().is_loopback() {
        return Err(ListenError::NeedsToken);
    }
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    // On Windows, this option would let a second server take the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    Ok(socket.listen(BACKLOG)?)
}

/// Leaves out the tokens.
impl fmt::Debug for ServerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerBuilder").field("folder", &self.folder).finish_non_exhaustive()
    }
}
