//! Runs a Rust flow whose input and output are stored as text.

use std::any::TypeId;
use std::error::Error;

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use stepweave::unstable::journal::{Exit, Graph, Mode, run_journalled, signal_type};
use stepweave::{Data, Flow};

use super::codec::ValueTypes;
use crate::outcome::RunOutcome;
use crate::program::{Invocation, Program, ResumeError, SignalValue};
use crate::value::{self, ValueError};

pub(super) struct TypedProgram<I, O> {
    pub flow: Flow<I, O>,
    pub types: ValueTypes,
}

impl<I, O> Program for TypedProgram<I, O>
where
    I: Data + Serialize + DeserializeOwned,
    O: Data + Serialize + DeserializeOwned,
{
    fn graph(&self) -> Graph {
        Graph::of(&self.flow)
    }

    fn run<'a>(
        &'a self,
        invocation: Invocation,
        mode: Mode<'a>,
    ) -> BoxFuture<'a, Result<Exit<RunOutcome>, ResumeError>> {
        Box::pin(async move {
            let Invocation { input: text, options, saved, .. } = invocation;
            let input = value::load::<I>(&text).map_err(|error| {
                ResumeError::unreadable(format!("its input cannot be read: {error}"), is_damage(&error))
            })?;
            drop(text);
            let exit = run_journalled(&self.flow, input, options, saved, &self.types, mode).await;
            exit.map_err(|error| ResumeError::from_replay(&error, is_damage))?.try_map(|run| {
                let output = run.result().ok().map(value::save).transpose();
                let output = output
                    .map_err(|error| ResumeError::UnstorableOutput(format!("cannot be stored: {error}")))?;
                Ok(RunOutcome::from_run(&run, output)?)
            })
        })
    }

    fn save_signal(
        &self,
        name: &str,
        value: SignalValue<'_>,
    ) -> Result<String, Box<dyn Error + Send + Sync>> {
        let value_type =
            signal_type(&self.flow, name).ok_or("the flow never waits for a signal of that name")?;
        self.types.normalize(value_type.id, value.rust_text())
    }

    fn save_step_value(&self, of: TypeId, json: &str) -> Result<String, Box<dyn Error + Send + Sync>> {
        self.types.normalize(of, json)
    }
}

/// Text that is still valid JSON, but does not fit its type, was written by another version of the type.
fn is_damage(error: &(dyn Error + 'static)) -> bool {
    matches!(error.downcast_ref(), Some(ValueError::Unreadable { error, .. }) if !error.is_data())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use stepweave::unstable::journal::{Mismatch, ReplayError};

    use super::{ResumeError, is_damage, value};

    #[test]
    fn a_changed_flow_differs_from_a_damaged_journal() {
        let is_damaged =
            |error| matches!(ResumeError::from_replay(&error, is_damage), ResumeError::Damaged(_));
        let unreadable = |text| {
            let reason = Arc::new(value::load::<Vec<u32>>(text).unwrap_err());
            ReplayError::UnreadableValue { step: "lock".into(), what: "value", reason }
        };
        let mismatch = |mismatch| ReplayError::Mismatch { step: "lock".into(), mismatch };
        assert!(is_damaged(unreadable("[1, 2")) && is_damaged(mismatch(Mismatch::NotReached)));
        assert!(!is_damaged(unreadable(r#"["one"]"#)));
        assert!(!is_damaged(mismatch(Mismatch::ItemCount { recorded: 1, found: 2 })));
    }
}
