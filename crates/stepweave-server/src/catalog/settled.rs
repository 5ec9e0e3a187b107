//! Loads the catalog from files that nobody is writing, as far as can be told.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use stepweave_durable::Store;
use stepweave_durable::unstable::file::make_file;
use stepweave_file::Loader;
use tokio::runtime::Handle;

use super::fingerprint::Fingerprint;
use super::writers::{OpenWriter, find_writer};
use super::{Catalog, CatalogError};

const RETRY_INTERVAL: Duration = Duration::from_millis(100);

pub struct LoadRequest {
    pub folder: PathBuf,
    pub loader: Loader,
    pub has_token: bool,
    /// The store, once it is open. It may have no file yet.
    pub store: Option<Store>,
    /// The files that the last catalog was loaded from, which may lie outside the folder.
    pub sources: Vec<PathBuf>,
    /// For how long to wait for a file that is being written.
    pub max_wait: Duration,
}

impl LoadRequest {
    /// Loads the files, and makes the catalog's pools and breakers the loader's. Also gives the files' state before they
    /// were read, so that any later change is noticed. This blocks.
    pub fn load(mut self) -> (Result<Catalog, CatalogError>, Fingerprint) {
        let began = Instant::now();
        loop {
            let before = Fingerprint::take(&self.folder, &self.sources);
            let loaded = Catalog::load(&self.folder, &self.loader, self.has_token);
            let read = loaded.as_ref().map_or_else(|_| before.files(), Catalog::sources);
            let unknown = Vec::from_iter(read.iter().filter(|file| !before.covers(file)).cloned());
            if !unknown.is_empty() {
                // Whether these changed while they were read can be told only by reading them again.
                self.sources.extend(unknown);
                continue;
            }
            let Some(unsettled) = find_unsettled(&read, &before) else {
                let loaded = loaded.and_then(|catalog| self.prepare_store(&catalog).map(|()| catalog));
                loaded.iter().for_each(|catalog| catalog.generation.adopt(&self.loader));
                return (loaded, before);
            };
            if began.elapsed() >= self.max_wait {
                // A mistake in the files is the more useful of two errors, unless a writer explains it.
                let is_explained = loaded.is_ok() || matches!(unsettled, CatalogError::BeingWritten { .. });
                return (if is_explained { Err(unsettled) } else { loaded }, before);
            }
            std::thread::sleep(RETRY_INTERVAL);
        }
    }

    /// Flows that need the store are not served unless it has its file.
    fn prepare_store(&self, catalog: &Catalog) -> Result<(), CatalogError> {
        let Some((store, file)) = self.store.as_ref().zip(catalog.stored_flow()) else { return Ok(()) };
        let made = Handle::current().block_on(make_file(store));
        made.map_err(|error| CatalogError::NoStore { file: file.path.clone(), error })
    }
}

/// Writers are looked for first. One that closes its file just before that has changed it since it was read.
fn find_unsettled(read: &[PathBuf], before: &Fingerprint) -> Option<CatalogError> {
    if let Some(OpenWriter { file, process }) = find_writer(read) {
        return Some(CatalogError::BeingWritten { file, process });
    }
    let changed: &Path = read.iter().find(|file| before.is_outdated_for(file))?;
    Some(CatalogError::Changing(changed.into()))
}
