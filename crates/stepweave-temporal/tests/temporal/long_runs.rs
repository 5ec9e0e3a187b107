//! Runs that outlast the limits on a history, by continuing as new.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use stepweave::{Flow, Loop, Round, RunId, Signal, Step};
use stepweave_durable::unstable::host::{read_record, swap_record};
use stepweave_durable::{Action, Query, RunStatus, Store, StoreErrorKind, StoredRun};
use stepweave_temporal::Temporal;

use crate::histories::{histories, save_if_asked};
use crate::shop::Shop;
use crate::support::*;
use crate::{KEY, server, task_queue, workflow_id};

/// The most events that [`StrictServer`] allows in a history.
const MOST_EVENTS: usize = 200;
const EARLY: Signal<u64> = Signal::new("early");
const MISSED: Signal<u64> = Signal::new("missed");

/// A Temporal with far lower limits on a history. It is killed when this is dropped.
struct StrictServer {
    address: String,
    process: Child,
}

impl StrictServer {
    fn start() -> Self {
        let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut command = Command::new("temporal");
        command.args(["server", "start-dev", "--headless", "--log-level", "never", "--ip", "127.0.0.1"]);
        command.args(["--port", &address.port().to_string()]);
        for (limit, events) in [("error", MOST_EVENTS), ("suggestContinueAsNew", MOST_EVENTS / 4)] {
            command.args(["--dynamic-config-value", &format!("limit.historyCount.{limit}={events}")]);
        }
        let mut server =
            Self { address: address.to_string(), process: command.stdout(Stdio::piped()).spawn().unwrap() };
        let mut lines = BufReader::new(server.process.stdout.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().contains("Server:")));
        server
    }

    async fn open(&self, place: &Place, flow: &Flow<String, u64>) -> Opened {
        let address = format!("temporal://{}/default?task_queue={}", self.address, task_queue(place));
        let store = Opened::new(Temporal::at(address).encryption_key(KEY).store(), flow).await;
        eventually(async || store.health().await.is_ok()).await;
        store
    }
}

