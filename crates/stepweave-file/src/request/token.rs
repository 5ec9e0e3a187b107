//! Verifies a request's bearer token, for a file that has `jwt`.

use std::sync::Arc;

use http::HeaderMap;
use http::header::AUTHORIZATION;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{AlgorithmFamily, Header, Validation};
use stepweave_expr::{Template, Value};
use url::Url;

use super::key::Key;
use super::key_set::{KeySet, KeySets};
use crate::connector::{LinkError, SharedClients};
use crate::json::Json;
use crate::protocols::Clients;
use crate::reader::Spanned;
use crate::scope::{ErrorScope, FileConfig};
use crate::syntax::Jwt;

/// How many seconds the issuer's clock may be ahead of ours. An expired token gets no such allowance.
const CLOCK_SKEW: u64 = 5;

/// Why a request may not run a file that has `jwt`. The message holds nothing of the token, and callers may see it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TokenError {
    /// The request has no bearer token.
    #[error("the request needs a bearer token")]
    Missing,
    /// The token is not valid, for this reason.
    #[error("the bearer token {0}")]
    Invalid(&'static str),
    /// The issuer's keys cannot be fetched, so it is not known whether the token is valid.
    #[error("the keys that check bearer tokens cannot be fetched")]
    KeysUnavailable,
}

const MALFORMED: TokenError = TokenError::Invalid("is not a JWT that is signed with a public key");
const NOT_SIGNED_BY_ISSUER: TokenError = TokenError::Invalid("is not signed by any of the issuer's keys");

pub(crate) struct TokenChecker {
    keys: Arc<KeySet>,
    issuers: Vec<String>,
    audiences: Vec<String>,
}

impl TokenChecker {
    /// Fills in the environment. Nothing is fetched until the first request.
    pub fn new(jwt: &Jwt, config: &FileConfig, clients: &mut SharedClients) -> Result<Self, LinkError> {
        let url_error = |message: String, help| LinkError { span: jwt.jwks_url.span, message, help };
        let url = match &texts(&jwt.jwks_url, "jwks_url", config)?[..] {
            [url] => Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https")),
            _ => None,
        };
        let url = url.ok_or_else(|| {
            url_error("`jwks_url` is not an http or https URL".into(), "it is the issuer's `jwks_uri`")
        })?;
        let client = clients.of::<Clients>().for_origin(&url).map_err(|error| {
            let help = "install the system's CA certificates, or set SSL_CERT_FILE";
            url_error(format!("cannot set up HTTPS: {error}"), help)
        })?;
        let key_sets = &mut clients.of::<KeySets>().0;
        let keys = key_sets.entry(url.clone()).or_insert_with(|| Arc::new(KeySet::new(client, url)));
        Ok(Self {
            keys: Arc::clone(keys),
            issuers: texts(&jwt.issuer, "issuer", config)?,
            audiences: texts(&jwt.audience, "audience", config)?,
        })
    }

    /// Gives the token's claims.
    pub async fn check(&self, headers: &HeaderMap) -> Result<Value, TokenError> {
        let token = bearer_token(headers)?;
        let header = jsonwebtoken::decode_header(token).map_err(|_| MALFORMED)?;
        // `crit` names extensions that a verifier must understand, and we know none.
        if header.alg.family() == AlgorithmFamily::Hmac || header.crit.is_some() {
            return Err(MALFORMED);
        }
        if let Some(verdict) = self.keys.cached().and_then(|keys| self.verify(token, &header, &keys)) {
            return verdict;
        }
        let keys = self.keys.refreshed().await.ok_or(TokenError::KeysUnavailable)?;
        self.verify(token, &header, &keys).unwrap_or(Err(NOT_SIGNED_BY_ISSUER))
    }

    /// Gives `None` if none of the keys has signed the token.
    fn verify(&self, token: &str, header: &Header, keys: &[Key]) -> Option<Result<Value, TokenError>> {
        let mut validation = Validation::new(header.alg);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.set_issuer(&self.issuers);
        validation.set_audience(&self.audiences);
        validation.validate_nbf = true;
        validation.leeway = CLOCK_SKEW;
        validation.reject_tokens_expiring_in_less_than = CLOCK_SKEW;
        keys.iter().filter(|key| key.fits(header)).find_map(|key| {
            let error = match jsonwebtoken::decode::<Json>(token, &key.decoding, &validation) {
                Ok(decoded) if matches!(decoded.claims.value.field("iss"), Some(Value::Text(_))) => {
                    return Some(Ok(decoded.claims.value));
                }
                // The crate also accepts a list that has the issuer in it.
                Ok(_) => return Some(Err(TokenError::Invalid("has an `iss` that is not a string"))),
                Err(error) => error,
            };
            Some(Err(TokenError::Invalid(match error.kind() {
                // Once its header has been read, a token is `InvalidToken` only for an `exp` that is close to 0.
                ErrorKind::ExpiredSignature | ErrorKind::InvalidToken => "has expired",
                ErrorKind::ImmatureSignature => "is not valid yet",
                ErrorKind::InvalidIssuer => "is from another issuer",
                ErrorKind::InvalidAudience => "is for another audience",
                ErrorKind::MissingRequiredClaim(_) => "lacks one of the claims `exp`, `iss` and `aud`",
                ErrorKind::InvalidClaimFormat(_) | ErrorKind::Json(_) => "has claims that cannot be read",
                _ => return None,
            })))
        })
    }
}

fn bearer_token(headers: &HeaderMap) -> Result<&str, TokenError> {
    let mut values = headers.get_all(AUTHORIZATION).iter();
    let value = values.next().ok_or(TokenError::Missing)?;
    // A second value would be forwarded to backends without having been checked.
    if values.next().is_some() {
        return Err(TokenError::Invalid("is given more than once"));
    }
    match value.to_str().map_err(|_| MALFORMED)?.split_once(' ') {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(token.trim()),
        _ => Err(TokenError::Missing),
    }
}

/// The text of a setting, or each text of its list. An empty one would match nothing, so it is a mistake.
fn texts(setting: &Spanned<Template>, key: &str, config: &FileConfig) -> Result<Vec<String>, LinkError> {
    let error = || LinkError {
        span: setting.span,
        message: format!("`{key}` comes out empty, or is not text"),
        help: "check the variables that it names",
    };
    let value = setting.value.render(&ErrorScope { config, error: Value::Null }).map_err(|_| error())?;
    let values = if let Value::List(items) = &value { items } else { std::slice::from_ref(&value) };
    let text = |value: &Value| {
        let is_text = matches!(value, Value::Text(_)) || value.is_number();
        Some(value.to_text().trim().to_owned()).filter(|text| is_text && !text.is_empty())
    };
    values.iter().map(text).collect::<Option<Vec<_>>>().filter(|texts| !texts.is_empty()).ok_or_else(error)
}
