//! A user's home page put together from tasks, as it would be from `CompletableFuture`s in Java.
//!
//! The bank fails once and is retried, the coupon service hangs and is cut off, and the page is rendered on a
//! thread pool.

use std::time::Duration;

use stepweave::{Pool, Retry, StepError, Task, ThreadPool};
use tokio::time::{Instant, sleep};

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

async fn fetch_name(user: u64) -> Result<String, StepError> {
    sleep(ms(80)).await;
    Ok(format!("user {user}"))
}

async fn fetch_balance(attempt: u32) -> Result<u32, StepError> {
    sleep(ms(40)).await;
    if attempt == 1 { Err("the bank is busy".into()) } else { Ok(250) }
}

async fn fetch_coupons() -> Result<u32, StepError> {
    std::future::pending().await
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let backends = Pool::builder("backends").limit(16).build()?;
    let cpu = ThreadPool::builder("cpu").core(2).build()?;
    let call = |name| Task::named(name).pool(&backends);
    let began = Instant::now();

    let name = call("name").timeout(ms(800)).spawn(|_cx| fetch_name(1001));
    let balance = call("balance")
        .timeout(ms(500))
        .retry(Retry::attempts(3).backoff(ms(20)))
        .spawn(|cx| fetch_balance(cx.attempt()));
    let coupons = call("coupons").timeout(ms(300)).spawn(|_cx| fetch_coupons()).fallback(|error| {
        println!("no coupons: {error}");
        0
    });
    let page =
        Task::all_fail_fast((name, balance, coupons)).then_on(&cpu, |_cx, (name, balance, coupons)| {
            Ok(format!("{name} has a balance of {balance} and {coupons} coupons"))
        });

    println!("{} (after {} ms)", page.await?, began.elapsed().as_millis());
    println!("{:?}", backends.stats());
    Ok(())
}
