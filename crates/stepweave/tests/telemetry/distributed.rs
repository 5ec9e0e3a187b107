//! What is counted of a run whose actions a coordinator hands out.

use std::any::{Any, TypeId};
use std::error::Error;
use std::time::{Duration, SystemTime};

use stepweave::unstable::journal::{
    Codec, Coordinator, ExecutorInbox, ExecutorRequest, Graph, Mode, SavedRun, run_journalled,
};
use stepweave::unstable::trace::new_run_id;
use stepweave::{Flow, RunOptions, Step};
use tokio::sync::{mpsc, oneshot};

use crate::observe::Metrics;

struct Units;

impl Codec for Units {
    fn save(&self, _: &dyn Any) -> Result<String, Box<dyn Error + Send + Sync>> {
        Ok(String::new())
    }

    fn load(&self, _: TypeId, _: &str) -> Result<Box<dyn Any>, Box<dyn Error + Send + Sync>> {
        Ok(Box::new(()))
    }
}

async fn run_distributed(flow: &Flow<(), ()>) {
    let (requests, received) = mpsc::unbounded_channel();
    let saved = SavedRun {
        run_id: new_run_id(),
        started_at: SystemTime::now(),
        age: Duration::ZERO,
        entries: Vec::new(),
    };
    let mode = Mode::Remote(ExecutorInbox { requests: received, check_size: |_| Ok(()) });
    let execute = run_journalled(flow, (), RunOptions::new(), saved, &Units, mode);
    let coordinate = async move {
        let graph = Graph::of(flow);
        let mut coordinator = Coordinator::new(&graph, &[]).unwrap();
        while let Some(dispatch) = coordinator.next_dispatch()
            && requests.send(ExecutorRequest::Replay(coordinator.take_entries())).is_ok()
        {
            let ((_stop, withdrawn), (answer, answered)) = (oneshot::channel(), oneshot::channel());
            coordinator.dispatched(dispatch.id);
            requests
                .send(ExecutorRequest::Execute { assignment: dispatch.assignment, withdrawn, answer })
                .unwrap();
            coordinator.answered(dispatch.id, answered.await.unwrap());
        }
    };
    tokio::join!(execute, coordinate).0.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_step_whose_fallback_writes_is_counted_once_by_how_that_fallback_ends() {
    let metrics = Metrics::global();
    for (name, fallback_succeeds, outcome) in [("rerouted", true, "degraded"), ("unpaid", false, "failed")] {
        let (mut flow, _) = Flow::builder::<()>(name);
        let fallback = async move |_, (), _| if fallback_succeeds { Ok(()) } else { Err("also down".into()) };
        flow.add(Step::new("pay", (), async |_, ()| Err("down".into())).writes().recover((), fallback));
        run_distributed(&flow.build(()).unwrap()).await;
        let counted = metrics.lines(&format!("stepweave_steps_total{{flow={name},"));
        assert_eq!(counted, [format!("stepweave_steps_total{{flow={name},step=pay,outcome={outcome}}} 1")]);
    }
}
