//! A journal holds text, and steps give values of any type. A [`Codec`] converts between the two.

use std::any::{Any, TypeId};
use std::error::Error;

use super::entry::SavedError;
use crate::error::{StepError, catch_panic};
use crate::flow::Flow;
use crate::plan::{Body, SignalNames};
use crate::value::{AnyValue, Data, ValueType};

/// The most bytes that a codec gives for one value. SQLite refuses a row of 1 GB, and a write that can never
/// succeed would hold up all the others.
pub const LARGEST_VALUE: usize = 128 << 20;

/// Writes and reads the values of one flow's steps. Each codec has its own errors, which are only displayed.
pub trait Codec: Send + Sync {
    /// The text to store for a value.
    fn save(&self, value: &dyn Any) -> Result<String, Box<dyn Error + Send + Sync>>;

    /// Reads a value of the type that `of` names.
    fn load(&self, of: TypeId, text: &str) -> Result<Box<dyn Any>, Box<dyn Error + Send + Sync>>;

    /// What is worth keeping of an error besides its kind and message.
    fn save_error(&self, _error: &StepError) -> Option<String> {
        None
    }

    /// Rebuilds a step's error from its message and the text that `save_error` gave.
    fn load_error(
        &self,
        message: &str,
        _detail: &str,
    ) -> Result<Box<dyn Error + Send + Sync>, Box<dyn Error + Send + Sync>> {
        Ok(message.into())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("it is not a `{expected}`")]
struct WrongType {
    expected: &'static str,
}

/// The text of a step's value. A value that cannot be saved fails its step, with an error that calls it `what`.
pub(super) fn save_value(codec: &dyn Codec, value: &AnyValue, what: &str) -> Result<String, StepError> {
    let text = catch_panic(|| codec.save(value.value().expect("work that has succeeded has its value")))?;
    text.map_err(|reason| StepError::from(format!("its {what} cannot be journalled: {reason}")).permanent())
}

pub(super) fn load_value(
    codec: &dyn Codec,
    value_type: ValueType,
    text: &str,
) -> Result<AnyValue, Box<dyn Error + Send + Sync>> {
    let value = catch_panic(|| codec.load(value_type.id, text)).map_err(|panic| panic.to_string())??;
    Ok(value_type.erase(value).ok_or(WrongType { expected: value_type.name })?)
}

pub(super) fn save_error(codec: &dyn Codec, error: &StepError) -> SavedError {
    SavedError {
        kind: error.kind(),
        message: error.to_string(),
        code: error.code().map(str::to_owned),
        marks: Some(error.marks()),
        detail: codec.save_error(error),
    }
}

pub(super) fn load_error(
    codec: &dyn Codec,
    saved: &SavedError,
) -> Result<StepError, Box<dyn Error + Send + Sync>> {
    let source = match &saved.detail {
        Some(detail) => codec.load_error(&saved.message, detail)?,
        None => saved.message.as_str().into(),
    };
    let error = StepError::of_kind(saved.kind, source).with_optional_code(saved.code.clone().map(Into::into));
    Ok(match saved.marks {
        Some(marks) => error.with_marks(marks),
        None => error,
    })
}

/// The types of the values and lists that a flow's journal would keep, by their steps' paths. The values of nested
/// flows and fan-outs are not kept, but worked out again.
pub fn value_types<I: Data, O: Data>(flow: &Flow<I, O>) -> impl Iterator<Item = (&str, ValueType)> {
    flow.plan().steps.iter().flat_map(|step| {
        let has_value = match &step.def.body {
            Body::Work(_) => true,
            Body::Wait(wait) if !matches!(wait.names, SignalNames::None) => true,
            _ => step.def.fallback.is_some(),
        };
        let types = [has_value.then_some(step.def.value_type), step.journalled_input];
        types.into_iter().flatten().map(|value_type| (step.label.as_str(), value_type))
    })
}

pub(super) type SizeCheck = fn(&str) -> Result<(), Box<dyn Error + Send + Sync>>;

/// A codec that refuses values which are too large for a distributed run's coordinator.
pub(super) struct SizeLimited<'a> {
    pub codec: &'a dyn Codec,
    pub check_size: SizeCheck,
}

#[derive(Debug, thiserror::Error)]
#[error("it {0}")]
struct Oversized(Box<dyn Error + Send + Sync>);

impl Codec for SizeLimited<'_> {
    fn save(&self, value: &dyn Any) -> Result<String, Box<dyn Error + Send + Sync>> {
        let text = self.codec.save(value)?;
        (self.check_size)(&text).map_err(Oversized)?;
        Ok(text)
    }

    fn load(&self, of: TypeId, text: &str) -> Result<Box<dyn Any>, Box<dyn Error + Send + Sync>> {
        self.codec.load(of, text)
    }

    fn save_error(&self, error: &StepError) -> Option<String> {
        self.codec.save_error(error)
    }

    fn load_error(
        &self,
        message: &str,
        detail: &str,
    ) -> Result<Box<dyn Error + Send + Sync>, Box<dyn Error + Send + Sync>> {
        self.codec.load_error(message, detail)
    }
}
