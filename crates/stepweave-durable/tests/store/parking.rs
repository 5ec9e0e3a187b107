//! How SQLite parks runs and wakes them, on a clock that the test sets.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::join_all;
use stepweave::{Flow, RunId, Step};
use stepweave_durable::unstable::testing::{CommitHook, with_commit_hook};
use stepweave_durable::{Query, RunStatus, StoreErrorKind};

use crate::shop::Shop;
use crate::support::*;
use crate::test_clock::*;

/// A pause of an hour, and then `work`.
fn later(shop: &Shop) -> Flow<String, u64> {
    let (mut flow, sku) = Flow::builder::<String>("later");
    let pause = flow.add(Step::sleep("pause", HOUR));
    let work = flow.add(shop.step("work", sku).after(pause));
    flow.deadline(30 * SECOND).build(work).unwrap()
}

async fn park(store: &Opened, runs: usize) -> Vec<RunId> {
    let ids = join_all((0..runs).map(|_| store.start())).await;
    join_all(ids.iter().map(|id| parked(store, *id))).await;
    ids
}

async fn assert_all_succeed(store: &Opened, ids: &[RunId]) {
    for id in ids {
        assert_ended(&ended(store, *id).await, RunStatus::Succeeded, "");
    }
}

#[derive(Clone, Default)]
struct Commits(Arc<AtomicUsize>);

