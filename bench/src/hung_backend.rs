//! A page of three calls under steady load, while one of the three backends hangs. The peers in Java are the same.

use std::sync::Arc;
use std::time::Duration;

use cpu_time::ProcessTime;
use stepweave::{Flow, Pool, Step, StepError};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::java::{Java, jdks};
use crate::measure::{Effort, Figure, runtime, sorted};

/// The load needs 170 of these, if a call that times out gives its place back.
const POOL: usize = 200;
const QUEUE: usize = 1000;
const REQUESTS_A_SECOND: u32 = 500;
const ROUNDS: usize = 3;
/// Java is warmed up at this many times the load, since the load itself would take minutes to get its code compiled.
const WARM_UP_FACTOR: usize = 10;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Pages a second in the second half of the time, the calls still running when all have been answered, the microseconds of
/// CPU for a page, and the 99th percentile of a page's time in milliseconds.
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
    let (mut answers, cpu) = (JoinSet::new(), ProcessTime::now());
    for request in 0..requests {
        sleep_until(began + Duration::from_secs(request.into()) / REQUESTS_A_SECOND).await;
        let (page, sent) = (flow.run(()), Instant::now());
        answers.spawn(async move {
            let counts = page.await.into_result().ok() == Some((1, 1, 0)) && request >= requests / 2;
            (counts, sent.elapsed())
        });
    }
    let answers = answers.join_all().await;
    let cpu = cpu.elapsed().as_secs_f64() * 1e6 / f64::from(requests);
    let served = answers.iter().filter(|&&(counts, _)| counts).count();
    let times = sorted(answers.iter().map(|(_, time)| time.as_secs_f64() * 1e3));
    let calls_left = (Arc::strong_count(&backend) - 1) as f64;
    vec![served as f64 * 2.0 / f64::from(seconds), calls_left, cpu, times[times.len() * 99 / 100]]
}

pub fn compare(effort: Effort) -> Vec<Figure> {
    let (seconds, jdk) = (effort.time.as_secs() as u32, jdks().pop_last().expect("a JDK is installed"));
    let java = |is_apart: bool| {
        Java::start(&jdk, 2, "HungBackend.java")
            .ask(&format!("{is_apart} {POOL} {QUEUE} {REQUESTS_A_SECOND} {seconds}"))
    };
    let mut scopes = Java::start_preview("HungBackendInScopes.java");
    let mut in_scopes = |times: usize, seconds: u32| {
        let [pool, queue, rate] = [POOL, QUEUE, REQUESTS_A_SECOND as usize].map(|size| size * times);
        scopes.ask(&format!("{pool} {queue} {rate} {seconds}"))
    };
    in_scopes(WARM_UP_FACTOR, 8);
    in_scopes(1, seconds);
    let round = |_| [runtime(2).block_on(ours(seconds)), java(false), java(true), in_scopes(1, seconds)];
    let rounds = Vec::from_iter((0..ROUNDS).map(round));
    let sides = ["", "_jdk", "_jdk_own_pool", "_jdk_scopes"].into_iter().enumerate();
    let figures = sides.flat_map(|(side, suffix)| {
        let figure = |(place, name)| {
            Figure::of(format!("hung_{name}{suffix}"), rounds.iter().map(|round| round[side][place]))
        };
        [(0, "answers_a_second"), (1, "calls_left")].map(figure)
    });
    let ratios =
        [(0, "answers", "a second"), (2, "cpu", "µs"), (3, "p99", "ms")].map(|(place, name, unit)| {
            let pairs = rounds.iter().map(|[ours, .., scopes]| (ours[place], scopes[place]));
            Figure::ratio(format!("hung_{name}_vs_jdk_scopes"), unit, pairs)
        });
    figures.chain(ratios).collect()
}
