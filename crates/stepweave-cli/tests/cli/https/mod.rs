//! Calls over TLS, HTTP/2 and proxies.
//!
//! Elsewhere than on Linux, certificates come from the system's own store, which a test must not change.
#![cfg(target_os = "linux")]

mod http2;
mod nginx;
mod proxies;

use std::sync::Arc;

use rcgen::{CertifiedKey, KeyPair};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;

use crate::support::*;

const GET: &str = "steps: {a: {get: '${env.URL}'}}";
const COMMIT: &str = "steps: {a: {post: '${env.URL}', body: 1, commit: true}}";

/// A self-signed certificate.
struct Identity(CertifiedKey<KeyPair>);

impl Identity {
    fn new() -> Self {
        Self(rcgen::generate_simple_self_signed(["127.0.0.1".into(), "shop.test".into()]).unwrap())
    }

    fn acceptor(&self, protocol: &str) -> TlsAcceptor {
        let key = self.0.signing_key.serialize_der().try_into().unwrap();
        let mut config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![self.0.cert.der().clone()], key)
            .unwrap();
        config.alpn_protocols = vec![protocol.into()];
        TlsAcceptor::from(Arc::new(config))
    }

    /// A workdir that trusts this certificate, with `flow.yaml` on it.
    fn workdir(&self, flow: &str, url: &str) -> Workdir {
        let workdir = Workdir::with(&[("flow.yaml", flow), ("cert.pem", &self.0.cert.pem())]);
        workdir.env("SSL_CERT_FILE", "cert.pem").env("URL", url)
    }
}

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

async fn run(workdir: &Workdir) -> Ended {
    workdir.run(&["run", "flow.yaml"]).await
}

/// The lines of an HTTP/1 request's head.
async fn read_head(stream: impl AsyncRead + Unpin) -> Vec<String> {
    let (mut lines, mut head) = (BufReader::new(stream).lines(), Vec::new());
    while let Some(line) = lines.next_line().await.unwrap().filter(|line| !line.is_empty()) {
        head.push(line);
    }
    head
}

async fn answer(mut stream: impl AsyncWrite + Unpin, body: &str) {
    let reply = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    stream.write_all(reply.as_bytes()).await.unwrap();
    stream.flush().await.unwrap();
}

fn assert_never_connected(ended: &Ended, cause: &str) {
    assert!(
        ended.code == 1 && ended.err.contains("could not connect") && ended.err.contains(cause),
        "{ended:?}"
    );
}

#[tokio::test]
async fn https_works_only_with_a_trusted_certificate() {
    let (own, (listener, address)) = (Identity::new(), listen().await);
    let (acceptor, url) = (own.acceptor("http/1.1"), format!("https://{address}"));
    tokio::spawn(async move {
        loop {
            let Ok(mut stream) = acceptor.accept(listener.accept().await.unwrap().0).await else { continue };
            read_head(&mut stream).await;
            answer(stream, "secure").await;
        }
    });
    assert_eq!(run(&own.workdir(GET, &url)).await.out, "{\"a\":\"secure\"}\n");
    assert_never_connected(&run(&Identity::new().workdir(COMMIT, &url)).await, "invalid peer certificate");
}

#[tokio::test]
async fn calls_share_the_handshakes_that_are_under_way() {
    const AT_ONCE: u128 = 8;
    let (own, (listener, address)) = (Identity::new(), listen().await);
    let acceptor = own.acceptor("http/1.1");
    let (accepted, stalled) = unbounded_channel();
    // Only the first handshake ever ends.
    tokio::spawn(async move {
        let mut first = acceptor.accept(listener.accept().await.unwrap().0).await.unwrap();
        tokio::spawn(async move { while accepted.send(listener.accept().await.unwrap()).is_ok() {} });
        while !read_head(&mut first).await.is_empty() {
            answer(&mut first, "1").await;
        }
    });
    let flow = format!(
        "steps: {{all: {{for_each: {:?}, concurrency: {AT_ONCE}, flow: _item.yaml}}}}",
        Vec::from_iter(0..300)
    );
    let workdir = own.workdir(&flow, &format!("https://{address}"));
    let item = "sequential: true\nsteps: {call: {get: '${env.URL}'}, rest: {wait: 1ms}}";
    std::fs::write(workdir.path("_item.yaml"), item).unwrap();
    let began = std::time::Instant::now();
    assert_eq!(run(&workdir).await.code, 0);
    // Calls count on a handshake for a quarter of a second, and then begin another.
    let most = AT_ONCE * (2 + began.elapsed().as_millis() / 250);
    assert!(stalled.len() as u128 <= most, "{} handshakes, and at most {most}", stalled.len());
}

#[tokio::test]
async fn only_https_needs_certificates() {
    let url = serve(axum::Router::new().fallback(async || "plain")).await;
    let workdir = Workdir::with(&[("flow.yaml", GET), ("none.pem", "")])
        .env("SSL_CERT_FILE", "none.pem")
        .env("URL", &url);
    assert_eq!(run(&workdir).await.out, "{\"a\":\"plain\"}\n");
    let refused = run(&workdir.env("URL", &url.replace("http", "https"))).await;
    assert!(refused.err.contains("cannot set up HTTPS"), "{refused:?}");
}

/// Answers each request with `body`, and passes its first line on.
async fn serve_https(own: &Identity, body: &'static str) -> (String, UnboundedReceiver<String>) {
    let ((listener, address), acceptor) = (listen().await, own.acceptor("http/1.1"));
    let (send, lines) = unbounded_channel();
    tokio::spawn(async move {
        loop {
            let mut stream = acceptor.accept(listener.accept().await.unwrap().0).await.unwrap();
            send.send(read_head(&mut stream).await.remove(0)).unwrap();
            answer(&mut stream, body).await;
            // To close with the request's body unread would reset the connection.
            let _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
        }
    });
    (format!("https://{address}"), lines)
}

#[tokio::test]
async fn runs_reaches_an_admin_address_over_https() {
    let own = Identity::new();
    let (url, mut lines) = serve_https(&own, r#"{"runs": [], "count": 0}"#).await;
    let ended = own.workdir(GET, &url).env("STEPWEAVE_ADMIN", &url).run(&["runs", "list"]).await;
    assert_eq!(ended.code, 0, "{ended:?}");
    assert!(lines.try_recv().unwrap().starts_with("GET /api/stored"));
}

#[cfg(feature = "otlp")]
#[tokio::test]
async fn traces_are_exported_over_https() {
    let own = Identity::new();
    let (url, mut lines) = serve_https(&own, "").await;
    let ended =
        run(&own.workdir("steps: {a: {value: 1}}", &url).env("OTEL_EXPORTER_OTLP_ENDPOINT", &url)).await;
    assert_eq!((ended.code, &*ended.err), (0, ""));
    assert_eq!(lines.try_recv().unwrap(), "POST /v1/traces HTTP/1.1");
}
