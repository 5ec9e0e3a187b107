//! The shop's CRM, whose callers log in with OAuth 2 client credentials.

use axum::Router;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::Response;
use axum::routing::{get, post};
use serde_json::json;

use super::{Shop, respond};

/// The client `shop`, with the secret `demo-secret`.
const CLIENT: &str = "Basic c2hvcDpkZW1vLXNlY3JldA==";
const TOKEN: &str = "demo-access-token";

pub fn routes() -> Router<Shop> {
    Router::new().route("/crm/token", post(log_in)).route("/crm/members/{id}", get(member))
}

fn is_authorized_as(headers: &HeaderMap, credentials: &str) -> bool {
    headers.get(header::AUTHORIZATION).is_some_and(|sent| sent == credentials)
}

async fn log_in(State(shop): State<Shop>, headers: HeaderMap) -> Response {
    if !is_authorized_as(&headers, CLIENT) {
        return respond(Err((StatusCode::UNAUTHORIZED, "invalid_client")));
    }
    shop.state().crm_logins += 1;
    respond(Ok(json!({"access_token": TOKEN, "token_type": "Bearer", "expires_in": 3600})))
}

async fn member(State(shop): State<Shop>, uri: Uri, Path(id): Path<u64>, headers: HeaderMap) -> Response {
    if !is_authorized_as(&headers, &format!("Bearer {TOKEN}")) {
        return respond(Err((StatusCode::UNAUTHORIZED, "invalid_token")));
    }
    shop.state().crm_lookups += 1;
    shop.look_up(uri, 150, |_| Ok(json!({"id": id, "tier": "gold"}))).await
}
