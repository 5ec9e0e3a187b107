//! Waits for a condition, an input or an output that is [computed elsewhere](crate::heavy::defer), and then does
//! again what needed it. The wait is a job of the node, so the run's other steps go on meanwhile.

use std::task;
use std::time::Duration;

use tokio::time::Instant;

use super::driver::Driver;
use super::jobs::{DeferredAction, Job, JobResult};
use crate::context::Role;
use crate::error::{ErrorKind, StepError};
use crate::heavy::{Computed, take_deferred, with_computed};
use crate::memory::{Account, timeout_at};
use crate::moment::Moment;
use crate::schedule::{Command, NodeId};
use crate::value::erase_future;

/// Conditions, fallbacks and outputs are worked out even after the deadline, so that a run can end degraded. One that is
/// heavy then gets this long.
const TIME_PAST_LIMIT: Duration = Duration::from_millis(100);

/// How a deferral's job ends. It is an error so that no path for a step's success has to look for it.
#[derive(Debug, Clone, thiserror::Error)]
#[error("a deferred value has been waited for")]
pub(crate) struct Resumption {
    pub action: DeferredAction,
    /// An error means that the time ran out first.
    pub computed: Result<Computed, StepError>,
}

impl Resumption {
    pub fn of(ended: &JobResult) -> Option<Self> {
        ended.result.as_ref().err()?.as_error().downcast_ref().cloned()
    }
}

impl Driver<'_> {
    /// Waits for the value that `error` says is deferred. Returns false for any other error.
    #[cold]
    pub fn defer(&mut self, id: NodeId, action: DeferredAction, error: &StepError) -> bool {
        let Some(computing) = take_deferred(error) else { return false };
        self.clock = None;
        let now = self.now();
        let nodes = self.schedule.nodes();
        let limited = if action == DeferredAction::Fallback { nodes[id].parent() } else { id };
        let limit = nodes[limited].data.limit;
        let late_limit = now.after(Some(TIME_PAST_LIMIT));
        let until = match action {
            // Work that began after its limit would be cut off at once, with an unknown outcome.
            DeferredAction::Start | DeferredAction::Launch if nodes[id].data.started < limit => limit,
            DeferredAction::Start | DeferredAction::Launch => late_limit,
            _ if self.schedule.is_committed() && !self.began_past_commit(limited) => Moment::NEVER,
            DeferredAction::Fallback | DeferredAction::Close => limit.max(late_limit),
        };
        let timeout = until.instant(self.run.origin).filter(|_| until != Moment::NEVER);
        let timeout = timeout.map(|instant| (instant, self.record().timeout_message(id, limited)));
        let account = self.run.value::<Account>().filter(|account| account.is_stored()).cloned();
        let job = erase_future(|| async move {
            let computed = match timeout {
                None => Ok(computing.await),
                Some((instant, message)) => {
                    let computed = timeout_at(account.as_ref(), instant, computing).await;
                    let has_waited = account.is_some_and(|account| !account.waited().is_zero());
                    let in_time = computed.filter(|_| has_waited || Instant::now() < instant);
                    in_time.ok_or_else(|| StepError::of_kind(ErrorKind::Timeout, message))
                }
            };
            Err::<(), _>(Resumption { action, computed }.into())
        });
        self.jobs.defer(Job::new(id, Role::Work, Moment::NEVER, job), action);
        true
    }

    #[cold]
    pub(super) fn fail_unless_deferred(&mut self, id: NodeId, action: DeferredAction, error: StepError) {
        if !self.defer(id, action, &error) {
            self.fail(id, error, false);
        }
    }

    /// Like [`job_ended`](Self::job_ended), for a job that may be a deferral.
    #[inline(never)]
    pub(super) fn any_job_ended(&mut self, ended: JobResult, cx: &mut task::Context<'_>) {
        let Some(Resumption { action, computed }) = Resumption::of(&ended) else {
            return self.job_ended(ended, cx);
        };
        let id = ended.node;
        self.clock = None;
        match computed {
            Ok(computed) => with_computed(computed, || match action {
                DeferredAction::Start | DeferredAction::Launch => self.start_or_fail(id, cx),
                DeferredAction::Fallback => self.execute_command(Command::Fallback(id), cx),
                DeferredAction::Close => self.execute_command(Command::Close(id), cx),
            }),
            Err(error) if action == DeferredAction::Fallback => self.fallback_failed(id, error),
            Err(error) => self.fail(id, error, false),
        }
    }

    /// Cancels a container whose deferred input or output is no longer needed, if there is one. The schedule stops only
    /// leaves and loops, as it expects any other container to open and to close at once.
    #[inline(never)]
    pub(super) fn cancel_needless_deferral(&mut self) -> bool {
        let needless = self.jobs.deferred().find(|&(id, _)| self.schedule.is_needless(id));
        needless.map(|(id, _)| self.cancel_step(id)).is_some()
    }

    /// Cancels a node that waits for a deferred value, if there is one.
    pub(super) fn cancel_any_deferral(&mut self) {
        let deferred = self.jobs.deferred().next();
        if let Some((id, _)) = deferred {
            self.cancel_step(id);
        }
    }
}
