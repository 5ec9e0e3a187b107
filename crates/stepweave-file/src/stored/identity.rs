//! Works out a request's idempotency key, whose key it is, and what a second request must share to be a repeat of it.

use std::collections::BTreeSet;

use http::HeaderName;
use serde::Serialize;
use stepweave_expr::{Template, Value};

use super::key_scope::KeyScope;
use super::{StoredFile, Submission, is_named};
use crate::headers::{
    RequestHeaders, headers_in, is_about_delivery, is_about_signature, is_proof_of_identity,
    is_set_for_each_attempt,
};
use crate::syntax::{InputError, without_nulls};

pub(super) const IDEMPOTENCY_KEY: &str = "idempotency-key";

/// What a store compares when a key is used again. The store keeps hashes of these texts, so they are stored formats.
pub struct Identity {
    /// The file's `key`, or else the key that was submitted.
    pub key: String,
    /// The value of the file's `caller`.
    pub caller: Option<String>,
    /// The input.
    pub input: InputJson,
    /// The headers that a repeat must share, as JSON.
    pub headers: String,
    /// What `headers` would be if the file had no `caller`.
    pub headers_without_caller: String,
    /// The names of the headers that a repeat must share, sent or not, for an error's message.
    pub header_names: BTreeSet<String>,
    /// The headers and the body that a check of the request's signature can depend on, if the flow may make one. A
    /// repeat must share these too, until the first run has passed that check.
    pub signature: Option<Vec<u8>>,
    /// The texts under which version 1 could have stored the key, the likeliest first.
    pub v1_keys: Vec<String>,
    /// The names and values of the headers that identified the caller in version 1.
    pub v1_caller: Vec<Vec<u8>>,
    /// The input as version 1 compared it, together with the headers that the file reads.
    pub v1_input: InputJson,
}

/// An input as JSON, in two forms, because a file's defaults may change while a key is stored.
pub struct InputJson {
    /// The input as it was sent.
    pub given: String,
    /// The input with the file's defaults filled in.
    pub filled: String,
}

impl StoredFile {
    /// Identifies a request whose input is `given`, or `filled` with its defaults. Returns `None` if it has no key.
    pub(super) fn identify(
        &self,
        given: &impl Serialize,
        filled: &Value,
        submission: &Submission<'_>,
    ) -> Result<Option<Identity>, InputError> {
        let file = self.0.loaded.definition();
        let headers = submission.headers;
        // `1` and `1.0` must give the same key.
        let input = if file.key.is_some() || file.caller.is_some() {
            filled.with_shortest_numbers()
        } else {
            Value::Null
        };
        let scope = KeyScope { config: &self.0.loaded.config, input: &input, headers };
        let key = match (&file.key, submission.key) {
            (Some(template), _) => scope.render("key", template)?,
            (None, Some(key)) => key.to_owned(),
            (None, None) => return Ok(None),
        };
        let caller = match &file.caller {
            Some(template) => Some(scope.render("caller", template)?),
            None => None,
        };

        // Once the caller is known, headers that only prove who is calling may change, as when a token is refreshed.
        let read_by_caller = headers_in(file.caller.iter().flat_map(Template::uses));
        let is_proof = |name: &HeaderName| is_proof_of_identity(name) || is_named(&read_by_caller, name);
        let has_caller = submission.has_caller || caller.is_some();
        let must_match = |name: &HeaderName| self.can_affect_run(name) && !(has_caller && is_proof(name));
        let must_match_without_caller = |name: &HeaderName| {
            self.can_affect_run(name) && !(submission.has_caller && is_proof_of_identity(name))
        };
        let read = self.headers_read().iter().flatten().filter_map(|name| name.parse::<HeaderName>().ok());
        let known = read.chain(self.forwarded_headers().chain(headers.0.keys()).cloned());

        Ok(Some(Identity {
            input: match self.identifying_content(headers, has_caller) {
                Some(content) => {
                    InputJson { given: to_json(&(given, &content)), filled: to_json(&(filled, &content)) }
                }
                None => InputJson { given: to_json(given), filled: to_json(filled) },
            },
            headers: headers_json(headers, must_match),
            headers_without_caller: headers_json(headers, must_match_without_caller),
            header_names: known.filter(must_match).map(|name| name.to_string()).collect(),
            signature: self.signature(headers),
            v1_keys: self.v1_keys(&key, submission, &KeyScope { input: filled, ..scope }),
            v1_caller: self.v1_caller(headers),
            v1_input: self.v1_input(given, &without_nulls(filled), headers),
            key,
            caller,
        }))
    }

    fn can_affect_run(&self, name: &HeaderName) -> bool {
        // A webhook's sender signs each delivery afresh.
        let signs_body = self.0.loaded.request_uses.reads_raw && is_about_signature(name);
        self.uses_header(name) && !signs_body
    }

    /// Whether the flow reads or forwards a header, other than one that may differ in any retry.
    fn uses_header(&self, name: &HeaderName) -> bool {
        let read = self.headers_read();
        let may_read_any = read.contains(&None);
        let is_used =
            is_named(read, name) || self.forwards(name) || (may_read_any && !is_about_delivery(name));
        is_used && !is_set_for_each_attempt(name) && name != IDEMPOTENCY_KEY
    }

    /// The body counts as well as the headers, because a real signature can be copied onto a forged body.
    fn signature(&self, request: &RequestHeaders) -> Option<Vec<u8>> {
        let uses = &self.0.loaded.request_uses;
        let is_signature = |name: &HeaderName| is_about_signature(name) && self.uses_header(name);
        if !(uses.digests_raw || (uses.reads_raw && request.0.keys().any(is_signature))) {
            return None;
        }
        let mut signature = headers_json(request, |name| self.uses_header(name)).into_bytes();
        if let Some(content) = request.content() {
            signature.extend_from_slice(&content.raw.to_bytes());
        }
        Some(signature)
    }
}

/// The wanted headers as JSON. The order of one header's values matters, but the order of the headers does not.
fn headers_json(headers: &RequestHeaders, is_wanted: impl Fn(&HeaderName) -> bool) -> String {
    let wanted = headers.0.iter().filter(|(name, _)| is_wanted(name));
    let mut pairs: Vec<_> = wanted.map(|(name, value)| (name.as_str(), value.as_bytes())).collect();
    pairs.sort_by_key(|(name, _)| *name);
    to_json(&pairs)
}

pub(super) fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("the input has been serialized once already")
}
