//! Loads flow files, and holds what they share.

use std::collections::HashMap;
use std::env::VarError;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use stepweave::{Context, StepError};

use crate::compile::{Function, Shared, Surroundings, compile};
use crate::file::FlowFile;
use crate::json::Json;
use crate::limits::Limits;
use crate::problem::{LoadError, tidy};
use crate::source::Source;
use crate::syntax::Files;

/// Loads flow files. Those from one loader share its connections, and its pools and breakers by name.
#[derive(Default)]
#[must_use]
pub struct Loader {
    env: HashMap<String, String>,
    functions: HashMap<String, Function>,
    limits: Limits,
    shared: Shared,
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
        let own: Arc<str> = name.as_str().into();
        let erased: Function = Arc::new(move |cx, with| {
            let name = Arc::clone(&own);
            let called = with.parse().map(|argument| function.clone()(cx, argument));
            Box::pin(async move {
                let misfit = |what: &str, error: serde_json::Error| {
                    // Its line and column are in text that nobody wrote.
                    let reason = error.to_string();
                    let reason = reason.rsplit_once(" at line ").map_or(&*reason, |(reason, _)| reason);
                    StepError::from(format!("{what} `{name}`: {reason}")).permanent()
                };
                let result =
                    called.map_err(|error| misfit("`with` does not fit the function", error))?.await?;
                Json::of(&result)
                    .map_err(|error| misfit("JSON cannot hold the result of", error).outcome_unknown())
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
        self.load_with(|files| drop(files.open(path.as_ref())))
    }

    /// Loads `text` as if it were the file at `path`.
    ///
    /// # Errors
    ///
    /// As [`load`](Self::load).
    pub fn load_text(&mut self, path: impl AsRef<Path>, text: &str) -> Result<FlowFile, LoadError> {
        self.load_with(|files| {
            drop(files.parse(Source::new(path.as_ref(), text.trim_start_matches('\u{feff}'))))
        })
    }

    fn load_with(&mut self, read: impl FnOnce(&mut Files<'_>)) -> Result<FlowFile, LoadError> {
        let mut files = Files::new(&self.limits);
        read(&mut files);
        let env = |name: &str| match self.env.get(name).cloned().map_or_else(|| std::env::var(name), Ok) {
            Ok(value) => Ok(value),
            Err(VarError::NotPresent) => Err("is not set"),
            Err(VarError::NotUnicode(_)) => Err("is not valid Unicode"),
        };
        let surroundings = Surroundings { limits: self.limits, env: &env, functions: Some(&self.functions) };
        let loaded = match files.flows.last() {
            Some(file) if files.problems.is_empty() => {
                compile(&files.flows, &surroundings, &mut self.shared).map(|flow| FlowFile::new(file, flow))
            }
            _ => Err(files.problems),
        };
        loaded.map_err(|mut problems| {
            tidy(&mut problems);
            LoadError(problems)
        })
    }
}

/// Leaves out the environment's values.
impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader").field("limits", &self.limits).finish_non_exhaustive()
    }
}
