//! Replays a journal only to say where its run is, and prepares the entry that resolves an unknown outcome.
//!
//! No step, condition, fallback or undo is run, and nothing is written, logged or counted.

use std::any::TypeId;
use std::time::Duration;

use super::entry::{Entry, Event, Resolution, SavedError};
use super::error::ReplayError;
use super::executor::{Executor, InFlightElsewhere};
use super::machine::Topology;
use crate::error::{ErrorKind, StepError};
use crate::moment::Moment;
use crate::report::{Doubt, Snapshot};
use crate::schedule::NodeId;
use crate::status::{Resolved, StepPart};

const NOT_APPLIED: &str = "an operator found that it was not applied";

/// What to find out of a run, and then what was found.
#[derive(Default)]
pub struct Inspector {
    /// A [`Coordinator`](super::Coordinator) wrote the journal.
    pub is_distributed: bool,
    /// Some task or process is carrying the run on, so its due actions are in flight.
    pub is_running: bool,
    /// The name of a write that is to be resolved, and what it is resolved as. The snapshot's doubts then leave out
    /// what that settles.
    pub resolve: Option<(String, Resolved)>,
    /// Set by the replay.
    pub snapshot: Option<Snapshot>,
    /// Set by the replay, if there is something to `resolve`.
    pub resolving: Option<Result<Resolving, Unresolvable>>,
}

/// A write in doubt that is about to be resolved.
pub struct Resolving {
    /// The write.
    pub doubt: Doubt,
    /// The type of the value that the write has if it was applied. An undo has none.
    pub value_type: Option<TypeId>,
    resolved: Resolved,
}

/// Why a name stands for no one write in doubt.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Unresolvable {
    /// The run has not come to a step of that name.
    NoSuchStep,
    /// The outcome is known, has been resolved already, or no longer bears on the run.
    NotInDoubt,
    /// Two of the step's writes are in doubt, and these are their names.
    Ambiguous(Vec<String>),
}

impl Resolving {
    /// The entry to append to the stuck run's journal, `at` this long after the run began.
    ///
    /// `value` is the text that the run's codec loads, if the write was applied and has a value. With `is_last`, no doubt
    /// is left, and the entry must be followed by a retry.
    pub fn entry(&self, at: Duration, value: Option<String>, is_last: bool) -> Entry {
        let error = (self.resolved == Resolved::NotApplied).then(|| {
            let earlier = self.doubt.error.as_ref();
            SavedError {
                kind: ErrorKind::Failed,
                message: earlier.map_or_else(
                    || NOT_APPLIED.into(),
                    |error| format!("{NOT_APPLIED}, after: {}", error.message),
                ),
                code: earlier.and_then(|error| error.code.clone()),
                marks: Some(StepError::from(NOT_APPLIED).not_applied().marks()),
                detail: None,
            }
        });
        let resolution = Resolution { part: self.doubt.part, value, error, is_last };
        Entry::new(
            Moment::START.after(Some(at)),
            self.doubt.step.clone(),
            Event::Resolved(Box::new(resolution)),
        )
    }
}

impl Inspector {
    pub(super) fn topology(&self) -> Topology {
        if self.is_distributed { Topology::Distributed } else { Topology::Local }
    }

    pub(super) fn run(
        &mut self,
        executor: &mut Executor<'_>,
        mut entries: Vec<Entry>,
    ) -> Result<(), ReplayError> {
        entries.iter_mut().for_each(Entry::fill_in_marks_of_undo);
        executor.replay(entries)?;
        self.resolving = self.resolve.as_ref().map(|(name, resolved)| {
            let (id, part) = find_doubt(executor, name)?;
            let resolving = Resolving {
                doubt: executor.driver.doubt(id, part),
                value_type: (part != StepPart::Undo).then_some(executor.driver.def(id).value_type.id),
                resolved: *resolved,
            };
            executor.driver.schedule.data_mut(id).notes_mut().resolve(part, *resolved, true);
            Ok(resolving)
        });
        let elsewhere = match (self.is_running, self.is_distributed) {
            (false, _) => InFlightElsewhere::None,
            (true, false) => InFlightElsewhere::Begun,
            (true, true) => InFlightElsewhere::Due,
        };
        self.snapshot = Some(executor.snapshot(elsewhere));
        Ok(())
    }
}

/// A name is a step's path, perhaps with a part after it. A step that is itself called `undo` comes first.
fn find_doubt(executor: &mut Executor<'_>, name: &str) -> Result<(NodeId, StepPart), Unresolvable> {
    let mut find =
        |path: &str| executor.machine.find(&executor.driver.schedule, path).filter(|_| !path.is_empty());
    let (id, part) = match find(name) {
        Some(id) => (id, None),
        None => {
            let (path, last) = name.rsplit_once('/').ok_or(Unresolvable::NoSuchStep)?;
            let parts = [StepPart::Work, StepPart::Fallback, StepPart::Undo];
            let part =
                parts.into_iter().find(|part| part.as_str() == last).ok_or(Unresolvable::NoSuchStep)?;
            (find(path).ok_or(Unresolvable::NoSuchStep)?, Some(part))
        }
    };
    let driver = &executor.driver;
    let in_doubt = driver.parts_in_doubt(id);
    match part.or_else(|| driver.part_meant_by_path(id)) {
        _ if in_doubt.is_empty() || !executor.machine.is_stuck() => Err(Unresolvable::NotInDoubt),
        Some(part) if in_doubt.contains(&part) => Ok((id, part)),
        Some(_) => Err(Unresolvable::NotInDoubt),
        None => Err(Unresolvable::Ambiguous(
            in_doubt.iter().map(|&part| driver.doubt(id, part).resolve_as).collect(),
        )),
    }
}
