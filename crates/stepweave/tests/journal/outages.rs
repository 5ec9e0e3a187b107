//! A restart, a full disk or a queue costs a run time, and never its outcome.

use std::time::Duration;

use futures_util::future::join_all;
use stepweave::{ErrorKind, Flow, Status, Step};
use tokio::time::{sleep, timeout};

use crate::scenario::{BOTH, Backend, Scenario, Topology, secs, succeeds};

/// Takes 12 s of its 30: two locks and a booking in a nested flow that has a timeout, a payment and a notice.
fn order(backend: &Backend) -> Flow<u64, u64> {
    let write = |name| backend.step(name, 3, succeeds).retry(3);
    let (mut inner, _) = Flow::builder::<u64>("reserve");
    inner.add(backend.undone(write("lock"), succeeds));
    let lock = inner.add(backend.undone(write("other"), succeeds));
    let book = inner.add(backend.undone(write("book"), succeeds).after(lock));
    let (mut flow, input) = Flow::builder::<u64>("order");
    let reserve = flow.add(Step::nested("reserve", input, &inner.build(book).unwrap()).timeout(secs(10)));
    let pay = flow.add(write("pay").commit().after(reserve));
    let notify = flow.add(write("notify").writes().after(pay));
    flow.deadline(secs(30)).build(notify).unwrap()
}

/// 254 moments, spread over the life of an order.
fn moments() -> impl Iterator<Item = Duration> {
    (0..254).map(|order| Duration::from_millis(order * 47))
}

#[tokio::test(start_paused = true)]
async fn every_order_in_flight_succeeds_after_an_outage_of_45_s() {
    for topology in BOTH {
        let runs = moments().map(async |killed| {
            let mut scenario = Scenario::new(topology, order(&Backend::new()));
            scenario.cluster.outage = Some(scenario.at(0) + killed..scenario.at(45) + killed);
            (killed, scenario.run().await.into_result().map_err(|error| error.to_string()))
        });
        for (killed, result) in join_all(runs).await {
            assert_eq!(result, Ok(1), "{topology:?}, killed after {killed:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn and_after_a_disk_that_is_full_for_35_s() {
    let runs = moments().map(async |full| {
        let mut scenario = Scenario::new(Topology::Local, order(&Backend::new()));
        scenario.cluster.stored.disk_full = Some(scenario.at(0) + full..scenario.at(35) + full);
        (full, scenario.run().await.into_result().map_err(|error| error.to_string()))
    });
    for (full, result) in join_all(runs).await {
        assert_eq!(result, Ok(1), "full after {full:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_disk_that_is_full_for_a_moment_does_not_use_up_a_short_deadline() {
    let (mut flow, _) = Flow::builder::<u64>("quick");
    let only = flow.add(Backend::new().step("only", 0, succeeds));
    let flow = flow.deadline(Duration::from_millis(200)).build(only).unwrap();
    let mut scenario = Scenario::new(Topology::Local, flow);
    scenario.cluster.stored.disk_full = Some(scenario.at(0)..scenario.at(0) + Duration::from_millis(500));
    assert_eq!(scenario.run().await.status(), Status::Succeeded);
}

#[tokio::test(start_paused = true)]
async fn a_deadline_that_has_begun_afresh_still_passes() {
    for topology in BOTH {
        let (backend, (mut flow, _)) = (Backend::new(), Flow::builder::<u64>("slow"));
        let first = flow.add(backend.step("first", 20, succeeds));
        let second = flow.add(backend.step("second", 20, succeeds).after(first));
        let run =
            Scenario::new(topology, flow.deadline(secs(30)).build(second).unwrap()).down(5..100).run().await;
        let error = run.result().unwrap_err();
        assert_eq!((error.kind(), run.report().elapsed.as_secs()), (ErrorKind::Timeout, 130), "{topology:?}");
        assert_eq!(error.cause().to_string(), "the run's deadline of 30s passed");
    }
}

#[tokio::test(start_paused = true)]
async fn restarts_that_get_no_further_add_nothing_to_the_journal() {
    let mut scenario = Scenario::new(Topology::Local, order(&Backend::new()));
    for _ in 0..100 {
        assert!(timeout(secs(1), scenario.run()).await.is_err());
        sleep(secs(60)).await;
    }
    assert_eq!(scenario.journal().len(), 3, "the nested flow has opened, and two steps have begun");
    assert_eq!(scenario.run().await.status(), Status::Succeeded);
}
