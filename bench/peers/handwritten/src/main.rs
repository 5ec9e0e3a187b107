//! `examples/user-home.yaml`, written by hand with axum and reqwest.

use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::serve::ListenerExt;
use axum::{Json, Router};
use reqwest::Client;
use serde_json::{Value, json};
use tokio::runtime::Builder;

#[derive(Clone, Copy)]
struct Shop {
    client: &'static Client,
    url: &'static str,
}

impl Shop {
    async fn fetch(self, path: &str, user: u64, millis: u64) -> reqwest::Result<Value> {
        let request =
            self.client.get(format!("{}/{path}/{user}", self.url)).timeout(Duration::from_millis(millis));
        request.send().await?.error_for_status()?.json().await
    }
}

async fn home(State(shop): State<Shop>, Path(user): Path<u64>) -> Result<Json<Value>, StatusCode> {
    let coupons =
        async { Ok(shop.fetch("coupons", user, 300).await.unwrap_or_else(|_| json!({"count": 0}))) };
    let answers =
        tokio::try_join!(shop.fetch("users", user, 800), shop.fetch("accounts", user, 500), coupons);
    let (profile, mut balance, mut coupons) = answers.map_err(|_| StatusCode::BAD_GATEWAY)?;
    let fields =
        [("profile", profile), ("balance", balance["amount"].take()), ("coupons", coupons["count"].take())];
    Ok(Json(Value::from_iter(fields)))
}

/// It has Tokio's usual scheduler, unless it is given `--one-thread`.
fn main() -> Result<(), Box<dyn std::error::Error>> {
    let has_one_thread = std::env::args().any(|argument| argument == "--one-thread");
    let mut runtime =
        if has_one_thread { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    runtime.enable_all().build()?.block_on(serve())
}

async fn serve() -> Result<(), Box<dyn std::error::Error>> {
    let client = Box::leak(Box::new(Client::builder().no_proxy().build()?));
    let shop = Shop { client, url: std::env::var("SHOP_URL")?.leak() };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    eprintln!("http://{}", listener.local_addr()?);
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    Ok(axum::serve(listener, Router::new().route("/users/{user}/home", get(home)).with_state(shop)).await?)
}
