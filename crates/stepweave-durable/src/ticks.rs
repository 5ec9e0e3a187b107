//! Submits the run of a schedule's tick. Its key is the tick, which makes it one run on any backend.

use sha2::{Digest, Sha256};
use stepweave::RunId;
use stepweave_file::unstable::stored::{StoredFile, Tick};
use stepweave_file::{FlowFile, Json};

use crate::error::StoreError;
use crate::key::headers::KeyHeaders;
use crate::key::{Hash, Key, KeyName};
use crate::store::Store;
use crate::submit::Submit;

/// Stores the run of a tick and returns its id, or returns the id of the run that the tick has already.
///
/// # Errors
///
/// As [`Store::submit_file`].
pub async fn submit_tick(
    store: &Store,
    flow: &FlowFile,
    input: &Json,
    tick: Tick,
) -> Result<RunId, StoreError> {
    let file = StoredFile(flow.clone());
    let saved = file.save_tick(input, tick).map_err(|error| StoreError::invalid(error.to_string()))?;
    let mut run = Submit::new().into_run(Some(tick_key(tick)), store.files.define(&file), saved.input)?;
    run.private = saved.headers;
    store.backend.submit(run).await
}

/// The input is left out, since a tick has one run even if two servers disagree about its input.
fn tick_key(tick: Tick) -> Key {
    // A real caller's hash is of parts that each begin with their length. This text does not, so no caller has its hash.
    let caller: Hash = Sha256::digest("the schedule").into();
    let mut key = Key::new(KeyName { text: tick.key(), caller }, "null", "null");
    // Without headers, the run would look like one of version 1, which holds its key against every caller.
    key.headers = Some(KeyHeaders {
        hash: caller,
        names: Vec::new(),
        signature: None,
        before_caller: None,
        v1_names: Vec::new(),
        v1_input: [caller; 2],
        has_rust_caller: true,
    });
    key
}
