//! Answers a request whose bearer token a flow's `jwt` does not accept.

use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use stepweave::ErrorKind;
use stepweave_file::TokenError;

use crate::problem::{Problem, count_refusal};

pub fn refusal(error: TokenError) -> Problem {
    // A 401 would make clients throw away tokens that may be good.
    if error == TokenError::KeysUnavailable {
        count_refusal("jwks");
        return Problem::try_later(ErrorKind::Rejected, error.to_string());
    }
    count_refusal("token");
    let challenge = if error == TokenError::Missing { "Bearer" } else { r#"Bearer error="invalid_token""# };
    Problem::invalid(StatusCode::UNAUTHORIZED, error.to_string()).header(WWW_AUTHENTICATE, challenge)
}
