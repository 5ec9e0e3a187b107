//! A cache's values, and its calls in flight.
//!
//! 1. A call is a future that its waiters own together. Any of them polls it, and it is dropped with the last.
//! 2. A call's [`Ticket`] takes the lock when it is dropped, so no call may be dropped while the lock is held.
//! 3. A call's value is kept before the call is removed, so a step that comes between finds one of the two.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, WeakShared};
use quick_cache::{Weighter, unsync};
use tokio::time::Instant;

use super::Cache;
use crate::context::Context;
use crate::error::{StepError, catch_panic};
use crate::value::Data;

/// About what an entry takes in the tables, and in the allocator's headers.
const ENTRY_OVERHEAD: usize = 128;

pub(super) struct Store<K, T> {
    state: Mutex<State<K, T>>,
    size: fn(&K, &T) -> usize,
}

struct State<K, T> {
    entries: unsync::Cache<K, Entry<T>, ByBytes>,
    calls: HashMap<K, Call<T>>,
    next_call: u64,
    /// How often a value has been removed by hand.
    removals: u64,
}

struct Entry<T> {
    /// `None` records that the last value could not be shared, so that steps do not wait for one another in vain.
    value: Option<Arc<T>>,
    came_at: Instant,
    bytes: usize,
}

struct ByBytes;

impl<K, T> Weighter<K, Entry<T>> for ByBytes {
    fn weight(&self, _: &K, entry: &Entry<T>) -> u64 {
        entry.bytes as u64
    }
}

struct Call<T> {
    id: u64,
    future: WeakShared<BoxFuture<'static, Ended<T>>>,
    began_at: Instant,
    /// The time limit of the step that began it.
    deadline: Option<Instant>,
}

#[derive(Clone)]
pub(super) struct Ended<T> {
    pub result: Result<T, StepError>,
    pub is_shareable: bool,
    /// The call failed past the time limit of the step that began it, which says nothing of the backend.
    pub ran_out_of_time: bool,
}

pub(super) enum Found<T> {
    Value(Arc<T>),
    OwnCall(Shared<BoxFuture<'static, Ended<T>>>),
    OthersCall(Shared<BoxFuture<'static, Ended<T>>>),
    Unshareable,
}

/// Lets a call keep its value.
pub(super) struct Ticket<K: Eq + Hash, T> {
    cache: Cache<K, T>,
    key: K,
    /// `None` for a call that no other step can join.
    call: Option<u64>,
    removals: u64,
}

impl<K, T> Store<K, T> {
    fn lock(&self) -> MutexGuard<'_, State<K, T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<K: Eq + Hash, T> Store<K, T> {
    pub fn new(max_bytes: usize, size: fn(&K, &T) -> usize) -> Self {
        let entries = unsync::Cache::with_weighter(max_bytes as u64, ByBytes);
        Self { state: Mutex::new(State { entries, calls: HashMap::new(), next_call: 0, removals: 0 }), size }
    }

    pub fn value(&self, key: &K, max_age: Duration) -> Option<Arc<T>> {
        self.lock().entries.get(key).filter(|entry| entry.came_at.elapsed() < max_age)?.value.clone()
    }

    pub fn remove(&self, key: &K) {
        let mut state = self.lock();
        state.removals += 1;
        state.calls.remove(key);
        state.entries.remove(key);
    }

    pub fn bytes(&self) -> usize {
        usize::try_from(self.lock().entries.weight()).unwrap_or(usize::MAX)
    }
}

impl<T> Call<T> {
    /// Whether the call has outlasted its own step's time, and has taken longer than the step of `cx` would wait. New
    /// waiters would otherwise keep a call that hangs alive for ever.
    fn seems_hung(&self, cx: &Context) -> bool {
        self.deadline.is_none_or(|deadline| deadline <= Instant::now())
            && cx.remaining().is_some_and(|left| left <= self.began_at.elapsed())
    }
}

impl<K: Data + Eq + Hash, T: Data> Cache<K, T> {
    /// Takes `work` only to make [`Found::OwnCall`] of it.
    pub(super) fn look_up(
        &self,
        key: &K,
        cx: &Context,
        work: &mut Option<impl Future<Output = Result<T, StepError>> + Send + 'static>,
    ) -> Found<T> {
        let mut state = self.store.lock();
        if let Some(found) = state.find(key, self.ttl, cx) {
            return found;
        }
        let (own_key, listed_key) = (key.clone(), key.clone());
        let (id, work) = (state.next_call, work.take().expect("a step begins one call"));
        state.next_call += 1;
        let ticket = Ticket { cache: self.clone(), key: own_key, call: Some(id), removals: state.removals };
        let own_cx = cx.clone();
        let shared = async move { ticket.finish(work.await, &own_cx) }.boxed().shared();
        let future = shared.downgrade().expect("it has not been polled");
        state
            .calls
            .insert(listed_key, Call { id, future, began_at: Instant::now(), deadline: cx.deadline() });
        Found::OwnCall(shared)
    }

    pub(super) fn unshared_ticket(&self, key: K) -> Ticket<K, T> {
        let removals = self.store.lock().removals;
        Ticket { cache: self.clone(), key, call: None, removals }
    }
}

impl<K: Eq + Hash, T> State<K, T> {
    fn find(&self, key: &K, ttl: Duration, cx: &Context) -> Option<Found<T>> {
        if let Some(entry) = self.entries.get(key).filter(|entry| entry.came_at.elapsed() < ttl) {
            return Some(entry.value.clone().map_or(Found::Unshareable, Found::Value));
        }
        self.calls.get(key).filter(|call| !call.seems_hung(cx))?.future.upgrade().map(Found::OthersCall)
    }
}

impl<K: Eq + Hash, T> Ticket<K, T> {
    fn is_listed(&self, state: &State<K, T>) -> bool {
        state.calls.get(&self.key).is_some_and(|call| Some(call.id) == self.call)
    }
}

impl<K: Data + Eq + Hash, T: Data> Ticket<K, T> {
    pub fn finish(self, result: Result<T, StepError>, cx: &Context) -> Ended<T> {
        let kept = result.and_then(|value| Ok((catch_panic(|| self.keep(&value))?, value)));
        match kept {
            Ok((is_shareable, value)) => Ended { result: Ok(value), is_shareable, ran_out_of_time: false },
            Err(error) => {
                // What the backend has refused must not come back later as a stale value.
                if error.is_permanent() {
                    self.cache.store.lock().entries.remove(&self.key);
                }
                Ended { result: Err(error), is_shareable: false, ran_out_of_time: cx.is_out_of_time() }
            }
        }
    }

    /// Returns whether the value can be shared.
    fn keep(&self, value: &T) -> bool {
        let Cache { store, is_shareable, copy, .. } = &self.cache;
        let is_shareable = is_shareable(value);
        if self.cache.ttl.is_zero() && !self.cache.keeps_stale() {
            return is_shareable;
        }
        let overhead = ENTRY_OVERHEAD + size_of::<K>() + size_of::<T>();
        let entry = Entry {
            value: is_shareable.then(|| Arc::new(copy(value))),
            came_at: Instant::now(),
            bytes: (store.size)(&self.key, value).saturating_add(overhead),
        };
        let key = self.key.clone();
        let mut state = store.lock();
        if state.removals == self.removals || self.is_listed(&state) {
            state.entries.insert(key, entry);
        }
        is_shareable
    }
}

impl<K: Eq + Hash, T> Drop for Ticket<K, T> {
    fn drop(&mut self) {
        let mut state = self.cache.store.lock();
        if self.is_listed(&state) {
            state.calls.remove(&self.key);
        }
    }
}
