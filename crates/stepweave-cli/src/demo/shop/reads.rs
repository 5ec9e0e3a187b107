//! The shop's lookups. If a caller closes its connection, its lookup is dropped and recorded as abandoned.

use std::sync::atomic::Ordering;
use std::time::Instant;

use axum::Router;
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, Uri};
use axum::response::Response;
use axum::routing::get;
use serde::Deserialize;
use serde_json::{Value, json};

use super::state::{AbandonedRead, ApiError};
use super::{PRODUCTS, Shop, pause, respond};

const CUSTOMERS: u64 = 230;
const PAGE_SIZE: u64 = 50;
const NO_SUCH_PRODUCT: ApiError = (StatusCode::NOT_FOUND, "no_such_product");

#[derive(Deserialize)]
struct Page {
    #[serde(default)]
    cursor: u64,
}

pub fn routes() -> Router<Shop> {
    let fixed = |millis, body: fn(u64) -> Value| {
        get(move |State(shop): State<Shop>, uri: Uri, Path(id)| {
            shop.look_up(uri, millis, move |_| Ok(body(id)))
        })
    };
    let of_product = |millis, body: fn(&Shop, &str, f64) -> Value| {
        get(move |State(shop): State<Shop>, uri: Uri, Path(sku): Path<String>| {
            shop.look_up(uri, millis, move |shop| Ok(body(shop, &sku, price(&sku)?)))
        })
    };
    Router::new()
        .route(
            "/users/{id}",
            fixed(200, |id| json!({"id": id, "name": format!("User {id}"), "tier": "gold"})),
        )
        .route("/accounts/{id}", fixed(350, |_| json!({"amount": 128.5, "currency": "EUR"})))
        .route("/coupons/{id}", fixed(600, |_| json!({"count": 3})))
        .route(
            "/stock/{sku}",
            of_product(300, |shop, sku, _| json!({"available": shop.state().stock.get(sku)})),
        )
        .route("/prices/{sku}", of_product(60, |_, _, price| json!({"amount": price, "currency": "EUR"})))
        .route(
            "/recommendations/{sku}",
            of_product(50, |_, _, _| json!(["mug", "tray", "samovar", "vase", "kettle"])),
        )
        .route(
            "/labels",
            get(|State(shop): State<Shop>, uri| shop.look_up(uri, 40, |_| Ok(json!(["dishwasher safe"])))),
        )
        .route("/products/{sku}", get(product))
        .route("/customers", get(customers))
        .route("/bank/payments/{reference}", get(payment))
        .route("/books", get(async |State(shop): State<Shop>| respond(Ok(json!(*shop.state())))))
}

fn price(sku: &str) -> Result<f64, ApiError> {
    PRODUCTS.iter().find(|product| product.sku == sku).map(|product| product.price).ok_or(NO_SUCH_PRODUCT)
}

/// Every other lookup of a teapot meets a slow replica, which is what hedging is for.
async fn product(State(shop): State<Shop>, uri: Uri, Path(sku): Path<String>) -> Response {
    let is_slow = sku == "teapot" && shop.teapot_lookups.fetch_add(1, Ordering::Relaxed).is_multiple_of(2);
    let body = move |_: &Shop| price(&sku).map(|_| json!({"sku": sku, "category": "kitchen"}));
    shop.look_up(uri, if is_slow { 900 } else { 50 }, body).await
}

async fn payment(State(shop): State<Shop>, uri: Uri, Path(reference): Path<String>) -> Response {
    shop.look_up(uri, 50, move |shop| Ok(json!(shop.state().find_invoice(&reference)?))).await
}

async fn customers(State(shop): State<Shop>, uri: Uri, Query(Page { cursor }): Query<Page>) -> Response {
    let end = cursor.saturating_add(PAGE_SIZE).min(CUSTOMERS);
    let customers: Vec<_> = (cursor..end).map(|id| json!({"id": id, "active": id % 10 != 9})).collect();
    shop.look_up(uri, 40, |_| Ok(json!({"customers": customers, "next": (end < CUSTOMERS).then_some(end)})))
        .await
}

/// Records the lookup as abandoned if it is dropped before it is answered.
struct Lookup<'a> {
    shop: &'a Shop,
    uri: Uri,
    began: Instant,
    needed_ms: u64,
    answered: bool,
}

impl Drop for Lookup<'_> {
    fn drop(&mut self) {
        if !self.answered {
            self.shop.state().note_abandoned(AbandonedRead {
                path: self.uri.path().into(),
                after_ms: self.began.elapsed().as_millis(),
                needed_ms: self.needed_ms,
            });
        }
    }
}

impl Shop {
    pub(super) async fn look_up(
        self,
        uri: Uri,
        needed_ms: u64,
        body: impl FnOnce(&Self) -> Result<Value, ApiError>,
    ) -> Response {
        let _in_flight = self.in_flight.token();
        let mut lookup = Lookup { shop: &self, uri, began: Instant::now(), needed_ms, answered: false };
        pause(needed_ms).await;
        lookup.answered = true;
        respond(body(lookup.shop))
    }
}
