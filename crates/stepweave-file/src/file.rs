//! A loaded flow file.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use serde::Serialize;
use stepweave::unstable::compiler::value_of;
use stepweave::unstable::memory::Account;
use stepweave::{Flow, Run, RunOptions};
use stepweave_expr::{PathKey, Value};

use crate::headers::RequestHeaders;
use crate::json::Json;
use crate::memory::with_account;
use crate::request::{Body, RequestUses, TokenChecker, TokenError};
use crate::scope::FileConfig;
use crate::syntax::{Definition, InputError, check_input};

/// The engine's flow for a file. It takes an input that has been checked already.
pub(crate) type CompiledFlow = Flow<Value, Json>;

/// A flow file that is ready to run. It is cheap to clone, and any number of runs can share it.
#[derive(Clone)]
pub struct FlowFile {
    pub(crate) flow: CompiledFlow,
    pub(crate) loaded: Arc<Loaded>,
}

/// What a flow was made from.
pub(crate) struct Loaded {
    /// The flow's files, each after those that it runs.
    pub files: Vec<Arc<Definition>>,
    pub config: Arc<FileConfig>,
    /// The generation of the loader's pools and breakers that the flow uses.
    pub generation: u64,
    pub request_uses: RequestUses,
    /// Set if the outermost file has `jwt`, except in a flow test.
    pub token_checker: Option<TokenChecker>,
    /// Caches the files' texts as a store keeps them.
    pub archive: OnceLock<String>,
    /// Caches the name of each header that an expression reads, with `None` where it could read any.
    pub headers_read: OnceLock<Vec<PathKey>>,
}

/// The path of every file that a flow was loaded from, with its nested flows, services and protos.
pub fn source_paths(flow: &FlowFile) -> impl Iterator<Item = &Path> {
    flow.loaded.files.iter().flat_map(|file| file.sources()).map(|source| &*source.path)
}

impl Loaded {
    /// The outermost file.
    pub fn definition(&self) -> &Definition {
        self.files.last().expect("a flow has a file")
    }
}

impl FlowFile {
    /// The flow's name.
    pub fn name(&self) -> &str {
        self.flow.name()
    }

    /// Checks the input, and gives a future that runs the flow once, as [`Flow::run`](stepweave::Flow::run) does.
    ///
    /// The input is anything that serializes to a JSON object, or `&()` for none.
    ///
    /// # Errors
    ///
    /// If the input is not what the file declares. Nothing has run then.
    pub fn run<I: Serialize>(
        &self,
        input: &I,
    ) -> Result<impl Future<Output = Run<Json>> + Send + use<I>, InputError> {
        self.run_with(input, RunOptions::new())
    }

    /// Like [`run`](Self::run), with a trace id, a way to cancel, or [`RequestHeaders`](crate::RequestHeaders).
    ///
    /// # Errors
    ///
    /// As [`run`](Self::run).
    pub fn run_with<I: Serialize>(
        &self,
        input: &I,
        options: RunOptions,
    ) -> Result<impl Future<Output = Run<Json>> + Send + use<I>, InputError> {
        self.check_authenticated(value_of(&options))?;
        Ok(self.flow.run_with(self.checked(input)?, self.with_account(options)))
    }

    /// Verifies the request's bearer token if the file has `jwt`, and adds its claims for `request.claims`. Such a file
    /// runs only with the headers that this gives.
    ///
    /// # Errors
    ///
    /// If the token is missing or not valid, or the issuer's keys cannot be fetched.
    pub async fn authenticate(&self, mut request: RequestHeaders) -> Result<RequestHeaders, TokenError> {
        if let Some(checker) = &self.loaded.token_checker {
            request.content_mut().claims = Box::pin(checker.check(&request.0)).await?;
        }
        Ok(request)
    }

    /// Adds the request's body, for `request.body` and `request.raw`. It is left out if the flow reads neither.
    ///
    /// # Errors
    ///
    /// If the flow reads `request.body`, and the body is not what its `Content-Type` says.
    pub fn with_body(&self, mut request: RequestHeaders, body: &[u8]) -> Result<RequestHeaders, InputError> {
        let uses = &self.loaded.request_uses;
        if !uses.body.is_empty() {
            request.content_mut().body = Body::decode(&request.0, body)?;
        }
        if uses.reads_body() {
            request.content_mut().raw = Value::bytes(body);
        }
        Ok(request)
    }

    pub(crate) fn with_account(&self, options: RunOptions) -> RunOptions {
        with_account(options, || Account::new(&self.loaded.config.memory))
    }

    pub(crate) fn check_authenticated(&self, request: Option<&RequestHeaders>) -> Result<(), InputError> {
        if self.loaded.token_checker.is_some() && !request.is_some_and(RequestHeaders::is_authenticated) {
            return Err(InputError(
                "the file has `jwt`, so it runs only with the headers that `FlowFile::authenticate` gives"
                    .into(),
            ));
        }
        Ok(())
    }

    pub(crate) fn checked(&self, input: &impl Serialize) -> Result<Value, InputError> {
        let given = Json::from_serialize(input)
            .map_err(|error| InputError(format!("the input is not JSON: {error}")))?;
        check_input(&self.loaded.definition().inputs, &given.value)
    }
}

impl fmt::Debug for FlowFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FlowFile")
            .field("path", &self.loaded.definition().source.path)
            .finish_non_exhaustive()
    }
}
