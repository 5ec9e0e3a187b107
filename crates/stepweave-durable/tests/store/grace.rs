//! A wait for a signal gets more time after an outage of ours, and nothing else does.

use std::time::{Duration, SystemTime};

use stepweave::{Flow, Loop, Needs, RunId, Signal, Step};
use stepweave_durable::RunStatus;
use stepweave_durable::StoreErrorKind::{SignalConflict, SignalTooLate};
use stepweave_durable::unstable::host::stop_listening;

use crate::shop::Shop;
use crate::support::*;
use crate::test_clock::*;

const TIMEOUT: Duration = Duration::from_mins(30);

/// One run that waits, in a store that can be down for any length of time.
struct Waiter {
    place: Place,
    clock: TestClock,
    flow: Flow<String, u64>,
    store: Opened,
    id: RunId,
    began: SystemTime,
}

impl Waiter {
    async fn new(flow: Flow<String, u64>) -> Self {
        let (place, clock) = (Place::new(), TestClock::new());
        let store = clock.open(&place, &flow).await;
        let id = store.start().await;
        parked(&store, id).await;
        Self { began: clock.now(), place, clock, flow, store, id }
    }

    async fn is_up_for(&self, time: Duration) {
        self.clock.advance(&self.store, time).await;
    }

    async fn is_down_for(&mut self, time: Duration) {
        crash(&self.store).await;
        self.clock.set(self.clock.now() + time);
        self.store = self.clock.open(&self.place, &self.flow).await;
    }

    /// How many whole minutes after it began the run is due.
    async fn due(&self) -> u64 {
        parked(&self.store, self.id).await.until.unwrap().duration_since(self.began).unwrap().as_secs() / 60
    }

    async fn assert_fails(&self, words: &str) {
        assert_ended(&ended(&self.store, self.id).await, RunStatus::Failed, words);
    }
}

#[apply(store_test!)]
async fn an_order_whose_wait_ran_out_in_an_outage_still_takes_its_payment() {
    let shop = Shop::default();
    let mut run = Waiter::new(approval(&shop, TIMEOUT)).await;
    run.is_up_for(29 * MINUTE).await;
    run.is_down_for(10 * MINUTE).await;
    assert_eq!(run.due().await, 49);
    run.is_up_for(9 * MINUTE).await;
    run.store.signal(run.id, &DECISION, &7).await.unwrap();
    assert_eq!(ended(&run.store, run.id).await.output(), Ok(7));
    assert_eq!(shop.calls(), ["lock", "pay"]);
}

#[apply(store_test!)]
async fn the_grace_is_what_was_lost_up_to_the_timeout_and_an_hour() {
    for (timeout, up, down, due) in
        [(30, 29, 2, 33), (30, 29, 600, 659), (600, 599, 300, 959), (30, 20, 7, 34)]
    {
        let mut run = Waiter::new(approval(&Shop::default(), timeout * MINUTE)).await;
        run.is_up_for(up * MINUTE).await;
        run.is_down_for(down * MINUTE).await;
        // A timeout that falls just after the outage is extended when it comes.
        run.is_up_for((timeout + 1).saturating_sub(up + down) * MINUTE).await;
        assert_eq!(run.due().await, u64::from(due));
        run.clock.set(run.began + due * MINUTE);
        run.is_up_for(SECOND).await;
        run.assert_fails("the signal `decision` did not come within").await;
        assert_refused(run.store.signal(run.id, &DECISION, &1).await, SignalTooLate, "is over");
    }
}

#[apply(store_test!)]
async fn an_outage_that_ends_long_before_the_timeout_adds_nothing() {
    let mut run = Waiter::new(approval(&Shop::default(), TIMEOUT)).await;
    run.is_down_for(10 * MINUTE).await;
    run.is_up_for(20 * MINUTE + PATIENCE).await;
    run.assert_fails("did not come").await;
}

