//! Whether a flow file's cost for each item stays flat as a fan-out grows.

use std::net::Ipv4Addr;

use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use serde_json::json;
use stepweave_file::Loader;
use tokio::net::TcpListener;

use crate::measure::{Comparison, Effort, runtime};

/// The second fan-out reads the whole of the first for each item, which is where quadratic cost would hide.
const FLOW: &str = "
deadline: 5m
input: {items: integer}
steps:
  fetch:
    for_each: ${range(input.items)}
    get: ${env.BACKEND}/items/${item}
    timeout: 10s
  doubled:
    for_each: ${steps.fetch}
    value: ${item.id + steps.fetch[index].id}
output: ${sum(steps.doubled)}
";

pub fn compare(effort: Effort) -> Vec<Comparison> {
    let runtime = runtime(1);
    let listener =
        runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).expect("a loopback port is free");
    let url = format!("http://{}", listener.local_addr().expect("a listener has an address"));
    let backend =
        Router::new().route("/items/{id}", get(async |Path(id): Path<u64>| axum::Json(json!({"id": id}))));
    runtime.spawn(axum::serve(listener, backend).into_future());
    let flow = Loader::new().env("BACKEND", url).load_text("fan-out.yaml", FLOW).expect("the flow is valid");
    let run = |items: u64| {
        let run = runtime.block_on(flow.run(&json!({"items": items})).expect("the input is valid"));
        assert_eq!(
            run.into_result().expect("the run succeeds").to_string(),
            (items * (items - 1)).to_string()
        );
        items
    };
    vec![Comparison::of("file_item_cpu_50000_vs_5000", effort.rounds.min(7), || run(50_000), || run(5_000))]
}
