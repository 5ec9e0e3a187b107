//! Flow files as a source of programs. A file's definition holds its whole text, so a run can always be resumed on the
//! version that it began with.

use std::any::TypeId;
use std::collections::HashMap;
use std::error::Error;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::future::BoxFuture;
use stepweave::MemoryBudget;
use stepweave::unstable::journal::{Exit, Graph, Mode};
use stepweave_file::Loader;
use stepweave_file::unstable::stored::{RestoreError, Signals, StoredFile, VariableChanged};

use crate::file_signals::FileSignals;
use crate::outcome::RunOutcome;
use crate::program::{Definition, Invocation, Program, ProgramSource, ResumeError, SignalValue};

/// A full cache is emptied. A file that is needed again is then loaded from its definition.
const MAX_CACHED_FILES: usize = 1000;

#[derive(Default)]
pub(crate) struct FileSource {
    loader: Loader,
    cache: Mutex<Cache>,
    pub signals: Arc<FileSignals>,
}

#[derive(Default)]
struct Cache {
    /// Loaded files, by the hash of their definitions.
    files: HashMap<[u8; 32], StoredFile>,
    /// What was last submitted under each flow's name, so that its text is hashed only once.
    definitions: HashMap<String, Definition>,
}

impl Cache {
    /// The definition of this very file. Another load of the same text may have other pools, and so must replace it.
    fn definition_of(&self, file: &StoredFile) -> Option<Definition> {
        let definition = self.definitions.get(file.0.name())?;
        std::ptr::eq(self.files.get(&definition.hash)?.archive(), file.archive()).then(|| definition.clone())
    }

    fn add(&mut self, definition: &Definition, file: &StoredFile) {
        if self.files.len() >= MAX_CACHED_FILES {
            *self = Self::default();
        }
        self.files.insert(definition.hash, file.clone());
    }
}

impl FileSource {
    pub fn new(loader: Loader) -> Self {
        Self { loader, cache: Mutex::default(), signals: Arc::default() }
    }

    /// Returns the definition to store for a file, and caches the file so that its run need not load it again.
    pub fn define(&self, file: &StoredFile) -> Definition {
        if let Some(definition) = self.cache().definition_of(file) {
            return definition;
        }
        let definition = Definition::new(self.kind(), file.0.name(), file.archive());
        let mut cache = self.cache();
        cache.add(&definition, file);
        cache.definitions.insert(definition.flow.clone(), definition.clone());
        definition
    }

    pub fn memory_budget(&self) -> MemoryBudget {
        self.loader.memory_budget()
    }

    fn program(&self, file: StoredFile) -> Arc<dyn Program> {
        let signals = file.sends_signals().then(|| Signals(self.signals.clone()));
        Arc::new(FileProgram { file, signals })
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ProgramSource for FileSource {
    fn kind(&self) -> &'static str {
        "file"
    }

    fn find(&self, definition: &Definition) -> Result<Arc<dyn Program>, ResumeError> {
        let cached = self.cache().files.get(&definition.hash).cloned();
        // A file that was cached before a reload is loaded again, so that the run obeys the current pools and breakers.
        if let Some(file) = cached
            && file.is_current(&self.loader)
        {
            return Ok(self.program(file));
        }
        let file = StoredFile::restore(&self.loader, &definition.text).map_err(resume_error)?;
        self.cache().add(definition, &file);
        Ok(self.program(file))
    }

    fn restore_secrets(&self, stored: String) -> String {
        StoredFile::reveal(&self.loader, &stored)
    }
}

/// The private data of a file's run is its request's headers, and the attachment says how the server is to respond.
struct FileProgram {
    file: StoredFile,
    /// Set if the file has a `signal` step.
    signals: Option<Signals>,
}

impl Program for FileProgram {
    fn graph(&self) -> Graph {
        self.file.graph()
    }

    fn run<'a>(
        &'a self,
        invocation: Invocation,
        mode: Mode<'a>,
    ) -> BoxFuture<'a, Result<Exit<RunOutcome>, ResumeError>> {
        Box::pin(async move {
            let Invocation { input, private: headers, mut options, saved } = invocation;
            if let Some(signals) = &self.signals {
                options = options.value(signals.clone());
            }
            let exit = self.file.run(&input, headers.as_deref(), options, saved, mode).await;
            exit.map_err(resume_error)?.try_map(|run| {
                let (output, attachment) = match run.result() {
                    Ok(output) => (Some(self.file.save_output(output)), self.file.save_response(output)),
                    Err(error) => (None, self.file.save_failure(error.cause())),
                };
                let outcome = RunOutcome::from_run(&run, output)?;
                // A tick has one run, however that ends.
                let frees_key = outcome.frees_key && !StoredFile::is_tick(headers.as_deref());
                Ok(RunOutcome { attachment, frees_key, ..outcome })
            })
        })
    }

    fn save_signal(
        &self,
        name: &str,
        value: SignalValue<'_>,
    ) -> Result<String, Box<dyn Error + Send + Sync>> {
        Ok(self.file.save_signal(name, value.json)?)
    }

    fn save_step_value(&self, _: TypeId, json: &str) -> Result<String, Box<dyn Error + Send + Sync>> {
        Ok(self.file.save_step_value(json)?)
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