#[apply(store_test!)]
async fn a_quick_restart_does_not_take_the_grace_of_a_long_outage_away() {
    let mut run = Waiter::new(approval(&Shop::default(), TIMEOUT)).await;
    run.is_up_for(5 * MINUTE).await;
    run.is_down_for(20 * MINUTE).await;
    run.is_down_for(SECOND).await;
    run.is_up_for(6 * MINUTE).await;
    assert_eq!(run.due().await, 45);
    run.is_down_for(SECOND).await;
    assert_eq!(run.due().await, 45);
}

#[apply(store_test!)]
async fn restart_after_restart_does_not_keep_a_wait_open_for_ever() {
    let mut run = Waiter::new(approval(&Shop::default(), TIMEOUT)).await;
    for due in [70, 110] {
        run.is_down_for(40 * MINUTE).await;
        assert_eq!(run.due().await, due);
    }
    run.is_down_for(40 * MINUTE).await;
    run.assert_fails("did not come").await;
}

#[apply(store_test!)]
async fn expires_does_not_move() {
    for down in [35, 45] {
        let (mut flow, _) = Flow::builder::<String>("expiring");
        let decision = flow.add(Step::signal("decision", &DECISION, TIMEOUT));
        let mut run = Waiter::new(flow.expires(40 * MINUTE).build(decision).unwrap()).await;
        run.is_down_for(down * MINUTE).await;
        if down < 40 {
            assert_eq!(run.due().await, 40);
            run.is_up_for(6 * MINUTE).await;
        }
        run.assert_fails("").await;
    }
}

#[apply(store_test!)]
async fn the_steps_after_a_wait_have_time_although_the_timeout_around_them_passed_in_the_outage() {
    let (mut flow, sku) = Flow::builder::<String>("outer");
    let inner = flow.add(Step::nested("inner", sku, &approval(&Shop::default(), DAY)).timeout(TIMEOUT));
    let mut run = Waiter::new(flow.build(inner).unwrap()).await;
    run.is_down_for(HOUR).await;
    assert!((89..=90).contains(&run.due().await));
    run.is_up_for(10 * MINUTE).await;
    run.store.signal(run.id, &DECISION, &7).await.unwrap();
    assert_eq!(ended(&run.store, run.id).await.output(), Ok(7));
}

#[apply(store_test!)]
async fn no_wait_times_out_while_the_process_is_stopping() {
    let mut run = Waiter::new(approval(&Shop::default(), TIMEOUT)).await;
    run.is_up_for(29 * MINUTE).await;
    stop_listening(&run.store);
    run.store.health().await.unwrap();
    run.is_up_for(2 * MINUTE).await;
    eventually(async || run.due().await == 31).await;
    run.is_down_for(MINUTE).await;
    assert_eq!(run.due().await, 35);
}

#[apply(store_test!)]
async fn a_loop_that_drops_its_rounds_drops_their_signals_unless_a_later_step_may_ask() {
    const PAGE: Signal<u64> = Signal::new("page");
    for asks_again in [false, true] {
        let (mut flow, _) = Flow::builder::<String>("pages");
        let pages = flow.add(Loop::until(|page: &u64| *page == 3).keep_last(|round| {
            Step::keyed_signal("pages", &PAGE, round.map(|round| round.number.to_string()), DAY)
        }));
        let last = match asks_again {
            true => Step::keyed_signal("first", &PAGE, pages.map(|_| "0".to_owned()), DAY),
            false => Step::signal("decision", &DECISION, DAY).after(pages),
        };
        let last = flow.add(last);
        let run = Waiter::new(flow.build(last).unwrap()).await;
        for page in [0, 1, 2, 3, 0] {
            run.store.signal(run.id, &PAGE.keyed(page.to_string()), &page).await.unwrap();
        }
        assert_refused(run.store.signal(run.id, &PAGE.keyed("0"), &9).await, SignalConflict, "another value");
        if asks_again {
            assert_eq!(ended(&run.store, run.id).await.output(), Ok(0));
            continue;
        }
        eventually(async || parked(&run.store, run.id).await.signals == ["decision"]).await;
        crash(&run.store).await;
        let db = rusqlite::Connection::open(run.place.path()).unwrap();
        let kept: String =
            db.query_row("SELECT group_concat(value, '') FROM signals", [], |row| row.get(0)).unwrap();
        assert_eq!(kept, "3");
    }
}
