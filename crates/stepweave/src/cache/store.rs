//! A cache's values, and its calls in flight.
//!
//! 1. A call is a future that its waiters own together. Any of them polls it, and it is dropped with the last.
//! 2. A call's [`Ticket`] takes the lock when it is dropped, so no call may be dropped while the lock is held.
//! 3. A call's value is kept before the call is removed, so a step that comes between finds one of the two.
//! 4. Calls are numbered as they begin. One that ends late changes nothing that a later one has kept or removed.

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

/// Work may give up this long before its time limit, however short that is.
const LEAST_MARGIN: Duration = Duration::from_millis(10);

pub(super) struct Store<K, T> {
    state: Mutex<State<K, T>>,
    size: fn(&K, &T) -> usize,
}

struct State<K, T> {
    entries: unsync::Cache<K, Entry<T>, ByBytes>,
    calls: HashMap<K, Call<T>>,
    tickets: HashMap<K, Tickets>,
    next_call: u64,
}

/// The calls in flight for one key, whether or not other steps can join them.
#[derive(Default)]
struct Tickets {
    count: usize,
    /// A call with a lower number is outdated: a later one has ended, or the value has been removed by hand.
    oldest_valid: u64,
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
    /// The call failed at about the time limit of the step that began it, which says nothing of the backend.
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
    call: u64,
    began_at: Instant,
}

impl<K, T> Store<K, T> {
    fn lock(&self) -> MutexGuard<'_, State<K, T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<K: Eq + Hash, T> Store<K, T> {
    pub fn new(max_bytes: usize, size: fn(&K, &T) -> usize) -> Self {
        let entries = unsync::Cache::with_weighter(max_bytes as u64, ByBytes);
        let state = State { entries, calls: HashMap::new(), tickets: HashMap::new(), next_call: 0 };
        Self { state: Mutex::new(state), size }
    }

    pub fn value(&self, key: &K, max_age: Duration) -> Option<Arc<T>> {
        self.lock().entries.get(key).filter(|entry| entry.came_at.elapsed() < max_age)?.value.clone()
    }

    pub fn remove(&self, key: &K) {
        let mut state = self.lock();
        let next_call = state.next_call;
        state.outdate_calls_before(next_call, key);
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
        let work = work.take().expect("a step begins one call");
        let ticket = self.ticket(own_key, &mut state);
        let (id, began_at) = (ticket.call, ticket.began_at);
        let own_cx = cx.clone();
        let shared = async move { ticket.finish(work.await, &own_cx) }.boxed().shared();
        let future = shared.downgrade().expect("it has not been polled");
        state.calls.insert(listed_key, Call { id, future, began_at, deadline: cx.deadline() });
        Found::OwnCall(shared)
    }

    pub(super) fn unshared_ticket(&self, key: K) -> Ticket<K, T> {
        self.ticket(key, &mut self.store.lock())
    }

    fn ticket(&self, key: K, state: &mut State<K, T>) -> Ticket<K, T> {
        state.tickets.entry(key.clone()).or_default().count += 1;
        let call = state.next_call;
        state.next_call += 1;
        Ticket { cache: self.clone(), key, call, began_at: Instant::now() }
    }
}

impl<K: Eq + Hash, T> State<K, T> {
    fn find(&self, key: &K, ttl: Duration, cx: &Context) -> Option<Found<T>> {
        if let Some(entry) = self.entries.get(key).filter(|entry| entry.came_at.elapsed() < ttl) {
            return Some(entry.value.clone().map_or(Found::Unshareable, Found::Value));
        }
        self.calls.get(key).filter(|call| !call.seems_hung(cx))?.future.upgrade().map(Found::OthersCall)
    }

    /// Stops the calls that began before `call` from changing the entry or taking new waiters. Returns false if `call` is
    /// outdated itself.
    fn outdate_calls_before(&mut self, call: u64, key: &K) -> bool {
        let Some(tickets) = self.tickets.get_mut(key).filter(|tickets| tickets.oldest_valid <= call) else {
            return false;
        };
        tickets.oldest_valid = call;
        if self.calls.get(key).is_some_and(|listed| listed.id < call) {
            self.calls.remove(key);
        }
        true
    }
}

impl<K: Data + Eq + Hash, T: Data> Ticket<K, T> {
    pub fn finish(self, result: Result<T, StepError>, cx: &Context) -> Ended<T> {
        let kept = result.and_then(|value| Ok((catch_panic(|| self.keep(&value))?, value)));
        match kept {
            Ok((is_shareable, value)) => Ended { result: Ok(value), is_shareable, ran_out_of_time: false },
            Err(error) => {
                // What the backend has refused must not come back later as a stale value.
                if (self.cache.is_refusal)(&error) {
                    let mut state = self.cache.store.lock();
                    if state.outdate_calls_before(self.call, &self.key) {
                        state.entries.remove(&self.key);
                    }
                }
                Ended { result: Err(error), is_shareable: false, ran_out_of_time: self.has_used_its_time(cx) }
            }
        }
    }

    /// Work that must say what it has sent, such as a wait for a login, gives up in the last tenth of its time.
    fn has_used_its_time(&self, cx: &Context) -> bool {
        cx.remaining().is_some_and(|left| left <= (self.began_at.elapsed() / 8).max(LEAST_MARGIN))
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
        if state.outdate_calls_before(self.call, &key) {
            state.entries.insert(key, entry);
        }
        is_shareable
    }
}

impl<K: Eq + Hash, T> Drop for Ticket<K, T> {
    fn drop(&mut self) {
        let mut state = self.cache.store.lock();
        if state.calls.get(&self.key).is_some_and(|listed| listed.id == self.call) {
            state.calls.remove(&self.key);
        }
        if let Some(tickets) = state.tickets.get_mut(&self.key) {
            tickets.count -= 1;
            if tickets.count == 0 {
                state.tickets.remove(&self.key);
            }
        }
    }
}
