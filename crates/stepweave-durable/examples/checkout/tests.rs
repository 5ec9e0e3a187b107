//! Each row of the table in `docs/reference/rust/real-steps.md`.

use std::sync::Arc;

use stepweave::{Run, Status};

use crate::backend::Backend;
use crate::flow::{Cart, checkout};
use crate::shop::{Receipt, Shop, ShopError};

/// The run, and the reservations and charges that it left.
async fn buy_at(bank: Option<String>, sku: &str, card: &str) -> (Run<Receipt>, usize, u64) {
    let backend = Backend::default();
    let url = backend.serve().await.unwrap();
    let shop = Shop::new(url.clone(), bank.unwrap_or(url)).unwrap();
    let run = checkout(&Arc::new(shop)).unwrap().run(Cart { sku: sku.into(), card: card.into() }).await;
    let books = backend.books();
    (run, books.reservations.len(), books.charges)
}

async fn buy(sku: &str, card: &str) -> (Status, usize, u64) {
    let (run, reservations, charges) = buy_at(None, sku, card).await;
    (run.status(), reservations, charges)
}

#[tokio::test]
async fn a_cart_is_paid_once_even_if_the_bank_is_busy_at_first() {
    assert_eq!(buy("teapot", "good").await, (Status::Succeeded, 1, 1));
    assert_eq!(buy("teapot", "busy").await, (Status::Succeeded, 1, 1));
}

#[tokio::test]
async fn a_refusal_keeps_its_type_through_anyhow_and_leaves_nothing_behind() {
    let (run, reservations, charges) = buy_at(None, "teapot", "declined").await;
    assert_eq!((run.status(), reservations, charges), (Status::Failed, 0, 0));
    let error = run.result().err().unwrap().cause();
    assert!(matches!(error.downcast_ref(), Some(ShopError::Declined)));
    assert_eq!(error.code(), Some("declined"));

    let (run, ..) = buy_at(None, "kettle", "good").await;
    let reserve = run.report().step("reserve").unwrap();
    assert_eq!((run.status(), reserve.attempts, reserve.undo), (Status::Failed, 1, None));
}

#[tokio::test]
async fn a_reservation_that_may_exist_is_released_whether_or_not_it_does() {
    assert_eq!(buy("vase", "good").await, (Status::Failed, 0, 0));
    assert_eq!(buy("lamp", "good").await, (Status::Failed, 0, 0));
}

#[tokio::test]
async fn a_bank_that_cannot_be_reached_is_tried_again_and_the_goods_are_released() {
    // It holds the port without listening.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let bank = format!("http://{}", closed.local_addr().unwrap());
    let (run, reservations, _) = buy_at(Some(bank), "teapot", "good").await;
    assert_eq!(
        (run.status(), run.report().step("pay").unwrap().attempts, reservations),
        (Status::Failed, 3, 0)
    );
}

#[tokio::test]
async fn a_payment_whose_receipt_cannot_be_read_is_neither_repeated_nor_undone() {
    assert_eq!(buy("teapot", "garbled").await, (Status::Stuck, 1, 1));
}
