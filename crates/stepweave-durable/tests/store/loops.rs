//! Loops and long pauses on SQLite: where they go on after a crash, and what they hold meanwhile.

use std::fs;

use futures_util::future::join_all;
use serde_json::Value;
use stepweave::{Flow, Loop, Needs, Retry, Step, StepError};
use stepweave_durable::{RunStatus, Store};
use stepweave_file::{FlowFile, Loader};

use crate::shop::Shop;
use crate::support::*;
use crate::test_clock::*;

const PAGES: usize = 120;
const PAGE_BYTES: usize = 100_000;

const SYNC: &str = "
input: {sku: string}
deadline: 1h
steps:
  pages:
    flow: page.yaml
    with: {page: '${iteration}'}
    repeat: {while: '${previous.page < 119}', keep: last}
output: ${steps.pages.page}
";

const PAGE: &str = "
input: {page: integer}
steps:
  read: {call: read}
  write: {call: write, with: '${steps.read}', retry: 2}
output: {page: '${input.page}'}
";

/// Each round reads a page and writes it. The output is the number of the last page.
fn rust_sync(shop: &Shop) -> Flow<String, u64> {
    let (mut page, number) = Flow::builder::<u64>("page");
    let read = page.step("read", (), async |_cx, ()| Ok("x".repeat(PAGE_BYTES)));
    page.add(shop.step("write", read));
    let page = page.build(number).unwrap();
    let (mut flow, _) = Flow::builder::<String>("sync");
    let pages = Loop::until(|page: &u64| *page + 1 == PAGES as u64)
        .keep_last(|round| Step::nested("pages", round.map(|round| u64::from(round.number)), &page));
    let pages = flow.add(pages);
    flow.build(pages).unwrap()
}

fn file_sync(place: &Place, shop: &Shop) -> (Loader, FlowFile) {
    let shop = shop.clone();
    let mut loader = Loader::new()
        .function("read", async |_cx, _: Value| Ok("x".repeat(PAGE_BYTES)))
        .function("write", async move |cx, _: Value| shop.write(cx).await);
    fs::write(place.folder().join("sync.yaml"), SYNC).unwrap();
    fs::write(place.folder().join("page.yaml"), PAGE).unwrap();
    let file = loader.load(place.folder().join("sync.yaml")).unwrap_or_else(|error| panic!("{error}"));
    (loader, file)
}

#[apply(store_test!)]
async fn a_sync_goes_on_from_its_round_after_a_crash_and_its_journal_stays_flat() {
    for is_file in [false, true] {
        let (place, shop) = (Place::new(), Shop::default());
        let (loader, file) = file_sync(&place, &shop);
        let open = async || Opened::new(place.builder().loader(&loader), &rust_sync(&shop)).await;
        let mut store = open().await;
        let cuts = ["pages/40/write", "pages/41/write", "pages/110/write"];
        for cut in cuts {
            shop.hold(cut);
        }
        let id = if is_file { start_file(&store, &file).await } else { store.start().await };
        for cut in cuts {
            shop.receives(cut, 1).await;
            crash(&store).await;
            shop.release(cut);
            store = open().await;
        }
        assert_eq!(ended(&store, id).await.output(), Ok(PAGES - 1));
        assert_eq!((shop.calls().len(), shop.written().len()), (PAGES + cuts.len(), PAGES));
        crash(&store).await;
        // The file never shrinks, so its size is the most that it has held.
        let size = fs::metadata(place.path()).unwrap().len() as usize;
        assert!(size < 10 * PAGE_BYTES, "{size} bytes, file: {is_file}");
    }
}

const POLL: &str = "
input: {sku: string}
deadline: 1d
steps:
  poll:
    call: poll
    read_only: true
    repeat: {while: '${previous == false}', every: 1m, keep: last}
output: {}
";

#[apply(store_test!)]
async fn runs_that_poll_hold_nothing_between_their_rounds() {
    let (place, clock) = (Place::new(), TestClock::new());
    let (approved_at, backend_clock) = (clock.now() + 3 * MINUTE, clock.clone());
    let loader =
        Loader::new().function("poll", async move |_cx, _: Value| Ok(backend_clock.now() >= approved_at));
    let open = async || -> Store { clock.builder(&place).loader(&loader).backlog(0).open().await.unwrap() };
    let (store, file) = (open().await, load(&loader, POLL));
    let mut ids = Vec::new();
    // With no backlog, the second 256 are accepted only if the first have given up their slots.
    for _ in 0..2 {
        ids.extend(join_all((0..256).map(|_| start_file(&store, &file))).await);
        join_all(ids.iter().map(|id| parked(&store, *id))).await;
    }
    clock.advance(&store, 90 * SECOND).await;
    join_all(ids.iter().map(|id| parked(&store, *id))).await;
    crash(&store).await;

    clock.set(approved_at);
    let store = open().await;
    for id in ids {
        let run = ended(&store, id).await;
        assert_ended(&run, RunStatus::Succeeded, "");
        assert_eq!(run.report().unwrap().step("poll").unwrap().rounds, Some(3));
    }
}

#[apply(store_test!)]
async fn a_long_retry_pause_is_parked_and_its_attempts_are_counted_across_restarts() {
    let (place, shop, clock) = (Place::new(), Shop::default(), TestClock::new());
    let (mut flow, sku) = Flow::builder::<String>("patient");
    let backend = shop.clone();
    let work = Step::new("work", sku, async move |cx, _| -> Result<u64, _> {
        backend.write(cx).await?;
        Err(StepError::from("busy").with_retry_after(HOUR))
    });
    let work = flow.add(work.retry(Retry::attempts(3).max_backoff(DAY)));
    let flow = flow.build(work).unwrap();
    let mut store = clock.open(&place, &flow).await;
    let id = store.start().await;
    for attempts in 1..3 {
        parked(&store, id).await;
        assert_eq!(shop.calls().len(), attempts);
        crash(&store).await;
        clock.set(clock.now() + 2 * HOUR);
        store = clock.open(&place, &flow).await;
    }
    assert_ended(&ended(&store, id).await, RunStatus::Failed, "busy");
    assert_eq!(shop.times_and_keys("work"), (3, 1));
}

const REMINDED: &str = "
input: {sku: string}
steps:
  decision:
    wait: {signal: decision}
    timeout: 30d
    remind: {every: 1d, post: '${env.SHOP_URL}/remind'}
output: ${steps.decision}
";

#[apply(store_test!)]
async fn reminders_that_an_outage_missed_become_one_and_none_follows_the_signal() {
    let (place, shop, clock) = (Place::new(), Shop::default(), TestClock::new());
    let loader = loader_for(&shop).await;
    let open = async || clock.builder(&place).loader(&loader).open().await.unwrap();
    let store = open().await;
    let id = start_file(&store, &load(&loader, REMINDED)).await;
    parked(&store, id).await;
    clock.advance(&store, DAY + MINUTE).await;
    parked(&store, id).await;
    assert_eq!(shop.calls().len(), 1);
    crash(&store).await;

    clock.set(clock.now() + WEEK);
    let store = open().await;
    assert_eq!(parked(&store, id).await.signals, ["decision"]);
    assert_eq!(shop.times_and_keys("remind"), (2, 2));
    crash(&store).await;

    // The signal is stored while the run is overdue for its next reminder.
    clock.set(clock.now() + WEEK);
    let store = clock.builder(&place).loader(&loader).recover(false).open().await.unwrap();
    store.signal_json(id, "decision", "true").await.unwrap();
    assert_eq!((ended(&store, id).await.output(), shop.calls().len()), (Ok(true), 2));
}
