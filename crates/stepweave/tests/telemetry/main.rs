//! What runs and tasks tell a subscriber and a recorder. Both are global, so each test has names of its own.

mod capture;
mod distributed;
mod logs;
mod metrics;
#[path = "../support/observe.rs"]
#[expect(dead_code, reason = "logs are captured with their fields here")]
mod observe;
mod spans;

use std::time::Duration;

use stepweave::{Context, Flow, Pool, Retry, Step, StepError};

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

async fn after(millis: u64) -> Result<(), StepError> {
    tokio::time::sleep(ms(millis)).await;
    Ok(())
}

async fn fails_once(cx: Context, (): ()) -> Result<(), StepError> {
    after(10).await?;
    if cx.attempt() == 1 { Err("busy".into()) } else { Ok(()) }
}

/// Two items that share a slot, a write that is retried, a step that degrades, and a last step that fails if
/// there are items.
fn order(name: &str) -> Flow<Vec<u64>, ()> {
    let pool = Pool::builder(format!("{name}-pool")).limit(1).build().unwrap();
    let (mut flow, items) = Flow::builder::<Vec<u64>>(name);
    let prices = flow.for_each(items, |item| Step::new("price", item, |_, millis| after(millis)).pool(&pool));
    let retry = Retry::attempts(2).backoff(Duration::ZERO);
    let lock =
        flow.add(Step::new("lock", (), fails_once).after(prices).retry(retry).undo(|_, (), _| after(5)));
    let coupon = flow.add(Step::new("coupon", lock, |_, ()| after(500)).timeout(ms(30)).optional());
    let create = async |_, items: Vec<u64>| if items.is_empty() { Ok(()) } else { Err("no room".into()) };
    flow.add(Step::new("create", items, create).after(coupon));
    flow.build(()).unwrap()
}
