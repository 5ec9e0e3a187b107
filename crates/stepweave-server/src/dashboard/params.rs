//! Reads the fields of a query or a form, and writes addresses that have them.

use std::convert::Infallible;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;

use crate::operations::RunFilter;

/// The fields of a query or a form, in order. Reading them cannot fail, so every mistake is answered with a page.
pub struct Params(pub Vec<(String, String)>);

impl Params {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(form_urlencoded::parse(encoded).into_owned().collect())
    }

    /// The first value of a field, unless that is empty.
    pub fn get(&self, name: &str) -> Option<&str> {
        let (_, value) = self.0.iter().find(|(each, _)| each == name)?;
        (!value.is_empty()).then_some(value)
    }

    /// The fields that are filters of runs. A form sends the fields that were left empty too.
    pub fn filter(&self) -> RunFilter {
        RunFilter::from_lookup(|name| self.get(name).map(str::to_owned))
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Params {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self::parse(parts.uri.query().unwrap_or_default().as_bytes()))
    }
}

pub fn address<'a>(path: &str, fields: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    match form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish() {
        query if query.is_empty() => path.into(),
        query => format!("{path}?{query}"),
    }
}
