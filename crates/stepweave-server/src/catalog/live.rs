//! Reloads the flows while they are being served. A reload replaces the whole catalog, or none of it.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::{Duration, Instant, SystemTime};

use stepweave::BreakerState;
use stepweave_file::Loader;
use tokio::sync::Notify;

use super::fingerprint::Fingerprint;
use super::{Catalog, CatalogError};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A failed load is retried even if no file has changed, since its cause may lie outside the folder, such as a missing
/// nested file.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

pub struct LiveCatalog {
    folder: PathBuf,
    loader: Loader,
    /// The server has a token of its own, which every request must bear.
    has_token: bool,
    current: RwLock<Arc<Catalog>>,
    failure: Mutex<Option<ReloadFailure>>,
    /// The files as they were at the last load, whether or not it succeeded. A reload holds this lock throughout.
    last_loaded: tokio::sync::Mutex<Fingerprint>,
    reloaded: Notify,
}

#[derive(Clone)]
pub struct ReloadFailure {
    pub at: SystemTime,
    pub error: Arc<CatalogError>,
}

#[derive(PartialEq)]
enum Trigger {
    /// A reload was asked for, or files have changed.
    Request,
    /// The last load failed. If this one fails in the same way, that is not logged again.
    Retry,
}

impl LiveCatalog {
    pub async fn open(folder: PathBuf, loader: Loader, has_token: bool) -> Result<Self, Arc<CatalogError>> {
        let (catalog, fingerprint) = load(folder.clone(), loader.clone(), has_token, Vec::new()).await;
        let current = RwLock::new(Arc::new(catalog?));
        metrics::gauge!("stepweave_reload_failed").set(0);
        Ok(Self {
            folder,
            loader,
            has_token,
            current,
            failure: Mutex::default(),
            last_loaded: fingerprint.into(),
            reloaded: Notify::new(),
        })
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
        let mut last_loaded = self.last_loaded.lock().await;
        let before = self.current();
        let (loaded, fingerprint) =
            load(self.folder.clone(), self.loader.clone(), self.has_token, self.sources()).await;
        *last_loaded = fingerprint;
        let outcome = loaded.map(|catalog| {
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

    /// Reloads once the files have changed and then stayed the same for one poll, so that a save in progress is not
    /// read.
    pub async fn watch(&self) {
        let mut previous = Fingerprint::default();
        let mut last_reload = Instant::now();
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let folder = self.folder.clone();
            let sources = self.sources();
            let latest = run_blocking(move || Fingerprint::take(&folder, &sources)).await;
            let has_changed = latest != *self.last_loaded.lock().await;
            let is_retry_due = self.failure().is_some() && last_reload.elapsed() >= RETRY_INTERVAL;
            if latest == previous && (has_changed || is_retry_due) {
                let trigger = if has_changed { Trigger::Request } else { Trigger::Retry };
                // The reload logs its own failure.
                let _ = self.reload_for(trigger).await;
                last_reload = Instant::now();
            }
            previous = latest;
        }
    }

    /// Every file that the served flows were loaded from.
    fn sources(&self) -> Vec<PathBuf> {
        self.current().flows().iter().flat_map(|file| &file.sources).cloned().collect()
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

/// Takes the fingerprint before loading, so that a change during the load is noticed afterwards.
async fn load(
    folder: PathBuf,
    loader: Loader,
    has_token: bool,
    sources: Vec<PathBuf>,
) -> (Result<Catalog, Arc<CatalogError>>, Fingerprint) {
    run_blocking(move || {
        let fingerprint = Fingerprint::take(&folder, &sources);
        (Catalog::load(&folder, &loader, has_token).map_err(Arc::new), fingerprint)
    })
    .await
}

async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(done) => done,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop this task too.
        Err(_) => std::future::pending().await,
    }
}
