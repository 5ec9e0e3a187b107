//! Runs that between them reach all of the workflow. With `STEPWEAVE_RECORD=FOLDER`, their histories are saved
//! there. Those in `tests/histories` were made so, and are never made again: a later release adds its own.

use std::path::Path;

use prost::Message;
use serde_json::json;
use stepweave::RunId;
use stepweave_durable::{Action, Resolution, RunStatus, Store, Submit};
use stepweave_file::Loader;
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::Request;
use temporalio_client::{Connection, ConnectionOptions};
use temporalio_common::protos::temporal::api::common::v1::WorkflowExecution;
use temporalio_common::protos::temporal::api::enums::v1::EventType;
use temporalio_common::protos::temporal::api::history::v1::history_event::Attributes;
use temporalio_common::protos::temporal::api::history::v1::{History, HistoryEvent};
use temporalio_common::protos::temporal::api::workflowservice::v1::GetWorkflowExecutionHistoryRequest;

use crate::shop::{Fault, Shop};
use crate::support::*;
use crate::{server, workflow_id};

pub async fn history(place: &Place, id: RunId) -> History {
    histories(&server(), workflow_id(place, id)).await.pop().unwrap()
}

/// The history of each execution of a workflow that may have continued as new, the oldest first.
pub async fn histories(server: &str, workflow_id: String) -> Vec<History> {
    let url = format!("http://{server}").parse::<temporalio_client::Url>().unwrap();
    let mut connection = Connection::connect(ConnectionOptions::new(url).build()).await.unwrap();
    let mut request =
        GetWorkflowExecutionHistoryRequest { namespace: "default".into(), ..Default::default() };
    let mut run_id = String::new();
    let mut all = Vec::new();
    loop {
        request.execution = Some(WorkflowExecution { workflow_id: workflow_id.clone(), run_id });
        let mut events = Vec::new();
        while events.is_empty() || !request.next_page_token.is_empty() {
            let page = connection.get_workflow_execution_history(Request::new(request.clone())).await;
            let page = page.unwrap().into_inner();
            events.extend(page.history.unwrap().events);
            request.next_page_token = page.next_page_token;
        }
        let Some(Attributes::WorkflowExecutionStartedEventAttributes(started)) = &events[0].attributes else {
            panic!("a history begins with its start");
        };
        run_id = started.continued_execution_run_id.clone();
        all.insert(0, History { events });
        if run_id.is_empty() {
            return all;
        }
    }
}

pub fn save_if_asked(history: &History, name: &str) {
    if let Some(folder) = std::env::var_os("STEPWEAVE_RECORD") {
        std::fs::write(Path::new(&folder).join(format!("{name}.pb")), history.encode_to_vec()).unwrap();
    }
}

async fn record(place: &Place, store: &Store, id: RunId, name: &str, status: RunStatus) {
    assert_eq!(ended(store, id).await.status, status, "{name}");
    save_if_asked(&history(place, id).await, name);
}

const SYNC: &str = "
deadline: 1h
input: {sku: string, items: {type: integer, default: 3}}
steps:
  price: {get: SHOP/price, fallback: 5}
  skipped: {post: SHOP/never, when: '${false}'}
  copy:
    for_each: ${range(input.items)}
    concurrency: 2
    post: SHOP/copy/${item}
    retry: 2
    undo: {delete: 'SHOP/copy/${item}/${key}'}
  pay: {post: SHOP/pay, commit: true, after: [copy]}
  ship: {post: SHOP/ship, after: [pay]}
on_failure:
  alert: {post: SHOP/alerts}
";

