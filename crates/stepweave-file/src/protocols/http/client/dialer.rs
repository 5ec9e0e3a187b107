//! Opens connections to one origin: directly or through a proxy, with or without TLS.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use http::header::InvalidHeaderValue;
use http::uri::{Authority, InvalidUri, Scheme};
use http::{HeaderValue, Uri};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{self, HttpConnector};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use rustls::ClientConfig;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls_platform_verifier::BuilderVerifierExt;
use tower_service::Service;
use url::{Host, Url};

use super::connection::{ConnectError, Connection, Grant, Target};
use crate::protocols::http::reply::root_cause;

const TCP_KEEPALIVE: Duration = Duration::from_secs(15);

/// Why there can be no client for an origin.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SetupError {
    #[error(transparent)]
    Origin(#[from] InvalidUri),
    #[error("the URL has no host")]
    NoHost,
    #[error(transparent)]
    Host(#[from] InvalidHeaderValue),
    #[error("{}", root_cause(.0))]
    Tls(#[from] rustls::Error),
}

/// The machine's certificates. They are read only when TLS is first needed, since that takes time, and a small
/// image may have none.
#[derive(Clone, Default)]
pub(super) struct Certificates(Option<ClientConfig>);

impl Certificates {
    fn tls_config(&mut self) -> Result<ClientConfig, SetupError> {
        if let Some(config) = &self.0 {
            return Ok(config.clone());
        }
        let provider =
            CryptoProvider::get_default().cloned().unwrap_or_else(|| Arc::new(aws_lc_rs::default_provider()));
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(BuilderVerifierExt::with_platform_verifier)?;
        Ok(self.0.insert(builder.with_no_client_auth()).clone())
    }
}

pub(super) struct Dialer {
    pub target: Target,
    /// The address to connect to: the origin, or the proxy that forwards plain HTTP to it.
    address: Uri,
    route: Route,
}

enum Route {
    Plain(HttpConnector),
    Tls(HttpsConnector<HttpConnector>),
    /// TLS inside a proxy's `CONNECT`.
    Tunnel(HttpsConnector<Tunnel<HttpsConnector<HttpConnector>>>),
}

impl Dialer {
    pub fn new(url: &Url, certificates: &mut Certificates) -> Result<Self, SetupError> {
        let (origin, mut target, proxy) = locate(url)?;
        let (address, route) = match proxy {
            None if target.scheme == Scheme::HTTP => (origin, Route::Plain(tcp())),
            None => (origin, Route::Tls(tls_to_origin(certificates, tcp())?)),
            Some(proxy) if target.scheme == Scheme::HTTP => {
                let address = proxy.uri().clone();
                target.forwarding_proxy = Some(proxy);
                if address.scheme() == Some(&Scheme::HTTP) {
                    (address, Route::Plain(tcp()))
                } else {
                    (address, Route::Tls(tls_to_proxy(certificates)?))
                }
            }
            Some(proxy) => {
                let tunnel = tunnel(&proxy, certificates)?;
                (origin, Route::Tunnel(tls_to_origin(certificates, tunnel)?))
            }
        };
        Ok(Self { target, address, route })
    }

    /// A dialer for HTTP/2 alone. No proxy forwards that, so even a plain connection goes through a tunnel.
    #[cfg(feature = "grpc")]
    pub fn for_grpc(url: &Url, certificates: &mut Certificates) -> Result<Self, SetupError> {
        let (_, target, proxy) = locate(url)?;
        // A tunnel would take a missing port for 443.
        let port = url.port_or_known_default().unwrap_or_default();
        let address = format!("{}://{}:{port}", target.scheme, target.authority.host()).parse()?;
        let http2 =
            |config| HttpsConnectorBuilder::new().with_tls_config(config).https_or_http().enable_http2();
        let route = match proxy {
            None if target.scheme == Scheme::HTTP => Route::Plain(tcp()),
            None => Route::Tls(http2(certificates.tls_config()?).wrap_connector(tcp())),
            Some(proxy) => {
                Route::Tunnel(http2(certificates.tls_config()?).wrap_connector(tunnel(&proxy, certificates)?))
            }
        };
        Ok(Self { target: Target { is_grpc: true, ..target }, address, route })
    }

    pub async fn connect(&self, grant: Grant) -> Result<Connection, ConnectError> {
        let address = self.address.clone();
        match &self.route {
            Route::Plain(route) => open(route.clone(), address, &self.target, grant).await,
            Route::Tls(route) => open(route.clone(), address, &self.target, grant).await,
            Route::Tunnel(route) => open(route.clone(), address, &self.target, grant).await,
        }
    }
}

/// A URL's origin, how requests name it, and the proxy that the environment gives it.
fn locate(url: &Url) -> Result<(Uri, Target, Option<Intercept>), SetupError> {
    let origin = url.origin().ascii_serialization().parse::<Uri>()?;
    let scheme = if url.scheme() == "https" { Scheme::HTTPS } else { Scheme::HTTP };
    let authority: Authority = origin.authority().cloned().ok_or(SetupError::NoHost)?;
    let host = HeaderValue::from_str(authority.as_str())?;
    // No proxy can reach our own machine, whatever `HTTP_PROXY` says.
    let proxy = if is_loopback(url) { None } else { Matcher::from_system().intercept(&origin) };
    Ok((origin, Target { scheme, authority, host, forwarding_proxy: None, is_grpc: false }, proxy))
}

async fn open<T>(
    mut route: T,
    address: Uri,
    target: &Target,
    grant: Grant,
) -> Result<Connection, ConnectError>
where
    T: Service<Uri, Error: Into<Box<dyn Error + Send + Sync>>>,
    T::Response: connect::Connection + hyper::rt::Read + hyper::rt::Write + Unpin + Send + 'static,
{
    std::future::poll_fn(|cx| route.poll_ready(cx)).await.map_err(ConnectError::new)?;
    let stream = route.call(address).await.map_err(ConnectError::new)?;
    let is_negotiated = connect::Connection::connected(&stream).is_negotiated_h2();
    if is_negotiated || target.is_grpc {
        Connection::http2(stream, is_negotiated, grant).await
    } else {
        Connection::http1(stream, grant).await
    }
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(domain)) => domain == "localhost" || domain.ends_with(".localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

fn tcp() -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(TCP_KEEPALIVE));
    tcp.set_keepalive_interval(Some(TCP_KEEPALIVE));
    tcp.set_keepalive_retries(Some(3));
    #[cfg(target_os = "linux")]
    tcp.set_tcp_user_timeout(Some(TCP_KEEPALIVE * 2));
    tcp
}

fn tls_to_origin<T>(certificates: &mut Certificates, inner: T) -> Result<HttpsConnector<T>, SetupError> {
    let builder = HttpsConnectorBuilder::new().with_tls_config(certificates.tls_config()?);
    Ok(builder.https_only().enable_http1().enable_http2().wrap_connector(inner))
}

/// Connects to a proxy, with TLS only if the proxy's own URL is `https`.
fn tls_to_proxy(certificates: &mut Certificates) -> Result<HttpsConnector<HttpConnector>, SetupError> {
    let builder = HttpsConnectorBuilder::new().with_tls_config(certificates.tls_config()?);
    Ok(builder.https_or_http().enable_http1().wrap_connector(tcp()))
}

fn tunnel(
    proxy: &Intercept,
    certificates: &mut Certificates,
) -> Result<Tunnel<HttpsConnector<HttpConnector>>, SetupError> {
    let tunnel = Tunnel::new(proxy.uri().clone(), tls_to_proxy(certificates)?);
    Ok(match proxy.basic_auth() {
        Some(credentials) => tunnel.with_auth(credentials.clone()),
        None => tunnel,
    })
}
