//! Why a value is not the message that it should be.

use std::fmt;

use prost_reflect::MessageDescriptor;
use stepweave_expr::{Value, suggest};

/// It never quotes a value, which may be a secret.
#[derive(Debug)]
pub(crate) struct Mismatch {
    /// Where the value is, such as `.items[0].sku`. Each level prepends its part.
    path: String,
    complaint: String,
    pub(super) help: Option<String>,
}

impl Mismatch {
    pub(super) fn new(complaint: impl Into<String>) -> Self {
        Self { path: String::new(), complaint: complaint.into(), help: None }
    }

    pub(super) fn expected(wanted: &str, found: &Value) -> Self {
        Self::new(format!("must be {wanted}, but it is {}", found.kind()))
    }

    pub(super) fn unknown_field(message: &MessageDescriptor, name: &str) -> Self {
        Self::new(format!("is a `{}`, which has no field `{name:.60}`", message.full_name()))
            .with_help(suggest_field(message, name))
    }

    pub(super) fn with_help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    pub fn within(mut self, outer: &str) -> Self {
        self.path.insert_str(0, outer);
        self
    }

    /// The message without its help.
    pub(super) fn summary(&self) -> String {
        format!("`{}` {}", self.path, self.complaint)
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary())?;
        self.help.as_ref().map_or(Ok(()), |help| write!(f, "; {help}"))
    }
}

impl std::error::Error for Mismatch {}

pub(super) fn suggest_field(message: &MessageDescriptor, name: &str) -> String {
    let fields: Vec<_> = message.fields().collect();
    match message.get_field_by_json_name(name) {
        Some(field) => format!("did you mean `{}`?", field.name()),
        None if fields.is_empty() => "it has no fields".into(),
        None => suggest(name, fields.iter().map(|field| field.name())),
    }
}
