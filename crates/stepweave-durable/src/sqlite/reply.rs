//! The way back to a caller of the writer.

use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;

use crate::error::StoreError;

pub(super) struct Reply<T> {
    sender: oneshot::Sender<Result<T, StoreError>>,
    /// The runtime that the caller is on.
    runtime: Option<runtime::Id>,
}

impl<T> Reply<T> {
    pub fn channel() -> (Self, oneshot::Receiver<Result<T, StoreError>>) {
        let (sender, receiver) = oneshot::channel();
        (Self { sender, runtime: Handle::try_current().ok().map(|runtime| runtime.id()) }, receiver)
    }

    /// Whether the caller has stopped waiting.
    pub fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    pub fn is_for_task_of(&self, runtime: &Handle) -> bool {
        self.runtime == Some(runtime.id())
    }

    /// The caller may have stopped waiting, which is no error.
    pub fn send(self, result: Result<T, StoreError>) {
        let _ = self.sender.send(result);
    }
}
