//! `examples/user-home.yaml`, written by hand with axum and reqwest.

use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::serve::ListenerExt;
use axum::{Json, Router};
use reqwest::Client;
use serde_json::{Value, json};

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

fn no_coupons(error: reqwest::Error) -> Value {
    eprintln!("the coupons fell back: {error}");
    json!({"count": 0})
}

async fn home(State(shop): State<Shop>, Path(user): Path<u64>) -> Result<Json<Value>, StatusCode> {
    let coupons = async { Ok(shop.fetch("coupons", user, 300).await.unwrap_or_else(no_coupons)) };
    let answers =
        tokio::try_join!(shop.fetch("users", user, 800), shop.fetch("accounts", user, 500), coupons);
    let (profile, mut balance, mut coupons) = answers.map_err(|_| StatusCode::BAD_GATEWAY)?;
    let fields =
        [("profile", profile), ("balance", balance["amount"].take()), ("coupons", coupons["count"].take())];
    Ok(Json(Value::from_iter(fields)))
}

/// Says where it listens.
pub async fn serve() -> Result<(), Box<dyn std::error::Error>> {
    let client = Box::leak(Box::new(Client::builder().no_proxy().build()?));
    let shop = Shop { client, url: std::env::var("SHOP_URL")?.leak() };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    eprintln!("http://{}", listener.local_addr()?);
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    Ok(axum::serve(listener, Router::new().route("/users/{user}/home", get(home)).with_state(shop)).await?)
}
