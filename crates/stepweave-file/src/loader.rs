//! Loads flow files, and holds what they share.

use std::collections::{BTreeMap, HashMap};
use std::env::VarError;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::Serialize;
use serde::de::DeserializeOwned;
use stepweave::{Context, MemoryBudget, Report, StepError};

use crate::compile::{CompileOptions, Function, Observer, SharedResources, compile};
use crate::file::FlowFile;
use crate::json::{Json, describe_json_error};
use crate::limits::Limits;
use crate::problem::{LoadError, sort_and_dedup};
use crate::source::Source;
use crate::syntax::{Definition, FileSet};

/// Loads flow files. Files from one loader or its clones share connections, and share pools and breakers by name.
#[derive(Clone, Default)]
#[must_use]
pub struct Loader {
    env: HashMap<String, String>,
    functions: HashMap<String, Function>,
    limits: Limits,
    /// `None` stands for the process's own budget, which is not worked out until it is needed.
    memory: Option<MemoryBudget>,
    observer: Option<Observer>,
    shared: Arc<Mutex<SharedResources>>,
}

impl Loader {
    /// A loader that reads the process's environment, and has no functions.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets `env.NAME`, whatever the process's environment says.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Replaces the default limits.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// Sets the budget for the replies and values of all runs together. The default is
    /// [half of what the process may use](MemoryBudget::default). A store or a server that is given this loader charges
    /// the same budget.
    pub fn memory(mut self, budget: &MemoryBudget) -> Self {
        self.memory = Some(budget.clone());
        self
    }

    /// The budget that its flows' runs charge.
    pub fn memory_budget(&self) -> MemoryBudget {
        self.memory.clone().unwrap_or_default()
    }

    /// Registers a function that steps can `call` by this name.
    ///
    /// The step's `with` is converted to its argument, and its result becomes the step's value. Like the body
    /// of any [`Step`](stepweave::Step), it is cloned for each attempt and stopped by dropping its future.
    pub fn function<A, R, F, Fut>(mut self, name: impl Into<String>, function: F) -> Self
    where
        A: DeserializeOwned,
        R: Serialize,
        F: FnOnce(Context, A) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<R, StepError>> + Send + 'static,
    {
        let name = name.into();
        let shared_name: Arc<str> = name.as_str().into();
        let erased: Function = Arc::new(move |cx, with| {
            let name = Arc::clone(&shared_name);
            let called = with.parse().map(|argument| function.clone()(cx, argument));
            Box::pin(async move {
                let conversion_error = |what: &str, error: serde_json::Error| {
                    // The error's line and column are left out, since they are in JSON that nobody wrote.
                    StepError::from(format!("{what} `{name}`: {}", describe_json_error(&error))).permanent()
                };
                let result = called
                    .map_err(|error| conversion_error("`with` does not fit the function", error))?
                    .await?;
                Json::from_serialize(&result).map_err(|error| {
                    conversion_error("JSON cannot hold the result of", error).outcome_unknown()
                })
            })
        });
        self.functions.insert(name, erased);
        self
    }

    /// Loads a file and those that it runs. This reads the disk, and blocks while it does.
    ///
    /// # Errors
    ///
    /// If a file is wrong, or needs a variable or a function that is missing.
    pub fn load(&mut self, path: impl AsRef<Path>) -> Result<FlowFile, LoadError> {
        self.load_with(path.as_ref(), &mut self.shared())
    }

    /// Loads `text` as if it were the file at `path`.
    ///
    /// # Errors
    ///
    /// As [`load`](Self::load).
    pub fn load_text(&mut self, path: impl AsRef<Path>, text: &str) -> Result<FlowFile, LoadError> {
        let mut files = FileSet::new(&self.limits);
        files.parse(Source::new(path.as_ref(), text.trim_start_matches('\u{feff}')));
        self.compile(files, &mut self.shared())
    }

    pub(crate) fn shared(&self) -> MutexGuard<'_, SharedResources> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Loads a file that uses `shared` in place of the loader's own pools, breakers and clients.
    pub(crate) fn load_with(&self, path: &Path, shared: &mut SharedResources) -> Result<FlowFile, LoadError> {
        let mut files = FileSet::new(&self.limits);
        files.open(path);
        self.compile(files, shared)
    }

    /// Whether the file at `path` is one of services, and not a flow.
    pub(crate) fn holds_services(&self, path: &Path) -> bool {
        FileSet::new(&self.limits).holds_services(path)
    }

    /// Reads these files and those that they run, as far as they can be read. Their problems are ignored.
    pub(crate) fn definitions<'a>(&self, paths: impl Iterator<Item = &'a PathBuf>) -> Vec<Arc<Definition>> {
        let mut files = FileSet::new(&self.limits);
        for path in paths {
            files.open(path);
        }
        files.flows
    }

    /// Loads the files of a stored run from `sources`, which has their texts by path.
    pub(crate) fn load_archived(
        &self,
        path: &Path,
        sources: &BTreeMap<String, String>,
        is_version_1: bool,
    ) -> Result<FlowFile, LoadError> {
        let mut files = FileSet::new(&self.limits);
        files.archive = Some(sources);
        files.is_version_1 = is_version_1;
        files.open(path);
        files.problems.retain(|problem| !(is_version_1 && problem.is_allowed_in_version_1));
        let mut shared = self.shared();
        let mut own = shared.for_old_version(&files.flows);
        let flow = self.compile(files, &mut own)?;
        shared.remember(own);
        Ok(flow)
    }

    fn compile(&self, files: FileSet<'_>, shared: &mut SharedResources) -> Result<FlowFile, LoadError> {
        let options = CompileOptions {
            limits: self.limits,
            memory: self.memory_budget(),
            is_version_1: files.is_version_1,
            env: &|name| self.variable(name),
            functions: &self.functions,
            mocks: None,
            observer: self.observer.as_ref(),
        };
        let is_valid = !files.flows.is_empty() && files.problems.is_empty();
        let compiled = if is_valid { compile(&files.flows, &options, shared) } else { Err(files.problems) };
        compiled.map_err(|mut problems| {
            sort_and_dedup(&mut problems);
            LoadError(problems)
        })
    }

    pub(crate) fn variable(&self, name: &str) -> Result<String, VarError> {
        match self.env.get(name) {
            Some(value) => Ok(value.clone()),
            None => std::env::var(name),
        }
    }
}

/// Calls `observer` with the report of each run that ends, of any flow that the loader loads or restores afterwards.
pub fn observed(loader: Loader, observer: impl Fn(&Arc<Report>) + Send + Sync + 'static) -> Loader {
    Loader { observer: Some(Arc::new(observer)), ..loader }
}

/// Leaves out the environment's values.
impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader").field("limits", &self.limits).finish_non_exhaustive()
    }
}
