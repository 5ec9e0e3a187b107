//! Tokens from an OAuth 2.0 server that we did not write.

use std::process::Stdio;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::HeaderMap;
use serde_json::json;

use crate::daemon::{Daemon, ask, client};
use crate::support::{Workdir, serve};

const PAGE: &str = "
route: GET /page
services:
  shop:
    url: ${env.SHOP_URL}
    auth:
      oauth2:
        token_url: ${env.ISSUER}/token
        client_id: page
        client_secret: ${env.SECRET}
        scope: [read, list]
        params: {aud: shop}
steps:
  items: {service: shop, get: '/${item}', for_each: [1, 2, 3, 4, 5]}
output: ${steps.items[0]}
";

/// Checks the token's signature, as the shop would.
const CLAIMS: &str = "
route: GET /claims
jwt: {jwks_url: '${env.ISSUER}/jwks', issuer: '${env.ISSUER_NAME}', audience: shop}
output: {scope: '${request.claims.scope}'}
";

#[tokio::test]
#[ignore = "needs oauth2-mock-server on the PATH"]
async fn one_token_from_a_real_server_serves_every_call_and_is_shown_nowhere() {
    let mut command = tokio::process::Command::new("oauth2-mock-server");
    command
        .args(["-a", "127.0.0.1", "-p", "0"])
        .kill_on_drop(true)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let issuer = Daemon::start(command);
    let (url, name) = (issuer.says("server listening on ").await, issuer.says("issuer is ").await);
    let seen = Arc::new(Mutex::new(Vec::new()));
    let record = Arc::clone(&seen);
    let echo = async move |headers: HeaderMap| {
        let header = headers["authorization"].to_str().unwrap().to_owned();
        record.lock().unwrap().push(header.clone());
        header
    };
    let workdir = Workdir::with(&[("page.yaml", PAGE), ("claims.yaml", CLAIMS)])
        .env("SHOP_URL", &serve(Router::new().fallback(echo)).await)
        .env("ISSUER", &url)
        .env("ISSUER_NAME", &name)
        .env("SECRET", "client-secret-1");
    let server = Daemon::serve(&workdir, &[]);
    let (client, flows) = (client(), server.url().await);

    for _ in 0..3 {
        assert_eq!(ask(client.get(format!("{flows}/page"))).await, (200, json!("Bearer ***")));
    }
    let seen = seen.lock().unwrap().clone();
    assert!(seen.len() == 15 && seen.iter().all(|header| *header == seen[0]));
    let claims = ask(client.get(format!("{flows}/claims")).header("authorization", &seen[0])).await;
    assert_eq!(claims, (200, json!({"scope": "read list"})));
    assert!(!server.said().contains(&seen[0]["Bearer ".len()..]));
}
