//! Seams for the other stepweave crates, which pin this crate's exact version.
//!
//! **Unstable:** anything here may change or go in any release.

pub mod actions;
pub mod backend;
pub mod file;
pub mod host;
pub mod testing;
