//! Waits and long pauses as workflow timers, and what becomes of them when processes come and go.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use serde_json::Value;
use stepweave::{Flow, Loop, Round, Step, StepError};
use stepweave_durable::{Query, RunStatus, StoreErrorKind};

use crate::histories::{history, save_if_asked};
use crate::shop::{Fault, Shop};
use crate::support::*;
use crate::{backlog, events, tell};

fn count(events: &[Value], kind: &str) -> usize {
    events.iter().filter(|event| event["eventType"] == format!("EVENT_TYPE_{kind}")).count()
}

#[apply(store_test!)]
async fn a_signal_through_another_process_leaves_no_timer_and_a_refused_one_leaves_no_event() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&approval(&shop, 3 * DAY)).await;
    let id = store.start().await;
    parked(&store, id).await;
    let pending: Value =
        serde_json::from_str(&tell(&place, id, &["describe", "--output", "json"]).await).unwrap();
    assert_eq!(pending["pendingActivities"], Value::Null);

    let other = place.open(&approval(&shop, 3 * DAY)).await;
    shop.hold("pay");
    other.signal(id, &DECISION, &1).await.unwrap();
    shop.receives("pay", 1).await;
    other.signal(id, &DECISION, &1).await.unwrap();
    assert_refused(other.signal(id, &DECISION, &2).await, StoreErrorKind::SignalConflict, "another value");
    let events = events(&place, id).await;
    let kinds = ["TIMER_STARTED", "TIMER_CANCELED", "WORKFLOW_EXECUTION_UPDATE_ACCEPTED"];
    assert_eq!(kinds.map(|kind| count(&events, kind)), [1, 1, 1]);
    shop.release("pay");
    assert_eq!(ended(&store, id).await.output(), Ok(1));
}

#[apply(store_test!)]
async fn a_waiting_run_is_undone_if_it_is_cancelled_in_temporal_and_takes_no_signal_if_it_is_terminated() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&approval(&shop, 3 * DAY)).await;
    let (cancelled, terminated) = (store.start().await, store.start().await);
    for (id, command, status) in
        [(cancelled, "cancel", RunStatus::Cancelled), (terminated, "terminate", RunStatus::Discarded)]
    {
        parked(&store, id).await;
        tell(&place, id, &[command]).await;
        let run = ended(&store, id).await;
        assert_eq!((run.status, &run.waiting), (status, &None));
        assert_refused(store.signal(id, &DECISION, &1).await, StoreErrorKind::SignalTooLate, "has ended");
    }
    assert_eq!(shop.calls(), ["lock", "lock", "undo lock"]);
    assert_listed(&store, Query::new().status(RunStatus::Waiting), &[]).await;
}

/// The server must have one partition for each task queue, as `.ci/run` starts it.
#[apply(store_test!)]
async fn a_run_that_wakes_waits_for_a_slot_and_goes_ahead_of_new_runs() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = Opened::new(place.builder().in_flight(1), &approval(&shop, 3 * DAY)).await;
    let woken = store.start().await;
    parked(&store, woken).await;
    shop.hold("lock");
    store.start().await;
    shop.receives("lock", 2).await;
    let queued = store.start().await;
    eventually(async || count(&events(&place, queued).await, "ACTIVITY_TASK_SCHEDULED") == 1).await;
    store.signal(woken, &DECISION, &1).await.unwrap();
    let mut scheduled = events(&place, woken).await.into_iter().rev();
    let wake =
        scheduled.find_map(|event| event.get("activityTaskScheduledEventAttributes").cloned()).unwrap();
    assert_eq!(wake["activityType"]["name"], "(wake)");
    assert_eq!(status(&store, woken).await, RunStatus::Waiting);
    assert_listed(&store, Query::new().due_by(SystemTime::now()), &[woken]).await;
    // An activity reaches its task queue some time after its event, and only there can it overtake another.
    eventually(async || backlog(wake["taskQueue"]["name"].as_str().unwrap()).await == 2).await;

    shop.release("lock");
    parked(&store, queued).await;
    assert_eq!(shop.calls(), ["lock", "lock", "pay", "lock"]);
}

/// Two rounds of `poll`, with a pause between them.
fn polling(shop: &Shop, every: Duration, deadline: Duration) -> Flow<String, u64> {
    let (mut flow, _) = Flow::builder::<String>("polling");
    let shop = shop.clone();
    let poll = async move |cx, round: Round<u64>| shop.write(cx).await.map(|_| u64::from(round.number));
    let polls = Loop::until(|number: &u64| *number == 1).every(every);
    let polls = flow.add(polls.keep_last(|round| Step::new("poll", round, poll).retry(2)));
    flow.deadline(deadline).build(polls).unwrap()
}

