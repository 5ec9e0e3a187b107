//! Reloads the flows while they are being served. A reload replaces the whole catalog, or none of it.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::{Duration, Instant, SystemTime};

use stepweave::BreakerState;
use stepweave_durable::Store;
use stepweave_file::Loader;
use tokio::sync::Notify;

use super::fingerprint::Fingerprint;
use super::settled::LoadRequest;
use super::{Catalog, CatalogError};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A failed load is retried even if no file has changed, since its cause may lie outside the folder, such as a missing
/// nested file.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// For how long a file that is being written is waited for. The watcher does not wait, as it comes back anyway.
const MAX_WAIT_AT_START: Duration = Duration::from_secs(10);
const MAX_WAIT_IF_ASKED: Duration = Duration::from_secs(2);

pub struct LiveCatalog {
    folder: PathBuf,
    loader: Loader,
    /// The server has a token of its own, which every request must bear.
    has_token: bool,
    store: Option<Store>,
    current: RwLock<Arc<Catalog>>,
    failure: Mutex<Option<ReloadFailure>>,
    /// A reload holds this lock throughout.
    files: tokio::sync::Mutex<LoadedFiles>,
    reloaded: Notify,
}

struct LoadedFiles {
    /// The files as they were at the last load, whether or not it succeeded.
    last_read: Fingerprint,
    served: Fingerprint,
}

#[derive(Clone)]
pub struct ReloadFailure {
    pub at: SystemTime,
    pub error: Arc<CatalogError>,
}

#[derive(PartialEq)]
enum Trigger {
    Request,
    Change,
    /// The last load failed. If this one fails in the same way, that is not logged again.
    Retry,
}

impl LiveCatalog {
    pub async fn open(folder: PathBuf, loader: Loader, has_token: bool) -> Result<Self, Arc<CatalogError>> {
        let request = LoadRequest {
            folder: folder.clone(),
            loader: loader.clone(),
            has_token,
            store: None,
            sources: Vec::new(),
            max_wait: MAX_WAIT_AT_START,
        };
        let (catalog, fingerprint) = run_blocking(move || request.load()).await;
        let current = RwLock::new(Arc::new(catalog?));
        metrics::gauge!("stepweave_reload_failed").set(0);
        Ok(Self {
            folder,
            loader,
            has_token,
            store: None,
            current,
            failure: Mutex::default(),
            files: LoadedFiles { last_read: fingerprint.clone(), served: fingerprint }.into(),
            reloaded: Notify::new(),
        })
    }

    /// Makes each reload see to it that this store has its file, if a flow needs that.
    pub fn with_store(self, store: Store) -> Self {
        Self { store: Some(store), ..self }
    }

    pub fn current(&self) -> Arc<Catalog> {
        Arc::clone(&self.current.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// Why the last reload failed, or `None` if it succeeded.
    pub fn failure(&self) -> Option<ReloadFailure> {
        self.failure.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Waits until the catalog has been replaced since the last call. Only one task may call this.
    pub async fn reloaded(&self) {
        self.reloaded.notified().await;
    }

    pub async fn reload(&self) -> Result<(), Arc<CatalogError>> {
        self.reload_for(Trigger::Request).await
    }

    async fn reload_for(&self, trigger: Trigger) -> Result<(), Arc<CatalogError>> {
        let mut files = self.files.lock().await;
        let before = self.current();
        let request = LoadRequest {
            folder: self.folder.clone(),
            loader: self.loader.clone(),
            has_token: self.has_token,
            store: self.store.clone(),
            sources: before.sources(),
            max_wait: if trigger == Trigger::Request { MAX_WAIT_IF_ASKED } else { Duration::ZERO },
        };
        let (loaded, fingerprint) = run_blocking(move || request.load()).await;
        if loaded.is_ok() {
            files.served = fingerprint.clone();
        }
        files.last_read = fingerprint;
        let outcome = loaded.map_err(Arc::new).map(|catalog| {
            *self.current.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(catalog);
            self.reloaded.notify_one();
        });
        update_breaker_gauges(&before, &self.current());
        let error = outcome.as_ref().err();
        let last_message = self.failure().map(|failure| failure.error.to_string());
        let is_repeat = trigger == Trigger::Retry && error.map(ToString::to_string) == last_message;
        if !is_repeat {
            self.record_outcome(error);
        }
        outcome
    }

    fn record_outcome(&self, error: Option<&Arc<CatalogError>>) {
        *self.failure.lock().unwrap_or_else(PoisonError::into_inner) =
            error.map(|error| ReloadFailure { at: SystemTime::now(), error: Arc::clone(error) });
        metrics::gauge!("stepweave_reload_failed").set(u8::from(error.is_some()));
        if let Some(error) = error {
            let message = "the flows cannot be reloaded, so the last good ones are still served";
            tracing::error!(target: "stepweave::server", error = error.to_string(), "{message}");
        } else {
            tracing::info!(target: "stepweave::server", flows = self.current().flows().len(), "the flows were reloaded");
        }
    }

    /// Reloads once the files have changed and then stayed the same, so that a save in progress is not read. That takes
    /// one poll, and longer for a file that was written in place.
    pub async fn watch(&self) {
        let mut previous = Fingerprint::default();
        let mut resting_since = Instant::now();
        let mut last_reload = Instant::now();
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let folder = self.folder.clone();
            let sources = self.current().sources();
            let latest = run_blocking(move || Fingerprint::take(&folder, &sources)).await;
            if latest != previous {
                (previous, resting_since) = (latest, Instant::now());
                continue;
            }
            let (has_changed, rest_needed) = {
                let files = self.files.lock().await;
                (latest != files.last_read, latest.rest_needed(&files.served))
            };
            let is_retry_due = self.failure().is_some() && last_reload.elapsed() >= RETRY_INTERVAL;
            if resting_since.elapsed() >= rest_needed && (has_changed || is_retry_due) {
                let trigger = if has_changed { Trigger::Change } else { Trigger::Retry };
                // The reload logs its own failure.
                let _ = self.reload_for(trigger).await;
                last_reload = Instant::now();
            }
        }
    }
}

/// Sets every breaker's gauge again after a reload. A removed breaker would leave its gauge wrong, and so would a
/// breaker of the same name in files that failed to load.
fn update_breaker_gauges(before: &Catalog, now: &Catalog) {
    let now = now.generation.breakers();
    for name in before.generation.breakers().iter().chain(&now).map(|breaker| breaker.name()) {
        let is_open =
            now.iter().any(|breaker| breaker.name() == name && breaker.state() != BreakerState::Closed);
        metrics::gauge!("stepweave_breaker_open", "breaker" => name.to_owned()).set(u8::from(is_open));
    }
}

async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(done) => done,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop this task too.
        Err(_) => std::future::pending().await,
    }
}
