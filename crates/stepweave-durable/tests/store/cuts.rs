//! Takes the files as they were after every commit of an order, and recovers from each.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::sync::mpsc;

use serde_json::Value;
use stepweave::RunId;
use stepweave_durable::unstable::testing::{CommitHook, with_commit_hook};
use stepweave_durable::{RunStatus, StoredRun};
use stepweave_file::Loader;

use crate::shop::{Books, Fault, Shop};
use crate::support::*;

const PARALLEL: &str = "
deadline: 1h
input: {sku: string}
steps:
  lock:
    for_each: ${[1, 2, 3]}
    concurrency: 2
    post: ${env.SHOP_URL}/lock/${index}
    retry: 2
    undo:
      delete: ${env.SHOP_URL}/lock/${index}/${key}
  coupon:
    post: ${env.SHOP_URL}/coupon
    retry: 2
    undo:
      delete: ${env.SHOP_URL}/coupon/${key}
  create:
    after: [lock, coupon]
    post: ${env.SHOP_URL}/orders
    retry: 2
    undo:
      delete: ${env.SHOP_URL}/orders/${key}
";

/// What `kill -9` would leave just after a commit.
struct Cut {
    file: Vec<u8>,
    log: Vec<u8>,
    books: Books,
}

struct Camera(PathBuf, Shop, mpsc::Sender<Cut>);

impl CommitHook for Camera {
    fn after(&mut self) {
        let (file, log) = (fs::read(&self.0).unwrap(), fs::read(self.0.with_extension("db-wal")).unwrap());
        let _ = self.2.send(Cut { file, log, books: self.1.books() });
    }
}

impl Cut {
    fn lay_out(&self) -> Place {
        let place = Place::new();
        fs::write(place.path(), &self.file).unwrap();
        fs::write(place.path().with_extension("db-wal"), &self.log).unwrap();
        place
    }

    fn texts(&self, sql: &str) -> Vec<String> {
        let place = self.lay_out();
        let db = rusqlite::Connection::open(place.path()).unwrap();
        db.prepare(sql).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    }

    /// The calls whose end is on disk, as the shop names them.
    fn finished(&self) -> BTreeSet<String> {
        let parts = self.texts("SELECT entries FROM journal");
        let entries = parts.iter().flat_map(|part| part.lines());
        let name = |entry: Value| {
            let (step, event) = (entry["step"].as_str()?.trim_start_matches("on_failure/"), &entry["event"]);
            let has_ended = event.get("succeeded").or(event.get("failed")).is_some();
            (event == "undone").then(|| format!("undo {step}")).or(has_ended.then(|| step.to_owned()))
        };
        entries.filter_map(|line| name(serde_json::from_str(line).unwrap())).collect()
    }
}

/// One run, with every cut from its acknowledgement to its end.
struct Film {
    shop: Shop,
    loader: Loader,
    id: RunId,
    cuts: Vec<Cut>,
}

impl Film {
    async fn of(text: &str, fault: Option<(&str, Fault)>) -> Self {
        let (place, shop, (sender, cuts)) = (Place::new(), Shop::default(), mpsc::channel());
        fault.into_iter().for_each(|(name, fault)| shop.fail(name, fault));
        let loader = loader_for(&shop).await;
        let builder = with_commit_hook(place.builder(), Camera(place.path(), shop.clone(), sender));
        let store = builder.loader(&loader).open().await.unwrap();
        let id = start_file(&store, &load(&loader, text)).await;
        ended(&store, id).await;
        crash(&store).await;
        let cuts = cuts.try_iter().filter(|cut| !cut.texts("SELECT id FROM runs").is_empty()).collect();
        Self { shop, loader, id, cuts }
    }

    /// Also gives the calls that recovery made.
    async fn recover(&self, cut: &Cut, books: &Books, is_late: bool) -> (StoredRun, Vec<String>) {
        let place = cut.lay_out();
        if is_late {
            let two_hours_down = "UPDATE runs SET started_at = started_at - 7200000000";
            rusqlite::Connection::open(place.path()).unwrap().execute(two_hours_down, []).unwrap();
        }
        self.shop.go_back_to(books);
        let store = place.open_for(&self.loader).await;
        let run = ended(&store, self.id).await;
        crash(&store).await;
        (run, self.shop.calls().split_off(books.calls.len()))
    }

