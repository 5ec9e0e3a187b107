//! Where stores are kept, and the flows that most tests run.

use std::path::PathBuf;
use std::time::Duration;

use axum::http::HeaderMap;
pub use macro_rules_attribute::apply;
use serde_json::{Value, json};
use stepweave::{Flow, RunId, Signal, Step};
use stepweave_durable::{Query, Registered, RunStatus, Store, StoreBuilder, StoreError, StoreErrorKind};
use stepweave_durable::{StoredRun, Submit, Waiting};
use stepweave_file::{FlowFile, Loader};
use tempfile::TempDir;

use crate::shop::Shop;

/// Only a test that is failing waits this long.
pub const PATIENCE: Duration = Duration::from_secs(20);
pub const DAY: Duration = Duration::from_hours(24);

/// The amount that is approved.
pub const DECISION: Signal<u64> = Signal::new("decision");

/// A store's home, which outlives the processes that open it.
pub struct Place(TempDir);

impl Place {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn builder(&self) -> StoreBuilder {
        crate::store_in(self)
    }

    pub async fn open(&self, flow: &Flow<String, u64>) -> Opened {
        Opened::new(self.builder(), flow).await
    }

    pub async fn open_for(&self, loader: &Loader) -> Store {
        self.builder().loader(loader).open().await.unwrap()
    }

    /// For what is no part of the store.
    pub fn folder(&self) -> PathBuf {
        self.0.path().into()
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join("store.db")
    }
}

/// A store, and the one flow that it knows.
#[derive(Clone)]
pub struct Opened {
    pub store: Store,
    pub flow: Registered<String>,
}

impl Opened {
    pub async fn new(mut builder: StoreBuilder, flow: &Flow<String, u64>) -> Self {
        let flow = builder.register(flow).unwrap();
        Self { store: builder.open().await.unwrap(), flow }
    }

    pub async fn try_submit(&self, submit: Submit) -> Result<RunId, StoreError> {
        soon(self.store.submit(&self.flow, &"teapot".to_owned(), submit)).await
    }

    pub async fn start(&self) -> RunId {
        self.try_submit(Submit::new()).await.unwrap()
    }

    pub async fn start_with_key(&self, key: &str) -> RunId {
        self.try_submit(Submit::new().key(key)).await.unwrap()
    }

    pub async fn run(&self) -> StoredRun {
        ended(self, self.start().await).await
    }
}

impl std::ops::Deref for Opened {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("what the test waits for did not happen")
}

/// For what a store does by its own clock, and tells nobody of.
pub async fn eventually(mut condition: impl AsyncFnMut() -> bool) {
    soon(async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

pub async fn ended(store: &Store, id: RunId) -> StoredRun {
    soon(store.wait(id)).await.unwrap()
}

/// Waits for a run to park, and says what it waits for.
pub async fn parked(store: &Store, id: RunId) -> Waiting {
    let run = soon(store.wait_while_active(id)).await.unwrap();
    assert_eq!(run.status, RunStatus::Waiting, "{run:?}");
    run.waiting.clone().unwrap()
}

pub async fn status(store: &Store, id: RunId) -> RunStatus {
    store.get(id).await.unwrap().status
}

pub async fn listed(store: &Store, query: Query) -> Vec<RunId> {
    store.list(query).await.unwrap().runs.iter().map(|run| run.id).collect()
}

pub async fn assert_listed(store: &Store, query: Query, expected: &[RunId]) {
    if crate::LISTS_LAG {
        let caught_up = async {
            while listed(store, query.clone()).await != expected {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        };
        drop(tokio::time::timeout(PATIENCE, caught_up).await);
    }
    assert_eq!(listed(store, query).await, expected);
}

/// Stops its runs where they are.
pub async fn crash(store: &Store) {
    soon(store.shutdown(Duration::ZERO)).await;
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: Result<T, StoreError>, kind: StoreErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

#[track_caller]
pub fn assert_ended(run: &StoredRun, status: RunStatus, words: &str) {
    let error = run.error.as_ref().map(ToString::to_string).unwrap_or_default();
    assert!(run.status == status && error.contains(words), "{run:?}");
}

/// `lock` and `create`, which can be undone, then `notify`, which is optional. A failure sends `alert`.
pub fn order(shop: &Shop) -> Flow<String, u64> {
    let (mut flow, sku) = Flow::builder::<String>("order");
    let lock = flow.add(shop.undoable("lock", sku));
    let create = flow.add(shop.undoable("create", sku).after(lock));
    flow.add(shop.step("notify", sku).after(create).optional());
    flow.on_failure(shop.step("alert", sku));
    flow.build(create).unwrap()
}

/// `lock`, which can be undone, then a wait for [`DECISION`], then `pay`. The output is the decision.
pub fn approval(shop: &Shop, timeout: Duration) -> Flow<String, u64> {
    let (mut flow, sku) = Flow::builder::<String>("approval");
    let lock = flow.add(shop.undoable("lock", sku));
    let decision = flow.add(Step::signal("decision", &DECISION, timeout).after(lock));
    flow.add(shop.step("pay", sku).after(decision));
    flow.deadline(Duration::from_secs(30)).build(decision).unwrap()
}

/// A flow of the one step `work`.
pub fn single(shop: &Shop, name: &str) -> Flow<String, u64> {
    let (mut flow, input) = Flow::builder::<String>(name);
    let work = flow.add(shop.step("work", input));
    flow.build(work).unwrap()
}

/// The example, without the time limits that a busy machine could exceed.
pub fn order_text() -> String {
    let lines = include_str!("../../../../examples/order.yaml").lines();
    let text = Vec::from_iter(lines.filter(|line| !line.contains("timeout:"))).join("\n");
    assert!(text.contains("deadline: 5s"));
    text.replace("deadline: 5s", "deadline: 1h")
}

pub fn teapot() -> Value {
    json!({"sku": "teapot"})
}

pub async fn loader_for(shop: &Shop) -> Loader {
    Loader::new().env("SHOP_URL", shop.serve().await)
}

pub fn load(loader: &Loader, text: &str) -> FlowFile {
    loader.clone().load_text("order.yaml", text).unwrap_or_else(|error| panic!("{error}"))
}

pub async fn start_file(store: &Store, file: &FlowFile) -> RunId {
    soon(store.submit_file(file, &teapot(), Submit::new())).await.unwrap()
}

pub fn with_headers(headers: &[(&str, &str)]) -> Submit {
    let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
    Submit::new().headers(HeaderMap::from_iter(headers).into())
}
