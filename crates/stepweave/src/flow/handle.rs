//! Typed references to values that a run will have.

use std::any::Any;
use std::fmt;

use super::needs::sealed::Read;
use super::{Derived, Needs};
use crate::error::StepError;
use crate::plan::{Source, View, typed};
use crate::schedule::{NodeId, Shape};
use crate::status::Outcome;
use crate::value::{Data, peek};

/// One use of a handle by a step. It is public only so that the sealed [`Needs`] can name it.
#[derive(Debug, Clone, Copy)]
pub struct Dependency {
    pub(super) builder: u64,
    pub(super) source: Source,
    /// False if the step only waits for the source, or can cope with a missing value.
    pub(super) needs_value: bool,
}

/// Stands for a value that each run will have: the flow's input, or what a step returns.
///
/// A step that is given a handle waits for the value and receives a clone of it.
pub struct Handle<T> {
    dependency: Dependency,
    read: fn(&View<'_>, Source) -> T,
}

impl<T: Data> Handle<T> {
    pub(super) fn new(builder: u64, source: Source, read: fn(&View<'_>, Source) -> T) -> Self {
        Self { dependency: Dependency { builder, source, needs_value: true }, read }
    }

    /// The value together with how its step ended, for telling a real value from a fallback.
    ///
    /// This is also how an `on_failure` step reads the flow's other steps, which may never have run.
    pub fn settled(self) -> Derived<Settled<T>> {
        Derived::new(vec![Dependency { needs_value: false, ..self.dependency }], move |view| {
            Ok(self.read_settled(view))
        })
    }

    fn read_settled(self, view: &View<'_>) -> Settled<T> {
        let record = view.record;
        let step = view.step(self.dependency.source);
        let outcome = step.map_or(Outcome::Succeeded, |id| record.nodes[id].outcome);
        let error_of = |id: NodeId| record.root_cause(id).map(|(_, error)| error.clone());
        let items = match step {
            Some(id) if matches!(record.shape(id), Shape::FanOut { .. }) => record.nodes[id].children(),
            _ => 0..0,
        };
        // The type of a step with a condition has a value for being skipped. An undo that reads it after its flow has
        // returned must see what its step saw.
        let is_branch = matches!(self.dependency.source, Source::Either(_));
        let lacks_value =
            |id| record.is_skipped_by_return(id) && (is_branch || record.def(id).condition.is_none());
        let has_value = outcome.lets_dependents_run() && !step.is_some_and(lacks_value);
        Settled {
            outcome,
            value: has_value.then(|| (self.read)(view, self.dependency.source)),
            error: step.and_then(error_of),
            failures: items.enumerate().filter_map(|(index, id)| Some((index, error_of(id)?))).collect(),
        }
    }
}

/// Gives the items that a fan-out ran over, or an empty list if the fan-out never opened. `E` must be their type.
pub fn items_of<E: Data, T>(fan_out: Handle<Vec<T>>) -> Derived<Vec<E>> {
    let dependency = Dependency { needs_value: false, ..fan_out.dependency };
    Derived::new(vec![dependency], move |view| {
        let list = view.step(dependency.source).and_then(|id| peek(view.record.nodes[id].data.input()));
        Ok(Maybe::read(list).unwrap_or_default())
    })
}

impl<T: Data> Needs for Handle<T> {
    type Values = T;
}

impl<T: Data> Read<T> for Handle<T> {
    fn dependencies(&self, dependencies: &mut Vec<Dependency>) {
        dependencies.push(self.dependency);
    }

    fn read(&self, view: &View<'_>) -> Result<T, StepError> {
        Ok((self.read)(view, self.dependency.source))
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> fmt::Debug for Handle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handle").field(&self.dependency.source).finish()
    }
}

/// A step's value and how the step ended; see [`Handle::settled`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Settled<T> {
    /// How the step ended.
    pub outcome: Outcome,
    /// The value that the step's handle gives. Only an `on_failure` step can find this missing.
    pub value: Option<T>,
    /// Why the step failed or degraded.
    pub error: Option<StepError>,
    /// For a fan-out, the index and error of each item that failed or degraded.
    pub failures: Vec<(usize, StepError)>,
}

/// Whether a [`Step`](super::Step) is sure to have a value: [`Always`] or [`Maybe`].
pub trait Presence: sealed::Sealed + 'static {
    /// What later steps receive from a step whose work returns `T`.
    type Value<T: Data>: Data;

    #[doc(hidden)]
    fn read<T: Data>(value: Option<&dyn Any>) -> Self::Value<T>;
}

/// Marks a step whose handle gives `T`.
#[derive(Debug)]
pub enum Always {}

/// Marks a step that is optional or has a condition, so that its handle gives `Option<T>`.
#[derive(Debug)]
pub enum Maybe {}

impl Presence for Always {
    type Value<T: Data> = T;

    fn read<T: Data>(value: Option<&dyn Any>) -> T {
        typed::<T>(value).clone()
    }
}

impl Presence for Maybe {
    type Value<T: Data> = Option<T>;

    fn read<T: Data>(value: Option<&dyn Any>) -> Option<T> {
        value.map(|value| Always::read(Some(value)))
    }
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for super::Always {}
    impl Sealed for super::Maybe {}
}
