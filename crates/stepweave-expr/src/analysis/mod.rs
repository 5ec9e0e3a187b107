//! What can be learnt from an expression's tree, for checking a file, escaping text and masking secrets.

mod derived_secrets;
mod guard;
mod structure;
mod uses;

pub use self::guard::{Assumption, Guard};
pub use self::structure::Reference;
pub(crate) use self::structure::{Encoding, Fragment};
pub use self::uses::{PathKey, Use};
