//! In a process of its own, since a recorder can be installed only once.

#[path = "support/observe.rs"]
#[expect(dead_code, reason = "only metrics are read here")]
mod observe;

use std::time::Duration;

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use stepweave::{Breaker, Flow, Pool, Step, Task};

use self::observe::Metrics;

/// Like the stand-in that `metrics` uses when there is no recorder, it has no size.
struct Forwarder;

impl Recorder for Forwarder {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, about: &Metadata<'_>) -> Counter {
        KEPT.register_counter(key, about)
    }

    fn register_gauge(&self, key: &Key, about: &Metadata<'_>) -> Gauge {
        KEPT.register_gauge(key, about)
    }

    fn register_histogram(&self, key: &Key, about: &Metadata<'_>) -> Histogram {
        KEPT.register_histogram(key, about)
    }
}

static KEPT: std::sync::LazyLock<Metrics> = std::sync::LazyLock::new(Metrics::default);

#[tokio::test(start_paused = true)]
async fn a_recorder_that_is_installed_after_flows_pools_and_breakers_were_used_hears_of_them() {
    let pool = Pool::builder("db").limit(5).build().unwrap();
    let breaker = Breaker::builder("bank").min_calls(1).build().unwrap();
    let (mut flow, _) = Flow::builder::<()>("late");
    flow.add(Step::new("read", (), async |_, ()| Ok(())).pool(&pool));
    flow.add(Step::new("pay", (), async |_, ()| Err::<(), _>("down".into())).breaker(&breaker).optional());
    let flow = flow.build(()).unwrap();
    flow.run(()).await.into_result().unwrap();
    let _held = Task::named("held").pool(&pool).spawn(|_| std::future::pending::<Result<(), _>>());
    tokio::time::sleep(Duration::from_millis(1)).await;

    assert!(metrics::set_global_recorder(Forwarder).is_ok());
    flow.run(()).await.into_result().unwrap();
    assert_eq!(KEPT.counter("stepweave_runs_total{flow=late,status=degraded}"), 1);
    assert_eq!(KEPT.counter("stepweave_steps_total{flow=late,step=read,outcome=succeeded}"), 1);
    assert_eq!(KEPT.gauge("stepweave_pool_active{pool=db}"), 1.0);
    assert_eq!(KEPT.gauge("stepweave_breaker_open{breaker=bank}"), 1.0);
}
