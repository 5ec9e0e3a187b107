//! Check stock, lock it, create the order, notify. A failed order is undone, and raises an alert.
//!
//! Run it with `cargo run -p stepweave --example order`.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use stepweave::{BuildError, Flow, Needs, Step, StepError};
use tokio::time::sleep;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[derive(Clone, Copy)]
struct Order {
    sku: &'static str,
    quantity: u32,
}

/// Its result is the order's id, and whether the customer was told.
fn order_flow(shop: &'static Shop) -> Result<Flow<Order, (usize, bool)>, BuildError> {
    let (mut flow, order) = Flow::builder::<Order>("order");
    let stock =
        flow.add(Step::new("stock", order, async |_cx, order| shop.check(order).await).timeout(ms(1000)));
    let lock = flow.add(
        Step::new("lock", order, async |cx, order| shop.write(cx.idempotency_key(), "lock", order).await)
            .after(stock)
            .timeout(ms(1500))
            .retry(2)
            .undo(async |cx, _order, _lock| shop.remove(&cx.step_key()).await),
    );
    let create = flow.add(
        Step::new("create", order, async |cx, order| shop.write(cx.idempotency_key(), "order", order).await)
            .after(lock)
            .timeout(ms(1000))
            .undo(async |cx, _order, _id| shop.remove(&cx.step_key()).await),
    );
    let notify = flow.add(
        Step::new("notify", create, async |_cx, id| shop.send(format!("order {id} is on its way")).await)
            .timeout(ms(500))
            .optional(),
    );
    let failure = flow.failure();
    flow.on_failure(
        Step::new("alert", failure, async |_cx, error| shop.send(format!("alert: {error}")).await)
            .when(failure.map(|error| error.step() == Some("create"))),
    );
    flow.deadline(ms(5000)).build((create, notify.map(|sent| sent.is_some())))
}

#[tokio::main]
async fn main() -> Result<(), BuildError> {
    let shop = Box::leak(Box::default());
    let flow = order_flow(shop)?;
    for sku in ["teapot", "kettle", "vase"] {
        println!("ordering a {sku}");
        match flow.run(Order { sku, quantity: 1 }).await.into_result() {
            Ok((id, notified)) => println!("  placed as order {id}; notified: {notified}"),
            Err(error) => println!("  {error}"),
        }
    }
    Ok(())
}

/// Stands in for the backends. Kettles are sold out, and an order for a vase cannot be created.
#[derive(Default)]
struct Shop {
    /// By idempotency key, so that a retry changes nothing.
    records: Mutex<HashMap<String, (usize, &'static str)>>,
}

impl Shop {
    async fn check(&self, order: Order) -> Result<(), StepError> {
        sleep(ms(300)).await;
        let available = if order.sku == "kettle" { 0 } else { 5 };
        if available < order.quantity {
            return Err(StepError::from(format!("only {available} of {} left", order.sku)).permanent());
        }
        Ok(())
    }

    async fn write(&self, key: String, what: &'static str, order: Order) -> Result<usize, StepError> {
        sleep(ms(400)).await;
        if (what, order.sku) == ("order", "vase") {
            return Err(StepError::from("the gateway timed out").outcome_unknown());
        }
        let mut records = self.records.lock().map_err(|error| error.to_string())?;
        let id = records.len() + 1;
        Ok(records.entry(key).or_insert((id, what)).0)
    }

    async fn remove(&self, key: &str) -> Result<(), StepError> {
        sleep(ms(100)).await;
        if let Some((id, what)) = self.records.lock().map_err(|error| error.to_string())?.remove(key) {
            println!("  removed {what} {id}");
        }
        Ok(())
    }

    async fn send(&self, text: String) -> Result<(), StepError> {
        sleep(ms(200)).await;
        println!("  sent \"{text}\"");
        Ok(())
    }
}
