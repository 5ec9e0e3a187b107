//! Runs that are given a slot as they are submitted, and what a run costs in Temporal.

use futures_util::FutureExt;
use stepweave::{Flow, RunId};
use stepweave_durable::{Query, RunStatus, StoreErrorKind, Submit};
use temporalio_common::protos::temporal::api::history::v1::history_event::Attributes;

use crate::histories::{history, save_if_asked};
use crate::shop::Shop;
use crate::support::*;

/// The events of a run's history that Temporal counts as actions. An activity goes by its name.
async fn actions(place: &Place, id: RunId) -> String {
    let events = history(place, id).await.events;
    let actions = events.into_iter().filter_map(|event| match event.attributes? {
        Attributes::ActivityTaskScheduledEventAttributes(activity) => Some(activity.activity_type?.name),
        Attributes::WorkflowExecutionStartedEventAttributes(_) => Some("START".into()),
        Attributes::UpsertWorkflowSearchAttributesEventAttributes(_) => Some("INDEX".into()),
        Attributes::WorkflowPropertiesModifiedEventAttributes(_) => Some("MEMO".into()),
        Attributes::MarkerRecordedEventAttributes(_) => Some("MARKER".into()),
        Attributes::TimerStartedEventAttributes(_) => Some("TIMER".into()),
        _ => None,
    });
    Vec::from_iter(actions).join(" ")
}

#[apply(store_test!)]
async fn four_writes_cost_five_activities_and_seven_actions() {
    let (place, shop) = (Place::new(), Shop::default());
    let (mut flow, sku) = Flow::builder::<String>("four");
    let mut last = flow.add(shop.undoable("a", sku));
    for name in ["b", "c", "d"] {
        last = flow.add(shop.undoable(name, sku).after(last));
    }
    let store = place.open(&flow.build(last).unwrap()).await;
    shop.hold("a");
    let id = store.start().await;
    let running = store.get(id).await.unwrap();
    assert_eq!((running.status, running.started_at), (RunStatus::Running, Some(running.submitted_at)));
    assert_listed(&store, Query::new().status(RunStatus::Running), &[id]).await;

    shop.release("a");
    let run = ended(&store, id).await;
    assert_eq!((run.status, run.started_at), (RunStatus::Succeeded, running.started_at));
    assert!(run.ended_at > run.started_at && run.output::<u64>().is_ok(), "{run:?}");
    assert_eq!(actions(&place, id).await, "START a b c d (result) INDEX");
    save_if_asked(&history(&place, id).await, "admitted");

    let succeeded = Query::new().status(RunStatus::Succeeded);
    assert_listed(&store, succeeded.clone(), &[id]).await;
    let listed = &store.list(succeeded).await.unwrap().runs[0];
    assert_eq!(
        (listed.status, listed.started_at, listed.ended_at),
        (run.status, run.started_at, run.ended_at)
    );
}

#[apply(store_test!)]
async fn admitted_runs_count_towards_the_limit_even_if_their_callers_have_left() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = Opened::new(place.builder().in_flight(4), &single(&shop, "pay")).await;
    shop.hold("work");
    drop(store.try_submit(Submit::new().key("left")).now_or_never());
    shop.receives("work", 1).await;
    for _ in 0..5 {
        store.start().await;
    }
    shop.receives("work", 4).await;
    let with_status = async |status| listed(&store, Query::new().status(status)).await;
    eventually(async || with_status(RunStatus::Running).await.len() == 4).await;
    eventually(async || with_status(RunStatus::Queued).await.len() == 2).await;
    let queued = with_status(RunStatus::Queued).await[0];
    assert_eq!(shop.calls().len(), 4);

    shop.release("work");
    assert_eq!(ended(&store, queued).await.status, RunStatus::Succeeded);
    // A run that has been queued for a second also has a patch, between its turn and its step.
    let actions = actions(&place, queued).await;
    assert!(
        actions.starts_with("START (turn) INDEX MEMO") && actions.ends_with("work (result) INDEX"),
        "{actions}"
    );
    save_if_asked(&history(&place, queued).await, "queued");
}

#[apply(store_test!)]
async fn a_repeat_and_a_refusal_give_their_slots_back() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = Opened::new(place.builder().in_flight(8), &single(&shop, "pay")).await;
    let first = ended(&store, store.start_with_key("cart").await).await.id;
    for _ in 0..8 {
        assert_eq!(store.start_with_key("cart").await, first);
        let other = store.store.submit(&store.flow, &"kettle".to_owned(), Submit::new().key("cart")).await;
        assert_eq!(other.unwrap_err().kind(), StoreErrorKind::KeyReused);
    }
    shop.hold("work");
    for _ in 0..8 {
        store.start().await;
    }
    shop.receives("work", 9).await;
}
