//! What a run sees of its request besides the headers: `request.body`, `request.raw` and `request.claims`.

use std::sync::Arc;

use stepweave_expr::{Name, Value};

use super::RequestHeaders;

/// Each part is null unless the run's files read it.
#[derive(Clone, Default)]
pub(crate) struct RequestContent {
    /// The body's bytes, which are kept if either form of the body is read.
    pub raw: Value,
    pub body: Value,
    /// The claims of a token that has been verified.
    pub claims: Value,
}

impl RequestHeaders {
    pub(crate) fn content(&self) -> Option<&RequestContent> {
        self.1.as_deref()
    }

    pub(crate) fn content_mut(&mut self) -> &mut RequestContent {
        Arc::make_mut(self.1.get_or_insert_default())
    }

    /// The value of one of the three names.
    pub(crate) fn part(&self, name: &Name) -> Value {
        match (name, self.content()) {
            (Name::RequestBody, Some(content)) => content.body.clone(),
            (Name::RequestRaw, Some(content)) => content.raw.clone(),
            (Name::RequestClaims, Some(content)) => content.claims.clone(),
            _ => Value::Null,
        }
    }

    pub(crate) fn is_authenticated(&self) -> bool {
        self.content().is_some_and(|content| !content.claims.is_null())
    }
}