#[apply(store_test!)]
async fn runs_that_had_no_process_for_longer_than_their_deadline_succeed() {
    const DEADLINE: Duration = Duration::from_secs(10);
    let (place, shop) = (Place::new(), Shop::default());
    let flow = polling(&shop, Duration::from_secs(7), DEADLINE);
    let store = place.open(&flow).await;
    let pausing = store.start().await;
    parked(&store, pausing).await;
    shop.hold("poll/0");
    let cut_off = store.start().await;
    shop.receives("poll/0", 2).await;
    crash(&store).await;

    shop.release("poll/0");
    tokio::time::sleep(DEADLINE).await;
    let store = place.open(&flow).await;
    for id in [pausing, cut_off] {
        assert_ended(&ended(&store, id).await, RunStatus::Succeeded, "");
    }
}

#[apply(store_test!)]
async fn a_wait_for_a_signal_outlasts_a_time_with_no_process_and_then_times_out() {
    const TIMEOUT: Duration = Duration::from_secs(8);
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&approval(&shop, TIMEOUT)).await;
    let (signalled, forgotten) = (store.start().await, store.start().await);
    let (_, due) = (parked(&store, signalled).await, parked(&store, forgotten).await.until.unwrap());
    crash(&store).await;

    tokio::time::sleep(due.duration_since(SystemTime::now()).unwrap_or_default() + TIMEOUT / 8).await;
    let store = place.open(&approval(&shop, TIMEOUT)).await;
    let is_extended = async |id| store.get(id).await.unwrap().waiting.as_ref().unwrap().until > Some(due);
    eventually(async || is_extended(signalled).await && is_extended(forgotten).await).await;
    store.signal(signalled, &DECISION, &3).await.unwrap();
    assert_eq!(ended(&store, signalled).await.output(), Ok(3));
    let run = ended(&store, forgotten).await;
    assert_eq!(run.error.as_ref().map(|error| error.kind), Some(stepweave::ErrorKind::Timeout), "{run:?}");
    save_if_asked(&history(&place, forgotten).await, "extended");
}

#[apply(store_test!)]
async fn short_pauses_do_not_keep_a_deadline_from_passing() {
    let (mut flow, _) = Flow::builder::<String>("endless");
    let polls = Loop::until(|_: &u64| false).every(Duration::from_millis(20));
    let polls = flow.add(polls.keep_last(|round| Step::new("poll", round, async |_, _| Ok(0))));
    let place = Place::new();
    let run = place.open(&flow.deadline(Duration::from_secs(2)).build(polls).unwrap()).await.run().await;
    assert_eq!(run.error.as_ref().map(|error| error.kind), Some(stepweave::ErrorKind::Timeout), "{run:?}");
    assert_eq!(count(&events(&place, run.id).await, "TIMER_STARTED"), 0);
}

#[apply(store_test!)]
async fn a_run_that_expires_while_it_waits_is_undone() {
    let (place, shop) = (Place::new(), Shop::default());
    let (mut flow, sku) = Flow::builder::<String>("hasty");
    let lock = flow.add(shop.undoable("lock", sku));
    let decision = flow.add(Step::signal("decision", &DECISION, DAY).after(lock).fallback(|_| 0));
    let store = place.open(&flow.expires(Duration::from_secs(4)).build(decision).unwrap()).await;
    let run = store.run().await;
    assert_eq!(run.error.as_ref().map(|error| error.kind), Some(stepweave::ErrorKind::Timeout), "{run:?}");
    assert_eq!((run.status, shop.calls()), (RunStatus::Failed, vec!["lock".into(), "undo lock".into()]));
}

#[apply(store_test!)]
async fn an_undo_whose_backend_stays_down_parks_its_run_and_goes_on_trying() {
    let (place, shop, is_up) = (Place::new(), Shop::default(), Arc::new(AtomicBool::new(false)));
    let (mut flow, sku) = Flow::builder::<String>("order");
    let backend = Arc::clone(&is_up);
    let undo = async move |_, _, _| {
        backend.load(Ordering::SeqCst).then_some(()).ok_or(StepError::from("it is down"))
    };
    let lock = flow.add(shop.step("lock", sku).undo(undo));
    let create = flow.add(shop.step("create", sku).after(lock));
    let store = place.open(&flow.build(create).unwrap()).await;
    shop.fail("create", Fault::Refuses(422));
    let id = store.start().await;
    let patience = Duration::from_secs(90);
    let run = tokio::time::timeout(patience, store.wait_while_active(id)).await.unwrap().unwrap();
    assert_eq!(run.status, RunStatus::Waiting, "{run:?}");

    is_up.store(true, Ordering::SeqCst);
    let run = tokio::time::timeout(patience, store.wait(id)).await.unwrap().unwrap();
    assert_ended(&run, RunStatus::Failed, "answered 422");
}

#[apply(store_test!)]
async fn a_step_that_is_handed_back_at_every_shutdown_does_not_get_its_run_stuck() {
    let (place, shop) = (Place::new(), Shop::default());
    let mut store = place.open(&single(&shop, "slow")).await;
    shop.hold("work");
    let id = store.start().await;
    for shutdowns in 1..=17 {
        shop.receives("work", shutdowns).await;
        crash(&store).await;
        store = place.open(&single(&shop, "slow")).await;
    }
    shop.release("work");
    assert_ended(&ended(&store, id).await, RunStatus::Succeeded, "");
}
