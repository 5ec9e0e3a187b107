//! Gives a stored run back the time that it waits for memory, so that other runs cost it time and not its outcome.

use std::pin::pin;
use std::time::Duration;

use tokio::time::Instant;

use super::Account;
use crate::context::Context;

/// Like Tokio's `timeout_at`, but the deadline moves by as long as a stored run waits for memory meanwhile.
pub async fn timeout_at<F: Future>(
    account: Option<&Account>,
    mut deadline: Instant,
    future: F,
) -> Option<F::Output> {
    let mut credited = account.map_or(Duration::ZERO, Account::waited);
    let mut future = pin!(future);
    loop {
        if let Ok(output) = tokio::time::timeout_at(deadline, &mut future).await {
            return Some(output);
        }
        deadline = Instant::now() + account?.time_owed(&mut credited)?;
    }
}

/// The context for the rest of a stored run's attempt, if the run has waited since [`Account::waited`] gave
/// `waited_before`. Its deadline is as much later.
#[inline]
pub fn postponed(cx: &Context, account: &Account, waited_before: Duration) -> Option<Box<Context>> {
    let waited = account.waited().saturating_sub(waited_before);
    (account.is_stored() && !waited.is_zero())
        .then(|| Box::new(Context { limit: cx.limit.after(Some(waited)), ..cx.clone() }))
}
