//! Tells where a browser's request comes from, and which other sites' pages may call flows.

use std::net::{IpAddr, SocketAddr};

use axum::http::header::{FORWARDED, HOST, ORIGIN, REFERER};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, Uri};

const ANY: &str = "*";

#[derive(Debug, thiserror::Error)]
#[error("a CORS origin is a scheme, a host and any port, as in https://shop.example, or `*` for all; `{}` is not", text.escape_debug())]
pub struct InvalidOrigin {
    /// What was given, without any user name and password.
    text: String,
}

/// The origins that `--cors` allows.
pub struct AllowedOrigins(Vec<String>);

impl AllowedOrigins {
    pub fn new(origins: &[String]) -> Result<Self, InvalidOrigin> {
        let parse = |text: &String| {
            let is_bare =
                text.trim_end_matches('/').matches('/').count() == 2 && !text.contains(['*', '?', '#', '@']);
            match origin_of(text) {
                Some(origin) if is_bare => Ok(origin),
                _ if text == ANY => Ok(text.clone()),
                _ => Err(InvalidOrigin { text: text.rsplit('@').next().unwrap_or_default().into() }),
            }
        };
        origins.iter().map(parse).collect::<Result<_, _>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the origin is allowed by name, and not just by `*`.
    pub fn allows_by_name(&self, origin: &str) -> bool {
        origin != ANY && self.0.iter().any(|allowed| allowed == origin)
    }

    pub fn allows(&self, origin: &str) -> bool {
        self.0.iter().any(|allowed| allowed == origin || allowed == ANY)
    }
}

/// A URL's origin, as a browser spells it.
fn origin_of(url: &str) -> Option<String> {
    let url: Uri = url.to_ascii_lowercase().parse().ok()?;
    let (scheme, authority) = (url.scheme_str()?, url.authority()?.as_str());
    let authority = match scheme {
        "http" => authority.trim_end_matches(":80"),
        "https" => authority.trim_end_matches(":443"),
        _ => authority,
    };
    Some(format!("{scheme}://{authority}"))
}

fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// The origin of the page that made the request, or `null` if the browser hides it. A link or an image has no `Origin`.
pub fn page_origin(headers: &HeaderMap) -> String {
    match header_text(headers, ORIGIN.as_str()) {
        Some(origin) => origin.into(),
        None => header_text(headers, REFERER.as_str()).and_then(origin_of).unwrap_or_else(|| "null".into()),
    }
}

/// Whether a browser sent this request for a page of another origin. Other clients send none of these headers.
///
/// Browsers send `Sec-Fetch-Site` only to loopback and over TLS. Elsewhere the page's origin is compared with the
/// host that was requested, which a proxy may have moved to another header. Another origin's page cannot set those
/// without a preflight.
pub fn is_cross_origin(method: &Method, headers: &HeaderMap) -> bool {
    if let Some(site) = header_text(headers, "sec-fetch-site") {
        return !matches!(site, "same-origin" | "none");
    }
    // A browser leaves `Origin` out only of a `GET` or a `HEAD`.
    let names_a_page = headers.contains_key(ORIGIN) || (method.is_safe() && headers.contains_key(REFERER));
    if !names_a_page {
        return false;
    }
    let origin = page_origin(headers);
    let Some((scheme, page)) = origin.split_once("://") else { return true };
    !requested_hosts(headers).any(|host| {
        // A proxy often passes the host on without its port.
        let is_without_port = page.rsplit_once(':').is_some_and(|(name, _)| name.eq_ignore_ascii_case(host));
        is_without_port
            || origin_of(&format!("{scheme}://{host}")).is_some_and(|requested| requested == origin)
    })
}

/// Each host that the request may have been sent to: those that proxies passed on, and its own `Host`.
fn requested_hosts(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let forwarded = header_text(headers, FORWARDED.as_str()).unwrap_or_default().split([';', ',']);
    let forwarded = forwarded.filter_map(|pair| pair.trim().strip_prefix("host="));
    let x_forwarded = header_text(headers, "x-forwarded-host").unwrap_or_default().split_terminator(',');
    let own = header_text(headers, HOST.as_str());
    forwarded.chain(x_forwarded).chain(own).map(|host| host.trim().trim_matches('"'))
}

/// The origin under which a loopback server was reached, if anyone could own that host name.
///
/// A site can point its own name at loopback (DNS rebinding), and the browser then takes this server for that site.
/// Such a request names the server's own port, where one that came through a proxy names the proxy's.
pub fn rebound_origin(headers: &HeaderMap, address: SocketAddr) -> Option<String> {
    if !address.ip().to_canonical().is_loopback() {
        return None;
    }
    let authority = Authority::try_from(headers.get(HOST)?.as_bytes()).ok()?;
    let host = authority.host().trim_matches(['[', ']']);
    let is_public_name = host.parse::<IpAddr>().is_err()
        && host.rsplit_once('.').is_some_and(|(_, top)| {
            !["localhost", "internal", "local"].iter().any(|private| top.eq_ignore_ascii_case(private))
        });
    if !is_public_name || authority.port_u16().unwrap_or(80) != address.port() {
        return None;
    }
    origin_of(&format!("http://{authority}"))
}
