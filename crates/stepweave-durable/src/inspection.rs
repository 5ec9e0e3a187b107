//! A stored run as an operator sees it.

use std::ops::Deref;

use stepweave::RunProgress;

use crate::action::ActionKind;
use crate::stored::StoredRun;

/// A run with its progress. It dereferences to its [`StoredRun`], whose [report](StoredRun::report) is the report so far
/// if the run has not ended.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Inspection {
    /// The run.
    pub run: StoredRun,
    /// Where the run is, if it has not ended or is stuck.
    pub progress: Option<RunProgress>,
    /// Why there is no report so far, and the progress is only what the end of the run's journal shows. It is a clause,
    /// such as ``no flow `order` is registered``.
    pub incomplete: Option<String>,
    /// The actions that apply to the run as it is now.
    pub possible_actions: Vec<ActionKind>,
}

impl Deref for Inspection {
    type Target = StoredRun;

    fn deref(&self) -> &StoredRun {
        &self.run
    }
}
