//! One slow call sets the pace of a whole request. A second call is rarely slow as well.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::{Either, select};

use super::{Action, Attempt, Policy, Progress};
use crate::context::Context;
use crate::error::{ErrorKind, StepError};

pub(super) async fn hedge<T: Send + 'static>(
    policy: &Policy,
    delay: Duration,
    cx: Context,
    progress: &Arc<Progress>,
    work: &impl Action<T>,
) -> Result<T, StepError> {
    let first = pin!(Attempt::new(policy, cx.clone(), progress).run(work));
    let slow = pin!(async {
        // A second call would only queue behind a first that has not begun. This needs no waker: it is polled
        // after `first`, which is woken when it begins.
        poll_fn(|_| if progress.has_begun() { Poll::Ready(()) } else { Poll::Pending }).await;
        tokio::time::sleep(delay).await;
        if cx.is_out_of_time() {
            std::future::pending::<()>().await;
        }
    });
    let first = match select(first, slow).await {
        Either::Left((result, _)) => return result,
        Either::Right(((), first)) => first,
    };
    let second = pin!(Attempt::new(policy, Context { attempt: 2, ..cx.clone() }, progress).run(work));
    let (earlier, other) = match select(first, second).await.factor_first() {
        (Err(error), other) if is_refusal(&error) || !error.is_permanent() => (error, other),
        (answer, _) => return answer,
    };
    other.await.map_err(|later| if is_refusal(&later) { earlier } else { later })
}

fn is_refusal(error: &StepError) -> bool {
    matches!(error.kind(), ErrorKind::Rejected | ErrorKind::BreakerOpen)
}
