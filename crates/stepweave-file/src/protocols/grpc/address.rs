//! The URL of a gRPC service.

use url::{Position, Url};

pub(super) const HELP: &str = "write `grpc://host:port`, or `grpcs://host:port` for TLS";

/// The messages never quote the URL, which may come from a variable.
#[derive(Debug, Clone, thiserror::Error)]
pub(super) enum AddressError {
    #[error("the URL of a `grpc` step's service must begin with `grpc://` or `grpcs://`")]
    Scheme,
    #[error("the service's URL is not valid: {0}")]
    Invalid(#[from] url::ParseError),
    #[error("a gRPC service's URL has only a host and a port")]
    HasMore,
}

/// The scheme of HTTP that carries a URL's calls, and the text after `://`.
pub(super) fn split_scheme(text: &str) -> Result<(&'static str, &str), AddressError> {
    match text.split_once("://") {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("grpc") => Ok(("http", rest)),
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("grpcs") => Ok(("https", rest)),
        _ => Err(AddressError::Scheme),
    }
}

/// Gives the server's origin, as an HTTP URL.
pub(super) fn parse(text: &str) -> Result<Url, AddressError> {
    let (scheme, rest) = split_scheme(text)?;
    let url = Url::parse(&format!("{scheme}://{rest}"))?;
    let is_bare =
        url[Position::BeforeUsername..Position::BeforeHost].is_empty() && &url[Position::BeforePath..] == "/";
    if is_bare { Ok(url) } else { Err(AddressError::HasMore) }
}
