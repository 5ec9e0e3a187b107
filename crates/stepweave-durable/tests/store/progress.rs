//! What an operator sees of a run that has not ended, or is stuck.

use std::time::Duration;

use stepweave::{
    Flow, Loop, Needs, Outcome, RunId, Status, Step, StepError, StepPart, StepState, UndoStatus,
};
use stepweave_durable::{ActionKind, Inspection, RunStatus, Store, StoreErrorKind};

use crate::shop::{Fault, Shop};
use crate::support::*;

pub async fn inspect(store: &Store, id: RunId) -> Inspection {
    soon(store.inspect(id)).await.unwrap()
}

pub fn clauses(seen: &Inspection) -> Vec<String> {
    seen.progress.as_ref().unwrap().steps.iter().map(ToString::to_string).collect()
}

fn outcomes(seen: &Inspection) -> Vec<Outcome> {
    seen.report().unwrap().steps.iter().map(|step| step.outcome).collect()
}

#[apply(store_test!)]
async fn a_run_shows_its_report_so_far_while_it_is_queued_and_while_it_runs() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = Opened::new(place.builder().in_flight(1), &order(&shop)).await;
    shop.hold("create");
    let running = store.start().await;
    shop.receives("create", 1).await;
    let queued = store.start().await;

    let seen = inspect(&store, running).await;
    assert_eq!((seen.status, seen.report().unwrap().status), (RunStatus::Running, Status::Running));
    assert_eq!(outcomes(&seen), [Outcome::Succeeded, Outcome::Running, Outcome::NotStarted]);
    assert_eq!((clauses(&seen), &seen.incomplete), (vec!["`create` is running".into()], &None));
    assert_eq!(seen.possible_actions, [ActionKind::Cancel]);

    let seen = inspect(&store, queued).await;
    assert_eq!((seen.status, outcomes(&seen)), (RunStatus::Queued, vec![Outcome::NotStarted; 3]));
    assert_eq!(clauses(&seen), ["`lock` is queued"]);
    assert_eq!(shop.calls(), ["lock", "create"]);

    shop.release("create");
    let run = ended(&store, running).await;
    let seen = inspect(&store, running).await;
    assert_eq!((&seen.run, &seen.progress, &seen.possible_actions[..]), (&run, &None, &[][..]));
    let unknown = RunId::parse(&"0123456789abcdef".repeat(2)).unwrap();
    assert_refused(store.inspect(unknown).await, StoreErrorKind::NotFound, "there is no run");
}

#[apply(store_test!)]
async fn a_parked_run_shows_what_it_waits_for_and_is_not_woken() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&approval(&shop, 3 * DAY)).await;
    let id = store.start().await;
    let waiting = parked(&store, id).await;

    let seen = inspect(&store, id).await;
    assert_eq!(outcomes(&seen), [Outcome::Succeeded, Outcome::Waiting, Outcome::NotStarted]);
    let step = &seen.progress.as_ref().unwrap().steps[0];
    assert_eq!(
        (&*step.name, step.state, step.signal.as_deref()),
        ("decision", StepState::Waiting, Some("decision"))
    );
    let [earlier, later] = [Ord::min, Ord::max].map(|pick| pick(step.until.unwrap(), waiting.until.unwrap()));
    assert!(later.duration_since(earlier).unwrap() < Duration::from_secs(1));
    assert_eq!(seen.possible_actions, [ActionKind::Cancel, ActionKind::Signal]);
    assert_eq!(
        (store.get(id).await.unwrap().waiting.clone(), shop.calls()),
        (Some(waiting), vec!["lock".into()])
    );
}

