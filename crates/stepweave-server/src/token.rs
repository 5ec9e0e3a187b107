//! Bearer tokens.

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::error::ServerError;

/// Only its hash is kept, so comparing takes the same time whatever the lengths.
pub struct Token([u8; 32]);

impl Token {
    /// A secret that was read from a file often ends in a line break.
    pub fn new(text: &str, name: &str) -> Result<Self, ServerError> {
        let text = text.trim();
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(ServerError::new(format!("{name} must be one word of printable ASCII characters")));
        }
        Ok(Self(Sha256::digest(text).into()))
    }

    pub fn is_bearer_in(&self, headers: &HeaderMap) -> bool {
        credentials(headers, "bearer").is_some_and(|given| self.is(given.as_bytes()))
    }

    /// A browser can ask its user for a password, but not for a bearer token.
    pub fn is_password_in(&self, headers: &HeaderMap) -> bool {
        let pair = credentials(headers, "basic").and_then(|pair| BASE64_STANDARD.decode(pair).ok());
        pair.is_some_and(|pair| {
            pair.splitn(2, |&byte| byte == b':').nth(1).is_some_and(|given| self.is(given))
        })
    }

    fn is(&self, given: &[u8]) -> bool {
        Sha256::digest(given).as_slice().ct_eq(&self.0).into()
    }
}

fn credentials<'a>(headers: &'a HeaderMap, wanted: &str) -> Option<&'a str> {
    let (scheme, credentials) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case(wanted).then(|| credentials.trim())
}
