//! Flow files as a source of programs. A file's definition holds its whole text, so a run can always be resumed on the
//! version that it began with.

use std::collections::HashMap;
use std::error::Error;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::future::BoxFuture;
use stepweave::unstable::journal::{Exit, Graph, Mode};
use stepweave_file::Loader;
use stepweave_file::unstable::stored::{RestoreError, StoredFile, VariableChanged};

use crate::outcome::RunOutcome;
use crate::program::{Definition, Invocation, Program, ProgramSource, ResumeError, SignalValue};

/// A full cache is emptied. A file that is needed again is then loaded from its definition.
const MAX_CACHED_FILES: usize = 1000;

#[derive(Default)]
pub(crate) struct FileSource {
    loader: Loader,
    /// Loaded files, by the hash of their definitions.
    cache: Mutex<HashMap<[u8; 32], StoredFile>>,
}

impl FileSource {
    pub fn new(loader: Loader) -> Self {
        Self { loader, cache: Mutex::default() }
    }

    /// Returns the definition to store for a file, and caches the file so that its run need not load it again.
    pub fn define(&self, file: &StoredFile) -> Definition {
        let definition = Definition::new(self.kind(), file.0.name(), file.archive());
        self.add_to_cache(&definition, file);
        definition
    }

    fn add_to_cache(&self, definition: &Definition, file: &StoredFile) {
        let mut cache = self.cache();
        if cache.len() >= MAX_CACHED_FILES {
            cache.clear();
        }
        cache.insert(definition.hash, file.clone());
    }

    fn cache(&self) -> MutexGuard<'_, HashMap<[u8; 32], StoredFile>> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ProgramSource for FileSource {
    fn kind(&self) -> &'static str {
        "file"
    }

    fn find(&self, definition: &Definition) -> Result<Arc<dyn Program>, ResumeError> {
        let cached = self.cache().get(&definition.hash).cloned();
        // A file that was cached before a reload is loaded again, so that the run obeys the current pools and breakers.
        if let Some(file) = cached
            && file.is_current(&self.loader)
        {
            return Ok(Arc::new(file));
        }
        let file = StoredFile::restore(&self.loader, &definition.text).map_err(resume_error)?;
        self.add_to_cache(definition, &file);
        Ok(Arc::new(file))
    }

    fn restore_secrets(&self, stored: String) -> String {
        StoredFile::reveal(&self.loader, &stored)
    }
}

/// The private data of a file's run is its request's headers, and the attachment says how the server is to respond.
impl Program for StoredFile {
    fn graph(&self) -> Graph {
        StoredFile::graph(self)
    }

    fn run<'a>(
        &'a self,
        invocation: Invocation,
        mode: Mode<'a>,
    ) -> BoxFuture<'a, Result<Exit<RunOutcome>, ResumeError>> {
        Box::pin(async move {
            let Invocation { input, private: headers, options, saved } = invocation;
            let exit = StoredFile::run(self, &input, headers.as_deref(), options, saved, mode).await;
            exit.map_err(resume_error)?.try_map(|run| {
                let (output, attachment) = match run.result() {
                    Ok(output) => (Some(self.save_output(output)), self.save_response(output)),
                    Err(error) => (None, self.save_failure(error.cause())),
                };
                let outcome = RunOutcome::from_run(&run, output)?;
                // A tick has one run, however that ends.
                let frees_key = outcome.frees_key && !StoredFile::is_tick(headers.as_deref());
                Ok(RunOutcome { attachment, frees_key, ..outcome })
            })
        })
    }

    fn save_signal(&self, _: &str, _: SignalValue<'_>) -> Result<String, Box<dyn Error + Send + Sync>> {
        Err("it never waits for a signal of that name".into())
    }
}

fn resume_error(error: RestoreError) -> ResumeError {
    match &error {
        RestoreError::Replay(error) => ResumeError::from_replay(error, is_damage),
        _ => ResumeError::unreadable(error.to_string(), is_damage(&error)),
    }
}

/// A file's values are plain JSON, so a failure to read them means damage, unless the file cannot be loaded here or a
/// variable has changed.
fn is_damage(error: &(dyn Error + 'static)) -> bool {
    match error.downcast_ref() {
        Some(RestoreError::NotLoadable(_) | RestoreError::VariableChanged(_)) => false,
        _ => !error.is::<VariableChanged>(),
    }
}
