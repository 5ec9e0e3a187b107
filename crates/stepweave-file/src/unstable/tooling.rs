//! Tools for the authors of flow files. The `stepweave` command uses this seam.
//!
//! - [`review()`] finds the errors and risks in files, for `stepweave check`.
//! - A [`Suite`] runs a test file, for `stepweave test`.
//! - [`render`] shows the [`Problem`]s that both of those find.
//! - [`schema()`] is the JSON Schema of flow files, for editors.
//! - [`read_text`] reads an input or a report by the same rules as a flow file.
//! - [`source_paths`] lists a flow's files, so that the command overwrites none of them.
//! - [`finish_cancellations`] lets databases hear of stopped steps before the process exits.

pub use crate::file::source_paths;
pub use crate::problem::{Problem, render};
pub use crate::protocols::finish_cancellations;
pub use crate::review::{Outline, Review, review};
pub use crate::schema::schema;
pub use crate::source::{ReadError, read_text};
pub use crate::testing::{Case, Suite, is_test_file};
