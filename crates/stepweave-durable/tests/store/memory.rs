//! Stored runs under a small budget for memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::join_all;
use serde_json::{Value, json};
use stepweave::unstable::memory::Account;
use stepweave::{Flow, MemoryBudget, Outcome, RunOptions, Step, StepError};
use stepweave_durable::{RunStatus, StoreErrorKind, Submit};
use stepweave_file::Loader;

use crate::actions::sent_once;
use crate::resolve::not_applied;
use crate::shop::{Fault, Shop};
use crate::support::*;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// `lock`, which can be undone, then `pages` of 256 KiB each, and then `pay`.
fn pages(shop: &Shop, count: u64) -> Flow<String, u64> {
    let (mut flow, sku) = Flow::builder::<String>("pages");
    let lock = flow.add(shop.undoable("lock", sku));
    let numbers = flow.step("numbers", lock, async move |_, _| Ok(Vec::from_iter(0..count)));
    let pages = flow.for_each(numbers, |number| {
        Step::new("pages", number, async |_, _| Ok("x".repeat(256 * KIB))).read_only().concurrency(2)
    });
    let pay = flow.add(shop.step("pay", sku).after(pages));
    flow.build(pay).unwrap()
}

async fn open(place: &Place, budget: &MemoryBudget, flow: &Flow<String, u64>) -> Opened {
    Opened::new(place.builder().memory(budget), flow).await
}

#[apply(store_test!)]
async fn a_run_that_outgrows_the_budget_fails_by_name_and_is_undone_after_a_restart() {
    let (place, shop, budget) = (Place::new(), Shop::default(), MemoryBudget::new(4 * MIB));
    let store = open(&place, &budget, &pages(&shop, 1000)).await;
    shop.hold("undo lock");
    let id = store.start().await;
    shop.receives("undo lock", 1).await;
    crash(&store).await;

    shop.release("undo lock");
    let store = open(&place, &budget, &pages(&shop, 1000)).await;
    let run = ended(&store, id).await;
    assert_ended(&run, RunStatus::Failed, "`--max-memory`");
    assert!(run.error.as_ref().unwrap().step.as_ref().unwrap().starts_with("pages/"));
    assert!(shop.written().is_empty());
    eventually(async || budget.stats().used == 0).await;
}

#[apply(store_test!)]
async fn large_journals_are_taken_up_as_memory_allows_and_a_small_run_does_not_wait_for_them() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&pages(&shop, 6)).await;
    shop.hold("pay");
    let ids = join_all((0..8).map(|_| store.start())).await;
    shop.receives("pay", 8).await;
    crash(&store).await;

    let budget = MemoryBudget::new(4 * MIB);
    let mut builder = place.builder().memory(&budget);
    let small = builder.register(&single(&shop, "small")).unwrap();
    let store = Opened::new(builder, &pages(&shop, 6)).await;
    shop.receives("pay", 9).await;
    eventually(async || budget.stats().waiting >= 6).await;
    assert_eq!(Opened { flow: small, ..store.clone() }.run().await.status, RunStatus::Succeeded);
    assert!(budget.stats().used <= 4 * MIB && shop.calls_of("pay").len() <= 10, "{budget:?}");
    shop.release("pay");
    for id in ids {
        assert_ended(&ended(&store, id).await, RunStatus::Succeeded, "");
    }
}

#[apply(store_test!)]
async fn a_journal_that_can_never_fit_leaves_its_run_stuck_until_there_is_more_memory() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&pages(&shop, 24)).await;
    shop.hold("pay");
    let id = store.start().await;
    shop.receives("pay", 1).await;
    crash(&store).await;

    shop.release("pay");
    let store = open(&place, &MemoryBudget::new(4 * MIB), &pages(&shop, 24)).await;
    assert_ended(&ended(&store, id).await, RunStatus::Stuck, "`--max-memory`");
    crash(&store).await;

    let store = open(&place, &MemoryBudget::new(12 * MIB), &pages(&shop, 24)).await;
    store.retry(id).await.unwrap();
    assert_ended(&ended(&store, id).await, RunStatus::Succeeded, "");
}

const FAN_OUT: &str = "
deadline: 2s
input: {items: integer}
steps:
  each: {for_each: '${range(input.items)}', when: '${item < 2}', call: count, read_only: true}
output: ${size(steps.each)}
";

fn counting(budget: &MemoryBudget, calls: &Arc<AtomicUsize>) -> Loader {
    let calls = Arc::clone(calls);
    let count =
        move |_, _: Value| std::future::ready(Ok::<_, StepError>(calls.fetch_add(1, Ordering::Relaxed)));
    Loader::new().memory(budget).function("count", count)
}

#[apply(store_test!)]
async fn the_items_of_a_fan_out_count_so_that_too_many_fail_before_any_is_sent() {
    let (place, budget, calls) = (Place::new(), MemoryBudget::new(4 * MIB), Arc::default());
    let loader = counting(&budget, &calls);
    let file = load(&loader, &FAN_OUT.replace("2s", "1h"));
    let input = json!({"items": 10_000});
    let error = file.run(&input).unwrap().await.into_result().unwrap_err();
    assert!(error.step() == Some("each") && error.to_string().contains("`--max-memory`"), "{error}");

    let store = place.open_for(&loader).await;
    let id = store.submit_file(&file, &input, Submit::new()).await.unwrap();
    assert_ended(&ended(&store, id).await, RunStatus::Failed, "`--max-memory`");
    assert_eq!(calls.load(Ordering::Relaxed), 0);
}