impl Drop for StrictServer {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

async fn comes_to_rest(store: &Store, id: RunId) -> StoredRun {
    tokio::time::timeout(Duration::from_secs(120), store.wait_while_active(id)).await.unwrap().unwrap()
}

/// `lock`, a wait that times out, a loop that writes each page, and then waits for two signals whose sum is the output.
fn sync(shop: &Shop, pages: u32) -> Flow<String, u64> {
    let (mut flow, sku) = Flow::builder::<String>("sync");
    let lock = flow.add(shop.undoable("lock", sku));
    let missed = flow.add(Step::signal("missed", &MISSED, Duration::from_millis(50)).after(lock).optional());
    let shop = shop.clone();
    let write =
        async move |cx, round: Round<u32>| shop.write(cx).await.map(|_| round.previous.unwrap_or(0) + 1);
    let copy = Loop::until(move |written: &u32| *written == pages)
        .keep_last(|round| Step::new("pages", round, write).retry(2));
    let copy = flow.add(copy.after(missed));
    let early = flow.add(Step::signal("early", &EARLY, DAY).after(copy));
    let decision = flow.add(Step::signal("decision", &DECISION, DAY).after(early));
    let sum = flow.step("sum", (early, decision), async |_, (early, decision)| Ok(early + decision));
    flow.deadline(DAY).build(sum).unwrap()
}

#[apply(store_test!)]
async fn a_loop_outlasts_the_history_limit_and_its_run_keeps_its_key_its_signals_its_actions_and_its_undos() {
    const PAGES: u32 = 24;
    let temporal = tokio::task::spawn_blocking(StrictServer::start).await.unwrap();
    let (place, shop) = (Place::new(), Shop::default());
    let store = temporal.open(&place, &sync(&shop, PAGES)).await;
    shop.hold("pages/12");
    let (id, cancelled) = (store.start_with_key("tonight").await, store.start().await);
    let submitted_at = store.get(id).await.unwrap().submitted_at;
    store.act(id, &Action::Signal { name: "early".into(), json: "40".into() }).await.unwrap();
    shop.receives("pages/12", 2).await;
    crash(&store).await;

    shop.release("pages/12");
    let store = temporal.open(&place, &sync(&shop, PAGES)).await;
    let run = comes_to_rest(&store, id).await;
    assert_eq!(run.waiting.as_ref().unwrap().signals, ["decision"], "{run:?}");
    assert_eq!((run.submitted_at, store.start_with_key("tonight").await), (submitted_at, id));
    assert_refused(store.signal(id, &EARLY, &41).await, StoreErrorKind::SignalConflict, "another value");
    assert_refused(store.signal(id, &MISSED, &1).await, StoreErrorKind::SignalTooLate, "is over");
    store.signal(id, &DECISION, &2).await.unwrap();
    assert_eq!(ended(&store, id).await.output(), Ok(42));
    assert_eq!(store.signal(id, &EARLY, &40).await, Ok(id));

    assert_eq!(comes_to_rest(&store, cancelled).await.status, RunStatus::Waiting);
    store.cancel(cancelled).await.unwrap();
    assert_eq!(ended(&store, cancelled).await.status, RunStatus::Cancelled);
    assert_eq!(shop.calls_of("undo lock").len(), 1);
    for page in 0..PAGES {
        assert_eq!(shop.times_and_keys(&format!("pages/{page}")), (if page == 12 { 4 } else { 2 }, 2));
    }
    assert_listed(&store, Query::new(), &[cancelled, id]).await;
    let later = submitted_at + Duration::from_micros(1);
    assert_listed(&store, Query::new().key("tonight").since(submitted_at).until(later), &[id]).await;
    assert_listed(&store, Query::new().since(later), &[cancelled]).await;
    let run = store.get(id).await.unwrap();
    assert_eq!(
        Vec::from_iter(run.actions().iter().map(ToString::to_string)),
        ["the signal `early` was sent"]
    );

    let histories = histories(&temporal.address, workflow_id(&place, id)).await;
    assert!(histories.iter().map(|history| history.events.len()).sum::<usize>() > MOST_EVENTS);
    for (name, number) in [("first", 0), ("middle", histories.len() / 2), ("last", histories.len() - 1)] {
        save_if_asked(&histories[number], &format!("continued-{name}"));
    }
}

#[apply(store_test!)]
async fn a_journal_that_is_too_large_for_an_input_is_taken_along_in_parts() {
    const LARGE: usize = 700 << 10;
    let (mut flow, sku) = Flow::builder::<String>("heavy");
    let catalog = flow.step("catalog", sku, async |_, _| Ok("c".repeat(LARGE)));
    let prices = flow.step("prices", sku, async |_, _| Ok("p".repeat(LARGE)));
    let read = async |_, round: Round<(u32, String)>| Ok((round.number, "x".repeat(LARGE / 2)));
    let pages = Loop::until(|(number, _): &(u32, String)| *number == 12)
        .keep_last(|round| Step::new("pages", round, read));
    let pages = flow.add(pages.after(catalog).after(prices));
    let total = flow.step("total", (catalog, prices, pages), async |_, (catalog, prices, (_, page))| {
        Ok((catalog.len() + prices.len() + page.len()) as u64)
    });
    let place = Place::new();
    // Without a key, since a debug build encrypts slowly.
    let builder = crate::temporal(&place).store().value::<(u32, String)>();
    let store = Opened::new(builder, &flow.deadline(DAY).build(total).unwrap()).await;
    let run = comes_to_rest(&store, store.start().await).await;
    assert_eq!(run.output(), Ok(5 * LARGE / 2), "{:?}", run.error);
    let history = crate::events(&place, run.id).await;
    let fetches = history
        .iter()
        .filter(|event| event["activityTaskScheduledEventAttributes"]["activityType"]["name"] == "(journal)");
    assert_eq!(fetches.count(), 2);
}

#[apply(store_test!)]
async fn a_record_outlasts_its_history_and_the_termination_of_its_workflow() {
    const VERSIONS: u64 = 103;
    let place = Place::new();
    let store = place.builder().open().await.unwrap();
    let swap =
        async |version: u64| soon(swap_record(&store, "tick", version, version.to_string())).await.unwrap();
    for version in 0..VERSIONS {
        assert!(swap(version).await, "{version}");
    }
    let workflow = format!("{}/record/tick", task_queue(&place));
    let histories = histories(&server(), workflow.clone()).await;
    assert_eq!(histories.len(), 2);
    save_if_asked(&histories[1], "record");

    crate::tell_workflow(&workflow, &["terminate"]).await;
    assert!(!swap(VERSIONS - 1).await && swap(VERSIONS).await);
    assert_eq!(read_record(&store, "tick").await.unwrap().unwrap().version, VERSIONS + 1);
    assert_listed(&store, Query::new(), &[]).await;
}
