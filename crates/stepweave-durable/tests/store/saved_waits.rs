//! The waiting runs, signals and loops that saved stores hold from version 2 on. These flows must keep their graphs.

use serde_json::Value;
use stepweave::{Flow, Loop, Needs, RunId, Step};
use stepweave_durable::StoreErrorKind::{SignalConflict, SignalTooLate};
use stepweave_durable::unstable::host::{read_record, swap_record};
use stepweave_durable::{Recipient, Registered, RunStatus, Store, StoreBuilder, Submit};
use stepweave_file::{FlowFile, Loader};

use crate::shop::Shop;
use crate::support::*;
use crate::test_clock::*;

const FLOWS: [&str; 2] = ["rust-waits", "file-waits"];

const FILE: &str = "
name: file-waits
deadline: 1d
sequential: true
input: {sku: string}
steps:
  pages:
    call: page
    repeat: {while: '${iteration < 2}', every: 1h, keep: last}
  decision: {wait: {signal: decision}, timeout: 30d}
output: ${steps.decision}
";

/// Three rounds an hour apart, and then a wait for a signal, in Rust and as a file.
pub struct WaitingFlows {
    shop: Shop,
    rust: Registered<String>,
    file: FlowFile,
}

/// Gives a loader the function that the file calls.
pub fn with_pages(loader: Loader, shop: &Shop) -> Loader {
    let shop = shop.clone();
    loader.function("page", async move |cx, _: Value| shop.write(cx).await)
}

impl WaitingFlows {
    pub fn register(builder: &mut StoreBuilder, loader: &Loader, shop: &Shop) -> Self {
        let (mut flow, _) = Flow::builder::<String>(FLOWS[0]);
        let backend = shop.clone();
        let pages = flow.add(Loop::until(|page: &u32| *page == 2).every(HOUR).keep_last(|round| {
            let write = async move |cx, page| backend.write(cx).await.map(|_| page);
            Step::new("pages", round.map(|round| round.number), write).writes()
        }));
        let decision = flow.add(Step::signal("decision", &DECISION, 30 * DAY).after(pages));
        let rust = builder.register(&flow.build(decision).unwrap()).unwrap();
        Self { shop: shop.clone(), rust, file: load(loader, FILE) }
    }

    /// One run of each flow. With a key that has them already, it finds them.
    async fn submit(&self, store: &Store, key: &str) -> [RunId; 2] {
        let rust = store.submit(&self.rust, &"teapot".to_owned(), Submit::new().key(key)).await;
        let file = store.submit_file(&self.file, &teapot(), Submit::new().key(key)).await;
        [rust.unwrap(), file.unwrap()]
    }

    pub async fn make(&self, store: &Store, clock: &TestClock) {
        let mut runs = Vec::new();
        for key in ["decided", "cancelled", "waiting", "looping"] {
            runs.extend(self.submit(store, key).await);
            // Each run does a round an hour, so those with the last key are left with one to go.
            for id in &runs {
                parked(store, *id).await;
            }
            clock.advance(store, HOUR + MINUTE).await;
        }
        for id in &runs {
            parked(store, *id).await;
        }
        for flow in FLOWS {
            store.signal(Recipient::key(flow, "looping"), &DECISION, &1).await.unwrap();
            let decided = store.signal(Recipient::key(flow, "decided"), &DECISION, &2).await.unwrap();
            ended(store, decided).await;
        }
        for id in self.submit(store, "cancelled").await {
            store.cancel(id).await.unwrap();
            ended(store, id).await;
        }
        assert_eq!(swap_record(store, "nightly", 0, "a tick".into()).await, Ok(true));
    }

    /// The clock must be about a day later than in `make`.
    pub async fn finish(&self, store: &Store) {
        for id in self.submit(store, "looping").await {
            assert_eq!(ended(store, id).await.output(), Ok(1));
        }
        for id in self.submit(store, "waiting").await {
            assert_eq!(parked(store, id).await.signals, ["decision"]);
            store.signal(id, &DECISION, &3).await.unwrap();
            assert_eq!(ended(store, id).await.output(), Ok(3));
        }
        for id in self.submit(store, "decided").await {
            assert_eq!(store.signal(id, &DECISION, &2).await, Ok(id));
            assert_refused(store.signal(id, &DECISION, &3).await, SignalConflict, "another value");
        }
        for id in self.submit(store, "cancelled").await {
            assert_eq!(status(store, id).await, RunStatus::Cancelled);
            assert_refused(store.signal(id, &DECISION, &3).await, SignalTooLate, "`decision`");
        }
        assert_eq!(self.shop.calls(), ["pages/2", "pages/2"]);
        assert_eq!(read_record(store, "nightly").await.unwrap().unwrap().text, "a tick");
    }
}
