//! Puts a cache in front of a step's work.

use std::hash::Hash;
use std::sync::Arc;

use futures_util::TryFutureExt;

use super::{Derived, Presence, Step};
use crate::access::Access;
use crate::cache::Cache;
use crate::context::Context;
use crate::error::StepError;
use crate::plan::{StepCache, View};
use crate::policy::Progress;
use crate::value::{AnyValue, Data, erase, erase_future, into_future};

impl<V: Data, T: Data, P: Presence> Step<V, T, P> {
    /// Takes the step's value from `cache` if that has a fresh one, and shares one call among the steps that ask for
    /// the same key at once. The step is then [read-only](Self::read_only).
    ///
    /// **The key must hold all that the value depends on, including whose it is.** Take the caller's identity from the
    /// step's values, or from [`Context::value`].
    ///
    /// The cache is inside the step's timeout and outside its other policies, so a hit takes no slot of a pool and is
    /// not refused by a breaker. A shared call has the context and the policies of the step that began it, and goes on
    /// until its last waiter leaves. Its error is never shared: each waiter then makes a call of its own.
    pub fn cache<K: Data + Eq + Hash>(
        self,
        cache: &Cache<K, T>,
        key: impl Fn(&Context, &V) -> K + Send + Sync + 'static,
    ) -> Self {
        with_cache(self, cache, move |cx, values| Ok(key(cx, values)))
    }
}

/// Like [`Step::cache`], with a key that can fail. Its error is the step's.
pub fn with_cache<V: Data, T: Data, P, K: Data + Eq + Hash>(
    mut step: Step<V, T, P>,
    cache: &Cache<K, T>,
    key: impl Fn(&Context, &V) -> Result<K, StepError> + Send + Sync + 'static,
) -> Step<V, T, P> {
    if step.def.policy.access == Access::Unstated {
        step.def.policy.access = Access::Read;
    }
    let (values, key) = (step.values.clone(), Box::new(key));
    step.def.cache = Some(Box::new(KeyedCache { cache: cache.clone(), values, key }));
    step
}

type KeyOf<V, K> = Box<dyn Fn(&Context, &V) -> Result<K, StepError> + Send + Sync>;

struct KeyedCache<V, K, T> {
    cache: Cache<K, T>,
    values: Derived<V>,
    key: KeyOf<V, K>,
}

impl<V: Data, K: Data + Eq + Hash, T: Data> StepCache for KeyedCache<V, K, T> {
    fn around(
        &self,
        view: &View<'_>,
        cx: Context,
        progress: Arc<Progress>,
        work: AnyValue,
    ) -> Result<AnyValue, StepError> {
        let key = (self.key)(&cx, &self.values.get(view)?)?;
        let work = into_future(work).map_ok(|erased| {
            let value = erased.value().and_then(|value| value.downcast_ref::<T>());
            value.expect("a step's value has the step's type").clone()
        });
        Ok(erase_future(|| Box::pin(self.cache.clone().fetch(key, cx, progress, work))))
    }

    fn keeps_stale(&self) -> bool {
        self.cache.keeps_stale()
    }

    fn stale_value(
        &self,
        view: &View<'_>,
        cx: &Context,
        error: &StepError,
    ) -> Result<Option<AnyValue>, StepError> {
        let key = (self.key)(cx, &self.values.get(view)?)?;
        Ok(self.cache.stale_value(&key, error).map(erase))
    }
}
