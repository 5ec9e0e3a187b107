//! Finding, indexing and deleting runs in a SQLite store that has many.

use std::sync::mpsc;
use std::time::Duration;

use stepweave::RunId;
use stepweave_durable::unstable::testing::{CommitHook, query_cost, with_commit_hook};
use stepweave_durable::{Query, RunStatus, Store, Submit};

use crate::find::fail_with_key;
use crate::many_runs::*;
use crate::shop::Shop;
use crate::support::*;
use crate::test_clock::*;

/// A condition as the store takes it, and as this test applies it to a row.
type Condition = (fn(Query) -> Query, fn(&Row) -> bool);

const ANY: Condition = (|query| query, |_| true);
const FLOWS: [Condition; 2] = [ANY, (|query| query.flow("orders"), |row| row.flow == "orders")];
const STATUSES: [Condition; 2] =
    [ANY, (|query| query.status(RunStatus::Stuck), |row| row.status == RunStatus::Stuck)];
const TIMES: [Condition; 3] = [
    ANY,
    (|query| query.since(at(90)), |row| row.submitted_at >= at(90)),
    (|query| query.since(at(110)).until(at(300)), |row| (at(110)..at(300)).contains(&row.submitted_at)),
];
const RARE_NAMES: [Condition; 5] = [
    ANY,
    (|query| query.key("k64"), |row| row.key == "k64"),
    (|query| query.request_id("r97"), |row| row.request_id == "r97"),
    (|query| query.id_prefix("9e3"), |row| row.id.to_string().starts_with("9e3")),
    (|query| query.search("9E37"), |row| row.id.to_string().starts_with("9e37")),
];
const OTHER_NAMES: [Condition; 4] = [
    (|query| query.search("shared"), |row| row.request_id == "shared"),
    (|query| query.search("k64"), |row| row.key == "k64"),
    (|query| query.id_prefix("a"), |row| row.id.to_string().starts_with('a')),
    (|query| query.key("k64").request_id("shared"), |row| row.key == "k64" && row.request_id == "shared"),
];

/// Every combination, with the runs that it must find.
fn queries(rows: &[Row], names: &[Condition]) -> Vec<(Query, Vec<RunId>)> {
    let mut queries = vec![(Query::new(), Vec::from_iter(rows))];
    for conditions in [&FLOWS[..], &STATUSES, &TIMES, names] {
        let narrowed = queries.iter().flat_map(|(query, rows)| {
            let matching = |meets: fn(&Row) -> bool| rows.iter().copied().filter(|row| meets(row)).collect();
            conditions.iter().map(move |(add, meets)| (add(query.clone()), matching(*meets)))
        });
        queries = narrowed.collect();
    }
    queries.into_iter().map(|(query, rows)| (query, rows.iter().map(|row| row.id).collect())).collect()
}

/// Compares the count and the first two pages.
async fn assert_answers(store: &Store, queries: &[(Query, Vec<RunId>)]) {
    for (query, expected) in queries {
        assert_eq!(store.count(query.clone()).await, Ok(expected.len() as u64), "{query:?}");
        let mut next = query.clone().limit(60);
        for start in [0, 60] {
            let page = store.list(next.clone()).await.unwrap();
            let end = expected.len().min(start + 60);
            assert_eq!(Vec::from_iter(page.runs.iter().map(|run| run.id)), expected[start..end], "{next:?}");
            assert_eq!(page.next.is_some(), end < expected.len(), "{next:?}");
            let Some(cursor) = page.next else { break };
            next = next.after(cursor);
        }
    }
}

#[tokio::test]
async fn every_query_finds_its_runs_and_reads_few_others() {
    let place = Place::new();
    let rows = fill(&place, 2, 10_000, 32).await;
    for (query, _) in queries(&rows, &RARE_NAMES) {
        // Passing over every run would take 30,000 at the least.
        let instructions = query_cost(&place.path(), query.clone()).unwrap();
        assert!(instructions.iter().all(|taken| *taken < 12_000), "{instructions:?} for {query:?}");
    }
    let store = keeping_all(&place).open().await.unwrap();
    assert_answers(&store, &queries(&rows, &[RARE_NAMES[0], RARE_NAMES[1], OTHER_NAMES[0]])).await;
}

/// Lets one commit through for each message, and all once the sender is dropped. It says when it holds one back.
struct Turnstile(mpsc::Receiver<()>, mpsc::Sender<()>);

impl CommitHook for Turnstile {
    fn before(&mut self) -> Option<String> {
        if self.0.try_recv().is_err() {
            let _ = self.1.send(());
            let _ = self.0.recv();
        }
        None
    }
}

