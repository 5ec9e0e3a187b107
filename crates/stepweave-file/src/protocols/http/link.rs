//! Resolves a URL that a backend gave, in a link or a redirect, so that it never leaves the step's origin.
//!
//! The URL is parsed as a browser would, and the origins are compared after that, so no spelling gets past the check.
//! Apart from this, a step's client can only connect to the origin that it was made for.

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use stepweave_expr::{EvalError, Name, Template, Value};
use url::{ParseError, Url};

use super::HttpCall;
use super::request::Endpoint;
use super::url::MAX_LENGTH;
use crate::mask::MASK;
use crate::scope::Scope;

/// What no request's query can hold as it is.
const NOT_IN_QUERY: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>');

/// All but the characters that mean nothing in any part of a URL.
const NOT_IN_TOKEN: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Where a request goes.
pub(super) struct Destination {
    pub url: Url,
    /// The query as it was given, if `url` spells it otherwise.
    pub given_query: Option<Box<str>>,
}

/// Why a URL is not followed. A message continues a sentence about the URL, and never quotes its path or query.
#[derive(Debug, thiserror::Error)]
pub(super) enum ResolveError {
    #[error("is empty")]
    Empty,
    #[error("is longer than {MAX_LENGTH} bytes")]
    TooLong,
    #[error("is not a URL: {0}")]
    Invalid(#[from] ParseError),
    #[error("leads to {found:.100}, which is not the step's origin, {own}")]
    OtherOrigin { found: String, own: String },
}

/// Resolves `reference` against `base`. The result has the user and password of `base`, and never its own.
pub(super) fn resolve(base: &Url, reference: &str) -> Result<Destination, ResolveError> {
    let reference = reference.split('#').next().unwrap_or_default().trim();
    if reference.is_empty() {
        return Err(ResolveError::Empty);
    } else if reference.len() > MAX_LENGTH {
        return Err(ResolveError::TooLong);
    }
    let found = base.join(reference)?;
    // A `blob:` URL has the origin of the URL inside it.
    if found.scheme() != base.scheme() || found.origin() != base.origin() {
        let found = match found.scheme() {
            "http" | "https" => found.origin().ascii_serialization(),
            scheme => format!("a `{scheme}:` URL"),
        };
        return Err(ResolveError::OtherOrigin { found, own: base.origin().ascii_serialization() });
    }
    let mut url = base.clone();
    url.set_path(found.path());
    url.set_query(found.query());
    url.set_fragment(None);
    // `Url` writes `'` as `%27`, which would break a signature over the query.
    let query = reference.split_once('?').map(|(_, query)| query).filter(|query| query.contains('\''));
    let given_query = query.map(|query| utf8_percent_encode(query, NOT_IN_QUERY).to_string().into());
    Ok(Destination { url, given_query })
}

/// Where a call's `link` leads. `None` means that it has none or that it is null, so the call's own URL applies.
pub(super) fn render_link(
    call: &HttpCall,
    endpoint: &Endpoint,
    scope: &Scope,
) -> Result<Option<Destination>, EvalError> {
    let Some(link) = &call.link else { return Ok(None) };
    let refuse =
        |reason: &dyn std::fmt::Display| EvalError::new(format!("the link {} {reason}", link.display_name()));
    let reference = match link.render(scope)? {
        Value::Null => return Ok(None),
        Value::Text(text) => text,
        other => return Err(refuse(&format!("must be a string or null, but it is {}", other.kind()))),
    };
    let mut base = endpoint.url.start.clone();
    let needs_path = !reference.trim_start().starts_with('/') && Url::parse(&reference).is_err();
    if needs_path {
        match scope.previous_head().and_then(|head| head.path.as_deref()).filter(|_| is_from_last_round(link))
        {
            Some(path) => base.set_path(path),
            None => base = endpoint.url.render(&call.url.value, "", scope)?,
        }
    }
    let Some(credentials) =
        scope.credentials().filter(|_| reference.contains(MASK) || base.path().contains(MASK))
    else {
        return resolve(&base, &reference).map(Some).map_err(|error| refuse(&error));
    };
    let written = Written {
        url: endpoint.url.render(&call.url.value, "", scope).ok(),
        query: call.query.as_ref().and_then(|query| query.render(scope).ok()),
    };
    let masked = resolve(&base, &reference).map_err(|error| refuse(&error))?;
    let restored = with_token(&masked, &written, credentials.only_token())
        .ok_or_else(|| refuse(&"holds one of the login's tokens, and it is not known which"))?;
    resolve(&base, &restored).map(Some).map_err(|error| refuse(&error))
}

/// What a step itself writes in its URL. There `***` is data, as in a search for it.
struct Written {
    url: Option<Url>,
    query: Option<Value>,
}

impl Written {
    fn has_parameter(&self, name: &str) -> bool {
        self.query.as_ref().is_some_and(|query| query.field(name).is_some())
            || self.url.as_ref().is_some_and(|url| url.query_pairs().any(|(own, _)| own == name))
    }
}

/// Gives a link in which the token of `auth` is masked, as it is in every reply, with the current token.
///
/// A parameter that was the token and nothing else is dropped, as the call has its credentials anyway. Gives `None` if the link
/// needs a token and there is not exactly one.
fn with_token(link: &Destination, written: &Written, token: Option<&str>) -> Option<String> {
    let restore = |text: &str| {
        if !text.contains(MASK) {
            return Some(text.to_owned());
        }
        Some(text.replace(MASK, &utf8_percent_encode(token?, NOT_IN_TOKEN).to_string()))
    };
    let writes_mask = written
        .url
        .as_ref()
        .is_some_and(|url| percent_decode_str(url.path()).decode_utf8_lossy().contains(MASK));
    let path = if writes_mask { link.url.path().to_owned() } else { restore(link.url.path())? };
    let mut pairs = Vec::new();
    for pair in
        link.given_query.as_deref().or(link.url.query()).into_iter().flat_map(|query| query.split('&'))
    {
        let (name, value) = url::form_urlencoded::parse(pair.as_bytes()).next().unwrap_or_default();
        if written.has_parameter(&name) {
            pairs.push(pair.to_owned());
        } else if value.trim_start_matches("Bearer ") != MASK {
            pairs.push(restore(pair)?);
        }
    }
    let origin = link.url.origin().ascii_serialization();
    Some(if pairs.is_empty() { origin + &path } else { format!("{origin}{path}?{}", pairs.join("&")) })
}

/// Whether a link is taken from the reply of the round before, and so is relative to where that reply came from.
fn is_from_last_round(link: &Template) -> bool {
    link.uses().any(|found| matches!(found.name, Name::Previous | Name::Round))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::with_cases(2000) })]

        /// Nothing is sent.
        #[test]
        fn no_spelling_changes_the_origin_or_the_credentials(
            reference in r"(https?:|blob:|[/\\]|[/\\]{2}|shop\.test|other\.test|:443|:1|@|%2[fe]|\.\.?|[?#' \t\n。]){1,8}"
        ) {
            let base = Url::parse("https://ann:pw@shop.test/a/b?c").unwrap();
            if let Ok(Destination { url, .. }) = resolve(&base, &reference) {
                prop_assert!(url.as_str().starts_with("https://ann:pw@shop.test/"), "{}", url);
                let as_a_browser_reads_it = base.join(reference.split('#').next().unwrap().trim()).unwrap();
                prop_assert_eq!(url.path(), as_a_browser_reads_it.path());
            }
        }
    }
}
