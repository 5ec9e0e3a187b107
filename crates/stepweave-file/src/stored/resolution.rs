//! The value that an operator gives to a step whose outcome was unknown.

use stepweave_expr::Value;

use super::StoredFile;
use super::saved_value::SavedValue;

/// Why a text cannot be a step's value.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotAValue(String);

impl StoredFile {
    /// Gives the text that a run of this file loads as a step's value. Like a signal's, the value comes from outside the
    /// file, and has no status or headers.
    ///
    /// # Errors
    ///
    /// If the text is not JSON, or is nested too deeply.
    pub fn save_step_value(&self, json: &str) -> Result<String, NotAValue> {
        let value = Value::parse(json).map_err(|error| NotAValue(error.to_string()))?;
        Ok(SavedValue::from_signal(&value).conceal(self.secrets()))
    }
}
