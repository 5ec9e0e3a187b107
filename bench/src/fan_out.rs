//! Whether the cost of each item stays flat as a fan-out grows.

use std::net::Ipv4Addr;

use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use serde_json::json;
use stepweave::{Flow, Step};
use stepweave_file::Loader;
use tokio::net::TcpListener;

use crate::measure::{Effort, Figure, cpu, on_cores, runtime};
use crate::work::{LIMIT, work};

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

pub fn compare(effort: Effort) -> Vec<Figure> {
    vec![in_rust(effort, 1), in_rust(effort, 2), in_a_file(effort)]
}

/// All of a run's items are under way at once, and each core has a run.
fn in_rust(Effort { rounds, runs: steps, .. }: Effort, cores: usize) -> Figure {
    let (mut flow, list) = Flow::builder::<Vec<u64>>("wide");
    let values = flow.for_each(list, |item| {
        Step::new("item", item, |_, value| work(value)).timeout(LIMIT).concurrency(10_000)
    });
    let (flow, runtime) = (flow.build(values).expect("the fan-out is valid"), runtime(cores));
    let side = |items: u64| {
        let runs = async |flow: Flow<Vec<u64>, Vec<u64>>, items: u64, steps: u64| {
            for _ in 0..steps / items {
                let values =
                    flow.run(Vec::from_iter(0..items)).await.into_result().expect("the run succeeds");
                assert!(values.into_iter().eq(1..=items));
            }
        };
        cpu(|| {
            for task in Vec::from_iter((0..cores).map(|_| runtime.spawn(runs(flow.clone(), items, steps)))) {
                runtime.block_on(task).expect("every answer is right");
            }
            steps / items * items * cores as u64
        })
    };
    Figure::of_cpu(on_cores("step_cpu_10000_vs_1000", cores), rounds, || side(10_000), || side(1_000))
}

fn in_a_file(effort: Effort) -> Figure {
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
    Figure::of_cpu(
        "file_item_cpu_50000_vs_5000",
        effort.long_rounds,
        || cpu(|| run(50_000)),
        || cpu(|| run(5_000)),
    )
}
