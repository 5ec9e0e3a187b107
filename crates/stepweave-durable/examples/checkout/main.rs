//! A checkout whose steps call HTTP backends with reqwest.
//! `docs/reference/rust/real-steps.md` goes through it.
//!
//! Run it with `cargo run -p stepweave-durable --example checkout`.

mod backend;
mod flow;
mod shop;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use stepweave::Status;

use crate::backend::Backend;
use crate::flow::{Cart, checkout};
use crate::shop::Shop;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let url = Backend::default().serve().await?;
    let flow = checkout(&Arc::new(Shop::new(url.clone(), url)?))?;

    for (sku, card) in [("teapot", "good"), ("teapot", "declined"), ("vase", "good"), ("teapot", "garbled")] {
        let answer = match flow.run(Cart { sku: sku.into(), card: card.into() }).await.into_result() {
            Ok(receipt) => format!("paid, with receipt {}", receipt.id),
            Err(error) if error.status() == Status::Stuck => format!("do not try again: {error}"),
            Err(error) if error.cause().code() == Some("declined") => "try another card".into(),
            Err(error) => format!("nothing was charged: {error}"),
        };
        println!("{sku}, {card} card: {answer}");
    }

    let unfinished = flow.drain(Duration::from_secs(60)).await;
    anyhow::ensure!(unfinished == 0, "{unfinished} runs had not ended");
    Ok(())
}
