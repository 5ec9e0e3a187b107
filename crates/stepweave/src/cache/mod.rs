//! Many runs ask a backend the same question. A cache keeps the answer, and makes equal calls in flight one.

mod store;

use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use self::store::{Found, Store};
use crate::context::Context;
use crate::error::StepError;
use crate::policy::Progress;
use crate::status::CacheUse;
use crate::value::Data;

/// Keeps the values of steps that only read, by a key of type `K`; see [`Step::cache`](crate::Step::cache).
///
/// Clones share their values, and each has its own [`ttl`](Self::ttl), [`stale`](Self::stale) and
/// [`share_if`](Self::share_if).
///
/// ```
/// # use std::time::Duration;
/// # use stepweave::{Cache, CacheUse, Flow, Step};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), stepweave::BuildError> {
/// let names = Cache::new(Duration::from_secs(30), 1 << 20, |_id: &u64, name: &String| name.len());
///
/// let (mut flow, id) = Flow::builder::<u64>("user");
/// let name = Step::new("name", id, async |_cx, id| Ok(format!("user {id}")));
/// let name = flow.add(name.cache(&names, |_cx, id| *id));
/// let flow = flow.build(name)?;
///
/// assert_eq!(flow.run(7).await.report().steps[0].cache, Some(CacheUse::Miss));
/// assert_eq!(flow.run(7).await.report().steps[0].cache, Some(CacheUse::Hit));
/// # Ok(())
/// # }
/// ```
#[must_use]
pub struct Cache<K, T> {
    store: Arc<Store<K, T>>,
    ttl: Duration,
    stale: Duration,
    is_shareable: fn(&T) -> bool,
    is_refusal: fn(&StepError) -> bool,
    copy: fn(&T) -> T,
}

impl<K: Data + Eq + Hash, T: Data> Cache<K, T> {
    /// A cache whose values are used for `ttl` after they came, and that holds at most `max_bytes`.
    ///
    /// `size` gives the bytes that a key and its value hold on the heap. When the cache is full, it drops the values
    /// that are used least. A value that would fill it alone is not kept.
    pub fn new(ttl: Duration, max_bytes: usize, size: fn(&K, &T) -> usize) -> Self {
        let store = Arc::new(Store::new(max_bytes, size));
        let is_refusal = StepError::is_permanent;
        Self { store, ttl, stale: Duration::ZERO, is_shareable: |_| true, is_refusal, copy: T::clone }
    }

    /// For how long a value is used in place of a call. With zero, only calls in flight are shared.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl, ..self }
    }

    /// For how much longer a value stands in for a step that fails, which is then degraded. By default, not at all.
    ///
    /// It never stands in after a [permanent](StepError::permanent) error, which is the backend's answer.
    pub fn stale(self, stale: Duration) -> Self {
        Self { stale, ..self }
    }

    /// Keeps and shares only the values that `is_shareable` accepts. Any other goes to its own caller alone.
    pub fn share_if(self, is_shareable: fn(&T) -> bool) -> Self {
        Self { is_shareable, ..self }
    }

    /// Forgets a value, as after a write. What a call that is in flight now brings back is not kept either.
    pub fn remove(&self, key: &K) {
        self.store.remove(key);
    }

    /// The bytes that the cache holds.
    pub fn bytes(&self) -> usize {
        self.store.bytes()
    }

    pub(crate) fn keeps_stale(&self) -> bool {
        !self.stale.is_zero()
    }

    pub(crate) fn stale_value(&self, key: &K, error: &StepError) -> Option<T> {
        if (self.is_refusal)(error) {
            return None;
        }
        self.store.value(key, self.ttl.saturating_add(self.stale)).map(|value| (self.copy)(&value))
    }

    /// Gives the value for `key`: a kept one, that of an equal call in flight, or that of `work`.
    pub(crate) async fn fetch(
        self,
        key: K,
        cx: Context,
        progress: Arc<Progress>,
        work: impl Future<Output = Result<T, StepError>> + Send + 'static,
    ) -> Result<T, StepError> {
        let usage = Usage { cx, progress };
        let mut work = Some(work);
        loop {
            match self.look_up(&key, &usage.cx, &mut work) {
                Found::Value(value) => {
                    usage.progress.note_cache(CacheUse::Hit);
                    return Ok((self.copy)(&value));
                }
                Found::OwnCall(call) => {
                    usage.progress.note_cache(CacheUse::Miss);
                    return call.await.result;
                }
                Found::OthersCall(call) => {
                    usage.progress.note_cache(CacheUse::Shared);
                    let ended = call.await;
                    if ended.is_shareable {
                        return ended.result;
                    } else if !ended.ran_out_of_time {
                        // Taking turns would make each waiter wait for all the others' errors.
                        break;
                    }
                }
                Found::Unshareable => break,
            }
        }
        usage.progress.note_cache(CacheUse::Miss);
        let ticket = self.unshared_ticket(key);
        let result = work.expect("only its own call takes a step's work").await;
        ticket.finish(result, &usage.cx).result
    }
}

/// Makes `cache` keep and hand out values through `copy`, for a type whose clones share memory that can grow.
pub fn copying_with<K, T>(cache: Cache<K, T>, copy: fn(&T) -> T) -> Cache<K, T> {
    Cache { copy, ..cache }
}

/// Says which errors are the backend's own refusal, for work whose other errors can be permanent too. A refusal removes
/// the kept value, and gets no stale one.
pub fn with_refusals<K, T>(cache: Cache<K, T>, is_refusal: fn(&StepError) -> bool) -> Cache<K, T> {
    Cache { is_refusal, ..cache }
}

/// Counts a step's use of its cache once that is final, which is also when the step is stopped.
struct Usage {
    cx: Context,
    progress: Arc<Progress>,
}

impl Drop for Usage {
    fn drop(&mut self) {
        if let Some(meters) = self.cx.run.step_meters(self.cx.spec)
            && let Some(usage) = self.progress.cache_use()
        {
            meters.used_cache(usage);
        }
    }
}

impl<K, T> Clone for Cache<K, T> {
    fn clone(&self) -> Self {
        Self { store: Arc::clone(&self.store), ..*self }
    }
}

impl<K, T> fmt::Debug for Cache<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("ttl", &self.ttl).field("stale", &self.stale).finish_non_exhaustive()
    }
}
