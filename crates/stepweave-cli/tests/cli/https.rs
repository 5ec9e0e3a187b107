//! Elsewhere, certificates come from the system's own store, which a test must not change.
#![cfg(target_os = "linux")]

use std::sync::Arc;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;

use crate::support::*;

#[tokio::test]
async fn https_works_only_with_a_trusted_certificate() {
    let [own, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    let desk = Desk::with(&[
        ("flow.yaml", "steps: {a: {get: '${env.URL}'}}"),
        ("own.pem", &own.cert.pem()),
        ("other.pem", &other.cert.pem()),
    ]);
    let config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![own.cert.der().clone()], own.signing_key.into());
    let (acceptor, listener) =
        (TlsAcceptor::from(Arc::new(config.unwrap())), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let desk = desk.env("URL", &format!("https://{}", listener.local_addr().unwrap()));
    tokio::spawn(async move {
        loop {
            let Ok(stream) = acceptor.accept(listener.accept().await.unwrap().0).await else { continue };
            let mut lines = BufReader::new(stream).lines();
            while !lines.next_line().await.unwrap().unwrap().is_empty() {}
            lines.get_mut().write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 6\r\n\r\nsecure").await.unwrap();
            lines.get_mut().shutdown().await.unwrap();
        }
    });
    let desk = desk.env("SSL_CERT_FILE", "own.pem");
    assert_eq!(desk.run(&["run", "flow.yaml"]).await.out, "{\"a\":\"secure\"}\n");
    let refused = desk.env("SSL_CERT_FILE", "other.pem").run(&["run", "flow.yaml"]).await;
    assert!(refused.code == 1 && refused.err.contains("invalid peer certificate"), "{refused:?}");
}
