//! Flow files as a server sees them: what each declares, a request's input, and what its response should be.

mod exposure;
mod generation;
mod input;
mod response;
mod shape;

pub use self::generation::{DeclaredPool, Generation};
pub use self::input::Input;
pub use self::response::{CallerResponse, OutputBody, json_size};
pub use self::shape::{InputShape, ServedFile, StepShape, schedule_of};