impl CommitHook for Commits {
    fn after(&mut self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

impl Commits {
    /// How many transactions there are when the clock moves on by `time`.
    async fn during(&self, clock: &TestClock, store: &Opened, time: std::time::Duration) -> usize {
        let before = self.0.load(Ordering::Relaxed);
        clock.advance(store, time).await;
        // Changes are committed in order, so once this one is, so is anything that the clock caused.
        let _ = store.discard(RunId::parse(&"7".repeat(32)).unwrap()).await;
        let after = self.0.load(Ordering::Relaxed);
        assert!(listed(store, Query::new().status(RunStatus::Running)).await.is_empty());
        after - before - 1
    }
}

#[apply(store_test!)]
async fn nothing_happens_to_a_parked_run_until_it_is_due() {
    let (place, shop, clock, commits) = (Place::new(), Shop::default(), TestClock::new(), Commits::default());
    let store = Opened::new(with_commit_hook(clock.builder(&place), commits.clone()), &later(&shop)).await;
    let ids = park(&store, 1).await;
    assert_eq!(commits.during(&clock, &store, 59 * MINUTE).await, 0);
    clock.set(clock.now() - WEEK);
    assert_eq!(commits.during(&clock, &store, WEEK).await, 0);
    assert!(shop.calls().is_empty());
    clock.advance(&store, 2 * MINUTE).await;
    assert_all_succeed(&store, &ids).await;
}

#[apply(store_test!)]
async fn a_store_notices_by_itself_that_the_clock_has_jumped() {
    let (place, shop, clock) = (Place::new(), Shop::default(), TestClock::new());
    let store = clock.open(&place, &later(&shop)).await;
    park(&store, 1).await;
    // Once it has emptied its log, the store has nothing to do for a minute.
    eventually(async || std::fs::metadata(place.path().with_extension("db-wal")).unwrap().len() == 0).await;
    clock.set(clock.now() + DAY);
    shop.receives("work", 1).await;
}

#[apply(store_test!)]
async fn a_wait_that_begins_after_the_machine_has_slept_lasts_its_whole_time() {
    let (place, shop, clock) = (Place::new(), Shop::default(), TestClock::new());
    let store = clock.open(&place, &approval(&shop, HOUR)).await;
    shop.hold("lock");
    let id = store.start().await;
    shop.receives("lock", 1).await;
    clock.set(clock.now() + DAY);
    shop.release("lock");
    let left = parked(&store, id).await.until.unwrap().duration_since(clock.now()).unwrap();
    assert!((HOUR..HOUR + PATIENCE).contains(&left), "{left:?}");
    assert_eq!(shop.calls(), ["lock"]);
}

#[apply(store_test!)]
async fn a_signal_leaves_no_timer_behind() {
    let (place, shop, clock, commits) = (Place::new(), Shop::default(), TestClock::new(), Commits::default());
    let store =
        Opened::new(with_commit_hook(clock.builder(&place), commits.clone()), &approval(&shop, 3 * DAY))
            .await;
    let ids = park(&store, 1).await;
    clock.advance(&store, SECOND).await;
    store.signal(ids[0], &DECISION, &1).await.unwrap();
    assert_all_succeed(&store, &ids).await;
    assert_eq!(commits.during(&clock, &store, 4 * DAY).await, 0);
    crash(&store).await;
    let sql = "SELECT (SELECT count(*) FROM parked) + (SELECT count(value) FROM signals) + (SELECT count(*) FROM run_counts WHERE status = 'waiting')";
    assert_eq!(rusqlite::Connection::open(place.path()).unwrap().query_row(sql, [], |row| row.get(0)), Ok(0));
}

#[apply(store_test!)]
async fn timers_that_came_due_in_an_outage_all_fire_within_the_limit_and_ahead_of_new_runs() {
    let (place, shop, clock) = (Place::new(), Shop::default(), TestClock::new());
    let store = clock.open(&place, &later(&shop)).await;
    let due = park(&store, 600).await;
    crash(&store).await;

    clock.set(clock.now() + DAY);
    shop.hold("work");
    let store = Opened::new(clock.builder(&place).in_flight(300), &later(&shop)).await;
    let new = store.start().await;
    shop.receives("work", 300).await;
    assert_eq!(listed(&store, Query::new().status(RunStatus::Running).limit(1000)).await.len(), 300);
    assert_eq!((status(&store, new).await, shop.calls().len()), (RunStatus::Queued, 300));

    // The wait for a slot is the store's trouble, and does not count against the deadline.
    clock.advance(&store, HOUR).await;
    shop.release("work");
    assert_all_succeed(&store, &due).await;
    parked(&store, new).await;
    assert_eq!(shop.times_and_keys("work"), (600, 600));
}

#[apply(store_test!)]
async fn runs_that_a_crash_cut_off_go_on_before_others_that_are_due() {
    let (place, shop, clock) = (Place::new(), Shop::default(), TestClock::new());
    let open = async |slots| Opened::new(clock.builder(&place).in_flight(slots), &later(&shop)).await;
    let store = open(3).await;
    let ids = park(&store, 6).await;
    shop.hold("work");
    clock.advance(&store, 2 * HOUR).await;
    shop.receives("work", 3).await;
    crash(&store).await;

    let store = open(2).await;
    shop.receives("work", 5).await;
    assert_eq!(shop.times_and_keys("work"), (5, 3));
    shop.release("work");
    assert_all_succeed(&store, &ids).await;
    assert_eq!(shop.times_and_keys("work"), (9, 6));
}

#[apply(store_test!)]
async fn a_signal_or_a_cancel_that_comes_while_a_run_parks_is_not_lost() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&approval(&shop, 3 * DAY)).await;
    // Each request is a round trip to the store, so the requests come at every point of the runs' way to parking.
    for requests in 0..40 {
        let (signalled, cancelled) = tokio::join!(store.start(), store.start());
        for _ in 0..requests * 3 {
            status(&store, signalled).await;
        }
        let (sent, asked) =
            tokio::join!(store.signal_json(signalled, "decision", "1"), store.cancel(cancelled));
        assert_eq!((sent, asked), (Ok(signalled), Ok(())));
        assert_eq!(ended(&store, signalled).await.status, RunStatus::Succeeded);
        assert_eq!(ended(&store, cancelled).await.status, RunStatus::Cancelled);
    }
}

#[apply(store_test!)]
async fn a_signal_that_is_accepted_after_the_due_time_still_wins() {
    let (place, shop, clock) = (Place::new(), Shop::default(), TestClock::new());
    let store = Opened::new(clock.builder(&place).in_flight(1), &approval(&shop, DAY)).await;
    let [busy, signalled, forgotten] = park(&store, 3).await[..] else { unreachable!() };
    shop.hold("pay");
    store.signal(busy, &DECISION, &1).await.unwrap();
    shop.receives("pay", 1).await;
    clock.advance(&store, 2 * DAY).await;
    store.signal(signalled, &DECISION, &2).await.unwrap();
    shop.release("pay");
    assert_eq!(ended(&store, signalled).await.output(), Ok(2));
    assert_ended(&ended(&store, forgotten).await, RunStatus::Failed, "decision");
    assert_refused(store.signal(forgotten, &DECISION, &3).await, StoreErrorKind::SignalTooLate, "is over");
}

