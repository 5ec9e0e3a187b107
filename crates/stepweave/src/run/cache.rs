//! Asks a step's cache for a value before the step's work begins, and for a stale one after it has failed.

use std::sync::Arc;

use super::driver::Driver;
use crate::context::Context;
use crate::error::StepError;
use crate::heavy::is_deferred;
use crate::plan::{StepCache, Work};
use crate::policy::Progress;
use crate::schedule::NodeId;
use crate::status::CacheUse;
use crate::value::AnyValue;

impl Driver<'_> {
    #[inline(never)]
    pub(super) fn under_cache(
        &self,
        id: NodeId,
        cache: &dyn StepCache,
        work: &dyn Work,
        context: Context,
        progress: Arc<Progress>,
    ) -> Result<AnyValue, StepError> {
        let work = self.under_policy(id, work, context.clone(), Arc::clone(&progress))?;
        self.read(id, |view| cache.around(view, context, progress, work))
    }

    /// The stale value for a failed step. One whose condition or input failed never asked its cache, and gets none.
    /// The only error is that the key is deferred.
    pub(super) fn stale_value(&mut self, id: NodeId) -> Option<Result<AnyValue, StepError>> {
        let cache = self.def(id).cache.as_ref().filter(|cache| cache.keeps_stale())?;
        let record = self.record();
        record.cache_use(id)?;
        let error = record.root_cause(id)?.1.clone();
        let cx = record.context(id);
        let value = match self.read(id, |view| cache.stale_value(view, &cx, &error)) {
            Ok(value) => value?,
            Err(error) => return is_deferred(&error).then_some(Err(error)),
        };
        self.schedule.data_mut(id).detail_mut().cache_use = Some(CacheUse::Stale);
        if let Some(meters) = self.run.step_meters(cx.spec) {
            meters.used_cache(CacheUse::Stale);
        }
        Some(Ok(value))
    }
}
