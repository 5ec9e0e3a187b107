//! For work that gives up shortly before its deadline, so that it can say what has become of its write, and
//! for work that the process itself turns away.

pub use crate::error::{rejected_error, timeout_error};
