//! Holds the last good catalog, and replaces it whole.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::{Duration, SystemTime};

use stepweave_file::Loader;

use super::Catalog;
use super::folder::Glance;
use crate::error::ServerError;

const LOOK_EVERY: Duration = Duration::from_millis(250);

pub struct Shelf {
    folder: PathBuf,
    loader: Loader,
    catalog: RwLock<Arc<Catalog>>,
    failure: Mutex<Option<(SystemTime, ServerError)>>,
    /// The files as they were when they were last loaded, well or not. Holding it is the right to reload.
    tried: tokio::sync::Mutex<Glance>,
}

impl Shelf {
    pub async fn open(folder: PathBuf, loader: Loader) -> Result<Self, ServerError> {
        let (catalog, tried) = load(folder.clone(), loader.clone(), Vec::new()).await;
        let catalog = RwLock::new(Arc::new(catalog?));
        metrics::gauge!("stepweave_reload_failed").set(0);
        Ok(Self { folder, loader, catalog, failure: Mutex::default(), tried: tried.into() })
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        Arc::clone(&self.catalog.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// Why the last reload failed, if it did, and when.
    pub fn failure(&self) -> Option<(SystemTime, ServerError)> {
        self.failure.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub async fn reload(&self) -> Result<(), ServerError> {
        let mut tried = self.tried.lock().await;
        let loaded;
        (loaded, *tried) = load(self.folder.clone(), self.loader.clone(), self.sources()).await;
        let outcome = loaded.map(|catalog| {
            let flows = catalog.flows().len();
            *self.catalog.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(catalog);
            tracing::info!(target: "stepweave::server", flows, "the flows were reloaded");
        });
        let failure = outcome.clone().err().map(|error| (SystemTime::now(), error));
        *self.failure.lock().unwrap_or_else(PoisonError::into_inner) = failure;
        metrics::gauge!("stepweave_reload_failed").set(u8::from(outcome.is_err()));
        outcome.inspect_err(|error| {
            let what = "the flows cannot be reloaded, so the last good ones are still served";
            tracing::error!(target: "stepweave::server", error = error.to_string(), "{what}");
        })
    }

    /// Reloads once the files have changed and then rested, so that a save in progress is not read.
    pub async fn watch(&self) {
        let mut before = Glance::default();
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let (folder, sources) = (self.folder.clone(), self.sources());
            let now = unblocked(move || Glance::at(&folder, &sources)).await;
            if now == before && now != *self.tried.lock().await {
                let _ = self.reload().await;
            }
            before = now;
        }
    }

    fn sources(&self) -> Vec<PathBuf> {
        self.catalog().flows().iter().flat_map(|file| &file.sources).cloned().collect()
    }
}

/// The glance comes first, so that a change during the load is seen afterwards.
async fn load(
    folder: PathBuf,
    loader: Loader,
    others: Vec<PathBuf>,
) -> (Result<Catalog, ServerError>, Glance) {
    unblocked(move || {
        let glance = Glance::at(&folder, &others);
        (Catalog::load(&folder, &loader), glance)
    })
    .await
}

async fn unblocked<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(done) => done,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}
