//! How signals pass between flow files and a store, which this crate does not know.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use stepweave_expr::quoted;

pub(crate) const CREDENTIAL_IN_NAME: &str =
    "a signal's name is stored and listed as it is, so it cannot hold a credential";

/// Delivers the signals of `signal` steps. A store implements it.
pub trait SignalSender: Send + Sync + 'static {
    /// Succeeds if the run's wait gets, or will get, this value. Sending the same signal again must succeed too.
    fn send(&self, signal: OutgoingSignal) -> BoxFuture<'_, Result<(), SendError>>;
}

/// A run's sender of signals. Hand it in with [`RunOptions::value`](stepweave::RunOptions::value).
#[derive(Clone)]
pub struct Signals(pub Arc<dyn SignalSender>);

/// What a `signal` step sends.
pub struct OutgoingSignal {
    /// The name of the receiving flow.
    pub flow: String,
    /// The key of the receiving run, spelt as a file's `key` is.
    pub key: String,
    /// Whose key it is, spelt as a file's `caller` is.
    pub caller: Option<String>,
    /// The signal's name.
    pub name: String,
    /// The signal's value, as JSON.
    pub value: String,
}

/// Why a signal was not delivered. The sending flow's caller sees the message, unless the store is unavailable.
#[derive(Debug, thiserror::Error)]
pub enum SendError {
    /// No run has this key.
    #[error("{0}")]
    NoSuchRun(String),
    /// The run has another value for this name.
    #[error("{0}")]
    Conflict(String),
    /// The wait or the run is over.
    #[error("{0}")]
    Closed(String),
    /// The flow never waits for this name, or for a value of this type.
    #[error("{0}")]
    Invalid(String),
    /// The signal, or the run's unclaimed signals, would pass a limit.
    #[error("{0}")]
    TooLarge(String),
    /// The store cannot say whether it has the signal.
    #[error("{0}")]
    Unavailable(String),
}

impl SendError {
    /// The step's `error.status`.
    pub(crate) fn status(&self) -> u16 {
        match self {
            Self::NoSuchRun(_) => 404,
            Self::Conflict(_) => 409,
            Self::Closed(_) => 410,
            Self::TooLarge(_) => 413,
            Self::Invalid(_) => 422,
            Self::Unavailable(_) => 503,
        }
    }
}

/// Why a run of a file cannot take a signal.
#[derive(Debug, thiserror::Error)]
pub enum SignalError {
    /// No step can wait for this name.
    #[error("the flow never waits for a signal named `{name:.200}`{}", hint(.known))]
    UnknownName {
        /// The name that was sent.
        name: String,
        /// The names that the flow waits for, with `…` for each part that is computed.
        known: Vec<String>,
    },
    /// The name holds one of the flow's credentials.
    #[error("{CREDENTIAL_IN_NAME}")]
    CredentialInName,
    /// The value does not parse.
    #[error("the signal is not JSON: {0}")]
    NotJson(String),
}

fn hint(known: &[String]) -> String {
    if known.is_empty() {
        String::new()
    } else {
        format!(", only for {}", quoted(known.iter().map(String::as_str)))
    }
}
