//! Adds the credentials of a service's `auth` to a request.

use http::{HeaderMap, HeaderName};
use percent_encoding::percent_decode_str;
use stepweave_expr::{Template, percent_encode};

use super::HttpCall;
use super::request::HttpRequest;
use crate::auth::Credentials;

pub(super) fn add_credentials(request: &mut HttpRequest, call: &HttpCall, credentials: &Credentials) {
    add_credential_headers(&mut request.headers, &call.headers, credentials);
    add_query(request, credentials);
}

/// The credentials replace a forwarded header, but not one of the call's `own`.
pub(crate) fn add_credential_headers(
    headers: &mut HeaderMap,
    own: &[(HeaderName, Template)],
    credentials: &Credentials,
) {
    for name in credentials.headers.keys().filter(|&name| own.iter().all(|(own, _)| own != name)) {
        headers.remove(name);
        for value in credentials.headers.get_all(name) {
            headers.append(name, value.clone());
        }
    }
}

/// The credentials replace any parameters of their names, which a link or a redirect may repeat from an older request.
pub(super) fn add_query(request: &mut HttpRequest, credentials: &Credentials) {
    if credentials.query.is_empty() {
        return;
    }
    let is_kept = |pair: &&str| {
        let name = percent_decode_str(pair.split('=').next().unwrap_or_default()).decode_utf8_lossy();
        !pair.is_empty() && credentials.query.iter().all(|(own, _)| *own != name)
    };
    let given = request.given_query.as_deref().or(request.url.query()).unwrap_or_default();
    let own = credentials
        .query
        .iter()
        .map(|(name, value)| format!("{}={}", percent_encode(name), percent_encode(value)));
    let pairs = Vec::from_iter(given.split('&').filter(is_kept).map(str::to_owned).chain(own));
    request.given_query = Some(pairs.join("&").into());
}
