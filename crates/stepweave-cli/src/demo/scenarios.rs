//! The runs that the demo shows, in order.

use std::time::Duration;

use serde::Deserialize;
use stepweave::Status;
use stepweave_draw::text::counted;
use stepweave_file::Json;

use super::shop::ShopState;

pub struct Scenario {
    pub explanation: &'static str,
    pub file: &'static str,
    pub input: &'static str,
    /// For a flow that waits, what happens once its run is waiting.
    pub wake_up: Option<WakeUp>,
    /// The status that the run should end with.
    pub status: Status,
    /// Describes the shop's state after the run, given the run's input.
    pub describe_shop: fn(&ShopState, &Json) -> String,
}

pub enum WakeUp {
    /// Another flow sends the signal, once the shop has been changed as a customer would change it.
    Flow { file: &'static str, input: &'static str, beforehand: fn(&mut ShopState) },
    /// Nothing is sent, and the store is opened again this much later.
    Restart { later: Duration },
}

const fn order(explanation: &'static str, input: &'static str, status: Status) -> Scenario {
    Scenario { explanation, file: "order.yaml", input, wake_up: None, status, describe_shop: product_summary }
}

pub const SCENARIOS: &[Scenario] = &[
    Scenario {
        explanation: "Three lookups run at once. Coupons pass their 300 ms limit, so that call is closed and falls back.",
        file: "user-home.yaml",
        input: r#"{"user_id": 1001}"#,
        wake_up: None,
        status: Status::Degraded,
        describe_shop: last_abandoned_read,
    },
    order(
        "An order runs in sequence: check the stock, lock it, create the order, notify.",
        r#"{"sku": "teapot"}"#,
        Status::Succeeded,
    ),
    order(
        "Kettles are sold out, so the run fails for a business reason before it writes.",
        r#"{"sku": "kettle"}"#,
        Status::Failed,
    ),
    order(
        "The lock is made but its reply is a 503. The retry has the same key, so it locks only once.",
        r#"{"sku": "mug"}"#,
        Status::Succeeded,
    ),
    order(
        "Creating the order fails, so the stock is unlocked and an alert is sent.",
        r#"{"sku": "vase"}"#,
        Status::Failed,
    ),
    order(
        "The notification fails, but it is optional: the order stands.",
        r#"{"sku": "tray"}"#,
        Status::Degraded,
    ),
    Scenario {
        explanation: "A page from five services. The slow product call is hedged, and one recommendation is missing.",
        file: "product-page.yaml",
        input: r#"{"sku": "teapot"}"#,
        wake_up: None,
        status: Status::Degraded,
        describe_shop: last_abandoned_read,
    },
    Scenario {
        explanation: "A sync pages through a list, and writes it in batches, four at a time.",
        file: "data-sync.yaml",
        input: r#"{"batch_size": 35}"#,
        wake_up: None,
        status: Status::Succeeded,
        describe_shop: warehouse_summary,
    },
    Scenario {
        explanation: "A nightly sync reads a page and writes it, round by round, and keeps only the last round.",
        file: "nightly-sync.yaml",
        input: "{}",
        wake_up: None,
        status: Status::Succeeded,
        describe_shop: warehouse_summary,
    },
    Scenario {
        explanation: "An expense waits up to three days for a person. Another flow sends the decision, and it is paid.",
        file: "approval.yaml",
        input: r#"{"number": "E-1", "amount": 250.00}"#,
        wake_up: Some(WakeUp::Flow {
            file: "approval-decision.yaml",
            input: r#"{"number": "E-1", "approved": true}"#,
            beforehand: |_| {},
        }),
        status: Status::Succeeded,
        describe_shop: |state, _| {
            format!(
                "it sent {} and made {}",
                counted(state.mails.len(), "mail"),
                counted(state.payouts.len(), "payout")
            )
        },
    },
    Scenario {
        explanation: "A checkout holds the stock and waits for the bank's callback. The customer pays, so it is shipped.",
        file: "checkout.yaml",
        input: r#"{"cart": "paid-cart", "sku": "teapot"}"#,
        wake_up: Some(WakeUp::Flow {
            file: "checkout-callback.yaml",
            input: r#"{"reference": "paid-cart"}"#,
            beforehand: |state| {
                // If there is no such invoice, the callback fails and says so.
                let _ = state.pay("paid-cart");
            },
        }),
        status: Status::Succeeded,
        describe_shop: product_summary,
    },
    Scenario {
        explanation: "This customer never pays. After 30 minutes, and a restart, the checkout is undone.",
        file: "checkout.yaml",
        input: r#"{"cart": "unpaid-cart", "sku": "teapot"}"#,
        wake_up: Some(WakeUp::Restart { later: Duration::from_secs(30 * 60) }),
        status: Status::Failed,
        describe_shop: product_summary,
    },
];

fn last_abandoned_read(state: &ShopState, _: &Json) -> String {
    match state.last_abandoned() {
        Some(read) => {
            format!("the caller closed {} after {} ms of {} ms", read.path, read.after_ms, read.needed_ms)
        }
        None => "no call was closed early".into(),
    }
}

fn warehouse_summary(state: &ShopState, _: &Json) -> String {
    format!("its warehouse holds {}", counted(state.warehouse.len(), "customer"))
}

fn product_summary(state: &ShopState, input: &Json) -> String {
    #[derive(Deserialize)]
    struct Order {
        sku: String,
    }

    let sku = input.parse::<Order>().map(|order| order.sku).unwrap_or_default();
    let locks = state.locks.values().filter(|lock| lock.sku == sku).count();
    let orders = state.orders.values().filter(|order| order.sku == sku).count();
    let alerts = state.alerts.iter().filter(|alert| alert.contains(&sku)).count();
    let stock = state.stock.get(&sku).copied().unwrap_or(0);
    format!(
        "{sku} has {stock} in stock, {}, {} and {}",
        counted(locks, "lock"),
        counted(orders, "order"),
        counted(alerts, "alert")
    )
}