#[apply(store_test!)]
async fn every_way_through_the_workflow_ends_as_it_should() {
    let (place, shop, loader) = (Place::new(), Shop::default(), Loader::new());
    let file = load(&loader, &SYNC.replace("SHOP", &shop.serve().await));
    let open = async || place.builder().in_flight(1).open().await.unwrap();
    let store = open().await;
    record(&place, &store, start_file(&store, &file).await, "succeeded", RunStatus::Succeeded).await;

    shop.fail("price", Fault::Refuses(404));
    shop.fail("ship", Fault::Refuses(422));
    let id = start_file(&store, &file).await;
    record(&place, &store, id, "stuck", RunStatus::Stuck).await;
    shop.mend("ship");
    store.retry(id).await.unwrap();
    record(&place, &store, id, "retried", RunStatus::Degraded).await;

    shop.fail("copy/2", Fault::WritesThen(504));
    shop.fail("undo copy/0", Fault::Refuses(403));
    let id = ended(&store, start_file(&store, &file).await).await.id;
    store.discard(id).await.unwrap();
    record(&place, &store, id, "discarded", RunStatus::Discarded).await;

    let too_wide = store.submit_file(&file, &json!({"sku": "", "items": 5000}), Submit::new()).await.unwrap();
    record(&place, &store, too_wide, "too-wide", RunStatus::Failed).await;

    ["copy/2", "undo copy/0", "price"].into_iter().for_each(|name| shop.mend(name));
    ["price", "copy/2"].into_iter().for_each(|name| shop.hold(name));
    let before = shop.calls_of("copy/2").len();
    let cancelled = start_file(&store, &file).await;
    shop.receives("copy/2", before + 1).await;
    let fresh = start_file(&store, &file).await;
    store.cancel(fresh).await.unwrap();
    record(&place, &store, fresh, "cancelled-at-once", RunStatus::Cancelled).await;
    let queued = start_file(&store, &file).await;
    let asks_for_its_turn = |event: &HistoryEvent| event.event_type() == EventType::ActivityTaskScheduled;
    eventually(async || history(&place, queued).await.events.iter().any(asks_for_its_turn)).await;
    store.cancel(queued).await.unwrap();
    record(&place, &store, queued, "cancelled-in-queue", RunStatus::Cancelled).await;
    crash(&store).await;

    let store = open().await;
    shop.receives("copy/2", before + 2).await;
    store.cancel(cancelled).await.unwrap();
    shop.release("copy/2");
    record(&place, &store, cancelled, "interrupted-and-cancelled", RunStatus::Cancelled).await;
}

const APPROVAL: &str = "
deadline: 1h
input: {sku: string}
sequential: true
steps:
  pages:
    post: SHOP/pages/${iteration}
    repeat: {while: '${iteration < 2}', every: 100ms, keep: last}
  settle: {wait: 1500ms}
  decision:
    wait: {signal: decision}
    timeout: 3d
    remind: {every: 1d, post: SHOP/reminders}
  refused: {when: '${!steps.decision.approved}', return: {approved: false}}
  pay: {post: SHOP/pay, commit: true}
output: {approved: true}
";

#[apply(store_test!)]
async fn a_run_with_a_loop_a_timer_and_a_signal_ends_as_it_should() {
    let (place, shop, loader) = (Place::new(), Shop::default(), Loader::new());
    let store = place.open_for(&loader).await;
    let id = start_file(&store, &load(&loader, &APPROVAL.replace("SHOP", &shop.serve().await))).await;
    assert_eq!(parked(&store, id).await.signals, ["decision"]);
    store.signal_json(id, "decision", r#"{"approved": false}"#).await.unwrap();
    record(&place, &store, id, "waited", RunStatus::Succeeded).await;
    assert_eq!(ended(&store, id).await.output(), Ok(json!({"approved": false})));
    assert_eq!(shop.calls(), ["pages/0", "pages/1", "pages/2"]);
}

const PAYMENT: &str = "
deadline: 1h
input: {sku: string}
sequential: true
steps:
  pay: {post: SHOP/pay, commit: true}
  ship: {post: SHOP/ship}
output: ${steps.pay}
";

#[apply(store_test!)]
async fn a_payment_that_is_resolved_ends_as_it_should_and_its_value_is_sealed() {
    let (place, shop, loader) = (Place::new(), Shop::default(), Loader::new());
    let store = place.open_for(&loader).await;
    shop.fail("pay", Fault::WritesThen(504));
    let id = start_file(&store, &load(&loader, &PAYMENT.replace("SHOP", &shop.serve().await))).await;
    assert_eq!(ended(&store, id).await.status, RunStatus::Stuck);
    let resolution = Resolution::Applied(r#""receipt-of-ann""#.into());
    store.act(id, &Action::Resolve { step: "pay".into(), resolution }).await.unwrap();
    record(&place, &store, id, "resolved", RunStatus::Succeeded).await;
    assert_eq!(ended(&store, id).await.output(), Ok(json!("receipt-of-ann")));
    let history = history(&place, id).await.encode_to_vec();
    assert!(!String::from_utf8_lossy(&history).contains("receipt-of-ann"));
}
