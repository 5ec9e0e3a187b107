//! A page of three calls under steady load, while one of the three backends hangs. `peers/HungBackend.java` is the same.

use std::sync::Arc;
use std::time::Duration;

use stepweave::{Flow, Pool, Step, StepError};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::java::{Java, jdks};
use crate::measure::{Effort, Figure, runtime};

/// The load needs 170 of these, if a call that times out gives its place back.
const POOL: usize = 200;
const QUEUE: usize = 1000;
const REQUESTS_A_SECOND: u32 = 500;
const ROUNDS: usize = 3;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Pages a second in the second half of the time, and the calls still running when all have been answered.
async fn ours(seconds: u32) -> Vec<f64> {
    let (pool, backend) =
        (Pool::builder("calls").limit(POOL).queue(QUEUE).build().expect("the pool is valid"), Arc::new(()));
    let call = |name: &str, millis: u64, timeout: u64| {
        let backend = Arc::downgrade(&backend);
        let call = async move |_, ()| {
            let _running = backend.upgrade();
            sleep(ms(millis)).await;
            Ok::<u32, StepError>(1)
        };
        Step::new(name, (), call).timeout(ms(timeout)).pool(&pool)
    };
    let (mut flow, _) = Flow::builder::<()>("page");
    let calls = (
        flow.add(call("profile", 20, 800)),
        flow.add(call("balance", 20, 500)),
        flow.add(call("coupons", 3_600_000, 300).fallback(|_| 0)),
    );
    let (flow, began, requests) =
        (flow.build(calls).expect("the page is valid"), Instant::now(), REQUESTS_A_SECOND * seconds);
    let mut answers = JoinSet::new();
    for request in 0..requests {
        sleep_until(began + Duration::from_secs(request.into()) / REQUESTS_A_SECOND).await;
        let page = flow.run(());
        answers.spawn(
            async move { page.await.into_result().ok() == Some((1, 1, 0)) && request >= requests / 2 },
        );
    }
    let served = answers.join_all().await.into_iter().filter(|&counts| counts).count();
    vec![served as f64 * 2.0 / f64::from(seconds), (Arc::strong_count(&backend) - 1) as f64]
}

pub fn compare(effort: Effort) -> Vec<Figure> {
    let (seconds, jdk) = (effort.time.as_secs() as u32, jdks().pop_last().expect("a JDK is installed"));
    let java = |is_apart: bool| {
        Java::start(&jdk, 2, "HungBackend.java")
            .ask(&format!("{is_apart} {POOL} {QUEUE} {REQUESTS_A_SECOND} {seconds}"))
    };
    let rounds =
        Vec::from_iter((0..ROUNDS).map(|_| [runtime(2).block_on(ours(seconds)), java(false), java(true)]));
    let sides = ["", "_jdk", "_jdk_own_pool"].into_iter().enumerate();
    let figures = sides.flat_map(|(side, suffix)| {
        let figure = |(place, name)| {
            Figure::of(
                format!("hung_{name}{suffix}"),
                rounds.iter().map(|round: &[Vec<f64>; 3]| round[side][place]),
            )
        };
        [(0, "answers_a_second"), (1, "calls_left")].map(figure)
    });
    figures.collect()
}
