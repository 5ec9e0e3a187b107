//! Reads the query of a request to the admin API. A parameter that a route does not know is refused, since a mistyped
//! filter would otherwise match every run.

use std::collections::BTreeMap;
use std::str::FromStr;

use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use stepweave_draw::text::clipped;

use crate::operations::{FilterError, RunFilter};
use crate::problem::Problem;

/// A handler takes the parameters that it knows, and then calls [`finish`](Self::finish).
pub struct Parameters {
    given: BTreeMap<String, String>,
    known: Vec<&'static str>,
}

impl<S: Send + Sync> FromRequestParts<S> for Parameters {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let Query(pairs) = Query::<Vec<(String, String)>>::try_from_uri(&parts.uri)
            .map_err(|error| Problem::bad_request(error.body_text()))?;
        let mut given = BTreeMap::new();
        for (name, value) in pairs {
            if given.contains_key(&name) {
                return Err(Problem::bad_request(format!("{} is given more than once", quoted(&name))));
            }
            given.insert(name, value);
        }
        Ok(Self { given, known: Vec::new() })
    }
}

impl Parameters {
    pub fn take(&mut self, name: &'static str) -> Option<String> {
        self.known.push(name);
        self.given.remove(name)
    }

    /// `wanted` completes the sentence "it must be".
    pub fn parse<T: FromStr>(&mut self, name: &'static str, wanted: &str) -> Result<Option<T>, Problem> {
        let parsed = self.take(name).map(|text| text.parse()).transpose();
        parsed.map_err(|_| Problem::bad_request(format!("`{name}` must be {wanted}")))
    }

    pub fn filter(&mut self) -> RunFilter {
        RunFilter::from_lookup(|name| self.take(name))
    }

    pub fn finish(self) -> Result<(), Problem> {
        let Some(unknown) = self.given.keys().next() else { return Ok(()) };
        let known = match &self.known[..] {
            [] => "none".into(),
            names => format!("`{}`", names.join("`, `")),
        };
        Err(Problem::bad_request(format!(
            "there is no parameter {}; this route takes {known}",
            quoted(unknown)
        )))
    }
}

impl From<FilterError> for Problem {
    fn from(error: FilterError) -> Self {
        Self::bad_request(error.to_string())
    }
}

fn quoted(name: &str) -> String {
    format!("`{}`", clipped(name, 60).escape_debug())
}
