//! Links a plain stage to its source. The source holds the closure and calls it on ending, so nothing is polled.
//!
//! The stage's cell holds a `Link` back to the source, by which it cancels. If the closure gives another task, the
//! stage is linked to that one instead, as its follower.

use std::sync::Arc;

use super::Task;
use super::cell::{TaskCell, WorkHandle};
use super::failure::Failure;
use super::listeners::{Listener, ListenerKey};
use super::nesting::run_or_defer;
use crate::context::enter;
use crate::error::{StepError, catch_panic};
use crate::value::Data;

/// What a plain stage's closure gives, unless it fails.
pub(super) enum Next<T> {
    Value(T),
    /// The stage ends as this task does.
    Follow(Task<T>),
}

/// A task's result on its way to a stage.
pub(super) enum Ending<'a, T> {
    /// The stage was the only reader, so the result need be neither stored nor cloned.
    Own(Result<T, Failure>),
    Shared(&'a TaskCell<T>),
}

/// A task's result, or else the panic that came of cloning its value.
type Taken<T> = Result<Result<T, Failure>, StepError>;

impl<T: Clone> Ending<'_, T> {
    #[inline]
    fn take(self) -> Taken<T> {
        match self {
            Self::Own(result) => Ok(result),
            Self::Shared(cell) => {
                catch_panic(|| cell.take().expect("a task with several readers keeps its result"))
            }
        }
    }
}

/// A closure that waits for a `T`, without the type of what it gives.
pub(super) trait Stage<T>: Send {
    fn source_ended(self: Box<Self>, ending: Ending<'_, T>);
}

/// The cell of a stage that ends as another task, its leader, does.
pub(super) trait Follower<T>: Send + Sync {
    fn leader_ended(self: Arc<Self>, ending: Ending<'_, T>);
}

/// A task's cell without its value's type.
trait Source: Send + Sync {
    fn unlink(&self, key: ListenerKey);
}

impl<T: Data> Source for TaskCell<T> {
    fn unlink(&self, key: ListenerKey) {
        self.remove_reader(Some(key));
    }
}

/// A stage's place among the readers of the task that it waits for. Unless that task has ended, it must be `cut`.
pub(super) struct Link {
    source: Arc<dyn Source>,
    key: ListenerKey,
}

impl Link {
    /// Leaves the source, and drops the closure if it has not run. `stage` is the cell that was stopped.
    pub fn cut<T>(self, stage: &TaskCell<T>) {
        let (ambient, reason) = (stage.scope.ambient.clone(), stage.stop_reason());
        run_or_defer(move || ambient.enter(|| reason.during(|| self.source.unlink(self.key))));
    }
}

impl<T: Data> Task<T> {
    /// Attaches a stage that calls `closure` with this task's result, on the thread that ends this task.
    pub(super) fn link<U: Data>(
        mut self,
        closure: impl FnOnce(Result<T, Failure>) -> Result<Next<U>, Failure> + Send + 'static,
    ) -> Task<U> {
        let scope = self.stage();
        let linked = self.hand_over((scope, closure), |(scope, closure), link| {
            let cell = TaskCell::with_work(scope, Some(WorkHandle::Linked(link)));
            (Listener::Stage(Box::new(PlainStage { cell: Arc::clone(&cell), closure })), cell)
        });
        Task::of(linked.unwrap_or_else(|(scope, closure)| {
            let cell = TaskCell::new(scope);
            PlainStage { cell: Arc::clone(&cell), closure }.start(self.into_ended());
            cell
        }))
    }

    /// Gives this handle's place among the readers to a link, and adds the listener that `listen` makes of `parts`.
    /// `listen` is called under the lock. If the task has ended, this returns `parts` instead.
    #[inline]
    fn hand_over<P, R>(
        &mut self,
        parts: P,
        listen: impl FnOnce(P, Link) -> (Listener<T>, R),
    ) -> Result<R, P> {
        // The waker of an earlier poll is dropped outside the lock, as it may own a stage.
        let _waker;
        let Some(mut state) = self.cell.lock_if_pending() else { return Err(parts) };
        _waker = self.key.take().and_then(|key| state.listeners.remove(key));
        let link = Link { source: Arc::<TaskCell<T>>::clone(&self.cell), key: state.listeners.next_key() };
        let (listener, made) = listen(parts, link);
        state.listeners.add(listener);
        self.is_reader = false;
        Ok(made)
    }