#[apply(store_test!)]
async fn a_stored_fan_out_waits_past_its_deadline_for_memory_that_others_hold() {
    let (place, budget, calls) = (Place::new(), MemoryBudget::new(4 * MIB), Arc::default());
    let loader = counting(&budget, &calls);
    let (file, store) = (load(&loader, FAN_OUT), place.open_for(&loader).await);
    let others = Account::new(&budget).charge(3 * MIB + 400 * KIB);
    let input = json!({"items": 400});
    let id = store.submit_file(&file, &input, Submit::new()).await.unwrap();
    eventually(async || budget.stats().waiting == 1).await;
    // Each run in memory waits for most of its deadline.
    for _ in 0..2 {
        assert!(file.run(&input).unwrap().await.result().is_err());
    }
    drop(others);
    assert_eq!(ended(&store, id).await.output(), Ok(400));
}

#[apply(store_test!)]
async fn a_large_value_is_saved_only_once_there_is_room_for_its_copies() {
    let (place, budget) = (Place::new(), MemoryBudget::new(16 * MIB));
    let loader = Loader::new().memory(&budget).function("large", async |_, (): ()| Ok("x".repeat(2 * MIB)));
    let file = load(&loader, "{steps: {a: {call: large}}, output: '${size(steps.a)}'}");
    let store = place.open_for(&loader).await;
    let others = Account::new(&budget).charge(9 * MIB);
    let id = store.submit_file(&file, &json!({}), Submit::new()).await.unwrap();
    eventually(async || budget.stats().waiting == 1).await;
    drop(others);
    assert_eq!(ended(&store, id).await.output(), Ok(2 * MIB));
    eventually(async || budget.stats().used == 0).await;
}

#[apply(store_test!)]
async fn the_report_of_a_very_large_run_keeps_what_failed_and_counts_the_rest() {
    let text = "
deadline: 1h
steps:
  each: {for_each: '${range(21000)}', value: '${1 / (item - 15000)}', optional: true}
output: ${size(steps.each)}
";
    let file = load(&Loader::new(), text);
    let run = file.run(&()).unwrap().await;
    let report = run.report();
    assert!(report.steps.len() <= 1003);
    assert_eq!(report.steps.len() - 1 + report.steps[0].children_omitted as usize, 21_000);
    assert_eq!(report.step("each/15000").unwrap().outcome, Outcome::Degraded);
    assert!(report.critical_path.iter().all(|name| report.step(name).is_some()));

    let run = file.run_with(&(), RunOptions::new().whole_report()).unwrap().await;
    let last = run.report().steps.last().unwrap();
    assert_eq!((run.report().steps.len(), &*last.name), (21_001, "each/20999"));
    assert_eq!((last.outcome, last.attempts, last.attempt_log.len()), (Outcome::Succeeded, 1, 1));
}

#[apply(store_test!)]
async fn an_item_keeps_no_headers_of_its_reply() {
    let text = "
deadline: 1h
steps:
  each: {for_each: [1], get: '${env.SHOP_URL}/page'}
  pay: {after: each, get: '${env.SHOP_URL}/pay'}
output: {}
";
    let (place, shop) = (Place::new(), Shop::default());
    let loader = loader_for(&shop).await;
    let store = place.open_for(&loader).await;
    shop.hold("pay");
    store.submit_file(&load(&loader, text), &(), Submit::new()).await.unwrap();
    shop.receives("pay", 1).await;
    crash(&store).await;
    let db = rusqlite::Connection::open(place.path()).unwrap();
    let journal: String =
        db.query_row("SELECT group_concat(entries) FROM journal", [], |row| row.get(0)).unwrap();
    assert!(journal.contains("available") && !journal.contains("content-type"), "{journal}");
}

#[apply(store_test!)]
async fn a_large_journal_is_replayed_for_an_operator_only_if_it_fits_in_the_budget() {
    let (place, shop) = (Place::new(), Shop::default());
    let (mut flow, _) = Flow::builder::<String>("large");
    let page = flow.add(Step::new("page", (), async |_, ()| Ok("x".repeat(3 * MIB))).read_only());
    let pay = flow.add(sent_once(&shop, "pay").after(page).commit());
    let flow = flow.build(pay).unwrap();
    shop.fail("pay", Fault::Refuses(504));
    let store = place.open(&flow).await;
    let id = store.run().await.id;
    crash(&store).await;

    let store = open(&place, &MemoryBudget::new(4 * MIB), &flow).await;
    assert_refused(store.act(id, &not_applied("pay")).await, StoreErrorKind::WrongStatus, "`--max-memory`");
    crash(&store).await;

    let budget = MemoryBudget::new(16 * MIB);
    let store = open(&place, &budget, &flow).await;
    let others = Account::new(&budget).charge(12 * MIB);
    let run = store.inspect(id).await.unwrap();
    assert!(run.incomplete.unwrap().contains("memory"));
    assert_eq!(run.progress.unwrap().in_doubt[0].step, "pay");
    drop(others);
    assert_eq!(store.inspect(id).await.unwrap().incomplete, None);
    store.act(id, &not_applied("pay")).await.unwrap();
    assert_eq!(ended(&store, id).await.status, RunStatus::Failed);
    eventually(async || budget.stats().used == 0).await;
}