#[apply(store_test!)]
async fn a_store_of_version_1_answers_alike_while_it_is_indexed_and_goes_on_with_that_after_a_crash() {
    let (place, after_crash) = (Place::new(), Place::new());
    let rows = fill(&place, 1, 600, 40).await;
    let all = queries(&rows, &[&RARE_NAMES[..], &OTHER_NAMES].concat());
    let ((allow, allowed), (holding, is_holding)) = (mpsc::channel(), mpsc::channel());
    (0..20).for_each(|_| allow.send(()).unwrap());
    let store = with_commit_hook(keeping_all(&place), Turnstile(allowed, holding)).open().await.unwrap();
    is_holding.recv_timeout(PATIENCE).unwrap();
    assert_answers(&store, &all).await;
    for name in ["store.db", "store.db-wal"] {
        std::fs::copy(place.folder().join(name), after_crash.folder().join(name)).unwrap();
    }
    drop(allow);
    assert!((1..20_000).contains(&select(&after_crash, "SELECT unindexed_up_to FROM index_progress")));

    // The oldest run is stuck, and is changed before its turn to be indexed.
    let oldest = rows.iter().rfind(|row| row.status == RunStatus::Stuck).unwrap().id;
    let store = keeping_all(&after_crash).open().await.unwrap();
    store.discard(oldest).await.unwrap();
    eventually(async || tokio::runtime::Handle::current().metrics().num_alive_tasks() == 0).await;
    let mut rows = rows;
    rows.iter_mut().find(|row| row.id == oldest).unwrap().status = RunStatus::Discarded;
    assert_answers(&store, &queries(&rows, &[&RARE_NAMES[..], &OTHER_NAMES].concat())).await;
    crash(&store).await;
    assert_eq!(select(&after_crash, "SELECT unindexed_up_to FROM index_progress"), 0);
    assert_eq!(Store::check(after_crash.path()).await, Ok(600));
}

#[tokio::test]
async fn expired_runs_go_in_small_batches_with_all_their_index_entries() {
    let place = Place::new();
    let rows = fill(&place, 2, 600, 40).await;
    let stuck = rows.iter().filter(|row| row.status == RunStatus::Stuck).count() as u64;
    let ((allow, allowed), (holding, _)) = (mpsc::channel(), mpsc::channel());
    allow.send(()).unwrap();
    let store = with_commit_hook(place.builder(), Turnstile(allowed, holding)).open().await.unwrap();
    assert!((600 - 128..600).contains(&store.count(Query::new()).await.unwrap()));
    drop(allow);
    eventually(async || store.count(Query::new()).await == Ok(stuck)).await;
    crash(&store).await;
    assert_eq!(Store::check(place.path()).await, Ok(stuck));
    assert_eq!(select(&place, "SELECT count(*) FROM request_ids"), stuck as i64);
}

#[tokio::test]
async fn the_first_repeats_of_a_key_lead_to_its_run_until_that_expires() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&single(&shop, "one")).await;
    let submit =
        async |key, try_| store.try_submit(Submit::new().key(key).request_id(&format!("try-{try_}"))).await;
    let id = submit("k", 0).await.unwrap();
    for try_ in 0..40 {
        assert_eq!(submit("k", try_).await, Ok(id));
    }
    for (request_id, expected) in [("try-0", &[id][..]), ("try-32", &[id]), ("try-33", &[])] {
        assert_eq!(listed(&store, Query::new().request_id(request_id)).await, expected);
        assert_eq!(listed(&store, Query::new().search(request_id).flow("one")).await, expected);
    }
    assert_eq!(ended(&store, id).await.request_id.as_deref(), Some("try-0"));
    assert_eq!(ended(&store, fail_with_key(&store, "freed").await).await.key, None);
    crash(&store).await;

    let store = place.builder().retention(Duration::ZERO).open().await.unwrap();
    eventually(async || store.count(Query::new()).await == Ok(0)).await;
    crash(&store).await;
    for table in ["request_ids", "freed_keys", "listing", "run_counts"] {
        assert_eq!(select(&place, &format!("SELECT count(*) FROM {table}")), 0, "{table}");
    }
}

#[tokio::test]
async fn waiting_runs_are_found_by_when_they_wake() {
    let (place, clock) = (Place::new(), TestClock::new());
    let store = clock.open(&place, &approval(&Shop::default(), DAY)).await;
    let first = store.start().await;
    let wakes_at = parked(&store, first).await.until.unwrap();
    clock.advance(&store, HOUR).await;
    let second = store.start().await;
    parked(&store, second).await;
    assert_eq!(listed(&store, Query::new().due_by(wakes_at - SECOND)).await, []);
    assert_eq!(listed(&store, Query::new().due_by(wakes_at).flow("approval")).await, [first]);
    assert_eq!(store.count(Query::new().due_by(wakes_at + DAY)).await, Ok(2));
}
