//! Collects a store's settings and its sources of programs, and opens its backend with them.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use stepweave::{Data, Flow, MemoryBudget};
use tokio::sync::Semaphore;

use crate::backend::{Backend, BackendSetup, OpenBackend, StoreConfig};
use crate::clock::Clock;
use crate::error::StoreError;
use crate::gauge;
use crate::program::Programs;
use crate::sqlite::{SqliteBackend, SqliteFile};
use crate::store::Store;
use crate::typed::{Registered, Registry, ValueTypes};

/// How many runs operators can look at at the same moment. Each look may hold a journal in memory.
const MAX_INSPECTIONS: usize = 4;

/// Sets a [`Store`] up. Register every flow first, since opening it resumes their runs.
#[must_use = "a builder does nothing until it is opened"]
pub struct StoreBuilder {
    pub(crate) backend: BackendChoice,
    config: StoreConfig,
    value_types: ValueTypes,
    registry: Registry,
    #[cfg(feature = "files")]
    pub(crate) files: Arc<crate::file_source::FileSource>,
    pub(crate) clock: Clock,
    memory: Option<MemoryBudget>,
}

pub(crate) enum BackendChoice {
    Sqlite(SqliteFile),
    Other(OpenBackend),
}

impl Store {
    /// Begins a store in one SQLite file, which one process has open at a time.
    pub fn sqlite(path: impl Into<PathBuf>) -> StoreBuilder {
        StoreBuilder::new(BackendChoice::Sqlite(SqliteFile {
            path: path.into(),
            is_made_on_demand: false,
            commit_hook: None,
        }))
    }
}

/// Begins a store on a backend other than SQLite.
pub fn builder_with_backend(open: OpenBackend) -> StoreBuilder {
    StoreBuilder::new(BackendChoice::Other(open))
}

impl StoreBuilder {
    fn new(backend: BackendChoice) -> Self {
        Self {
            backend,
            config: StoreConfig { in_flight: 256, backlog: 100_000, retention: None, recover: true },
            value_types: ValueTypes::default(),
            registry: Registry::default(),
            #[cfg(feature = "files")]
            files: Arc::default(),
            clock: Clock::default(),
            memory: None,
        }
    }

    /// How many runs of each flow are under way at once. The others are queued on disk, in order. The default is 256.
    pub fn in_flight(mut self, runs: usize) -> Self {
        self.config.in_flight = runs;
        self
    }

    /// How many runs of each flow may be queued. Further runs are refused. The default is 100,000.
    ///
    /// [Waiting](crate::RunStatus::Waiting) runs count neither here nor against [`in_flight`](Self::in_flight).
    pub fn backlog(mut self, runs: usize) -> Self {
        self.config.backlog = runs;
        self
    }

    /// How long a run and its key are kept once it has ended. The default is 7 days. Stuck runs never expire.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.config.retention = Some(retention);
        self
    }

    /// Whether opening the store resumes all its unfinished runs, as it does by default. If not, each run is left
    /// until it is waited for or cancelled.
    pub fn recover(mut self, recover: bool) -> Self {
        self.config.recover = recover;
        self
    }

    /// The budget that the store's runs and their journals are charged to. The default is that of the store's loader,
    /// or else the [process's](MemoryBudget::default).
    pub fn memory(mut self, budget: &MemoryBudget) -> Self {
        self.memory = Some(budget.clone());
        self
    }

    /// Lets the steps of flows that are registered after this return a `T`, a `Vec<T>` or an `Option<T>`, which
    /// is kept as JSON.
    ///
    /// Each value is read back at once, and one that the JSON would alter, such as a NaN, fails its step.
    ///
    /// A `#[serde(skip)]` field escapes that check. On SQLite, later steps get the field as the step returned it until
    /// the process stops. After a restart, and on Temporal, they get its default.
    ///
    /// Numbers, `bool`, `()`, `String`, `serde_json::Value` and a flow's own input and output need no such call.
    pub fn value<T: Serialize + DeserializeOwned + 'static>(mut self) -> Self {
        self.value_types.add::<T>();
        self
    }

    /// Makes a flow known, so that it can be submitted and its unfinished runs can be resumed.
    ///
    /// A run is resumed only on a flow with the name, [version](stepweave::FlowBuilder::version) and graph that it
    /// began with. After changing a graph or the type of a value, raise the version, and register the old flow as
    /// well until its runs have ended.
    ///
    /// # Errors
    ///
    /// If a step's value is of a type that was not given to [`value`](Self::value), or a flow with this name,
    /// version and graph is registered already.
    pub fn register<I, O>(&mut self, flow: &Flow<I, O>) -> Result<Registered<I>, StoreError>
    where
        I: Data + Serialize + DeserializeOwned,
        O: Data + Serialize + DeserializeOwned,
    {
        self.registry.register(flow, &self.value_types)
    }

    /// Opens the store, making it if there is none. Its runs are tasks of the current Tokio runtime.
    ///
    /// # Errors
    ///
    /// If the file is in use, is not a store, is damaged or is from a later release. It is left as it was. A large file
    /// is not read whole, so most damage to it is reported only by the call that meets it, or by [`Store::check`].
    pub async fn open(self) -> Result<Store, StoreError> {
        if self.config.in_flight == 0 {
            return Err(StoreError::invalid("`in_flight` must be at least 1"));
        } else if tokio::runtime::Handle::try_current().is_err() {
            return Err(StoreError::invalid("a store must be opened inside a Tokio runtime"));
        }
        gauge::describe();
        let programs = Arc::new(Programs(vec![
            Arc::new(self.registry),
            #[cfg(feature = "files")]
            self.files.clone(),
        ]));
        #[cfg(feature = "files")]
        let memory = self.memory.unwrap_or_else(|| self.files.memory_budget());
        #[cfg(not(feature = "files"))]
        let memory = self.memory.unwrap_or_default();
        let setup =
            BackendSetup { config: self.config, programs: Arc::clone(&programs), clock: self.clock.clone() };
        let backend: Arc<dyn Backend> = match self.backend {
            BackendChoice::Sqlite(file) => Arc::new(SqliteBackend::open(file, setup, memory.clone()).await?),
            BackendChoice::Other(open) => open(setup).await?,
        };
        #[cfg(feature = "files")]
        self.files.signals.connect(&backend, &programs);
        Ok(Store {
            backend,
            programs,
            clock: self.clock,
            inspections: Arc::new(Semaphore::new(MAX_INSPECTIONS)),
            memory,
            #[cfg(feature = "files")]
            files: self.files,
        })
    }
}

impl fmt::Debug for StoreBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("StoreBuilder");
        if let BackendChoice::Sqlite(SqliteFile { path, .. }) = &self.backend {
            fields.field("path", path);
        }
        fields.finish_non_exhaustive()
    }
}
