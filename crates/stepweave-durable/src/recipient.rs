//! Names the run that a signal is for.

use std::fmt;

use sha2::{Digest, Sha256};
use stepweave::RunId;

use crate::key::{FILE_CALLER_PREFIX, KeyName, add_caller};

/// The run that a [signal](crate::Store::signal) is for: a [`RunId`], or the run that has a key.
#[derive(Clone)]
#[must_use]
pub struct Recipient(pub(crate) Address);

#[derive(Clone)]
pub(crate) enum Address {
    Id(RunId),
    Key { flow: String, key: String, callers: Vec<Vec<u8>> },
}

impl Recipient {
    /// The run of this flow that has this [key](crate::Submit::key), or that a flow file's `key` gave this text.
    pub fn key(flow: impl Into<String>, key: impl Into<String>) -> Self {
        Self(Address::Key { flow: flow.into(), key: key.into(), callers: Vec::new() })
    }

    /// Says whose key it is, as [`Submit::caller`](crate::Submit::caller) or a flow file's `caller` did. A run that has
    /// both needs both, in that order. A run's id needs no caller.
    pub fn caller(mut self, caller: impl AsRef<[u8]>) -> Self {
        if let Address::Key { callers, .. } = &mut self.0 {
            callers.push(caller.as_ref().to_vec());
        }
        self
    }
}

/// The names under which a key may be stored. The last caller may have come from Rust or from a flow file.
pub(crate) fn key_names(key: &str, callers: &[Vec<u8>]) -> Vec<KeyName> {
    let name_with = |parts: &[&[u8]]| {
        let mut hash = Sha256::new();
        for part in parts {
            add_caller(&mut hash, part);
        }
        KeyName { text: key.into(), caller: hash.finalize().into() }
    };
    let mut parts = Vec::from_iter(callers.iter().map(Vec::as_slice));
    let mut names = vec![name_with(&parts)];
    if !parts.is_empty() {
        parts.insert(parts.len() - 1, FILE_CALLER_PREFIX);
        names.push(name_with(&parts));
    }
    names
}

impl From<RunId> for Recipient {
    fn from(id: RunId) -> Self {
        Self(Address::Id(id))
    }
}

/// Leaves out the caller, which may be a credential.
impl fmt::Debug for Recipient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Recipient");
        match &self.0 {
            Address::Id(id) => fields.field("id", id).finish(),
            Address::Key { flow, key, .. } => {
                fields.field("flow", flow).field("key", key).finish_non_exhaustive()
            }
        }
    }
}
