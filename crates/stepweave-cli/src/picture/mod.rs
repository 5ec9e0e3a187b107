//! What a picture of a report shows. It knows nothing of the command, so that a server can draw pages too.

mod fold;
pub mod page;
pub mod rows;
mod tree;
pub mod words;

pub use self::fold::Room;
