//! Delivers the signals that flow files' `signal` steps send.

use std::sync::{Arc, Weak};

use futures_util::future::BoxFuture;
use stepweave_file::unstable::stored::{OutgoingSignal, SendError, SignalSender};
use tokio::sync::SetOnce;

use crate::backend::Backend;
use crate::delivery::deliver;
use crate::error::{StoreError, StoreErrorKind, errors};
use crate::program::{Programs, SignalValue};
use crate::recipient::Recipient;

/// Sends through the store that runs the file. That store resumes runs while it is still being opened, so a step may have
/// to wait a moment for it.
#[derive(Default)]
pub(crate) struct FileSignals(SetOnce<WeakStore>);

/// A run must not keep its own store open.
struct WeakStore {
    backend: Weak<dyn Backend>,
    programs: Weak<Programs>,
}

impl FileSignals {
    pub fn connect(&self, backend: &Arc<dyn Backend>, programs: &Arc<Programs>) {
        // Each store has a sender of its own, so this is the only call.
        let _ =
            self.0.set(WeakStore { backend: Arc::downgrade(backend), programs: Arc::downgrade(programs) });
    }

    async fn deliver(&self, signal: OutgoingSignal) -> Result<(), StoreError> {
        let store = self.0.wait().await;
        let (backend, programs) =
            store.backend.upgrade().zip(store.programs.upgrade()).ok_or_else(errors::shut_down)?;
        let mut to = Recipient::key(signal.flow, signal.key);
        if let Some(caller) = signal.caller {
            to = to.caller(caller);
        }
        deliver(&*backend, &programs, to, &signal.name, SignalValue { json: &signal.value, typed: None })
            .await?;
        Ok(())
    }
}

impl SignalSender for FileSignals {
    fn send(&self, signal: OutgoingSignal) -> BoxFuture<'_, Result<(), SendError>> {
        Box::pin(async move { self.deliver(signal).await.map_err(|error| send_error(&error)) })
    }
}

fn send_error(error: &StoreError) -> SendError {
    let message = error.to_string();
    match error.kind() {
        StoreErrorKind::NotFound => SendError::NoSuchRun(message),
        StoreErrorKind::SignalConflict => SendError::Conflict(message),
        StoreErrorKind::SignalTooLate => SendError::Closed(message),
        StoreErrorKind::Invalid => SendError::Invalid(message),
        StoreErrorKind::TooLarge | StoreErrorKind::InboxFull => SendError::TooLarge(message),
        _ => SendError::Unavailable(message),
    }
}