    /// A process can die at any time before the next commit, so the shop may have got as far as it had by then.
    async fn audit(&self, expected: RunStatus, whole: &[&str]) {
        assert!(self.cuts.len() >= 5, "only {} cuts", self.cuts.len());
        let mut resent = 0;
        for (number, cut) in self.cuts.iter().enumerate() {
            let finished = cut.finished();
            let has_ended = cut.texts("SELECT status FROM runs") != ["running"];
            for books in self.cuts[number..].iter().take(2).map(|cut| &cut.books) {
                for is_late in [false, true] {
                    let (run, sent) = self.recover(cut, books, is_late).await;
                    let before = Vec::from_iter(books.calls.iter().map(|call| &call.name));
                    let story =
                        format!("cut {number}, late: {is_late}, {before:?} and then {sent:?}: {run:?}");

                    assert!(!sent.iter().any(|name| has_ended || finished.contains(name)), "{story}");
                    assert!(sent.iter().all(|name| self.shop.times_and_keys(name).1 == 1), "{story}");
                    let is_undo = |name: &String| name.starts_with("undo ");
                    let goes_forward = sent.iter().any(|name| !is_undo(name) && name != "alert");
                    assert!(!goes_forward || !before.iter().any(|name| is_undo(name)), "{story}");
                    resent += sent.iter().filter(|name| before.contains(name)).count();

                    let mut written = self.shop.written();
                    written.retain(|name| name != "notify" && name != "alert");
                    match run.status {
                        RunStatus::Succeeded | RunStatus::Degraded => assert_eq!(written, whole, "{story}"),
                        RunStatus::Failed => assert!(written.is_empty(), "{written:?} left by {story}"),
                        _ => panic!("{story}"),
                    }
                    assert_eq!(run.status, expected, "{story}");
                }
            }
        }
        assert!(resent > 0, "no cut fell between a call and its record");
    }

    fn first_cut_after(&self, name: &str) -> &Cut {
        self.cuts.iter().find(|cut| cut.finished().contains(name)).unwrap()
    }
}

#[tokio::test]
async fn an_order_that_succeeds_is_made_once_from_any_cut() {
    Film::of(&order_text(), None).await.audit(RunStatus::Succeeded, &["create", "lock"]).await;
}

#[tokio::test]
async fn an_order_that_fails_is_wholly_undone_from_any_cut() {
    for fault in [Fault::Refuses(422), Fault::WritesThen(504)] {
        Film::of(&order_text(), Some(("create", fault))).await.audit(RunStatus::Failed, &[]).await;
    }
}

#[tokio::test]
async fn a_parallel_order_that_succeeds_is_made_once_from_any_cut() {
    let whole = ["coupon", "create", "lock/0", "lock/1", "lock/2"];
    Film::of(PARALLEL, None).await.audit(RunStatus::Succeeded, &whole).await;
}

#[tokio::test]
async fn a_parallel_order_that_fails_is_wholly_undone_from_any_cut() {
    for step in ["lock/2", "create"] {
        Film::of(PARALLEL, Some((step, Fault::WritesThen(504)))).await.audit(RunStatus::Failed, &[]).await;
    }
}

#[tokio::test]
async fn a_crash_after_both_undos_ends_failed_and_create_is_not_sent_again() {
    let film = Film::of(&order_text(), Some(("create", Fault::WritesThen(504)))).await;
    let (cut, later) = (film.first_cut_after("undo create"), film.first_cut_after("undo lock"));
    let (run, sent) = film.recover(cut, &later.books, false).await;
    assert_ended(&run, RunStatus::Failed, "504");
    assert_eq!(sent, ["undo lock", "alert"]);

    let (run, sent) = film.recover(later, &later.books, false).await;
    assert_ended(&run, RunStatus::Failed, "504");
    assert_eq!(sent, ["alert"]);
}

#[tokio::test]
async fn a_restart_after_the_deadline_goes_on_with_the_steps_that_are_left() {
    let film = Film::of(&order_text(), None).await;
    let cut = film.first_cut_after("create");
    let (run, sent) = film.recover(cut, &cut.books, true).await;
    assert_eq!((run.status, sent), (RunStatus::Succeeded, vec!["notify".to_owned()]));
    assert_eq!(film.shop.written(), ["create", "lock", "notify"]);
}
