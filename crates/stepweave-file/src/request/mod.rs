//! Reads what a caller sends: the body of a request, and its bearer token.

mod body;
mod form;
mod key;
mod key_set;
mod token;

use stepweave_expr::{Name, PathKey};

pub(crate) use self::body::Body;
pub(crate) use self::form::{Field, FieldValue};
pub(crate) use self::token::TokenChecker;
pub use self::token::TokenError;
use crate::syntax::Definition;

/// What a flow's files read of the request's body and token.
#[derive(Default)]
pub(crate) struct RequestUses {
    pub reads_raw: bool,
    /// Whether `request.raw` goes into `hmac` or a digest, as it does when a signature is checked.
    pub digests_raw: bool,
    /// Whether `request.raw` is used in any other way.
    pub uses_raw_as_data: bool,
    /// The path of each use of `request.body`.
    pub body: Vec<Vec<PathKey>>,
    /// The path of each use of `request.claims` during a run. Those in `key` and `caller` are left out.
    pub claims: Vec<Vec<PathKey>>,
}

impl RequestUses {
    pub fn of<'a>(files: impl Iterator<Item = &'a Definition>) -> Self {
        let mut uses = Self::default();
        for file in files {
            for found in file.uses() {
                match found.name {
                    Name::RequestRaw => {
                        uses.reads_raw = true;
                        uses.digests_raw |= found.is_digested;
                        uses.uses_raw_as_data |= !found.is_digested;
                    }
                    Name::RequestBody => uses.body.push(found.full_path),
                    _ => {}
                }
            }
            let claims = file.run_uses().filter(|found| matches!(found.name, Name::RequestClaims));
            uses.claims.extend(claims.map(|found| found.full_path));
        }
        uses
    }

    /// Whether the body is the file's own to read, and so is not its input.
    pub fn reads_body(&self) -> bool {
        self.reads_raw || !self.body.is_empty()
    }
}
