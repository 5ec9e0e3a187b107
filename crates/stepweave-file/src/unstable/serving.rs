//! Flow files as a server needs them. `stepweave-server` uses this seam.
//!
//! 1. Load the files as one [`Generation`], and [`adopt`](Generation::adopt) it once the server has switched to it.
//!    [`observed`] makes a loader report every run, for metrics.
//! 2. Each [`ServedFile`] says what its file declares, for routes, the dashboard and the OpenAPI document.
//! 3. For a request, build its [`input`](ServedFile::input) and [`run`](ServedFile::run) the flow.
//! 4. A [`CallerResponse`] has the parts of the response that the file decides.
//!
//! Work on a request or an answer is tried [`in_place`], and done [`elsewhere`] if it is heavy. A [`Buffer`]
//! reads a body within the budget for memory, and each connection takes a [`Descriptor`].

pub use crate::descriptors::{Descriptor, IdleConnections};
pub use crate::loader::observed;
pub use crate::memory::{Buffer, HeldBytes};
pub use crate::offload::{Unfinished, elsewhere, in_place};
pub use crate::schedule::{Missed, Overlap, Schedule, Timing};
pub use crate::serving::{
    CallerResponse, DeclaredPool, Generation, Input, InputShape, OutputBody, ServedFile, StepShape,
    json_size, schedule_of,
};
