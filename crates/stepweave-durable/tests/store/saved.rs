//! Stores that earlier releases wrote. They must open, and their runs must end, in every later one.
//!
//! So the two flows here, and those of `saved_waits`, must keep their graphs. When the format gets a new version, keep the old files and add one:
//! `STEPWEAVE_SAVE_STORE=tests/store/saved/v3.db cargo test -p stepweave-durable --test store saved`.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};
use stepweave::{Flow, RunId, UndoStatus};
use stepweave_durable::{Query, RunStatus, StoreBuilder, Submit};
use stepweave_file::{FlowFile, Loader};

use crate::progress::{clauses, inspect};
use crate::saved_waits::{WaitingFlows, with_pages};
use crate::shop::{Fault, Shop};
use crate::support::*;
use crate::test_clock::TestClock;

const FILE: &str = "
name: file
deadline: 1h
sequential: true
input: {sku: string}
steps:
  lock:
    call: write
    undo: {call: undo}
  label:
    value: ${input.sku} for ${request.headers['x-tenant']} under ${env.ACCOUNT}
  create:
    call: write
output: ${steps.label}, lock ${steps.lock}
";

const ACCOUNT: &str = "Account acct-0123456789";

fn rust_flow(shop: &Shop) -> Flow<String, u64> {
    let (mut flow, sku) = Flow::builder::<String>("rust");
    let lock = flow.add(shop.undoable("lock", sku));
    flow.add(shop.step("create", sku).after(lock));
    flow.build(lock).unwrap()
}

struct Both {
    store: Opened,
    file: FlowFile,
    waiting: WaitingFlows,
}

impl Both {
    async fn open(place: &Place, shop: &Shop) -> Self {
        Self::open_with(place.builder(), shop).await
    }

    async fn open_with(builder: StoreBuilder, shop: &Shop) -> Self {
        let (writer, undoer) = (shop.clone(), shop.clone());
        let loader = Loader::new()
            .env("ACCOUNT", ACCOUNT)
            .function("write", async move |cx, _: Value| writer.write(cx).await)
            .function("undo", async move |cx, _: Value| undoer.undo(cx).await);
        let pages = Shop::default();
        let loader = with_pages(loader, &pages);
        let mut builder = builder.loader(&loader).retention(Duration::MAX).in_flight(1);
        let waiting = WaitingFlows::register(&mut builder, &loader, &pages);
        Self { store: Opened::new(builder, &rust_flow(shop)).await, file: load(&loader, FILE), waiting }
    }

    /// One run of each flow. With a key that has them already, it finds them.
    async fn submit(&self, key: &str) -> [RunId; 2] {
        let of_tenant = with_headers(&[("authorization", "Bearer ann"), ("x-tenant", "north")]);
        [
            self.store.try_submit(Submit::new().key(key).caller("ann")).await.unwrap(),
            self.store.submit_file(&self.file, &teapot(), of_tenant.key(key)).await.unwrap(),
        ]
    }

    async fn finish(&self, key: &str) -> [stepweave_durable::StoredRun; 2] {
        let [rust, file] = self.submit(key).await;
        [ended(&self.store, rust).await, ended(&self.store, file).await]
    }
}

/// Gives the store, and the keys that its interrupted steps were sent with.
async fn make() -> (Vec<u8>, Vec<String>) {
    let (place, shop, clock) = (Place::new(), Shop::default(), TestClock::new());
    let both = Both::open_with(clock.builder(&place), &shop).await;
    both.waiting.make(&both.store, &clock).await;
    both.finish("succeeded").await;
    shop.fail("create", Fault::Refuses(422));
    both.finish("failed").await;
    shop.fail("undo lock", Fault::Refuses(403));
    both.finish("stuck").await;
    shop.hold("create");
    both.submit("running").await;
    shop.receives("create", 8).await;
    both.submit("queued").await;
    crash(&both.store).await;
    (fs::read(place.path()).unwrap(), shop.calls_of("create").drain(6..).map(|call| call.key).collect())
}

/// Opens a saved store a day after it was written, or years after if it is of version 1.
async fn read_and_finish(saved: &[u8], interrupted: &[String], version: u32) {
    let (place, shop) = (Place::new(), Shop::default());
    fs::write(place.path(), saved).unwrap();
    let clock = TestClock::new();
    clock.set(if version == 1 { clock.now() + 25_000 * DAY } else { clock.now() + DAY });
    let both = Both::open_with(clock.builder(&place), &shop).await;
    let label = format!("teapot for north under {ACCOUNT}, lock ");

    for key in ["succeeded", "running", "queued"] {
        let [rust, file] = both.finish(key).await;
        assert_eq!((rust.status, file.status), (RunStatus::Succeeded, RunStatus::Succeeded), "{file:?}");
        let locks = [rust.output::<Value>().unwrap(), {
            let output = file.output::<String>().unwrap();
            json!(output.strip_prefix(&label).unwrap().parse::<u64>().unwrap())
        }];
        // This shop has given out no id above 6, so these came from the journal.
        assert!(key != "running" || locks.iter().all(|lock| lock.as_u64() > Some(6)), "{locks:?}");
    }
    assert_eq!((shop.times_and_keys("lock"), shop.times_and_keys("create")), ((2, 2), (4, 4)));
    let sent = Vec::from_iter(shop.calls_of("create").into_iter().map(|call| call.key));
    assert!(interrupted.len() == 2 && interrupted.iter().all(|key| sent.contains(key)), "{sent:?}");

    for run in both.finish("failed").await {
        assert_ended(&run, RunStatus::Failed, "the shop answered 422");
        assert_eq!(run.report().unwrap().step("lock").unwrap().undo, Some(UndoStatus::Done));
    }
    for run in both.finish("stuck").await {
        assert_ended(&run, RunStatus::Stuck, "the shop answered 403");
        let seen = inspect(&both.store, run.id).await;
        assert_eq!(seen.incomplete, None);
        assert_eq!(clauses(&seen), ["the undo of `lock` has failed: the shop answered 403"]);
        both.store.retry(run.id).await.unwrap();
        assert_ended(&ended(&both.store, run.id).await, RunStatus::Failed, "the shop answered 422");
    }
    assert_eq!((shop.times_and_keys("undo lock"), shop.calls().len()), ((2, 2), 8));

    if version == 1 {
        // The store has been migrated, so it can hold all that a later version can.
        both.waiting.make(&both.store, &clock).await;
    } else {
        both.waiting.finish(&both.store).await;
    }
    assert_eq!(listed(&both.store, Query::new()).await.len(), 18, "a key did not find its run");
}

