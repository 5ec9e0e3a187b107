//! The logs and spans that the engine gives to `tracing`.

pub(crate) mod logs;
pub(crate) mod spans;

use tracing::Level;
use tracing::level_filters::LevelFilter;

use crate::context::Context;

/// Among a run's values, this keeps the messages of its errors out of its logs and spans. Their kinds stay.
#[derive(Debug, Clone, Copy)]
pub struct SecretErrors;

/// An error's message, if the run of `cx` may show it.
fn shown_message(cx: &Context, error: &impl ToString) -> Option<String> {
    cx.value::<SecretErrors>().is_none().then(|| error.to_string())
}

/// Whether any subscriber may want spans, or events for work that succeeded.
#[inline]
pub(crate) fn is_subscribed() -> bool {
    LevelFilter::current() >= Level::INFO
}
