//! Values and fan-outs at Temporal's limits.

use std::time::Duration;

use stepweave::{Flow, Needs, Step, StepError};
use stepweave_durable::{RunStatus, StoreErrorKind, StoredRun, Submit};

use crate::shop::Shop;
use crate::support::*;

const LARGEST: usize = (1 << 20) - 16;

/// Some of these write tens of megabytes.
async fn run_long(store: &Opened) -> StoredRun {
    tokio::time::timeout(Duration::from_secs(300), store.wait(store.start().await)).await.unwrap().unwrap()
}

/// Writes `items` times, each with a value of `bytes`, and adds up their lengths.
fn copies(shop: &Shop, items: usize, bytes: usize) -> Flow<String, u64> {
    let (mut flow, input) = Flow::builder::<String>("copy");
    let (writer, undoer) = (shop.clone(), shop.clone());
    let texts = flow.for_each(input.map(move |_| vec![0_u8; items]), |item| {
        Step::new("copy", item, async move |cx, _| writer.write(cx).await.map(|_| "x".repeat(bytes)))
            .undo(async move |cx, _, _| undoer.undo(cx).await)
            .concurrency(100)
    });
    flow.build(texts.map(|texts| texts.iter().map(|text| text.len() as u64).sum::<u64>())).unwrap()
}

#[apply(store_test!)]
async fn the_largest_values_pass_between_processes_and_a_larger_one_fails_its_step_which_is_undone() {
    let (place, shop) = (Place::new(), Shop::default());
    let (store, other) =
        (place.open(&copies(&shop, 3, LARGEST)).await, place.open(&copies(&shop, 3, LARGEST)).await);
    assert_eq!(run_long(&store).await.output::<usize>(), Ok(3 * LARGEST));
    let input = store.submit(&other.flow, &"x".repeat(1 << 20), Submit::new()).await;
    assert_refused(input, StoreErrorKind::Invalid, "the input is larger than the limit of 1 MiB on Temporal");

    let (place, shop) = (Place::new(), Shop::default());
    let run = place.open(&copies(&shop, 1, 3 << 20)).await.run().await;
    assert_ended(&run, RunStatus::Failed, "it is larger than the limit of 1 MiB on Temporal");
    assert_eq!(shop.calls(), ["copy/0", "undo copy/0"]);
}

#[apply(store_test!)]
async fn a_huge_error_is_cut_short_and_a_huge_output_fails_its_run() {
    let (mut flow, input) = Flow::builder::<String>("loud");
    let fail = flow.step("fail", input, async |_, _| Err::<u64, _>(StepError::from("é".repeat(3 << 20))));
    let run = Place::new().open(&flow.build(fail).unwrap()).await.run().await;
    assert_ended(&run, RunStatus::Failed, "éé…");

    let (mut flow, input) = Flow::builder::<usize>("wordy");
    let length = flow.step("measure", input, async |_, length| Ok(length));
    let place = Place::new();
    let mut builder = place.builder();
    let wordy = builder.register(&flow.build(length.map(|length| "x".repeat(length))).unwrap()).unwrap();
    let store = builder.open().await.unwrap();
    let run = async |length: usize| {
        ended(&store, store.submit(&wordy, &length, Submit::new()).await.unwrap()).await
    };
    assert_eq!(run(LARGEST).await.output::<String>().unwrap().len(), LARGEST);
    assert_ended(
        &run(3 << 20).await,
        RunStatus::Failed,
        "its output cannot be stored: it is larger than the limit of 1 MiB",
    );
}

#[apply(store_test!)]
async fn a_wide_fan_out_is_shared_and_one_that_cannot_fit_is_refused_before_it_sends_anything() {
    let (place, shop) = (Place::new(), Shop::default());
    let (store, _other) =
        (place.open(&copies(&shop, 300, 5)).await, place.open(&copies(&shop, 300, 5)).await);
    let run = run_long(&store).await;
    assert_eq!((run.output::<u64>(), shop.calls().len()), (Ok(1500), 300), "{:?}", run.error);
    assert!(run.report().unwrap().steps.iter().skip(1).all(|item| item.attempts == 1));

    let (place, shop) = (Place::new(), Shop::default());
    let run = place.open(&copies(&shop, 4000, 5)).await.run().await;
    assert_ended(
        &run,
        RunStatus::Failed,
        "a fan-out of 4000 items would pass Temporal's limit on a run's history; 374",
    );
    assert!(shop.calls().is_empty());
}

#[apply(store_test!)]
async fn a_run_whose_values_fill_its_history_fails_in_time_to_be_undone() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = Opened::new(crate::temporal(&place).store(), &copies(&shop, 60, LARGEST)).await;
    assert_ended(&run_long(&store).await, RunStatus::Failed, "the run's history is at Temporal's limit");
    assert!(shop.calls().len() > 60 && shop.written().is_empty(), "{:?}", shop.calls());
}
