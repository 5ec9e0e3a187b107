//! A request's identity as version 1 hashed it, by which its keys still find their runs. These results may never change.

use http::HeaderName;
use http::header::AUTHORIZATION;
use serde::Serialize;
use stepweave_expr::Value;

use super::identity::{IDEMPOTENCY_KEY, InputJson, to_json};
use super::key_scope::KeyScope;
use super::saved_value::encode_headers;
use super::{StoredFile, Submission, is_named};
use crate::headers::{RequestHeaders, is_trace_context};

impl StoredFile {
    /// `scope` has the input with its numbers as they were written.
    pub(super) fn v1_keys(
        &self,
        key: &str,
        submission: &Submission<'_>,
        scope: &KeyScope<'_>,
    ) -> Vec<String> {
        let mut keys = match submission.key {
            Some(submitted) => v1_spellings(submitted, submission.headers),
            None => Vec::new(),
        };
        let mut add = |text: &str| {
            if !keys.iter().any(|known| known == text) {
                keys.push(text.to_owned());
            }
        };
        // A client of version 1 may have computed the file's key itself, and sent it in the header.
        if let Some(template) = &self.0.loaded.definition().key
            && let Ok(as_written) = template.render(scope)
        {
            add(&as_written.to_text());
        }
        add(key);
        keys
    }

    pub(super) fn v1_caller(&self, headers: &RequestHeaders) -> Vec<Vec<u8>> {
        let identifies =
            |name: &HeaderName| (name == AUTHORIZATION || self.forwards(name)) && !is_trace_context(name);
        let mut found: Vec<_> = headers.0.iter().filter(|(name, _)| identifies(name)).collect();
        found.sort_by_key(|(name, _)| name.as_str());
        found.into_iter().flat_map(|(name, value)| [name.as_str().into(), value.as_bytes().into()]).collect()
    }

    pub(super) fn v1_input(
        &self,
        given: &impl Serialize,
        filled: &Value,
        headers: &RequestHeaders,
    ) -> InputJson {
        const DELIVERY: [&str; 5] = ["connection", "content-length", "date", "prefer", "transfer-encoding"];
        let read = self.headers_read();
        let may_read_any = read.contains(&None);
        let mut pairs = encode_headers(&headers.0, |name| {
            (is_named(read, name) || (may_read_any && !DELIVERY.contains(&name.as_str())))
                && !is_trace_context(name)
        });
        pairs.sort();
        InputJson { given: to_json(&(given, &pairs)), filled: to_json(&(filled, &pairs)) }
    }
}

/// The spellings of a submitted key. Version 1 stored an `Idempotency-Key` as it was sent, with any quotes.
fn v1_spellings(key: &str, headers: &RequestHeaders) -> Vec<String> {
    let quoted = format!("\"{}\"", key.replace('\\', r"\\").replace('"', "\\\""));
    match headers.0.get(IDEMPOTENCY_KEY) {
        Some(sent) if *sent == quoted => vec![quoted, key.into()],
        Some(sent) if sent == key => vec![key.into(), quoted],
        _ => vec![key.into()],
    }
}