#[apply(store_test!)]
async fn a_long_pause_of_an_undo_shows_its_step_its_error_and_its_next_retry() {
    let place = Place::new();
    let (mut flow, _) = Flow::builder::<String>("order");
    let is_down =
        async |_, (), _| Err(StepError::from("the warehouse is down").no_effect().with_retry_after(DAY / 48));
    let lock = flow.add(Step::new("lock", (), async |_, ()| Ok(1_u64)).undo(is_down));
    let pay = flow.step("pay", lock, async |_, _| Err::<u64, _>("declined".into()));
    let store = place.open(&flow.build(pay).unwrap()).await;
    let id = store.start().await;
    parked(&store, id).await;

    let seen = inspect(&store, id).await;
    let progress = seen.progress.as_ref().unwrap();
    let step = &progress.steps[0];
    assert_eq!(
        (&*step.name, step.part, step.state, step.attempt),
        ("lock", StepPart::Undo, StepState::Retrying, 1)
    );
    assert_eq!(step.last_error.as_ref().unwrap().message, "the warehouse is down");
    assert!(progress.is_rolling_back && step.next_retry > Some(seen.submitted_at + DAY / 50));
    let report = seen.report().unwrap();
    assert_eq!(
        (report.steps[0].undo, &*report.error.as_ref().unwrap().message),
        (Some(UndoStatus::Running), "declined")
    );
    assert_eq!(seen.possible_actions, []);
}

#[apply(store_test!)]
async fn a_fan_out_and_a_loop_show_how_far_they_have_got() {
    let (place, shop) = (Place::new(), Shop::default());
    let (mut flow, sku) = Flow::builder::<String>("sync");
    flow.for_each(sku.map(|sku| vec![sku; 5]), |item| shop.step("row", item).concurrency(1));
    let pages = flow.add(Loop::until(|_| false).keep_last(|_| shop.step("page", sku)));
    let store = place.open(&flow.build(pages).unwrap()).await;
    shop.hold("row/3");
    shop.hold("page/2");
    let id = store.start().await;
    shop.receives("row/3", 1).await;
    shop.receives("page/2", 1).await;
    assert_eq!(
        clauses(&inspect(&store, id).await),
        ["`row` has done 3 of 5 items", "`row/3` is running", "`page` is in round 3", "`page/2` is running"]
    );
}

#[apply(store_test!)]
async fn a_stuck_run_shows_the_undo_that_failed_and_keeps_its_report() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&order(&shop)).await;
    shop.fail("create", Fault::Refuses(422));
    shop.fail("undo lock", Fault::Refuses(403));
    let run = store.run().await;
    let seen = inspect(&store, run.id).await;
    assert_eq!(clauses(&seen), ["the undo of `lock` has failed: the shop answered 403"]);
    assert_eq!((seen.report(), &seen.incomplete), (run.report(), &None));
    assert_eq!(seen.possible_actions, [ActionKind::Retry, ActionKind::Discard]);
}

#[apply(store_test!)]
async fn a_run_whose_flow_is_not_deployed_here_shows_what_its_journal_says() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&approval(&shop, 3 * DAY)).await;
    let id = store.start().await;
    parked(&store, id).await;
    soon(store.shutdown(DAY)).await;

    let store = place.builder().open().await.unwrap();
    let seen = inspect(&store, id).await;
    assert_eq!((seen.status, seen.report()), (RunStatus::Waiting, None));
    assert!(seen.incomplete.as_ref().unwrap().contains("no flow `approval` is registered"));
    assert!(
        clauses(&seen)[0].starts_with("`decision` waits for the signal `decision` until "),
        "{:?}",
        clauses(&seen)
    );
}

#[apply(store_test!)]
async fn a_run_that_is_retried_stays_one_run_with_each_try_in_its_report() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&order(&shop)).await;
    shop.fail("create", Fault::Refuses(422));
    shop.fail("undo lock", Fault::Refuses(403));
    let run = store.run().await;
    assert_eq!(run.report().unwrap().tries, []);
    shop.fail("undo lock", Fault::Refuses(409));
    store.retry(run.id).await.unwrap();
    ended(&store, run.id).await;
    shop.mend("undo lock");
    store.retry(run.id).await.unwrap();

    let run = ended(&store, run.id).await;
    let report = run.report().unwrap();
    let undo_errors = Vec::from_iter(report.tries.iter().map(|tried| {
        let undo_error = tried.failed_steps.iter().find_map(|step| step.undo_error.as_ref());
        (tried.number, undo_error.map(|error| error.message.as_str()))
    }));
    assert_eq!(
        undo_errors,
        [(1, Some("the shop answered 403")), (2, Some("the shop answered 409")), (3, None)]
    );
    assert!(
        report.tries.is_sorted_by_key(|tried| tried.started)
            && report.tries[1].started > report.tries[0].started
    );
    assert_eq!(report.tries[2].started + report.tries[2].elapsed, report.elapsed);
}
