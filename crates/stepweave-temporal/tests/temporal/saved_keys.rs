//! Keys that version 1 gave to its workflows must find their runs in every later release.
//!
//! `keys-v1.json` has the id, the input and the memo with which version 1 started two of them.

use serde_json::{Value, json};
use stepweave::RunId;
use stepweave_durable::{Query, RunStatus, StoreErrorKind};
use stepweave_temporal::Temporal;
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::{Code, Request};
use temporalio_client::{Connection, ConnectionOptions, Url};
use temporalio_common::protos::temporal::api::common::v1::{Memo, Payload, Payloads, WorkflowType};
use temporalio_common::protos::temporal::api::enums::v1::WorkflowIdReusePolicy;
use temporalio_common::protos::temporal::api::taskqueue::v1::TaskQueue;
use temporalio_common::protos::temporal::api::workflowservice::v1::StartWorkflowExecutionRequest;

use crate::shop::Shop;
use crate::support::*;
use crate::{KEY, server, task_queue, tell, workflow_id};

fn payload(value: &Value) -> Payload {
    let metadata = [("encoding".into(), b"json/plain".into())].into();
    Payload { metadata, data: value.to_string().into(), ..Payload::default() }
}

async fn start(saved: &Value, task_queue: &str) {
    let url = format!("http://{}", server()).parse::<Url>().unwrap();
    let mut connection = Connection::connect(ConnectionOptions::new(url).build()).await.unwrap();
    let memo = saved["memo"].as_object().unwrap().iter().map(|(name, value)| (name.clone(), payload(value)));
    let request = StartWorkflowExecutionRequest {
        namespace: "default".into(),
        workflow_id: saved["workflow_id"].as_str().unwrap().into(),
        workflow_type: Some(WorkflowType { name: "stepweave-run-1".into() }),
        task_queue: Some(TaskQueue { name: task_queue.into(), ..TaskQueue::default() }),
        input: Some(Payloads { payloads: vec![payload(&saved["input"])] }),
        memo: Some(Memo { fields: memo.collect() }),
        workflow_id_reuse_policy: WorkflowIdReusePolicy::RejectDuplicate.into(),
        ..Default::default()
    };
    // The server may have it from an earlier test.
    if let Err(status) = connection.start_workflow_execution(Request::new(request)).await {
        assert_eq!(status.code(), Code::AlreadyExists, "{status}");
    }
}

#[apply(store_test!)]
async fn a_key_of_version_1_finds_its_run_whatever_the_file_has_gained() {
    let saved: [Value; 2] = serde_json::from_str(include_str!("../keys-v1.json")).unwrap();
    let identifying = [&[][..], &[("authorization", "Bearer ann"), ("x-tenant", "north")]];
    let loader = loader_for(&Shop::default()).await;
    for (saved, headers) in saved.iter().zip(identifying) {
        let (task_queue, _) = saved["workflow_id"].as_str().unwrap().split_once('/').unwrap();
        let temporal = Temporal::at(format!("temporal://{}/default?task_queue={task_queue}", server()));
        let store = temporal.encryption_key(KEY).store().loader(&loader).open().await.unwrap();
        start(saved, task_queue).await;
        for head in ["", "caller: ${request.headers['x-user']}", "key: ${input.sku}"] {
            let file = load(&loader, &format!("{head}\nforward_headers: [x-tenant]\n{}", order_text()));
            let submit =
                || with_headers(&[headers, &[("x-user", "ann"), ("idempotency-key", "\"cart\"")]].concat());
            let id = store.submit_file(&file, &teapot(), submit().key("cart")).await.unwrap();
            assert_eq!(saved["memo"]["run"]["id"], id.to_string(), "{head}");
            let other = store.submit_file(&file, &json!({"sku": "mug"}), submit().key("cart")).await;
            assert_refused(other, StoreErrorKind::KeyReused, "another input");
        }
    }
}

#[apply(store_test!)]
async fn runs_of_version_1_are_found_by_their_keys_and_open_ones_by_their_request_ids() {
    let mut saved: [Value; 2] = serde_json::from_str(include_str!("../keys-v1.json")).unwrap();
    let [closed, open] =
        saved.each_ref().map(|run| RunId::parse(run["memo"]["run"]["id"].as_str().unwrap()).unwrap());
    let place = Place::new();
    for (saved, id) in saved.iter_mut().zip([closed, open]) {
        saved["workflow_id"] = workflow_id(&place, id).into();
        saved["input"]["case"]["trace"]["request_id"] = "request-7".into();
        start(saved, &task_queue(&place)).await;
    }
    tell(&place, closed, &["terminate"]).await;

    let store = place.open_for(&loader_for(&Shop::default()).await).await;
    assert_listed(&store, Query::new().request_id("request-7"), &[open]).await;
    assert_listed(&store, Query::new().search("cart"), &[open, closed]).await;
    assert_listed(&store, Query::new().key("cart").status(RunStatus::Discarded), &[closed]).await;
    assert_listed(&store, Query::new().id_prefix(&closed.to_string()[..20]), &[closed]).await;
    assert_eq!(store.count(Query::new().key("cart' OR '1' = '1")).await, Ok(0));
    assert_eq!(store.get(open).await.unwrap().request_id.as_deref(), Some("request-7"));
}
