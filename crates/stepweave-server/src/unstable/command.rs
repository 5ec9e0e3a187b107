//! What the `stepweave` command needs from the server beyond its public API.
//!
//! - `stepweave check` and `stepweave test` find files with [`flow_files_in`] and [`EXTENSIONS`], so that they see the
//!   files that the server would.
//! - `stepweave serve` prints [`routes`] when it starts, or the [`load_error`] that kept it from starting.
//! - `stepweave runs` compares a 404's detail with [`NO_SUCH_ROUTE`], to notice that it was given the wrong address. It
//!   checks its filters with [`parse_time`].

pub use crate::catalog::{EXTENSIONS, ReadFolderError, flow_files_in};
pub use crate::error::load_error;
pub use crate::flow_api::NO_SUCH_ROUTE;
pub use crate::operations::{InvalidTime, parse_time};
pub use crate::server::{ServedRoute, routes};
