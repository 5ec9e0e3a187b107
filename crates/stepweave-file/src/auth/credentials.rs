//! What a call sends to prove who is asking, and how a backend's echo of that is masked.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{AUTHORIZATION, COOKIE, InvalidHeaderValue};
use http::{HeaderMap, HeaderName, HeaderValue};
use stepweave_expr::Value;

use crate::headers::is_credential_header;
use crate::json::Head;
use crate::mask::{Masker, is_credential_variable};

/// A shorter value of a cookie is taken for a setting, such as a language, if the header has several.
const SHORTEST_SESSION: usize = 16;

#[derive(Default)]
pub(crate) struct Credentials {
    pub headers: HeaderMap,
    pub query: Vec<(String, String)>,
    /// The values that prove something, without a scheme or a cookie's name. A login may also give a tenant or a
    /// version, which a reply holds as data.
    tokens: Vec<String>,
    /// Masks those tokens, and the ones that they replaced.
    masker: Masker,
}

impl Credentials {
    pub fn new(mut headers: HeaderMap, query: Vec<(String, String)>) -> Self {
        headers.values_mut().for_each(|value| value.set_sensitive(true));
        let mut found = Vec::new();
        for (name, value) in &headers {
            let is_named = is_credential_header(name) || names_a_token(name.as_str());
            let value = String::from_utf8_lossy(value.as_bytes());
            found.extend(tokens_in(name, &value).into_iter().map(|token| (is_named, token.to_owned())));
        }
        found.extend(query.iter().map(|(name, value)| (names_a_token(name), value.clone())));
        if found.iter().any(|&(is_named, _)| is_named) {
            found.retain(|&(is_named, _)| is_named);
        }
        let tokens = Vec::from_iter(found.into_iter().map(|(_, token)| token));
        let mut masker = Masker::default();
        tokens.iter().for_each(|token| masker.add_token(token));
        Self { headers, query, tokens, masker }
    }

    pub fn authorization(value: &str) -> Result<Self, InvalidHeaderValue> {
        let value = HeaderValue::from_bytes(value.as_bytes())?;
        Ok(Self::new(HeaderMap::from_iter([(AUTHORIZATION, value)]), Vec::new()))
    }

    /// A backend may still echo the token that these credentials replace.
    pub(super) fn replacing(mut self, old: &Self) -> Self {
        old.tokens.iter().for_each(|token| self.masker.add_token(token));
        self
    }

    /// Adds the tokens to the masker of an error.
    pub fn add_tokens_to(&self, masker: &mut Masker) {
        self.tokens.iter().for_each(|token| masker.add(token));
        masker.add_all(&self.masker);
    }

    /// Adds every value to the masker of what people read.
    pub fn add_values_to(&self, masker: &mut Masker) {
        self.headers.values().for_each(|value| masker.add(&String::from_utf8_lossy(value.as_bytes())));
        self.query.iter().for_each(|(_, value)| masker.add(value));
    }

    /// Masks the tokens in a reply that came as a success.
    pub fn mask_value(&self, value: Value) -> Value {
        let may_hold_token = value.has_bytes() || self.masker.finds_any(&value.to_text());
        if may_hold_token { self.masker.mask_value(&value) } else { value }
    }

    pub fn mask_head(&self, head: &mut Arc<Head>) {
        let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let holds_token = |value: &HeaderValue| self.masker.finds_any(&text(value));
        if head.headers.values().any(holds_token) {
            for value in Arc::make_mut(head).headers.values_mut().filter(|value| holds_token(value)) {
                let masked = self.masker.mask(&text(value));
                *value = HeaderValue::from_bytes(masked.as_bytes()).unwrap_or(HeaderValue::from_static(""));
            }
        }
    }
}

/// The value of an `Authorization` header for a user and a password.
pub(crate) fn basic_header(username: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{username}:{password}")))
}

fn names_a_token(name: &str) -> bool {
    let lowercase = name.to_ascii_lowercase();
    is_credential_variable(name)
        || lowercase.ends_with("sid")
        || ["sess", "ticket", "csrf", "xsrf", "auth", "sig"].iter().any(|word| lowercase.contains(word))
}

fn tokens_in<'a>(name: &HeaderName, value: &'a str) -> Vec<&'a str> {
    if name == COOKIE {
        let cookies = value.split(';').filter_map(|cookie| cookie.trim().split_once('='));
        let is_only = !value.contains(';');
        let sessions =
            cookies.filter(|(name, value)| is_only || names_a_token(name) || value.len() >= SHORTEST_SESSION);
        return sessions.map(|(_, value)| value.trim_matches('"')).collect();
    }
    let token = value.split_once(' ').map_or(value, |(_scheme, token)| token.trim());
    // As in `Token token="abc"`. The padding of base64 is at its end.
    let parameters = token.split(',').filter_map(|parameter| parameter.split_once('='));
    let named = parameters.filter(|(name, value)| names_a_token(name) && !value.trim_matches('=').is_empty());
    std::iter::once(token).chain(named.map(|(_, value)| value.trim().trim_matches('"'))).collect()
}
