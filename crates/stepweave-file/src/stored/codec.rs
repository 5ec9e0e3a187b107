//! Converts steps' values and errors to the texts of a journal and back, with no credential in those texts.
//!
//! A credential may be rotated while a run is stored. Where the file itself put the old value, the run gets the new
//! one, so that it can go on. But where the old value came from a caller or a backend, the run gets `***`: someone who
//! knew the old credential must not be able to learn the new one by sending it in.

use std::any::{Any, TypeId};
use std::error::Error;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use stepweave::StepError;
use stepweave::unstable::journal::{Codec, LARGEST_VALUE};
use stepweave_expr::{Value, format_size};

use super::error::RestoreError;
use super::saved_value::SavedValue;
use crate::failure::Failure;
use crate::json::Json;
use crate::mask::{Rotated, Secrets, VariableChanged, has_stand_ins};

type BoxError = Box<dyn Error + Send + Sync>;

/// The codec of one run. It must read the run's values in the order of the journal.
pub(super) struct FileCodec<'a> {
    secrets: &'a Secrets,
    /// Whether the run's input, its headers, a reply or a signal has held a credential. Any later value may have copied it from
    /// there, so none is renewed.
    has_foreign_credential: AtomicBool,
}

impl<'a> FileCodec<'a> {
    pub fn new(secrets: &'a Secrets) -> Self {
        Self { secrets, has_foreign_credential: AtomicBool::new(false) }
    }

    /// Conceals the credentials in `json`, which is the stored form of `value`.
    pub fn conceal(&self, json: String, value: &Json) -> String {
        if value.holds_word_credential {
            self.secrets.conceal_with_words(json, &value.value)
        } else {
            self.secrets.conceal_value(json, &value.value)
        }
    }

    pub fn save_failure(&self, failure: &Failure) -> String {
        SavedValue::from_failure(failure).conceal(self.secrets)
    }

    /// Reveals the run's input or its headers, which came from the caller.
    pub fn reveal_request(&self, stored: &str) -> Result<String, VariableChanged> {
        self.has_foreign_credential.fetch_or(has_stand_ins(stored), Ordering::Relaxed);
        self.secrets.reveal(stored, Rotated::Mask)
    }

    fn read(&self, stored: &str) -> Result<SavedValue, RestoreError> {
        let masked = SavedValue::parse(&self.secrets.reveal(stored, Rotated::Mask)?)?;
        if !has_stand_ins(stored) {
            return Ok(masked);
        }
        if masked.is_foreign() {
            self.has_foreign_credential.store(true, Ordering::Relaxed);
        }
        if self.has_foreign_credential.load(Ordering::Relaxed) {
            return Ok(masked);
        }
        // The new value may not fit where the old one was, as inside a number.
        Ok(SavedValue::parse(&self.secrets.reveal(stored, Rotated::Renew)?).unwrap_or(masked))
    }
}

fn check_size(bytes: usize) -> Result<(), BoxError> {
    if bytes > LARGEST_VALUE {
        return Err(format!("it is larger than the store's limit of {}", format_size(LARGEST_VALUE)).into());
    }
    Ok(())
}

/// Values share their parts, so the text of one that is too large could take far more memory than the value does.
fn check_size_before_writing(value: &Value) -> Result<(), BoxError> {
    struct Length(usize);

    impl io::Write for Length {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += bytes.len();
            if self.0 > LARGEST_VALUE { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(bytes.len()) }
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let mut length = Length(0);
    // That size is only an estimate.
    if value.json_size() > LARGEST_VALUE {
        let _ = serde_json::to_writer(&mut length, value);
    }
    check_size(length.0)
}

impl Codec for FileCodec<'_> {
    fn save(&self, value: &dyn Any) -> Result<String, BoxError> {
        let text = if let Some(json) = value.downcast_ref::<Json>() {
            check_size_before_writing(&json.value)?;
            let saved = SavedValue::new(&json.value, json.head.as_deref());
            if json.holds_word_credential {
                saved.conceal_with_words(self.secrets)
            } else {
                saved.conceal(self.secrets)
            }
        } else {
            let value = value.downcast_ref::<Value>().ok_or("it is not JSON")?;
            check_size_before_writing(value)?;
            SavedValue::new(value, None).conceal(self.secrets)
        };
        check_size(text.len())?;
        Ok(text)
    }

    fn load(&self, type_id: TypeId, text: &str) -> Result<Box<dyn Any>, BoxError> {
        let json = self.read(text)?.into_value()?;
        Ok(if type_id == TypeId::of::<Value>() { Box::new(json.value) } else { Box::new(json) })
    }

    fn save_error(&self, error: &StepError) -> Option<String> {
        error.downcast_ref().map(|failure| self.save_failure(failure))
    }

    fn load_error(&self, message: &str, detail: &str) -> Result<BoxError, BoxError> {
        Ok(Box::new(self.read(detail)?.into_failure(message)?))
    }
}
