//! What a store needs to know of a file's waits, and a signal as it is stored.

use stepweave_expr::{Template, Value};

use super::StoredFile;
use super::saved_value::SavedValue;
use crate::signals::SignalError;
use crate::syntax::{Action, can_be_named, describe_name};

impl StoredFile {
    /// Whether the file, or one that it runs, has a `wait`.
    pub fn waits(&self) -> bool {
        self.0.loaded.definition().waits()
    }

    /// Whether any of those waits is for a signal.
    pub fn waits_for_signals(&self) -> bool {
        !self.0.loaded.definition().awaited_signals().is_empty()
    }

    /// Whether the file, or one that it runs, has a `signal` action.
    pub fn sends_signals(&self) -> bool {
        self.files().flat_map(|file| file.actions()).any(|action| matches!(action, Action::Signal(_)))
    }

    /// Checks a signal for a run of this file, and gives the text that the run loads as its wait's value.
    ///
    /// # Errors
    ///
    /// If the flow never waits for this name, the name holds a credential, or the value is not JSON.
    pub fn save_signal(&self, name: &str, json: &str) -> Result<String, SignalError> {
        let awaited = self.0.loaded.definition().awaited_signals();
        let is_written_out =
            |own: &&Template| matches!(own, Template::Constant(_)) && can_be_named(own, name);
        if self.secrets().would_conceal(name) && !awaited.iter().any(is_written_out) {
            return Err(SignalError::CredentialInName);
        }
        if !awaited.iter().any(|own| can_be_named(own, name)) {
            let mut known: Vec<_> = awaited.into_iter().map(describe_name).collect();
            known.sort();
            known.dedup();
            return Err(SignalError::UnknownName { name: name.into(), known });
        }
        let value = Value::parse(json).map_err(|error| SignalError::NotJson(error.to_string()))?;
        Ok(SavedValue::from_signal(&value).conceal(self.secrets()))
    }
}
