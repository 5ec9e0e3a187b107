//! Names a request or a login by a hash of all its parts, so that the name holds no credential.

use sha2::{Digest as _, Sha256};

pub(crate) type Digest = [u8; 32];

#[derive(Clone, Default)]
pub(crate) struct Digester(Sha256);

impl Digester {
    /// Adds a part with its length, so that no two lists of parts give the same bytes.
    pub fn add(&mut self, part: impl AsRef<[u8]>) {
        let part = part.as_ref();
        self.0.update((part.len() as u64).to_le_bytes());
        self.0.update(part);
    }

    pub fn finish(self) -> Digest {
        self.0.finalize().into()
    }
}
