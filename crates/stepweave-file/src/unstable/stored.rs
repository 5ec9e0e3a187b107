//! Stored runs of flow files. `stepweave-durable` uses this seam, and everything in it is reached from [`StoredFile`].
//!
//! 1. To submit a run, store the file's [`archive`](StoredFile::archive) and what
//!    [`save_request`](StoredFile::save_request) returns. Compare the [`Identity`] if the key is used again.
//! 2. To start or resume, [`restore`](StoredFile::restore) the file and [`run`](StoredFile::run) it with its journal.
//! 3. When it ends, store [`save_output`](StoredFile::save_output) and [`save_response`](StoredFile::save_response), or
//!    else [`save_failure`](StoredFile::save_failure).
//! 4. To show those texts, [`reveal`](StoredFile::reveal) them first: they hold stand-ins in place of credentials.
//!
//! A run that [sends signals](StoredFile::sends_signals) needs [`Signals`] in its options. One that receives a signal
//! gets the text of [`save_signal`](StoredFile::save_signal).

pub use crate::mask::VariableChanged;
pub use crate::offload::{Unfinished, elsewhere, in_place};
pub use crate::schedule::Tick;
pub use crate::signals::{OutgoingSignal, SendError, SignalError, SignalSender, Signals};
pub use crate::stored::{Identity, InputJson, RestoreError, SavedRequest, StoredFile, Submission};
