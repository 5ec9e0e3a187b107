//! The public methods for flow files, which turn a file's request into the terms that the store uses for every run.

use std::sync::Arc;

use serde::Serialize;
use sha2::{Digest, Sha256};
use stepweave::RunId;
use stepweave_file::unstable::stored::{
    Identity, SavedRequest, Signals, StoredFile, Submission, Unfinished, elsewhere, in_place,
};
use stepweave_file::{FlowFile, InputError, Json, Loader, RequestHeaders};

use crate::backend::NewRun;
use crate::builder::StoreBuilder;
use crate::caller::CallerGuard;
use crate::error::{StoreError, StoreErrorKind};
use crate::file_source::FileSource;
use crate::key::fingerprint::{Numbers, fingerprint};
use crate::key::headers::{BeforeCaller, KeyHeaders};
use crate::key::{FILE_CALLER_PREFIX, Hash, Key, KeyName};
use crate::store::Store;
use crate::stored::StoredRun;
use crate::submit::Submit;

impl StoreBuilder {
    /// The loader that flow files come from. A run keeps its files' text, and after a restart that is loaded
    /// again with this loader's environment, functions and limits. The default is [`Loader::new`].
    pub fn loader(mut self, loader: &Loader) -> Self {
        self.files = Arc::new(FileSource::new(loader.clone()));
        self
    }
}

impl Submit {
    /// The headers of the request that a flow file's run serves.
    ///
    /// The run takes its trace and request id from them. The headers that the file can use are stored until the run has
    /// ended and is not stuck.
    ///
    /// When a [key](Self::key) is used again, the headers that the file reads or forwards must be the same. Tracing
    /// headers may differ, and so may credentials if the key has a caller: the file's `caller`, or
    /// [this one](Self::caller).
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
    /// As [`submit`](Self::submit), and if the input is not what the file declares, or the file's `key` or
    /// `caller` is null or empty.
    pub async fn submit_file(
        &self,
        flow: &FlowFile,
        input: &impl Serialize,
        submit: Submit,
    ) -> Result<RunId, StoreError> {
        CallerGuard::submit(&self.backend, self.new_file_run(flow, input, submit).await?).await
    }

    /// Like [`run`](Self::run), for a flow file.
    ///
    /// # Errors
    ///
    /// As [`run`](Self::run) and [`submit_file`](Self::submit_file).
    pub async fn run_file(
        &self,
        flow: &FlowFile,
        input: &impl Serialize,
        submit: Submit,
    ) -> Result<StoredRun, StoreError> {
        self.submit_and_wait(self.new_file_run(flow, input, submit).await?).await
    }

    async fn new_file_run(
        &self,
        flow: &FlowFile,
        input: &impl Serialize,
        mut submit: Submit,
    ) -> Result<NewRun, StoreError> {
        let file = StoredFile(flow.clone());
        let (saved, key) = match in_place(|| prepare(&file, input, &submit)) {
            Ok(prepared) => prepared?,
            Err(unfinished) => {
                let input = StoredFile::owned_input(input).map_err(invalid)?;
                Box::pin(prepare_elsewhere(unfinished, file.clone(), input, submit.clone())).await?
            }
        };
        let headers = &submit.headers.take().unwrap_or_default();
        let (traceparent, request_id) = StoredFile::trace_headers(headers);
        if let Some(traceparent) = traceparent {
            submit = submit.traceparent(traceparent);
        }
        if let Some(request_id) = request_id {
            submit = submit.request_id(request_id);
        }
        let mut run = submit.into_run(key, self.files.define(&file), saved.input)?;
        run.private = saved.headers;
        run.holds_secrets = saved.has_secret_headers;
        Ok(run)
    }
}

/// Checks a request, and gives the texts to store for it and its key.
fn prepare(
    file: &StoredFile,
    input: &impl Serialize,
    submit: &Submit,
) -> Result<(SavedRequest, Option<Key>), StoreError> {
    let no_headers = RequestHeaders::default();
    let headers = submit.headers.as_ref().unwrap_or(&no_headers);
    let submission = Submission { headers, key: submit.key.as_deref(), has_caller: has_caller(submit) };
    let mut saved = file.save_request(input, &submission).map_err(invalid)?;
    let key = saved.identity.take().map(|identity| file_key(identity, submit));
    Ok((saved, key))
}

/// Prepares a request whose input is large, or whose `key` or `caller` is heavy.
async fn prepare_elsewhere(
    unfinished: Unfinished,
    file: StoredFile,
    input: Json,
    submit: Submit,
) -> Result<(SavedRequest, Option<Key>), StoreError> {
    let (flow, deadline) = (file.0.clone(), file.deadline());
    let preparing = elsewhere(flow.name(), unfinished, move || prepare(&file, &input, &submit));
    tokio::time::timeout(deadline, preparing).await.map_err(|_| {
        StoreError::new(
            StoreErrorKind::Full,
            "the request's input and key were not worked out within the flow's deadline",
        )
    })?
}

fn invalid(error: InputError) -> StoreError {
    StoreError::invalid(error.to_string())
}

/// Like [`Store::submit_file`], for a caller who waits for the run's answer. Dropping the future or the guard withdraws
/// the run, unless it has a key or has begun. On SQLite a crash does too, but not a shutdown.
///
/// # Errors
///
/// As [`Store::submit_file`].
pub async fn submit_for_caller(
    store: &Store,
    flow: &FlowFile,
    input: &impl Serialize,
    submit: Submit,
) -> Result<CallerGuard, StoreError> {
    CallerGuard::submit_for_caller(&store.backend, store.new_file_run(flow, input, submit).await?).await
}

/// What a run that is not stored needs among its options' values, so that its `signal` steps reach this store's runs.
pub fn signals(store: &Store) -> Signals {
    Signals(store.files.signals.clone())
}

fn has_caller(submit: &Submit) -> bool {
    submit.caller.clone().finalize() != Sha256::new().finalize()
}

fn file_key(identity: Identity, submit: &Submit) -> Key {
    let mut name = KeyName { text: identity.key, caller: caller_hash(submit, &[]) };
    let mut before_caller = None;
    if let Some(caller) = identity.caller {
        let headers = Sha256::digest(&identity.headers_without_caller).into();
        before_caller = Some(BeforeCaller { name: name.clone(), headers });
        name.caller = caller_hash(submit, &[FILE_CALLER_PREFIX.into(), caller.into()]);
    }
    let v1_caller = caller_hash(submit, &identity.v1_caller);
    let headers = KeyHeaders {
        hash: Sha256::digest(&identity.headers).into(),
        names: identity.header_names.into_iter().collect(),
        signature: identity.signature.map(|signature| Sha256::digest(signature).into()),
        before_caller,
        v1_names: identity.v1_keys.into_iter().map(|text| KeyName { text, caller: v1_caller }).collect(),
        v1_input: [identity.v1_input.given, identity.v1_input.filled]
            .map(|input| fingerprint(&input, Numbers::AsWritten)),
        has_rust_caller: has_caller(submit),
    };
    let mut key = Key::new(name, &identity.input.given, &identity.input.filled);
    key.headers = Some(headers);
    key
}

/// The hash of the submission's own caller, followed by `parts`.
fn caller_hash(submit: &Submit, parts: &[Vec<u8>]) -> Hash {
    let mut extended = Submit::new();
    extended.caller = submit.caller.clone();
    for part in parts {
        extended = extended.caller(part);
    }
    extended.caller.finalize().into()
}
