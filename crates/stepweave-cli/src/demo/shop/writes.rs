//! The shop's writes. As on a real backend, a write that has arrived goes through even if its caller leaves.

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use axum::routing::{delete, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::state::ApiError;
use super::{
    CREATE_FAILS, LOCK_FAILS_ONCE, NOTIFY_FAILS, Shop, ShopState, UNLOCK_IS_REFUSED_ONCE, pause, respond,
};

type WriteResult = Result<Value, ApiError>;

pub fn routes() -> Router<Shop> {
    let undo = |remove: fn(&mut ShopState, &str) -> Result<(), ApiError>| {
        delete(move |State(shop): State<Shop>, Path(key): Path<String>| {
            shop.apply(100, move |state| remove(state, &key).map(|()| json!({"undone": key})))
        })
    };
    Router::new()
        .route("/locks", keyed(400, lock))
        .route("/locks/{key}", undo(unlock))
        .route("/orders", keyed(500, order))
        .route("/orders/{key}", undo(ShopState::cancel_order))
        .route("/notifications", keyed(200, notify))
        .route("/alerts", keyed(50, alert))
        .route("/warehouse/batches", keyed(120, store))
        .route("/shipments", keyed(100, ship))
        .route("/mail/messages", keyed(100, mail))
        .route("/mail/reminders", keyed(100, mail))
        .route("/bank/payouts", keyed(200, pay_out))
        .route("/bank/invoices", keyed(150, invoice))
        .route("/bank/invoices/{key}", undo(ShopState::void_invoice))
        .route("/bank/payments/{reference}", post(pay))
}

/// A `POST` that needs an idempotency key, and takes `millis` to apply.
fn keyed<B: DeserializeOwned + Send + 'static>(
    millis: u64,
    write: fn(&mut ShopState, &str, B) -> WriteResult,
) -> axum::routing::MethodRouter<Shop> {
    post(move |State(shop): State<Shop>, headers: HeaderMap, Json(body)| {
        shop.apply(millis, move |state| {
            let key = headers.get("idempotency-key").and_then(|key| key.to_str().ok());
            write(state, key.ok_or((StatusCode::BAD_REQUEST, "no_idempotency_key"))?, body)
        })
    })
}

impl Shop {
    /// Applies a write on a task of its own, which goes on if the caller leaves.
    pub(super) async fn apply(
        self,
        millis: u64,
        write: impl FnOnce(&mut ShopState) -> WriteResult + Send + 'static,
    ) -> Response {
        let task = self.in_flight.clone().spawn(async move {
            pause(millis).await;
            write(&mut self.state())
        });
        respond(task.await.unwrap_or(Err((StatusCode::INTERNAL_SERVER_ERROR, "crashed"))))
    }
}

#[derive(Deserialize)]
struct NewLock {
    sku: String,
    quantity: u32,
}

fn lock(state: &mut ShopState, key: &str, NewLock { sku, quantity }: NewLock) -> WriteResult {
    let is_first = !state.locks.contains_key(key);
    let lock = state.lock(key, &sku, quantity)?;
    if is_first && sku == LOCK_FAILS_ONCE {
        Err((StatusCode::SERVICE_UNAVAILABLE, "reply_lost"))
    } else {
        Ok(json!(lock))
    }
}

fn unlock(state: &mut ShopState, key: &str) -> Result<(), ApiError> {
    let refuses_once = state.locks.get(key).is_some_and(|lock| lock.sku == UNLOCK_IS_REFUSED_ONCE);
    if refuses_once && state.refused_unlocks.insert(key.into()) {
        return Err((StatusCode::CONFLICT, "stocktaking"));
    }
    state.unlock(key)
}

#[derive(Deserialize)]
struct NewOrder {
    lock_id: u64,
}

fn order(state: &mut ShopState, key: &str, NewOrder { lock_id }: NewOrder) -> WriteResult {
    if state.locked_sku(lock_id).is_some_and(|sku| [CREATE_FAILS, UNLOCK_IS_REFUSED_ONCE].contains(&sku)) {
        return Err((StatusCode::INTERNAL_SERVER_ERROR, "database_down"));
    }
    Ok(json!(state.order(key, lock_id)?))
}

#[derive(Deserialize)]
struct OrderId {
    order_id: u64,
}

fn notify(state: &mut ShopState, _key: &str, OrderId { order_id }: OrderId) -> WriteResult {
    if state.orders.values().any(|order| order.id == order_id && order.sku == NOTIFY_FAILS) {
        return Err((StatusCode::SERVICE_UNAVAILABLE, "mailer_down"));
    }
    state.notified.insert(order_id);
    Ok(json!({"sent": true}))
}

#[derive(Deserialize)]
struct Alert {
    text: String,
}

fn alert(state: &mut ShopState, _key: &str, Alert { text }: Alert) -> WriteResult {
    state.alerts.push(text);
    Ok(json!({"sent": true}))
}

#[derive(Deserialize)]
struct Batch {
    customers: Vec<Customer>,
}

#[derive(Deserialize)]
struct Customer {
    id: u64,
}

fn store(state: &mut ShopState, _key: &str, Batch { customers }: Batch) -> WriteResult {
    state.warehouse.extend(customers.iter().map(|customer| customer.id));
    Ok(json!({"stored": customers.len()}))
}

fn ship(state: &mut ShopState, _key: &str, OrderId { order_id }: OrderId) -> WriteResult {
    state.shipped.insert(order_id);
    Ok(json!({"shipped": order_id}))
}

#[derive(Deserialize)]
struct Mail {
    about: String,
}

fn mail(state: &mut ShopState, key: &str, Mail { about }: Mail) -> WriteResult {
    state.mails.insert(key.into(), about);
    Ok(json!({"sent": true}))
}

#[derive(Deserialize)]
struct Payout {
    amount: f64,
}

fn pay_out(state: &mut ShopState, key: &str, Payout { amount }: Payout) -> WriteResult {
    state.payouts.insert(key.into(), amount);
    Ok(json!({"paid": true}))
}

#[derive(Deserialize)]
struct NewInvoice {
    reference: String,
}

fn invoice(state: &mut ShopState, key: &str, NewInvoice { reference }: NewInvoice) -> WriteResult {
    Ok(json!(state.invoice(key, reference)?))
}

/// The customer pays an invoice. Paying again changes nothing, so this needs no key.
async fn pay(State(shop): State<Shop>, Path(reference): Path<String>) -> Response {
    shop.apply(50, move |state| Ok(json!(state.pay(&reference)?))).await
}
