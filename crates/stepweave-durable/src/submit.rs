//! The settings of one submission, and the checks that make a new run out of them.

use std::fmt;

use sha2::{Digest, Sha256};
use stepweave::unstable::trace::{new_run_id, new_trace_id};

use crate::backend::NewRun;
use crate::error::StoreError;
use crate::key::{Key, KeyName, add_caller};
use crate::program::Definition;
use crate::size::check_size;
use crate::trace::TraceContext;

const MAX_KEY_BYTES: usize = 255;

/// Settings for one stored run; see [`Store::submit`](crate::Store::submit).
#[derive(Clone, Default)]
#[must_use]
pub struct Submit {
    pub(crate) key: Option<String>,
    pub(crate) caller: Sha256,
    traceparent: Option<String>,
    request_id: Option<String>,
    #[cfg(feature = "files")]
    pub(crate) headers: Option<stepweave_file::RequestHeaders>,
}

impl Submit {
    /// No settings: each submission is a new run.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes all submissions with this key share one run, for as long as the run is kept. The same key with
    /// another input is refused.
    ///
    /// A key has 1 to 255 bytes, and belongs to one flow and one [caller](Self::caller). A run that fails before
    /// it could write anything gives its key up. If a flow file has a `key`, that is used in place of this one.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Says who is asking, so that two callers who choose the same key get a run each. Only a hash is stored.
    pub fn caller(mut self, caller: impl AsRef<[u8]>) -> Self {
        add_caller(&mut self.caller, caller.as_ref());
        self
    }

    /// As [`RunOptions::traceparent`](stepweave::RunOptions::traceparent).
    pub fn traceparent(mut self, header: &str) -> Self {
        self.traceparent = Some(header.to_owned());
        self
    }

    /// As [`RunOptions::request_id`](stepweave::RunOptions::request_id).
    pub fn request_id(mut self, id: &str) -> Self {
        self.request_id = Some(id.to_owned());
        self
    }

    /// The key of a request that consists only of its input, which is given as JSON.
    pub(crate) fn take_key(&mut self, input: &str) -> Option<Key> {
        let name = KeyName { text: self.key.take()?, caller: self.caller.clone().finalize().into() };
        Some(Key::new(name, input, input))
    }

    pub(crate) fn into_run(
        self,
        key: Option<Key>,
        definition: Definition,
        input: String,
    ) -> Result<NewRun, StoreError> {
        check_size(&input).map_err(|too_large| StoreError::invalid(format!("the input {too_large}")))?;
        if key.as_ref().is_some_and(|key| !(1..=MAX_KEY_BYTES).contains(&key.name.text.len())) {
            return Err(StoreError::invalid(format!(
                "an idempotency key must have 1 to {MAX_KEY_BYTES} bytes"
            )));
        }
        let id = new_run_id();
        let trace = TraceContext::new(self.traceparent, self.request_id, new_trace_id());
        Ok(NewRun { id, definition, key, input, private: None, holds_secrets: false, trace })
    }
}

/// Shows only the key, since the other settings may hold credentials.
impl fmt::Debug for Submit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Submit").field("key", &self.key).finish_non_exhaustive()
    }
}