#[apply(store_test!)]
async fn a_parked_run_outlasts_the_retention_and_an_expired_run_takes_its_signals_along() {
    let (place, shop, clock) = (Place::new(), Shop::default(), TestClock::new());
    let flow = approval(&shop, 100 * WEEK);
    let store = clock.open(&place, &flow).await;
    let [waiting, expired] = park(&store, 2).await[..] else { unreachable!() };
    store.signal(expired, &DECISION, &1).await.unwrap();
    ended(&store, expired).await;
    crash(&store).await;

    clock.set(clock.now() + 2 * WEEK);
    let store = clock.open(&place, &flow).await;
    assert_refused(store.signal(expired, &DECISION, &1).await, StoreErrorKind::NotFound, "no run");
    // This run takes the row number of the one that expired.
    let new = park(&store, 1).await[0];
    for id in [waiting, new] {
        store.signal(id, &DECISION, &2).await.unwrap();
        assert_eq!(ended(&store, id).await.output(), Ok(2));
    }
}

#[apply(store_test!)]
async fn without_recovery_a_parked_run_is_left_until_it_is_waited_for_or_cancelled() {
    let (place, shop, clock) = (Place::new(), Shop::default(), TestClock::new());
    let store = clock.open(&place, &later(&shop)).await;
    let [left, wanted, cancelled] = park(&store, 3).await[..] else { unreachable!() };
    crash(&store).await;

    let store = Opened::new(clock.builder(&place).recover(false), &later(&shop)).await;
    let own = park(&store, 1).await[0];
    clock.advance(&store, DAY).await;
    shop.receives("work", 1).await;
    assert_all_succeed(&store, &[own, wanted]).await;
    store.cancel(cancelled).await.unwrap();
    eventually(async || status(&store, cancelled).await == RunStatus::Cancelled).await;
    assert_eq!((status(&store, left).await, shop.calls().len()), (RunStatus::Waiting, 2));
}

#[apply(store_test!)]
async fn a_signal_is_kept_for_a_run_whose_flow_is_not_registered_here() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&approval(&shop, DAY)).await;
    let id = park(&store, 1).await[0];
    crash(&store).await;

    let store = place.builder().open().await.unwrap();
    store.signal(id, &DECISION, &4).await.unwrap();
    assert_ended(&ended(&store, id).await, RunStatus::Stuck, "no flow `approval` is registered");
    assert_eq!(
        store.signal_json(id, "other", "1").await,
        Ok(id),
        "a run that is only stuck here takes signals"
    );
    crash(&store).await;

    let store = place.open(&approval(&shop, DAY)).await;
    store.retry(id).await.unwrap();
    assert_eq!(ended(&store, id).await.output(), Ok(4));
}

#[apply(store_test!)]
async fn the_waiting_runs_of_one_flow_are_listed_page_by_page() {
    let (place, shop) = (Place::new(), Shop::default());
    let mut builder = place.builder();
    let other_flow = builder.register(&approval(&shop, DAY)).unwrap();
    let store = Opened::new(builder, &later(&shop)).await;
    let other = Opened { flow: other_flow, ..store.clone() };
    let mut newest_first = Vec::new();
    for _ in 0..3 {
        newest_first.insert(0, park(&store, 1).await[0]);
        park(&other, 1).await;
    }
    let query = Query::new().flow("later").status(RunStatus::Waiting).limit(2);
    let cursor = store.list(query.clone()).await.unwrap().next.unwrap();
    let pages = [listed(&store, query.clone()).await, listed(&store, query.after(cursor)).await];
    assert_eq!(pages, [&newest_first[..2], &newest_first[2..]]);
}
