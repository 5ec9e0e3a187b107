//! Runs of flow files.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::future::BoxFuture;
use serde::Serialize;
use stepweave::__private::{Graph, Part};
use stepweave::RunId;
use stepweave_file::__private::{StoredFile, restore, reveal_output};
use stepweave_file::{FlowFile, Loader, RequestHeaders};

use crate::conclusion::Conclusion;
use crate::program::{Definition, Job, Program};
use crate::{Store, StoreBuilder, StoreError, Submit};

pub(crate) const FILE: &str = "file";

/// One that is forgotten is loaded again from the store when it is needed.
const MOST_REMEMBERED: usize = 1000;

#[derive(Default)]
pub(crate) struct Files {
    loader: Loader,
    loaded: Mutex<HashMap<[u8; 32], StoredFile>>,
}

impl Files {
    pub fn find(&self, wanted: &Definition) -> Result<Arc<dyn Program>, String> {
        let known = self.loaded().get(&wanted.hash).cloned();
        // After a reload, a run that begins obeys the pools and breakers that there are now.
        let known = known.filter(|file| file.is_current(&self.loader));
        let file = known.map_or_else(
            || restore(&self.loader, &wanted.text).inspect(|file| self.remember(wanted, file)),
            Ok,
        )?;
        Ok(Arc::new(file))
    }

    pub fn reveal_output(&self, stored: &str) -> String {
        reveal_output(&self.loader, stored)
    }

    fn remember(&self, definition: &Definition, file: &StoredFile) {
        let mut loaded = self.loaded();
        if loaded.len() >= MOST_REMEMBERED {
            loaded.clear();
        }
        loaded.insert(definition.hash, file.clone());
    }

    fn loaded(&self) -> MutexGuard<'_, HashMap<[u8; 32], StoredFile>> {
        self.loaded.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Program for StoredFile {
    fn graph(&self) -> Graph {
        self.graph()
    }

    fn run<'a>(&'a self, job: Job, part: Part<'a>) -> BoxFuture<'a, Result<Conclusion, String>> {
        Box::pin(async move {
            let run = self.run(&job.input, job.private.as_deref(), job.options, job.past, part).await?;
            let (output, response) = match run.result().map(|output| self.save_output(output)) {
                Ok((output, response)) => (Some(output), response),
                Err(error) => (None, self.save_failure(error.cause())),
            };
            Ok(Conclusion {
                response,
                ..Conclusion::of(&run, output, |report| self.may_have_written(&report.steps))?
            })
        })
    }
}

impl StoreBuilder {
    /// The loader that flow files come from. A run keeps its files' text, and after a restart that is loaded
    /// again with this loader's environment, functions and limits. The default is [`Loader::new`].
    pub fn loader(mut self, loader: &Loader) -> Self {
        self.programs.files.loader = loader.clone();
        self
    }
}

impl Submit {
    /// The headers of the request that a flow file's run serves.
    ///
    /// They give its trace and request id, and `Authorization` and the forwarded headers are part of its
    /// [caller](Self::caller). Those that the file can use are stored until the run owes nothing.
    pub fn headers(mut self, headers: RequestHeaders) -> Self {
        self.headers = Some(headers);
        self
    }
}

impl Store {
    /// Like [`submit`](Self::submit), for a flow file, which needs no registering.
    ///
    /// # Errors
    ///
    /// As [`submit`](Self::submit), and if the input is not what the file declares.
    pub async fn submit_file(
        &self,
        flow: &FlowFile,
        input: &impl Serialize,
        mut submit: Submit,
    ) -> Result<RunId, StoreError> {
        let file = StoredFile(flow.clone());
        let headers = submit.headers.take().unwrap_or_default();
        let ([given, filled], input) =
            file.save_input(input, &headers).map_err(|error| StoreError::invalid(error.to_string()))?;
        for (name, value) in file.caller(&headers) {
            submit = submit.caller(name).caller(value);
        }
        let (traceparent, request_id) = StoredFile::trace_of(&headers);
        submit = traceparent.into_iter().fold(submit, Submit::traceparent);
        submit = request_id.into_iter().fold(submit, Submit::request_id);
        let definition = Definition::new(FILE, flow.name(), file.archive());
        self.programs.files.remember(&definition, &file);
        let mut run = submit.into_run(definition, [&given, &filled], input)?;
        (run.private, run.holds_secrets) = file.save_headers(&headers);
        self.backend.submit(run).await
    }
}
