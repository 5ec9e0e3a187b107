//! Lets a store run flows without knowing how they are written.
//!
//! A stored run records only a [`Definition`], which is plain text. To start or resume the run, a backend asks
//! [`Programs`] for it, and the source for that kind of definition turns it into a [`Program`].

mod error;

use std::any::TypeId;
use std::error::Error;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use sha2::{Digest, Sha256};
use stepweave::RunOptions;
use stepweave::unstable::journal::{Exit, Graph, Mode, SavedRun};

pub use self::error::ResumeError;
use crate::outcome::RunOutcome;

/// The kind of a Rust flow's definition.
pub(crate) const RUST_KIND: &str = "rust";

/// A flow with its types erased: its input and its output are text.
pub trait Program: Send + Sync {
    /// The flow's graph, for a backend that schedules steps apart from executing them.
    fn graph(&self) -> Graph;

    /// Runs the flow from where its journal ends, until the run ends or is suspended.
    fn run<'a>(
        &'a self,
        invocation: Invocation,
        mode: Mode<'a>,
    ) -> BoxFuture<'a, Result<Exit<RunOutcome>, ResumeError>>;

    /// Checks a signal, and gives the text that the run's codec loads as the wait's value.
    ///
    /// # Errors
    ///
    /// If the flow can never wait for this name, or cannot read the value. The error's "it" is the signal.
    fn save_signal(&self, name: &str, value: SignalValue<'_>)
    -> Result<String, Box<dyn Error + Send + Sync>>;

    /// Checks the JSON that an operator gives as a step's value, and gives the text that the run's codec loads as this type.
    ///
    /// # Errors
    ///
    /// If the flow cannot read the value.
    fn save_step_value(&self, of: TypeId, json: &str) -> Result<String, Box<dyn Error + Send + Sync>>;
}

/// The value of a signal that is being sent.
#[derive(Clone, Copy)]
pub struct SignalValue<'a> {
    /// The value as JSON.
    pub json: &'a str,
    /// If it was sent as a Rust value, its stored form, which can tell apart what plain JSON cannot.
    pub typed: Option<&'a str>,
}

impl<'a> SignalValue<'a> {
    pub(crate) fn rust_text(self) -> &'a str {
        self.typed.unwrap_or(self.json)
    }
}

/// What a program is given to start or resume one run.
pub struct Invocation {
    /// The input, as it was stored at submission.
    pub input: String,
    /// See [`NewRun::private`](crate::backend::NewRun::private).
    pub private: Option<String>,
    /// The run's trace and its cancellation.
    pub options: RunOptions,
    /// The run's id, age and journal.
    pub saved: SavedRun,
}

/// Identifies the exact program that a run began with. This is a stored format.
#[derive(Clone)]
pub struct Definition {
    /// The kind of source that can turn this into a program.
    pub kind: String,
    /// The flow's name.
    pub flow: String,
    /// What the source needs to find or rebuild the program. Only the source interprets it.
    pub text: Arc<str>,
    pub(crate) hash: [u8; 32],
}

impl Definition {
    /// Makes a definition, and computes the hash by which it is looked up.
    pub fn new(kind: &str, flow: &str, text: &str) -> Self {
        let hash = Sha256::digest(format!("{kind}\n{}:{flow}\n{text}", flow.len())).into();
        Self { kind: kind.into(), flow: flow.into(), text: text.into(), hash }
    }
}

/// Supplies the programs of one kind.
pub(crate) trait ProgramSource: Send + Sync {
    /// The name that this source's definitions are stored under.
    fn kind(&self) -> &'static str;

    /// Finds or rebuilds the program that a definition describes.
    fn find(&self, definition: &Definition) -> Result<Arc<dyn Program>, ResumeError>;

    /// The flows that the source knows before any run of them is submitted.
    fn flow_names(&self) -> Vec<&str> {
        Vec::new()
    }

    /// Puts back whatever secrets this source's programs leave out of a stored output or attachment.
    ///
    /// An ended run does not record its kind, so every source sees every result, and must leave alone what it did not
    /// write.
    fn restore_secrets(&self, stored: String) -> String {
        stored
    }
}

/// The sources of programs that a store was handed, at most one of each kind.
pub struct Programs(pub(crate) Vec<Arc<dyn ProgramSource>>);

impl Programs {
    /// The flows that are known before any run of them is submitted. A name may come more than once.
    pub fn flow_names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flat_map(|source| source.flow_names())
    }

    /// Asks the source of the definition's kind for its program.
    ///
    /// # Errors
    ///
    /// If this process cannot run exactly that program.
    pub fn find(&self, definition: &Definition) -> Result<Arc<dyn Program>, ResumeError> {
        match self.0.iter().find(|source| source.kind() == definition.kind) {
            Some(source) => source.find(definition),
            None => Err(ResumeError::NotDeployed(
                "it is a run of a flow file, and this program was built without the feature `files`".into(),
            )),
        }
    }

    pub(crate) fn restore_secrets(&self, mut stored: String) -> String {
        for source in &self.0 {
            stored = source.restore_secrets(stored);
        }
        stored
    }
}
