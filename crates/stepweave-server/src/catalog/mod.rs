//! The flows that are being served: finding their files, loading and reloading them, and routing to them.

mod fingerprint;
mod folder;
mod live;
mod routes;
mod settled;
mod writers;

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use stepweave_durable::StoreError;
use stepweave_file::unstable::serving::{Generation, ServedFile};
use stepweave_file::{LoadError, Loader};

pub use self::folder::{EXTENSIONS, ReadFolderError, flow_files_in};
pub use self::live::LiveCatalog;
pub use self::routes::{
    NoRoute, Parameters, RUN_ROUTE, RouteError, Routes, Target, percent_encoded, route_of, triggers_of,
};

/// Why a folder of flows cannot be served.
#[derive(Debug, thiserror::Error)]
pub enum CatalogError {
    #[error("{} is a file; give the folder that holds it", .0.display())]
    NotAFolder(PathBuf),
    #[error("{} holds no flow to serve: no .yaml, .yml or .json file", .0.display())]
    NoFlows(PathBuf),
    #[error(
        "{} has `jwt`, and cannot share the `Authorization` header with the server's own token; serve it from a server \
         without one",
        .0.display()
    )]
    TwoTokens(PathBuf),
    #[error(
        "{} may be half written, as process {process} has it open for writing; write a hidden file, close it, and \
         rename it",
        file.display()
    )]
    BeingWritten { file: PathBuf, process: u32 },
    #[error("{} keeps changing while it is read; write a hidden file, and rename it", .0.display())]
    Changing(PathBuf),
    #[error("{error}; it must be writable, since the runs of {} are stored", file.display())]
    NoStore { file: PathBuf, error: StoreError },
    #[error(transparent)]
    ReadFolder(#[from] ReadFolderError),
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error(transparent)]
    Route(#[from] RouteError),
}

/// One version of the whole folder.
pub struct Catalog {
    pub generation: Generation,
    pub routes: Routes,
    pub loaded_at: SystemTime,
}

impl Catalog {
    /// Reads and compiles the files, which blocks.
    fn load(folder: &Path, loader: &Loader, has_token: bool) -> Result<Self, CatalogError> {
        let files = folder::flow_files(folder)?;
        let generation = Generation::load(loader, &files.to_serve, &files.parts)?;
        let routes = Routes::new(&generation.flows)?;
        if let Some(file) = generation.flows.iter().find(|file| has_token && file.needs_token) {
            return Err(CatalogError::TwoTokens(file.path.clone()));
        }
        Ok(Self { generation, routes, loaded_at: SystemTime::now() })
    }

    pub fn flows(&self) -> &[ServedFile] {
        &self.generation.flows
    }

    /// Every file that the flows were loaded from.
    fn sources(&self) -> Vec<PathBuf> {
        let mut sources = Vec::from_iter(self.flows().iter().flat_map(|file| &file.sources).cloned());
        sources.sort();
        sources.dedup();
        sources
    }

    /// A flow whose runs are stored whatever their requests ask for, if there is one.
    pub fn stored_flow(&self) -> Option<&ServedFile> {
        self.flows().iter().find(|file| is_always_stored(file) || file.schedule.is_some())
    }

    pub fn named(&self, name: &str) -> Option<&ServedFile> {
        self.flows().iter().find(|file| file.flow.name() == name)
    }
}

/// Whether every request for this flow goes to the store.
pub fn is_always_stored(file: &ServedFile) -> bool {
    file.is_background || file.has_key || file.has_undo_or_commit || file.waits
}
