//! A backend that keeps no idempotency keys: every charge that arrives is made.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{get, post, put};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::json;

use super::state::Charge;
use super::{Shop, respond};

const DECLINED_CARD: &str = "declined";
/// This card is charged, and the answer is a 504 all the same.
const LOST_REPLY_CARD: &str = "lost-reply";

pub fn routes() -> Router<Shop> {
    Router::new()
        .route("/legacy/holds/{reference}", put(hold).delete(release))
        .route("/legacy/charges", post(charge))
        .route("/legacy/charges/{reference}", get(find_charges))
}

#[derive(Deserialize)]
struct NewHold {
    sku: String,
}

async fn hold(State(shop): State<Shop>, Path(reference): Path<String>, Json(new): Json<NewHold>) -> Response {
    shop.apply(100, move |state| {
        state.holds.insert(reference, new.sku);
        Ok(json!({"held": true}))
    })
    .await
}

async fn release(State(shop): State<Shop>, Path(reference): Path<String>) -> Response {
    shop.apply(100, move |state| {
        state.holds.remove(&reference).ok_or((StatusCode::NOT_FOUND, "no_such_hold"))?;
        Ok(json!({"held": false}))
    })
    .await
}

#[derive(Deserialize)]
struct NewCharge {
    reference: String,
    card: String,
    amount: f64,
}

async fn charge(State(shop): State<Shop>, Json(new): Json<NewCharge>) -> Response {
    shop.apply(200, move |state| {
        if new.card == DECLINED_CARD {
            return Err((StatusCode::PAYMENT_REQUIRED, "card_declined"));
        }
        let id = state.charges.len() + 1;
        state.charges.push(Charge { id, reference: new.reference, amount: new.amount });
        if new.card == LOST_REPLY_CARD {
            return Err((StatusCode::GATEWAY_TIMEOUT, "reply_lost"));
        }
        Ok(json!({"id": id}))
    })
    .await
}

async fn find_charges(State(shop): State<Shop>, Path(reference): Path<String>) -> Response {
    let state = shop.state();
    let found = Vec::from_iter(state.charges.iter().filter(|charge| charge.reference == reference));
    respond(Ok(json!(found)))
}
