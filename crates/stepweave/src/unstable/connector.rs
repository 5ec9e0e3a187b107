//! For work that gives up shortly before its deadline, so that it can say what has become of its write.

pub use crate::error::timeout_error;
