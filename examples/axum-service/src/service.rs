//! The routes, and the state that they share.

use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::Value;
use stepweave::{BuildError, ErrorKind, Flow, Pool, Run, RunOptions};
use tokio_util::task::TaskTracker;

use crate::flows::{self, Backend};

/// Flows and pools are built once, and are cheap to clone.
#[derive(Clone)]
pub struct App {
    home: Flow<u64, Value>,
    order: Flow<String, Value>,
    pools: [Pool; 2],
    runs: TaskTracker,
}

impl App {
    pub fn new(backend: &Backend) -> Result<Self, BuildError> {
        // With a pool each, slow orders cannot hold up pages.
        let reads = Pool::builder("reads").limit(64).queue(256).build()?;
        let writes = Pool::builder("writes").limit(16).queue(64).build()?;
        let (home, order) = (flows::home(backend, &reads)?, flows::order(backend, &writes)?);
        Ok(Self { home, order, pools: [reads, writes], runs: TaskTracker::new() })
    }

    pub fn router(&self) -> Router {
        Router::new()
            .route("/users/{id}/home", get(home))
            .route("/orders/{sku}", post(order))
            .route("/orders/{sku}/later", post(order_later))
            .with_state(self.clone())
    }

    /// Waits for background runs, and for the undos of runs whose callers left. Says whether all of them ended.
    pub async fn drain(&self, grace: Duration) -> bool {
        self.runs.close();
        let drained = tokio::time::timeout(grace, async {
            // Runs come first, since a pool that is shut down would reject their next steps.
            self.runs.wait().await;
            for pool in &self.pools {
                pool.shutdown();
                pool.await_termination(grace).await;
            }
        });
        drained.await.is_ok()
    }

    fn options(&self, headers: &HeaderMap) -> RunOptions {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        // A run keeps its values until its last undo has ended, so `drain` waits for this token.
        RunOptions::new()
            .traceparent(header("traceparent"))
            .request_id(header("x-request-id"))
            .value(self.runs.token())
    }
}

type Answer = Result<Json<Value>, StatusCode>;

/// When the client leaves, axum drops this future, which cancels the run.
async fn home(State(app): State<App>, Path(id): Path<u64>, headers: HeaderMap) -> Answer {
    answer(app.home.run_with(id, app.options(&headers)).await)
}

/// So it is here, and the stock is then unlocked on a task of the run's own.
async fn order(State(app): State<App>, Path(sku): Path<String>, headers: HeaderMap) -> Answer {
    answer(app.order.run_with(sku, app.options(&headers)).await)
}

/// Answers first. A crash would lose this run; one in a `stepweave_durable::Store` would survive it.
async fn order_later(State(app): State<App>, Path(sku): Path<String>, headers: HeaderMap) -> StatusCode {
    tokio::spawn(app.order.run_with(sku, app.options(&headers)));
    StatusCode::ACCEPTED
}

/// The run has logged its error, which is not for callers.
fn answer(run: Run<Value>) -> Answer {
    run.into_result().map(Json).map_err(|error| match error.kind() {
        ErrorKind::Timeout => StatusCode::GATEWAY_TIMEOUT,
        ErrorKind::Rejected | ErrorKind::BreakerOpen => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::BAD_GATEWAY,
    })
}

#[cfg(test)]
mod tests {
    use axum::body::Body;
    use axum::http::Request;
    use tower::ServiceExt;

    use super::*;

    const TRACE_ID: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

    /// Gives the answer's status if it came in time, and the calls that had finished after a shutdown.
    async fn visit(
        request: axum::http::request::Builder,
        patience_ms: u64,
    ) -> (Option<u16>, Vec<&'static str>) {
        let backend = Backend::default();
        let app = App::new(&backend).unwrap();
        let request = request.header("traceparent", format!("00-{TRACE_ID}-00f067aa0ba902b7-01"));
        let answer = app.router().oneshot(request.body(Body::empty()).unwrap());
        let answer = tokio::time::timeout(Duration::from_millis(patience_ms), answer).await;
        assert!(app.drain(Duration::from_secs(25)).await && app.pools.iter().all(Pool::is_terminated));
        let calls = backend.0.lock().unwrap();
        assert!(calls.iter().all(|(_, trace_id)| trace_id == TRACE_ID));
        (
            answer.ok().map(|answer| answer.unwrap().status().as_u16()),
            calls.iter().map(|call| call.0).collect(),
        )
    }

    #[tokio::test(start_paused = true)]
    async fn a_page_does_without_coupons_and_stops_when_its_client_leaves() {
        assert_eq!(visit(Request::get("/users/7/home"), 301).await, (Some(200), vec!["profile"]));
        assert_eq!(visit(Request::get("/users/7/home"), 100).await, (None, vec![]));
    }

    #[tokio::test(start_paused = true)]
    async fn a_shutdown_waits_for_the_undo_of_an_order_whose_client_left() {
        assert_eq!(visit(Request::post("/orders/teapot"), 600).await, (None, vec!["lock", "unlock"]));
    }

    #[tokio::test(start_paused = true)]
    async fn and_for_an_order_that_was_answered_first() {
        assert_eq!(
            visit(Request::post("/orders/teapot/later"), 1).await,
            (Some(202), vec!["lock", "create"])
        );
    }
}
