//! For those who look at a run before it has ended: a store, the command and the dashboard.

pub use crate::context::Monitor;
pub use crate::report::{AffectedSteps, Snapshot, StepNames, report_with_steps};
pub use crate::run::monitored_by;