    /// Takes the result of a task that has ended. This may drop the last copy of the value, which can panic too.
    fn into_ended(self) -> Taken<T> {
        catch_panic(move || Ending::Shared(&self.cell).take()).flatten()
    }
}

struct PlainStage<U, F> {
    cell: Arc<TaskCell<U>>,
    closure: F,
}

impl<T, U, F> Stage<T> for PlainStage<U, F>
where
    T: Data,
    U: Data,
    F: FnOnce(Result<T, Failure>) -> Result<Next<U>, Failure> + Send + 'static,
{
    fn source_ended(self: Box<Self>, ending: Ending<'_, T>) {
        // Taking a value marks the errors inside it as read, which a stage that was stopped must not do.
        if self.cell.has_ended() {
            return run_or_defer(|| self.discard());
        }
        self.start(ending.take());
    }
}

impl<U: Data, F: 'static> PlainStage<U, F> {
    #[inline]
    fn start<T: Data>(self, taken: Taken<T>)
    where
        F: FnOnce(Result<T, Failure>) -> Result<Next<U>, Failure>,
    {
        run_or_defer(move || {
            if self.cell.has_ended() {
                return self.discard();
            }
            let Self { cell, closure } = self;
            cell.scope.ambient.enter(|| {
                let mut enclosing = cell.scope.enclosing_a_closure();
                let next = catch_panic(|| enter(&mut enclosing, || closure(taken?)));
                match next.unwrap_or_else(|panic| Err(panic.into())) {
                    Ok(Next::Follow(leader)) => follow(&cell, leader),
                    Ok(Next::Value(value)) => _ = cell.finish(Ok(value)),
                    Err(failure) => _ = cell.finish(Err(failure)),
                }
            });
        });
    }

    /// Drops the closure of a stage that was stopped after its source had ended.
    fn discard(self) {
        let Self { cell, closure } = self;
        cell.scope.ambient.enter(|| cell.stop_reason().during(|| drop(closure)));
    }
}

fn follow<T: Data>(cell: &Arc<TaskCell<T>>, mut leader: Task<T>) {
    match leader.hand_over((), |(), link| (Listener::Follower(Arc::<TaskCell<T>>::clone(cell)), link)) {
        Ok(link) => cell.relink(link),
        Err(()) => end_as_leader(cell, leader.into_ended()),
    }
}

impl<T: Data> Follower<T> for TaskCell<T> {
    fn leader_ended(self: Arc<Self>, ending: Ending<'_, T>) {
        if !self.has_ended() {
            let taken = ending.take();
            run_or_defer(move || end_as_leader(&self, taken));
        }
    }
}

#[inline]
fn end_as_leader<T>(cell: &TaskCell<T>, taken: Taken<T>) {
    let result = taken.unwrap_or_else(|panic| Err(panic.into()));
    cell.finish(result.map_err(|failure| failure.or_named(cell.scope.name.as_deref())));
}

#[cfg(test)]
mod tests {
    use shuttle::future::block_on;
    use shuttle::thread;

    use crate::Task;

    #[test]
    fn a_chain_ends_whenever_its_source_and_its_leader_do() {
        let scenario = || {
            let ((source, first), (leader, second)) = (Task::manual(), Task::manual());
            let other_reader = source.clone().map(drop);
            thread::spawn(move || first.complete(1));
            thread::spawn(move || second.complete(2));
            thread::spawn(move || drop(other_reader));
            let end = source.and_then(|one: u8| leader.map(move |two: u8| one + two)).map(|sum| sum * 2);
            assert_eq!(block_on(end).unwrap(), 6);
        };
        shuttle::check_random(scenario, 1000);
    }
}
