//! A shop that is slow and unreliable in set ways.

mod crm;
mod legacy;
mod reads;
mod state;
mod writes;

use std::io;
use std::net::Ipv4Addr;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::Json;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::TaskTracker;

use self::state::ApiError;
pub use self::state::ShopState;

struct Product {
    sku: &'static str,
    stock: u32,
    price: f64,
}

const PRODUCTS: [Product; 6] = [
    Product { sku: "teapot", stock: 1000, price: 24.5 },
    Product { sku: SOLD_OUT, stock: 0, price: 39.0 },
    Product { sku: LOCK_FAILS_ONCE, stock: 1000, price: 7.25 },
    Product { sku: CREATE_FAILS, stock: 1000, price: 18.0 },
    Product { sku: NOTIFY_FAILS, stock: 1000, price: 12.75 },
    Product { sku: UNLOCK_IS_REFUSED_ONCE, stock: 1000, price: 45.0 },
];
const SOLD_OUT: &str = "kettle";
const LOCK_FAILS_ONCE: &str = "mug";
const CREATE_FAILS: &str = "vase";
const NOTIFY_FAILS: &str = "tray";
/// Creating an order for this product fails too, so its run gets stuck.
pub const UNLOCK_IS_REFUSED_ONCE: &str = "lamp";

#[derive(Clone)]
pub struct Shop {
    state: Arc<Mutex<ShopState>>,
    in_flight: TaskTracker,
    teapot_lookups: Arc<AtomicU64>,
}

impl Shop {
    /// Serves on a free loopback port for as long as the runtime lasts, and gives its URL.
    pub async fn open() -> io::Result<(Self, String)> {
        let state = ShopState::with_stock(PRODUCTS.map(|product| (product.sku.into(), product.stock)));
        let shop = Self {
            state: Arc::new(Mutex::new(state)),
            in_flight: TaskTracker::new(),
            teapot_lookups: Arc::default(),
        };
        // A tracker can be waited on only once it is closed. It still tracks new work.
        shop.in_flight.close();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}", listener.local_addr()?);
        let routes = reads::routes().merge(writes::routes()).merge(crm::routes()).merge(legacy::routes());
        tokio::spawn(axum::serve(listener, routes.with_state(shop.clone())).into_future());
        Ok((shop, url))
    }

    pub fn state(&self) -> MutexGuard<'_, ShopState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until the shop is working on no request.
    pub async fn wait_until_idle(&self) {
        self.in_flight.wait().await;
    }
}

async fn pause(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

fn respond(result: Result<Value, ApiError>) -> Response {
    match result {
        Ok(body) => Json(body).into_response(),
        Err((status, code)) => (status, Json(json!({"code": code}))).into_response(),
    }
}
