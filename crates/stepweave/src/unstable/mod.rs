//! Seams for the other stepweave crates, which pin this crate's exact version.
//!
//! **Unstable:** anything here may change or go in any release.

pub mod compiler;
pub mod connector;
pub mod heavy;
pub mod journal;
pub mod memory;
pub mod progress;
pub mod trace;
