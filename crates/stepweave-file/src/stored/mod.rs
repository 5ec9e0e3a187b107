//! Flow files as a store sees them: their runs as texts to store, and those texts as runs again.
//!
//! Every text that is made here is a stored format.

mod archive;
mod codec;
mod effects;
mod error;
mod identity;
mod identity_v1;
mod key_scope;
mod request;
mod resolution;
mod saved_value;
mod signals;

use std::path::Path;
use std::sync::Arc;

use http::HeaderName;
use serde::Serialize;
use stepweave::unstable::journal::{Exit, Graph, Mode, SavedRun, run_journalled};
use stepweave::{Run, RunOptions, StepError};
use stepweave_expr::{PathKey, Value};

use self::archive::Archive;
use self::codec::FileCodec;
pub use self::error::RestoreError;
pub use self::identity::{Identity, InputJson};
pub(crate) use self::saved_value::SavedValue;
use crate::failure::Failure;
use crate::file::FlowFile;
use crate::headers::{RequestHeaders, headers_in, is_trace_context};
use crate::json::Json;
use crate::loader::Loader;
use crate::mask::{Secrets, reveal_or_mask};
use crate::schedule::Tick;
use crate::syntax::{Definition, InputError};

/// A flow file, with the methods that a store needs.
#[derive(Clone)]
pub struct StoredFile(pub FlowFile);

/// What a request brings besides its input.
pub struct Submission<'a> {
    /// The request's headers.
    pub headers: &'a RequestHeaders,
    /// The idempotency key that was submitted. A file's own `key` takes its place.
    pub key: Option<&'a str>,
    /// Whether the submitter has said whose key it is, as a file does with `caller`.
    pub has_caller: bool,
}

/// A request as it is stored.
pub struct SavedRequest {
    /// The input with its defaults, and with stand-ins for any credentials from `env`.
    pub input: String,
    /// The headers, body and claims that the run can use, or `None` if the request has none of them.
    pub headers: Option<String>,
    /// Whether any of those headers may be a secret: all but the ones that tie the run to a trace.
    pub has_secret_headers: bool,
    /// What identifies the request, if it has a key.
    pub identity: Option<Identity>,
}

impl StoredFile {
    /// The text from which [`restore`](Self::restore) loads the same flow again.
    pub fn archive(&self) -> &str {
        let loaded = &self.0.loaded;
        loaded.archive.get_or_init(|| Archive::new(loaded.definition()).to_json())
    }

    /// Loads a flow from its [archive](Self::archive), with the loader's environment, functions and limits.
    ///
    /// # Errors
    ///
    /// If the archive is damaged, or its files do not load with this loader.
    pub fn restore(loader: &Loader, archive: &str) -> Result<Self, RestoreError> {
        let archive: Archive = serde_json::from_str(archive)
            .map_err(|error| RestoreError::Damaged(format!("its files are damaged: {error}")))?;
        let flow = loader.load_archived(Path::new(&archive.path), &archive.sources, archive.is_version_1());
        flow.map(Self).map_err(RestoreError::NotLoadable)
    }

    /// Whether the flow's pools and breakers are still the loader's. A server's reload replaces them.
    pub fn is_current(&self, loader: &Loader) -> bool {
        self.0.loaded.generation == loader.shared().generation
    }

    /// The shape of the flow, for a process that schedules its steps without running them.
    pub fn graph(&self) -> Graph {
        Graph::of(&self.0.flow)
    }

    /// Whether the file has a `key` of its own.
    pub fn has_key(&self) -> bool {
        self.0.loaded.definition().key.is_some()
    }

    /// Checks an input without storing it.
    ///
    /// # Errors
    ///
    /// If the input is not what the file declares.
    pub fn check_input(&self, input: &impl Serialize) -> Result<(), InputError> {
        self.0.checked(input)?;
        Ok(())
    }

    /// A request's `traceparent` and its `x-request-id`, in that order.
    pub fn trace_headers(headers: &RequestHeaders) -> (Option<&str>, Option<&str>) {
        headers.trace()
    }

    /// Checks a request, and makes the texts to store for its run.
    ///
    /// # Errors
    ///
    /// If the input is not what the file declares, or the file's `key` or `caller` has no value for this request.
    pub fn save_request(
        &self,
        input: &impl Serialize,
        submission: &Submission<'_>,
    ) -> Result<SavedRequest, InputError> {
        self.0.check_authenticated(Some(submission.headers))?;
        let filled = self.0.checked(input)?;
        let identity = self.identify(input, &filled, submission)?;
        let read = self.headers_read();
        let is_used = |name: &HeaderName| {
            read.contains(&None)
                || is_named(read, name)
                || self.forwards(name)
                || matches!(name.as_str(), "traceparent" | "tracestate")
        };
        let headers = &submission.headers.0;
        Ok(SavedRequest {
            input: self.save_input(&filled),
            headers: self.save_headers_and_content(submission.headers, is_used),
            has_secret_headers: headers.keys().any(|name| is_used(name) && !is_trace_context(name)),
            identity,
        })
    }

