//! Draws a run's [`Report`](stepweave::Report), in a terminal or as HTML. The `stepweave` command and the server's
//! dashboard both draw with this crate, so that a run looks the same in each.
//!
//! **Unstable:** this crate's whole API may change in any release. It is published for the other stepweave crates,
//! which pin its exact version.
//!
//! Start from [`terminal::waterfall()`] or [`html::page()`].

// Layers, from the bottom up. A module imports only modules that are listed before it.
//
// - `text`, `step_path`, `color`: how single values are shown
// - `tree`: the report's steps as a tree
// - `limits`: which steps to show when there are too many
// - `axis`: where each moment of a run is drawn
// - `rows`: a waterfall as plain data
// - `terminal`, `html`: the two outputs
mod axis;
mod color;
pub mod html;
mod limits;
mod rows;
pub mod step_path;
pub mod terminal;
pub mod text;
mod tree;

pub use crate::color::StatusColor;
pub use crate::limits::RowLimits;