#[tokio::test]
async fn a_store_of_version_1_is_read_and_its_runs_are_finished() {
    let keys = Vec::from_iter(include_str!("saved/v1.keys").lines().map(String::from));
    read_and_finish(include_bytes!("saved/v1.db"), &keys, 1).await;
}

#[tokio::test]
async fn so_is_a_store_of_version_2() {
    let keys = Vec::from_iter(include_str!("saved/v2.keys").lines().map(String::from));
    read_and_finish(include_bytes!("saved/v2.db"), &keys, 2).await;
}

#[tokio::test]
async fn so_is_one_that_this_release_writes() {
    let (store, keys) = make().await;
    read_and_finish(&store, &keys, 2).await;
    if let Some(path) = std::env::var_os("STEPWEAVE_SAVE_STORE").map(std::path::PathBuf::from) {
        fs::write(&path, store).unwrap();
        fs::write(path.with_extension("keys"), keys.join("\n") + "\n").unwrap();
    }
}

#[tokio::test]
async fn an_undo_that_version_1_left_in_doubt_can_be_resolved() {
    let (place, shop) = (Place::new(), Shop::default());
    fs::write(place.path(), include_bytes!("saved/v1.db")).unwrap();
    let sql = r#"UPDATE journal SET entries = replace(entries, '{"undo_failed":{"error":{"kind":"failed"', '{"undo_failed":{"error":{"kind":"timeout"')"#;
    rusqlite::Connection::open(place.path()).unwrap().execute(sql, []).unwrap();
    let both = Both::open(&place, &shop).await;
    for run in both.finish("stuck").await {
        both.store.act(run.id, &crate::resolve::applied("lock", "null")).await.unwrap();
        let run = ended(&both.store, run.id).await;
        assert_ended(&run, RunStatus::Failed, "the shop answered 422");
        assert_eq!(run.report().unwrap().tries.len(), 2);
    }
    assert_eq!(shop.calls_of("undo lock").len(), 0);
}

#[tokio::test]
async fn a_run_of_version_1_still_drops_the_remainder_of_a_division_of_integers() {
    let place = Place::new();
    fs::write(place.path(), include_bytes!("saved/v1.db")).unwrap();
    let sql = "UPDATE definitions SET text = replace(text, 'lock ${steps.lock}', '${7 / 2} ${7.0 / 2}') WHERE kind = 'file'";
    assert_eq!(rusqlite::Connection::open(place.path()).unwrap().execute(sql, []), Ok(1));
    let [_, file] = Both::open(&place, &Shop::default()).await.finish("queued").await;
    assert_eq!(file.output::<String>().unwrap(), format!("teapot for north under {ACCOUNT}, 3 3.5"));
}

#[tokio::test]
async fn a_run_of_version_1_ends_on_unescaped_text_and_is_not_refused_for_it() {
    let (place, shop) = (Place::new(), Shop::default());
    fs::write(place.path(), include_bytes!("saved/v1.db")).unwrap();
    let (send, received) = std::sync::mpsc::channel();
    let backend = axum::Router::new().fallback(async move |body: String| send.send(body).unwrap());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, backend).into_future());

    let ending = "  joined: {value: '<b>${input.sku}</b>'}
  xml: {post: 'URL', headers: {content-type: text/xml}, body: '<a>${steps.joined}</a>'}
  field: {post: 'URL', body: {xml: '<a>${steps.joined}</a>'}}
response: {headers: {content-type: text/html}}
output: <p>${steps.joined}</p>";
    let in_json = |text: &str| json!(text).to_string().trim_matches('"').to_owned();
    let texts = ["output: ${steps.label}, lock ${steps.lock}", &ending.replace("URL", &url)].map(in_json);
    let connection = rusqlite::Connection::open(place.path()).unwrap();
    let sql = "UPDATE definitions SET text = replace(text, ?1, ?2) WHERE kind = 'file'";
    assert_eq!(connection.execute(sql, texts), Ok(1));
    drop(connection);

    let [_, file] = Both::open(&place, &shop).await.finish("queued").await;
    assert_eq!(file.output::<String>().unwrap(), "<p><b>teapot</b></p>", "{file:?}");
    // The run that was cut off has gone before it, and sent the same.
    let bodies = ["<a><b>teapot</b></a>", r#"{"xml":"<a><b>teapot</b></a>"}"#];
    assert_eq!(Vec::from_iter(received.try_iter()), bodies.repeat(2));
}