    /// Makes the texts to store for the run of a tick. The tick takes the place of a request's headers.
    ///
    /// # Errors
    ///
    /// If the input is not what the file declares.
    pub fn save_tick(&self, input: &Json, tick: Tick) -> Result<SavedRequest, InputError> {
        Ok(SavedRequest {
            input: self.save_input(&self.0.checked(input)?),
            headers: Some(tick.to_json()),
            has_secret_headers: false,
            identity: None,
        })
    }

    /// Whether the `headers` of a [`SavedRequest`] came from [`save_tick`](Self::save_tick).
    pub fn is_tick(headers: Option<&str>) -> bool {
        headers.and_then(Tick::from_json).is_some()
    }

    /// Runs the flow from where its journal ends. `input` and `headers` are those of a [`SavedRequest`].
    ///
    /// # Errors
    ///
    /// If what was stored cannot be used. No step has run then.
    pub async fn run(
        &self,
        input: &str,
        headers: Option<&str>,
        mut options: RunOptions,
        saved: SavedRun,
        mode: Mode<'_>,
    ) -> Result<Exit<Run<Json>>, RestoreError> {
        let codec = self.codec();
        let input = Value::parse(&codec.reveal_request(input)?)
            .map_err(|error| RestoreError::Damaged(format!("its input is damaged: {error}")))?;
        let input = self.with_declared_bytes(input);
        if let Some(tick) = headers.and_then(Tick::from_json) {
            options = options.value(tick);
        } else if let Some(headers) = headers {
            options = options.value(self.restore_request(&codec.reveal_request(headers)?)?);
        }
        Ok(run_journalled(&self.0.flow, input, self.0.with_account(options), saved, &codec, mode).await?)
    }

    /// The text to store for a run's output.
    pub fn save_output(&self, output: &Json) -> String {
        self.codec().conceal(output.to_string(), output)
    }

    /// The text to store for the status and headers of the file's `response`, if it has one.
    pub fn save_response(&self, output: &Json) -> Option<String> {
        let head = output.head.as_deref()?;
        // The stored output is plain JSON, so empty bytes here say that it is the base64 of bytes.
        let kind = if let Value::Bytes(_) = output.value { Value::bytes([]) } else { Value::Null };
        Some(SavedValue::new(&kind, Some(head)).conceal(self.secrets()))
    }

    /// The text to store for a run's error, if the file means its caller to see that error.
    pub fn save_failure(&self, error: &StepError) -> Option<String> {
        Failure::for_caller(error).map(|failure| self.codec().save_failure(&failure))
    }

    /// Puts the loader's credentials back into a text that was stored for a run that has ended. A credential that has
    /// changed since then becomes `***`.
    pub fn reveal(loader: &Loader, stored: &str) -> String {
        reveal_or_mask(stored, |name| loader.variable(name).ok())
    }

    fn save_input(&self, input: &Value) -> String {
        self.secrets().conceal_value(input.to_string(), input)
    }

    /// Turns the base64 in a stored input back into the bytes that the file declares.
    fn with_declared_bytes(&self, input: Value) -> Value {
        let declared = self.0.loaded.definition().inputs.iter().filter(|(_, field)| field.kind == "bytes");
        let layout = Vec::from_iter(declared.map(|(name, _)| (Arc::clone(name), Value::Bool(true))));
        if layout.is_empty() { input } else { input.with_bytes_at(&Value::object(layout)) }
    }

    fn secrets(&self) -> &Secrets {
        &self.0.loaded.config.secrets
    }

    fn codec(&self) -> FileCodec<'_> {
        FileCodec::new(self.secrets())
    }

    fn files(&self) -> impl Iterator<Item = &Arc<Definition>> {
        self.0.loaded.files.iter()
    }

    /// The names of the headers that a run's expressions read. `None` among them means that any may be read.
    fn headers_read(&self) -> &[PathKey] {
        self.0.loaded.headers_read.get_or_init(|| headers_in(self.files().flat_map(|file| file.run_uses())))
    }

    fn forwarded_headers(&self) -> impl Iterator<Item = &HeaderName> {
        self.files().flat_map(|file| file.all_forwarded_headers())
    }

    fn forwards(&self, name: &HeaderName) -> bool {
        self.forwarded_headers().any(|forwarded| forwarded == name)
    }
}

/// Whether the headers that are `read` include this one by its name.
fn is_named(read: &[PathKey], name: &HeaderName) -> bool {
    read.iter().flatten().any(|named| *name == **named)
}
