//! Decides whether a submission with an idempotency key is new, repeats an earlier one, or must be refused.
//!
//! A backend only looks up the runs that hold the key's names, and [`Key::find_run`] judges them. Two rules come first:
//!
//! 1. A request that may be a repeat never gets a second run.
//! 2. A request that may be somebody else's never gets the first run's result.
//!
//! A request that could be either is refused. So, for the time being, is one that could be joined to a forged request's
//! run, and be lost with it.

pub(crate) mod fingerprint;
#[cfg_attr(not(feature = "files"), allow(dead_code))]
pub(crate) mod headers;

use sha2::{Digest, Sha256};
use stepweave::RunId;

use self::fingerprint::{Numbers, fingerprint};
use self::headers::KeyHeaders;
use crate::error::{StoreError, StoreErrorKind};
use crate::status::RunStatus;

pub(crate) type Hash = [u8; 32];

/// Comes before a flow file's `caller` in the hash of who is asking. Version 1 hashed headers' names there. None has a
/// colon, so this cannot collide with a caller of version 1.
pub(crate) const FILE_CALLER_PREFIX: &[u8] = b"caller:";

/// A key together with its caller. At most one run of a flow holds each name.
#[derive(Clone, PartialEq, Eq)]
pub struct KeyName {
    /// The key as the caller wrote it.
    pub text: String,
    /// A hash of who the caller is.
    pub caller: Hash,
}

/// A submission's idempotency key, with the hashes of its request.
pub struct Key {
    /// The name that a new run would hold.
    pub name: KeyName,
    /// Two hashes of the input: as it was given, and with its defaults filled in and its numbers compared by value. A
    /// repeat need only match one.
    input: [Hash; 2],
    pub(crate) headers: Option<KeyHeaders>,
}

/// A stored run that a backend found when it looked up a key.
pub struct KeyedRun {
    /// The run's id.
    pub id: RunId,
    /// The run's status when it was found to hold the key.
    pub status: RunStatus,
    /// The name that the run was found by, or `None` if it was found by [text alone](Key::texts_for_any_caller).
    pub name: Option<KeyName>,
    /// The salt that was passed to [`Key::hashes`] when the run was stored.
    pub salt: Vec<u8>,
    /// What that call returned.
    pub hashes: [Vec<u8>; 2],
}

impl Key {
    /// Both inputs are JSON. `filled_input` is `given_input` with its defaults filled in.
    pub(crate) fn new(name: KeyName, given_input: &str, filled_input: &str) -> Self {
        let input =
            [fingerprint(given_input, Numbers::AsWritten), fingerprint(filled_input, Numbers::ByValue)];
        Self { name, input, headers: None }
    }

    /// The two hashes to store with a new run. Each is a hash of the input, followed by a hash of the request's headers
    /// if it has any. The second ends with a hash of the signature, if the request is signed. This is a stored format.
    pub fn hashes(&self, salt: &[u8]) -> [Vec<u8>; 2] {
        let mut hashes = self.input.map(|input| match &self.headers {
            Some(headers) => [salted(salt, &input), salted(salt, &headers.hash)].concat(),
            None => salted(salt, &input).to_vec(),
        });
        if let Some(KeyHeaders { signature: Some(signature), .. }) = &self.headers {
            hashes[1].extend(salted(salt, signature));
        }
        hashes
    }

    /// The names that the backend must look up, starting with the key's own.
    pub fn names(&self) -> Vec<&KeyName> {
        let mut names = vec![&self.name];
        if let Some(KeyHeaders { v1_names, before_caller, .. }) = &self.headers {
            for name in v1_names.iter().chain(before_caller.as_ref().map(|before| &before.name)) {
                if !names.contains(&name) {
                    names.push(name);
                }
            }
        }
        names
    }

    /// Keys that the backend should also look up under every caller, if it is able to. Version 1 treated a caller
    /// whose token was refreshed as a different caller.
    pub fn texts_for_any_caller(&self) -> Vec<&str> {
        match &self.headers {
            Some(headers) if !headers.has_rust_caller => {
                headers.v1_names.iter().map(|name| &*name.text).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Returns the run that this submission repeats, or `None` if the submission is new.
    ///
    /// # Errors
    ///
    /// If the key was used for another request, or may have been.
    pub fn find_run(&self, candidates: &[KeyedRun]) -> Result<Option<RunId>, StoreError> {
        if let Some(headers) = &self.headers {
            return headers.find_run(self, candidates);
        }
        match run_named(candidates, &self.name) {
            None => Ok(None),
            Some(run) if run.has_input(&self.input) => Ok(Some(run.id)),
            Some(_) => Err(self.reused_with_other_input()),
        }
    }

    fn reused_with_other_input(&self) -> StoreError {
        self.reused("with another input")
    }

    fn reused(&self, how: &str) -> StoreError {
        let message = format!("the key `{}` was used before, {how}", self.name.text.escape_debug());
        StoreError::new(StoreErrorKind::KeyReused, message)
    }
}

impl KeyedRun {
    fn has_input(&self, input: &[Hash; 2]) -> bool {
        self.hashes.iter().zip(input).any(|(stored, input)| stored.starts_with(&salted(&self.salt, input)))
    }
}

fn run_named<'a>(candidates: &'a [KeyedRun], name: &KeyName) -> Option<&'a KeyedRun> {
    candidates.iter().find(|run| run.name.as_ref() == Some(name))
}

/// Adds one part to the hash of who is asking. This is a stored format.
pub(crate) fn add_caller(hash: &mut Sha256, part: &[u8]) {
    hash.update((part.len() as u64).to_le_bytes());
    hash.update(part);
}

/// Hashes are salted before they are stored, so that a precomputed table cannot reverse them.
pub(crate) fn salted(salt: &[u8], hash: &Hash) -> Hash {
    Sha256::new().chain_update(salt).chain_update(hash).finalize().into()
}
